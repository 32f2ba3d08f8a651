//! Picks the way to make a statement's calls, and runs what is left of the statement.

use super::block::calling_block;
use super::evaluate::{RowCalls, cannot_call, describe_part};
use super::input::InputCalls;
use super::output::call_for_output;
use super::write::{call_for_update, call_for_values};
use crate::bind::Names;
use crate::catalog::{CodeEffects, Table};
use crate::error::Result;
use crate::plan::{is_called_by_proxy, spans_shards};
use crate::routine::deliver::run_for_client;
use crate::routine::value::Parameters;
use crate::sql::plpgsql::mentions;
use crate::sql::tree::{Body, Call, FromItem, Query, Relation, Span};
use crate::sql::{QueryPart, Tokens, lex, parse};
use crate::statement::{Request, Statement, StatementCtx, describe_statement};
use crate::wire::Tag;

/// The outermost calls of `VOLATILE` functions that the proxy must make. A function that is all of a `FROM` clause is
/// left out: it returns all of its rows before any is used.
pub fn volatile_calls<'q>(names: Names, statement: &'q Query) -> Vec<&'q Call> {
    let (mut calls, mut scanned) = (Vec::new(), Vec::new());
    statement.walk(&mut |query| {
        if let Body::Select(select) = &query.body
            && let [FromItem { first: Relation::Function { span, .. }, joins }] = &select.from[..]
        {
            scanned.extend(joins.is_empty().then_some(*span));
        }
        query.each_part(|part| {
            if let QueryPart::Expr(expr) = part {
                calls.extend(expr.calls());
            }
        })
    });
    calls.retain(|call| {
        let effects = names.catalog.effects_of_call(&call.name);
        effects.volatile && spans_shards(names, &effects) && !scanned.iter().any(|span| span.contains(call.span))
    });
    calls
}

pub async fn run_for_each_row(
    ctx: &mut StatementCtx<'_>,
    statement: &Statement,
    query: &Query,
    request: Request<'_>,
) -> Result<Tag> {
    let (tokens, description) = (statement.tokens(), describe_statement(ctx, statement).await?);
    let parameters = Parameters { types: description.parameters.clone(), arguments: request.arguments.clone() };
    let mut of = RowCalls { tokens, parameters, calls: Vec::new(), code: CodeEffects::default(), with: "" };
    for call in volatile_calls(ctx.names.resolver(), query) {
        of.calls.push(call.span);
        of.code.absorb(&ctx.names.catalog.effects_of_call(&call.name));
    }
    let block = calling_block(ctx, &of, query)?;
    of.with = block.with.map_or("", |with| tokens.source(with));
    check_reading(ctx, &of, query)?;
    if !std::ptr::eq(block.query, query) && !block.insert.is_some_and(|(_, is_source)| is_source) {
        let columns = of.columns_of(ctx, tokens.source(block.query.span)).await?;
        of.check_collations(ctx, &columns)?;
    }
    let (mut parameters, inner) = (of.parameters.clone(), block.query);
    let source_of = block.insert.filter(|&(_, is_source)| is_source).map(|(insert, _)| insert);
    let (mut edits, rows) = match &inner.body {
        Body::Select(select) => {
            let (sql, rows) = match InputCalls::find(ctx, &of, inner, select)? {
                Some(calls) => Box::pin(calls.run(ctx, &of, (inner, select), &mut parameters)).await?,
                None => {
                    Box::pin(call_for_output(ctx, &of, (inner, select), source_of.is_some(), &mut parameters)).await?
                }
            };
            check_reads_nothing(ctx, &of, &sql)?;
            (vec![(inner.span, sql)], rows)
        }
        Body::Values(values) if inner.limit.is_none() && inner.with.is_none() => {
            (Box::pin(call_for_values(ctx, &of, values, source_of, &mut parameters)).await?, values.rows.len())
        }
        Body::Update(update) if std::ptr::eq(inner, query) => {
            Box::pin(call_for_update(ctx, &of, (inner, update), &mut parameters)).await?
        }
        _ => return Err(cannot_call("of this kind of statement")),
    };
    check_writing(ctx, &of, query, rows)?;
    edits.extend(block.with.map(|with| (with, String::new())));
    edits.sort_by_key(|(span, _)| *span);
    let sql = tokens.edited(&edits);
    let found = describe_part(ctx, &sql, &parameters).await?;
    if !found.iter().map(|each| each.type_oid).eq(description.columns.iter().flatten().map(|each| each.type_oid)) {
        return Err(cannot_call("of a statement whose result would change type"));
    }
    run_for_client(ctx, &sql, &parameters, description.columns.as_deref(), request).await
}

