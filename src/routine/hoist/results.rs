//! Writes the results of calls into their statement.

use crate::error::Result;
use crate::plan::CallSite;
use crate::routine::resolve::ResolvedCall;
use crate::routine::returned::Returned;
use crate::routine::value::{Datum, Parameters, record_sql, type_sql, unsupported};
use crate::sql::plpgsql::{column_definitions_end, function_item_end};
use crate::sql::tree::{Body, Query, Span};
use crate::sql::{Tokens, keep_output_names, nullable_array_text, quote_name};
use crate::statement::StatementCtx;
use crate::wire::oid::{TEXT, TEXT_ARRAY};

pub struct HoistedCall<'q> {
    pub site: CallSite<'q>,
    pub call: ResolvedCall,
    /// Without rows until the call has been made.
    pub returned: Returned,
    pub is_made: bool,
}

/// The statement with each call's result as parameters, or else with its placeholder.
pub fn with_results(
    ctx: &StatementCtx<'_>,
    tokens: Tokens,
    query: &Query,
    calls: &[HoistedCall],
    mut parameters: Parameters,
) -> Result<(String, Parameters)> {
    let mut edits = keep_output_names(tokens, query, &Vec::from_iter(calls.iter().map(|each| each.site.call.span)));
    for (number, HoistedCall { site, call, returned, is_made }) in calls.iter().enumerate() {
        // The planner neither drops nor evaluates a placeholder that is itself a function in `FROM`.
        let is_scanned = !is_made && site.from_item.is_some();
        let (is_set, mut values) = (call.routine.returns_set && !is_scanned, Vec::new());
        for (at, (_, kind)) in returned.columns.iter().enumerate() {
            let mut texts = returned.rows.iter().map(|row| row[at].clone());
            let text = match (is_made, is_set) {
                (false, false) => format!("pgweave.await_call({number})"),
                (false, true) => format!("CAST(pgweave.await_call({number}) AS pg_catalog.text[])"),
                (true, false) => parameters.push(&Datum::of(TEXT, texts.next().flatten()))?,
                (true, true) => parameters.push(&Datum::new(TEXT_ARRAY, nullable_array_text(texts)))?,
            };
            values.push((if is_set { format!("pg_catalog.unnest({text})") } else { text }, type_sql(ctx, kind.oid)?));
        }
        let span = site.call.span;
        edits.push(match site.from_item {
            // The fields' names do not show in a result.
            None if is_set && values.len() > 1 && is_result_column(query, span) => {
                let fields = Vec::from_iter(values.iter().map(|(text, kind)| format!("CAST({text} AS {kind})")));
                (span, format!("ROW({})", fields.join(", ")))
            }
            None => (span, as_expression(returned, &values, is_set, *is_made)?),
            Some(alias) => {
                let (has_ordinality, end) = function_item_end(tokens, span.end);
                let name = alias.map_or(&call.routine.name, |alias| &alias.name);
                let rows = as_relation(ctx, returned, &values, (is_set || is_scanned, has_ordinality), name);
                let end = if returned.is_record { column_definitions_end(tokens, end) } else { end };
                let keeps_alias = alias.is_some() && !returned.is_record;
                (Span::new(span.start, end), if keeps_alias { rows } else { format!("{rows} {}", quote_name(name)) })
            }
        });
    }
    edits.sort_by_key(|(span, _)| *span);
    Ok((tokens.edited(&edits), parameters))
}

fn is_result_column(query: &Query, span: Span) -> bool {
    matches!(&query.body, Body::Select(select) if select.items.iter().any(|item| item.expr().is_some_and(|it| it.span == span)))
}

/// `values` has each column's text, as SQL, and its type.
fn as_expression(returned: &Returned, values: &[(String, String)], is_set: bool, is_made: bool) -> Result<String> {
    let cast = |(text, kind): &(String, String)| format!("CAST({text} AS {kind})");
    match values {
        [only] if !returned.is_record => Ok(cast(only)),
        _ if is_set => Err(unsupported("a function that returns a set of records is called outside FROM")),
        _ => {
            let row = record_sql(returned.columns.iter().map(|(name, _)| name.as_str()).zip(values.iter().map(cast)));
            Ok(if is_made && returned.rows.is_empty() { format!("(CASE WHEN false THEN {row} END)") } else { row })
        }
    }
}

fn as_relation(
    ctx: &StatementCtx<'_>,
    returned: &Returned,
    values: &[(String, String)],
    (is_set, has_ordinality): (bool, bool),
    name: &str,
) -> String {
    let item = |(at, ((_, kind), (column, _))): (usize, (&(String, String), &(String, _)))| {
        let value = format!("CAST(c{at} AS {kind})");
        match (returned.composite(ctx), column.is_empty()) {
            (Some(_), _) => format!("({value}).*"),
            (None, true) if values.len() == 1 => format!("{value} AS {}", quote_name(name)),
            (None, true) => format!("{value} AS column{}", at + 1),
            (None, false) => format!("{value} AS {}", quote_name(column)),
        }
    };
    let items = values
        .iter()
        .zip(&returned.columns)
        .enumerate()
        .map(item)
        .chain(has_ordinality.then(|| "n AS ordinality".into()));
    let texts = Vec::from_iter(values.iter().map(|(text, _)| text.as_str())).join(", ");
    let source = if is_set {
        format!("ROWS FROM ({texts}) WITH ORDINALITY")
    } else {
        format!("(SELECT {texts}, 1::pg_catalog.int8)")
    };
    let names = String::from_iter((0..values.len()).map(|at| format!("c{at}, ")));
    format!("(SELECT {} FROM {source} returned ({names}n))", Vec::from_iter(items).join(", "))
}
