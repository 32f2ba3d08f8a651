//! The settings that a role's new session starts with: the home shard's defaults, applied on every shard.
//!
//! They are read on a new connection, since a pooled backend has the defaults and the role OID from when it connected.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::shard_defaults::{ShardDefaults, differing_names, is_privileged};
use crate::backend::{Connection, FIXED_SETTINGS, Login, Settings};
use crate::cluster::{Cluster, Role};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::sql::quote_literal;
use crate::txn::Timeouts;

/// Settings that can change a statement's result. A session sets them on every backend, whatever that shard's defaults.
const PINNED: [&str; 20] = [
    "search_path",
    "timezone",
    "timezone_abbreviations",
    "datestyle",
    "intervalstyle",
    "transform_null_equals",
    "default_transaction_isolation",
    "default_text_search_config",
    "bytea_output",
    "extra_float_digits",
    "backslash_quote",
    "xmloption",
    "xmlbinary",
    "lc_monetary",
    "lc_numeric",
    "lc_time",
    "quote_all_identifiers",
    "row_security",
    "check_function_bodies",
    "gin_fuzzy_search_limit",
];
/// Settings that can change a result, but that only a superuser can set. Their defaults must agree on all shards.
const PRIVILEGED: [&str; 2] = ["session_replication_role", "plpgsql.variable_conflict"];
/// Settings that may differ between shards: they name one server's objects, or describe the running transaction.
const LEFT_ALONE: [&str; 5] = [
    "default_tablespace",
    "temp_tablespaces",
    "transaction_isolation",
    "transaction_read_only",
    "transaction_deferrable",
];
/// Loads extensions' libraries. Until its module is loaded, a setting has no default and seems settable by anybody.
const LOAD_MODULES: &str = "SELECT pg_catalog.fmgr_c_validator(pg_catalog.min(oid)) FROM pg_catalog.pg_proc \
    WHERE probin IS NOT NULL AND (oid >= 16384 OR proname = 'plpgsql_call_handler') \
    AND pg_catalog.has_function_privilege(oid, 'EXECUTE') GROUP BY probin";
const CONTEXTS: &str = "SELECT pg_catalog.lower(name COLLATE \"C\"), context FROM pg_catalog.pg_settings";
/// How often defaults are read again, for changes made directly on the shards. DDL through a proxy is seen at once.
const READ_EVERY: Duration = Duration::from_secs(1);
const CHECK_EVERY: Duration = Duration::from_millis(25);

#[derive(PartialEq)]
pub struct Defaults {
    pub pinned: Settings,
    /// The parameters that Postgres reports with ParameterStatus.
    pub reported: Arc<BTreeMap<String, String>>,
    /// The custom settings that have a default.
    pub custom: Arc<BTreeMap<String, String>>,
    /// The names in [`FIXED_SETTINGS`] whose default is not the value that pgweave needs.
    pub unsupported: Vec<&'static str>,
}

/// The cached defaults of one role.
#[derive(Default)]
pub struct KnownDefaults(tokio::sync::Mutex<LatestDefaults>);

#[derive(Default)]
struct LatestDefaults {
    shards: BTreeMap<ShardId, ShardDefaults>,
    /// When the shards were last checked, and under which version of the catalog.
    checked: Option<(Instant, i64)>,
    read: Option<Instant>,
    defaults: Option<Arc<Defaults>>,
}

