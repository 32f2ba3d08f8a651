//! The client's timeouts. A shard sees only its own part of a statement or a transaction, so the proxy keeps the clocks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

use crate::backend::Settings;
use crate::cluster::{Activity, Cluster};
use crate::error::{Result, SqlError, SqlState};

/// `transaction_timeout`. Ends the session at its deadline, unless it is dropped first.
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

/// The timeouts that count the client's time, of which each shard sees only a part.
#[derive(Clone, Copy, Default)]
pub struct Timeouts {
    pub statement: Option<Duration>,
    idle_in_transaction: Option<Duration>,
    idle_session: Option<Duration>,
}

impl Timeouts {
    pub const NAMES: [&str; 4] =
        ["statement_timeout", "idle_in_transaction_session_timeout", "idle_session_timeout", "transaction_timeout"];

    pub fn of(settings: &Settings) -> Self {
        let [statement, idle_in_transaction, idle_session, _] = Self::NAMES.map(|name| time_limit(settings, name));
        Self { statement, idle_in_transaction, idle_session }
    }

    pub fn idle(&self, in_transaction: bool) -> Option<Duration> {
        if in_transaction { self.idle_in_transaction } else { self.idle_session }
    }

    pub fn limits_idling(&self) -> bool {
        self.idle_in_transaction.or(self.idle_session).is_some()
    }

    pub fn idle_error(in_transaction: bool) -> SqlError {
        let (code, what) = if in_transaction { ("25P03", "idle-in-transaction") } else { ("57P05", "idle-session") };
        SqlError::new(SqlState::from_code(code), format!("terminating connection due to {what} timeout"))
    }
}

/// `None` if the timeout is off.
pub(super) fn time_limit(settings: &Settings, name: &str) -> Option<Duration> {
    humantime::parse_duration(settings.get(name)?).ok().filter(|limit| !limit.is_zero())
}
