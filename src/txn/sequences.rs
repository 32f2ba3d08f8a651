//! `currval` and `lastval`, which belong to the client while the backend that drew the values serves others.
//!
//! Before the home shard's connection goes back to its pool, a task reads what has been drawn on it. The client waits
//! for that only when it next needs the home shard.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use tokio::task::JoinHandle;

use super::Transaction;
use crate::backend::{Connection, Pooled};
use crate::catalog::Draws;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::placement::ShardId;
use crate::sql::array_text;
use crate::wire::Oid;

#[derive(Default)]
pub struct Sequences {
    /// What the transaction, or the session on a connection that it keeps, may have drawn.
    pub(super) expected: Draws,
    drawn: Option<Drawn>,
    /// Of the connection that was last given back.
    reading: Option<JoinHandle<Option<Drawn>>>,
}

/// As `sessions.sql` reads it.
#[derive(Clone, Default, Serialize)]
pub struct Drawn {
    values: BTreeMap<Oid, i64>,
    last: Option<Oid>,
}

impl Sequences {
    pub fn expect(&mut self, draws: &Draws) {
        self.expected.absorb(draws);
    }

    /// The client has drawn values, or may have.
    pub fn is_used(&self) -> bool {
        self.drawn.is_some() || self.reading.is_some()
    }

    /// The connection goes back to its pool afterwards.
    pub(super) fn read_from(&mut self, cluster: &Arc<Cluster>, mut connection: Pooled) {
        if self.expected.may_draw() {
            let (cluster, draws) = (cluster.clone(), self.expected.clone());
            self.reading = Some(tokio::spawn(async move {
                read(&cluster, &mut connection, &draws).await.inspect_err(|_| connection.condemn()).ok()
            }));
        }
    }

    /// Comes before the next connection is taken, which can then be the same one, with its cached values.
    pub(super) async fn catch_up(&mut self) {
        if let Some(reading) = &mut self.reading {
            let newer = reading.await.ok().flatten();
            self.reading = None;
            self.add(newer);
        }
    }

    /// If the values cannot be read, no older one may stand for them.
    fn add(&mut self, newer: Option<Drawn>) {
        let all = self.drawn.get_or_insert_default();
        let Some(newer) = newer else { return *all = Drawn::default() };
        all.values.extend(newer.values);
        all.last = newer.last.or(all.last);
    }
}

async fn read(cluster: &Cluster, connection: &mut Connection, draws: &Draws) -> Result<Drawn> {
    if connection.is_busy() {
        connection.drain().await?;
    }
    let tables = Vec::from_iter(draws.tables.iter().map(Oid::to_string));
    let names = if draws.any { String::new() } else { array_text(&draws.names) };
    let arguments = [&*names, &array_text(tables), &(!connection.sequences.is_empty()).to_string()];
    connection.run_with(
        &cluster.secret,
        "SELECT * FROM pgweave.take_sequences($1, nullif($2, '')::pg_catalog.text[], $3, $4)",
        &arguments,
    );
    let (rows, mut drawn) = (connection.rows().await?, Drawn::default());
    let is_kept = rows.iter().any(|row| row.text(3) == Some("t"));
    for row in &rows {
        let Some((oid, value)) = row.text(0).and_then(|oid| oid.parse().ok().zip(row.text(1)?.parse().ok())) else {
            continue;
        };
        // A value that the backend had already is another client's.
        if !is_kept || connection.sequences.insert(oid, value) != Some(value) {
            drawn.values.insert(oid, value);
            drawn.last = drawn.last.filter(|_| row.text(2) != Some("t")).or((row.text(2) == Some("t")).then_some(oid));
        }
    }
    Ok(drawn)
}

impl Transaction {
    /// Leaves the home shard's backend with no values but this client's, and gives those that the client had before.
    pub async fn recall_sequences(&mut self) -> Result<Drawn> {
        self.join(ShardId::HOME).await?;
        if !self.connection(ShardId::HOME)?.sequences.is_empty() {
            let (cluster, draws) = (self.cluster.clone(), self.sequences.expected.clone());
            let own = read(&cluster, self.request(ShardId::HOME)?, &draws).await?;
            self.sequences.add(Some(own));
            self.clear_backend()?;
        }
        Ok(self.sequences.drawn.clone().unwrap_or_default())
    }

    /// `DISCARD SEQUENCES`.
    pub async fn discard_sequences(&mut self) -> Result<()> {
        if std::mem::take(&mut self.sequences).expected.may_draw() {
            self.borrow(ShardId::HOME).await?;
            self.clear_backend()?;
            self.connection(ShardId::HOME)?.finish().await?;
            self.shed();
        }
        Ok(())
    }

    fn clear_backend(&mut self) -> Result<()> {
        let connection = self.request(ShardId::HOME)?;
        connection.prelude_text("DISCARD SEQUENCES");
        connection.sequences.clear();
        Ok(())
    }
}
