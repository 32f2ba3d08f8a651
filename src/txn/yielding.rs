//! Lets a statement that locks tables on several shards release the locks and try again, instead of deadlocking.
//!
//! On one Postgres, a transaction that has locked a table keeps using it while DDL waits. Here the transaction may next
//! need the table on a shard where the DDL already has the lock. The deadlock detector then tells the DDL to yield: the
//! DDL is rolled back, and runs again. So does a write that takes a unique key or a reference row on several shards.

use std::sync::Arc;
use std::time::Duration;

use super::transaction::{Transaction, TxnBlock};
use crate::cluster::{Interrupt, Yielding};
use crate::error::Result;
use crate::wire::Oid;

/// How long a statement that has yielded waits, so that the other transactions can take their locks.
const PAUSE: Duration = Duration::from_millis(150);
/// A write that has yielded waits this long for each time that it has.
const WRITE_PAUSE: Duration = Duration::from_millis(5);
/// After this many yields, a write's deadlock must come from locks that its transaction took earlier.
const MOST_WRITE_YIELDS: usize = 4;
/// Past 64 subtransactions in one transaction, Postgres's snapshots get slower for every session.
const MOST_WRITE_SAVEPOINTS: usize = 32;

/// One try at taking the locks. Pass it to [`end_lock_attempt`] or [`end_write_attempt`].
pub struct LockAttempt {
    /// The depth of the savepoint that undoes the attempt. `None` if the statement is the whole transaction.
    savepoint: Option<usize>,
}

impl LockAttempt {
    fn start(txn: &mut Transaction) -> Result<Self> {
        let savepoint = (txn.block != TxnBlock::None).then(|| txn.depth());
        if savepoint.is_some() {
            txn.savepoint(String::new())?;
        }
        Ok(Self { savepoint })
    }

    fn keep(self, txn: &mut Transaction, has_succeeded: bool) {
        if let Some(depth) = self.savepoint {
            txn.savepoints.truncate(depth);
            txn.participants.iter_mut().for_each(|each| each.end_savepoints(depth, has_succeeded));
        }
    }

    async fn undo(self, txn: &mut Transaction, pause: Duration) -> Result<()> {
        // Another reason to stop may have come since.
        if let Some(interrupt) = txn.activity.stop().await.filter(|&interrupt| interrupt != Interrupt::Yield) {
            return Err(interrupt.error());
        }
        match self.savepoint {
            Some(depth) => {
                txn.savepoints.truncate(depth + 1);
                txn.undo_internal_savepoint().await?
            }
            None => txn.rollback().await,
        }
        txn.restart_clock();
        txn.activity.interruptible(tokio::time::sleep(pause)).await
    }
}

/// Returns `None` inside another attempt, which then covers these locks too.
pub fn start_lock_attempt(txn: &mut Transaction, tables: Arc<[Oid]>) -> Result<Option<LockAttempt>> {
    if txn.activity.is_yielding() {
        return Ok(None);
    }
    let attempt = LockAttempt::start(txn)?;
    txn.activity.set_yielding(Some(Yielding { tables, has_earlier_locks: !txn.participants.is_empty() }));
    Ok(Some(attempt))
}

/// Returns true if the attempt has yielded and been rolled back, so that the caller must try again.
pub async fn end_lock_attempt<T>(txn: &mut Transaction, attempt: LockAttempt, outcome: &Result<T>) -> Result<bool> {
    // A statement that commits in several steps can yield only in its first.
    let has_yielded = outcome.as_ref().is_err_and(|error| txn.activity.has_yielded(error));
    txn.activity.set_yielding(None);
    match has_yielded {
        true => attempt.undo(txn, PAUSE).await?,
        false => attempt.keep(txn, outcome.is_ok()),
    }
    Ok(has_yielded)
}

/// Returns `None` if the write cannot yield.
pub fn start_write_attempt(txn: &mut Transaction) -> Result<Option<LockAttempt>> {
    let (yields, has_earlier_locks) = (txn.validity.retries, !txn.participants.is_empty() || txn.keeps_home);
    if has_earlier_locks && yields >= MOST_WRITE_YIELDS || txn.top_level.write_attempts >= MOST_WRITE_SAVEPOINTS {
        return Ok(None);
    }
    let attempt = LockAttempt::start(txn)?;
    txn.activity.let_write_yield(yields);
    Ok(Some(attempt))
}

/// Returns true if the write has yielded and been rolled back.
pub async fn end_write_attempt(txn: &mut Transaction, attempt: LockAttempt, has_succeeded: bool) -> Result<bool> {
    // Even a write that has finished meanwhile is undone, since the cancel request could still hit its commit.
    let has_yielded = txn.activity.end_write();
    if has_yielded {
        let pause = WRITE_PAUSE * (txn.validity.retries.min(MOST_WRITE_YIELDS) as u32 + 1);
        attempt.undo(txn, pause).await?;
    } else {
        txn.top_level.write_attempts += 1;
        attempt.keep(txn, has_succeeded);
    }
    Ok(has_yielded)
}
