//! `[[shards]]`.
//!
//! Invariant: a shard has a host, a user and a database, and asks for nothing that pgweave would not honour.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;

use super::password;
use super::problem::{Problem, distinct, nonempty};
use super::url::Url;

#[derive(Clone, Debug)]
pub struct ShardConfig {
    pub name: String,
    /// With the login for pgweave's own work.
    pub url: Url,
    /// `None` only for a shard that has no address.
    pub tls: Option<Arc<rustls::ClientConfig>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[shards]] table")]
pub struct ShardSection {
    name: Spanned<String>,
    url: Spanned<String>,
    password_env: Option<Spanned<String>>,
    password_file: Option<Spanned<String>>,
}

pub fn check_all(sections: &[ShardSection], folder: &Path) -> Result<Vec<ShardConfig>, Problem> {
    if sections.is_empty() {
        return Err(Problem::at_start("no shards: add a [[shards]] table with a `name` and a `url`"));
    }
    distinct("shard", sections.iter().map(|shard| &shard.name))?;
    let mut shards: Vec<ShardConfig> = Vec::new();
    for section in sections {
        let name = nonempty("name", &section.name)?;
        let problem = |cause: &str| Problem::at(&section.url, format!("the `url` of shard {name:?} {cause}"));
        let mut url = Url::parse(section.url.get_ref(), folder).map_err(problem)?;
        let (variable, file) = (section.password_env.as_ref(), section.password_file.as_ref());
        if let Some(password) = password::fetch(variable, file, !url.password.expose().is_empty(), folder)? {
            url.password = password;
        }
        let is_twin = |other: &&ShardConfig| {
            other.url.database == url.database && other.url.addresses.iter().any(|each| url.addresses.contains(each))
        };
        if let Some(twin) = shards.iter().find(is_twin) {
            return Err(problem(&format!("names the same database as shard {:?}", twin.name)));
        }
        let tls = url.tls.load().map_err(|error| problem(&format!("has TLS files that cannot be used: {error:#}")))?;
        shards.push(ShardConfig { name, url, tls: Some(tls) });
    }
    Ok(shards)
}
