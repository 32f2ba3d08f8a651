//! The state of one running statement.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::name_cache::NameCache;
use super::offload::Offload;
use super::request::Request;
use super::shared::SharedState;
use super::text::{Statement, StatementSource};
use super::workload::Tier;
use crate::backend::Settings;
use crate::bind::StatusView;
use crate::cluster::{Activity, IndexRead, Role};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Pruning, QueryValues, Route, SchemaChange};
use crate::sql::Tokens;
use crate::txn::{RouteValidity, SessionSettings, Transaction};
use crate::wire::{Arguments, Output, Tag};

/// Statements inside statements.
const MOST_NESTING: u16 = 100;

pub struct StatementCtx<'a> {
    pub txn: &'a mut Transaction,
    pub out: &'a mut Output,
    pub names: &'a mut NameCache,
    pub shared: &'a Arc<SharedState>,
    pub offload: &'a Offload,
    /// `None` for pgweave's own work.
    host: Option<&'a dyn Host>,
    pub reach: ShardReach,
    pub row_movement: Option<PendingMovement>,
    /// The enclosing statement's reads of global indexes, which the transaction gets back when this one ends.
    outer_reads: Vec<IndexRead>,
    depth: u16,
}

/// What a query needs from the layers above `exec`.
pub trait Host: Sync {
    /// Supplies the rows of a view or function of schema `pgweave`.
    fn fill_view<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        view: StatusView,
        tokens: Tokens<'a>,
    ) -> BoxFuture<'a, Result<()>>;

    fn change_schema<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        change: SchemaChange,
        statement: &'a Arc<Statement>,
        route: &'a Route,
        request: Request<'a>,
    ) -> BoxFuture<'a, Result<Tag>>;
}

/// How a statement has run, for the metrics and `pgweave.statements`.
#[derive(Clone, Copy)]
pub struct ShardReach {
    pub tier: Tier,
    /// Zero for a statement that is no query.
    pub shards: usize,
    /// The shard, if it was one.
    pub served_by: ShardId,
}

/// What must follow a step that can change rows' distribution keys, or that can miss a row because others do.
pub struct PendingMovement {
    pub shards: ShardSet,
    /// The step's own rows may have to change shard.
    pub moves: bool,
    /// SQL that detects whether another transaction moved a row off a shard during the step. If so, it is retried.
    pub check_sql: Option<String>,
}

/// What a session lends to each of its statements. pgweave's own work has one without a client.
pub struct SessionCore {
    pub txn: Transaction,
    pub out: Output,
    pub names: NameCache,
    pub shared: Arc<SharedState>,
    pub offload: Arc<Offload>,
}

impl SessionCore {
    pub fn new(shared: Arc<SharedState>, role: Role, out: Output) -> Self {
        let cluster = shared.cluster.clone();
        let activity = Activity::register(&cluster, role);
        let mut settings = Settings::default();
        // A rule of the shard map can move rows, and so run their table's code.
        settings.set("search_path", (role == Role::Own).then_some("pg_catalog, \"$user\", public, pg_temp"));
        Self {
            names: NameCache::new(&cluster),
            txn: Transaction::new(cluster, activity, SessionSettings::new(Arc::new(settings))),
            out,
            shared,
            offload: Arc::default(),
        }
    }

    /// For work under pgweave's own login, which nobody hears.
    pub fn internal(shared: &Arc<SharedState>) -> Self {
        Self::new(shared.clone(), Role::Own, Output::muted())
    }

    pub fn statement(&mut self) -> StatementCtx<'_> {
        self.statement_with(None)
    }

    pub fn statement_with<'a>(&'a mut self, host: Option<&'a dyn Host>) -> StatementCtx<'a> {
        let Self { txn, out, names, shared, offload } = self;
        txn.validity = RouteValidity::default();
        let reach = ShardReach { tier: Tier::OneShard, shards: 0, served_by: ShardId::HOME };
        StatementCtx {
            txn,
            out,
            names,
            shared,
            offload,
            host,
            reach,
            row_movement: None,
            outer_reads: Vec::new(),
            depth: 0,
        }
    }
}

impl<'a> StatementCtx<'a> {
    /// For a statement that runs inside this one. The two are routed, retried and fenced against moves as one.
    pub fn nested(&mut self) -> Result<StatementCtx<'_>> {
        if self.depth >= MOST_NESTING {
            let message = format!("statements can nest {MOST_NESTING} deep at the most");
            return Err(SqlError::new(SqlState::STATEMENT_TOO_COMPLEX, message).hint("Split the statement."));
        }
        Ok(StatementCtx {
            outer_reads: std::mem::take(&mut self.txn.validity.index_reads),
            txn: self.txn,
            out: self.out,
            names: self.names,
            shared: self.shared,
            offload: self.offload,
            host: self.host,
            reach: self.reach,
            row_movement: None,
            depth: self.depth + 1,
        })
    }

    pub fn host(&self) -> Result<&'a dyn Host> {
        self.host.ok_or_else(|| SqlError::internal("its own statement needs a client's session"))
    }

    /// Makes [`Self::names`] those of the current catalog and settings.
    pub async fn refresh(&mut self) -> Result<()> {
        self.names.refresh(self.txn, self.shared).await
    }

    pub fn has_current_catalog(&self) -> bool {
        self.names.has_current_catalog(self.txn)
    }

    /// The statement leaves something in the home shard's backend, so that connection must stay with the client.
    pub fn keep_home(&mut self) {
        (self.txn.keeps_home, self.txn.may_leave_home) = (true, true);
        self.names.expect_temporary_change();
    }

    /// One execution's values, as key filters read them.
    pub fn values<'v>(
        &'v self,
        source: StatementSource<'v>,
        arguments: &'v Arguments,
        pruning: &'v Pruning,
    ) -> QueryValues<'v> {
        QueryValues {
            tokens: source.tokens(),
            arguments,
            types: source.parameter_types(),
            time: &self.names.time,
            pruning,
        }
    }
}

impl Drop for StatementCtx<'_> {
    fn drop(&mut self) {
        self.txn.validity.index_reads = std::mem::take(&mut self.outer_reads);
    }
}
