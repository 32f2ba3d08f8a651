//! Internal queries, run with the client's role. They are inside the transaction only on a shard that has already
//! joined.

use super::context::StatementCtx;
use super::translate::to_shard_arguments;
use crate::catalog::Table;
use crate::error::{Result, SqlState};
use crate::placement::ShardId;
use crate::sql::ShardSql;
use crate::wire::{Arguments, Formats, Oid, Row};

/// Runs an internal query on any shard. Parameters beyond the arguments are NULL.
pub async fn ask_any(
    ctx: &mut StatementCtx<'_>,
    sql: &str,
    types: &[Oid],
    arguments: &Arguments,
    formats: &Formats,
) -> Result<Vec<Row>> {
    let shard = ctx.txn.borrow_any_connection().await?;
    ask_on(ctx, shard, sql, types, arguments, formats).await
}

pub async fn ask_on(
    ctx: &mut StatementCtx<'_>,
    shard: ShardId,
    sql: &str,
    types: &[Oid],
    arguments: &Arguments,
    formats: &Formats,
) -> Result<Vec<Row>> {
    ctx.txn.borrow_connection(shard).await?;
    let catalog = &*ctx.names.catalog;
    let mut arguments = to_shard_arguments(catalog, shard, types, arguments).into_owned();
    arguments.formats =
        arguments.formats.then_binary(arguments.values.len(), types.len().saturating_sub(arguments.values.len()));
    arguments.values.resize(types.len().max(arguments.values.len()), None);
    let connection = ctx.txn.request(shard)?;
    let parsed = connection.parse(&ShardSql::once(sql, types.into()), |oid| catalog.shard_oid(shard, oid));
    connection.bind("", parsed, &arguments, formats);
    connection.execute("", 0);
    let rows = connection.rows().await?;
    ctx.txn.return_borrowed();
    Ok(rows)
}

/// Runs a query that only checks privileges. A denial does not abort the transaction.
pub async fn is_permitted(ctx: &mut StatementCtx<'_>, sql: &str, types: &[Oid], arguments: &Arguments) -> Result<bool> {
    let is_guarded = ctx.txn.protect_internal_query()?;
    let outcome = match ask_any(ctx, sql, types, arguments, &Formats::Text).await {
        Err(error) if error.is(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(false),
        other => other.map(|_| true),
    };
    match outcome {
        Ok(false) if is_guarded => ctx.txn.undo_internal_savepoint().await?,
        _ if is_guarded => ctx.txn.release_internal_savepoint(),
        _ => {}
    }
    ctx.txn.return_borrowed();
    outcome
}

/// Whether the client's role can read all of the table's columns, unrestricted by row security.
pub async fn can_read(ctx: &mut StatementCtx<'_>, table: &Table) -> Result<bool> {
    let sql = "SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace s ON s.oid = relnamespace WHERE nspname = $1 AND relname = $2 \
               AND pg_catalog.has_table_privilege(c.oid, 'SELECT') AND pg_catalog.has_schema_privilege(s.oid, 'USAGE') \
               AND NOT pg_catalog.row_security_active(c.oid)";
    Ok(!ask_any(ctx, sql, &[], &Arguments::text(&[&table.schema, &table.name]), &Formats::Text).await?.is_empty())
}

/// Whether the client has the rights of the database's owner, or of this role.
pub async fn is_owner_or(ctx: &mut StatementCtx<'_>, role: &str) -> Result<bool> {
    let sql = "SELECT FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database() \
               AND (pg_catalog.pg_has_role(datdba, 'USAGE') OR pg_catalog.pg_has_role($1::pg_catalog.name, 'USAGE'))";
    Ok(!ask_any(ctx, sql, &[], &Arguments::text(&[role]), &Formats::Text).await?.is_empty())
}
