//! Rows that are written while their foreign keys are not enforced: under `session_replication_role = replica`, or after
//! `DISABLE TRIGGER ALL`, as `pg_restore --disable-triggers` loads them.
//!
//! Invariant: a follower's row that has no parent is on the home shard, and the map lists the parent's global index as
//! dangling before that row commits. While it does, readers do not find rows through that index, and each new parent
//! fetches its children from the home shard. A foreign key within a tenant needs only the listing.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::keys::keys_in;
use crate::catalog::{Catalog, GlobalIndex, Table};
use crate::error::{Result, SqlError};
use crate::placement::{Key, ShardId};
use crate::sql::command::Isolation;
use crate::statement::{SessionCore, StatementCtx};
use crate::txn::{CatalogDraft, Transaction, begin_ddl, commit_map, run_as_own};
use crate::wire::Oid;

/// The listing is a transaction of its own, which may be waiting for DDL that waits for the client's.
const LISTING_WAIT: &str = "10s";

/// Unlike the scope's, it is never that of an old snapshot.
fn latest_catalog(txn: &Transaction) -> Arc<Catalog> {
    txn.state.draft.as_ref().map_or_else(|| txn.cluster.catalog(), |draft| draft.catalog.clone())
}

/// A follower that goes by this index can be left without its parent.
pub fn may_orphan(ctx: &StatementCtx<'_>, index: &GlobalIndex) -> bool {
    let (catalog, is_off) =
        (&ctx.names.catalog, ctx.txn.is_replica() || ctx.txn.top_level.parent_changes.is_moving_orphans);
    (is_off || catalog.has_unenforced) && catalog.children_by(index).any(|table| is_off || catalog.is_unenforced(table))
}

/// Comes before a statement that may write these tables. False if the catalog has changed.
pub async fn expect_dangling_ties(ctx: &mut StatementCtx<'_>, tables: &[Oid]) -> Result<bool> {
    let (catalog, is_replica) = (latest_catalog(ctx.txn), ctx.txn.is_replica());
    let roots = BTreeSet::from_iter(tables.iter().filter_map(|&oid| Some(catalog.root(catalog.table(oid)?).oid)));
    let ties = catalog.tenant_foreign_keys().filter(|(table, _, target)| {
        (roots.contains(&table.oid) || roots.contains(&target.oid)) && (is_replica || catalog.is_unenforced(table))
    });
    let ids = ties.filter_map(|(_, link, target)| Some(catalog.index_on(target, &link.target_columns)?.id));
    Ok(!list_dangling(ctx, &Vec::from_iter(ids)).await?)
}

/// Comes before a row without its parent is stored. The parent must then be sought once more: the lock has waited for
/// those who were adding it, and makes those who will add it wait until they can see the row.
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

/// False if they were listed already.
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
    if let Some(draft) = &mut ctx.txn.state.draft {
        let catalog = Arc::new(Catalog::new(latest.version, listed(&latest), latest.snapshot.clone())?);
        *draft = Arc::new(CatalogDraft { catalog, moved: draft.moved.clone(), is_move: draft.is_move });
        return Ok(true);
    }
    let mut own = SessionCore::internal(ctx.shared);
    own.txn.start_statement();
    own.txn.settings.set("lock_timeout", Some(LISTING_WAIT), true);
    let listing = async {
        let base = begin_ddl(&mut own.txn).await?;
        commit_map(&mut own.txn, &base, listed(&base)).await
    };
    let outcome = Box::pin(listing).await;
    own.txn.fail().await;
    outcome.map(|()| true)
}

/// Notes the parents whose children may have to change shard. The entries are old ones, and new ones.
pub async fn note_parents(ctx: &mut StatementCtx<'_>, index: &GlobalIndex, entries: &[Vec<&str>; 2]) -> Result<()> {
    let has_orphans =
        latest_catalog(ctx.txn).map.is_dangling(index.id) && ctx.names.catalog.children_by(index).next().is_some();
    for (is_added, entries) in [false, true].into_iter().zip(entries).filter(|(_, entries)| !entries.is_empty()) {
        // What is carried takes its children along.
        if if is_added {
            has_orphans
        } else {
            !ctx.txn.top_level.parent_changes.is_moving_orphans && may_orphan(ctx, index)
        } {
            let fields = (0..index.local_index.keys.len())
                .filter_map(|field| Some((field, index.index_table.columns[field].key_type()?)));
            let keys = keys_in(ctx, entries, &Vec::from_iter(fields)).await?;
            let dangling = &mut ctx.txn.top_level.parent_changes;
            let noted = if is_added { &mut dangling.added } else { &mut dangling.removed };
            noted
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
