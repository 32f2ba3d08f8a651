//! `[[shards]]`.
//!
//! Invariant: a shard has exactly one host, a user and a database, and asks for nothing that pgweave would not honour.

use serde::Deserialize;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};
use toml::Spanned;

use super::problem::{Problem, distinct, nonempty};

#[derive(Clone, Debug)]
pub struct ShardConfig {
    pub name: String,
    /// The login for pgweave's own work.
    pub postgres: tokio_postgres::Config,
}

impl ShardConfig {
    pub fn port(&self) -> u16 {
        self.postgres.get_ports().first().copied().unwrap_or(5432)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[shards]] table")]
pub struct ShardSection {
    name: Spanned<String>,
    url: Spanned<String>,
}

pub fn check_all(sections: &[ShardSection]) -> Result<Vec<ShardConfig>, Problem> {
    if sections.is_empty() {
        return Err(Problem::at_start("no shards: add a [[shards]] table with a `name` and a `url`"));
    }
    distinct("shard", sections.iter().map(|shard| &shard.name))?;
    let mut shards: Vec<ShardConfig> = Vec::new();
    for section in sections {
        let name = nonempty("name", &section.name)?;
        let problem = |cause: &str| Problem::at(&section.url, format!("the `url` of shard {name:?} {cause}"));
        let postgres = parse_url(section.url.get_ref()).map_err(problem)?;
        let shard = ShardConfig { name: name.clone(), postgres };
        if let Some(twin) = shards.iter().find(|other| same_database(other, &shard)) {
            return Err(problem(&format!("names the same database as shard {:?}", twin.name)));
        }
        shards.push(shard);
    }
    Ok(shards)
}

fn same_database(a: &ShardConfig, b: &ShardConfig) -> bool {
    a.postgres.get_hosts() == b.postgres.get_hosts()
        && a.port() == b.port()
        && a.postgres.get_dbname() == b.postgres.get_dbname()
}

/// The parser's own errors can name a piece of a mistyped password, so none is passed on.
fn parse_url(url: &str) -> Result<tokio_postgres::Config, &'static str> {
    const NO_TLS: &str = "asks for TLS, which is not supported yet";
    // The parser ends the password at the first `@`, and would take the rest of it for the host.
    if url.contains("://") && url.matches('@').count() > 1 {
        return Err("has more than one `@`: write %40 for one in a name or a password");
    }
    if ["sslmode=verify-", "sslrootcert=", "sslcert=", "sslkey="].iter().any(|option| url.contains(option)) {
        return Err(NO_TLS);
    }
    let config: tokio_postgres::Config = url.trim().parse().map_err(
        |_| "is malformed or has an unknown option; expected a postgresql URL with a user, a host and a database",
    )?;
    if !matches!(config.get_ssl_mode(), SslMode::Disable | SslMode::Prefer)
        || config.get_ssl_negotiation() == SslNegotiation::Direct
        || config.get_channel_binding() == ChannelBinding::Require
    {
        Err(NO_TLS)
    } else if config.get_hosts().len() > 1 || config.get_ports().len() > 1 {
        Err("names several hosts or ports, which is not supported yet")
    } else if !config.get_hostaddrs().is_empty() {
        Err("has `hostaddr`, which is not supported yet: give the address as the host")
    } else if config.get_hosts().is_empty() {
        Err("names no host")
    } else if config.get_user().is_none_or(str::is_empty) {
        Err("names no user")
    } else if config.get_dbname().is_none_or(str::is_empty) {
        Err("names no database")
    } else {
        Ok(config)
    }
}
