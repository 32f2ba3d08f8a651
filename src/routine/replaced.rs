//! A write that rules or `INSTEAD OF` triggers act in place of.

use std::sync::Arc;

use super::deliver::run_for_client;
use super::nested::fetch_all;
use super::value::{DataType, Datum, Parameters, compose};
use crate::bind::{ProposedRows, RowClauses, WriteTarget};
use crate::catalog::{Table, Trigger};
use crate::error::{Result, SqlError};
use crate::placement::ShardId;
use crate::plan::any_default;
use crate::sql::array_text;
use crate::sql::tree::{Body, Query};
use crate::statement::{Request, Statement, StatementCtx, ask_on, describe_statement};
use crate::wire::{Description, Formats, Tag};

pub struct ReplacedWrite<'a> {
    pub statement: &'a Statement,
    pub query: &'a Query,
    pub target: &'a WriteTarget,
    pub clauses: &'a RowClauses,
    pub parameters: Parameters,
    description: Arc<Description>,
    request: Request<'a>,
}

/// `OLD` and `NEW`, as far as the write has them.
pub type RowPair = (Option<String>, Option<String>);

impl<'a> ReplacedWrite<'a> {
    /// Fails if the client may not run the write.
    pub async fn check(
        ctx: &mut StatementCtx<'_>,
        statement: &'a Statement,
        (query, target): (&'a Query, &'a WriteTarget),
        request: Request<'a>,
    ) -> Result<Self> {
        let (description, tokens) = (describe_statement(ctx, statement).await?, statement.tokens());
        if query.with.iter().flat_map(|with| &with.ctes).any(|cte| cte.query.body.is_write()) {
            return Err(cannot_replace(&target.table, "the statement has a write in a CTE"));
        }
        let clauses = target.clauses.as_ref().map_err(|why| cannot_replace(&target.table, why))?;
        if !clauses.on_conflict.is_empty() || matches!(query.body, Body::Merge(_)) {
            return Err(cannot_replace(&target.table, "the statement is a MERGE, or has ON CONFLICT"));
        }
        let parameters = Parameters { types: description.parameters.clone(), arguments: request.arguments.clone() };
        // Postgres checks the privileges when it starts a plan, and the query of the rows would need other ones.
        let explain = format!("EXPLAIN {}", tokens.source(tokens.all()));
        let checked =
            ask_on(ctx, ShardId::HOME, &explain, &parameters.types, &parameters.arguments, &Formats::Text).await;
        checked.map_err(|error| error.without(b'P'))?;
        Ok(Self { statement, query, target, clauses, parameters, description, request })
    }

    /// A query for the columns of `OLD` and then of `NEW`. A new value is NULL unless its column's index `is_wanted`.
    pub fn rows_sql(&self, ctx: &StatementCtx<'_>, is_wanted: impl Fn(usize) -> bool) -> Result<String> {
        let table = &self.target.table;
        let mut proposed = ProposedRows::new(&ctx.names.catalog, table, self.statement.tokens(), self.query);
        proposed.defaults = table.columns.iter().map(|column| any_default(table, column)).collect();
        proposed.wanted = (0..table.columns.len()).map(is_wanted).collect();
        proposed.sql().map_err(|why| cannot_replace(table, why))
    }

    /// Runs [`Self::rows_sql`].
    pub async fn rows(&self, ctx: &mut StatementCtx<'_>, is_wanted: impl Fn(usize) -> bool) -> Result<Vec<RowPair>> {
        let (table, sql) = (&self.target.table, self.rows_sql(ctx, is_wanted)?);
        let result = fetch_all(ctx, &sql, &self.parameters).await?;
        let (kind, mut pairs) = (DataType::named(ctx, &table.sql_name()).await?, Vec::new());
        let old_columns = if matches!(self.query.body, Body::Insert(_)) { 0 } else { table.columns.len() };
        for row in &result.rows {
            let (mut old, mut pair) = (result.record(Some(row)), RowPair::default());
            let new = old.split_off(old_columns.min(old.len()));
            for (side, fields) in [(&mut pair.0, old), (&mut pair.1, new)] {
                *side = if fields.is_empty() { None } else { compose(ctx, fields, kind.oid).await?.text };
            }
            pairs.push(pair);
        }
        Ok(pairs)
    }

    /// Answers as if the write had written `count` rows, and `RETURNING` had seen `rows`.
    pub async fn answer(mut self, ctx: &mut StatementCtx<'_>, rows: &[String], count: u64) -> Result<Tag> {
        if let Some(items) = &self.clauses.returning {
            let kind = DataType::named(ctx, &format!("{}[]", self.target.table.sql_name())).await?;
            let rows = self.parameters.push(&Datum::new(kind.oid, array_text(rows)))?;
            let select = format!("SELECT {items} FROM pg_catalog.unnest({rows}) {}", self.clauses.alias);
            run_for_client(ctx, &select, &self.parameters, self.description.columns.as_deref(), self.request).await?;
        } else {
            self.request.describe_to(ctx.out, None);
        }
        let verb = match self.target.operations[0] {
            Trigger::INSERT => "INSERT 0",
            Trigger::UPDATE => "UPDATE",
            _ => "DELETE",
        };
        Ok(Tag::Counted(verb, count))
    }
}

fn cannot_replace(table: &Table, why: &str) -> SqlError {
    SqlError::refusal(
        format!("\"{}\" has a rule or an INSTEAD OF trigger that needs several shards, and {why}", table.name),
        "Use a plain INSERT, UPDATE or DELETE.",
    )
}
