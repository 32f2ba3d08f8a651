//! Sends each kind of statement to the code that runs it.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::control::{run_transaction_command, set_constraints};
use super::current_row::CursorWrite;
use super::cursor::{CurrentRow, Cursors};
use super::home::discard_temporary;
use super::listen::run_listen;
use super::settings::{run_set, run_show};
use super::state::SessionState;
use super::yielding_write::{may_yield, run_yielding_write};
use crate::bind::bind;
use crate::ddl::{
    create_as, locked_tables, refresh_view, run_concurrently, run_definition, run_lock, run_maintenance, run_truncate,
};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{
    ClientSink, CopyIn, CopyStart, Execution, Outcome, Relayed, Rows, TableAccess, admit_or_restart, copy_in, copy_out,
    find_route, relay, run_nested, run_query, run_routed, track_effects, track_utility_settings,
};
use crate::placement::{ShardId, ShardSet};
use crate::plan::Route;
use crate::session::explain::run::run_explain;
use crate::sql::clauses::may_use_cursor;
use crate::sql::command::{Command, DiscardTarget};
use crate::sql::tree::Span;
use crate::sql::{classify, parse};
use crate::statement::{
    Request, Statement, StatementCtx, StatementSource, describe_statement, inner_statement, resolve_statement,
    statement_for,
};
use crate::txn::{
    TxnBlock, check_not_failed, discard_sequences, end_lock_attempt, forbid_block, outside_block, start_lock_attempt,
};
use crate::wire::{Describe, Tag};

/// How far a statement has got when the protocol takes over again.
pub enum Served {
    Done(Tag),
    /// The row limit was reached. With `None`, the portal is already gone.
    Suspended(Option<Box<Rows>>),
    CopyIn(Box<CopyIn>),
}

impl From<Outcome> for Served {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done(tag) => Self::Done(tag),
            Outcome::Suspended(rows) => Self::Suspended(rows),
            Outcome::CopyIn(shard) => Self::CopyIn(CopyIn::whole(shard).into()),
        }
    }
}

pub async fn run_statement(
    ctx: &mut StatementCtx<'_>,
    state: &mut SessionState,
    source: StatementSource<'_>,
    request: Request<'_>,
) -> Result<Served> {
    let classified;
    let command = match source {
        StatementSource::Statement(statement) => &statement.command,
        StatementSource::Text(tokens) => {
            classified = classify(tokens);
            &classified
        }
    };
    check_not_failed(ctx.txn, command)?;
    let tag = match command {
        Command::Query => return run_client_query(ctx, state, source, request).await.map(Served::from),
        Command::Empty => {
            request.describe_to(ctx.out, None);
            Tag::Empty
        }
        Command::Transaction(command) => {
            request.describe_to(ctx.out, None);
            Tag::Word(Box::pin(run_transaction_command(ctx, &mut state.cursors, command)).await?)
        }
        Command::Ddl { .. }
        | Command::Do { .. }
        | Command::Truncate { .. }
        | Command::Lock(_)
        | Command::Maintenance(_) => {
            return Box::pin(run_yielding(ctx, state, command, source, request)).await;
        }
        _ => return Box::pin(run_utility(ctx, state, source, request)).await,
    };
    Ok(Served::Done(tag))
}

/// Runs a client's query or write, and counts it in `pgweave.statements`.
async fn run_client_query(
    ctx: &mut StatementCtx<'_>,
    state: &mut SessionState,
    source: StatementSource<'_>,
    request: Request<'_>,
) -> Result<Outcome> {
    let cached = find_route(ctx, source, request.arguments).await?;
    let mut query = Execution::new(source, &cached.route, request);
    if !state.cursors.is_empty()
        && may_use_cursor(source.tokens())
        && let Some(write) = bind(ctx.names.resolver(), source.tokens()).ok().and_then(|it| CursorWrite::find(&it))
    {
        match Box::pin(state.cursors.current_row(ctx, &write)).await? {
            CurrentRow::Where(condition) => {
                let text = source.tokens().edited(&[(write.condition, condition)]);
                let statement = Box::pin(statement_for(ctx, &text, source.parameter_types())).await?;
                let (source, sink) = (StatementSource::Statement(&statement), &mut ClientSink::new(request));
                return run_nested(ctx, source, request, sink).await;
            }
            CurrentRow::OnShard(shard) => {
                query.cursor_shard = Some(shard).filter(|_| write.stays_with_row);
            }
            CurrentRow::Unknown => {}
        }
    }
    ctx.reach.shards = 1;
    state.sample_load(ctx, &query);
    let outcome = match cached.route.effects.writes && may_yield(&ctx.names.catalog, &cached.route.effects) {
        true => Box::pin(run_yielding_write(ctx, &mut query)).await?,
        false => run_routed(ctx, &mut query, &mut ClientSink::new(request)).await?,
    };
    cached.shape.iter().for_each(|shape| shape.record(ctx.reach.tier, ctx.reach.shards, ctx.txn.statement_time()));
    Ok(outcome)
}

