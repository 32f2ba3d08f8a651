//! Takes the entries that a statement's triggers have noted, and applies them to the side tables.
//!
//! All old entries go before any new one comes, so that a statement can pass a value from one row to another.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::text_array;
use crate::catalog::{Catalog, GlobalIndex};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::Executor;
use crate::exec::moves::Use;
use crate::placement::{Key, ShardId, ShardSet};
use crate::txn::Queue;
use crate::value::array_elements;
use crate::wire::Row;

/// Each has up to a thousand entries.
const CHUNKS_AT_ONCE: usize = 50;
/// Few enough that two transactions may well be racing for the same values.
const FEW_ENTRIES: usize = 1000;
const REPORT_EVERY: Duration = Duration::from_secs(5);

/// What one shard has noted.
struct Noted {
    shard: ShardId,
    chunks: VecDeque<Chunk>,
    is_started: bool,
    is_done: bool,
}

struct Chunk {
    shard: ShardId,
    index: u32,
    change: i32,
    row: Row,
}

/// An index whose table was truncated.
#[derive(Default)]
pub struct Emptied {
    /// Where the whole table was.
    pub whole: ShardSet,
    pub has_other_changes: bool,
}

/// The old and the new entries for one shard, by index.
type Batch<'a> = BTreeMap<u32, [Vec<&'a str>; 2]>;

impl Chunk {
    fn entries(&self) -> impl Iterator<Item = &str> {
        let elements = array_elements(self.row.value(4).unwrap_or_default(), true).unwrap_or_default();
        elements.into_iter().filter_map(|element| match element? {
            std::borrow::Cow::Borrowed(bytes) => str::from_utf8(bytes).ok(),
            std::borrow::Cow::Owned(_) => None,
        })
    }
}

impl Executor {
    pub async fn settle_entries(&mut self) -> Result<()> {
        for (id, emptied) in self.apply_noted(None).await? {
            Box::pin(self.follow_truncate(id, &emptied)).await?;
        }
        Ok(())
    }

    /// Leaves the indexes of truncated tables to the caller. With `building`, it reports its progress.
    pub async fn apply_noted(&mut self, building: Option<&str>) -> Result<BTreeMap<u32, Emptied>> {
        let queue = |shard| Noted { shard, chunks: VecDeque::new(), is_started: false, is_done: false };
        let (mut queues, mut emptied) =
            (Vec::from_iter(self.txn.take_noted().iter().map(queue)), BTreeMap::<_, Emptied>::new());
        let (mut reported, mut count) = (Instant::now(), 0);
        while !queues.is_empty() {
            // An index may have been made while the statement waited for its table.
            self.refresh().await?;
            self.refill(&mut queues).await?;
            let more_go =
                queues.iter().any(|queue| !queue.is_done && queue.chunks.back().is_some_and(|last| last.change <= 0));
            let mut chunks = Vec::new();
            for queue in &mut queues {
                let ready = queue.chunks.iter().take_while(|chunk| !more_go || chunk.change <= 0).count();
                chunks.extend(queue.chunks.drain(..ready));
            }
            for chunk in chunks.extract_if(.., |chunk| chunk.change == 0) {
                let whole = &mut emptied.entry(chunk.index).or_default().whole;
                chunk.entries().filter(|&entry| entry == "whole").for_each(|_| whole.insert(chunk.shard));
            }
            chunks.retain(|chunk| emptied.get_mut(&chunk.index).map(|each| each.has_other_changes = true).is_none());
            count += self.apply_chunks(&chunks).await.map_err(|error| self.as_twin_error(error))?;
            queues.retain(|queue| !queue.is_done || !queue.chunks.is_empty());
            self.txn.activity.check()?;
            if let Some(name) = building.filter(|_| reported.elapsed() > REPORT_EVERY) {
                self.out.report(&format!("global index \"{name}\": {count} entries so far")).await;
                reported = Instant::now();
            }
        }

        Ok(emptied)
    }

