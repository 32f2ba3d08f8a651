//! Runs some work again and again under one snapshot, until no stub misses an answer.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::BoxFuture;

use super::answers::{Asked, StubAnswers, forget_answers, take_questions};
use super::evaluate::{Evaluator, RunRouted, evaluate, is_fatal};
use super::expected::Expectations;
use super::own_writes::check_own_writes;
use super::rehearsal::Rehearsal;
use crate::error::{Result, Retry, SqlError, SqlState};
use crate::exec::effects::has_questions;
use crate::exec::fan_out::restarts::Restarts;
use crate::exec::fan_out::snapshot::{release_shared_snapshot, take_shared_snapshot};
use crate::exec::outcome::Outcome;
use crate::placement::ShardSet;
use crate::sql::command::Isolation;
use crate::statement::{Statement, StatementCtx, has_lossy_output};
use crate::txn::{StatementSnapshot, TxnBlock};

const MOST_ROUNDS: usize = 200;

/// Work whose stubs need answers. It is undone by a rollback.
pub trait Replayable: Send {
    fn run<'a>(&'a mut self, ctx: &'a mut StatementCtx<'_>) -> BoxFuture<'a, Result<Outcome>>;
}

pub struct Replay<'a> {
    pub expected: &'a Expectations,
    pub evaluator: Evaluator<'a>,
    /// With stubs in the place of its calls.
    pub statement: &'a Statement,
    pub only_reads: bool,
    /// A rollback undoes all that the work does, apart from drawing from sequences.
    pub may_repeat: bool,
    pub rehearsal: Option<Rehearsal>,
}

impl Replayable for (&Rehearsal, RunRouted) {
    fn run<'a>(&'a mut self, ctx: &'a mut StatementCtx<'_>) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(self.0.run(ctx, self.1))
    }
}

