//! Registers a client under its cancel key, and cancels its running statement on the shards.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::{Activity, Cluster, Interrupt, Role};
use crate::backend::BackendKey;

/// A backend ignores a cancel request that arrives before its statement, so the request is repeated.
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);
const CANCEL_TRIES: usize = 20;
/// A statement of one step is left to its shard's own `statement_timeout`, which needs no cancel request.
const TIMEOUT_GRACE: Duration = Duration::from_millis(20);

impl Activity {
    /// Adds a client to [`Cluster::activities`]. The caller removes the entry when the client leaves.
    pub fn register(cluster: &Cluster, role: Role) -> Arc<Self> {
        loop {
            // The id is above any real process id, so `pg_cancel_backend` cannot hit another session's backend with it.
            let key = BackendKey { pid: rand::random_range(1 << 23..i32::MAX), secret: rand::random() };
            if let dashmap::Entry::Vacant(entry) = cluster.activities.entry(key.pid) {
                return entry.insert(Arc::new(Self::new(key, role))).clone();
            }
        }
    }

    pub async fn cancel(&self, cluster: &Cluster) {
        self.halt(cluster, Interrupt::Cancel).await;
    }

    pub async fn halt(&self, cluster: &Cluster, reason: Interrupt) {
        let running = self.state().running;
        if let Some(started) = running {
            self.interrupt(cluster, started, reason).await;
        }
    }

    /// Cancels the client's statement after `limit`, in whichever step it is. Drop the future when the statement ends.
    pub async fn time_out(self: Arc<Self>, cluster: Arc<Cluster>, limit: Duration) -> Infallible {
        tokio::time::sleep(limit + TIMEOUT_GRACE).await;
        let mut cancelled = None;
        loop {
            let running = Some(self.state()).filter(|state| !state.is_untimed).and_then(|state| state.running);
            if let Some(started) = running.filter(|_| running != cancelled) {
                let (activity, cluster) = (self.clone(), cluster.clone());
                tokio::spawn(async move { activity.interrupt(&cluster, started, Interrupt::Timeout).await });
                cancelled = running;
            }
            tokio::time::sleep(CANCEL_INTERVAL).await;
        }
    }

    /// Cancels the statement that began at `started`, if it is still running, and waits a short while for it to end.
    pub(super) async fn interrupt(&self, cluster: &Cluster, started: Instant, reason: Interrupt) {
        for _ in 0..CANCEL_TRIES {
            let links = {
                let mut state = self.state();
                let can_yield = state.yielding.is_some() || state.write_yields.is_some();
                if state.running != Some(started) || reason == Interrupt::Yield && !can_yield {
                    return;
                }
                // A statement that yields is run again, so any other reason to stop it takes precedence.
                state.interrupt = state.interrupt.filter(|&first| first != Interrupt::Yield).or(Some(reason));
                state.cancels_in_flight += 1;
                state.links.clone()
            };
            self.changed.notify_waiters();
            join_all(links.iter().map(|link| cluster.shard(link.shard).endpoint.cancel(link.key))).await;
            self.state().cancels_in_flight -= 1;
            self.changed.notify_waiters();
            if self.state().running == Some(started) {
                tokio::time::sleep(CANCEL_INTERVAL).await;
            }
        }
    }
}
