//! Turns a locking query into a statement of its own, in which one plain `SELECT` has all the tables that it locks.

use std::collections::{BTreeSet, HashMap};

use super::fetch::expand_view;
use super::planner::{PlanDraft, Planned, Planner, Stop, decline};
use super::recursive::materialize;
use crate::bind::{BindError, BlockId, BoundStatement, SourceId, SourceKind, bind};
use crate::sql::calls::is_sole_argument;
use crate::sql::tree::{Body, FromItem, Query, Relation, Span};
use crate::sql::{Tokens, lex, quote_name};
use crate::wire::Description;

/// Runs `work` with a planner for another text.
pub(super) fn with_text<T>(
    outer: &Planner,
    text: &str,
    description: &Description,
    work: impl FnOnce(&mut Planner) -> Planned<T>,
) -> Planned<T> {
    let mut list = Vec::new();
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    let BoundStatement { query, graph, calls, .. } = bind(outer.names, tokens).map_err(|error| match error {
        BindError::Unreadable(reason) => Stop::Decline(reason),
        BindError::Refused(error) => Stop::Fail(error),
    })?;
    let mut by_span = HashMap::new();
    query.walk(&mut |query| _ = by_span.insert(query.span, query));
    let queries = graph.blocks.iter().map(|block| by_span.get(&block.span).copied().filter(|_| block.view.is_none()));
    let (queries, draft) = (queries.collect(), PlanDraft::default());
    work(&mut Planner { tokens, description, graph: &graph, calls: &calls, queries, draft, ..*outer })
}

/// The block's text, with the outer CTEs that it uses.
pub(super) fn standalone_sql(planner: &mut Planner, block: BlockId) -> Planned<String> {
    let (graph, query) = (planner.graph, planner.query(block)?);
    if planner.live_blocks(block).any(|inner| graph.blocks[inner].writes) {
        return decline("it cannot run by itself");
    }
    let (mut used, mut pending) = (BTreeSet::new(), vec![block]);
    while let Some(user) = pending.pop() {
        for source in Vec::from_iter(planner.live_sources(user)) {
            let SourceKind::Cte(body) = graph.sources[source].kind else { continue };
            if body != block && graph.is_within(body, block) || !used.insert(body) {
                continue;
            }
            if graph.blocks[body].writes || graph.is_within(block, body) || graph.blocks[body].outermost < body {
                return decline("a CTE that it uses cannot run by itself");
            }
            // Postgres computes a CTE once, however many queries read it. A window can number its rows anew each time.
            let is_unsteady = |id: BlockId| {
                let block = &graph.blocks[id];
                block.volatile || !block.aggregates && !block.recursive && block.partitions.iter().any(Vec::is_empty)
            };
            if graph.blocks[body].consumers.len() > 1 && planner.live_blocks(body).any(is_unsteady) {
                materialize(planner, body)?;
            }
            pending.push(body);
        }
    }
    let (mut ctes, mut names, mut is_recursive) = (Vec::new(), BTreeSet::new(), false);
    let owners = BTreeSet::from_iter(used.iter().filter_map(|&body| graph.blocks[body].parent));
    for owner in owners.into_iter().filter(|&owner| !used.iter().any(|&body| graph.is_within(owner, body))) {
        let Some(with) = &planner.query(owner)?.with else { continue };
        for cte in with.ctes.iter().filter(|cte| planner.block_of(&cte.query).is_some_and(|id| used.contains(&id))) {
            if !cte.added_columns.is_empty() || !names.insert(&cte.name) {
                return decline("a CTE that it uses cannot run by itself");
            }
            let columns = Vec::from_iter(cte.columns.iter().map(|name| quote_name(name))).join(", ");
            let columns = if columns.is_empty() { columns } else { format!(" ({columns})") };
            ctes.push(format!("{}{columns} AS ({})", quote_name(&cte.name), planner.render(cte.query.span)));
            is_recursive |= with.recursive;
        }
    }
    if ctes.is_empty() {
        return Ok(planner.render(query.span));
    }
    let mut rest = query.span;
    if let Some(with) = &query.with {
        ctes.push(planner.render(Span::new(with.span.start + 1 + usize::from(with.recursive), with.span.end)));
        (rest.start, is_recursive) = (with.span.end, is_recursive || with.recursive);
    }
    Ok(format!("WITH {}{} {}", if is_recursive { "RECURSIVE " } else { "" }, ctes.join(", "), planner.render(rest)))
}

/// The same statement in a simpler form, if it has one. In the end it is a plain `SELECT` in which each locked table and
/// each column has a name, and no view is locked that can be expanded.
pub(super) fn simplified_sql(planner: &Planner) -> Planned<Option<String>> {
    let (query, tokens) = (planner.query(0)?, planner.tokens);
    match &query.body {
        Body::Table(table) => {
            return Ok(Some(
                tokens.edited(&[(query.body_span, format!("SELECT * FROM {}", tokens.source(table.span)))]),
            ));
        }
        Body::SetOperation(branches) if branches.len() == 1 => {
            return unwrapped_sql(planner, query, &branches[0]).map(Some);
        }
        _ => {}
    }
    let mut aliased = None;
    query.walk(&mut |query| {
        if let Body::Select(select) = &query.body {
            aliased = aliased.or(select.from.iter().find_map(aliased_join));
        }
    });
    if let Some(open) = aliased {
        return Ok(Some(tokens.edited(&[(Span::new(open, open + 1), "LATERAL (SELECT * FROM".into())])));
    }
    for source in (0..planner.graph.sources.len()).filter(|&source| planner.graph.sources[source].lock.is_some()) {
        if let Some(sql) = with_unique_names(planner, source).or_else(|| with_rows_spelled(planner, source)) {
            return Ok(Some(sql));
        }
        if may_expand(planner, source)? {
            return match expand_view(planner, source) {
                Stop::Rewrite(text, _) => Ok(Some(text)),
                other => Err(other),
            };
        }
    }
    Ok(None)
}

