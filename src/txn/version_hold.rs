//! Keeps the row versions that a READ COMMITTED statement has seen from being removed, so that their `ctid`s stay good.

use super::transaction::Transaction;
use crate::cluster::CommitPause;
use crate::error::Result;
use crate::placement::ShardSet;
use crate::sql::command::Isolation;

/// A cursor on each of some shards. Each `FETCH` gives the snapshot that the cursor holds.
#[derive(Clone)]
pub struct VersionHold {
    shards: ShardSet,
    cursor: String,
}

/// Under READ COMMITTED, the snapshot that a statement keeps for its later steps.
#[derive(Clone)]
pub struct StatementSnapshot {
    pub shards: ShardSet,
    pub hold: VersionHold,
    /// The portal that has the snapshot on each shard.
    pub portal: String,
    /// The snapshot is shared with other statements, and outlives this one.
    pub is_shared: bool,
    /// A write may use a newer snapshot, since the shared one's owner confirms afterwards what it has read.
    pub allows_newer: bool,
    pub pause: CommitPause,
}

/// Queues the hold ahead of the next request to each of the shards, which must have joined. Above READ COMMITTED the
/// transaction's own snapshot does the job, and no shard is held.
pub fn hold_versions(txn: &mut Transaction, shards: &ShardSet) -> Result<VersionHold> {
    txn.open_implicit();
    let shards = if txn.isolation() > Isolation::ReadCommitted { ShardSet::default() } else { shards.clone() };
    let cursor = txn.new_portal();
    // The subquery hides the number of rows from the planner, whose estimate would turn JIT on.
    let declare = format!(
        "DECLARE {cursor} NO SCROLL CURSOR FOR \
         SELECT pg_catalog.pg_current_snapshot(), pg_catalog.generate_series(1, (SELECT 2147483647))"
    );
    shards.iter().try_for_each(|shard| txn.request(shard).map(|connection| connection.prelude_text(&declare)))?;
    Ok(VersionHold { shards, cursor })
}

impl VersionHold {
    pub fn shards(&self) -> &ShardSet {
        &self.shards
    }

    pub fn cursor(&self) -> &str {
        &self.cursor
    }

    /// Takes effect with each shard's next request. A rollback ends the hold too.
    pub fn release(self, txn: &mut Transaction) {
        for shard in self.shards.iter() {
            txn.connection(shard).into_iter().for_each(|connection| connection.close_portal(&self.cursor));
        }
    }
}
