//! Takes a distributed plan's snapshots, runs its subplans, and starts its root.

use super::one_snapshot::read_in_one_snapshot;
use super::repartition::repartition_backlog;
use super::snapshot::{read_in_snapshot, read_subplan, release_snapshot, take_snapshot};
use super::start::{join_for_fragment, start_fragment};
use super::state::{PlanRun, new_spool};
use super::window::{evaluate_window, root_rows};
use super::write::{WriteRun, may_be_undone, run_write};
use crate::bind::StatementEffects;
use crate::error::{Result, SqlError};
use crate::exec::effects::{before_root, check_answered, expect_crossing, expect_step};
use crate::exec::execution::Execution;
use crate::exec::lock_rows::{early_binds, open_lock_root, run_lock_subplan};
use crate::exec::rows::Rows;
use crate::exec::setting_tracking::track_set_config_calls;
use crate::exec::streams::ShardStreams;
use crate::index::expect_entries;
use crate::integrity::{capture_reference_changes, copy_reference_changes, run_after_write};
use crate::placement::{ShardId, ShardSet};
use crate::plan::{DistributedPlan, Fragment, Route, Target, Work};
use crate::sql::command::Isolation;
use crate::statement::{ShardReach, StatementCtx, Tier};
use crate::txn::{TxnBlock, flush_sequences, has_unflushed_sequences, read_back_settings, share_clock};
use crate::wire::Formats;

/// More new rows than this are computed again by a replay.
const MOST_KEPT_ROWS: usize = 100_000;

/// Runs the plan up to the point where the root's rows can be read. With `is_paged`, the connections stay free between
/// pages.
pub async fn open_fan_out(
    ctx: &mut StatementCtx<'_>,
    plan: &DistributedPlan,
    query: &Execution<'_>,
    is_paged: bool,
) -> Result<Box<Rows>> {
    let (route, request, root) = (query.route, query.request, &plan.root.fragment);
    let (arguments, pruning) = (request.arguments, &query.pruning);
    let window = evaluate_window(plan, arguments, &ctx.names.time)?;
    let mut read = ShardSet::default();
    for fragment in plan.fragments().filter(|fragment| fragment.work != Work::Compute) {
        read.union_with(&fragment.known_shards(plan.values(arguments, &ctx.names.time, pruning)));
    }
    let any = read.first().unwrap_or_else(|| ctx.txn.any_shard());
    let mut run =
        PlanRun { only_reads: route.only_reads(), ..PlanRun::new(plan, arguments, pruning, new_spool(ctx, plan), any) };
    run.snapshot = ctx.call.snapshot.clone();
    let reads = plan.fragments().filter(|fragment| matches!(fragment.work, Work::Read | Work::Lock)).count();
    if reads > 0 {
        read.insert(any);
    }
    begin_fan_out(ctx, plan, &route.effects, &read, reads, is_paged).await?;
    let formats = plan.root_formats(request.formats);
    let (shards, started) = match plan.writes() || plan.needs_snapshot() {
        true => Box::pin(run_with_restarts(ctx, &mut run, query, &formats, is_paged)).await?,
        false => run_steps(ctx, &mut run, query, &formats, is_paged).await?,
    };

    if ctx.is_in_write {
        ctx.txn.top_level.row_shards = std::mem::take(&mut run.spool.row_shards);
    }
    let touched = match root.work {
        Work::Compute => read.len(),
        _ => ShardSet::from_iter(shards.iter().chain(read.iter().filter(|_| reads > 0))).len(),
    };
    let tier = match touched {
        ..=1 => Tier::OneShard,
        _ if plan.subplans.iter().any(|subplan| subplan.fragment.work == Work::Read) => Tier::Gathered,
        _ => Tier::FanOut,
    };
    ctx.reach = ShardReach { tier, shards: touched, served_by: shards.first().unwrap_or(any) };
    let streams = match started {
        Some(mut streams) if root.work.writes() && !is_paged => streams.stop_paging(ctx.txn).await.map(|()| streams)?,
        Some(streams) => streams,
        None => {
            let portal = if is_paged { ctx.txn.new_portal() } else { String::new() };
            start_fragment(ctx, &run, &shards, &|_| &root.sql, root, &formats, portal).await?
        }
    };
    let mut rows = root_rows(&ctx.names.catalog, plan, streams, window, request.formats);
    rows.source = run.locked_rows;
    Ok(rows)
}

