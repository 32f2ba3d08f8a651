//! Plans a query, and runs each variant of [`Plan`].

use std::ops::ControlFlow;

use futures_util::future::BoxFuture;

use super::effects::track_effects;
use super::execution::Execution;
use super::lock_timeout::{is_lock_timeout, shorten_lock_timeout};
use super::one_shard::{run_point_read, run_point_write, run_relay};
use super::outcome::Outcome;
use super::probes::plan_across_shards;
use super::pruning::{compare_ranges, look_up_shards, prune_by_settings};
use super::range_scan::run_range_scan;
use super::replay::run::run_replayed;
use super::routing::find_route;
use super::sink::Sink;
use super::triggers::WriteFiring;
use super::upsert::run_upsert;
use super::view_write::run_view_write;
use crate::error::{Result, Retry, SqlError, SqlState};
use crate::exec::fan_out::run::run_fan_out;
use crate::index::refuse_late_duplicate;
use crate::integrity::{explain_missing_parent, refuse_early_check};
use crate::plan::{Choice, Delivery, Plan, PruningStage, RewriteReason};
use crate::sql::command::Isolation;
use crate::sql::{Tokens, lex};
use crate::statement::{Request, StatementCtx, StatementSource, Tier, resolve_statement, statement_for};
use crate::txn::TxnBlock;
use crate::wire::Describe;

pub async fn run_query(
    ctx: &mut StatementCtx<'_>,
    source: StatementSource<'_>,
    request: Request<'_>,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let cached = find_route(ctx, source, request.arguments).await?;
    run_routed(ctx, &mut Execution::new(source, &cached.route, request), sink).await
}

/// Runs a statement inside the one of `ctx`.
pub fn run_nested<'a>(
    ctx: &'a mut StatementCtx<'_>,
    source: StatementSource<'a>,
    request: Request<'a>,
    sink: &'a mut dyn Sink,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        let mut nested = ctx.nested()?;
        // An error position in the nested text would point to the wrong place in the client's.
        let outcome = run_query(&mut nested, source, request, sink).await.map_err(|error| error.without(b'P'));
        let reach = nested.reach;
        drop(nested);
        ctx.reach = reach;
        outcome
    })
}

/// Runs a statement that has been admitted.
pub async fn run_routed(ctx: &mut StatementCtx<'_>, query: &mut Execution<'_>, sink: &mut dyn Sink) -> Result<Outcome> {
    // Code that the proxy runs sends the write again, as a statement of its own.
    let fires = query.route.effects.after_write.fires_triggers && !query.route.may_interpret();
    if (!fires || ctx.is_in_write || sink.is_dry_run())
        && let Some(outcome) = plan_and_run(ctx, query, sink).await?
    {
        return Ok(outcome);
    }
    let firing = async {
        let (firing, is_for_client) =
            (WriteFiring::of(ctx, query).await?, matches!(sink.delivery(), Delivery::Client { .. }));
        if let Some(tag) = firing.run_as_several(ctx, query.request, is_for_client).await? {
            return Ok(Outcome::Done(tag));
        }
        firing.begin(ctx).await?;
        let outcome = Box::pin(plan_and_run(ctx, query, sink)).await?;
        let outcome = outcome.ok_or_else(|| SqlError::internal("a write did not run"))?;
        firing.end(ctx, query.request, sink.delivery(), outcome).await
    };
    Box::pin(firing).await.map_err(SqlError::after_effects)
}

pub fn run_routed_boxed<'a>(
    ctx: &'a mut StatementCtx<'_>,
    query: &'a mut Execution<'_>,
    sink: &'a mut dyn Sink,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(run_routed(ctx, query, sink))
}

