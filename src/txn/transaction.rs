//! The state of a transaction, its savepoints, and its end.
//!
//! Rolling back cannot fail: a connection that cannot be rolled back is closed, which rolls it back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use super::meters::Meters;
use super::parent_keys::ParentKeyChanges;
use super::participant::{Participant, modes_sql};
use super::sequences::Sequences;
use super::setting_tracker::{SettingTracker, ShardSettings};
use super::settings::{SessionSettings, SettingDefaults};
use super::timeout::TransactionTimer;
use super::validity::RouteValidity;
use crate::backend::Pooled;
use crate::catalog::Catalog;
use crate::cluster::{Activity, Cluster, Subscription};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::{Isolation, Modes};
use crate::wire::{Frame, Oid};

const MOST_SAVEPOINTS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TxnBlock {
    /// Each request to a shard commits by itself.
    None,
    /// Several statements, or one on several shards, without the client's BEGIN.
    Implicit,
    Explicit,
    Failed,
}

pub struct Transaction {
    pub cluster: Arc<Cluster>,
    pub activity: Arc<Activity>,
    pub block: TxnBlock,
    pub settings: SessionSettings,
    pub setting_tracker: Option<Box<SettingTracker>>,
    /// The watched settings that have outlasted the commit, for the session to take on.
    pub settings_after_commit: ShardSettings,
    /// The session's `default_transaction_isolation`.
    pub default_isolation: Isolation,
    /// Notices that arrived while committing, for the client.
    pub notices: Vec<Frame>,
    /// The home shard's connection stays with this client, for what it has left in that session.
    pub keeps_home: bool,
    pub(super) home_connection: Option<Pooled>,
    /// The session may no longer need the connection that it keeps.
    pub may_leave_home: bool,
    pub defaults: SettingDefaults,
    /// The transaction has chosen a role for the session.
    pub has_set_role: bool,
    pub subscription: Option<Box<Subscription>>,
    pub timer: Option<TransactionTimer>,
    /// Counts the client's transactions that have ended, so that portals and cursors can tell when theirs has.
    pub epoch: u64,
    /// The epoch of the latest one that committed.
    pub committed_epoch: Option<u64>,
    portals_opened: u64,
    pub sequences: Sequences,
    /// What `LISTEN` has committed.
    pub channels: Arc<BTreeSet<String>>,
    /// When the current statement started.
    pub(super) now: Instant,
    /// When the statement started that took the first connection.
    pub(super) began: Instant,
    pub(super) participants: Vec<Participant>,
    /// Where [`Self::next_from`] last found a frame, and the bytes that it has given since others last ran.
    pub(super) last_polled: usize,
    pub(super) bytes_since_yield: usize,
    pub state: SavepointState,
    pub(super) savepoints: Vec<Savepoint>,
    pub top_level: TopLevelState,
    pub validity: RouteValidity,
    pub(super) meters: Option<Box<Meters>>,
}

/// What a savepoint restores, beside the settings.
#[derive(Clone, Default)]
pub struct SavepointState {
    pub modes: Modes,
    /// The catalog as this transaction's DDL has left it.
    pub draft: Option<Arc<CatalogDraft>>,
    /// How many of [`TopLevelState::constraints`] are in force.
    pub(super) constraints: usize,
    /// The channels as its `LISTEN` and `UNLISTEN` have left them.
    pub channels: Option<Arc<BTreeSet<String>>>,
}

