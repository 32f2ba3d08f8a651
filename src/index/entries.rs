//! Reads a global index's entries by key, for the proxy's own use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::index_table::lookup_sql;
use super::keys::{binary_key, shards_by_key};
use crate::catalog::GlobalIndex;
use crate::cluster::IndexRead;
use crate::error::Result;
use crate::placement::{Key, KeyType, Keys, ShardId, ShardSet};
use crate::sql::command::Isolation;
use crate::sql::{ShardSql, array_text};
use crate::statement::StatementCtx;
use crate::txn::{Transaction, TxnBlock, queue_read, rows_of_each};
use crate::wire::{Arguments, Formats};

/// Why a key's shard is being looked up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LookupPurpose {
    /// For a read, which repeats the lookup under the gate to confirm it.
    Read,
    Store,
}

/// Joins the shard to the transaction only if that affects what the lookup sees, and otherwise borrows a connection.
/// Call `return_borrowed` afterwards.
pub async fn join_for_lookup(txn: &mut Transaction, shard: ShardId) -> Result<()> {
    let has_snapshot = txn.block != TxnBlock::None && txn.isolation() == Isolation::RepeatableRead;
    match has_snapshot || txn.joined().contains(shard) {
        true => txn.join_for_index(shard).await,
        false => txn.borrow_connection(shard).await,
    }
}

/// Returns the `outputs` fields of the entries that start with `keys`, and the shards that were read. With keys of
/// several columns, the result may include other entries.
pub async fn read_entries(
    ctx: &mut StatementCtx<'_>,
    index: &Arc<GlobalIndex>,
    keys: &[Vec<Key<'static>>],
    outputs: &[(usize, KeyType)],
    most: Option<usize>,
    purpose: LookupPurpose,
) -> Result<(Keys, ShardSet)> {
    let kinds = Vec::from_iter(outputs.iter().map(|&(_, kind)| kind));
    let since = ctx.txn.meter_clock();
    let (by_shard, mut asked) = (sort_by_shard(ctx, index, keys).await?, Vec::new());
    for (&shard, keys) in &by_shard {
        let column = |at: usize| match &keys[..] {
            [only] => only[at].to_text().unwrap_or_default(),
            _ => array_text(BTreeSet::from_iter(keys.iter().filter_map(|key| key[at].to_text()))),
        };
        let given = Vec::from_iter((0..keys[0].len()).map(column));
        let shape = (index.id, given.len(), keys.len() > 1, most);
        let text = || lookup_sql(index, shape.1, shape.2, outputs, most.unwrap_or(i32::MAX as usize));
        let sql = ctx
            .names
            .lookups
            .lock()
            .entry(shape)
            .or_insert_with(|| Arc::new(ShardSql::new(text(), Vec::new())))
            .clone();
        let arguments = Arguments::default().with_texts(given.iter().cloned());
        join_for_lookup(ctx.txn, shard).await?;
        if ctx.names.readable.contains(&index.id) {
            let connection = ctx.txn.request(shard)?;
            connection.run_for(&sql, &arguments, &Formats::Binary);
        } else {
            queue_read(ctx.txn, shard, &sql.text, &given, &Vec::from_iter(kinds.iter().map(|kind| kind.name())))?;
        }
        asked.push((shard, sql, arguments));
    }
    let (shards, mut entries) = (ShardSet::from_iter(by_shard.into_keys()), Keys::new());
    for ((shard, sql, arguments), rows) in asked.into_iter().zip(rows_of_each(ctx.txn, &shards).await?) {
        rows.iter().try_for_each(|row| binary_key(row.values(), &kinds).map(|key| entries.push(key)))?;
        if purpose == LookupPurpose::Read && !ctx.txn.has_snapshots() {
            ctx.txn.validity.index_reads.push(IndexRead {
                shard,
                sql,
                arguments,
                rows: rows.iter().map(|row| row.0.body().into()).collect(),
            });
        }
    }
    ctx.txn.meter_index(index.id, false, shards.len(), entries.len(), since);
    ctx.txn.return_borrowed();
    Ok((entries, shards))
}

/// Groups keys by the shard of their entries. Under placement by range, a prefix of a key may span several shards.
async fn sort_by_shard<'k>(
    ctx: &mut StatementCtx<'_>,
    index: &GlobalIndex,
    keys: &'k [Vec<Key<'static>>],
) -> Result<BTreeMap<ShardId, Vec<&'k [Key<'static>]>>> {
    let (distribution, mut sorted) = (index.distribution(), BTreeMap::<_, Vec<_>>::new());
    let width = distribution.key.len();
    if keys.iter().all(|key| key.len() >= width) {
        let placing = Keys::from_iter(keys.iter().map(|key| key[..width].to_vec()));
        let shards = shards_by_key(ctx, distribution, &placing).await?;
        keys.iter().zip(shards).for_each(|(key, shard)| sorted.entry(shard).or_default().push(&key[..]));
    } else {
        keys.iter().for_each(|key| {
            distribution.shards_from(key).iter().for_each(|shard| sorted.entry(shard).or_default().push(&key[..]))
        });
    }
    Ok(sorted)
}
