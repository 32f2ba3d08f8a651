//! The shards as one whole, and what proxies that share them must agree on. Knows nothing of clients' statements.
//!
//! Proxies never talk to one another and keep nothing on disk: all that they share is on the shards.

mod activity;
mod bootstrap;
mod ddl_barrier;
mod deadlock;
mod durable;
mod fencing;
mod gate;
mod gid;
mod install;
mod lease;
mod notifications;
pub mod recovery;
mod roster;
mod shard;
pub mod stats;
mod upgrade;
mod wait_graph;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use activity::{Activity, ClientStatus, Interrupt, Link, Yielding};
use arc_swap::ArcSwap;
use dashmap::{DashMap, DashSet};
pub use gate::{GatePass, IndexRead};
pub use gid::Gid;
pub use install::MUTE_EVENT_TRIGGERS;
pub use notifications::Subscription;
pub use shard::{Role, Shard};
use tokio::sync::Notify;

use self::notifications::Notifications;
use self::roster::{Roster, VerifiedConfig};
use crate::backend::{Credential, Endpoint};
use crate::catalog::Catalog;
use crate::config::Config;

/// The first half of each advisory lock's key.
pub mod lock {
    /// With 0, held by the transaction that runs DDL. With 1, by it while it commits. With 2, shared by each lease.
    /// With 3, by a proxy that is starting. With 4, it is the [`WRITE_FENCE`].
    pub const CATALOG: i32 = 1_885_828_981;
    /// On a move's source. Shared by transactions that write the keys that are leaving, and held by each switch.
    pub const WRITE_FENCE: (i32, i32) = (CATALOG, 4);
    /// With a table's OID: the commit changes where its rows are.
    pub const MOVED: i32 = 1_885_828_982;
    /// With a proxy's id: it is alive.
    pub const PROXY: i32 = 1_885_828_983;
    /// With a materialized view's OID: it is being refreshed.
    pub const REFRESH: i32 = 1_885_828_984;
}

/// A connection of pgweave's own login, outside the pools. Closing it ends its statement, on systems that can notice.
pub async fn long_job_client(endpoint: &Endpoint) -> crate::error::Result<tokio_postgres::Client> {
    let client = shard::own_client(endpoint, "0").await?;
    client.batch_execute("SET client_connection_check_interval = '1s'").await.ok();
    Ok(client)
}

pub struct Cluster {
    pub id: String,
    pub proxy: i32,
    /// Opens the functions that act with the rights of pgweave's own login.
    pub secret: Credential,
    roster: Roster,
    notifications: Notifications,
    gates: gate::Gates,
    pub ddl_barrier: ddl_barrier::DdlBarrier,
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
        let found = bootstrap::open(&config, &[]).await?;
        let cluster = Arc::new(Self {
            roster: Roster::new(&config)?,
            notifications: Notifications::default(),
            gates: Default::default(),
            ddl_barrier: Default::default(),
            id: found.cluster_id,
            proxy: rand::random_range(1..i32::MAX),
            secret: Credential::random(),
            activities: DashMap::new(),
            committing: DashSet::new(),
            catalog: ArcSwap::from_pointee(found.catalog),
            pauses: AtomicUsize::new(0),
            resumed: Notify::new(),
        });
        cluster.apply_config(VerifiedConfig::new(config, found.shards))?;
        tokio::spawn(deadlock::run(cluster.clone()));
        Ok(cluster)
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
    pub async fn stable_catalog(&self) -> Arc<Catalog> {
        loop {
            let resumed = self.resumed.notified();
            if self.pauses.load(Ordering::SeqCst) == 0 {
                return self.catalog();
            }
            resumed.await;
        }
    }

    /// Replaces the catalog with what `change` makes of it, which has the same version.
    fn revise(&self, change: impl Fn(&Catalog) -> crate::error::Result<Catalog>) -> crate::error::Result<()> {
        loop {
            let current = self.catalog();
            let found = self.catalog.compare_and_swap(&current, Arc::new(change(&current)?));
            if Arc::ptr_eq(&found, &current) {
                return Ok(());
            }
        }
    }

    pub fn publish(&self, catalog: Arc<Catalog>) {
        self.catalog.rcu(|current| if catalog.version > current.version { catalog.clone() } else { current.clone() });
    }
}
