//! Has Postgres evaluate the expressions and queries of a running function.

use super::definition::Routine;
use super::frame::CallFrame;
use super::nested::{ResultSet, fetch_all};
use super::substitute::substitute;
use super::value::{DataType, Datum, Parameters, VariableValue, convert, reread, unsupported};
use crate::bind::with_arrays_as_tables;
use crate::error::{Result, SqlError, SqlState};
use crate::sql::plpgsql::{
    PlQuery, row_fields, sole_called_name, sql_statements, string_literal, with_limit, without_folding,
};
use crate::sql::tree::ExprKind;
use crate::sql::{Tokens, lex, parse_expression, quote_name};
use crate::statement::StatementCtx;
use crate::wire::Oid;
use crate::wire::oid::{BOOL, INT4, TEXT, TIMESTAMPTZ};

pub async fn run_sql(ctx: &mut StatementCtx<'_>, frame: &CallFrame, sql: &str) -> Result<ResultSet> {
    let (sql, parameters) = prepare(ctx, frame, sql).await?;
    Box::pin(fetch_all(ctx, &sql, &parameters)).await
}

/// The statement with parameters for its variables and transition tables.
async fn prepare(ctx: &mut StatementCtx<'_>, frame: &CallFrame, sql: &str) -> Result<(String, Parameters)> {
    let arrays = frame.transition_tables.iter().map(|(name, variable)| (name.as_str(), quote_name(variable)));
    let sql = with_arrays_as_tables(ctx.names.resolver(), sql, &Vec::from_iter(arrays));
    Box::pin(substitute(ctx, frame, &sql)).await
}

/// With a `limit`, a query is asked for no more rows than that.
pub async fn run_query(
    ctx: &mut StatementCtx<'_>,
    frame: &CallFrame,
    query: &PlQuery,
    limit: Option<usize>,
) -> Result<ResultSet> {
    let (text, using) = match query {
        PlQuery::Static(sql) => {
            return run_sql(ctx, frame, &limit.map_or(sql.clone(), |limit| with_limit(sql, limit))).await;
        }
        PlQuery::Dynamic(text, using) => (evaluate_as(ctx, frame, text, TEXT).await?, using),
    };
    let text = text
        .ok_or_else(|| SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, "query string argument of EXECUTE is null"))?;
    let (mut parameters, mut result) = (Parameters::default(), ResultSet::default());
    for value in using {
        parameters.push(&evaluate(ctx, frame, value).await?.into_datum())?;
    }
    let mut arrays = Vec::new();
    for (name, variable) in &frame.transition_tables {
        let rows = frame.read(ctx, std::slice::from_ref(variable)).await?.into_datum();
        arrays.push((name.as_str(), parameters.push(&rows)?));
    }
    let may_commit = std::mem::take(&mut ctx.call.may_commit);
    let running = async {
        for sql in sql_statements(&text) {
            let sql = with_arrays_as_tables(ctx.names.resolver(), &sql, &arrays);
            result = Box::pin(fetch_all(ctx, &sql, &parameters)).await?;
        }
        Ok(())
    };
    let outcome: Result<()> = running.await;
    ctx.call.may_commit = may_commit;
    outcome.map(|()| result)
}

/// The variable that an expression consists of, if it is no more than that.
pub fn as_variable(ctx: &StatementCtx<'_>, frame: &CallFrame, expression: &str) -> Option<Vec<String>> {
    let mut list = Vec::new();
    lex(expression, &mut list);
    let parsed = parse_expression(Tokens { text: expression, list: &list }).ok()?;
    match &parsed.kind {
        ExprKind::Column(column) if !column.star => frame.find(ctx, &column.parts).map(|_| column.parts.clone()),
        _ => None,
    }
}

