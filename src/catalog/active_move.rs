//! What statements must know of a move: which keys may leave their shard at any moment.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::{Group, Map, Table};
use crate::placement::ShardId;
use crate::wire::Oid;

/// A set of shard ranges, from any number of colocation groups.
#[derive(Clone, Default)]
pub struct ShardRangeSet {
    /// By group id: the group whose numbering is used, and whether each of its shard ranges is in the set.
    groups: BTreeMap<u32, (Arc<Group>, Vec<bool>)>,
    /// The tables, index tables included, that have a shard range in the set.
    tables: HashSet<Oid>,
    pub has_entries: bool,
}

/// The shard ranges that are leaving one shard.
#[derive(Clone)]
pub struct MovingRanges {
    pub source: ShardId,
    /// The catalog version that announced the move from `source`.
    pub since: i64,
    pub ranges: ShardRangeSet,
}

impl ShardRangeSet {
    pub(super) fn of<'a>(
        tables: impl Iterator<Item = &'a Arc<Table>>,
        choose: impl Fn(&Table, &Group) -> Vec<bool>,
    ) -> Self {
        let mut set = Self::default();
        for table in tables {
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

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn has_table(&self, table: Oid) -> bool {
        self.tables.contains(&table)
    }

    pub fn of_group(&self, id: u32) -> Option<&[bool]> {
        self.groups.get(&id).map(|(_, chosen)| &chosen[..])
    }

    /// Whether any of `ranges` is in the set. They are numbered as in `group`, and `None` means all. With `or_beside`,
    /// a range also counts if its shard has one in the set, since a trigger can touch any row of its shard.
    pub fn overlaps(&self, group: &Arc<Group>, ranges: impl FnOnce() -> Option<Vec<usize>>, or_beside: bool) -> bool {
        self.groups.get(&group.id).is_some_and(|(own, chosen)| {
            let is_alike = Arc::ptr_eq(own, group) || own.has_same_ranges(group);
            let is_beside =
                |range: usize| own.owners.iter().zip(chosen).any(|(&owner, &is)| is && owner == own.owners[range]);
            !is_alike
                || ranges()
                    .is_none_or(|ranges| ranges.into_iter().any(|range| chosen[range] || or_beside && is_beside(range)))
        })
    }
}

impl MovingRanges {
    pub(super) fn of<'a>(map: &Map, tables: impl Iterator<Item = &'a Arc<Table>>) -> Option<Self> {
        let (source, since) = map.job.as_ref()?.source?;
        let leaves = |group: &Group, range| group.owners[range] == source && group.target_of(range) != source;
        let ranges =
            ShardRangeSet::of(tables, |_, group| (0..group.owners.len()).map(|range| leaves(group, range)).collect());
        Some(Self { source: ShardId(source), since, ranges })
    }
}
