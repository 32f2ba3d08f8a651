//! Rows travel between shards in their text form.

use std::sync::Arc;

use crate::catalog::{Catalog, Table};
use crate::error::{Result, SqlError};
use crate::sql::quote_name;
use crate::wire::Oid;

/// A relation `c` whose column `row` has each of the table's rows in the text array `rows`.
pub fn rows_sql(table: &Table, rows: &str) -> String {
    format!("(SELECT content::{} AS row FROM pg_catalog.unnest({rows}) content OFFSET 0) c", table.sql_name())
}

pub fn insert_sql(into: &Table, table: &Table, rows: &str) -> String {
    let names: Vec<String> = table.stored_columns().map(|column| quote_name(&column.name)).collect();
    let values: Vec<String> = names.iter().map(|name| format!("(c.row).{name}")).collect();
    format!(
        "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {}",
        into.sql_name(),
        names.join(", "),
        values.join(", "),
        rows_sql(table, rows)
    )
}

pub const TAKEN_AT_ONCE: usize = 10_000;

pub fn table_of_row(catalog: &Catalog, oid: Oid) -> Result<&Arc<Table>> {
    catalog.table(oid).ok_or_else(|| SqlError::internal("a moved row's table is unknown"))
}