/// The opening parenthesis of a join whose alias hides its tables.
fn aliased_join(item: &FromItem) -> Option<usize> {
    [&item.first].into_iter().chain(item.joins.iter().map(|join| &join.relation)).find_map(|relation| match relation {
        Relation::Nested { alias: Some(_), open, .. } => *open,
        Relation::Nested { item, .. } => aliased_join(item),
        _ => None,
    })
}

/// Renames a subquery's columns that repeat an earlier one's name. Only a star can use them.
fn with_unique_names(planner: &Planner, source: SourceId) -> Option<String> {
    let (graph, found, mut seen) = (planner.graph, &planner.graph.sources[source], BTreeSet::new());
    let (query, span) = (planner.queries[graph.inner_block(source)?]?, found.span?);
    let own = found.vars.iter().map(|&var| &graph.vars[var].name).enumerate();
    let names = Vec::from_iter(own.map(|(index, name)| match seen.insert(name) {
        true => quote_name(name),
        false => format!("pgweave_column_{source}_{index}"),
    }));
    let alias = if found.name.is_empty() { format!("pgweave_part_{source}") } else { quote_name(&found.name) };
    let lateral = if graph.blocks[graph.inner_block(source)?].outermost <= found.block { "LATERAL " } else { "" };
    let sql = format!("{lateral}({}) {alias} ({})", planner.tokens.source(query.span), names.join(", "));
    (seen.len() < names.len() && !found.has_unknown_columns && !found.whole_row)
        .then(|| planner.tokens.edited(&[(span, sql)]))
}

/// Puts a locked relation's whole rows together from its columns, since it may get hidden columns.
fn with_rows_spelled(planner: &Planner, source: SourceId) -> Option<String> {
    let (graph, tokens, found) = (planner.graph, planner.tokens, &planner.graph.sources[source]);
    let name = Some(quote_name(&found.name)).filter(|_| found.whole_row && graph.sources.len() > 1)?;
    let columns = Vec::from_iter(found.vars.iter().map(|&var| format!("{name}.{}", quote_name(&graph.vars[var].name))))
        .join(", ");
    let row = match &found.kind {
        SourceKind::Table(table) | SourceKind::View(table, _) => format!("(ROW({columns})::{})", table.sql_name()),
        _ if found.has_unknown_columns => return None,
        _ => format!("(SELECT pgweave_row AS {name} FROM (SELECT {columns}) pgweave_row)"),
    };
    let is_row = |span: &Span| span.len() == 1 || tokens.token(span.end - 1) == "*" && is_sole_argument(tokens, *span);
    let whole = graph.references.iter().filter(|each| each.source == Some(source) && each.var.is_none());
    let spans =
        BTreeSet::from_iter(whole.filter(|each| each.system_column.is_none()).map(|each| each.span).filter(is_row));
    (!spans.is_empty()).then(|| tokens.edited(&Vec::from_iter(spans.into_iter().map(|span| (span, row.clone())))))
}

/// Postgres gives the clauses after `(query)` to the query itself.
fn unwrapped_sql(planner: &Planner, outer: &Query, inner: &Query) -> Planned<String> {
    let (both, tokens) = ([inner, outer], planner.tokens);
    let with = both.iter().find_map(|query| query.with.as_ref()).map_or("", |with| tokens.source(with.span));
    let order = Vec::from_iter(both.iter().flat_map(|query| &query.order_by).map(|item| tokens.source(item.span)));
    let order = if order.is_empty() { String::new() } else { format!(" ORDER BY {}", order.join(", ")) };
    let counts = String::from_iter(both.map(|query| planner.limit_sql(query)));
    let locking = both.iter().filter_map(|query| query.locking.as_ref()).map(|locking| tokens.source(locking.span));
    Ok(format!("{with} {}{order}{counts} {}", tokens.source(inner.body_span), Vec::from_iter(locking).join(" ")))
}

/// Whether the source is a view, and the role would lock the same rows through the view's definition.
pub(super) fn may_expand(planner: &Planner, source: SourceId) -> Planned<bool> {
    let (graph, found) = (planner.graph, &planner.graph.sources[source]);
    let SourceKind::View(view, inner) = &found.kind else { return Ok(false) };
    if found.mention.is_none() || found.whole_row || found.target {
        return Ok(false);
    }
    if view.owner == planner.names.role || view.security_invoker {
        return Ok(true);
    }
    let mut tables = graph.sources_within(*inner).filter_map(|source| graph.sources[source].table());
    if view.security_barrier || tables.any(|table| table.row_security) {
        return Ok(false);
    }
    let clause = if found.lock.is_some() { " FOR KEY SHARE" } else { "" };
    planner.is_permitted(format!("SELECT FROM ({}) query{clause}", view.definition.as_deref().unwrap_or_default()))
}
