//! Runs one client's statements, and writes their answers. Knows nothing of how the client's messages arrive.
//!
//! A statement's tag is returned and not written, because a commit may have to come first. After any error the caller
//! calls [`Executor::fail`], which stops and rolls back whatever the statement left running.

mod batch;
mod clients;
mod conduct;
mod copy;
mod effort;
mod fanout;
mod index;
mod lookup;
mod metrics;
mod moves;
mod narrow;
mod output;
mod query;
mod relay;
mod reports;
mod schema;
mod service;
mod session;
mod statement;
mod translate;
mod upkeep;
mod utility;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use copy::CopyIn;
pub use fanout::rows::Rows;
use foldhash::HashMap;
pub use output::Output;
pub use service::Service;
pub use statement::Statement;

use self::effort::Effort;
use self::session::scope::Scope;
use self::session::timeout::TransactionTimer;
use self::session::{cursor, prepared};
use self::upkeep::Departures;
use crate::advisor::{Tier, without_literals};
use crate::backend::Settings;
use crate::cluster::{Activity, Interrupt, Role, Subscription};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::plan::Known;
use crate::sql::command::{Command, TransactionCommand};
use crate::sql::{Tokens, classify};
use crate::txn::{Block, Passage, SessionSettings, Transaction, rerouted};
use crate::wire::{Arguments, Formats, Tag};

const MOST_RETRIES: usize = 10;
/// After this many, a read keeps switches away as a write does.
const MOST_REROUTES: usize = 2;

pub struct Executor {
    pub service: Arc<Service>,
    pub txn: Transaction,
    pub out: Output,
    pub effort: Arc<Effort>,
    scope: Arc<Scope>,
    /// The settings that `scope` was found for. `None` when it must be found again.
    scope_settings: Option<Arc<Settings>>,
    /// The transaction may have made or dropped a temporary relation.
    changed_temporary: bool,
    /// The session may no longer need the connection that it keeps.
    may_leave_home: bool,
    subscription: Option<Box<Subscription>>,
    /// Statements by name, whether from Parse or from `PREPARE`.
    prepared: HashMap<String, prepared::Prepared>,
    cursors: HashMap<String, cursor::Cursor>,
    /// The parameters that Postgres reports, as they are without any setting.
    defaults: Arc<BTreeMap<String, String>>,
    custom_defaults: Arc<BTreeMap<String, String>>,
    /// The transaction has chosen a role for the session.
    has_set_role: bool,
    timer: Option<TransactionTimer>,
    /// The settings that the client was last told of.
    reported: Option<Arc<Settings>>,
    /// Counts the transactions that have ended, so that portals can tell when theirs has.
    pub epoch: u64,
    departures: Option<Departures>,
    /// What shards have said about the running statement's values.
    known: Known,
    /// How the running statement has been run so far, and on how many shards.
    reach: (Tier, usize),
    /// The shard, if it was one.
    served_by: ShardId,
    portals_opened: u64,
    /// Queries until the next whose key is sampled.
    unsampled: u8,
    key: Vec<u8>,
}

/// How a client wants a statement run.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub arguments: &'a Arguments,
    pub formats: &'a Formats,
    pub describe: Describe,
    /// Zero for all.
    pub max_rows: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Describe {
    No,
    /// As the simple protocol does.
    IfRows,
    Yes,
}

pub enum Progress {
    Done(Tag),
    /// The row limit was reached. With `None`, the portal is already gone.
    Suspended(Option<Box<Rows>>),
    CopyIn(Box<CopyIn>),
}

/// What is to be run: a Query message's text needs no [`Statement`] unless it needs a plan.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Text(Tokens<'a>),
    Statement(&'a Arc<Statement>),
}

impl<'a> Subject<'a> {
    fn tokens(self) -> Tokens<'a> {
        match self {
            Self::Text(tokens) => tokens,
            Self::Statement(statement) => statement.tokens(),
        }
    }
}

