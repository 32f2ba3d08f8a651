//! Waits until a shard's WAL is on its disk and on its synchronous standbys.
//!
//! A shard can show what a crash or a failover would still undo: a sequence's value, a `COMMIT PREPARED` under a low
//! `synchronous_commit`, or a commit whose wait for a standby was cancelled. No other shard may act on that before it
//! has been flushed.

use std::time::Instant;

use quick_cache::sync::Cache;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Shard;
use crate::error::{Result, SqlError, SqlState};
use crate::wire::{Oid, Row};

const KNOWN_SEQUENCES: usize = 4096;

pub struct Flushes {
    /// When the latest flush that succeeded was sent. One runs at a time, since a lost standby makes each of them hang.
    latest: Mutex<Option<Instant>>,
    /// For each sequence, the last value that a flushed WAL record covers.
    sequences: Cache<Oid, String>,
}

impl Default for Flushes {
    fn default() -> Self {
        Self { latest: Mutex::default(), sequences: Cache::new(KNOWN_SEQUENCES) }
    }
}

impl Shard {
    /// Runs a query, and gives its rows once all that it could see has been flushed.
    pub(super) async fn query_durably(&self, sql: &str, arguments: &[&str]) -> Result<Vec<Row>> {
        let mut latest =
            timeout(self.endpoint.timeout, self.flushes.latest.lock()).await.map_err(|_| self.unconfirmed())?;
        self.flush_after(&mut latest, sql, arguments).await
    }

    /// Postgres logs a sequence once in 32 values, and leaves the flush to whoever commits next on that server. Each
    /// sequence comes with the last value that is logged, if that is known.
    pub async fn flush_sequences(&self, logged: Vec<(Oid, Option<String>)>) -> Result<()> {
        let (asked, known) = (Instant::now(), &self.flushes.sequences);
        if logged.iter().all(|(oid, value)| value.is_some() && known.get(oid) == *value) {
            return Ok(());
        }
        let mut latest =
            timeout(self.endpoint.timeout, self.flushes.latest.lock()).await.map_err(|_| self.unconfirmed())?;
        if latest.is_none_or(|sent| sent <= asked) {
            self.flush_after(&mut latest, "SELECT", &[]).await?;
        }
        logged
            .into_iter()
            .filter_map(|(oid, value)| Some((oid, value?)))
            .for_each(|(oid, value)| known.insert(oid, value));
        Ok(())
    }

    async fn flush_after(&self, latest: &mut Option<Instant>, sql: &str, arguments: &[&str]) -> Result<Vec<Row>> {
        // Readers who wait for a prepared transaction must not keep recovery from finishing it.
        let (sent, mut connection) = (Instant::now(), self.own_connection(true).await?);
        connection.is_unreplicated = false;
        connection.run_text("SELECT pgweave.commit_durably(), pgweave.flush_wal()", &[]);
        connection.run_text(sql, arguments);
        let Ok(rows) = timeout(self.endpoint.timeout, connection.rows()).await else {
            // A backend that waits for a standby does not notice that its client has gone.
            let (endpoint, key) = (self.endpoint.clone(), connection.key);
            tokio::spawn(async move { endpoint.cancel(key).await });
            return Err(self.unconfirmed());
        };
        let rows = rows?;
        if connection.is_unreplicated {
            return Err(self.unconfirmed());
        }
        *latest = Some(sent);
        Ok(rows)
    }

    pub fn unconfirmed(&self) -> SqlError {
        let message = format!("shard \"{}\" did not confirm that its synchronous standbys have a write", self.name());
        SqlError::new(SqlState::QUERY_CANCELED, message)
            .detail("The wait for them was cancelled, or took longer than limits.shard_timeout.")
            .hint("Look at pg_stat_replication on that shard.")
    }
}
