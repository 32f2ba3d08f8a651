//! One role's connections to one shard.
//!
//! A connection goes back only when it is idle and outside a transaction; any other is closed.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Connection, Endpoint, Login, Settings};
use crate::config::PoolConfig;
use crate::error::{Result, SqlError};

pub struct Pool {
    endpoint: Arc<Endpoint>,
    login: Mutex<(Login, PoolConfig)>,
    /// Statements that wait for a turn.
    waiting: AtomicUsize,
    generation: AtomicUsize,
    turns: Arc<Semaphore>,
    /// The most recently used is last. Few backends then do the work, and stay in the processor's caches.
    #[expect(clippy::vec_box, reason = "connections move in and out on every statement")]
    idle: Mutex<Vec<Box<Connection>>>,
}

/// The right to hold one connection.
pub struct Turn {
    _permit: OwnedSemaphorePermit,
}

#[derive(Default)]
pub struct PoolUse {
    pub lent: usize,
    pub idle: usize,
    pub waiting: usize,
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Pool {
    pub fn new(endpoint: Arc<Endpoint>, login: Login, config: PoolConfig) -> Arc<Self> {
        let turns = Arc::new(Semaphore::new(config.size));
        Arc::new(Self {
            endpoint,
            login: Mutex::new((login, config)),
            waiting: AtomicUsize::new(0),
            generation: AtomicUsize::new(0),
            turns,
            idle: Mutex::default(),
        })
    }

    /// A smaller pool takes its connections back as they come free.
    pub fn reconfigure(self: &Arc<Self>, login: Login, config: PoolConfig) {
        let (size, pool) = (config.size, self.clone());
        let (old_login, old) = std::mem::replace(&mut *self.login.lock(), (login.clone(), config));
        if old_login.user != login.user {
            self.renew();
        }
        self.turns.add_permits(size.saturating_sub(old.size));
        tokio::spawn(async move {
            for _ in size..old.size {
                pool.turns.acquire().await.into_iter().for_each(|turn| turn.forget());
                let mut idle = pool.idle.lock();
                let spare = idle.len().saturating_sub(pool.turns.available_permits());
                idle.drain(..spare);
            }
        });
    }

    pub fn usage(&self) -> PoolUse {
        let lent = self.login.lock().1.size.saturating_sub(self.turns.available_permits());
        PoolUse { lent, idle: self.idle.lock().len(), waiting: self.waiting.load(Relaxed) }
    }

    pub fn try_turn(&self) -> Option<Turn> {
        self.turns.clone().try_acquire_owned().ok().map(|_permit| Turn { _permit })
    }

    /// First come, first served.
    pub async fn turn(&self) -> Result<Turn> {
        self.waiting.fetch_add(1, Relaxed);
        let _waiting = Waiting(&self.waiting);
        self.turns.clone().acquire_owned().await.map(|_permit| Turn { _permit }).map_err(SqlError::internal)
    }

    /// A connection whose session has `settings`, and that has heard of no custom setting outside `known`.
    pub async fn connect(self: &Arc<Self>, turn: Turn, settings: &Arc<Settings>, known: &Settings) -> Result<Pooled> {
        let connection = match self.reuse(settings, known) {
            Some(connection) => connection,
            None => Box::new(Box::pin(self.open()).await?),
        };
        let mut pooled = Pooled { connection: Some(connection), pool: self.clone(), _turn: turn };
        if !pooled.settings.as_ref().is_some_and(|held| held == settings) {
            Box::pin(pooled.adopt(settings)).await?;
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

    /// No connection that is open now will be lent again.
    pub fn renew(&self) {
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
                if idle.len() > self.turns.available_permits() {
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

/// A connection on loan.
pub struct Pooled {
    connection: Option<Box<Connection>>,
    pool: Arc<Pool>,
    _turn: Turn,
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
            self.pool.idle.lock().push(connection);
        }
    }
}
