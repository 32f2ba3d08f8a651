//! Whether each user can log in to each shard, and starts there with the same settings.

use anyhow::Context;
use futures_util::future::join_all;
use tokio_postgres::Client;

use super::Shard;
use crate::{
    backend::Login,
    config::{Config, UserConfig},
    inspect::Fault,
};

/// Settings that change what a statement means.
const SETTINGS: [&str; 3] = ["TimeZone", "DateStyle", "search_path"];

pub async fn faults(config: &Config, shards: &[Shard]) -> anyhow::Result<Vec<Fault>> {
    let mut faults = Vec::new();
    for user in &config.users {
        let logins = join_all(shards.iter().map(|shard| log_in(shard, user))).await;
        let mut first = None;
        for (shard, login) in shards.iter().zip(logins) {
            let client = match login {
                Ok(client) => client,
                Err(fault) => {
                    faults.push(fault);
                    continue;
                }
            };
            let found = defaults(&client).await.with_context(|| format!("cannot inspect shard {}", shard.name()))?;
            let (first_name, expected) = first.get_or_insert_with(|| (shard.name(), found.clone()));
            for ((setting, here), there) in SETTINGS.iter().zip(&found).zip(&*expected).filter(|((_, a), b)| a != b) {
                faults.push(Fault::new(
                    shard.name(),
                    format!("{setting} for user {} is '{here}', but '{there}' on shard {first_name}", user.name),
                    format!(
                        "give {setting} one default on all shards, with ALTER DATABASE ... SET or ALTER ROLE ... SET"
                    ),
                ));
            }
        }
    }
    Ok(faults)
}

async fn log_in(shard: &Shard, user: &UserConfig) -> Result<Client, Fault> {
    let login = Login { user: user.name.clone(), password: user.password.clone() };
    shard.endpoint.client(&login, &[]).await.map_err(|error| {
        Fault::new(
            shard.name(),
            format!("user {} cannot log in: {}", user.name, error.cause()),
            "create the role there with LOGIN, CONNECT and the password in [[users]], and allow it in pg_hba.conf",
        )
    })
}

async fn defaults(client: &Client) -> anyhow::Result<Vec<String>> {
    let mut values = Vec::new();
    for setting in SETTINGS {
        values.push(client.query_one("SELECT pg_catalog.current_setting($1)", &[&setting]).await?.try_get(0)?);
    }
    Ok(values)
}