/// A plan that only prunes shards is followed by planning again. `None` if the statement turns out to move rows,
/// and must run again with the proxy firing its triggers.
async fn plan_and_run(
    ctx: &mut StatementCtx<'_>,
    query: &mut Execution<'_>,
    sink: &mut dyn Sink,
) -> Result<Option<Outcome>> {
    let route = query.route;
    for &view in &route.effects.reports {
        if !sink.is_dry_run() {
            ctx.host()?.fill_view(ctx, view, query.source.tokens()).await?;
        }
    }
    prune_by_settings(ctx, query, sink.delivery()).await?;
    loop {
        let plan = match query.choose(ctx, sink.delivery())? {
            Choice::Ready(plan) => plan,
            Choice::Distribute(_)
                if route.effects.after_write.fires_on_move && !ctx.is_in_write && !sink.is_dry_run() =>
            {
                return Ok(None);
            }
            Choice::Distribute(how) => Box::pin(plan_across_shards(ctx, query, how, sink.delivery())).await?,
        };
        if let Some(preparing) = sink.before_plan(ctx, query, &plan)
            && let ControlFlow::Break(outcome) = preparing.await?
        {
            return Ok(Some(outcome));
        }
        match run_plan(ctx, &plan, query, sink).await {
            Ok(None) => {}
            Ok(Some(outcome)) => {
                if !query.pruning.found.is_empty() {
                    ctx.reach.tier = Tier::GlobalIndex;
                }
                return Ok(Some(outcome));
            }
            Err(error) if error.retry() == Some(Retry::IndexChanged) && !ctx.txn.validity.index_reads.is_empty() => {
                ctx.txn.drain().await?;
                ctx.forget_writes();
                query.forget_lookups(ctx.txn);
            }
            Err(error) if error.is(&SqlState::FEATURE_NOT_SUPPORTED) && error.field(b'd').is_some() => {
                return Err(Box::pin(explain_missing_parent(ctx, &route.effects.written, error)).await);
            }
            Err(error) if error.is(&SqlState::FOREIGN_KEY_VIOLATION) => {
                return Err(refuse_early_check(&ctx.names.catalog, &route.effects.written, error));
            }
            Err(error) if route.effects.handles_duplicates => return Err(refuse_late_duplicate(error)),
            Err(error) => return Err(error),
        }
    }
}

/// `None` if the statement must be planned again. All but the usual relays are boxed, to keep their future small.
async fn run_plan(
    ctx: &mut StatementCtx<'_>,
    plan: &Plan<'_>,
    query: &mut Execution<'_>,
    sink: &mut dyn Sink,
) -> Result<Option<Outcome>> {
    Ok(Some(match plan {
        &Plan::Relay(shard) if query.route.is_point_write && !ctx.txn.cluster.order.is_clear() => {
            Box::pin(run_point_write(ctx, shard, query, sink)).await?
        }
        &Plan::Relay(shard) => run_relay(ctx, shard, query, sink).await?,
        &Plan::PointRead(shard, read) => match run_point_read(ctx, shard, read, query).await? {
            Some(tag) => Outcome::Done(tag),
            None => run_relay(ctx, shard, query, sink).await?,
        },
        Plan::Rewrite { sql, reason: RewriteReason::ThroughView(write) } => {
            Box::pin(run_view_write(ctx, (write, sql), query, sink, run_routed_boxed)).await?
        }
        Plan::Rewrite { sql, .. } => Box::pin(run_instead(ctx, sql, query.source, query.request, sink)).await?,
        Plan::IndexOnlyScan { sql, scan } => {
            let request = Request { index_only: Some(scan), ..query.request };
            let outcome = Box::pin(run_instead(ctx, sql, query.source, request, sink)).await?;
            ctx.reach.tier = Tier::GlobalIndex;
            outcome
        }
        Plan::CompareRanges(questions) => return Box::pin(compare_ranges(ctx, questions, query)).await.map(|()| None),
        Plan::IndexLookup(lookups) => return Box::pin(look_up_shards(ctx, lookups, query)).await.map(|()| None),
        Plan::Tentative(plan) => return Box::pin(run_tentative(ctx, plan, query, sink)).await,
        Plan::FanOut(steps) => Box::pin(run_fan_out(ctx, steps, query, sink)).await?,
        Plan::RangeScan(steps) => Box::pin(run_range_scan(ctx, steps, query, sink)).await?,
        Plan::Upsert(upsert, steps) => Box::pin(run_upsert(ctx, upsert, steps, query, sink)).await?,
        Plan::Call => {
            let statement = Box::pin(resolve_statement(ctx, query.source)).await?;
            Outcome::Done(ctx.host()?.run_code(ctx, &statement, query.request).await?)
        }
        &Plan::Replay { stubs_calls } => {
            Box::pin(run_replayed(ctx, query, stubs_calls, sink, run_routed_boxed)).await?
        }
        &Plan::ChangeSchema(change) => {
            let statement = Box::pin(resolve_statement(ctx, query.source)).await?;
            Outcome::Done(ctx.host()?.change_schema(ctx, change, &statement, query.route, query.request).await?)
        }
    }))
}