pub async fn evaluate(ctx: &mut StatementCtx<'_>, frame: &CallFrame, expression: &str) -> Result<VariableValue> {
    if let Ok(number) = expression.parse::<i32>() {
        return Ok(VariableValue::Datum(Datum::new(INT4, number)));
    }
    if let Some(text) = string_literal(expression) {
        return Ok(VariableValue::Datum(Datum::new(TEXT, text)));
    }
    if let Some(path) = as_variable(ctx, frame, expression) {
        return frame.read(ctx, &path).await;
    }
    let (sql, parameters) = prepare(ctx, frame, &with_limit(&format!("SELECT {expression}"), 2)).await?;
    let result = Box::pin(fetch_all(ctx, &without_folding(&sql), &parameters)).await?;
    if result.rows.len() > 1 {
        return Err(SqlError::new(SqlState::CARDINALITY_VIOLATION, "query returned more than one row"));
    }
    match <[_; 1]>::try_from(result.record(result.rows.first())) {
        Ok([(_, datum)]) => Ok(VariableValue::Datum(datum)),
        Err(_) => Err(unsupported("an expression has several columns")),
    }
}

/// For an assignment, which converts each field of a row constructor by its own type.
pub async fn evaluate_assigned(
    ctx: &mut StatementCtx<'_>,
    frame: &CallFrame,
    expression: &str,
) -> Result<VariableValue> {
    if returns_outputs(ctx, expression).await? {
        let result = run_sql(ctx, frame, &format!("SELECT * FROM {expression}")).await?;
        return Ok(VariableValue::Record(result.record(result.rows.first())));
    }
    let Some(fields) = row_fields(expression) else { return evaluate(ctx, frame, expression).await };
    let result = run_sql(ctx, frame, &format!("SELECT {fields}")).await?;
    let [row] = &result.rows[..] else { return Err(unsupported("a field of a row is a set")) };
    let named = result.record(Some(row)).into_iter().zip(1..).map(|((_, datum), number)| (format!("f{number}"), datum));
    Ok(VariableValue::Record(named.collect()))
}

/// Whether the expression is a call that returns several output parameters, as a row whose type has no name.
async fn returns_outputs(ctx: &mut StatementCtx<'_>, expression: &str) -> Result<bool> {
    let mut list = Vec::new();
    lex(expression, &mut list);
    let tokens = Tokens { text: expression, list: &list };
    let Some(name) = sole_called_name(tokens).filter(|name| ctx.names.catalog.functions(name).next().is_some()) else {
        return Ok(false);
    };
    let routines = Routine::all_named(ctx, &name).await?;
    let has_outputs = |routine: &Routine| routine.parameters.iter().filter(|each| each.is_output()).count() > 1;
    Ok(!routines.is_empty() && routines.iter().all(|each| has_outputs(each) && !each.returns_set && !each.is_strict))
}

pub async fn evaluate_as(
    ctx: &mut StatementCtx<'_>,
    frame: &CallFrame,
    expression: &str,
    kind: Oid,
) -> Result<Option<String>> {
    let datum = evaluate(ctx, frame, expression).await?.into_datum();
    let datum = if datum.kind == TIMESTAMPTZ { reread(ctx, datum).await? } else { datum };
    // Text is taken from a value's output function, and not from a cast.
    if kind == TEXT { Ok(datum.text) } else { Ok(convert(ctx, datum, &DataType::plain(kind)).await?.text) }
}

pub async fn is_true(ctx: &mut StatementCtx<'_>, frame: &CallFrame, condition: &str) -> Result<bool> {
    Ok(evaluate_as(ctx, frame, condition, BOOL).await?.as_deref() == Some("t"))
}

/// `what` names the expression in the error for NULL.
pub async fn evaluate_integer(
    ctx: &mut StatementCtx<'_>,
    frame: &CallFrame,
    expression: &str,
    what: &str,
) -> Result<i64> {
    let value = evaluate_as(ctx, frame, expression, INT4).await?.and_then(|text| text.parse().ok());
    value.ok_or_else(|| SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, format!("{what} cannot be null")))
}
