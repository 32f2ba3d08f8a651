//! Makes a distributed plan, by answering the planner's questions until it has one.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::execution::Execution;
use crate::bind::lends_rights;
use crate::catalog::Table;
use crate::error::{Result, SqlError, SqlState};
use crate::plan::{Answer, Delivery, Distribute, DistributedPlan, Need, Plan, Planning, Probe};
use crate::sql::command::Isolation;
use crate::sql::search::first_parameter;
use crate::sql::{ShardSql, Tokens};
use crate::statement::{
    Statement, StatementCtx, StatementSource, ask_any, can_read, describe_statement, describe_text, is_permitted,
    resolve_statement,
};
use crate::wire::{Arguments, Formats, Oid};

/// Cached plans expire, because they depend on the shards' statistics, which change without DDL.
const PLAN_LIFETIME: Duration = Duration::from_secs(60);

pub async fn plan_across_shards<'a>(
    ctx: &mut StatementCtx<'_>,
    query: &mut Execution<'a>,
    how: Distribute<'a>,
    delivery: Delivery<'_>,
) -> Result<Plan<'a>> {
    // Do not prune by an index: SERIALIZABLE finds conflicts only on the shards whose rows it has read.
    if ctx.txn.isolation() == Isolation::Serializable && !query.pruning.found.is_empty() && !how.is_tentative() {
        query.forget_lookups(ctx.txn);
    }
    let statement = resolve_statement(ctx, query.source).await?;
    // `EXPLAIN ANALYZE` counts the run, and not the planning.
    let meters = ctx.txn.stop_meters();
    let planned = match (how.whole_on, delivery.home_prefix()) {
        (Some(shard), _) => describe_statement(ctx, &statement).await.map(|description| {
            let sql = ShardSql::once(&statement.with_shared_clock().sql.text, description.parameters.clone());
            Arc::new(DistributedPlan::whole_read(sql, shard, description))
        }),
        (None, None) => cached_plan(ctx, &statement, how.stepwise, query.request.arguments).await,
        (None, prefix) => make_plan(ctx, &statement, how.stepwise, prefix, query.request.arguments).await,
    };
    meters.into_iter().for_each(|meters| ctx.txn.start_meters(meters));
    let plan = match how.into_plan(planned) {
        Err(error) if error.is(&SqlState::FEATURE_NOT_SUPPORTED) && may_lend_views(ctx, query) => {
            query.lends_views = true;
            Plan::Replay { stubs_calls: true }
        }
        other => other?,
    };
    match query.source {
        StatementSource::Text(tokens) if plan.steps().is_some_and(|steps| !steps.description.parameters.is_empty()) => {
            Err(no_parameter(tokens))
        }
        _ => Ok(plan),
    }
}

/// Whether the planner may have been stopped by a view that the proxy can compute with its owner's rights.
fn may_lend_views(ctx: &StatementCtx<'_>, query: &Execution<'_>) -> bool {
    let mut used = query.route.effects.tables.iter().filter_map(|&oid| ctx.names.catalog.table(oid));
    !ctx.call.has_answers && used.any(|relation| lends_rights(relation, &ctx.names.role))
}

/// The error for `$1` in a Query message. Postgres does not raise it, since the text is planned as a prepared
/// statement.
fn no_parameter(tokens: Tokens) -> SqlError {
    let message = format!("there is no parameter {}", first_parameter(tokens).unwrap_or("$1"));
    SqlError::new(SqlState::UNDEFINED_PARAMETER, message).hint("Write the value, or prepare the statement.")
}

async fn cached_plan(
    ctx: &mut StatementCtx<'_>,
    statement: &Statement,
    stepwise: bool,
    arguments: &Arguments,
) -> Result<Arc<DistributedPlan>> {
    let cached = statement.plans.lock()[usize::from(stepwise)].clone();
    if let Some((_, steps)) = cached.filter(|(made, _)| made.elapsed() < PLAN_LIFETIME) {
        return Ok(steps);
    }
    let steps = make_plan(ctx, statement, stepwise, None, arguments).await?;
    statement.plans.lock()[usize::from(stepwise)] = Some((Instant::now(), steps.clone()));
    Ok(steps)
}

async fn make_plan(
    ctx: &mut StatementCtx<'_>,
    statement: &Statement,
    stepwise: bool,
    home_prefix: Option<&str>,
    arguments: &Arguments,
) -> Result<Arc<DistributedPlan>> {
    let description = describe_statement(ctx, statement).await?;
    let planning = Planning::new(&statement.sql.text, statement.list.clone(), description, stepwise, home_prefix);
    finish_planning(ctx, planning, arguments).await
}

/// A plan like `first`, which computes a subquery's expressions only if a row needs them.
pub async fn plan_with_deferred_subqueries(
    ctx: &mut StatementCtx<'_>,
    query: &Execution<'_>,
    first: &DistributedPlan,
    delivery: Delivery<'_>,
) -> Result<Arc<DistributedPlan>> {
    let statement = resolve_statement(ctx, query.source).await?;
    let (text, tokens, description) = (&statement.sql.text, statement.list.clone(), first.description.clone());
    let mut planning = Planning::new(text, tokens, description, first.stepwise, delivery.home_prefix());
    planning.defer_subqueries();
    finish_planning(ctx, planning, query.request.arguments).await
}

