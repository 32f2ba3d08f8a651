//! The work before and after a statement that its effects call for: locks, writes, settings and sequences.

use super::execution::Execution;
use super::lock_timeout::restore_lock_timeout;
use super::setting_tracking::{track_route_settings, track_set_config_calls};
use crate::backend::Connection;
use crate::bind::StatementEffects;
use crate::catalog::{Guard, SequenceUse};
use crate::error::{Result, SqlError};
use crate::index::expect_entries;
use crate::integrity::{
    capture_reference_changes, copy_reference_changes, expect_row_movement, guard_every_row, run_after_write,
};
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Route, Work};
use crate::statement::{StatementCtx, StatementSource};
use crate::txn::{Transaction, TxnBlock, collect_sequence_values, start_lone_write, supply_view_rows};
use crate::wire::Arguments;

/// Joins a shard that will run the plan's root, and prepares for the statement's effects there.
pub async fn before_root(ctx: &mut StatementCtx<'_>, shard: ShardId, query: &Execution<'_>) -> Result<()> {
    let effects = &query.route.effects;
    expect_crossing(ctx, effects);
    if !effects.is_plain() || query.route.delegated.is_some() {
        Box::pin(apply_effects(ctx, query.route, shard, query.source, query.request.arguments)).await?;
    }
    ctx.txn.join(shard).await?;
    if effects.locks_rows {
        ctx.txn.note_lock(shard)?;
    }
    if effects.writes && ctx.txn.block == TxnBlock::None {
        Box::pin(start_lone_write(ctx.txn, shard)).await?;
    }
    if effects.writes { ctx.txn.note_write(shard) } else { Ok(()) }
}

/// After a [`Retry::KeyCrossed`](crate::error::Retry), the write must not commit by itself.
pub fn expect_crossing(ctx: &mut StatementCtx<'_>, effects: &StatementEffects) {
    if effects.after_write.may_cross {
        ctx.txn.validity.may_cross = ctx.txn.validity.retries == 0;
        if !ctx.txn.validity.may_cross {
            ctx.txn.open_implicit();
        }
    }
}

async fn apply_effects(
    ctx: &mut StatementCtx<'_>,
    route: &Route,
    shard: ShardId,
    source: StatementSource<'_>,
    arguments: &Arguments,
) -> Result<()> {
    let effects = &route.effects;
    if effects.session.keeps_home {
        ctx.keep_home();
    }
    if effects.session.notifies || effects.session.commits_on_home || effects.session.keeps_home {
        ctx.txn.top_level.coordinator.get_or_insert(if effects.session.notifies { shard } else { ShardId::HOME });
    }

    if effects.after_write.updates_indexes {
        expect_entries(ctx);
    }
    if effects.after_write.copies_reference {
        capture_reference_changes(ctx.txn).await?;
    }
    if effects.settings.has_named_changes() {
        track_set_config_calls(ctx.txn, effects, source, arguments)?;
        ctx.txn.open_implicit();
    }
    let catalog = ctx.names.catalog.clone();
    let written = route.delegated.iter().flat_map(|delegated| &delegated.written).filter_map(|&oid| catalog.table(oid));
    let unguarded: Vec<_> = written
        .filter(|table| {
            table.guard < Guard::Rows
                && catalog.placement_parent(table).is_none()
                && ctx.txn.state.modes.read_only != Some(true)
        })
        .collect();
    if !unguarded.is_empty() {
        guard_every_row(ctx, shard, &unguarded).await?;
    }
    Ok(())
}

/// Prepares for row movement before one fragment of a plan. The shards must have joined.
pub fn expect_step(ctx: &mut StatementCtx<'_>, shards: &ShardSet, work: Work, route: &Route) -> Result<()> {
    let (effects, after) = (&route.effects, &route.effects.after_write);
    let watched = if work == Work::Read && effects.locks_rows { &effects.tables[..] } else { &[] };
    expect_row_movement(ctx, shards, (after.moves_rows || after.frees_children) && work.writes(), watched)
}

/// Runs the after-write actions: reference copies, row movement, index entries and foreign keys.
pub async fn after_root(ctx: &mut StatementCtx<'_>, query: &Execution<'_>) -> Result<()> {
    let effects = &query.route.effects;
    check_answered(ctx)?;
    if ctx.own_lock_timeout.is_some() {
        restore_lock_timeout(ctx)?;
    }
    if effects.after_write.copies_reference {
        Box::pin(copy_reference_changes(ctx)).await?;
    }
    if ctx.row_movement.is_some()
        || effects.writes
            && ctx.txn.block != TxnBlock::None
            && (ctx.txn.has_captured_work() || !ctx.key_events.is_empty())
    {
        Box::pin(finish_writes(ctx)).await?;
    }
    // Tracked again here, because a plan's root may have run without `before_root`.
    if effects.settings.has_named_changes() {
        track_set_config_calls(ctx.txn, effects, query.source, query.request.arguments)?;
    }
    Ok(())
}

/// Call after a statement's last write.
pub async fn finish_writes(ctx: &mut StatementCtx<'_>) -> Result<()> {
    run_after_write(ctx).await?;
    let events = std::mem::take(&mut ctx.key_events);
    match &ctx.call.key_events {
        _ if events.is_empty() => Ok(()),
        Some(next_level) => next_level.lock().absorb(events, ctx.txn.cluster.config().limits.gather_size),
        None => ctx.host()?.enforce_keys(ctx, events).await,
    }
}

/// Whether a stub has missed its answer, so that the statement must be undone and replayed.
pub fn has_questions(txn: &mut Transaction) -> bool {
    let has_asked =
        |connection: &mut Connection| connection.questions.as_ref().is_some_and(|heard| !heard.notices.is_empty());
    txn.connected().iter().any(|shard| txn.connection(shard).is_ok_and(has_asked))
}

/// Stops a run that will be undone, before its provisional values go any further.
pub fn check_answered(ctx: &mut StatementCtx<'_>) -> Result<()> {
    match ctx.call.has_answers && has_questions(ctx.txn) {
        true => Err(SqlError::internal("a stub has missed its answer")),
        false => Ok(()),
    }
}

/// Notes a statement's possible use of settings and sequences. Call it before any statement that has a route.
pub async fn track_effects(ctx: &mut StatementCtx<'_>, effects: &StatementEffects) -> Result<()> {
    ctx.txn.may_leave_home |= effects.session.unlocks;
    track_route_settings(ctx, effects);
    if effects.session.sequences.recalls {
        let values = Box::pin(collect_sequence_values(ctx.txn)).await?;
        supply_view_rows(ctx.txn, "sequences", &values)?;
    }
    // The catalog lacks temporary tables' defaults, so a write that may reach one can advance any sequence.
    ctx.txn.sequences.expect(&effects.session.sequences);
    if effects.session.commits_on_home && effects.writes {
        ctx.txn.sequences.expect(&SequenceUse::any());
    }
    Ok(())
}
