//! One shard: its lease and its connection pools.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use arc_swap::ArcSwap;
use deadpool_postgres::{Connect, Manager, ManagerConfig, Object, PoolError};
use futures_util::future::BoxFuture;
use quick_cache::sync::Cache;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::commit_order::Turn;
use super::lease::Lease;
use crate::backend::{Endpoint, Login, Pool, Pooled, Settings, Waiter, as_client_error, open_client};
use crate::config::{Config, PoolConfig, ShardConfig};
use crate::error::{Result, SqlError};
use crate::sql::quote_name;
use crate::wire::Oid;

/// The size of the background pool. Recovery, the deadlock detector, and a lease that is being taken each need a
/// connection.
const OWN_CONNECTIONS: usize = 4;
/// Commits queue behind a reader that waits for a gate, so the reader gives up after this long and tries again.
const GATE_LOCK_TIMEOUT: &str = "250ms";

static OWN_POOL_SETTINGS: LazyLock<Arc<Settings>> = LazyLock::new(|| {
    let mut settings = Settings::default();
    settings.set("lock_timeout", Some(GATE_LOCK_TIMEOUT));
    Arc::new(settings)
});

/// Which login a connection uses: a user's, or pgweave's own from the shard's URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The user's position among all users that the configuration has listed since the process started.
    User(usize),
    Own,
}

pub struct Shard {
    pub endpoint: Arc<Endpoint>,
    pub lease: Lease,
    users: ArcSwap<Vec<Arc<Pool>>>,
    /// Connections with pgweave's own login, for gate locks and WAL flushes.
    own: Arc<Pool>,
    pub(super) flushes: Flushes,
    /// By gid. There is at most one for each transaction that the shard has prepared.
    pub(super) unfinished: parking_lot::Mutex<HashMap<String, UnfinishedCommit>>,
    background: deadpool_postgres::Pool,
}

/// A decision that a shard could not be told. Statements on that shard look for prepared transactions until recovery
/// has removed this value.
pub(super) struct UnfinishedCommit {
    pub outcome: Option<bool>,
    pub _turn: Turn,
}

/// Makes deadpool-postgres log in through `backend`, so that the URL's options and the current primary apply.
struct BackgroundLogin(Arc<Endpoint>);

impl Connect for BackgroundLogin {
    fn connect(
        &self,
        _: &tokio_postgres::Config,
    ) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        Box::pin(async {
            match open_client(&self.0, "1s").await {
                Ok(opened) => Ok(opened),
                Err(error) => Err(as_client_error(error.cause()).await),
            }
        })
    }
}

fn own_size(config: &PoolConfig) -> PoolConfig {
    PoolConfig { size: (config.size / 2).max(2), ..*config }
}

impl Shard {
    /// The shard has no pools for users until [`Self::reconfigure`] is called.
    pub(super) fn new(endpoint: Arc<Endpoint>, config: &Config) -> anyhow::Result<Self> {
        let login = BackgroundLogin(endpoint.clone());
        let manager = Manager::from_connect(tokio_postgres::Config::new(), login, ManagerConfig::default());
        Ok(Self {
            users: ArcSwap::default(),
            own: Pool::new(endpoint.clone(), endpoint.own_login(), own_size(&config.pool)),
            background: deadpool_postgres::Pool::builder(manager).max_size(OWN_CONNECTIONS).build()?,
            flushes: Flushes::default(),
            unfinished: Default::default(),
            lease: Lease::new(endpoint.clone()),
            endpoint,
        })
    }

    /// A placeholder for a shard that the configuration lacks. It has no address, and is always down.
    pub(super) fn unlisted(config: &Config) -> anyhow::Result<Self> {
        let nowhere = ShardConfig { name: "unlisted".into(), url: Default::default(), tls: Arc::default() };
        let shard = Self::new(Endpoint::new(nowhere, config.limits.shard_timeout), config)?;
        let cause = "The cluster has a new shard. Add it to this proxy's shard map, and send the proxy SIGHUP.";
        shard.lease.give_up(shard.endpoint.unavailable(cause));
        Ok(shard)
    }

