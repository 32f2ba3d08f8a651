//! Runs one statement of stored code, and keeps its answer in the proxy.

use std::sync::Arc;

use super::value::{Datum, Parameters, Record, unsupported};
use crate::error::{Result, Retry, SqlError, SqlState};
use crate::exec::{ClientSink, Execution, find_route, run_routed};
use crate::plan::Route;
use crate::sql::calls::called_names;
use crate::sql::command::{Command, Isolation};
use crate::sql::plpgsql::{reads_setting, select_list};
use crate::statement::{Request, Statement, StatementCtx, StatementSource, has_lossy_output, statement_for};
use crate::txn::read_back_settings;
use crate::wire::{Column, Describe, Frame, Row, Tag, read_columns};

#[derive(Default)]
pub struct ResultSet {
    /// `None` if the statement returns no rows.
    pub columns: Option<Vec<Column>>,
    pub rows: Vec<Row>,
    pub count: u64,
    pub sql: String,
}

impl ResultSet {
    pub fn with_rows(self) -> Result<Self> {
        if self.columns.is_some() {
            Ok(self)
        } else {
            Err(unsupported("it reads rows from a statement that returns none"))
        }
    }

    /// Postgres computes a row only when the code asks for it. The proxy has computed them all.
    pub fn check_read_ahead(&self, ctx: &StatementCtx<'_>, asked: usize) -> Result<()> {
        let effects = (self.rows.len() > asked).then(|| ctx.names.catalog.effects_of_text(&select_list(&self.sql)));
        match effects.is_some_and(|effects| effects.volatile && (effects.changes || effects.home)) {
            true => Err(unsupported("it reads row by row from a query whose select list has side effects")),
            false => Ok(()),
        }
    }

    pub fn record(&self, row: Option<&Row>) -> Record {
        let field = |(index, column): (usize, &Column)| {
            let text = row.and_then(|row| row.text(index)).map(String::from);
            (column.name.clone(), Datum { kind: column.type_oid, typmod: column.typmod, text })
        };
        self.columns.iter().flatten().enumerate().map(field).collect()
    }
}

pub async fn fetch_all(ctx: &mut StatementCtx<'_>, sql: &str, parameters: &Parameters) -> Result<ResultSet> {
    let statement = statement_for(ctx, sql, &parameters.types).await?;
    let request = Request { describe: Describe::IfRows, ..Request::new(&parameters.arguments) };
    let (frames, tag) = run_captured(ctx, &statement, request).await?;
    let columns = frames.iter().find(|frame| frame.kind() == b'T').map(read_columns).transpose()?;
    let rows = frames.into_iter().filter(|frame| frame.kind() == b'D').map(Row).collect();
    Ok(ResultSet { columns, rows, count: tag.count(), sql: sql.into() })
}

/// Returns the messages that a client would have got, apart from notices, which the client does get.
pub async fn run_captured(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    request: Request<'_>,
) -> Result<(Vec<Frame>, Tag)> {
    check_call_state(ctx, statement)?;
    let settings = ctx.call.is_definer.then(|| ctx.txn.settings.current.clone());
    let outer = ctx.out.start_capture(ctx.txn.cluster.config().limits.gather_size);
    let outcome = run_with_retries(ctx, statement, request).await;
    let frames = ctx.out.end_capture(outer);
    let tag = outcome.map_err(|error| error.without(b'P'))?;
    if ctx.txn.has_unread_settings() {
        Box::pin(read_back_settings(ctx.txn, false)).await?;
    }
    if let Some(before) = settings {
        check_identity(|name| before.get(name) != ctx.txn.settings.current.get(name))?;
    }
    ctx.out.flush_if_full().await.map(|()| (frames, tag))
}

async fn run_with_retries(ctx: &mut StatementCtx<'_>, statement: &Arc<Statement>, request: Request<'_>) -> Result<Tag> {
    loop {
        ctx.txn.activity.check()?;
        ctx.call.check_deadline()?;
        check_output_settings(ctx)?;
        ctx.txn.start_statement();
        let (sent, outcome) = (ctx.out.sent(), run_statement(&mut ctx.nested()?, statement, request).await);
        match outcome {
            Err(error) if error.retry() == Some(Retry::MapChanged) && ctx.out.rewind(sent) => ctx.txn.drain().await?,
            other => return other,
        }
        ctx.txn.return_borrowed();
    }
}