/// [`run_steps`] for a plan that may keep a snapshot. It starts again with a new one if a step cannot make do with that.
async fn run_with_restarts(
    ctx: &mut StatementCtx<'_>,
    run: &mut PlanRun<'_>,
    query: &Execution<'_>,
    formats: &Formats,
    is_paged: bool,
) -> Result<(ShardSet, Option<ShardStreams>)> {
    let (plan, sent) = (run.plan, ctx.out.sent());
    let may_restart = !plan.stepwise
        && !run.has_shared_snapshot()
        && plan.fragments().any(|fragment| matches!(fragment.work, Work::Modify | Work::Lock));
    let writes_early = plan.subplans.iter().any(|subplan| subplan.fragment.work.writes());
    let must_undo = may_restart && (writes_early || query.route.effects.code_writes);
    loop {
        if must_undo {
            ctx.txn.open_implicit();
            ctx.txn.savepoint(String::new())?;
        }
        let outcome = run_steps(ctx, run, query, formats, is_paged).await;
        let retry = outcome.as_ref().err().and_then(SqlError::retry);
        if let Some(snapshot) = run.snapshot.take().filter(|_| outcome.is_ok() || retry.is_some() && !must_undo) {
            release_snapshot(ctx.txn, snapshot)?;
        }
        let mut restarts = may_restart && run.restarts.allow_after(&outcome);
        if must_undo && outcome.is_ok() {
            ctx.txn.release_internal_savepoint();
        } else if must_undo {
            restarts &= ctx.txn.undo_internal_savepoint().await.is_ok();
        }
        if !restarts {
            return outcome;
        }
        ctx.out.rewind(sent);
        ctx.forget_writes();
        run.spool = new_spool(ctx, plan);
    }
}

/// Runs the subplans, and returns the root's shards. A root that needs the statement's snapshot or may have to be undone
/// is started too, as a paged stream.
async fn run_steps(
    ctx: &mut StatementCtx<'_>,
    run: &mut PlanRun<'_>,
    query: &Execution<'_>,
    formats: &Formats,
    is_paged: bool,
) -> Result<(ShardSet, Option<ShardStreams>)> {
    let (plan, route, root) = (run.plan, query.route, &run.plan.root.fragment);
    let prepares = |fragment: &Fragment| fragment.locks_in_place || matches!(fragment.work, Work::Modify | Work::Lock);
    if if run.has_shared_snapshot() { plan.fragments().any(prepares) } else { plan.needs_snapshot() } {
        let binds = early_binds(ctx, run, query.request.formats)?;
        Box::pin(take_snapshot(ctx, run, &binds)).await?;
    }
    // The other shards' policies, defaults and triggers must see what a subplan's `set_config` has set.
    let shares_settings = plan.writes() && !plan.subplans.is_empty() && !route.effects.settings.calls.is_empty();
    if shares_settings {
        ctx.txn.open_implicit();
    }
    run_subplans(ctx, run, route).await?;
    if shares_settings {
        track_set_config_calls(ctx.txn, &route.effects, query.source, query.request.arguments)?;
        Box::pin(read_back_settings(ctx.txn, false)).await?;
    }

    let shards = run.shards_of(root, &ctx.names.time);
    if root.work == Work::Lock {
        if !route.effects.is_plain() {
            before_root(ctx, ShardId::HOME, query).await?;
        }
        run.locked_rows =
            Some(Box::pin(open_lock_root(ctx, run, query.request, is_paged, route.effects.code_writes)).await?);
        return Ok((shards, Some(ShardStreams::buffered(Vec::new()))));
    }
    let may_undo = may_be_undone(ctx.txn, run, &shards, root);
    if may_undo {
        ctx.txn.open_implicit();
    }
    expect_home_state(ctx, root, &route.effects).await?;
    join_for_fragment(ctx.txn, &shards, root, route).await?;
    for shard in shards.iter().filter(|_| root.work != Work::Compute || !plan.writes()) {
        before_root(ctx, shard, query).await?;
    }
    if ctx.txn.block == TxnBlock::None && has_unflushed_sequences(ctx.txn) {
        // Flush first, because outside a block the root commits by itself.
        Box::pin(flush_sequences(ctx.txn)).await?;
    }
    if root.work != Work::Read || root.locks_in_place && !is_paged {
        expect_step(ctx, &shards, root.work, route)?;
    }
    let started = if may_undo {
        let write = WriteRun { fragment: root, shards: &shards, formats, route, is_paged };
        Some(Box::pin(run_write(ctx, run, write)).await?)
    } else if root.work == Work::Read && run.snapshot.is_some() && !root.locks_in_place {
        Some(Box::pin(read_in_snapshot(ctx, run, &shards, root, formats)).await?)
    } else {
        None
    };
    Ok((shards, started))
}

/// Opens a transaction if the plan needs one, and joins the shards in `read`. `reads` counts the reading fragments.
async fn begin_fan_out(
    ctx: &mut StatementCtx<'_>,
    plan: &DistributedPlan,
    effects: &StatementEffects,
    read: &ShardSet,
    reads: usize,
    is_paged: bool,
) -> Result<()> {
    let reads_in_turn = plan.stepwise && reads > 1;
    let subplans_write = plan.subplans.iter().any(|subplan| subplan.fragment.work.writes());
    if reads_in_turn && ctx.txn.block == TxnBlock::None && ctx.txn.isolation() < Isolation::RepeatableRead {
        ctx.txn.hold_snapshots(read.clone()).await?;
    } else if is_paged || subplans_write || effects.locks_rows || reads > 0 && effects.writes || reads_in_turn {
        ctx.txn.open_implicit();
    }
    expect_crossing(ctx, effects);
    if effects.after_write.updates_indexes {
        expect_entries(ctx);
    }
    if effects.clock.is_read || effects.clock.in_defaults {
        share_clock(ctx.txn).await?;
    }
    if effects.after_write.copies_reference {
        capture_reference_changes(ctx.txn).await?;
    }
    ctx.txn.join_all(read).await
}

