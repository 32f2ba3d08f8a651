//! How a statement uses each table's columns, whatever the table's placement. The advisor weighs these.

use std::collections::{BTreeMap, BTreeSet};

use crate::bind::{BoundStatement, ColumnGraph, Names, SourceId, VarId, bind};
use crate::catalog::Table;
use crate::sql::Tokens;
use crate::sql::tree::{Body, Insert, Query};
use crate::wire::Oid;

/// The work is quadratic in the number of relations, so only this many are considered.
const MOST_SOURCES: usize = 32;

/// How a statement uses one table. Columns are given by `attnum`, which survives a rename.
#[derive(Clone, Debug, Default)]
pub struct TableUse {
    /// The columns that have one value wherever the statement uses the table.
    pub single_valued: BTreeSet<u16>,
    /// The statement selects one row by a unique key.
    pub finds_row: bool,
    pub compared: BTreeSet<u16>,
    pub grouped: BTreeSet<u16>,
    /// A column, and the table and column that it is equated with.
    pub joins: BTreeSet<(u16, Oid, u16)>,
    pub inserts: bool,
    pub writes: bool,
}

impl TableUse {
    /// By table. A partition counts as its root table.
    pub fn find(names: Names, tokens: Tokens) -> BTreeMap<Oid, Self> {
        let mut uses = BTreeMap::<Oid, Self>::new();
        let Ok(BoundStatement { query, graph, .. }) = bind(names, tokens) else { return uses };
        for (id, source) in graph.sources.iter().enumerate().take(MOST_SOURCES) {
            let Some(table) = source.table() else { continue };
            let own = Self::of_source(names, tokens, &query, &graph, id, table);
            let merged = uses.entry(names.catalog.root(table).oid).or_insert_with(|| own.clone());
            merged.single_valued.retain(|column| own.single_valued.contains(column));
            (merged.finds_row, merged.writes) = (merged.finds_row && own.finds_row, merged.writes || own.writes);
            merged.compared.extend(own.compared);
            merged.grouped.extend(own.grouped);
            merged.joins.extend(own.joins);
        }
        uses
    }

    fn of_source(
        names: Names,
        tokens: Tokens,
        query: &Query,
        graph: &ColumnGraph,
        id: SourceId,
        table: &Table,
    ) -> Self {
        let source = &graph.sources[id];
        let column_of = |var: VarId| {
            let table = graph.sources[graph.vars[var].source].table()?;
            let root = names.catalog.root(table);
            let own = &table.columns[var - graph.sources[graph.vars[var].source].vars[0]];
            Some((root.oid, root.column(&own.name)?.number))
        };
        let numbers = |holds: &dyn Fn(VarId) -> bool| {
            source.vars.iter().filter(|&&var| holds(var)).filter_map(|&var| Some(column_of(var)?.1)).collect()
        };
        let insert = if let (Body::Insert(insert), true) = (&query.body, source.target) { Some(insert) } else { None };
        let has_keys = |var: VarId| match insert {
            Some(insert) => has_one_value(tokens, insert, table, var - source.vars[0]),
            None => graph.has_one_value(var),
        };
        let is_given = |name: &String| table.column_index(name).is_some_and(|column| has_keys(source.vars[column]));
        let joins = source.vars.iter().filter(|&&var| graph.vars[var].used).flat_map(|&var| {
            let others = graph.neighbours(var).into_iter().filter(move |&other| graph.vars[other].source != id);
            others
                .filter_map(move |other| column_of(var).zip(column_of(other)))
                .map(|((_, own), (table, theirs))| (own, table, theirs))
        });
        Self {
            single_valued: numbers(&has_keys),
            finds_row: insert.is_none()
                && table.uniques.iter().any(|unique| !unique.columns.is_empty() && unique.columns.iter().all(is_given)),
            compared: numbers(&|var| graph.has_values(var, true) && !graph.has_values(var, false)),
            grouped: numbers(&|var| graph.blocks[source.block].grouped.contains(&var)),
            joins: joins.collect(),
            inserts: insert.is_some(),
            writes: source.target,
        }
    }
}

/// Whether all inserted rows have the same value in the column. Only the first statement of each shape is examined.
fn has_one_value(tokens: Tokens, insert: &Insert, table: &Table, column: usize) -> bool {
    let Some(Body::Values(values)) = insert.source.as_ref().map(|query| &query.body) else {
        return insert.source.is_none();
    };
    let at = if insert.columns.is_empty() {
        Some(column)
    } else {
        insert.columns.iter().position(|name| *name == table.columns[column].name)
    };
    let cell =
        |&row| tokens.parts(row).nth(at?).filter(|&cell| !tokens.is_default(cell)).map(|cell| tokens.source(cell));
    values.rows.len() == 1
        || values
            .rows
            .first()
            .and_then(cell)
            .is_some_and(|first| values.rows.iter().all(|row| cell(row) == Some(first)))
}
