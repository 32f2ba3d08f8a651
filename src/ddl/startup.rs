//! Brings the stored catalog up to date when a proxy starts, and after a restore.

use std::sync::Arc;

use futures_util::future::join_all;

use super::extension_tables::{copy_extension_tables, has_only_copies};
use super::finish::apply_schema;
use super::generated::install_on_new_shards;
use super::lift_keys::lift_keys_on;
use super::read_back::read_snapshot;
use super::relocate::{move_rows, shards_with_rows};
use super::triggers::install_guards;
use crate::catalog;
use crate::catalog::{
    Catalog, Changes, Difference, Placement, ReconcileNeed, RelationKind, Snapshot, Table, recreated_tables,
};
use crate::cluster::recovery;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::commit_transaction;
use crate::placement::{ShardId, ShardSet};
use crate::statement::{StatementCtx, ask_on};
use crate::txn::{CatalogDraft, Transaction, begin_ddl};

/// Start-up does not wait long for other sessions' locks.
const START_LOCK_TIMEOUT: &str = "2s";
const USED_SEQUENCES: &str = "SELECT format('%I.%I', schemaname, sequencename), last_value FROM pg_sequences \
                              WHERE last_value IS NOT NULL AND schemaname <> 'pgweave'";
const ADVANCE_SEQUENCE: &str = "SELECT setval(seqrelid, $2) FROM pg_sequence WHERE seqrelid = to_regclass($1) \
                                AND (($2::bigint - pg_sequence_last_value(seqrelid)::numeric) * seqincrement > 0) IS NOT FALSE";

/// Updates the catalog for new and restored shards, the configuration's table rules, and DDL that was run directly on
/// the home shard.
pub async fn catch_up_catalog(ctx: &mut StatementCtx<'_>) -> anyhow::Result<()> {
    // Take the leases first, because that can replace the catalog. A shard that is down is noticed below.
    let cluster = ctx.txn.cluster.clone();
    join_all(cluster.shard_ids().map(|id| cluster.shard(id).lease.regain())).await;
    let known = cluster.catalog();
    ctx.txn.start_statement();
    ctx.txn.settings.set("lock_timeout", Some(START_LOCK_TIMEOUT), true);
    let outcome = try_catching_up(ctx).await;
    let Err(error) = outcome else { return Ok(()) };
    ctx.txn.fail().await;
    let is_transient = error.is_in("08") || error.is_in("57") || error.is(&SqlState::LOCK_NOT_AVAILABLE);
    anyhow::ensure!(is_transient && known.shards() == ctx.txn.cluster.shard_ids().collect(), error);
    // The stored catalog has the right shards, so start with it, unless the configuration's table rules contradict it.
    if let Err(ReconcileNeed::Fail(error)) =
        catalog::reconcile(&known, &known.snapshot, &Changes::default(), &ctx.txn.cluster.config().tables)
    {
        return Err(error.into());
    }
    tracing::warn!("keeping to the stored catalog: {}", error.message());
    Ok(())
}

async fn try_catching_up(ctx: &mut StatementCtx<'_>) -> Result<()> {
    let stored = begin_ddl(ctx.txn).await?;
    // Everything is read again, and so counts as changed.
    *ctx.txn.cluster.reading.lock() = Default::default();
    let mut base = Box::pin(adopt_shards(ctx, &stored)).await?;
    let (snapshot, mut changes) = (read_snapshot(ctx.txn, &base).await?, Changes::default());
    changes.requests = copy_extension_tables(ctx.txn, &base).await?;
    let recreated = recreated_tables(&base, &snapshot)?;
    if !recreated.is_empty() {
        // Tables that were dropped and created again keep their placements. Marking every column as retyped sends their
        // rows to the right shards and indexes them again.
        base = Arc::new(Catalog::new(base.version, base.map.clone(), snapshot.clone())?);
        for table in recreated.into_iter().filter_map(|oid| base.table(oid)) {
            changes.retyped.extend(table.columns.iter().map(|column| (table.oid, column.number)));
        }
    }
    apply_schema(ctx, &base, snapshot, changes).await?;
    let same = |draft: &Arc<CatalogDraft>| {
        draft.catalog.map == stored.map && draft.catalog.snapshot.describes_same(&stored.snapshot)
    };
    if ctx.txn.state.draft.as_ref().is_some_and(same) {
        ctx.txn.rollback().await;
        return Ok(());
    }
    ctx.txn.settings.set("lock_timeout", None, true);
    commit_transaction(ctx).await
}

