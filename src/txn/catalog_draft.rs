//! Starts a change of the catalog. An advisory lock on the home shard admits one such transaction at a time.

use std::sync::Arc;
use std::time::Duration;

use super::commit::commit_on_shards;
use super::transaction::{CatalogDraft, Transaction, TxnBlock};
use crate::catalog::{Catalog, Map, SequenceUse};
use crate::cluster::lock;
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Isolation;

/// Takes the catalog lock and joins every shard. Returns the catalog that this transaction builds on.
pub async fn begin_ddl(txn: &mut Transaction) -> Result<Arc<Catalog>> {
    if txn.block != TxnBlock::Explicit && !txn.top_level.has_queried {
        // DDL must see everything that commits before it gets its locks.
        txn.state.modes.isolation = Some(Isolation::ReadCommitted);
    }
    txn.open_implicit();
    txn.top_level.is_ddl = true;
    txn.sequences.expect(&SequenceUse::any());
    txn.join(ShardId::HOME).await?;
    let base = match txn.state.draft.clone() {
        Some(draft) => draft.catalog.clone(),
        None => {
            let connection = txn.request(ShardId::HOME)?;
            connection.run_text(&format!("SELECT pg_catalog.pg_advisory_xact_lock({}, 0)", lock::CATALOG), &[]);
            connection.run_text("SELECT pgweave.map_version()", &[]);
            let rows = connection.rows().await?;
            let version: i64 = rows.first().and_then(|row| row.text(0)?.parse().ok()).unwrap_or(0);
            let cluster = txn.cluster.clone();
            while txn.activity.interruptible(cluster.stable_catalog()).await?.version < version {
                txn.join(ShardId::HOME).await?;
                txn.activity.interruptible(tokio::time::sleep(Duration::from_millis(5))).await?;
            }
            cluster.catalog()
        }
    };
    let all: ShardSet = txn.cluster.shard_ids().collect();
    txn.join_to_write(&all).await?;
    txn.top_level.coordinator.get_or_insert(ShardId::HOME);
    Ok(base)
}

/// Makes `map` the transaction's shard map. `base` is the catalog from [`begin_ddl`]. `map` may differ from `base.map`
/// only in the current and planned shards of buckets and ranges.
pub fn draft_map(txn: &mut Transaction, base: &Catalog, map: Map) -> Result<()> {
    let catalog = Arc::new(Catalog::new(base.version, map, base.snapshot.clone())?);
    txn.state.draft = Some(Arc::new(CatalogDraft { catalog, moved: Default::default(), is_move: true }));
    if txn.settings.current.get("lock_timeout").is_some() {
        // The commit waits on a lock until every proxy has noticed it, which a short `lock_timeout` would cut off.
        txn.settings.set("lock_timeout", Some("2s"), true);
    }
    Ok(())
}

/// [`draft_map`] followed by the commit, for pgweave's own transactions.
pub async fn commit_map(txn: &mut Transaction, base: &Catalog, map: Map) -> Result<()> {
    draft_map(txn, base, map)?;
    commit_on_shards(txn).await.map(|()| txn.start_statement())
}
