//! [`Config`], and the top level of the file. Values keep their position until they have been checked, for error
//! messages.

use std::{fs, path::Path, thread::available_parallelism};

use anyhow::Context;
use serde::Deserialize;
use toml::Spanned;

use super::url::Environment;
use super::{
    Balancer, Limits, Log, PoolConfig, Secret, ShardConfig, TableRule, Tls,
    balancer::BalancerSection,
    limits::{LimitsSection, PoolSection},
    operation::{LogSection, MetricsSection, TlsSection},
    password,
    problem::{Problem, distinct, nonempty, number},
    shard::{self, ShardSection},
    table::{self, TableSection},
};

#[derive(Clone, Debug)]
pub struct Config {
    /// `host:port` for clients.
    pub listen: String,
    /// The database name that clients connect to.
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

    /// `path` names the text in errors, and relative paths in the text start from its folder. Unlike in [`Self::load`],
    /// URLs take nothing from libpq's environment variables or from the home folder.
    pub fn parse(text: &str, path: &Path) -> anyhow::Result<Config> {
        Config::parse_in(&Environment::default(), text, path)
    }

    pub(super) fn parse_in(environment: &Environment, text: &str, path: &Path) -> anyhow::Result<Config> {
        parse_file(text, path.parent().unwrap_or(path), environment).map_err(|problem| problem.locate(text, path))
    }

    /// Copies from `running` the settings that only a restart can change, and returns the keys that differed.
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    listen: Option<Spanned<String>>,
    database: Spanned<String>,
    threads: Option<Spanned<i64>>,
    #[serde(default)]
    shards: Vec<ShardSection>,
    #[serde(default)]
    users: Vec<UserSection>,
    #[serde(default)]
    tables: Vec<TableSection>,
    #[serde(default)]
    pool: PoolSection,
    #[serde(default)]
    limits: LimitsSection,
    #[serde(default)]
    balancer: BalancerSection,
    tls: Option<TlsSection>,
    #[serde(default)]
    log: LogSection,
    metrics: Option<MetricsSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[users]] table")]
struct UserSection {
    name: Spanned<String>,
    password: Option<Spanned<String>>,
    password_env: Option<Spanned<String>>,
    password_file: Option<Spanned<String>>,
}

fn parse_file(text: &str, folder: &Path, environment: &Environment) -> Result<Config, Problem> {
    let file: File = toml::from_str(text)?;

    Ok(Config {
        listen: file.listen.as_ref().map_or(Ok(Config::DEFAULT_LISTEN.into()), listen)?,
        database: nonempty("database", &file.database)?,
        threads: number("threads", file.threads.as_ref(), 1..=1024)?
            .map_or_else(Config::default_threads, |n| n as usize),
        shards: shard::check_all(&file.shards, folder, environment)?,
        users: users(&file.users, folder)?,
        tables: table::check_all(&file.tables)?,
        pool: file.pool.check()?,
        limits: file.limits.check()?,
        balancer: file.balancer.check()?,
        tls: file.tls.map(|tls| tls.check(folder)).transpose()?,
        log: file.log.check()?,
        metrics: file.metrics.map(|metrics| listen(&metrics.listen)).transpose()?,
    })
}

fn listen(address: &Spanned<String>) -> Result<String, Problem> {
    match address.get_ref().rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && !host.contains(['/', '@']) && port.parse::<u16>().is_ok() => {
            Ok(address.get_ref().clone())
        }
        _ => Err(Problem::at(address, "`listen` must be a host and a port, such as \"127.0.0.1:6432\"")),
    }
}

fn users(sections: &[UserSection], folder: &Path) -> Result<Vec<UserConfig>, Problem> {
    if sections.is_empty() {
        return Err(Problem::at_start("no users: add a [[users]] table with a `name` and a `password`"));
    }
    distinct("user", sections.iter().map(|user| &user.name))?;
    let check = |user: &UserSection| {
        let given = user.password.as_ref().map(|password| nonempty("password", password)).transpose()?;
        let fetched =
            password::fetch(user.password_env.as_ref(), user.password_file.as_ref(), given.is_some(), folder)?;
        let missing = || Problem::at(&user.name, "missing key `password`, `password_env` or `password_file`");
        Ok(UserConfig {
            name: nonempty("name", &user.name)?,
            password: fetched.or(given.map(Into::into)).ok_or_else(missing)?,
        })
    };
    sections.iter().map(check).collect()
}
