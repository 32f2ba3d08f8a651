//! Atomic commit across shards.
//!
//! One writing shard is the commit coordinator. The other participants PREPARE. The coordinator then inserts the
//! decision and commits, which is the commit point. Invariant: no participant is told an outcome until the
//! coordinator's `decisions` table has that outcome, or can no longer get another.
//!
//! The PREPAREs and the decision wait for the disk and the synchronous standbys, whatever `synchronous_commit` says.
//! Postgres reports success with a warning when such a wait is cancelled, so that warning counts as a failure.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::catalog_commit::store_catalog;
use super::participant::Participant;
use super::sequence_use::{flush_sequences, has_unflushed_sequences};
use super::serializable::{BECOME_PIVOT, open_sentinels, shards_to_validate};
use super::setting_changes::read_settings_after_commit;
use super::transaction::Transaction;
use super::visibility::{queue_gated_commit, start_commit};
use crate::cluster::{Cluster, Gid, OwnCommit, recovery};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::{ShardSql, quote_literal};
use crate::wire::Arguments;

static DECIDE: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new("SELECT pgweave.decide($1, $2)", Vec::new()));

static GATE: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new("SELECT pgweave.lock_gate()", Vec::new()));

const ASK_AGAIN: Duration = Duration::from_millis(100);

/// Commits the transaction. Success means durable and visible. An error means rolled back, unless it is `08007`.
pub async fn commit_on_shards(txn: &mut Transaction) -> Result<()> {
    if txn.state.draft.is_none() && txn.participants.iter().all(|participant| !participant.begun) {
        if txn.setting_tracker.is_some() {
            Box::pin(read_settings_after_commit(txn)).await;
        }
        txn.end(true);
        return Ok(());
    }
    let outcome = Box::pin(commit_participants(txn)).await.map_err(|error| txn.activity.explain(error));
    txn.activity.stop().await;
    if outcome.is_ok() && txn.setting_tracker.is_some() {
        Box::pin(read_settings_after_commit(txn)).await;
    }
    match outcome {
        Ok(()) => txn.end(true),
        Err(_) => txn.rollback().await,
    }
    outcome
}

async fn commit_participants(txn: &mut Transaction) -> Result<()> {
    let draft = txn.state.draft.clone();
    let is_read_only = txn.participants.iter().filter(|each| each.wrote).nth(1).is_some() && txn.is_read_only();
    if is_read_only {
        Box::pin(find_real_writers(txn)).await?;
    }
    let writers = txn.participants.iter().filter(|each| each.wrote && (each.begun || draft.is_some()));
    let writers: Vec<ShardId> = writers.map(|each| each.shard).collect();
    // A shard that only holds locks prepares too. Otherwise it could lose the locks just before the writes commit.
    let lockers = txn.participants.iter().filter(|each| each.has_locked && each.begun).map(|each| each.shard);
    let validated = if writers.is_empty() { ShardSet::default() } else { shards_to_validate(txn) };
    let participants: ShardSet = lockers.chain(writers.iter().copied()).chain(validated.iter()).collect();
    let catalog = draft.as_ref().map_or_else(|| txn.cluster.catalog(), |draft| draft.catalog.clone());
    let locks_gate = participants.len() > 1 || writers.iter().any(|&shard| !txn.cluster.shard(shard).lease.is_sole());
    if !writers.is_empty() && locks_gate && catalog.has_deferrable {
        // Run deferred checks now, because they can wait for locks. Nothing may wait once the commit gates are held.
        txn.run_on(&writers.iter().copied().collect(), "SET CONSTRAINTS ALL IMMEDIATE").await?;
    }
    if has_unflushed_sequences(txn) {
        Box::pin(flush_sequences(txn)).await?;
    }
    txn.check_home()?;
    let stored = match &draft {
        Some(draft) => Some(Box::pin(store_catalog(txn, draft)).await?),
        None => None,
    };
    let cannot_prepare = txn.top_level.coordinator.or(txn.keeps_home.then_some(ShardId::HOME));
    let gates_coordinator = txn.top_level.wrote_index || !validated.is_empty();
    let chosen = cannot_prepare.filter(|&shard| participants.contains(shard)).or(match gates_coordinator {
        // Gates are locked in shard order. The highest shard's is last, so it can be sent with the decision.
        true => writers.iter().max().copied(),
        false => writers.first().copied(),
    });
    match chosen.filter(|_| !writers.is_empty()) {
        Some(coordinator) if participants.len() > 1 => {
            Box::pin(commit_in_two_phases(txn, coordinator, &participants.without(coordinator), &validated)).await?
        }
        Some(coordinator) => commit_alone(txn, coordinator).await?,
        None => {
            let first =
                txn.top_level.coordinator.filter(|&shard| txn.joined().contains(shard)).or(txn.joined().first());
            for shard in participants.iter().chain(first.filter(|&first| !participants.contains(first))) {
                commit_alone(txn, shard).await?;
            }
        }
    }
    stored.into_iter().for_each(|catalog| txn.cluster.publish(catalog));
    // Shards that only read keep their locks until the writes are visible.
    let readers = txn.participants.iter_mut().filter(|participant| participant.begun).map(async |participant| {
        participant.connection.query("COMMIT");
        participant.connection.drain().await
    });
    join_all(readers).await;
    Ok(())
}

