//! What one client is doing, like a row of `pg_stat_activity`. Cancel requests, the deadlock detector and DDL read this
//! state to stop the client's statement.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::Role;
use crate::backend::BackendKey;
use crate::error::{Reason, Result, Retry, SqlError, SqlState};
use crate::placement::ShardId;
use crate::wire::Oid;

const MAX_TEXT: usize = 1024;
const MAX_RUNNING_TEXT: usize = 64 << 10;

pub struct Activity {
    /// The key that the client receives in BackendKeyData, and sends back in a cancel request.
    pub key: BackendKey,
    pub role: Role,
    state: Mutex<ActivityState>,
    pub(super) changed: Notify,
    /// Wakes the idle session for a notification, a termination or a shutdown.
    pub wakeup: Notify,
}

#[derive(Default)]
pub(super) struct ActivityState {
    /// When the running statement started.
    pub running: Option<Instant>,
    /// The start time of the statement that took the transaction's first connection.
    pub began: Option<Instant>,
    pub tables: Option<Arc<[Oid]>>,
    /// The catalog version under which the running statement was routed to `tables`.
    pub routed: i64,
    /// The transaction is pgweave's own background work, so the deadlock detector aborts it rather than a client's.
    pub is_preferred_victim: bool,
    pub yielding: Option<Yielding>,
    /// The statement is a write that can be undone and run again. The number says how often it has been.
    pub write_yields: Option<usize>,
    pub links: Vec<Link>,
    /// The backend that holds the session's advisory locks, while no statement is using that backend.
    pub kept: Option<Link>,
    awaits_pool: bool,
    /// `statement_timeout` does not apply to the rest of the statement.
    pub is_untimed: bool,
    pub interrupt: Option<Interrupt>,
    pub cancels_in_flight: usize,
    /// The client's address. `None` for pgweave's own work.
    address: Option<SocketAddr>,
    /// The first [`MAX_TEXT`] bytes of the latest statement or, while it runs, [`MAX_RUNNING_TEXT`].
    text: String,
    received: Option<SystemTime>,
    in_transaction: bool,
    /// The error that the session must end with, once it has been told to.
    termination: Option<SqlError>,
}

/// Marks a statement that locks `tables` on several shards. To end a deadlock, the statement can release those locks
/// and start again.
#[derive(Clone)]
pub struct Yielding {
    pub tables: Arc<[Oid]>,
    /// Earlier statements of the transaction may hold locks, which yielding does not release.
    pub has_earlier_locks: bool,
}

/// One row of the view `pgweave.clients`.
pub struct ClientStatus {
    pub address: SocketAddr,
    pub state: &'static str,
    pub text: String,
    pub running_for: Option<Duration>,
    pub links: Vec<Link>,
}

/// A backend on a shard that is working for the client.
#[derive(Clone, Copy)]
pub struct Link {
    pub shard: ShardId,
    pub key: BackendKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    Cancel,
    /// `statement_timeout` has passed.
    Timeout,
    /// The client has disconnected.
    Abandoned,
    Deadlock,
    /// The statement is part of a deadlock and can start again, so it must release its locks.
    Yield,
    /// DDL has moved the rows of one of the statement's tables, so the plan would look on the wrong shards.
    Moved,
}

impl Interrupt {
    pub fn error(self) -> SqlError {
        match self {
            Self::Cancel => SqlError::new(SqlState::QUERY_CANCELED, "canceling statement due to user request"),
            Self::Timeout => SqlError::new(SqlState::QUERY_CANCELED, "canceling statement due to statement timeout"),
            Self::Abandoned => SqlError::new(SqlState::QUERY_CANCELED, "canceling statement whose client has gone")
                .because(Reason::ClientGone),
            Self::Deadlock => SqlError::deadlock(),
            Self::Yield => Retry::LocksYielded.into(),
            Self::Moved => Retry::PlacementChanged.into(),
        }
    }
}