impl Executor {
    pub fn new(service: Arc<Service>, role: Role, out: Output) -> Self {
        let cluster = service.cluster.clone();
        let activity = Activity::register(&cluster, role);
        let mut settings = Settings::default();
        // A rule of the shard map can move rows, and so run their table's code.
        settings.set("search_path", (role == Role::Own).then_some("pg_catalog, \"$user\", public, pg_temp"));
        Self {
            scope: Arc::new(Scope::blank(&cluster)),
            txn: Transaction::new(cluster, activity, SessionSettings::new(Arc::new(settings))),
            service,
            out,
            effort: Arc::default(),
            scope_settings: None,
            changed_temporary: false,
            may_leave_home: false,
            subscription: None,
            prepared: HashMap::default(),
            cursors: HashMap::default(),
            defaults: Arc::default(),
            custom_defaults: Arc::default(),
            has_set_role: false,
            timer: None,
            reported: None,
            epoch: 0,
            departures: None,
            known: Known::default(),
            reach: Default::default(),
            served_by: ShardId::HOME,
            portals_opened: 0,
            unsampled: rand::random_range(0..moves::SAMPLE_EVERY),
            key: Vec::new(),
        }
    }

    /// A client's own statement, which is shown, counted, and logged if it is slow.
    pub async fn serve(&mut self, subject: Subject<'_>, request: Request<'_>) -> Result<Progress> {
        self.txn.check_home()?;
        self.txn.activity.show(subject.tokens().text);
        self.reach = (Tier::OneShard, 0);
        self.update_timer();
        let is_alone = self.txn.block == Block::None;
        if self.txn.has_unread_settings() {
            Box::pin(self.follow_settings(false)).await?;
        }
        let mut outcome = self.execute(subject, request).await;
        if self.txn.has_unflushed_draws() && matches!(outcome, Ok(Progress::Done(_))) {
            outcome = Box::pin(self.txn.end_draws()).await.and(outcome);
        }
        if self.txn.has_unread_settings()
            && let Ok(progress) = &outcome
        {
            let given = (subject.tokens(), request.arguments);
            outcome = Box::pin(self.follow_statement(progress, given, is_alone)).await.and(outcome);
        }
        match &outcome {
            // A shard's own timer may have been first.
            Err(_) => self.check_timer()?,
            Ok(_) if self.txn.block == Block::None => {}
            Ok(_) => self.update_timer(),
        }
        if !self.out.cancels.is_empty() {
            let asked = std::mem::take(&mut self.out.cancels);
            if matches!(outcome, Ok(Progress::Done(_) | Progress::Suspended(_))) {
                outcome = Box::pin(self.cancel_clients(asked)).await.and(outcome);
            }
        }
        let (time, (tier, shards), cluster) = (self.txn.statement_time(), self.reach, &self.txn.cluster);
        let tier = if shards == 0 { "utility" } else { tier.name() };
        let shard = if shards == 1 { cluster.shard(self.served_by).endpoint.name.clone() } else { Arc::default() };
        if time >= cluster.config().log.slow_statement {
            let (user, statement, failed) = (self.login(), without_literals(subject.tokens()), outcome.is_err());
            tracing::warn!(seconds = time.as_secs_f64(), user, tier, shards, failed, statement, "a slow statement");
        }
        outcome.inspect(|_| self.service.metrics.count(tier, shard, time))
    }

    /// Comes before ReadyForQuery.
    pub async fn come_to_rest(&mut self) {
        let is_between = self.txn.block == Block::None;
        if is_between && self.txn.keeps_home && self.may_leave_home {
            Box::pin(self.try_leaving_home()).await;
        }
        self.txn.activity.stop().await;
        if is_between && self.subscription.is_some() {
            Box::pin(self.pass_notifications(true)).await;
        }
        self.txn.activity.rest(!is_between);
        self.effort.rest();
        self.report_settings();
    }

    async fn execute(&mut self, subject: Subject<'_>, request: Request<'_>) -> Result<Progress> {
        let classified;
        let command = match subject {
            Subject::Statement(statement) => &statement.command,
            Subject::Text(tokens) => {
                classified = classify(tokens);
                &classified
            }
        };
        self.check_not_failed(command)?;
        let mut retries = 0;
        self.txn.passage = Passage::default();
        loop {
            let (alone, sent) = (self.txn.block == Block::None, self.out.sent());
            let outcome = match command {
                Command::Query => self.counted_query(subject, request).await,
                Command::Transaction(command) => Box::pin(self.control(command, request)).await,
                Command::Ddl { .. }
                | Command::Do { .. }
                | Command::Truncate
                | Command::Lock(_)
                | Command::Maintenance => Box::pin(self.locking_utility(command, subject, request)).await,
                command => Box::pin(self.utility(command, subject, request)).await,
            };
            // The client has heard nothing, and need not know that the statement ran again.
            let Some(error) = outcome.as_ref().err().filter(|_| self.out.can_rewind(sent)) else {
                return outcome;
            };
            let missed_index = error.field(b'n') == Some("entries_taken") && !self.has_current_catalog();
            let overtaken = (Departures::overtook(error) || missed_index) && retries < MOST_RETRIES;
            let is_stopped = overtaken || self.txn.activity.explain(error.clone()) == Interrupt::Moved.error();
            if !(alone && is_stopped || *error == rerouted()) {
                return outcome;
            }
            (retries, self.departures) = (retries + 1, None);
            self.out.rewind(sent);
            if alone {
                Box::pin(self.txn.fail()).await;
                self.txn.start_statement();
            } else {
                Box::pin(self.txn.drain()).await?;
                self.txn.shed();
            }
            self.txn.passage = Passage { is_bound: retries >= MOST_REROUTES, ..Passage::default() };
        }
    }

