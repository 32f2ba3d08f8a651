//! Puts a view's definition in the place of its name.

use super::graph::{ColumnGraph, SourceId, SourceKind};
use super::names::Names;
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
    let (SourceKind::View(view, inner), Some(mention)) = (&found.kind, found.mention) else { return None };
    let mut tables = graph.sources_within(*inner).filter_map(|source| graph.sources[source].table());
    if view.owner != names.role && !view.security_invoker && (view.security_barrier || tables.any(|it| it.row_security))
    {
        let reason = format!("view \"{}\" combines rows across shards under its owner's row security", view.name);
        let hint = "Query it as its owner, limit it to one key, or set security_invoker on it.";
        return Some(Err(SqlError::refusal(reason, hint)));
    }
    let columns: Vec<String> = found.vars.iter().map(|&var| quote_name(&graph.vars[var].name)).collect();
    let definition = view.definition.as_deref().unwrap_or_default();
    // A whole row has the view's own type, whatever its columns are called here.
    let rows = match found.whole_row {
        true => {
            format!("pg_catalog.unnest(ARRAY(SELECT ROW(query.*)::{} FROM ({definition}) query))", view.sql_name())
        }
        false => format!("({definition})"),
    };
    let relation = format!("{rows} {} ({})", quote_name(&found.name), columns.join(", "));
    let (before, after) = (Span::new(0, mention.span.start), Span::new(mention.span.end, tokens.list.len()));
    let select = if mention.whole_query { "SELECT * FROM" } else { "" };
    Some(Ok(format!("{} {select} {relation} {}", tokens.source(before), tokens.source(after))))
}
