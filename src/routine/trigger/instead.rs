//! Runs a write of a view whose `INSTEAD OF` triggers are lifted. A query computes the old and the new rows, and the
//! triggers then fire for each.

use std::sync::Arc;

use super::after::fire_after_triggers;
use super::call::fire_chain;
use super::events::{RowChange, TakenEvents};
use super::intercepted::cannot_write;
use super::write::fire_before_statement;
use crate::bind::{ProposedRows, WriteTarget, proposed_rows};
use crate::catalog::Trigger;
use crate::error::Result;
use crate::placement::ShardId;
use crate::routine::deliver::run_for_client;
use crate::routine::nested::fetch_all;
use crate::routine::value::{DataType, Datum, Parameters, compose};
use crate::sql::array_text;
use crate::sql::tree::{Body, Query};
use crate::statement::{Request, Statement, StatementCtx, ask_on, describe_statement};
use crate::wire::{Formats, Tag};

pub async fn run_view_write(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    (query, target): (&Query, WriteTarget),
    request: Request<'_>,
) -> Result<Tag> {
    let (description, view, tokens) = (describe_statement(ctx, statement).await?, &target.table, statement.tokens());
    if !target.is_counted || query.with.iter().flat_map(|with| &with.ctes).any(|cte| is_write(&cte.query)) {
        return Err(cannot_write(view, "the statement has a write in a CTE"));
    }
    let rows = proposed_rows(&ctx.names.catalog, view, tokens, query).map_err(|why| cannot_write(view, why))?;
    let clauses = target.clauses.as_ref().map_err(|why| cannot_write(view, why))?;
    let mut parameters = Parameters { types: description.parameters.clone(), arguments: request.arguments.clone() };
    // Postgres checks the privileges when it starts a plan, and the query alone would need other ones.
    let explain = format!("EXPLAIN {}", tokens.source(tokens.all()));
    let checked = ask_on(ctx, ShardId::HOME, &explain, &parameters.types, &parameters.arguments, &Formats::Text).await;
    checked.map_err(|error| error.without(b'P'))?;

    let (operation, targets) = (target.operations[0], std::slice::from_ref(&target));
    fire_before_statement(ctx, targets).await?;
    let mut written = Vec::new();
    for change in read_changes(ctx, &target, &rows, &parameters).await? {
        written.extend(fire_chain(ctx, &change, &target.assigned).await?);
    }
    fire_after_triggers(ctx, targets, TakenEvents::default()).await?;

    if let Some(items) = &clauses.returning {
        let kind = DataType::named(ctx, &format!("{}[]", view.sql_name())).await?;
        let rows = parameters.push(&Datum::new(kind.oid, array_text(&written)))?;
        let select = format!("SELECT {items} FROM pg_catalog.unnest({rows}) {}", clauses.alias);
        run_for_client(ctx, &select, &parameters, description.columns.as_deref(), request).await?;
    } else {
        request.describe_to(ctx.out, None);
    }
    Ok(Tag::Counted(verb_of(operation), written.len() as u64))
}

fn is_write(query: &Query) -> bool {
    matches!(query.body, Body::Insert(_) | Body::Update(_) | Body::Delete(_) | Body::Merge(_))
}

fn verb_of(operation: u16) -> &'static str {
    match operation {
        Trigger::INSERT => "INSERT 0",
        Trigger::UPDATE => "UPDATE",
        _ => "DELETE",
    }
}

async fn read_changes(
    ctx: &mut StatementCtx<'_>,
    target: &WriteTarget,
    rows: &ProposedRows,
    parameters: &Parameters,
) -> Result<Vec<RowChange>> {
    let (result, operation) = (fetch_all(ctx, &rows.sql, parameters).await?, target.operations[0]);
    let (kind, mut changes) = (DataType::named(ctx, &target.table.sql_name()).await?, Vec::new());
    for row in &result.rows {
        let (mut change, mut values) = (RowChange::of_statement(&target.table, operation), result.record(Some(row)));
        let new = values.split_off(if operation == Trigger::INSERT { 0 } else { target.table.columns.len() });
        for (side, fields) in [(&mut change.old, values), (&mut change.new, new)] {
            *side = if fields.is_empty() { None } else { compose(ctx, fields, kind.oid).await?.text };
        }
        changes.push(change);
    }
    Ok(changes)
}