/// What no savepoint takes back.
#[derive(Default)]
pub struct TopLevelState {
    /// A query has run, so the isolation level is fixed.
    pub has_queried: bool,
    /// What `AND CHAIN` began it with. An error takes back any later change.
    pub inherited_modes: Modes,
    /// Grows with each statement that writes.
    pub writes: u64,
    /// The shards that have REPEATABLE READ's snapshot.
    pub(super) snapshots: Option<ShardSet>,
    /// The catalog that its snapshot's rows are placed by.
    pub(super) first_read_catalog: Option<Arc<Catalog>>,
    /// It must commit on this shard without PREPARE, which NOTIFY and temporary tables rule out.
    pub coordinator: Option<ShardId>,
    /// The value of `now()`, once a second shard needs it.
    pub clock: Option<String>,
    /// It changes the schema, which no isolation level stands in the way of.
    pub is_ddl: bool,
    /// It has run a statement whose deferred triggers may change a global index.
    pub has_deferred_index_work: bool,
    /// It has changed a global index.
    pub wrote_index: bool,
    /// The keys that followers have referred to before any row had them, by global index.
    pub missing_parents: BTreeSet<(u32, Vec<String>)>,
    /// Those of them whose row has just come.
    pub inserted_parents: BTreeSet<(u32, Vec<String>)>,
    /// The reference tables whose copies it has changed.
    pub written_references: BTreeSet<Oid>,
    pub parent_changes: ParentKeyChanges,
    /// Each `SET CONSTRAINTS` so far.
    pub(super) constraints: Vec<String>,
    /// Why no savepoint can bring it back.
    lost: Option<SqlError>,
}

pub struct Savepoint {
    name: String,
    pub(super) state: SavepointState,
    settings: SessionSettings,
}

pub struct CatalogDraft {
    pub catalog: Arc<Catalog>,
    /// Tables for which a plan made with the committed catalog would be wrong. The transaction has them locked.
    pub moved: BTreeSet<Oid>,
    /// It changes only where parts are or are to go, and leaves the schema alone.
    pub is_move: bool,
}

impl Transaction {
    pub fn new(cluster: Arc<Cluster>, activity: Arc<Activity>, settings: SessionSettings) -> Self {
        Self {
            cluster,
            activity,
            block: TxnBlock::None,
            settings,
            setting_tracker: None,
            settings_after_commit: ShardSettings::new(),
            default_isolation: Isolation::ReadCommitted,
            notices: Vec::new(),
            keeps_home: false,
            home_connection: None,
            may_leave_home: false,
            defaults: SettingDefaults::default(),
            has_set_role: false,
            subscription: None,
            timer: None,
            epoch: 0,
            committed_epoch: None,
            portals_opened: 0,
            sequences: Sequences::default(),
            channels: Arc::default(),
            now: Instant::now(),
            began: Instant::now(),
            participants: Vec::new(),
            last_polled: 0,
            bytes_since_yield: 0,
            state: SavepointState::default(),
            savepoints: Vec::new(),
            top_level: TopLevelState::default(),
            validity: RouteValidity::default(),
            meters: None,
        }
    }

    pub fn start_statement(&mut self) {
        self.validity = RouteValidity::default();
        self.restart_clock();
    }

    pub(super) fn restart_clock(&mut self) {
        self.now = Instant::now();
        if self.participants.is_empty() {
            self.began = self.now;
        }
        self.activity.start(self.now);
    }

    /// Until when a statement on these tables must wait, for DDL that is taking their locks again.
    pub fn held_back_until(&self, tables: &[Oid]) -> Option<Instant> {
        self.cluster.ddl_barrier.closed_until(self.began, tables).filter(|_| !self.activity.is_yielding())
    }

    pub fn statement_time(&self) -> std::time::Duration {
        self.now.elapsed()
    }

    /// Makes what follows commit or fail together.
    pub fn open_implicit(&mut self) {
        if self.block == TxnBlock::None {
            self.block = TxnBlock::Implicit;
        }
    }

    pub fn isolation(&self) -> Isolation {
        self.state.modes.isolation.unwrap_or(self.default_isolation)
    }

    pub fn depth(&self) -> usize {
        self.savepoints.len()
    }

    /// ReadyForQuery's status.
    pub fn status(&self) -> u8 {
        match self.block {
            TxnBlock::None | TxnBlock::Implicit => b'I',
            TxnBlock::Explicit => b'T',
            TxnBlock::Failed => b'E',
        }
    }

