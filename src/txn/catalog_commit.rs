//! Stores the catalog that a transaction's DDL has built, just before the commit, and waits until every proxy expects
//! it.

use std::sync::Arc;

use serde::Serialize;

use super::privileged::rows_of_each;
use super::transaction::{CatalogDraft, Transaction};
use crate::catalog::{Catalog, SnapshotChange};
use crate::cluster::{MapChange, lock, map_text};
use crate::error::{Result, SqlError};
use crate::placement::ShardSet;

pub async fn store_catalog(txn: &mut Transaction, draft: &CatalogDraft) -> Result<Arc<Catalog>> {
    // The catalog change stops statements that were routed by an older version. This transaction's must not be one of
    // them.
    txn.activity.set_tables(&Arc::default(), i64::MAX);
    let (cluster, new) = (txn.cluster.clone(), &draft.catalog);
    let (old, shards, snapshot) = (cluster.catalog(), new.shards(), &new.snapshot);
    let edition = if draft.is_move { new.map.edition } else { new.version + 1 };
    let catalog = Arc::new(new.with_version(new.version + 1, edition));
    let [version, edition, id] = [catalog.version, catalog.map.edition, snapshot.id].map(|each| each.to_string());
    let author = cluster.propose(&catalog);
    let map_change =
        match old.version == new.version && old.map == new.map && old.shard_ranges_sql() == new.shard_ranges_sql() {
            true => String::new(),
            false => json(&MapChange::between(&map_text(&old)?, &map_text(new)?))?,
        };
    let change = match draft.is_move || old.snapshot.id == snapshot.id {
        true => String::new(),
        false => json(&SnapshotChange::between(&old.snapshot, snapshot))?,
    };
    let moved = draft.moved.iter().map(|&oid| (lock::MOVED, oid as i32));
    let announce: Vec<String> = moved.chain([(lock::CATALOG, 1)]).map(lock_sql).collect();
    let arguments = [&version, &edition, &author, &map_change, &old.snapshot.id.to_string(), &id, &change];
    for shard in shards.iter() {
        let (connection, store) = (txn.request(shard)?, "SELECT pgweave.store_map($1, $2, $3, $4, $5, $6, $7, $8)");
        connection.run_with(&cluster.secret, store, &arguments.map(String::as_str));
        announce.iter().for_each(|sql| connection.run_text(sql, &[]));
    }
    let answers = shards.iter().zip(rows_of_each(txn, &shards).await?);
    let unstored = answers.filter(|(_, rows)| rows.first().and_then(|row| row.text(0)) != Some("t"));
    let unstored: ShardSet = unstored.map(|(shard, _)| shard).collect();
    if !unstored.is_empty() {
        let (store, map, whole) =
            ("SELECT pgweave.store_whole_map($1, $2, $3, $4, $5, $6, $7)", map_text(new)?, json(snapshot)?);
        for shard in unstored.iter() {
            txn.request(shard)?.run_with(&cluster.secret, store, &[&version, &edition, &author, &map, &id, &whole]);
        }
        txn.finish_quietly(&unstored).await?;
    }
    shards.iter().for_each(|shard| cluster.shard(shard).lease.request_heartbeat());
    txn.run_on(&shards, &lock_sql((lock::CATALOG, 2))).await?;
    Ok(catalog)
}

fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(SqlError::internal)
}

fn lock_sql((class, object): (i32, i32)) -> String {
    format!("SELECT pg_catalog.pg_advisory_xact_lock({class}, {object})")
}
