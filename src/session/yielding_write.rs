//! Runs a write that can start again, to end a deadlock that one Postgres would not have.
//!
//! Postgres checks a unique key in one place. Here a write stores its row, and holds the key in that shard's local
//! index, before it waits for the global index. The transaction that it waits for may next need the key on that shard.
//! Likewise, a write to a reference table holds its rows on the home shard while it waits for their copies.

use crate::bind::StatementEffects;
use crate::catalog::Catalog;
use crate::error::{Result, Retry, SqlError};
use crate::exec::{ClientSink, Execution, Outcome, run_routed};
use crate::statement::StatementCtx;
use crate::txn::{end_write_attempt, start_write_attempt};

/// Whether the statement takes one lock of Postgres's in several steps, and a rollback undoes all that it does.
pub fn may_yield(catalog: &Catalog, effects: &StatementEffects) -> bool {
    let mut indexes =
        effects.tables.iter().filter_map(|&oid| catalog.table(oid)).flat_map(|table| catalog.indexes_of(table));
    let after = &effects.after_write;
    (after.copies_reference || after.updates_indexes && indexes.any(|index| index.is_constraint()))
        && !(effects.session.keeps_home || effects.session.unlocks || effects.changes_schema || effects.places_tables)
}

pub async fn run_yielding_write(ctx: &mut StatementCtx<'_>, query: &mut Execution<'_>) -> Result<Outcome> {
    let (sent, mut sink) = (ctx.out.sent(), ClientSink::new(query.request));
    let Some(attempt) = start_write_attempt(ctx.txn)? else { return run_routed(ctx, query, &mut sink).await };
    ctx.out.is_tentative = true;
    let outcome = run_routed(ctx, query, &mut sink).await;
    ctx.out.is_tentative = false;
    match end_write_attempt(ctx.txn, attempt, outcome.is_ok()).await? {
        false => outcome,
        true if ctx.out.rewind(sent) => Err(Retry::WriteYielded.into()),
        true => Err(SqlError::deadlock()),
    }
}
