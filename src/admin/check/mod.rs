//! `pgweave check`.
//!
//! Invariant: the command changes nothing, and an unreachable shard hides no fault of the others.

mod identity;
mod sessions;
mod shard;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use futures_util::future::join_all;
use tokio_postgres::Client;

use self::identity::Identity;
use self::shard::CheckedShard;
use crate::{
    audit,
    backend::Endpoint,
    cluster::long_job_client,
    config::{Config, ShardConfig},
    inspect::{self, Fault, ServerFacts},
};

pub async fn run(config: &Config) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout();
    let mut is_sound = true;
    // Faults are printed as they are found, so that an error in a later step loses none.
    let mut report = |faults: Vec<Fault>| {
        is_sound &= faults.is_empty();
        faults.iter().try_for_each(|fault| writeln!(out, "{fault}"))
    };

    let mut shards = Vec::new();
    for reached in join_all(config.shards.iter().map(|shard| reach(config, shard))).await {
        match reached {
            Ok(shard) => shards.push(shard),
            Err(fault) => report(vec![fault])?,
        }
    }
    // The sort is stable: before the first start, the first listed stays first.
    shards.sort_by_key(|shard| !shard.identity.as_ref().is_some_and(Identity::is_home));

    let identities: Vec<_> = shards.iter().filter_map(|shard| Some((shard.name(), shard.identity.as_ref()?))).collect();
    let misnamed = identity::faults(&identities, shards.len() == config.shards.len());
    let is_one_cluster = misnamed.is_empty();
    report(misnamed)?;
    report(audit::setting_faults(config, &clients(shards.iter())).await?)?;
    report(sessions::faults(config, &shards).await)?;
    report(new_shard_faults(&shards).await?)?;
    let mut audited = Vec::from_iter(shards.iter().filter_map(CheckedShard::audited));
    audited.sort_by_key(|audited| audited.id);
    if is_one_cluster && !audited.is_empty() {
        report(audit::data_faults(config, &audited, None).await?.faults)?;
    }

    if !is_sound {
        return Ok(ExitCode::FAILURE);
    }
    writeln!(out, "no faults in {} shard{}", shards.len(), if shards.len() == 1 { "" } else { "s" })?;
    Ok(ExitCode::SUCCESS)
}

async fn reach(config: &Config, shard: &ShardConfig) -> Result<CheckedShard, Fault> {
    let endpoint = Endpoint::new(shard.clone(), config.limits.shard_timeout);
    let connecting = async {
        endpoint.find_primary().await?;
        long_job_client(&endpoint).await
    };
    let client = connecting.await.map_err(|error| {
        let mend = "start the server, or correct the shard's `url` or the server's pg_hba.conf";
        Fault::new(&shard.name, format!("is out of reach: {}", error.cause()), mend)
    })?;
    let unreadable = |error: anyhow::Error| {
        let mend = "put the login that owns schema pgweave in the shard's `url`";
        Fault::new(&shard.name, format!("cannot be inspected: {}", error.root_cause()), mend)
    };
    let server = ServerFacts::read(&shard.name, &client).await.map_err(unreadable)?;
    let identity = Identity::read(&client).await.map_err(unreadable)?;
    Ok(CheckedShard { endpoint, client, server, identity })
}

fn clients<'a>(shards: impl Iterator<Item = &'a CheckedShard>) -> Vec<(&'a str, &'a Client)> {
    shards.map(|shard| (shard.name(), &shard.client)).collect()
}

/// The faults of the databases that have not yet joined the cluster. The first of `shards` is the home shard, or will
/// be.
async fn new_shard_faults(shards: &[CheckedShard]) -> anyhow::Result<Vec<Fault>> {
    let mut usable = shards.iter().filter(|shard| !shard.server.is_too_old());
    let Some(home) = usable.next() else { return Ok(Vec::new()) };
    let (mut compared, mut faults) = (vec![home], Vec::new());
    for shard in usable.filter(|shard| shard.identity.is_none()) {
        let listed = "SELECT FROM pgweave.map WHERE placements::jsonb->'shards' ? $1";
        if home.identity.is_some() && home.client.query_opt(listed, &[&shard.name()]).await?.is_some() {
            let problem = "is not the database that joined the cluster under this name";
            faults.push(Fault::new(shard.name(), problem, "correct its `url`, or restore it"));
        } else if !inspect::is_empty(&shard.client).await? {
            // An empty database is not compared, since it gets a copy of the home shard's schema when it joins.
            compared.push(shard);
        }
    }
    faults.extend(inspect::schema_drift(&clients(compared.into_iter())).await?);
    Ok(faults)
}
