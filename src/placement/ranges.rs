//! Keys in order, cut into ranges. Range `n` starts at bound `n - 1`, and ends before bound `n`.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use super::Key;

#[derive(Debug, PartialEq)]
pub struct Ranges {
    /// The sort direction of each key column.
    pub descending: Vec<bool>,
    pub bounds: Vec<Bound>,
}

/// The boundary between two ranges. `values` may be only a prefix of the key. The bound then lies before all keys with
/// that prefix, or with `after`, behind them.
#[derive(Debug, PartialEq)]
pub struct Bound {
    pub values: Vec<Key<'static>>,
    pub after: bool,
}

/// An interval of one column's values. Its ends are known only by how they compare with the bounds.
pub trait Interval {
    /// How the bound's value compares with the interval's lower end and with its upper end. An exclusive end counts as
    /// lying slightly inward, and a missing end as lying beyond all values.
    fn compare(&self, bound: usize, value: &Key) -> (Ordering, Ordering);
}

impl Interval for &Key<'_> {
    fn compare(&self, _: usize, value: &Key) -> (Ordering, Ordering) {
        (value.cmp(self), value.cmp(self))
    }
}

impl Ranges {
    /// The range that holds the key. Text is compared by its bytes.
    pub fn range_of(&self, key: &[Key]) -> usize {
        self.bounds.partition_point(|bound| {
            let columns = bound.values.iter().zip(key).zip(&self.descending);
            let mut orders = columns.map(|((own, theirs), &down)| if down { theirs.cmp(own) } else { own.cmp(theirs) });
            orders.find(|order| order.is_ne()).map_or(!bound.after, Ordering::is_lt)
        })
    }

    /// Whether the range may hold a key whose every column lies in one of that column's intervals.
    pub fn overlaps<I: Interval>(&self, range: usize, columns: &[Vec<I>]) -> bool {
        self.overlaps_from(0, range.checked_sub(1), Some(range).filter(|&end| end < self.bounds.len()), columns)
    }

    /// `start` and `end` are the bounds that the key has equalled in all earlier columns, so that they still constrain
    /// it.
    fn overlaps_from<I: Interval>(
        &self,
        column: usize,
        start: Option<usize>,
        end: Option<usize>,
        columns: &[Vec<I>],
    ) -> bool {
        let value = |bound: Option<usize>| self.bounds[bound?].values.get(column);
        let is_spent = |bound: Option<usize>, after| {
            bound.is_some_and(|index| value(bound).is_none() && self.bounds[index].after == after)
        };
        if is_spent(start, true) || is_spent(end, false) {
            return false;
        }
        let (start, end) = (start.filter(|_| value(start).is_some()), end.filter(|_| value(end).is_some()));
        let Some(intervals) = columns.get(column).filter(|_| start.or(end).is_some()) else { return true };
        let compare = |interval: &I, bound: Option<usize>| Some(interval.compare(bound?, value(bound)?));
        let holds =
            |bound| intervals.iter().any(|each| matches!(compare(each, bound), Some((Equal | Greater, Less | Equal))));
        let deeper = |start, end| self.overlaps_from(column + 1, start, end, columns);
        if value(start) == value(end) {
            return holds(start) && deeper(start, end);
        }
        let (low, high) = if self.descending[column] { (end, start) } else { (start, end) };
        let lies_between = |each: &I| {
            compare(each, low).is_none_or(|(_, greatest)| greatest == Less)
                && compare(each, high).is_none_or(|(least, _)| least == Greater)
        };
        intervals.iter().any(lies_between) || holds(start) && deeper(start, None) || holds(end) && deeper(None, end)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    impl Interval for (i64, i64) {
        fn compare(&self, _: usize, value: &Key) -> (Ordering, Ordering) {
            (value.cmp(&Key::Integer(self.0)), value.cmp(&Key::Integer(self.1)))
        }
    }

    /// Bounds and interval ends are even, so an odd key lies between any two of them.
    #[test]
    fn a_range_overlaps_a_box_exactly_when_it_holds_one_of_its_keys() {
        let mut dice = StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let descending = vec![dice.random(), dice.random()];
            let place = |column: usize, value: i64| if descending[column] { -value } else { value };
            let mut bounds = std::collections::BTreeMap::new();
            for _ in 0..4 {
                let (a, b, after) = (2 * dice.random_range(0..4), 2 * dice.random_range(0..4), dice.random());
                let (values, second) = match dice.random() {
                    true => (vec![a, b], place(1, b)),
                    false => (vec![a], if after { 99 } else { -99 }),
                };
                let values = values.into_iter().map(Key::Integer).collect();
                bounds.insert((place(0, a), second, after), Bound { values, after });
            }
            let ranges = Ranges { descending: descending.clone(), bounds: bounds.into_values().collect() };
            let mut interval = || {
                let least = 2 * dice.random_range(-1..5);
                (least, least + 2 * dice.random_range(0..3))
            };
            let (a, b) = (interval(), interval());
            let keys = (a.0..=a.1).flat_map(|a| (b.0..=b.1).map(move |b| [Key::Integer(a), Key::Integer(b)]));
            let holding: Vec<usize> = keys.map(|key| ranges.range_of(&key)).collect();
            for range in 0..=ranges.bounds.len() {
                assert_eq!(
                    ranges.overlaps(range, &[vec![a], vec![b]]),
                    holding.contains(&range),
                    "{ranges:?} {a:?} {b:?}"
                );
            }
        }
    }
}
