//! Reads a role's default settings from one shard, and detects dropped roles. Uses pgweave's own connections.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio_postgres::types::Type;

use crate::cluster::Shard;
use crate::error::Result;

/// A shard that has just hung, and still holds its lease, must not delay logins for long.
const TIMEOUT: Duration = Duration::from_secs(1);
/// The settings are ordered by precedence: the last entry for a name wins.
const DEFAULTS_SQL: &str = "
    SELECT ARRAY(SELECT unnest(setconfig) FROM (
               SELECT setconfig FROM pg_db_role_setting WHERE setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = $1))
               AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
               ORDER BY setrole, setdatabase) ordered),
        max(oid::int8), sum(oid::int8)::int8, coalesce(sum(oid::int8) FILTER (WHERE oid::int8 <= $2), 0)::int8,
        has_table_privilege('pg_file_settings', 'SELECT') AND has_function_privilege('pg_show_all_file_settings()', 'EXECUTE')
    FROM pg_roles";
const CUSTOM_IN_FILES: &str = "SELECT lower(name), setting FROM pg_file_settings WHERE name LIKE '%.%' ORDER BY seqno";
const IS_PRIVILEGED: &str = "SELECT FROM pg_settings WHERE lower(name) = $1 AND context <> 'user'";

#[derive(Clone, Default)]
pub struct ShardDefaults {
    /// What `ALTER ROLE` and `ALTER DATABASE` have set.
    pub altered: BTreeMap<String, String>,
    /// The highest role OID, and the sum of all role OIDs. A drop changes the sum of the OIDs up to that highest one.
    roles: (i64, i64),
    can_read_files: bool,
}

impl ShardDefaults {
    /// Reads the defaults, and whether a role has been dropped since `last` was read. `None` if the shard does not
    /// answer.
    pub async fn take(shard: &Shard, user: &str, last: &ShardDefaults) -> Option<(Self, bool)> {
        let asking = async { shard.query(DEFAULTS_SQL, &[(&user, Type::NAME), (&last.roles.0, Type::INT8)]).await };
        let row = tokio::time::timeout(TIMEOUT, asking).await.ok()?.ok()?.pop()?;
        let entries: Vec<&str> = row.try_get(0).ok()?;
        let entries = entries.iter().filter_map(|entry| entry.split_once('='));
        let defaults = Self {
            altered: entries.map(|(name, value)| (name.to_lowercase(), value.into())).collect(),
            roles: (row.try_get(1).ok()?, row.try_get(2).ok()?),
            can_read_files: row.try_get(4).ok()?,
        };
        Some((defaults, row.try_get::<_, i64>(3).ok()? != last.roles.1))
    }

    /// The custom settings in the server's files, if pgweave's login may read them, overridden by [`Self::altered`].
    pub async fn overrides(&self, shard: &Shard) -> BTreeMap<String, String> {
        let mut all = BTreeMap::new();
        if self.can_read_files
            && shard.lease.is_up()
            && let Ok(Ok(rows)) = tokio::time::timeout(TIMEOUT, shard.query(CUSTOM_IN_FILES, &[])).await
        {
            all.extend(rows.iter().filter_map(|row| Some((row.try_get(0).ok()?, row.try_get(1).ok()?))));
        }
        all.extend(self.altered.clone());
        all
    }
}

/// The names of the settings whose value is not the same on all shards.
pub fn differing_names(overrides: &[BTreeMap<String, String>]) -> BTreeSet<&str> {
    let differs = |(name, value): &(&String, &String)| overrides.iter().any(|other| other.get(*name) != Some(value));
    overrides.iter().flatten().filter(differs).map(|(name, _)| name.as_str()).collect()
}

/// Whether the setting is one that an ordinary user cannot change.
pub async fn is_privileged(shard: &Shard, name: &str) -> Result<bool> {
    Ok(!shard.query(IS_PRIVILEGED, &[(&name, Type::TEXT)]).await?.is_empty())
}
