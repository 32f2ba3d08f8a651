//! Queries and `DO` blocks that change the schema or a placement.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use super::create_as::select_into;
use super::placement::{TransactionScope, place_tables, transaction_scope};
use super::preview::preview;
use super::run::run_ddl;
use crate::catalog::{Catalog, ColumnRequest, PlacementRequest};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Outcome, Relayed, commit_step, relay};
use crate::moves::{MoveRequest, run_move_request};
use crate::placement::ShardId;
use crate::plan::{Route, SchemaChange};
use crate::sql::calls::{argument_count, called_names};
use crate::statement::{Request, Statement, StatementCtx, StatementSource, ask_on, is_owner_or};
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
    let is_preview = prepare_previews(ctx, &base, statement, request).await?;
    let relayed = Relayed::of(StatementSource::Statement(statement));
    let outcome = relay(ctx, ShardId::HOME, relayed, request).await.map_err(|error| error.without(b'W'))?;
    let calls = take_recorded_calls(ctx).await?;
    if !is_preview || !calls.is_empty() {
        run_recorded_calls(ctx, base, calls, scope).await?;
    }
    Ok(outcome)
}

async fn take_recorded_calls(ctx: &mut StatementCtx<'_>) -> Result<Vec<RecordedCall>> {
    let take = "SELECT pg_catalog.current_setting('pgweave.requests'), \
                pg_catalog.set_config('pgweave.requests', '', true), pg_catalog.set_config('pgweave.previews', '', true)";
    let rows = ask_on(ctx, ShardId::HOME, take, &[], &Arguments::default(), &Formats::Text).await?;
    serde_json::from_slice(rows.first().and_then(|row| row.value(0)).unwrap_or_default()).map_err(SqlError::internal)
}

/// Rehearses the statement to learn the arguments of its dry runs, and leaves their rows in a setting. Returns whether it
/// has any.
async fn prepare_previews(
    ctx: &mut StatementCtx<'_>,
    base: &Catalog,
    statement: &Statement,
    request: Request<'_>,
) -> Result<bool> {
    let tokens = statement.tokens();
    if !called_names(tokens).any(|(at, name)| name == "distribute_by" && argument_count(tokens, at) > Some(1)) {
        return Ok(false);
    }
    ctx.txn.rows_on(ShardId::HOME, "SAVEPOINT pgweave_preview; SET LOCAL pgweave.previews = 'wanted'").await?;
    let (sql, types) = (&statement.sql.text, statement.parameter_types());
    let rehearsed = ask_on(ctx, ShardId::HOME, sql, types, request.arguments, &Formats::Text).await;
    rehearsed.map_err(|error| error.without(b'W'))?;
    let calls = take_recorded_calls(ctx).await?;
    ctx.txn.rows_on(ShardId::HOME, "ROLLBACK TO pgweave_preview; RELEASE pgweave_preview").await?;
    let mut previews = BTreeMap::new();
    for call in calls {
        if let RecordedCall::Preview { preview: wanted, label } = call {
            previews.insert(label, preview(ctx, base, wanted).await?);
        }
    }
    let rows = serde_json::to_string(&previews).map_err(SqlError::internal)?;
    let hold = "SELECT pg_catalog.set_config('pgweave.previews', $1, true) IS NULL";
    ask_on(ctx, ShardId::HOME, hold, &[], &Arguments::text(&[&rows]), &Formats::Text).await?;
    Ok(!previews.is_empty())
}

/// The roles whose rights the client has. `None` if one of them owns the database.
async fn owners_acted_for(ctx: &mut StatementCtx<'_>) -> Result<Option<BTreeSet<String>>> {
    if is_owner_or(ctx, "pg_database_owner").await? {
        return Ok(None);
    }
    let sql = "SELECT rolname FROM pg_catalog.pg_roles WHERE pg_catalog.pg_has_role(oid, 'USAGE')";
    let rows = ctx.txn.rows_on(ShardId::HOME, sql).await?;
    Ok(Some(rows.iter().filter_map(|row| row.text(0)).map(String::from).collect()))
}

/// The JSON that a function has passed to `pgweave.request()`.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum RecordedCall {
    Place(PlacementRequest),
    Move(MoveRequest),
    Preview { preview: ColumnRequest, label: String },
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
            RecordedCall::Preview { .. } => {}
        }
    }
    if !moves.is_empty() && scope == TransactionScope::Transaction {
        return Err(SqlError::new(SqlState::ACTIVE_SQL_TRANSACTION, "a move cannot run inside a transaction block")
            .hint("It commits step by step. Make the call by itself, with autocommit on."));
    }
    // A client can record any request, so the right to make this one is checked here.
    for request in &mut requests {
        if let PlacementRequest::Family(call) | PlacementRequest::Stop(call) = request {
            call.owners = owners_acted_for(ctx).await?;
        }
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
