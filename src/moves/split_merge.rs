//! Decides which key ranges split and merge automatically, and which shards get the results.

use std::collections::BTreeMap;

use crate::catalog::{Cut, Group};

/// Neighbours merge if together they stay below this share of what would split them.
const NEARLY_EMPTY: f64 = 0.25;
const MOST_PIECES: u64 = 64;

/// For each range, the number of pieces that would make each piece no larger than `most`.
pub fn oversized(sizes: &[u64], most: u64) -> Vec<u64> {
    sizes.iter().map(|size| size.div_ceil(most).clamp(1, MOST_PIECES)).collect()
}

/// Sends each new range to the shard with the least weight, other than the shard of the range before it. `weights` are
/// those of the ranges before the cuts.
pub fn place_new_ranges(group: &mut Group, cuts: &[Cut], weights: &[f64], open: &[u16]) {
    let new = Vec::from_iter(cuts.iter().filter(|cut| cut.is_new).map(|cut| cut.bound + 1));
    let origins = Vec::from_iter((0..group.owners.len()).map(|range| range - new.partition_point(|&cut| cut <= range)));
    let pieces = origins.chunk_by(|a, b| a == b);
    let weights =
        Vec::from_iter(pieces.flat_map(|pieces| pieces.iter().map(|&origin| weights[origin] / pieces.len() as f64)));
    let unpinned = Vec::from_iter(new.into_iter().filter(|&range| !group.is_pinned(range)));
    let mut loads = BTreeMap::from_iter(open.iter().map(|&shard| (shard, 0.0)));
    for range in (0..weights.len()).filter(|range| unpinned.binary_search(range).is_err()) {
        loads.entry(group.owners[range]).and_modify(|load| *load += weights[range]);
    }
    for range in unpinned {
        let others = loads.iter_mut().filter(|(shard, _)| **shard != group.target_of(range - 1));
        if let Some((&shard, load)) = others.min_by(|a, b| a.1.total_cmp(b.1)) {
            *load += weights[range];
            group.set_target(range, shard);
        }
    }
}

/// `fullness` is each range's size or load, as a fraction of what would split it. Merged ranges go to the shard of the
/// fullest.
pub fn merge(group: &mut Group, fullness: &[f64]) {
    let mut start = 0;
    while start < fullness.len() {
        let mut sum = fullness[start];
        let joins = |&next: &usize| {
            sum += fullness[next];
            sum < NEARLY_EMPTY && !group.bounds()[next - 1].given && group.is_pinned(next) == group.is_pinned(start)
        };
        let end = (start + 1..fullness.len()).take_while(joins).last().unwrap_or(start);
        let fullest = (start..=end).rev().max_by(|&a, &b| fullness[a].total_cmp(&fullness[b])).unwrap_or(start);
        if (start..=end).all(|range| !group.is_pinned(range) || group.owners[range] == group.owners[fullest])
            && end > start
        {
            (start..=end).for_each(|range| group.set_target(range, group.owners[fullest]));
            group.bounds_mut()[start..end].iter_mut().for_each(|bound| bound.passing = true);
        }
        start = end + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `bounds` has a letter for each bound: `g` for one that the user gave, `p` for a pinned one, or `-`.
    fn group(owners: &[u16], bounds: &str) -> Group {
        let bound = |(at, kind): (usize, char)| serde_json::json!({"values": [at.to_string()], "after": false, "given": kind == 'g', "pinned": kind == 'p'});
        let order = serde_json::json!({"columns": [{"descending": false}], "bounds": Vec::from_iter(bounds.char_indices().map(bound))});
        serde_json::from_value(
            serde_json::json!({"id": 1, "families": ["integer"], "default": false, "owners": owners, "order": order}),
        )
        .unwrap()
    }

    #[test]
    fn nearly_empty_neighbours_merge_but_not_across_a_given_point_or_a_tenants_edge() {
        let mut group = group(&[0, 1, 2, 3, 0, 1, 2], "-g--p-");
        merge(&mut group, &[0.0, 0.1, 0.0, 0.1, 0.2, 0.0, 0.0]);
        assert_eq!(group.targets, [1, 1, 3, 3, 0, 1, 2]);
        assert_eq!(
            Vec::from_iter(group.bounds().iter().map(|bound| bound.passing)),
            [true, false, true, false, false, false]
        );
    }

    #[test]
    fn pieces_are_spread_unless_they_are_a_tenants() {
        let mut group = group(&[0, 0, 0, 1, 1], "--pp");
        place_new_ranges(&mut group, &[0, 1, 3].map(|bound| Cut { bound, is_new: true }), &[9.0, 2.0], &[0, 1, 2]);
        assert_eq!(group.targets, [0, 2, 1, 1, 1]);
    }
}
