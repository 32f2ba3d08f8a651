//! `transaction_timeout`. Each shard counts only from when it joins, so the proxy keeps the transaction's own clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{Activity, Cluster};
use crate::error::{Result, SqlError, SqlState};

/// Ends the session at its deadline, unless it is dropped first.
pub struct TransactionTimer {
    deadline: Instant,
    _task: AbortOnDropHandle<()>,
}

impl TransactionTimer {
    pub fn start(cluster: Arc<Cluster>, activity: Arc<Activity>, left: Duration) -> Self {
        let deadline = Instant::now() + left;
        let waiting = tokio::spawn(async move {
            tokio::time::sleep_until(deadline.into()).await;
            activity.terminate(timed_out());
            // A task of its own, so that dropping the timer does not abort a cancel that is under way.
            tokio::spawn(async move { activity.cancel(&cluster).await });
        });
        Self { deadline, _task: AbortOnDropHandle::new(waiting) }
    }

    pub fn check(&self) -> Result<()> {
        if self.deadline <= Instant::now() { Err(timed_out()) } else { Ok(()) }
    }
}

fn timed_out() -> SqlError {
    SqlError::new(SqlState::from_code("25P04"), "terminating connection due to transaction timeout")
        .hint("Shorten the transaction, or raise transaction_timeout.")
        .severity("FATAL")
}
