//! Makes a plan, by answering the planner's questions until it has one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::backend::ShardSql;
use crate::catalog::Table;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::translate::to_shard_arguments;
use crate::exec::{Executor, Statement, Subject};
use crate::placement::ShardId;
use crate::plan::{Answer, Answers, Plan, Probe, Route, Stop, plan};
use crate::sql::command::Isolation;
use crate::sql::{Token, Tokens, lex};
use crate::txn::Block;
use crate::wire::{Arguments, Description, Formats, Oid, Row};

/// Plans rest on the shards' statistics, which change without DDL.
const PLAN_LIFETIME: Duration = Duration::from_secs(60);
const MOST_QUESTIONS: usize = 1000;

pub struct Planned {
    pub plan: Plan,
    pub description: Arc<Description>,
    /// It reads tables in several steps, which must all see one snapshot.
    pub stepwise: bool,
    /// The text that the plan's pins refer to.
    text: String,
    list: Arc<Vec<Token>>,
    made: Instant,
    /// Its last run was quick.
    is_brief: AtomicBool,
}

impl Planned {
    pub fn tokens(&self) -> Tokens<'_> {
        Tokens { text: &self.text, list: &self.list }
    }

    pub fn is_brief(&self) -> bool {
        self.is_brief.load(Relaxed)
    }

    pub fn set_brief(&self, is_brief: bool) {
        self.is_brief.store(is_brief, Relaxed);
    }

    /// The client's formats, and binary for the sort keys that follow its columns.
    pub fn last_formats(&self, formats: &Formats) -> Formats {
        formats.then_binary(self.description.columns.as_ref().map_or(0, Vec::len), self.plan.last.order.len())
    }
}

impl Executor {
    pub async fn plan(&mut self, statement: &Statement, route: &Route, arguments: &Arguments) -> Result<Arc<Planned>> {
        // Under READ COMMITTED each step would get a new snapshot. Only a lone read can be given a stricter level.
        let stepwise = self.txn.isolation() > Isolation::ReadCommitted
            || self.txn.block == Block::None && !route.conduct.writes && !route.locks;
        self.plan_as(statement, stepwise, arguments).await
    }

    pub async fn is_plannable(&mut self, subject: Subject<'_>, arguments: &Arguments) -> Result<bool> {
        let statement = self.resolve(subject).await?;
        match self.plan_as(&statement, self.txn.isolation() > Isolation::ReadCommitted, arguments).await {
            Err(error) if error.is(&SqlState::FEATURE_NOT_SUPPORTED) => Ok(false),
            planned => planned.map(|_| true),
        }
    }

    async fn plan_as(&mut self, statement: &Statement, stepwise: bool, arguments: &Arguments) -> Result<Arc<Planned>> {
        let cached = statement.plans.lock()[usize::from(stepwise)].clone();
        if let Some(planned) = cached.filter(|planned| planned.made.elapsed() < PLAN_LIFETIME) {
            return Ok(planned);
        }
        let planned = Arc::new(self.make_plan(statement, stepwise, None, arguments).await?);
        statement.plans.lock()[usize::from(stepwise)] = Some(planned.clone());
        Ok(planned)
    }

    /// A plan whose last step is `prefix` and a query on gathered rows, on the home shard.
    pub async fn plan_for_home(
        &mut self,
        statement: &Statement,
        route: &Route,
        prefix: &str,
        arguments: &Arguments,
    ) -> Result<Planned> {
        if route.keyed.is_some() {
            let reason = "the query calls code that may use distributed tables, and would see the home shard only";
            return Err(SqlError::refusal(reason, "Read the tables in the query itself."));
        }
        self.make_plan(statement, self.txn.isolation() > Isolation::ReadCommitted, Some(prefix), arguments).await
    }

    async fn make_plan(
        &mut self,
        statement: &Statement,
        stepwise: bool,
        prefix: Option<&str>,
        arguments: &Arguments,
    ) -> Result<Planned> {
        let description = self.describe(statement).await?;
        let (mut text, mut list) = (statement.sql.text.clone(), statement.list.clone());
        let mut answers = Answers::new();
        for _ in 0..MOST_QUESTIONS {
            self.txn.activity.check()?;
            self.effort.expect(text.len(), 0).await;
            let tokens = Tokens { text: &text, list: &list };
            match plan(self.scope.names(), tokens, &description, stepwise, prefix, &answers) {
                Ok(plan) => {
                    return Ok(Planned {
                        plan,
                        description,
                        stepwise,
                        text,
                        list,
                        made: Instant::now(),
                        is_brief: false.into(),
                    });
                }
                Err(Stop::Ask(probe)) => {
                    let answer = self.answer(&probe, arguments).await?;
                    answers.insert(probe, answer);
                }
                Err(Stop::Rewrite(new, view)) => {
                    self.check_readable(&view).await?;
                    text = new;
                    lex(&text, Arc::make_mut(&mut list));
                }
                Err(Stop::Decline(reason)) => {
                    let hint = "Limit each distributed table to one key, or split the statement.";
                    return Err(SqlError::refusal(format!("cannot run this statement across shards: {reason}"), hint));
                }
                Err(Stop::Fail(error)) => return Err(error),
            }
        }
        let message = "the statement has too many parts that each need a plan across shards";
        Err(SqlError::new(SqlState::STATEMENT_TOO_COMPLEX, message).hint("Split the statement."))
    }

