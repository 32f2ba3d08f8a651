//! One shard's part in a transaction.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::backend::{Connection, Pooled, Settings};
use crate::error::Result;
use crate::placement::ShardId;
use crate::sql::command::{Isolation, Modes};

/// How long a request may take to end by itself before it is cancelled, and between cancels.
const GRACE: Duration = Duration::from_millis(20);

pub struct Participant {
    pub shard: ShardId,
    pub connection: Pooled,
    /// It is here for a side job, and stays outside the transaction.
    pub is_borrowed: bool,
    pub begun: bool,
    pub wrote: bool,
    /// It holds locks that the client has asked for, and that the commit therefore rests on.
    pub has_locked: bool,

    pub applied: Applied,
    /// One for each savepoint that the shard has.
    pub saved: Vec<Applied>,
}

/// A table in which a shard's triggers leave work for the proxy.
#[derive(Clone, Copy)]
pub enum Queue {
    Changes,
    Entries,
    MovedRows,
}

#[derive(Clone)]
pub struct Applied {
    pub settings: Arc<Settings>,
    pub constraints: usize,
    /// By [`Queue`], the position of the last row that has been taken. A rollback takes positions back too.
    pub taken: [i64; 3],
}

impl Participant {
    /// The connection has the session's `settings`.
    pub fn new(shard: ShardId, connection: Pooled, is_borrowed: bool, settings: Arc<Settings>) -> Self {
        let (applied, saved) = (Applied { settings, constraints: 0, taken: [0; 3] }, Vec::new());
        Self { shard, connection, is_borrowed, begun: false, wrote: false, has_locked: false, applied, saved }
    }

    pub fn depth(&self) -> usize {
        self.saved.len()
    }

    pub fn release_to(&mut self, depth: usize) {
        self.end_savepoints(depth, !self.connection.has_failed());
    }

    /// After an error they need no `RELEASE`: a rollback follows, to a savepoint outside them.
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

    /// Ends whatever the connection is doing.
    pub async fn stop(&mut self) -> Result<()> {
        let (connection, mut patience) = (&mut self.connection, GRACE);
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
