//! Migrates the stored format that an earlier release has left, even if that release crashed.
//!
//! Invariant: no shard is migrated while an earlier release's proxy uses it, or has a transaction prepared on it. Such
//! a transaction holds locks that the migration needs, and may have changed the map.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::install::{self, FORMAT};
use super::{Gid, lock};
use crate::backend::Endpoint;
use crate::sql::{quote_literal, quote_name};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The migration is retried, because the backends of a killed proxy can hold locks, and even prepare a transaction,
/// until their statements end.
const ATTEMPTS: usize = 10;

pub(super) struct UpgradedShard<'a> {
    pub endpoint: &'a Endpoint,
    pub client: &'a Client,
    pub id: usize,
    pub format: i32,
}

/// `shards` must be all of the cluster's shards. Safe to repeat after a crash.
pub(super) async fn migrate(shards: &[UpgradedShard<'_>], cluster_id: &str) -> anyhow::Result<()> {
    let outdated = || shards.iter().filter(|shard| shard.format < FORMAT);
    for shard in outdated() {
        shard.await_no_proxy().await?;
    }
    for shard in outdated() {
        let name = shard.endpoint.name();
        tracing::info!(shard = name, "migrating from stored format {} to {FORMAT}", shard.format);
        shard.migrate(shards, cluster_id).await.with_context(|| format!("cannot migrate shard \"{name}\""))?;
    }
    Ok(())
}

impl UpgradedShard<'_> {
    /// Waits long enough for the shard to drop the lease connection of an unresponsive proxy.
    async fn await_no_proxy(&self) -> anyhow::Result<()> {
        let sql = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid = $1::int::oid \
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) LIMIT 1";
        let deadline = Instant::now() + self.endpoint.timeout * 2;
        while self.client.query_opt(sql, &[&lock::PROXY]).await?.is_some() {
            ensure!(
                Instant::now() < deadline,
                "a proxy of an earlier release is using shard \"{}\"; stop them all, since the stored format changes",
                self.endpoint.name()
            );
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    async fn migrate(&self, shards: &[UpgradedShard<'_>], cluster_id: &str) -> anyhow::Result<()> {
        let is_locked = |error: &anyhow::Error| {
            error.downcast_ref().and_then(tokio_postgres::Error::code) == Some(&SqlState::LOCK_NOT_AVAILABLE)
        };
        self.client.batch_execute("SET lock_timeout = '2s'").await?;
        let mut outcome = Ok(());
        for _ in 0..ATTEMPTS {
            self.finish_prepared(shards, cluster_id).await?;
            outcome = install::update(self.client).await;
            if !outcome.as_ref().is_err_and(is_locked) {
                break;
            }
        }
        self.client.batch_execute("SET lock_timeout = 0").await?;
        outcome.map_err(|error| match is_locked(&error) {
            true => {
                error.context("a transaction holds a lock; look in pg_stat_activity and pg_prepared_xacts, and end it")
            }
            false => error,
        })
    }

    /// Works as [`super::recovery`] does: tries to record "not committed" on the commit coordinator, and obeys
    /// whichever row is there.
    async fn finish_prepared(&self, shards: &[UpgradedShard<'_>], cluster_id: &str) -> anyhow::Result<()> {
        let list = "SELECT gid, CASE WHEN current_setting('is_superuser') = 'off' THEN owner::text END \
                    FROM pg_prepared_xacts WHERE database = current_database()";
        let decide = "INSERT INTO pgweave.decisions (gid, committed, decided) VALUES ($1, false, clock_timestamp()) \
                      ON CONFLICT (gid) DO UPDATE SET committed = decisions.committed RETURNING committed";
        for row in self.client.query(list, &[]).await? {
            let (name, owner): (&str, Option<&str>) = (row.try_get(0)?, row.try_get(1)?);
            let Some(gid) = Gid::parse(name, cluster_id) else { continue };
            let coordinator = shards.iter().find(|shard| shard.id == gid.coordinator.index());
            let coordinator =
                coordinator.context("a shard that knows a transaction's outcome is missing from [[shards]]")?;
            let committed: bool = coordinator.client.query_one(decide, &[&gid.as_str()]).await?.try_get(0)?;
            // Only a superuser can finish another role's transaction.
            self.client.batch_execute(&format!("SET ROLE {}", owner.map_or("NONE".into(), quote_name))).await?;
            let verb = if committed { "COMMIT" } else { "ROLLBACK" };
            let finished = self.client.batch_execute(&format!("{verb} PREPARED {}", quote_literal(name))).await;
            self.client.batch_execute("RESET ROLE").await?;
            finished?;
            tracing::info!(shard = self.endpoint.name(), %gid, committed, "finished a prepared transaction");
        }
        Ok(())
    }
}
