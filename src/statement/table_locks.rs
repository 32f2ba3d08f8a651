//! Getting a table's rows to oneself: its locks on every shard, and a view of them that row security does not narrow.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::StatementCtx;
use super::event_triggers::run_own_ddl;
use crate::catalog::{Catalog, Table};
use crate::error::Result;
use crate::placement::ShardSet;
use crate::txn::{Transaction, end_lock_attempt, start_lock_attempt};
use crate::wire::Oid;

pub async fn lock_everywhere(ctx: &mut StatementCtx<'_>, tables: &[&Arc<Table>], mode: &str) -> Result<()> {
    let lock =
        format!("LOCK TABLE {} IN {mode} MODE", Vec::from_iter(tables.iter().map(|table| table.sql_name())).join(", "));
    let shards: ShardSet = ctx.txn.cluster.shard_ids().collect();
    let tables = with_partitions(&ctx.names.catalog, tables.iter().copied());
    ctx.txn.open_implicit();
    ctx.txn.join_to_write(&shards).await?;
    loop {
        let attempt = start_lock_attempt(ctx.txn, tables.clone())?;
        let outcome = run_in_turn(ctx.txn, &shards, &lock).await;
        let Some(attempt) = attempt else { return outcome };
        if !end_lock_attempt(ctx.txn, attempt, &outcome).await? {
            return outcome;
        }
    }
}

pub fn with_partitions<'a>(catalog: &Catalog, tables: impl IntoIterator<Item = &'a Arc<Table>>) -> Arc<[Oid]> {
    let mut all = BTreeSet::new();
    for table in tables {
        all.extend(catalog.tree(catalog.root(table)).iter().map(|each| each.oid));
    }
    all.into_iter().collect()
}

async fn run_in_turn(txn: &mut Transaction, shards: &ShardSet, sql: &str) -> Result<()> {
    for shard in shards.iter() {
        txn.rows_on(shard, sql).await?;
    }
    Ok(())
}

/// Lets the owner see all rows of those that force row security, which locks them. Gives those tables.
pub async fn lift_security(ctx: &mut StatementCtx<'_>, tables: &[Arc<Table>]) -> Result<Vec<Arc<Table>>> {
    let forced = Vec::from_iter(tables.iter().filter(|table| table.row_security && table.forces_security).cloned());
    if !forced.is_empty() {
        lock_everywhere(ctx, &Vec::from_iter(&forced), "ACCESS EXCLUSIVE").await?;
    }
    alter_security(ctx.txn, &forced, "NO FORCE").await.map(|()| forced)
}

pub async fn restore_security(txn: &mut Transaction, forced: &[Arc<Table>]) -> Result<()> {
    alter_security(txn, forced, "FORCE").await
}

async fn alter_security(txn: &mut Transaction, tables: &[Arc<Table>], how: &str) -> Result<()> {
    let shards = txn.cluster.shard_ids().collect();
    for table in tables {
        run_own_ddl(txn, &shards, &format!("ALTER TABLE ONLY {} {how} ROW LEVEL SECURITY", table.sql_name())).await?;
    }
    Ok(())
}
