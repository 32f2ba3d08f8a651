//! Runs a query that calls code which the proxy must run. Each such call is made first, and its result takes its place.
//!
//! That is exact only for a call that Postgres would make at most once, or whose result cannot vary. Where Postgres
//! might not make the call at all, as in a `CASE`, the query runs with a placeholder that stops it to ask for the result.

use super::deliver::send_frames;
use super::each_row::{run_for_each_row, volatile_calls};
use super::invoke::invoke;
use super::nested::run_captured;
use super::resolve::ResolvedCall;
use super::returned::Returned;
use super::substitute::keep_output_names;
use super::value::{DataType, Datum, Parameters, record_sql, type_sql, unsupported};
use crate::catalog::CodeEffects;
use crate::error::{Result, SqlError};
use crate::plan::{CallSite, call_sites};
use crate::sql::command::Isolation;
use crate::sql::plpgsql::{column_definitions_end, function_item_end, mentions};
use crate::sql::tree::{Body, Expr, Query, Span};
use crate::sql::{Tokens, nullable_array_text, parse, quote_name};
use crate::statement::{Request, Statement, StatementCtx, describe_statement, statement_for};
use crate::txn::TxnBlock;
use crate::wire::oid::{TEXT, TEXT_ARRAY};
use crate::wire::{Description, Tag};

/// The SQLSTATE of `pgweave.await_call`, whose message is the call's number.
const AWAITS_CALL: &str = "PW004";

struct HoistedCall<'q> {
    site: CallSite<'q>,
    call: ResolvedCall,
    /// Without rows until the call has been made.
    returned: Returned,
    is_made: bool,
}

/// `is_lone` says that the statement is a transaction by itself, which has not begun.
pub async fn run_hoisting(
    ctx: &mut StatementCtx<'_>,
    statement: &Statement,
    request: Request<'_>,
    is_lone: bool,
) -> Result<Tag> {
    let (tokens, description) = (statement.tokens(), describe_statement(ctx, statement).await?);
    let query =
        parse(tokens).map_err(|reason| unsupported(format!("pgweave cannot read the statement: {}", reason.0)))?;
    let parameters = Parameters { types: description.parameters.clone(), arguments: request.arguments.clone() };
    let has_one_snapshot = is_lone || ctx.txn.isolation() >= Isolation::RepeatableRead;
    let hoistable = call_sites(ctx.names.resolver(), tokens, &query).map_err(unsupported).and_then(|sites| {
        let without_calls = tokens.edited(&Vec::from_iter(sites.iter().map(|site| (site.call.span, "NULL".into()))));
        let rest = ctx.names.catalog.effects_of_text(&without_calls);
        if sites.iter().any(|site| site.effects.volatile && site.from_item.is_none()) && may_repeat(&query, &sites) {
            return Err(unsupported("a VOLATILE function is called for each row"));
        }
        Ok((check_sites(&sites, &rest, has_one_snapshot)?, sites, rest))
    });
    let (is_repeatable, sites, rest) = match hoistable {
        Err(_) if !is_one_item(&query) && !volatile_calls(ctx.names.resolver(), &query).is_empty() => {
            return Box::pin(run_for_each_row(ctx, statement, &query, request)).await;
        }
        other => other?,
    };
    if is_repeatable {
        ctx.call.share_snapshot();
    }
    let only_reads = (is_repeatable || rest.tables().next().is_some())
        && !rest.changes
        && sites.iter().all(|site| !site.effects.changes);
    if is_lone && only_reads && ctx.txn.isolation() < Isolation::RepeatableRead {
        ctx.txn.hold_snapshots(ctx.names.catalog.shards()).await?;
        ctx.txn.block = TxnBlock::Explicit;
    }

    let mut calls = Vec::new();
    for site in sites {
        let call =
            ResolvedCall::find(ctx, tokens, &parameters.types, (&site.call.name, &site.call.args), false).await?;
        let mut returned = Returned::of(ctx, &call.routine).await?;
        if returned.is_record {
            returned.columns = record_columns(ctx, tokens, &site, &parameters).await?;
        }
        calls.push(HoistedCall { site, call, returned, is_made: false });
    }
    let may_write = |each: &HoistedCall| each.site.effects.changes && each.site.effects.volatile;
    if calls.iter().any(|each| !each.call.routine.is_volatile) && calls.iter().any(may_write) {
        return Err(unsupported("a STABLE function would see what a VOLATILE one writes in the same statement"));
    }
    // Postgres checks the privilege for a call that it never makes, unless the planner has dropped the call.
    if let Some(denied) = calls.iter().find(|each| !each.call.routine.may_execute && !each.site.is_certain) {
        return Err(unsupported(format!("the role may not execute {}", denied.call.routine.name)));
    }
    let hides_setting = |HoistedCall { site, .. }: &HoistedCall| {
        !site.effects.settings.is_empty() && mentions(tokens, Span::new(0, site.call.span.start), "current_setting")
    };
    if calls.iter().any(hides_setting) {
        return Err(unsupported("the statement reads a setting before a call that may change it"));
    }
    let mut wanted = Vec::from_iter((0..calls.len()).take_while(|&at| calls[at].site.is_certain));
    loop {
        for at in wanted.drain(..) {
            let returned = std::mem::take(&mut calls[at].returned);
            calls[at].returned = Box::pin(invoke(ctx, &calls[at].call, tokens, &parameters, returned)).await?;
            calls[at].is_made = true;
        }
        let (sql, parameters) = with_results(ctx, tokens, &query, &calls, parameters.clone())?;
        let rewritten = statement_for(ctx, &sql, &parameters.types).await?;
        check_columns(
            &description,
            &*describe_statement(ctx, &rewritten).await.map_err(|error| unsupported(error.message()))?,
        )?;
        let (depth, has_placeholders) = (ctx.txn.depth(), calls.iter().any(|each| !each.is_made));
        if has_placeholders {
            ctx.txn.savepoint(String::new())?;
        }
        let outcome =
            run_captured(ctx, &rewritten, Request { arguments: &parameters.arguments, max_rows: 0, ..request }).await;
        if let Some(at) =
            outcome.as_ref().err().and_then(awaited_call).filter(|&at| calls.get(at).is_some_and(|each| !each.is_made))
        {
            ctx.txn.undo_internal_savepoint().await?;
            wanted.push(at);
            continue;
        }
        ctx.txn.release_to(depth);
        let (frames, tag) = outcome?;
        let is_once = |each: &HoistedCall| {
            !each.site.effects.volatile
                || each.site.from_item.is_some()
                || each.call.routine.returns_set && calls.len() == 1
        };
        if tag.count() != 1 && !calls.iter().all(is_once) {
            return Err(unsupported("a VOLATILE function is called for each row"));
        }
        send_frames(ctx, &frames, request).await?;
        return Ok(tag);
    }
}

