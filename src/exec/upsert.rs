//! Runs [`Plan::Upsert`](crate::plan::Plan::Upsert). If another transaction inserts a key between the index lookup and
//! the insert, the statement is rolled back to a savepoint and runs again.

use std::sync::Arc;

use super::execution::Execution;
use super::outcome::Outcome;
use super::sink::Sink;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::fan_out::run::run_fan_out;
use crate::plan::{DistributedPlan, Upsert};
use crate::statement::StatementCtx;

const TRIES: usize = 30;
/// Fewer tries when the statement's own `DO UPDATE` may be the cause of the unique violation.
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
        error.is(&SqlState::UNIQUE_VIOLATION)
            && arbiters.any(|index| error.field(b'n') == Some(&index.local_index.name))
    };
    // A row was sent to the shard of an earlier row with the same key, but that shard skipped the earlier row because
    // of another key.
    let is_misrouted = |error: &SqlError| {
        let tables = upsert.arbiters.iter().filter_map(|&id| catalog.table(catalog.index(id)?.table));
        let is_own = tables.flat_map(|table| catalog.tree(table)).any(|table| error.field(b't') == Some(&table.name));
        upsert.skips_any && is_own && error.is(&SqlState::UNIQUE_VIOLATION) && !is_race(error)
    };
    ctx.txn.open_implicit();
    for tried in 1.. {
        ctx.txn.savepoint(String::new())?;
        ctx.out.is_tentative = true;
        let outcome = run_fan_out(ctx, plan, query, sink).await;
        ctx.out.is_tentative = false;
        let Err(error) = outcome else {
            ctx.txn.release_internal_savepoint();
            return outcome;
        };
        ctx.row_movement = None;
        let error = ctx.txn.activity.explain(error);
        let is_undone = ctx.txn.undo_internal_savepoint().await.is_ok();
        if is_undone && is_misrouted(&error) {
            return Err(SqlError::refusal(
                "ON CONFLICT cannot tell which of its rows to skip, as they repeat several keys across shards",
                "Name one key after ON CONFLICT, or insert the rows one at a time.",
            ));
        }
        if !is_undone || !is_race(&error) || upsert.can_break && tried >= TRIES_IN_DOUBT {
            return Err(error);
        }
        if ctx.txn.has_snapshots() && !upsert.can_break || !ctx.out.rewind(sent) {
            let message = "could not serialize access due to concurrent update";
            return Err(SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, message).hint("Run the transaction again."));
        }
        if tried >= TRIES {
            break;
        }
    }
    Err(SqlError::refusal(
        "ON CONFLICT keeps meeting a duplicate on another shard that the proposed rows do not show",
        "Give the values that triggers would leave in the key, or insert the rows one at a time.",
    ))
}
