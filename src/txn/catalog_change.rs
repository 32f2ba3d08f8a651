//! Commits a new catalog together with the DDL that made it, once every proxy is ready for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Transaction;
use crate::catalog::{Catalog, Map};
use crate::cluster::lock;
use crate::error::{Result, SqlError};
use crate::wire::Oid;

pub struct Draft {
    pub catalog: Arc<Catalog>,
    /// Tables for which a plan made with the committed catalog would be wrong. The transaction has them locked.
    pub moved: BTreeSet<Oid>,
    /// It changes only where parts are or are to go, and leaves the schema alone.
    pub is_move: bool,
}

impl Transaction {
    pub(super) async fn store_catalog(&mut self, draft: &Draft) -> Result<Arc<Catalog>> {
        // Its own last statement is over, and is not among those that must be stopped.
        self.activity.touch(&Arc::default(), i64::MAX);
        let Catalog { version, map, snapshot, .. } = &*draft.catalog;
        let map = Map { edition: if draft.is_move { map.edition } else { version + 1 }, ..map.clone() };
        let catalog = Arc::new(Catalog::new(version + 1, map, snapshot.clone())?);
        let mut map = serde_json::to_value(&catalog.map).map_err(SqlError::internal)?;
        map["parts"] = serde_json::Value::from_iter(catalog.parts_sql());
        let map = map.to_string();
        let snapshot =
            if draft.is_move { String::new() } else { serde_json::to_string(snapshot).map_err(SqlError::internal)? };
        let (shards, cluster, version) = (catalog.shards(), self.cluster.clone(), catalog.version.to_string());
        let moved = draft.moved.iter().map(|&oid| (lock::MOVED, oid as i32));
        let announce: Vec<String> = moved.chain([(lock::CATALOG, 1)]).map(lock_sql).collect();
        for shard in shards.iter() {
            let connection = self.request(shard)?;
            connection.run_with(
                &cluster.secret,
                "SELECT pgweave.store_map($1, $2, $3, $4)",
                &[&version, &map, &snapshot],
            );
            announce.iter().for_each(|sql| connection.run_text(sql, &[]));
        }
        self.finish_quietly(&shards).await?;
        shards.iter().for_each(|shard| cluster.shard(shard).lease.poke());
        self.run_on(&shards, &lock_sql((lock::CATALOG, 2))).await?;
        Ok(catalog)
    }
}

fn lock_sql((class, object): (i32, i32)) -> String {
    format!("SELECT pg_catalog.pg_advisory_xact_lock({class}, {object})")
}
