//! Which column defaults a shard cannot compute, and which columns a generated column depends on.

use std::collections::BTreeSet;

use crate::catalog::{Catalog, Placement, Table, TableColumn};
use crate::sql::calls::uncalled_names;
use crate::sql::{Tokens, lex};

/// Whether the column's default uses a sequence, or anything else that the row's shard does not have.
pub fn needs_home_default(catalog: &Catalog, column: &TableColumn) -> bool {
    let effects = column.default.as_deref().map(|text| catalog.effects_of_text(text)).unwrap_or_default();
    let elsewhere =
        effects.tables().filter_map(|oid| catalog.table(oid)).any(|table| table.placement != Placement::Reference);
    column.identity.is_some() || effects.home || effects.dynamic || elsewhere
}

/// The stored columns that make up the distribution key, or that a generated key column is computed from.
pub fn key_sources(table: &Table) -> Vec<&TableColumn> {
    stored_sources(table, table.key_columns())
}

pub fn stored_sources<'t>(table: &'t Table, columns: impl Iterator<Item = &'t TableColumn>) -> Vec<&'t TableColumn> {
    let all = Vec::from_iter(
        columns.flat_map(|column| column.generation.as_ref().map_or(vec![column], |sql| columns_in(table, sql))),
    );
    table.stored_columns().filter(|column| all.contains(column)).collect()
}

/// The table's columns that an expression names.
pub fn columns_in<'t>(table: &'t Table, sql: &str) -> Vec<&'t TableColumn> {
    let mut list = Vec::new();
    lex(sql, &mut list);
    let tokens = Tokens { text: sql, list: &list };
    let names = BTreeSet::from_iter(uncalled_names(tokens));
    table.columns.iter().filter(|column| names.contains(&column.name)).collect()
}
