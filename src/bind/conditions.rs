//! Adds edges, key lists and range limits to the column graph from the conditions of `WHERE` and `ON`.
//!
//! A condition limits only the relations whose rows it can remove: `ON` of a left join limits its right side alone.
//! Equality is never true of NULL, so it also limits a relation that an outer join further in may have padded.

use std::collections::BTreeMap;

use super::graph::{BlockId, ColumnGraph, ScanFilter, SourceId, VarId};
use super::key_filter::{KeyList, RangeLimit, Term};
use super::resolver::Resolver;
use super::settings::SettingEquality;
use crate::error::Result;
use crate::sql::Tokens;
use crate::sql::search::literals;
use crate::sql::tree::{Call, Comparison, Constants, Expr, ExprKind, Span};

/// The most range limits that are kept for one column.
const MOST_LIMITS: usize = 8;
/// A long `IN` list of rows is read once for each field.
const MOST_ROW_FIELDS: usize = 128;

/// `limited` lists the relations whose rows the condition can remove.
pub(super) fn bind_condition(
    resolver: &mut Resolver,
    tokens: Tokens,
    block: BlockId,
    condition: Option<&Expr>,
    limited: &[SourceId],
) -> Result<()> {
    for conjunct in condition.into_iter().flat_map(Expr::conjuncts) {
        let subqueries = resolver.expressions(tokens, block, [conjunct])?;
        add_edges(resolver, conjunct, limited, &subqueries);
        for (var, terms) in key_terms(resolver, tokens, conjunct) {
            let var = &mut resolver.graph.vars[var];
            if limited.contains(&var.source) && var.family.is_some() {
                var.key_lists.push(KeyList { terms: terms.into(), stored: false });
            }
        }
        if let Some(equality) = SettingEquality::of(resolver.names.catalog, tokens, conjunct)
            && let Some(var) = resolver.var(equality.column).map(|var| &mut resolver.graph.vars[var])
            && let Some(term) = var.family.filter(|_| limited.contains(&var.source)).and_then(|it| equality.term(it))
        {
            var.key_lists.push(KeyList { terms: [term].into(), stored: false });
            resolver.fixed.extend(literals(tokens, conjunct.span).filter(|_| resolver.view.is_none()));
        }
        for (column, comparison, value) in comparisons(conjunct) {
            let Some(var) = var_of(resolver, column) else { continue };
            let found = &resolver.graph.vars[var];
            if limited.contains(&found.source) && found.limits.len() < MOST_LIMITS {
                let term = term_of(resolver, tokens, value, false);
                let span =
                    (resolver.view.is_none() && is_same_everywhere(resolver, conjunct, value)).then_some(value.span);
                resolver.graph.vars[var].limits.push(RangeLimit { comparison, term, span });
            }
        }
        let sole = sole_source(resolver, conjunct).filter(|source| limited.contains(source) && resolver.view.is_none());
        if let Some(source) = sole.map(|source| &mut resolver.graph.sources[source]).filter(|source| !source.nullable) {
            source.filters.push(ScanFilter { span: conjunct.span, equated_call: equated_call(conjunct) });
        }
    }
    Ok(())
}

/// Adds an edge toward each of two equal columns whose relation is limited.
pub(super) fn equate(graph: &mut ColumnGraph, a: VarId, b: VarId, limited: &[SourceId]) {
    for (from, to) in [(a, b), (b, a)] {
        if limited.contains(&graph.vars[to].source) {
            graph.add_edge(from, to);
        }
    }
}

fn add_edges(resolver: &mut Resolver, conjunct: &Expr, limited: &[SourceId], subqueries: &[BlockId]) {
    for (a, b) in equalities(conjunct) {
        if let Some((a, b)) = var_of(resolver, a).zip(var_of(resolver, b)) {
            equate(&mut resolver.graph, a, b, limited);
        }
    }
    // A job queue finds its rows by `key = (SELECT key ... FOR UPDATE)` or `(a, b) IN (SELECT a, b ... FOR UPDATE)`.
    if let (ExprKind::InSubquery | ExprKind::Compare(Comparison::Equal), [left, right], &[inner]) =
        (&conjunct.kind, &conjunct.operands[..], subqueries)
        && right.as_subquery().is_some()
        && resolver.graph.blocks[inner].locks
        && !resolver.graph.blocks[inner].has_unknown_columns
    {
        let outputs = resolver.graph.blocks[inner].outputs.clone();
        for (column, output) in left.as_row().unwrap_or(std::slice::from_ref(left)).iter().zip(outputs) {
            let var = var_of(resolver, column).filter(|&var| limited.contains(&resolver.graph.vars[var].source));
            output.var.zip(var).into_iter().for_each(|(inner, var)| resolver.graph.add_edge(inner, var));
        }
    }
    // With a column on the left, the conjunct has only one subquery.
    if let (ExprKind::InSubquery, [column, _], &[inner]) = (&conjunct.kind, &conjunct.operands[..], subqueries)
        && let Some(var) = var_of(resolver, column)
    {
        let graph = &mut resolver.graph;
        let Some(output) =
            graph.blocks[inner].outputs.first().filter(|_| !graph.blocks[inner].has_unknown_columns).cloned()
        else {
            return;
        };
        output.limits.iter().for_each(|&inner| graph.add_edge(var, inner));
        if let Some(inner) = output.var.filter(|_| limited.contains(&graph.vars[var].source)) {
            graph.add_edge(inner, var);
        }
    }
}