    pub async fn set_modes(&mut self, new: Modes) -> Result<()> {
        let too_late = |message: &str| Err(SqlError::new(SqlState::ACTIVE_SQL_TRANSACTION, message));
        let started = self.top_level.has_queried || self.depth() > 0;
        let old = self.state.modes;
        if started && new.isolation.is_some_and(|level| level != self.isolation()) {
            return too_late("SET TRANSACTION ISOLATION LEVEL must be called before any query");
        }
        if started && new.read_only == Some(false) && old.read_only == Some(true) {
            return too_late("transaction read-write mode must be set before any query");
        }
        if started && new.deferrable.is_some() {
            return too_late("SET TRANSACTION [NOT] DEFERRABLE must be called before any query");
        }
        self.state.modes = Modes {
            isolation: new.isolation.or(old.isolation),
            read_only: new.read_only.or(old.read_only),
            deferrable: new.deferrable.or(old.deferrable),
        };
        if new != Modes::default() {
            self.run_on_participants(&format!("SET TRANSACTION{}", modes_sql(new))).await?;
        }
        Ok(())
    }

    pub fn savepoint(&mut self, name: String) -> Result<()> {
        if self.savepoints.len() >= MOST_SAVEPOINTS {
            let message = format!("a transaction can have {MOST_SAVEPOINTS} savepoints at the most");
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                .hint("Release those that are no longer needed."));
        }
        self.savepoints.push(Savepoint { name, state: self.state.clone(), settings: self.settings.clone() });
        Ok(())
    }

    fn find_savepoint(&self, name: &str) -> Result<usize> {
        self.savepoints.iter().rposition(|savepoint| savepoint.name == name).ok_or_else(|| {
            let missing =
                SqlError::new(SqlState::S_E_INVALID_SPECIFICATION, format!("savepoint \"{name}\" does not exist"));
            self.top_level.lost.clone().unwrap_or(missing)
        })
    }

    pub fn release_savepoint(&mut self, name: &str) -> Result<()> {
        let depth = self.find_savepoint(name)?;
        // As in Postgres, READ ONLY ends with the savepoint that it was set under, even one that is released.
        self.state.modes = self.savepoints[depth].state.modes;
        self.savepoints.truncate(depth);
        self.participants.iter_mut().for_each(|participant| participant.release_to(depth));
        Ok(())
    }

    pub fn login(&self) -> String {
        self.cluster.login_of(self.activity.role)
    }

    /// Triggers and foreign keys are off, as `pg_restore --disable-triggers` has them.
    pub fn is_replica(&self) -> bool {
        self.settings.current.get("session_replication_role").is_some_and(|role| role.eq_ignore_ascii_case("replica"))
    }

    /// The shard's own `now()` is the transaction's.
    pub fn has_own_clock(&self, shard: ShardId) -> bool {
        self.top_level.clock.is_none() && self.first_shard().is_none_or(|first| first == shard)
    }

    /// A name for a portal on a shard.
    pub fn new_portal(&mut self) -> String {
        self.portals_opened += 1;
        format!("pgweave_{}", self.portals_opened)
    }

    /// As in Postgres, a running `transaction_timeout` stops if the setting becomes zero, and ignores any other change.
    pub fn update_timer(&mut self) {
        let limit = self.settings.current.get("transaction_timeout").filter(|_| self.block != TxnBlock::Failed);
        match limit.and_then(|text| humantime::parse_duration(text).ok()).filter(|limit| !limit.is_zero()) {
            None => self.timer = None,
            Some(_) if self.timer.is_some() => {}
            Some(limit) => {
                let left = limit.saturating_sub(self.statement_time());
                self.timer = Some(TransactionTimer::start(self.cluster.clone(), self.activity.clone(), left));
            }
        }
    }

    pub fn check_timer(&self) -> Result<()> {
        self.timer.as_ref().map_or(Ok(()), TransactionTimer::check)
    }

    /// The running statement may change settings.
    pub fn track_settings(&mut self) -> &mut SettingTracker {
        let tracker = self.setting_tracker.get_or_insert_default();
        tracker.is_pending = true;
        tracker
    }

    pub fn has_unread_settings(&self) -> bool {
        self.setting_tracker.as_ref().is_some_and(|tracker| tracker.is_pending)
    }

    /// After an error. Every shard is rolled back at once, which frees its locks.
    pub async fn fail(&mut self) {
        self.activity.stop().await;
        let inherited = self.top_level.inherited_modes;
        match (self.block, self.depth()) {
            (TxnBlock::None | TxnBlock::Implicit, _) => return self.rollback().await,
            (_, 0) => self.rollback().await,
            (_, depth) => {
                if let Err(error) = self.restore(depth - 1).await {
                    self.rollback().await;
                    self.top_level.lost = Some(error);
                }
            }
        }
        if self.depth() == 0 {
            (self.state.modes, self.top_level.inherited_modes) = (inherited, inherited);
        }
        self.block = TxnBlock::Failed;
    }

    pub async fn rollback(&mut self) {
        join_all(self.participants.iter_mut().map(Participant::roll_back)).await;
        self.end(false);
    }

    pub async fn rollback_to(&mut self, name: &str) -> Result<()> {
        self.restore(self.find_savepoint(name)?).await?;
        self.block = TxnBlock::Explicit;
        Ok(())
    }

    /// Makes a savepoint if a side job would run inside the transaction, and tells whether it did.
    pub fn protect_internal_query(&mut self) -> Result<bool> {
        if !self.joined().contains(self.internal_query_shard()) {
            return Ok(false);
        }
        self.savepoint(String::new()).map(|()| true)
    }

    /// Rolls back to the innermost savepoint, which pgweave made for a job of its own, and removes it.
    pub async fn undo_internal_savepoint(&mut self) -> Result<()> {
        let restored = self.restore(self.depth().saturating_sub(1)).await;
        self.release_internal_savepoint();
        restored
    }

    /// Removes the innermost savepoint.
    pub fn release_internal_savepoint(&mut self) {
        self.savepoints.pop();
        let depth = self.depth();
        self.participants.iter_mut().for_each(|participant| participant.release_to(depth));
    }

    async fn restore(&mut self, depth: usize) -> Result<()> {
        self.savepoints.truncate(depth + 1);
        let savepoint = &self.savepoints[depth];
        self.state = savepoint.state.clone();
        self.settings.roll_back_to(&savepoint.settings);
        let each = self.participants.iter_mut().map(async |participant| {
            participant.stop().await?;
            if participant.depth() > depth {
                participant.queue_rollback_to(depth);
                participant.connection.finish().await?;
            }
            Ok::<_, SqlError>(())
        });
        let restored = join_all(each).await.into_iter().collect();
        self.return_borrowed();
        restored
    }

    /// Cancels what the shards are running, and throws their answers away.
    pub async fn stop(&mut self) -> Result<()> {
        join_all(self.participants.iter_mut().map(Participant::stop)).await.into_iter().collect()
    }

    /// Gives back the connections, and forgets the transaction.
    pub(super) fn end(&mut self, committed: bool) {
        self.sequences.forget_unflushed();
        while let Some(participant) = self.participants.pop() {
            self.release_connection(participant);
        }
        if !self.keeps_home && self.sequences.expected.may_draw() {
            self.sequences.expected = Default::default();
        }
        if let Some(channels) = self.state.channels.take().filter(|_| committed) {
            self.channels = channels;
        }
        self.setting_tracker = None;
        self.settings.end_transaction(committed);
        self.savepoints.clear();
        (self.block, self.state, self.top_level) =
            (TxnBlock::None, SavepointState::default(), TopLevelState::default());
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.cluster.activities.remove(&self.activity.key.pid);
        self.end(false);
        self.forget_home();
    }
}
