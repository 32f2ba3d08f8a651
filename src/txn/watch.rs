//! Finds out which settings a transaction's functions and triggers have changed on its shards.
//!
//! Invariant: a connection on which such code may have left a setting is reset before it serves anybody else.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use futures_util::future::join_all;

use super::Transaction;
use crate::backend::{Connection, Settings, ShardSql};
use crate::error::Result;
use crate::placement::ShardSet;
use crate::sql::array_text;
use crate::wire::{Arguments, Row};

static READ_NAMED: LazyLock<ShardSql> = LazyLock::new(|| {
    let sql = "SELECT name, pg_catalog.current_setting(name, true) FROM pg_catalog.unnest($1::pg_catalog.text[]) name";
    ShardSql::new(sql, Vec::new())
});
/// Slower. Gives the session's own settings ($2), the named ones that no module defines ($1), and all others that
/// differ from the backend's defaults.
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
    /// Only the commit will show.
    Unknown,
}

/// The settings that the transaction's code may change.
#[derive(Default)]
pub struct SettingWatch {
    pub names: BTreeMap<String, Lifetime>,
    /// It runs code that cannot be read, which may change others too.
    pub any: bool,
    /// Its calls of `pgweave.set_config` note their own names.
    pub has_notes: bool,
    /// Such code may have run since the shards were last asked.
    pub is_pending: bool,
    /// A suspended portal can run it at any time.
    pub has_portal: bool,
    may_outlast: bool,
}

/// Settings and their values on one shard.
pub type Found = Vec<(String, String)>;

impl SettingWatch {
    pub fn add(&mut self, name: String, lifetime: Lifetime) {
        self.may_outlast |= lifetime != Lifetime::Transaction;
        self.names.insert(name, lifetime);
    }

    pub fn add_any(&mut self) {
        (self.any, self.may_outlast) = (true, true);
        self.names.values_mut().for_each(|lifetime| *lifetime = Lifetime::Unknown);
    }

    /// Comes before the connection goes back to its pool.
    pub(super) fn release(&self, connection: &mut Connection) {
        connection.settings.take_if(|_| self.may_outlast || self.is_pending);
        let unchecked = self.names.keys().filter(|name| self.is_pending && Settings::is_custom(name));
        connection.custom_names.extend(unchecked.cloned());
    }

    /// `known` is what a shard has if nothing has changed. Without `is_exact`, its default for any other name may be
    /// among the answers.
    fn query(&self, known: &Settings, is_exact: bool) -> (&'static ShardSql, Arguments) {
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

fn note_found(connection: &mut Connection, rows: &[Row]) -> Found {
    let found = Found::from_iter(rows.iter().filter_map(|row| Some((row.text(0)?.into(), row.text(1)?.into()))));
    connection.custom_names.extend(found.iter().map(|(name, _)| name.clone()).filter(|name| Settings::is_custom(name)));
    found
}

impl Transaction {
    /// The running statement may change settings.
    pub fn watch_settings(&mut self) -> &mut SettingWatch {
        let watch = self.watch.get_or_insert_default();
        watch.is_pending = true;
        watch
    }

    pub fn has_unread_settings(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.is_pending)
    }

    /// With those that are here for a side job.
    pub fn connected(&self) -> ShardSet {
        self.members.iter().map(|member| member.shard).collect()
    }

    /// What each shard has now, and whether that shard is inside the transaction.
    pub async fn read_watched(&mut self) -> Result<Vec<(bool, Found)>> {
        let (shards, inside) = (self.connected(), self.joined());
        let Some(watch) = &self.watch else { return Ok(Vec::new()) };
        let (sql, arguments) = watch.query(&self.settings.current, shards.len() > 1);
        for shard in shards.iter() {
            self.request(shard)?.run(sql, &arguments);
        }
        let mut all = Vec::new();
        for (shard, mut replies) in shards.iter().zip(self.finish_all(&shards).await?) {
            let rows = replies.pop().map(|reply| reply.rows).unwrap_or_default();
            all.push((inside.contains(shard), note_found(self.connection(shard)?, &rows)));
        }
        self.watch.iter_mut().for_each(|watch| watch.is_pending = watch.has_portal);
        self.shed();
        Ok(all)
    }

    /// Comes after the shards have committed. What they still have was set for the session.
    pub(super) async fn read_outlasting(&mut self) {
        let Some(watch) = &mut self.watch else { return };
        let has_run_at_commit = watch.may_outlast && self.cluster.catalog().has_deferred_triggers;
        if !(watch.is_pending || has_run_at_commit || self.settings.has_undecided()) {
            return;
        }
        let (sql, arguments) = watch.query(&self.settings.session, true);
        let read = self.members.iter_mut().filter(|member| member.connection.is_reusable()).map(async |member| {
            member.connection.run(sql, &arguments);
            member.connection.rows().await.map(|rows| note_found(&mut member.connection, &rows))
        });
        let all = join_all(read).await;
        watch.is_pending = all.iter().any(Result::is_err);
        self.outlasting
            .extend(all.into_iter().flatten().flatten().filter(|(name, value)| self.settings.is_news(name, value)));
        // The last one counts. A shard that had a value only for the transaction may now have an empty one.
        let current = &self.settings.current;
        self.outlasting.sort_by_key(|(name, value)| (current.get(name) == Some(value), !value.is_empty()));
    }
}
