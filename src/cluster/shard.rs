//! One shard's pools.

use std::sync::Arc;

use arc_swap::ArcSwap;
use deadpool::managed::{self, Manager, Metrics, Object, PoolError, RecycleError, RecycleResult};
use tokio::time::timeout;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::durable::Flushes;
use super::lease::Lease;

use crate::backend::{Endpoint, Login, Pool};
use crate::config::{Config, PoolConfig, ShardConfig};
use crate::error::{Result, SqlError};
use crate::sql::quote_name;

/// Recovery, the deadlock detector, and a lease that is being taken each need one.
const OWN_CONNECTIONS: usize = 4;

/// Whose login a connection has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// By position among all users that the shard map has listed since the start.
    User(usize),
    Own,
}

pub struct Shard {
    pub endpoint: Arc<Endpoint>,
    pub lease: Lease,
    users: ArcSwap<Vec<Arc<Pool>>>,
    /// For the gate, and for flushes.
    own: Arc<Pool>,
    pub(super) flushes: Flushes,
    background: managed::Pool<Background>,
}

struct Background(Arc<Endpoint>);

impl Manager for Background {
    type Type = Client;
    type Error = SqlError;

    async fn create(&self) -> Result<Client> {
        own_client(&self.0, "1s").await
    }

    async fn recycle(&self, client: &mut Client, _: &Metrics) -> RecycleResult<SqlError> {
        if client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

pub(super) async fn own_client(endpoint: &Endpoint, lock_timeout: &str) -> Result<Client> {
    endpoint.client(&endpoint.own_login(), &[("lock_timeout", lock_timeout)]).await
}

fn own_size(config: &PoolConfig) -> PoolConfig {
    PoolConfig { size: (config.size / 2).max(2), ..*config }
}

impl Shard {
    /// It has no users' pools until [`Self::reconfigure`].
    pub(super) fn new(endpoint: Arc<Endpoint>, config: &Config) -> anyhow::Result<Self> {
        Ok(Self {
            users: ArcSwap::default(),
            own: Pool::new(endpoint.clone(), endpoint.own_login(), own_size(&config.pool)),
            background: managed::Pool::builder(Background(endpoint.clone())).max_size(OWN_CONNECTIONS).build()?,
            flushes: Flushes::default(),
            lease: Lease::new(endpoint.clone()),
            endpoint,
        })
    }

    /// It has no address, and is always down.
    pub(super) fn unlisted(config: &Config) -> anyhow::Result<Self> {
        let nowhere = ShardConfig { name: "unlisted".into(), url: Default::default(), tls: Arc::default() };
        let shard = Self::new(Endpoint::new(nowhere, config.limits.shard_timeout), config)?;
        let cause = "The cluster has a new shard. Add it to this proxy's shard map, and send the proxy SIGHUP.";
        shard.lease.give_up(shard.endpoint.unavailable(cause));
        Ok(shard)
    }

    /// `logins` are by role.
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

    async fn client(&self) -> Result<Object<Background>> {
        let client =
            timeout(self.endpoint.timeout, self.background.get()).await.map_err(|_| self.endpoint.timed_out())?;
        client.map_err(|error| match error {
            PoolError::Backend(error) => self.endpoint.unavailable(error.cause()),
            other => self.endpoint.unavailable(other),
        })
    }

    fn explain(&self, error: tokio_postgres::Error) -> SqlError {
        match error.as_db_error() {
            Some(error) => SqlError::new(error.code().clone(), error.message()),
            None => self.endpoint.unavailable(error),
        }
    }

    /// Runs one of pgweave's own statements, in a transaction of its own and within the shard's time limit.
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

    /// Likewise under `SET ROLE`, on a connection that is then closed.
    pub(super) async fn run_as(&self, role: &str, sql: &str) -> Result<()> {
        let client = Object::take(self.client().await?);
        let running = async {
            client.batch_execute(&format!("SET ROLE {}", quote_name(role))).await?;
            client.batch_execute(sql).await
        };
        let outcome = timeout(self.endpoint.timeout, running).await.map_err(|_| self.endpoint.timed_out())?;
        outcome.map_err(|error| self.explain(error))
    }
}
