//! Locks tables on every shard, and tries again if the deadlock detector makes the statement yield.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::StatementCtx;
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
        all.extend(catalog.descendants(catalog.root(table)).iter().map(|each| each.oid));
    }
    all.into_iter().collect()
}

async fn run_in_turn(txn: &mut Transaction, shards: &ShardSet, sql: &str) -> Result<()> {
    for shard in shards.iter() {
        txn.rows_on(shard, sql).await?;
    }
    Ok(())
}
