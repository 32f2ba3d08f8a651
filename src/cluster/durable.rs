//! Waits until a shard's WAL is on its disk and on its synchronous standbys.
//!
//! A shard can show state that a crash or a failover would still undo: a sequence's value, a `COMMIT PREPARED` under a
//! low `synchronous_commit`, or a commit whose wait for a standby was cancelled. No other shard may act on such state
//! before it has been flushed.

use std::time::Instant;

use tokio::time::timeout;

use super::Shard;
use crate::error::{Result, SqlError, SqlState};
use crate::wire::{Oid, Row};

impl Shard {
    /// Runs a query, and returns its rows once everything that the query could see has been flushed.
    pub(super) async fn query_durably(&self, sql: &str, arguments: &[&str]) -> Result<Vec<Row>> {
        let mut latest =
            timeout(self.endpoint.timeout, self.flushes.latest.lock()).await.map_err(|_| self.unconfirmed())?;
        self.flush_after(&mut latest, sql, arguments).await
    }

    /// Makes the values drawn from these sequences durable. Postgres logs a sequence once in 32 values, and leaves the
    /// flush to the next commit on that server. `logged` pairs each sequence with its last logged value, if known.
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
        // Urgent: readers that wait for a prepared transaction may fill the pool, and must not keep recovery from
        // finishing it.
        let (sent, mut connection) = (Instant::now(), self.own_connection(true).await?);
        connection.is_unreplicated = false;
        connection.run_text("SELECT pgweave.commit_durably(), pgweave.flush_wal()", &[]);
        connection.run_text(sql, arguments);
        let Ok(rows) = timeout(self.endpoint.timeout, connection.rows()).await else {
            // A backend that waits for a standby does not notice a closed socket, so it must be cancelled.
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
