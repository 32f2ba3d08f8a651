//! The ranges that a statement's conditions overlap. What the proxy cannot compare exactly, a shard is asked about.

use std::cmp::Ordering::{self, Greater, Less};
use std::sync::Arc;

use super::key_filter::{KeyFilter, QueryValues, Term, values_of};
use super::with_shared_clock;
use crate::catalog::{Distribution, Rule};
use crate::placement::{Family, Interval, Key};
use crate::sql::tree::{Comparison, Span};
use crate::sql::{names_a_moment, quote_literal};

/// A longer list of collated values is not asked about.
const MOST_ASKED: usize = 32;

/// A condition that compares a column with a value that is the same for all rows.
#[derive(Clone, Debug)]
pub(super) struct RangeLimit {
    pub comparison: Comparison,
    pub term: Option<Term>,
    /// The value in the statement's own text.
    pub span: Option<Span>,
}

/// How does each bound's value for this column compare with this SQL?
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    distribution: Arc<Distribution>,
    column: usize,
    pub operand: String,
}

enum RangeOperand<'a> {
    Value(Key<'static>),
    Answered(&'a [Option<Ordering>]),
    Open(Question),
}

/// The values that meet all of these.
struct Conditions<'a>(Vec<(Comparison, RangeOperand<'a>)>);

impl Interval for Conditions<'_> {
    fn compare(&self, bound: usize, value: &Key) -> (Ordering, Ordering) {
        let (mut least, mut greatest) = (Greater, Less);
        for (comparison, operand) in &self.0 {
            let order = match operand {
                RangeOperand::Value(operand) => Some(value.cmp(operand)),
                RangeOperand::Answered(orders) => orders.get(bound).copied().flatten(),
                RangeOperand::Open(_) => None,
            };
            match (order, comparison) {
                (None, _) => {}
                (Some(order), Comparison::Above) => least = least.min(order.then(Less)),
                (Some(order), Comparison::AtLeast) => least = least.min(order),
                (Some(order), Comparison::Equal) => (least, greatest) = (least.min(order), greatest.max(order)),
                (Some(order), Comparison::AtMost) => greatest = greatest.max(order),
                (Some(order), Comparison::Below) => greatest = greatest.max(order.then(Greater)),
            }
        }
        (least, greatest)
    }
}

impl KeyFilter {
    /// In the key's order.
    pub fn ranges(&self, inputs: QueryValues) -> Vec<usize> {
        let Rule::Range(ranges) = &self.distribution.rule else { return Vec::new() };
        if let Some((_, only)) =
            inputs.pruning.ranges.as_ref().filter(|(group, _)| *group == self.distribution.group.id)
        {
            return only.clone();
        }
        let columns = self.conditions(inputs);
        (0..=ranges.bounds.len()).filter(|&range| ranges.overlaps(range, &columns)).collect()
    }

    /// What a shard could tell that would narrow [`Self::ranges`].
    pub fn questions(&self, inputs: QueryValues) -> Vec<Question> {
        let conditions = self
            .all()
            .filter(|key_filter| key_filter.distribution.group.order.is_some())
            .flat_map(|key_filter| key_filter.conditions(inputs));
        let operands = conditions.flatten().flat_map(|each| each.0);
        operands
            .filter_map(|(_, operand)| if let RangeOperand::Open(question) = operand { Some(question) } else { None })
            .collect()
    }

    /// For each column that some bound gives, the intervals that its value can lie in.
    fn conditions<'a>(&self, inputs: QueryValues<'a>) -> Vec<Vec<Conditions<'a>>> {
        let distribution = &self.distribution;
        let Rule::Range(ranges) = &distribution.rule else { return Vec::new() };
        let width = ranges.bounds.iter().map(|bound| bound.values.len()).max().unwrap_or(0);
        let intervals = |column: usize| {
            let (key, is_collated) = (&distribution.key[column], distribution.is_collated(column));
            let ask = |operand: String| {
                let question = Question { distribution: distribution.clone(), column, operand };
                let answer = inputs.pruning.orders.iter().find(|(known, _)| *known == question);
                answer.map_or(RangeOperand::Open(question), |(_, orders)| RangeOperand::Answered(orders))
            };
            let operand = |value: Key<'static>| match value.to_text().filter(|_| is_collated) {
                Some(text) => ask(quote_literal(&text)),
                None => RangeOperand::Value(value),
            };
            let values = values_of(&self.columns[column], key.kind, key.typmod, inputs);
            if let Some(values) =
                values.filter(|values| !is_collated || values.len() <= MOST_ASKED && !values.contains(&Key::Null))
            {
                return values.into_iter().map(|value| Conditions(vec![(Comparison::Equal, operand(value))])).collect();
            }
            let is_time = matches!(key.kind.family(), Family::Date | Family::Timestamp | Family::TimestampTz);
            let limits = self.limits[column].iter().filter_map(|limit| {
                let is_steady = |&span: &Span| is_time && !names_a_moment(inputs.tokens.slice(span));
                let asked = || limit.span.filter(is_steady).map(|span| ask(inputs.tokens.source(span).into()));
                Some((limit.comparison, limit.value(key.kind.family(), inputs).map(operand).or_else(asked)?))
            });
            vec![Conditions(limits.collect())]
        };
        (0..width).map(intervals).collect()
    }
}

impl RangeLimit {
    /// In the column's family, if that loses nothing.
    fn value(&self, family: Family, inputs: QueryValues) -> Option<Key<'static>> {
        let mut found = None;
        self.term.as_ref()?.each(family.widest(), inputs, &mut |key| {
            found = match (key.family()?, family) {
                (Family::Integer, Family::Numeric) | (Family::Date, Family::Timestamp) => key.cast(family.widest()),
                (own, _) => (own == family).then_some(key),
            }
            .map(Key::into_owned);
            Some(())
        })?;
        found
    }
}

impl Question {
    /// An expression that gives one of `<`, `=`, `>` and `?` for each bound.
    pub fn sql(&self) -> String {
        let (distribution, operand) = (&self.distribution, with_shared_clock(&self.operand));
        let bounds = distribution.group.order.iter().flat_map(|order| &order.bounds);
        let values = bounds.map(|bound| {
            bound.values.get(self.column).map_or("NULL".into(), |text| distribution.bound_sql(self.column, text))
        });
        // Near a change of the clocks, local times are not in the order of their instants.
        let unsure = match distribution.key[self.column].kind.family() {
            Family::Timestamp => {
                "WHEN CASE WHEN pg_catalog.isfinite(b) THEN (b + interval '1 day')::timestamptz - (b - interval '1 day')::timestamptz \
                 <> interval '48 hours' END THEN '?'"
            }
            _ => "",
        };
        format!(
            "(SELECT pg_catalog.string_agg(CASE {unsure} WHEN b < ({operand}) THEN '<' WHEN b = ({operand}) THEN '=' WHEN b > ({operand}) THEN '>' \
             ELSE '?' END, '' ORDER BY n) FROM pg_catalog.unnest(ARRAY[{}]) WITH ORDINALITY bounds (b, n))",
            Vec::from_iter(values).join(", ")
        )
    }
}
