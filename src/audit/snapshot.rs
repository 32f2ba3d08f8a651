//! One snapshot of all shards, which shows every commit and every switch of a move whole or not at all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio_postgres::error::SqlState;

use super::{AuditedShard, text};
use crate::catalog::{Catalog, Map};
use crate::inspect::{Fault, FaultKind};

/// Commits queue behind a reader that waits for a gate, so it steps aside this often.
const GATE_WAIT: &str = "250ms";
const STEP_ASIDE: Duration = Duration::from_millis(20);
/// For a table that DDL has locked.
const TABLE_WAIT: &str = "10s";

/// Each member is in a REPEATABLE READ transaction.
pub struct Snapshots {
    /// The newest that a shard has.
    pub catalog: Catalog,
    /// Of the shards whose map places rows otherwise.
    pub outdated: Vec<Fault>,
}

impl Snapshots {
    /// The fault is that of a shard whose gate stays shut.
    pub async fn take(members: &[AuditedShard<'_>], patience: Duration) -> anyhow::Result<Result<Self, Fault>> {
        let deadline = Instant::now() + patience;
        while let Some(blocked) = lock_gates(members, patience).await? {
            run_on_all(members, "ROLLBACK").await?;
            if Instant::now() > deadline {
                let problem = "has a transaction whose outcome is not yet known, so schemas and rows were not compared";
                let mend = "start a proxy, and look in pgweave.transactions";
                return Ok(Err(Fault::new(blocked, problem, mend).of_kind(FaultKind::Unchecked)));
            }
            tokio::time::sleep(STEP_ASIDE).await;
        }
        run_on_all(members, "SELECT").await?;
        run_on_all(members, "ROLLBACK TO gate; RELEASE gate").await?;

        let mut maps = Vec::new();
        for member in members {
            for row in member.rows("SELECT version, placements FROM pgweave.map").await? {
                maps.push((member, text(&row, 0).parse::<i64>()?, serde_json::from_str::<Map>(text(&row, 1))?));
            }
        }
        let Some((newest, version, map)) = maps.iter().max_by_key(|(_, version, _)| *version) else {
            anyhow::bail!("no shard has a shard map");
        };
        let is_outdated = |(member, _, own): &&(&AuditedShard, i64, Map)| {
            map.shard_set().contains(member.id) && !own.places_like(map)
        };
        let outdated = maps.iter().filter(is_outdated).map(|(member, ..)| {
            let problem = format!("its shard map is older than that of shard {}", newest.name);
            Fault::new(member.name, problem, "restore every shard to the same moment").of_kind(FaultKind::Map)
        });
        let stored = newest.rows("SELECT snapshot FROM pgweave.map").await?;
        let snapshot = Arc::new(serde_json::from_str(stored.first().map_or("", |row| text(row, 0)))?);
        Ok(Ok(Self { catalog: Catalog::new(*version, map.clone(), snapshot)?, outdated: outdated.collect() }))
    }

    /// Ask once the transactions have ended. Postgres prints definitions as they are now, whatever the snapshot.
    pub async fn has_schema_changed(&self, members: &[AuditedShard<'_>]) -> anyhow::Result<bool> {
        let sql = format!(
            "SELECT FROM pgweave.map WHERE (placements::json->>'edition')::bigint > {}",
            self.catalog.map.edition
        );
        Ok(try_join_all(members.iter().map(|member| member.rows(&sql))).await?.iter().any(|rows| !rows.is_empty()))
    }
}

/// In shard order, as commits do. Gives the name of a shard whose gate stayed shut.
async fn lock_gates<'a>(members: &[AuditedShard<'a>], patience: Duration) -> anyhow::Result<Option<&'a str>> {
    // A shard ends the session if another shard, or this process, hangs while the gates are held.
    let begin = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ, READ WRITE; SET LOCAL lock_timeout = '{TABLE_WAIT}'; \
         SET LOCAL idle_in_transaction_session_timeout = 0; SAVEPOINT gate; SET LOCAL lock_timeout = '{GATE_WAIT}'; \
         SET LOCAL idle_in_transaction_session_timeout = {}",
        patience.as_millis()
    );
    run_on_all(members, &begin).await?;
    for member in members {
        match member.client.batch_execute("LOCK TABLE pgweave.gate IN SHARE MODE").await {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => return Ok(Some(member.name)),
            other => other?,
        }
    }
    Ok(None)
}

async fn run_on_all(members: &[AuditedShard<'_>], sql: &str) -> anyhow::Result<()> {
    try_join_all(members.iter().map(|member| member.client.batch_execute(sql))).await?;
    Ok(())
}
