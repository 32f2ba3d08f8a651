//! What a statement does beside giving its answer. These facts hold however it is planned.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::{Catalog, CodeEffects, Draws, Table};
use crate::sql::tree::{Name, Span};
use crate::sql::{Scan, SettingChange, Tokens, scan};
use crate::wire::Oid;

pub const PLACEMENT_CALLS: [&str; 5] = [
    "create_distributed_table",
    "create_reference_table",
    "create_distributed_function",
    "alter_distributed_table",
    "undistribute_table",
];
/// Those that are always called with their schema.
const OWN_CALLS: [&str; 4] = ["distribute_by", "isolate_tenant", "rebalance", "drain"];

#[derive(Default)]
pub struct StatementEffects {
    /// Every table that it or its functions may use.
    pub tables: Arc<[Oid]>,
    pub writes: bool,
    /// A function that it calls may change something, on whichever shard evaluates the call.
    pub code_writes: bool,
    /// It has `FOR UPDATE` or the like.
    pub locks_rows: bool,
    /// Its functions or triggers expect to see a duplicate key at once.
    pub handles_duplicates: bool,
    /// A function that it calls runs DDL.
    pub changes_schema: bool,
    /// It calls one of pgweave's functions that place tables or move their rows.
    pub places_tables: bool,
    pub after_write: AfterWrite,
    pub session: SessionUse,
    pub settings: SettingUse,
    pub clock: ClockUse,
    /// The views and functions of schema `pgweave` that it reads, whose rows the proxy must supply.
    pub reports: BTreeSet<StatusView>,
}

/// What a write may leave for other shards to do, in the same transaction.
#[derive(Default)]
pub struct AfterWrite {
    /// It may change a reference table, whose other copies must follow.
    pub copies_reference: bool,
    /// It may give a row a distribution key that belongs on another shard.
    pub moves_rows: bool,
    /// A foreign-key cascade may change a child row's shard, even if the statement runs on one shard.
    pub frees_children: bool,
    pub updates_indexes: bool,
}

/// What a statement does with state that Postgres keeps in a backend.
#[derive(Default)]
pub struct SessionUse {
    /// It may write a temporary table, so the home shard must commit without `PREPARE TRANSACTION`.
    pub commits_on_home: bool,
    pub notifies: bool,
    /// It may leave an advisory lock or the like, so the client must keep its connection to the home shard.
    pub keeps_home: bool,
    /// It may release every advisory lock.
    pub unlocks: bool,
    pub draws: Draws,
}

/// How a statement may change settings.
#[derive(Default)]
pub struct SettingUse {
    /// It runs SQL that pgweave cannot read, which may change any setting.
    pub is_opaque: bool,
    /// The settings that its functions change, and whether only for the transaction.
    pub by_code: Vec<(String, bool)>,
    /// The first and third argument of each `set_config` in its own text.
    pub calls: Vec<(Span, Span)>,
    /// The calls are of `pgweave.set_config`, which records the names that it sets.
    pub are_noted: bool,
}

#[derive(Default)]
pub struct ClockUse {
    /// Its text calls `now()` or the like.
    pub is_read: bool,
    /// It writes a distributed table whose defaults do.
    pub in_defaults: bool,
}

impl StatementEffects {
    /// As far as the statement's own text tells.
    pub fn of_text(catalog: &Catalog, tokens: Tokens, scan: &Scan) -> Self {
        let set_config = |change: &SettingChange| match *change {
            SettingChange::Call { name, local } => Some((name, local)),
            SettingChange::Statement { .. } => None,
        };
        Self {
            settings: SettingUse {
                calls: scan.settings.iter().filter_map(set_config).collect(),
                are_noted: scan.calls.iter().any(|name| is_own(name, "set_config")),
                ..SettingUse::default()
            },
            clock: ClockUse { is_read: !scan.clock.is_empty(), in_defaults: false },
            session: SessionUse { draws: catalog.draws_of(tokens), ..SessionUse::default() },
            reports: scan.reads.iter().chain(&scan.calls).filter_map(StatusView::named).collect(),
            places_tables: scan.calls.iter().any(|name| {
                PLACEMENT_CALLS.contains(&name.name.as_str()) || OWN_CALLS.iter().any(|own| is_own(name, own))
            }),
            ..Self::default()
        }
    }

    /// Joining a shard is all that must come before the statement.
    pub fn is_plain(&self) -> bool {
        let (after, session) = (&self.after_write, &self.session);
        let uses_session = session.commits_on_home || session.notifies || session.keeps_home;
        !(after.copies_reference || after.updates_indexes || uses_session || self.settings.has_named_changes())
    }
}

impl SettingUse {
    pub fn has_named_changes(&self) -> bool {
        self.by_code.iter().any(|(name, _)| name != CodeEffects::ANY_SETTING) || !self.calls.is_empty()
    }
}

/// What a view or function of pgweave's needs the proxy to find out first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StatusView {
    Transactions,
    Sizes,
    Statements,
    Faults,
    ClusterFaults,
    Advice,
    Plan,
    Clients,
    Channels,
}

impl StatusView {
    pub fn used_by(view: &Table) -> Vec<Self> {
        let (text, mut list) = (view.definition.as_deref().unwrap_or_default(), Vec::new());
        crate::sql::lex(text, &mut list);
        scan(Tokens { text, list: &list })
            .reads
            .iter()
            .filter_map(Self::named)
            .filter(|&each| each != Self::Advice)
            .collect()
    }

    fn named(name: &Name) -> Option<Self> {
        Some(match (name.schema.as_deref()?, name.name.as_str()) {
            ("pgweave", "clients" | "cancel_client") => Self::Clients,
            ("pgweave", "pg_listening_channels") => Self::Channels,
            ("pgweave", "transactions") => Self::Transactions,
            ("pgweave", "ranges" | "shards" | "tables" | "indexes") => Self::Sizes,
            ("pgweave", "statements") => Self::Statements,
            ("pgweave", "check_indexes") => Self::Faults,
            ("pgweave", "check_cluster") => Self::ClusterFaults,
            ("pgweave", "advise") => Self::Advice,
            ("pgweave", "rebalance_plan") => Self::Plan,
            _ => return None,
        })
    }
}

fn is_own(name: &Name, own: &str) -> bool {
    name.schema.as_deref() == Some("pgweave") && name.name == own
}