/// Runs `text` in the statement's place, with the statement's parameters.
async fn run_instead(
    ctx: &mut StatementCtx<'_>,
    text: &str,
    source: StatementSource<'_>,
    request: Request<'_>,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    match source {
        StatementSource::Statement(original) => {
            let statement = statement_for(ctx, text, original.parameter_types()).await?;
            run_nested(ctx, StatementSource::Statement(&statement), request, sink).await
        }
        StatementSource::Text(_) => {
            let mut list = Vec::new();
            lex(text, &mut list);
            run_nested(ctx, StatementSource::Text(Tokens { text, list: &list }), request, sink).await
        }
    }
}

/// Runs `plan` without checking its index lookups again, since finding a row proves that the index was right. Returns
/// `None` if no row is found, and the statement is then planned again.
///
/// So is a write that has to wait for the row. Its next plan keeps a snapshot, from which it can follow the row to
/// another shard.
async fn run_tentative(
    ctx: &mut StatementCtx<'_>,
    plan: &Plan<'_>,
    query: &mut Execution<'_>,
    sink: &mut dyn Sink,
) -> Result<Option<Outcome>> {
    let (sent, index_reads) = (ctx.out.sent(), std::mem::take(&mut ctx.txn.validity.index_reads));
    let effects = &query.route.effects;
    let is_brief = matches!(plan, Plan::Relay(_))
        && effects.writes
        && !effects.catches_errors
        && ctx.txn.isolation() <= Isolation::ReadCommitted;
    // A plain statement outside a block is undone by rolling its transaction back.
    let has_savepoint = is_brief && !(ctx.txn.block == TxnBlock::None && effects.is_plain());
    if has_savepoint {
        ctx.txn.open_implicit();
        ctx.txn.savepoint(String::new())?;
    }
    if is_brief {
        shorten_lock_timeout(ctx);
    }
    let outcome = Box::pin(run_plan(ctx, plan, query, sink)).await;
    let has_given_up = ctx.own_lock_timeout.is_some() && outcome.as_ref().is_err_and(is_lock_timeout);
    if has_savepoint && outcome.is_err() {
        ctx.own_lock_timeout = None;
        ctx.forget_writes();
        ctx.txn.undo_internal_savepoint().await?;
    } else if has_savepoint {
        ctx.txn.release_internal_savepoint();
    } else if has_given_up {
        ctx.own_lock_timeout = None;
        ctx.txn.rollback().await;
        track_effects(ctx, effects).await?;
    }
    if !has_given_up && !matches!(&outcome, Ok(Some(Outcome::Done(tag))) if tag.count() == 0) {
        return outcome;
    }
    if !ctx.out.rewind(sent) {
        query.request.describe = Describe::No;
    }
    if ctx.txn.has_snapshots() && !index_reads.is_empty() {
        // The lookups are older than the snapshot that this run has taken, and it is too late to confirm them.
        query.forget_lookups(ctx.txn);
    } else {
        (ctx.txn.validity.index_reads, query.pruning.stage) = (index_reads, PruningStage::RowMissed);
    }
    Ok(None)
}