/// Prepares for a fragment that notifies or takes a session's lock on the home shard, beside a write on other shards.
async fn expect_home_state(ctx: &mut StatementCtx<'_>, fragment: &Fragment, effects: &StatementEffects) -> Result<()> {
    let session = &effects.session;
    if !(effects.writes && (session.notifies || session.keeps_home) && matches!(fragment.target, Target::Home)) {
        return Ok(());
    }
    let own = ctx.names.catalog.effects_of_text(&fragment.sql.text);
    if own.session {
        ctx.keep_home();
    }
    if own.notifies || own.session {
        ctx.txn.open_implicit();
        ctx.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
        ctx.txn.top_level.coordinator.get_or_insert(ShardId::HOME);
    }
    Ok(())
}

async fn run_subplans(ctx: &mut StatementCtx<'_>, run: &mut PlanRun<'_>, route: &Route) -> Result<()> {
    let (plan, has_snapshot) = (run.plan, run.plan.stepwise || run.snapshot.is_some());
    let is_joint = |&index: &usize| !has_snapshot && plan.subplans[index].fragment.work == Work::Read;
    let mut together = Vec::from_iter((0..plan.subplans.len()).filter(is_joint));
    if together.len() > 1 {
        read_in_one_snapshot(ctx, run, &together).await?;
        for &index in &together {
            repartition_backlog(ctx, run, index).await?;
        }
    } else {
        together.clear();
    }
    for index in (0..plan.subplans.len()).filter(|index| !together.contains(index)) {
        run_subplan(ctx, run, index, route).await?;
    }
    Ok(())
}

async fn run_subplan(ctx: &mut StatementCtx<'_>, run: &mut PlanRun<'_>, index: usize, route: &Route) -> Result<()> {
    let (subplan, effects) = (&run.plan.subplans[index], &route.effects);
    if subplan.fragment.work == Work::Lock {
        return run_lock_subplan(ctx, run, index, effects.code_writes).await;
    }
    let (fragment, shards) = (&subplan.fragment, run.shards_of(&subplan.fragment, &ctx.names.time));
    let stores = effects.writes && subplan.repartition.is_some() && !fragment.work.writes();
    let kept = ctx.call.kept_rows.clone().filter(|_| stores);
    let kept = kept.map(|kept| (kept, (format!("{index} {}", fragment.sql.text), run.arguments.values.clone())));
    if let Some(rows) = kept.as_ref().and_then(|(kept, key)| kept.lock().get(key).cloned()) {
        rows.iter().try_for_each(|row| run.spool.push(index, subplan, row.values()))?;
        return repartition_backlog(ctx, run, index).await;
    }
    expect_home_state(ctx, fragment, effects).await?;
    // Run `nextval` outside the transaction if possible, which avoids a two-phase commit.
    if fragment.work == Work::Compute
        && !effects.session.keeps_home
        && !effects.session.notifies
        && !effects.code_writes
        && effects.settings.calls.is_empty()
    {
        for shard in shards.iter() {
            ctx.txn.borrow_connection(shard).await?;
        }
        if matches!(fragment.target, Target::Home) && effects.writes && ctx.txn.joined().contains(ShardId::HOME) {
            ctx.txn.note_write(ShardId::HOME)?;
        }
    } else {
        join_for_fragment(ctx.txn, &shards, fragment, route).await?;
    }
    if fragment.work != Work::Read || fragment.locks_in_place {
        expect_step(ctx, &shards, fragment.work, route)?;
    }
    let formats = &Formats::Binary;
    let mut streams = if may_be_undone(ctx.txn, run, &shards, fragment) {
        let write = WriteRun { fragment, shards: &shards, formats, route, is_paged: false };
        let mut streams = Box::pin(run_write(ctx, run, write)).await?;
        streams.stop_paging(ctx.txn).await.map(|()| streams)?
    } else if fragment.work == Work::Read && run.snapshot.is_some() {
        Box::pin(read_subplan(ctx, run, &shards, index)).await?
    } else {
        start_fragment(ctx, run, &shards, &|_| &fragment.sql, fragment, formats, String::new()).await?
    };
    let mut rows = Vec::new();
    while let Some((_, row)) = streams.next_of_any(ctx).await? {
        run.spool.push(index, subplan, row.values())?;
        rows.extend((kept.is_some() && rows.len() <= MOST_KEPT_ROWS).then_some(row));
    }
    streams.close(ctx.txn);
    check_answered(ctx)?;
    if let Some((kept, key)) = kept.filter(|_| rows.len() <= MOST_KEPT_ROWS) {
        kept.lock().insert(key, rows);
    }
    repartition_backlog(ctx, run, index).await?;
    if effects.after_write.copies_reference && fragment.work.writes() {
        copy_reference_changes(ctx).await?;
        capture_reference_changes(ctx.txn).await?;
    }
    Box::pin(run_after_write(ctx)).await?;
    ctx.txn.return_borrowed();
    ctx.txn.activity.check()
}
