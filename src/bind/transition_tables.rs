//! Lets a trigger's statements read its transition tables, whose rows the proxy has.

use std::borrow::Cow;

use super::graph::SourceKind;
use super::names::Names;
use super::statement::bind;
use crate::sql::tree::Span;
use crate::sql::{Tokens, lex, quote_name};

/// `arrays` has each table's name, and SQL for the array of its rows.
pub fn with_arrays_as_tables<'a>(names: Names, sql: &'a str, arrays: &[(&str, String)]) -> Cow<'a, str> {
    if arrays.is_empty() {
        return sql.into();
    }
    let mut list = Vec::new();
    lex(sql, &mut list);
    let tokens = Tokens { text: sql, list: &list };
    let Ok(bound) = bind(names, tokens) else { return sql.into() };
    let mut edits = Vec::new();
    for source in bound.graph.sources.iter().filter(|each| !each.target && !matches!(each.kind, SourceKind::Cte(_))) {
        let Some(mention) = source.mention.filter(|_| bound.graph.blocks[source.block].view.is_none()) else {
            continue;
        };
        let start = mention.span.start + usize::from(mention.whole_query);
        let Some((name, end)) = tokens.qualified_name(start).filter(|(name, _)| name.schema.is_none()) else {
            continue;
        };
        let Some((_, rows)) = arrays.iter().find(|(table, _)| *table == name.name) else { continue };
        let select = if mention.whole_query { "SELECT * FROM " } else { "" };
        let alias = if end == mention.span.end { quote_name(&name.name) } else { String::new() };
        edits.push((Span::new(mention.span.start, end), format!("{select}pg_catalog.unnest({rows}) {alias}")));
    }
    edits.sort();
    tokens.edited(&edits).into()
}
