//! Decides where and how a statement runs. It is pure: no sockets and no clock.
//!
//! Planning has three levels, each cached for as long as it holds:
//! - A [`Route`] holds for every statement of one shape, whatever its literals. It lists the strategies that may apply.
//! - [`choose`] turns a route and one execution's values into a [`Plan`]. For one shard, that allocates nothing.
//! - A [`DistributedPlan`] holds for one exact text. [`Planning`] makes it, with [`Probe`]s of Postgres.
//!
//! Invariant: a plan is chosen only where it is known to give one Postgres's answer. A strategy that cannot be sure
//! declines, and if every strategy declines, the statement is refused.

mod call_sites;
mod catalog_filter;
mod choose;
mod clock;
mod defaults;
mod distributed;
mod explain;
mod hidden_calls;
mod index_only;
mod key_values;
mod locked_table;
mod node;
mod point_read;
mod pruning;
mod range_pruning;
mod reasons;
mod route;
mod shard_pruning;
mod steps;
#[cfg(any(test, fuzzing))]
pub mod tests;
mod upsert;
mod usage;
mod written_defaults;

pub use call_sites::{CallSite, call_sites, spans_shards};
pub use choose::{Choice, Delivery, Distribute, Facts, TransactionFacts, choose};
pub use clock::{with_clock_defaults, with_shared_clock};
pub use defaults::{any_default, default_sql, for_row};
pub use distributed::{Answer, Need, Planning, Probe};
pub use explain::explain;
pub use index_only::IndexOnlyScan;
pub use key_values::{QueryValues, read_key};
pub use locked_table::{LockedTable, RecheckValue, RowAddress};
pub use node::{Plan, RewriteReason};
pub use point_read::PointRead;
pub use pruning::{ActivePolicies, Pruning, PruningStage, RangeComparison, SettingValues};
pub use range_pruning::overlapping_ranges;
pub use reasons::reasons_to_spread;
pub use route::{Route, SchemaChange};
pub use steps::{
    Count, DistributedPlan, Fallback, Fragment, LimitClause, LockCounts, LockRows, Repartition, SnapshotWrite, Subplan,
    Target, Work,
};
pub use upsert::Upsert;
pub use usage::TableUse;
pub use written_defaults::is_called_by_proxy;
