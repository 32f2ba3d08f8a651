//! Locks rows that an earlier snapshot has seen, following each through its updates and its moves to other shards.
//!
//! Invariant: while it waits for one row, it holds no new lock on a later one.

use std::collections::{BTreeMap, BTreeSet};

use super::row_version::RowVersion;
use crate::error::{Result, Retry, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::sql::{LockStrength, LockWait, array_text};
use crate::statement::StatementCtx;
use crate::txn::{Transaction, VersionHold};
use crate::wire::{Oid, Row};

/// How many rows are tried at once. The number drops when one is out of date, since the rest must be sent again.
const MOST_AT_ONCE: usize = 65_536;
const FEWEST_AT_ONCE: usize = 128;
/// Rows that change shard or table more often than this are first tried all at once, without waiting.
const FEW_RUNS: usize = 4;

const KEEP_SNAPSHOT: &str = "SELECT pg_catalog.set_config('pgweave.held', \
    pgweave.held_snapshot(nullif($1, '')::pg_catalog.refcursor)::pg_catalog.text, true)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowLock {
    Unchanged,
    /// This newer version is locked instead.
    Changed(RowVersion),
    /// Another transaction has deleted the row, or this one has changed it.
    Gone,
    Skipped,
}

/// A table on one shard.
type RelationOnShard = (ShardId, Oid);

struct SoughtRow {
    /// The newest version that is known.
    version: RowVersion,
    is_changed: bool,
    /// The transaction that moved the row to its present shard.
    arrival: Option<u64>,
    answer: Option<RowLock>,
}

struct RowLocker<'a> {
    hold: &'a VersionHold,
    strength: LockStrength,
    rows: Vec<SoughtRow>,
    /// The tables whose rows only their owner may lock.
    denied: BTreeSet<RelationOnShard>,
    /// The shards that rows have moved to, where the move may not have committed yet.
    destinations: ShardSet,
}

/// Locks `rows` in order, and says what became of each. They must have been read after `hold` began. Checks no
/// privilege, so Postgres must have accepted the client's own statement.
///
/// Fails with [`Retry::RowMoved`] if a row cannot be traced. The transaction is then intact, and the statement can start
/// again with a new snapshot.
pub async fn lock_row_versions(
    ctx: &mut StatementCtx<'_>,
    hold: &VersionHold,
    rows: &[RowVersion],
    strength: LockStrength,
    wait: LockWait,
) -> Result<Vec<RowLock>> {
    let rows = Vec::from_iter(rows.iter().map(|&version| SoughtRow {
        version,
        is_changed: false,
        arrival: None,
        answer: None,
    }));
    let mut locker = RowLocker { hold, strength, rows, denied: BTreeSet::new(), destinations: ShardSet::default() };
    ctx.txn.open_implicit();
    locker.lock_all(ctx.txn, wait).await?;
    Ok(locker.rows.iter().filter_map(|row| row.answer).collect())
}

impl SoughtRow {
    fn table(&self) -> RelationOnShard {
        (self.version.shard, self.version.relation)
    }

    fn note_locked(&mut self) {
        self.answer = Some(if self.is_changed { RowLock::Changed(self.version) } else { RowLock::Unchanged });
    }
}

