//! The state of one running statement.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::call_scope::CallScope;
use super::key_events::KeyEvents;
use super::name_cache::NameCache;
use super::offload::Offload;
use super::request::Request;
use super::shared::SharedState;
use super::text::{Statement, StatementSource};
use super::workload::Tier;
use crate::backend::Settings;
use crate::bind::{StatusView, WriteTarget};
use crate::cluster::{Activity, IndexRead, Role};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Pruning, QueryValues, Route, SchemaChange};
use crate::sql::Tokens;
use crate::txn::{RouteValidity, SessionSettings, Transaction, VersionHold};
use crate::wire::{Arguments, Oid, Output, Tag};

/// How deep statements can nest without a call of a function between them.
const MOST_NESTING: u16 = 100;
const MOST_CALLS: u16 = 200;

pub struct StatementCtx<'a> {
    pub txn: &'a mut Transaction,
    pub out: &'a mut Output,
    pub names: &'a mut NameCache,
    pub shared: &'a Arc<SharedState>,
    pub offload: &'a Offload,
    /// `None` in an internal session, which has no client.
    host: Option<&'a dyn Host>,
    pub reach: ShardReach,
    pub row_movement: Option<PendingMovement>,
    pub key_events: KeyEvents,
    /// The client's own `lock_timeout`, while a shorter one is in force.
    pub own_lock_timeout: Option<Option<String>>,
    pub call: CallScope,
    /// `pg_trigger_depth()`, as far as the proxy has fired the triggers.
    pub trigger_depth: u16,
    /// The statement is part of a write whose triggers an enclosing statement will fire.
    pub is_in_write: bool,
    /// The enclosing statement's index lookups. They are put back in the transaction when this statement ends.
    outer_reads: Vec<IndexRead>,
    depth: u16,
    calls: u16,
}

/// The services that a query needs from folders above `exec`, which `exec` cannot import.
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

    /// Runs a `DO` block, a `CALL` or a query whose code needs several shards.
    fn run_code<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        statement: &'a Arc<Statement>,
        request: Request<'a>,
    ) -> BoxFuture<'a, Result<Tag>>;

    /// Call before a write that may fire lifted triggers. Fires its `BEFORE STATEMENT` triggers. Without targets, the
    /// write is a command that fires deferred triggers.
    fn begin_write<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        targets: &'a [WriteTarget],
    ) -> BoxFuture<'a, Result<()>>;

    /// Call after that write. Fires its other triggers, and writes the rows that the shards have intercepted. The output has
    /// `room` for so many more `RETURNING` rows of `query`. Returns how many more rows the command tag counts, or `None` if
    /// the shards had queued nothing.
    fn end_write<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        targets: &'a [WriteTarget],
        query: Option<(&'a Arc<Statement>, Request<'a>)>,
        room: u64,
    ) -> BoxFuture<'a, Result<Option<u64>>>;

    /// Does what the lifted foreign keys call for at the end of a write.
    fn enforce_keys<'a>(&'a self, ctx: &'a mut StatementCtx<'_>, events: KeyEvents) -> BoxFuture<'a, Result<()>>;

    /// Checks the lifted foreign keys that are deferred until the commit.
    fn check_deferred_keys<'a>(&'a self, ctx: &'a mut StatementCtx<'_>) -> BoxFuture<'a, Result<()>>;

    /// Runs a `COPY FROM` whose data the proxy has held, because stubs may need answers for it.
    fn replay_copy<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        statement: &'a Arc<Statement>,
        data: &'a [u8],
    ) -> BoxFuture<'a, Result<Tag>>;

    /// Runs a utility command for stored code. It cannot use the session's cursors or prepared statements.
    fn run_utility<'a>(
        &'a self,
        ctx: &'a mut StatementCtx<'_>,
        statement: &'a Arc<Statement>,
        request: Request<'a>,
    ) -> BoxFuture<'a, Result<Tag>>;
}

/// Which shards a statement has used, for the metrics and `pgweave.statements`.
#[derive(Clone, Copy)]
pub struct ShardReach {
    pub tier: Tier,
    /// How many shards were used. Zero for a utility statement.
    pub shards: usize,
    /// The shard that was used. Meaningful only if `shards` is 1.
    pub served_by: ShardId,
}

/// Row movement work that is due after a step which changes distribution keys, or which could miss a concurrently moved
/// row.
pub struct PendingMovement {
    pub shards: ShardSet,
    /// The step may have given its own rows keys that belong on other shards.
    pub moves: bool,
    /// If another transaction moves a row of these tables off a held shard during the step, the statement retries.
    pub watched: Option<(VersionHold, Vec<Oid>)>,
}

/// The part of a session that each of its statements borrows. Background work has one without a client.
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
        // A rule in the shard map can move rows, and so run their table's code, which expects the usual search path.
        settings.set("search_path", (role == Role::Own).then_some("pg_catalog, \"$user\", public, pg_temp"));
        Self {
            names: NameCache::new(&cluster),
            txn: Transaction::new(cluster, activity, SessionSettings::new(Arc::new(settings))),
            out,
            shared,
            offload: Arc::default(),
        }
    }

    /// A session under pgweave's own login, whose output is discarded.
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
            key_events: KeyEvents::default(),
            own_lock_timeout: None,
            call: CallScope::default(),
            trigger_depth: 0,
            is_in_write: false,
            outer_reads: Vec::new(),
            depth: 0,
            calls: 0,
        }
    }
}

impl<'a> StatementCtx<'a> {
    /// The context for a statement inside this one. The two are routed, retried and fenced against moves as one.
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
            key_events: KeyEvents::default(),
            own_lock_timeout: None,
            call: self.call.clone(),
            trigger_depth: self.trigger_depth,
            is_in_write: self.is_in_write,
            depth: self.depth + 1,
            calls: self.calls,
        })
    }

    /// The context for the body of a function. The caller must see to it that the stack has room.
    pub fn nested_call(&mut self) -> Result<StatementCtx<'_>> {
        if self.calls >= MOST_CALLS {
            let message = format!("calls of functions can nest {MOST_CALLS} deep at the most");
            return Err(
                SqlError::new(SqlState::STATEMENT_TOO_COMPLEX, message).hint("Use a loop or a recursive query.")
            );
        }
        let mut nested = self.nested()?;
        (nested.depth, nested.calls) = (0, nested.calls + 1);
        Ok(nested)
    }

    /// Call when the statement's writes have been undone.
    pub fn forget_writes(&mut self) {
        (self.row_movement, self.key_events) = Default::default();
    }

    pub fn host(&self) -> Result<&'a dyn Host> {
        self.host.ok_or_else(|| SqlError::internal("its own statement needs a client's session"))
    }

    /// Brings [`Self::names`] up to date with the current catalog and settings.
    pub fn refresh(&mut self) -> impl Future<Output = Result<()>> {
        self.names.refresh(self.txn, self.shared)
    }

    pub fn has_current_catalog(&self) -> bool {
        self.names.has_current_catalog(self.txn)
    }

    /// Keeps the home connection with the client, because the statement leaves session state in that backend.
    pub fn keep_home(&mut self) {
        (self.txn.keeps_home, self.txn.may_leave_home) = (true, true);
        self.names.expect_temporary_change();
    }

    /// One execution's literals and parameters, for shard pruning.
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
