//! Computes answers, each with a statement that is planned like a client's and has the client's rights.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::answers::Computed;
use super::expected::{ExpectedQuestion, role_facts};
use crate::catalog::{AnswerShape, Catalog, Question};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::execution::Execution;
use crate::exec::outcome::Outcome;
use crate::exec::routing::find_route;
use crate::exec::sink::{ClientSink, Sink};
use crate::sql::command::Command;
use crate::sql::search::operator_word;
use crate::sql::{Tokens, array_text, lex, nullable_array_text, quote_literal, quote_name, scan};
use crate::statement::{
    CallSettings, Request, Statement, StatementCtx, StatementSource, describe_statement, statement_for,
};
use crate::value::record_fields;
use crate::wire::{Arguments, Column, Formats, Oid, Row};

/// The classes of errors that say nothing about the question, and so end the statement at once.
const FATAL_CLASSES: [&str; 6] = ["08", "25P", "40", "53", "55P", "57"];

/// The type of `dispatch::run_routed_boxed`, which cannot be imported without a cycle.
pub type RunRouted = for<'a, 'c, 'q> fn(
    &'a mut StatementCtx<'c>,
    &'a mut Execution<'q>,
    &'a mut dyn Sink,
) -> BoxFuture<'a, Result<Outcome>>;

#[derive(Clone, Copy)]
pub struct Evaluator<'a> {
    /// The parameters of the client's statement.
    pub types: &'a [Oid],
    pub arguments: &'a Arguments,
    pub run_routed: RunRouted,
}

pub async fn run_within(
    ctx: &mut StatementCtx<'_>,
    source: StatementSource<'_>,
    request: Request<'_>,
    sink: &mut dyn Sink,
    run_routed: RunRouted,
) -> Result<Outcome> {
    let nested = &mut ctx.nested()?;
    let cached = find_route(nested, source, request.arguments).await?;
    run_routed(nested, &mut Execution::new(source, &cached.route, request), sink).await.map_err(|it| it.without(b'P'))
}

struct Fetched {
    rows: Vec<Row>,
    columns: Vec<Column>,
}

pub fn is_fatal(error: &SqlError) -> bool {
    error.reason().is_some() || FATAL_CLASSES.iter().any(|class| error.is_in(class))
}

/// One outcome for each of `keys`.
pub async fn evaluate(
    ctx: &mut StatementCtx<'_>,
    expected: &ExpectedQuestion,
    keys: &[&str],
    own: Evaluator<'_>,
) -> Result<Vec<Computed>> {
    let (question, mut list) = (&expected.question, Vec::new());
    lex(&question.query, &mut list);
    let tokens = Tokens { text: &question.query, list: &list };
    let none = Evaluator { types: &[], arguments: &Arguments::default(), ..own };
    let own = if expected.site.is_some() { none } else { own };
    if let Some(owner) = &question.role {
        return Ok(vec![as_answer(question, rows_as_owner(ctx, question, owner, own).await?)]);
    }
    let saved = ctx.txn.settings.clone();
    // Postgres bound a stored expression's names when it was created, so the client's objects must not capture them.
    if expected.site.is_some() && is_shadowed(ctx, tokens).await? {
        ctx.txn.settings.set("search_path", Some("pg_catalog, pg_temp"), true);
    }
    let mut outcomes = Vec::new();
    for key in keys {
        ctx.txn.activity.check()?;
        ctx.call.check_deadline()?;
        if question.shape == AnswerShape::RowsOfOperand {
            outcomes.push(rows_of_operand(ctx, key, none).await?);
            continue;
        }
        let rows = match expected.is_behind_view && reads_secured_table(ctx, tokens) {
            true => Err(behind_view()),
            false => guarded_rows(ctx, question, key, own).await?,
        };
        let is_denied = |error: &SqlError| expected.is_behind_view && error.is(&SqlState::INSUFFICIENT_PRIVILEGE);
        outcomes.push(as_answer(question, rows.map_err(|error| if is_denied(&error) { behind_view() } else { error })));
    }
    ctx.txn.settings = saved;
    ctx.refresh().await.map(|()| outcomes)
}

async fn rows_as_owner(
    ctx: &mut StatementCtx<'_>,
    question: &Question,
    owner: &str,
    own: Evaluator<'_>,
) -> Result<Result<Fetched>> {
    let saved = CallSettings::of_view_owner(ctx, owner).await?;
    let rows = guarded_rows(ctx, question, "", own).await;
    saved.restore(ctx.txn);
    // Postgres has accepted the view, so such an error comes of running it as its owner.
    let rejected = |error: SqlError| match error.is_in("42") {
        true => SqlError::refusal(
            "a view combines rows across shards, and its owner cannot run its query",
            "Grant the owner USAGE on the schemas, and give the view's functions a search_path.",
        )
        .detail(error.message()),
        false => error,
    };
    let rows = rows?.map_err(rejected);
    ctx.refresh().await.map(|()| rows)
}

async fn rows_of_operand(ctx: &mut StatementCtx<'_>, key: &str, none: Evaluator<'_>) -> Result<Computed> {
    let Some(query) = record_fields(key).next().flatten() else { return Ok(Ok(None)) };
    let statement = statement_for(ctx, &query, &[]).await?;
    if statement.command != Command::Query || !ctx.names.catalog.effects_of_text(&query).writes.is_empty() {
        return Ok(Err(SqlError::refusal("this function can run only a query that reads", "Give it a SELECT.")));
    }
    let question = Question::new("", query.into(), 0, AnswerShape::Rows);
    let fetched = guarded_rows(ctx, &question, "", none).await?;
    let as_query = |fetched: Fetched| {
        let array = |at| format!("CAST({} AS pg_catalog.text[])", quote_literal(&column_text(&fetched.rows, at)));
        query_of_arrays(&ctx.names.catalog, &fetched.columns, fetched.rows.len(), array).map(Some)
    };
    Ok(fetched.and_then(as_query))
}

