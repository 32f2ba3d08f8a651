//! Finds a statement's calls of code that only reads and needs other shards. `exec/replay` puts a stub in the place of each.

use super::delegation::groups_used;
use super::graph::{SourceId, SourceKind};
use super::names::Names;
use super::statement::BoundStatement;
use super::stubs::{is_repeatable, is_repeatable_call};
use crate::catalog::{Catalog, CodeEffects, RelationKind, Table};
use crate::sql::calls::argument_value;
use crate::sql::tree::{Call, Expr, ExprKind, Name, Query, Relation, Span};
use crate::sql::{QueryPart, Tokens, lex, scan};

/// The built-in functions whose first argument is a query that they run. Schema `pgweave` has a twin of each.
const QUERY_RUNNERS: [&str; 2] = ["ts_stat", "query_to_xml"];

pub struct RemoteCall<'q> {
    pub call: &'q Call,
    /// The arguments that are not constants.
    pub operands: Vec<Span>,
    /// The item of `FROM` that the call is.
    pub from_item: Option<&'q Relation>,
}

impl RemoteCall<'_> {
    pub fn is_repeatable(&self, catalog: &Catalog) -> bool {
        has_stub_form(catalog, &self.call.name)
    }

    /// The argument that is the text of a query, if the function is a built-in that runs one.
    pub fn query_argument(&self, catalog: &Catalog, tokens: Tokens) -> Option<Span> {
        let first = self.call.args.first().filter(|&&span| argument_value(tokens, span) == span);
        first.copied().filter(|_| catalog.effects_of_name(&self.call.name).dynamic)
    }
}

fn has_stub_form(catalog: &Catalog, name: &Name) -> bool {
    let is_built_in = catalog.functions(name).all(|function| function.schema == "pg_catalog");
    match catalog.effects_of_name(name).dynamic {
        true => is_built_in && QUERY_RUNNERS.contains(&name.name.as_str()),
        false => !catalog.functions(name).any(|each| each.aggregate) && is_repeatable_call(catalog, name),
    }
}

/// How a statement's calls that need other shards can be made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallStubs {
    /// Some call cannot be replaced by a stub.
    Impossible,
    /// The calls could as well be made before the statement, since it has no rows of its own.
    Optional,
    Needed,
}

/// Whether a shard that has a row cannot run code with these effects for it.
fn is_remote(catalog: &Catalog, code: &CodeEffects) -> bool {
    !groups_used(catalog, code).is_empty() || code.reaches_stubs
}

/// In the order of the text. With `has_local`, those that need the home shard count too.
pub fn remote_calls<'q>(names: Names, tokens: Tokens, statement: &'q Query, has_local: bool) -> Vec<RemoteCall<'q>> {
    let (mut nodes, mut functions) = (Vec::<&Expr>::new(), Vec::new());
    statement.walk(&mut |query| {
        query.each_part(|part| match part {
            QueryPart::Function(function) => functions.push(function),
            QueryPart::Expr(expr) => nodes.extend(expr.nodes()),
            QueryPart::Query(_) => {}
        })
    });
    let remote = |node: &'q Expr| {
        let ExprKind::Call(call) = &node.kind else { return None };
        let effects = names.catalog.effects_of_call(&call.name);
        let varies = |each: &Expr| matches!(each.kind, ExprKind::Column(_) | ExprKind::Call(_) | ExprKind::Subquery(_));
        let is_operand =
            |span: &Span| node.operands.iter().any(|each| span.contains(each.span) && each.nodes().any(varies));
        let is_item =
            |function: &&Relation| matches!(function, Relation::Function { call, .. } if call.span == node.span);
        (is_remote(names.catalog, &effects) || has_local && names.reads_local(&effects)).then(|| RemoteCall {
            call,
            operands: call.args.iter().map(|&span| argument_value(tokens, span)).filter(is_operand).collect(),
            from_item: functions.iter().copied().find(is_item),
        })
    };
    let mut calls = Vec::from_iter(nodes.into_iter().filter_map(remote));
    calls.sort_by_key(|each| each.call.span.start);
    calls
}

/// A view that the statement names and that makes such a call, itself or through other views.
pub fn view_with_remote_calls(names: Names, bound: &BoundStatement) -> Option<SourceId> {
    bound.graph.sources.iter().position(|source| {
        let SourceKind::View(view, _) = &source.kind else { return false };
        source.mention.is_some() && !calls_of_view(names.catalog, view).is_empty()
    })
}

/// The statement must have been bound, so that its views do not nest without end.
fn calls_of_view(catalog: &Catalog, view: &Table) -> Vec<Name> {
    let (text, mut list) = (view.definition.as_deref().unwrap_or_default(), Vec::new());
    lex(text, &mut list);
    let found = scan(Tokens { text, list: &list });
    let inner = found.reads.iter().filter_map(|name| catalog.resolve(name, &[]));
    let inner = inner.filter(|each| each.kind == RelationKind::View && each.oid != view.oid);
    let own = found
        .calls
        .iter()
        .filter(|name| !catalog.is_lifted_function(name) && is_remote(catalog, &catalog.effects_of_call(name)))
        .cloned();
    own.chain(inner.flat_map(|each| calls_of_view(catalog, each))).collect()
}

pub fn call_stubs(names: Names, tokens: Tokens, bound: &BoundStatement) -> CallStubs {
    let (catalog, sources) = (names.catalog, &bound.graph.sources);
    let calls = remote_calls(names, tokens, &bound.query, bound.changes_distributed_rows());
    let views = sources.iter().filter_map(|source| match &source.kind {
        SourceKind::View(view, _) if source.mention.is_some() => Some((source, view)),
        _ => None,
    });
    let in_views =
        views.flat_map(|(source, view)| calls_of_view(catalog, view).into_iter().map(move |name| (source, name)));
    let in_views = Vec::from_iter(in_views);
    let mut called = calls.iter().map(|each| &each.call.name).chain(in_views.iter().map(|(_, name)| name)).peekable();
    let mut unnamed = catalog.row_calls(tokens).into_iter().chain(catalog.implicit_calls(tokens));
    if called.peek().is_none()
        || !called.all(|name| has_stub_form(catalog, name))
        || calls.iter().flat_map(|each| &each.operands).any(|&span| !is_repeatable(catalog, tokens.source(span)))
        || in_views.iter().any(|(source, _)| source.target)
        || unnamed.any(|(at, name)| {
            is_remote(catalog, &catalog.effects_of_call(&name))
                && calls.iter().all(|it| it.call.name.name != name.name || !it.call.span.contains(Span::at(at)))
        })
    {
        return CallStubs::Impossible;
    }
    let has_tables =
        sources.iter().any(|source| !matches!(source.kind, SourceKind::Function { .. } | SourceKind::Subquery));
    let uses_row = |span: &Span| bound.graph.references.iter().any(|each| span.contains(each.span));
    let has_aggregates = bound.graph.blocks.iter().any(|block| block.aggregates);
    let runs_query = calls.iter().any(|each| each.query_argument(catalog, tokens).is_some());
    match has_tables
        || runs_query
        || calls.iter().flat_map(|each| &each.operands).any(|span| has_aggregates || uses_row(span))
    {
        true => CallStubs::Needed,
        false => CallStubs::Optional,
    }
}
