//! Runs a write that may meet other writers.
//!
//! The write first runs on all of its shards at once, under a savepoint. That is one Postgres's answer unless:
//! - it has to wait for a lock. It would hold its rows on the other shards meanwhile, and two such writes would deadlock;
//! - another transaction has moved a row to another shard, where the write has missed it;
//! - a shard has committed something since the statement took its snapshot for an earlier step.
//!
//! In those cases the write is undone, and its [`Fallback`] runs. Without one, the statement starts again, and at last
//! holds commits back from its snapshot until the write has started. No row is sent before that is decided.

use super::lock_first::{may_lock, prepare_inputs};
use super::snapshot::{bind_snapshot, check_covered, new_snapshot, snapshot_of, take_snapshot};
use super::start::{await_snapshots, join_for_fragment, queue_bind};
use super::state::PlanRun;
use crate::cluster::CommitPause;
use crate::error::{Result, Retry};
use crate::exec::effects::expect_step;
use crate::exec::lock_timeout::{is_lock_timeout, restore_lock_timeout, shorten_lock_timeout};
use crate::exec::streams::ShardStreams;
use crate::integrity::have_rows_left;
use crate::placement::ShardSet;
use crate::plan::{Fallback, Fragment, Route, Target, Work};
use crate::statement::StatementCtx;
use crate::txn::{StatementSnapshot, Transaction};
use crate::wire::Formats;

/// A shard finishes a write before it returns a row, and keeps the rows after this many.
const FIRST_PAGE: u32 = 100;

#[derive(Clone, Copy)]
pub struct WriteRun<'a> {
    pub fragment: &'a Fragment,
    pub shards: &'a ShardSet,
    pub formats: &'a Formats,
    pub route: &'a Route,
    /// The client fetches a few rows at a time.
    pub is_paged: bool,
}

/// Whether the fragment must be run by [`run_write`].
pub fn may_be_undone(txn: &Transaction, run: &PlanRun<'_>, shards: &ShardSet, fragment: &Fragment) -> bool {
    match fragment.fallback {
        Fallback::InTurn => shards.len() > 1,
        _ => takes_own_snapshot(run, fragment) && (run.snapshot.is_some() || txn.needs_gate(shards)),
    }
}

fn takes_own_snapshot(run: &PlanRun<'_>, fragment: &Fragment) -> bool {
    fragment.work == Work::Modify && !run.plan.stepwise
}

/// Runs the write to its end, in a transaction block. Its rows are left in portals, and the connections are idle.
pub async fn run_write(ctx: &mut StatementCtx<'_>, run: &mut PlanRun<'_>, write: WriteRun<'_>) -> Result<ShardStreams> {
    let fallback = &write.fragment.fallback;
    if matches!(fallback, Fallback::None) {
        return run_at_once(ctx, run, write, false).await;
    }
    if !(write.route.effects.catches_errors && write.shards.len() > 1) {
        let sent = ctx.out.sent();
        match run_at_once(ctx, run, write, true).await {
            Err(error) if matches!(error.retry(), Some(Retry::RowMoved | Retry::SnapshotOvertaken)) => {}
            Err(error) if is_lock_timeout(&error) && write.shards.len() > 1 => {}
            outcome => return outcome,
        }
        ctx.out.rewind(sent);
    } else if takes_own_snapshot(run, write.fragment) && run.snapshot.is_none() {
        take_snapshot(ctx, run, &[]).await?;
    }
    let Fallback::FromSnapshot(other) = fallback else { return run_in_turn(ctx, run, write).await };

    let mut shards = write.shards.clone();
    run.spool.replace_from(other.first, &other.subplans, true);
    let streams = if may_lock(ctx, other, &shards).await? && prepare_inputs(ctx, run, other, &mut shards).await? {
        join_for_fragment(ctx.txn, &shards, &other.write, write.route).await?;
        expect_step(ctx, &shards, other.write.work, write.route)?;
        run_in_turn(ctx, run, WriteRun { fragment: &other.write, shards: &shards, ..write }).await?
    } else {
        run_at_once(ctx, run, write, false).await?
    };
    run.spool.replace_from(other.first, &run.plan.subplans[other.first..], false);
    Ok(streams)
}