/// A query with `count` rows of these columns. `array` gives SQL for the `text[]` of a column's values.
pub fn query_of_arrays(
    catalog: &Catalog,
    columns: &[Column],
    count: usize,
    array: impl Fn(usize) -> String,
) -> Result<String> {
    let (mut items, mut arrays, mut names) = (Vec::new(), Vec::new(), Vec::new());
    for (at, column) in columns.iter().enumerate() {
        let kind = catalog.type_of(column.type_oid).filter(|kind| kind.kind != 'p').ok_or_else(|| {
            SqlError::refusal(
                "this query runs code that reads other shards, and cannot return a record",
                "Cast it to a named type.",
            )
        })?;
        items.push(format!("CAST(c{at} AS {}) AS {}", kind.name, quote_name(&column.name)));
        arrays.push(format!("pg_catalog.unnest({})", array(at)));
        names.push(format!("c{at}"));
    }
    Ok(match columns {
        [] => format!("SELECT FROM pg_catalog.generate_series(1, {count})"),
        _ => format!("SELECT {} FROM ROWS FROM ({}) held ({})", items.join(", "), arrays.join(", "), names.join(", ")),
    })
}

/// One column's values, as the text of an array.
pub fn column_text(rows: &[Row], at: usize) -> String {
    nullable_array_text(rows.iter().map(|row| row.text(at)))
}

async fn is_shadowed(ctx: &mut StatementCtx<'_>, tokens: Tokens<'_>) -> Result<bool> {
    let shadowed = &role_facts(ctx).await?.shadowed;
    let words = (0..tokens.list.len()).flat_map(|at| [operator_word(tokens, at), tokens.name(at)]).flatten();
    // IN, CASE and others compare without the operator's name.
    Ok(!shadowed.is_empty() && words.chain(["=".into()]).any(|word| shadowed.contains(&word)))
}

fn reads_secured_table(ctx: &StatementCtx<'_>, tokens: Tokens) -> bool {
    let catalog = &ctx.names.catalog;
    let mut tables = scan(tokens).reads.into_iter().filter_map(|name| catalog.resolve(&name, &[]).cloned());
    tables.any(|table| table.row_security || table.definition.is_some())
}

fn behind_view() -> SqlError {
    SqlError::refusal(
        "a policy that reads other shards would need the privileges of a view's owner",
        "Set security_invoker on the view, or let the policy read its tables in a SECURITY DEFINER function.",
    )
}

/// The inner error is the query's own, after which the transaction goes on.
async fn guarded_rows(
    ctx: &mut StatementCtx<'_>,
    question: &Question,
    key: &str,
    own: Evaluator<'_>,
) -> Result<Result<Fetched>> {
    let mut arguments = own.arguments.clone();
    let operands =
        record_fields(key).take(question.operands).map(|field| field.map(|text| Bytes::from(text.into_owned())));
    arguments.values.extend(operands);
    let is_binary = |at| at < own.arguments.values.len() && own.arguments.formats.is_binary(at);
    arguments.formats = Formats::Each((0..arguments.values.len()).map(is_binary).collect());
    ctx.txn.savepoint(String::new())?;
    match fetch_rows(ctx, &question.query, Evaluator { arguments: &arguments, ..own }).await {
        Ok(rows) => {
            ctx.txn.release_internal_savepoint();
            Ok(Ok(rows))
        }
        Err(error) => {
            let (error, undone) = (ctx.txn.activity.explain(error), ctx.txn.undo_internal_savepoint().await);
            if is_fatal(&error) || undone.is_err() { Err(error) } else { Ok(Err(error)) }
        }
    }
}

async fn fetch_rows(
    ctx: &mut StatementCtx<'_>,
    sql: &str,
    Evaluator { types, arguments, run_routed }: Evaluator<'_>,
) -> Result<Fetched> {
    let statement: Arc<Statement> = statement_for(ctx, sql, types).await?;
    let description = describe_statement(ctx, &statement).await.map_err(|error| error.without(b'P'))?;
    let (request, outer) =
        (Request::new(arguments), ctx.out.start_capture(ctx.txn.cluster.config().limits.gather_size));
    let outcome =
        run_within(ctx, StatementSource::Statement(&statement), request, &mut ClientSink::new(request), run_routed)
            .await;
    let rows = ctx.out.end_capture(outer).into_iter().filter(|frame| frame.kind() == b'D').map(Row);
    outcome.map(|_| Fetched { rows: rows.collect(), columns: description.columns.clone().unwrap_or_default() })
}

fn as_answer(question: &Question, rows: Result<Fetched>) -> Computed {
    let Fetched { mut rows, columns } = match (rows, &question.shape) {
        (Ok(Fetched { rows, .. }), AnswerShape::Shortcut) if rows.len() > Question::MOST_SHORTCUT_ROWS => {
            return Ok(None);
        }
        (Err(_), AnswerShape::Shortcut) => return Ok(None),
        (rows, _) => rows?,
    };
    if question.shape == AnswerShape::Shortcut {
        // Equal sets must give equal answers.
        rows.sort_unstable_by(|one, other| one.values().cmp(other.values()));
        rows.dedup_by(|one, other| one.values().eq(other.values()));
    }
    Ok(match question.shape {
        AnswerShape::Value | AnswerShape::ValueUnless(_) => rows.first().and_then(|row| row.text(0)).map(String::from),
        _ => Some(array_text((0..columns.len()).map(|at| column_text(&rows, at)))),
    })
}
