//! One client's transaction across shards. Knows nothing of SQL's syntax or of the client's protocol.
//!
//! A shard joins when a statement first needs it, and catches up then: BEGIN, savepoints and local settings travel in
//! the same write as that statement. Outside a transaction block, a connection is held for one statement.

mod catalog_change;
mod commit;
mod dangling;
mod join;
mod member;
mod meters;
mod passage;
mod rollback;
mod sequences;
mod settings;
mod snapshot;
mod watch;
mod yielding;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

pub use catalog_change::Draft;
pub use dangling::ParentKeys;
pub use member::Queue;
pub use meters::Meters;
pub use passage::{Passage, rerouted};
pub use settings::SessionSettings;
pub use snapshot::outdated;
pub use watch::Lifetime;

use self::member::Member;
use self::sequences::Sequences;
use self::watch::{Found, SettingWatch};
use crate::backend::Pooled;
use crate::catalog::Catalog;
use crate::cluster::{Activity, Cluster, Reading};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::{Isolation, Modes};
use crate::wire::{Frame, Oid};

const MOST_SAVEPOINTS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Block {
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
    pub block: Block,
    pub settings: SessionSettings,
    pub watch: Option<Box<SettingWatch>>,
    /// The watched settings that have outlasted the commit, for the session to take on.
    pub outlasting: Found,
    /// The session's `default_transaction_isolation`.
    pub default_isolation: Isolation,
    /// Notices that arrived while committing, for the client.
    pub notices: Vec<Frame>,
    /// The home shard's connection stays with this client, for what it has left in that session.
    pub keeps_home: bool,
    kept: Option<Pooled>,
    pub sequences: Sequences,
    /// What `LISTEN` has committed.
    pub channels: Arc<BTreeSet<String>>,
    /// When the current statement started.
    now: Instant,
    /// When the statement started that took the first connection.
    began: Instant,
    members: Vec<Member>,
    /// Where [`Self::next_from`] last found a frame, and the bytes that it has given since others last ran.
    turn: usize,
    streamed: usize,
    pub state: State,
    savepoints: Vec<Savepoint>,
    pub progress: Progress,
    /// What the running statement's shards were chosen by.
    pub readings: Vec<Reading>,
    pub passage: Passage,
    meters: Option<Box<Meters>>,
}

/// What a savepoint restores, beside the settings.
#[derive(Clone, Default)]
pub struct State {
    pub modes: Modes,
    /// The catalog as this transaction's DDL has left it.
    pub draft: Option<Arc<Draft>>,
    /// How many of [`Progress::constraints`] are in force.
    constraints: usize,
    /// The channels as its `LISTEN` and `UNLISTEN` have left them.
    pub channels: Option<Arc<BTreeSet<String>>>,
}

/// What no savepoint takes back.
#[derive(Default)]
pub struct Progress {
    /// A query has run, so the isolation level is fixed.
    pub has_queried: bool,
    /// What `AND CHAIN` began it with. An error takes back any later change.
    pub inherited_modes: Modes,
    /// Grows with each statement that writes.
    pub writes: u64,
    /// The shards that have REPEATABLE READ's snapshot.
    snapshots: Option<ShardSet>,
    /// The catalog that its snapshot's rows are placed by.
    placed_by: Option<Arc<Catalog>>,
    /// It must commit on this shard without PREPARE, which NOTIFY and temporary tables rule out.
    pub decider: Option<ShardId>,
    /// The value of `now()`, once a second shard needs it.
    pub clock: Option<String>,
    /// It changes the schema, which no isolation level stands in the way of.
    pub is_ddl: bool,
    /// It has run a statement whose deferred triggers may change a global index.
    pub may_index: bool,
    /// It has changed a global index.
    pub has_indexed: bool,
    /// The keys that followers have referred to before any row had them, by global index.
    pub awaited: BTreeSet<(u32, Vec<String>)>,
    /// Those of them whose row has just come.
    pub arrived: BTreeSet<(u32, Vec<String>)>,
    /// The reference tables whose copies it has changed.
    pub copied: BTreeSet<Oid>,
    pub dangling: dangling::Dangling,
    /// Each `SET CONSTRAINTS` so far.
    constraints: Vec<String>,
    /// Why no savepoint can bring it back.
    lost: Option<SqlError>,
}

struct Savepoint {
    name: String,
    state: State,
    settings: SessionSettings,
}

impl Transaction {
    pub fn new(cluster: Arc<Cluster>, activity: Arc<Activity>, settings: SessionSettings) -> Self {
        Self {
            cluster,
            activity,
            block: Block::None,
            settings,
            watch: None,
            outlasting: Found::new(),
            default_isolation: Isolation::ReadCommitted,
            notices: Vec::new(),
            keeps_home: false,
            kept: None,
            sequences: Sequences::default(),
            channels: Arc::default(),
            now: Instant::now(),
            began: Instant::now(),
            members: Vec::new(),
            turn: 0,
            streamed: 0,
            state: State::default(),
            savepoints: Vec::new(),
            progress: Progress::default(),
            readings: Vec::new(),
            passage: Passage::default(),
            meters: None,
        }
    }

    pub fn start_statement(&mut self) {
        self.passage = Passage::default();
        self.restart_clock();
    }

    fn restart_clock(&mut self) {
        self.now = Instant::now();
        if self.members.is_empty() {
            self.began = self.now;
        }
        self.activity.start(self.now);
    }

    /// Until when a statement on these tables must wait, for DDL that is taking their locks again.
    pub fn held_back_until(&self, tables: &[Oid]) -> Option<Instant> {
        self.cluster.holdback.end_for(self.began, tables).filter(|_| !self.activity.is_yielding())
    }

    pub fn statement_time(&self) -> std::time::Duration {
        self.now.elapsed()
    }

    /// Makes what follows commit or fail together.
    pub fn open_implicit(&mut self) {
        if self.block == Block::None {
            self.block = Block::Implicit;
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
            Block::None | Block::Implicit => b'I',
            Block::Explicit => b'T',
            Block::Failed => b'E',
        }
    }

    pub async fn set_modes(&mut self, new: Modes) -> Result<()> {
        let too_late = |message: &str| Err(SqlError::new(SqlState::ACTIVE_SQL_TRANSACTION, message));
        let started = self.progress.has_queried || self.depth() > 0;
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
            self.run_on_members(&format!("SET TRANSACTION{}", member::modes_sql(new))).await?;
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
            self.progress.lost.clone().unwrap_or(missing)
        })
    }

    pub fn release_savepoint(&mut self, name: &str) -> Result<()> {
        let depth = self.find_savepoint(name)?;
        // As in Postgres, READ ONLY ends with the savepoint that it was set under, even one that is released.
        self.state.modes = self.savepoints[depth].state.modes;
        self.savepoints.truncate(depth);
        self.members.iter_mut().for_each(|member| member.release_to(depth));
        Ok(())
    }

    /// Gives back the connections, and forgets the transaction.
    fn end(&mut self, committed: bool) {
        self.sequences.forget_unflushed();
        while let Some(member) = self.members.pop() {
            self.give_back(member);
        }
        if !self.keeps_home && self.sequences.expected.may_draw() {
            self.sequences.expected = Default::default();
        }
        if let Some(channels) = self.state.channels.take().filter(|_| committed) {
            self.channels = channels;
        }
        self.watch = None;
        self.settings.end_transaction(committed);
        self.savepoints.clear();
        (self.block, self.state, self.progress) = (Block::None, State::default(), Progress::default());
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.cluster.activities.remove(&self.activity.key.pid);
        self.end(false);
        self.forget_home();
    }
}