    async fn refill(&mut self, queues: &mut [Noted]) -> Result<()> {
        let mut hungry = Vec::from_iter(queues.iter_mut().filter(|queue| queue.chunks.is_empty() && !queue.is_done));
        for queue in &mut hungry {
            let (after, is_first) =
                (*self.txn.taken(queue.shard, Queue::Entries)?, !std::mem::replace(&mut queue.is_started, true));
            let arguments = [&after.to_be_bytes()[..], &(CHUNKS_AT_ONCE as i32).to_be_bytes(), &[is_first.into()]]
                .map(Bytes::copy_from_slice);
            self.txn.note_write(queue.shard)?;
            self.queue_with_secret(queue.shard, "SELECT * FROM pgweave.take_entries($1, $2, $3, $4)", arguments)?;
        }
        let taken = self.rows_of_each(&hungry.iter().map(|queue| queue.shard).collect()).await?;
        for (queue, rows) in hungry.iter_mut().zip(taken) {
            queue.is_done = rows.len() < CHUNKS_AT_ONCE;
            for row in rows {
                let number = |column| {
                    row.value(column).and_then(|raw| raw.first_chunk()).map_or(0, |&raw| i32::from_be_bytes(raw))
                };
                let after = self.txn.taken(queue.shard, Queue::Entries)?;
                *after = row.value(0).and_then(|raw| raw.first_chunk()).map_or(*after, |&raw| i64::from_be_bytes(raw));
                let (catalog, index, change) = (&self.scope.catalog, number(1) as u32, number(3));
                let owner =
                    catalog.index(index).and_then(|index| catalog.table(index.table)).map(|table| table.owner.as_str());
                if owner.is_none() || owner != row.text(2) {
                    let reason = "entries of a global index were noted by another role than its table's owner";
                    return Err(SqlError::refusal(
                        reason,
                        "If the owner was changed directly on a shard, restart pgweave.",
                    ));
                }
                queue.chunks.push_back(Chunk { shard: queue.shard, index, change, row });
            }
        }
        Ok(())
    }

    /// Gives the number of entries.
    async fn apply_chunks(&mut self, chunks: &[Chunk]) -> Result<usize> {
        let (catalog, mut noted) = (self.scope.catalog.clone(), Batch::new());
        chunks.iter().for_each(|chunk| {
            noted.entry(chunk.index).or_default()[usize::from(chunk.change > 0)].extend(chunk.entries())
        });
        let (mut batches, mut count, mut can_wait) = (BTreeMap::<ShardId, Batch>::new(), 0, false);
        for (id, sides) in noted {
            let index = known(&catalog, id)?;
            let (distribution, added) = (index.distribution(), &sides[1]);
            let fields = distribution.fields();
            for (side, entries) in sides.iter().enumerate() {
                let keys = self.keys_in(entries, &fields).await?;
                for (entry, shard) in entries.iter().zip(self.place(distribution, &keys).await?) {
                    batches.entry(shard).or_default().entry(id).or_default()[side].push(entry);
                }
                count += entries.len();
            }
            can_wait |= index.unique && !added.is_empty();
            self.note_arrivals(index, added).await?;
            if !catalog.map.dangling.is_empty()
                || catalog.has_unenforced
                || self.is_replica()
                || self.txn.pinned().is_some()
            {
                Box::pin(self.note_parents(index, &sides)).await?;
            }
        }
        for &shard in batches.keys() {
            self.txn.join_for_index(shard).await?;
            self.txn.note_write(shard)?;
            self.txn.progress.has_indexed = true;
        }
        if !can_wait || count > FEW_ENTRIES {
            return self.apply_batches(batches).await.map(|()| count);
        }
        // In shard order, so that of two racers one wins all of the values.
        for batch in batches {
            self.apply_batches([batch].into()).await?;
        }
        Ok(count)
    }

