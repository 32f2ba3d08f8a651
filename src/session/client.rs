//! One client's session, as the protocol drives it.
//!
//! After any error the protocol calls [`Session::fail`], which stops the statement and rolls it back.

use std::sync::Arc;

use super::dispatch::{Served, run_statement};
use super::encoding::{binary_text, charset, converted_encoding};
use super::home::{call_large_object_function, try_leaving_home};
use super::listen::pass_notifications;
use super::service::Service;
use super::settings::adopt_startup_settings;
use super::state::SessionState;
use crate::backend::Settings;
use crate::cluster::{Activity, Role};
use crate::error::{Attempt, Result, SqlError, SqlState};
use crate::exec::{CopyIn, Rows, after_transaction, commit_transaction, copy_data, copy_done, send_rows};
use crate::index::as_user_index_error;
use crate::sql::Tokens;
use crate::sql::search::without_literals;
use crate::statement::{
    Offload, Request, SessionCore, ShardReach, Statement, StatementCtx, StatementSource, check_syntax, statement_for,
};
use crate::status::cancel_clients;
use crate::txn::{
    Lifetime, Timeouts, TxnBlock, check_not_failed, flush_sequences_after_statement, has_unflushed_sequences,
    read_back_settings,
};
use crate::wire::{Arguments, Description, Frame, Oid, Output, Tag, Transcoder, put};

/// After this many retries, a read takes the write fence.
const RETRIES_BEFORE_FENCE: usize = 2;

pub struct Session {
    /// The transaction, the output and the name context, which each statement borrows.
    core: SessionCore,
    pub state: SessionState,
    service: Arc<Service>,
    /// The settings that the client was last told of.
    reported: Option<Arc<Settings>>,
    /// The settings that `timeouts` and the output's encoding come from.
    followed: Option<Arc<Settings>>,
    pub timeouts: Timeouts,
    /// The transaction's epoch when the cursors were last brought up to date.
    epoch: u64,
}

impl Session {
    pub fn new(service: Arc<Service>, role: Role, out: Output) -> Self {
        let (core, state) =
            (SessionCore::new(service.shared.clone(), role, out), SessionState::new(service.loads.clone()));
        Self { core, state, service, reported: None, followed: None, timeouts: Timeouts::default(), epoch: 0 }
    }

    /// Checks the settings of a start-up message, and makes them the values that RESET goes back to.
    pub async fn log_in(&mut self, given: Settings) -> Result<()> {
        adopt_startup_settings(&mut self.core.txn, &self.service, given).await.map(|()| self.report_settings())
    }

    pub fn has_new_settings(&self) -> bool {
        self.followed.as_ref().is_none_or(|followed| !Arc::ptr_eq(followed, &self.core.txn.settings.current))
    }

    pub async fn follow_settings(&mut self) -> Result<()> {
        let (SessionCore { txn, out, .. }, service) = (&mut self.core, &self.service);
        let current = txn.settings.current.clone();
        self.timeouts = Timeouts::of(&current);
        txn.has_idle_timeout = self.timeouts.limits_idling();
        let encoding = converted_encoding(&current);
        if encoding != out.transcoder.as_ref().map(|transcoder| transcoder.charset.name()) {
            out.flush().await?;
            out.transcoder = match encoding {
                Some(name) => Some(Box::new(Transcoder::new(charset(service, name).await?))),
                None => None,
            };
        }
        self.followed = Some(current);
        Ok(())
    }

    /// The error that ends a session whose idle timeout has passed.
    pub fn idle_error(&self) -> SqlError {
        Timeouts::idle_error(self.txn_status() != b'I')
    }

    /// Lets the transcoder look up the types of the next statement's binary values.
    pub fn expect_types(&mut self) {
        let catalog = self.core.names.catalog.clone();
        if let Some(transcoder) = &mut self.core.out.transcoder {
            transcoder.binary_text = Box::new(move |oid| binary_text(&catalog, oid));
        }
    }

    pub fn set_unnamed_portal(&mut self, is_open: bool) {
        self.core.txn.listings.has_unnamed_portal = is_open;
    }

