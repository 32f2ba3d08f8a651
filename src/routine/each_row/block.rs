//! Finds the one query of a statement that makes the calls, and checks that the queries around it read all of its rows.

use super::evaluate::{RowCalls, cannot_call};
use crate::error::Result;
use crate::sql::QueryPart;
use crate::sql::tree::{Body, Cte, Expr, FromItem, Insert, Query, Relation, Span};
use crate::statement::StatementCtx;

pub struct CallingBlock<'q> {
    pub query: &'q Query,
    /// The statement, if it is an `INSERT`, and whether `query` is its source.
    pub insert: Option<(&'q Insert, bool)>,
    /// A `WITH` clause around `query`, which only `query` uses.
    pub with: Option<Span>,
}

pub fn calling_block<'q>(ctx: &StatementCtx<'_>, of: &RowCalls, statement: &'q Query) -> Result<CallingBlock<'q>> {
    let mut block = CallingBlock { query: statement, insert: None, with: None };
    let mut cte = None;
    loop {
        let (outer, mut has_calls, mut reads) = (block.query, false, false);
        outer.each_part(|part| {
            if let QueryPart::Expr(expr) = part {
                has_calls |= of.is_in(expr.span);
                reads |= expr.has_subquery() || of.effects(ctx, expr.span).tables().next().is_some();
            }
        });
        if has_calls || is_last_joined(of, outer) {
            return match block.with.is_some() && outer.with.is_some() {
                true => Err(cannot_call("between two WITH clauses")),
                false => Ok(block),
            };
        }
        // A query in `WITH` is reached through the queries that read it.
        let has_all = |inner: &Query| of.calls.iter().all(|&call| inner.span.contains(call));
        if let Some(with) = outer.with.as_ref().filter(|with| with.ctes.iter().any(|cte| has_all(&cte.query))) {
            cte = if let ([only], false) = (&with.ctes[..], with.recursive) { Some(only) } else { None };
        }
        let inner = sole_source(outer, cte).filter(|inner| cte.is_some() || has_all(inner));
        cte = cte.filter(|cte| !inner.is_some_and(|inner| std::ptr::eq(inner, &cte.query)));
        block.query = inner.ok_or_else(|| cannot_call("of a subquery that may not be read to its end"))?;
        if reads {
            return Err(cannot_call("of a subquery, and the statement reads other tables"));
        }
        if let Some(with) = outer.with.as_ref().filter(|with| !of.is_in(with.span))
            && block.with.replace(with.span).is_some()
        {
            return Err(cannot_call("between two WITH clauses"));
        }
        block.insert = match &outer.body {
            Body::Insert(insert) if std::ptr::eq(outer, statement) => Some((&**insert, true)),
            Body::Insert(_) => return Err(cannot_call("of a write inside WITH")),
            _ => block.insert.map(|(insert, _)| (insert, false)),
        };
    }
}

/// Whether the calls are in the last of several relations of `FROM`.
fn is_last_joined(of: &RowCalls, query: &Query) -> bool {
    let Body::Select(select) = &query.body else { return false };
    let last = match &select.from[..] {
        [.., last] if !last.joins.is_empty() => last.joins.last().map(|join| &join.relation),
        [_, .., last] => Some(&last.first),
        _ => None,
    };
    last.and_then(Relation::span).is_some_and(|span| of.is_in(span))
}

/// The query whose rows `outer` reads, each once, without looking at any other relation.
fn sole_source<'q>(outer: &'q Query, cte: Option<&'q Cte>) -> Option<&'q Query> {
    let select = match &outer.body {
        Body::Insert(insert) => return insert.source.as_ref(),
        Body::Select(select) if select.having.is_none() && outer.limit.is_none() => select,
        _ => return None,
    };
    // Postgres moves a condition into a subquery, but not into a `WITH` query that is volatile.
    let stays_outside = |condition: &Expr| cte.is_some() && condition.columns().next().is_some();
    match &select.from[..] {
        _ if !select.filter.iter().flat_map(Expr::conjuncts).all(stays_outside) => None,
        [FromItem { joins, .. }] if !joins.is_empty() => None,
        [FromItem { first: Relation::Subquery { query, .. }, .. }] if query.with.is_none() || cte.is_none() => {
            Some(query)
        }
        [FromItem { first: Relation::Table(table), .. }] if table.name.schema.is_none() => {
            cte.filter(|cte| cte.name == table.name.name).map(|cte| &cte.query)
        }
        _ => None,
    }
}
