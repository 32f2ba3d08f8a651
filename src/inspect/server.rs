//! Properties of a server or database that make it unsafe as a shard.
//!
//! Invariant: the query also runs on versions too old to be shards, so that such a version can be reported.

use anyhow::Context;
use futures_util::future::try_join_all;
use tokio_postgres::Client;

use super::Fault;

/// The oldest major version of Postgres that can be a shard.
pub(super) const OLDEST_VERSION: u32 = 15;

/// Reads `pg_database` as JSON, because its locale columns differ between versions.
const FACTS: &str = "
    SELECT current_setting('server_version_num')::int / 10000 AS version,
           pg_is_in_recovery() AS standby,
           current_setting('max_prepared_transactions')::int AS max_prepared,
           current_setting('server_encoding') AS encoding,
           CASE d->>'datlocprovider' WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' ELSE 'libc' END AS provider,
           coalesce(d->>'datlocale', d->>'daticulocale', d->>'datcollate') AS locale,
           d->>'datctype' AS ctype,
           d->>'daticurules' AS rules,
           concat(extract(epoch FROM pg_postmaster_start_time()), ' ', current_setting('port')) AS instance,
           d->>'datname' AS database
    FROM (SELECT to_jsonb(d) AS d FROM pg_catalog.pg_database d WHERE datname = current_database()) AS this";

/// The faults that make the servers unsafe as shards. Collations are compared with the first shard's.
pub async fn server_faults(shards: &[(&str, &Client)]) -> anyhow::Result<Vec<Fault>> {
    let servers = try_join_all(shards.iter().map(|(name, client)| ServerFacts::read(name, client))).await?;
    Ok(faults(&servers))
}

#[derive(Clone)]
pub struct ServerFacts {
    pub shard: String,
    pub version: u32,
    pub max_prepared: usize,
    /// Tells running servers apart. The system identifier would not, since copies of a data directory share it.
    pub instance: String,
    database: String,
    standby: bool,
    encoding: String,
    collation: Collation,
}

impl ServerFacts {
    pub async fn read(shard: &str, client: &Client) -> anyhow::Result<ServerFacts> {
        let row = client.query_one(FACTS, &[]).await.with_context(|| format!("cannot inspect shard {shard}"))?;
        Ok(ServerFacts {
            shard: shard.into(),
            version: row.try_get::<_, i32>("version")?.try_into()?,
            max_prepared: row.try_get::<_, i32>("max_prepared")?.try_into()?,
            instance: row.try_get("instance")?,
            database: row.try_get("database")?,
            standby: row.try_get("standby")?,
            encoding: row.try_get("encoding")?,
            collation: Collation {
                provider: row.try_get("provider")?,
                locale: row.try_get("locale")?,
                ctype: row.try_get("ctype")?,
                rules: row.try_get("rules")?,
            },
        })
    }

    pub fn is_too_old(&self) -> bool {
        self.version < OLDEST_VERSION
    }
}

fn faults(servers: &[ServerFacts]) -> Vec<Fault> {
    let Some(first) = servers.first() else { return Vec::new() };
    let mut faults = Vec::new();
    for (position, server) in servers.iter().enumerate() {
        let mut report = |problem: &str, mend: &str| faults.push(Fault::new(&server.shard, problem, mend));
        if server.is_too_old() {
            report(&format!("runs Postgres {}", server.version), &format!("upgrade it to {OLDEST_VERSION} or later"));
        }
        if server.standby {
            report("is a standby, which takes no writes", "point its `url` at the primary, or promote it");
        }
        if server.max_prepared == 0 {
            report(
                "max_prepared_transactions is 0, so it cannot commit together with other shards",
                "run ALTER SYSTEM SET max_prepared_transactions = 200 there, and restart the server",
            );
        }
        if server.encoding != "UTF8" {
            report(
                &format!("its encoding is {}, and every shard's must be UTF8", server.encoding),
                "create the database again with TEMPLATE template0 ENCODING 'UTF8', and restore a dump into it",
            );
        }
        if !server.collation.agrees_with(&first.collation) {
            let (own, wanted) = (server.collation.clauses(), first.collation.clauses());
            report(
                &format!("its collation ({own}) is not that of shard {}", first.shard),
                &format!("create the database again with TEMPLATE template0 {wanted}, and restore a dump into it"),
            );
        }
        let is_same_database =
            |other: &&ServerFacts| other.instance == server.instance && other.database == server.database;
        if let Some(duplicate) = servers.iter().take(position).find(is_same_database) {
            report(
                &format!("is the same database as shard {}", duplicate.shard),
                "give each shard a database of its own",
            );
        }
    }
    faults
}

#[derive(Clone)]
struct Collation {
    provider: String,
    locale: String,
    ctype: String,
    rules: Option<String>,
}

impl Collation {
    fn agrees_with(&self, other: &Collation) -> bool {
        // `en_US.utf8` is `en_US.UTF-8`, and from version 16 ICU's `en_US` is stored as `en-US`.
        let plain = |locale: &str| locale.to_lowercase().replace(['-', '_'], "");
        let key = |of: &Collation| (of.provider.clone(), plain(&of.locale), plain(&of.ctype), of.rules.clone());
        key(self) == key(other)
    }

    /// The collation as options of `CREATE DATABASE`.
    fn clauses(&self) -> String {
        let Collation { provider, locale, ctype, rules } = self;
        let keyword = match provider.as_str() {
            "icu" => "ICU_LOCALE",
            "builtin" => "BUILTIN_LOCALE",
            _ => "LC_COLLATE",
        };
        let rules = rules.as_ref().map(|rules| format!(" ICU_RULES '{rules}'")).unwrap_or_default();
        format!("LOCALE_PROVIDER {provider} {keyword} '{locale}' LC_CTYPE '{ctype}'{rules}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(shard: &str) -> ServerFacts {
        let locale = String::from("en_US.UTF-8");
        ServerFacts {
            shard: shard.into(),
            version: 15,
            max_prepared: 10,
            instance: shard.into(),
            database: "app".into(),
            standby: false,
            encoding: "UTF8".into(),
            collation: Collation { provider: "libc".into(), ctype: locale.clone(), locale, rules: None },
        }
    }

    fn problems(change: impl FnOnce(&mut ServerFacts)) -> String {
        let mut second = server("s1");
        change(&mut second);
        faults(&[server("s0"), second]).into_iter().map(|fault| fault.problem).collect()
    }

    #[test]
    fn harmless_differences_pass() {
        assert_eq!(problems(|s| s.version = 18), "");
        assert_eq!(problems(|s| s.collation.locale = "en_US.utf8".into()), "");
        assert_eq!(problems(|s| (s.instance, s.database) = ("s0".into(), "other".into())), "");
    }

    #[test]
    fn unsafe_ones_are_named() {
        assert_eq!(problems(|s| s.version = 14), "runs Postgres 14");
        assert_eq!(problems(|s| s.standby = true), "is a standby, which takes no writes");
        assert_eq!(problems(|s| s.instance = "s0".into()), "is the same database as shard s0");
        assert_eq!(
            problems(|s| s.collation.provider = "icu".into()),
            "its collation (LOCALE_PROVIDER icu ICU_LOCALE 'en_US.UTF-8' LC_CTYPE 'en_US.UTF-8') is not that of shard s0"
        );
    }
}
