//! One proxy: what its sessions share, and the tasks that run beside them.

use std::sync::Arc;

use quick_cache::sync::Cache;

use super::defaults::KnownDefaults;
use crate::backend::Settings;
use crate::cluster::{Cluster, Role};
use crate::config::Config;
use crate::ddl::{catch_up_catalog, sweep_builds, watch_dangling_indexes};
use crate::error::Result;
use crate::moves::{Sampler, run_moves};
use crate::statement::{SessionCore, SharedState};
use crate::status::{Metrics, metrics_text};
use crate::wire::Charset;

const HOUSEKEEPING_EVERY: std::time::Duration = std::time::Duration::from_secs(1);

const MOST_ROLES: usize = 1024;
const MOST_CHARSETS: usize = 64;

pub struct Service {
    pub cluster: Arc<Cluster>,
    pub shared: Arc<SharedState>,
    pub defaults: Cache<Role, Arc<KnownDefaults>>,
    /// Caches each role's start-up settings, as Postgres has checked and normalized them.
    pub logins: Cache<(Role, Settings), Arc<Settings>>,
    /// The conversion tables of the client encodings in use.
    pub charsets: Cache<String, Arc<Charset>>,
    pub loads: Arc<Sampler>,
    pub metrics: Metrics,
    /// Held by `pgweave.check_cluster()`, which opens connections outside the pools.
    pub(super) audit_mutex: tokio::sync::Mutex<()>,
}

impl Service {
    /// Opens the cluster, and brings its catalog up to date with the shards and the shard map.
    pub async fn open(config: Config) -> anyhow::Result<Arc<Self>> {
        let cluster = Cluster::open(config).await?;
        let (shared, loads) = (Arc::new(SharedState::new(cluster.clone())), Arc::<Sampler>::default());
        catch_up_catalog(&mut SessionCore::internal(&shared).statement()).await?;
        tokio::spawn(run_housekeeping(shared.clone()));
        tokio::spawn(run_moves(shared.clone(), loads.clone()));
        tokio::spawn(watch_dangling_indexes(shared.clone()));
        let (defaults, logins) = (Cache::new(MOST_ROLES), Cache::new(MOST_ROLES));
        Ok(Arc::new(Self {
            cluster,
            shared,
            defaults,
            logins,
            charsets: Cache::new(MOST_CHARSETS),
            loads,
            metrics: Metrics::new(),
            audit_mutex: Default::default(),
        }))
    }

    /// Applies a new configuration. On an error, the old one stays in force.
    pub async fn reload(&self, config: Config) -> anyhow::Result<()> {
        let cluster = &self.cluster;
        let (old, has_new_rules) = (cluster.verified_config(), config.tables != cluster.config().tables);
        let new = cluster.verify_config(config).await?;
        let changing = async {
            cluster.apply_config(new)?;
            if has_new_rules || cluster.catalog().shards() != cluster.shard_ids().collect() {
                catch_up_catalog(&mut SessionCore::internal(&self.shared).statement()).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = changing.await {
            return cluster.apply_config(old).and(Err(error));
        }
        self.logins.clear();
        Ok(())
    }

    pub async fn metrics_text(&self) -> String {
        metrics_text(&self.metrics, &self.cluster).await
    }

    pub fn defaults_of(&self, role: Role) -> Result<Arc<KnownDefaults>> {
        self.defaults.get_or_insert_with(&role, || Ok(Arc::default()))
    }
}

/// Periodically cleans up index builds that a crash has cut short, and stores the OIDs of restored shards.
async fn run_housekeeping(shared: Arc<SharedState>) {
    let (cluster, mut session) = (&shared.cluster, SessionCore::internal(&shared));
    loop {
        let is_whole = || cluster.shard_ids().all(|id| cluster.shard(id).lease.is_up());
        if cluster.catalog().snapshot.is_unsaved
            && is_whole()
            && let Err(error) = catch_up_catalog(&mut session.statement()).await
        {
            tracing::warn!("cannot yet store the catalog of a restored shard: {error}");
        }
        session.txn.start_statement();
        if let Err(error) = sweep_builds(&mut session.statement()).await {
            tracing::warn!("cannot yet clear away an index's build: {}", error.message());
        }
        session.txn.fail().await;
        session.out.flush().await.ok();
        tokio::time::sleep(HOUSEKEEPING_EVERY).await;
    }
}
