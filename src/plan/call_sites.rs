//! Finds the calls in a query that the proxy must make itself, because their code needs several shards.

use crate::bind::{Names, groups_used};
use crate::catalog::{Catalog, CodeEffects};
use crate::sql::plpgsql::mentions;
use crate::sql::tree::{Alias, Body, Call, Expr, ExprKind, Item, Query, Relation, Span};
use crate::sql::{QueryPart, Tokens};

pub struct CallSite<'q> {
    pub call: &'q Call,
    /// Of the function and its arguments.
    pub effects: CodeEffects,
    /// If the call is an item of `FROM`, its alias.
    pub from_item: Option<Option<&'q Alias>>,
    /// Postgres would make the call whenever it runs the statement.
    pub is_certain: bool,
}

/// The outermost such calls, in the order of the text. The error says why one cannot be made apart from its statement.
pub fn call_sites<'q>(names: Names, tokens: Tokens, statement: &'q Query) -> Result<Vec<CallSite<'q>>, &'static str> {
    let (mut found, mut functions) = (Vec::new(), Vec::new());
    statement.walk(&mut |query| {
        query.each_part(|part| match part {
            QueryPart::Function(function) => functions.push(function),
            QueryPart::Expr(expr) => found.extend(expr.nodes().filter_map(|node| Some((node, as_call(node)?)))),
            QueryPart::Query(_) => {}
        })
    });
    found.retain(|(_, call)| spans_shards(names, &names.catalog.effects_of_call(&call.name)));
    found.sort_by_key(|(_, call)| call.span.start);
    found.dedup_by(|inner, outer| outer.1.span.contains(inner.1.span));
    if found.is_empty() {
        return Err("a view, an operator or a cast calls code that uses distributed tables");
    }
    let site = |(node, call): (&'q Expr, &'q Call)| {
        let from_item = functions.iter().find_map(|function| match function {
            Relation::Function { call: own, alias, .. } if own.span == node.span => Some(alias.as_ref()),
            _ => None,
        });
        let is_in_item = |function: &&Relation| matches!(function, Relation::Function { call: own, .. } if own.span.contains(node.span));
        let is_alone = bare_items(statement).any(|item| item.nodes().any(|each| std::ptr::eq(each, node)));
        let varies = |each: &Expr| match &each.kind {
            ExprKind::Column(_) => true,
            ExprKind::Subquery(_) => !is_alone,
            ExprKind::Call(call) => call.over.is_some() || names.is_aggregate(call),
            _ => false,
        };
        let effects = names.catalog.effects_of_text(&format!("SELECT {}", tokens.source(call.span)));
        if node.nodes().any(varies) || from_item.is_none() && functions.iter().any(is_in_item) {
            return Err("a function is called with the values of each row");
        }
        let is_once = from_item.is_some() || is_alone && !bare_items(statement).any(|item| repeats(item, node));
        if effects.volatile && !is_once {
            return Err("a VOLATILE function is called for each row");
        }
        let is_certain = match from_item {
            Some(_) => is_only_relation(statement, node),
            None => bare_items(statement).any(|item| always_evaluates(tokens, item, node)),
        };
        Ok(CallSite { call, effects, from_item, is_certain })
    };
    found.into_iter().map(site).collect()
}

/// Whether code with these effects cannot simply run on the shard that evaluates its call.
pub fn spans_shards(names: Names, code: &CodeEffects) -> bool {
    code.ddl
        || code.fires_triggers
        || code.reaches_stubs
        || !groups_used(names.catalog, code).is_empty()
        || may_hide_ddl(names.catalog, code)
}

/// Whether the code's dynamic SQL may be DDL, which must reach every shard even while no table is distributed.
pub(super) fn may_hide_ddl(catalog: &Catalog, code: &CodeEffects) -> bool {
    code.may_execute_ddl && catalog.shards().len() > 1
}

fn as_call(node: &Expr) -> Option<&Call> {
    if let ExprKind::Call(call) = &node.kind { Some(call) } else { None }
}

/// The items of a `SELECT` that has nothing but its select list.
fn bare_items(statement: &Query) -> impl Iterator<Item = &Expr> {
    let items = match &statement.body {
        Body::Select(select) if select.items_span.end == statement.span.end && statement.with.is_none() => {
            &select.items[..]
        }
        _ => &[],
    };
    items.iter().filter_map(Item::expr)
}

fn is_only_relation(statement: &Query, node: &Expr) -> bool {
    let Body::Select(select) = &statement.body else { return false };
    let is_plain = select.filter.is_none() && select.having.is_none() && statement.limit.is_none();
    matches!(&select.from[..], [only] if is_plain && only.joins.is_empty()
        && matches!(&only.first, Relation::Function { call, .. } if std::ptr::eq(call, node)))
}

/// Whether Postgres copies `node`, and so may evaluate it more than once.
fn repeats(item: &Expr, node: &Expr) -> bool {
    let copies = |each: &&Expr| matches!(each.kind, ExprKind::AllFields | ExprKind::Between | ExprKind::In(_));
    item.nodes().filter(copies).any(|each| each.span.contains(node.span))
}

fn always_evaluates(tokens: Tokens, item: &Expr, node: &Expr) -> bool {
    let is_eager = |each: &Expr| {
        matches!(
            each.kind,
            ExprKind::Op | ExprKind::Compare(_) | ExprKind::Cast(_) | ExprKind::Field(_) | ExprKind::Not
        )
    };
    let mut above = item.nodes().filter(|each| each.span.contains(node.span) && !std::ptr::eq(*each, node));
    // The planner drops the other operands of a strict operator that is given NULL.
    let beside = || [Span::new(item.span.start, node.span.start), Span::new(node.span.end, item.span.end)];
    item.span.contains(node.span) && above.all(is_eager) && !beside().iter().any(|&span| mentions(tokens, span, "null"))
}
