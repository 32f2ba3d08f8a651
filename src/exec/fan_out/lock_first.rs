//! Prepares a [`SnapshotWrite`]: lists its target's rows under the statement's snapshot, locks their newest versions
//! wherever those are, and reads its other tables.

use super::backlog::Backlog;
use super::snapshot::{read_in_snapshot, snapshot_of};
use super::spool::disk_error;
use super::start::start_fragment;
use super::state::PlanRun;
use crate::error::{Result, SqlError};
use crate::integrity::{RowLock, RowVersion, Tid, lock_row_versions};
use crate::placement::{ShardId, ShardSet};
use crate::plan::{SnapshotWrite, Subplan, Work};
use crate::sql::{LockStrength, LockWait};
use crate::statement::{StatementCtx, ask_on};
use crate::txn::VersionHold;
use crate::wire::{Arguments, Formats, Row};

/// The most rows that are listed, and the most bytes of their old values.
const MOST_ROWS: usize = 10_000_000;
const MOST_BYTES: usize = 512 << 20;
/// The bytes that a row's `tableoid`, `ctid` and flag take in the spool.
const ROW_BYTES: usize = 23;
/// How often the statement waits for a row while it holds no other, before it locks all of them in order.
const MOST_YIELDS: usize = 3;

/// Whether the role can name the rows by `ctid`, and sees only rows that it may also change.
const MAY_LOCK: &str = "SELECT FROM pg_catalog.pg_class c WHERE c.oid = $1::pg_catalog.text::pg_catalog.regclass \
    AND pg_catalog.has_table_privilege(c.oid, 'SELECT') \
    AND (pg_catalog.has_any_column_privilege(c.oid, 'UPDATE') OR pg_catalog.has_table_privilege(c.oid, 'DELETE')) \
    AND NOT (pg_catalog.row_security_active(c.oid) \
        AND EXISTS (SELECT FROM pg_catalog.pg_policy WHERE polrelid = c.oid AND polcmd IN ('r', 'w', 'd')))";

pub async fn may_lock(ctx: &mut StatementCtx<'_>, write: &SnapshotWrite, shards: &ShardSet) -> Result<bool> {
    let Some(((table, _), shard)) = write.locks.as_ref().zip(shards.first()) else { return Ok(true) };
    Ok(!ask_on(ctx, shard, MAY_LOCK, &[], &Arguments::text(&[&table.sql_name()]), &Formats::Text).await?.is_empty())
}

/// Fills the spool with the write's inputs, and adds the shards that rows have moved to. False if there are too many rows
/// to lock, and none has been.
pub async fn prepare_inputs(
    ctx: &mut StatementCtx<'_>,
    run: &mut PlanRun<'_>,
    write: &SnapshotWrite,
    shards: &mut ShardSet,
) -> Result<bool> {
    let mut subplans = write.subplans.iter().zip(write.first..);
    if let Some(&(_, strength)) = write.locks.as_ref()
        && let Some((listing, index)) = subplans.next()
    {
        if !lock_listed(ctx, run, shards, listing, index, strength).await? {
            return Ok(false);
        }
        shards.union_with(&run.spool.shards(index));
    }
    for (subplan, index) in subplans {
        let (fragment, formats) = (&subplan.fragment, &Formats::Binary);
        let mut streams = match fragment.work {
            Work::Read => read_in_snapshot(ctx, run, shards, fragment, formats).await?,
            _ => start_fragment(ctx, run, shards, &|_| &fragment.sql, fragment, formats, String::new()).await?,
        };
        while let Some((shard, row)) = streams.next_of_any(ctx).await? {
            run.spool.push_to(index, subplan, shard.index(), row.values())?;
        }
        streams.close(ctx.txn);
    }
    Ok(true)
}