async fn finish_planning(
    ctx: &mut StatementCtx<'_>,
    mut planning: Planning<'_>,
    arguments: &Arguments,
) -> Result<Arc<DistributedPlan>> {
    loop {
        ctx.txn.activity.check()?;
        ctx.offload.expect(planning.text_len(), 0).await;
        match planning.advance(ctx.names.resolver())? {
            ControlFlow::Break(steps) => return Ok(steps.into()),
            ControlFlow::Continue(Need::ViewCheck(view)) if may_expand(ctx, &view).await? => {}
            ControlFlow::Continue(Need::ViewCheck(view)) => {
                return Err(SqlError::refusal(
                    format!("view \"{}\" combines rows across shards under its owner's rights", view.name),
                    "Grant SELECT on its tables, limit it to one key, or make it a materialized view.",
                ));
            }
            ControlFlow::Continue(Need::Answer(probe)) => {
                let answer = answer_probe(ctx, &probe, arguments).await?;
                planning.answer(probe, answer);
            }
        }
    }
}

/// Checks that the role can read the view. Returns whether it could also run the view's query.
pub async fn may_expand(ctx: &mut StatementCtx<'_>, view: &Table) -> Result<bool> {
    let (none, definition) = (&Arguments::default(), view.definition.as_deref().unwrap_or_default());
    ask_any(ctx, &format!("SELECT FROM {} LIMIT 0", view.sql_name()), &[], none, &Formats::Text).await?;
    is_permitted(ctx, &format!("SELECT FROM ({definition}) query LIMIT 0"), &[], none).await
}

/// `None` if Postgres rejects the SQL that the planner is trying out. That must not abort the client's transaction.
async fn answer_probe(ctx: &mut StatementCtx<'_>, probe: &Probe, arguments: &Arguments) -> Result<Option<Answer>> {
    let guarded = ctx.txn.protect_internal_query()?;
    let answer = match try_answer(ctx, probe, arguments).await {
        Ok(answer) => Some(answer),
        Err(error) if (error.is_in("42") || error.is_in("0A")) && !error.is(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            tracing::debug!("a part was rejected: {}", error.message());
            None
        }
        Err(error) if error.is(&SqlState::INSUFFICIENT_PRIVILEGE) && matches!(probe, Probe::Permitted(_)) => None,
        Err(error) => {
            guarded.then(|| ctx.txn.release_internal_savepoint());
            return Err(error);
        }
    };
    if guarded {
        ctx.txn.undo_internal_savepoint().await?;
    }
    ctx.txn.return_borrowed();
    Ok(answer)
}

async fn key_extremes(ctx: &mut StatementCtx<'_>, oid: Oid) -> Result<Option<(i64, i64)>> {
    let Some(table) = ctx.names.catalog.table(oid).cloned() else { return Ok(None) };
    let (Some(distribution), true) = (table.distribution(), can_read(ctx, &table).await?) else { return Ok(None) };
    let sql =
        format!("SELECT pg_catalog.min({0}), pg_catalog.max({0}) FROM {1}", table.key_sql("")[0], table.sql_name());
    for shard in distribution.shards.iter() {
        ctx.txn.borrow_connection(shard).await?;
    }
    let replies = ctx.txn.run_on(&distribution.shards, &sql).await?;
    let rows = || replies.iter().flatten().flat_map(|reply| &reply.rows);
    let values = || rows().flat_map(|row| [0, 1].map(|column| row.text(column)?.parse::<i64>().ok())).flatten();
    Ok(values().min().zip(values().max()))
}

async fn try_answer(ctx: &mut StatementCtx<'_>, probe: &Probe, arguments: &Arguments) -> Result<Answer> {
    match probe {
        Probe::Columns(sql, types) => Ok(Answer {
            columns: describe_text(ctx, sql, types).await?.columns.unwrap_or_default(),
            ..Answer::default()
        }),
        Probe::Collations(sql, types) => {
            let columns = describe_text(ctx, sql, types).await?.columns.unwrap_or_default();
            let names: Vec<String> = (0..columns.len()).map(|index| format!("c{index}")).collect();
            let collation =
                |(column, name): (&crate::wire::Column, &String)| match ctx.names.catalog.type_of(column.type_oid) {
                    Some(kind) if kind.collatable => {
                        format!("nullif(pg_catalog.pg_collation_for({name}), '\"default\"')")
                    }
                    _ => "NULL".into(),
                };
            let wanted: Vec<String> = columns.iter().zip(&names).map(collation).collect();
            let sql = format!(
                "SELECT {} FROM (SELECT) one LEFT JOIN (SELECT * FROM ({sql}) part LIMIT 0) part ({}) ON true",
                wanted.join(", "),
                names.join(", ")
            );
            let rows = ask_any(ctx, &sql, types, arguments, &Formats::Text).await?;
            let collations = (0..columns.len()).map(|index| Some(rows.first()?.text(index)?.into())).collect();
            Ok(Answer { columns, collations, ..Answer::default() })
        }
        Probe::Permitted(sql) => {
            let none = &Arguments::default();
            ask_any(ctx, &format!("EXPLAIN {sql}"), &[], none, &Formats::Text).await.map(|_| Answer::default())
        }
        Probe::Extremes(oid) => Ok(Answer { extremes: key_extremes(ctx, *oid).await?, ..Answer::default() }),
        Probe::Estimate(sql, types) => {
            let rows = ask_any(ctx, &format!("EXPLAIN (FORMAT json) {sql}"), types, arguments, &Formats::Text).await?;
            let plan: serde_json::Value =
                serde_json::from_slice(rows.first().and_then(|row| row.value(0)).unwrap_or_default())
                    .unwrap_or_default();
            Ok(Answer { rows: plan[0]["Plan"]["Plan Rows"].as_f64().unwrap_or(1000.0), ..Answer::default() })
        }
    }
}
