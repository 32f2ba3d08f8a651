//! SQL for the values that a write leaves out: defaults and generated columns.

use super::clock::with_shared_clock;
use crate::bind::{columns_in, key_sources, needs_home_default, stored_sources};
use crate::catalog::{Catalog, Table, TableColumn};
use crate::error::{Result, SqlError};
use crate::sql::{quote_literal, quote_name, reads_clock};

/// The column's default, if pgweave has to supply it, and whether only the home shard can compute it.
pub fn default_sql(catalog: &Catalog, table: &Table, column: &TableColumn) -> Result<Option<(String, bool)>> {
    let home = needs_home_default(catalog, column);
    let effects = column.default.as_deref().map(|text| catalog.effects_of_text(text)).unwrap_or_default();
    if effects.dynamic
        || effects.tables().filter_map(|oid| catalog.table(oid)).any(|table| table.distribution().is_some())
    {
        let reason = format!("the default of column \"{}\" may use a distributed table", column.name);
        return Err(SqlError::refusal(reason, "Give the column a value."));
    }
    // A replay must check the row that the first run has asked about.
    let is_replayed = effects.volatile && catalog.effects_of_use(table, true).has_stubs;
    let wanted = home
        || is_replayed
        || key_sources(table).contains(&column)
        || column.default.as_deref().is_some_and(reads_clock);
    Ok(wanted.then(|| (any_default(table, column), home)))
}

/// SQL that evaluates `sql`, an expression of the table's columns, for the row whose stored `columns` have these
/// `values`.
pub fn for_row(table: &Table, sql: &str, columns: &[&TableColumn], values: &[String]) -> String {
    let named = |column: &TableColumn, value: &str| {
        let collation = column.collation.as_ref().map_or(String::new(), |name| format!(" COLLATE {name}"));
        format!("CAST({value} AS {}){collation} AS {}", column.sql_type, quote_name(&column.name))
    };
    let used = columns_in(table, sql);
    let needed = stored_sources(table, used.iter().copied());
    let stored = columns
        .iter()
        .zip(values)
        .filter(|(column, _)| needed.contains(column))
        .map(|(column, value)| named(column, value));
    let generated: String =
        used.iter().filter_map(|column| Some(format!(", {}", named(column, column.generation.as_ref()?)))).collect();
    format!(
        "(SELECT {sql} FROM (SELECT *{generated} FROM (SELECT {}) stored) whole)",
        Vec::from_iter(stored).join(", ")
    )
}

pub fn any_default(table: &Table, column: &TableColumn) -> String {
    match column.identity {
        Some(_) => {
            format!("pgweave.next_identity({}, {})", quote_literal(&table.sql_name()), quote_literal(&column.name))
        }
        None => column.default.as_deref().map_or("NULL".into(), with_shared_clock),
    }
}
