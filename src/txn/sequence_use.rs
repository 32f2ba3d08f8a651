//! Flushes, collects and discards the sequence values that a transaction has used. `sequences.rs` states the invariant.

use super::sequences::{SequenceValues, Unflushed, read_sequence_values, take_sequences};
use super::transaction::Transaction;
use crate::error::Result;
use crate::placement::ShardId;

pub fn has_unflushed_sequences(txn: &Transaction) -> bool {
    let Unflushed { is_on_connection, is_in_task, failure, .. } = &txn.sequences.unflushed;
    *is_on_connection || *is_in_task || failure.is_some()
}

/// Waits until the values from `nextval` would survive a crash of the home shard.
pub async fn flush_sequences(txn: &mut Transaction) -> Result<()> {
    txn.sequences.catch_up().await;
    let unflushed = &mut txn.sequences.unflushed;
    unflushed.failure.take().map_or(Ok(()), Err)?;
    let joined = txn.participants.iter_mut().find(|each| each.shard == ShardId::HOME);
    if !std::mem::take(&mut unflushed.is_on_connection) || joined.as_ref().is_some_and(|each| each.wrote) {
        return Ok(());
    }
    let Some(connection) = joined.map(|each| &mut each.connection).or(txn.home_connection.as_mut()) else {
        return Ok(());
    };
    take_sequences(&txn.cluster, connection, &unflushed.expected, true, true).await.map(drop)
}

/// Flushes when a statement has ended, before the client can pass its sequence values to another session.
pub async fn flush_sequences_after_statement(txn: &mut Transaction) -> Result<()> {
    flush_sequences(txn).await.map(|()| txn.sequences.forget_unflushed())
}

/// Prepares for `currval` and `lastval`: clears other clients' values from the home backend, and returns this client's.
pub async fn collect_sequence_values(txn: &mut Transaction) -> Result<SequenceValues> {
    txn.join(ShardId::HOME).await?;
    if !txn.connection(ShardId::HOME)?.sequences.is_empty() {
        let (cluster, expected) = (txn.cluster.clone(), txn.sequences.expected.clone());
        let own = read_sequence_values(&cluster, txn.request(ShardId::HOME)?, &expected, true).await?;
        txn.sequences.add(Some(own));
        clear_backend(txn)?;
    }
    Ok(txn.sequences.known.clone().unwrap_or_default())
}

/// `DISCARD SEQUENCES`.
pub async fn discard_sequences(txn: &mut Transaction) -> Result<()> {
    if std::mem::take(&mut txn.sequences).expected.may_advance() {
        txn.borrow_connection(ShardId::HOME).await?;
        clear_backend(txn)?;
        txn.connection(ShardId::HOME)?.finish().await?;
        txn.return_borrowed();
    }
    Ok(())
}

fn clear_backend(txn: &mut Transaction) -> Result<()> {
    let connection = txn.request(ShardId::HOME)?;
    connection.prelude_text("DISCARD SEQUENCES");
    connection.sequences.clear();
    Ok(())
}
