//! Fills index tables from their tables, while writers are locked out.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::apply::{Truncation, apply_captured};
use super::capture::fill_sql;
use crate::catalog::{Catalog, GlobalIndex, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Isolation;
use crate::statement::{StatementCtx, lift_security, lock_everywhere, restore_security};
use crate::txn::run_as_own;
use crate::wire::Oid;

/// Builds the new indexes, and updates the others for partitions that were attached or detached. The entries of the
/// `unindexed` partitions are already removed.
pub async fn build_indexes(
    ctx: &mut StatementCtx<'_>,
    old: &Catalog,
    new: &Catalog,
    unindexed: &BTreeSet<(u32, Oid)>,
) -> Result<()> {
    for index in Vec::from_iter(new.indexes()) {
        let Some((table, was)) = new.table(index.table).zip(old.table(index.table)) else { continue };
        if old.index(index.id).is_none() {
            if index.ready {
                fill_index(ctx, index, table, false).await?;
            }
            continue;
        }
        let leaves = |catalog: &Catalog, table| BTreeSet::from_iter(catalog.leaves(table).iter().map(|leaf| leaf.oid));
        let (before, now) = (leaves(old, was), leaves(new, table));
        let changed = Vec::from_iter(
            (&before ^ &now)
                .into_iter()
                .filter(|oid| old.table(*oid).is_some() && !unindexed.contains(&(index.id, *oid))),
        );
        if !changed.is_empty() && !index.ready {
            return Err(being_built(index));
        }
        match changed.iter().map(|&oid| new.table(oid)).collect::<Option<Vec<_>>>() {
            None => rebuild_index(ctx, index, table).await?,
            Some(leaves) => {
                for leaf in leaves {
                    fill_index(ctx, index, leaf, before.contains(&leaf.oid)).await?;
                }
            }
        }
    }
    Ok(())
}

/// Adds or removes the entries of all of a relation's rows. The caller must have locked out its writers.
pub async fn fill_index(
    ctx: &mut StatementCtx<'_>,
    index: &GlobalIndex,
    relation: &Table,
    removes: bool,
) -> Result<()> {
    if ctx.txn.isolation() > Isolation::ReadCommitted
        && index.ready
        && ctx.txn.cluster.catalog().table(relation.oid).is_some()
    {
        let reason = format!("cannot index the rows of \"{}\" under a snapshot that may miss some", relation.name);
        return Err(SqlError::refusal(reason, "Use a READ COMMITTED transaction."));
    }
    ctx.refresh().await?;
    let shards = ctx.names.catalog.shards();
    let forced = lift_security(ctx, &Vec::from_iter(ctx.names.catalog.table(relation.oid).cloned())).await?;
    let check = |when: &str| format!("SET CONSTRAINTS pgweave.{} {when};", index.key_name());
    let immediate = if index.local_index.deferrable { check("IMMEDIATE") } else { String::new() };
    ctx.txn
        .run_on(&shards, &(immediate + &fill_sql(index, relation, removes)))
        .await
        .map_err(|error| error.without(b'W'))?;
    restore_security(ctx.txn, &forced).await?;
    apply_captured(ctx, Some(&index.local_index.name)).await.map_err(as_build_error)?;
    if index.local_index.deferred {
        ctx.txn.run_on(&shards, &check("DEFERRED")).await?;
    }
    Ok(())
}

/// Blocks writers. Readers go on, and see the old entries until the commit.
pub async fn rebuild_index(ctx: &mut StatementCtx<'_>, index: &GlobalIndex, table: &Arc<Table>) -> Result<()> {
    lock_everywhere(ctx, &[table], "SHARE ROW EXCLUSIVE").await?;
    let clear = format!("LOCK TABLE {0} IN EXCLUSIVE MODE; DELETE FROM {0}", index.index_table.sql_name());
    run_as_own(ctx.txn, &ctx.names.catalog.shards(), &|_| clear.clone()).await?;
    ctx.txn.top_level.wrote_index = true;
    fill_index(ctx, index, table, false).await
}

pub async fn apply_truncate(ctx: &mut StatementCtx<'_>, id: u32, truncated: &Truncation) -> Result<()> {
    let catalog = ctx.names.catalog.clone();
    let Some((index, table)) = catalog.index(id).and_then(|index| Some((index, catalog.table(index.table)?))) else {
        return Ok(());
    };
    let holders = table.distribution().map_or(ShardSet::one(ShardId::HOME), |each| each.shards.clone());
    if truncated.has_other_changes || !holders.iter().all(|shard| truncated.whole.contains(shard)) {
        return rebuild_index(ctx, index, table).await;
    }
    let shards = &index.distribution().shards;
    ctx.txn.join_to_write(shards).await?;
    run_as_own(ctx.txn, shards, &|_| format!("TRUNCATE {}", index.index_table.sql_name())).await
}

/// Removes the index entries of partitions that are about to be dropped or truncated without the indexed table. Returns
/// each index's id with each of those leaf partitions.
pub async fn unindex_partitions(ctx: &mut StatementCtx<'_>, named: &[Arc<Table>]) -> Result<BTreeSet<(u32, Oid)>> {
    let (catalog, mut done) = (ctx.names.catalog.clone(), BTreeSet::new());
    let goes_whole = |indexed: &Arc<Table>| named.iter().any(|table| catalog.is_within(indexed, table.oid));
    for leaf in Vec::from_iter(named.iter().flat_map(|table| catalog.leaves(table))) {
        for index in catalog.indexes_of(leaf) {
            if !catalog.table(index.table).is_some_and(goes_whole) && done.insert((index.id, leaf.oid)) {
                lock_everywhere(ctx, &[leaf], "ACCESS EXCLUSIVE").await?;
                if index.ready { fill_index(ctx, index, leaf, true).await } else { Err(being_built(index)) }?;
            }
        }
    }
    Ok(done)
}

fn being_built(index: &GlobalIndex) -> SqlError {
    let message =
        format!("cannot change a table's partitions while index \"{}\" is being built", index.local_index.name);
    SqlError::new(SqlState::OBJECT_IN_USE, message).hint("Try again when the build has ended.")
}

pub fn as_build_error(error: SqlError) -> SqlError {
    if let Some(name) = error.field(b'n').filter(|_| error.is(&SqlState::EXCLUSION_VIOLATION)) {
        let message = format!("could not create exclusion constraint \"{name}\"");
        return error.with(b'M', message);
    }
    let Some(name) = error.field(b'n').filter(|_| error.is(&SqlState::UNIQUE_VIOLATION)) else { return error };
    let message = format!("could not create unique index \"{name}\"");
    let detail = error
        .field(b'D')
        .map_or("Duplicate keys exist.".into(), |detail| detail.replace(") already exists.", ") is duplicated."));
    error.with(b'M', message).detail(detail)
}
