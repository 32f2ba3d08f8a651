//! `transaction_timeout`. Each shard counts only from when it joins, so the proxy keeps the transaction's own clock.

use std::time::Instant;

use tokio_util::task::AbortOnDropHandle;

use crate::error::{Result, SqlError, SqlState};
use crate::exec::Executor;
use crate::txn::Block;

/// Ends the session at its deadline, unless it is dropped first.
pub struct TransactionTimer {
    deadline: Instant,
    _task: AbortOnDropHandle<()>,
}

fn timed_out() -> SqlError {
    SqlError::new(SqlState::from_code("25P04"), "terminating connection due to transaction timeout")
        .hint("Shorten the transaction, or raise transaction_timeout.")
        .severity("FATAL")
}

impl Executor {
    /// As in Postgres, a timer that is running stops if the setting becomes zero, and ignores any other change.
    pub(in crate::exec) fn update_timer(&mut self) {
        let limit = self.txn.settings.current.get("transaction_timeout").filter(|_| self.txn.block != Block::Failed);
        match limit.and_then(|text| humantime::parse_duration(text).ok()).filter(|limit| !limit.is_zero()) {
            None => self.timer = None,
            Some(_) if self.timer.is_some() => {}
            Some(limit) => {
                let deadline = Instant::now() + limit.saturating_sub(self.txn.statement_time());
                let (cluster, activity) = (self.txn.cluster.clone(), self.txn.activity.clone());
                let waiting = tokio::spawn(async move {
                    tokio::time::sleep_until(deadline.into()).await;
                    activity.dismiss(timed_out());
                    // A cancel that is under way must not be aborted.
                    tokio::spawn(async move { activity.cancel(&cluster).await });
                });
                self.timer = Some(TransactionTimer { deadline, _task: AbortOnDropHandle::new(waiting) });
            }
        }
    }

    pub(in crate::exec) fn check_timer(&self) -> Result<()> {
        if self.timer.as_ref().is_some_and(|timer| timer.deadline <= Instant::now()) {
            Err(timed_out())
        } else {
            Ok(())
        }
    }
}
