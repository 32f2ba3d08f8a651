//! Keeps commits that span shards away while a reader takes its snapshots.
//!
//! A shard that prepares a transaction first locks its gate table, and holds it until the outcome is applied there,
//! even through a crash. So while a reader holds the gates of its shards, every such transaction is either visible on
//! all of them or not yet decided. The decider needs no lock: it commits only while all the others hold theirs.
//! If it changes a global index it takes one all the same, since a reader of the index may hold no other gate.
//!
//! Both sides wait for gates only in shard order. A reader's waits and holds all time out, so no cycle of waits
//! through a gate lasts.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::shard::OWN_SETTINGS;
use super::{Activity, Cluster, Role};
use crate::backend::{Pooled, Settings, ShardSql};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::wire::{Arguments, Formats};

/// Commits queue behind a reader that waits, so it steps aside this often.
const LOCK_TIMEOUT: &str = "250ms";
const STEP_ASIDE: Duration = Duration::from_millis(20);

static SETTINGS: LazyLock<Arc<Settings>> = LazyLock::new(|| {
    let mut settings = Settings::default();
    let all =
        OWN_SETTINGS.into_iter().chain([("lock_timeout", LOCK_TIMEOUT), ("idle_in_transaction_session_timeout", "0")]);
    all.for_each(|(name, value)| settings.set(name, Some(value)));
    Arc::new(settings)
});
static BEGIN: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new("BEGIN", Vec::new()));
static TRY: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new("SELECT pgweave.try_gate()", Vec::new()));

/// The gates of some shards, held on connections of their own until this is dropped.
pub struct GatePass(Vec<Pooled>);

/// What a statement has read of a global index, and chosen its shards by.
pub struct Reading {
    pub shard: ShardId,
    pub sql: Arc<ShardSql>,
    pub arguments: Arguments,
    pub rows: HashSet<Vec<u8>>,
}

impl GatePass {
    pub async fn enter(cluster: &Cluster, shards: &ShardSet, activity: &Activity) -> Result<Self> {
        let deadline = Instant::now() + cluster.config().limits.shard_timeout;
        loop {
            let mut pass = Self(Vec::new());
            for id in shards.iter() {
                let pool = cluster.shard(id).pool(Role::Own);
                let turn = activity.interruptible(pool.turn()).await??;
                pass.0.push(pool.connect(turn, &SETTINGS, &SETTINGS).await?);
            }
            let Some(blocked) = pass.lock().await? else { return Ok(pass) };
            if Instant::now() > deadline {
                let message = format!("shard \"{blocked}\" has a transaction whose outcome is not yet known");
                return Err(SqlError::new(SqlState::CANNOT_CONNECT_NOW, message)
                    .detail("A read of several shards could see half of it.")
                    .hint("The view pgweave.transactions says what it is waiting for."));
            }
            drop(pass);
            activity.interruptible(tokio::time::sleep(STEP_ASIDE)).await?;
        }
    }

    /// Gives the name of a shard whose gate stayed shut.
    async fn lock(&mut self) -> Result<Option<String>> {
        for connection in &mut self.0 {
            connection.prelude(&BEGIN);
            connection.run(&TRY, &Arguments::default());
            connection.sync();
            connection.flush().await?;
        }
        let mut first_shut = None;
        for (index, connection) in self.0.iter_mut().enumerate() {
            if connection.rows().await?.first().and_then(|row| row.text(0)) != Some("t") {
                first_shut.get_or_insert(index);
            }
        }
        let Some(first_shut) = first_shut else { return Ok(None) };
        let rest = &mut self.0[first_shut..];
        for connection in rest.iter_mut().skip(1) {
            connection.query("ROLLBACK AND CHAIN");
            connection.flush().await?;
        }
        for connection in rest {
            connection.drain().await?;
            connection.query("LOCK TABLE pgweave.gate IN SHARE MODE");
            match connection.finish().await {
                Err(error) if error.is(&SqlState::LOCK_NOT_AVAILABLE) => {
                    return Ok(Some(connection.endpoint().name().into()));
                }
                other => drop(other?),
            }
        }
        Ok(None)
    }

    /// Whether the committed entries are still among those that were read. Its shard's gate must be held.
    pub async fn confirm(&mut self, cluster: &Cluster, readings: &[Reading]) -> Result<bool> {
        for Reading { shard, sql, arguments, rows } in readings {
            let name = cluster.shard(*shard).name();
            let Some(connection) = self.0.iter_mut().find(|each| each.endpoint().name() == name) else {
                return Ok(false);
            };
            let parsed = connection.parse(sql, |oid| oid);
            connection.bind("", parsed, arguments, &Formats::Binary);
            connection.execute("", 0);
            match connection.rows().await {
                Ok(found) if found.iter().all(|row| rows.contains(row.0.body())) => {}
                Err(error) if connection.is_broken() => return Err(error),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Lets go. An error means that a gate may have been open while the snapshots were taken.
    pub fn leave(mut self) -> Result<()> {
        self.0
            .iter_mut()
            .try_for_each(|connection| connection.poll_input().and_then(|()| connection.buffered()).map(drop))
    }
}

impl Drop for GatePass {
    fn drop(&mut self) {
        for mut connection in self.0.drain(..) {
            tokio::spawn(async move {
                connection.drain().await?;
                connection.query("ROLLBACK");
                connection.drain().await
            });
        }
    }
}
