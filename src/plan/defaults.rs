//! The values of columns that a write does not give: defaults, and generated columns.

use std::collections::BTreeSet;

use super::{clock, with_shared_clock};
use crate::catalog::{Catalog, Placement, Table, TableColumn};
use crate::error::{Result, SqlError};
use crate::sql::{Tokens, lex, quote_literal, quote_name};

/// Its default cannot be left to the row's shard.
pub(super) fn needs_computing(catalog: &Catalog, column: &TableColumn) -> bool {
    let effects = column.default.as_deref().map(|text| catalog.effects_of_text(text)).unwrap_or_default();
    let elsewhere =
        effects.tables().filter_map(|oid| catalog.table(oid)).any(|table| table.placement != Placement::Reference);
    column.identity.is_some() || effects.home || effects.dynamic || elsewhere
}

/// The column's default, if pgweave has to supply it, and whether only the home shard can compute it.
pub fn default_sql(catalog: &Catalog, table: &Table, column: &TableColumn) -> Result<Option<(String, bool)>> {
    let home = needs_computing(catalog, column);
    let effects = column.default.as_deref().map(|text| catalog.effects_of_text(text)).unwrap_or_default();
    if effects.dynamic
        || effects.tables().filter_map(|oid| catalog.table(oid)).any(|table| table.distribution().is_some())
    {
        let reason = format!("the default of column \"{}\" may use a distributed table", column.name);
        return Err(SqlError::refusal(reason, "Give the column a value."));
    }
    let wanted = home || key_sources(table).contains(&column) || column.default.as_deref().is_some_and(clock::is_used);
    Ok(wanted.then(|| (any_default(table, column), home)))
}

/// The stored columns that the table's key is, or is generated from.
pub fn key_sources(table: &Table) -> Vec<&TableColumn> {
    stored_sources(table, table.key_columns())
}

pub(super) fn stored_sources<'t>(
    table: &'t Table,
    columns: impl Iterator<Item = &'t TableColumn>,
) -> Vec<&'t TableColumn> {
    let all = Vec::from_iter(
        columns.flat_map(|column| column.generation.as_ref().map_or(vec![column], |sql| columns_in(table, sql))),
    );
    table.stored_columns().filter(|column| all.contains(column)).collect()
}

/// The value of an expression of the table's columns, for the row whose stored `columns` have these `values`.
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

pub(super) fn any_default(table: &Table, column: &TableColumn) -> String {
    match column.identity {
        Some(_) => {
            format!("pgweave.next_identity({}, {})", quote_literal(&table.sql_name()), quote_literal(&column.name))
        }
        None => column.default.as_deref().map_or("NULL".into(), with_shared_clock),
    }
}

/// The table's columns that an expression names.
pub(super) fn columns_in<'t>(table: &'t Table, sql: &str) -> Vec<&'t TableColumn> {
    let mut list = Vec::new();
    lex(sql, &mut list);
    let tokens = Tokens { text: sql, list: &list };
    let names =
        BTreeSet::from_iter((0..list.len()).filter(|&at| tokens.token(at + 1) != "(").filter_map(|at| tokens.name(at)));
    table.columns.iter().filter(|column| names.contains(&column.name)).collect()
}
