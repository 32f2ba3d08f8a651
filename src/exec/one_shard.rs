//! Runs [`Plan::Relay`](crate::plan::Plan::Relay) and [`Plan::PointRead`](crate::plan::Plan::PointRead): the plans of a
//! statement whose rows are all on one shard.

use std::sync::Arc;

use super::batch::read_in_batch;
use super::effects::{after_root, before_root, expect_step};
use super::execution::Execution;
use super::outcome::Outcome;
use super::relay::{Relayed, pass_answer, queue_relayed, relay};
use super::sink::Sink;
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Delivery, PointRead, Route, Work};
use crate::sql::ShardSql;
use crate::sql::command::Isolation;
use crate::statement::{
    BatchableRead, Request, Statement, StatementCtx, StatementSource, cached_statement, describe_statement,
    resolve_statement,
};
use crate::txn::{await_decided, share_clock};
use crate::wire::{Describe, Formats, Oid, Tag};

pub async fn run_relay(
    ctx: &mut StatementCtx<'_>,
    shard: ShardId,
    query: &Execution<'_>,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let (route, request) = (query.route, query.request);
    ctx.reach.served_by = shard;
    before_root(ctx, shard, query).await?;
    // The other copies of a reference table cascade to their shards' rows, whose triggers may read the clock.
    let uses_other_clocks = !ctx.txn.has_own_clock(shard) || route.effects.after_write.copies_reference;
    let needs_clock = route.effects.clock.is_read && uses_other_clocks;
    let is_direct = matches!(sink.delivery(), Delivery::Client { .. });
    let source = query.relayed_as.unwrap_or(query.source);
    let (mut relayed, mut resolved) = (Relayed::of(source), None);
    if needs_clock || !is_direct || *request.formats != Formats::Text {
        let statement = Box::pin(resolve_statement(ctx, source)).await?;
        if needs_clock || is_direct {
            relayed.description = Some(Box::pin(describe_statement(ctx, &statement)).await?);
        }
        resolved = Some(statement);
    }
    let mut resolved = resolved.as_ref();
    if let Some(original) = resolved.filter(|_| needs_clock) {
        Box::pin(share_clock(ctx.txn)).await?;
        let clocked = original.with_shared_clock();
        (relayed.sql, resolved) = (Some(&clocked.sql), Some(clocked));
    }
    if route.effects.after_write.frees_children && route.delegated.is_none() {
        expect_step(ctx, &ShardSet::one(shard), Work::Store, route)?;
    }
    let outcome = match resolved.filter(|_| !is_direct) {
        Some(statement) => sink.relay(ctx, shard, statement, request).await?,
        None => relay(ctx, shard, relayed, request).await?,
    };
    after_root(ctx, query).await.map(|()| outcome)
}

/// Relays a write of one row, without waiting for a two-phase commit that has stalled. If the write changes its row, that
/// commit does not hold the row, so the result is the same after it. Otherwise the write is undone, and runs again after the wait.
pub async fn run_point_write(
    ctx: &mut StatementCtx<'_>,
    shard: ShardId,
    query: &mut Execution<'_>,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let may_pass =
        ctx.txn.isolation() <= Isolation::ReadCommitted && sink.delivery() == Delivery::Client { is_paged: false };
    if may_pass && !await_decided(ctx.txn, shard).await? {
        let sent = ctx.out.sent();
        ctx.txn.open_implicit();
        ctx.txn.savepoint(String::new())?;
        ctx.txn.validity.passes_stalled_commits = true;
        let outcome = run_relay(ctx, shard, query, sink).await;
        ctx.txn.validity.passes_stalled_commits = false;
        let may_be_stale = match &outcome {
            Ok(outcome) => matches!(outcome, Outcome::Done(tag) if tag.count() == 0),
            Err(error) => error.is_in("22") || error.is_in("23"),
        };
        if !may_be_stale {
            ctx.txn.release_internal_savepoint();
            return outcome;
        }
        ctx.txn.undo_internal_savepoint().await?;
        if !ctx.out.rewind(sent) {
            query.request.describe = Describe::No;
        }
    }
    run_relay(ctx, shard, query, sink).await
}

/// Runs the read as a prepared statement. `None` means that the client's own text must be relayed instead, because only
/// that gives the right error for a mistake or a changed table.
pub async fn run_point_read(
    ctx: &mut StatementCtx<'_>,
    shard: ShardId,
    read: &PointRead,
    query: &Execution<'_>,
) -> Result<Option<Tag>> {
    let (route, request) = (query.route, query.request);
    ctx.reach.served_by = shard;
    let tokens = match query.source {
        StatementSource::Statement(statement) => return read_row(ctx, shard, route, statement, request).await,
        StatementSource::Text(tokens) => tokens,
    };
    let Some((text, types, arguments)) = read.parameterize(tokens) else { return Ok(None) };
    let (statement, sent) = (cached_statement(ctx, &text, &types), ctx.out.sent());
    match read_row(ctx, shard, route, &statement, Request { arguments: &arguments, ..request }).await {
        Err(error) if ctx.out.sent() == sent && ["0A", "22", "42"].iter().any(|class| error.is_in(class)) => {
            ctx.txn.drain().await.map(|()| None)
        }
        other => other,
    }
}

async fn read_row(
    ctx: &mut StatementCtx<'_>,
    shard: ShardId,
    route: &Route,
    statement: &Arc<Statement>,
    request: Request<'_>,
) -> Result<Option<Tag>> {
    let mut relayed = Relayed::of(StatementSource::Statement(statement));
    if *request.formats != Formats::Text {
        let resolved = Box::pin(resolve_statement(ctx, StatementSource::Statement(statement))).await?;
        relayed.description = Some(Box::pin(describe_statement(ctx, &resolved)).await?);
    }
    let may_share = route.is_batchable && statement.name_context == ctx.names.id;
    let fetched = if may_share { read_in_batch(ctx, statement, &ShardSet::one(shard), request).await? } else { None };
    if fetched.is_none() {
        ctx.txn.join(shard).await?;
        queue_relayed(ctx, shard, &relayed, request, "")?;
        ctx.txn.connection(shard)?.sync();
    }
    pass_answer(ctx, shard, &relayed, request, fetched).await
}

impl BatchableRead for Statement {
    fn sql(&self) -> (&ShardSql, &[Oid]) {
        (&self.sql, self.parameter_types())
    }

    /// All point reads are equally quick, so they can share batches.
    fn class(&self) -> usize {
        0
    }
}
