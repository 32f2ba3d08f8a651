//! Tracks `currval` and `lastval`, which belong to the client, while the backend that ran `nextval` serves others.
//!
//! Before the home shard's connection goes back to its pool, a background task reads the backend's sequence values. The
//! client waits for that task only when it next needs the home shard.
//!
//! Invariant: a value is committed on another shard, or given to the client, only once the home shard would not give it
//! out again after a crash. If the transaction writes on the home shard, its own commit ensures that.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use tokio::task::JoinHandle;

use crate::backend::{Connection, Pooled};
use crate::catalog::SequenceUse;
use crate::cluster::Cluster;
use crate::error::{Result, SqlError};
use crate::placement::ShardId;
use crate::sql::array_text;
use crate::wire::{Oid, Row};

#[derive(Default)]
pub struct Sequences {
    /// The sequences that the transaction may have advanced. With a kept home connection, those of the whole session.
    pub(super) expected: SequenceUse,
    pub(super) known: Option<SequenceValues>,
    /// The task that reads the values from the home connection that was last given back.
    reading: Option<JoinHandle<Result<SequenceValues>>>,
    pub(super) unflushed: Unflushed,
}

/// Sequence advances that may not yet have reached the home shard's disk and its standbys.
#[derive(Default)]
pub struct Unflushed {
    /// The sequences that the running statement may advance.
    pub expected: SequenceUse,
    /// The advances were made on a connection that the client still holds.
    pub is_on_connection: bool,
    /// The task in [`Sequences::reading`] is flushing the advances.
    pub is_in_task: bool,
    pub failure: Option<SqlError>,
}

/// A client's `currval` of each sequence, and the sequence of its `lastval`. `sessions.sql` reads this as JSON.
#[derive(Clone, Default, Serialize)]
pub struct SequenceValues {
    values: BTreeMap<Oid, i64>,
    last: Option<Oid>,
}

impl Sequences {
    pub fn expect(&mut self, expected: &SequenceUse) {
        self.expected.absorb(expected);
        self.unflushed.expected.absorb(expected);
    }

    /// Called for each request to the home shard, any of which may advance the expected sequences.
    pub(super) fn note_request(&mut self) {
        self.unflushed.is_on_connection |= self.unflushed.expected.may_advance();
    }

    pub(super) fn forget_unflushed(&mut self) {
        if self.unflushed.expected.may_advance() {
            self.unflushed = Unflushed::default();
        }
    }

    /// Whether the client may have sequence values from an earlier transaction.
    pub fn is_used(&self) -> bool {
        self.known.is_some() || self.reading.is_some()
    }

    /// Starts the task that reads the backend's sequence values. The connection goes back to its pool when the task
    /// ends.
    pub(super) fn read_from(&mut self, cluster: &Arc<Cluster>, mut connection: Pooled) {
        if self.expected.may_advance() {
            let (cluster, expected) = (cluster.clone(), self.expected.clone());
            let flushes = std::mem::take(&mut self.unflushed.is_on_connection);
            self.unflushed.is_in_task = flushes;
            self.reading = Some(tokio::spawn(async move {
                read_sequence_values(&cluster, &mut connection, &expected, flushes)
                    .await
                    .inspect_err(|_| connection.mark_broken())
            }));
        }
    }

    /// Waits for the reading task. The next home connection can then be the same one, which has cached sequence values.
    pub(super) async fn catch_up(&mut self) {
        if let Some(reading) = &mut self.reading {
            let newer = reading.await.unwrap_or_else(|error| Err(SqlError::internal(error)));
            self.reading = None;
            if std::mem::take(&mut self.unflushed.is_in_task)
                && let Err(error) = &newer
            {
                self.unflushed.failure = Some(error.clone());
            }
            self.add(newer.ok());
        }
    }

    /// Merges newer values in. `None` means that reading failed, and clears all values, which may now be stale.
    pub(super) fn add(&mut self, newer: Option<SequenceValues>) {
        let all = self.known.get_or_insert_default();
        let Some(newer) = newer else { return *all = SequenceValues::default() };
        all.values.extend(newer.values);
        all.last = newer.last.or(all.last);
    }
}

/// Calls `pgweave.take_sequences`. With `flushes`, returns only once the values would survive a crash.
pub async fn take_sequences(
    cluster: &Cluster,
    connection: &mut Connection,
    expected: &SequenceUse,
    keeps: bool,
    flushes: bool,
) -> Result<Vec<Row>> {
    if connection.is_busy() {
        connection.drain().await?;
    }
    let names = array_text(&expected.names);
    let tables = array_text(expected.tables.iter().map(Oid::to_string));
    let sql = "SELECT * FROM pgweave.take_sequences($1, CASE WHEN $2::pg_catalog.bool THEN $3::pg_catalog.text[] END, $4, $5, $6)";
    let text = |truth| if truth { "t" } else { "f" };
    connection.run_with(&cluster.secret, sql, &[text(!expected.any), &names, &tables, text(keeps), text(flushes)]);
    let rows = connection.rows().await?;
    if flushes {
        let logged = |row: &Row| Some((row.text(0)?.parse().ok()?, row.text(4).map(String::from)));
        cluster.shard(ShardId::HOME).flush_sequences(rows.iter().filter_map(logged).collect()).await?;
        // If the server has restarted since the values were read, the flush did not cover them.
        connection.check_alive()?;
    }
    Ok(rows)
}

pub async fn read_sequence_values(
    cluster: &Cluster,
    connection: &mut Connection,
    expected: &SequenceUse,
    flushes: bool,
) -> Result<SequenceValues> {
    let keeps = !connection.sequences.is_empty();
    let (rows, mut known) =
        (take_sequences(cluster, connection, expected, keeps, flushes).await?, SequenceValues::default());
    let is_kept = rows.iter().any(|row| row.text(3) == Some("t"));
    for row in &rows {
        let Some((oid, value)) = row.text(0).and_then(|oid| oid.parse().ok().zip(row.text(1)?.parse().ok())) else {
            continue;
        };
        // A value that the backend had before this client used it is another client's.
        if !is_kept || connection.sequences.insert(oid, value) != Some(value) {
            known.values.insert(oid, value);
            known.last = known.last.filter(|_| row.text(2) != Some("t")).or((row.text(2) == Some("t")).then_some(oid));
        }
    }
    Ok(known)
}
