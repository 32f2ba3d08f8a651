//! The configuration file, read and checked. Knows nothing of the shards' state.
//!
//! Invariant: a loaded [`Config`] has a shard and a user, no duplicate names, and every number in its range.
//! No error shows a password or a URL, and no key is silently ignored.

mod balancer;
mod file;
mod index;
mod key;
mod limits;
mod problem;
mod shard;
mod table;
#[cfg(test)]
mod tests;

use std::{fmt, fs, path::Path, thread::available_parallelism};

use anyhow::Context;

pub use balancer::Balancer;
pub use index::IndexRule;
pub use limits::{Limits, PoolConfig};
pub use shard::ShardConfig;
pub use table::{RulePlacement, TableRule};

#[derive(Clone, Debug)]
pub struct Config {
    /// `host:port`.
    pub listen: String,
    /// The name that clients connect to.
    pub database: String,
    pub threads: usize,
    pub shards: Vec<ShardConfig>,
    pub users: Vec<UserConfig>,
    pub tables: Vec<TableRule>,
    pub pool: PoolConfig,
    pub limits: Limits,
    pub balancer: Balancer,
}

impl Config {
    pub const DEFAULT_LISTEN: &str = "127.0.0.1:6432";

    pub fn default_threads() -> usize {
        available_parallelism().map_or(1, |cores| (cores.get() / 2).max(1))
    }

    pub fn load(path: &Path) -> anyhow::Result<Config> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        Config::parse(&text, path)
    }

    /// `path` only names the text in errors.
    pub fn parse(text: &str, path: &Path) -> anyhow::Result<Config> {
        file::parse(text).map_err(|problem| problem.locate(text, path))
    }
}

/// A role that logs in to pgweave, and to every shard with the same password.
#[derive(Clone, Debug)]
pub struct UserConfig {
    pub name: String,
    pub password: Secret,
}

/// A password. `Debug` hides it.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(password: String) -> Self {
        Secret(password)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<redacted>")
    }
}
