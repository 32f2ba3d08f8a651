//! `EXPLAIN` runs its statement like any other, with a sink that records each plan. Without `ANALYZE`, the sink ends
//! the statement before the first plan that would read or write table rows.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;

use super::formats::{as_xml, as_yaml};
use super::report::ExplainReport;
use crate::ddl::create_as;
use crate::error::{Result, SqlError};
use crate::exec::{Execution, Outcome, Relayed, Sink, find_route, relay, run_query};
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Delivery, Plan, explain, reasons_to_spread};
use crate::session::cursor::cursor_delivery;
use crate::session::state::SessionState;
use crate::sql::command::Command;
use crate::sql::ddl::select_into_as_create;
use crate::sql::tree::Span;
use crate::statement::{
    Request, Statement, StatementCtx, StatementSource, ask_on, describe_statement, inner_statement, statement_for,
};
use crate::txn::{Meters, TxnBlock};
use crate::wire::{Arguments, Formats, Oid, Output, Tag, put};

/// The most shard plans to show under `ANALYZE`. Without `ANALYZE`, one shard's plan is shown.
const MOST_PLANS: usize = 8;

struct ExplainSink<'a> {
    /// `EXPLAIN` and its options.
    prefix: &'a str,
    analyze: bool,
    format: &'a str,
    delivery: Delivery<'a>,
    is_dry_run: bool,
    report: ExplainReport,
    /// An earlier plan has already queried shards, so one shard's `EXPLAIN ANALYZE` cannot cover the whole run.
    has_steps_before: bool,
    /// One shard has run the whole statement under `EXPLAIN ANALYZE`.
    is_measured_by_shard: bool,
    /// The global index that answers the statement alone.
    index_only: Option<u32>,
}

pub async fn run_explain(
    ctx: &mut StatementCtx<'_>,
    state: &mut SessionState,
    command: &Arc<Statement>,
    inner: Span,
    analyze: bool,
    format: &str,
    request: Request<'_>,
) -> Result<Outcome> {
    let description = describe_statement(ctx, command).await?;
    let mut statement = inner_statement(ctx, command, inner, command.parameter_types()).await?;
    let mut arguments = request.arguments.clone();
    if let Command::Execute { name, arguments: spans } = statement.command.clone() {
        (statement, arguments) = state.arguments_of(ctx, &statement, &name, &spans, request.arguments).await?;
    }
    if statement.command == Command::Query
        && let Some(into) =
            find_route(ctx, StatementSource::Statement(&statement), &arguments).await?.route.select_into()
    {
        let text = select_into_as_create(statement.tokens(), into);
        statement = statement_for(ctx, &text, statement.parameter_types()).await?;
    }
    let (query, delivery) = match statement.command {
        Command::Query => (statement.clone(), Delivery::Client { is_paged: false }),
        Command::Declare { query, .. } => {
            (inner_statement(ctx, &statement, query, statement.parameter_types()).await?, cursor_delivery(&statement))
        }
        Command::CreateAs { query, .. } => {
            (inner_statement(ctx, &statement, query, statement.parameter_types()).await?, Delivery::Explain)
        }
        // Postgres has no plan for `REFRESH MATERIALIZED VIEW`, and does not run it.
        Command::Refresh { .. } => {
            ctx.txn.join(ShardId::HOME).await?;
            return relay(ctx, ShardId::HOME, Relayed::of(StatementSource::Statement(command)), request).await;
        }
        _ => return Err(not_explainable()),
    };
    if query.command != Command::Query {
        return Err(not_explainable());
    }
    describe_statement(ctx, &query).await?;
    let (source, creates) = (StatementSource::Statement(&query), matches!(statement.command, Command::CreateAs { .. }));
    let prefix = command.tokens().source(Span::new(0, inner.start));

    if creates {
        // Postgres checks the new relation's name and schema.
        let (sql, types) = (format!("EXPLAIN {}", statement.sql.text), statement.parameter_types());
        shard_plan(ctx, ShardId::HOME, &sql, types, &arguments).await?;
        // Once the relation has been created, a move's cutover must not start the statement again.
        ctx.txn.validity.needs_write_fence |= analyze;
    }
    let mut sink = ExplainSink {
        prefix,
        analyze,
        format,
        // As in Postgres, ANALYZE runs a cursor's query to its end, and declares no cursor.
        delivery: if analyze { Delivery::Explain } else { delivery },
        is_dry_run: !analyze || creates,
        report: ExplainReport::default(),
        has_steps_before: false,
        is_measured_by_shard: false,
        index_only: None,
    };
    let own = Request::new(&arguments);
    if matches!(statement.command, Command::CreateAs { with_data: false, .. }) {
        sink.report.steps.push("Create the relation, with no rows".into());
    } else if sink.is_dry_run {
        sink.report
            .steps
            .extend(creates.then(|| "Create the relation, and store on the home shard the rows of:".into()));
        run_query(ctx, source, own, &mut sink).await?;
        ctx.txn.validity.index_reads.clear();
    }
    if analyze {
        let (started, out) = (Instant::now(), std::mem::replace(ctx.out, Output::muted()));
        ctx.txn.start_meters(Meters::default());
        let outcome = match creates {
            true => create_as(ctx, &statement, own).await,
            false => run_query(ctx, source, own, &mut sink).await,
        };
        if let Some(id) = sink.index_only {
            let (requests, rows) = ctx.txn.metered();
            ctx.txn.meter_index(id, false, requests, rows, Some(started));
        }
        (*ctx.out, sink.report.meters) = (out, ctx.txn.stop_meters().unwrap_or_default());
        let rows = outcome?.into_tag()?.count();
        sink.report.total = (!sink.is_measured_by_shard).then(|| (rows, started.elapsed()));
    }

    let (report, catalog) = (sink.report, &ctx.names.catalog);
    let lines = match format {
        "json" => vec![report.json(catalog)],
        "xml" => vec![report.document(catalog, as_xml)],
        "yaml" => vec![report.document(catalog, as_yaml)],
        _ => report.lines(catalog),
    };
    request.describe_to(ctx.out, description.columns.as_deref());
    lines.iter().for_each(|line| put::row(&mut ctx.out.buffer, [Some(line.as_bytes())].into_iter()));
    Ok(Outcome::Done(Tag::Word("EXPLAIN")))
}