    pub(super) fn statement(&mut self) -> (StatementCtx<'_>, &mut SessionState) {
        (self.core.statement_with(Some(&*self.service)), &mut self.state)
    }

    /// Runs a client's statement. Also shows it as the session's activity, counts it, and logs it if it is slow.
    pub async fn serve(&mut self, source: StatementSource<'_>, request: Request<'_>) -> Result<Served> {
        let txn = &mut self.core.txn;
        txn.check_home()?;
        txn.activity.set_statement_text(source.tokens().text);
        txn.update_timer();
        let is_lone = txn.block == TxnBlock::None;
        if txn.has_unread_settings() {
            Box::pin(read_back_settings(txn, false)).await?;
        }
        let (mut served, reach) = self.run_with_retries(source, request).await;
        if has_unflushed_sequences(&self.core.txn) && matches!(served, Ok(Served::Done(_))) {
            served = Box::pin(flush_sequences_after_statement(&mut self.core.txn)).await.and(served);
        }
        if self.core.txn.has_unread_settings()
            && let Ok(so_far) = &served
        {
            served =
                Box::pin(self.read_back_after_statement(so_far, source, request.arguments, is_lone)).await.and(served);
        }
        if self.epoch != self.core.txn.epoch {
            self.after_transaction().await;
        }
        match &served {
            // A shard's own `transaction_timeout` may have fired first. Report the proxy's timeout instead of that
            // error.
            Err(_) => self.core.txn.check_timer()?,
            Ok(_) if self.core.txn.block == TxnBlock::None => {}
            Ok(_) => self.core.txn.update_timer(),
        }
        if !self.core.out.cancels.is_empty() {
            let asked = std::mem::take(&mut self.core.out.cancels);
            if matches!(served, Ok(Served::Done(_) | Served::Suspended(_))) {
                served = Box::pin(cancel_clients(&mut self.statement().0, asked)).await.and(served);
            }
        }
        self.count(source, reach, served.is_err());
        served
    }

    /// Runs the statement again for as long as it fails with a [`Retry`](crate::error::Retry) that can be hidden.
    async fn run_with_retries(
        &mut self,
        source: StatementSource<'_>,
        request: Request<'_>,
    ) -> (Result<Served>, ShardReach) {
        let mut retries = 0;
        loop {
            let (mut ctx, state) = self.statement();
            // After a few retries, even a read takes the write fence, so that cutovers cannot starve it.
            ctx.txn.validity.needs_write_fence = retries >= RETRIES_BEFORE_FENCE;
            ctx.txn.validity.retries = retries;
            let (is_lone, sent) = (ctx.txn.block == TxnBlock::None, ctx.out.sent());
            let served = run_statement(&mut ctx, state, source, request).await;
            let may_retry = served.as_ref().is_err_and(|error| {
                let (has_current_catalog, may_cross) = (ctx.has_current_catalog(), ctx.txn.validity.may_cross);
                let attempt = Attempt { is_lone, retries, has_current_catalog, may_cross };
                ctx.txn.activity.explain(error.clone()).retry().is_some_and(|retry| retry.is_allowed(attempt))
            });
            if !may_retry || !ctx.out.rewind(sent) {
                return (served.map_err(|error| state.cursors.explain_missing(error)), ctx.reach);
            }
            retries += 1;
            if is_lone {
                Box::pin(ctx.txn.fail()).await;
                ctx.txn.start_statement();
            } else if let Err(error) = Box::pin(ctx.txn.drain()).await {
                return (Err(error), ctx.reach);
            }
            ctx.txn.return_borrowed();
        }
    }

    fn count(&self, source: StatementSource<'_>, reach: ShardReach, failed: bool) {
        let (txn, shards) = (&self.core.txn, reach.shards);
        let (time, tier) = (txn.statement_time(), if shards == 0 { "utility" } else { reach.tier.name() });
        if time >= txn.cluster.config().log.slow_statement {
            let (user, statement) = (txn.login(), without_literals(source.tokens()));
            tracing::warn!(seconds = time.as_secs_f64(), user, tier, shards, failed, statement, "a slow statement");
        }
        if !failed {
            let shard =
                if shards == 1 { txn.cluster.shard(reach.served_by).endpoint.name.clone() } else { Arc::default() };
            self.service.metrics.count(tier, shard, time);
        }
    }