/// Runs a statement that locks its tables on every shard. Runs it again if it has yielded its locks to end a deadlock.
async fn run_yielding(
    ctx: &mut StatementCtx<'_>,
    state: &mut SessionState,
    command: &Command,
    source: StatementSource<'_>,
    mut request: Request<'_>,
) -> Result<Served> {
    loop {
        ctx.refresh().await?;
        let (tables, sent) = (locked_tables(ctx, command, source.tokens()), ctx.out.sent());
        let attempt = tables.map(|tables| start_lock_attempt(ctx.txn, tables)).transpose()?.flatten();
        let served = Box::pin(run_utility(ctx, state, source, request)).await;
        let Some(attempt) = attempt else { return served };
        if !end_lock_attempt(ctx.txn, attempt, &served).await? {
            return served;
        }
        if !ctx.out.rewind(sent) {
            request.describe = Describe::No;
        }
    }
}

async fn run_utility(
    ctx: &mut StatementCtx<'_>,
    state: &mut SessionState,
    source: StatementSource<'_>,
    request: Request<'_>,
) -> Result<Served> {
    let statement = &resolve_statement(ctx, source).await?;
    let (tokens, source) = (statement.tokens(), StatementSource::Statement(statement));
    track_utility_settings(ctx, &statement.command, tokens);
    if let Some(tag) = run_session_command(ctx, state, statement).await? {
        request.describe_to(ctx.out, None);
        return Ok(Served::Done(Tag::Word(tag)));
    }
    let outcome = match &statement.command {
        // One of pgweave's own `SHOW` commands, which has been rewritten as a query.
        Command::Query => run_query(ctx, source, request, &mut ClientSink::new(request)).await,
        Command::Show(name) => run_show(ctx, statement, name, request).await,
        Command::Copy(copy) if copy.from => {
            return Ok(match copy_in(ctx, statement, copy, request).await? {
                CopyStart::AwaitsData(copy) => Served::CopyIn(copy),
                CopyStart::Done(tag) => Served::Done(tag),
            });
        }
        Command::Copy(copy) => copy_out(ctx, statement, copy, request).await,
        Command::Explain { analyze, format, statement: inner } => {
            run_explain(ctx, state, statement, *inner, *analyze, format, request).await
        }
        Command::Execute { name, arguments } => {
            let (prepared, arguments) = state.arguments_of(ctx, statement, name, arguments, request.arguments).await?;
            let (source, request) =
                (StatementSource::Statement(&prepared), Request { arguments: &arguments, ..request });
            return run_prepared(ctx, state, source, request).await.map_err(|error| error.without(b'P'));
        }
        Command::Declare { .. } => state.cursors.declare(ctx, statement, request).await,
        Command::Fetch { name, skip, direction } => {
            state.cursors.fetch(ctx, statement, name, *skip, *direction, request).await
        }
        Command::Lock(_) if ctx.txn.block == TxnBlock::None => Err(outside_block("LOCK TABLE")),
        Command::Lock(names) => run_lock(ctx, statement, names, request).await,
        Command::Truncate { cascade } => run_truncate(ctx, statement, *cascade, request).await,
        Command::Maintenance(kind) => run_maintenance(ctx, statement, kind, request).await,
        Command::Notify => {
            ctx.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
            ctx.txn.top_level.coordinator = Some(ShardId::HOME);
            relay(ctx, ShardId::HOME, Relayed::of(source), request).await
        }
        Command::Do { body, language } => {
            let route =
                Route::of_block(ctx.names.resolver(), tokens, &tokens.string(*body).unwrap_or_default(), language)?;
            run_code(ctx, source, &route, request).await
        }
        Command::Call { name, arguments } => {
            describe_statement(ctx, statement).await?;
            let route = Route::of_call(ctx.names.resolver(), tokens, name, arguments)?;
            run_code(ctx, source, &route, request).await
        }
        Command::Ddl { temporary } => run_definition(ctx, statement, *temporary, request).await,
        &Command::CreateAs { from_execute: true, query, .. } => {
            create_as_execute(ctx, state, statement, query, request).await.map_err(|error| error.without(b'P'))
        }
        Command::CreateAs { .. } => create_as(ctx, statement, request).await,
        Command::Refresh { name, .. } => refresh_view(ctx, statement, name, request).await,
        Command::Concurrently { kind, keyword } => run_concurrently(ctx, statement, kind, *keyword, request).await,
        other => {
            describe_statement(ctx, statement).await?;
            Err(match other {
                Command::Unsupported(what) => SqlError::refusal(
                    format!("{what} is not supported across shards"),
                    "Run it on each shard directly, if that is what you mean.",
                ),
                _ => SqlError::refusal(
                    "pgweave does not know this kind of statement",
                    "Write it with more common syntax.",
                ),
            })
        }
    };
    outcome.map(Served::from)
}

