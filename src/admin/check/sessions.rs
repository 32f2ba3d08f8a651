//! Whether each user can log in to each shard, and has defaults there that pgweave can serve.

use futures_util::future::join_all;

use super::shard::CheckedShard;
use crate::{
    backend::{Connection, FIXED_SETTINGS, Login},
    config::{Config, UserConfig},
    inspect::Fault,
};

/// This default must be the same on all shards. A session applies the home shard's other defaults everywhere, but may
/// not set this one.
const UNSHARED: &str = "session_replication_role";

/// The first of `shards` is the home shard.
pub async fn faults(config: &Config, shards: &[CheckedShard]) -> Vec<Fault> {
    let mut faults = Vec::new();
    for user in &config.users {
        let mut first = None;
        for (shard, found) in shards.iter().zip(join_all(shards.iter().map(|shard| defaults(shard, user))).await) {
            let mut report = |problem: String, mend: &str| faults.push(Fault::new(shard.name(), problem, mend));
            let (unshared, fixed) = match &found {
                Ok([unshared, fixed @ ..]) => (unshared, fixed),
                Err(cause) => {
                    let mend = "create the role there with LOGIN, CONNECT and the password in [[users]], and allow it in pg_hba.conf";
                    report(format!("user {} cannot log in: {cause}", user.name), mend);
                    continue;
                }
            };
            let Some((home, there)) = &first else {
                for ((name, needed), here) in
                    FIXED_SETTINGS.iter().zip(fixed).filter(|((_, needed), here)| needed != here)
                {
                    let problem = format!("{name} for user {} is {here}, and pgweave needs it {needed}", user.name);
                    report(problem, "change its default with ALTER DATABASE or ALTER ROLE");
                }
                first = Some((shard.name(), unshared.clone()));
                continue;
            };
            if unshared != there {
                let problem = format!("{UNSHARED} for user {} is {unshared}, but {there} on shard {home}", user.name);
                report(problem, "give it one default on all shards, with ALTER DATABASE or ALTER ROLE");
            }
        }
    }
    faults
}

/// The user's default for [`UNSHARED`], and then for each of [`FIXED_SETTINGS`].
async fn defaults(shard: &CheckedShard, user: &UserConfig) -> Result<[String; 1 + FIXED_SETTINGS.len()], String> {
    let login = Login { user: user.name.clone(), password: user.password.clone() };
    let reading = async {
        let mut connection = Connection::open_with_shard_defaults(&shard.endpoint, &login).await?;
        let names = [UNSHARED].into_iter().chain(FIXED_SETTINGS.map(|(name, _)| name));
        let values = Vec::from_iter(names.map(|name| format!("pg_catalog.current_setting('{name}')")));
        connection.query(&format!("SELECT {}", values.join(", ")));
        let rows = connection.rows().await;
        connection.close().await;
        rows
    };
    let rows = reading.await.map_err(|error| error.cause().to_owned())?;
    Ok(std::array::from_fn(|column| rows.first().and_then(|row| row.text(column)).unwrap_or_default().into()))
}
