//! Draws edges and seeds from the conditions of `WHERE` and `ON`.
//!
//! A condition limits only the relations whose rows it can remove: `ON` of a left join limits its right side alone.
//! Equality is never true of NULL, so it also limits a relation that an inner outer join may have padded.

use std::collections::BTreeMap;

use super::graph::{BlockId, SourceId, VarId};
use super::key_filter::{KeyList, RangeLimit, Term};
use super::resolver::Resolver;
use crate::error::Result;
use crate::sql::Tokens;
use crate::sql::tree::{Call, Conjunct, Constant, Form, Mentions, Operand};

const MOST_LIMITS: usize = 8;

impl Resolver<'_> {
    pub(super) fn conditions(
        &mut self,
        tokens: Tokens,
        block: BlockId,
        all: &[Conjunct],
        limited: &[SourceId],
    ) -> Result<()> {
        for conjunct in all {
            let subqueries = self.mentions(tokens, block, &conjunct.expr.mentions)?;
            self.edges(&conjunct.form, limited, &subqueries);
            for (var, terms) in self.seeds(tokens, &conjunct.form) {
                if limited.contains(&self.found.vars[var].source) && self.found.vars[var].family.is_some() {
                    self.found.vars[var].seeds.push(KeyList { terms: terms.into(), stored: false });
                }
            }
            self.limits(tokens, &conjunct.form, &conjunct.expr.mentions, limited);
            let alone = self.sole_source(conjunct).filter(|source| limited.contains(source) && self.view.is_none());
            if let Some(source) = alone.map(|source| &mut self.found.sources[source]).filter(|source| !source.nullable)
            {
                source.filters.push(conjunct.expr.span);
            }
        }
        Ok(())
    }

    /// The one relation that a condition can be tested on, on any shard and any number of times.
    fn sole_source(&self, conjunct: &Conjunct) -> Option<SourceId> {
        let mentions = &conjunct.expr.mentions;
        let portable = mentions.calls.iter().all(|call| {
            let effects = self.names.catalog.effects_of_call(&call.name);
            !effects.volatile && !effects.home && !effects.dynamic && effects.reads.is_empty()
        });
        let mut sources = mentions.columns.iter().map(|column| {
            // An alias on a join can rename a column.
            let var = &self.found.vars[self.var(column)?];
            let named = column.parts.iter().nth_back(1).is_none_or(|name| *name == self.found.sources[var.source].name);
            (named && column.parts.last() == Some(&var.name)).then_some(var.source)
        });
        let first = sources.next()??;
        (portable && mentions.subqueries.is_empty() && sources.all(|source| source == Some(first))).then_some(first)
    }

    pub(super) fn equate(&mut self, a: VarId, b: VarId, limited: &[SourceId]) {
        for (from, to) in [(a, b), (b, a)] {
            if limited.contains(&self.found.vars[to].source) {
                self.found.add_edge(from, to);
            }
        }
    }

    fn edges(&mut self, form: &Form, limited: &[SourceId], subqueries: &[BlockId]) {
        match form {
            Form::And(all) => all.iter().for_each(|form| self.edges(form, limited, subqueries)),
            Form::Equal(Operand::Column(a), Operand::Column(b)) => {
                if let Some((a, b)) = self.var(a).zip(self.var(b)) {
                    self.equate(a, b, limited);
                }
            }
            Form::InSubquery(column, span) => {
                let block = subqueries.iter().map(|&id| &self.found.blocks[id]).find(|block| block.span == *span);
                let output = block.filter(|block| !block.open).and_then(|block| block.outputs.first().cloned());
                let Some((var, output)) = self.var(column).zip(output) else { return };
                output.limits.iter().for_each(|&inner| self.found.add_edge(var, inner));
                if let Some(inner) = output.var.filter(|_| limited.contains(&self.found.vars[var].source)) {
                    self.found.add_edge(inner, var);
                }
            }
            _ => {}
        }
    }

    /// Notes the comparisons of a column with a value that is the same for every row and on every shard.
    fn limits(&mut self, tokens: Tokens, form: &Form, mentions: &Mentions, limited: &[SourceId]) {
        let (column, comparison, span) = match form {
            Form::And(all) => return all.iter().for_each(|form| self.limits(tokens, form, mentions, limited)),
            Form::Compare(column, comparison, span) => (column, *comparison, *span),
            _ => return,
        };
        let is_built_in = |call: &Call| {
            let effects = self.names.catalog.effects_of_call(&call.name);
            !span.contains(call.span)
                || self.names.catalog.functions(&call.name).next().is_none() && !effects.home && !effects.dynamic
        };
        let is_steady = || {
            mentions.subqueries.is_empty()
                && mentions.columns.iter().all(|each| !span.contains(each.span))
                && mentions.calls.iter().all(is_built_in)
        };
        let Some(var) = self.var(column).filter(|&var| limited.contains(&self.found.vars[var].source)) else { return };
        let term = tokens.constant(span).and_then(|constant| self.term(tokens, &constant, false));
        if self.found.vars[var].limits.len() < MOST_LIMITS {
            let span = Some(span).filter(|_| self.view.is_none() && is_steady());
            self.found.vars[var].limits.push(RangeLimit { comparison, term, span });
        }
    }

    /// The constants that the condition limits each column to.
    fn seeds(&self, tokens: Tokens, form: &Form) -> BTreeMap<VarId, Vec<Term>> {
        let one = |column, constant, array| {
            self.var(column).zip(self.term(tokens, constant, array).map(|term| vec![term])).into_iter().collect()
        };
        match form {
            Form::Equal(Operand::Column(column), Operand::Constant(constant))
            | Form::Equal(Operand::Constant(constant), Operand::Column(column)) => one(column, constant, false),
            Form::In(column, list) => {
                self.var(column).zip(Term::list(tokens, list, self.view.is_some())).into_iter().collect()
            }
            Form::Any(column, constant) => one(column, constant, true),
            Form::And(all) => all.iter().flat_map(|form| self.seeds(tokens, form)).collect(),
            Form::Or(any) => {
                let in_both = |mut all: BTreeMap<VarId, Vec<Term>>, mut next: BTreeMap<VarId, Vec<Term>>| {
                    all.retain(|var, terms| next.remove(var).map(|more| terms.extend(more)).is_some());
                    all
                };
                any.iter().map(|form| self.seeds(tokens, form)).reduce(in_both).unwrap_or_default()
            }
            _ => BTreeMap::new(),
        }
    }

    pub(super) fn term(&self, tokens: Tokens, constant: &Constant, array: bool) -> Option<Term> {
        Term::new(constant, array, self.view.map(|_| tokens))
    }
}
