//! Built-in and contrib functions that run a query which they are given as text. The proxy runs that query, and gives
//! the function one that lists its rows.

use crate::error::Result;
use crate::routine::nested::fetch_all;
use crate::routine::resolve::ResolvedCall;
use crate::routine::returned::Returned;
use crate::routine::text_rows::{TextRows, texts_of};
use crate::routine::value::{DataType, Datum, Parameters, type_sql, unsupported};
use crate::sql::tree::Span;
use crate::sql::{Tokens, quote_literal, quote_name, split_at_parameters};
use crate::statement::{StatementCtx, ask_any};
use crate::wire::Formats;

/// `name` is the function's, as the call writes it.
pub async fn call_with_rows(
    ctx: &mut StatementCtx<'_>,
    call: &ResolvedCall,
    (tokens, name): (Tokens<'_>, Span),
    parameters: &Parameters,
    mut returned: Returned,
) -> Result<Returned> {
    let inputs = fetch_all(ctx, &call.inputs_sql(tokens).unwrap_or_default(), parameters).await?;
    let [row] = &inputs.rows[..] else { return Err(unsupported("an argument is a set")) };
    let (mut given, mut arguments) = (Parameters::default(), Vec::new());
    for (at, (_, mut datum)) in inputs.record(Some(row)).into_iter().enumerate() {
        if let Some(query) = datum.text.as_ref().filter(|_| call.routine.takes_query(at)) {
            datum = Datum::new(datum.kind, listing_of(ctx, query).await?);
        }
        arguments.push(given.push(&datum)?);
    }
    let define = |(name, kind): &(String, DataType)| {
        Ok(format!("{} {}", quote_name(name), kind.modified.clone().map_or_else(|| type_sql(ctx, kind.oid), Ok)?))
    };
    let call = format!("{}({})", tokens.source(name), arguments.join(", "));
    let sql = match (returned.is_record, returned.columns.len()) {
        (true, _) => {
            let columns = returned.columns.iter().map(define).collect::<Result<Vec<_>>>()?;
            format!("SELECT * FROM {call} AS ({})", columns.join(", "))
        }
        (false, 1) => format!("SELECT {call}"),
        (false, _) => format!("SELECT * FROM {call}"),
    };
    for row in ask_any(ctx, &sql, &given.types, &given.arguments, &Formats::Text).await? {
        returned.push(ctx, texts_of(&row))?;
    }
    Ok(returned)
}

/// A query without parameters or tables, which gives the same rows.
async fn listing_of(ctx: &mut StatementCtx<'_>, query: &str) -> Result<String> {
    let (mut nested, mut parameters) = (ctx.nested()?, Parameters::default());
    nested.call.enter(false, false);
    let result = fetch_all(&mut nested, query, &parameters).await?.with_rows()?;
    let sql = TextRows::of(&result).select_sql(&mut nested, &mut parameters).await?;
    let (pieces, rest) = split_at_parameters(&sql);
    let array = |at: usize| quote_literal(&String::from_utf8_lossy(parameters.arguments.get(at).unwrap_or_default()));
    Ok(String::from_iter(pieces.iter().map(|&(text, at)| format!("{text}CAST({} AS pg_catalog.text[])", array(at))))
        + rest)
}
