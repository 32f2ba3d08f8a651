//! The state that all sessions of one proxy share: the configuration, the shards, the catalog and the clients.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use arc_swap::{ArcSwap, Guard};
use dashmap::{DashMap, DashSet};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::ddl_barrier::DdlBarrier;
use super::gate_hold::GateHolds;
use super::subscribers::Subscribers;
use super::{Activity, CommitOrder, Role, Shard};
use crate::backend::{Credential, Login};
use crate::catalog::{Catalog, Reading};
use crate::config::Config;
use crate::error::Result;
use crate::placement::ShardId;

pub struct Cluster {
    pub id: String,
    pub proxy: i32,
    /// Authorizes calls of the shards' functions that run with the rights of pgweave's own login.
    pub secret: Credential,
    pub(super) config: ArcSwap<Config>,
    /// Indexed by shard id. A slot is filled once and never emptied, so [`Self::shard`] needs no lock.
    pub(super) slots: Box<[OnceLock<Box<ShardSlot>>]>,
    /// A placeholder that is always down, for a shard that this proxy's configuration lacks.
    pub(super) unlisted: Shard,
    /// Whether the configuration lists each shard id. An id past the end is a shard that another proxy has added.
    pub(super) listed: ArcSwap<Vec<bool>>,
    /// Indexed by [`Role::User`].
    pub(super) logins: ArcSwap<Vec<Login>>,
    pub(super) subscribers: Subscribers,
    pub(super) gates: GateHolds,
    pub order: Arc<CommitOrder>,
    pub ddl_barrier: DdlBarrier,
    pub activities: DashMap<i32, Arc<Activity>>,
    /// The gids of this proxy's two-phase commits that are in progress.
    pub committing: DashSet<String>,
    catalog: ArcSwap<Catalog>,
    /// The catalog that this proxy is committing, so that its heartbeats need not load it from the shards.
    pub(super) proposed: Mutex<Weak<Catalog>>,
    pub reading: Mutex<Reading>,
    /// How many leases are released at the moment so that DDL can commit.
    pauses: AtomicUsize,
    resumed: Notify,
}

/// Includes the shards that have been removed, since ids are never reused.
pub(super) const MAX_SHARDS: usize = 4096;

pub(super) struct ShardSlot {
    pub(super) shard: Shard,
    /// The lease heartbeat and recovery, while the shard is listed.
    pub(super) tasks: Mutex<Option<[AbortOnDropHandle<()>; 2]>>,
}

impl Cluster {
    pub(super) fn new(id: String, catalog: Catalog, config: &Config) -> anyhow::Result<Self> {
        Ok(Self {
            id,
            proxy: rand::random_range(1..i32::MAX),
            secret: Credential::random(),
            config: ArcSwap::from_pointee(config.clone()),
            slots: (0..MAX_SHARDS).map(|_| OnceLock::new()).collect(),
            unlisted: Shard::unlisted(config)?,
            listed: ArcSwap::default(),
            logins: ArcSwap::default(),
            subscribers: Subscribers::default(),
            gates: GateHolds::default(),
            order: Arc::default(),
            ddl_barrier: DdlBarrier::default(),
            activities: DashMap::new(),
            committing: DashSet::new(),
            catalog: ArcSwap::from_pointee(catalog),
            proposed: Mutex::default(),
            reading: Mutex::default(),
            pauses: AtomicUsize::new(0),
            resumed: Notify::new(),
        })
    }

    pub fn config(&self) -> Guard<Arc<Config>> {
        self.config.load()
    }

    pub fn shard(&self, id: ShardId) -> &Shard {
        self.slots.get(id.index()).and_then(OnceLock::get).map_or(&self.unlisted, |slot| &slot.shard)
    }

    /// The cluster's shards, including any that this proxy is adding and excluding any that it is removing.
    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        let (names, listed) = (&self.catalog.load().map.shards, self.listed.load());
        let is_member = |&id: &usize| {
            listed.get(id).is_none_or(|&listed| listed) && names.get(id).is_none_or(|name| !name.is_empty())
        };
        Vec::from_iter((0..names.len().max(listed.len())).filter(is_member).map(|id| ShardId(id as u16))).into_iter()
    }

    /// Each user's role and login name.
    pub fn roles(&self) -> Vec<(Role, String)> {
        (0..).map(Role::User).zip(self.logins.load().iter().map(|login| login.user.clone())).collect()
    }

    pub fn role_named(&self, name: &str) -> Option<Role> {
        self.logins.load().iter().position(|login| login.user == name).map(Role::User)
    }

    /// The role's login name. Empty for [`Role::Own`].
    pub fn login_of(&self, role: Role) -> String {
        match role {
            Role::User(index) => self.logins.load()[index].user.clone(),
            Role::Own => String::new(),
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.load_full()
    }

    /// Whether a statement may start with this catalog. Call after [`Activity::set_tables`], so that DDL that commits
    /// in between sees the statement.
    pub fn is_current(&self, catalog: &Catalog) -> bool {
        self.pauses.load(Ordering::SeqCst) == 0 && self.catalog.load().id == catalog.id
    }

    /// Whether no later version has been committed on any shard, or can be until this proxy releases its leases.
    pub fn is_latest(&self, version: i64) -> bool {
        self.pauses.load(Ordering::SeqCst) == 0 && self.catalog.load().version == version
    }

    /// Waits until no DDL is committing, and returns the catalog.
    pub async fn stable_catalog(&self) -> Arc<Catalog> {
        loop {
            let resumed = self.resumed.notified();
            if self.pauses.load(Ordering::SeqCst) == 0 {
                return self.catalog();
            }
            resumed.await;
        }
    }

    /// Replaces the catalog with the result of `change`, which must keep the version.
    pub(super) fn revise(&self, change: impl Fn(&Catalog) -> Result<Catalog>) -> Result<()> {
        loop {
            let current = self.catalog();
            let found = self.catalog.compare_and_swap(&current, Arc::new(change(&current)?));
            if Arc::ptr_eq(&found, &current) {
                return Ok(());
            }
        }
    }

    /// Notes a catalog that is about to be stored. Returns the value for `pgweave.map.author`.
    pub fn propose(&self, catalog: &Arc<Catalog>) -> String {
        *self.proposed.lock() = Arc::downgrade(catalog);
        self.author_of(catalog)
    }

    pub(super) fn author_of(&self, catalog: &Catalog) -> String {
        format!("{}:{}", self.proxy, catalog.id)
    }

    pub fn publish(&self, catalog: Arc<Catalog>) {
        self.catalog.rcu(|current| if catalog.version > current.version { catalog.clone() } else { current.clone() });
    }

    pub(super) fn pause_statements(&self) -> StatementPause<'_> {
        self.pauses.fetch_add(1, Ordering::SeqCst);
        StatementPause(self)
    }
}

/// No statement starts while a value of this type exists.
pub(super) struct StatementPause<'a>(&'a Cluster);

impl Drop for StatementPause<'_> {
    fn drop(&mut self) {
        self.0.pauses.fetch_sub(1, Ordering::SeqCst);
        self.0.resumed.notify_waiters();
    }
}
