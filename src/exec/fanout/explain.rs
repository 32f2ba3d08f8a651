//! `EXPLAIN`: pgweave's plan, and below it one shard's plan for its part.

use std::sync::Arc;
use std::time::Instant;

use super::planning::Planned;
use super::rows::Sink;
use crate::error::{Result, SqlError};
use crate::exec::relay::Relayed;
use crate::exec::{Executor, Progress, Request, Statement, Subject};
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Count, Fragment, Target, Work};
use crate::sql::command::Command;
use crate::sql::tree::Span;
use crate::wire::{Arguments, Column, Formats, Row, Tag, put};

impl Executor {
    pub async fn explain(
        &mut self,
        outer: &Arc<Statement>,
        inner: Span,
        analyze: bool,
        text: bool,
        request: Request<'_>,
    ) -> Result<Progress> {
        self.describe(outer).await?;
        let (mut statement, mut arguments) =
            (self.inner_statement(outer, inner, outer.parameter_types()).await?, request.arguments.clone());
        if let Command::Execute { name, arguments: spans } = statement.command.clone() {
            (statement, arguments) = self.arguments_of(&statement, &name, &spans, request.arguments).await?;
        }
        let subject = Subject::Statement(&statement);
        let route = if statement.command == Command::Query { Some(self.route(subject).await?) } else { None };
        let Some(route) = route.filter(|route| route.into.is_none() && !route.conduct.places && !route.conduct.ddl)
        else {
            return Err(SqlError::refusal("only a query or a write can be explained", "Explain the query inside it."));
        };
        self.describe(&statement).await?;
        let prefix = outer.tokens().source(Span::new(0, inner.start));
        let mut lines = Vec::new();
        if let Some(shard) = self.sole_shard(&route, self.inputs(subject, &arguments))? {
            let whole =
                self.statement(&format!("{prefix} {}", statement.sql.text), statement.parameter_types()).await?;
            self.enter(&route, shard, subject, &arguments).await?;
            if !text {
                let progress = self
                    .relay(shard, Relayed::of(Subject::Statement(&whole)), Request { arguments: &arguments, ..request })
                    .await?;
                return self.leave(&route, shard, subject, &arguments).await.map(|()| progress);
            }
            lines.push(format!("Relay to {}", self.describe_place(&ShardSet::one(shard))));
            let rows =
                self.ask_on(shard, &whole.sql.text, statement.parameter_types(), &arguments, &Formats::Text).await?;
            lines.extend(self.shard_plan(shard, &rows));
            self.leave(&route, shard, subject, &arguments).await?;
        } else if text {
            let planned = self.plan(&statement, &route, &arguments).await?;
            lines = self.plan_lines(&planned, &arguments);
            let first = planned
                .plan
                .fragments()
                .find(|fragment| fragment.work != Work::Compute)
                .unwrap_or(&planned.plan.last.fragment);
            let shard = self.fixed_shards(&planned, first, &arguments).first().unwrap_or(self.txn.side_shard());
            // With ANALYZE, the shard would run its part a second time.
            let sql = format!("{} {}", if analyze { "EXPLAIN" } else { prefix }, first.sql.text);
            let rows = self.ask_on(shard, &sql, &first.sql.types, &arguments, &Formats::Text).await?;
            lines.extend(self.shard_plan(shard, &rows));
            if analyze {
                let (started, request) =
                    (Instant::now(), Request { arguments: &arguments, formats: &Formats::Text, ..request });
                let mut rows = self.open(&planned, &route, subject, request, false).await?;
                let (sent, _) = rows.send(self, u64::MAX, Sink::Discard).await?;
                self.leave(&route, rows.feeds.shard(0), subject, &arguments).await?;
                lines.push(format!(
                    "Rows: {}",
                    if planned.plan.last.verb == "SELECT" { sent } else { rows.feeds.count }
                ));
                lines.push(format!("Execution Time: {:.3} ms", started.elapsed().as_secs_f64() * 1e3));
            }
        } else {
            return Err(SqlError::refusal("a plan across shards can be shown as text only", "Leave out FORMAT."));
        }
        self.out.describe(request.describe, Some(&[Column::text("QUERY PLAN")]), request.formats);
        lines.iter().for_each(|line| put::row(&mut self.out.buffer, [Some(line.as_bytes())].into_iter()));
        Ok(Progress::Done(Tag::Word("EXPLAIN")))
    }

    fn shard_plan(&self, shard: ShardId, rows: &[Row]) -> Vec<String> {
        let title = format!("Shard plan ({}):", self.txn.cluster.shard(shard).name());
        [title].into_iter().chain(rows.iter().filter_map(|row| Some(format!("  {}", row.text(0)?)))).collect()
    }

    fn describe_place(&self, shards: &ShardSet) -> String {
        let names: Vec<&str> = shards.iter().map(|shard| self.txn.cluster.shard(shard).name()).collect();
        match names.len() {
            0 => "any shard".into(),
            1 => format!("shard {}", names[0]),
            count if count == self.txn.cluster.shards.len() => format!("all {count} shards"),
            _ => format!("shards {}", names.join(", ")),
        }
    }

    fn plan_lines(&self, planned: &Planned, arguments: &Arguments) -> Vec<String> {
        let step = |fragment: &Fragment| {
            let place = match fragment.target {
                Target::Dealt(stage) => format!("the shards of step {}'s rows", stage + 1),
                _ => self.describe_place(&self.fixed_shards(planned, fragment, arguments)),
            };
            let verb = match fragment.work {
                Work::Compute => "Compute",
                Work::Read => "Read",
                Work::Store | Work::Modify(_) => "Write",
            };
            let mut steps: Vec<usize> = fragment.inputs.iter().map(|input| input.0 + 1).collect();
            steps.sort();
            steps.dedup();
            let given: String = steps.iter().map(|step| format!(", with step {step}'s rows")).collect();
            format!("{verb} on {place}{given}")
        };
        let sql =
            |fragment: &Fragment| format!("  {}", fragment.sql.text.split_whitespace().collect::<Vec<_>>().join(" "));
        let mut lines = Vec::new();
        for (stage, number) in planned.plan.stages.iter().zip(1..) {
            let then = if stage.deal.is_some() { "deal the rows by key" } else { "gather the rows" };
            lines.extend([format!("Step {number}: {}, and {then}", step(&stage.fragment)), sql(&stage.fragment)]);
        }
        let last = &planned.plan.last;
        let count = |(clause, count): (&str, Option<Count>)| match count? {
            Count::Fixed(count) => Some(format!(", {clause} {count}")),
            Count::Parameter(index) => Some(format!(", {clause} ${}", index + 1)),
        };
        let window = last.window.iter().flat_map(|window| [("offset", window.offset), ("limit", window.limit)]);
        let merge = if last.order.is_empty() { "" } else { ", merge in order" };
        lines.extend([
            format!("{}{merge}{}", step(&last.fragment), window.filter_map(count).collect::<String>()),
            sql(&last.fragment),
        ]);
        lines
    }
}
