//! Undoing work. None of it can fail: a connection that cannot be rolled back is closed, which rolls it back.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::member::Member;
use super::{Block, Transaction};
use crate::error::{Result, SqlError};

/// How long a request may take to end by itself before it is cancelled, and between cancels.
const GRACE: Duration = Duration::from_millis(20);

impl Transaction {
    /// After an error. Every shard is rolled back at once, which frees its locks.
    pub async fn fail(&mut self) {
        self.activity.stop().await;
        let inherited = self.progress.inherited_modes;
        match (self.block, self.depth()) {
            (Block::None | Block::Implicit, _) => return self.rollback().await,
            (_, 0) => self.rollback().await,
            (_, depth) => {
                if let Err(error) = self.restore(depth - 1).await {
                    self.rollback().await;
                    self.progress.lost = Some(error);
                }
            }
        }
        if self.depth() == 0 {
            (self.state.modes, self.progress.inherited_modes) = (inherited, inherited);
        }
        self.block = Block::Failed;
    }

    pub async fn rollback(&mut self) {
        join_all(self.members.iter_mut().map(roll_back)).await;
        self.end(false);
    }

    /// Cancels what the shards are running, and throws their answers away.
    pub async fn stop(&mut self) -> Result<()> {
        join_all(self.members.iter_mut().map(stop)).await.into_iter().collect()
    }

    pub async fn rollback_to(&mut self, name: &str) -> Result<()> {
        self.restore(self.find_savepoint(name)?).await?;
        self.block = Block::Explicit;
        Ok(())
    }

    /// Makes a savepoint if a side job would run inside the transaction, and tells whether it did.
    pub fn guard_side_job(&mut self) -> Result<bool> {
        if !self.joined().contains(self.side_shard()) {
            return Ok(false);
        }
        self.savepoint(String::new()).map(|()| true)
    }

    /// Rolls back to the innermost savepoint, which pgweave made for a job of its own, and removes it.
    pub async fn undo_side_job(&mut self) -> Result<()> {
        let restored = self.restore(self.depth().saturating_sub(1)).await;
        self.forget_savepoint();
        restored
    }

    /// Removes the innermost savepoint.
    pub fn forget_savepoint(&mut self) {
        self.savepoints.pop();
        let depth = self.depth();
        self.members.iter_mut().for_each(|member| member.release_to(depth));
    }

    async fn restore(&mut self, depth: usize) -> Result<()> {
        self.savepoints.truncate(depth + 1);
        let savepoint = &self.savepoints[depth];
        self.state = savepoint.state.clone();
        self.settings.roll_back_to(&savepoint.settings);
        let each = self.members.iter_mut().map(async |member| {
            stop(member).await?;
            if member.depth() > depth {
                member.queue_rollback_to(depth);
                member.connection.finish().await?;
            }
            Ok::<_, SqlError>(())
        });
        let restored = join_all(each).await.into_iter().collect();
        self.shed();
        restored
    }
}

pub(super) async fn roll_back(member: &mut Member) {
    if stop(member).await.is_ok() && member.connection.in_transaction() {
        member.connection.query("ROLLBACK");
        member.connection.drain().await.ok();
    }
}

/// Ends whatever the connection is doing.
async fn stop(member: &mut Member) -> Result<()> {
    let (connection, mut patience) = (&mut member.connection, GRACE);
    if connection.is_broken() {
        return Err(connection.endpoint().unavailable("The connection to it was lost."));
    }
    loop {
        match timeout(patience, connection.drain()).await {
            Ok(drained) => return drained,
            Err(_) => connection.endpoint().clone().cancel(connection.key).await,
        }
        patience = (patience * 2).min(Duration::from_secs(1));
    }
}