    /// A view that is replaced by its definition still needs the caller's right to read it, and gives none of its own.
    async fn check_readable(&mut self, view: &Table) -> Result<()> {
        let (none, definition) = (&Arguments::default(), view.definition.as_deref().unwrap_or_default());
        self.ask(&format!("SELECT FROM {} LIMIT 0", view.sql_name()), &[], none, &Formats::Text).await?;
        match self.ask(&format!("SELECT FROM ({definition}) query LIMIT 0"), &[], none, &Formats::Text).await {
            Err(error) if error.is(&SqlState::INSUFFICIENT_PRIVILEGE) => Err(SqlError::refusal(
                format!("view \"{}\" combines rows across shards under its owner's rights", view.name),
                "Grant SELECT on its tables, limit it to one key, or make it a materialized view.",
            )),
            other => other.map(drop),
        }
    }

    /// Runs a query of pgweave's own on any shard. Parameters beyond the arguments are NULL.
    pub async fn ask(
        &mut self,
        sql: &str,
        types: &[Oid],
        arguments: &Arguments,
        formats: &Formats,
    ) -> Result<Vec<Row>> {
        let shard = self.txn.borrow_any().await?;
        self.ask_on(shard, sql, types, arguments, formats).await
    }

    pub async fn ask_on(
        &mut self,
        shard: ShardId,
        sql: &str,
        types: &[Oid],
        arguments: &Arguments,
        formats: &Formats,
    ) -> Result<Vec<Row>> {
        self.txn.borrow(shard).await?;
        let catalog = &*self.scope.catalog;
        let mut arguments = to_shard_arguments(catalog, shard, types, arguments).into_owned();
        arguments.formats =
            arguments.formats.then_binary(arguments.values.len(), types.len().saturating_sub(arguments.values.len()));
        arguments.values.resize(types.len().max(arguments.values.len()), None);
        let connection = self.txn.request(shard)?;
        let parsed = connection.parse(&ShardSql::once(sql, types.into()), |oid| catalog.shard_oid(shard, oid));
        connection.bind("", parsed, &arguments, formats);
        connection.execute("", 0);
        let rows = connection.rows().await?;
        self.txn.shed();
        Ok(rows)
    }

    /// Postgres may reject a part that the planner only tries out, which must not fail the client's transaction.
    async fn answer(&mut self, probe: &Probe, arguments: &Arguments) -> Result<Option<Answer>> {
        let guarded = self.txn.guard_side_job()?;
        let answer = match self.try_answer(probe, arguments).await {
            Ok(answer) => Some(answer),
            Err(error) if (error.is_in("42") || error.is_in("0A")) && !error.is(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                tracing::debug!("a part was rejected: {}", error.message());
                None
            }
            Err(error) => {
                guarded.then(|| self.txn.forget_savepoint());
                return Err(error);
            }
        };
        if guarded {
            self.txn.undo_side_job().await?;
        }
        self.txn.shed();
        Ok(answer)
    }

    /// The role can read all of the table's columns, and no policy stands in the way.
    pub async fn can_read(&mut self, table: &Table) -> Result<bool> {
        let sql = "SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace s ON s.oid = relnamespace WHERE nspname = $1 AND relname = $2 \
                   AND pg_catalog.has_table_privilege(c.oid, 'SELECT') AND pg_catalog.has_schema_privilege(s.oid, 'USAGE') \
                   AND NOT pg_catalog.row_security_active(c.oid)";
        Ok(!self.ask(sql, &[], &Arguments::text(&[&table.schema, &table.name]), &Formats::Text).await?.is_empty())
    }

    async fn extremes(&mut self, oid: Oid) -> Result<Option<(i64, i64)>> {
        let Some(table) = self.scope.catalog.table(oid).cloned() else { return Ok(None) };
        let (Some(distribution), true) = (table.distribution(), self.can_read(&table).await?) else { return Ok(None) };
        let sql =
            format!("SELECT pg_catalog.min({0}), pg_catalog.max({0}) FROM {1}", table.key_sql("")[0], table.sql_name());
        for shard in distribution.shards.iter() {
            self.txn.borrow(shard).await?;
        }
        let replies = self.txn.run_on(&distribution.shards, &sql).await?;
        let rows = || replies.iter().flatten().flat_map(|reply| &reply.rows);
        let values = || rows().flat_map(|row| [0, 1].map(|column| row.text(column)?.parse::<i64>().ok())).flatten();
        Ok(values().min().zip(values().max()))
    }

    async fn try_answer(&mut self, probe: &Probe, arguments: &Arguments) -> Result<Answer> {
        match probe {
            Probe::Columns(sql, types) => Ok(Answer {
                columns: self.describe_text(sql, types).await?.columns.unwrap_or_default(),
                ..Answer::default()
            }),
            Probe::Collations(sql, types) => {
                let columns = self.describe_text(sql, types).await?.columns.unwrap_or_default();
                let names: Vec<String> = (0..columns.len()).map(|index| format!("c{index}")).collect();
                let collation =
                    |(column, name): (&crate::wire::Column, &String)| match self.scope.catalog.type_of(column.type_oid)
                    {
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
                let rows = self.ask(&sql, types, arguments, &Formats::Text).await?;
                let collations = (0..columns.len()).map(|index| Some(rows.first()?.text(index)?.into())).collect();
                Ok(Answer { columns, collations, ..Answer::default() })
            }
            Probe::Extremes(oid) => Ok(Answer { extremes: self.extremes(*oid).await?, ..Answer::default() }),
            Probe::Estimate(sql, types) => {
                let rows = self.ask(&format!("EXPLAIN (FORMAT json) {sql}"), types, arguments, &Formats::Text).await?;
                let plan: serde_json::Value =
                    serde_json::from_slice(rows.first().and_then(|row| row.value(0)).unwrap_or_default())
                        .unwrap_or_default();
                Ok(Answer { rows: plan[0]["Plan"]["Plan Rows"].as_f64().unwrap_or(1000.0), ..Answer::default() })
            }
        }
    }
}
