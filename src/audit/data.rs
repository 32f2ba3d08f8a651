//! Runs the checks of schemas, triggers and rows against one snapshot of all shards.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::snapshot::Snapshots;
use super::{AuditedShard, Findings, rows, triggers};
use crate::config::Config;
use crate::inspect::{self, Fault, FaultKind};

/// DDL that commits during the audit can look like a fault. The audit then starts again, up to this many times.
const ATTEMPTS: usize = 5;

/// Compares the schemas and rows of `shards`, as they were at one moment. `shards` must be in id order.
pub async fn data_faults(
    config: &Config,
    shards: &[AuditedShard<'_>],
    reader: Option<&str>,
) -> anyhow::Result<Findings> {
    for _ in 0..ATTEMPTS {
        let snapshots = match Snapshots::take(shards, config.limits.shard_timeout).await? {
            Ok(snapshots) => snapshots,
            Err(fault) => return Ok(Findings { faults: vec![fault], ..Findings::default() }),
        };
        let findings = inspect_at(&snapshots, shards, reader).await;
        try_join_all(shards.iter().map(|shard| shard.client.batch_execute("ROLLBACK"))).await?;
        let is_sound = findings.as_ref().is_ok_and(|found| found.faults.is_empty());
        if is_sound || !snapshots.has_schema_changed(shards).await? {
            return findings;
        }
    }
    anyhow::bail!("the schema kept changing while it was checked")
}

/// The indexes listed in [`Map::dangling`](crate::catalog::Map::dangling) for which every referring row now has its
/// parent.
pub async fn whole_indexes(shards: &[AuditedShard<'_>], time_limit: Duration) -> anyhow::Result<BTreeSet<u32>> {
    let snapshots = Snapshots::take(shards, time_limit).await?.map_err(|fault| anyhow::anyhow!("{fault}"))?;
    let dangling = try_join_all(shards.iter().map(|shard| rows::dangling(&snapshots.catalog, shard))).await?;
    try_join_all(shards.iter().map(|shard| shard.client.batch_execute("ROLLBACK"))).await?;
    let listed = snapshots.catalog.map.dangling.keys().copied();
    Ok(listed.filter(|id| !dangling.iter().any(|found| found.contains(id))).collect())
}

async fn inspect_at(
    snapshots: &Snapshots,
    shards: &[AuditedShard<'_>],
    reader: Option<&str>,
) -> anyhow::Result<Findings> {
    let mut faults = snapshots.outdated.clone();
    let clients = Vec::from_iter(shards.iter().map(|shard| (shard.name, shard.client)));
    faults.extend(inspect::schema_drift(&clients).await?);
    let drifted = faults.clone();
    let is_new = |fault: &Fault| {
        let is_explained = |known: &Fault| known.shard == fault.shard && known.relation == fault.relation;
        !matches!(fault.kind, FaultKind::Schema | FaultKind::Unchecked) || !drifted.iter().any(is_explained)
    };
    faults.extend(triggers::faults(&snapshots.catalog, shards).await?.into_iter().filter(is_new));
    let rows = rows::findings(&snapshots.catalog, shards, reader).await?;
    faults.extend(rows.faults.into_iter().filter(is_new));
    Ok(Findings { faults, skipped: rows.skipped })
}
