//! The configuration file, read and checked. Knows nothing of the shards' state.
//!
//! Invariant: a loaded [`Config`] has a shard and a user, no duplicate names, and every number in its range.
//! No error shows a password or a URL, and no key is silently ignored.

mod balancer;
mod file;
mod index;
mod key;
mod limits;
mod operation;
mod password;
mod problem;
mod shard;
mod table;
#[cfg(test)]
mod tests;
mod url;

use std::{fs, path::Path, thread::available_parallelism};

use anyhow::Context;
pub use balancer::Balancer;
pub use index::IndexRule;
pub use limits::{Limits, PoolConfig};
pub use operation::{Log, LogFormat, Tls};
pub use shard::ShardConfig;
pub use table::{RulePlacement, TableRule};
pub use url::{Address, ChannelBinding, SocketOptions, Url};

use self::url::Environment;
pub use crate::secret::Secret;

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
    pub tls: Option<Tls>,
    pub log: Log,
    /// `host:port` of the metrics and the health check.
    pub metrics: Option<String>,
}

impl Config {
    pub const DEFAULT_LISTEN: &str = "127.0.0.1:6432";

    pub fn default_threads() -> usize {
        available_parallelism().map_or(1, |cores| (cores.get() / 2).max(1))
    }

    pub fn load(path: &Path) -> anyhow::Result<Config> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        Config::parse_in(&Environment::of_process(), &text, path)
    }

    /// `path` names the text in errors, and the files that the text names are found from its folder. Unlike in
    /// [`Self::load`], URLs take nothing from libpq's environment variables or from the home folder.
    pub fn parse(text: &str, path: &Path) -> anyhow::Result<Config> {
        Config::parse_in(&Environment::default(), text, path)
    }

    fn parse_in(environment: &Environment, text: &str, path: &Path) -> anyhow::Result<Config> {
        file::parse(text, path.parent().unwrap_or(path), environment).map_err(|problem| problem.locate(text, path))
    }

    /// Takes from `running` what only a restart can change, and names the keys that differed.
    pub fn keep_fixed(&mut self, running: &Config) -> Vec<&'static str> {
        fn keep<T: PartialEq + Clone>(key: &'static str, new: &mut T, old: &T) -> Option<&'static str> {
            (std::mem::replace(new, old.clone()) != *old).then_some(key)
        }
        let changed = [
            keep("listen", &mut self.listen, &running.listen),
            keep("threads", &mut self.threads, &running.threads),
            keep("limits.shard_timeout", &mut self.limits.shard_timeout, &running.limits.shard_timeout),
            keep("log.format", &mut self.log.format, &running.log.format),
            keep("metrics.listen", &mut self.metrics, &running.metrics),
        ];
        changed.into_iter().flatten().collect()
    }
}

/// A role that logs in to pgweave, and to every shard with the same password.
#[derive(Clone, Debug)]
pub struct UserConfig {
    pub name: String,
    pub password: Secret,
}
