//! The state of a transaction, its savepoints, and its end.
//!
//! Rolling back cannot fail: a connection that cannot be rolled back is closed, which rolls it back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use super::deferred_keys::DeferredKeys;
use super::footprint::Footprint;
use super::listing::Listings;
use super::meters::Meters;
use super::parent_keys::ParentKeyChanges;
use super::participant::{Participant, modes_over, modes_sql};
use super::sequences::Sequences;
use super::setting_tracker::{SettingTracker, ShardSettings};
use super::settings::{SessionSettings, SettingDefaults};
use super::timeout::{TransactionTimer, time_limit};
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

/// A session's current transaction. The value lasts as long as the session, so it also holds the session state that
/// shards must be given or kept for: settings, sequence values, `LISTEN` channels and the home connection.
pub struct Transaction {
    pub cluster: Arc<Cluster>,
    pub activity: Arc<Activity>,
    pub block: TxnBlock,
    pub settings: SessionSettings,
    pub setting_tracker: Option<Box<SettingTracker>>,
    /// Settings that code on the shards changed for the session, as read after the commit.
    pub settings_after_commit: ShardSettings,
    /// The session's `default_transaction_isolation`.
    pub default_isolation: Isolation,
    /// Notices that arrived while committing, for the client.
    pub notices: Vec<Frame>,
    /// The client keeps its home connection, because that backend has its advisory locks, held cursors or temporary
    /// tables.
    pub keeps_home: bool,
    /// The kept home connection, while it is not among the participants.
    pub(super) home_connection: Option<Pooled>,
    /// The session may no longer need its kept home connection. This is checked when the session is next idle.
    pub may_leave_home: bool,
    pub defaults: SettingDefaults,
    /// The transaction has changed `role` or `session_authorization` for the session.
    pub has_set_role: bool,
    pub subscription: Option<Box<Subscription>>,
    pub timer: Option<TransactionTimer>,
    /// The client has an idle timeout, which must end its session and not a backend's.
    pub has_idle_timeout: bool,
    pub listings: Listings,
    /// Counts the client's transactions that have ended, so that portals and cursors can tell when theirs has.
    pub epoch: u64,
    /// The epoch of the latest transaction that committed.
    pub committed_epoch: Option<u64>,
    portals_opened: u64,
    /// How many cursors stored code has opened without naming them.
    pub unnamed_cursors: u64,
    pub sequences: Sequences,
    /// The channels that the session listens on, as of its last commit.
    pub channels: Arc<BTreeSet<String>>,
    /// When the current statement started.
    pub(super) now: Instant,
    /// The start time of the statement that took the transaction's first connection.
    pub(super) began: Instant,
    pub(super) participants: Vec<Participant>,
    /// The participant that last gave [`Self::next_from`] a frame.
    pub(super) last_polled: usize,
    /// Bytes that [`Self::next_from`] has returned since it last let other tasks run.
    pub(super) bytes_since_yield: usize,
    pub state: SavepointState,
    pub(super) savepoints: Vec<Savepoint>,
    pub top_level: TopLevelState,
    pub validity: RouteValidity,
    pub(super) meters: Option<Box<Meters>>,
}

/// The state that `ROLLBACK TO` restores, apart from the settings.
#[derive(Clone, Default)]
pub struct SavepointState {
    pub modes: Modes,
    /// The catalog as this transaction's DDL has left it.
    pub draft: Option<Arc<CatalogDraft>>,
    /// How many of [`TopLevelState::constraints`] are in force.
    pub(super) constraints: usize,
    /// The channels as this transaction's `LISTEN` and `UNLISTEN` have left them.
    pub channels: Option<Arc<BTreeSet<String>>>,
    pub deferred_keys: Option<Arc<DeferredKeys>>,
}

/// The state of the top-level transaction, which `ROLLBACK TO` does not restore.
#[derive(Default)]
pub struct TopLevelState {
    /// A query has run, so the isolation level is fixed.
    pub has_queried: bool,
    /// The modes that `AND CHAIN` began the transaction with. An error restores them.
    pub inherited_modes: Modes,
    /// A counter that grows with each statement that writes.
    pub writes: u64,
    /// While a `BEFORE STATEMENT` trigger runs, the tables that it has written.
    pub trigger_writes: Option<BTreeSet<Oid>>,
    /// How many writes have run under a savepoint so that they could yield.
    pub(super) write_attempts: usize,
    /// Above READ COMMITTED, the shards that have the transaction's snapshot, if it was taken on all at once.
    pub(super) snapshots: Option<ShardSet>,
    /// Above READ COMMITTED, the catalog at the first read. It says which shards the snapshots show rows on.
    pub(super) first_read_catalog: Option<Arc<Catalog>>,
    /// The shard that must be the commit coordinator, since it cannot PREPARE after NOTIFY or the use of temporary
    /// tables.
    pub coordinator: Option<ShardId>,
    /// The value of `now()`, once a second shard needs it.
    pub clock: Option<String>,
    pub footprint: Footprint,
    /// The transaction changes the schema.
    pub is_ddl: bool,
    /// A deferred foreign key or trigger may need the proxy, so it must be dealt with before the commit.
    pub has_deferred_work: bool,
    /// For a running `INSERT` or `COPY` that fires lifted triggers: the shard of each of its rows, in their order.
    pub row_shards: Vec<ShardId>,
    /// The transaction has written to an index table.
    pub wrote_index: bool,
    /// The global indexes that it has added entries to.
    pub written_indexes: BTreeSet<u32>,
    /// Parent keys that child rows have referred to before the parent existed, each with the id of its global index.
    pub missing_parents: BTreeSet<(u32, Vec<String>)>,
    /// Missing parent keys that have now been inserted. Their child rows must move to the parent's shard.
    pub inserted_parents: BTreeSet<(u32, Vec<String>)>,
    /// The reference tables whose copies the transaction has changed.
    pub written_references: BTreeSet<Oid>,
    pub parent_changes: ParentKeyChanges,
    /// The text of each `SET CONSTRAINTS` so far, for shards that join later.
    pub(super) constraints: Vec<String>,
    /// The error that made a rollback to a savepoint fail. A later `ROLLBACK TO` reports it.
    lost: Option<SqlError>,
}

