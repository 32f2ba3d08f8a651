//! Finds server settings that cannot work with the proxy's configuration.

use anyhow::Context;
use futures_util::future::try_join_all;
use tokio_postgres::Client;

use super::rights;
use crate::cluster::lock;
use crate::config::Config;
use crate::inspect::{self, Fault, ServerFacts};

/// Besides its pools, a proxy has a lease connection, a listener, and four connections for recovery and deadlock
/// detection.
const BACKGROUND_CONNECTIONS: usize = 6;

/// The number of running proxies, the connections that are not reserved, and the database's connection limit.
const SERVER: &str = "
    SELECT (SELECT count(DISTINCT objid) FROM pg_locks WHERE locktype = 'advisory' AND classid = $1::int::oid AND database = d.oid),
        (SELECT sum(CASE name WHEN 'max_connections' THEN 1 ELSE -1 END * setting::int) FROM pg_settings
         WHERE name IN ('max_connections', 'superuser_reserved_connections', 'reserved_connections')),
        datconnlimit::bigint
    FROM pg_database d WHERE datname = current_database()";
/// The connection limits of the users in `$1`, and of pgweave's own login.
const ROLES: &str = "
    SELECT rolname::text, rolconnlimit::bigint, rolname = ANY ($1), rolname = current_user FROM pg_roles
    WHERE (rolname = ANY ($1) OR rolname = current_user) AND rolconnlimit >= 0 AND NOT rolsuper ORDER BY 1";

/// If the home shard is among `shards`, it must be first.
pub async fn setting_faults(config: &Config, shards: &[(&str, &Client)]) -> anyhow::Result<Vec<Fault>> {
    let mut faults = inspect::server_faults(shards).await?;
    let servers = try_join_all(shards.iter().map(|(name, client)| ServerFacts::read(name, client))).await?;
    for (server, &(name, client)) in servers.iter().zip(shards).filter(|(server, _)| !server.is_too_old()) {
        let sharing = servers.iter().filter(|other| other.instance == server.instance).count();
        let found = async {
            faults.extend(shortages(config, server, client, sharing).await?);
            faults.extend(rights::faults(config, name, client).await?);
            anyhow::Ok(())
        };
        found.await.with_context(|| format!("cannot inspect shard {name}"))?;
    }
    Ok(faults)
}

/// The connection limits that full pools would exceed. `sharing` is the number of shards on this server.
async fn shortages(
    config: &Config,
    server: &ServerFacts,
    client: &Client,
    sharing: usize,
) -> anyhow::Result<Vec<Fault>> {
    let row = client.query_one(SERVER, &[&lock::PROXY]).await?;
    let proxies = usize::try_from(row.try_get::<_, i64>(0)?)?.max(1);
    let (per_user, own) =
        (config.pool.size * proxies, ((config.pool.size / 2).max(2) + BACKGROUND_CONNECTIONS) * proxies);
    let (pooled, mut faults) = (per_user * config.users.len(), Vec::new());
    let mut compare = |limit: &str, allowed: i64, needed: usize| {
        if usize::try_from(allowed).is_ok_and(|allowed| allowed < needed) {
            let pools = if proxies == 1 { "the pools".into() } else { format!("the pools of {proxies} proxies") };
            let problem = format!("{limit} is {allowed}, and {pools} can need {needed}");
            faults.push(Fault::new(&server.shard, problem, "raise it, or lower `size` in [pool]"));
        }
    };
    // Every pooled connection can hold a prepared transaction. A limit of zero is reported by `inspect`.
    if server.max_prepared > 0 {
        compare("max_prepared_transactions", server.max_prepared.try_into()?, pooled * sharing);
    }
    compare("max_connections, less those reserved,", row.try_get(1)?, (pooled + own) * sharing);
    compare("the database's CONNECTION LIMIT", row.try_get(2)?, pooled + own);
    let users = Vec::from_iter(config.users.iter().map(|user| &user.name));
    for role in client.query(ROLES, &[&users]).await? {
        let needed =
            per_user * usize::from(role.try_get::<_, bool>(2)?) + own * usize::from(role.try_get::<_, bool>(3)?);
        compare(
            &format!("the CONNECTION LIMIT of role {}", role.try_get::<_, &str>(0)?),
            role.try_get(1)?,
            needed * sharing,
        );
    }
    Ok(faults)
}