impl RowLocker<'_> {
    async fn lock_all(&mut self, txn: &mut Transaction, wait: LockWait) -> Result<()> {
        let (mut first, mut at_once, mut is_contended) = (0, MOST_AT_ONCE, false);
        loop {
            let open = (first..self.rows.len()).filter(|&number| self.rows[number].answer.is_none());
            let mut chosen = Vec::from_iter(open.take(at_once));
            let Some(&next) = chosen.first() else { return Ok(()) };
            first = next;
            txn.activity.check()?;
            let runs = chosen.chunk_by(|&one, &other| self.rows[one].table() == self.rows[other].table());
            let (run, is_scattered) = (runs.clone().next().map_or(0, <[_]>::len), runs.count() > FEW_RUNS);
            if wait != LockWait::Wait {
                self.try_rows(txn, &chosen, wait).await?;
                continue;
            }
            if is_scattered && !std::mem::take(&mut is_contended) {
                if let Some(free) = self.lock_if_free(txn, &chosen).await? {
                    is_contended = free == 0;
                    at_once = if is_contended { FEWEST_AT_ONCE } else { free };
                    continue;
                }
            } else {
                chosen.truncate(run);
                self.try_rows(txn, &chosen, wait).await?;
            }
            let is_done = chosen.iter().all(|&number| self.rows[number].answer.is_some());
            at_once = if is_done { (chosen.len() * 4).clamp(FEWEST_AT_ONCE, MOST_AT_ONCE) } else { FEWEST_AT_ONCE };
        }
    }

    /// Locks all of the rows without waiting, or else none. In that case, returns how many at the start were free.
    async fn lock_if_free(&mut self, txn: &mut Transaction, chosen: &[usize]) -> Result<Option<usize>> {
        txn.savepoint(String::new())?;
        let tried = self.try_rows(txn, chosen, LockWait::SkipLocked).await;
        let busy = chosen.iter().position(|&number| matches!(self.rows[number].answer, None | Some(RowLock::Skipped)));
        if tried.is_ok() && busy.is_none() {
            txn.release_internal_savepoint();
            return Ok(None);
        }
        chosen.iter().for_each(|&number| _ = self.rows[number].answer.take_if(|answer| *answer != RowLock::Gone));
        let undone = txn.undo_internal_savepoint().await;
        tried.and(undone).map(|()| busy)
    }

    /// Asks the shards of these rows once, in parallel. Each row gets its answer or a newer version, unless an earlier
    /// one has stopped a shard that may wait.
    async fn try_rows(&mut self, txn: &mut Transaction, chosen: &[usize], wait: LockWait) -> Result<()> {
        let mut by_table = BTreeMap::<RelationOnShard, Vec<usize>>::new();
        chosen.iter().for_each(|&number| by_table.entry(self.rows[number].table()).or_default().push(number));
        let shards = ShardSet::from_iter(by_table.keys().map(|&(shard, _)| shard));
        if shards.iter().any(|shard| self.destinations.contains(shard)) {
            txn.await_commits(&std::mem::take(&mut self.destinations)).await?;
        }
        txn.join_all(&shards).await?;
        let is_lent = Vec::from_iter(by_table.keys().map(|table| self.denied.contains(table)));
        for ((&table, numbers), &is_lent) in by_table.iter().zip(&is_lent) {
            txn.note_lock(table.0)?;
            self.queue_lock(txn, table, numbers, wait, is_lent)?;
        }
        let mut replies = txn.finish_quietly(&shards).await?.into_iter().flatten();
        for (numbers, is_lent) in by_table.values().zip(is_lent) {
            let own = Vec::from_iter(replies.by_ref().take(if is_lent { 4 } else { 1 }));
            let traces = own.get(if is_lent { 2 } else { 0 }).map_or(&[][..], |reply| &reply.rows);
            self.read_traces(numbers, traces, wait)?;
        }
        Ok(())
    }

    /// With `is_lent`, queues two statements before and one after the one that locks, to run it as the table's owner.
    fn queue_lock(
        &self,
        txn: &mut Transaction,
        (shard, relation): RelationOnShard,
        numbers: &[usize],
        wait: LockWait,
        is_lent: bool,
    ) -> Result<()> {
        let rows = || numbers.iter().map(|&number| &self.rows[number]);
        let places = array_text(rows().map(|row| row.version.tid.to_string()));
        let arrivals = BTreeSet::from_iter(rows().filter_map(|row| row.arrival));
        let arrivals = array_text(arrivals.iter().map(u64::to_string));
        let cursor = if self.hold.shards().contains(shard) { self.hold.cursor() } else { "" };
        let function = if is_lent { format!("lock_rows_{}", rand::random::<u64>()) } else { "lock_rows".into() };
        let (secret, connection) = (txn.cluster.secret.clone(), txn.request(shard)?);
        if is_lent {
            // The client may have replaced the cursor, so it must not run while the owner's rights can be borrowed.
            connection.run_text(KEEP_SNAPSHOT, &[cursor]);
            let create = format!("SELECT pgweave.lend_lock_rows('{function}', {relation}::oid)");
            connection.run_with(&secret, "SELECT pgweave.run($1, $2)", &[&create]);
        }
        let (since, source) = match is_lent {
            true => ("nullif(pg_catalog.current_setting($5), '')::pg_catalog.pg_snapshot", "pgweave.held"),
            false => ("pgweave.held_snapshot(nullif($5, '')::pg_catalog.refcursor)", cursor),
        };
        connection.run_text(
            &format!("SELECT * FROM pgweave.{function}($1, $2, $3, $4, {since}, $6)"),
            &[&relation.to_string(), &places, self.strength.sql(), wait.sql(), source, &arrivals],
        );
        if is_lent {
            connection.run_with(&secret, "SELECT pgweave.run($1, $2)", &[&format!("DROP FUNCTION pgweave.{function}")]);
        }
        Ok(())
    }

    /// `traces` are what `pgweave.lock_rows` has returned for the rows in `numbers`.
    fn read_traces(&mut self, numbers: &[usize], traces: &[Row], wait: LockWait) -> Result<()> {
        let unreadable = || SqlError::internal("the trace of a row is unreadable");
        let mut is_locked = vec![true; numbers.len()];
        for trace in traces {
            let at = trace.text(0).and_then(|text| text.parse::<usize>().ok()?.checked_sub(1));
            let at = at.filter(|&at| at < numbers.len()).ok_or_else(unreadable)?;
            let row = &mut self.rows[numbers[at]];
            is_locked[at] = false;
            match trace.text(1).unwrap_or_default() {
                "updated" => {
                    row.version = RowVersion::from_columns(row.version.shard, trace, 3).ok_or_else(unreadable)?;
                    row.is_changed = true;
                }
                "moved" => {
                    let shard = trace.text(2).and_then(|text| text.parse().ok()).map(ShardId).ok_or_else(unreadable)?;
                    if !self.hold.shards().contains(shard) {
                        return Err(Retry::RowMoved.into());
                    }
                    row.version = RowVersion::from_columns(shard, trace, 3).ok_or_else(unreadable)?;
                    (row.is_changed, row.arrival) = (true, trace.text(5).and_then(|text| text.parse().ok()));
                    self.destinations.insert(shard);
                }
                "gone" => row.answer = Some(RowLock::Gone),
                "skipped" => row.answer = Some(RowLock::Skipped),
                // Row security keeps even the owner from the row. The client's own statement will lock it or skip it.
                "hidden" => row.note_locked(),
                "denied" => {
                    self.denied.insert(row.table());
                    is_locked[at..].fill(false);
                }
                "lost" => return Err(Retry::RowMoved.into()),
                _ => return Err(unreadable()),
            }
        }
        let tried = is_locked.iter().position(|&is_locked| !is_locked).filter(|_| wait == LockWait::Wait);
        for (&number, _) in numbers.iter().zip(&is_locked[..tried.unwrap_or(numbers.len())]).filter(|(_, is)| **is) {
            self.rows[number].note_locked();
        }
        Ok(())
    }
}