/// The columns that the statement defines for a function that returns `record`. Outside `FROM`, the function does.
async fn record_columns(
    ctx: &mut StatementCtx<'_>,
    tokens: Tokens<'_>,
    site: &CallSite<'_>,
    parameters: &Parameters,
) -> Result<Vec<(String, DataType)>> {
    if site.from_item.is_none() {
        return if site.is_certain {
            Ok(Vec::new())
        } else {
            Err(unsupported("a call that may not be made returns record"))
        };
    }
    let item = tokens.source(Span::new(site.call.span.start, column_definitions_end(tokens, site.call.span.end)));
    let statement = statement_for(ctx, &format!("SELECT * FROM {item}"), &parameters.types).await?;
    let mut columns = Vec::new();
    for column in describe_statement(ctx, &statement).await?.columns.iter().flatten() {
        columns.push((column.name.clone(), DataType::with_modifier(ctx, column.type_oid, column.typmod).await?));
    }
    Ok(columns)
}

/// `rest` are the effects of the statement without its calls. Returns whether the calls' results cannot vary.
fn check_sites(sites: &[CallSite], rest: &CodeEffects, has_one_snapshot: bool) -> Result<bool> {
    let is_repeatable = sites.iter().all(|site| !site.effects.volatile);
    // The statement must see nothing that the calls write, nor any commit that they have missed.
    let may_differ = !has_one_snapshot || sites.iter().any(|site| site.effects.changes);
    if !is_repeatable && (rest.tables().next().is_some() && may_differ || rest.changes) {
        return Err(unsupported("a statement that uses tables calls a VOLATILE function"));
    }
    // The placeholders make the statement run several times, and the calls come before all else in it.
    if rest.volatile {
        return Err(unsupported("the statement calls other VOLATILE functions too"));
    }
    Ok(is_repeatable)
}

/// Whether the statement is one expression that uses no table, and so cannot be taken further apart.
fn is_one_item(query: &Query) -> bool {
    matches!(&query.body, Body::Select(select) if select.items_span.end == query.span.end && query.with.is_none()
        && matches!(&select.items[..], [only] if !only.expr().is_some_and(Expr::has_subquery)))
}

/// Whether another item of the select list may return a set, and so make several rows.
fn may_repeat(query: &Query, sites: &[CallSite]) -> bool {
    let Body::Select(select) = &query.body else { return false };
    let mut calls = select.items.iter().filter_map(|item| item.expr()).flat_map(Expr::calls);
    select.items.len() > 1 && calls.any(|call| !sites.iter().any(|site| site.call.span.contains(call.span)))
}

fn awaited_call(error: &SqlError) -> Option<usize> {
    (error.is_in(AWAITS_CALL) && error.field(b's') == Some("pgweave")).then(|| error.message().parse().ok())?
}

fn check_columns(promised: &Description, found: &Description) -> Result<()> {
    let shape =
        |of: &Description| Vec::from_iter(of.columns.iter().flatten().map(|each| (each.name.clone(), each.type_oid)));
    if shape(promised) == shape(found) { Ok(()) } else { Err(unsupported("the statement's result would change type")) }
}

/// The statement with each call's result as parameters, or else with its placeholder.
fn with_results(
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
