//! How much data each bucket or range holds.

use std::collections::BTreeMap;

use crate::catalog::Group;

/// By colocation group, the bytes of each shard range's rows, without their indexes.
#[derive(Default)]
pub struct RangeSizes(pub BTreeMap<u32, Vec<u64>>);

impl RangeSizes {
    /// All zero if the group's number of ranges has changed since the estimate.
    pub fn of(&self, group: &Group) -> Vec<u64> {
        let known = self.0.get(&group.id).filter(|sizes| sizes.len() == group.owners.len());
        known.cloned().unwrap_or_else(|| vec![0; group.owners.len()])
    }
}