/// Runs the write on all of its shards, and undoes it after an error. Without `has_fallback`, it waits for locks.
async fn run_at_once(
    ctx: &mut StatementCtx<'_>,
    run: &mut PlanRun<'_>,
    write: WriteRun<'_>,
    has_fallback: bool,
) -> Result<ShardStreams> {
    let WriteRun { fragment, shards, formats, .. } = write;
    let mut streams = ShardStreams::new(shards, ctx.txn.new_portal());
    let has_own_snapshot = takes_own_snapshot(run, fragment);
    let needs_same = |snapshot: &StatementSnapshot| snapshot.is_shared && (has_fallback || !snapshot.allows_newer);
    let follows_reads =
        has_own_snapshot && (run.plan.needs_snapshot() || run.snapshot.as_ref().is_some_and(needs_same));
    let pause = run.snapshot.as_ref().map(|snapshot| snapshot.pause.clone());
    let pause = pause.filter(|pause| follows_reads && pause.pass().is_some());
    let checks_snapshot = follows_reads && pause.is_none();
    let is_first = has_own_snapshot && run.snapshot.is_none();
    if is_first {
        run.snapshot = Some(new_snapshot(ctx.txn, shards)?);
    } else if follows_reads {
        check_covered(ctx.txn, snapshot_of(run)?, shards)?;
    }

    // A write takes its snapshot at Execute. Bind may wait for a table's lock, so it comes before the gate.
    let mut pass = None;
    if has_own_snapshot && !checks_snapshot {
        for shard in shards.iter() {
            queue_bind(ctx, run, shard, &fragment.sql, fragment, formats, &streams.portal).await?;
            let connection = ctx.txn.connection(shard)?;
            connection.request_flush();
            connection.flush().await?;
        }
        ctx.txn.await_binds(shards.clone()).await?;
        pass = match &pause {
            Some(pause) => pause.pass(),
            None => ctx.txn.enter_gate(shards).await?,
        };
        pause.iter().filter(|_| std::ptr::eq(fragment, &run.plan.root.fragment)).for_each(CommitPause::end);
    }
    for shard in shards.iter().filter(|_| is_first) {
        bind_snapshot(ctx.txn.connection(shard)?, snapshot_of(run)?);
    }

    ctx.txn.savepoint(String::new())?;
    if has_fallback && shards.len() > 1 {
        shorten_lock_timeout(ctx);
    }
    if checks_snapshot {
        ctx.txn.settings.set("pgweave.checks_snapshot", Some("on"), true);
    }
    let outcome = async {
        if pause.is_some() && pass.is_none() {
            return Err(Retry::SnapshotOvertaken.into());
        }
        for shard in shards.iter() {
            match has_own_snapshot && !checks_snapshot {
                true => drop(ctx.txn.request(shard)?),
                false => queue_bind(ctx, run, shard, &fragment.sql, fragment, formats, &streams.portal).await?,
            }
            streams.execute_first(ctx.txn, shard, first_page(write)).await?;
        }
        if let Some(pass) = pass {
            await_snapshots(ctx, &mut streams, pass).await?;
        }
        streams.read_pending(ctx).await?;
        ctx.txn.settings.set("pgweave.checks_snapshot", None, true);
        restore_lock_timeout(ctx)?;
        if has_own_snapshot { check_departures(ctx, run, write).await } else { Ok(()) }
    };
    match outcome.await {
        Ok(()) => {
            ctx.txn.release_internal_savepoint();
            Ok(streams)
        }
        Err(error) => {
            ctx.own_lock_timeout = None;
            let undone = ctx.txn.undo_internal_savepoint().await;
            streams.close(ctx.txn);
            Err(undone.err().filter(|_| error.retry().is_some() || is_lock_timeout(&error)).unwrap_or(error))
        }
    }
}

/// Fails if the write may have missed a row that has moved. Where a key has chosen the shard, such a row no longer matches.
async fn check_departures(ctx: &mut StatementCtx<'_>, run: &PlanRun<'_>, write: WriteRun<'_>) -> Result<()> {
    let (Target::Pruned(_), true) = (&write.fragment.target, ctx.txn.needs_gate(write.shards)) else { return Ok(()) };
    let tables = match &write.fragment.fallback {
        Fallback::FromSnapshot(other) => match &other.locks {
            Some((table, _)) => std::slice::from_ref(&table.oid),
            None => return Ok(()),
        },
        _ => &write.route.effects.tables,
    };
    if have_rows_left(ctx, &snapshot_of(run)?.hold, tables).await? { Err(Retry::RowMoved.into()) } else { Ok(()) }
}

/// Runs the write on one shard after the other, so that writes of the same rows wait for each other in one order.
async fn run_in_turn(ctx: &mut StatementCtx<'_>, run: &PlanRun<'_>, write: WriteRun<'_>) -> Result<ShardStreams> {
    let WriteRun { fragment, shards, formats, .. } = write;
    let mut streams = ShardStreams::new(shards, ctx.txn.new_portal());
    for shard in shards.iter() {
        queue_bind(ctx, run, shard, &fragment.sql, fragment, formats, &streams.portal).await?;
        streams.execute_first(ctx.txn, shard, first_page(write)).await?;
        streams.read_pending(ctx).await?;
    }
    Ok(streams)
}

fn first_page(write: WriteRun<'_>) -> u32 {
    if write.is_paged { 1 } else { FIRST_PAGE }
}
