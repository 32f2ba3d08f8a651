//! One role's connections to one shard.
//!
//! Invariant: a connection returns to the pool only if it is idle and outside a transaction. Any other is closed.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::permits::{Permit, Permits, Waiter};
use super::{Connection, Endpoint, Login, Settings};
use crate::config::PoolConfig;
use crate::error::{Result, SqlState};

/// How long to wait for a regular permit after the server has refused an extra connection with `too_many_connections`.
const SERVER_FULL_PAUSE: Duration = Duration::from_millis(500);

pub struct Pool {
    endpoint: Arc<Endpoint>,
    login: Mutex<(Login, PoolConfig)>,

    generation: AtomicUsize,
    permits: Arc<Permits>,
    /// The most recently used is last, and is reused first. So few backends do the work, and they stay in the CPU's
    /// caches.
    #[expect(clippy::vec_box, reason = "connections move in and out on every statement")]
    idle: Mutex<Vec<Box<Connection>>>,
}

#[derive(Default)]
pub struct PoolUse {
    pub lent: usize,
    pub idle: usize,
    pub waiting: usize,
}

impl Pool {
    pub fn new(endpoint: Arc<Endpoint>, login: Login, config: PoolConfig) -> Arc<Self> {
        let permits = Arc::<Permits>::default();
        permits.resize(&config);
        Arc::new(Self {
            endpoint,
            login: Mutex::new((login, config)),

            generation: AtomicUsize::new(0),
            permits,
            idle: Mutex::default(),
        })
    }

    pub fn reconfigure(&self, login: Login, config: PoolConfig) {
        self.permits.resize(&config);
        let (old_login, _) = std::mem::replace(&mut *self.login.lock(), (login.clone(), config));
        if old_login.user != login.user {
            self.invalidate();
        }
        let mut idle = self.idle.lock();
        let spare = idle.len().saturating_sub(self.permits.free());
        idle.drain(..spare);
    }

    pub fn usage(&self) -> PoolUse {
        PoolUse { lent: self.permits.lent(), idle: self.idle.lock().len(), waiting: self.permits.waiting() }
    }

    pub fn try_permit(&self) -> Option<Permit> {
        self.permits.try_take()
    }

    /// Waits for a permit, and then calls [`Self::connect`]. Safe to cancel.
    pub async fn check_out(
        self: &Arc<Self>,
        waiter: Waiter,
        settings: &Arc<Settings>,
        known: &Settings,
    ) -> Result<Pooled> {
        let mut permit = self.permits.take(waiter).await;
        loop {
            let is_extra = permit.is_extra();
            match self.connect(permit, settings, known).await {
                Err(error) if is_extra && error.is(&SqlState::TOO_MANY_CONNECTIONS) => {}
                outcome => return outcome,
            }
            let regular = self.permits.take(Waiter { holds_another: false, ..waiter });
            permit = match tokio::time::timeout(SERVER_FULL_PAUSE, regular).await {
                Ok(permit) => permit,
                Err(_) => self.permits.take(waiter).await,
            };
        }
    }

    /// A connection whose session has `settings`, and on which no custom setting outside `known` has ever been set.
    pub async fn connect(
        self: &Arc<Self>,
        permit: Permit,
        settings: &Arc<Settings>,
        known: &Settings,
    ) -> Result<Pooled> {
        let connection = match self.reuse(settings, known) {
            Some(connection) => connection,
            None => Box::new(Box::pin(self.open()).await?),
        };
        let mut pooled = Pooled { connection: Some(connection), pool: self.clone(), permit };
        if !pooled.settings.as_ref().is_some_and(|held| held == settings) {
            Box::pin(pooled.apply_settings(settings)).await?;
        }
        Ok(pooled)
    }

    /// A new connection, outside the pool.
    pub async fn open(&self) -> Result<Connection> {
        let ((login, config), generation) = (self.login.lock().clone(), self.generation.load(Relaxed));
        let mut connection = Connection::open(&self.endpoint, &login, config.prepared_statements).await?;
        connection.generation = generation;
        Ok(connection)
    }

    /// Keeps every connection that is open now from being reused.
    pub fn invalidate(&self) {
        self.generation.fetch_add(1, Relaxed);
        self.idle.lock().clear();
    }

    fn reuse(&self, settings: &Arc<Settings>, known: &Settings) -> Option<Box<Connection>> {
        let mut idle = self.idle.lock();
        loop {
            let usable = |each: &Connection| each.custom_names.iter().all(|name| known.get(name).is_some());
            let exact = |each: &Connection| each.settings.as_ref() == Some(settings) && usable(each);
            let nearest = || {
                let usable = idle.iter().enumerate().filter(|(_, each)| usable(each));
                usable.max_by_key(|(_, each)| each.custom_names.len()).map(|(index, _)| index)
            };
            let Some(index) = idle.iter().rposition(|each| exact(each)).or_else(nearest) else {
                if idle.len() > self.permits.free() {
                    idle.remove(0);
                }
                return None;
            };
            let mut connection = idle.remove(index);
            if connection.generation == self.generation.load(Relaxed) && !connection.has_hung_up() {
                return Some(connection);
            }
        }
    }
}

/// A connection that is checked out. Dropping it returns it to the pool.
pub struct Pooled {
    connection: Option<Box<Connection>>,
    pool: Arc<Pool>,
    permit: Permit,
}

impl Pooled {
    /// For a session that keeps this connection between transactions: frees its place in the pool for another client.
    pub fn dedicate(&mut self) {
        self.permit.dedicate();
    }
}

impl Deref for Pooled {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("present until dropped")
    }
}

impl DerefMut for Pooled {
    fn deref_mut(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("present until dropped")
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take().filter(|connection| connection.is_reusable()) {
            let (size, mut idle) = (self.pool.permits.size(), self.pool.idle.lock());
            if idle.len() < size {
                idle.push(connection);
            }
        }
    }
}
