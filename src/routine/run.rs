//! Runs [`Plan::Call`](crate::plan::Plan::Call): a `DO` block, a `CALL`, or a query that calls functions.

use std::sync::Arc;

use super::code_run::CodeRun;
use super::deliver::run_for_client;
use super::frame::CallFrame;
use super::hoist::run_hoisting;
use super::interpret::with_stack;
use super::invoke::{invoke, run_plpgsql};
use super::resolve::ResolvedCall;
use super::returned::Returned;
use super::rule::apply_rules;
use super::trigger::run_view_write;
use super::value::{Datum, Parameters, ask_value, check_implicit_calls, unsupported};
use super::write_cte::run_write_cte;
use crate::bind::{bind, separable_write, view_target, write_targets};
use crate::error::Result;
use crate::sql::command::Command;
use crate::sql::plpgsql::{NameConflict, compile_only};
use crate::sql::quote_name;
use crate::sql::tree::{Name, Span};
use crate::statement::{Request, Statement, StatementCtx, describe_statement};
use crate::wire::Tag;

pub async fn run_code(ctx: &mut StatementCtx<'_>, statement: &Arc<Statement>, request: Request<'_>) -> Result<Tag> {
    check_implicit_calls(ctx, statement.tokens())?;
    let nested = &mut ctx.nested()?;
    let run = CodeRun::start(nested, statement.command != Command::Query);
    let outcome = with_stack(async {
        match &statement.command {
            &Command::Do { body, ref language } => run_block(nested, statement, body, language, request).await,
            Command::Call { name, arguments } => run_procedure(nested, statement, (name, arguments), request).await,
            _ => run_query(nested, statement, request, run.is_lone()).await,
        }
    });
    let outcome = outcome.await;
    run.end(nested, outcome)
}

async fn run_query(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    request: Request<'_>,
    is_lone: bool,
) -> Result<Tag> {
    if ctx.names.catalog.has_lifted_triggers
        && let Ok(bound) = bind(ctx.names.resolver(), statement.tokens())
    {
        let mut targets = write_targets(statement.tokens(), &bound).into_iter();
        if let Some(cte) = separable_write(&ctx.names.catalog, statement.tokens(), &bound) {
            return Box::pin(run_write_cte(ctx, statement, cte, request)).await;
        } else if let Some(target) = targets.find(|target| target.has_lifted_rules() && !ctx.call.has_applied_rules) {
            return Box::pin(apply_rules(ctx, statement, (&bound.query, target), request)).await;
        } else if let Some(target) = view_target(statement.tokens(), &bound) {
            return Box::pin(run_view_write(ctx, statement, (&bound.query, target), request)).await;
        }
    }
    run_hoisting(ctx, statement, request, is_lone).await
}

async fn run_block(
    ctx: &mut StatementCtx<'_>,
    statement: &Statement,
    body: usize,
    language: &str,
    request: Request<'_>,
) -> Result<Tag> {
    let source = statement.tokens().string(body).filter(|_| language == "plpgsql");
    let source = source.ok_or_else(|| unsupported("the block is not in PL/pgSQL"))?;
    ask_value(ctx, &compile_only(&source), &[]).await?;
    run_plpgsql(ctx, &source, None, CallFrame::new(None, NameConflict::Error), Returned::default()).await?;
    request.describe_to(ctx.out, None);
    Ok(Tag::Word("DO"))
}

async fn run_procedure(
    ctx: &mut StatementCtx<'_>,
    statement: &Statement,
    called: (&Name, &[Span]),
    request: Request<'_>,
) -> Result<Tag> {
    let (tokens, description) = (statement.tokens(), describe_statement(ctx, statement).await?);
    let parameters = Parameters { types: description.parameters.clone(), arguments: request.arguments.clone() };
    let call = ResolvedCall::find(ctx, tokens, &parameters.types, called, true).await?;
    let returned = Returned::of(ctx, &call.routine).await?;
    let returned = invoke(ctx, &call, tokens, &parameters, returned).await?;
    let Some(columns) = &description.columns else {
        request.describe_to(ctx.out, None);
        return Ok(Tag::Word("CALL"));
    };
    // Postgres writes the output parameters in the formats that the client wants.
    let (mut outputs, mut items) = (Parameters::default(), Vec::new());
    for (at, (column, (_, kind))) in columns.iter().zip(&returned.columns).enumerate() {
        let datum = Datum::of(kind.oid, returned.rows.first().and_then(|row| row[at].clone()));
        items.push(format!("{} AS {}", outputs.push(&datum)?, quote_name(&column.name)));
    }
    run_for_client(ctx, &format!("SELECT {}", items.join(", ")), &outputs, Some(columns), request).await?;
    Ok(Tag::Word("CALL"))
}