impl Activity {
    pub(super) fn new(key: BackendKey, role: Role) -> Self {
        Self { key, role, state: Mutex::default(), changed: Notify::new(), wakeup: Notify::new() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, ActivityState> {
        self.state.lock()
    }

    pub fn start(&self, now: Instant) {
        self.state().running = Some(now);
    }

    pub fn set_client_address(&self, address: SocketAddr) {
        self.state().address = Some(address);
    }

    pub fn set_statement_text(&self, text: &str) {
        let mut own = self.state();
        text[..text.floor_char_boundary(MAX_RUNNING_TEXT)].clone_into(&mut own.text);
        own.received = Some(SystemTime::now());
    }

    /// The text of the client's running statement, unless it is too long to be kept.
    pub fn statement_text(&self) -> Option<String> {
        let own = self.state();
        (own.received.is_some() && own.text.len() + char::MAX.len_utf8() <= MAX_RUNNING_TEXT).then(|| own.text.clone())
    }

    pub fn statement_start(&self) -> Option<SystemTime> {
        self.state().received
    }

    /// Called just before ReadyForQuery.
    pub fn set_idle(&self, in_transaction: bool) {
        let mut own = self.state();
        own.in_transaction = in_transaction;
        if own.text.len() > MAX_TEXT {
            own.text = own.text[..own.text.floor_char_boundary(MAX_TEXT)].into();
        }
    }

    pub fn status(&self) -> Option<ClientStatus> {
        let own = self.state();
        let state = match (own.awaits_pool, own.running, own.in_transaction) {
            (true, ..) => "waiting for a connection",
            (_, Some(_), _) => "active",
            (.., true) => "idle in transaction",
            _ => "idle",
        };
        let (text, running_for) =
            (own.text[..own.text.floor_char_boundary(MAX_TEXT)].into(), own.running.map(|since| since.elapsed()));
        Some(ClientStatus { address: own.address?, state, text, running_for, links: own.links.clone() })
    }

    /// Ends the session with a FATAL error, once the running statement has ended.
    pub fn terminate(&self, why: SqlError) {
        self.state().termination.get_or_insert(why.severity("FATAL"));
        self.wakeup.notify_one();
    }

    pub fn check_terminated(&self) -> Result<()> {
        self.state().termination.clone().map_or(Ok(()), Err)
    }

    pub fn is_running(&self) -> bool {
        self.state().running.is_some()
    }

    pub fn set_tables(&self, tables: &Arc<[Oid]>, version: i64) {
        let mut state = self.state();
        (state.tables, state.routed) = (Some(tables.clone()), version);
    }

    pub fn set_untimed(&self, is_untimed: bool) {
        self.state().is_untimed = is_untimed;
    }

    pub fn prefer_as_victim(&self) {
        self.state().is_preferred_victim = true;
    }

    /// Marks the statement as ended. Waits for cancel requests in flight, so that none can hit a later statement.
    pub async fn stop(&self) -> Option<Interrupt> {
        let interrupt = {
            let mut state = self.state();
            (state.running, state.tables, state.yielding, state.awaits_pool) = (None, None, None, false);
            state.write_yields = None;
            state.interrupt.take()
        }?;
        self.until(|state| (state.cancels_in_flight == 0).then_some(())).await;
        Some(interrupt)
    }

    /// Replaces a shard's `query_canceled` error with the reason why the proxy cancelled the statement.
    pub fn explain(&self, error: SqlError) -> SqlError {
        let state = self.state();
        let reason = state.interrupt.filter(|&reason| reason != Interrupt::Cancel).map(Interrupt::error);
        state.termination.clone().or(reason).filter(|_| error.is(&SqlState::QUERY_CANCELED)).unwrap_or(error)
    }

    pub fn check(&self) -> Result<()> {
        self.state().interrupt.map_or(Ok(()), |interrupt| Err(interrupt.error()))
    }

    pub fn link(&self, link: Link) {
        let mut state = self.state();
        if state.links.is_empty() {
            state.began = state.running;
        }
        state.links.push(link);
    }

    /// Returns false if a cancel request may still reach the backend. The backend must then not serve another client.
    pub fn unlink(&self, shard: ShardId) -> bool {
        let mut state = self.state();
        state.links.retain(|link| link.shard != shard);
        state.cancels_in_flight == 0
    }

    pub fn keep_link(&self, link: Option<Link>) {
        self.state().kept = link;
    }

    pub fn await_pool(&self, is_waiting: bool) {
        self.state().awaits_pool = is_waiting;
    }

    pub fn set_yielding(&self, yielding: Option<Yielding>) {
        self.state().yielding = yielding;
    }

    pub fn is_yielding(&self) -> bool {
        self.state().yielding.is_some()
    }

    pub fn let_write_yield(&self, yields: usize) {
        self.state().write_yields = Some(yields);
    }

    /// Returns whether the write has been told to yield. From now on it cannot be.
    pub fn end_write(&self) -> bool {
        let mut state = self.state();
        state.write_yields.take().is_some() && state.interrupt == Some(Interrupt::Yield)
    }

    /// Whether the statement failed only because the deadlock detector told it to release its locks.
    pub fn has_yielded(&self, error: &SqlError) -> bool {
        let is_stopped = error.is(&SqlState::QUERY_CANCELED) || error.retry() == Some(Retry::LocksYielded);
        is_stopped && self.state().interrupt == Some(Interrupt::Yield)
    }

    /// Lets an interrupt end a wait inside the proxy, which a cancel request to a shard would not end.
    pub async fn interruptible<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            done = wait => Ok(done),
            interrupt = self.until(|state| state.interrupt) => Err(interrupt.error()),
        }
    }

    async fn until<T>(&self, condition: impl Fn(&ActivityState) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = condition(&self.state()) {
                return found;
            }
            changed.await;
        }
    }
}
