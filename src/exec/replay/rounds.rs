//! Runs some work again and again under one snapshot, until no stub misses an answer.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::BoxFuture;

use super::answers::{Answers, Asked, forget_answers, take_questions};
use super::evaluate::{Evaluator, evaluate, is_fatal};
use super::expected::Expectations;
use crate::catalog::CodeEffects;
use crate::error::{Result, Retry, SqlError, SqlState};
use crate::exec::effects::has_questions;
use crate::exec::fan_out::snapshot::{release_shared_snapshot, take_shared_snapshot};
use crate::exec::outcome::Outcome;
use crate::placement::ShardSet;
use crate::sql::command::Isolation;
use crate::statement::{StatementCtx, has_lossy_output};
use crate::txn::TxnBlock;

const MOST_ROUNDS: usize = 200;
/// Each restart is caused by another transaction's commit.
const MOST_RESTARTS: usize = 100;

/// Work whose stubs need answers. It is undone by a rollback.
pub trait Replayable: Send {
    fn run<'a>(&'a mut self, ctx: &'a mut StatementCtx<'_>) -> BoxFuture<'a, Result<Outcome>>;
}

pub struct Replay<'a> {
    pub expected: &'a Expectations,
    pub evaluator: Evaluator<'a>,
    /// The text of the work, for the tables that it writes.
    pub text: &'a str,
    pub only_reads: bool,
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
            return self.run_rounds(ctx, shards, work).await;
        }
        let mut restarts = 0;
        loop {
            ctx.call.snapshot = Some(take_shared_snapshot(ctx.txn, restarts).await?);
            let outcome = self.run_rounds(ctx, shards, work).await;
            let released =
                ctx.call.snapshot.take().map_or(Ok(()), |snapshot| release_shared_snapshot(ctx.txn, snapshot));
            let retry = outcome.as_ref().err().and_then(SqlError::retry);
            if self.only_reads
                || restarts == MOST_RESTARTS
                || !matches!(retry, Some(Retry::RowMoved | Retry::SnapshotOvertaken))
            {
                return outcome.and_then(|outcome| released.map(|()| outcome));
            }
            restarts += 1;
        }
    }

    async fn run_rounds(
        &self,
        ctx: &mut StatementCtx<'_>,
        shards: &ShardSet,
        work: &mut dyn Replayable,
    ) -> Result<Outcome> {
        let (mut answers, catalog) = (Answers::default(), ctx.names.catalog.clone());
        let all = || self.expected.by_id.iter();
        all()
            .filter(|(_, each)| each.may_presume && each.question.operands > 0)
            .for_each(|(id, _)| answers.presume_true(id));
        let likely = all().filter(|(_, each)| each.is_likely && each.question.operands == 0);
        let (mut asked, mut has_failed) =
            (BTreeSet::from_iter(likely.map(|(id, _)| (id.clone(), String::new()))), false);
        ctx.call.kept_rows = Some(Default::default());
        for _ in 0..MOST_ROUNDS {
            self.answer(ctx, &mut answers, &asked).await?;
            // After a move, the answers may have looked for rows where the snapshot does not show them.
            ctx.refresh().await?;
            if ctx.names.catalog.id != catalog.id || !ctx.has_current_catalog() {
                return Err(Retry::MapChanged.into());
            }
            for (id, _) in all().filter(|(_, each)| has_failed && each.site.is_none() && each.question.operands > 0) {
                answers.presume_alike(id);
            }
            let outcome;
            (outcome, asked) = self.run_once(ctx, shards, &answers, work).await;
            match outcome {
                Err(error) if is_fatal(&error) => return Err(error),
                outcome if asked.is_empty() => {
                    self.check_own_writes(ctx, &answers, &outcome)?;
                    return outcome.map_err(|error| answers.explain(error));
                }
                outcome => has_failed = outcome.is_err_and(|error| error.is_in("23")),
            }
            ctx.txn.activity.check()?;
        }
        let message = format!(
            "code that reads other shards has got new arguments in each of {MOST_ROUNDS} runs of the statement"
        );
        Err(SqlError::new(SqlState::STATEMENT_TOO_COMPLEX, message)
            .hint("Give it no volatile argument, or split the statement."))
    }

    async fn answer(&self, ctx: &mut StatementCtx<'_>, answers: &mut Answers, asked: &BTreeSet<Asked>) -> Result<()> {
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
        answers: &Answers,
        work: &mut dyn Replayable,
    ) -> (Result<Outcome>, BTreeSet<Asked>) {
        if let Err(error) = ctx.txn.savepoint(String::new()) {
            return (Err(error), BTreeSet::new());
        }
        // Rows can be streamed only if the run is sure to be the last.
        let (depth, may_ask) = (ctx.txn.depth(), !self.expected.are_met(|id| answers.has_value(id)));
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
        let undone =
            if is_undone { ctx.txn.undo_internal_savepoint().await } else { Ok(ctx.txn.release_internal_savepoint()) };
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

    /// A `VOLATILE` function sees the rows that its statement has written so far, and an answer does not.
    fn check_own_writes(&self, ctx: &StatementCtx<'_>, answers: &Answers, outcome: &Result<Outcome>) -> Result<()> {
        let (catalog, mut written) = (&ctx.names.catalog, None::<CodeEffects>);
        let has_many_rows = matches!(outcome, Ok(Outcome::Done(tag)) if tag.count() > 1)
            || matches!(outcome, Ok(Outcome::Suspended(_)));
        for (id, each) in self.expected.by_id.iter().filter(|_| !self.only_reads) {
            if answers.count(id) < if has_many_rows { 1 } else { 2 } {
                continue;
            }
            let called = catalog.effects_of_volatile_calls(&each.question.query);
            let written = &written.get_or_insert_with(|| catalog.effects_of_text(self.text)).writes;
            if let Some(table) = called.reads.intersection(written).find_map(|&oid| catalog.table(oid)) {
                return Err(SqlError::refusal(
                    format!(
                        "a VOLATILE function would read the rows that this statement writes to \"{}\" on other shards",
                        table.name
                    ),
                    "Declare the function STABLE, or write one row at a time.",
                ));
            }
        }
        Ok(())
    }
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
