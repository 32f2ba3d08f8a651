//! Finds out which settings a transaction's functions and triggers have changed on its shards.
//!
//! Invariant: a connection on which such code may have left a setting is reset before it serves anybody else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use crate::backend::{Connection, Settings};
use crate::catalog::CodeEffects;
use crate::sql::{ShardSql, array_text};
use crate::wire::{Arguments, Row};

static READ_NAMED: LazyLock<ShardSql> = LazyLock::new(|| {
    let sql = "SELECT name, pg_catalog.current_setting(name, true) FROM pg_catalog.unnest($1::pg_catalog.text[]) name";
    ShardSql::new(sql, Vec::new())
});

/// Slower than [`READ_NAMED`]. Returns the session's own settings ($2), the named ones that no module defines ($1), and
/// all others that differ from the backend's defaults.
static READ_CHANGED: LazyLock<ShardSql> = LazyLock::new(|| {
    let sql = "SELECT name, pg_catalog.current_setting(name, true) FROM (
            SELECT pg_catalog.lower(name COLLATE \"C\") COLLATE \"default\" AS name, source = 'session' AND setting <> reset_val
                AND name NOT IN ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable') AS differs
            FROM pg_catalog.pg_settings) listed
        FULL JOIN (SELECT DISTINCT pg_catalog.unnest($1::pg_catalog.text[] || $2::pg_catalog.text[]) AS name) named USING (name)
        WHERE differs IS NOT FALSE AND (differs OR named.name IS NOT NULL) OR name = ANY ($2)";
    ShardSql::new(sql, Vec::new())
});

/// How long a change of a setting lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Transaction,
    Session,
    /// Only the commit will show whether the change was local.
    Unknown,
}

/// The settings that the transaction's code may change.
#[derive(Default)]
pub struct SettingTracker {
    pub names: BTreeMap<String, Lifetime>,
    /// The transaction runs code that cannot be analysed, which may change settings outside `names`.
    pub any: bool,
    /// Calls of `pgweave.set_config` record the names that they set in the setting `pgweave.changed`.
    pub has_notes: bool,
    /// Code that changes settings may have run since the shards were last asked.
    pub is_pending: bool,
    /// A suspended portal can run code that changes settings at any time.
    pub has_portal: bool,
    /// Some change may be for the session, and so survive the commit.
    pub(super) may_outlast: bool,
}

/// Settings and their values on one shard.
pub type ShardSettings = Vec<(String, String)>;

impl SettingTracker {
    pub fn add(&mut self, name: String, lifetime: Lifetime) {
        self.may_outlast |= lifetime != Lifetime::Transaction;
        self.names.insert(name, lifetime);
    }

    pub fn add_changes(&mut self, changes: &SettingChanges) {
        for (name, is_local) in changes {
            match name.as_str() {
                "transaction" | "constraints" => {}
                CodeEffects::ANY_SETTING | "all" => self.add_any(),
                _ if changes.contains(&(name.clone(), !is_local)) => self.add(name.clone(), Lifetime::Unknown),
                _ => self.add(name.clone(), if *is_local { Lifetime::Transaction } else { Lifetime::Session }),
            }
        }
    }

    pub fn add_any(&mut self) {
        (self.any, self.may_outlast) = (true, true);
        self.names.values_mut().for_each(|lifetime| *lifetime = Lifetime::Unknown);
    }

    /// Before a connection goes back to its pool, marks it for a reset if code may have left a setting on it.
    pub(super) fn release(&self, connection: &mut Connection) {
        connection.settings.take_if(|_| self.may_outlast || self.is_pending);
        let unchecked = self.names.keys().filter(|name| self.is_pending && Settings::is_custom(name));
        connection.custom_names.extend(unchecked.cloned());
    }

    /// The query that reads the tracked settings. `known` is what a shard has if nothing has changed. Without
    /// `is_exact`, the answer may include the shard's default for a name that is not in `known`.
    pub(super) fn query(&self, known: &Settings, is_exact: bool) -> (&'static ShardSql, Arguments) {
        let names = self.names.keys().map(String::as_str);
        let needs_all = self.any || is_exact && names.clone().any(|name| known.get(name).is_none());
        if !needs_all {
            return (&READ_NAMED, Arguments::text(&[&array_text(names)]));
        }
        let is_clients = |name: &&str| !name.starts_with("pgweave.") || *name == "pgweave.key";
        let own = known.all_names().chain(["role", "session_authorization"]).filter(is_clients);
        let own = own.filter(|name| self.any || self.names.contains_key(*name));
        (&READ_CHANGED, Arguments::text(&[&array_text(names), &array_text(own)]))
    }
}

pub fn note_found(connection: &mut Connection, rows: &[Row]) -> ShardSettings {
    let found =
        ShardSettings::from_iter(rows.iter().filter_map(|row| Some((row.text(0)?.into(), row.text(1)?.into()))));
    connection.custom_names.extend(found.iter().map(|(name, _)| name.clone()).filter(|name| Settings::is_custom(name)));
    found
}

/// Names of settings, or [`CodeEffects::ANY_SETTING`], and whether each is set only for the transaction.
pub type SettingChanges = BTreeSet<(String, bool)>;
