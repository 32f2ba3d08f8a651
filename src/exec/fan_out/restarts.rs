//! Decides whether a statement starts again with a new snapshot, after a commit has overtaken the last one.

use std::time::Instant;

use crate::cluster::LONGEST_PAUSE;
use crate::error::{Result, Retry, SqlError};

/// A restart is caused by another transaction's commit, so each one is progress for somebody.
const MOST_RESTARTS: usize = 100;
/// So many runs hope for a moment without commits. Later ones hold commits back.
const HOPEFUL_RUNS: usize = 2;

#[derive(Clone, Copy)]
pub struct Restarts {
    pub count: usize,
    run_began: Instant,
}

impl Default for Restarts {
    fn default() -> Self {
        Self { count: 0, run_began: Instant::now() }
    }
}

impl Restarts {
    pub fn pauses_commits(&self) -> bool {
        self.count >= HOPEFUL_RUNS
    }

    /// Counts a run that has ended, and says whether another may follow.
    pub fn allow_after<T>(&mut self, outcome: &Result<T>) -> bool {
        let retry = outcome.as_ref().err().and_then(SqlError::retry);
        let outlasts_pause = retry == Some(Retry::SnapshotOvertaken) && self.run_began.elapsed() > LONGEST_PAUSE;
        *self = Self { count: self.count + 1, run_began: Instant::now() };
        matches!(retry, Some(Retry::RowMoved | Retry::SnapshotOvertaken))
            && self.count <= MOST_RESTARTS
            && !(outlasts_pause && self.pauses_commits())
    }
}
