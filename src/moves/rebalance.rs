//! Chooses which shard ranges to move, to even out the shards' bytes. Each colocation group is balanced separately, so
//! that every table's load is spread too.

use std::collections::BTreeMap;

use serde::Serialize;

use super::sizes::RangeSizes;
use crate::catalog::{Catalog, Group, Map};
use crate::error::{Result, SqlError, SqlState};

/// Added to each shard range's size, so that empty ranges are balanced by count.
const LEAST_WEIGHT: u64 = 128;
/// Gaps between shards, as fractions of the mean size. Sizes are estimates, so a small gap starts no move, and
/// rebalancing stops before the gap is zero.
const WORTH_STARTING: f64 = 0.1;
const EVEN_ENOUGH: f64 = 0.01;

/// A row of `pgweave.rebalance_plan()`.
#[derive(Serialize)]
pub struct PlannedMove<'a> {
    relations: Vec<&'a str>,
    source: &'a str,
    target: &'a str,
    parts: usize,
    bytes: u64,
}

/// Also reopens the drained shards, except those that hold an isolated tenant.
pub fn rebalance(map: &mut Map, sizes: &RangeSizes) {
    map.drained = map.drained.iter().copied().filter(|&shard| map.holds_pinned(shard)).collect();
    spread(map, sizes, true);
}

pub fn drain(map: &mut Map, shard: u16, sizes: &RangeSizes) -> Result<()> {
    map.drained.insert(shard);
    if map.open_shards().is_empty() {
        let message =
            format!("cannot drain shard \"{}\", since no other can take its rows", map.shards[usize::from(shard)]);
        return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .hint("Add a shard, or open the drained ones again with pgweave.rebalance()."));
    }
    spread(map, sizes, false);
    Ok(())
}

/// Assigns the ranges of drained shards to open shards, and with `evens_out` also balances the open shards. Groups with
/// few ranges go first, so that groups with many can make up for what those leave uneven.
fn spread(map: &mut Map, sizes: &RangeSizes, evens_out: bool) {
    let mut surplus = BTreeMap::from_iter(map.open_shards().into_iter().map(|shard| (shard, 0.0)));
    let mut groups = Vec::from_iter(map.groups.iter_mut().filter(|group| group.joins.is_none()));
    groups.sort_by_key(|group| group.owners.len());
    for group in groups {
        let weights = Vec::from_iter(sizes.of(group).into_iter().map(|bytes| (bytes + LEAST_WEIGHT) as f64));
        let held = |group: &Group, shard| {
            (0..weights.len()).filter(|&range| group.target_of(range) == shard).map(|range| weights[range]).sum::<f64>()
        };
        let (mut stay, mut leave) = (BTreeMap::<u16, Vec<usize>>::new(), Vec::new());
        for range in (0..weights.len()).filter(|&range| !group.is_pinned(range)) {
            let owner = group.owners[range];
            if surplus.contains_key(&owner) { stay.entry(owner).or_default() } else { &mut leave }.push(range);
        }
        let total = surplus
            .keys()
            .map(|&shard| held(group, shard))
            .chain(leave.iter().map(|&range| weights[range]))
            .sum::<f64>();
        let mean = total / surplus.len() as f64;
        let load = |(&shard, &more): (&u16, &f64)| (shard, held(group, shard) + more.clamp(-mean / 2.0, mean / 2.0));
        let mut loads = BTreeMap::from_iter(surplus.iter().map(load));
        leave.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
        for range in leave {
            let (shard, load) = lightest(&loads);
            loads.insert(shard, load + weights[range]);
            group.set_target(range, shard);
        }
        if evens_out && loads.values().any(|load| load - lightest(&loads).1 > WORTH_STARTING * mean) {
            even_out(group, &weights, stay, loads, mean);
        }
        surplus.iter_mut().for_each(|(&shard, more)| *more += held(group, shard) - mean);
    }
    map.retarget_merging_groups();
}

fn lightest(loads: &BTreeMap<u16, f64>) -> (u16, f64) {
    loads.iter().map(|(&shard, &load)| (shard, load)).min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
}

