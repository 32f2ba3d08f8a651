//! What has to be done around a statement, however it is planned.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::{Catalog, Draws, Table};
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
pub struct Conduct {
    pub tables: Arc<[Oid]>,
    pub writes: bool,
    pub writes_reference: bool,
    /// Its plan may leave rows on a shard that they do not belong on.
    pub moves_rows: bool,
    /// So may its cascades, also on one shard.
    pub frees_followers: bool,
    /// It may change a global index.
    pub indexes: bool,
    /// Its functions or triggers expect to see a duplicate key at once.
    pub handles_duplicates: bool,

    /// It writes a table on the home shard that PREPARE may not allow.
    pub home_decides: bool,
    pub notifies: bool,
    pub session: bool,
    /// It may release every advisory lock.
    pub unlocks: bool,
    pub draws: Draws,
    /// It runs SQL that cannot be seen, which may change any setting.
    pub opaque: bool,
    pub ddl: bool,
    /// The settings that its functions change, and whether only for the transaction.
    pub settings: Vec<(String, bool)>,
    /// The first and third argument of each `set_config` in its own text.
    pub set_configs: Vec<(Span, Span)>,
    /// The calls themselves note what they set.
    pub notes_settings: bool,
    pub uses_clock: bool,
    /// It inserts into a table whose defaults use the clock.
    pub clock_defaults: bool,
    pub reports: BTreeSet<Report>,
    /// It calls a function that places tables, or moves their rows.
    pub places: bool,
}

impl Conduct {
    /// As far as the statement's own text tells.
    pub(super) fn of_text(catalog: &Catalog, tokens: Tokens, scan: &Scan) -> Self {
        let set_config = |change: &SettingChange| match *change {
            SettingChange::Call { name, local } => Some((name, local)),
            SettingChange::Statement { .. } => None,
        };
        Self {
            set_configs: scan.settings.iter().filter_map(set_config).collect(),
            notes_settings: scan.calls.iter().any(|name| is_own(name, "set_config")),
            uses_clock: !scan.clock.is_empty(),
            draws: catalog.draws_of(tokens),
            reports: scan.reads.iter().chain(&scan.calls).filter_map(Report::named).collect(),
            places: scan.calls.iter().any(|name| {
                PLACEMENT_CALLS.contains(&name.name.as_str()) || OWN_CALLS.iter().any(|own| is_own(name, own))
            }),
            ..Self::default()
        }
    }
}

/// What a view or function of pgweave's needs the proxy to find out first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Report {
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

impl Report {
    pub(super) fn used_by(view: &Table) -> Vec<Self> {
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
