//! What statements must know of a move: which keys may leave their shard at any moment, and which have left.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::{Catalog, Group, Placement, Table};
use crate::placement::ShardId;
use crate::wire::Oid;

/// Some parts of some groups.
#[derive(Default)]
pub struct ShardRangeSet {
    /// By id, the group as the parts are numbered, and whether each is in the set.
    groups: BTreeMap<u32, (Arc<Group>, Vec<bool>)>,
    /// Those of the groups, side tables too.
    tables: HashSet<Oid>,
    pub has_entries: bool,
}

/// The parts that are leaving one shard.
pub struct MovingRanges {
    pub source: ShardId,
    /// The version of the catalog that announced it.
    pub since: i64,
    pub ranges: ShardRangeSet,
}

impl ShardRangeSet {
    fn of(catalog: &Catalog, choose: impl Fn(&Table, &Group) -> Vec<bool>) -> Self {
        let mut set = Self::default();
        for table in catalog.tables_and_index_tables() {
            let Some(group) = table.distribution().map(|each| &each.group) else { continue };
            let (_, chosen) = set.groups.entry(group.id).or_insert_with(|| (group.clone(), choose(table, group)));
            if chosen.contains(&true) {
                set.tables.insert(table.oid);
                set.has_entries |= table.is_index_table();
            }
        }
        set.groups.retain(|_, (_, chosen)| chosen.contains(&true));
        set
    }

    /// The parts of `then` that are elsewhere `now`. Only moves lie between the two.
    pub fn moved(then: &Catalog, now: &Catalog) -> Self {
        Self::of(then, |table, old| {
            match now.table(table.oid).and_then(|table| table.distribution()).map(|each| &each.group) {
                Some(new) if new.has_same_ranges(old) => {
                    old.owners.iter().zip(&new.owners).map(|(a, b)| a != b).collect()
                }
                new => vec![!new.is_some_and(|new| new.places_like(old)); old.owners.len()],
            }
        })
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn has_table(&self, table: Oid) -> bool {
        self.tables.contains(&table)
    }

    pub fn of_group(&self, id: u32) -> Option<&[bool]> {
        self.groups.get(&id).map(|(_, chosen)| &chosen[..])
    }

    /// `parts` are numbered as in `group`, and `None` is any. `or_beside` adds the rest of their shards, as triggers need.
    pub fn overlaps(&self, group: &Arc<Group>, parts: impl FnOnce() -> Option<Vec<usize>>, or_beside: bool) -> bool {
        self.groups.get(&group.id).is_some_and(|(own, chosen)| {
            let is_alike = Arc::ptr_eq(own, group) || own.has_same_ranges(group);
            let is_beside =
                |part: usize| own.owners.iter().zip(chosen).any(|(&owner, &is)| is && owner == own.owners[part]);
            !is_alike
                || parts()
                    .is_none_or(|parts| parts.into_iter().any(|part| chosen[part] || or_beside && is_beside(part)))
        })
    }

    /// A statement on these tables may use rows in the set, if only through an index or a cascade.
    pub fn affects(&self, catalog: &Catalog, tables: &[Oid]) -> bool {
        let reaches_further = |table: &Arc<Table>| {
            table.placement == Placement::Reference
                || self.has_entries && (table.distribution().is_some() || !catalog.indexes_of(table).is_empty())
        };
        tables.iter().any(|&oid| self.has_table(oid) || catalog.table(oid).is_some_and(reaches_further))
    }
}

impl MovingRanges {
    pub(super) fn of(catalog: &Catalog) -> Option<Self> {
        let (source, since) = catalog.map.job.as_ref()?.source?;
        let leaves = |group: &Group, part| group.owners[part] == source && group.target_of(part) != source;
        let ranges =
            ShardRangeSet::of(catalog, |_, group| (0..group.owners.len()).map(|part| leaves(group, part)).collect());
        Some(Self { source: ShardId(source), since, ranges })
    }
}

pub fn bits_sql(bits: impl Iterator<Item = bool>) -> String {
    format!("B'{}'", String::from_iter(bits.map(|bit| if bit { '1' } else { '0' })))
}

/// The condition of a keyed table's guard. It holds for as long as the transit, whichever parts have switched.
pub fn guard_sql(catalog: &Catalog, table: &Table, shard: ShardId) -> Option<String> {
    let (distribution, key) = (table.distribution()?, table.key_sql("NEW."));
    let group = &distribution.group;
    let Some((since, leaving)) =
        catalog.active_move.as_ref().and_then(|each| Some((each.since, each.ranges.of_group(group.id)?)))
    else {
        return Some(distribution.belongs_sql(&key, shard));
    };
    let before = bits_sql(group.owners.iter().map(|&owner| owner == shard.0));
    let after = (0..leaving.len()).map(|part| if leaving[part] { group.target_of(part) } else { group.owners[part] });
    let after = bits_sql(after.map(|owner| owner == shard.0));
    Some(format!("pgweave.belongs({since}, {}, {}, {before}, {after})", group.id, distribution.shard_range_sql(&key)))
}
