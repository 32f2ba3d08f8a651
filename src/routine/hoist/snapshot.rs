//! Gives a statement and the `STABLE` functions that it calls one snapshot, under READ COMMITTED.

use crate::error::{Result, Retry};
use crate::exec::{Restarts, release_shared_snapshot, take_shared_snapshot};
use crate::statement::StatementCtx;

/// One run of the statement.
pub struct SnapshotAttempt {
    catalog: u64,
    /// For a write, how many savepoints are outside the one that undoes the run.
    depth: Option<usize>,
}

impl SnapshotAttempt {
    pub async fn start(ctx: &mut StatementCtx<'_>, writes: bool, restarts: Restarts) -> Result<Self> {
        let (catalog, depth) = (ctx.names.catalog.id, writes.then(|| ctx.txn.depth()));
        ctx.call.snapshot = Some(take_shared_snapshot(ctx.txn, restarts).await?);
        if writes {
            ctx.txn.savepoint(String::new())?;
        }
        Ok(Self { catalog, depth })
    }

    /// `None` if the run has been undone, and the statement must start again.
    pub async fn end<T>(
        self,
        ctx: &mut StatementCtx<'_>,
        outcome: Result<T>,
        restarts: &mut Restarts,
    ) -> Result<Option<T>> {
        let outcome = match self.depth {
            Some(depth) if restarts.allow_after(&outcome) => {
                ctx.txn.release_to(depth + 1);
                ctx.txn.undo_internal_savepoint().await.map(|()| None)
            }
            depth => {
                depth.into_iter().for_each(|depth| ctx.txn.release_to(depth));
                outcome.map(Some)
            }
        };
        let released = ctx.call.snapshot.take().map_or(Ok(()), |snapshot| release_shared_snapshot(ctx.txn, snapshot));
        let outcome = outcome.and_then(|outcome| released.map(|()| outcome))?;
        // After a move, the code may have looked for rows where the snapshot does not show them.
        if ctx.names.catalog.id == self.catalog { Ok(outcome) } else { Err(Retry::MapChanged.into()) }
    }
}