/// `CREATE TABLE ... AS EXECUTE`, whose `EXECUTE` is at `span`.
async fn create_as_execute(
    ctx: &mut StatementCtx<'_>,
    state: &mut SessionState,
    statement: &Statement,
    span: Span,
    request: Request<'_>,
) -> Result<Outcome> {
    describe_statement(ctx, statement).await?;
    let execute = inner_statement(ctx, statement, span, statement.parameter_types()).await?;
    let Command::Execute { name, arguments } = &execute.command else {
        return Err(SqlError::internal("not an EXECUTE"));
    };
    let (prepared, arguments) = state.arguments_of(ctx, &execute, name, arguments, request.arguments).await?;
    let query = prepared.tokens();
    if !matches!(prepared.command, Command::Query) || parse(query).is_ok_and(|query| query.body.is_write()) {
        return Err(SqlError::new(SqlState::WRONG_OBJECT_TYPE, "prepared statement is not a SELECT"));
    }
    let types = describe_statement(ctx, &prepared).await?.parameters.clone();
    let text = statement.tokens().edited(&[(span, query.source(query.all()).into())]);
    let statement = statement_for(ctx, &text, &types).await?;
    create_as(ctx, &statement, Request { arguments: &arguments, ..request }).await
}

/// Runs the statement that an `EXECUTE` names. The future is boxed, because the call is recursive.
fn run_prepared<'a>(
    ctx: &'a mut StatementCtx<'_>,
    state: &'a mut SessionState,
    source: StatementSource<'a>,
    request: Request<'a>,
) -> BoxFuture<'a, Result<Served>> {
    Box::pin(run_statement(ctx, state, source, request))
}

/// Runs a command that changes only the session, and returns its tag. `None` for any other command.
async fn run_session_command(
    ctx: &mut StatementCtx<'_>,
    state: &mut SessionState,
    statement: &Arc<Statement>,
) -> Result<Option<&'static str>> {
    let tokens = statement.tokens();
    Ok(Some(match &statement.command {
        Command::Set { names, local, reset, tag } => {
            run_set(ctx, statement, names, *local, *reset).await.map(|()| *tag)?
        }
        Command::ResetAll => {
            ctx.txn.settings.reset_all(false);
            "RESET"
        }
        Command::SetConstraints(modes) => set_constraints(ctx, tokens, modes).await.map(|()| "SET CONSTRAINTS")?,
        Command::Discard(what) => discard(ctx, state, *what).await?,
        Command::Prepare { name, types, statement: inner } => {
            state.prepare_in_sql(ctx, statement, name, *types, *inner).await.map(|()| "PREPARE")?
        }
        Command::Deallocate(name) => {
            state.deallocate(name.as_deref())?;
            if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }
        }
        Command::Close(name) => {
            state.cursors.close(ctx, name.as_deref()).await?;
            if name.is_some() { "CLOSE CURSOR" } else { "CLOSE CURSOR ALL" }
        }
        Command::Listen { listens, channel } => run_listen(ctx, statement, *listens, channel.clone()).await?,
        _ => return Ok(None),
    }))
}

/// Runs a `CALL` or a `DO` block.
async fn run_code(
    ctx: &mut StatementCtx<'_>,
    source: StatementSource<'_>,
    route: &Route,
    request: Request<'_>,
) -> Result<Outcome> {
    if !route.is_schema_change() {
        admit_or_restart(ctx, TableAccess::Routed(route, source, request.arguments)).await?;
        track_effects(ctx, &route.effects).await?;
    }
    run_routed(ctx, &mut Execution::new(source, route, request), &mut ClientSink::new(request)).await
}

async fn discard(ctx: &mut StatementCtx<'_>, state: &mut SessionState, what: DiscardTarget) -> Result<&'static str> {
    match what {
        DiscardTarget::Plans => Ok("DISCARD PLANS"),
        DiscardTarget::Sequences => discard_sequences(ctx.txn).await.map(|()| "DISCARD SEQUENCES"),
        DiscardTarget::Temp => discard_temporary(ctx).await.map(|()| "DISCARD TEMP"),
        DiscardTarget::All => {
            forbid_block(ctx.txn, "DISCARD ALL")?;
            ctx.txn.settings.reset_all(true);
            state.deallocate(None)?;
            state.cursors = Cursors::default();
            if ctx.txn.keeps_home {
                // Release advisory locks now: closing the connection might release them only after the client has its
                // answer.
                ctx.txn.borrow_connection(ShardId::HOME).await?;
                ctx.txn.rows_on(ShardId::HOME, "SELECT pg_catalog.pg_advisory_unlock_all()").await?;
                ctx.txn.forget_home();
            }
            (ctx.txn.sequences, ctx.txn.channels) = Default::default();
            ctx.names.invalidate();
            Ok("DISCARD ALL")
        }
    }
}
