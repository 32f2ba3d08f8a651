//! `EXPLAIN`: pgweave's plan, and below it the shards' plans for their part.

mod report;
mod steps;

use std::sync::Arc;
use std::time::Instant;

use self::report::Report;
use crate::error::{Result, SqlError};
use crate::exec::relay::Relayed;
use crate::exec::{Describe, Executor, Output, Progress, Request, Statement, Subject};
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Route, Work, reasons_to_spread, with_shared_clock};
use crate::sql::command::Command;
use crate::sql::tree::Span;
use crate::wire::{Arguments, Formats, Oid, Tag, put};

/// Under `ANALYZE`. Otherwise one stands for all.
const MOST_PLANS: usize = 8;

/// What is asked, and about what.
struct Question<'a> {
    /// `EXPLAIN` and its options.
    prefix: &'a str,
    analyze: bool,
    format: &'a str,
    arguments: &'a Arguments,
}

impl Executor {
    pub async fn explain(
        &mut self,
        outer: &Arc<Statement>,
        inner: Span,
        analyze: bool,
        format: &str,
        request: Request<'_>,
    ) -> Result<Progress> {
        let description = self.describe(outer).await?;
        let (mut statement, mut arguments) =
            (self.inner_statement(outer, inner, outer.parameter_types()).await?, request.arguments.clone());
        if let Command::Execute { name, arguments: spans } = statement.command.clone() {
            (statement, arguments) = self.arguments_of(&statement, &name, &spans, request.arguments).await?;
        }
        let subject = Subject::Statement(&statement);
        let route =
            if statement.command == Command::Query { Some(self.route(subject, &arguments).await?) } else { None };
        let Some(route) = route.filter(|route| route.into.is_none() && !route.conduct.places && !route.conduct.ddl)
        else {
            return Err(SqlError::refusal("only a query or a write can be explained", "Explain the query inside it."));
        };
        self.describe(&statement).await?;
        let question = Question {
            prefix: outer.tokens().source(Span::new(0, inner.start)),
            analyze,
            format,
            arguments: &arguments,
        };
        if !["text", "json"].contains(&format) {
            return self.explain_as_it_is(&statement, &route, &question, request).await;
        }
        analyze.then(|| self.txn.start_meters());
        let report = self.report(&statement, &route, &question).await;
        self.forget_narrowing();
        let meters = self.txn.stop_meters();
        let (report, catalog) = (Report { meters, ..report? }, &self.scope.catalog);
        let lines = if format == "text" { report.lines(catalog) } else { vec![report.json(catalog)] };
        self.out.describe(request.describe, description.columns.as_deref(), request.formats);
        lines.iter().for_each(|line| put::row(&mut self.out.buffer, [Some(line.as_bytes())].into_iter()));
        Ok(Progress::Done(Tag::Word("EXPLAIN")))
    }

    async fn explain_as_it_is(
        &mut self,
        statement: &Arc<Statement>,
        route: &Route,
        question: &Question<'_>,
        request: Request<'_>,
    ) -> Result<Progress> {
        let (subject, arguments) = (Subject::Statement(statement), question.arguments);
        let Some(shard) = self.sole_shard(route, self.inputs(subject, arguments))? else {
            return Err(SqlError::refusal(
                "a plan across shards can be shown as text or JSON only",
                "Choose one of those.",
            ));
        };
        if self.needs_clock_for_defaults(statement, route, shard, question) {
            let reason =
                "a write whose defaults read the clock can be analyzed as text or JSON only, in this transaction";
            return Err(SqlError::refusal(reason, "Choose one of those."));
        }
        self.enter(route, shard, subject, arguments).await?;
        let sql = self.explain_sql(statement, route, shard, question).await?;
        let whole = self.statement(&sql, statement.parameter_types()).await?;
        let progress =
            self.relay(shard, Relayed::of(Subject::Statement(&whole)), Request { arguments, ..request }).await?;
        self.leave(route, shard, subject, arguments).await.map(|()| progress)
    }

    /// The statement's own text would give its defaults the shard's time, and not the transaction's.
    fn needs_clock_for_defaults(
        &self,
        statement: &Statement,
        route: &Route,
        shard: ShardId,
        question: &Question,
    ) -> bool {
        let tokens = statement.tokens();
        let inserts = || (0..tokens.list.len()).any(|at| tokens.is(at, "insert"));
        question.analyze
            && !self.has_own_clock(shard)
            && (route.has_clock_default || route.conduct.clock_defaults && inserts())
    }