pub struct Savepoint {
    name: String,
    pub(super) state: SavepointState,
    settings: SessionSettings,
}

/// A catalog that a transaction has changed and not yet committed.
pub struct CatalogDraft {
    pub catalog: Arc<Catalog>,
    /// Tables for which a plan made with the committed catalog would be wrong. The transaction has them locked.
    pub moved: BTreeSet<Oid>,
    /// Only the current or planned shards of buckets and ranges change. The schema stays the same.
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
            has_idle_timeout: false,
            listings: Listings::default(),
            epoch: 0,
            committed_epoch: None,
            portals_opened: 0,
            unnamed_cursors: 0,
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

    /// Opens an implicit block if no block is open, so that the following requests commit or fail together.
    pub fn open_implicit(&mut self) {
        if self.block == TxnBlock::None {
            self.block = TxnBlock::Implicit;
        }
    }

    pub fn isolation(&self) -> Isolation {
        self.state.modes.isolation.unwrap_or(self.default_isolation)
    }

    pub(super) fn is_read_only(&self) -> bool {
        const DEFAULT: &str = "default_transaction_read_only";
        let at_login = || Some(self.participants.first()?.connection.defaults.get(DEFAULT)?.as_str());
        let by_default = || self.settings.session.get(DEFAULT).or_else(at_login) == Some("on");
        self.settings.current.get("transaction_read_only") == Some("on")
            || self.state.modes.read_only.unwrap_or_else(by_default)
    }

    pub fn depth(&self) -> usize {
        self.savepoints.len()
    }

    /// The transaction status byte of ReadyForQuery.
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
        self.state.modes = modes_over(new, old);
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
        self.release_to(depth);
        Ok(())
    }

    /// Releases all but the outermost `depth` savepoints.
    pub fn release_to(&mut self, depth: usize) {
        self.savepoints.truncate(depth);
        self.participants.iter_mut().for_each(|each| each.end_savepoints(depth, !each.connection.has_failed()));
    }

    pub fn login(&self) -> String {
        self.cluster.login_of(self.activity.role)
    }

    /// Whether `session_replication_role` is `replica`, which turns triggers and foreign keys off.
    pub fn is_replica(&self) -> bool {
        self.settings.current.get("session_replication_role").is_some_and(|role| role.eq_ignore_ascii_case("replica"))
    }

    /// Whether the shard's own `now()` is the transaction's, so that no shared clock is needed.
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
        match time_limit(&self.settings.current, "transaction_timeout").filter(|_| self.block != TxnBlock::Failed) {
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

    /// Notes that the running statement may change settings, and returns the tracker to say which.
    pub fn track_settings(&mut self) -> &mut SettingTracker {
        let tracker = self.setting_tracker.get_or_insert_default();
        tracker.is_pending = true;
        tracker
    }

    pub fn has_unread_settings(&self) -> bool {
        self.setting_tracker.as_ref().is_some_and(|tracker| tracker.is_pending)
    }

    /// Handles an error. Rolls every shard back at once, to the innermost savepoint if there is one, which frees locks.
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

    /// Makes a savepoint if an internal query would run inside the transaction, so that the query's error cannot abort
    /// the transaction. Returns whether it made one.
    pub fn protect_internal_query(&mut self) -> Result<bool> {
        if !self.joined().contains(self.internal_query_shard()) {
            return Ok(false);
        }
        self.savepoint(String::new()).map(|()| true)
    }

    /// Rolls back to the innermost savepoint, which pgweave made for its own use, and releases it.
    pub async fn undo_internal_savepoint(&mut self) -> Result<()> {
        let restored = self.restore(self.depth().saturating_sub(1)).await;
        self.release_internal_savepoint();
        restored
    }

    /// Releases the innermost savepoint, which pgweave made for its own use.
    pub fn release_internal_savepoint(&mut self) {
        self.release_to(self.depth().saturating_sub(1));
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
        if !self.keeps_home && self.sequences.expected.may_advance() {
            self.sequences.expected = Default::default();
        }
        if let Some(channels) = self.state.channels.take().filter(|_| committed) {
            self.channels = channels;
        }
        if committed {
            self.top_level.footprint.note_commit();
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