async fn run_statement(ctx: &mut StatementCtx<'_>, statement: &Arc<Statement>, request: Request<'_>) -> Result<Tag> {
    let (source, host) = (StatementSource::Statement(statement), ctx.host()?);
    match &statement.command {
        Command::Query => {
            ctx.call.may_commit = false;
            let cached = find_route(ctx, source, request.arguments).await?;
            check_stable_use(ctx, &cached.route)?;
            if cached.route.select_into().is_some() {
                return Err(unsupported("it runs SELECT INTO to create a table"));
            }
            let mut query = Execution::new(source, &cached.route, request);
            Box::pin(run_routed(ctx, &mut query, &mut ClientSink::new(request))).await?.into_tag()
        }
        Command::Explain { analyze: false, .. } | Command::Show(_) | Command::Empty | Command::Unknown
            if !ctx.call.is_stable =>
        {
            host.run_utility(ctx, statement, request).await
        }
        _ if ctx.call.is_stable => Err(unsupported("a function that is not VOLATILE runs a utility command")),
        // The procedure may commit, which it could not do inside the shards' transactions.
        Command::Call { .. } | Command::Do { .. } => host.run_code(ctx, statement, request).await,
        Command::Ddl { .. }
        | Command::CreateAs { .. }
        | Command::Refresh { .. }
        | Command::Truncate { .. }
        | Command::Lock(_)
        | Command::Notify
        | Command::Listen { .. }
        | Command::Set { .. }
        | Command::SetConstraints { .. }
        | Command::Maintenance(_)
        | Command::Concurrently { .. } => {
            ctx.call.may_commit = false;
            host.run_utility(ctx, statement, request).await
        }
        _ => Err(unsupported(format!("it runs {}", statement.tokens().token(0).to_uppercase()))),
    }
}

/// Refuses to read what on a shard describes the one statement, and not the client's call.
fn check_call_state(ctx: &StatementCtx<'_>, statement: &Statement) -> Result<()> {
    let tokens = statement.tokens();
    if let Command::Set { names, .. } = &statement.command {
        check_identity(|name| ctx.call.is_definer && names.iter().any(|set| set == name))?;
    }
    let calls = |name| statement.command == Command::Query && called_names(tokens).any(|(_, called)| called == name);
    let may_be_raised = ctx.call.is_stable && ctx.txn.isolation() == Isolation::RepeatableRead;
    let what = if calls("statement_timestamp") || calls("current_query") {
        "it calls statement_timestamp or current_query"
    } else if ctx.call.is_definer && ctx.names.catalog.effects_of_text(tokens.text).reads_role {
        "it reads the setting \"role\" under SECURITY DEFINER"
    } else if may_be_raised && reads_setting(tokens, "transaction_isolation") {
        "a STABLE function reads the isolation level"
    } else {
        return Ok(());
    };
    Err(unsupported(what))
}

fn check_identity(is_set: impl Fn(&str) -> bool) -> Result<()> {
    let Some(name) = ["session_authorization", "role"].into_iter().find(|name| is_set(name)) else { return Ok(()) };
    let message = format!("cannot set parameter \"{name}\" within security-definer function");
    Err(SqlError::new(SqlState::INSUFFICIENT_PRIVILEGE, message))
}

/// All statements of a `STABLE` function have the snapshot of the statement that called it, and none may write.
fn check_stable_use(ctx: &StatementCtx<'_>, route: &Route) -> Result<()> {
    let effects = &route.effects;
    if ctx.call.is_stable && (effects.writes && !effects.code_writes || effects.locks_rows) {
        let message = "a write or a row lock is not allowed in a non-volatile function";
        return Err(SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, message).hint("Declare the function VOLATILE."));
    }
    let reads = !effects.tables.is_empty() && !route.may_interpret();
    if reads && ctx.txn.isolation() <= Isolation::ReadCommitted && !ctx.call.claim_snapshot() {
        return Err(SqlError::refusal(
            "cannot give the statements of a STABLE function one snapshot across shards, under READ COMMITTED",
            "Call it in a SELECT outside a transaction block, or use REPEATABLE READ.",
        ));
    }
    Ok(())
}

/// Variables are kept as text, which under some settings does not read back as the same value.
fn check_output_settings(ctx: &StatementCtx<'_>) -> Result<()> {
    match has_lossy_output(ctx.txn) {
        true => {
            Err(unsupported("DateStyle is not ISO, IntervalStyle is sql_standard, or extra_float_digits is below 1"))
        }
        false => Ok(()),
    }
}
