//! Brings the global indexes up to date after a statement's writes.

use super::apply::apply_captured;
use super::build::apply_truncate;
use crate::error::Result;
use crate::statement::StatementCtx;

pub async fn update_indexes(ctx: &mut StatementCtx<'_>) -> Result<()> {
    for (id, truncated) in apply_captured(ctx, None).await? {
        Box::pin(apply_truncate(ctx, id, &truncated)).await?;
    }
    Ok(())
}

/// Call before a write that may change a global index.
pub fn expect_entries(ctx: &mut StatementCtx<'_>) {
    ctx.txn.open_implicit();
    ctx.txn.top_level.has_deferred_work |= ctx.names.catalog.has_deferred_triggers;
}
