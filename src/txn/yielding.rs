//! Lets a statement that locks tables on several shards release the locks and try again, instead of deadlocking.
//!
//! On one Postgres, a transaction that has locked a table keeps using it while DDL waits. Here the transaction may next
//! need the table on a shard where the DDL already has the lock. The deadlock detector then tells the DDL to yield: the
//! DDL is rolled back, and runs again.

use std::sync::Arc;
use std::time::Duration;

use super::transaction::{Transaction, TxnBlock};
use crate::cluster::Yielding;
use crate::error::Result;
use crate::wire::Oid;

/// How long a statement that has yielded waits, so that the other transactions can take their locks.
const PAUSE: Duration = Duration::from_millis(150);

/// One try at taking the locks. Pass it to [`end_lock_attempt`].
pub struct LockAttempt {
    /// The depth of the savepoint that undoes the attempt. `None` if the statement is the whole transaction.
    savepoint: Option<usize>,
}

/// Returns `None` inside another attempt, which then covers these locks too.
pub fn start_lock_attempt(txn: &mut Transaction, tables: Arc<[Oid]>) -> Result<Option<LockAttempt>> {
    if txn.activity.is_yielding() {
        return Ok(None);
    }
    let savepoint = (txn.block != TxnBlock::None).then(|| txn.depth());
    if savepoint.is_some() {
        txn.savepoint(String::new())?;
    }
    txn.activity.set_yielding(Some(Yielding { tables, has_earlier_locks: !txn.participants.is_empty() }));
    Ok(Some(LockAttempt { savepoint }))
}

/// Returns true if the attempt has yielded and been rolled back, so that the caller must try again.
pub async fn end_lock_attempt<T>(txn: &mut Transaction, attempt: LockAttempt, outcome: &Result<T>) -> Result<bool> {
    // A statement that commits in several steps can yield only in its first.
    let has_yielded = outcome.as_ref().is_err_and(|error| txn.activity.has_yielded(error));
    txn.activity.set_yielding(None);
    if !has_yielded {
        if let Some(depth) = attempt.savepoint {
            txn.savepoints.truncate(depth);
            txn.participants.iter_mut().for_each(|each| each.end_savepoints(depth, outcome.is_ok()));
        }
        return Ok(false);
    }
    txn.activity.stop().await;
    match attempt.savepoint {
        Some(_) => txn.undo_internal_savepoint().await?,
        None => txn.rollback().await,
    }
    txn.restart_clock();
    txn.activity.interruptible(tokio::time::sleep(PAUSE)).await.map(|()| true)
}
