//! Assignment to a variable, or to a part of one.

use crate::error::Result;
use crate::routine::evaluate::{evaluate, evaluate_assigned};
use crate::routine::frame::CallFrame;
use crate::routine::value::{DataType, Datum, VariableValue, ask_value, convert, type_sql};
use crate::sql::plpgsql::{AssignedPart, string_literal, subscript_bounds};
use crate::sql::{quote_literal, quote_name};
use crate::statement::StatementCtx;
use crate::wire::oid::{INT4, TEXT, UNKNOWN};

/// Runs a `DO` block, and returns the value that the block has left in a setting.
const RUN_BLOCK: &str = "SELECT pg_catalog.current_setting('pgweave.assigned'), pg_catalog.set_config('pgweave.assigned', '', true) \
                         FROM (SELECT pg_catalog.count(*) FROM pgweave.run_command($1)) ran";

pub async fn assign(
    ctx: &mut StatementCtx<'_>,
    frame: &mut CallFrame,
    target: &[String],
    parts: &[AssignedPart],
    value: &str,
) -> Result<()> {
    // The names after a variable and its field are fields of that field.
    let known = (1..=target.len()).rev().find(|&length| frame.find(ctx, &target[..length]).is_some());
    let (target, inner) = target.split_at(known.unwrap_or(target.len()));
    let parts = &Vec::from_iter(inner.iter().cloned().map(AssignedPart::Field).chain(parts.iter().cloned()));
    let value = match string_literal(value) {
        _ if !parts.is_empty() => VariableValue::Datum(Box::pin(with_part(ctx, frame, target, parts, value)).await?),
        Some(text) => VariableValue::Datum(Datum::new(UNKNOWN, text)),
        None => evaluate_assigned(ctx, frame, value).await?,
    };
    frame.assign(ctx, target, value).await
}

/// The target's value after the assignment, which Postgres makes.
async fn with_part(
    ctx: &mut StatementCtx<'_>,
    frame: &CallFrame,
    target: &[String],
    parts: &[AssignedPart],
    value: &str,
) -> Result<Datum> {
    let whole = frame.read(ctx, target).await?.into_datum();
    let kind = whole.kind;
    if let [AssignedPart::Subscript(subscript)] = parts
        && let [only] = &subscript_bounds(subscript)[..]
        && ctx.names.catalog.type_of(kind).is_some_and(|kind| kind.is_array)
    {
        let subscript = evaluate(ctx, frame, only).await?.into_datum();
        let subscript = convert(ctx, subscript, &DataType::plain(INT4)).await?;
        let element = evaluate(ctx, frame, value).await?.into_datum();
        let text = ask_value(ctx, "SELECT pgweave.assign_element($1, $2, $3)", &[whole, subscript, element]).await?;
        return Ok(Datum::of(kind, text));
    }
    let mut part = String::new();
    for each in parts {
        let subscript = match each {
            AssignedPart::Subscript(subscript) => subscript,
            AssignedPart::Field(name) => {
                part += &format!(".{}", quote_name(name));
                continue;
            }
        };
        let mut constants = Vec::new();
        for bound in &subscript_bounds(subscript) {
            constants.push(if bound.is_empty() { String::new() } else { as_constant(ctx, frame, bound).await? });
        }
        part += &format!("[{}]", constants.join(" : "));
    }
    let (value, first) =
        (as_constant(ctx, frame, value).await?, whole.text.as_deref().map_or("NULL".into(), quote_literal));
    let block = format!(
        "DECLARE whole {name} := CAST({first} AS {name}); BEGIN whole{part} := {value}; \
         PERFORM pg_catalog.set_config('pgweave.assigned', pg_catalog.concat(whole), true); END",
        name = type_sql(ctx, kind)?
    );
    let command = Datum::new(TEXT, format!("DO {}", quote_literal(&block)));
    Ok(Datum::of(kind, ask_value(ctx, RUN_BLOCK, &[command]).await?))
}

/// The expression's value, as SQL. A literal stays without a type.
async fn as_constant(ctx: &mut StatementCtx<'_>, frame: &CallFrame, expression: &str) -> Result<String> {
    if let Some(text) = string_literal(expression) {
        return Ok(quote_literal(&text));
    }
    let datum = evaluate(ctx, frame, expression).await?.into_datum();
    match datum.text {
        Some(text) => Ok(format!("CAST({} AS {})", quote_literal(&text), type_sql(ctx, datum.kind)?)),
        None => Ok("NULL".into()),
    }
}
