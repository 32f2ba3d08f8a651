//! A `COPY FROM` whose checks, defaults or condition need other shards. The proxy holds all of its data, to send it again.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::calls::{stub_edits, with_edits};
use super::evaluate::Evaluator;
use super::expected::expectations;
use super::rehearsal::Rehearsal;
use super::rounds::{Replay, Replayable};
use crate::bind::{StatementEffects, remote_calls};
use crate::catalog::{Question, Table};
use crate::error::{Result, Retry, SqlError};
use crate::exec::copy::from::{CopyStart, copy_data, copy_done, copy_in};
use crate::exec::dispatch::run_routed_boxed;
use crate::exec::outcome::Outcome;
use crate::sql::command::{Command, Copy, CopySubject};
use crate::sql::parse;
use crate::statement::{Request, Statement, StatementCtx, describe_statement, statement_for};
use crate::wire::{Arguments, Tag};

const SENT_AT_ONCE: usize = 64 << 10;

struct ReplayedCopy<'a> {
    statement: &'a Arc<Statement>,
    data: &'a [u8],
}

impl Replayable for ReplayedCopy<'_> {
    fn run<'a>(&'a mut self, ctx: &'a mut StatementCtx<'_>) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let (sent, none) = (ctx.out.sent(), Arguments::default());
            let mut copy = match copy_in(ctx, self.statement, copy_of(self.statement)?, Request::new(&none)).await? {
                CopyStart::AwaitsData(copy) => copy,
                CopyStart::Done(tag) => return Ok(Outcome::Done(tag)),
            };
            // The client has already been asked for the data.
            ctx.out.rewind(sent);
            for piece in self.data.chunks(SENT_AT_ONCE) {
                copy_data(ctx, &mut copy, piece).await?;
            }
            copy_done(ctx, *copy).await.map(Outcome::Done)
        })
    }
}

fn copy_of(statement: &Statement) -> Result<&Copy> {
    if let Command::Copy(copy) = &statement.command { Ok(copy) } else { Err(SqlError::internal("not a COPY")) }
}

pub async fn replay_copy(ctx: &mut StatementCtx<'_>, original: &Arc<Statement>, data: &[u8]) -> Result<Tag> {
    loop {
        match try_copy(ctx, original, data).await {
            Err(error) if error.retry() == Some(Retry::MapChanged) => ctx.txn.activity.check()?,
            outcome => return outcome,
        }
    }
}

async fn try_copy(ctx: &mut StatementCtx<'_>, original: &Arc<Statement>, data: &[u8]) -> Result<Tag> {
    ctx.refresh().await?;
    let CopySubject::Table { name, columns } = &copy_of(original)?.subject else {
        return Err(SqlError::internal("a COPY FROM has no table"));
    };
    let table = ctx.names.resolver().table(name).cloned();
    let (statement, calls) = match &table {
        Some(table) => with_stubbed_condition(ctx, original, table).await?,
        None => (original.clone(), Vec::new()),
    };
    let effects =
        StatementEffects { tables: table.iter().map(|it| it.oid).collect(), writes: true, ..Default::default() };
    let expected = expectations(ctx, &statement, &effects, false, calls).await?;
    let evaluator = Evaluator { types: &[], arguments: &Arguments::default(), run_routed: run_routed_boxed };
    let copy = (&*statement, copy_of(&statement)?);
    let rehearsal = table.and_then(|table| Rehearsal::of_copy(ctx, copy, (&table, columns), data, &expected));
    let replay = Replay {
        expected: &expected,
        evaluator,
        statement: &statement,
        only_reads: false,
        may_repeat: true,
        rehearsal,
    };
    replay.run(ctx, &mut ReplayedCopy { statement: &statement, data }).await?.into_tag()
}

async fn with_stubbed_condition(
    ctx: &mut StatementCtx<'_>,
    original: &Arc<Statement>,
    table: &Table,
) -> Result<(Arc<Statement>, Vec<Question>)> {
    let Some(span) = copy_of(original)?.filter else { return Ok((original.clone(), Vec::new())) };
    let text = format!("SELECT FROM {} WHERE {}", table.sql_name(), original.tokens().source(span));
    let select = statement_for(ctx, &text, &[]).await?;
    describe_statement(ctx, &select).await.map_err(|error| error.without(b'P'))?;
    let (tokens, query) = (select.tokens(), parse(select.tokens()));
    // A condition that stays as it is gets refused later.
    let Some((query, filter)) = query.as_ref().ok().and_then(|query| Some((query, query.body.filter()?))) else {
        return Ok((original.clone(), Vec::new()));
    };
    let mut calls = remote_calls(ctx.names.resolver(), tokens, query, table.distribution().is_some());
    calls.retain(|each| each.is_repeatable(&ctx.names.catalog));
    let (edits, questions) = stub_edits(ctx, tokens, &calls, &[], false).await?;
    let text = original.tokens().edited(&[(span, with_edits(tokens, filter.span, &edits))]);
    Ok((statement_for(ctx, &text, &[]).await?, questions))
}