    /// `logins` is indexed by [`Role::User`].
    pub(super) fn reconfigure(&self, logins: &[Login], config: &PoolConfig) {
        self.own.reconfigure(self.endpoint.own_login(), own_size(config));
        let known = self.users.load();
        let pool = |(index, login): (usize, &Login)| match known.get(index) {
            Some(pool) => {
                pool.reconfigure(login.clone(), config.clone());
                pool.clone()
            }
            None => Pool::new(self.endpoint.clone(), login.clone(), config.clone()),
        };
        self.users.store(Arc::new(logins.iter().enumerate().map(pool).collect()));
    }

    pub fn name(&self) -> &str {
        self.endpoint.name()
    }

    pub fn pool(&self, role: Role) -> Arc<Pool> {
        match role {
            Role::User(index) => self.users.load()[index].clone(),
            Role::Own => self.own.clone(),
        }
    }

    async fn client(&self) -> Result<Object> {
        let client =
            timeout(self.endpoint.timeout, self.background.get()).await.map_err(|_| self.endpoint.timed_out())?;
        client.map_err(|error| match error {
            PoolError::Backend(ref error) if let Some(cause) = error.as_db_error() => {
                self.endpoint.unavailable(cause.message())
            }
            other => self.endpoint.unavailable(other),
        })
    }

    fn explain(&self, error: tokio_postgres::Error) -> SqlError {
        match error.as_db_error() {
            Some(error) => SqlError::new(error.code().clone(), error.message()),
            None => self.endpoint.unavailable(error),
        }
    }

    /// Runs one of pgweave's own statements, in a transaction of its own and within `limits.shard_timeout`.
    pub async fn query(&self, sql: &str, arguments: &[(&(dyn ToSql + Sync), Type)]) -> Result<Vec<Row>> {
        let client = self.client().await?;
        match timeout(self.endpoint.timeout, client.query_typed(sql, arguments)).await {
            Ok(answer) => answer.map_err(|error| self.explain(error)),
            Err(_) => {
                drop(Object::take(client));
                Err(self.endpoint.timed_out())
            }
        }
    }

    /// Like [`Self::query`], but under `SET ROLE`, on a connection that is closed afterwards.
    pub(super) async fn run_as(&self, role: &str, sql: &str) -> Result<()> {
        let client = Object::take(self.client().await?);
        let running = async {
            client.batch_execute(&format!("SET ROLE {}", quote_name(role))).await?;
            client.batch_execute(sql).await
        };
        let outcome = timeout(self.endpoint.timeout, running).await.map_err(|_| self.endpoint.timed_out())?;
        outcome.map_err(|error| self.explain(error))
    }

    /// A connection with pgweave's own login, for gate locks and WAL flushes. Readers take these in shard order and
    /// hold them for a bounded time. With `is_urgent`, the caller does not queue behind readers.
    pub(super) async fn own_connection(&self, is_urgent: bool) -> Result<Pooled> {
        let waiter = Waiter { since: Instant::now(), holds_another: is_urgent };
        self.pool(Role::Own).check_out(waiter, &OWN_POOL_SETTINGS, &OWN_POOL_SETTINGS).await
    }
}

/// A connection with pgweave's own login, outside the pools. Closing it cancels its statement, on systems that support
/// `client_connection_check_interval`.
pub async fn long_job_client(endpoint: &Arc<Endpoint>) -> Result<Client> {
    let (client, _) = open_client(endpoint, "0").await?;
    client.batch_execute("SET client_connection_check_interval = '1s'").await.ok();
    Ok(client)
}

const KNOWN_SEQUENCES: usize = 4096;

pub(super) struct Flushes {
    /// When the latest successful flush was sent. Only one flush runs at a time, since each hangs while a standby is
    /// lost.
    pub latest: Mutex<Option<Instant>>,
    /// For each sequence, the last value that a flushed WAL record covers.
    pub sequences: Cache<Oid, String>,
}

impl Default for Flushes {
    fn default() -> Self {
        Self { latest: Mutex::default(), sequences: Cache::new(KNOWN_SEQUENCES) }
    }
}