    pub fn check_not_failed(&self, command: &Command) -> Result<()> {
        use TransactionCommand::{Commit, Rollback, RollbackTo};
        let ends =
            matches!(command, Command::Empty | Command::Transaction(Commit { .. } | Rollback { .. } | RollbackTo(_)));
        if self.txn.block != Block::Failed || ends {
            return Ok(());
        }
        let message = "current transaction is aborted, commands ignored until end of transaction block";
        Err(SqlError::new(SqlState::IN_FAILED_SQL_TRANSACTION, message))
    }

    /// Makes the statements that follow one transaction, at the session's isolation level.
    pub async fn open_implicit(&mut self) -> Result<()> {
        self.refresh().await.map(|()| self.txn.open_implicit())
    }

    /// Commits, unless the client has a transaction block open.
    pub async fn commit_implicit(&mut self) -> Result<()> {
        if matches!(self.txn.block, Block::Explicit | Block::Failed) {
            return Ok(());
        }
        self.commit().await
    }

    async fn commit(&mut self) -> Result<()> {
        if self.txn.has_unread_settings()
            && let Err(error) = Box::pin(self.follow_settings(true)).await
        {
            self.txn.activity.stop().await;
            self.txn.rollback().await;
            self.after_transaction();
            return Err(error);
        }
        self.check_timer()?;
        self.timer = None;
        if self.txn.state.channels.is_some() {
            Box::pin(self.subscribe()).await;
        }
        let outcome = match self.txn.progress.may_index {
            true => Box::pin(self.commit_after_triggers()).await,
            false => self.txn.commit().await,
        };
        if outcome.is_ok() {
            self.cursors.values_mut().for_each(|cursor| cursor.is_kept = cursor.held);
        }
        if !self.txn.outlasting.is_empty() {
            self.keep_outlasting_settings();
        }
        self.after_transaction();
        if std::mem::take(&mut self.has_set_role) {
            Box::pin(self.check_roles()).await;
        }
        outcome
    }

    /// Reports the error, once the shards have undone the statement.
    pub async fn fail(&mut self, error: SqlError) {
        self.departures = None;
        let mut error = self.as_twin_error(self.txn.activity.explain(error));
        self.txn.fail().await;
        if self.txn.depth() == 0 {
            self.after_transaction();
        }
        self.after_savepoint();
        let is_unknown = error.is(&SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE)
            && matches!(error.field(b'R'), Some("currval_oid" | "lastval"))
            && !error.field(b'W').is_some_and(|context| context.contains("function pgweave."));
        if is_unknown && self.txn.sequences.is_used() {
            let reason = "currval and lastval cannot see an earlier transaction's values from here";
            error = SqlError::refusal(
                reason,
                "Call them in the statement's own text, or draw the value in this transaction.",
            );
        }
        self.service.metrics.count_error(&error);
        self.out.error(&error);
    }

    fn after_transaction(&mut self) {
        self.epoch += 1;
        (self.departures, self.timer) = (None, None);
        self.pass_notices();
        self.cursors.retain(|_, cursor| cursor.is_kept);
        if std::mem::take(&mut self.changed_temporary) {
            self.scope_settings = None;
        }
    }

    fn after_savepoint(&mut self) {
        let depth = self.txn.depth();
        self.cursors.retain(|_, cursor| cursor.is_kept || cursor.depth < depth);
        self.scope_settings.take_if(|_| self.changed_temporary);
    }

    fn pass_notices(&mut self) {
        self.txn.notices.drain(..).for_each(|notice| self.out.notice(&notice));
    }
}
