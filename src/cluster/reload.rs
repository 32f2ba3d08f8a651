//! Opens the cluster, and applies a configuration to it at start-up and on a reload.
//!
//! Invariant: a shard keeps its slot and a user its [`Role`](super::Role) for as long as the process lives, even if the
//! configuration no longer lists them.

use std::sync::Arc;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::state::{MAX_SHARDS, ShardSlot};
use super::{Cluster, Shard, bootstrap, deadlock, heartbeat, notifications, recovery};
use crate::backend::{Endpoint, Login};
use crate::config::Config;
use crate::placement::ShardId;

/// A configuration that has been checked against the shards.
pub struct VerifiedConfig {
    config: Arc<Config>,
    /// By id. One that has been removed, or is to be, has none.
    endpoints: Vec<Option<Arc<Endpoint>>>,
}

impl Cluster {
    /// Makes the shards a cluster if they are not one yet, and starts the background tasks.
    pub async fn open(config: Config) -> anyhow::Result<Arc<Self>> {
        let found = bootstrap::open(&config, &[]).await?;
        let cluster = Arc::new(Self::new(found.cluster_id, found.catalog, &config)?);
        cluster.apply_config(VerifiedConfig { config: Arc::new(config), endpoints: found.shards })?;
        tokio::spawn(deadlock::run(cluster.clone()));
        Ok(cluster)
    }

    /// The configuration in force, for going back to if a reload fails.
    pub fn verified_config(&self) -> VerifiedConfig {
        let copy = |id| {
            let own = &self.shard(ShardId(id)).endpoint;
            let copy = Endpoint::new((*own.config()).clone(), own.timeout);
            copy.copy_primary(own);
            copy
        };
        let endpoints = (0..).zip(self.listed.load().iter()).map(|(id, listed)| listed.then(|| copy(id))).collect();
        VerifiedConfig { config: self.config.load_full(), endpoints }
    }

    /// Checks a new configuration. Each shard that is new or has a new URL must answer, and be the shard that it is
    /// listed as.
    pub async fn verify_config(&self, config: Config) -> anyhow::Result<VerifiedConfig> {
        let (running, timeout) = (self.verified_config(), config.limits.shard_timeout);
        let is_known = |shard: &&crate::config::ShardConfig| {
            running.config.shards.iter().any(|known| known.name == shard.name && known.url == shard.url)
        };
        let changed = Vec::from_iter(config.shards.iter().filter(|shard| !is_known(shard)).map(|shard| &*shard.name));
        if changed.is_empty() && config.shards.len() == running.config.shards.len() {
            // The shards are the same, but still get new endpoints, since their TLS files have been read again.
            let renew = |old: &Arc<Endpoint>| {
                config
                    .shards
                    .iter()
                    .find(|shard| shard.name == old.name())
                    .map(|new| Endpoint::new(new.clone(), timeout))
            };
            let endpoints = running.endpoints.iter().map(|old| old.as_ref().and_then(renew)).collect();
            return Ok(VerifiedConfig { config: Arc::new(config), endpoints });
        }
        let found = bootstrap::open(&config, &changed).await?;
        ensure!(found.cluster_id == self.id, "the shards belong to another cluster; check their urls");
        Ok(VerifiedConfig { config: Arc::new(config), endpoints: found.shards })
    }

    pub fn apply_config(self: &Arc<Self>, VerifiedConfig { config, endpoints }: VerifiedConfig) -> anyhow::Result<()> {
        let mut logins = Vec::clone(&self.logins.load());
        for user in &config.users {
            let login = Login { user: user.name.clone(), password: user.password.clone() };
            match logins.iter_mut().find(|known| known.user == user.name) {
                Some(known) => *known = login,
                None => logins.push(login),
            }
        }
        for (id, endpoint) in endpoints.iter().enumerate().filter_map(|(id, each)| Some((id, each.as_ref()?))) {
            let slot = self.slots.get(id).with_context(|| format!("a cluster can have {MAX_SHARDS} shards"))?;
            let fresh = ShardSlot { shard: Shard::new(endpoint.clone(), &config)?, tasks: Mutex::default() };
            // Create the users' pools first, since sessions can reach a slot as soon as it is filled.
            fresh.shard.reconfigure(&logins, &config.pool);
            let held = slot.get_or_init(|| Box::new(fresh)).shard.name();
            ensure!(held == endpoint.name(), "shard \"{held}\" was being added: list it again, or restart the proxy");
        }
        self.unlisted.reconfigure(&logins, &config.pool);
        for (id, slot) in (0..).zip(&self.slots).filter_map(|(id, slot)| Some((ShardId(id), slot.get()?))) {
            let (endpoint, mut tasks) = (endpoints.get(id.index()).and_then(Option::as_ref), slot.tasks.lock());
            endpoint.inspect(|endpoint| slot.shard.endpoint.update_from(endpoint));
            slot.shard.reconfigure(&logins, &config.pool);
            if endpoint.is_some() {
                notifications::listen_on_new_shard(self, id);
                tasks.get_or_insert_with(|| {
                    [tokio::spawn(heartbeat::run(self.clone(), id)), tokio::spawn(recovery::run(self.clone(), id))]
                        .map(AbortOnDropHandle::new)
                });
            } else if tasks.take().is_some() {
                slot.shard.lease.give_up(slot.shard.endpoint.unavailable("It is no longer in the shard map."));
                slot.shard.endpoint.close_all();
            }
        }
        self.logins.store(Arc::new(logins));
        self.listed.store(Arc::new(endpoints.iter().map(Option::is_some).collect()));
        self.config.store(config);
        Ok(())
    }
}
