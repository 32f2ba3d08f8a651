//! A `VOLATILE` function sees the rows that its statement has written so far, and an answer does not. This refuses the
//! writes in which that could show.

use std::collections::BTreeSet;

use super::answers::StubAnswers;
use super::expected::{Expectations, ExpectedQuestion};
use crate::bind::{BoundStatement, Names, WriteTarget, bind, function_name, write_targets};
use crate::catalog::{Catalog, ExpressionSite, RelationKind, Trigger};
use crate::error::{Result, SqlError};
use crate::exec::outcome::Outcome;
use crate::sql::Tokens;
use crate::sql::tree::{Body, Expr, Query, Span};
use crate::wire::Oid;

#[derive(Default)]
struct OwnWrites {
    /// The tables that change while the statement goes through its rows.
    tables: BTreeSet<Oid>,
    /// The tables that cascades change afterwards.
    cascaded: BTreeSet<Oid>,
    /// The statement may write several rows.
    has_many_rows: bool,
    /// The text that is evaluated after a row is written: `RETURNING`, and all that is outside a writing CTE.
    later_text: String,
    /// The tables that the statement reads outside a writing CTE.
    later_reads: BTreeSet<Oid>,
}

pub fn check_own_writes(
    names: Names,
    tokens: Tokens,
    (expected, answers): (&Expectations, &StubAnswers),
    outcome: &Result<Outcome>,
) -> Result<()> {
    let mut own = None;
    for (id, each) in expected.by_id.iter().filter(|(id, _)| answers.count(id) > 0) {
        let reads = names.catalog.effects_of_volatile_calls(&each.question.query).reads;
        if reads.is_empty() {
            continue;
        }
        let own = own.get_or_insert_with(|| OwnWrites::of(names, tokens, outcome));
        let is_cascaded = each.tables.iter().any(|oid| own.cascaded.contains(oid) && !own.tables.contains(oid));
        let may_follow_write = is_cascaded || own.has_many_rows || answers.count(id) > 1 || own.comes_later(each);
        let is_written = |oid: &Oid| own.tables.contains(oid) || is_cascaded && own.cascaded.contains(oid);
        let seen = reads.into_iter().find(is_written).and_then(|oid| names.catalog.table(oid));
        if let Some(table) = seen.filter(|_| may_follow_write) {
            return Err(SqlError::refusal(
                format!(
                    "a VOLATILE function would read the rows that this statement writes to \"{}\" on other shards",
                    table.name
                ),
                "Declare the function STABLE. Or write one row at a time, and make other calls in later statements.",
            ));
        }
    }
    Ok(())
}

impl OwnWrites {
    fn of(names: Names, tokens: Tokens, outcome: &Result<Outcome>) -> Self {
        let all_writes = || names.catalog.effects_of_text(tokens.source(tokens.all())).writes;
        let is_counted_once = matches!(outcome, Ok(Outcome::Done(tag)) if tag.count() <= 1);
        let Ok(bound) = bind(names, tokens) else {
            return Self { tables: all_writes(), has_many_rows: !is_counted_once, ..Self::default() };
        };
        let mut own = Self { tables: bound.calls.effects.writes.clone(), ..Self::default() };
        for target in write_targets(tokens, &bound) {
            own.add_target(names.catalog, &target);
            if target.table.has_rules || target.table.kind == RelationKind::View {
                own.tables.extend(all_writes());
            }
        }
        let mut writes = Vec::new();
        bound.query.walk(&mut |query| writes.extend(query.body.is_write().then_some(query)));
        for write in &writes {
            let is_statement = write.span == bound.query.span;
            own.has_many_rows |= writes.len() > 1 || !(is_statement && is_counted_once || names_one_row(&bound, write));
            own.later_text.extend(write.body.returning().map(|(_, returning)| tokens.source(returning.span)));
            if !is_statement {
                own.later_text += &tokens.edited(&[(write.span, String::new())]);
                let is_outside = |block: usize| {
                    let block = &bound.graph.blocks[block];
                    block.view.is_some() || !write.span.contains(block.span)
                };
                let outside = bound.graph.sources.iter().filter(|source| is_outside(source.block));
                own.later_reads.extend(outside.filter_map(|source| Some(source.table()?.oid)));
            }
        }
        own
    }

    fn add_target(&mut self, catalog: &Catalog, target: &WriteTarget) {
        let fires = |trigger: &&Trigger| trigger.before && target.operations.iter().any(|&it| trigger.fires_on(it));
        for table in catalog.tree(catalog.root(&target.table)) {
            self.tables.insert(table.oid);
            for trigger in table.triggers.iter().filter(fires) {
                self.tables.extend(catalog.effects_of_call(&function_name(trigger)).writes);
            }
        }
        if target.operations != [Trigger::INSERT] {
            self.cascaded.extend(catalog.cascades_from(&target.table));
        }
    }

    fn comes_later(&self, each: &ExpectedQuestion) -> bool {
        match each.site {
            None => self.later_text.contains(&each.question.id),
            // An operator or a view may call the function anywhere.
            Some(ExpressionSite::Function) => !self.later_text.is_empty(),
            Some(site) => site == ExpressionSite::Using && each.tables.iter().any(|oid| self.later_reads.contains(oid)),
        }
    }
}

/// Whether the write has one row of `VALUES`, or gives a constant for each column of a unique key.
fn names_one_row(bound: &BoundStatement, write: &Query) -> bool {
    if let Body::Insert(insert) = &write.body {
        return insert.source.is_none() || matches!(insert.rows(), Some([_]));
    }
    let graph = &bound.graph;
    let target_column = |span: Span| {
        let var = &graph.vars[graph.references.iter().find(|each| each.span == span)?.var?];
        let source = &graph.sources[var.source];
        Some((source.table().filter(|_| source.target)?, &var.name))
    };
    let equalities = write.body.filter().into_iter().flat_map(Expr::conjuncts).filter_map(Expr::as_equality);
    let sides = equalities.flat_map(|(left, right)| [(left, right), (right, left)]);
    let given = Vec::from_iter(sides.filter_map(|(column, value)| value.as_constant().and(target_column(column.span))));
    let is_given = |name: &String| given.iter().any(|(_, own)| *own == name);
    let mut uniques = given.first().into_iter().flat_map(|(table, _)| &table.uniques);
    uniques.any(|unique| !unique.columns.is_empty() && unique.columns.iter().all(is_given))
}
