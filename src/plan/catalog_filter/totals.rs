//! Makes the sizes and statistics in a query describe the cluster.

use crate::bind::{ColumnGraph, Reference, Source, SourceKind};
use crate::catalog::{Table, Totals};
use crate::sql::calls::is_existence_test;
use crate::sql::tree::Span;
use crate::sql::{Tokens, lex, quote_literal, quote_name};

const VIEW_ALIAS: &str = "pgweave_view";

/// The catalog or system view that the source reads, if it has figures to add up, and its column with the OID.
fn totals_in(source: &Source) -> Option<(Totals, &'static str)> {
    let SourceKind::Unknown(name) = &source.kind else { return None };
    Totals::in_relation(&name.name).filter(|_| name.schema.as_deref().is_none_or(|schema| schema == "pg_catalog"))
}

/// If the source's rows must be replaced as a whole, a call that gives `row` with the totals in place of its figures.
pub(super) fn row_with_totals(tokens: Tokens, graph: &ColumnGraph, id: usize, row: &str) -> Option<String> {
    let (totals, oid) = totals_in(&graph.sources[id])?;
    let own = || graph.references.iter().filter(|each| each.source.is_none_or(|source| source == id));
    let is_needed = match totals {
        // A subquery has no system columns and no primary key.
        Totals::Estimates => {
            is_read_whole(tokens, graph, id)
                && own().all(|each| each.system_column.is_none())
                && !graph.blocks[graph.sources[id].block].aggregates
        }
        _ => {
            let is_figure = |each: &Reference| tokens.name(each.span.end - 1).is_some_and(|it| totals.is_figure(&it));
            is_read_whole(tokens, graph, id) || own().any(is_figure)
        }
    };
    is_needed.then(|| format!("pg_catalog.jsonb_populate_record({row}.*, pgweave.{}({row}.{oid}))", totals.name()))
}

fn is_read_whole(tokens: Tokens, graph: &ColumnGraph, id: usize) -> bool {
    let source = &graph.sources[id];
    let block = &graph.blocks[source.block];
    // Beside a `t.*`, a plain `*` is next to a comma.
    let is_plain_star = |at: usize| {
        let (before, after) = (tokens.token(at.saturating_sub(1)), tokens.token(at + 1));
        tokens.token(at) == "*" && before != "." && (before == "," || after == ",")
    };
    let has_plain_star = block.has_unknown_columns
        && !is_existence_test(tokens, block.span)
        && (!graph.references.iter().any(|each| each.star && each.block == source.block)
            || (block.span.start..block.span.end).any(is_plain_star));
    // The binder cannot rule out that a lone name is one of the catalog's columns, so it leaves its source open.
    let is_row = |each: &Reference| match each.star {
        true => each.source == Some(id),
        false => {
            each.span.len() == 1 && each.var.is_none() && tokens.name(each.span.start).as_ref() == Some(&source.name)
        }
    };
    has_plain_star || graph.references.iter().any(is_row)
}

/// Puts a call in the place of each `reltuples` and the like. That leaves `pg_class` itself in the query.
pub(super) fn total_estimates(tokens: Tokens, graph: &ColumnGraph) -> Vec<(Span, String)> {
    let replace = |each: &Reference| {
        let (start, name) = (each.span.start, tokens.name(each.span.end - 1).filter(|_| !each.star)?);
        if each.var.is_some() || !Totals::Estimates.is_figure(&name) {
            return None;
        }
        let source = each.source.map(|id| &graph.sources[id]).or_else(|| pg_class_in_scope(graph, each, &name))?;
        let is_replaced = start > 1 && tokens.name(start - 2).as_ref() == Some(&name) && tokens.token(start - 1) == "(";
        let row = quote_name(&source.name);
        (!is_replaced && is_pg_class(source) && source.mention.is_some_and(|mention| !mention.is_altered))
            .then(|| (each.span, format!("pgweave.{name}({row}.{name}, {row}.oid)")))
    };
    graph.references.iter().filter_map(replace).collect()
}

fn is_pg_class(source: &Source) -> bool {
    matches!(totals_in(source), Some((Totals::Estimates, _)))
}

/// The relation that an unqualified `column` of `pg_class` belongs to, unless a nearer subquery may have the column.
fn pg_class_in_scope<'g>(graph: &'g ColumnGraph, reference: &Reference, column: &str) -> Option<&'g Source> {
    let may_have = |source: &Source| {
        source.vars.iter().any(|&var| graph.vars[var].name == column)
            || source.has_unknown_columns && matches!(source.kind, SourceKind::Subquery | SourceKind::Cte(_))
    };
    let blocks = std::iter::successors(Some(reference.block), |&block| graph.blocks[block].parent);
    for block in blocks.filter(|_| reference.span.len() == 1) {
        let mut sources = graph.blocks[block].sources.iter().map(|&id| &graph.sources[id]);
        if let Some(found) = sources.clone().find(|source| is_pg_class(source)) {
            return Some(found);
        }
        if sources.any(may_have) {
            break;
        }
    }
    None
}

/// Puts the definitions of the views that show sizes or statistics in their place, since a shard would expand them with
/// the built-in functions. A definition then has the caller's rights, so a view with row security stays.
pub(super) fn expand_views(graph: &ColumnGraph) -> Vec<(Span, String)> {
    let expand = |(id, source): (usize, &Source)| {
        let (SourceKind::View(view, inner), Some(mention)) = (&source.kind, source.mention) else { return None };
        let within = || graph.sources_within(*inner).filter_map(|source| graph.sources[source].relation());
        if source.target || !within().chain([view]).any(|it| shows_totals(it)) || within().any(|it| it.row_security) {
            return None;
        }
        // The caller needs no privilege on a view that only another view reads.
        let is_inner = graph
            .sources
            .iter()
            .any(|outer| outer.name == VIEW_ALIAS && outer.span.is_some_and(|span| span.contains(mention.span)));
        let check = (!is_inner).then(|| format!("WHERE pgweave.check_readable({})", quote_literal(&view.sql_name())));
        let columns = Vec::from_iter(source.vars.iter().map(|&var| quote_name(&graph.vars[var].name))).join(", ");
        let sql = format!(
            "{}(SELECT * FROM ({}) {VIEW_ALIAS} ({columns}) {}) {}",
            if mention.whole_query { "SELECT * FROM " } else { "" },
            view.definition.as_deref()?,
            check.unwrap_or_default(),
            quote_name(&source.name)
        );
        Some(without_schemas(graph, id).chain([(mention.span, sql)]))
    };
    graph.sources.iter().enumerate().filter_map(expand).flatten().collect()
}

/// Drops the schema from the references to a relation that becomes a subquery.
pub(super) fn without_schemas(graph: &ColumnGraph, id: usize) -> impl Iterator<Item = (Span, String)> {
    let qualified = graph.references.iter().filter(move |each| each.qualified && each.source == Some(id));
    qualified.map(|each| (Span::new(each.span.start, each.span.end - 3), String::new()))
}

fn shows_totals(view: &Table) -> bool {
    let (text, mut list) = (view.definition.as_deref().unwrap_or_default(), Vec::new());
    lex(text, &mut list);
    Totals::are_named_in(Tokens { text, list: &list })
}
