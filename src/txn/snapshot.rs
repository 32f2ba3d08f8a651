//! What a transaction sees: gates, and the isolation levels above READ COMMITTED.

use super::{Block, Transaction};
use crate::cluster::GatePass;
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Isolation;

impl Transaction {
    /// Every shard that it reads already has its snapshot.
    pub fn has_snapshots(&self) -> bool {
        self.progress.snapshots.is_some()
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
        let before = self.cluster.catalog();
        for shard in shards.iter() {
            self.request(shard)?.query(if Some(shard) == shards.first() {
                "SELECT pgweave.map_version()"
            } else {
                "SELECT"
            });
        }
        let replies = self.finish_all(&shards).await?;
        let version = replies.iter().flatten().flat_map(|reply| &reply.rows).find_map(|row| row.text(0)?.parse().ok());
        self.progress.snapshots = Some(shards);
        pass.map_or(Ok(()), GatePass::leave)?;
        self.pin(before, version.unwrap_or_default()).await
    }

    /// A reader of these shards could see half of a commit, or miss a row that an index has sent it past.
    pub fn needs_gate(&self, shards: &ShardSet) -> bool {
        !self.has_snapshots() && (shards.len() > 1 || !self.readings.is_empty())
    }

    /// It fails with [`outdated`] if an index no longer says what the statement's shards were chosen by.
    pub async fn enter_gate(&self, shards: &ShardSet) -> Result<Option<GatePass>> {
        if !self.needs_gate(shards) {
            return Ok(None);
        }
        if self.readings.is_empty() {
            return GatePass::enter(&self.cluster, shards, &self.activity).await.map(Some);
        }
        Box::pin(GatePass::confirm(&self.cluster, shards, &self.activity, &self.readings))
            .await?
            .ok_or_else(outdated)
            .map(Some)
    }

    /// Waits until the commits that have been prepared on the shards are finished there.
    pub async fn await_commits(&self, shards: &ShardSet) -> Result<()> {
        GatePass::enter(&self.cluster, shards, &self.activity).await.map(drop)
    }

    /// The index was there when the transaction took its snapshot, if it has one.
    pub fn sees_index(&self, id: u32) -> bool {
        self.progress.placed_by.as_ref().is_none_or(|then| then.index(id).is_some_and(|index| index.ready))
    }

    /// For work on a global index, which takes no part in the conflicts of a SERIALIZABLE transaction's one shard.
    pub async fn join_for_index(&mut self, shard: ShardId) -> Result<()> {
        match self.isolation() {
            Isolation::Serializable => self.enlist(shard, false).await,
            _ => self.join(shard).await,
        }
    }

    /// The shards that have entries to be taken.
    pub fn take_noted(&mut self) -> ShardSet {
        let noted = self.members.iter_mut().filter_map(|member| {
            (std::mem::take(&mut member.connection.has_entries) && member.begun).then_some(member.shard)
        });
        noted.collect()
    }

    /// Throws away the answers that are still to come.
    pub async fn drain(&mut self) -> Result<()> {
        for member in &mut self.members {
            member.connection.drain().await?;
        }
        Ok(())
    }
}

pub fn outdated() -> SqlError {
    SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, "a global index changed while the statement read it")
        .hint("Run it again.")
}