/// The pairs that are equal wherever the condition holds: the sides of `=`, or the fields of two equal rows.
fn equalities(condition: &Expr) -> Vec<(&Expr, &Expr)> {
    let Some((left, right)) = condition.as_equality() else { return Vec::new() };
    match left.as_row().zip(right.as_row()) {
        Some((left, right)) if left.len() == right.len() => left.iter().zip(right).collect(),
        _ => vec![(left, right)],
    }
}

/// The constants that the condition limits each column to.
fn key_terms(resolver: &Resolver, tokens: Tokens, condition: &Expr) -> BTreeMap<VarId, Vec<Term>> {
    let one =
        |column, value, is_array| Some((var_of(resolver, column)?, vec![term_of(resolver, tokens, value, is_array)?]));
    let list = |column, values: &Constants| {
        Some((var_of(resolver, column)?, Term::list(tokens, values, resolver.view.is_some())?))
    };
    let of_operand = |operand| key_terms(resolver, tokens, operand);
    match (&condition.kind, &condition.operands[..]) {
        (ExprKind::And, all) => all.iter().flat_map(of_operand).collect(),
        (ExprKind::Or, any) => {
            let in_both = |mut all: BTreeMap<VarId, Vec<Term>>, mut next: BTreeMap<VarId, Vec<Term>>| {
                all.retain(|var, terms| next.remove(var).map(|more| terms.extend(more)).is_some());
                all
            };
            any.iter().map(of_operand).reduce(in_both).unwrap_or_default()
        }
        (ExprKind::In(values), [left, ..]) => match left.as_row() {
            None => list(left, &values.elements).into_iter().collect(),
            Some(fields) if values.row_width == Some(fields.len()) && fields.len() <= MOST_ROW_FIELDS => {
                let of_field = |(field, column)| list(column, &Constants::new(values.elements.span, Some(field)));
                fields.iter().enumerate().filter_map(of_field).collect()
            }
            Some(_) => BTreeMap::new(),
        },
        (ExprKind::InArray, [column, array]) => one(column, array, true).into_iter().collect(),
        _ => equalities(condition)
            .into_iter()
            .filter_map(|(a, b)| one(a, b, false).or_else(|| one(b, a, false)))
            .collect(),
    }
}

/// What the condition compares columns with, apart from the equalities that give edges and key lists.
fn comparisons(condition: &Expr) -> Vec<(&Expr, Comparison, &Expr)> {
    let is_simple = |side: &Expr| matches!(side.kind, ExprKind::Column(_) | ExprKind::Const(_));
    let (left, comparison, right) = match (&condition.kind, &condition.operands[..]) {
        (ExprKind::Between, [value, low, high]) => {
            return vec![(value, Comparison::AtLeast, low), (value, Comparison::AtMost, high)];
        }
        (&ExprKind::Compare(comparison), [left, right]) => match (left.as_row().zip(right.as_row()), comparison) {
            (None, Comparison::Equal) if is_simple(left) && is_simple(right) => return Vec::new(),
            (None, _) => (left, comparison, right),
            // Of two rows, only the first fields say anything by themselves, and those may be equal.
            (Some(([left, ..], [right, ..])), Comparison::Below | Comparison::AtMost) => {
                (left, Comparison::AtMost, right)
            }
            (Some(([left, ..], [right, ..])), Comparison::Above | Comparison::AtLeast) => {
                (left, Comparison::AtLeast, right)
            }
            (Some(_), _) => return Vec::new(),
        },
        _ => return Vec::new(),
    };
    vec![if left.as_column().is_some() { (left, comparison, right) } else { (right, comparison.commuted(), left) }]
}

/// Whether `value` is the same for every row and on every shard.
fn is_same_everywhere(resolver: &Resolver, conjunct: &Expr, value: &Expr) -> bool {
    let catalog = resolver.names.catalog;
    let is_built_in = |call: &Call| {
        let effects = catalog.effects_of_call(&call.name);
        catalog.functions(&call.name).next().is_none() && !effects.home && !effects.dynamic
    };
    !conjunct.has_subquery() && value.columns().next().is_none() && value.calls().all(is_built_in)
}

/// The one relation that a condition can be tested on, on any shard and any number of times.
fn sole_source(resolver: &Resolver, conjunct: &Expr) -> Option<SourceId> {
    let is_portable = conjunct.calls().all(|call| {
        let effects = resolver.names.catalog.effects_of_call(&call.name);
        !effects.volatile && !effects.home && !effects.dynamic && effects.reads.is_empty()
    });
    let mut sources = conjunct.columns().map(|column| {
        // An alias on a join can rename a column.
        let var = &resolver.graph.vars[resolver.var(column)?];
        let named = column.parts.iter().nth_back(1).is_none_or(|name| *name == resolver.graph.sources[var.source].name);
        (named && column.parts.last() == Some(&var.name)).then_some(var.source)
    });
    let first = sources.next()??;
    (is_portable && !conjunct.has_subquery() && sources.all(|source| source == Some(first))).then_some(first)
}

fn equated_call(conjunct: &Expr) -> Option<(Span, Constants)> {
    let (left, values) = match (&conjunct.kind, &conjunct.operands[..]) {
        (ExprKind::Compare(Comparison::Equal), [left, right]) => (left, Constants::new(right.span, None)),
        (ExprKind::In(list), [left, ..]) => (left, list.elements.clone()),
        _ => return None,
    };
    matches!(&left.kind, ExprKind::Call(call) if call.name.schema.is_none()).then_some((left.span, values))
}

fn var_of(resolver: &Resolver, expr: &Expr) -> Option<VarId> {
    resolver.var(expr.as_column()?)
}

fn term_of(resolver: &Resolver, tokens: Tokens, expr: &Expr, is_array: bool) -> Option<Term> {
    Term::new(expr.as_constant()?, is_array, resolver.view.map(|_| tokens))
}