    /// Reads back the settings that a statement's code may have changed. `is_lone` if it is the whole transaction.
    async fn read_back_after_statement(
        &mut self,
        served: &Served,
        source: StatementSource<'_>,
        arguments: &Arguments,
        is_lone: bool,
    ) -> Result<()> {
        let (names, tracker) = (&self.core.names, self.core.txn.track_settings());
        if tracker.any {
            for name in names.setters.guesses(&names.catalog, source.tokens(), arguments) {
                tracker.names.entry(name).or_insert(Lifetime::Unknown);
            }
        }
        tracker.has_portal |= matches!(served, Served::Suspended(Some(_)));
        if matches!(served, Served::CopyIn(_)) { Ok(()) } else { read_back_settings(&mut self.core.txn, is_lone).await }
    }

    /// Handles Parse. Postgres checks the statement now, unless `unchecked`: then a Bind follows, and gives any error.
    pub async fn prepare(&mut self, name: &str, text: &str, types: &[Oid], unchecked: bool) -> Result<()> {
        let (mut ctx, state) = self.statement();
        let statement = statement_for(&mut ctx, text, types).await?;
        state.prepare(&mut ctx, name, statement, None, unchecked).await
    }

    /// The named prepared statement, resolved under the current catalog and settings.
    pub async fn prepared(&mut self, name: &str) -> Result<Arc<Statement>> {
        let (mut ctx, state) = self.statement();
        state.prepared(&mut ctx, name).await
    }

    pub async fn describe(&mut self, statement: &Statement) -> Result<Arc<Description>> {
        let (mut ctx, state) = self.statement();
        state.describe(&mut ctx, statement).await
    }

    pub async fn check_syntax(&mut self, tokens: Tokens<'_>) -> Result<()> {
        check_syntax(&mut self.statement().0, tokens).await
    }

    /// Sends the next rows of a suspended portal.
    pub async fn resume(&mut self, statement: &Statement, rows: Box<Rows>, max_rows: u32) -> Result<Served> {
        check_not_failed(&self.core.txn, &statement.command)?;
        send_rows(&mut self.statement().0, rows, max_rows).await.map(Served::from)
    }

    pub async fn copy_data(&mut self, copy: &mut CopyIn, data: &[u8]) -> Result<()> {
        copy_data(&mut self.statement().0, copy, data).await
    }

    pub async fn copy_done(&mut self, copy: CopyIn) -> Result<Tag> {
        copy_done(&mut self.statement().0, copy).await
    }

    /// Handles a FunctionCall message, which drivers use for large objects.
    pub async fn call_function(&mut self, call: &Frame) -> Result<()> {
        call_large_object_function(&mut self.statement().0, call).await?;
        self.commit_implicit().await
    }

    /// Opens an implicit block for the statements that follow, at the session's isolation level.
    pub async fn open_implicit(&mut self) -> Result<()> {
        let SessionCore { txn, names, shared, .. } = &mut self.core;
        names.refresh(txn, shared).await.map(|()| txn.open_implicit())
    }

    /// Commits, unless the client has a transaction block open.
    pub async fn commit_implicit(&mut self) -> Result<()> {
        if matches!(self.core.txn.block, TxnBlock::Explicit | TxnBlock::Failed) {
            return Ok(());
        }
        let outcome = commit_transaction(&mut self.statement().0).await;
        self.after_transaction().await;
        outcome
    }

    async fn after_transaction(&mut self) {
        let txn = &mut self.core.txn;
        if std::mem::replace(&mut self.epoch, txn.epoch) != txn.epoch {
            self.state.cursors.after_transaction(txn.committed_epoch);
        }
        // The role may have been dropped and recreated, and a pooled backend that was set to it would have the old one.
        if txn.block == TxnBlock::None
            && std::mem::take(&mut txn.has_set_role)
            && let (Role::User(_), Ok(known)) = (txn.activity.role, self.service.defaults_of(txn.activity.role))
        {
            Box::pin(known.check_roles(&txn.cluster, txn.activity.role)).await;
        }
    }

