//! Stores the catalog that a transaction's DDL has built, just before the commit, and waits until every proxy expects
//! it.

use std::sync::Arc;

use super::transaction::{CatalogDraft, Transaction};
use crate::catalog::{Catalog, Map};
use crate::cluster::lock;
use crate::error::{Result, SqlError};

pub async fn store_catalog(txn: &mut Transaction, draft: &CatalogDraft) -> Result<Arc<Catalog>> {
    // The catalog change stops statements that were routed by an older version. This transaction's must not be one of
    // them.
    txn.activity.set_tables(&Arc::default(), i64::MAX);
    let Catalog { version, map, snapshot, .. } = &*draft.catalog;
    let map = Map { edition: if draft.is_move { map.edition } else { version + 1 }, ..map.clone() };
    let catalog = Arc::new(Catalog::new(version + 1, map, snapshot.clone())?);
    let mut map = serde_json::to_value(&catalog.map).map_err(SqlError::internal)?;
    map["parts"] = serde_json::Value::from_iter(catalog.shard_ranges_sql());
    let map = map.to_string();
    let snapshot =
        if draft.is_move { String::new() } else { serde_json::to_string(snapshot).map_err(SqlError::internal)? };
    let (shards, cluster, version) = (catalog.shards(), txn.cluster.clone(), catalog.version.to_string());
    let moved = draft.moved.iter().map(|&oid| (lock::MOVED, oid as i32));
    let announce: Vec<String> = moved.chain([(lock::CATALOG, 1)]).map(lock_sql).collect();
    for shard in shards.iter() {
        let connection = txn.request(shard)?;
        connection.run_with(&cluster.secret, "SELECT pgweave.store_map($1, $2, $3, $4)", &[&version, &map, &snapshot]);
        announce.iter().for_each(|sql| connection.run_text(sql, &[]));
    }
    txn.finish_quietly(&shards).await?;
    shards.iter().for_each(|shard| cluster.shard(shard).lease.request_heartbeat());
    txn.run_on(&shards, &lock_sql((lock::CATALOG, 2))).await?;
    Ok(catalog)
}

fn lock_sql((class, object): (i32, i32)) -> String {
    format!("SELECT pg_catalog.pg_advisory_xact_lock({class}, {object})")
}
