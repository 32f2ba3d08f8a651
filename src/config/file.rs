//! The top level of the file. Values keep their position until they have been checked.

use serde::Deserialize;
use toml::Spanned;

use super::{
    Config, Secret, UserConfig,
    balancer::BalancerSection,
    limits::{LimitsSection, PoolSection},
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
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[users]] table")]
struct UserSection {
    name: Spanned<String>,
    password: Spanned<String>,
}

pub fn parse(text: &str) -> Result<Config, Problem> {
    let file: File = toml::from_str(text)?;

    Ok(Config {
        listen: file.listen.as_ref().map_or(Ok(Config::DEFAULT_LISTEN.into()), listen)?,
        database: nonempty("database", &file.database)?,
        threads: number("threads", file.threads.as_ref(), 1..=1024)?
            .map_or_else(Config::default_threads, |n| n as usize),
        shards: shard::check_all(&file.shards)?,
        users: users(&file.users)?,
        tables: table::check_all(&file.tables)?,
        pool: file.pool.check()?,
        limits: file.limits.check()?,
        balancer: file.balancer.check()?,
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

fn users(sections: &[UserSection]) -> Result<Vec<UserConfig>, Problem> {
    if sections.is_empty() {
        return Err(Problem::at_start("no users: add a [[users]] table with a `name` and a `password`"));
    }
    distinct("user", sections.iter().map(|user| &user.name))?;
    let check = |user: &UserSection| {
        Ok(UserConfig { name: nonempty("name", &user.name)?, password: Secret(nonempty("password", &user.password)?) })
    };
    sections.iter().map(check).collect()
}
