//! Sends each statement that is no query to the part that runs it.

use std::sync::Arc;

use super::moves::Use;
use super::relay::Relayed;
use super::session::control::outside_block;
use super::{Executor, Progress, Request, Statement, Subject};
use crate::catalog::{GlobalIndex, Placement};
use crate::error::{Result, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::plan::Route;
use crate::sql::Tokens;
use crate::sql::command::Command;
use crate::sql::tree::{Name, Span};
use crate::txn::Block;
use crate::wire::{Formats, Tag};

impl Executor {
    pub(super) async fn utility(
        &mut self,
        command: &Command,
        subject: Subject<'_>,
        request: Request<'_>,
    ) -> Result<Progress> {
        if *command == Command::Empty {
            self.out.describe(request.describe, None, request.formats);
            return Ok(Progress::Done(Tag::Empty));
        }
        let statement = self.resolve(subject).await?;
        let tokens = statement.tokens();
        self.watch_utility(&statement.command, tokens);
        let tag = match &statement.command {
            Command::Set { names, local, reset } => {
                self.set(&statement, names, *local, *reset).await?;
                if tokens.is(0, "reset") { "RESET" } else { "SET" }
            }
            Command::ResetAll => {
                self.txn.settings.reset_all(false);
                "RESET"
            }
            Command::SetConstraints => {
                if self.warn_outside_block("SET CONSTRAINTS") {
                    self.txn.join(self.txn.any_shard()).await?;
                    self.txn.request(self.txn.any_shard())?;
                    self.txn.set_constraints(&self.with_side_constraints(tokens)).await?;
                    self.settle().await?;
                }
                "SET CONSTRAINTS"
            }
            Command::Discard(what) => self.discard(what).await?,
            Command::Prepare { name, types, statement: inner } => {
                self.prepare_in_sql(&statement, name, *types, *inner).await?;
                "PREPARE"
            }
            Command::Deallocate(name) => {
                self.deallocate(name.as_deref())?;
                if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }
            }
            Command::Close(name) => {
                self.close_cursors(name.as_deref()).await?;
                if name.is_some() { "CLOSE CURSOR" } else { "CLOSE CURSOR ALL" }
            }
            Command::Listen => self.listen(&statement).await?,
            _ => return self.on_shards(&statement, request).await,
        };
        self.out.describe(request.describe, None, request.formats);
        Ok(Progress::Done(Tag::Word(tag)))
    }

    async fn on_shards(&mut self, statement: &Arc<Statement>, request: Request<'_>) -> Result<Progress> {
        let (tokens, scope) = (statement.tokens(), self.scope.clone());
        match &statement.command {
            Command::Show(name) => {
                // Only these depend on the transaction, and the rest must not fix its isolation level.
                let shard = self.txn.any_shard();
                if name.starts_with("transaction_") {
                    self.txn.join_without_snapshot(shard).await?
                } else {
                    self.txn.borrow_without_snapshot(shard).await?
                };
                let progress = self
                    .relay(shard, Relayed::of(Subject::Statement(statement)), Request { max_rows: 0, ..request })
                    .await?;
                self.txn.shed();
                Ok(progress)
            }
            Command::Copy(copy) if copy.from => self.copy_in(statement, copy, request).await,
            Command::Copy(copy) => self.copy_out(statement, copy, request).await,
            Command::Explain { analyze, format, statement: inner } => {
                self.explain(statement, *inner, *analyze, format, request).await
            }
            Command::Execute { name, arguments } => self.execute_in_sql(statement, name, arguments, request).await,
            Command::Declare { .. } => self.declare(statement, request).await,
            Command::Fetch { name, skip, direction } => self.fetch(statement, name, *skip, *direction, request).await,
            Command::Lock(names) => {
                if self.txn.block == Block::None {
                    return Err(outside_block("LOCK TABLE"));
                }
                let shards = self.holders(names);
                for shard in shards.iter() {
                    self.txn.join_without_snapshot(shard).await?;
                    self.txn.note_lock(shard)?;
                }
                self.everywhere(&shards, statement, request).await
            }
            Command::Query => self.query(Subject::Statement(statement), request).await,
            Command::Truncate => self.truncate(statement, request).await,
            Command::Maintenance => self.maintain(statement, request).await,
            Command::Notify => {
                self.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
                self.txn.progress.decider = Some(ShardId::HOME);
                self.relay(ShardId::HOME, Relayed::of(Subject::Statement(statement)), request).await
            }
            Command::Do { body, language } => {
                let route =
                    Route::of_block(scope.names(), tokens, &tokens.string(*body).unwrap_or_default(), language)?;
                if route.conduct.places {
                    self.query_with_ddl(Subject::Statement(statement), &route, request).await
                } else if route.conduct.ddl {
                    self.ddl(statement, false, request).await
                } else {
                    self.run_code(statement, &route, request).await
                }
            }
            Command::Call { name, arguments } => {
                self.describe(statement).await?;
                self.run_code(statement, &Route::of_call(scope.names(), tokens, name, arguments)?, request).await
            }
            Command::Ddl { temporary } => self.define(statement, *temporary, request).await,
            Command::CreateAs { .. } => self.create_as(statement, request).await,
            Command::Refresh { name, .. } => self.refresh_view(statement, name, request).await,
            Command::Concurrently { keyword } => self.concurrently(statement, *keyword, request).await,
            other => {
                self.describe(statement).await?;
                Err(match other {
                    Command::Unsupported(what) => SqlError::refusal(
                        format!("{what} is not supported across shards"),
                        "Run it on each shard directly, if that is what you mean.",
                    ),

                    _ => SqlError::refusal(
                        "pgweave does not know this kind of statement",
                        "Write it with more common syntax.",
                    ),
                })
            }
        }
    }

    /// `SET CONSTRAINTS`, which also names the side table's constraint beside each twin.
    fn with_side_constraints(&self, tokens: Tokens) -> String {
        let (catalog, last) = (&self.scope.catalog, tokens.list.len().saturating_sub(1));
        let names = Vec::from_iter(
            tokens.split(Span::new(2, last)).iter().filter_map(|span| Some(tokens.qualified_name(span.start)?.0)),
        );
        let is_named = |index: &&Arc<GlobalIndex>| {
            let schema = catalog.table(index.table).map(|table| &table.schema);
            names
                .iter()
                .any(|name| name.name == index.twin.name && (name.schema.is_none() || name.schema.as_ref() == schema))
        };
        let sides = catalog.indexes().filter(|index| index.twin.deferrable).filter(is_named);
        let sides: String = sides.map(|index| format!(", pgweave.{}", index.key_name())).collect();
        format!("{}{sides} {}", tokens.source(Span::new(0, last)), tokens.token(last))
    }

    async fn discard(&mut self, what: &str) -> Result<&'static str> {
        match what {
            "plans" => Ok("DISCARD PLANS"),
            "sequences" => self.txn.discard_sequences().await.map(|()| "DISCARD SEQUENCES"),
            "temp" => self.discard_temporary().await.map(|()| "DISCARD TEMP"),
            _ => {
                self.forbid_block("DISCARD ALL")?;
                self.txn.settings.reset_all(true);
                self.deallocate(None)?;
                self.cursors.clear();
                if self.txn.keeps_home {
                    // Its locks are gone before the client hears so.
                    self.txn.borrow(ShardId::HOME).await?;
                    self.txn.rows_on(ShardId::HOME, "SELECT pg_catalog.pg_advisory_unlock_all()").await?;
                    self.txn.forget_home();
                }
                (self.txn.sequences, self.txn.channels, self.scope_settings) = Default::default();
                Ok("DISCARD ALL")
            }
        }
    }

    /// The shards that have rows of these relations.
    pub(super) fn holders(&self, names: &[Name]) -> ShardSet {
        let scope = self.scope.names();
        let is_spread =
            |table: &Arc<crate::catalog::Table>| table.placement != Placement::Local || table.definition.is_some();
        match names.iter().filter_map(|name| scope.table(name)).any(is_spread) {
            true => self.scope.catalog.shards(),
            false => ShardSet::one(ShardId::HOME),
        }
    }

    /// Runs a statement on the first shard, whose answer the client gets, and then on the others.
    pub(super) async fn everywhere(
        &mut self,
        shards: &ShardSet,
        statement: &Arc<Statement>,
        request: Request<'_>,
    ) -> Result<Progress> {
        let first = shards.first().unwrap_or(ShardId::HOME);
        let progress =
            self.relay(first, Relayed::of(Subject::Statement(statement)), Request { max_rows: 0, ..request }).await?;
        let others: ShardSet = shards.iter().skip(1).collect();
        let catalog = self.scope.catalog.clone();
        for shard in others.iter() {
            let connection = self.txn.request(shard)?;
            let parsed = connection.parse(&statement.sql, |oid| catalog.shard_oid(shard, oid));
            connection.bind("", parsed, request.arguments, &Formats::Text);
            connection.execute("", 0);
        }
        self.txn.finish_quietly(&others).await.map(|_| progress)
    }

    /// A procedure or a `DO` block.
    async fn run_code(&mut self, statement: &Arc<Statement>, route: &Route, request: Request<'_>) -> Result<Progress> {
        let subject = Subject::Statement(statement);
        if route.conduct.ddl {
            return Err(super::schema::ddl::ddl_in_function());
        }
        self.admit_or_restart(Use::Routed(route, subject, request.arguments)).await?;
        self.watch_session(&route.conduct).await?;
        let shard = self.sole_shard(route, self.inputs(subject, request.arguments))?.unwrap_or(ShardId::HOME);
        self.enter(route, shard, subject, request.arguments).await?;
        let relayed = Relayed { description: statement.description.get().cloned(), ..Relayed::of(subject) };
        let progress = self.relay(shard, relayed, request).await?;
        self.leave(route, shard, subject, request.arguments).await.map(|()| progress)
    }
}