/// Moves ranges from the largest shard to the smallest while that narrows the gap. No range moves twice, and no shard
/// both gives and receives.
fn even_out(
    group: &mut Group,
    weights: &[f64],
    mut movable: BTreeMap<u16, Vec<usize>>,
    mut loads: BTreeMap<u16, f64>,
    mean: f64,
) {
    let mut receivers = loads.clone();
    while let Some((&from, ranges)) = movable.iter_mut().max_by(|a, b| loads[a.0].total_cmp(&loads[b.0])) {
        let (to, least) = lightest(&receivers);
        let gap = loads[&from] - least;
        let fitting = ranges.iter().rposition(|&range| weights[range] <= gap / 2.0);
        let fitting =
            fitting.or_else(|| ranges.iter().rposition(|&range| weights[range] < gap - WORTH_STARTING * mean));
        let Some(at) = fitting.filter(|_| gap > EVEN_ENOUGH * mean && loads[&from] > mean) else {
            movable.remove(&from);
            continue;
        };
        let range = ranges.remove(at);
        group.set_target(range, to);
        loads.entry(from).and_modify(|load| *load -= weights[range]);
        receivers.insert(to, least + weights[range]);
        receivers.remove(&from);
        movable.remove(&to);
    }
}

/// The moves that `map` still calls for, summed by group, source and target.
pub fn planned_moves<'a>(catalog: &'a Catalog, map: &'a Map, sizes: &RangeSizes) -> Vec<PlannedMove<'a>> {
    let mut planned_moves = BTreeMap::new();
    for group in &map.groups {
        let tables = catalog
            .tables()
            .filter(|table| table.parent.is_none())
            .filter_map(|table| Some((&*table.name, table.distribution()?)));
        let relations = tables.chain(catalog.indexes().map(|index| (&*index.local_index.name, index.distribution())));
        let (relations, sizes) =
            (Vec::from_iter(relations.filter(|each| each.1.group.id == group.id).map(|each| each.0)), sizes.of(group));
        for range in group.moving() {
            let ends = [group.owners[range], group.target_of(range)];
            let [source, target] = ends.map(|shard| map.shards[usize::from(shard)].as_str());
            let planned = planned_moves.entry((group.id, ends)).or_insert_with(|| PlannedMove {
                relations: relations.clone(),
                source,
                target,
                parts: 0,
                bytes: 0,
            });
            (planned.parts, planned.bytes) = (planned.parts + 1, planned.bytes + sizes[range]);
        }
    }
    planned_moves.into_values().collect()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn map(shards: usize, owners: &[u16]) -> Map {
        let group = serde_json::json!({"id": 1, "families": ["integer"], "default": true, "owners": owners});
        let shards = (0..shards).map(|id| format!("s{id}")).collect();
        Map { shards, groups: vec![serde_json::from_value(group).unwrap()], ..Map::default() }
    }

    fn arrive(map: &mut Map) {
        let group = &mut map.groups[0];
        group.owners = (0..group.owners.len()).map(|range| group.target_of(range)).collect();
        map.end_job();
    }

    #[test]
    fn a_new_shard_takes_its_share_of_bytes_and_nothing_else_moves() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..50 {
            let bytes = Vec::from_iter((0..960).map(|_| rng.random_range(0..1_000_000)));
            let (mut map, sizes) = (map(5, &[0, 1, 2, 3].repeat(240)), RangeSizes([(1, bytes.clone())].into()));
            rebalance(&mut map, &sizes);
            let group = &map.groups[0];
            assert!(group.moving().all(|range| group.target_of(range) == 4));
            let share = group.moving().map(|range| bytes[range]).sum::<u64>() as f64 / bytes.iter().sum::<u64>() as f64;
            assert!((0.19..0.21).contains(&share), "{share}");
            arrive(&mut map);
            rebalance(&mut map, &sizes);
            assert_eq!(map.next_source(), None);
        }
    }

    #[test]
    fn a_huge_bucket_gets_a_shard_to_itself_without_moving() {
        let mut map = map(3, &[0, 1, 2].repeat(10));
        rebalance(
            &mut map,
            &RangeSizes([(1, (0..30).map(|range| if range == 3 { 1 << 30 } else { 1 << 25 }).collect())].into()),
        );
        arrive(&mut map);
        assert_eq!(Vec::from_iter((0..30).filter(|&range| map.groups[0].owners[range] == 0)), [3]);
    }

    #[test]
    fn a_drained_shard_is_refilled_unless_it_holds_an_isolated_tenant() {
        let (mut map, sizes) = (map(3, &[0, 1, 2].repeat(10)), RangeSizes::default());
        for shard in [1, 2] {
            drain(&mut map, shard, &sizes).unwrap();
            arrive(&mut map);
        }
        assert!(drain(&mut map.clone(), 0, &sizes).is_err());
        let tenant = map.groups[0].isolate_tenant(vec!["7".into()], 4);
        map.groups[0].set_owner(tenant, 2);
        map.groups[0].pin(tenant, true);
        rebalance(&mut map, &sizes);
        arrive(&mut map);
        assert_eq!(
            [0, 1, 2].map(|shard| map.groups[0].owners.iter().filter(|&&owner| owner == shard).count()),
            [15, 15, 1]
        );
    }
}
