//! Checks the foreign keys of moved rows that were stored with triggers off, which disables Postgres's own checks too.

use super::rows::{rows_sql, table_of_row};
use crate::catalog::{ForeignKey, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::sql::quote_name;
use crate::statement::StatementCtx;

pub async fn check_foreign_keys(ctx: &mut StatementCtx<'_>, shard: ShardId, table: &Table, rows: &str) -> Result<()> {
    let catalog = ctx.names.catalog.clone();
    // The old shard has reported the references of lifted keys.
    for link in table.foreign_keys.iter().filter(|link| link.lifting.is_none()) {
        let target = table_of_row(&catalog, link.target)?;
        // Postgres repeats a foreign key to a partitioned table for each partition. Check only the root's.
        if table.foreign_keys.iter().any(|other| Some(other.target) == target.parent && other.columns == link.columns) {
            continue;
        }
        let connection = ctx.txn.request(shard)?;
        connection.run_text(&moved_orphan_sql(table, link, target), &[rows]);
        if let Some(orphan) = connection.rows().await?.first() {
            return Err(orphan_error(table, link, target, orphan.text(0).unwrap_or_default()));
        }
    }
    Ok(())
}

fn moved_orphan_sql(table: &Table, link: &ForeignKey, target: &Table) -> String {
    let own: Vec<String> = link.columns.iter().map(|name| format!("(c.row).{}", quote_name(name))).collect();
    let equal = link.target_columns.iter().zip(&own).map(|(name, own)| format!("t.{} = {own}", quote_name(name)));
    let (values, exempt_nulls) = (own.join(", "), if link.match_full { own.len() } else { 1 });
    format!(
        "SELECT pg_catalog.concat_ws(', ', {values}) FROM {} WHERE pg_catalog.num_nulls({values}) < {exempt_nulls} \
         AND NOT EXISTS (SELECT FROM {} t WHERE {} FOR KEY SHARE) LIMIT 1",
        rows_sql(table, "$1::text[]"),
        target.sql_name(),
        Vec::from_iter(equal).join(" AND ")
    )
}

pub(super) fn orphan_error(table: &Table, link: &ForeignKey, target: &Table, values: &str) -> SqlError {
    if table.deferrable || target.row_security {
        let reason =
            format!("cannot tell whether a row that moves to another shard obeys foreign key \"{}\"", link.name);
        return SqlError::refusal(reason, "Store the row that it refers to first, where this role can see it.");
    }
    let message =
        format!("insert or update on table \"{}\" violates foreign key constraint \"{}\"", table.name, link.name);
    SqlError::new(SqlState::FOREIGN_KEY_VIOLATION, message)
        .detail(format!("Key ({})=({values}) is not present in table \"{}\".", link.columns.join(", "), target.name))
        .with(b's', &table.schema)
        .with(b't', &table.name)
        .with(b'n', &link.name)
}
