//! One shard's part in a transaction.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::backend::{Connection, Pooled, Settings};
use crate::cluster::Turn;
use crate::error::Result;
use crate::placement::ShardId;
use crate::sql::command::{Isolation, Modes};

/// How long a request may take to end by itself before it is cancelled. The wait doubles between further cancels.
const GRACE: Duration = Duration::from_millis(20);

pub struct Participant {
    pub shard: ShardId,
    pub connection: Pooled,
    /// The connection is held only for an internal query, and stays outside the transaction.
    pub is_borrowed: bool,
    pub begun: bool,
    pub wrote: bool,
    /// The shard holds locks that the client asked for. They must last until the other shards' writes commit.
    pub has_locked: bool,

    /// Queues a wait for the shard's prepared transactions, which must precede the next request. The flag says that
    /// this request begins a transaction with modes, which Postgres accepts only before the first query.
    pub owed_wait: Option<fn(&mut Connection, bool)>,
    /// The turn of a write that commits by itself.
    pub lone_write: Option<Turn>,
    pub applied: Applied,
    /// For each savepoint that the shard has, the value of `applied` when it was made.
    pub saved: Vec<Applied>,
}

/// A table in which a shard's triggers leave work for the proxy.
#[derive(Clone, Copy)]
pub enum Queue {
    Changes,
    Entries,
    MovedRows,
    TriggerEvents,
}

/// The part of the transaction's state that one shard already has.
#[derive(Clone)]
pub struct Applied {
    pub settings: Arc<Settings>,
    /// How many of the transaction's `SET CONSTRAINTS` commands the shard has run.
    pub constraints: usize,
    /// For each [`Queue`], the position of the last row that the proxy has read. A rollback restores the positions too.
    pub taken: [i64; 4],
}

impl Participant {
    /// `settings` are those that the connection already has.
    pub fn new(shard: ShardId, connection: Pooled, is_borrowed: bool, settings: Arc<Settings>) -> Self {
        let (applied, saved) = (Applied { settings, constraints: 0, taken: [0; 4] }, Vec::new());
        Self {
            shard,
            connection,
            is_borrowed,
            begun: false,
            wrote: false,
            has_locked: false,
            owed_wait: None,
            lone_write: None,
            applied,
            saved,
        }
    }

    pub fn depth(&self) -> usize {
        self.saved.len()
    }

    /// Forgets the savepoints from `depth` on. After an error they need no `RELEASE`, since an outer rollback follows.
    pub fn end_savepoints(&mut self, depth: usize, releases: bool) {
        if self.saved.len() > depth && releases {
            self.connection.prelude_text(&format!("RELEASE pgweave_{depth}"));
        }
        self.saved.truncate(depth);
    }

    pub async fn roll_back(&mut self) {
        if self.stop().await.is_ok() && self.connection.in_transaction() {
            self.connection.query("ROLLBACK");
            self.connection.drain().await.ok();
        }
    }

    /// Waits for the running request to end, and cancels it if it takes too long.
    pub async fn stop(&mut self) -> Result<()> {
        let (connection, mut patience) = (&mut self.connection, GRACE);
        connection.set_definer(None);
        if connection.is_broken() {
            return Err(connection.endpoint().unavailable("The connection to it was lost."));
        }
        loop {
            match timeout(patience, connection.drain()).await {
                Ok(drained) => return drained,
                Err(_) => connection.endpoint().clone().cancel(connection.key).await,
            }
            patience = (patience * 2).min(Duration::from_secs(1));
        }
    }

    pub fn queue_rollback_to(&mut self, depth: usize) {
        self.connection.query(&format!("ROLLBACK TO pgweave_{depth}"));
        self.saved.truncate(depth + 1);
        self.applied = self.saved[depth].clone();
    }
}

/// The modes in `given`, with those that it leaves open taken from `usual`.
pub fn modes_over(given: Modes, usual: Modes) -> Modes {
    Modes {
        isolation: given.isolation.or(usual.isolation),
        read_only: given.read_only.or(usual.read_only),
        deferrable: given.deferrable.or(usual.deferrable),
    }
}

pub fn modes_sql(modes: Modes) -> String {
    let isolation = modes.isolation.map(|level| match level {
        Isolation::ReadUncommitted => " ISOLATION LEVEL READ UNCOMMITTED",
        Isolation::ReadCommitted => " ISOLATION LEVEL READ COMMITTED",
        Isolation::RepeatableRead => " ISOLATION LEVEL REPEATABLE READ",
        Isolation::Serializable => " ISOLATION LEVEL SERIALIZABLE",
    });
    let access = modes.read_only.map(|only| if only { " READ ONLY" } else { " READ WRITE" });
    let deferrable = modes.deferrable.map(|can| if can { " DEFERRABLE" } else { " NOT DEFERRABLE" });
    [isolation, access, deferrable].into_iter().flatten().collect()
}

pub fn set_read_only(connection: &mut Connection, modes: Modes) {
    modes.read_only.iter().for_each(|only| connection.prelude_text(&format!("SET transaction_read_only = {only}")));
}
