//! A session's prepared statements and cursors. Statements live in the proxy, and are prepared on a connection on
//! demand.

use std::sync::Arc;

use super::cursor::Cursors;
use super::listed::ListedStatement;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::Execution;
use crate::moves::Sampler;
use crate::placement::ShardId;
use crate::sql::command::Command;
use crate::sql::search::is_unknown_type;
use crate::sql::tree::Span;
use crate::statement::{
    Statement, StatementCtx, ask_on, describe_statement, describe_text, inner_statement, statement_for,
};
use crate::txn::check_not_failed;
use crate::wire::{Arguments, Column, Description, Formats};

/// Of a session's queries, one in this many has its key sampled for the balancer.
const SAMPLE_EVERY: u8 = 13;

pub struct SessionState {
    /// Statements from Parse and from `PREPARE`, which share one namespace.
    prepared: foldhash::HashMap<String, PreparedStatement>,
    pub cursors: Cursors,
    loads: Arc<Sampler>,
    /// How many queries remain until the next is sampled.
    unsampled: u8,
}

struct PreparedStatement {
    statement: Arc<Statement>,
    /// The description at the time of Parse. The result columns must stay the same. `None` if it was not described.
    promised: Option<Arc<Description>>,
    /// `None` for the unnamed statement.
    listed: Option<Arc<ListedStatement>>,
}

impl SessionState {
    pub fn new(loads: Arc<Sampler>) -> Self {
        Self {
            prepared: Default::default(),
            cursors: Cursors::default(),
            loads,
            unsampled: rand::random_range(0..SAMPLE_EVERY),
        }
    }

    pub fn sample_load(&mut self, ctx: &StatementCtx<'_>, query: &Execution<'_>) {
        self.unsampled = self.unsampled.checked_sub(1).unwrap_or(SAMPLE_EVERY - 1);
        if self.unsampled == 0
            && let Some((group, key)) = query.route.ranged_key(query.values(ctx))
        {
            self.loads.offer(group, key, SAMPLE_EVERY);
        }
    }

    /// Like [`describe_statement`], but also knows the columns of an `EXECUTE` and of a `FETCH`.
    pub async fn describe(&mut self, ctx: &mut StatementCtx<'_>, statement: &Statement) -> Result<Arc<Description>> {
        let columns = match &statement.command {
            Command::Execute { name, .. } if self.prepared.contains_key(name) => {
                let executed = Box::pin(self.executed(ctx, name)).await?;
                Box::pin(self.describe(ctx, &executed)).await?.columns.clone()
            }
            Command::Execute { .. } => None,
            Command::Fetch { name, skip, .. } => {
                Box::pin(self.cursors.find_columns(ctx, name)).await?.filter(|_| !skip)
            }
            _ => return describe_statement(ctx, statement).await,
        };
        Ok(Arc::new(Description { parameters: statement.sql.types.clone(), columns }))
    }

    /// With `unchecked`, a Bind comes next, which gives any error that describing the statement would. `outer` is its
    /// `PREPARE`, if it has one.
    pub async fn prepare(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        name: &str,
        statement: Arc<Statement>,
        outer: Option<&Arc<Statement>>,
        unchecked: bool,
    ) -> Result<()> {
        check_not_failed(ctx.txn, &statement.command)?;
        let needless = unchecked && name.is_empty() && !statement.is_described() && !statement.has_untyped_parameters();
        let promised = if needless { None } else { Some(self.describe(ctx, &statement).await?) };
        if let Some(unnamed) = self.prepared.get_mut(name).filter(|_| name.is_empty()) {
            *unnamed = PreparedStatement { statement, promised, listed: None };
            return Ok(());
        }
        if self.prepared.contains_key(name) {
            return Err(SqlError::new(
                SqlState::DUPLICATE_PSTATEMENT,
                format!("prepared statement \"{name}\" already exists"),
            ));
        }
        if !name.is_empty()
            && self.prepared.len() - usize::from(self.prepared.contains_key(""))
                >= ctx.txn.cluster.config().limits.prepared_per_client
        {
            let message = "the session has as many prepared statements as limits.prepared_per_client allows";
            return Err(
                SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Close those that are no longer used.")
            );
        }
        let list = |description| ListedStatement::new(ctx.txn, name, outer.unwrap_or(&statement).clone(), description);
        let listed = promised.as_ref().filter(|_| !name.is_empty()).cloned().map(list);
        self.prepared.insert(name.into(), PreparedStatement { statement, promised, listed });
        Ok(())
    }

