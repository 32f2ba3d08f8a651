//! One shard's pools.

use std::sync::Arc;

use deadpool_postgres::{Manager, Object};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{NoTls, Row};

use super::lease::Lease;
use crate::backend::{Endpoint, Login, Pool};
use crate::config::{Config, PoolConfig, ShardConfig};
use crate::error::{Result, SqlError};

/// Recovery, the deadlock detector, and a lease that is being taken each need one.
const OWN_CONNECTIONS: usize = 4;

/// What pgweave's own statements rely on, whatever the server's defaults.
pub const OWN_SETTINGS: [(&str, &str); 5] = [
    ("search_path", "pg_catalog"),
    ("default_transaction_isolation", "read committed"),
    ("synchronous_commit", "on"),
    ("statement_timeout", "0"),
    ("application_name", "pgweave"),
];

/// Whose login a connection has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// By position in `[[users]]`.
    User(usize),
    Own,
}

pub struct Shard {
    pub endpoint: Arc<Endpoint>,
    pub lease: Lease,
    pub(super) own_login: Login,
    users: Vec<Arc<Pool>>,
    /// For the gate.
    own: Arc<Pool>,
    background: deadpool_postgres::Pool,
}

impl Shard {
    pub(super) fn new(shard: ShardConfig, config: &Config) -> anyhow::Result<Self> {
        let own_login = Login {
            user: shard.postgres.get_user().unwrap_or_default().into(),
            password: String::from_utf8_lossy(shard.postgres.get_password().unwrap_or_default()).into(),
        };
        let manager = Manager::new(own_config(&shard, "1s"), NoTls);
        let endpoint = Arc::new(Endpoint::new(shard, config.limits.shard_timeout));
        let logins =
            config.users.iter().map(|user| Login { user: user.name.clone(), password: user.password.expose().into() });
        let own_size = PoolConfig { size: (config.pool.size / 2).max(2), ..config.pool };
        Ok(Self {
            users: logins.map(|login| Pool::new(endpoint.clone(), login, config.pool.clone())).collect(),
            own: Pool::new(endpoint.clone(), own_login.clone(), own_size),
            background: deadpool_postgres::Pool::builder(manager).max_size(OWN_CONNECTIONS).build()?,
            lease: Lease::new(endpoint.clone()),
            own_login,
            endpoint,
        })
    }

    /// It has no address, and is always down.
    pub(super) fn unlisted(config: &Config) -> anyhow::Result<Self> {
        let shard = Self::new(ShardConfig { name: "unlisted".into(), postgres: Default::default() }, config)?;
        let cause = "The cluster has a new shard. Add it to this proxy's shard map, and restart the proxy.";
        shard.lease.give_up(shard.endpoint.unavailable(cause));
        Ok(shard)
    }

    pub fn name(&self) -> &str {
        self.endpoint.name()
    }

    pub fn pool(&self, role: Role) -> &Arc<Pool> {
        match role {
            Role::User(index) => &self.users[index],
            Role::Own => &self.own,
        }
    }

    /// Runs one of pgweave's own statements, in a transaction of its own and within the shard's time limit.
    pub(super) async fn query(&self, sql: &str, arguments: &[(&(dyn ToSql + Sync), Type)]) -> Result<Vec<Row>> {
        let limit = self.endpoint.timeout;
        let late = || self.endpoint.unavailable("It did not answer within limits.shard_timeout.");
        let client = tokio::time::timeout(limit, self.background.get()).await.map_err(|_| late())?;
        let client = client.map_err(|error| self.endpoint.unavailable(error))?;
        match tokio::time::timeout(limit, client.query_typed(sql, arguments)).await {
            Ok(answer) => answer.map_err(|error| match error.as_db_error() {
                Some(error) => SqlError::new(error.code().clone(), error.message()),
                None => self.endpoint.unavailable(error),
            }),
            Err(_) => {
                drop(Object::take(client));
                Err(late())
            }
        }
    }
}

pub(super) fn own_config(shard: &ShardConfig, lock_timeout: &str) -> tokio_postgres::Config {
    let mut config = shard.postgres.clone();
    let settings = OWN_SETTINGS.into_iter().chain([("lock_timeout", lock_timeout)]);
    let options: String = settings.map(|(name, value)| format!(" -c {name}={}", value.replace(' ', "\\ "))).collect();
    config.options(format!("{}{options}", shard.postgres.get_options().unwrap_or_default()));
    config
}
