//! Rows that are written while their foreign keys are not enforced: under `session_replication_role = replica`, or
//! after `DISABLE TRIGGER ALL`, as `pg_restore --disable-triggers` loads them.
//!
//! Invariant: a child table's row that has no parent (an orphan) is on the home shard, and the map lists the parent's
//! global index as dangling before that row commits. While the index is listed, readers do not use it to find child
//! rows, and each new parent fetches its children from the home shard. For a foreign key within one tenant no row
//! moves, so listing the index is enough.

use std::collections::BTreeSet;

use super::keys::{index_key, keys_in};
use crate::catalog::{Catalog, GlobalIndex, Table};
use crate::error::{Result, SqlError};
use crate::placement::{Key, ShardId};
use crate::sql::command::Isolation;
use crate::statement::{StatementCtx, change_map, latest_catalog};
use crate::txn::run_as_own;
use crate::wire::Oid;

/// Whether a child table that finds its parents through this index can get orphans, because its foreign key is not
/// enforced.
pub fn may_orphan(ctx: &StatementCtx<'_>, index: &GlobalIndex) -> bool {
    let (catalog, is_off) =
        (&ctx.names.catalog, ctx.txn.is_replica() || ctx.txn.top_level.parent_changes.is_moving_orphans);
    (is_off || catalog.has_unenforced) && catalog.children_by(index).any(|table| is_off || catalog.is_unenforced(table))
}

/// Call before a statement that may write these tables. Lists the indexes of their unenforced foreign keys within one
/// tenant as dangling. Returns false if that changed the catalog.
pub async fn list_unenforced_keys(ctx: &mut StatementCtx<'_>, tables: &[Oid]) -> Result<bool> {
    let (catalog, is_replica) = (latest_catalog(ctx.txn), ctx.txn.is_replica());
    let roots = BTreeSet::from_iter(tables.iter().filter_map(|&oid| Some(catalog.root(catalog.table(oid)?).oid)));
    let tenant_keys = catalog.tenant_keys().filter(|key| {
        (roots.contains(&key.child.oid) || roots.contains(&key.parent.oid))
            && (is_replica || catalog.is_unenforced(key.child))
    });
    let ids = tenant_keys.filter_map(|key| Some(catalog.index_on(key.parent, &key.link.target_columns)?.id));
    Ok(!list_dangling(ctx, &Vec::from_iter(ids)).await?)
}

/// Call before storing an orphan, and then look for its parent again. The lock taken here waits for transactions that
/// were inserting the parent, and makes later ones wait until they can see the orphan.
pub async fn expect_orphans(ctx: &mut StatementCtx<'_>, parent: &Table, index: &GlobalIndex) -> Result<()> {
    if ctx.txn.isolation() > Isolation::ReadCommitted {
        let reason =
            format!("cannot store a row whose parent in \"{}\" is not in the transaction's snapshot", parent.name);
        return Err(SqlError::refusal(reason, "Store the parent first, or use a READ COMMITTED transaction."));
    }
    let shards = ctx.names.catalog.shards();
    ctx.txn.open_implicit();
    ctx.txn.join_all(&shards).await?;
    ctx.txn.note_write(ShardId::HOME)?;
    let lock = format!("LOCK TABLE {} IN SHARE MODE;", parent.sql_name());
    let stamp = format!("{} DO UPDATE SET index = excluded.index", stamp_sql(index.id));
    run_as_own(ctx.txn, &shards, &|shard| lock.clone() + if shard == ShardId::HOME { &stamp } else { "" }).await?;
    ctx.txn.activity.interruptible(ctx.txn.cluster.stable_catalog()).await?;
    list_dangling(ctx, &[index.id]).await.map(drop)
}

/// Returns false if the indexes were already listed.
async fn list_dangling(ctx: &mut StatementCtx<'_>, ids: &[u32]) -> Result<bool> {
    let latest = latest_catalog(ctx.txn);
    if ids.iter().all(|&id| latest.map.is_listed_anew(id)) {
        return Ok(false);
    }
    let listed = |catalog: &Catalog| {
        let mut map = catalog.map.clone();
        ids.iter().filter(|&&id| catalog.index(id).is_some()).for_each(|&id| map.list_dangling(id));
        map
    };
    change_map(ctx, None, &listed).await.map(|()| true)
}

/// Records the parent keys whose child rows may have to change shard. `entries` has the removed entries, then the added
/// ones.
pub async fn note_parents(ctx: &mut StatementCtx<'_>, index: &GlobalIndex, entries: &[Vec<&str>; 2]) -> Result<()> {
    let has_orphans =
        latest_catalog(ctx.txn).map.is_dangling(index.id) && ctx.names.catalog.children_by(index).next().is_some();
    for (is_added, entries) in [false, true].into_iter().zip(entries).filter(|(_, entries)| !entries.is_empty()) {
        // A parent that is only changing shard takes its children along, so removing its entry leaves no orphans.
        let is_moving = ctx.txn.top_level.parent_changes.is_moving_orphans;
        let affects_children = if is_added { has_orphans } else { !is_moving && may_orphan(ctx, index) };
        if affects_children {
            let keys = keys_in(ctx, entries, &index_key(index)).await?;
            let dangling = &mut ctx.txn.top_level.parent_changes;
            let changed = if is_added { &mut dangling.added } else { &mut dangling.removed };
            changed
                .entry(index.id)
                .or_default()
                .extend(keys.iter().map(|key| key.iter().filter_map(Key::to_text).collect()));
        }
    }
    Ok(())
}

pub fn stamp_sql(index: u32) -> String {
    format!("INSERT INTO pgweave.orphan_loads VALUES ({index}) ON CONFLICT (index)")
}
