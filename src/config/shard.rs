//! `[[shards]]`.
//!
//! Invariant: a shard has a host, a user and a database, and asks for nothing that pgweave would not honour.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;

use super::password;
use super::problem::{Problem, distinct, nonempty};
use super::url::{Conninfo, Environment, Url};
use crate::tls::{Connector, Mode};

#[derive(Clone, Debug)]
pub struct ShardConfig {
    pub name: String,
    /// Includes the login for pgweave's own work.
    pub url: Url,
    pub tls: Arc<Connector>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[shards]] table")]
pub struct ShardSection {
    name: Spanned<String>,
    url: Spanned<String>,
    password_env: Option<Spanned<String>>,
    password_file: Option<Spanned<String>>,
}

pub fn check_all(
    sections: &[ShardSection],
    folder: &Path,
    environment: &Environment,
) -> Result<Vec<ShardConfig>, Problem> {
    if sections.is_empty() {
        return Err(Problem::at_start("no shards: add a [[shards]] table with a `name` and a `url`"));
    }
    distinct("shard", sections.iter().map(|shard| &shard.name))?;
    let mut shards: Vec<ShardConfig> = Vec::new();
    for section in sections {
        let name = nonempty("name", &section.name)?;
        let problem = |cause: String| Problem::at(&section.url, format!("the `url` of shard {name:?} {cause}"));
        let options = Conninfo::parse(section.url.get_ref().trim()).map_err(problem)?;
        let has_password = options.get("password").is_some();
        let mut url = Url::new(options, folder, environment).map_err(problem)?;
        let (variable, file) = (section.password_env.as_ref(), section.password_file.as_ref());
        if let Some(password) = password::fetch(variable, file, has_password, folder)? {
            url.password = password;
        }
        let is_same_database = |other: &&ShardConfig| {
            other.url.database == url.database && other.url.addresses.iter().any(|each| url.addresses.contains(each))
        };
        if let Some(duplicate) = shards.iter().find(is_same_database) {
            return Err(problem(format!("names the same database as shard {:?}", duplicate.name)));
        }
        let tls = Arc::new(Connector::new(url.tls.clone()));
        if url.tls.mode >= Mode::Require && !url.addresses.iter().all(|address| address.is_unix_socket()) {
            tls.context().map_err(|error| problem(format!("has TLS files that cannot be used: {error:#}")))?;
        }
        shards.push(ShardConfig { name, url, tls });
    }
    Ok(shards)
}
