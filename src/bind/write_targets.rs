//! The relations that a statement writes, as their triggers see them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::defaults::columns_in;
use super::graph::SourceKind;
use super::statement::BoundStatement;
use crate::catalog::{RelationKind, Table, Trigger};
use crate::sql::tree::{Arbiter, Body, Item, MergeAction, OnConflict, Query, Span, TableName};
use crate::sql::{Tokens, quote_name};
use crate::wire::Oid;

pub struct WriteTarget {
    pub table: Arc<Table>,
    /// [`Trigger::INSERT`] and the like, in the order in which their `BEFORE STATEMENT` triggers fire.
    pub operations: Vec<u16>,
    /// The columns in the `SET` lists.
    pub assigned: Vec<String>,
    /// The write is the statement itself and not one of its CTEs, so its rows count in the command tag.
    pub is_counted: bool,
    /// The tables that the whole statement reads under its snapshot.
    pub statement_reads: BTreeSet<Oid>,
    /// For writing one row in the statement's place. The error says why that cannot be done.
    pub clauses: Result<RowClauses, &'static str>,
}

/// The parts of a write's text that also apply to a write of one of its rows.
#[derive(Default)]
pub struct RowClauses {
    /// The table with its alias.
    pub table: String,
    /// What the other clauses call the table.
    pub alias: String,
    pub on_conflict: String,
    /// For `ON CONFLICT DO UPDATE`, the columns of the conflict target.
    pub arbiter: Vec<String>,
    /// The items after `RETURNING`.
    pub returning: Option<String>,
    /// The tables that the subqueries of these clauses read.
    pub reads: BTreeSet<Oid>,
    /// The write is an `UPDATE` without `WHERE` and `RETURNING`.
    pub is_unfiltered: bool,
}

impl WriteTarget {
    /// The target of a `COPY`, a `TRUNCATE` or a cascade.
    pub fn plain(table: &Arc<Table>, operation: u16) -> Self {
        let clauses = RowClauses { table: table.sql_name(), alias: quote_name(&table.name), ..RowClauses::default() };
        let (operations, assigned) = (vec![operation], Vec::new());
        Self {
            table: table.clone(),
            operations,
            assigned,
            is_counted: true,
            statement_reads: BTreeSet::new(),
            clauses: Ok(clauses),
        }
    }

    pub fn has_lifted_rules(&self) -> bool {
        self.table.rules.iter().any(|rule| rule.is_lifted && self.operations.contains(&rule.event))
    }

    /// Whether the statement fires this statement trigger of its target, if the trigger's condition holds.
    pub fn fires(&self, trigger: &Trigger, operation: u16) -> bool {
        trigger.fires_on(operation) && (operation != Trigger::UPDATE || trigger.fires_on_columns(&self.assigned))
    }
}

/// Whether the proxy acts in place of this operation on the view, by lifted rules or `INSTEAD OF` triggers.
pub fn is_replaced_on_view(view: &Table, operation: u16) -> bool {
    view.triggers.iter().any(|each| each.is_lifted && each.is_instead() && each.fires_on(operation))
        || view.rules.iter().any(|rule| rule.is_lifted && rule.event == operation)
}

/// The written view for which [`is_replaced_on_view`] holds, if there is one.
pub fn view_target(tokens: Tokens, bound: &BoundStatement) -> Option<WriteTarget> {
    let is_replaced = |target: &WriteTarget| {
        target.table.kind == RelationKind::View
            && target.operations.iter().any(|&each| is_replaced_on_view(&target.table, each))
    };
    let mut written = bound.graph.sources.iter().filter(|source| source.target);
    written.any(|source| source.table().is_none()).then(|| write_targets(tokens, bound))?.into_iter().find(is_replaced)
}

pub fn write_targets(tokens: Tokens, bound: &BoundStatement) -> Vec<WriteTarget> {
    let (graph, mut targets) = (&bound.graph, Vec::new());
    let read = graph.sources.iter().filter(|source| !source.is_inserted).filter_map(|source| source.table());
    let reads = BTreeSet::from_iter(read.map(|table| table.oid).chain(bound.calls.effects.reads.iter().copied()));
    bound.query.walk(&mut |query| {
        let Some((name, operations)) = operations_of(query) else { return };
        let is_own = |block: usize| graph.blocks[block].span == query.span && graph.blocks[block].view.is_none();
        let source = graph.sources.iter().position(|source| source.target && is_own(source.block));
        let Some((source, table)) = source.and_then(|at| Some((at, graph.sources[at].relation()?))) else { return };
        let is_counted = query.span == bound.query.span;
        targets.push(WriteTarget {
            table: table.clone(),
            clauses: row_clauses(tokens, bound, query, (source, name), is_counted),
            operations,
            assigned: graph.blocks[graph.sources[source].block].assigned.clone(),
            is_counted,
            statement_reads: reads.clone(),
        });
    });
    targets
}

