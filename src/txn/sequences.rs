//! `currval` and `lastval`, which belong to the client while the backend that drew the values serves others.
//!
//! Before the home shard's connection goes back to its pool, a task reads what has been drawn on it. The client waits
//! for that only when it next needs the home shard.
//!
//! Invariant: a value is committed on another shard, or given to the client, only once the home shard would not give it
//! out again after a crash. A transaction that writes on the home shard has its own commit see to that.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use tokio::task::JoinHandle;

use crate::backend::{Connection, Pooled};
use crate::catalog::Draws;
use crate::cluster::Cluster;
use crate::error::{Result, SqlError};
use crate::placement::ShardId;
use crate::sql::array_text;
use crate::wire::{Oid, Row};

#[derive(Default)]
pub struct Sequences {
    /// What the transaction, or the session on a connection that it keeps, may have drawn.
    pub(super) expected: Draws,
    pub(super) known: Option<SequenceValues>,
    /// Of the connection that was last given back.
    reading: Option<JoinHandle<Result<SequenceValues>>>,
    pub(super) unflushed: Unflushed,
}

/// Draws that the home shard may not have on its disk and its standbys.
#[derive(Default)]
pub struct Unflushed {
    /// What the running statement may draw.
    pub expected: Draws,
    /// On the connection that the client still has.
    pub is_on_connection: bool,
    /// [`Sequences::reading`] flushes them.
    pub is_in_task: bool,
    pub failure: Option<SqlError>,
}

/// As `sessions.sql` reads it.
#[derive(Clone, Default, Serialize)]
pub struct SequenceValues {
    values: BTreeMap<Oid, i64>,
    last: Option<Oid>,
}

impl Sequences {
    pub fn expect(&mut self, draws: &Draws) {
        self.expected.absorb(draws);
        self.unflushed.expected.absorb(draws);
    }

    /// The home shard is being sent a request.
    pub(super) fn note_request(&mut self) {
        self.unflushed.is_on_connection |= self.unflushed.expected.may_draw();
    }

    pub(super) fn forget_unflushed(&mut self) {
        if self.unflushed.expected.may_draw() {
            self.unflushed = Unflushed::default();
        }
    }

    /// The client has drawn values, or may have.
    pub fn is_used(&self) -> bool {
        self.known.is_some() || self.reading.is_some()
    }

    /// The connection goes back to its pool afterwards.
    pub(super) fn read_from(&mut self, cluster: &Arc<Cluster>, mut connection: Pooled) {
        if self.expected.may_draw() {
            let (cluster, draws) = (cluster.clone(), self.expected.clone());
            let flushes = std::mem::take(&mut self.unflushed.is_on_connection);
            self.unflushed.is_in_task = flushes;
            self.reading = Some(tokio::spawn(async move {
                read_sequence_values(&cluster, &mut connection, &draws, flushes)
                    .await
                    .inspect_err(|_| connection.mark_broken())
            }));
        }
    }

    /// Comes before the next connection is taken, which can then be the same one, with its cached values.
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

    /// If the values cannot be read, no older one may stand for them.
    pub(super) fn add(&mut self, newer: Option<SequenceValues>) {
        let all = self.known.get_or_insert_default();
        let Some(newer) = newer else { return *all = SequenceValues::default() };
        all.values.extend(newer.values);
        all.last = newer.last.or(all.last);
    }
}

/// The rows of `pgweave.take_sequences`. With `flushes`, it returns once their values would survive a crash.
pub async fn take_sequences(
    cluster: &Cluster,
    connection: &mut Connection,
    draws: &Draws,
    keeps: bool,
    flushes: bool,
) -> Result<Vec<Row>> {
    if connection.is_busy() {
        connection.drain().await?;
    }
    let names = array_text(&draws.names);
    let tables = array_text(draws.tables.iter().map(Oid::to_string));
    let sql = "SELECT * FROM pgweave.take_sequences($1, CASE WHEN $2::pg_catalog.bool THEN $3::pg_catalog.text[] END, $4, $5, $6)";
    let text = |truth| if truth { "t" } else { "f" };
    connection.run_with(&cluster.secret, sql, &[text(!draws.any), &names, &tables, text(keeps), text(flushes)]);
    let rows = connection.rows().await?;
    if flushes {
        let logged = |row: &Row| Some((row.text(0)?.parse().ok()?, row.text(4).map(String::from)));
        cluster.shard(ShardId::HOME).flush_sequences(rows.iter().filter_map(logged).collect()).await?;
        // A server that has restarted in between has flushed nothing of this.
        connection.check_alive()?;
    }
    Ok(rows)
}

pub async fn read_sequence_values(
    cluster: &Cluster,
    connection: &mut Connection,
    draws: &Draws,
    flushes: bool,
) -> Result<SequenceValues> {
    let keeps = !connection.sequences.is_empty();
    let (rows, mut known) =
        (take_sequences(cluster, connection, draws, keeps, flushes).await?, SequenceValues::default());
    let is_kept = rows.iter().any(|row| row.text(3) == Some("t"));
    for row in &rows {
        let Some((oid, value)) = row.text(0).and_then(|oid| oid.parse().ok().zip(row.text(1)?.parse().ok())) else {
            continue;
        };
        // A value that the backend had already is another client's.
        if !is_kept || connection.sequences.insert(oid, value) != Some(value) {
            known.values.insert(oid, value);
            known.last = known.last.filter(|_| row.text(2) != Some("t")).or((row.text(2) == Some("t")).then_some(oid));
        }
    }
    Ok(known)
}
