//! A proxy's right to use a shard. The lease also tells the proxy that the shard is down, or that the catalog has
//! changed.
//!
//! A lease is a shared advisory lock on a connection of its own, kept by [`super::heartbeat`]. DDL takes that lock
//! exclusively before it commits, so DDL waits until each proxy has stopped starting statements or has lost the
//! connection. A proxy stops using an unresponsive shard before the shard would drop an unresponsive proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::backend::Endpoint;
use crate::error::{Result, SqlError};

/// How long a statement waits to see whether a shard that was down is back.
const RECHECK_WAIT: Duration = Duration::from_millis(500);

pub struct Lease {
    endpoint: Arc<Endpoint>,
    origin: Instant,
    /// When the lease expires, in milliseconds after `origin`.
    until: AtomicU64,
    revoked: AtomicBool,
    sole: AtomicBool,
    /// Why the last attempt to take the lease failed, if it did.
    failure: watch::Sender<Option<SqlError>>,
    heartbeat_requested: Notify,
}

impl Lease {
    pub(super) fn new(endpoint: Arc<Endpoint>) -> Self {
        let (origin, until, revoked) = (Instant::now(), AtomicU64::new(0), AtomicBool::new(false));
        Self {
            endpoint,
            origin,
            until,
            revoked,
            sole: AtomicBool::new(false),
            failure: watch::Sender::new(None),
            heartbeat_requested: Notify::new(),
        }
    }

    fn millis(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.origin).as_millis() as u64
    }

    pub fn is_held(&self, now: Instant) -> bool {
        self.millis(now) < self.until.load(Ordering::Acquire) && !self.revoked.load(Ordering::Acquire)
    }

    /// Whether the last attempt to take the lease succeeded. The lease may still be released for a moment, as it is for
    /// DDL.
    pub fn is_up(&self) -> bool {
        self.failure.borrow().is_none()
    }

    /// Whether no other proxy uses the shard. See [`super::sole_proxy`].
    pub fn is_sole(&self) -> bool {
        self.sole.load(Ordering::SeqCst)
    }

    pub(super) fn set_sole(&self, is_sole: bool) {
        self.sole.store(is_sole, Ordering::SeqCst);
    }

    /// Waits briefly until the lease is held, or returns why the shard is unavailable.
    pub async fn regain(&self) -> Result<()> {
        let mut failure = self.failure.subscribe();
        let time_limit = if failure.borrow().is_some() { RECHECK_WAIT } else { self.endpoint.timeout };
        self.request_heartbeat();
        let outcome = async {
            while !self.is_held(Instant::now()) && failure.changed().await.is_ok() && failure.borrow().is_none() {}
        };
        timeout(time_limit, outcome).await.ok();
        if self.is_held(Instant::now()) {
            return Ok(());
        }
        let failure = self.failure.borrow().clone();
        Err(failure.unwrap_or_else(|| self.endpoint.timed_out()))
    }

    pub fn request_heartbeat(&self) {
        self.heartbeat_requested.notify_one();
    }

    /// Keeps the shard out of use until recovery has resolved its prepared transactions.
    pub fn revoke(&self) {
        self.revoked.store(true, Ordering::Release);
        self.request_heartbeat();
    }

    pub(super) fn expire(&self) {
        self.until.store(0, Ordering::Release);
    }

    /// Turns a revocation into an expiry. Returns whether there was one.
    pub(super) fn take_revocation(&self) -> bool {
        let is_revoked = self.revoked.load(Ordering::Acquire);
        if is_revoked {
            self.expire();
            self.revoked.store(false, Ordering::Release);
        }
        is_revoked
    }

    /// Marks the shard as down. Returns whether it was up until now.
    pub(super) fn give_up(&self, why: SqlError) -> bool {
        self.expire();
        self.failure.send_replace(Some(why)).is_none()
    }

    pub(super) fn extend(&self, asked: Instant) {
        self.until.store(self.millis(asked + self.endpoint.timeout), Ordering::Release);
        self.failure.send_replace(None);
    }

    pub(super) async fn wait_for_heartbeat(&self, period: Duration) {
        timeout(period, self.heartbeat_requested.notified()).await.ok();
    }
}
