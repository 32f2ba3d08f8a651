//! Puts a view's definition in the place of its name.

use super::graph::{ColumnGraph, SourceId, SourceKind};
use super::names::Names;
use crate::catalog::{RelationKind, Table};
use crate::error::{Result, SqlError};
use crate::sql::tree::Span;
use crate::sql::{Tokens, quote_name};

/// The statement's new text. `None` unless `source` is a view that the statement itself names.
///
/// That is exact only if the caller sees the rows that the owner sees, and the caller's privileges are still to be checked.
pub fn with_view_expanded(
    names: Names,
    tokens: Tokens,
    graph: &ColumnGraph,
    source: SourceId,
) -> Option<Result<String>> {
    let found = &graph.sources[source];
    let (SourceKind::View(view, inner), Some(_)) = (&found.kind, found.mention) else { return None };
    let mut tables = graph.sources_within(*inner).filter_map(|source| graph.sources[source].table());
    if lends_rights(view, names.role) && (view.security_barrier || tables.any(|it| it.row_security)) {
        let reason = format!("view \"{}\" combines rows across shards under its owner's row security", view.name);
        let hint = "Query it as its owner, limit it to one key, or set security_invoker on it.";
        return Some(Err(SqlError::refusal(reason, hint)));
    }
    let columns: Vec<String> = found.vars.iter().map(|&var| quote_name(&graph.vars[var].name)).collect();
    Some(Ok(with_view_replaced(tokens, graph, source, view.definition.as_deref().unwrap_or_default(), &columns)))
}

/// Whether the relation is a view whose tables are read with another role's rights than `role`'s.
pub fn lends_rights(relation: &Table, role: &str) -> bool {
    relation.kind == RelationKind::View && relation.owner != role && !relation.security_invoker
}

/// The statement with `query` in the place of a view that it names. `columns` are the names of the query's outputs, as SQL.
pub fn with_view_replaced(
    tokens: Tokens,
    graph: &ColumnGraph,
    source: SourceId,
    query: &str,
    columns: &[String],
) -> String {
    let found = &graph.sources[source];
    let Some((view, mention)) = found.relation().zip(found.mention) else { return tokens.source(tokens.all()).into() };
    // A whole row has the view's own type, whatever its columns are called here.
    let rows = match found.whole_row {
        true => format!("pg_catalog.unnest(ARRAY(SELECT ROW(query.*)::{} FROM ({query}) query))", view.sql_name()),
        false => format!("({query})"),
    };
    let names = if columns.is_empty() { String::new() } else { format!(" ({})", columns.join(", ")) };
    let select = if mention.whole_query { "SELECT * FROM" } else { "" };
    let mut edits = vec![(mention.span, format!("{select} {rows} {}{names}", quote_name(&found.name)))];
    let with_schema = graph.references.iter().filter(|each| each.qualified && each.source == Some(source));
    edits
        .extend(with_schema.map(|each| (each.span, tokens.source(Span::new(each.span.end - 3, each.span.end)).into())));
    edits.sort_by_key(|(at, _)| *at);
    tokens.edited(&edits)
}
