//! A transaction's side of a move. No statement may use a row's old shard under a snapshot from after its switch.
//!
//! A writer of keys that are leaving passes the source's turnstile, which keeps every switch away until it has ended.
//! A reader holds nothing: once it has its snapshots it makes sure that there has been no switch, or else starts again.
//! REPEATABLE READ goes on reading by the map that its snapshot shows.

use std::sync::Arc;

use super::Transaction;
use crate::catalog::Catalog;
use crate::cluster::{Interrupt, lock};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::wire::Oid;

/// Of the running statement.
#[derive(Default)]
pub struct Passage {
    /// The first version of the catalog that it was routed by.
    pub routed: Option<i64>,
    /// It reads keys that are leaving this shard.
    pub exposed: Option<ShardId>,
    /// It must not be started again.
    pub is_bound: bool,
}

/// The statement has done nothing yet, and may start again.
pub fn rerouted() -> SqlError {
    SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, "rows moved to another shard while the statement started")
        .hint("Run it again.")
}

impl Transaction {
    /// The catalog of the snapshot, unless DDL has followed it.
    pub fn pinned(&self) -> Option<&Arc<Catalog>> {
        self.placed_by().filter(|_| self.has_snapshots())
    }

    /// The catalog from when the transaction first read, unless DDL has followed it.
    pub fn placed_by(&self) -> Option<&Arc<Catalog>> {
        self.progress.placed_by.as_ref().filter(|then| then.map.edition == self.cluster.catalog().map.edition)
    }

    /// A snapshot shows a table's rows where they were when it was taken, which DDL may have changed.
    pub fn check_placements(&self, tables: &[Oid]) -> Result<()> {
        let Some(then) = self.progress.placed_by.as_ref().filter(|_| self.placed_by().is_none()) else { return Ok(()) };
        let now = self.cluster.catalog();
        let has_moved =
            |&oid: &Oid| then.table(oid).and(now.table(oid)).is_some_and(|new| !now.is_placed_as_in(then, new));
        if tables.iter().any(has_moved) { Err(Interrupt::Moved.error()) } else { Ok(()) }
    }

    /// The snapshots show this version of the map.
    pub(super) async fn pin(&mut self, before: Arc<Catalog>, version: i64) -> Result<()> {
        let then = match before.version == version {
            true => before,
            false => self.activity.interruptible(self.cluster.settled_catalog()).await?,
        };
        if then.version != version {
            return Err(Interrupt::Moved.error());
        }
        self.progress.placed_by = Some(then);
        if self.passage.routed.is_none_or(|routed| routed == version) { Ok(()) } else { Err(rerouted()) }
    }

    pub async fn pass_turnstile(&mut self, source: ShardId) -> Result<()> {
        self.open_implicit();
        self.join_for_index(source).await?;
        let (class, object) = lock::TURNSTILE;
        self.run_on(
            &ShardSet::one(source),
            &format!("SELECT pg_catalog.pg_advisory_xact_lock_shared({class}, {object})"),
        )
        .await
        .map(drop)
    }

    /// Comes after a read has its snapshots, and before any of its rows is used.
    pub fn confirm_route(&self) -> Result<()> {
        let Passage { routed: Some(version), exposed: Some(source), .. } = self.passage else { return Ok(()) };
        // A shard that is down takes part in no switch.
        let lease = &self.cluster.shard(source).lease;
        let is_watched = lease.is_held(std::time::Instant::now()) || !lease.is_up();
        if self.has_snapshots() || is_watched && self.cluster.is_latest(version) { Ok(()) } else { Err(rerouted()) }
    }

    /// A proxy that has been frozen must first learn what it has missed.
    pub async fn awaken(&self) {
        let lease = &self.cluster.shard(ShardId::HOME).lease;
        if !lease.is_held(self.now) && lease.is_up() {
            Box::pin(lease.regain()).await.ok();
        }
    }
}
