//! Which shard owns each shard range of a colocation group, and where a move is to take it. A shard range is a hash
//! bucket, a range of keys, or an isolated tenant.

use super::map::{Group, Map, StoredBound, StoredPlacement, TableEntry, Tenant};
use crate::error::{Result, SqlError, SqlState};

impl Group {
    pub fn bucket_count(&self) -> u32 {
        (self.owners.len() - self.tenants.len()) as u32
    }

    pub fn bounds(&self) -> &[StoredBound] {
        self.order.as_ref().map_or(&[], |order| &order.bounds)
    }

    pub fn bounds_mut(&mut self) -> &mut [StoredBound] {
        self.order.as_mut().map_or(&mut [], |order| &mut order.bounds)
    }

    /// Whether each key has the same shard range in both groups.
    pub fn has_same_ranges(&self, other: &Self) -> bool {
        fn edges(group: &Group) -> impl Iterator<Item = (&[String], bool)> {
            let tenants = group.tenants.iter().map(|tenant| (&tenant.values[..], false));
            group.bounds().iter().map(|bound| (&bound.values[..], bound.after)).chain(tenants)
        }
        self.owners.len() == other.owners.len() && edges(self).eq(edges(other))
    }

    /// Whether each key has the same shard in both groups. A bound between two ranges on one shard makes no difference.
    pub fn places_like(&self, other: &Self) -> bool {
        fn changes(group: &Group) -> impl Iterator<Item = (&[String], bool, u16)> {
            let bounds = group.bounds().iter().zip(group.owners.windows(2)).filter(|(_, pair)| pair[0] != pair[1]);
            bounds.map(|(bound, pair)| (&bound.values[..], bound.after, pair[1]))
        }
        match self.order.as_ref().zip(other.order.as_ref()) {
            Some((own, theirs)) => {
                own.columns == theirs.columns && self.owners[0] == other.owners[0] && changes(self).eq(changes(other))
            }
            None => self.order == other.order && self.owners == other.owners && self.has_same_ranges(other),
        }
    }

    pub fn target_of(&self, range: usize) -> u16 {
        self.targets.get(range).copied().unwrap_or(self.owners[range])
    }

    /// Has the next move take the shard range to `shard`.
    pub fn set_target(&mut self, range: usize, shard: u16) {
        if self.targets.is_empty() {
            self.targets = self.owners.clone();
        }
        self.targets[range] = shard;
    }

    /// Records that the shard range is now on `shard`.
    pub fn set_owner(&mut self, range: usize, shard: u16) {
        self.owners[range] = shard;
        self.targets.get_mut(range).into_iter().for_each(|target| *target = shard);
    }

    pub fn moving(&self) -> impl Iterator<Item = usize> {
        (0..self.targets.len()).filter(|&range| self.targets[range] != self.owners[range])
    }

    pub fn is_pinned(&self, range: usize) -> bool {
        match &self.order {
            Some(order) => range.checked_sub(1).is_some_and(|start| order.bounds[start].pinned),
            None => range.checked_sub(self.bucket_count() as usize).is_some_and(|tenant| self.tenants[tenant].pinned),
        }
    }

    pub fn pin(&mut self, range: usize, pinned: bool) {
        let buckets = self.bucket_count() as usize;
        let flag = match &mut self.order {
            Some(order) => range.checked_sub(1).map(|start| &mut order.bounds[start].pinned),
            None => range.checked_sub(buckets).map(|tenant| &mut self.tenants[tenant].pinned),
        };
        flag.into_iter().for_each(|flag| *flag = pinned);
    }

    /// Gives a hashed key a shard range of its own, unless it has one, and returns that range.
    pub fn isolate_tenant(&mut self, values: Vec<String>, bucket: u32) -> usize {
        let known = self.tenants.iter().position(|tenant| tenant.values == values);
        let range = known.map_or(self.owners.len(), |tenant| self.bucket_count() as usize + tenant);
        if known.is_none() {
            self.insert_range(range, bucket as usize);
            self.tenants.push(Tenant { values, bucket, pinned: false });
        }
        range
    }

    pub(super) fn insert_range(&mut self, at: usize, like: usize) {
        for shards in [&mut self.owners, &mut self.targets].into_iter().filter(|shards| !shards.is_empty()) {
            shards.insert(at, shards[like]);
        }
    }

