//! Finds the shards of rows through global indexes: for an index lookup, and for a child row that is stored on its
//! parent's shard.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::dangling::{expect_orphans, may_orphan};
use super::entries::{LookupPurpose, read_entries};
use super::keys::{row_key, shards_by_key};
use crate::catalog::{Distribution, GlobalIndex, Rule};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{Key, Keys, ShardId, ShardSet};
use crate::statement::StatementCtx;

/// With this many matches, the statement goes to every shard.
const MOST_MATCHES: usize = 20_000;

/// The most parent keys that one transaction's pending children may wait for.
const MOST_AWAITED: usize = 1_000_000;

/// The shards of the rows that have these index keys, or with `is_indirect`, of the rows whose foreign keys refer to
/// them. `None` if any shard may have such rows.
pub async fn shards_with(
    ctx: &mut StatementCtx<'_>,
    index: &Arc<GlobalIndex>,
    is_indirect: bool,
    keys: &Keys,
) -> Result<Option<ShardSet>> {
    let catalog = ctx.names.catalog.clone();
    let Some((table, distribution)) = catalog.table(index.table).and_then(|table| Some((table, table.distribution()?)))
    else {
        return Ok(None);
    };
    // A row that was written with its foreign keys off may not be on the shard of the row that it refers to.
    if is_indirect && catalog.map.is_dangling(index.id) {
        return Ok(None);
    }
    let (mut found, _) =
        read_entries(ctx, index, keys, &row_key(index, table), Some(MOST_MATCHES), LookupPurpose::Read).await?;
    // Under a deferred foreign key, this transaction's rows may refer to a row that does not exist yet.
    let may_dangle = is_indirect && found.len() < keys.len() && !ctx.txn.writers().is_empty();
    if found.len() >= MOST_MATCHES || may_dangle {
        return Ok(None);
    }
    found.sort();
    found.dedup();
    Ok(locate_keys(ctx, distribution, &found, LookupPurpose::Read).await?.into_iter().collect())
}

/// The shards on which to store rows with these keys. A child row without a parent goes to the home shard, which
/// rejects it, or under a deferred foreign key keeps it until the parent is inserted.
pub async fn place_keys(
    ctx: &mut StatementCtx<'_>,
    distribution: &Distribution,
    keys: &[Vec<Key<'static>>],
) -> Result<Vec<ShardId>> {
    let shards = locate_keys(ctx, distribution, keys, LookupPurpose::Store).await?;
    Ok(shards.into_iter().map(|shard| shard.unwrap_or(ShardId::HOME)).collect())
}

/// The shard of each key. `None` for a child row whose parent does not exist.
pub async fn locate_keys(
    ctx: &mut StatementCtx<'_>,
    distribution: &Distribution,
    keys: &[Vec<Key<'static>>],
    purpose: LookupPurpose,
) -> Result<Vec<Option<ShardId>>> {
    match &distribution.rule {
        Rule::Child { parent, references } if !keys.is_empty() => {
            Box::pin(locate_parents(ctx, *parent, references, keys, purpose)).await
        }
        _ => Ok(shards_by_key(ctx, distribution, keys).await?.into_iter().map(Some).collect()),
    }
}

async fn locate_parents(
    ctx: &mut StatementCtx<'_>,
    parent: u32,
    references: &[String],
    keys: &[Vec<Key<'static>>],
    purpose: LookupPurpose,
) -> Result<Vec<Option<ShardId>>> {
    let catalog = ctx.names.catalog.clone();
    let found = catalog
        .table(parent)
        .and_then(|table| Some((table, table.distribution()?, catalog.index_on(table, references)?)));
    let (table, distribution, index) =
        found.ok_or_else(|| SqlError::internal("a child table's parent has no index"))?;
    let order = Vec::from_iter(
        index
            .local_index
            .keys
            .iter()
            .filter_map(|key| references.iter().position(|name| Some(name) == key.column.as_ref())),
    );
    let indexed = |key: &Vec<Key<'static>>| Vec::from_iter(order.iter().map(|&at| key[at].clone()));
    let mut shards =
        BTreeMap::from_iter(keys.iter().filter(|key| !key.contains(&Key::Null)).map(|key| (indexed(key), None)));
    let own = (0..order.len()).filter_map(|field| Some((field, index.index_table.columns[field].key_type()?)));
    let outputs = Vec::from_iter(own.chain(row_key(index, table)));
    for is_last in [purpose == LookupPurpose::Read, true] {
        let sought =
            Keys::from_iter(shards.iter().filter(|(_, shard)| Option::is_none(shard)).map(|(key, _)| key.clone()));
        let (mut entries, asked) = read_entries(ctx, index, &sought, &outputs, None, purpose).await?;
        let theirs = Keys::from_iter(entries.iter_mut().map(|entry| entry.split_off(order.len())));
        for (key, shard) in entries.iter().zip(locate_keys(ctx, distribution, &theirs, purpose).await?) {
            shards.get_mut(key).into_iter().for_each(|known| *known = shard);
        }
        if is_last || shards.values().all(Option::is_some) {
            break;
        }
        if may_orphan(ctx, index) {
            Box::pin(expect_orphans(ctx, table, index)).await?;
        } else if ctx.txn.has_snapshots() {
            break;
        }
        // The parent may be committed on its own shard, while its entry is still being committed on another.
        ctx.txn.await_commits(&asked).await?;
    }
    if purpose == LookupPurpose::Store && catalog.has_deferrable && !may_orphan(ctx, index) {
        let missing = shards.iter().filter(|(_, shard)| shard.is_none());
        ctx.txn
            .top_level
            .missing_parents
            .extend(missing.map(|(key, _)| (index.id, key.iter().filter_map(Key::to_text).collect())));
        if ctx.txn.top_level.missing_parents.len() > MOST_AWAITED {
            let message = format!("a transaction can refer to {MOST_AWAITED} rows that are not there yet, at the most");
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Store the parents first."));
        }
    }
    Ok(keys.iter().map(|key| shards.get(&indexed(key)).copied().unwrap_or(Some(ShardId::HOME))).collect())
}
