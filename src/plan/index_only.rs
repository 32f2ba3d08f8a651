//! Index-only scans: a read that a global index can answer alone is rewritten to read the index table.

use std::sync::Arc;

use crate::bind::{BoundStatement, Names};
use crate::catalog::{GlobalIndex, Table};
use crate::sql::tree::{Body, Item, Span};
use crate::sql::{Tokens, quote_name};
use crate::wire::Column;

const ALIAS: &str = "pgweave_entries";

pub struct IndexOnlyScan {
    pub index: Arc<GlobalIndex>,
    pub table: Arc<Table>,
    /// In the order of the text.
    edits: Vec<(Span, String)>,
}

impl IndexOnlyScan {
    pub(super) fn find(names: Names, bound: &BoundStatement) -> Option<Self> {
        let (query, graph) = (&bound.query, &bound.graph);
        let (Body::Select(select), [source], [block]) = (&query.body, &graph.sources[..], &graph.blocks[..]) else {
            return None;
        };
        let is_only = source.mention?.only;
        let table = source.table().filter(|table| {
            table.distribution().is_some()
                && table.parent.is_none()
                && table.heirs.is_empty()
                && !table.row_security
                && !is_only
        })?;
        let is_plain = !block.locks
            && !block.volatile
            && !block.home
            && !source.whole_row
            && source.system_columns.is_empty()
            && graph.references.iter().all(|reference| reference.var.is_some() && !reference.qualified)
            && select.items.iter().all(|item| matches!(item, Item::Expr { .. }))
            && select.into.is_none()
            && bound.calls.effects.tables().next().is_none();
        // Postgres lets a query select any column when it groups by the primary key. An index table does not have that
        // key.
        let is_grouped =
            |name: &String| table.column_index(name).is_some_and(|column| block.grouped.contains(&source.vars[column]));
        if !is_plain || table.primary_key().is_some_and(|key| key.iter().all(is_grouped)) {
            return None;
        }
        let covers = |index: &&Arc<GlobalIndex>| {
            let mut used = (0..table.columns.len()).filter(|&column| graph.vars[source.vars[column]].used);
            let distribution = index.distribution();
            let is_ranged = distribution.group.order.is_some();
            // A row with a NULL key has no index entry, but such a condition is false of that row anyway.
            let is_limited = |field: usize| {
                index.fields[field].column.is_some_and(|column| graph.has_values(source.vars[column], is_ranged))
            };
            index.ready
                && index.local_index.predicate.is_none()
                && names.readable.contains(&index.id)
                && used.all(|column| index.field_of(column).is_some() && !table.columns[column].is_domain)
                && distribution.key.iter().take(if is_ranged { 1 } else { usize::MAX }).all(|key| is_limited(key.index))
        };
        let index = names.catalog.indexes_covering(table).find(covers)?;
        let name = |field: usize| {
            let column = index.fields[field].column.filter(|&column| index.field_of(column) == Some(field));
            column
                .map_or_else(|| format!("pgweave_{field}"), |column| quote_name(&graph.vars[source.vars[column]].name))
        };
        let columns = Vec::from_iter((0..index.fields.len()).map(name)).join(", ");
        let qualifiers = graph.references.iter().filter(|reference| reference.span.len() > 1);
        let mut edits =
            Vec::from_iter(qualifiers.map(|each| (Span::new(each.span.start, each.span.start + 1), ALIAS.into())));
        edits.push((source.mention?.span, format!("{} {ALIAS} ({columns})", index.index_table.sql_name())));
        edits.sort();
        edits.dedup();
        Some(Self { index: index.clone(), table: table.clone(), edits })
    }

    /// Relabels the index table's columns in a row description as those of the indexed table.
    pub fn relabel(&self, columns: &[Column]) -> Vec<Column> {
        let mut columns = columns.to_vec();
        for column in columns.iter_mut().filter(|column| column.table != 0) {
            let field = self.index.fields.get((column.number as usize).wrapping_sub(1));
            if let Some(own) = field.and_then(|field| self.table.columns.get(field.column?)) {
                (column.table, column.number, column.typmod) = (self.table.oid, own.number as _, own.base_typmod);
            }
        }
        columns
    }

    pub fn rewrite(&self, tokens: Tokens) -> String {
        tokens.edited(&self.edits)
    }
}
