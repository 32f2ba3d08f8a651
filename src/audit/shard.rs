//! A shard that is being audited, and what the audit finds.

use std::collections::BTreeSet;

use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

use crate::inspect::Fault;
use crate::placement::ShardId;

/// A shard of the cluster that answers.
pub struct AuditedShard<'a> {
    pub id: ShardId,
    pub name: &'a str,
    /// Must be outside a transaction. The audit runs users' code on this connection, so close it afterwards.
    pub client: &'a Client,
}

#[derive(Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    /// The tables whose rows were left unchecked, because the reader may not see them all.
    pub skipped: BTreeSet<String>,
}

impl AuditedShard<'_> {
    /// No prepared statement is used, since users' code could have replaced it.
    pub(super) async fn rows(&self, sql: &str) -> Result<Vec<SimpleQueryRow>, tokio_postgres::Error> {
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(self.client.simple_query(sql).await?.into_iter().filter_map(row).collect())
    }
}

pub(super) fn text(row: &SimpleQueryRow, column: usize) -> &str {
    row.try_get(column).ok().flatten().unwrap_or_default()
}