    /// The named statement, resolved again if the catalog or the settings have changed.
    pub async fn prepared(&mut self, ctx: &mut StatementCtx<'_>, name: &str) -> Result<Arc<Statement>> {
        ctx.refresh().await?;
        let found = self.prepared.get(name).ok_or_else(|| missing(name))?;
        check_not_failed(ctx.txn, &found.statement.command)?;
        if found.statement.name_context == ctx.names.id {
            return Ok(found.statement.clone());
        }
        let (old, promised) = (found.statement.clone(), found.promised.clone());
        let types = promised.as_ref().map_or(&old.sql.types, |promised| &promised.parameters);
        let statement = Box::pin(statement_for(ctx, &old.sql.text, types)).await?;
        if let Some(promised) = &promised
            && !same_shape(promised.columns.as_ref(), Box::pin(self.describe(ctx, &statement)).await?.columns.as_ref())
        {
            // Drivers recognize this error by its routine name, and prepare the statement again.
            let error = SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, "cached plan must not change result type");
            return Err(error.with(b'R', "RevalidateCachedQuery").hint("Prepare the statement again."));
        }
        self.prepared.get_mut(name).into_iter().for_each(|found| found.statement = statement.clone());
        Ok(statement)
    }

    pub fn count_run(&self, name: &str) {
        if !name.is_empty() {
            self.prepared.get(name).iter().flat_map(|found| &found.listed).for_each(|listed| listed.count_run());
        }
    }

    /// The statement that an `EXECUTE` names. Refuses another `EXECUTE`, which Parse can prepare and which could loop.
    async fn executed(&mut self, ctx: &mut StatementCtx<'_>, name: &str) -> Result<Arc<Statement>> {
        if self.prepared.get(name).is_some_and(|found| matches!(found.statement.command, Command::Execute { .. })) {
            return Err(SqlError::refusal("EXECUTE cannot run another EXECUTE", "Name the statement itself."));
        }
        self.prepared(ctx, name).await
    }

    pub fn close_prepared(&mut self, name: &str) -> bool {
        self.prepared.remove(name).is_some()
    }

    pub fn deallocate(&mut self, name: Option<&str>) -> Result<()> {
        match name {
            None => self.prepared.retain(|name, _| name.is_empty()),
            Some(name) if self.close_prepared(name) => {}
            Some(name) => return Err(missing(name)),
        }
        Ok(())
    }

    pub async fn prepare_in_sql(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        outer: &Arc<Statement>,
        name: &str,
        types: Option<Span>,
        inner: Span,
    ) -> Result<()> {
        let tokens = outer.tokens();
        let types = types.map(|list| tokens.split(list)).unwrap_or_default();
        // Postgres infers the type of a parameter that is declared `unknown`, as if it were not declared.
        let is_unknown = |kind| is_unknown_type(tokens, kind);
        let cast =
            |(&kind, number)| format!("${number}::{}", if is_unknown(kind) { "text" } else { tokens.source(kind) });
        let casts: Vec<String> = types.iter().zip(1..).map(cast).collect();
        let described = describe_text(ctx, &format!("SELECT {}", casts.join(", ")), &[])
            .await
            .map_err(|error| error.without(b'P'))?;
        let declared =
            types.iter().zip(described.parameters).map(|(&kind, oid)| if is_unknown(kind) { 0 } else { oid });
        let statement = inner_statement(ctx, outer, inner, &Vec::from_iter(declared)).await?;
        self.prepare(ctx, name, statement, Some(outer), false).await
    }

    /// The statement that an `EXECUTE` names, and its arguments. Postgres evaluates them once, and they become
    /// parameters.
    pub async fn arguments_of(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        outer: &Statement,
        name: &str,
        spans: &[Span],
        given: &Arguments,
    ) -> Result<(Arc<Statement>, Arguments)> {
        let statement = self.executed(ctx, name).await?;
        self.count_run(name);
        let (types, tokens) = (self.describe(ctx, &statement).await?.parameters.clone(), outer.tokens());
        if types.is_empty() {
            return Ok((statement, Arguments::default()));
        }
        if types.len() != spans.len() {
            let detail = format!("Expected {} parameters but got {}.", types.len(), spans.len());
            let message = format!("wrong number of parameters for prepared statement \"{name}\"");
            return Err(SqlError::new(SqlState::SYNTAX_ERROR, message).detail(detail));
        }
        let catalog = ctx.names.catalog.clone();
        let list = Vec::from_iter(spans.iter().map(|&span| tokens.source(span))).join(", ");
        let effects = catalog.effects_of_text(&format!("SELECT {list}"));
        if effects.dynamic
            || effects.changes
            || effects.sequences.recalls
            || effects.unsupported.is_some()
            || effects.tables().next().is_some()
        {
            return Err(SqlError::refusal(
                "an argument of EXECUTE cannot use tables or the session's state",
                "Select the value first.",
            ));
        }
        ctx.txn.sequences.expect(&effects.sequences);
        let shard = if effects.home { ShardId::HOME } else { ctx.txn.internal_query_shard() };
        // Evaluate through a real EXECUTE, since only that applies assignment casts and raises the same errors.
        let as_text = Vec::from_iter((1..=types.len()).map(|number| format!("pgweave.to_text(${number})")));
        let types = Vec::from_iter(types.iter().map(|&oid| catalog.shard_oid(shard, oid)));
        ctx.txn.borrow_connection(shard).await?;
        let connection = ctx.txn.request(shard)?;
        connection.parse_as("pgweave_arguments", &format!("SELECT {}", as_text.join(", ")), &types);
        let sql = format!("EXECUTE pgweave_arguments({list})");
        let rows = ask_on(ctx, shard, &sql, outer.parameter_types(), given, &Formats::Text).await?;
        let values =
            rows.iter().flat_map(|row| row.values().map(|value| value.map(|value| row.0.share(value)))).collect();
        Ok((statement, Arguments { formats: Formats::Text, values }))
    }
}

fn same_shape(a: Option<&Vec<Column>>, b: Option<&Vec<Column>>) -> bool {
    let shape = |column: &'_ Column| (column.name.clone(), column.type_oid, column.typmod);
    a.map(|columns| Vec::from_iter(columns.iter().map(shape)))
        == b.map(|columns| Vec::from_iter(columns.iter().map(shape)))
}

fn missing(name: &str) -> SqlError {
    let what =
        if name.is_empty() { "unnamed prepared statement".into() } else { format!("prepared statement \"{name}\"") };
    SqlError::new(SqlState::UNDEFINED_PSTATEMENT, format!("{what} does not exist"))
}
