//! Installs guards: the triggers that keep a shard from storing a row whose key belongs on another. See `guard.sql`.

use std::sync::Arc;

use crate::backend::{Connection, Credential};
use crate::catalog::{Catalog, Guard, Table, guard_sql};
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::statement::StatementCtx;

/// A guard outlives the transaction, so it must not be built from the map of an old snapshot.
fn guarding_catalog(ctx: &StatementCtx<'_>) -> Arc<Catalog> {
    if ctx.txn.snapshot_catalog().is_some() { ctx.txn.cluster.catalog() } else { ctx.names.catalog.clone() }
}

/// Makes the tables' guards check every new row. Dynamic SQL and `DO` blocks can write tables that no function names.
pub async fn guard_every_row(ctx: &mut StatementCtx<'_>, shard: ShardId, tables: &[&Arc<Table>]) -> Result<()> {
    ctx.txn.join(shard).await?;
    let (secret, catalog, connection) =
        (ctx.txn.cluster.secret.clone(), guarding_catalog(ctx), ctx.txn.request(shard)?);
    for table in tables.iter().filter_map(|table| catalog.table(table.oid)) {
        set_guard(connection, &secret, &catalog, table, shard, Guard::Rows, false);
    }
    ctx.txn.finish_quietly(&ShardSet::one(shard)).await.map(drop)
}

pub fn set_guard(
    connection: &mut Connection,
    secret: &Credential,
    catalog: &Catalog,
    table: &Table,
    shard: ShardId,
    guard: Guard,
    replace: bool,
) {
    let belongs = guard_sql(catalog, table, shard).filter(|_| guard != Guard::None).unwrap_or_default();
    let keys = match guard {
        Guard::Keys => table.key_sql("").join(", "),
        Guard::Moves => "*".into(),
        Guard::None | Guard::Rows => String::new(),
    };
    connection.run_with(
        secret,
        "SELECT pgweave.set_guard($1, $2, nullif($3, ''), $4, $5)",
        &[&table.sql_name(), &belongs, &keys, &replace.to_string()],
    );
}
