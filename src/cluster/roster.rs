//! The shards and users of the shard map, which a reload can change.
//!
//! Invariant: a shard keeps its slot and a user its role for as long as the process lives, listed or not.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, ensure};
use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, Role, Shard, bootstrap, lease, recovery};
use crate::backend::{Endpoint, Login};
use crate::config::Config;
use crate::placement::ShardId;

/// With those that have been removed.
const MOST_SHARDS: usize = 4096;

pub(super) struct Roster {
    config: ArcSwap<Config>,
    slots: Box<[OnceLock<Box<Slot>>]>,
    /// Stands in for a shard that has no slot.
    unlisted: Shard,
    /// By id. A shard beyond its end has been added by another proxy.
    listed: ArcSwap<Vec<bool>>,
    /// By role.
    logins: ArcSwap<Vec<Login>>,
}

struct Slot {
    shard: Shard,
    chores: Mutex<Option<[AbortOnDropHandle<()>; 2]>>,
}

/// A configuration that has been held against the shards.
pub struct VerifiedConfig {
    config: Arc<Config>,
    /// By id. One that has been removed, or is to be, has none.
    endpoints: Vec<Option<Arc<Endpoint>>>,
}

impl VerifiedConfig {
    pub(super) fn new(config: Config, endpoints: Vec<Option<Arc<Endpoint>>>) -> Self {
        Self { config: Arc::new(config), endpoints }
    }
}

impl Roster {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self {
            config: ArcSwap::from_pointee(config.clone()),
            slots: (0..MOST_SHARDS).map(|_| OnceLock::new()).collect(),
            unlisted: Shard::unlisted(config)?,
            listed: ArcSwap::default(),
            logins: ArcSwap::default(),
        })
    }
}

impl Cluster {
    pub fn config(&self) -> Guard<Arc<Config>> {
        self.roster.config.load()
    }

    pub fn shard(&self, id: ShardId) -> &Shard {
        self.roster.slots.get(id.index()).and_then(OnceLock::get).map_or(&self.roster.unlisted, |slot| &slot.shard)
    }

    /// The cluster's shards, with those that this proxy is adding, and without those that it is removing.
    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        let (names, listed) = (&self.catalog.load().map.shards, self.roster.listed.load());
        let is_member = |&id: &usize| {
            listed.get(id).is_none_or(|&listed| listed) && names.get(id).is_none_or(|name| !name.is_empty())
        };
        Vec::from_iter((0..names.len().max(listed.len())).filter(is_member).map(|id| ShardId(id as u16))).into_iter()
    }

    /// Each role, and its name.
    pub fn roles(&self) -> Vec<(Role, String)> {
        (0..).map(Role::User).zip(self.roster.logins.load().iter().map(|login| login.user.clone())).collect()
    }

    pub fn role_named(&self, name: &str) -> Option<Role> {
        self.roster.logins.load().iter().position(|login| login.user == name).map(Role::User)
    }

    /// Empty for pgweave's own.
    pub fn login_of(&self, role: Role) -> String {
        match role {
            Role::User(index) => self.roster.logins.load()[index].user.clone(),
            Role::Own => String::new(),
        }
    }

    /// The one in force.
    pub fn verified_config(&self) -> VerifiedConfig {
        let copy = |id| {
            let own = &self.shard(ShardId(id)).endpoint;
            let copy = Endpoint::new((*own.config()).clone(), own.timeout);
            copy.follow_primary(own);
            copy
        };
        let endpoints =
            (0..).zip(self.roster.listed.load().iter()).map(|(id, listed)| listed.then(|| copy(id))).collect();
        VerifiedConfig { config: self.roster.config.load_full(), endpoints }
    }

    /// Each shard that is new or has a new URL must answer, and be the shard that it is listed as.
    pub async fn verify_config(&self, config: Config) -> anyhow::Result<VerifiedConfig> {
        let (running, timeout) = (self.verified_config(), config.limits.shard_timeout);
        let is_known = |shard: &&crate::config::ShardConfig| {
            running.config.shards.iter().any(|known| known.name == shard.name && known.url == shard.url)
        };
        let changed = Vec::from_iter(config.shards.iter().filter(|shard| !is_known(shard)).map(|shard| &*shard.name));
        if changed.is_empty() && config.shards.len() == running.config.shards.len() {
            // Its certificates have been read anew.
            let renew = |old: &Arc<Endpoint>| {
                config
                    .shards
                    .iter()
                    .find(|shard| shard.name == old.name())
                    .map(|new| Endpoint::new(new.clone(), timeout))
            };
            let endpoints = running.endpoints.iter().map(|old| old.as_ref().and_then(renew)).collect();
            return Ok(VerifiedConfig::new(config, endpoints));
        }
        let found = bootstrap::open(&config, &changed).await?;
        ensure!(found.cluster_id == self.id, "the shards belong to another cluster; check their urls");
        Ok(VerifiedConfig::new(config, found.shards))
    }

    pub fn apply_config(self: &Arc<Self>, VerifiedConfig { config, endpoints }: VerifiedConfig) -> anyhow::Result<()> {
        let roster = &self.roster;
        let mut logins = Vec::clone(&roster.logins.load());
        for user in &config.users {
            let login = Login { user: user.name.clone(), password: user.password.clone() };
            match logins.iter_mut().find(|known| known.user == user.name) {
                Some(known) => *known = login,
                None => logins.push(login),
            }
        }
        for (id, endpoint) in endpoints.iter().enumerate().filter_map(|(id, each)| Some((id, each.as_ref()?))) {
            let slot = roster.slots.get(id).with_context(|| format!("a cluster can have {MOST_SHARDS} shards"))?;
            let fresh = Slot { shard: Shard::new(endpoint.clone(), &config)?, chores: Mutex::default() };
            // Sessions can reach a slot as soon as it is filled.
            fresh.shard.reconfigure(&logins, &config.pool);
            let held = slot.get_or_init(|| Box::new(fresh)).shard.name();
            ensure!(held == endpoint.name(), "shard \"{held}\" was being added: list it again, or restart the proxy");
        }
        roster.unlisted.reconfigure(&logins, &config.pool);
        for (id, slot) in (0..).zip(&roster.slots).filter_map(|(id, slot)| Some((ShardId(id), slot.get()?))) {
            let (endpoint, mut chores) = (endpoints.get(id.index()).and_then(Option::as_ref), slot.chores.lock());
            endpoint.inspect(|endpoint| slot.shard.endpoint.follow(endpoint));
            slot.shard.reconfigure(&logins, &config.pool);
            if endpoint.is_some() {
                self.listen_on(id);
                chores.get_or_insert_with(|| {
                    [tokio::spawn(lease::keep(self.clone(), id)), tokio::spawn(recovery::run(self.clone(), id))]
                        .map(AbortOnDropHandle::new)
                });
            } else if chores.take().is_some() {
                slot.shard.lease.give_up(slot.shard.endpoint.unavailable("It is no longer in the shard map."));
                slot.shard.endpoint.close_all();
            }
        }
        roster.logins.store(Arc::new(logins));
        roster.listed.store(Arc::new(endpoints.iter().map(Option::is_some).collect()));
        roster.config.store(config);
        Ok(())
    }
}
