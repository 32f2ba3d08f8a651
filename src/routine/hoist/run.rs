//! Checks that the calls can be made apart from their statement, makes them, and runs the statement.

use super::query_functions::call_with_rows;
use super::results::{HoistedCall, with_results};
use super::snapshot::SnapshotAttempt;
use crate::catalog::CodeEffects;
use crate::error::{Result, SqlError};
use crate::exec::Restarts;
use crate::plan::{CallSite, call_sites};
use crate::routine::definition::Routine;
use crate::routine::deliver::send_frames;
use crate::routine::each_row::{run_for_each_row, volatile_calls};
use crate::routine::invoke::invoke;
use crate::routine::nested::run_captured;
use crate::routine::resolve::ResolvedCall;
use crate::routine::returned::Returned;
use crate::routine::value::{DataType, Parameters, unsupported};
use crate::sql::command::Isolation;
use crate::sql::plpgsql::{column_definitions_end, mentions, sql_statements};
use crate::sql::tree::{Body, Expr, Query, Relation, Span};
use crate::sql::{Tokens, parse};
use crate::statement::{Request, Statement, StatementCtx, describe_statement, statement_for};
use crate::txn::TxnBlock;
use crate::wire::{Description, Frame, Tag};

/// The SQLSTATE of `pgweave.await_call`, whose message is the call's number.
const AWAITS_CALL: &str = "PW004";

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
    let hoistable = call_sites(ctx.names.resolver(), tokens, &query).map_err(unsupported).and_then(|mut sites| {
        sites.iter_mut().for_each(|site| site.is_certain |= is_inserted_whole(ctx, &query, site));
        let without_calls = tokens.edited(&Vec::from_iter(sites.iter().map(|site| (site.call.span, "NULL".into()))));
        let rest = ctx.names.catalog.effects_of_text(&without_calls);
        if sites.iter().any(|site| site.effects.volatile && site.from_item.is_none()) && may_repeat(&query, &sites) {
            return Err(unsupported("a VOLATILE function is called for each row"));
        }
        Ok((check_sites(&sites, &rest)?, sites, rest))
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
    // A transaction's snapshot shows its later writes, and a statement's does not.
    let hides_writes = calls.iter().any(|each| !each.call.routine.is_volatile) && calls.iter().any(may_write);
    if hides_writes && ctx.txn.isolation() > Isolation::ReadCommitted {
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
    let lacks_snapshot = ctx.txn.isolation() <= Isolation::ReadCommitted && ctx.call.snapshot.is_none();
    let shares = lacks_snapshot && (hides_writes || reads_twice(ctx, tokens, &calls, &rest));
    let mut restarts = Restarts::default();
    let (frames, tag) = loop {
        let attempt = if shares { Some(SnapshotAttempt::start(ctx, rest.changes, restarts).await?) } else { None };
        let outcome = make_calls(ctx, (tokens, &query), &mut calls, (&description, &parameters), request).await;
        let Some(attempt) = attempt else { break outcome? };
        if let Some(answer) = attempt.end(ctx, outcome, &mut restarts).await? {
            break answer;
        }
        calls.iter_mut().for_each(|each| (each.is_made, each.returned) = (false, each.returned.without_rows()));
    };
    send_frames(ctx, &frames, request).await.map(|()| tag)
}

/// Whether several statements may read tables that must look the same to all of them.
fn reads_twice(ctx: &StatementCtx<'_>, tokens: Tokens, calls: &[HoistedCall], rest: &CodeEffects) -> bool {
    let reads = |effects: &CodeEffects| effects.dynamic || effects.tables().next().is_some();
    let has_reading_argument = |each: &HoistedCall| {
        let mut arguments = each.site.call.args.iter().map(|&span| format!("SELECT {}", tokens.source(span)));
        arguments.any(|sql| reads(&ctx.names.catalog.effects_of_text(&sql)))
    };
    let is_one_query = |routine: &Routine| routine.language == "sql" && sql_statements(&routine.source).len() == 1;
    match &Vec::from_iter(calls.iter().filter(|each| !each.call.routine.is_volatile))[..] {
        _ if rest.dynamic || !rest.reads.is_empty() => true,
        [] => false,
        [only] => !is_one_query(&only.call.routine) || reads(rest) || has_reading_argument(only),
        _ => true,
    }
}

/// Returns the statement's answer.
async fn make_calls(
    ctx: &mut StatementCtx<'_>,
    (tokens, query): (Tokens<'_>, &Query),
    calls: &mut [HoistedCall<'_>],
    (description, parameters): (&Description, &Parameters),
    request: Request<'_>,
) -> Result<(Vec<Frame>, Tag)> {
    let mut wanted = Vec::from_iter((0..calls.len()).take_while(|&at| calls[at].site.is_certain));
    loop {
        for at in wanted.drain(..) {
            let returned = std::mem::take(&mut calls[at].returned);
            let HoistedCall { call, site, .. } = &calls[at];
            let name = Span::new(site.call.span.start, site.call.args.first().map_or(0, |first| first.start - 1));
            calls[at].returned = match call.routine.takes_query(0) {
                true => Box::pin(call_with_rows(ctx, call, (tokens, name), parameters, returned)).await?,
                false => Box::pin(invoke(ctx, call, tokens, parameters, returned)).await?,
            };
            calls[at].is_made = true;
        }
        let (sql, parameters) = with_results(ctx, tokens, query, calls, parameters.clone())?;
        let rewritten = statement_for(ctx, &sql, &parameters.types).await?;
        check_columns(
            description,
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
        return Ok((frames, tag));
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
fn check_sites(sites: &[CallSite], rest: &CodeEffects) -> Result<bool> {
    let is_repeatable = sites.iter().all(|site| !site.effects.volatile);
    let has_placeholders = sites.iter().any(|site| !site.is_certain);
    // The statement must see nothing that the calls write, and they must come before all that it writes.
    let is_seen = |CallSite { effects: code, .. }: &CallSite| match code.dynamic {
        true => !rest.reads.is_empty(),
        false => !rest.reads.is_disjoint(&code.writes) || rest.dynamic && code.changes,
    };
    if !is_repeatable && (sites.iter().any(is_seen) || rest.changes && has_placeholders) {
        return Err(unsupported("a statement that uses tables calls a VOLATILE function"));
    }
    // Placeholders make the statement run several times, and the calls come before all else in it.
    let is_scanned = sites.iter().all(|site| site.from_item.is_some());
    let acts = rest.changes || rest.home || !rest.settings.is_empty();
    if rest.volatile && (has_placeholders || acts && !is_scanned) {
        return Err(unsupported("the statement calls other VOLATILE functions too"));
    }
    Ok(is_repeatable)
}

/// Whether the statement inserts all rows of the call, and does nothing before that.
fn is_inserted_whole(ctx: &StatementCtx<'_>, query: &Query, site: &CallSite) -> bool {
    let Body::Insert(insert) = &query.body else { return false };
    let Some(Query { body: Body::Select(select), limit: None, .. }) = &insert.source else { return false };
    let triggers = ctx.names.resolver().table(&insert.table.name).into_iter().flat_map(|table| &table.triggers);
    let is_sole = matches!(&select.from[..], [only] if only.joins.is_empty()
        && matches!(&only.first, Relation::Function { call, .. } if call.span == site.call.span));
    let is_filtered =
        select.filter.iter().chain(&select.having).flat_map(Expr::conjuncts).any(|it| it.columns().next().is_none());
    is_sole && !is_filtered && triggers.into_iter().all(|trigger| !trigger.before || trigger.for_each_row)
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