    /// Reports the error, once the shards have undone the statement.
    pub async fn fail(&mut self, error: SqlError) {
        let mut error = as_user_index_error(&self.core.names, self.core.txn.activity.explain(error));
        self.core.txn.fail().await;
        if self.core.txn.depth() == 0 {
            after_transaction(&mut self.statement().0);
            self.after_transaction().await;
        }
        self.state.cursors.after_savepoint(self.core.txn.depth());
        self.core.names.after_savepoint();
        let is_unknown = error.is(&SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE)
            && matches!(error.field(b'R'), Some("currval_oid" | "lastval"))
            && !error.field(b'W').is_some_and(|context| context.contains("function pgweave."));
        if is_unknown && self.core.txn.sequences.is_used() {
            let reason = "currval and lastval cannot see an earlier transaction's values from here";
            error = SqlError::refusal(
                reason,
                "Call them in the statement's own text, or call nextval in this transaction.",
            );
        }
        self.service.metrics.count_error(&error);
        self.core.out.error(&error);
    }

    /// Ends a request: call it before ReadyForQuery. Sends pending notifications and ParameterStatus messages.
    pub async fn become_idle(&mut self) {
        let core = &mut self.core;
        let is_between = core.txn.block == TxnBlock::None;
        if is_between && core.txn.keeps_home && core.txn.may_leave_home && self.state.cursors.is_empty() {
            Box::pin(try_leaving_home(&mut core.statement())).await;
        }
        core.txn.activity.stop().await;
        if is_between && core.txn.subscription.is_some() {
            Box::pin(self.pass_notifications(true)).await;
        }
        self.core.txn.activity.set_idle(!is_between);
        self.core.offload.finish();
        self.report_settings();
    }

    pub async fn pass_notifications(&mut self, fresh: bool) {
        pass_notifications(&mut self.core.statement(), fresh).await;
    }

    /// Sends ParameterStatus for what has changed.
    fn report_settings(&mut self) {
        let (txn, current) = (&self.core.txn, &self.core.txn.settings.current);
        if self.reported.as_ref().is_some_and(|reported| Arc::ptr_eq(reported, current)) {
            return;
        }
        for (name, default) in txn.defaults.reported.iter() {
            let value = |settings: &'_ Settings| {
                let encoding = converted_encoding(settings).filter(|_| name == "client_encoding");
                encoding.or(settings.get(&name.to_lowercase())).unwrap_or(default).to_owned()
            };
            if self.reported.as_deref().map(value) != Some(value(current)) {
                put::strings(&mut self.core.out.buffer, b'S', &[name, &value(current)]);
            }
        }
        self.reported = Some(current.clone());
    }

    pub fn out(&mut self) -> &mut Output {
        &mut self.core.out
    }

    pub fn activity(&self) -> &Arc<Activity> {
        &self.core.txn.activity
    }

    pub fn offload(&self) -> &Arc<Offload> {
        &self.core.offload
    }

    /// The transaction status that ReadyForQuery reports: `I`, `T` or `E`.
    pub fn txn_status(&self) -> u8 {
        self.core.txn.status()
    }

    /// Changes when a transaction ends, so a portal with another epoch no longer exists.
    pub fn txn_epoch(&self) -> u64 {
        self.core.txn.epoch
    }

    /// Changes with each write of the transaction.
    pub fn write_count(&self) -> u64 {
        self.core.txn.top_level.writes
    }

    pub fn start_statement(&mut self) {
        self.core.txn.start_statement();
    }

    /// Drops the unread rows of a suspended portal.
    pub fn close_rows(&mut self, mut rows: Rows) {
        rows.close(&mut self.core.txn);
    }

    /// Rolls back any open transaction, and closes the client's socket.
    pub async fn close(&mut self) {
        self.core.txn.activity.stop().await;
        Box::pin(self.core.txn.rollback()).await;
        self.core.out.close().await;
    }
}
