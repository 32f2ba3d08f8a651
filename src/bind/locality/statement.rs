//! Checks one SQL statement of stored code.

use std::collections::BTreeSet;

use super::keys::is_on_shard;
use super::proof::{Claim, Proven, Prover, Site, Unproven, arguments_of, ensure};
use super::scope::VariableScope;
use super::tracer::Tracer;
use super::value::Traced;
use super::variables::with_parameters;
use super::writes::check_write;
use crate::bind::graph::{SourceId, SourceKind};
use crate::bind::names::Names;
use crate::bind::statement::{BoundStatement, bind};
use crate::catalog::{Catalog, CodeEffects, Placement, Table};
use crate::sql::command::Command;
use crate::sql::tree::{Body, Expr, ExprKind, Name, Query, Span};
use crate::sql::{Bounds, QueryPart, Tokens, check_bounds, classify, lex, oid_alias_casts, parse_expression, scan};

const BOUNDS: Bounds = Bounds { depth: 200, operators: 100_000 };
/// The most ways in which the unqualified names of one statement may resolve.
const MOST_PATHS: usize = 64;

/// The values of a statement's outputs, by name. `None` if they are not known.
pub(super) type TracedOutputs = Option<Vec<(String, Traced)>>;

/// Checks a boolean expression, which with `row` may use the columns of one row that is on the shard.
pub(super) fn check_condition(proof: &mut Prover, scope: &VariableScope, text: &str, row: Option<&Table>) -> Proven {
    let mut list = Vec::new();
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    let Some(condition) = check_bounds(tokens, BOUNDS).ok().and_then(|()| parse_expression(tokens).ok()) else {
        return proof.by_names(tokens);
    };
    let from = row.map_or(String::new(), |table| format!("FROM {}", table.sql_name()));
    // Under AND and OR, it matters only whether an operand is true. So each can be bound as a whole WHERE clause.
    let mut pending = vec![&condition];
    while let Some(next) = pending.pop() {
        if matches!(next.kind, ExprKind::And | ExprKind::Or) {
            pending.extend(&next.operands);
        } else {
            check_statement(proof, scope, &format!("SELECT {from} WHERE {}", tokens.source(next.span)), row)?;
        }
    }
    Ok(())
}

/// With `row`, the statement is `SELECT FROM row WHERE ...`, for one row that is on the shard.
pub(super) fn check_statement(
    proof: &mut Prover,
    scope: &VariableScope,
    sql: &str,
    row: Option<&Table>,
) -> Proven<TracedOutputs> {
    let mut list = Vec::new();
    lex(sql, &mut list);
    let tokens = Tokens { text: sql, list: &list };
    match classify(tokens) {
        Command::Query if check_bounds(tokens, BOUNDS).is_ok() => {}
        Command::Call { .. } => {
            let select = format!("SELECT {}", tokens.source(Span::new(1, list.len())));
            return check_statement(proof, scope, &select, None).map(|_| None);
        }
        command => {
            let is_local = matches!(command, Command::Query | Command::Set { .. } | Command::Empty);
            // Only the proxy can empty the copies of a reference table.
            let is_copied = |name| proof.catalog.candidates(name).any(|table| table.placement == Placement::Reference);
            let writes = scan(tokens).writes;
            ensure(!matches!(command, Command::Truncate { .. }) || !writes.iter().any(is_copied))?;
            ensure(is_local || proof.site == Site::Home)?;
            return proof.by_names(tokens).map(|()| None);
        }
    }
    let paths = match &proof.search_path {
        Some(path) => Some(vec![path.clone()]),
        None => search_paths(proof.catalog, tokens),
    };
    let Some(paths) = paths else { return proof.by_names(tokens).map(|()| None) };
    let mut outputs = Vec::new();
    for path in &paths {
        proof.step()?;
        outputs.push(check_under(proof, scope, tokens, path, row.is_some())?);
    }
    outputs.dedup();
    Ok(outputs.pop().filter(|_| outputs.is_empty()).flatten())
}

fn check_under(
    proof: &mut Prover,
    scope: &VariableScope,
    tokens: Tokens,
    search_path: &[String],
    has_row: bool,
) -> Proven<TracedOutputs> {
    let catalog = proof.catalog;
    let bytewise = catalog.snapshot.schema.bytewise;
    let names = Names {
        catalog,
        search_path,
        temporary: &[],
        overloads: &[],
        role: "",
        readable: &[],
        bytewise,
        bounds: BOUNDS,
    };
    let Ok(bound) = bind(names, tokens) else { return proof.by_names(tokens).map(|()| None) };
    let CodeEffects { settings, unsupported, session, .. } = catalog.own_effects(tokens);
    proof.allow(&CodeEffects { settings, unsupported, home: session, ..CodeEffects::default() })?;
    proof.implicit_calls(tokens)?;
    // OIDs differ between shards.
    let is_number =
        |(_, next): &(usize, Option<String>)| next.as_ref().is_some_and(|it| it == "oid" || it.starts_with("int"));
    ensure(proof.site == Site::Home || !oid_alias_casts(tokens).iter().any(is_number))?;
    let row = has_row.then_some(0);
    let Some((text, values)) = with_parameters(scope, tokens, &bound)? else {
        return check_bound(proof, Tracer { tokens, graph: &bound.graph, parameters: Some(&[]), row }, &bound);
    };
    let mut list = Vec::new();
    lex(&text, &mut list);
    let restated = Tokens { text: &text, list: &list };
    match bind(names, restated) {
        Ok(bound) => {
            check_bound(proof, Tracer { tokens: restated, graph: &bound.graph, parameters: Some(&values), row }, &bound)
        }
        Err(_) => proof.by_names(tokens).map(|()| None),
    }
}

