//! Reads the schema back after DDL. See `catalog/reading.rs`.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::catalog::{Catalog, Reading, Reread, Restamped, Snapshot, Stale};
use crate::error::{Result, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::txn::{Transaction, rows_of_each};
use crate::wire::Row;

/// The schema of `base`'s shards, as this transaction sees it now.
pub async fn read_snapshot(txn: &mut Transaction, base: &Catalog) -> Result<Arc<Snapshot>> {
    let (shards, Reading { snapshot: known, mut stamps }) = (base.shards(), txn.cluster.reading.lock().clone());
    stamps.retain(|&shard, _| shards.contains(shard));
    for shard in shards.iter() {
        let digests = list(&stamps.entry(shard).or_default().digests());
        txn.request(shard)?.query(&format!("SELECT pgweave.read_stamps({digests}, {})", shard == ShardId::HOME));
    }
    let (mut origins, mut outdated) = (std::collections::BTreeMap::new(), Vec::new());
    for (shard, rows) in shards.iter().zip(rows_of_each(txn, &shards).await?) {
        let answer: Restamped = parse(&rows)?;
        origins.insert(shard.0, answer.origin);
        match stamps.entry(shard).or_default().update(answer) {
            Stale::Everything => outdated.push((shard, "NULL".into())),
            Stale::Keys(keys) => outdated.extend((!keys.is_empty()).then(|| (shard, list(&keys)))),
        }
    }
    let snapshot = match outdated.is_empty() && origins == known.origins {
        true => known,
        false => {
            let oids = (0..=shards.iter().last().map_or(0, |last| last.0)).map(ShardId).map(|shard| {
                known.oids.get(shard.index()).filter(|_| shards.contains(shard)).cloned().unwrap_or_default()
            });
            let (id, schema) = (rand::random(), known.schema.clone());
            let mut snapshot = Snapshot { id, schema, oids: oids.collect(), origins, is_unsaved: false };
            while !outdated.is_empty() {
                outdated = reread(txn, &mut snapshot, &outdated).await?;
            }
            Arc::new(snapshot)
        }
    };
    *txn.cluster.reading.lock() = Reading { snapshot: snapshot.clone(), stamps };
    Ok(snapshot)
}

/// `outdated` has SQL for each shard's keys, in the order of the shards. Returns what must be read next.
async fn reread(
    txn: &mut Transaction,
    snapshot: &mut Snapshot,
    outdated: &[(ShardId, String)],
) -> Result<Vec<(ShardId, String)>> {
    for (shard, keys) in outdated {
        // Rolling back to the savepoint releases the locks that reading definitions takes.
        txn.request(*shard)?.query(&format!(
            "SAVEPOINT pgweave_read; SELECT pgweave.read_changes({keys}, {}); ROLLBACK TO pgweave_read; RELEASE pgweave_read",
            *shard == ShardId::HOME
        ));
    }
    let (shards, mut next) = (ShardSet::from_iter(outdated.iter().map(|(shard, _)| *shard)), Vec::new());
    for (shard, rows) in shards.iter().zip(rows_of_each(txn, &shards).await?) {
        let keys = parse::<Reread>(&rows)?.merge_into(snapshot, shard);
        next.extend((!keys.is_empty()).then(|| (shard, list(&keys))));
    }
    Ok(next)
}

fn list(numbers: &[i64]) -> String {
    format!("'{{{}}}'", Vec::from_iter(numbers.iter().map(i64::to_string)).join(","))
}

fn parse<T: DeserializeOwned>(rows: &[Row]) -> Result<T> {
    serde_json::from_slice(rows.first().and_then(|row| row.value(0)).unwrap_or_default()).map_err(SqlError::internal)
}
