//! Runs [`Plan::Upsert`](crate::plan::Plan::Upsert). If another transaction inserts a key between the index lookup and
//! the insert, the statement is rolled back to a savepoint and runs again.

use std::sync::Arc;

use super::execution::Execution;
use super::outcome::Outcome;
use super::sink::Sink;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::fan_out::run::run_fan_out;
use crate::index::is_conflict;
use crate::plan::{DistributedPlan, Upsert};
use crate::sql::command::Isolation;
use crate::statement::StatementCtx;

/// How many tries in a row may fail with the same conflicts in the indexes. A lost race changes those, unless the
/// winner's row is gone again.
const TRIES: usize = 64;
/// Fewer tries when the statement itself may be the cause of the unique violation.
const TRIES_IN_DOUBT: usize = 3;

pub async fn run_upsert(
    ctx: &mut StatementCtx<'_>,
    upsert: &Upsert,
    plan: &Arc<DistributedPlan>,
    query: &Execution<'_>,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let (catalog, sent) = (ctx.names.catalog.clone(), ctx.out.sent());
    let is_race = |error: &SqlError| {
        let mut arbiters = upsert.arbiters.iter().filter_map(|&id| catalog.index(id));
        is_conflict(error) && arbiters.any(|index| error.field(b'n') == Some(&index.local_index.name))
    };
    // A row was sent to the shard of an earlier row with the same key, but that shard skipped the earlier row because
    // of another key.
    let is_misrouted = |error: &SqlError| {
        let tables = upsert.arbiters.iter().filter_map(|&id| catalog.table(catalog.index(id)?.table));
        let is_own = tables.flat_map(|table| catalog.tree(table)).any(|table| error.field(b't') == Some(&table.name));
        upsert.skips_any && is_own && is_conflict(error) && !is_race(error)
    };
    ctx.txn.open_implicit();
    let (mut last_conflicts, mut tried) = (None, 0);
    while tried < TRIES {
        ctx.txn.savepoint(String::new())?;
        let was_tentative = std::mem::replace(&mut ctx.out.is_tentative, true);
        let outcome = run_fan_out(ctx, plan, query, sink).await;
        ctx.out.is_tentative = was_tentative;
        let conflicts = ctx.txn.validity.conflicts.take();
        let Err(error) = outcome else {
            ctx.txn.release_internal_savepoint();
            return outcome;
        };
        ctx.forget_writes();
        let error = ctx.txn.activity.explain(error);
        if ctx.txn.undo_internal_savepoint().await.is_err() || !is_race(&error) && !is_misrouted(&error) {
            return Err(error);
        }
        tried = if std::mem::replace(&mut last_conflicts, conflicts) == conflicts { tried + 1 } else { 1 };
        let is_in_doubt = is_misrouted(&error) || upsert.has_other_writes || upsert.can_break && conflicts.is_some();
        if is_in_doubt && tried >= TRIES_IN_DOUBT {
            return Err(if is_race(&error) { error } else { repeats_keys() });
        }
        let is_fixed = ctx.txn.isolation() > Isolation::ReadCommitted;
        if is_fixed && !is_in_doubt || !ctx.out.rewind(sent) {
            let message = "could not serialize access due to concurrent update";
            return Err(SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, message).hint("Run the transaction again."));
        }
        if tried == 2 && !is_fixed {
            // The winner may have committed its row, and not yet its entry.
            let indexes = upsert.arbiters.iter().filter_map(|&id| catalog.index(id));
            let shards = indexes.flat_map(|index| index.distribution().shards.iter());
            ctx.txn.await_commits(&shards.filter(|&id| ctx.txn.cluster.shard(id).lease.is_up()).collect()).await?;
        }
    }
    Err(SqlError::refusal(
        "ON CONFLICT keeps meeting a duplicate on another shard that the proposed rows do not show",
        "Give the values that triggers would leave in the key, or insert the rows one at a time.",
    ))
}

fn repeats_keys() -> SqlError {
    SqlError::refusal(
        "ON CONFLICT cannot tell which of its rows to skip, as they repeat several keys across shards",
        "Name one key after ON CONFLICT, or insert the rows one at a time.",
    )
}
