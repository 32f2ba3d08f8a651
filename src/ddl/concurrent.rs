//! `CREATE INDEX CONCURRENTLY` of a global index, as a series of transactions.
//!
//! The map names the building proxy from the start, so that any proxy can clean up if that one dies. Once the local
//! indexes exist, writers log their changes on their own shard. The build indexes the table as of one snapshot, applies
//! the log until little is left, and blocks writers only for the remainder.

use std::sync::Arc;

use super::extension::{index_request, name_index};
use super::finish::finish_ddl;
use crate::catalog::{Changes, GlobalIndex, PlacementRequest, Table};
use crate::cluster::stats;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::commit_step;
use crate::index::{apply_captured, as_build_error, fill_index};
use crate::placement::ShardId;
use crate::sql::extension::NewIndex;
use crate::sql::quote_name;
use crate::statement::{StatementCtx, lock_everywhere};
use crate::txn::{begin_ddl, queue_read, rows_of_each, run_as_own};
use crate::wire::Oid;

const MOST_ROUNDS: usize = 20;
/// Writers are blocked for the last catch-up once the log has fewer statements than this.
const SHORT_LOG: i64 = 200;

pub async fn build_concurrently(ctx: &mut StatementCtx<'_>, index: &NewIndex) -> Result<()> {
    let (shared, base) = (ctx.shared.clone(), begin_ddl(ctx.txn).await?);
    let _building = shared.index_builds.read().await;
    ctx.refresh().await?;
    let Some((table, name)) = name_index(ctx, index).await? else { return Ok(()) };
    let request = |ctx: &StatementCtx<'_>| index_request(ctx, index, table, name.clone(), Some(ctx.txn.cluster.proxy));
    finish_ddl(ctx, &base, Changes { requests: vec![request(ctx)], ..Changes::default() }).await?;
    commit_step(ctx).await?;
    let building = async {
        let (shards, sql) = (base.shards(), index.sql(&name, true));
        ctx.txn.top_level.is_ddl = true;
        ctx.txn.join_all(&shards).await?;
        // The catalog is read from the home shard, so its local index must be the last to become valid.
        ctx.txn.run_on(&shards.without(ShardId::HOME), &sql).await?;
        ctx.txn.rows_on(ShardId::HOME, &sql).await?;
        commit_step(ctx).await?;
        let base = begin_ddl(ctx.txn).await?;
        lock_everywhere(ctx, &Vec::from_iter(base.table(table)), "SHARE ROW EXCLUSIVE").await?;
        finish_ddl(ctx, &base, Changes { requests: vec![request(ctx)], ..Changes::default() }).await?;
        commit_step(ctx).await?;
        catch_up_index(ctx, table, &name).await.map_err(as_build_error)
    };
    let Err(error) = building.await.map_err(|error| ctx.txn.activity.explain(error)) else { return Ok(()) };
    ctx.txn.fail().await;
    ctx.txn.start_statement();
    if let Some(table) = base.table(table)
        && abandon_build(ctx, &table.schema, &name).await.is_err()
    {
        ctx.txn.fail().await;
    }
    Err(error)
}

async fn index_being_built(
    ctx: &mut StatementCtx<'_>,
    table: Oid,
    name: &str,
) -> Result<Option<(Arc<GlobalIndex>, Arc<Table>)>> {
    ctx.refresh().await?;
    let catalog = &ctx.names.catalog;
    Ok(catalog
        .indexes()
        .find(|index| index.table == table && index.local_index.name == name)
        .cloned()
        .zip(catalog.table(table).cloned()))
}

