//! Finds the shard ranges that a statement's conditions overlap. What the proxy cannot compare exactly, such as
//! collated text, becomes a [`RangeComparison`] for a shard.

use std::cmp::Ordering::{self, Greater, Less};

use super::key_values::{QueryValues, each_value, values_of};
use super::pruning::RangeComparison;
use crate::bind::{KeyFilter, RangeLimit};
use crate::catalog::Rule;
use crate::placement::{Family, Interval, Key};
use crate::sql::tree::{Comparison, Span};
use crate::sql::{names_a_moment, quote_literal};

/// With more collated values than this, no shard is asked to compare them and no range is pruned.
const MOST_ASKED: usize = 32;

enum RangeOperand<'a> {
    Value(Key<'static>),
    Answered(&'a [Option<Ordering>]),
    Open(RangeComparison),
}

/// The interval of values that meet all of these comparisons.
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

/// The ranges that can hold matching rows, in the key's order.
pub fn overlapping_ranges(filter: &KeyFilter, inputs: QueryValues) -> Vec<usize> {
    let Rule::Range(ranges) = &filter.distribution.rule else { return Vec::new() };
    if let Some((_, only)) = inputs.pruning.ranges.as_ref().filter(|(group, _)| *group == filter.distribution.group.id)
    {
        return only.clone();
    }
    let columns = conditions(filter, inputs);
    (0..=ranges.bounds.len()).filter(|&range| ranges.overlaps(range, &columns)).collect()
}

/// The comparisons that only Postgres can make, and that would narrow [`overlapping_ranges`].
pub fn comparisons(filter: &KeyFilter, inputs: QueryValues) -> Vec<RangeComparison> {
    let conditions = filter
        .all()
        .filter(|key_filter| key_filter.distribution.group.order.is_some())
        .flat_map(|key_filter| conditions(key_filter, inputs));
    let operands = conditions.flatten().flat_map(|each| each.0);
    operands
        .filter_map(|(_, operand)| if let RangeOperand::Open(comparison) = operand { Some(comparison) } else { None })
        .collect()
}

/// For each key column that some bound has, the intervals that the column's value can lie in.
fn conditions<'a>(filter: &KeyFilter, inputs: QueryValues<'a>) -> Vec<Vec<Conditions<'a>>> {
    let distribution = &filter.distribution;
    let Rule::Range(ranges) = &distribution.rule else { return Vec::new() };
    let width = ranges.bounds.iter().map(|bound| bound.values.len()).max().unwrap_or(0);
    let intervals = |column: usize| {
        let (key, is_collated) = (&distribution.key[column], distribution.is_collated(column));
        let ask = |operand: String| {
            let comparison = RangeComparison { distribution: distribution.clone(), column, operand };
            let answer = inputs.pruning.orders.iter().find(|(known, _)| *known == comparison);
            answer.map_or(RangeOperand::Open(comparison), |(_, orders)| RangeOperand::Answered(orders))
        };
        let operand = |value: Key<'static>| match value.to_text().filter(|_| is_collated) {
            Some(text) => ask(quote_literal(&text)),
            None => RangeOperand::Value(value),
        };
        let values = values_of(&filter.columns[column], key.kind, key.typmod, inputs);
        if let Some(values) =
            values.filter(|values| !is_collated || values.len() <= MOST_ASKED && !values.contains(&Key::Null))
        {
            return values.into_iter().map(|value| Conditions(vec![(Comparison::Equal, operand(value))])).collect();
        }
        let is_time = matches!(key.kind.family(), Family::Date | Family::Timestamp | Family::TimestampTz);
        let limits = filter.limits[column].iter().filter_map(|limit| {
            let is_steady = |&span: &Span| is_time && !names_a_moment(inputs.tokens.slice(span));
            let asked = || limit.span.filter(is_steady).map(|span| ask(inputs.tokens.source(span).into()));
            Some((limit.comparison, limit_value(limit, key.kind.family(), inputs).map(operand).or_else(asked)?))
        });
        vec![Conditions(limits.collect())]
    };
    (0..width).map(intervals).collect()
}

/// The limit's value in the column's type family, if the conversion is exact.
fn limit_value(limit: &RangeLimit, family: Family, inputs: QueryValues) -> Option<Key<'static>> {
    let mut found = None;
    each_value(limit.term.as_ref()?, family.widest(), inputs, &mut |key| {
        found = match (key.family()?, family) {
            (Family::Integer, Family::Numeric) | (Family::Date, Family::Timestamp) => key.cast(family.widest()),
            (own, _) => (own == family).then_some(key),
        }
        .map(Key::into_owned);
        Some(())
    })?;
    found
}