    /// Leaves every shard range where it is now, and removes the tenants and bounds that existed only for the move.
    fn end_move(&mut self) {
        Vec::from_iter(self.moving()).into_iter().for_each(|range| self.pin(range, false));
        self.targets.clear();
        let (buckets, owners) = (self.bucket_count() as usize, &mut self.owners);
        for at in (0..self.tenants.len()).rev() {
            if !self.tenants[at].pinned && owners[buckets + at] == owners[self.tenants[at].bucket as usize] {
                self.tenants.remove(at);
                owners.remove(buckets + at);
            }
        }
        let Some(bounds) = self.order.as_mut().map(|order| &mut order.bounds) else { return };
        for at in (0..bounds.len()).rev() {
            if std::mem::take(&mut bounds[at].passing) && owners[at] == owners[at + 1] {
                bounds.remove(at);
                owners.remove(at + 1);
            }
        }
    }
}

impl Map {
    /// The lowest shard that still has shard ranges to move away.
    pub fn next_source(&self) -> Option<u16> {
        self.groups.iter().flat_map(|group| group.moving().map(|range| group.owners[range])).min()
    }

    /// Fails unless the shard may be dropped from the configuration.
    pub fn check_removable(&self, shard: u16) -> Result<()> {
        let holds_ranges =
            self.groups.iter().any(|group| group.owners.contains(&shard) || group.targets.contains(&shard));
        let is_undeclared = |entry: &TableEntry| entry.placement == StoredPlacement::Undeclared;
        let hint = match shard {
            0 => "It is the home shard, which cannot be removed.",
            _ if holds_ranges || !self.drained.contains(&shard) => "To remove it, first empty it with pgweave.drain().",
            _ if self.tables.iter().any(is_undeclared) => {
                "To remove it, first distribute the tables that are undeclared."
            }
            _ => return Ok(()),
        };
        let message =
            format!("the cluster has a shard \"{}\"; list it under [[shards]]", self.shards[usize::from(shard)]);
        Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).hint(hint))
    }

    pub fn holds_pinned(&self, shard: u16) -> bool {
        self.groups
            .iter()
            .any(|group| (0..group.owners.len()).any(|range| group.target_of(range) == shard && group.is_pinned(range)))
    }

    /// For each group that is to merge into another, copies the other group's move targets.
    pub fn retarget_merging_groups(&mut self) {
        for at in 0..self.groups.len() {
            let goal = self.groups[at]
                .joins
                .and_then(|id| self.group(id))
                .filter(|goal| goal.has_same_ranges(&self.groups[at]));
            match goal.map(|goal| Vec::from_iter((0..goal.owners.len()).map(|range| goal.target_of(range)))) {
                Some(targets) => self.groups[at].targets = targets,
                None => self.groups[at].joins = None,
            }
        }
    }

    /// Ends the move, whether it finished or was abandoned, and merges the groups whose owners now match.
    pub fn end_job(&mut self) {
        self.job = None;
        self.groups.iter_mut().for_each(Group::end_move);
        let has_arrived =
            |group: &Group| Some((group.id, self.group(group.joins?).filter(|goal| goal.places_like(group))?.id));
        for (from, to) in Vec::from_iter(self.groups.iter().filter_map(has_arrived)) {
            let tables = self.tables.iter_mut().filter_map(|entry| match &mut entry.placement {
                StoredPlacement::Keyed { group, .. } => Some(group),
                _ => None,
            });
            let users = tables.chain(self.functions.iter_mut().map(|entry| &mut entry.group));
            users
                .chain(self.groups.iter_mut().filter_map(|group| group.joins.as_mut()))
                .filter(|id| **id == from)
                .for_each(|id| *id = to);
            self.groups.retain(|group| group.id != from);
        }
    }

    /// If the group is to merge into another, sets its move targets to the other group's owners.
    pub fn resume_merge(&mut self, id: u32) {
        let goal = self.group(id).and_then(|own| self.group(own.joins?).filter(|goal| goal.has_same_ranges(own)));
        if let Some((owners, group)) = goal.map(|goal| goal.owners.clone()).zip(self.group_mut(id)) {
            owners.into_iter().enumerate().for_each(|(range, shard)| group.set_target(range, shard));
        }
    }
}