impl ExplainSink<'_> {
    async fn record(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        query: &Execution<'_>,
        plan: &Plan<'_>,
    ) -> Result<ControlFlow<Outcome>> {
        self.report.steps.extend(explain(plan, &ctx.names.catalog, query.values(ctx)));
        match plan {
            Plan::IndexOnlyScan { scan, .. } => self.index_only = Some(scan.index.id),
            Plan::Rewrite { .. } => {}
            Plan::Relay(_) if !self.is_dry_run() && !self.has_steps_before => self.is_measured_by_shard = true,
            _ => self.has_steps_before = true,
        }
        if plan.is_preliminary() || matches!(plan, Plan::Replay { .. }) || self.is_measured_by_shard {
            return Ok(ControlFlow::Continue(()));
        }
        if plan.steps().is_some() {
            self.report.reasons = reasons_to_spread(ctx.names.resolver(), query.values(ctx));
        }
        if self.report.plans.is_empty() {
            let meters = ctx.txn.stop_meters();
            self.ask_for_shard_plans(ctx, query, plan).await?;
            meters.into_iter().for_each(|meters| ctx.txn.start_meters(meters));
        }
        Ok(if self.is_dry_run() { ControlFlow::Break(Outcome::Done(Tag::Empty)) } else { ControlFlow::Continue(()) })
    }

    /// Fetches the shards' plans for the first fragment that uses a table.
    async fn ask_for_shard_plans(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        query: &Execution<'_>,
        plan: &Plan<'_>,
    ) -> Result<()> {
        let (tokens, arguments) = (query.source.tokens(), query.request.arguments);
        let (mut sql, mut types) = (tokens.text, query.source.parameter_types());
        let shards = match if let Plan::Tentative(plan) = plan { plan } else { plan } {
            &Plan::Relay(shard) | &Plan::PointRead(shard, _) => ShardSet::one(shard),
            plan => match plan.steps() {
                Some(steps) => {
                    let (steps, first) = steps.first_use_of_tables();
                    (sql, types) = (&first.sql.text, &first.sql.types);
                    first.known_shards(steps.values(arguments, &ctx.names.time, &query.pruning))
                }
                None => query.route.shards(query.values(ctx)).first().into_iter().collect(),
            },
        };
        let shards = if shards.is_empty() { ShardSet::one(ctx.txn.internal_query_shard()) } else { shards };
        // As on one Postgres, EXPLAIN takes the transaction's snapshot.
        if let Some(first) = shards.first().filter(|_| !self.analyze && ctx.txn.block != TxnBlock::None) {
            ctx.txn.join(first).await?;
        }
        // Leave ANALYZE out, or the shards would run the fragment a second time.
        let prefix = if self.analyze { format!("EXPLAIN (FORMAT {})", self.format) } else { self.prefix.into() };
        for shard in Vec::from_iter(shards.iter().take(if self.analyze { MOST_PLANS } else { 1 })) {
            self.report.plans.push(shard_plan(ctx, shard, &format!("{prefix} {sql}"), types, arguments).await?);
        }
        Ok(())
    }
}

impl Sink for ExplainSink<'_> {
    fn delivery(&self) -> Delivery<'_> {
        self.delivery
    }

    fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    /// The first step is the replay itself.
    fn restart(&mut self) {
        self.report.steps.truncate(1);
        self.report.plans.clear();
    }

    fn before_plan<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        query: &'a Execution<'_>,
        plan: &'a Plan<'_>,
    ) -> Option<BoxFuture<'a, Result<ControlFlow<Outcome>>>> {
        Some(Box::pin(self.record(ctx, query, plan)))
    }

    fn relay<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        shard: ShardId,
        query: &'a Arc<Statement>,
        request: Request<'a>,
    ) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            if !self.is_measured_by_shard {
                return relay(ctx, shard, Relayed::of(StatementSource::Statement(query)), request).await;
            }
            let sql = format!("{} {}", self.prefix, query.sql.text);
            self.report.plans.push(shard_plan(ctx, shard, &sql, query.parameter_types(), request.arguments).await?);
            Ok(Outcome::Done(Tag::Empty))
        })
    }
}

async fn shard_plan(
    ctx: &mut StatementCtx<'_>,
    shard: ShardId,
    sql: &str,
    types: &[Oid],
    arguments: &Arguments,
) -> Result<(ShardId, Vec<String>)> {
    let rows = ask_on(ctx, shard, sql, types, arguments, &Formats::Text).await?;
    Ok((shard, rows.iter().filter_map(|row| Some(row.text(0)?.into())).collect()))
}

fn not_explainable() -> SqlError {
    SqlError::refusal("only a statement that has a query or a write can be explained", "Explain the query inside it.")
}
