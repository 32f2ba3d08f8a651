//! Isolation levels above READ COMMITTED.

use super::{Block, Transaction};
use crate::cluster::{GatePass, Interrupt};
use crate::error::{Result, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Isolation;
use crate::wire::Oid;

impl Transaction {
    /// Every shard that it reads already has its snapshot.
    pub fn has_snapshots(&self) -> bool {
        self.progress.snapshots.is_some()
    }

    /// A snapshot shows a table's rows where they were when it was taken.
    pub fn check_placements(&self, tables: &[Oid]) -> Result<()> {
        let Some(then) = &self.progress.placed_by else { return Ok(()) };
        let now = self.cluster.catalog();
        let has_moved = |&oid: &Oid| {
            then.table(oid).zip(now.table(oid)).is_some_and(|(old, new)| !old.placement.is_like(&new.placement))
        };
        if then.id != now.id && tables.iter().any(has_moved) { Err(Interrupt::Moved.error()) } else { Ok(()) }
    }

    pub(super) async fn isolate(&mut self, shard: ShardId) -> Result<()> {
        self.progress.placed_by.get_or_insert_with(|| self.cluster.catalog());
        if self.isolation() == Isolation::Serializable {
            return self.check_serializable(shard);
        }
        if !self.has_snapshots() {
            let reachable = self.cluster.shard_ids().filter(|&id| id == shard || self.is_up(id)).collect();
            self.take_snapshots(reachable).await?;
        }
        if self.progress.snapshots.as_ref().is_some_and(|shards| shards.contains(shard)) {
            return Ok(());
        }
        Err(self.cluster.shard(shard).endpoint.unavailable("It was down when this transaction took its snapshot."))
    }

    /// Shards do not see one another's conflicts, so two of them would allow write skew.
    pub(super) fn check_serializable(&self, shard: ShardId) -> Result<()> {
        let second = self.first_shard().is_some_and(|first| first != shard);
        if !second || self.isolation() != Isolation::Serializable || self.progress.is_ddl {
            return Ok(());
        }
        Err(SqlError::refusal(
            "a SERIALIZABLE transaction cannot use more than one shard",
            "Keep the transaction to one distribution key, or use REPEATABLE READ.",
        ))
    }

    /// Lets a lone statement read the shards several times and see one state.
    pub async fn hold_snapshots(&mut self, shards: ShardSet) -> Result<()> {
        self.block = Block::Implicit;
        self.state.modes.isolation = Some(Isolation::RepeatableRead);
        self.take_snapshots(shards).await
    }

    async fn take_snapshots(&mut self, shards: ShardSet) -> Result<()> {
        for shard in shards.iter() {
            self.enlist(shard, false).await?;
        }
        let pass = self.enter_gate(&shards).await?;
        self.run_on(&shards, "SELECT").await?;
        self.progress.snapshots = Some(shards);
        pass.map_or(Ok(()), GatePass::leave)
    }

    /// `None` when the shards cannot show half of a commit.
    pub async fn enter_gate(&self, shards: &ShardSet) -> Result<Option<GatePass>> {
        if shards.len() < 2 || self.has_snapshots() {
            return Ok(None);
        }
        GatePass::enter(&self.cluster, shards, &self.activity).await.map(Some)
    }
}