fn operations_of(query: &Query) -> Option<(&TableName, Vec<u16>)> {
    Some(match &query.body {
        Body::Insert(insert) => {
            let updates = insert.on_conflict.as_ref().is_some_and(|conflict| !conflict.assignments.is_empty());
            (&insert.table, [Trigger::INSERT].into_iter().chain(updates.then_some(Trigger::UPDATE)).collect())
        }
        Body::Update(update) => (&update.table, vec![Trigger::UPDATE]),
        Body::Delete(delete) => (&delete.table, vec![Trigger::DELETE]),
        Body::Merge(merge) => {
            let has = |operation: &u16| {
                merge.clauses.iter().any(|clause| match clause.action {
                    MergeAction::Insert { .. } => *operation == Trigger::INSERT,
                    MergeAction::Update(_) => *operation == Trigger::UPDATE,
                    MergeAction::Delete => *operation == Trigger::DELETE,
                    MergeAction::Nothing => false,
                })
            };
            (&merge.table, [Trigger::INSERT, Trigger::UPDATE, Trigger::DELETE].into_iter().filter(has).collect())
        }
        _ => return None,
    })
}

fn row_clauses(
    tokens: Tokens,
    bound: &BoundStatement,
    query: &Query,
    (target, name): (usize, &TableName),
    is_counted: bool,
) -> Result<RowClauses, &'static str> {
    let (graph, source) = (&bound.graph, &bound.graph.sources[target]);
    let conflict = if let Body::Insert(insert) = &query.body { insert.on_conflict.as_ref() } else { None };
    let returning = query.body.returning().map(|(_, returning)| returning);
    let spans = || conflict.map(|each| each.span).into_iter().chain(returning.map(|each| each.span));
    let is_within = |span: Span| spans().any(|clause| clause.contains(span));
    let is_joined = |other: usize| other != target && graph.sources[other].block == source.block;
    let has_joins = (0..graph.sources.len()).any(is_joined);
    let is_all_columns = |item: &Item| match item {
        Item::Star { qualifier, .. } => has_joins && qualifier.last() != Some(&source.name),
        Item::Expr { .. } => false,
    };
    let reads_joined = graph.references.iter().any(|each| is_within(each.span) && each.source.is_some_and(is_joined))
        || returning.is_some_and(|returning| returning.items.iter().any(is_all_columns));
    let inner =
        graph.sources.iter().filter(|each| each.span.is_some_and(is_within) && graph.blocks[each.block].view.is_none());
    let reads_written = inner.clone().any(|each| match &each.kind {
        SourceKind::Cte(cte) => !is_within(graph.blocks[*cte].span),
        _ => each.relation().is_some_and(|read| source.relation().is_some_and(|own| own.oid == read.oid)),
    });
    if returning.is_some() && !is_counted {
        Err("a CTE returns its rows")
    } else if returning.is_some() && (reads_joined || matches!(query.body, Body::Merge(_))) {
        Err("RETURNING uses more than the written row")
    } else if reads_written {
        Err("a subquery in RETURNING or ON CONFLICT reads the table itself or a CTE")
    } else {
        Ok(RowClauses {
            reads: inner.filter_map(|each| each.relation()).map(|table| table.oid).collect(),
            is_unfiltered: matches!(&query.body, Body::Update(update) if update.filter.is_none())
                && returning.is_none(),
            table: with_explicit_alias(tokens, name),
            alias: quote_name(&source.name),
            on_conflict: conflict.map_or("", |each| tokens.source(each.span)).into(),
            arbiter: conflict.zip(source.relation()).map_or(Vec::new(), |(each, table)| arbiter(tokens, table, each)),
            returning: returning.map(|each| tokens.source(Span::new(each.span.start + 1, each.span.end)).into()),
        })
    }
}

/// An `INSERT` takes its target's alias only after `AS`.
fn with_explicit_alias(tokens: Tokens, name: &TableName) -> String {
    match &name.alias {
        Some(alias) => format!("{}{} AS {}", if name.only { "ONLY " } else { "" }, name.name, quote_name(&alias.name)),
        None => tokens.source(name.span).into(),
    }
}

fn arbiter(tokens: Tokens, table: &Table, conflict: &OnConflict) -> Vec<String> {
    match &conflict.arbiter {
        _ if conflict.assignments.is_empty() => Vec::new(),
        Arbiter::Keys(span) => columns_in(table, tokens.source(*span)).iter().map(|each| each.name.clone()).collect(),
        Arbiter::Constraint(name) => {
            table.uniques.iter().filter(|unique| unique.name == *name).flat_map(|each| each.columns.clone()).collect()
        }
        Arbiter::Any => Vec::new(),
    }
}
