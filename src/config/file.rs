//! The top level of the file. Values keep their position until they have been checked.

use std::path::Path;

use serde::Deserialize;
use toml::Spanned;

use super::url::Environment;
use super::{
    Config, UserConfig,
    balancer::BalancerSection,
    limits::{LimitsSection, PoolSection},
    operation::{LogSection, MetricsSection, TlsSection},
    password,
    problem::{Problem, distinct, nonempty, number},
    shard::{self, ShardSection},
    table::{self, TableSection},
};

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

pub fn parse(text: &str, folder: &Path, environment: &Environment) -> Result<Config, Problem> {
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
