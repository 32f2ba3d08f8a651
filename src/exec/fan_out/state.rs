//! One run of a distributed plan.

use std::collections::BTreeMap;

use super::restarts::Restarts;
use super::spool::Spool;
use crate::exec::rows::RowSource;
use crate::exec::streams::ShardStreams;
use crate::placement::{ShardId, ShardSet, TimeSettings};
use crate::plan::{DistributedPlan, Fragment, Pruning, Target};
use crate::statement::StatementCtx;
use crate::txn::StatementSnapshot;
use crate::wire::Arguments;

pub struct PlanRun<'a> {
    pub plan: &'a DistributedPlan,
    pub arguments: &'a Arguments,
    pub pruning: &'a Pruning,
    /// The statement has no side effects, so it is safe to run again.
    pub only_reads: bool,
    pub spool: Spool,
    /// The shard for fragments that any shard can run.
    pub any: ShardId,
    pub snapshot: Option<StatementSnapshot>,
    pub restarts: Restarts,
    /// For each subplan that has locked rows, their shards.
    pub locked_shards: BTreeMap<usize, ShardSet>,
    /// For each step that locks rows, its candidates, if they have been bound together with the snapshot.
    pub listings: BTreeMap<usize, ShardStreams>,
    /// The rows of a root that locks them, once it has started.
    pub locked_rows: Option<Box<dyn RowSource>>,
}

impl<'a> PlanRun<'a> {
    pub fn new(
        plan: &'a DistributedPlan,
        arguments: &'a Arguments,
        pruning: &'a Pruning,
        spool: Spool,
        any: ShardId,
    ) -> Self {
        let (only_reads, snapshot, restarts, locked_shards, listings, locked_rows) = Default::default();
        Self {
            plan,
            arguments,
            pruning,
            only_reads,
            spool,
            any,
            snapshot,
            restarts,
            locked_shards,
            listings,
            locked_rows,
        }
    }

    pub fn has_shared_snapshot(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| snapshot.is_shared)
    }

    pub fn shards_of(&self, fragment: &Fragment, time: &TimeSettings) -> ShardSet {
        let shards = match fragment.target {
            Target::Repartitioned(subplan) => self.spool.shards(subplan),
            Target::Locked(subplan) => self.locked_shards.get(&subplan).cloned().unwrap_or_default(),
            _ => fragment.known_shards(self.plan.values(self.arguments, time, self.pruning)),
        };
        if shards.is_empty() { ShardSet::one(self.any) } else { shards }
    }
}

pub fn new_spool(ctx: &StatementCtx<'_>, plan: &DistributedPlan) -> Spool {
    Spool::new(&plan.subplans, ctx.names.catalog.map.shards.len(), ctx.txn.cluster.config().limits.gather_size)
}
