//! At start-up and on a reload, finds out which database is which shard, and gives new databases a shard id.
//!
//! Every step can be repeated after a crash. A shard belongs to the cluster once the map lists it.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use futures_util::future::join_all;
use tokio_postgres::Client;

use super::install::{self, FORMAT, OLDEST_FORMAT};
use super::stored_catalog::load_catalog;
use super::{gid, lock, upgrade};
use crate::backend::{Endpoint, open_client};
use crate::catalog::{Catalog, Map, SNAPSHOT_COLUMNS, Snapshot};
use crate::config::Config;
use crate::error::SqlError;
use crate::inspect::{self, Fault};

pub(super) struct OpenedCluster {
    pub cluster_id: String,
    /// Indexed by shard id. `None` for a shard that has been removed, or is about to be.
    pub shards: Vec<Option<Arc<Endpoint>>>,
    pub catalog: Catalog,
}

struct Candidate<'a> {
    endpoint: &'a Arc<Endpoint>,
    client: Client,
    /// The cluster id and the shard id that the database has stored.
    identity: Option<(String, usize)>,
    /// The version of the stored format. `None` if the database lacks the schema `pgweave`.
    format: Option<i32>,
}

/// Fails if a shard named in `needed` is down. Other shards may be down, unless the shards must be migrated or one
/// added.
pub(super) async fn open(config: &Config, needed: &[&str]) -> anyhow::Result<OpenedCluster> {
    let endpoints =
        Vec::from_iter(config.shards.iter().map(|shard| Endpoint::new(shard.clone(), config.limits.shard_timeout)));
    let (mut up, mut down) = (Vec::new(), Vec::new());
    for (endpoint, client) in endpoints.iter().zip(join_all(endpoints.iter().map(connect)).await) {
        match client.map_err(|error| anyhow!("cannot reach shard \"{}\": {}", endpoint.name(), error.cause())) {
            Ok(client) => up.push(Candidate { endpoint, client, identity: None, format: None }),
            Err(error) if needed.contains(&endpoint.name()) => return Err(error),
            Err(error) => down.push(error),
        }
    }
    let named: Vec<_> = up.iter().map(Candidate::named).collect();
    no_faults(if named.is_empty() { Vec::new() } else { inspect::server_faults(&named).await? })?;

    // Proxies that start together take turns. They lock in name order, since their files may list the shards in any
    // order.
    let mut by_name: Vec<_> = up.iter_mut().collect();
    by_name.sort_by_key(|candidate| candidate.endpoint.name());
    for candidate in by_name {
        candidate.client.batch_execute(&format!("SELECT pg_advisory_lock({}, 3)", lock::CATALOG)).await?;
        candidate.read_identity().await?;
    }

    let mut catalog = Catalog::new(0, Map::default(), Arc::default())?;
    let cluster_id = up.iter().find_map(|each| Some(each.identity.clone()?.0));
    let cluster_id = cluster_id.unwrap_or_else(|| gid::random_hex()[..16].into());
    for candidate in up.iter().filter(|candidate| candidate.identity.is_some()) {
        let same = candidate.identity.as_ref().is_some_and(|(cluster, _)| *cluster == cluster_id);
        ensure!(same, "shard \"{}\" belongs to another cluster; check its url", candidate.endpoint.name());
    }
    let shards = Vec::from_iter(up.iter().filter_map(Candidate::to_upgrade));
    if shards.iter().any(|shard| shard.format < FORMAT) {
        if let Some(error) = down.pop() {
            return Err(error.context("every shard must be up while their stored format is migrated"));
        }
        upgrade::migrate(&shards, &cluster_id).await?;
    }
    for candidate in up.iter().filter(|candidate| candidate.identity.is_some()) {
        let name = candidate.endpoint.name();
        install::update(&candidate.client)
            .await
            .with_context(|| format!("cannot update the schema pgweave on shard \"{name}\""))?;
        let newer =
            format!("SELECT version, edition, placements, {SNAPSHOT_COLUMNS} FROM pgweave.map WHERE version > $1");
        if let Some(row) = candidate.client.query_opt(&newer, &[&catalog.version]).await? {
            catalog = load_catalog(row.get(0), row.get(1), row.get(2), Snapshot::load(row.get(3), row.get(4))?)?;
        }
    }

    let (map, mut shards) = (&catalog.map, Vec::new());
    for (id, name) in (0..).zip(&map.shards) {
        let listed = endpoints.iter().find(|endpoint| endpoint.name() == name);
        if listed.is_none() && !name.is_empty() {
            map.check_removable(id)?;
        }
        let blank = up.iter().any(|candidate| candidate.endpoint.name() == *name && candidate.identity.is_none());
        ensure!(!blank, "the database given for shard \"{name}\" is not that shard; check its url");
        shards.push(listed.cloned());
    }
    for Candidate { endpoint, identity, .. } in &up {
        ensure!(
            identity.as_ref().and_then(|(_, id)| map.shards.get(*id)).is_none_or(|name| !name.is_empty()),
            "shard \"{}\" has been removed from the cluster; take it out of [[shards]], or give it an empty database",
            endpoint.name()
        );
    }
    if shards.iter().flatten().count() < config.shards.len() {
        // Adding a shard changes the map on every shard, so all must be up.
        down.pop().map_or(Ok(()), Err)?;
        adopt(&mut up, &cluster_id, map.shards.len()).await?;
        let mut added = Vec::from_iter(up.iter().filter_map(|each| Some((each.identity.as_ref()?.1, each.endpoint))));
        added.retain(|(id, _)| *id >= map.shards.len());
        added.sort_by_key(|(id, _)| *id);
        for (id, endpoint) in added {
            ensure!(id == shards.len(), "a shard that was being added is missing from [[shards]]");
            shards.push(Some(endpoint.clone()));
        }
    }
    Ok(OpenedCluster { cluster_id, shards, catalog })
}

