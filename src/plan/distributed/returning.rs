//! Turns a write into a CTE, whose rows the statement then selects. That serves a `RETURNING` that calls a function of the
//! home shard, such as `pg_notify`, and a write that must run before other CTEs.

use std::collections::BTreeSet;

use super::planner::{Planned, Planner, Stop, decline};
use crate::sql::quote_name;
use crate::sql::tree::{Body, Expr, Item, Query, Span, With};

const WRITTEN: &str = "pgweave_written";

/// Stops with the new text, if the statement is such a write of a distributed table.
pub(super) fn split_returning(planner: &Planner, query: &Query) -> Planned<()> {
    let (graph, tokens, names) = (planner.graph, planner.tokens, planner.names);
    let is_target = |&source: &usize| graph.sources[source].target && graph.sources[source].is_distributed();
    let (Some(target), Some((_, returning))) =
        (graph.blocks[0].sources.iter().copied().find(is_target), query.body.returning())
    else {
        return Ok(());
    };
    let mut calls = returning.items.iter().filter_map(Item::expr).flat_map(Expr::calls);
    if !calls.any(|call| names.needs_home(&names.catalog.effects_of_call(&call.name))) {
        return Ok(());
    }
    let (found, own) = (&graph.sources[target], graph.references.iter().filter(|it| returning.span.contains(it.span)));
    let (alias, mut columns) = (quote_name(&found.name), BTreeSet::new());
    let mut has_all = returning.items.iter().any(|item| matches!(item, Item::Star { .. }));
    for each in own.filter(|each| each.source.is_none_or(|source| graph.sources[source].block == 0)) {
        match each.var {
            _ if each.source != Some(target) || each.qualified || each.system_column.is_some() => {
                return decline("its RETURNING needs the home shard, and more than the columns of its target");
            }
            Some(var) => drop(columns.insert(format!("{alias}.{}", quote_name(&graph.vars[var].name)))),
            None => has_all = true,
        }
    }
    if has_all && graph.blocks[0].sources.len() > 1 {
        return decline("its RETURNING needs the home shard, and whole rows of a join");
    }
    let returned = match Vec::from_iter(columns).join(", ") {
        _ if has_all => format!("{alias}.*"),
        list if list.is_empty() => "true".into(),
        list => list,
    };
    let with = query.with.as_ref().map_or("WITH".into(), |with| format!("{},", tokens.source(with.span)));
    let write = tokens.source(Span::new(query.body_span.start, returning.span.start));
    let items = tokens.source(Span::new(returning.span.start + 1, returning.span.end));
    // A whole row keeps the table's type.
    let rows = match (found.whole_row, found.table()) {
        (true, Some(table)) => {
            format!("pg_catalog.unnest(ARRAY(SELECT ROW(each.*)::{} FROM {WRITTEN} each))", table.sql_name())
        }
        _ => WRITTEN.into(),
    };
    Err(Stop::Split(
        format!("{with} {WRITTEN} AS ({write} RETURNING {returned}) SELECT {items} FROM {rows} {alias}"),
        verb_of(&query.body),
    ))
}

/// Stops with a text in which the statement's own write is the last CTE.
pub(super) fn body_as_cte(planner: &Planner, query: &Query, with: &With) -> Stop {
    if matches!(query.body, Body::Merge(_)) {
        return Stop::Decline("its MERGE must run before a CTE that writes".into());
    }
    let (with, write) = (planner.tokens.source(with.span), planner.tokens.source(query.body_span));
    let text = match query.body.returning() {
        None => format!("{with}, {WRITTEN} AS ({write} RETURNING true) SELECT FROM {WRITTEN}"),
        Some(_) => format!("{with}, {WRITTEN} AS ({write}) SELECT * FROM {WRITTEN}"),
    };
    Stop::Split(text, verb_of(&query.body))
}

fn verb_of(body: &Body) -> &'static str {
    match body {
        Body::Insert(_) => "INSERT 0",
        Body::Update(_) => "UPDATE",
        Body::Delete(_) => "DELETE",
        Body::Merge(_) => "MERGE",
        _ => "SELECT",
    }
}
