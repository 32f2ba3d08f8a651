//! What all clients of one proxy share. Every cache here has a bound.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::batch::Batches;
use super::metrics::Metrics;
use super::query::Routed;
use super::session::defaults::KnownDefaults;
use super::session::scope::{Scope, ScopeKey};
use super::{Executor, Output, Statement};
use crate::advisor::Workload;
use crate::backend::Settings;
use crate::cluster::{Cluster, Role};
use crate::config::Config;
use crate::moves::Sampler;
use crate::wire::Oid;

const CACHE_BYTES: u64 = 32 << 20;
const CACHE_ENTRIES: usize = 16 << 10;
const SMALL_CACHE: usize = 1024;
const LOOK_AFTER: std::time::Duration = std::time::Duration::from_secs(1);

pub struct Service {
    pub cluster: Arc<Cluster>,
    /// By scope and shape.
    pub(super) routes: Cache<Vec<u8>, Arc<Routed>, Bytes>,
    /// By scope, parameter types and text.
    pub(super) statements: Cache<Vec<u8>, Arc<Statement>, Bytes>,
    pub(super) scopes: Cache<ScopeKey, Arc<Scope>>,
    pub(super) defaults: Cache<Role, Arc<KnownDefaults>>,
    /// Start-up settings, as Postgres spells them.
    pub(super) logins: Cache<(Role, Settings), Arc<Settings>>,
    /// Held by a statement that changes the table's rows on several shards.
    pub(super) turns: Cache<Oid, Arc<tokio::sync::Mutex<()>>>,
    pub(super) batches: Batches,
    pub(super) workload: Workload,
    /// Shared by the concurrent builds of indexes that this proxy is running.
    pub(super) builds: tokio::sync::RwLock<()>,
    /// Held by `pgweave.check_cluster()`, which opens connections outside the pools.
    pub(super) audits: tokio::sync::Mutex<()>,
    /// Wakes the task that runs moves.
    pub(super) job_posted: tokio::sync::Notify,
    pub(super) loads: Sampler,
    pub(super) metrics: Metrics,
}

#[derive(Clone)]
pub(super) struct Bytes;

impl Weighter<Vec<u8>, Arc<Routed>> for Bytes {
    fn weight(&self, key: &Vec<u8>, route: &Arc<Routed>) -> u64 {
        (key.len() + route.weight()) as u64
    }
}

impl Weighter<Vec<u8>, Arc<Statement>> for Bytes {
    /// Its tokens, route and plans grow with its text.
    fn weight(&self, key: &Vec<u8>, _: &Arc<Statement>) -> u64 {
        1024 + 24 * key.len() as u64
    }
}

impl Service {
    /// Opens the cluster, and brings its catalog up to date with the shards and the shard map.
    pub async fn open(config: Config) -> anyhow::Result<Arc<Self>> {
        let service = Arc::new(Self {
            cluster: Cluster::open(config).await?,
            routes: Cache::with_weighter(CACHE_ENTRIES, CACHE_BYTES, Bytes),
            statements: Cache::with_weighter(CACHE_ENTRIES, CACHE_BYTES, Bytes),
            scopes: Cache::new(SMALL_CACHE),
            defaults: Cache::new(SMALL_CACHE),
            logins: Cache::new(SMALL_CACHE),
            turns: Cache::new(SMALL_CACHE),
            batches: Batches::default(),
            builds: Default::default(),
            audits: Default::default(),
            job_posted: Default::default(),
            loads: Sampler::default(),
            metrics: Metrics::new(),
            workload: Workload::new(),
        });
        Executor::new(service.clone(), Role::Own, Output::default()).catch_up().await?;
        tokio::spawn(service.clone().look_after());
        tokio::spawn(service.clone().run_moves());
        tokio::spawn(service.clone().verify_dangling());
        Ok(service)
    }

    /// On an error, the old configuration stays.
    pub async fn reload(self: &Arc<Self>, config: Config) -> anyhow::Result<()> {
        let cluster = &self.cluster;
        let (old, has_new_rules) = (cluster.lineup(), config.tables != cluster.config().tables);
        let new = cluster.line_up(config).await?;
        let changing = async {
            cluster.enforce(new)?;
            if has_new_rules || cluster.catalog().shards() != cluster.shard_ids().collect() {
                Executor::new(self.clone(), Role::Own, Output::default()).catch_up().await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = changing.await {
            return cluster.enforce(old).and(Err(error));
        }
        self.logins.clear();
        Ok(())
    }

    /// Finishes or undoes the long jobs that a crash has cut short, and stores the OIDs of restored shards.
    async fn look_after(self: Arc<Self>) {
        let mut executor = Executor::new(self.clone(), Role::Own, Output::muted());
        loop {
            let is_whole = || self.cluster.shard_ids().all(|id| self.cluster.shard(id).lease.is_up());
            if self.cluster.catalog().snapshot.is_unsaved
                && is_whole()
                && let Err(error) = executor.catch_up().await
            {
                tracing::warn!("cannot yet store the catalog of a restored shard: {error}");
            }
            executor.txn.start_statement();
            if let Err(error) = executor.sweep_builds().await {
                tracing::warn!("cannot yet clear away an index's build: {}", error.message());
            }
            executor.txn.fail().await;
            executor.out.flush().await.ok();
            tokio::time::sleep(LOOK_AFTER).await;
        }
    }
}
