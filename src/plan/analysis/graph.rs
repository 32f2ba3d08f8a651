//! Questions that the planner asks of the graph of columns.

use std::collections::BTreeSet;

use super::{Analysis, BlockId, SourceId, SourceKind, VarId};
use crate::placement::Family;
use crate::plan::key_filter::{KeyFilter, KeyList};
use crate::plan::prune::RangeLimit;

/// One list is enough to pin a key. More only help when a value cannot be evaluated.
const MOST_LISTS: usize = 4;

impl Analysis {
    pub(super) fn add_edge(&mut self, from: VarId, to: VarId) {
        if self.vars[from].family.is_some() && self.vars[from].family == self.vars[to].family {
            self.vars[from].outflow.push(to);
            self.vars[to].inflow.push(from);
        }
    }

    fn closure(&self, start: VarId, forward: bool) -> BTreeSet<VarId> {
        let (mut seen, mut queue) = (BTreeSet::from([start]), vec![start]);
        while let Some(var) = queue.pop() {
            let next = if forward { &self.vars[var].outflow } else { &self.vars[var].inflow };
            queue.extend(next.iter().filter(|&&next| seen.insert(next)));
        }
        seen
    }

    /// The columns that limit `var`, itself included.
    pub fn limiters(&self, var: VarId) -> BTreeSet<VarId> {
        self.closure(var, false)
    }

    /// The columns that equal `var`, and are no outer join's NULL, in every row that matters.
    pub fn equals(&self, var: VarId) -> BTreeSet<VarId> {
        &self.closure(var, false) & &self.closure(var, true)
    }

    pub(super) fn key_lists(&self, var: VarId) -> Vec<KeyList> {
        self.limiters(var).into_iter().flat_map(|var| &self.vars[var].seeds).take(MOST_LISTS).cloned().collect()
    }

    /// A condition equates the column with constants, or with `or_range`, compares it with one.
    pub fn has_values(&self, var: VarId, or_range: bool) -> bool {
        let is_constant = |limit: &RangeLimit| limit.term.is_some() || limit.span.is_some();
        !self.vars[var].seeds.is_empty() || or_range && self.vars[var].limits.iter().any(is_constant)
    }

    pub fn has_one_value(&self, var: VarId) -> bool {
        self.key_lists(var).iter().any(KeyList::is_single)
    }

    /// The columns that limit it, or that it limits.
    pub fn neighbours(&self, var: VarId) -> BTreeSet<VarId> {
        &self.closure(var, false) | &self.closure(var, true)
    }

    pub fn key_vars(&self, source: SourceId) -> Vec<VarId> {
        let source = &self.sources[source];
        let key = source.table().and_then(|table| table.distribution()).into_iter().flat_map(|each| &each.key);
        key.map(|column| source.vars[column.index]).collect()
    }

    pub fn key_filter(&self, source: SourceId) -> Option<KeyFilter> {
        let has_lookup = |&other: &SourceId| {
            other != source && self.sources[other].lookup.is_some() && self.shares_key(source, other)
        };
        let parents = self.sources[source].parents.iter().copied().chain((0..self.sources.len()).filter(has_lookup));
        Some(KeyFilter {
            parents: parents.filter_map(|placement_parent| self.own_filter(placement_parent)).collect(),
            ..self.own_filter(source)?
        })
    }

    fn own_filter(&self, source: SourceId) -> Option<KeyFilter> {
        let mut key_filter = KeyFilter::unlimited(self.sources[source].table()?.distribution()?);
        for (column, var) in self.key_vars(source).into_iter().enumerate() {
            key_filter.columns[column] = self.key_lists(var);
            // Another column's collation may order equal values otherwise.
            let is_alike = |&other: &VarId| other == var || self.vars[var].family != Some(Family::Text);
            let limiters = key_filter.distribution.group.order.iter().flat_map(|_| self.limiters(var)).filter(is_alike);
            key_filter.limits[column] =
                limiters.flat_map(|var| &self.vars[var].limits).take(2 * MOST_LISTS).cloned().collect();
        }
        Some(KeyFilter { lookup: self.sources[source].lookup.clone(), ..key_filter })
    }

    /// The rows of `other` that go with a row of `anchor` are on that row's shard.
    pub fn follows(&self, other: SourceId, anchor: SourceId) -> bool {
        self.sources[other].parents.contains(&anchor) || self.shares_key(other, anchor)
    }

    pub(super) fn shares_key(&self, other: SourceId, anchor: SourceId) -> bool {
        let distribution = |source: SourceId| self.sources[source].table()?.distribution();
        let mut keys = self.key_vars(anchor).into_iter().zip(self.key_vars(other));
        distribution(other).zip(distribution(anchor)).is_some_and(|(own, theirs)| own.is_colocated_with(theirs))
            && keys.all(|(from, to)| self.limiters(to).contains(&from))
    }

    pub fn is_within(&self, inner: BlockId, outer: BlockId) -> bool {
        (outer..self.blocks[outer].end).contains(&inner)
    }

    pub fn sources_within(&self, block: BlockId) -> impl Iterator<Item = SourceId> {
        self.blocks[block..self.blocks[block].end].iter().flat_map(|block| block.sources.iter().copied())
    }

    /// Each shard has whole groups, windows and sets of duplicates of the block, when it is split by `anchor`'s key.
    pub fn keeps_partitions(&self, block: BlockId, anchor: SourceId) -> bool {
        let keys: Vec<_> = self.key_vars(anchor).into_iter().map(|key| self.equals(key)).collect();
        let has_key = |partition: &Vec<VarId>| keys.iter().all(|key| partition.iter().any(|var| key.contains(var)));
        self.blocks[block].partitions.iter().all(has_key)
    }

    /// The blocks from `anchor`'s up to `root`, if each row that `root` joins comes from exactly one row, or one key,
    /// of `anchor`. Then the shards' rows add up to the whole.
    pub fn path_to(&self, anchor: SourceId, root: BlockId) -> Option<Vec<BlockId>> {
        let (mut source, mut path) = (anchor, Vec::new());
        loop {
            let id = self.sources[source].block;
            let block = &self.blocks[id];
            if self.sources[source].nullable || !self.is_within(id, root) {
                return None;
            }
            path.push(id);
            if id == root {
                return Some(path);
            }
            let &[fed] = &block.feeds[..] else { return None };
            let is_cte = matches!(self.sources[fed].kind, SourceKind::Cte(_));
            if block.limited
                || block.ordered
                || block.recursive
                || block.writes
                || (is_cte && block.volatile)
                || !self.keeps_partitions(id, anchor)
            {
                return None;
            }
            source = fed;
        }
    }
}
