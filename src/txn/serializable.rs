//! SERIALIZABLE across shards. `docs/transactions.md` has the argument.
//!
//! Each shard's SSI stops a transaction that has a read-write conflict both in and out on that shard: a *pivot*. A
//! writer of several shards could have the two on different shards. So before it commits, it is given a conflict in on
//! each of its shards, and any conflict out to a transaction that has committed then stops it.

use std::sync::LazyLock;

use super::transaction::{Transaction, TxnBlock};
use crate::cluster::{HeldConnections, Ticket};
use crate::error::{Result, Retry, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::sql::ShardSql;

/// Takes the place of `pgweave.lock_gate()` on each shard of [`shards_to_validate`].
pub static BECOME_PIVOT: LazyLock<ShardSql> =
    LazyLock::new(|| ShardSql::new("SELECT pgweave.become_pivot()", Vec::new()));

/// Call before a shard joins for users' rows. If the transaction is likely to stay on its first shard, it takes a
/// snapshot only there.
pub async fn note_shard(txn: &mut Transaction, shard: ShardId) -> Result<()> {
    let footprint = &txn.top_level.footprint;
    let (is_first, has_begun) = (footprint.shards.is_empty(), !txn.joined().is_empty());
    if !is_first {
        footprint.note_second_shard();
    }
    let is_outage = || txn.cluster.shard_ids().any(|id| !txn.is_up(id));
    match footprint.narrow_since {
        None if is_first && !has_begun && (txn.block == TxnBlock::None || footprint.expects_one_shard(is_outage())) => {
            txn.top_level.footprint.narrow_since = Some(txn.cluster.order.now());
            txn.top_level.first_read_catalog = Some(txn.cluster.catalog());
        }
        // The statement was planned to use this shard's `now()`, so it must be the first to join.
        None => txn.add_participant(shard, false).await?,
        Some(_) if !has_begun => txn.top_level.footprint.narrow_since = None,
        Some(since) => widen_snapshot(txn, shard, since).await?,
    }
    txn.top_level.footprint.shards.insert(shard);
    Ok(())
}

/// Takes the snapshots that the transaction has left out. They show the same moment as its first, if nothing has
/// committed on those shards since.
async fn widen_snapshot(txn: &mut Transaction, shard: ShardId, since: Ticket) -> Result<()> {
    let (cluster, first) = (txn.cluster.clone(), txn.top_level.footprint.shards.clone());
    let all: ShardSet = cluster.shard_ids().filter(|&id| id == shard || first.contains(id) || txn.is_up(id)).collect();
    let others: ShardSet = all.iter().filter(|&id| !first.contains(id)).collect();
    for id in others.iter() {
        txn.add_participant(id, false).await?;
    }
    txn.run_on(&others, "SELECT").await?;
    if !others.iter().all(|id| cluster.shard(id).lease.is_sole() && cluster.order.is_unchanged(id, since)) {
        return Err(Retry::SnapshotTooNarrow.into());
    }
    (txn.top_level.snapshots, txn.top_level.footprint.narrow_since) = (Some(all), None);
    Ok(())
}

/// The shards on which the commit must check for conflicts out. Empty unless the transaction wrote and used several.
pub fn shards_to_validate(txn: &Transaction) -> ShardSet {
    let footprint = &txn.top_level.footprint;
    if !footprint.has_written || footprint.shards.len() < 2 {
        return ShardSet::default();
    }
    let used: ShardSet = txn.joined().iter().filter(|&shard| footprint.shards.contains(shard)).collect();
    if used.len() > 1 { used } else { ShardSet::default() }
}

/// On each shard, opens a transaction that has read `pgweave.pivots`. It conflicts with [`BECOME_PIVOT`], which writes
/// that table, for as long as the result is kept.
pub async fn open_sentinels(txn: &Transaction, shards: &ShardSet) -> Result<HeldConnections> {
    if !shards.is_empty() && txn.is_read_only() {
        // Postgres would not let it write `pgweave.pivots`.
        let reason = "a SERIALIZABLE transaction on several shards cannot become read-only after it has written";
        return Err(SqlError::refusal(reason, "Leave out SET TRANSACTION READ ONLY."));
    }
    let opening = async {
        let mut sentinels = txn.cluster.connections_for_locks(shards, true).await?;
        for connection in &mut sentinels.0 {
            connection.query("BEGIN ISOLATION LEVEL SERIALIZABLE READ WRITE; SELECT FROM pgweave.pivots LIMIT 1");
            connection.flush().await?;
        }
        for connection in &mut sentinels.0 {
            connection.finish().await?;
        }
        Ok(sentinels)
    };
    txn.activity.interruptible(opening).await?
}
