//! The commit gate: holds back commits while a reader takes its snapshots on several shards.
//!
//! A shard locks the view `pgweave.gate` before it prepares a transaction, and keeps that lock until the outcome is
//! applied there, even through a crash. So while a reader holds a conflicting lock on each of its shards, every such
//! transaction is either visible on all of them or not yet decided.
//!
//! A plain `COMMIT`, such as a commit coordinator's, locks the gate too if several proxies use the shard. A sole proxy
//! holds such commits back in memory instead ([`super::CommitOrder`]). A coordinator that changes a global index always
//! locks the gate, since a reader of the index may hold no other.
//!
//! Readers and committers both wait for gates only in shard order. A reader's waits and holds all time out, so no cycle
//! of waits through a gate lasts. The gate is a view, since `ANALYZE` would lock a table against readers.
//!
//! Readers of the same shards that arrive at about the same time share one [`GateHold`], and so its round trips.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::gate_hold::{GateHold, SharedHold};
use super::{Activity, Cluster, Turn};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::ShardSql;
use crate::wire::{Arguments, Formats};

const RETRY_DELAY: Duration = Duration::from_millis(20);
/// How long a pause waits for the commits that are in flight. A statement that commits by itself may run for long.
const EARLIER_COMMITS: Duration = Duration::from_millis(200);

/// One reader's share of a [`GateHold`]. The gates are released when the last share is dropped.
#[derive(Clone)]
pub struct GatePass {
    hold: Arc<SharedHold>,
    turn: Arc<Turn>,
}

/// A lookup in a global index by which a statement chose its shards, and the entries that the lookup returned.
pub struct IndexRead {
    pub shard: ShardId,
    pub sql: Arc<ShardSql>,
    pub arguments: Arguments,
    pub rows: HashSet<Vec<u8>>,
}

impl GatePass {
    pub async fn enter(cluster: &Cluster, shards: &ShardSet, activity: &Activity) -> Result<Self> {
        let hold = share_hold(cluster, shards, activity).await?;
        Ok(Self { hold, turn: take_turn(cluster, shards, activity).await?.into() })
    }

    /// Waits until the commits that have been prepared on the shards are finished there.
    pub async fn await_commits(cluster: &Cluster, shards: &ShardSet, activity: &Activity) -> Result<()> {
        share_hold(cluster, shards, activity).await.map(drop)
    }

    /// Locks the gates and repeats the index lookups. Returns `None` if a lookup now finds an entry that it did not
    /// before. The hold is not shared with other readers, since an error in a lookup would release the locks.
    pub async fn confirm(
        cluster: &Cluster,
        shards: &ShardSet,
        activity: &Activity,
        index_reads: &[IndexRead],
    ) -> Result<Option<Self>> {
        let all = shards.iter().chain(index_reads.iter().map(|reading| reading.shard)).collect();
        let mut hold = activity.interruptible(take_gates(cluster, &all)).await??;
        let turn = take_turn(cluster, &all, activity).await?;
        let is_confirmed = confirm_index_reads(&mut hold, cluster, index_reads).await?;
        Ok(is_confirmed.then(|| Self { hold: Arc::new(Ok(Mutex::new(hold)).into()), turn: turn.into() }))
    }

    /// Waits briefly for this proxy's commits that began before the pass. False if one is still in flight.
    pub(super) async fn outlasts_earlier_commits(&self) -> bool {
        let waiting = async {
            while self.turn.has_earlier_commits() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::time::timeout(EARLIER_COMMITS, waiting).await.is_ok()
    }

    /// An error means that a gate lock may have been lost while the snapshots were being taken.
    pub fn leave(self) -> Result<()> {
        let Some(Ok(hold)) = self.hold.get() else { return Ok(()) };
        let mut hold = hold.lock();
        // After a long hold this proxy may have been frozen, and other proxies may have terminated its backends. Only
        // the kernel is sure to know that already.
        let held_for = hold.since.elapsed();
        hold.connections.0.iter_mut().try_for_each(|each| match held_for > each.endpoint().timeout {
            true => each.check_socket(),
            false => each.check_alive(),
        })
    }
}

async fn share_hold(cluster: &Cluster, shards: &ShardSet, activity: &Activity) -> Result<Arc<SharedHold>> {
    let is_wanted = || !cluster.committing.is_empty() || shards.iter().any(|id| !cluster.shard(id).lease.is_sole());
    let shared = cluster.gates.join(shards, is_wanted);
    let taking = shared.get_or_init(|| async { Box::pin(take_gates(cluster, shards)).await.map(Mutex::new) });
    activity.interruptible(taking).await?.as_ref().map_err(Clone::clone)?;
    Ok(shared)
}

async fn take_turn(cluster: &Cluster, shards: &ShardSet, activity: &Activity) -> Result<Turn> {
    let turn = cluster.order.snapshot(shards, activity.key.pid);
    activity.interruptible(turn.ready()).await.map(|()| turn)
}

async fn take_gates(cluster: &Cluster, shards: &ShardSet) -> Result<GateHold> {
    let deadline = Instant::now() + cluster.config().limits.shard_timeout;
    loop {
        let connections = cluster.connections_for_locks(shards, false).await?;
        let mut hold = GateHold { connections, since: Instant::now(), opened: Instant::now() };
        let Some(blocked) = hold.lock().await? else {
            hold.opened = Instant::now();
            return Ok(hold);
        };
        if Instant::now() > deadline {
            let message = format!("shard \"{blocked}\" has a transaction whose outcome is not yet known");
            return Err(SqlError::new(SqlState::CANNOT_CONNECT_NOW, message)
                .detail("A read of several shards could see half of it.")
                .hint("The view pgweave.transactions says what it is waiting for."));
        }
        drop(hold);
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

async fn confirm_index_reads(hold: &mut GateHold, cluster: &Cluster, index_reads: &[IndexRead]) -> Result<bool> {
    for IndexRead { shard, sql, arguments, rows } in index_reads {
        let name = cluster.shard(*shard).name();
        let Some(connection) = hold.connections.0.iter_mut().find(|each| each.endpoint().name() == name) else {
            return Ok(false);
        };
        connection.run_for(sql, arguments, &Formats::Binary);
        match connection.rows().await {
            Ok(found) if found.iter().all(|row| rows.contains(row.0.body())) => {}
            Err(error) if connection.is_broken() => return Err(error),
            _ => return Ok(false),
        }
    }
    Ok(true)
}
