//! What one client is doing, for those who may have to stop it: a cancel request, the deadlock detector, and DDL.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::{Cluster, Role};
use crate::backend::BackendKey;
use crate::error::{Reason, Result, Retry, SqlError, SqlState};
use crate::placement::ShardId;
use crate::wire::Oid;

/// A backend ignores a cancel that comes before its statement, so cancels are repeated.
const CANCEL_AGAIN: Duration = Duration::from_millis(100);
const CANCEL_TRIES: usize = 20;
const LONGEST_TEXT: usize = 1024;

pub struct Activity {
    /// What the client is given to cancel with.
    pub key: BackendKey,
    pub role: Role,
    state: Mutex<ActivityState>,
    changed: Notify,
    /// Wakes the session while it waits for its client.
    pub wakeup: Notify,
}

#[derive(Default)]
pub(super) struct ActivityState {
    /// When the running statement started.
    pub running: Option<Instant>,
    /// When the statement started that took the first connection.
    pub began: Option<Instant>,
    pub tables: Option<Arc<[Oid]>>,
    /// The version of the catalog that it was admitted to them under.
    pub routed: i64,
    /// It is pgweave's own, and loses every deadlock.
    pub is_preferred_victim: bool,
    pub yielding: Option<Yielding>,
    pub links: Vec<Link>,
    /// The backend that holds its session's advisory locks, while no statement uses it.
    pub kept: Option<Link>,
    awaits_pool: bool,
    interrupt: Option<Interrupt>,
    cancels_in_flight: usize,
    /// `None` for pgweave's own work.
    address: Option<SocketAddr>,
    /// The front of its latest statement.
    text: String,
    in_transaction: bool,
    /// The session must end, with this error.
    termination: Option<SqlError>,
}

/// The running statement locks tables on several shards, and can let go of them and start again.
#[derive(Clone)]
pub struct Yielding {
    pub tables: Arc<[Oid]>,
    /// Its transaction's earlier statements may hold locks, which it cannot let go of.
    pub has_earlier_locks: bool,
}

/// One client at one moment.
pub struct ClientStatus {
    pub address: SocketAddr,
    pub state: &'static str,
    pub text: String,
    pub running_for: Option<Duration>,
    pub links: Vec<Link>,
}

/// A backend that works for the client.
#[derive(Clone, Copy)]
pub struct Link {
    pub shard: ShardId,
    pub key: BackendKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    Cancel,
    /// Its client has gone.
    Abandoned,
    Deadlock,
    /// It is [`Yielding`], and a transaction that it waits for on one shard waits for it on another.
    Yield,
    /// The rows of one of its tables are no longer where its plan looks.
    Moved,
}

impl Interrupt {
    pub fn error(self) -> SqlError {
        match self {
            Self::Cancel => SqlError::new(SqlState::QUERY_CANCELED, "canceling statement due to user request"),
            Self::Abandoned => SqlError::new(SqlState::QUERY_CANCELED, "canceling statement whose client has gone")
                .because(Reason::ClientGone),
            Self::Deadlock => SqlError::deadlock(),
            Self::Yield => Retry::LocksYielded.into(),
            Self::Moved => Retry::PlacementChanged.into(),
        }
    }
}

impl Activity {
    /// The owner removes it from [`Cluster::activities`] when the client leaves.
    pub fn register(cluster: &Cluster, role: Role) -> Arc<Self> {
        loop {
            // Above any real process id, so that it cannot name somebody's backend in pg_cancel_backend.
            let key = BackendKey { pid: rand::random_range(1 << 23..i32::MAX), secret: rand::random() };
            if let dashmap::Entry::Vacant(entry) = cluster.activities.entry(key.pid) {
                return entry
                    .insert(Arc::new(Self {
                        key,
                        role,
                        state: Mutex::default(),
                        changed: Notify::new(),
                        wakeup: Notify::new(),
                    }))
                    .clone();
            }
        }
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
        text[..text.floor_char_boundary(LONGEST_TEXT)].clone_into(&mut self.state().text);
    }

    /// The client is about to be told that the session is ready.
    pub fn set_idle(&self, in_transaction: bool) {
        self.state().in_transaction = in_transaction;
    }

    pub fn status(&self) -> Option<ClientStatus> {
        let own = self.state();
        let state = match (own.awaits_pool, own.running, own.in_transaction) {
            (true, ..) => "waiting for a connection",
            (_, Some(_), _) => "active",
            (.., true) => "idle in transaction",
            _ => "idle",
        };
        let (text, running_for) = (own.text.clone(), own.running.map(|since| since.elapsed()));
        Some(ClientStatus { address: own.address?, state, text, running_for, links: own.links.clone() })
    }

    /// Ends the session once its statement has ended.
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

    pub fn prefer_as_victim(&self) {
        self.state().is_preferred_victim = true;
    }

    /// Ends the statement. No cancel that was meant for it can reach a later one.
    pub async fn stop(&self) -> Option<Interrupt> {
        let interrupt = {
            let mut state = self.state();
            (state.running, state.tables, state.yielding, state.awaits_pool) = (None, None, None, false);
            state.interrupt.take()
        }?;
        self.until(|state| (state.cancels_in_flight == 0).then_some(())).await;
        Some(interrupt)
    }

    /// A shard knows only that it was cancelled, and not why.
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

    /// False if a cancel may still be on its way to the backend, which then must serve nobody else.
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

    /// The statement has failed only because it was told to yield.
    pub fn has_yielded(&self, error: &SqlError) -> bool {
        let is_stopped = error.is(&SqlState::QUERY_CANCELED) || error.retry() == Some(Retry::LocksYielded);
        is_stopped && self.state().interrupt == Some(Interrupt::Yield)
    }

    /// For a wait inside the proxy, which no cancel request to a shard would end.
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

    pub async fn cancel(&self, cluster: &Cluster) {
        self.halt(cluster, Interrupt::Cancel).await;
    }

    pub async fn halt(&self, cluster: &Cluster, reason: Interrupt) {
        let running = self.state().running;
        if let Some(started) = running {
            self.interrupt(cluster, started, reason).await;
        }
    }

    /// Stops the statement that began at `started`, if it is still running, and waits a while for it to end.
    pub(super) async fn interrupt(&self, cluster: &Cluster, started: Instant, reason: Interrupt) {
        for _ in 0..CANCEL_TRIES {
            let links = {
                let mut state = self.state();
                if state.running != Some(started) {
                    return;
                }
                // A statement that yields starts again, which must not swallow another reason to stop it.
                state.interrupt = state.interrupt.filter(|&first| first != Interrupt::Yield).or(Some(reason));
                state.cancels_in_flight += 1;
                state.links.clone()
            };
            self.changed.notify_waiters();
            join_all(links.iter().map(|link| cluster.shard(link.shard).endpoint.cancel(link.key))).await;
            self.state().cancels_in_flight -= 1;
            self.changed.notify_waiters();
            if self.state().running == Some(started) {
                tokio::time::sleep(CANCEL_AGAIN).await;
            }
        }
    }
}
