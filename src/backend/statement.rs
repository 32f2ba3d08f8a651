//! Which statements a connection has prepared.

use std::collections::VecDeque;

use foldhash::HashMap;

/// The prepared statements of one backend, with least-recently-used eviction.
pub(super) struct PreparedCache {
    last_use: HashMap<u64, u64>,
    /// Each Parse that has been sent and not answered. After an error the backend skips them, so they must be
    /// forgotten.
    unconfirmed: VecDeque<Option<u64>>,
    /// Eviction candidates as `(last use, id)` at the latest sort, oldest last. A statement that has been used since is
    /// skipped.
    by_age: Vec<(u64, u64)>,
    clock: u64,
    capacity: usize,
}

impl PreparedCache {
    pub fn new(capacity: usize) -> Self {
        Self { last_use: HashMap::default(), unconfirmed: VecDeque::new(), by_age: Vec::new(), clock: 0, capacity }
    }

    pub fn touch(&mut self, id: u64) -> bool {
        self.clock += 1;
        self.last_use.get_mut(&id).map(|last| *last = self.clock).is_some()
    }

    /// Records a Parse. Returns a statement to close if the cache is full.
    pub fn add(&mut self, id: Option<u64>) -> Option<u64> {
        self.unconfirmed.push_back(id);
        self.last_use.insert(id?, self.clock);
        if self.last_use.len() <= self.capacity {
            return None;
        }
        loop {
            if self.by_age.is_empty() {
                self.by_age.extend(self.last_use.iter().map(|(&id, &last)| (last, id)));
                self.by_age.sort_unstable_by(|a, b| b.cmp(a));
            }
            let (last, oldest) = self.by_age.pop()?;
            if self.last_use.get(&oldest) == Some(&last) {
                return self.last_use.remove(&oldest).map(|_| oldest);
            }
        }
    }

    pub fn confirm(&mut self) {
        self.unconfirmed.pop_front();
    }

    pub fn forget_unconfirmed(&mut self) {
        for id in self.unconfirmed.drain(..).flatten() {
            self.last_use.remove(&id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PreparedCache;

    #[test]
    fn closes_the_statement_that_was_used_longest_ago() {
        let mut prepared = PreparedCache::new(3);
        let mut run = |id| if prepared.touch(id) { None } else { prepared.add(Some(id)) };
        let closed = Vec::from_iter([1, 2, 3, 1, 4, 3, 5, 6, 7, 5, 8].into_iter().filter_map(&mut run));
        assert_eq!(closed, [2, 1, 4, 3, 6]);
    }
}
