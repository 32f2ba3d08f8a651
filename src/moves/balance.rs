//! Evens out the shards' bytes. Each group is spread by itself, so that every table's load is spread too.

use std::collections::BTreeMap;

use serde::Serialize;

use super::sizes::Sizes;
use crate::catalog::{Catalog, Group, Map};
use crate::error::{Result, SqlError, SqlState};

/// Added to each part's size, so that empty ones are evened out by count.
const LEAST_WEIGHT: u64 = 128;
/// Shares of the mean: sizes are estimates, so a smaller gap starts nothing, and the work ends short of none.
const WORTH_STARTING: f64 = 0.1;
const EVEN_ENOUGH: f64 = 0.01;

/// A row of `pgweave.rebalance_plan()`.
#[derive(Serialize)]
pub struct Leg<'a> {
    relations: Vec<&'a str>,
    source: &'a str,
    target: &'a str,
    parts: usize,
    bytes: u64,
}

/// A drained shard stays so only for an isolated tenant's sake.
pub fn rebalance(map: &mut Map, sizes: &Sizes) {
    map.drained = map.drained.iter().copied().filter(|&shard| map.holds_pinned(shard)).collect();
    spread(map, sizes, true);
}

pub fn drain(map: &mut Map, shard: u16, sizes: &Sizes) -> Result<()> {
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

/// Groups of few parts go first, and those of many make up for what they leave uneven.
fn spread(map: &mut Map, sizes: &Sizes, evens_out: bool) {
    let mut surplus = BTreeMap::from_iter(map.open_shards().into_iter().map(|shard| (shard, 0.0)));
    let mut groups = Vec::from_iter(map.groups.iter_mut().filter(|group| group.joins.is_none()));
    groups.sort_by_key(|group| group.owners.len());
    for group in groups {
        let weights = Vec::from_iter(sizes.of(group).into_iter().map(|bytes| (bytes + LEAST_WEIGHT) as f64));
        let held = |group: &Group, shard| {
            (0..weights.len()).filter(|&part| group.target_of(part) == shard).map(|part| weights[part]).sum::<f64>()
        };
        let (mut stay, mut leave) = (BTreeMap::<u16, Vec<usize>>::new(), Vec::new());
        for part in (0..weights.len()).filter(|&part| !group.is_pinned(part)) {
            let owner = group.owners[part];
            if surplus.contains_key(&owner) { stay.entry(owner).or_default() } else { &mut leave }.push(part);
        }
        let total =
            surplus.keys().map(|&shard| held(group, shard)).chain(leave.iter().map(|&part| weights[part])).sum::<f64>();
        let mean = total / surplus.len() as f64;
        let load = |(&shard, &more): (&u16, &f64)| (shard, held(group, shard) + more.clamp(-mean / 2.0, mean / 2.0));
        let mut loads = BTreeMap::from_iter(surplus.iter().map(load));
        leave.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
        for part in leave {
            let (shard, load) = lightest(&loads);
            loads.insert(shard, load + weights[part]);
            group.set_target(part, shard);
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

/// The heaviest shard gives to the lightest, for as long as that helps. No part moves twice, and no shard gives and takes.
fn even_out(
    group: &mut Group,
    weights: &[f64],
    mut movable: BTreeMap<u16, Vec<usize>>,
    mut loads: BTreeMap<u16, f64>,
    mean: f64,
) {
    let mut takers = loads.clone();
    while let Some((&from, parts)) = movable.iter_mut().max_by(|a, b| loads[a.0].total_cmp(&loads[b.0])) {
        let (to, least) = lightest(&takers);
        let gap = loads[&from] - least;
        let fitting = parts.iter().rposition(|&part| weights[part] <= gap / 2.0);
        let fitting = fitting.or_else(|| parts.iter().rposition(|&part| weights[part] < gap - WORTH_STARTING * mean));
        let Some(at) = fitting.filter(|_| gap > EVEN_ENOUGH * mean && loads[&from] > mean) else {
            movable.remove(&from);
            continue;
        };
        let part = parts.remove(at);
        group.set_target(part, to);
        loads.entry(from).and_modify(|load| *load -= weights[part]);
        takers.insert(to, least + weights[part]);
        takers.remove(&from);
        movable.remove(&to);
    }
}

/// What `map` has yet to move.
pub fn legs<'a>(catalog: &'a Catalog, map: &'a Map, sizes: &Sizes) -> Vec<Leg<'a>> {
    let mut legs = BTreeMap::new();
    for group in &map.groups {
        let tables = catalog
            .tables()
            .filter(|table| table.parent.is_none())
            .filter_map(|table| Some((&*table.name, table.distribution()?)));
        let relations = tables.chain(catalog.indexes().map(|index| (&*index.local_index.name, index.distribution())));
        let (relations, sizes) =
            (Vec::from_iter(relations.filter(|each| each.1.group.id == group.id).map(|each| each.0)), sizes.of(group));
        for part in group.moving() {
            let ends = [group.owners[part], group.target_of(part)];
            let [source, target] = ends.map(|shard| map.shards[usize::from(shard)].as_str());
            let leg = legs.entry((group.id, ends)).or_insert_with(|| Leg {
                relations: relations.clone(),
                source,
                target,
                parts: 0,
                bytes: 0,
            });
            (leg.parts, leg.bytes) = (leg.parts + 1, leg.bytes + sizes[part]);
        }
    }
    legs.into_values().collect()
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
        group.owners = (0..group.owners.len()).map(|part| group.target_of(part)).collect();
        map.end_job();
    }

    #[test]
    fn a_new_shard_takes_its_share_of_bytes_and_nothing_else_moves() {
        let mut dice = StdRng::seed_from_u64(1);
        for _ in 0..50 {
            let bytes = Vec::from_iter((0..960).map(|_| dice.random_range(0..1_000_000)));
            let (mut map, sizes) = (map(5, &[0, 1, 2, 3].repeat(240)), Sizes([(1, bytes.clone())].into()));
            rebalance(&mut map, &sizes);
            let group = &map.groups[0];
            assert!(group.moving().all(|part| group.target_of(part) == 4));
            let share = group.moving().map(|part| bytes[part]).sum::<u64>() as f64 / bytes.iter().sum::<u64>() as f64;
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
            &Sizes([(1, (0..30).map(|part| if part == 3 { 1 << 30 } else { 1 << 25 }).collect())].into()),
        );
        arrive(&mut map);
        assert_eq!(Vec::from_iter((0..30).filter(|&part| map.groups[0].owners[part] == 0)), [3]);
    }

    #[test]
    fn a_drained_shard_is_refilled_unless_it_holds_an_isolated_tenant() {
        let (mut map, sizes) = (map(3, &[0, 1, 2].repeat(10)), Sizes::default());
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
