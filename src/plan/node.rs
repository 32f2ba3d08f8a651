//! The plan of one execution: what `exec` runs, `EXPLAIN` prints, and the planner's tests compare.
//!
//! To add a way of running statements:
//! - Add a variant here. The compiler then asks for its text in `explain.rs`, its run in `exec/dispatch.rs`, and its
//!   name in `tests/cases.rs`, whose test wants a case for it in the repository's `tests/plans/`.
//! - Add a `Strategy` in `route.rs`, and place it in `Route::list_strategies`. Its arm in `choose.rs` says which
//!   executions get the plan. Consider each `Delivery` there.
//! - Check the matches with a default arm: [`Plan::steps`], [`Plan::is_preliminary`], and the uses of `Plan` in
//!   `session/explain/run.rs`, `exec/copy/to.rs` and `tests/driver.rs`.

use std::sync::Arc;

use super::index_only::IndexOnlyScan;
use super::point_read::PointRead;
use super::pruning::RangeComparison;
use super::route::SchemaChange;
use super::steps::DistributedPlan;
use super::upsert::Upsert;
use crate::bind::{IndexLookup, ViewWrite};
use crate::placement::{Keys, ShardId};

pub enum Plan<'a> {
    /// Passes the client's own bytes to one shard, and the answer back undecoded.
    Relay(ShardId),
    /// Relays a read of one row as a prepared statement, which may share its round trip with other clients' reads.
    PointRead(ShardId, &'a PointRead),
    /// Runs `sql` as a nested statement, with the same parameters.
    Rewrite { sql: String, reason: RewriteReason<'a> },
    /// Runs `sql`, which reads a global index's table in place of the indexed table, as a nested statement.
    IndexOnlyScan { sql: String, scan: &'a Arc<IndexOnlyScan> },
    /// Has a shard compare the statement's values with the bounds of ranges. The statement is then planned again.
    CompareRanges(Vec<RangeComparison>),
    /// Asks global indexes which shards have rows with these keys. The statement is then planned again.
    IndexLookup(Vec<(&'a IndexLookup, Keys)>),
    /// Runs on the shard that a unique index has named. If the row is no longer there, the statement is planned again.
    Tentative(Box<Plan<'a>>),
    /// Runs the subplans, and then the root on its shards. Their rows are concatenated or merged, and cut to `LIMIT`.
    FanOut(Arc<DistributedPlan>),
    /// An ordered scan that starts on the shard of its first range, and reads other shards only if `LIMIT` needs them.
    RangeScan(Arc<DistributedPlan>),
    /// Runs `ON CONFLICT` under a savepoint, and again if another transaction takes a key of a global index first.
    Upsert(&'a Upsert, Arc<DistributedPlan>),
    /// Hands the statement to `routine`, which runs its functions one statement at a time.
    Call,
    /// Hands the statement to `exec/replay`, which supplies what its stubs need from other shards. With `stubs_calls`, it first
    /// puts stubs in the place of the statement's own calls.
    Replay { stubs_calls: bool },
    /// Hands the statement to `ddl`.
    ChangeSchema(SchemaChange),
}

#[derive(Clone, Copy)]
pub enum RewriteReason<'a> {
    /// pgweave's own objects are hidden from a query of the system catalogs.
    FilterCatalog,
    /// Defaults that read the clock are written out, so that every shard stores the transaction's one time.
    ShareClock,
    /// A write through a view goes to the view's table.
    ThroughView(&'a ViewWrite),
    /// Calls that the text does not show are written out, so that the proxy can make them.
    ShowCalls,
}

impl Plan<'_> {
    /// The distributed plan that this plan runs, if it has one.
    pub fn steps(&self) -> Option<&Arc<DistributedPlan>> {
        match self {
            Self::FanOut(steps) | Self::RangeScan(steps) | Self::Upsert(_, steps) => Some(steps),
            Self::Tentative(plan) => plan.steps(),
            _ => None,
        }
    }

    /// Whether the plan only leads to the statement's next plan. It then reads no row of a user's table and changes
    /// nothing.
    pub fn is_preliminary(&self) -> bool {
        matches!(
            self,
            Self::Rewrite { .. } | Self::IndexOnlyScan { .. } | Self::CompareRanges(_) | Self::IndexLookup(_)
        )
    }
}