/// Refuses a query whose rows could not all be read before the first call.
fn check_reading(ctx: &StatementCtx<'_>, of: &RowCalls, statement: &Query) -> Result<()> {
    let (mut locks, mut writes) = (false, false);
    statement.walk(&mut |query| {
        locks |= query.locking.is_some();
        writes |= !std::ptr::eq(query, statement) && query.body.is_write();
    });
    let own = without_calls(ctx, of);
    let is_shared =
        own.tables().any(|table| of.code.writes.contains(&table) || writes && of.code.reads.contains(&table));
    if (locks || writes) && (is_shared || of.code.dynamic) {
        return Err(cannot_call("that the statement locks or writes, and may use the same table"));
    }
    if !of.code.settings.is_empty() && mentions(of.tokens, of.tokens.all(), "current_setting") {
        return Err(cannot_call("of a statement that reads a setting, which the function may change"));
    }
    Ok(())
}

/// The effects of the statement without the functions that the proxy calls.
fn without_calls(ctx: &StatementCtx<'_>, of: &RowCalls) -> CodeEffects {
    let mut edits = Vec::from_iter(of.calls.iter().map(|&call| (call, "NULL".to_owned())));
    edits.sort_by_key(|(span, _)| span.start);
    edits.dedup_by(|inner, outer| outer.0.contains(inner.0));
    ctx.names.catalog.effects_of_text(&of.tokens.edited(&edits))
}

/// Refuses what is left of a query, if that would read a table after the calls.
fn check_reads_nothing(ctx: &StatementCtx<'_>, of: &RowCalls, sql: &str) -> Result<()> {
    let mut list = Vec::new();
    lex(sql, &mut list);
    let tokens = Tokens { text: sql, list: &list };
    let query = parse(tokens).map_err(|_| cannot_call("in a statement that pgweave cannot take apart"))?;
    let calls = Vec::from_iter(volatile_calls(ctx.names.resolver(), &query).iter().map(|call| call.span));
    let rest = RowCalls { tokens, parameters: Parameters::default(), calls, code: of.code.clone(), with: "" };
    let mut has_subquery = false;
    query.each_part(|part| has_subquery |= matches!(part, QueryPart::Expr(expr) if expr.has_subquery()));
    match has_subquery || without_calls(ctx, &rest).tables().next().is_some() {
        true => Err(cannot_call("before the statement reads another table")),
        false => Ok(()),
    }
}

/// Postgres stores each row before it makes the calls for the next, and the proxy stores them all at the end.
fn check_writing(ctx: &StatementCtx<'_>, of: &RowCalls, statement: &Query, rows: usize) -> Result<()> {
    let (target, returning) = match &statement.body {
        Body::Insert(insert) => (&insert.table, &insert.returning),
        Body::Update(update) => (&update.table, &update.returning),
        _ => return Ok(()),
    };
    let (catalog, code) = (&ctx.names.catalog, &of.code);
    let reads = |span: Span| of.effects(ctx, span).tables().next().is_some();
    if returning.iter().flat_map(|returning| &returning.items).filter_map(|item| item.expr()).any(|it| reads(it.span)) {
        return Err(cannot_call("before the statement reads another table"));
    }
    let Some(table) = ctx.names.resolver().table(&target.name) else {
        return if rows > 1 && code.home { Err(cannot_call("that is stored in a temporary table")) } else { Ok(()) };
    };
    let is_insert = matches!(statement.body, Body::Insert(_));
    let mut own = catalog.effects_of_text(&format!("DELETE FROM {}", table.sql_name()));
    for column in table.columns.iter().filter(|_| is_insert) {
        own.sequences.tables.extend(column.identity.map(|_| table.oid));
        // A default that the proxy must call has been written into the statement.
        let default = column.default.as_deref().filter(|text| !is_called_by_proxy(ctx.names.resolver(), text));
        default.inspect(|text| own.absorb(&catalog.effects_of_text(text)));
    }
    let family =
        |table: &std::sync::Arc<Table>| Vec::from_iter(catalog.tree(catalog.root(table)).iter().map(|it| it.oid));
    own.writes.extend(family(table));
    // A foreign key is checked at the end of the statement that writes, which for a function comes sooner.
    let refers =
        |oid: &_| catalog.table(*oid).is_some_and(|it| it.foreign_keys.iter().any(|key| key.target == table.oid));
    let sees_rows = code.dynamic || own.writes.iter().any(|oid| code.tables().any(|used| used == *oid));
    let is_seen = own.reads.iter().any(|oid| code.writes.contains(oid) && (is_insert || *oid != table.oid));
    let fires_first = table.triggers.iter().any(|trigger| trigger.enabled && trigger.before && !trigger.for_each_row);
    let (theirs, ours) = (&code.sequences, &own.sequences);
    let shares_sequence = ours.may_advance()
        && (theirs.recalls || !theirs.names.is_disjoint(&ours.names) || !theirs.tables.is_disjoint(&ours.tables));
    let changes_own_row = !is_insert && (code.dynamic || family(table).iter().any(|oid| code.writes.contains(oid)));
    let interleaves = sees_rows || is_seen || is_insert && code.writes.iter().any(refers);
    match rows > 0 && (shares_sequence || changes_own_row) || interleaves && (rows > 1 || fires_first) {
        true => Err(cannot_call("that the statement writes, and may use the same table or sequence")),
        false => Ok(()),
    }
}