/// Runs `listing`, and spools the version of each row that it could lock.
async fn lock_listed(
    ctx: &mut StatementCtx<'_>,
    run: &mut PlanRun<'_>,
    shards: &ShardSet,
    listing: &Subplan,
    index: usize,
    strength: LockStrength,
) -> Result<bool> {
    let mut streams = read_in_snapshot(ctx, run, shards, &listing.fragment, &Formats::Binary).await?;
    let (mut rows, mut old_values) = (Vec::new(), Backlog::new());
    while let Some((shard, row)) = streams.next_of_any(ctx).await? {
        if rows.len() == MOST_ROWS || old_values.bytes > MOST_BYTES {
            streams.close(ctx.txn);
            return Ok(false);
        }
        rows.push(version_of(shard, &row).ok_or_else(|| SqlError::internal("a row's ctid is unreadable"))?);
        old_values.push(row.values().skip(3)).map_err(disk_error)?;
    }
    streams.close(ctx.txn);
    let locks = lock_all(ctx, &snapshot_of(run)?.hold, &rows, strength).await?;

    run.spool.raise_limit(rows.len() * ROW_BYTES + old_values.bytes);
    let old_values = old_values.into_rows(listing.columns.len() - 3).map_err(disk_error)?;
    for ((listed, lock), old) in rows.into_iter().zip(locks).zip(old_values) {
        let (version, has_changed) = match lock {
            RowLock::Unchanged => (listed, false),
            RowLock::Changed(newest) => (newest, true),
            RowLock::Gone | RowLock::Skipped => continue,
        };
        let (relation, tid, old) = (version.relation.to_be_bytes(), version.tid.to_binary(), old.map_err(disk_error)?);
        let flag = [u8::from(has_changed)];
        let old = old.iter().map(|value| value.as_deref().filter(|_| has_changed));
        run.spool.push_to(
            index,
            listing,
            version.shard.index(),
            [&relation[..], &tid, &flag].map(Some).into_iter().chain(old),
        )?;
    }
    Ok(true)
}

fn version_of(shard: ShardId, row: &Row) -> Option<RowVersion> {
    let relation = u32::from_be_bytes(row.value(0)?.try_into().ok()?);
    Some(RowVersion { shard, relation, tid: Tid::from_binary(row.value(1)?)? })
}

/// One Postgres would lock the rows in the order of its scan, which no shard knows. So the statement waits for a row
/// without holding any other, lest the transaction that it waits for needs one next. If it keeps being passed over, it
/// locks them in shard order.
async fn lock_all(
    ctx: &mut StatementCtx<'_>,
    hold: &VersionHold,
    rows: &[RowVersion],
    strength: LockStrength,
) -> Result<Vec<RowLock>> {
    let mut awaited = None;
    for _ in (0..=MOST_YIELDS).filter(|_| rows.len() > 1) {
        ctx.txn.savepoint(String::new())?;
        let locks = async {
            if let Some(row) = awaited {
                lock_row_versions(ctx, hold, &[row], strength, LockWait::Wait).await?;
            }
            lock_row_versions(ctx, hold, rows, strength, LockWait::SkipLocked).await
        };
        let locks = locks.await;
        let skipped = locks.as_ref().ok().and_then(|locks| locks.iter().position(|lock| *lock == RowLock::Skipped));
        if locks.is_ok() && skipped.is_none() {
            ctx.txn.release_internal_savepoint();
            return locks;
        }
        let undone = ctx.txn.undo_internal_savepoint().await;
        locks.and(undone)?;
        awaited = skipped.map(|position| rows[position]);
    }
    let mut order = Vec::from_iter(0..rows.len());
    order.sort_by_key(|&position| rows[position].shard);
    let sorted = Vec::from_iter(order.iter().map(|&position| rows[position]));
    let mut locks = vec![RowLock::Gone; rows.len()];
    let taken = lock_row_versions(ctx, hold, &sorted, strength, LockWait::Wait).await?;
    order.into_iter().zip(taken).for_each(|(position, lock)| locks[position] = lock);
    Ok(locks)
}
