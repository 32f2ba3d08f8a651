//! One snapshot of all shards, which shows every commit and every cutover either completely or not at all.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio_postgres::error::SqlState;

use super::shard::{AuditedShard, text};
use crate::catalog::{Catalog, Map, SNAPSHOT_COLUMNS, Snapshot};
use crate::inspect::{Fault, FaultKind};

/// Commits queue behind a reader that waits for a gate, so the audit gives up after this long and tries again.
const GATE_WAIT: &str = "250ms";
const RETRY_DELAY: Duration = Duration::from_millis(20);
/// How long to wait for a table that DDL has locked.
const TABLE_WAIT: &str = "10s";

/// Each shard's connection is in a REPEATABLE READ transaction.
pub struct Snapshots {
    /// The newest catalog that any shard stores.
    pub catalog: Catalog,
    /// A fault for each shard whose stored map places rows differently from the newest.
    pub outdated: Vec<Fault>,
}

impl Snapshots {
    /// Returns a fault if a shard's gate cannot be locked within `time_limit`.
    pub async fn take(shards: &[AuditedShard<'_>], time_limit: Duration) -> anyhow::Result<Result<Self, Fault>> {
        let deadline = Instant::now() + time_limit;
        while let Some(blocked) = lock_gates(shards, time_limit).await? {
            run_on_all(shards, "ROLLBACK").await?;
            if Instant::now() > deadline {
                let problem = "has a transaction whose outcome is not yet known, so schemas and rows were not compared";
                let mend = "start a proxy, and look in pgweave.transactions";
                return Ok(Err(Fault::new(blocked, problem, mend).of_kind(FaultKind::Unchecked)));
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
        run_on_all(shards, "SELECT").await?;
        run_on_all(shards, "ROLLBACK TO gate; RELEASE gate").await?;

        let mut maps = Vec::new();
        for shard in shards {
            for row in shard.rows("SELECT version, placements, edition FROM pgweave.map").await? {
                let map = Map { edition: text(&row, 2).parse()?, ..serde_json::from_str(text(&row, 1))? };
                maps.push((shard, text(&row, 0).parse::<i64>()?, map));
            }
        }
        let Some((newest, version, map)) = maps.iter().max_by_key(|(_, version, _)| *version) else {
            anyhow::bail!("no shard has a shard map");
        };
        let is_outdated =
            |(shard, _, own): &&(&AuditedShard, i64, Map)| map.shard_set().contains(shard.id) && !own.places_like(map);
        let outdated = maps.iter().filter(is_outdated).map(|(shard, ..)| {
            let problem = format!("its shard map is older than that of shard {}", newest.name);
            Fault::new(shard.name, problem, "restore every shard to the same moment").of_kind(FaultKind::Map)
        });
        let stored = newest.rows(&format!("SELECT {SNAPSHOT_COLUMNS} FROM pgweave.map")).await?;
        let [snapshot, changes] = [0, 1].map(|column| stored.first().map_or("", |row| text(row, column)));
        let snapshot = Snapshot::load(snapshot, changes)?;
        Ok(Ok(Self { catalog: Catalog::new(*version, map.clone(), snapshot)?, outdated: outdated.collect() }))
    }

    /// Whether DDL has committed since the snapshot. That matters because Postgres prints definitions as they are now,
    /// whatever the snapshot. Call after the transactions have ended.
    pub async fn has_schema_changed(&self, shards: &[AuditedShard<'_>]) -> anyhow::Result<bool> {
        let sql = format!("SELECT FROM pgweave.map WHERE edition > {}", self.catalog.map.edition);
        Ok(try_join_all(shards.iter().map(|shard| shard.rows(&sql))).await?.iter().any(|rows| !rows.is_empty()))
    }
}

/// Locks the gates in shard order, as commits do. Returns the name of a shard whose gate could not be locked in time.
async fn lock_gates<'a>(shards: &[AuditedShard<'a>], time_limit: Duration) -> anyhow::Result<Option<&'a str>> {
    // The idle timeout makes a shard release its gate if another shard, or this process, hangs while the gates are
    // held.
    let begin = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ, READ WRITE; SET LOCAL lock_timeout = '{TABLE_WAIT}'; \
         SET LOCAL idle_in_transaction_session_timeout = 0; SAVEPOINT gate; SET LOCAL lock_timeout = '{GATE_WAIT}'; \
         SET LOCAL idle_in_transaction_session_timeout = {}",
        time_limit.as_millis()
    );
    run_on_all(shards, &begin).await?;
    for shard in shards {
        match shard.client.batch_execute("LOCK TABLE pgweave.gate IN SHARE MODE").await {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => return Ok(Some(shard.name)),
            other => other?,
        }
    }
    Ok(None)
}

async fn run_on_all(shards: &[AuditedShard<'_>], sql: &str) -> anyhow::Result<()> {
    try_join_all(shards.iter().map(|shard| shard.client.batch_execute(sql))).await?;
    Ok(())
}