impl Replay<'_> {
    pub async fn run(&self, ctx: &mut StatementCtx<'_>, work: &mut dyn Replayable) -> Result<Outcome> {
        check_output_settings(ctx)?;
        let (block, is_lone) = (ctx.txn.block, ctx.txn.block == TxnBlock::None);
        let shards = ctx.txn.cluster.shard_ids().filter(|&shard| ctx.txn.cluster.shard(shard).lease.is_up()).collect();
        if is_lone && self.only_reads && ctx.txn.isolation() < Isolation::RepeatableRead {
            ctx.txn.hold_snapshots(ShardSet::clone(&shards)).await?;
        }
        let nested = &mut ctx.nested()?;
        nested.call.start(false, nested.txn.settings.current.get("statement_timeout"));
        // No part of the work may take itself for the whole transaction, and commit.
        nested.txn.block = TxnBlock::Explicit;
        let outcome = self.run_in_snapshot(nested, &shards, work).await;
        nested.txn.block = if is_lone { TxnBlock::Implicit } else { block };
        outcome.and_then(
            |outcome| if is_lone { Ok(outcome) } else { forget_answers(nested.txn, &shards).map(|()| outcome) },
        )
    }

    async fn run_in_snapshot(
        &self,
        ctx: &mut StatementCtx<'_>,
        shards: &ShardSet,
        work: &mut dyn Replayable,
    ) -> Result<Outcome> {
        ctx.txn.join_all(shards).await?;
        if ctx.txn.isolation() > Isolation::ReadCommitted || ctx.call.snapshot.is_some() {
            return self.run_with(ctx, shards, &mut StubAnswers::default(), work).await;
        }
        let mut restarts = Restarts::default();
        loop {
            let outcome = if restarts.count == 1 {
                self.run_and_confirm(ctx, shards, work).await
            } else {
                let snapshot = take_shared_snapshot(ctx.txn, restarts).await?;
                self.run_under(ctx, shards, (&mut StubAnswers::default(), snapshot), work).await
            };
            if self.only_reads || !self.may_repeat || !restarts.allow_after(&outcome) {
                return outcome;
            }
        }
    }

    async fn run_under(
        &self,
        ctx: &mut StatementCtx<'_>,
        shards: &ShardSet,
        (answers, snapshot): (&mut StubAnswers, StatementSnapshot),
        work: &mut dyn Replayable,
    ) -> Result<Outcome> {
        ctx.call.snapshot = Some(snapshot);
        let outcome = self.run_with(ctx, shards, answers, work).await;
        let released = release_snapshot(ctx);
        outcome.and_then(|outcome| released.map(|()| outcome))
    }

    /// For a write that cannot lock its rows under an earlier snapshot, on shards that keep committing. It runs with a
    /// snapshot of its own, and stands if the answers are the same afterwards as before.
    async fn run_and_confirm(
        &self,
        ctx: &mut StatementCtx<'_>,
        shards: &ShardSet,
        work: &mut dyn Replayable,
    ) -> Result<Outcome> {
        let (mut before, mut after) = (StubAnswers::default(), StubAnswers::default());
        ctx.txn.savepoint(String::new())?;
        let outer = ctx.out.start_capture(ctx.txn.cluster.config().limits.gather_size);
        let confirming = async {
            let snapshot = take_shared_snapshot(ctx.txn, Restarts::default()).await?;
            let snapshot = StatementSnapshot { allows_newer: true, ..snapshot };
            let outcome = self.run_under(ctx, shards, (&mut before, snapshot), work).await?;
            ctx.call.snapshot = Some(take_shared_snapshot(ctx.txn, Restarts::default()).await?);
            let answered = self.answer(ctx, &mut after, &before.asked()).await;
            answered.and(release_snapshot(ctx))?;
            if after.agree_with(&before) { Ok(outcome) } else { Err(Retry::SnapshotOvertaken.into()) }
        };
        let outcome: Result<Outcome> = confirming.await;
        ctx.out.end_tentative_capture(outer, !outcome.as_ref().is_err_and(|error| error.retry().is_some()));
        match outcome {
            Ok(_) => ctx.txn.release_internal_savepoint(),
            Err(_) => ctx.txn.undo_internal_savepoint().await?,
        }
        outcome
    }

    async fn run_with(
        &self,
        ctx: &mut StatementCtx<'_>,
        shards: &ShardSet,
        answers: &mut StubAnswers,
        work: &mut dyn Replayable,
    ) -> Result<Outcome> {
        let (mut likely, catalog) = (BTreeSet::new(), ctx.names.catalog.id);
        for (id, each) in &self.expected.by_id {
            match each.question.operands {
                0 if each.is_likely => drop(likely.insert((id.clone(), String::new()))),
                1.. if each.may_presume => answers.presume_true(id),
                _ => {}
            }
        }
        self.answer(ctx, answers, &likely).await?;
        if let Some(rehearsal) = &self.rehearsal {
            let outer = ctx.out.start_capture(ctx.txn.cluster.config().limits.gather_size);
            let rehearsing = &mut (rehearsal, self.evaluator.run_routed);
            let outcome = self.run_rounds(ctx, shards, (answers, catalog), rehearsing).await;
            ctx.out.end_tentative_capture(outer, false);
            outcome.err().filter(is_fatal).map_or(Ok(()), Err)?;
        }
        ctx.call.kept_rows = Some(Default::default());
        let outcome = self.run_rounds(ctx, shards, (answers, catalog), work).await;
        if !self.only_reads && !outcome.as_ref().is_err_and(is_fatal) {
            check_own_writes(ctx.names.resolver(), self.statement.tokens(), (self.expected, answers), &outcome)?;
        }
        outcome
    }

    /// `catalog` is the id of the one that was current before the snapshot was taken.
    async fn run_rounds(
        &self,
        ctx: &mut StatementCtx<'_>,
        shards: &ShardSet,
        (answers, catalog): (&mut StubAnswers, u64),
        work: &mut dyn Replayable,
    ) -> Result<Outcome> {
        for _ in 0..MOST_ROUNDS {
            // After a move, the answers may have looked for rows where the snapshot does not show them.
            ctx.refresh().await?;
            if ctx.names.catalog.id != catalog || !ctx.has_current_catalog() {
                return Err(Retry::MapChanged.into());
            }
            let (outcome, asked) = self.run_once(ctx, shards, answers, work).await;
            if asked.is_empty() || outcome.as_ref().is_err_and(is_fatal) {
                return outcome.map_err(|error| answers.explain(error));
            }
            self.answer(ctx, answers, &asked).await?;
            if outcome.is_err_and(|error| error.is_in("23")) {
                let calls = self.expected.by_id.iter().filter(|(_, it)| it.site.is_none() && it.question.operands > 0);
                calls.for_each(|(id, _)| answers.presume_alike(id));
            }
        }
        let message = format!(
            "code that reads other shards has got new arguments in each of {MOST_ROUNDS} runs of the statement"
        );
        Err(SqlError::new(SqlState::STATEMENT_TOO_COMPLEX, message)
            .hint("Give it no volatile argument, or split the statement."))
    }

    async fn answer(
        &self,
        ctx: &mut StatementCtx<'_>,
        answers: &mut StubAnswers,
        asked: &BTreeSet<Asked>,
    ) -> Result<()> {
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        for each @ (id, key) in asked {
            // Anyone can raise a notice, so an unknown question ends the statement, and is not run.
            let expected =
                self.expected.by_id.get(id).filter(|_| !answers.has(each)).ok_or_else(unexpected_question)?;
            keys.entry(&expected.question.id).or_default().push(key.as_str());
        }
        answers.check_room(asked.len())?;
        let nested = &mut ctx.nested()?;
        (nested.call.has_answers, nested.call.kept_rows) = (false, None);
        for (id, keys) in keys {
            let outcomes = Box::pin(evaluate(nested, &self.expected.by_id[id], &keys, self.evaluator)).await?;
            keys.into_iter()
                .zip(outcomes)
                .try_for_each(|(key, outcome)| answers.add((id.clone(), key.into()), outcome))?;
        }
        Ok(())
    }

    /// Also returns what the stubs have asked. If that is anything, the run has been undone.
    async fn run_once(
        &self,
        ctx: &mut StatementCtx<'_>,
        shards: &ShardSet,
        answers: &StubAnswers,
        work: &mut dyn Replayable,
    ) -> (Result<Outcome>, BTreeSet<Asked>) {
        if let Err(error) = ctx.txn.savepoint(String::new()) {
            return (Err(error), BTreeSet::new());
        }
        // Rows can be streamed only if the run is sure to be the last.
        let (depth, may_ask) = (ctx.txn.depth(), self.may_repeat && !self.expected.are_met(|id| answers.has_value(id)));
        let outer = may_ask.then(|| ctx.out.start_capture(ctx.txn.cluster.config().limits.gather_size));
        let running = async {
            answers.supply(ctx.txn, shards, &ctx.names.role, may_ask).await?;
            let nested = &mut ctx.nested()?;
            nested.call.has_answers = true;
            work.run(nested).await
        };
        let outcome = running.await.map_err(|error| ctx.txn.activity.explain(error));
        let is_undone = outcome.is_err() || has_questions(ctx.txn);
        ctx.txn.release_to(depth);
        let undone = if is_undone { ctx.txn.undo_internal_savepoint().await } else { Ok(()) };
        ctx.txn.release_to(depth - 1);
        let asked = take_questions(ctx.txn, shards);
        if let Some(outer) = outer {
            let is_void = !asked.is_empty() || outcome.as_ref().is_err_and(|error| error.retry().is_some());
            ctx.out.end_tentative_capture(outer, !is_void);
        }
        match undone {
            Ok(()) => (outcome, asked),
            Err(error) => (Err(error), BTreeSet::new()),
        }
    }
}

fn release_snapshot(ctx: &mut StatementCtx<'_>) -> Result<()> {
    ctx.call.snapshot.take().map_or(Ok(()), |snapshot| release_shared_snapshot(ctx.txn, snapshot))
}

fn unexpected_question() -> SqlError {
    SqlError::refusal(
        "the statement has reached a policy, check or function that needs other shards, in a way that pgweave cannot follow",
        "Name the table in the statement itself.",
    )
}

/// Operands and answers travel as text, which under some settings does not read back as the same value.
fn check_output_settings(ctx: &StatementCtx<'_>) -> Result<()> {
    match has_lossy_output(ctx.txn) {
        true => Err(SqlError::refusal(
            "code that reads other shards cannot run under this DateStyle, IntervalStyle or extra_float_digits",
            "Use DateStyle ISO, another IntervalStyle than sql_standard, and extra_float_digits of 1 or more.",
        )),
        false => Ok(()),
    }
}