impl KnownDefaults {
    /// The role's defaults, read again if they are stale. Fails if the role can no longer log in.
    pub async fn get(&self, cluster: &Cluster, role: Role) -> Result<Arc<Defaults>> {
        let (asked, mut known) = (Instant::now(), self.0.lock().await);
        known.check_shards(cluster, role, asked).await;
        if let Some(fresh) =
            known.defaults.as_ref().filter(|_| known.read.is_some_and(|read| read + READ_EVERY > asked))
        {
            return Ok(fresh.clone());
        }
        let mut shards = Vec::from_iter(cluster.shard_ids());
        shards.sort_by_key(|&id| !cluster.shard(id).lease.is_up());
        let mut failure = None;
        for id in shards {
            match known.read(cluster, id, role).await {
                Ok(new) => {
                    // Keep known defaults over another shard's, which only proves that the role can log in.
                    let old = known.defaults.take().filter(|old| id != ShardId::HOME || **old == new);
                    let (defaults, user) = (old.unwrap_or_else(|| Arc::new(new)), cluster.login_of(role));
                    cluster
                        .shard_ids()
                        .for_each(|id| cluster.shard(id).endpoint.set_user_defaults(&user, &defaults.pinned));
                    known.read = Some(Instant::now());
                    return Ok(known.defaults.insert(defaults).clone());
                }
                Err(error) if ["28", "42", "55"].iter().any(|class| error.is_in(class)) => return Err(error),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        known.defaults.clone().ok_or_else(|| failure.unwrap_or_else(|| SqlError::internal("there is no shard")))
    }

    /// Retires the pooled connections that may act as a role that has been dropped.
    pub async fn check_roles(&self, cluster: &Cluster, role: Role) {
        let asked = Instant::now();
        self.0.lock().await.check_shards(cluster, role, asked).await;
    }
}

impl LatestDefaults {
    async fn check_shards(&mut self, cluster: &Cluster, role: Role, asked: Instant) {
        let (version, user) = (cluster.catalog().version, cluster.login_of(role));
        match self.checked {
            Some((when, under)) if under == version && when + CHECK_EVERY > asked => return,
            Some((_, under)) if under == version => {}
            _ => self.read = None,
        }
        let started = Instant::now();
        self.shards.retain(|&known, _| cluster.shard_ids().any(|id| id == known));
        let take = async |id| {
            let last = self.shards.get(&id).cloned().unwrap_or_default();
            let (new, has_dropped) = ShardDefaults::take(cluster.shard(id), &user, &last).await?;
            Some((id, has_dropped || new.altered != last.altered, new))
        };
        let up = cluster.shard_ids().filter(|&id| cluster.shard(id).lease.is_up());
        for (id, has_changed, new) in join_all(up.map(take)).await.into_iter().flatten() {
            if self.shards.insert(id, new).is_none() || has_changed {
                cluster.shard(id).pool(role).invalidate();
                self.read = None;
            }
        }
        self.checked = Some((started, version));
    }

    async fn read(&self, cluster: &Cluster, shard: ShardId, role: Role) -> Result<Defaults> {
        let (config, user) = (cluster.config().clone(), cluster.login_of(role));
        let listed = config.users.iter().find(|listed| listed.name == user).ok_or_else(|| {
            SqlError::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, format!("user \"{user}\" is no longer listed"))
        })?;
        let login = Login { user, password: listed.password.clone() };
        let mut connection = Connection::open_with_shard_defaults(&cluster.shard(shard).endpoint, &login).await?;
        let outcome = async {
            let mut defaults = read_pinned(&mut connection).await?;
            let overrides = join_all(self.shards.iter().map(|(&id, each)| each.overrides(cluster.shard(id)))).await;
            let own =
                self.shards.keys().zip(&overrides).filter(|&(&id, _)| id == shard).flat_map(|(_, own)| own.clone());
            defaults.custom = Arc::new(own.filter(|(name, _)| Settings::is_custom(name)).collect());
            let differing = differing_names(&overrides);
            self.pin_differing(cluster, &mut connection, differing, &mut defaults.pinned).await.map(|()| defaults)
        };
        let outcome = outcome.await;
        connection.close().await;
        outcome
    }

    /// Adds to `pinned` the home shard's value of each setting whose default differs between shards.
    async fn pin_differing(
        &self,
        cluster: &Cluster,
        home: &mut Connection,
        mut names: BTreeSet<&str>,
        pinned: &mut Settings,
    ) -> Result<()> {
        if let Some(name) = PRIVILEGED.into_iter().find(|name| names.contains(name)) {
            return Err(unshared(name));
        }
        let is_fixed = |name: &str| FIXED_SETTINGS.iter().any(|&(fixed, _)| fixed == name);
        names.retain(|name| pinned.get(name).is_none() && !LEFT_ALONE.contains(name) && !is_fixed(name));
        if names.is_empty() {
            return Ok(());
        }
        if names.iter().any(|name| Settings::is_custom(name)) {
            home.query(LOAD_MODULES);
            home.finish().await.ok();
        }
        home.query(CONTEXTS);
        let contexts = home.rows().await?;
        for name in names {
            let context = contexts.iter().find(|row| row.text(0) == Some(name)).and_then(|row| row.text(1));
            if !context.map_or(Settings::is_custom(name), |context| context == "user") {
                continue;
            }
            home.query(&read_sql([name].into_iter()));
            match home.rows().await.as_deref().map(|rows| rows.first().and_then(|row| row.text(0))) {
                Ok(Some(value)) => pinned.set(name, Some(value)),
                Err(error) if error.is(&SqlState::INSUFFICIENT_PRIVILEGE) => {}
                Err(error) => return Err(error.clone()),
                // The home shard lacks this setting, and a backend on another shard cannot be made to unset it.
                Ok(None) => {
                    for (&id, _) in self.shards.iter().filter(|(_, each)| each.altered.contains_key(name)) {
                        if !is_privileged(cluster.shard(id), name).await? {
                            return Err(unshared(name));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

async fn read_pinned(connection: &mut Connection) -> Result<Defaults> {
    let others = ["role", "session_replication_role"].into_iter().chain(Timeouts::NAMES);
    let names = Vec::from_iter(PINNED.into_iter().chain(others).chain(FIXED_SETTINGS.map(|(name, _)| name)));
    connection.query(&read_sql(names.iter().copied()));
    let rows = connection.rows().await?;
    let value = |name: &str| rows.first()?.text(names.iter().position(|&each| each == name)?);
    let replica = Some("session_replication_role").filter(|name| value(name) != Some("origin"));
    let usual = PINNED.into_iter().chain(replica).filter_map(|name| Some((name.into(), value(name)?.into())));
    let mut pinned = Settings::with_defaults(usual.collect());
    pinned.set("role", value("role"));
    // The proxy enforces these. They are sent only if they are in use, since Postgres 15 and 16 lack one of them.
    Timeouts::NAMES.into_iter().for_each(|name| pinned.set(name, value(name).filter(|&limit| limit != "0")));
    let unsupported = FIXED_SETTINGS.into_iter().filter(|&(name, fixed)| value(name) != Some(fixed));
    Ok(Defaults {
        pinned,
        reported: Arc::new(std::mem::take(&mut connection.defaults)),
        custom: Arc::default(),
        unsupported: unsupported.map(|(name, _)| name).collect(),
    })
}

fn unshared(name: &str) -> SqlError {
    let message = format!(
        "the shards have different defaults for \"{name}\", and the home shard's cannot be applied to the others"
    );
    SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .hint("Give it one default on every shard, or none, with ALTER DATABASE or ALTER ROLE.")
}

pub fn read_sql<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let calls: Vec<String> =
        names.map(|name| format!("pg_catalog.current_setting({}, true)", quote_literal(name))).collect();
    format!("SELECT {}", calls.join(", "))
}
