//! Makes a write give up soon if it has to wait for a lock, so that it can be run in another way.

use crate::error::{Result, SqlError, SqlState};
use crate::statement::StatementCtx;

/// Long enough to outlast a transaction that is about to commit, and short enough that a deadlock costs little.
const BRIEF: &str = "10ms";

pub fn shorten_lock_timeout(ctx: &mut StatementCtx<'_>) {
    ctx.own_lock_timeout = Some(ctx.txn.settings.current.get("lock_timeout").map(String::from));
    ctx.txn.settings.set("lock_timeout", Some(BRIEF), true);
}

/// The shards must have answered. A rollback to an earlier savepoint restores the timeout too.
pub fn restore_lock_timeout(ctx: &mut StatementCtx<'_>) -> Result<()> {
    if let Some(own) = ctx.own_lock_timeout.take() {
        ctx.txn.settings.set("lock_timeout", own.as_deref(), true);
    }
    // Queue the change now, because a commit does not send settings.
    ctx.txn.joined().iter().try_for_each(|shard| ctx.txn.request(shard).map(drop))
}

pub fn is_lock_timeout(error: &SqlError) -> bool {
    error.is(&SqlState::LOCK_NOT_AVAILABLE)
}