/// Returns the catalog with exactly the configured shards. New shards get the reference tables' rows and pgweave's
/// triggers.
async fn adopt_shards(ctx: &mut StatementCtx<'_>, stored: &Arc<Catalog>) -> Result<Arc<Catalog>> {
    let (cluster, mut map) = (ctx.txn.cluster.clone(), stored.map.clone());
    let members: ShardSet = cluster.shard_ids().collect();
    let added: ShardSet = members.iter().filter(|id| id.index() >= map.shards.len().max(1)).collect();
    if members == stored.shards() {
        return Ok(stored.clone());
    }
    for gone in stored.shards().iter().filter(|&id| !members.contains(id)) {
        map.check_removable(gone.0)?;
        if recovery::is_awaited(&cluster, gone).await? {
            let message =
                format!("shard \"{}\" knows the outcome of a transaction that is in doubt", map.shards[gone.index()]);
            return Err(
                SqlError::new(SqlState::OBJECT_IN_USE, message).hint("List it until pgweave.transactions is empty.")
            );
        }
        map.shards[gone.index()].clear();
        map.drained.remove(&gone.0);
    }
    map.shards.extend(
        members.iter().filter(|id| id.index() >= stored.map.shards.len()).map(|id| cluster.shard(id).name().into()),
    );
    let rows =
        ask_on(ctx, ShardId::HOME, "SELECT pgweave.read_schema()", &[], &Default::default(), &Default::default())
            .await?;
    let schema = serde_json::from_slice(rows.first().and_then(|row| row.value(0)).unwrap_or_default())
        .map_err(SqlError::internal)?;
    let snapshot = Arc::new(Snapshot { id: rand::random(), schema, ..Snapshot::default() });
    let found = Catalog::new(stored.version, map.clone(), snapshot.clone())?;
    let mut copies = Vec::new();
    for table in found.tables().filter(|table| table.kind == RelationKind::Table) {
        let mut has_rows = !shards_with_rows(ctx.txn, table, &added).await?.is_empty();
        if has_rows && table.is_in_extension {
            has_rows = !has_only_copies(ctx.txn, &table.sql_name(), &added).await?;
        }
        let root = found.root(table);
        match &table.placement {
            Placement::Local if has_rows => map.mark_undeclared(root.schema.clone(), root.name.clone()),
            Placement::Distributed(_) | Placement::Reference if has_rows => {
                let reason = format!("a new shard already has rows of table \"{}\", which is placed", table.name);
                return Err(SqlError::refusal(reason, "Add an empty database as the shard."));
            }
            Placement::Reference => {
                ctx.txn
                    .run_on(
                        &ShardSet::one(ShardId::HOME),
                        &format!("LOCK TABLE {} IN ACCESS EXCLUSIVE MODE", table.sql_name()),
                    )
                    .await?;
                copies.push((table, members.iter().filter(|&id| !added.contains(id)).collect()));
            }
            _ => {}
        }
    }
    adopt_sequences(ctx.txn, &added).await?;
    move_rows(ctx, &found, &found, &copies).await?;
    let guarded: Vec<&Arc<Table>> = found.tables().filter(|table| table.distribution().is_some()).collect();
    install_guards(ctx.txn, &Difference::between(&found, &found), &Changes::default(), &guarded).await?;
    lift_keys_on(ctx.txn, &found, &added).await?;
    install_on_new_shards(ctx.txn, &found, &added).await?;
    Catalog::new(stored.version, map, snapshot).map(Arc::new)
}

/// Advances the home shard's sequences past the values that the added shards have used, since all values now come from
/// the home shard.
async fn adopt_sequences(txn: &mut Transaction, added: &ShardSet) -> Result<()> {
    let replies = txn.run_on(added, USED_SEQUENCES).await?;
    let connection = txn.request(ShardId::HOME)?;
    for row in replies.iter().flatten().flat_map(|reply| &reply.rows) {
        connection.run_text(ADVANCE_SEQUENCE, &[0, 1].map(|column| row.text(column).unwrap_or_default()));
    }
    connection.finish().await.map(drop)
}
