//! A client's named statements. They live in the proxy, and each connection prepares them as it needs them.

use std::sync::Arc;

use crate::error::{Result, SqlError, SqlState};
use crate::exec::statement::same_shape;
use crate::exec::{Executor, Progress, Request, Statement, Subject};
use crate::sql::command::Command;
use crate::sql::tree::Span;
use crate::wire::{Arguments, Column, Description, Formats};

pub struct Prepared {
    statement: Arc<Statement>,
    /// What the client was told, or could have been.
    promised: Option<Arc<Description>>,
}

impl Executor {
    /// Postgres checks the statement first, unless `unchecked`: then its Bind comes next, and gives the same error.
    pub async fn prepare(&mut self, name: &str, statement: Arc<Statement>, unchecked: bool) -> Result<()> {
        self.check_not_failed(&statement.command)?;
        let needless = unchecked && name.is_empty() && !statement.is_described() && !statement.has_untyped_parameters();
        let promised = if needless { None } else { Some(self.describe(&statement).await?) };
        if let Some(unnamed) = self.prepared.get_mut(name).filter(|_| name.is_empty()) {
            *unnamed = Prepared { statement, promised };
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
                >= self.txn.cluster.config().limits.prepared_per_client
        {
            let message = "the session has as many prepared statements as limits.prepared_per_client allows";
            return Err(
                SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Close those that are no longer used.")
            );
        }
        self.prepared.insert(name.into(), Prepared { statement, promised });
        Ok(())
    }

    /// The statement as it reads under the current schema and settings.
    pub async fn prepared(&mut self, name: &str) -> Result<Arc<Statement>> {
        self.refresh().await?;
        let found = self.prepared.get(name).ok_or_else(|| missing(name))?;
        self.check_not_failed(&found.statement.command)?;
        if found.statement.scope == self.scope.id {
            return Ok(found.statement.clone());
        }
        let (old, promised) = (found.statement.clone(), found.promised.clone());
        let types = promised.as_ref().map_or(&old.sql.types, |promised| &promised.parameters);
        let statement = Box::pin(self.statement(&old.sql.text, types)).await?;
        if let Some(promised) = &promised
            && !same_shape(promised.columns.as_ref(), Box::pin(self.describe(&statement)).await?.columns.as_ref())
        {
            // Drivers know this error by its routine, and prepare again.
            let error = SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, "cached plan must not change result type");
            return Err(error.with(b'R', "RevalidateCachedQuery").hint("Prepare the statement again."));
        }
        self.prepared.insert(name.into(), Prepared { statement: statement.clone(), promised });
        Ok(statement)
    }

    /// The statement that an `EXECUTE` names. Parse can give a name to another `EXECUTE`, even to one of that name.
    async fn executed(&mut self, name: &str) -> Result<Arc<Statement>> {
        if self.prepared.get(name).is_some_and(|found| matches!(found.statement.command, Command::Execute { .. })) {
            return Err(SqlError::refusal("EXECUTE cannot run another EXECUTE", "Name the statement itself."));
        }
        self.prepared(name).await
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

    pub async fn describe_prepared(&mut self, name: &str) -> Result<Option<Vec<Column>>> {
        if !self.prepared.contains_key(name) {
            return Ok(None);
        }
        let statement = self.executed(name).await?;
        Ok(self.describe(&statement).await?.columns.clone())
    }

    pub async fn prepare_in_sql(
        &mut self,
        outer: &Statement,
        name: &str,
        types: Option<Span>,
        inner: Span,
    ) -> Result<()> {
        let tokens = outer.tokens();
        let types = types.map(|list| tokens.split(list)).unwrap_or_default();
        // Postgres works out the type of a parameter that is declared `unknown`, as of one that is not declared.
        let is_unknown = |kind: Span| {
            tokens.qualified_name(kind.start).is_some_and(|(name, end)| {
                end == kind.end && name.name == "unknown" && name.schema.is_none_or(|schema| schema == "pg_catalog")
            })
        };
        let cast =
            |(&kind, number)| format!("${number}::{}", if is_unknown(kind) { "text" } else { tokens.source(kind) });
        let casts: Vec<String> = types.iter().zip(1..).map(cast).collect();
        let described = self
            .describe_text(&format!("SELECT {}", casts.join(", ")), &[])
            .await
            .map_err(|error| error.without(b'P'))?;
        let declared =
            types.iter().zip(described.parameters).map(|(&kind, oid)| if is_unknown(kind) { 0 } else { oid });
        let statement = self.inner_statement(outer, inner, &Vec::from_iter(declared)).await?;
        self.prepare(name, statement, false).await
    }

    /// Postgres computes the arguments once, and they then travel as any parameters do.
    pub async fn arguments_of(
        &mut self,
        outer: &Statement,
        name: &str,
        spans: &[Span],
        given: &Arguments,
    ) -> Result<(Arc<Statement>, Arguments)> {
        let statement = self.executed(name).await?;
        let (types, tokens) = (self.describe(&statement).await?.parameters.clone(), outer.tokens());
        if types.is_empty() {
            return Ok((statement, Arguments::default()));
        }
        if types.len() != spans.len() {
            let detail = format!("Expected {} parameters but got {}.", types.len(), spans.len());
            let message = format!("wrong number of parameters for prepared statement \"{name}\"");
            return Err(SqlError::new(SqlState::SYNTAX_ERROR, message).detail(detail));
        }
        let catalog = self.scope.catalog.clone();
        let list = Vec::from_iter(spans.iter().map(|&span| tokens.source(span))).join(", ");
        let effects = catalog.effects_of_text(&format!("SELECT {list}"));
        if effects.dynamic
            || effects.changes
            || effects.draws.recalls
            || effects.unsupported.is_some()
            || effects.tables().next().is_some()
        {
            return Err(SqlError::refusal(
                "an argument of EXECUTE cannot use tables or the session's state",
                "Select the value first.",
            ));
        }
        self.txn.sequences.expect(&effects.draws);
        let shard = if effects.home { crate::placement::ShardId::HOME } else { self.txn.side_shard() };
        // Only EXECUTE itself converts as an assignment does, and refuses what it refuses.
        let as_text = Vec::from_iter((1..=types.len()).map(|number| format!("pgweave.to_text(${number})")));
        let types = Vec::from_iter(types.iter().map(|&oid| catalog.shard_oid(shard, oid)));
        self.txn.borrow(shard).await?;
        let connection = self.txn.request(shard)?;
        connection.parse_as("pgweave_arguments", &format!("SELECT {}", as_text.join(", ")), &types);
        let sql = format!("EXECUTE pgweave_arguments({list})");
        let rows = self.ask_on(shard, &sql, outer.parameter_types(), given, &Formats::Text).await?;
        let values =
            rows.iter().flat_map(|row| row.values().map(|value| value.map(|value| row.0.share(value)))).collect();
        Ok((statement, Arguments { formats: Formats::Text, values }))
    }

    pub async fn execute_in_sql(
        &mut self,
        outer: &Statement,
        name: &str,
        spans: &[Span],
        request: Request<'_>,
    ) -> Result<Progress> {
        let (statement, arguments) = self.arguments_of(outer, name, spans, request.arguments).await?;
        let request = Request { arguments: &arguments, ..request };
        Box::pin(self.execute(Subject::Statement(&statement), request)).await.map_err(|error| error.without(b'P'))
    }
}

fn missing(name: &str) -> SqlError {
    let what =
        if name.is_empty() { "unnamed prepared statement".into() } else { format!("prepared statement \"{name}\"") };
    SqlError::new(SqlState::UNDEFINED_PSTATEMENT, format!("{what} does not exist"))
}
