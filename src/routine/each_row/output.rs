//! Calls in a select list, which Postgres makes last: after it has grouped, sorted and limited the rows.

use super::evaluate::{RowCalls, RowParameters, RowWork, cannot_call};
use crate::error::Result;
use crate::routine::text_rows::{TextRows, texts_of};
use crate::routine::value::{Parameters, ask_catalog};
use crate::sql::plpgsql::call_argument;
use crate::sql::tree::{Distinct, Expr, Item, Query, Select, Span};
use crate::sql::{array_text, quote_literal, quote_name};
use crate::statement::StatementCtx;

/// Returns a query for the rows that `query` gives, and their number. With `keeps_untyped`, a constant without a type
/// stays so, for an `INSERT` to read it as its column's type.
pub async fn call_for_output(
    ctx: &mut StatementCtx<'_>,
    of: &RowCalls<'_>,
    (query, select): (&Query, &Select),
    keeps_untyped: bool,
    parameters: &mut Parameters,
) -> Result<(String, usize)> {
    let has_ties = query.limit.as_ref().is_some_and(|limit| limit.with_ties);
    if query.offset.is_some() || has_ties || !matches!(select.distinct, Distinct::No) {
        return Err(cannot_call("with OFFSET, WITH TIES or DISTINCT"));
    }
    check_sets(ctx, of, select).await?;
    let (tokens, mut work) = (of.tokens, RowWork::new(of));
    work.group_keys.extend(select.group_by.iter().flat_map(|group_by| &group_by.items).map(|key| key.span));
    let (mut items, mut expressions, mut constants) = (Vec::new(), Vec::new(), Vec::new());
    for (item, span) in select.items.iter().zip(tokens.parts(select.items_span)) {
        items.push(match item {
            Item::Expr { expr, expands: true, .. } if of.is_in(expr.span) => return Err(cannot_call("and each field")),
            Item::Expr { expr, expands: false, .. } if of.has_its_turn(ctx, expr.span) => {
                expressions.push(work.expression(ctx, &[expr], expr.span)?);
                "NULL AS pgweave_call".into()
            }
            Item::Expr { expr, .. } if keeps_untyped && call_argument(tokens, expr.span).is_untyped => {
                constants.push(tokens.source(expr.span));
                "NULL AS pgweave_constant".into()
            }
            _ => tokens.source(span).to_owned(),
        });
    }
    items.extend(work.inputs.iter().map(|input| format!("{input} AS pgweave_input")));
    let [head, tail] = [(query.span.start, select.items_span.start), (select.items_span.end, query.span.end)]
        .map(|(start, end)| tokens.source(Span::new(start, end)));
    let mut output = TextRows::new(of.columns_of(ctx, tokens.source(query.span)).await?);
    let read = of.read(ctx, &format!("{head} {} {tail}", items.join(", "))).await?;
    let (columns, inputs) = read.columns.as_deref().unwrap_or_default().split_at(output.columns.len());
    let places = |name: &str| Vec::from_iter((0..columns.len()).filter(|&at| columns[at].name == name));
    let (called, mut row_parameters) = (places("pgweave_call"), RowParameters::new(ctx, of, inputs)?);
    row_parameters.columns(ctx, &expressions).await?;
    for mut row in read.rows.iter().map(texts_of) {
        row_parameters.set(&row.split_off(columns.len()));
        let results = match &expressions[..] {
            [only] if query.limit.is_none() => {
                row_parameters.values(ctx, only).await?.into_iter().map(|value| vec![value]).collect()
            }
            all => vec![row_parameters.row(ctx, all).await?],
        };
        for values in results {
            called.iter().zip(values).for_each(|(&at, value)| row[at] = value);
            output.push(ctx, row.clone())?;
        }
    }
    let (source, mut values) = output.source_sql(ctx, parameters).await?;
    places("pgweave_constant").into_iter().zip(constants).for_each(|(at, constant)| values[at] = constant.into());
    let named =
        values.iter().zip(&output.columns).map(|(value, each)| format!("{value} AS {}", quote_name(&each.name)));
    Ok((format!("SELECT {} FROM {source}", Vec::from_iter(named).join(", ")), output.rows.len()))
}

/// Beside a function that returns a set, Postgres makes a call for each of the set's rows, and once more at its end.
async fn check_sets(ctx: &mut StatementCtx<'_>, of: &RowCalls<'_>, select: &Select) -> Result<()> {
    let calls = select.items.iter().filter_map(Item::expr).flat_map(Expr::calls);
    let names = Vec::from_iter(calls.filter(|call| of.calls != [call.span]).map(|call| &call.name.name));
    let names = quote_literal(&array_text(names));
    let sql = format!("SELECT EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proretset AND proname = ANY ({names}))");
    if ask_catalog(ctx, &sql, &[]).await? == "t" { Err(cannot_call("beside a set")) } else { Ok(()) }
}