/// Clears `wrote` on shards that have no transaction id. In a read-only transaction, most statements that might have
/// written have not. A shard that has only run NOTIFY has no id, and commits with the readers.
async fn find_real_writers(txn: &mut Transaction) -> Result<()> {
    let asked = txn.writers().iter().filter(|&shard| txn.joined().contains(shard)).collect();
    let answers = txn.run_on(&asked, "SELECT WHERE pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL").await?;
    for (shard, replies) in asked.iter().zip(answers) {
        let (is_real, is_coordinator) =
            (replies.iter().any(|reply| !reply.rows.is_empty()), txn.top_level.coordinator == Some(shard));
        let participant = txn.participant(shard)?;
        // Taking an advisory lock on the home shard was noted as a write, so it must still count as a lock.
        participant.has_locked |= !is_real && !is_coordinator && shard == ShardId::HOME;
        participant.wrote = is_real;
    }
    Ok(())
}

async fn commit_alone(txn: &mut Transaction, shard: ShardId) -> Result<()> {
    let has_written = txn.participant(shard)?.wrote;
    let _turn = if has_written { Some(start_commit(txn, shard).await?) } else { None };
    let locks_gate = has_written && !txn.cluster.shard(shard).lease.is_sole();
    let connection = txn.connection(shard)?;
    connection.check_alive()?;
    if locks_gate {
        queue_gated_commit(connection)
    } else {
        connection.query("COMMIT")
    }
    let answer = txn.finish_all(&ShardSet::one(shard)).await;
    let participant = txn.participant(shard)?;
    participant.begun = false;
    match answer {
        Err(error) if participant.wrote && participant.connection.is_broken() => Err(unknown_outcome(&error)),
        other => other.map(drop),
    }
}

/// `validated` is from [`shards_to_validate`].
async fn commit_in_two_phases(
    txn: &mut Transaction,
    coordinator: ShardId,
    others: &ShardSet,
    validated: &ShardSet,
) -> Result<()> {
    let cluster = txn.cluster.clone();
    let (gid, token) = Gid::new(&cluster, coordinator, txn.connection(coordinator)?.key.pid);
    let mut sentinels = open_sentinels(txn, validated).await?;
    let mut own = OwnCommit::new(&cluster, &gid);
    // A read-only transaction cannot insert the decision, so the coordinator prepares too and decides in a new one.
    let prepared: ShardSet = others.iter().chain(txn.is_read_only().then_some(coordinator)).collect();
    let gates_coordinator =
        txn.top_level.wrote_index || validated.contains(coordinator) || !cluster.shard(coordinator).lease.is_sole();
    let mut gates =
        GateLocks { unlocked: prepared.iter().chain(gates_coordinator.then_some(coordinator)).collect(), validated };
    let preparing = async {
        prepare_on_shards(txn, &gid, coordinator, &prepared, &mut gates).await?;
        sentinels.0.iter_mut().try_for_each(|sentinel| sentinel.check_alive())?;
        start_commit(txn, coordinator).await
    };
    let turn = match preparing.await.map_err(|error| txn.activity.explain(error)) {
        Ok(turn) => turn,
        Err(error) => {
            // The decision was never sent to the coordinator, so rollback is the only possible outcome.
            txn.activity.stop().await;
            join_all(txn.participants.iter_mut().map(Participant::roll_back)).await;
            // On a shard whose standby is missing, ROLLBACK PREPARED would wait for the standby. Leave that to recovery.
            let replicated =
                txn.participants.iter().filter(|each| !each.connection.is_unreplicated).map(|each| each.shard);
            finish_prepared(txn, &gid, &replicated.filter(|&shard| prepared.contains(shard)).collect(), false).await;
            return Err(error);
        }
    };
    txn.activity.stop().await;
    let asked = Instant::now();
    own.decide(&prepared);
    let participant = txn.participant(coordinator)?;
    (participant.begun, participant.connection.is_unreplicated) = (false, false);
    gates.queue_lock(participant);
    participant.connection.run(&DECIDE, &token.arguments(&[gid.prefix()]));
    participant.connection.run_text("COMMIT", &[]);
    let answer = match participant.connection.finish().await {
        Ok(_) if participant.connection.is_unreplicated => Err(cluster.shard(coordinator).unconfirmed()),
        answer => answer,
    };
    let is_in_doubt = participant.connection.is_broken() || participant.connection.is_unreplicated;
    let outcome = match answer {
        Ok(_) => Ok(()),
        Err(error) if is_in_doubt => match ask_outcome(&cluster, &gid, asked).await {
            Some(true) => Ok(()),
            Some(false) => Err(error.hint("The transaction was rolled back. Run it again.")),
            None => return Err(unknown_outcome(&error)),
        },
        Err(error) if error.field(b't') == Some("decisions") => {
            let message = "the commit took so long that another proxy rolled the transaction back";
            Err(SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, message).hint("Run the transaction again."))
        }
        Err(error) => Err(error),
    };
    if outcome.is_err() {
        txn.participant(coordinator)?.roll_back().await;
    }
    drop(turn);
    own.outcome = Some(outcome.is_ok());
    finish_prepared(txn, &gid, &prepared, outcome.is_ok()).await.iter().for_each(|shard| own.note_finished(shard));
    outcome
}

