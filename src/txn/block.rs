//! Postgres's rules on which statements may run inside a transaction block, outside one, and in a failed one.

use super::transaction::{Transaction, TxnBlock};
use crate::error::{Result, SqlError, SqlState};
use crate::sql::command::Command;

pub fn check_not_failed(txn: &Transaction, command: &Command) -> Result<()> {
    use crate::sql::command::TransactionCommand::{Commit, Rollback, RollbackTo};
    let ends =
        matches!(command, Command::Empty | Command::Transaction(Commit { .. } | Rollback { .. } | RollbackTo(_)));
    if txn.block != TxnBlock::Failed || ends {
        return Ok(());
    }
    let message = "current transaction is aborted, commands ignored until end of transaction block";
    Err(SqlError::new(SqlState::IN_FAILED_SQL_TRANSACTION, message))
}

pub fn in_block(txn: &Transaction) -> bool {
    matches!(txn.block, TxnBlock::Explicit | TxnBlock::Failed)
}

pub fn require_block(txn: &Transaction, what: &str) -> Result<()> {
    if in_block(txn) { Ok(()) } else { Err(outside_block(what)) }
}

pub fn forbid_block(txn: &mut Transaction, what: &str) -> Result<()> {
    if txn.block == TxnBlock::Implicit && txn.first_shard().is_none() {
        // The implicit block is open only because the client sent Flush before Sync. No shard has joined it.
        txn.block = TxnBlock::None;
    }
    if txn.block == TxnBlock::None {
        return Ok(());
    }
    Err(SqlError::new(SqlState::ACTIVE_SQL_TRANSACTION, format!("{what} cannot run inside a transaction block")))
}

pub fn outside_block(what: &str) -> SqlError {
    SqlError::new(SqlState::NO_ACTIVE_SQL_TRANSACTION, format!("{what} can only be used in transaction blocks"))
}