async fn catch_up_index(ctx: &mut StatementCtx<'_>, oid: Oid, name: &str) -> Result<()> {
    let shards = ctx.names.catalog.shards();
    let found = index_being_built(ctx, oid, name).await?;
    if let Some((index, table)) = &found {
        ctx.out.report(&format!("global index \"{name}\": indexing the rows that are there")).await;
        ctx.txn.hold_snapshots(shards.clone()).await?;
        apply_build_log(ctx, index, None).await?;
        ctx.txn
            .run_on(
                &shards,
                &format!(
                    "INSERT INTO pgweave.entries (index, logged, change, rows) VALUES ({}, true, 2, '{{}}')",
                    index.id
                ),
            )
            .await?;
        fill_index(ctx, index, table, false).await?;
        commit_step(ctx).await?;
        for _ in 0..MOST_ROUNDS {
            ctx.txn.hold_snapshots(shards.clone()).await?;
            let count = apply_build_log(ctx, index, Some(&table.owner)).await?;
            commit_step(ctx).await?;
            if count < SHORT_LOG {
                break;
            }
            ctx.out.report(&format!("global index \"{name}\": caught up with {count} changes")).await;
        }
    }
    let base = begin_ddl(ctx.txn).await?;
    let id = base.map.indexes.iter().find(|entry| entry.name == name && entry.builder.is_some()).map(|entry| entry.id);
    if index_being_built(ctx, oid, name).await?.map(|(index, _)| index.id) != found.as_ref().map(|(index, _)| index.id)
    {
        return Err(build_failure(name, "its table was changed"));
    }
    if let Some((index, table)) = &found {
        lock_everywhere(ctx, &[table], "SHARE ROW EXCLUSIVE").await?;
        let marked = format!("SELECT true FROM pgweave.entries WHERE index = {} AND change = 2", index.id);
        shards.iter().try_for_each(|shard| queue_read(ctx.txn, shard, &marked, &[], &["bool"]))?;
        if rows_of_each(ctx.txn, &shards).await?.iter().any(Vec::is_empty) {
            return Err(build_failure(name, "a shard lost its log in a crash"));
        }
        apply_build_log(ctx, index, Some(&table.owner)).await?;
        run_as_own(ctx.txn, &shards, &|_| format!("DELETE FROM pgweave.entries WHERE index = {} AND logged", index.id))
            .await?;
    }
    let id = id.ok_or_else(|| build_failure(name, "another proxy took this one for dead"))?;
    finish_ddl(ctx, &base, Changes { requests: vec![PlacementRequest::Built { id }], ..Changes::default() }).await
}

/// Applies the logged changes that this transaction sees, or with no `owner`, discards them. Returns their number.
async fn apply_build_log(ctx: &mut StatementCtx<'_>, index: &GlobalIndex, owner: Option<&str>) -> Result<i64> {
    let (shards, secret) = (ctx.names.catalog.shards(), ctx.txn.cluster.secret.clone());
    for shard in shards.iter() {
        ctx.txn.note_write(shard)?;
        let arguments = [&index.id.to_string(), owner.unwrap_or_default()];
        ctx.txn.request(shard)?.run_with(&secret, "SELECT pgweave.adopt_entries($1, $2, $3)", &arguments);
    }
    let counts = rows_of_each(ctx.txn, &shards).await?;
    if !apply_captured(ctx, Some(&index.local_index.name)).await?.is_empty() {
        return Err(build_failure(&index.local_index.name, "its table was truncated"));
    }
    Ok(counts.iter().flatten().filter_map(|row| row.text(0)?.parse::<i64>().ok()).sum())
}

async fn abandon_build(ctx: &mut StatementCtx<'_>, schema: &str, name: &str) -> Result<()> {
    let base = begin_ddl(ctx.txn).await?;
    let entries =
        base.map.indexes.iter().filter(|entry| entry.schema == schema && entry.name == name && entry.builder.is_some());
    let requests = Vec::from_iter(entries.map(|entry| PlacementRequest::Built { id: entry.id }));
    if !requests.is_empty() {
        ctx.txn
            .run_on(&base.shards(), &format!("DROP INDEX IF EXISTS {}.{}", quote_name(schema), quote_name(name)))
            .await?;
        ctx.txn.notices.clear();
    }
    finish_ddl(ctx, &base, Changes { requests, ..Changes::default() }).await?;
    commit_step(ctx).await
}

/// Drops the half-built indexes that no live proxy is building.
pub async fn sweep_builds(ctx: &mut StatementCtx<'_>) -> Result<()> {
    let (shared, cluster) = (ctx.shared.clone(), ctx.txn.cluster.clone());
    let catalog = cluster.catalog();
    for entry in &catalog.map.indexes {
        let is_dead = match entry.builder {
            None => false,
            Some(own) if own == cluster.proxy => shared.index_builds.try_write().is_ok(),
            Some(other) => stats::is_alive(&cluster, other).await == Some(false),
        };
        if is_dead && cluster.catalog().id == catalog.id {
            ctx.txn.settings.set("lock_timeout", Some("1s"), true);
            abandon_build(ctx, &entry.schema, &entry.name).await?;
        }
    }
    Ok(())
}

fn build_failure(name: &str, why: &str) -> SqlError {
    SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, format!("could not build index \"{name}\": {why} meanwhile"))
        .hint("Create it again.")
}
