//! The parent keys that a statement has added or removed while foreign keys may be unenforced. Their child rows must
//! then change shard, which `integrity` does after the write.

use std::collections::{BTreeMap, BTreeSet};

/// With more keys than this for one index, they are no longer listed, and every orphaned child row is checked.
const MOST_KEYS: usize = 100_000;

#[derive(Default)]
pub struct ParentKeyChanges {
    /// Both maps are keyed by the id of the parent's global index.
    pub added: BTreeMap<u32, ParentKeys>,
    pub removed: BTreeMap<u32, ParentKeys>,
    /// Orphaned child rows are being moved. They were stored without foreign-key checks, so the move skips the checks
    /// too.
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
