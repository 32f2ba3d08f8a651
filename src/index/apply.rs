//! Takes the index entries that a statement's triggers have captured in `pgweave.entries`, and applies them to the
//! index tables.
//!
//! All old entries are removed before any new one is added, so that a statement can pass a unique value from one row to
//! another.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::capture::KEY_EVENTS;
use super::conflicts::sees_conflict;
use super::dangling::note_parents;
use super::errors::as_user_index_error;
use super::index_table::MOST_PROBED;
use super::keys::{index_key, keys_in};
use super::locate::place_keys;
use crate::catalog::{Catalog, GlobalIndex};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{Key, ShardId, ShardSet};
use crate::sql::command::Isolation;
use crate::statement::{StatementCtx, latest_catalog};
use crate::txn::{Queue, Transaction, queue_with_secret, rows_of_each};
use crate::value::array_elements;
use crate::wire::{Row, text_array};

/// Each chunk has up to a thousand entries.
const CHUNKS_AT_ONCE: usize = 50;
/// Up to this many entries are applied one shard at a time, since two small transactions may well race for the same
/// values.
const FEW_ENTRIES: usize = 1000;
const REPORT_EVERY: Duration = Duration::from_secs(5);

/// The captured entries of one shard that are not applied yet.
struct ShardQueue {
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

/// What was captured for an index whose table, or one of its partitions, was truncated.
#[derive(Default)]
pub struct Truncation {
    /// The shards on which the whole table was truncated.
    pub whole: ShardSet,
    pub has_other_changes: bool,
}

/// The old and the new entries for one shard, by index.
type EntryBatch<'a> = BTreeMap<u32, [Vec<&'a str>; 2]>;

impl Chunk {
    fn entries(&self) -> impl Iterator<Item = &str> {
        let elements = array_elements(self.row.value(4).unwrap_or_default(), true).unwrap_or_default();
        elements.into_iter().filter_map(|element| match element? {
            std::borrow::Cow::Borrowed(bytes) => str::from_utf8(bytes).ok(),
            std::borrow::Cow::Owned(_) => None,
        })
    }
}

/// Returns the indexes of truncated tables, which the caller must bring up to date. With the name of an index in
/// `building`, reports progress to the client.
pub async fn apply_captured(ctx: &mut StatementCtx<'_>, building: Option<&str>) -> Result<BTreeMap<u32, Truncation>> {
    let queue = |shard| ShardQueue { shard, chunks: VecDeque::new(), is_started: false, is_done: false };
    let (mut queues, mut truncated) =
        (Vec::from_iter(ctx.txn.take_shards_with_entries().iter().map(queue)), BTreeMap::<_, Truncation>::new());
    let (mut reported, mut count) = (Instant::now(), 0);
    while !queues.is_empty() {
        // An index may have been created while the statement waited for its table's lock.
        ctx.refresh().await?;
        take_entries(ctx, &mut queues).await?;
        let has_more_removals =
            queues.iter().any(|queue| !queue.is_done && queue.chunks.back().is_none_or(|last| last.change <= 0));
        let mut chunks = Vec::new();
        for queue in &mut queues {
            let ready = queue.chunks.iter().take_while(|chunk| !has_more_removals || chunk.change <= 0).count();
            chunks.extend(queue.chunks.drain(..ready));
        }
        for chunk in chunks.extract_if(.., |chunk| chunk.change == 0) {
            let whole = &mut truncated.entry(chunk.index).or_default().whole;
            chunk.entries().filter(|&entry| entry == "whole").for_each(|_| whole.insert(chunk.shard));
        }
        chunks.retain(|chunk| truncated.get_mut(&chunk.index).map(|each| each.has_other_changes = true).is_none());
        count += apply_chunks(ctx, &chunks).await.map_err(|error| as_user_index_error(ctx.names, error))?;
        queues.retain(|queue| !queue.is_done || !queue.chunks.is_empty());
        ctx.txn.activity.check()?;
        if let Some(name) = building.filter(|_| reported.elapsed() > REPORT_EVERY) {
            ctx.out.report(&format!("global index \"{name}\": {count} entries so far")).await;
            reported = Instant::now();
        }
    }

    Ok(truncated)
}

