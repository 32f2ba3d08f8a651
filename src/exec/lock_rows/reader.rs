//! Runs the plans inside a locking step, which only read, under the statement's snapshot.

use futures_util::future::BoxFuture;

use crate::error::Result;
use crate::exec::fan_out::repartition::repartition_backlog;
use crate::exec::fan_out::snapshot::read_in_snapshot;
use crate::exec::fan_out::start::start_fragment;
use crate::exec::fan_out::state::{PlanRun, new_spool};
use crate::exec::fan_out::window::{evaluate_window, root_rows};
use crate::exec::rows::{Destination, Rows};
use crate::exec::streams::ShardStreams;
use crate::placement::{ShardId, ShardSet};
use crate::plan::{DistributedPlan, Fragment, Pruning, Work};
use crate::statement::StatementCtx;
use crate::txn::{StatementSnapshot, VersionHold};
use crate::wire::{Arguments, Formats, Row};

/// The type of [`super::run_lock_subplan`], which cannot be imported without a cycle.
pub type RunLockSubplan =
    for<'a, 'b, 'c> fn(&'a mut StatementCtx<'b>, &'a mut PlanRun<'c>, usize, bool) -> BoxFuture<'a, Result<()>>;

pub struct PlanReader {
    /// `None` above READ COMMITTED, where `no_hold` stands in for its hold.
    pub snapshot: Option<StatementSnapshot>,
    pub no_hold: VersionHold,
    /// The first listing of the candidates, if it has been bound together with the snapshot.
    pub listing: Option<ShardStreams>,
    /// The parameters that all of the plans have.
    pub arguments: Arguments,
    pub pruning: Pruning,
    pub any: ShardId,
    /// A called function may change data.
    pub code_writes: bool,
    pub run_lock_subplan: RunLockSubplan,
}

impl PlanReader {
    pub fn hold(&self) -> &VersionHold {
        self.snapshot.as_ref().map_or(&self.no_hold, |snapshot| &snapshot.hold)
    }

    /// Starts a plan with `more` as its own parameters. Its root runs on `shard`, if that is given. Unless the rows are
    /// paged, they must be read to their end before the connections are used again.
    pub async fn open(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        plan: &DistributedPlan,
        more: Vec<String>,
        formats: &Formats,
        shard: Option<ShardId>,
        is_paged: bool,
    ) -> Result<Box<Rows>> {
        let (arguments, spool) = (&self.arguments.with_texts(more), new_spool(ctx, plan));
        let mut run = PlanRun::new(plan, arguments, &self.pruning, spool, self.any);
        run.snapshot = self.snapshot.take();
        let opening = async {
            for index in 0..plan.subplans.len() {
                self.run_subplan(ctx, &mut run, index).await?;
            }
            let root = &plan.root.fragment;
            let shards = shard.map_or_else(|| run.shards_of(root, &ctx.names.time), ShardSet::one);
            let streams = self.start(ctx, &run, &shards, root, &plan.root_formats(formats), is_paged).await?;
            let window = evaluate_window(plan, arguments, &ctx.names.time)?;
            Ok(root_rows(&ctx.names.catalog, plan, streams, window, formats))
        };
        let rows = opening.await;
        self.snapshot = run.snapshot.take();
        rows
    }

    /// All rows of a plan that has few, each with the shard that has computed it.
    pub async fn read_all(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        plan: &DistributedPlan,
        more: Vec<String>,
        formats: &Formats,
        shard: Option<ShardId>,
    ) -> Result<Vec<(ShardId, Row)>> {
        let (mut rows, mut all) = (self.open(ctx, plan, more, formats, shard, false).await?, Vec::new());
        rows.send(ctx, u64::MAX, Destination::WithShards(&mut all)).await?;
        rows.close(ctx.txn);
        Ok(all)
    }

    async fn run_subplan(&self, ctx: &mut StatementCtx<'_>, run: &mut PlanRun<'_>, index: usize) -> Result<()> {
        let subplan = &run.plan.subplans[index];
        if subplan.fragment.work == Work::Lock {
            return (self.run_lock_subplan)(ctx, run, index, self.code_writes).await;
        }
        let shards = run.shards_of(&subplan.fragment, &ctx.names.time);
        let mut streams = self.start(ctx, run, &shards, &subplan.fragment, &Formats::Binary, false).await?;
        while let Some((_, row)) = streams.next_of_any(ctx).await? {
            run.spool.push(index, subplan, row.values())?;
        }
        streams.close(ctx.txn);
        repartition_backlog(ctx, run, index).await
    }

    async fn start(
        &self,
        ctx: &mut StatementCtx<'_>,
        run: &PlanRun<'_>,
        shards: &ShardSet,
        fragment: &Fragment,
        formats: &Formats,
        is_paged: bool,
    ) -> Result<ShardStreams> {
        ctx.txn.join_all(shards).await?;
        shards.iter().filter(|_| self.code_writes).try_for_each(|shard| ctx.txn.note_write(shard))?;
        shards.iter().filter(|_| fragment.locks_in_place).try_for_each(|shard| ctx.txn.note_lock(shard))?;
        if run.snapshot.is_some() && fragment.work == Work::Read && !fragment.locks_in_place {
            return read_in_snapshot(ctx, run, shards, fragment, formats).await;
        }
        let portal = if is_paged { ctx.txn.new_portal() } else { String::new() };
        start_fragment(ctx, run, shards, &|_| &fragment.sql, fragment, formats, portal).await
    }
}
