//! Gives statements and commits on one shard their place in the cluster's one order of commits.
//!
//! Invariant: a statement sees every commit that any reader had seen before the statement began, and no commit lands
//! while a snapshot of several shards that began before it is being taken. The sole proxy of a shard arranges both in
//! memory (`cluster/commit_order.rs`). Otherwise the shard does, with SQL that is sent along with the request.

use std::sync::LazyLock;

use super::transaction::{Transaction, TxnBlock};
use crate::backend::Connection;
use crate::cluster::Turn;
use crate::error::Result;
use crate::placement::ShardId;
use crate::sql::ShardSql;
use crate::sql::command::Isolation;
use crate::wire::Arguments;

fn sql(text: &str) -> ShardSql {
    ShardSql::new(text, Vec::new())
}

static AWAIT_PREPARED: LazyLock<ShardSql> = LazyLock::new(|| {
    sql("SELECT pgweave.await_prepared(gid) FROM pg_catalog.pg_prepared_xact() \
         WHERE pg_catalog.starts_with(gid, 'pgweave:')")
});
static HOLD_GATE: LazyLock<ShardSql> = LazyLock::new(|| sql("SELECT pgweave.hold_gate()"));
static BEGIN_APART: LazyLock<ShardSql> = LazyLock::new(|| sql("BEGIN ISOLATION LEVEL READ COMMITTED"));
static COMMIT: LazyLock<ShardSql> = LazyLock::new(|| sql("COMMIT"));

/// Whether the next statement on the shard may take its snapshot with no call of [`catch_up`].
pub fn is_caught_up(txn: &Transaction, shard: ShardId) -> bool {
    txn.has_snapshots() || txn.cluster.order.is_clear() && txn.cluster.shard(shard).lease.is_sole()
}

/// Makes the next statement on a participant see the two-phase commits that may already be visible on other shards.
pub async fn catch_up(txn: &mut Transaction, shard: ShardId) -> Result<()> {
    let keeps_snapshot = txn.isolation() > Isolation::ReadCommitted;
    if keeps_snapshot && txn.participant(shard)?.begun {
        return Ok(());
    }
    let is_finished = await_decided(txn, shard).await?;
    if is_finished && txn.cluster.shard(shard).lease.is_sole() || txn.validity.passes_stalled_commits {
        return Ok(());
    }
    // The wait must not take the transaction's snapshot, nor put a command such as VACUUM or CALL in a transaction.
    let is_apart = keeps_snapshot || txn.block == TxnBlock::None && !txn.validity.is_query;
    txn.participant(shard)?.owed_wait = Some(match is_apart {
        true => |connection, _| run_apart(connection, &AWAIT_PREPARED),
        false => |connection, sets_modes| match sets_modes {
            true => run_apart(connection, &AWAIT_PREPARED),
            false => connection.prelude(&AWAIT_PREPARED),
        },
    });
    Ok(())
}

/// Waits briefly for this proxy's decided commits to finish on the shard. False if one has stalled.
pub async fn await_decided(txn: &Transaction, shard: ShardId) -> Result<bool> {
    txn.activity.interruptible(txn.cluster.order.admit_read(shard, txn.activity.key.pid)).await
}

fn run_apart(connection: &mut Connection, statement: &ShardSql) {
    [&*BEGIN_APART, statement, &*COMMIT].into_iter().for_each(|each| connection.prelude(each));
}

/// Waits until a commit may be sent to the shard. Keep the turn until the shard has answered.
pub async fn start_commit(txn: &Transaction, shard: ShardId) -> Result<Turn> {
    let turn = txn.cluster.order.commit(shard);
    txn.activity.interruptible(turn.ready()).await.map(|()| turn)
}

/// Queues the `COMMIT` of a transaction that has written only on this connection's shard, which other proxies use too.
pub fn queue_gated_commit(connection: &mut Connection) {
    [&*HOLD_GATE, &*COMMIT].into_iter().for_each(|each| connection.run(each, &Arguments::default()));
}

/// Call before a write that is outside a transaction block, and so would commit by itself. The shard must have joined.
pub async fn start_lone_write(txn: &mut Transaction, shard: ShardId) -> Result<()> {
    let is_sole = txn.cluster.shard(shard).lease.is_sole();
    if !is_sole && txn.validity.is_query {
        // The gate must be locked after the write, which may wait for a row, and before the commit.
        txn.open_implicit();
        return Ok(());
    }
    let turn = start_commit(txn, shard).await?;
    let participant = txn.participant(shard)?;
    participant.lone_write = Some(turn);
    if !is_sole {
        // A procedure may commit, so it cannot run in a transaction block. It can only start after earlier snapshots.
        run_apart(&mut participant.connection, &HOLD_GATE);
    }
    Ok(())
}