    async fn apply_batches(&mut self, batches: BTreeMap<ShardId, Batch<'_>>) -> Result<()> {
        let missing = self.send_batches(&batches).await?;
        if missing.is_empty() {
            return Ok(());
        }
        if self.txn.isolation() > crate::sql::command::Isolation::ReadCommitted {
            let message =
                "could not serialize access, since this transaction's snapshot lacks an entry of a global index";
            return Err(SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, message)
                .hint("Run it again. If it fails again, REINDEX the table."));
        }
        // The row's last writer may have committed beside the row, and not yet beside its entry.
        self.txn.await_commits(&missing.iter().map(|(shard, ..)| *shard).collect()).await?;
        let again = |missing: &'_ [(ShardId, u32, Vec<String>)]| {
            Vec::from_iter(missing.iter().map(|(shard, id, _)| (*shard, *id, batches[shard][id][1].clone())))
        };
        let mut rest = BTreeMap::<ShardId, Batch>::new();
        for ((shard, id, added), (.., removed)) in again(&missing).into_iter().zip(&missing) {
            rest.entry(shard).or_default().insert(id, [removed.iter().map(String::as_str).collect(), added]);
        }
        let lost = self.send_batches(&rest).await?;
        rest.clear();
        for (shard, id, added) in again(&lost) {
            tracing::warn!(index = id, "a global index lacks an entry; pgweave.check_indexes() lists its faults");
            rest.entry(shard).or_default().insert(id, [Vec::new(), added]);
        }
        self.send_batches(&rest).await.map(drop)
    }

    /// Gives the old entries that were not found. Beside those, no new ones were added.
    async fn send_batches(
        &mut self,
        batches: &BTreeMap<ShardId, Batch<'_>>,
    ) -> Result<Vec<(ShardId, u32, Vec<String>)>> {
        let since = self.txn.meter_clock();
        for (&shard, batch) in batches {
            for (id, sides) in batch {
                let arrays = sides.each_ref().map(|entries| text_array(entries.iter().copied().map(Some)));
                self.queue_with_secret(shard, &format!("SELECT pgweave.apply_{id}($1, $2, $3)"), arrays)?;
            }
        }
        let (answers, mut missing) = (self.rows_of_each(&batches.keys().copied().collect()).await?, Vec::new());
        for ((&shard, batch), rows) in batches.iter().zip(answers) {
            for ((&id, [removed, added]), row) in batch.iter().zip(rows) {
                self.txn.meter_index(id, true, 1, removed.len() + added.len(), since);
                let entries = array_elements(row.value(0).unwrap_or_default(), true).into_iter().flatten().flatten();
                let entries = Vec::from_iter(entries.map(|entry| String::from_utf8_lossy(&entry).into_owned()));
                missing.extend((!entries.is_empty()).then_some((shard, id, entries)));
            }
        }
        Ok(missing)
    }

    /// Notes the new rows that followers on the home shard have been waiting for.
    async fn note_arrivals(&mut self, index: &GlobalIndex, added: &[&str]) -> Result<()> {
        if self.txn.progress.awaited.range((index.id, Vec::new())..(index.id + 1, Vec::new())).next().is_some() {
            let fields = Vec::from_iter(
                (0..index.twin.keys.len()).filter_map(|field| Some((field, index.side.columns[field].key_type()?))),
            );
            let keys = self
                .keys_in(added, &fields)
                .await?
                .into_iter()
                .map(|key| (index.id, key.iter().filter_map(Key::to_text).collect()));
            let progress = &mut self.txn.progress;
            progress.arrived.extend(keys.filter(|key| progress.awaited.contains(key)));
        }
        Ok(())
    }

    /// Deferred triggers fire first, since what they change must be indexed too.
    pub async fn commit_after_triggers(&mut self) -> Result<()> {
        let fired = async {
            self.await_admission(Use::Writes(self.scope.catalog.indexes().map(|index| index.table).collect())).await?;
            self.txn.run_on(&self.txn.writers(), "SET CONSTRAINTS ALL IMMEDIATE").await?;
            self.settle().await
        };
        if let Err(error) = fired.await.map_err(|error| self.txn.activity.explain(error)) {
            self.txn.activity.stop().await;
            self.txn.rollback().await;
            return Err(error);
        }
        self.txn.commit().await
    }
}

fn known(catalog: &Catalog, id: u32) -> Result<&GlobalIndex> {
    catalog.index(id).map(|index| &**index).ok_or_else(|| SqlError::internal("a global index is unknown"))
}
