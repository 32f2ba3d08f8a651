//! Finds the faults that `pgweave.check_cluster()` and `pgweave check` report. It works on connections of pgweave's own
//! login, so it needs no running proxy.
//!
//! Invariant: it commits nothing, and no fault shows a row's values.

mod rights;
mod rows;
mod settings;
mod snapshot;
mod triggers;

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join_all;
pub use settings::setting_faults;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

use self::snapshot::Snapshots;
use crate::config::Config;
use crate::inspect::{self, Fault, FaultKind};
use crate::placement::ShardId;

/// DDL that commits meanwhile can look like a fault, and then the check starts again.
const ATTEMPTS: usize = 5;

/// A shard of the cluster that answers.
pub struct AuditedShard<'a> {
    pub id: ShardId,
    pub name: &'a str,
    /// It is outside a transaction. It runs users' code, so close it afterwards.
    pub client: &'a Client,
}

#[derive(Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    /// The tables whose rows were left unchecked, because the reader may not see them all.
    pub skipped: BTreeSet<String>,
}

/// Compares the schemas and rows of `members`, which are in the order of their ids, as they were at one moment.
pub async fn data_faults(
    config: &Config,
    members: &[AuditedShard<'_>],
    reader: Option<&str>,
) -> anyhow::Result<Findings> {
    for _ in 0..ATTEMPTS {
        let snapshots = match Snapshots::take(members, config.limits.shard_timeout).await? {
            Ok(snapshots) => snapshots,
            Err(fault) => return Ok(Findings { faults: vec![fault], ..Findings::default() }),
        };
        let findings = inspect_at(&snapshots, members, reader).await;
        try_join_all(members.iter().map(|member| member.client.batch_execute("ROLLBACK"))).await?;
        let is_sound = findings.as_ref().is_ok_and(|found| found.faults.is_empty());
        if is_sound || !snapshots.has_schema_changed(members).await? {
            return findings;
        }
    }
    anyhow::bail!("the schema kept changing while it was checked")
}

/// Those of the indexes that the map lists as dangling, to which no row refers in vain any more.
pub async fn whole_indexes(members: &[AuditedShard<'_>], patience: Duration) -> anyhow::Result<BTreeSet<u32>> {
    let snapshots = Snapshots::take(members, patience).await?.map_err(|fault| anyhow::anyhow!("{fault}"))?;
    let dangling = try_join_all(members.iter().map(|member| rows::dangling(&snapshots.catalog, member))).await?;
    try_join_all(members.iter().map(|member| member.client.batch_execute("ROLLBACK"))).await?;
    let listed = snapshots.catalog.map.dangling.keys().copied();
    Ok(listed.filter(|id| !dangling.iter().any(|found| found.contains(id))).collect())
}

async fn inspect_at(
    snapshots: &Snapshots,
    members: &[AuditedShard<'_>],
    reader: Option<&str>,
) -> anyhow::Result<Findings> {
    let mut faults = snapshots.outdated.clone();
    let clients = Vec::from_iter(members.iter().map(|member| (member.name, member.client)));
    faults.extend(inspect::schema_drift(&clients).await?);
    let drifted = faults.clone();
    let is_new = |fault: &Fault| {
        let is_explained = |known: &Fault| known.shard == fault.shard && known.relation == fault.relation;
        !matches!(fault.kind, FaultKind::Schema | FaultKind::Unchecked) || !drifted.iter().any(is_explained)
    };
    faults.extend(triggers::faults(&snapshots.catalog, members).await?.into_iter().filter(is_new));
    let rows = rows::findings(&snapshots.catalog, members, reader).await?;
    faults.extend(rows.faults.into_iter().filter(is_new));
    Ok(Findings { faults, skipped: rows.skipped })
}

impl AuditedShard<'_> {
    /// No prepared statement is used, since users' code could have replaced it.
    async fn rows(&self, sql: &str) -> Result<Vec<SimpleQueryRow>, tokio_postgres::Error> {
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(self.client.simple_query(sql).await?.into_iter().filter_map(row).collect())
    }
}

fn text(row: &SimpleQueryRow, column: usize) -> &str {
    row.try_get(column).ok().flatten().unwrap_or_default()
}
