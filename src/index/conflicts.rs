//! `ON CONFLICT` on a global index. A new row that conflicts is sent to the shard of the row that it conflicts with,
//! where Postgres finds the conflict in the local index.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::entries::join_for_lookup;
use super::index_table::{MOST_PROBED, conflicts_sql};
use super::keys::{keys_in, row_key};
use super::locate::place_keys;
use crate::catalog::{Distribution, GlobalIndex};
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::sql::array_text;
use crate::sql::command::Isolation;
use crate::statement::StatementCtx;
use crate::txn::{Transaction, queue_read, rows_of_each};
use crate::wire::Row;

const CONFLICT_COLUMNS: [&str; 4] = ["int8", "text", "xid", "text"];

/// What a new row's index key conflicts with.
#[derive(Clone, Default)]
struct KeyConflict {
    /// The shard of the stored row that has this key.
    holder: Option<ShardId>,
    /// The first of the statement's own rows that has this key.
    first: Option<usize>,
    /// Under an exclusion constraint, the statement's earlier rows that forbid this one.
    earlier: Vec<usize>,
}

/// Changes the shard of each row that conflicts with a stored row, or with an earlier row of the statement that will be
/// stored.
pub async fn send_to_conflicts(
    ctx: &mut StatementCtx<'_>,
    distribution: &Distribution,
    arbiters: &[(&GlobalIndex, Vec<Option<&str>>)],
    shards: &mut [ShardId],
) -> Result<()> {
    let (mut conflicts, mut stored) = (Vec::new(), HashMap::new());
    for (index, entries) in arbiters {
        conflicts.push(find_conflicts(ctx, distribution, index, entries).await?);
    }
    let mut is_stored = vec![false; shards.len()];
    for row in 0..shards.len() {
        let keys = || conflicts.iter().enumerate().filter_map(|(arbiter, each)| Some((arbiter, each[row].first?)));
        let mut earlier = conflicts.iter().flat_map(|each| &each[row].earlier);
        let other = (conflicts.iter().find_map(|each| each[row].holder))
            .or_else(|| keys().find_map(|key| stored.get(&key).copied()))
            .or_else(|| earlier.find(|&&earlier| is_stored[earlier]).map(|&earlier| shards[earlier]));
        (is_stored[row], shards[row]) = (other.is_none(), other.unwrap_or(shards[row]));
        stored.extend(keys().filter(|_| other.is_none()).map(|key| (key, shards[row])));
    }
    Ok(())
}

async fn find_conflicts(
    ctx: &mut StatementCtx<'_>,
    distribution: &Distribution,
    index: &GlobalIndex,
    entries: &[Option<&str>],
) -> Result<Vec<KeyConflict>> {
    let (rows, texts): (Vec<usize>, Vec<&str>) =
        entries.iter().enumerate().filter_map(|(row, entry)| Some((row, (*entry)?))).unzip();
    let fields = index.distribution().fields();
    let (keys, mut sorted) = (keys_in(ctx, &texts, &fields).await?, BTreeMap::<_, Vec<_>>::new());
    for (row, shard) in rows.into_iter().zip(place_keys(ctx, index.distribution(), &keys).await?) {
        sorted.entry(shard).or_default().push(row);
    }
    for (&shard, rows) in &sorted {
        let is_serializable = ctx.txn.isolation() == Isolation::Serializable && ctx.txn.joined().contains(shard);
        join_for_lookup(ctx.txn, shard).await?;
        queue_read(
            ctx.txn,
            shard,
            &conflicts_sql(index, is_serializable && rows.len() <= MOST_PROBED),
            &[array_text(rows.iter().filter_map(|&row| entries[row]))],
            &CONFLICT_COLUMNS,
        )?;
    }
    let answers = rows_of_each(ctx.txn, &sorted.keys().copied().collect()).await?;
    ctx.txn.return_borrowed();
    let (mut conflicts, mut held, mut holders) = (vec![KeyConflict::default(); entries.len()], Vec::new(), Vec::new());
    for (rows, answers) in sorted.values().zip(&answers) {
        for (&row, answer) in rows.iter().zip(answers) {
            let first = answer.value(0).and_then(|raw| raw.first_chunk()).map(|&raw| i64::from_be_bytes(raw) as usize);
            conflicts[row].first = first.and_then(|first| rows.get(first)).copied();
            let earlier = answer.text(3).into_iter().flat_map(|list| list.split(','));
            conflicts[row].earlier = earlier.filter_map(|at| rows.get(at.parse::<usize>().ok()?)).copied().collect();
            if answer.value(1).is_some() || conflicts[row].first != Some(row) {
                let (digest, mut hasher) = (ctx.txn.validity.conflicts.get_or_insert(0), DefaultHasher::new());
                answer.0.body().hash(&mut hasher);
                *digest = digest.wrapping_add(hasher.finish());
            }
            held.extend(answer.value(1).map(|_| row));
            holders.extend(answer.text(1));
        }
    }
    let fields = ctx.names.catalog.table(index.table).map(|table| row_key(index, table)).unwrap_or_default();
    let keys = keys_in(ctx, &holders, &fields).await?;
    held.into_iter()
        .zip(place_keys(ctx, distribution, &keys).await?)
        .for_each(|(row, shard)| conflicts[row].holder = Some(shard));
    Ok(conflicts)
}

/// Whether the transaction's snapshot of `shard` has the key of one of the entries, or two of them have the same key.
pub async fn sees_conflict(
    txn: &mut Transaction,
    shard: ShardId,
    index: &GlobalIndex,
    entries: &[&str],
) -> Result<bool> {
    queue_read(txn, shard, &conflicts_sql(index, false), &[array_text(entries)], &CONFLICT_COLUMNS)?;
    let answers = rows_of_each(txn, &ShardSet::one(shard)).await?;
    let is_free = |(answer, at): (&Row, i64)| answer.value(0) == Some(&at.to_be_bytes()) && answer.value(1).is_none();
    Ok(!answers.iter().flatten().zip(0..).all(is_free))
}
