//! Runs [`Plan::Replay`](crate::plan::Plan::Replay).

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::calls::with_stubs;
use super::evaluate::{Evaluator, RunRouted, column_text, query_of_arrays, run_within};
use super::expected::expectations;
use super::rehearsal::Rehearsal;
use super::rounds::{Replay, Replayable};
use crate::error::{Result, Retry, SqlError};
use crate::exec::execution::Execution;
use crate::exec::outcome::{Outcome, send_buffered};
use crate::exec::routing::find_route;
use crate::exec::sink::{ClientSink, Sink};
use crate::plan::Delivery;
use crate::statement::{
    Request, Statement, StatementCtx, StatementSource, describe_statement, resolve_statement, statement_for,
};
use crate::wire::oid::TEXT_ARRAY;
use crate::wire::{Arguments, Column, Describe, Formats, Row};

struct ReplayedQuery<'a> {
    statement: &'a Arc<Statement>,
    request: Request<'a>,
    sink: &'a mut dyn Sink,
    /// The id of the catalog that the answers are computed by.
    catalog: u64,
    run_routed: RunRouted,
}

impl Replayable for ReplayedQuery<'_> {
    fn run<'a>(&'a mut self, ctx: &'a mut StatementCtx<'_>) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let source = StatementSource::Statement(self.statement);
            let cached = find_route(ctx, source, self.request.arguments).await?;
            if ctx.names.catalog.id != self.catalog {
                return Err(Retry::MapChanged.into());
            }
            self.sink.restart();
            let mut query = Execution::new(source, &cached.route, self.request);
            (self.run_routed)(ctx, &mut query, self.sink).await.map_err(|error| error.without(b'P'))
        })
    }
}

/// With `stubs_calls`, the statement's own calls need stubs too.
pub async fn run_replayed(
    ctx: &mut StatementCtx<'_>,
    query: &Execution<'_>,
    stubs_calls: bool,
    sink: &mut dyn Sink,
    run_routed: RunRouted,
) -> Result<Outcome> {
    let (request, original) = (query.request, resolve_statement(ctx, query.source).await?);
    let description = describe_statement(ctx, &original).await?;
    let (statement, calls) = match stubs_calls {
        true => {
            with_stubs(ctx, &original, query.lends_views).await.map(|stubbed| (stubbed.statement, stubbed.questions))?
        }
        false => (original.clone(), Vec::new()),
    };
    let source = StatementSource::Statement(&statement);
    let route = &find_route(ctx, source, request.arguments).await?.route;
    let expected = expectations(ctx, &statement, &route.effects, route.only_reads(), calls).await?;
    if expected.by_id.is_empty() || sink.is_dry_run() {
        let source = if stubs_calls { source } else { query.source };
        ctx.call.has_answers = true;
        let outcome = run_within(ctx, source, request, sink, run_routed).await;
        ctx.call.has_answers = false;
        return outcome;
    }
    if route.effects.settings.has_named_changes() {
        let reason = "a statement cannot both change a setting and run code that reads other shards";
        return Err(SqlError::refusal(reason, "Change the setting in a statement of its own."));
    }
    let evaluator = Evaluator { types: &description.parameters, arguments: request.arguments, run_routed };
    let (parameters, session) = ((evaluator.types, evaluator.arguments), &route.effects.session);
    let replay = Replay {
        expected: &expected,
        evaluator,
        statement: &statement,
        only_reads: route.only_reads(),
        may_repeat: !session.keeps_home && !session.unlocks,
        rehearsal: route.effects.writes.then(|| Rehearsal::of_insert(ctx, &statement, parameters, &expected)).flatten(),
    };
    let (statement, catalog) = (&statement, ctx.names.catalog.id);
    let is_cursor = matches!(sink.delivery(), Delivery::Cursor { .. });
    if !is_cursor && request.max_rows == 0 {
        return replay.run(ctx, &mut ReplayedQuery { statement, request, sink, catalog, run_routed }).await;
    }

    // The answers end with the statement, so rows that are fetched later must be computed now.
    let formats = if is_cursor { &Formats::Text } else { request.formats };
    let whole = Request { formats, describe: Describe::No, max_rows: 0, ..request };
    let outer = ctx.out.start_capture(ctx.txn.cluster.config().limits.gather_size);
    let mut work = ReplayedQuery { statement, request: whole, sink: &mut ClientSink::new(whole), catalog, run_routed };
    let outcome = replay.run(ctx, &mut work).await;
    let rows = Vec::from_iter(ctx.out.end_capture(outer).into_iter().filter(|frame| frame.kind() == b'D').map(Row));
    let (tag, columns) = (outcome?.into_tag()?, description.columns.as_deref());
    if is_cursor {
        return run_on_rows(ctx, &rows, columns.unwrap_or_default(), sink, run_routed).await;
    }
    request.describe_to(ctx.out, columns);
    send_buffered(ctx, rows, tag, request.max_rows).await
}

/// Runs a query that returns just these rows, so that a shard holds them for a cursor.
async fn run_on_rows(
    ctx: &mut StatementCtx<'_>,
    rows: &[Row],
    columns: &[Column],
    sink: &mut dyn Sink,
    run_routed: RunRouted,
) -> Result<Outcome> {
    let query = query_of_arrays(&ctx.names.catalog, columns, rows.len(), |at| format!("${}", at + 1))?;
    let values = (0..columns.len()).map(|at| Some(Bytes::from(column_text(rows, at)))).collect();
    let arguments = Arguments { formats: Formats::Text, values };
    let statement = statement_for(ctx, &query, &vec![TEXT_ARRAY; columns.len()]).await?;
    run_within(ctx, StatementSource::Statement(&statement), Request::new(&arguments), sink, run_routed).await
}
