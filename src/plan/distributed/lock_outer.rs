//! Finds the outer rows of a correlated locking query, which then runs once for each.

use super::planner::{Planned, Planner, decline};
use crate::bind::{BlockId, Reference};
use crate::sql::calls::{is_always_joined, start_of_join};
use crate::sql::tree::{Body, Expr, FromItem, Span};

pub(super) struct OuterQuery {
    /// The block whose columns the query uses.
    pub block: BlockId,
    /// The references to those columns.
    pub references: Vec<Span>,
    /// The block's own `WITH`, and its `FROM` and `WHERE` as far as they come before the query.
    pub with: String,
    pub source: String,
    /// Each row of the query gives the block a row.
    pub keeps_all: bool,
}

pub(super) fn find_outer_query(planner: &Planner, inner: BlockId) -> Planned<OuterQuery> {
    let (graph, tokens, span) = (planner.graph, planner.tokens, planner.graph.blocks[inner].span);
    let block = graph.blocks[inner].outermost;
    let query = planner.query(block)?;
    // A name that is in doubt, and that no relation of the subquery can have, is the outer query's.
    let is_plain =
        graph.sources_within(inner).all(|id| !graph.sources[id].has_unknown_columns && !graph.sources[id].nullable);
    let owner = |each: &Reference| match each.source {
        Some(source) => Some(graph.sources[source].block),
        None => (is_plain && span.contains(each.span)).then_some(block),
    };
    let own = graph.references.iter().filter(|each| span.contains(each.span));
    let own = Vec::from_iter(own.filter(|each| owner(each).is_some_and(|owner| owner < inner)));
    if own.is_empty() || own.iter().any(|each| owner(each) != Some(block)) || graph.blocks[block].outermost < block {
        return decline("it uses the columns of several outer queries");
    }
    let (from, target): (&[FromItem], _) = match &query.body {
        Body::Select(select) => (&select.from, None),
        Body::Update(update) => (&update.from, Some(update.table.span)),
        Body::Delete(delete) => (&delete.using, Some(delete.table.span)),
        _ => return decline("its outer rows are not known"),
    };
    let filter = query.body.filter();
    let relations =
        from.iter().flat_map(|item| [&item.first].into_iter().chain(item.joins.iter().map(|join| &join.relation)));
    let lateral = relations.filter_map(|relation| relation.span()).find(|relation| relation.contains(span));
    let end_of_from = match (&query.body, filter) {
        (_, Some(filter)) => filter.span.start - 1,
        (Body::Select(select), _) => select.source_span.end,
        (body, _) => body.returning().map_or(query.span.end, |(_, returning)| returning.span.start),
    };
    let before = match (&query.body, from.first().and_then(|item| item.first.span()), lateral) {
        (Body::Select(select), _, None) => Span::new(select.source_span.start + 1, end_of_from),
        (_, Some(first), Some(lateral)) if first != lateral => {
            Span::new(first.start, start_of_join(tokens, lateral.start))
        }
        (_, _, None) if from.is_empty() => target.unwrap_or_default(),
        _ => return decline("its outer rows are not known"),
    };
    let has_locks = |span: Span| {
        planner.live_blocks(block).skip(1).any(|id| graph.blocks[id].locks && span.contains(graph.blocks[id].span))
    };
    let is_known = |each: &Reference| {
        let position = each.source.filter(|_| owner(each) == Some(block)).map(|source| &graph.sources[source]);
        lateral.is_none()
            || position.map_or(each.source.is_some(), |source| source.span.is_some_and(|span| before.contains(span)))
    };
    let applies = |conjunct: &&Expr| {
        !has_locks(conjunct.span)
            && graph.references.iter().filter(|each| conjunct.span.contains(each.span)).all(is_known)
    };
    let conjuncts = filter.map_or(&[][..], Expr::conjuncts);
    let conditions =
        Vec::from_iter(conjuncts.iter().filter(applies).map(|each| format!("({})", planner.render(each.span))));
    if has_locks(before)
        || planner.live_blocks(block).any(|id| graph.blocks[id].volatile && before.contains(graph.blocks[id].span))
    {
        return decline("its outer rows cannot be read twice");
    }
    let condition = if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) };
    let is_last =
        |lateral: Span| is_always_joined(tokens, lateral, end_of_from) && graph.blocks[inner].parent == Some(block);
    Ok(OuterQuery {
        block,
        references: own.iter().map(|each| each.span).collect(),
        with: query.with.as_ref().map_or(String::new(), |with| planner.render(with.span) + " "),
        source: format!("FROM {}{condition}", planner.render(before)),
        keeps_all: lateral.is_some_and(is_last) && conditions.len() == conjuncts.len(),
    })
}

/// Whether each shard can lock for its own outer rows, as one Postgres would.
pub(super) fn can_lock_in_place(planner: &Planner, block: BlockId) -> bool {
    let (graph, outer) = (planner.graph, planner.graph.blocks[block].outermost);
    let drivers = || graph.blocks[outer].sources.iter().copied();
    let mut locked = planner.live_sources(block).filter(|&source| graph.sources[source].is_locked_table());
    !graph.blocks[outer].limited && locked.all(|source| drivers().any(|driver| graph.is_colocated(source, driver)))
}
