//! The shards as one whole, and what proxies that share them must agree on. Knows nothing of clients' statements.
//!
//! Proxies never talk to one another and keep nothing on disk: all that they share is on the shards.

mod activity;
mod bootstrap;
pub mod census;
mod deadlock;
mod gate;
mod gid;
pub mod journal;
mod lease;
pub mod recovery;
mod shard;
mod wait_graph;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use dashmap::{DashMap, DashSet};
use tokio::sync::Notify;

pub use activity::{Activity, Interrupt, Link};
pub use gate::{GatePass, Reading};
pub use gid::Gid;
pub use shard::{Role, Shard};

use crate::catalog::Catalog;
use crate::config::Config;
use crate::placement::ShardId;

/// The first half of each advisory lock's key. The next one up, for reference tables, is in `functions.sql`.
pub mod lock {
    /// With 0, held by the transaction that runs DDL. With 1, by it while it commits. With 2, shared by each lease.
    /// With 3, by a proxy that is starting. With 4, it is the [`TURNSTILE`].
    pub const CATALOG: i32 = 1_885_828_981;
    /// On a move's source. Shared by transactions that write the keys that are leaving, and held by each switch.
    pub const TURNSTILE: (i32, i32) = (CATALOG, 4);
    /// With a table's OID: the commit changes where its rows are.
    pub const MOVED: i32 = 1_885_828_982;
    /// With a proxy's id: it is alive.
    pub const PROXY: i32 = 1_885_828_983;
}

pub struct Cluster {
    pub config: Config,
    pub id: String,
    pub proxy: i32,
    /// Opens the functions that act with the rights of pgweave's own login. Send it only in an unnamed statement:
    /// a client could replace a named one.
    pub secret: String,
    /// By id, those that the shard map lists.
    listed: Vec<Option<Shard>>,
    /// Stands in for any other.
    unlisted: Shard,
    pub activities: DashMap<i32, Arc<Activity>>,
    /// This proxy's two-phase commits that are under way.
    pub committing: DashSet<String>,
    catalog: ArcSwap<Catalog>,
    /// How many leases are given up for a change of the catalog.
    pauses: AtomicUsize,
    resumed: Notify,
}

impl Cluster {
    /// Makes the shards a cluster if they are not one, and starts to look after it.
    pub async fn open(config: Config) -> anyhow::Result<Arc<Self>> {
        let found = bootstrap::open(&config).await?;
        let cluster = Arc::new(Self {
            listed: found
                .shards
                .into_iter()
                .map(|shard| shard.map(|shard| Shard::new(shard, &config)).transpose())
                .collect::<Result<_, _>>()?,
            unlisted: Shard::unlisted(&config)?,
            config,
            id: found.cluster_id,
            proxy: rand::random_range(1..i32::MAX),
            secret: gid::random_hex(),
            activities: DashMap::new(),
            committing: DashSet::new(),
            catalog: ArcSwap::from_pointee(found.catalog),
            pauses: AtomicUsize::new(0),
            resumed: Notify::new(),
        });
        for id in cluster.listed_ids() {
            tokio::spawn(lease::keep(cluster.clone(), id));
        }
        tokio::spawn(recovery::run(cluster.clone()));
        tokio::spawn(deadlock::run(cluster.clone()));
        Ok(cluster)
    }

    pub fn shard(&self, id: ShardId) -> &Shard {
        self.listed.get(id.index()).and_then(Option::as_ref).unwrap_or(&self.unlisted)
    }

    pub fn listed_ids(&self) -> impl Iterator<Item = ShardId> {
        (0..).zip(&self.listed).filter(|(_, shard)| shard.is_some()).map(|(id, _)| ShardId(id))
    }

    /// The cluster's shards, with those that this proxy is adding, and without those that it is removing.
    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        let names = &self.catalog.load().map.shards;
        let is_member = |&id: &usize| {
            self.listed.get(id).is_none_or(Option::is_some) && names.get(id).is_none_or(|name| !name.is_empty())
        };
        Vec::from_iter((0..names.len().max(self.listed.len())).filter(is_member).map(|id| ShardId(id as u16)))
            .into_iter()
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.load_full()
    }

    /// A statement may start with this catalog. Ask after [`Activity::touch`], so that a change cannot miss it.
    pub fn is_current(&self, catalog: &Catalog) -> bool {
        self.pauses.load(Ordering::SeqCst) == 0 && self.catalog.load().id == catalog.id
    }

    /// No later version has been committed on any shard, or can be before this proxy has agreed.
    pub fn is_latest(&self, version: i64) -> bool {
        self.pauses.load(Ordering::SeqCst) == 0 && self.catalog.load().version == version
    }

    /// The catalog, once no change of it is being committed.
    pub async fn settled_catalog(&self) -> Arc<Catalog> {
        loop {
            let resumed = self.resumed.notified();
            if self.pauses.load(Ordering::SeqCst) == 0 {
                return self.catalog();
            }
            resumed.await;
        }
    }

    pub fn publish(&self, catalog: Arc<Catalog>) {
        self.catalog.rcu(|current| if catalog.version > current.version { catalog.clone() } else { current.clone() });
    }
}