    /// For the one shard that has all of the statement's rows.
    async fn explain_sql(
        &mut self,
        statement: &Statement,
        route: &Route,
        shard: ShardId,
        question: &Question<'_>,
    ) -> Result<String> {
        let sql = format!("{} {}", question.prefix, statement.sql.text);
        if !question.analyze || !route.conduct.uses_clock || self.has_own_clock(shard) {
            return Ok(sql);
        }
        self.share_clock().await.map(|()| with_shared_clock(&sql))
    }

    async fn report(&mut self, statement: &Arc<Statement>, route: &Route, question: &Question<'_>) -> Result<Report> {
        let (subject, arguments, mut report) = (Subject::Statement(statement), question.arguments, Report::default());
        if let Some(shard) = self.sole_shard(route, self.inputs(subject, arguments))?
            && !self.needs_clock_for_defaults(statement, route, shard, question)
        {
            report.steps.push(format!("Relay to {}", self.describe_place(&ShardSet::one(shard))));
            self.enter(route, shard, subject, arguments).await?;
            let sql = self.explain_sql(statement, route, shard, question).await?;
            report.plans.push(self.shard_plan(shard, &sql, statement.parameter_types(), arguments).await?);
            return self.leave(route, shard, subject, arguments).await.map(|()| report);
        }
        if let Some(cover) = self.usable_cover(route) {
            let covered = self.statement(&cover.rewrite(statement.tokens()), statement.parameter_types()).await?;
            let (route, since) = (self.route(Subject::Statement(&covered), arguments).await?, self.txn.meter_clock());
            let mut report = Box::pin(self.report(&covered, &route, question)).await?;
            let (requests, rows) = self.txn.metered();
            self.txn.meter_index(cover.index.id, false, requests, rows, since);
            report.steps.insert(0, format!("Answer from global index {}", cover.index.twin.name));
            return Ok(report);
        }
        // Only the run itself is measured.
        self.txn.stop_meters();
        self.ask_about_ranges(subject, route, arguments).await?;
        self.find_rows(subject, route, arguments).await?;
        report
            .steps
            .extend(route.finders.iter().map(|finder| format!("Look up in global index {}", finder.index.twin.name)));
        let sole = self
            .sole_shard(route, self.inputs(subject, arguments))?
            .filter(|_| route.proves_itself || route.finders.is_empty());
        let (shards, sql, types) = match sole {
            Some(shard) => {
                report.steps.push(format!("Relay to {}", self.describe_place(&ShardSet::one(shard))));
                (ShardSet::one(shard), statement.sql.text.clone(), statement.parameter_types().to_vec())
            }
            None => {
                let planned = self.plan(statement, route, arguments).await?;
                report.steps.extend(self.plan_lines(&planned, arguments));
                report.reasons = reasons_to_spread(self.scope.names(), self.inputs(subject, arguments));
                let first = planned
                    .plan
                    .fragments()
                    .find(|fragment| fragment.work != Work::Compute)
                    .unwrap_or(&planned.plan.last.fragment);
                (self.fixed_shards(&planned, first, arguments), first.sql.text.clone(), first.sql.types.clone())
            }
        };
        self.forget_narrowing();
        // With ANALYZE, the shards would run their part a second time.
        let prefix =
            if question.analyze { format!("EXPLAIN (FORMAT {})", question.format) } else { question.prefix.into() };
        let shards = if shards.is_empty() { ShardSet::one(self.txn.side_shard()) } else { shards };
        for shard in Vec::from_iter(shards.iter().take(if question.analyze { MOST_PLANS } else { 1 })) {
            report.plans.push(self.shard_plan(shard, &format!("{prefix} {sql}"), &types, arguments).await?);
        }
        if question.analyze {
            let (started, out) = (Instant::now(), std::mem::replace(&mut self.out, Output::muted()));
            self.txn.start_meters();
            let request = Request { arguments, formats: &Formats::Text, describe: Describe::No, max_rows: 0 };
            let outcome = Box::pin(self.query(subject, request)).await;
            self.out = out;
            report.total = Some((if let Progress::Done(tag) = outcome? { tag.count() } else { 0 }, started.elapsed()));
        }
        Ok(report)
    }

    async fn shard_plan(
        &mut self,
        shard: ShardId,
        sql: &str,
        types: &[Oid],
        arguments: &Arguments,
    ) -> Result<(ShardId, Vec<String>)> {
        let rows = self.ask_on(shard, sql, types, arguments, &Formats::Text).await?;
        Ok((shard, rows.iter().filter_map(|row| Some(row.text(0)?.into())).collect()))
    }
}
