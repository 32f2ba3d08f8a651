//! The parent keys that a statement has added or removed, while child rows may be without their parent.

use std::collections::{BTreeMap, BTreeSet};

/// Past this many for one index, every child without a parent is looked at.
const MOST_KEYS: usize = 100_000;

#[derive(Default)]
pub struct ParentKeyChanges {
    /// By the id of the parent's global index.
    pub added: BTreeMap<u32, ParentKeys>,
    pub removed: BTreeMap<u32, ParentKeys>,
    /// Such children are changing shard. They were stored without a check of their foreign keys, and are so again.
    pub is_moving_orphans: bool,
}

impl ParentKeyChanges {
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }
}

/// Keys as the text of each column. `None` stands for every key.
pub struct ParentKeys(pub Option<BTreeSet<Vec<String>>>);

impl Default for ParentKeys {
    fn default() -> Self {
        Self(Some(BTreeSet::new()))
    }
}

impl ParentKeys {
    pub fn extend(&mut self, keys: impl Iterator<Item = Vec<String>>) {
        if let Some(known) = &mut self.0 {
            known.extend(keys);
        }
        self.0.take_if(|known| known.len() > MOST_KEYS);
    }
}
