//! What holds for the transaction while the proxy runs stored code.

use crate::error::{Result, SqlError};
use crate::statement::StatementCtx;
use crate::txn::TxnBlock;

pub struct CodeRun {
    block: TxnBlock,
    depth: usize,
}

impl CodeRun {
    /// `ctx` is the code's own. `may_commit` says that it could commit if it were a transaction by itself.
    pub fn start(ctx: &mut StatementCtx<'_>, may_commit: bool) -> Self {
        let run = Self { block: ctx.txn.block, depth: ctx.txn.depth() };
        ctx.call.start(may_commit && run.is_lone(), ctx.txn.settings.current.get("statement_timeout"));
        // No statement of the code may take itself for the whole transaction, and commit in steps.
        ctx.txn.block = TxnBlock::Explicit;
        run
    }

    /// The client's statement is a transaction by itself, which has not begun.
    pub fn is_lone(&self) -> bool {
        self.block == TxnBlock::None
    }

    pub fn end<T>(self, ctx: &mut StatementCtx<'_>, outcome: Result<T>) -> Result<T> {
        ctx.txn.release_to(self.depth);
        ctx.txn.block = if self.is_lone() { TxnBlock::Implicit } else { self.block };
        outcome.map_err(SqlError::after_effects)
    }
}
