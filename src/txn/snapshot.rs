//! What a transaction sees: the commit gates that hide half-done commits, the isolation levels above READ COMMITTED,
//! and the shard map that was in force when its snapshots were taken.

use std::sync::Arc;

use super::transaction::{Transaction, TxnBlock};
use super::validity::RouteValidity;
use crate::catalog::Catalog;
use crate::cluster::GatePass;
use crate::error::{Result, Retry, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Isolation;
use crate::wire::Oid;

impl Transaction {
    /// Whether the transaction keeps a snapshot that it has taken on all of its shards at once.
    pub fn has_snapshots(&self) -> bool {
        self.top_level.snapshots.is_some()
    }

    pub(super) async fn enforce_isolation(&mut self, shard: ShardId) -> Result<()> {
        self.top_level.first_read_catalog.get_or_insert_with(|| self.cluster.catalog());
        if !self.has_snapshots() {
            let reachable = self.cluster.shard_ids().filter(|&id| id == shard || self.is_up(id)).collect();
            self.take_snapshots(reachable).await?;
        }
        if self.top_level.snapshots.as_ref().is_some_and(|shards| shards.contains(shard)) {
            return Ok(());
        }
        Err(self.cluster.shard(shard).endpoint.unavailable("It was down when this transaction took its snapshot."))
    }

    /// Runs a statement outside a block as REPEATABLE READ, so that it can read the shards several times and see one
    /// state.
    pub async fn hold_snapshots(&mut self, shards: ShardSet) -> Result<()> {
        self.block = TxnBlock::Implicit;
        self.state.modes.isolation = Some(Isolation::RepeatableRead);
        self.take_snapshots(shards).await
    }

    async fn take_snapshots(&mut self, shards: ShardSet) -> Result<()> {
        for shard in shards.iter() {
            self.add_participant(shard, false).await?;
        }
        self.forgo_deferring().await?;
        if let Some(only) = shards.only() {
            self.catch_up(only).await?;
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
        self.top_level.snapshots = Some(shards);
        pass.map_or(Ok(()), GatePass::leave)?;
        self.adopt_snapshot_map(before, version.unwrap_or_default()).await
    }

    /// A `DEFERRABLE` transaction would wait for other transactions to commit, while its gates hold them back.
    async fn forgo_deferring(&mut self) -> Result<()> {
        if self.isolation() != Isolation::Serializable || !self.is_read_only() {
            return Ok(());
        }
        self.state.modes.deferrable = Some(false);
        self.savepoints.iter_mut().for_each(|savepoint| savepoint.state.modes.deferrable = Some(false));
        // A shard that has begun, as for LOCK TABLE, accepts this only outside a savepoint.
        let begun = self.participants.iter().filter(|each| each.begun && each.depth() == 0);
        for shard in ShardSet::from_iter(begun.map(|each| each.shard)).iter() {
            self.connection(shard)?.query("SET TRANSACTION NOT DEFERRABLE");
            self.connection(shard)?.finish().await?;
        }
        Ok(())
    }

    /// Whether a read of these shards could see half of a commit, or miss a row because an index lookup has gone stale.
    pub fn needs_gate(&self, shards: &ShardSet) -> bool {
        !self.has_snapshots() && (shards.len() > 1 || !self.validity.index_reads.is_empty())
    }

    /// Enters the commit gates if needed. Fails with [`Retry::IndexChanged`] if the statement's index lookups are
    /// stale.
    pub async fn enter_gate(&self, shards: &ShardSet) -> Result<Option<GatePass>> {
        if !self.needs_gate(shards) {
            return Ok(None);
        }
        if self.validity.index_reads.is_empty() {
            return GatePass::enter(&self.cluster, shards, &self.activity).await.map(Some);
        }
        Box::pin(GatePass::confirm(&self.cluster, shards, &self.activity, &self.validity.index_reads))
            .await?
            .ok_or_else(|| Retry::IndexChanged.into())
            .map(Some)
    }

    /// Waits until the commits that have been prepared on the shards are finished there.
    pub async fn await_commits(&self, shards: &ShardSet) -> Result<()> {
        GatePass::await_commits(&self.cluster, shards, &self.activity).await
    }

    /// Whether the global index was ready when the transaction first read. Always true under READ COMMITTED.
    pub fn sees_index(&self, id: u32) -> bool {
        self.top_level.first_read_catalog.as_ref().is_none_or(|then| then.index(id).is_some_and(|index| index.ready))
    }

    /// The catalog that the REPEATABLE READ snapshots show. `None` if DDL has committed since.
    pub fn snapshot_catalog(&self) -> Option<&Arc<Catalog>> {
        self.first_read_catalog().filter(|_| self.has_snapshots())
    }

    /// The catalog from the first read of a transaction above READ COMMITTED. `None` if DDL has committed since.
    pub fn first_read_catalog(&self) -> Option<&Arc<Catalog>> {
        self.top_level.first_read_catalog.as_ref().filter(|then| then.map.edition == self.cluster.catalog().map.edition)
    }

    /// Fails if DDL has redistributed one of the tables since the first read. The snapshot shows rows on their old
    /// shards.
    pub fn check_placements(&self, tables: &[Oid]) -> Result<()> {
        let Some(then) = self.top_level.first_read_catalog.as_ref().filter(|_| self.first_read_catalog().is_none())
        else {
            return Ok(());
        };
        let now = self.cluster.catalog();
        let has_moved =
            |&oid: &Oid| then.table(oid).and(now.table(oid)).is_some_and(|new| !now.is_placed_as_in(then, new));
        if tables.iter().any(has_moved) { Err(SqlError::from(Retry::PlacementChanged)) } else { Ok(()) }
    }

    /// Records the catalog of `version`, which the new snapshots show. `before` was current just before they were
    /// taken.
    async fn adopt_snapshot_map(&mut self, before: Arc<Catalog>, version: i64) -> Result<()> {
        let then = match before.version == version {
            true => before,
            false => self.activity.interruptible(self.cluster.stable_catalog()).await?,
        };
        if then.version != version {
            return Err(SqlError::from(Retry::PlacementChanged));
        }
        self.top_level.first_read_catalog = Some(then);
        if self.validity.catalog_version.is_none_or(|routed| routed == version) {
            Ok(())
        } else {
            Err(Retry::MapChanged.into())
        }
    }

    /// Fails with [`Retry::MapChanged`] if a cutover may have overtaken the read. Call it after the read has its
    /// snapshots, and before any of its rows is used.
    pub fn confirm_route(&self) -> Result<()> {
        let RouteValidity { catalog_version: Some(version), move_source: Some(source), .. } = self.validity else {
            return Ok(());
        };
        // Without the source's lease this proxy could miss a cutover, unless the source is down and so cannot have one.
        let lease = &self.cluster.shard(source).lease;
        let is_watched = lease.is_held(std::time::Instant::now()) || !lease.is_up();
        if self.has_snapshots() || is_watched && self.cluster.is_latest(version) {
            Ok(())
        } else {
            Err(Retry::MapChanged.into())
        }
    }
}