async fn connect(endpoint: &Arc<Endpoint>) -> Result<Client, SqlError> {
    endpoint.find_primary().await?;
    Ok(open_client(endpoint, "0").await?.0)
}

/// Gives each new database a shard id. Id 0, the home shard, goes to the first listed. An empty database gets a copy of
/// the home shard's schema.
async fn adopt(all: &mut [Candidate<'_>], cluster_id: &str, first_id: usize) -> anyhow::Result<()> {
    for index in 0..all.len() {
        let candidate = &all[index];
        if candidate.identity.is_some() {
            continue;
        }
        let id = all.iter().filter_map(|each| Some(each.identity.as_ref()?.1 + 1)).fold(first_id, usize::max);
        let name = candidate.endpoint.name();
        install::update(&candidate.client)
            .await
            .with_context(|| format!("cannot create the schema pgweave on shard \"{name}\""))?;
        if let Some(home) = all.iter().find(|each| each.identity.as_ref().is_some_and(|(_, id)| *id == 0)) {
            if inspect::is_empty(&candidate.client).await? && !inspect::is_empty(&home.client).await? {
                tracing::info!(shard = name, "copying the home shard's schema");
                inspect::copy_schema(home.endpoint, candidate.endpoint).await?;
            }
            no_faults(inspect::schema_drift(&[home.named(), candidate.named()]).await?)?;
        }
        let record = "INSERT INTO pgweave.identity VALUES ($1, $2, $3, $4)";
        candidate.client.execute(record, &[&cluster_id, &(id as i32), &name, &FORMAT]).await?;
        all[index].identity = Some((cluster_id.into(), id));
    }
    Ok(())
}

fn no_faults(faults: Vec<Fault>) -> anyhow::Result<()> {
    let lines: Vec<String> = faults.iter().map(Fault::to_string).collect();
    if lines.is_empty() { Ok(()) } else { Err(anyhow!(lines.join("\n"))) }
}

impl Candidate<'_> {
    fn named(&self) -> (&str, &Client) {
        (self.endpoint.name(), &self.client)
    }

    fn to_upgrade(&self) -> Option<upgrade::UpgradedShard<'_>> {
        let (&(_, id), format) = self.identity.as_ref().zip(self.format)?;
        Some(upgrade::UpgradedShard { endpoint: self.endpoint, client: &self.client, id, format })
    }

    async fn read_identity(&mut self) -> anyhow::Result<()> {
        self.format = install::format_of(&self.client).await?;
        let (listed, Some(format)) = (self.endpoint.name(), self.format) else { return Ok(()) };
        ensure!(format <= FORMAT, "shard \"{listed}\" was written by a newer pgweave; upgrade this one");
        ensure!(
            format >= OLDEST_FORMAT,
            "shard \"{listed}\" was written by a development version of pgweave, whose format cannot be migrated; \
             run pg_dump through that version, and restore the dump into a new cluster"
        );
        let read = "SELECT cluster_id, shard_id, shard_name FROM pgweave.identity";
        let Some(row) = self.client.query_opt(read, &[]).await? else { return Ok(()) };
        let stored: &str = row.get(2);
        ensure!(
            stored == listed,
            "the database listed as shard \"{listed}\" is shard \"{stored}\"; check its name and url"
        );
        self.identity = Some((row.get(0), usize::try_from(row.get::<_, i32>(1))?));
        Ok(())
    }
}
