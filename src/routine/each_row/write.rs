//! Calls for the values that an `INSERT ... VALUES` or an `UPDATE` stores.

use super::evaluate::{RowCalls, RowParameters, RowWork, cannot_call};
use crate::error::Result;
use crate::routine::text_rows::{TextRows, column_type_sql, texts_of};
use crate::routine::value::{Datum, Parameters};
use crate::sql::quote_name;
use crate::sql::tree::{Expr, Insert, Query, Span, Update, Values};
use crate::statement::StatementCtx;
use crate::wire::oid::{JSONB, TEXT};

/// Returns the edits that put each value in the place of its expression.
pub async fn call_for_values(
    ctx: &mut StatementCtx<'_>,
    of: &RowCalls<'_>,
    values: &Values,
    insert: Option<&Insert>,
    parameters: &mut Parameters,
) -> Result<Vec<(Span, String)>> {
    let reads = |cell: &Expr| cell.has_subquery() || of.effects(ctx, cell.span).tables().next().is_some();
    let mut cells =
        Vec::from_iter(values.cells.operands.iter().filter(|it| of.has_its_turn(ctx, it.span) || reads(it)));
    // Postgres computes a single row in the order of the table's columns.
    if let (Some(insert), &[row]) = (insert, &values.rows[..])
        && let Some(table) = ctx.names.resolver().table(&insert.table.name)
    {
        let spans = of.tokens.split(row);
        cells.sort_by_key(|cell| {
            let position = spans.iter().position(|span| span.contains(cell.span))?;
            table.column_index(insert.columns.get(position)?)
        });
    }
    let mut work = RowWork::new(of);
    let expressions = cells.iter().map(|cell| work.expression(ctx, &[cell], cell.span)).collect::<Result<Vec<_>>>()?;
    let inputs = match work.inputs.is_empty() {
        true => TextRows::default(),
        false => TextRows::of(&of.read(ctx, &format!("SELECT {}", work.inputs.join(", "))).await?),
    };
    let mut row_parameters = RowParameters::new(ctx, of, &inputs.columns)?;
    inputs.rows.iter().for_each(|row| row_parameters.set(row));
    let mut edits = Vec::new();
    for (cell, expression) in cells.iter().zip(expressions.chunks(1)) {
        let (columns, mut row) =
            (row_parameters.columns(ctx, expression).await?, row_parameters.row(ctx, expression).await?);
        let kind = columns.first().map_or(TEXT, |column| column.type_oid);
        edits.push((cell.span, parameters.push(&Datum::of(kind, row.pop().flatten()))?));
    }
    Ok(edits)
}

/// Locks the rows that the `UPDATE` will change, and computes their values. Returns the edits that limit the statement
/// to those rows and give each its values, and the number of rows.
pub async fn call_for_update(
    ctx: &mut StatementCtx<'_>,
    of: &RowCalls<'_>,
    (query, update): (&Query, &Update),
    parameters: &mut Parameters,
) -> Result<(Vec<(Span, String)>, usize)> {
    let tokens = of.tokens;
    let table = ctx.names.resolver().table(&update.table.name).cloned();
    let is_plain = update.from.is_empty() && update.cursor.is_none() && query.with.is_none();
    let (Some(table), true) = (table, is_plain) else {
        return Err(cannot_call("of an UPDATE that is not of one table"));
    };
    let key = table.identifying_key().ok_or_else(|| cannot_call("of an UPDATE, and the table has no primary key"))?;
    let name = quote_name(update.table.alias.as_ref().map_or(&update.table.name.name, |alias| &alias.name));
    let key = Vec::from_iter(key.iter().map(|column| format!("{name}.{}", quote_name(column)))).join(", ");
    let key = format!("pgweave.to_text(ROW({key}))");

    let is_early = |value: &Expr| {
        of.has_its_turn(ctx, value.span)
            || value.has_subquery()
            || of.effects(ctx, value.span).tables().next().is_some()
    };
    let mut assignments = Vec::from_iter(update.assignments.iter().filter(|each| is_early(&each.value)));
    assignments.sort_by_key(|each| table.column_index(&each.columns[0]));
    let is_assigned =
        |&call: &Span| assignments.iter().any(|each| each.columns.len() == 1 && each.value.span.contains(call));
    if !of.calls.iter().all(is_assigned) {
        return Err(cannot_call("of an UPDATE, outside the value of one column"));
    }
    let mut work = RowWork::new(of);
    let expressions = assignments.iter().map(|each| work.expression(ctx, &[&each.value], each.value.span));
    let expressions = expressions.collect::<Result<Vec<_>>>()?;
    let inputs = String::from_iter(work.inputs.iter().map(|input| format!(", {input}")));
    let (target, filter) = (tokens.source(update.table.span), update.filter.as_ref());
    let condition = filter.map_or("true", |filter| tokens.source(filter.span));
    let read = of.read(ctx, &format!("SELECT {key}{inputs} FROM {target} WHERE {condition} FOR NO KEY UPDATE")).await?;

    let mut row_parameters = RowParameters::new(ctx, of, &read.columns.as_deref().unwrap_or_default()[1..])?;
    let mut results = TextRows::new(row_parameters.columns(ctx, &expressions).await?);
    for row in read.rows.iter().map(texts_of) {
        row_parameters.set(&row[1..]);
        let values = row_parameters.row(ctx, &expressions).await?;
        results.push(ctx, values)?;
    }
    let keys = read.rows.iter().map(|row| row.text(0).unwrap_or_default().to_owned());
    let by_key = serde_json::Map::from_iter(keys.zip(results.rows.iter().map(|row| row.clone().into())));
    let by_key = parameters.push(&Datum::new(JSONB, serde_json::Value::from(by_key)))?;
    let found = format!("pg_catalog.jsonb_object_field({by_key}, {key})");

    let mut edits = Vec::new();
    for (at, (assignment, column)) in assignments.iter().zip(&results.columns).enumerate() {
        let kind = column_type_sql(ctx, column).await?;
        edits.push((
            assignment.value.span,
            format!("CAST(pg_catalog.jsonb_array_element_text({found}, {at}) AS {kind})"),
        ));
    }
    // The conditions that the calls cannot have changed still route the statement.
    let is_fixed = |each: &&Expr| !each.has_subquery() && each.calls().next().is_none();
    let fixed = filter.into_iter().flat_map(Expr::conjuncts).filter(is_fixed);
    let condition = String::from_iter(fixed.map(|each| format!("({}) AND ", tokens.source(each.span))));
    let end = update.returning.as_ref().map_or(query.span.end, |returning| returning.span.start);
    edits.push(match filter {
        Some(filter) => (filter.span, format!("{condition}{found} IS NOT NULL")),
        None => (Span::at(end), format!("WHERE {found} IS NOT NULL")),
    });
    Ok((edits, read.rows.len()))
}
