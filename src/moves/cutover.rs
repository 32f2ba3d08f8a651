//! Moves some shard ranges to one target, in one transaction: copy the rows, catch up with the change log, take the
//! write fence, catch up again, delete the originals, and commit the new map.
//!
//! Until the commit, other transactions see the originals and not the copies.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::copier::TableCopier;
use super::journal;
use super::move_set::{CHANGES_AT_ONCE, MoveSet, range_list};
use super::run_as_owner::OwnerRunners;
use super::worker::{MoveWorker, superseded};
use crate::catalog::Catalog;
use crate::cluster::lock;
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::array_text;
use crate::txn::{begin_ddl, commit_map, rows_of_each, set_triggers_off};
use crate::wire::{Row, read_error, text_array};

/// Most batches are smaller than this, so the target stores one batch while the source reads the next.
const STORED_AT_ONCE: usize = 8 << 20;
/// The write fence is taken once a catch-up finds fewer writes than this, or after `MOST_ROUNDS` catch-ups.
const SHORT_LOG: usize = 500;
const MOST_ROUNDS: usize = 10;
/// Writers queue behind a request for the write fence, so the wait for it starts short, and grows after each timeout.
const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// What one cutover moves.
pub struct CutoverPlan {
    pub target: ShardId,
    /// By colocation group, which shard ranges move.
    pub ranges: BTreeMap<u32, Vec<bool>>,
    pub rows: u64,
    pub bytes: u64,
}

struct Cutover<'a> {
    worker: &'a mut MoveWorker,
    move_set: &'a MoveSet,
    plan: &'a CutoverPlan,
    from: OwnerRunners,
    to: OwnerRunners,
    /// By table copier, the number of rows that are now on the target.
    copied: Vec<u64>,
    /// By table copier, the names of the check constraints on the source.
    checks: Vec<String>,
}

/// Returns how long writers were blocked. With `at_once`, they are blocked from the start.
pub async fn cut_over(
    worker: &mut MoveWorker,
    catalog: &Catalog,
    move_set: &MoveSet,
    plan: &CutoverPlan,
    at_once: bool,
) -> Result<Duration> {
    let (ends, mut wait) = (ShardSet::from_iter([move_set.source, plan.target]), FIRST_WAIT);
    if at_once {
        worker.throttle(plan.bytes, Instant::now()).await?;
    }
    while at_once && !fence_writers(worker, move_set, &mut wait).await? {}
    let (from, to) = (
        worker.create_runners(catalog, move_set.source, &move_set.tables()).await?,
        worker.create_runners(catalog, plan.target, &move_set.tables()).await?,
    );
    ["pgweave.relocating", "pgweave.switching"]
        .into_iter()
        .for_each(|name| worker.session.txn.settings.set(name, Some("on"), true));
    set_triggers_off(&mut worker.session.txn, &ends, true).await?;
    for copier in &move_set.copiers {
        worker.queue(&from.own, &copier.checks_sql(), "", text_array([].into_iter()), 1)?;
    }
    let checks = rows_of_each(&mut worker.session.txn, &ShardSet::one(move_set.source)).await?.into_iter().flatten();
    let checks = checks.map(|row| row.text(0).unwrap_or_default().into()).collect();
    let mut cutover = Cutover { worker, move_set, plan, from, to, copied: vec![0; move_set.copiers.len()], checks };
    cutover.catch_up(false).await?;
    cutover.copy().await?;
    while cutover.worker.paused.is_none() {
        for _ in 0..MOST_ROUNDS {
            if cutover.catch_up(true).await? < SHORT_LOG {
                break;
            }
        }
        fence_writers(cutover.worker, move_set, &mut wait).await?;
    }
    cutover.catch_up(true).await?;
    cutover.delete().await?;
    cutover.commit().await
}

/// Takes the DDL lock, and then the write fence. If some writers did not finish in time, waits for them and returns
/// false.
async fn fence_writers(worker: &mut MoveWorker, move_set: &MoveSet, wait: &mut Duration) -> Result<bool> {
    begin_ddl(&mut worker.session.txn).await?;
    let (asked, (class, object)) = (Instant::now(), lock::WRITE_FENCE);
    let lock_sql = format!("SELECT WHERE pgweave.try_lock({class}, {object}, {})", wait.as_millis());
    let locked = worker.session.txn.rows_on(move_set.source, &lock_sql).await?;
    if !locked.is_empty() {
        worker.paused = Some(asked);
        return Ok(true);
    }
    worker.status.detail = Some("waiting for transactions that have written the moving keys".into());
    journal::post_pause(&worker.cluster, worker.status.id, asked.elapsed()).await?;
    // Trying again before these transactions have ended would only block the other writers.
    let slow = fence_holders(worker, move_set.source).await?;
    worker.sleep(*wait).await?;
    while fence_holders(worker, move_set.source).await?.iter().any(|holder| slow.contains(holder)) {
        worker.sleep(FIRST_WAIT).await?;
    }
    *wait = wait.mul_f64(1.2).min(LONGEST_WAIT);
    Ok(false)
}

