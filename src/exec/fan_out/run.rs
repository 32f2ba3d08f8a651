//! Runs [`Plan::FanOut`](crate::plan::Plan::FanOut).

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::open::open_fan_out;
use super::window::{evaluate_window, root_rows};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::batch::read_in_batch;
use crate::exec::effects::{after_root, track_effects};
use crate::exec::execution::Execution;
use crate::exec::outcome::Outcome;
use crate::exec::probes::plan_with_deferred_subqueries;
use crate::exec::rows::Rows;
use crate::exec::sink::Sink;
use crate::exec::streams::ShardStreams;
use crate::placement::ShardSet;
use crate::plan::{Delivery, DistributedPlan, Work};
use crate::sql::ShardSql;
use crate::statement::{BatchableRead, Request, ShardReach, StatementCtx, Tier};
use crate::txn::TxnBlock;
use crate::wire::{Describe, Oid};

/// A read that ends this soon after taking its snapshots may join a batch on its next run.
const QUICK_READ: Duration = Duration::from_millis(1);
/// After a batch that took longer than this, the plan runs alone until it has been quick again.
const SLOW_BATCH: Duration = Duration::from_millis(5);
/// The classes of the errors that an expression raises for a row's values.
const DATA_ERRORS: [&str; 3] = ["21", "22", "P0"];

pub async fn run_fan_out(
    ctx: &mut StatementCtx<'_>,
    plan: &Arc<DistributedPlan>,
    query: &Execution<'_>,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let is_paged = sink.delivery().is_paged();
    let batched = if is_paged { None } else { read_batched(ctx, plan, query).await? };
    let depth = ctx.txn.depth();
    let rows = match batched {
        Some(rows) => rows,
        None if may_fail_early(ctx, plan, query) => {
            Box::pin(open_or_defer(ctx, plan, query, sink.delivery())).await.map_err(explain_split_error)?
        }
        None => Box::pin(open_fan_out(ctx, plan, query, is_paged)).await.map_err(explain_split_error)?,
    };
    let (bound_at, columns) = (rows.streams.bound_at, plan.description.columns.as_deref());
    let outcome = sink.receive(ctx, rows, columns, query.request).await.map_err(explain_split_error);
    ctx.txn.release_to(depth);
    let outcome = outcome?;
    bound_at.inspect(|bound_at| plan.note_speed(bound_at.elapsed() < QUICK_READ));
    after_root(ctx, query).await.map(|()| outcome)
}

/// Whether a subplan may raise an error that Postgres would not, and a rollback undoes all that the plan does.
fn may_fail_early(ctx: &StatementCtx<'_>, plan: &DistributedPlan, query: &Execution<'_>) -> bool {
    let effects = &query.route.effects;
    plan.subplans.iter().any(|subplan| subplan.may_fail_early)
        && !effects.session.keeps_home
        && !effects.session.unlocks
        && !ctx.call.has_answers
}

/// If a subplan fails on its data, runs a slower plan that leaves the subqueries to the rows that need them.
/// May leave a savepoint, to be released once the root has answered.
async fn open_or_defer(
    ctx: &mut StatementCtx<'_>,
    plan: &DistributedPlan,
    query: &Execution<'_>,
    delivery: Delivery<'_>,
) -> Result<Box<Rows>> {
    let is_lone_read = ctx.txn.block == TxnBlock::None && query.route.only_reads();
    let (depth, sent) = (ctx.txn.depth(), ctx.out.sent());
    if !is_lone_read {
        ctx.txn.open_implicit();
        ctx.txn.savepoint(String::new())?;
    }
    let first = match open_fan_out(ctx, plan, query, delivery.is_paged()).await {
        Err(error) if DATA_ERRORS.iter().any(|class| error.is_in(class)) && ctx.out.rewind(sent) => error,
        other => return other.inspect_err(|_| ctx.txn.release_to(depth)),
    };
    ctx.forget_writes();
    ctx.own_lock_timeout = None;
    if is_lone_read {
        ctx.txn.rollback().await;
        track_effects(ctx, &query.route.effects).await?;
    } else {
        ctx.txn.release_to(depth + 1);
        ctx.txn.undo_internal_savepoint().await?;
    }
    let second = async {
        let plan = plan_with_deferred_subqueries(ctx, query, plan, delivery).await?;
        open_fan_out(ctx, &plan, query, delivery.is_paged()).await
    };
    second.await.map_err(|error| if ["0A", "53", "54"].iter().any(|class| error.is_in(class)) { first } else { error })
}

fn root_shards(ctx: &StatementCtx<'_>, plan: &DistributedPlan, query: &Execution<'_>) -> ShardSet {
    plan.root.fragment.known_shards(plan.values(query.request.arguments, &ctx.names.time, &query.pruning))
}

/// Runs a quick read without subplans in a batch with other clients' reads. `None` if it must run alone.
async fn read_batched(
    ctx: &mut StatementCtx<'_>,
    plan: &Arc<DistributedPlan>,
    query: &Execution<'_>,
) -> Result<Option<Box<Rows>>> {
    let is_one_read =
        plan.subplans.is_empty() && plan.root.fragment.work == Work::Read && ctx.txn.validity.index_reads.is_empty();
    if !(plan.was_quick.load(Relaxed) && query.route.is_batchable && is_one_read) {
        return Ok(None);
    }
    let (shards, request) = (root_shards(ctx, plan, query), query.request);
    if shards.len() < 2 {
        return Ok(None);
    }
    let window = evaluate_window(plan, request.arguments, &ctx.names.time)?;
    let own = Request { formats: &plan.root_formats(request.formats), describe: Describe::No, ..request };
    let Some(frames) = read_in_batch(ctx, plan, &shards, own).await? else { return Ok(None) };
    ctx.txn.confirm_route()?;
    ctx.reach = ShardReach { tier: Tier::FanOut, shards: shards.len(), ..ctx.reach };
    let streams = ShardStreams::fetched(ctx, &shards, frames)?;
    Ok(Some(root_rows(&ctx.names.catalog, plan, streams, window, request.formats)))
}

impl BatchableRead for DistributedPlan {
    fn sql(&self) -> (&ShardSql, &[Oid]) {
        (&self.root.fragment.sql, &self.description.parameters)
    }

    /// Only runs of the same plan share a batch, so that a slow batch is blamed on the right plan.
    fn class(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn took(&self, time: Option<Duration>) {
        self.note_speed(time.is_some_and(|time| time < SLOW_BATCH));
    }
}

/// Turns a fragment's GROUP BY or ORDER BY error into a refusal. Postgres has accepted the whole statement, so the
/// fault lies in how pgweave split it.
fn explain_split_error(error: SqlError) -> SqlError {
    let in_function = error.field(b'W').is_some();
    if in_function
        || !(error.is(&SqlState::GROUPING_ERROR) || error.is(&SqlState::INVALID_COLUMN_REFERENCE))
        || error.field(b'R') == Some("infer_arbiter_indexes")
    {
        return error;
    }
    let reason = "cannot run this statement across shards: Postgres does not accept a part of it by itself";
    SqlError::refusal(reason, "Name a repeated expression once, in an inner query.").detail(error.message())
}