/// The gates that a two-phase commit has yet to lock.
struct GateLocks<'a> {
    unlocked: ShardSet,
    validated: &'a ShardSet,
}

impl GateLocks<'_> {
    fn queue_lock(&mut self, Participant { shard, connection, .. }: &mut Participant) {
        if self.unlocked.contains(*shard) {
            connection.run(if self.validated.contains(*shard) { &BECOME_PIVOT } else { &GATE }, &Arguments::default());
            self.unlocked = self.unlocked.without(*shard);
        }
    }
}

/// Locks the commit gates in shard order, which avoids deadlock, and prepares. The last gate is sent with the PREPAREs.
async fn prepare_on_shards(
    txn: &mut Transaction,
    gid: &Gid,
    coordinator: ShardId,
    shards: &ShardSet,
    gates: &mut GateLocks<'_>,
) -> Result<()> {
    let last = shards.iter().last();
    while let Some(shard) = gates.unlocked.first().filter(|&shard| Some(shard) < last) {
        let participant = txn.participant(shard)?;
        gates.queue_lock(participant);
        participant.connection.finish().await?;
    }
    for shard in shards.iter() {
        let participant = txn.participant(shard)?;
        (participant.begun, participant.connection.is_unreplicated) = (false, false);
        gates.queue_lock(participant);
        participant.connection.run_text(&format!("PREPARE TRANSACTION {}", quote_literal(&gid.on(shard))), &[]);
        if shard == coordinator {
            // Begin at once: recovery keeps a decision to roll back only while this backend is in a transaction.
            participant.connection.run_text("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE", &[]);
        }
    }
    txn.finish_all(shards).await.map_err(|error| match error.is(&SqlState::FEATURE_NOT_SUPPORTED) {
        true => error.hint("Only one of the shards that a transaction writes can notify or use temporary tables."),
        false => error,
    })?;
    let unreplicated =
        txn.participants.iter().find(|each| shards.contains(each.shard) && each.connection.is_unreplicated);
    let Some(participant) = unreplicated else { return Ok(()) };
    // Drop the shard's warning, which wrongly tells the client that the transaction has committed.
    txn.notices.clear();
    Err(txn.cluster.shard(participant.shard).unconfirmed().hint("The transaction was rolled back. Run it again."))
}

/// Returns the shards that have applied the outcome.
async fn finish_prepared(txn: &mut Transaction, gid: &Gid, shards: &ShardSet, committed: bool) -> ShardSet {
    let (cluster, verb) = (&txn.cluster, if committed { "COMMIT" } else { "ROLLBACK" });
    let each =
        txn.participants.iter_mut().filter(|participant| shards.contains(participant.shard)).map(async |participant| {
            let Participant { shard, connection, .. } = participant;
            connection.query(&format!("{verb} PREPARED {}", quote_literal(&gid.on(*shard))));
            if connection.finish().await.is_ok() {
                return Some(*shard);
            }
            let lease = &cluster.shard(*shard).lease;
            if !lease.is_held(Instant::now()) || recovery::finish(cluster, *shard, gid, committed).await.is_err() {
                // Stop using the shard until recovery has finished it, or the client's next statement would miss its
                // writes.
                lease.revoke();
                return None;
            }
            Some(*shard)
        });
    join_all(each).await.into_iter().flatten().collect()
}

/// Asks the coordinator whether the transaction committed. `None` if it does not answer. A late "no" is also `None`,
/// because a decision to commit may have been deleted by then.
async fn ask_outcome(cluster: &Cluster, gid: &Gid, asked: Instant) -> Option<bool> {
    let deadline = Instant::now() + cluster.config().limits.shard_timeout / 2;
    loop {
        match recovery::outcome(cluster, gid).await {
            Ok(committed) => {
                return (committed || asked.elapsed() < recovery::decision_lifetime(cluster)).then_some(committed);
            }
            Err(_) if Instant::now() > deadline => return None,
            Err(_) => tokio::time::sleep(ASK_AGAIN).await,
        }
    }
}

fn unknown_outcome(cause: &SqlError) -> SqlError {
    let message = format!("it is not known whether the transaction committed: {}", cause.message());
    SqlError::new(SqlState::TRANSACTION_RESOLUTION_UNKNOWN, message)
        .detail("It committed on every shard or on none.")
        .hint("When the shard is back, look for the transaction's writes before running it again.")
}