async fn fence_holders(worker: &mut MoveWorker, source: ShardId) -> Result<Vec<String>> {
    let (class, object) = lock::WRITE_FENCE;
    let sql = format!(
        "SELECT virtualtransaction FROM pg_locks WHERE (locktype, classid, objid, granted) = ('advisory', {class}, {object}, true) \
         AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    );
    worker.query_texts(&worker.proxy_runner(source), &sql, "", &[]).await
}

impl<'a> Cutover<'a> {
    fn copiers(&self) -> Vec<(&'a TableCopier, &'a [bool])> {
        let plan = self.plan;
        self.move_set.copiers.iter().filter_map(|copier| Some((copier, &plan.ranges.get(&copier.group)?[..]))).collect()
    }

    async fn ctids(&mut self, batch: &str) -> Result<String> {
        Ok(self.worker.query_texts(&self.from.own, batch, "", &[]).await?.concat())
    }

    async fn copy(&mut self) -> Result<()> {
        for (copier, ranges) in self.copiers() {
            let mut buffer = Vec::new();
            for batch in self.move_set.batches(self.worker, copier, ranges).await? {
                let (started, ctids) = (Instant::now(), self.ctids(&batch).await?);
                let sent = self.send(copier, ranges, &ctids, &mut buffer).await?;
                let (rows, status) = (self.copied.iter().sum::<u64>(), &mut self.worker.status);
                (status.rows_copied, status.bytes_copied) =
                    (rows, (self.plan.bytes as f64 * (rows as f64 / self.plan.rows.max(rows).max(1) as f64)) as u64);
                self.worker.poll().await?;
                self.worker.throttle(sent, started).await?;
            }
            self.store(copier, &mut buffer).await?;
        }
        Ok(())
    }

    /// Drains each table's change log, and returns the number of writes. With `replays`, applies them to the target.
    async fn catch_up(&mut self, replays: bool) -> Result<usize> {
        let mut total = 0;
        for copier in &self.move_set.copiers {
            loop {
                let (ctids, count) = self.move_set.take_change_log(self.worker, &self.from, copier).await?;
                if let Some(ranges) = self.plan.ranges.get(&copier.group).filter(|_| replays && count > 0) {
                    let mut buffer = Vec::new();
                    self.delete_copies(copier, &ctids).await?;
                    self.send(copier, ranges, &ctids, &mut buffer).await?;
                    self.store(copier, &mut buffer).await?;
                }
                total += count;
                self.worker.poll().await?;
                if count < CHANGES_AT_ONCE {
                    break;
                }
            }
        }
        Ok(total)
    }

    /// Deletes from the target the copies of the rows that were at these `ctid`s on the source.
    async fn delete_copies(&mut self, copier: &TableCopier, ctids: &str) -> Result<()> {
        let copies = format!(
            "SELECT array_agg(place)::text FROM (SELECT unnest(sources), unnest(places) FROM pgweave.landed WHERE (xid, freight) = (pg_current_xact_id(), {})) \
             pairs (source, place) WHERE (source IN (SELECT unnest($1::tid[]))) IS TRUE",
            copier.id
        );
        for copies in self.worker.query_texts(&self.to.own, &copies, ctids, &[]).await? {
            let deleted =
                self.worker.query_number(self.to.of(&copier.table), &copier.delete_sql(None), &copies).await?;
            self.copied[copier.id] = self.copied[copier.id].saturating_sub(deleted);
        }
        Ok(())
    }

    /// Copies the rows at `ctids` that are in `ranges`, and returns their bytes. The last rows stay in `buffer`, so
    /// that the next call can store them while the source reads.
    async fn send(&mut self, copier: &TableCopier, ranges: &[bool], ctids: &str, buffer: &mut Vec<Row>) -> Result<u64> {
        let (runner, read) = (self.from.of(&copier.table), copier.read_sql(ranges));
        self.worker.queue(runner, &read, ctids, text_array([].into_iter()), 2)?;
        let source = self.worker.session.txn.connection(self.move_set.source)?;
        source.sync();
        source.flush().await?;
        self.store(copier, buffer).await?;
        let (mut sent, mut stored) = (0, 0);
        loop {
            let frame = self.worker.session.txn.connection(self.move_set.source)?.next().await?;
            match frame.kind() {
                b'D' => {
                    sent += frame.body().len();
                    buffer.push(Row(frame));
                }
                b'E' => return Err(read_error(&frame).without(b'W')),
                b'Z' => return Ok(sent as u64),
                _ => {}
            }
            if sent - stored > STORED_AT_ONCE {
                self.store(copier, buffer).await?;
                stored = sent;
            }
        }
    }

    async fn store(&mut self, copier: &TableCopier, buffer: &mut Vec<Row>) -> Result<()> {
        let rows = std::mem::take(buffer);
        if rows.is_empty() {
            return Ok(());
        }
        let column = |at| rows.iter().map(move |row| row.text(at).unwrap_or_default());
        let ctids = self
            .worker
            .query_texts(
                self.to.of(&copier.table),
                &copier.store_sql(),
                &self.checks[copier.id],
                &Vec::from_iter(column(1)),
            )
            .await?
            .concat();
        let note = format!(
            "INSERT INTO pgweave.landed (freight, sources, places) VALUES ({}, $1::tid[], $2[1]::tid[]) RETURNING cardinality(places)::text",
            copier.id
        );
        let stored = self.worker.query_texts(&self.to.own, &note, &array_text(column(0)), &[&ctids]).await?;
        self.copied[copier.id] += stored.concat().parse::<u64>().unwrap_or(0);
        Ok(())
    }

    /// Deletes the originals, child tables first: a child row's shard range is known only while its parent row exists.
    async fn delete(&mut self) -> Result<()> {
        for (copier, ranges) in self.copiers().into_iter().rev() {
            let mut deleted = 0;
            for batch in self.move_set.batches(self.worker, copier, ranges).await? {
                let ctids = self.ctids(&batch).await?;
                deleted += self
                    .worker
                    .query_number(self.from.of(&copier.table), &copier.delete_sql(Some(ranges)), &ctids)
                    .await?;
                self.worker.poll().await?;
            }
            if deleted != self.copied[copier.id] {
                let message =
                    format!("rows of table \"{}\" changed while they were moved to another shard", copier.table.name);
                return Err(SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, message)
                    .hint("Write the table only through pgweave."));
            }
        }
        Ok(())
    }

    async fn commit(self) -> Result<Duration> {
        let Self { worker, move_set, plan, from, to, copied, .. } = self;
        let base = begin_ddl(&mut worker.session.txn).await?;
        let copiers = base
            .active_move
            .as_ref()
            .filter(|active_move| active_move.since == move_set.epoch)
            .map(|active_move| TableCopier::all(&base, active_move));
        let is_known = |copier: &TableCopier| move_set.copiers.iter().any(|known| known.has_same_layout(copier));
        let is_whole = copiers.is_some_and(|copiers| {
            let own = Vec::from_iter(copiers.iter().filter(|copier| plan.ranges.contains_key(&copier.group)));
            own.len() == move_set.copiers.iter().filter(|copier| plan.ranges.contains_key(&copier.group)).count()
                && own.into_iter().all(is_known)
        });
        if !is_whole || base.is_building() || move_set.read_fingerprint(worker).await? != move_set.fingerprint {
            return Err(superseded());
        }
        let (mut map, mut record, mut remove) = (base.map.clone(), String::new(), String::new());
        for (&id, ranges) in &plan.ranges {
            let (group, list) = (map.group_mut(id).ok_or_else(superseded)?, range_list(ranges));
            (0..ranges.len()).filter(|&range| ranges[range]).for_each(|range| group.set_owner(range, plan.target.0));
            record +=
                &format!("INSERT INTO pgweave.switched SELECT {}, {id}, unnest('{list}'::int[]);", move_set.epoch);
            let copiers = array_text(
                move_set.copiers.iter().filter(|copier| copier.group == id).map(|copier| copier.id.to_string()),
            );
            remove += &format!(
                "DELETE FROM pgweave.cargo WHERE epoch = {} AND freight = ANY ('{copiers}') AND part = ANY ('{list}');",
                move_set.epoch
            );
        }
        if !map.groups.iter().any(|group| group.moving().any(|range| group.owners[range] == move_set.source.0)) {
            map.job.iter_mut().for_each(|job| job.source = None);
        }
        worker.run_as_own(move_set.source, &(remove + &record)).await?;
        worker
            .run_as_own(plan.target, &(record + "DELETE FROM pgweave.landed WHERE xid = pg_current_xact_id()"))
            .await?;
        worker.drop_runners(&from).await?;
        worker.drop_runners(&to).await?;
        commit_map(&mut worker.session.txn, &base, map).await?;
        let status = &mut worker.status;
        (status.rows_moved, status.bytes_moved) =
            (status.rows_moved + copied.iter().sum::<u64>(), status.bytes_moved + plan.bytes);
        (status.rows_copied, status.bytes_copied) = (0, 0);
        status.bytes_left = status.bytes_left.map(|left| left.saturating_sub(plan.bytes));
        Ok(worker.paused.take().map_or(Duration::ZERO, |since| since.elapsed()))
    }
}
