//! `pgweave check`.
//!
//! Invariant: it changes nothing, and a shard that is out of reach hides no fault of the others.

mod identity;
mod rights;
mod sessions;

use std::{
    io::{self, Write},
    process::ExitCode,
    sync::Arc,
};

use futures_util::future::join_all;
use tokio_postgres::Client;

use self::identity::Identity;
use crate::{
    backend::Endpoint,
    config::{Config, ShardConfig},
    inspect::{self, Fault, ServerFacts},
};

/// A shard that answered.
struct Shard {
    endpoint: Arc<Endpoint>,
    client: Client,
    server: ServerFacts,
    identity: Option<Identity>,
}

impl Shard {
    fn name(&self) -> &str {
        self.endpoint.name()
    }
}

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
    report(identity::faults(&identities, shards.len() == config.shards.len()))?;
    report(inspect::server_faults(&clients(shards.iter())).await?)?;
    report(too_few_prepared(config, &shards))?;
    report(rights::faults(config, &shards).await?)?;
    report(sessions::faults(config, &shards).await?)?;
    report(drift(&shards).await?)?;

    if !is_sound {
        return Ok(ExitCode::FAILURE);
    }
    writeln!(out, "no faults in {} shard{}", shards.len(), if shards.len() == 1 { "" } else { "s" })?;
    Ok(ExitCode::SUCCESS)
}

async fn reach(config: &Config, shard: &ShardConfig) -> Result<Shard, Fault> {
    let endpoint = Endpoint::new(shard.clone(), config.limits.shard_timeout);
    let connecting = async {
        endpoint.find_primary().await?;
        endpoint.client(&endpoint.own_login(), &[]).await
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
    Ok(Shard { endpoint, client, server, identity })
}

fn clients<'a>(shards: impl Iterator<Item = &'a Shard>) -> Vec<(&'a str, &'a Client)> {
    shards.map(|shard| (shard.name(), &shard.client)).collect()
}

/// Every pooled connection can hold a prepared transaction, and shards on one server share its allowance.
fn too_few_prepared(config: &Config, shards: &[Shard]) -> Vec<Fault> {
    let fault = |shard: &Shard| {
        let sharing = shards.iter().filter(|other| other.server.instance == shard.server.instance).count();
        let (allowed, needed) = (shard.server.max_prepared, config.pool.size * config.users.len() * sharing);
        (1..needed).contains(&allowed).then(|| {
            Fault::new(
                shard.name(),
                format!("max_prepared_transactions is {allowed}, and the pools can need {needed}"),
                format!("set it to {needed} or more and restart the server, or lower `size` in [pool]"),
            )
        })
    };
    shards.iter().filter_map(fault).collect()
}

async fn drift(shards: &[Shard]) -> anyhow::Result<Vec<Fault>> {
    let is_first_start = shards.iter().all(|shard| shard.identity.is_none());
    let mut compared = Vec::new();
    for shard in shards.iter().filter(|shard| !shard.server.is_too_old()) {
        // The first start gives an empty shard the home shard's schema.
        if compared.is_empty() || !is_first_start || !inspect::is_empty(&shard.client).await? {
            compared.push(shard);
        }
    }
    inspect::schema_drift(&clients(compared.into_iter())).await
}