async fn take_entries(ctx: &mut StatementCtx<'_>, queues: &mut [ShardQueue]) -> Result<()> {
    let mut drained = Vec::from_iter(queues.iter_mut().filter(|queue| queue.chunks.is_empty() && !queue.is_done));
    for queue in &mut drained {
        let (after, is_first) =
            (*ctx.txn.queue_position(queue.shard, Queue::Entries)?, !std::mem::replace(&mut queue.is_started, true));
        let arguments = [&after.to_be_bytes()[..], &(CHUNKS_AT_ONCE as i32).to_be_bytes(), &[is_first.into()]]
            .map(Bytes::copy_from_slice);
        ctx.txn.note_write(queue.shard)?;
        queue_with_secret(ctx.txn, queue.shard, "SELECT * FROM pgweave.take_entries($1, $2, $3, $4)", arguments)?;
    }
    let taken = rows_of_each(ctx.txn, &drained.iter().map(|queue| queue.shard).collect()).await?;
    for (queue, rows) in drained.iter_mut().zip(taken) {
        queue.is_done = rows.len() < CHUNKS_AT_ONCE;
        for row in rows {
            let number =
                |column| row.value(column).and_then(|raw| raw.first_chunk()).map_or(0, |&raw| i32::from_be_bytes(raw));
            let after = ctx.txn.queue_position(queue.shard, Queue::Entries)?;
            *after = row.value(0).and_then(|raw| raw.first_chunk()).map_or(*after, |&raw| i64::from_be_bytes(raw));
            let (catalog, index, change) = (&ctx.names.catalog, number(1) as u32, number(3));
            if index == KEY_EVENTS {
                let (chunk, catalog) = (Chunk { shard: queue.shard, index, change, row }, latest_catalog(ctx.txn));
                let (author, most) =
                    (chunk.row.text(2).unwrap_or_default(), ctx.txn.cluster.config().limits.gather_size);
                chunk.entries().try_for_each(|event| ctx.key_events.add(&catalog, author, event, most))?;
                continue;
            }
            let owner =
                catalog.index(index).and_then(|index| catalog.table(index.table)).map(|table| table.owner.as_str());
            if owner.is_none() || owner != row.text(2) {
                let reason = "entries of a global index were captured by another role than its table's owner";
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

/// Sends the captured entries to the shards of their index tables, and applies them. Returns the number of entries.
async fn apply_chunks(ctx: &mut StatementCtx<'_>, chunks: &[Chunk]) -> Result<usize> {
    let (catalog, mut captured) = (ctx.names.catalog.clone(), EntryBatch::new());
    chunks.iter().for_each(|chunk| {
        captured.entry(chunk.index).or_default()[usize::from(chunk.change > 0)].extend(chunk.entries())
    });
    let (mut batches, mut count, mut can_wait) = (BTreeMap::<ShardId, EntryBatch>::new(), 0, false);
    for (id, old_and_new) in captured {
        let index = known(&catalog, id)?;
        let (distribution, added) = (index.distribution(), &old_and_new[1]);
        let fields = distribution.fields();
        for (is_added, entries) in [false, true].into_iter().zip(&old_and_new) {
            let keys = keys_in(ctx, entries, &fields).await?;
            for (entry, shard) in entries.iter().zip(place_keys(ctx, distribution, &keys).await?) {
                batches.entry(shard).or_default().entry(id).or_default()[usize::from(is_added)].push(entry);
            }
            count += entries.len();
        }
        ctx.txn.top_level.written_indexes.extend((!added.is_empty()).then_some(id));
        can_wait |= index.is_constraint() && !added.is_empty();
        note_arrived_parents(ctx, index, added).await?;
        if !catalog.map.dangling.is_empty()
            || catalog.has_unenforced
            || ctx.txn.is_replica()
            || ctx.txn.snapshot_catalog().is_some()
        {
            Box::pin(note_parents(ctx, index, &old_and_new)).await?;
        }
    }
    for &shard in batches.keys() {
        ctx.txn.join_for_index(shard).await?;
        ctx.txn.note_write(shard)?;
        ctx.txn.top_level.wrote_index = true;
    }
    if !can_wait || count > FEW_ENTRIES {
        return apply_batches(ctx.txn, batches).await.map(|()| count);
    }
    // Go in shard order, so that of two transactions that race for the same values, one wins them all without a
    // deadlock.
    for (shard, batch) in batches {
        let mut tables = batch.keys().filter_map(|&id| Some(catalog.index(id)?.table));
        match tables.any(|table| ctx.txn.top_level.footprint.tables_read.contains(&table)) {
            true => Box::pin(apply_after_reading(ctx.txn, &catalog, shard, batch)).await?,
            false => apply_batches(ctx.txn, [(shard, batch)].into()).await?,
        }
    }
    Ok(count)
}

/// For a SERIALIZABLE transaction that may have found a key free. As in Postgres, it gets 40001 instead of a duplicate
/// that its snapshot does not show.
async fn apply_after_reading(
    txn: &mut Transaction,
    catalog: &Catalog,
    shard: ShardId,
    batch: EntryBatch<'_>,
) -> Result<()> {
    txn.savepoint(String::new())?;
    let Err(error) = apply_batches(txn, [(shard, batch.clone())].into()).await else {
        txn.release_internal_savepoint();
        return Ok(());
    };
    let is_undone = txn.undo_internal_savepoint().await.is_ok();
    let violated = batch
        .iter()
        .filter_map(|(&id, [_, added])| Some((catalog.index(id)?, added)))
        .find(|(index, _)| error.is(&SqlState::UNIQUE_VIOLATION) && error.field(b't') == Some(&index.index_table.name));
    match violated {
        Some((index, added)) if is_undone && !sees_conflict(txn, shard, index, added).await? => {
            let message = "could not serialize access due to read/write dependencies among transactions";
            Err(SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, message)
                .hint("The transaction might succeed if retried."))
        }
        _ => Err(error),
    }
}

async fn apply_batches(txn: &mut Transaction, batches: BTreeMap<ShardId, EntryBatch<'_>>) -> Result<()> {
    let missing = send_batches(txn, &batches).await?;
    if missing.is_empty() {
        return Ok(());
    }
    if txn.isolation() > Isolation::ReadCommitted {
        let message = "could not serialize access, since this transaction's snapshot lacks an entry of a global index";
        return Err(SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, message)
            .hint("Run it again. If it fails again, REINDEX the table."));
    }
    // The row's last writer may have committed on the row's shard, but not yet on the entry's shard.
    txn.await_commits(&missing.iter().map(|(shard, ..)| *shard).collect()).await?;
    let again = |missing: &'_ [(ShardId, u32, Vec<String>)]| {
        Vec::from_iter(missing.iter().map(|(shard, id, _)| (*shard, *id, batches[shard][id][1].clone())))
    };
    let mut rest = BTreeMap::<ShardId, EntryBatch>::new();
    for ((shard, id, added), (.., removed)) in again(&missing).into_iter().zip(&missing) {
        rest.entry(shard).or_default().insert(id, [removed.iter().map(String::as_str).collect(), added]);
    }
    let lost = send_batches(txn, &rest).await?;
    rest.clear();
    for (shard, id, added) in again(&lost) {
        tracing::warn!(index = id, "a global index lacks an entry; pgweave.check_indexes() lists its faults");
        rest.entry(shard).or_default().insert(id, [Vec::new(), added]);
    }
    send_batches(txn, &rest).await.map(drop)
}

/// Returns the old entries that were not found. Where one was missing, that shard added none of that index's new
/// entries.
async fn send_batches(
    txn: &mut Transaction,
    batches: &BTreeMap<ShardId, EntryBatch<'_>>,
) -> Result<Vec<(ShardId, u32, Vec<String>)>> {
    let since = txn.meter_clock();
    for (&shard, batch) in batches {
        for (id, old_and_new) in batch {
            let arrays = old_and_new.each_ref().map(|entries| text_array(entries.iter().copied().map(Some)));
            let probes =
                txn.isolation() == Isolation::Serializable && (1..=MOST_PROBED).contains(&old_and_new[0].len());
            let removed = if probes { &format!("pgweave.remove_by_key($1, 'pgweave.index_{id}', $2)") } else { "$2" };
            queue_with_secret(txn, shard, &format!("SELECT pgweave.apply_{id}($1, {removed}, $3)"), arrays)?;
        }
    }
    let (answers, mut missing) = (rows_of_each(txn, &batches.keys().copied().collect()).await?, Vec::new());
    for ((&shard, batch), rows) in batches.iter().zip(answers) {
        for ((&id, [removed, added]), row) in batch.iter().zip(rows) {
            txn.meter_index(id, true, 1, removed.len() + added.len(), since);
            let entries = array_elements(row.value(0).unwrap_or_default(), true).into_iter().flatten().flatten();
            let entries = Vec::from_iter(entries.map(|entry| String::from_utf8_lossy(&entry).into_owned()));
            missing.extend((!entries.is_empty()).then_some((shard, id, entries)));
        }
    }
    Ok(missing)
}

/// Records which new rows are parents that pending children on the home shard have been waiting for.
async fn note_arrived_parents(ctx: &mut StatementCtx<'_>, index: &GlobalIndex, added: &[&str]) -> Result<()> {
    if ctx.txn.top_level.missing_parents.range((index.id, Vec::new())..(index.id + 1, Vec::new())).next().is_some() {
        let keys = keys_in(ctx, added, &index_key(index))
            .await?
            .into_iter()
            .map(|key| (index.id, key.iter().filter_map(Key::to_text).collect()));
        let top_level = &mut ctx.txn.top_level;
        top_level.inserted_parents.extend(keys.filter(|key| top_level.missing_parents.contains(key)));
    }
    Ok(())
}

fn known(catalog: &Catalog, id: u32) -> Result<&GlobalIndex> {
    catalog.index(id).map(|index| &**index).ok_or_else(|| SqlError::internal("a global index is unknown"))
}