fn check_bound(proof: &mut Prover, tracer: Tracer, bound: &BoundStatement) -> Proven<TracedOutputs> {
    let (graph, mut queries) = (&bound.graph, Vec::new());
    bound.query.walk(&mut |query| queries.push(query));
    ensure(!queries.iter().any(|query| matches!(&query.body, Body::Select(select) if select.into.is_some())))?;
    let mut distributed = Vec::new();
    for (id, source) in graph.sources.iter().enumerate().filter(|&(id, _)| Some(id) != tracer.row) {
        let write = || queries.iter().find(|query| tracer.block_of(query) == Some(source.block)).ok_or(Unproven);
        match &source.kind {
            SourceKind::Table(table) => {
                let events = if source.target { check_write(proof, tracer, write()?, table)? } else { 0 };
                if source.is_distributed() && proof.site != Site::Home {
                    ensure(source.system_columns.iter().all(|&name| name == "ctid"))?;
                    proof.use_rows(table, events);
                    distributed.extend((!source.is_inserted).then_some(id));
                } else {
                    // Sessions must all lock the same copy of a reference row.
                    ensure(proof.site == Site::Home || source.lock.is_none() && source.system_columns.is_empty())?;
                    proof.use_whole(table, events)?;
                }
            }
            SourceKind::View(view, _) if source.target => proof.use_whole(view, u16::MAX)?,
            SourceKind::Unknown(_) => ensure(proof.site == Site::Home)?,
            _ => {}
        }
    }
    check_keys(proof, tracer, distributed)?;
    check_calls(proof, tracer, bound)?;
    Ok(tracer.outputs(&bound.query))
}

/// Each of `sources` must be limited to keys of the shard, or be joined within a shard to a relation that is.
fn check_keys(proof: &mut Prover, tracer: Tracer, mut sources: Vec<SourceId>) -> Proven {
    let (graph, mut limited) = (tracer.graph, Vec::from_iter(tracer.row));
    sources.retain(|&id| {
        let source = &graph.sources[id];
        let lists = |index: usize| tracer.lists(source.vars[index]);
        let is_limited = source.table().is_some_and(|table| is_on_shard(proof, table, &lists, false));
        limited.extend(is_limited.then_some(id));
        !is_limited
    });
    let is_joined = |id: SourceId, limited: &[SourceId]| limited.iter().any(|&other| graph.is_colocated(id, other));
    while let Some(at) = sources.iter().position(|&id| is_joined(id, &limited)) {
        limited.push(sources.swap_remove(at));
    }
    ensure(sources.is_empty())
}

/// Checks the functions that the statement calls by name, and all that its views call.
pub(super) fn check_calls(proof: &mut Prover, tracer: Tracer, bound: &BoundStatement) -> Proven {
    let mut exprs = Vec::new();
    bound.query.walk(&mut |query: &Query| {
        query.each_part(|part| exprs.extend(if let QueryPart::Expr(expr) = part { Some(expr) } else { None }));
    });
    for node in exprs.into_iter().flat_map(Expr::nodes) {
        match &node.kind {
            ExprKind::Call(call) => {
                proof.call(&call.name, Some(&arguments_of(tracer.tokens, &call.args, |span| tracer.value_at(span))))?
            }
            // `(x).f` may mean `f(x)`.
            ExprKind::Field(name) => {
                let name = Name { schema: None, name: name.clone() };
                proof.catalog.functions(&name).for_each(|function| proof.claim(Claim::Call(function, Vec::new())));
            }
            _ => {}
        }
    }
    for source in &bound.graph.sources {
        let SourceKind::View(view, _) = &source.kind else { continue };
        let (text, mut list) = (view.definition.as_deref().unwrap_or_default(), Vec::new());
        lex(text, &mut list);
        let tokens = Tokens { text, list: &list };
        proof.implicit_calls(tokens)?;
        scan(tokens).calls.iter().try_for_each(|name| proof.call(name, None))?;
    }
    Ok(())
}

/// A search path for each way in which the statement's unqualified relations can resolve. `None` if they are too many.
fn search_paths(catalog: &Catalog, tokens: Tokens) -> Option<Vec<Vec<String>>> {
    let scan = scan(tokens);
    let names = scan.reads.iter().chain(&scan.writes).filter(|name| name.schema.is_none());
    let schemas = names.map(|name| BTreeSet::from_iter(catalog.candidates(name).map(|table| &table.schema)));
    let (mut pending, mut paths) = (vec![(Vec::new(), Vec::from_iter(schemas))], Vec::new());
    while let Some((mut path, mut open)) = pending.pop() {
        if open.iter().all(|schemas| schemas.len() < 2) {
            path.extend(open.into_iter().flatten().cloned());
            paths.push(path);
            continue;
        }
        open.retain(|schemas| !schemas.is_empty());
        for &next in BTreeSet::from_iter(open.iter().flatten()) {
            let rest = open.iter().filter(|schemas| !schemas.contains(next)).cloned().collect();
            pending.push(([&path[..], std::slice::from_ref(next)].concat(), rest));
            (pending.len() + paths.len() <= MOST_PATHS).then_some(())?;
        }
    }
    Some(paths)
}
