//! `COMMIT` and `ROLLBACK` in a procedure or a `DO` block.

use crate::error::{Result, SqlError, SqlState};
use crate::exec::{commit_transaction, roll_back_transaction};
use crate::statement::StatementCtx;
use crate::txn::TxnBlock;

/// A new transaction starts at once.
pub async fn end_transaction(ctx: &mut StatementCtx<'_>, commits: bool) -> Result<()> {
    if !ctx.call.may_commit {
        return Err(SqlError::new(SqlState::INVALID_TRANSACTION_TERMINATION, "invalid transaction termination"));
    }
    // What has been committed must not be done again by a retry of the client's statement.
    ctx.out.forbid_rewind();
    match commits {
        true => commit_transaction(ctx).await?,
        false => roll_back_transaction(ctx).await,
    }
    ctx.txn.start_statement();
    ctx.refresh().await?;
    ctx.txn.block = TxnBlock::Explicit;
    Ok(())
}
