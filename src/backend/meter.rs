//! What a statement has cost on one shard or in one global index, for `EXPLAIN ANALYZE`.

use std::ops::AddAssign;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    /// Round trips.
    pub requests: u64,
    /// Rows returned or written.
    pub rows: u64,
    pub time: Duration,
}

impl AddAssign for Meter {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            requests: self.requests + other.requests,
            rows: self.rows + other.rows,
            time: self.time + other.time,
        };
    }
}
