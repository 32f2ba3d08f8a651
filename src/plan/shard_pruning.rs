//! Turns a key filter and one execution's values into shards. A value that is in any doubt prunes no shard.

use super::key_values::{QueryValues, combinations, each_key, lookup_keys, values_of};
use super::range_pruning::overlapping_ranges;
use crate::bind::{IndexLookup, KeyFilter, KeyList};
use crate::catalog::{KeyColumn, Rule};
use crate::placement::{Key, ShardSet};

/// The shards that can hold matching rows. Empty when no row can match.
pub(super) fn shards_of(filter: &KeyFilter, inputs: QueryValues) -> ShardSet {
    let mut shards = by_key(filter, inputs).unwrap_or_else(|| filter.distribution.shards.clone());
    if shards.len() > 1 {
        let found = filter.all().filter_map(|key_filter| found_by(key_filter.lookup.as_ref()?, inputs));
        for others in filter.parents.iter().filter_map(|key_filter| by_key(key_filter, inputs)).chain(found) {
            shards = shards.iter().filter(|&shard| others.contains(shard)).collect();
        }
    }
    shards
}

fn by_key(filter: &KeyFilter, inputs: QueryValues) -> Option<ShardSet> {
    let distribution = &*filter.distribution;
    let is_whole = filter.has_keys() && distribution.is_computable();
    match (&distribution.rule, &filter.columns[..], &distribution.key[..]) {
        (Rule::Child { .. }, ..) => None,
        (Rule::Hash, [lists], [column]) => {
            lists.iter().filter_map(|list| of_list(filter, list, column, inputs)).min_by_key(ShardSet::len)
        }
        (Rule::Hash, ..) => of_combinations(filter, inputs),
        (Rule::Range(_), ..) => {
            let exact = of_combinations(filter, inputs).filter(|_| is_whole && inputs.pruning.ranges.is_none());
            exact.or_else(|| {
                Some(overlapping_ranges(filter, inputs).into_iter().map(|range| distribution.owner(range)).collect())
            })
        }
    }
}

fn of_list(filter: &KeyFilter, list: &KeyList, column: &KeyColumn, inputs: QueryValues) -> Option<ShardSet> {
    let mut shards = ShardSet::default();
    let mut add = |key: Key| {
        filter.distribution.shard_of(&[key]).into_iter().for_each(|shard| shards.insert(shard));
        // Once a list has reached every shard it prunes nothing, so the rest is not read.
        (shards != filter.distribution.shards).then_some(())
    };
    each_key(list, column.kind, column.typmod, inputs, &mut add).map(|()| shards)
}

fn keys(filter: &KeyFilter, inputs: QueryValues) -> Option<Vec<Vec<Key<'static>>>> {
    let columns = filter.distribution.key.iter().zip(&filter.columns);
    combinations(columns.map(|(column, lists)| values_of(lists, column.kind, column.typmod, inputs)))
}

fn of_combinations(filter: &KeyFilter, inputs: QueryValues) -> Option<ShardSet> {
    keys(filter, inputs)?.iter().map(|key| filter.distribution.shard_of(key)).collect()
}

/// The buckets or ranges that can hold matching rows. `None` if that is not known.
pub(super) fn shard_ranges_of(filter: &KeyFilter, inputs: QueryValues) -> Option<Vec<usize>> {
    let exact = || keys(filter, inputs)?.iter().map(|key| filter.distribution.shard_range_of(key)).collect();
    match filter.distribution.rule {
        Rule::Child { .. } => filter.parents.iter().find_map(|key_filter| shard_ranges_of(key_filter, inputs)),
        Rule::Hash => exact(),
        Rule::Range(_) => exact().or_else(|| Some(overlapping_ranges(filter, inputs))),
    }
}

/// The values of the leading key columns that are each limited to one value.
pub(super) fn key_prefix(filter: &KeyFilter, inputs: QueryValues) -> Vec<String> {
    let columns = filter.distribution.key.iter().zip(&filter.columns);
    let values = columns.map_while(|(column, lists)| values_of(lists, column.kind, column.typmod, inputs));
    values.map_while(|values| if let [only] = &values[..] { only.to_text() } else { None }).collect()
}

/// The shards that the index lookup has returned, if it has run with these values.
fn found_by(lookup: &IndexLookup, inputs: QueryValues) -> Option<ShardSet> {
    let mut found = inputs.pruning.found.iter().filter(|(id, ..)| *id == lookup.index.id).peekable();
    found.peek()?;
    let keys = lookup_keys(lookup, inputs)?;
    found.find(|(_, known, _)| *known == keys).map(|(.., shards)| shards.clone())
}
