//! What a new session of a role starts with. A pooled backend cannot tell: it has the defaults of when it connected.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::settings::read_sql;
use crate::backend::Settings;
use crate::cluster::{Cluster, Role};
use crate::error::{Result, SqlError};
use crate::placement::ShardId;

/// Routing depends on these, so a session takes them along to every backend.
const PINNED: [&str; 7] = [
    "search_path",
    "role",
    "timezone",
    "datestyle",
    "intervalstyle",
    "transform_null_equals",
    "default_transaction_isolation",
];
const ALTERED: &str = "SELECT pg_catalog.array_agg(s::pg_catalog.text ORDER BY setdatabase, setrole) FROM pg_catalog.pg_db_role_setting s \
    WHERE setrole IN (0, (SELECT oid FROM pg_catalog.pg_roles WHERE rolname = session_user)) \
    AND setdatabase IN (0, (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()))";
/// For a change that is made directly on the shards. DDL through a proxy is seen at once.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

pub struct Defaults {
    pub pinned: Settings,
    /// The parameters that Postgres reports.
    pub reported: Arc<BTreeMap<String, String>>,
    /// What `ALTER ROLE` and `ALTER DATABASE` have set.
    altered: Option<String>,
    read: Instant,
    version: i64,
}

/// One role's latest.
#[derive(Default)]
pub struct KnownDefaults(tokio::sync::Mutex<Option<Arc<Defaults>>>);

impl KnownDefaults {
    /// It fails if the shard no longer lets the role in.
    pub async fn get(&self, cluster: &Cluster, role: Role) -> Result<Arc<Defaults>> {
        let (asked, mut known) = (Instant::now(), self.0.lock().await);
        let is_fresh =
            |known: &&Arc<Defaults>| known.read + TRUSTED_FOR > asked && known.version == cluster.catalog().version;
        if let Some(fresh) = known.as_ref().filter(is_fresh) {
            return Ok(fresh.clone());
        }
        let mut shards = Vec::from_iter(cluster.shard_ids());
        shards.sort_by_key(|&id| !cluster.shard(id).lease.is_up());
        let mut failure = None;
        for id in shards {
            match Defaults::read(cluster, id, role).await {
                Ok(new) => {
                    if known.as_ref().is_some_and(|old| old.altered != new.altered) {
                        cluster.shard_ids().for_each(|id| cluster.shard(id).pool(role).renew());
                    }
                    return Ok(known.insert(Arc::new(new)).clone());
                }
                Err(error) if error.is_in("28") || error.is_in("42") => return Err(error),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        known.clone().ok_or_else(|| failure.unwrap_or_else(|| SqlError::internal("there is no shard")))
    }
}

impl Defaults {
    async fn read(cluster: &Cluster, shard: ShardId, role: Role) -> Result<Self> {
        let (version, mut pinned) = (cluster.catalog().version, Settings::default());
        let mut connection = cluster.shard(shard).pool(role).open().await?;
        connection.query(&format!("{}, ({ALTERED})", read_sql(PINNED.into_iter())));
        let rows = connection.rows().await?;
        let value = |column| rows.first().and_then(|row| row.text(column));
        PINNED.into_iter().enumerate().for_each(|(column, name)| pinned.set(name, value(column)));
        let (reported, altered) =
            (Arc::new(std::mem::take(&mut connection.defaults)), value(PINNED.len()).map(String::from));
        connection.close().await;
        Ok(Self { pinned, reported, altered, read: Instant::now(), version })
    }
}
