//! Queries and `DO` blocks that change the schema or a placement.

use std::sync::Arc;

use serde::Deserialize;

use super::create_as::select_into;
use super::placement::{TransactionScope, place_tables, transaction_scope};
use super::run::run_ddl;
use crate::catalog::{Catalog, PlacementRequest};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Outcome, Relayed, commit_step, relay};
use crate::moves::{MoveRequest, run_move_request};
use crate::placement::ShardId;
use crate::plan::{Route, SchemaChange};
use crate::statement::{Request, Statement, StatementCtx, StatementSource, ask_on};
use crate::txn::begin_ddl;
use crate::wire::{Arguments, Formats, Tag};

pub async fn run_schema_change(
    ctx: &mut StatementCtx<'_>,
    change: SchemaChange,
    statement: &Arc<Statement>,
    route: &Route,
    request: Request<'_>,
) -> Result<Tag> {
    let request = Request { max_rows: 0, ..request };
    match change {
        SchemaChange::SelectInto(into) => select_into(ctx, statement, into, request).await,
        SchemaChange::DoBlock => run_ddl(ctx, statement, false, request).await,
        SchemaChange::PlaceTables => run_placement_calls(ctx, statement, route, request).await,
    }?
    .into_tag()
}

/// Runs a query that calls `create_distributed_table()` or the like. On the home shard, each function only checks its
/// arguments and records the call in a setting. The proxy then carries out the recorded calls.
async fn run_placement_calls(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    route: &Route,
    request: Request<'_>,
) -> Result<Outcome> {
    let mut tables = route.effects.tables.iter().filter_map(|&oid| ctx.names.catalog.table(oid));
    if route.delegated.is_some() || tables.any(|table| table.distribution().is_some()) {
        return Err(SqlError::refusal(
            "a statement that places tables cannot read distributed ones",
            "Make the call in a SELECT of its own.",
        ));
    }
    let scope = transaction_scope(ctx.txn);
    let base = begin_ddl(ctx.txn).await?;
    ctx.txn.request(ShardId::HOME)?.prelude_text("SET LOCAL pgweave.requests = '[]'");
    let relayed = Relayed::of(StatementSource::Statement(statement));
    let outcome = relay(ctx, ShardId::HOME, relayed, request).await.map_err(|error| error.without(b'W'))?;
    let take =
        "SELECT pg_catalog.current_setting('pgweave.requests'), pg_catalog.set_config('pgweave.requests', '', true)";
    let rows = ask_on(ctx, ShardId::HOME, take, &[], &Arguments::default(), &Formats::Text).await?;
    let calls = serde_json::from_slice(rows.first().and_then(|row| row.value(0)).unwrap_or_default())
        .map_err(SqlError::internal)?;
    run_recorded_calls(ctx, base, calls, scope).await.map(|()| outcome)
}

/// The JSON that a function has passed to `pgweave.request()`.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum RecordedCall {
    Place(PlacementRequest),
    Move(MoveRequest),
}

async fn run_recorded_calls(
    ctx: &mut StatementCtx<'_>,
    base: Arc<Catalog>,
    calls: Vec<RecordedCall>,
    scope: TransactionScope,
) -> Result<()> {
    let (mut requests, mut moves) = (Vec::new(), Vec::new());
    for call in calls {
        match call {
            RecordedCall::Place(request) => requests.push(request),
            RecordedCall::Move(call) => moves.push(call),
        }
    }
    if !moves.is_empty() && scope == TransactionScope::Transaction {
        return Err(SqlError::new(SqlState::ACTIVE_SQL_TRANSACTION, "a move cannot run inside a transaction block")
            .hint("It commits step by step. Make the call by itself, with autocommit on."));
    }
    // A client can record any request, so the right to make this one is checked here.
    for request in &requests {
        if let PlacementRequest::Declare(declared) = request {
            let function = Arguments::text(&[&declared.schema, &declared.name]);
            ask_on(ctx, ShardId::HOME, "SELECT pgweave.assert_may_declare($1, $2)", &[], &function, &Formats::Text)
                .await?;
        }
    }
    if moves.is_empty() || !requests.is_empty() {
        place_tables(ctx, base, requests, scope).await?;
    }
    for call in moves {
        commit_step(ctx).await?;
        run_move_request(ctx, &call).await?;
    }
    Ok(())
}
