//! Takes an index off the map's list of dangling indexes (see `index/dangling.rs`), once every row that refers to it
//! has its parent.
//!
//! The tables are scanned without a lock. So the index is first marked in the map, under a brief lock against writers.
//! A writer that could leave another row without a parent removes the mark, and only an index that is still marked
//! after the scan is taken off.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use crate::audit;
use crate::audit::AuditedShard;
use crate::cluster::long_job_client;
use crate::statement::{SessionCore, SharedState, StatementCtx, lock_everywhere};
use crate::txn::{begin_ddl, commit_map};

/// The interval between scans doubles for as long as an index stays listed.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_INTERVAL: Duration = Duration::from_secs(600);
/// A short `lock_timeout`, because clients' writes queue behind a lock request.
const BRIEF_WAIT: &str = "100ms";

pub async fn watch_dangling_indexes(shared: Arc<SharedState>) {
    let mut interval = SHORTEST_INTERVAL;
    loop {
        tokio::time::sleep(interval).await;
        let map = &shared.cluster.catalog().map;
        if map.dangling.is_empty() {
            interval = SHORTEST_INTERVAL;
        } else if map.job.is_none() {
            let mut session = SessionCore::internal(&shared);
            if let Err(error) = unlist_complete_indexes(&mut session.statement()).await {
                tracing::debug!("cannot yet look for rows without a parent: {error}");
            }
            session.txn.fail().await;
            interval = (interval * 2).min(LONGEST_INTERVAL);
        }
    }
}

async fn unlist_complete_indexes(ctx: &mut StatementCtx<'_>) -> anyhow::Result<()> {
    let cluster = ctx.txn.cluster.clone();
    ctx.txn.start_statement();
    ctx.txn.settings.set("lock_timeout", Some(BRIEF_WAIT), true);
    let base = begin_ddl(ctx.txn).await?;
    let (mut map, mut tables) = (base.map.clone(), Vec::new());
    for index in base.indexes().filter(|index| base.map.is_listed_anew(index.id)) {
        tables.extend(base.table(index.table).into_iter().chain(base.tenant_referrers(index)));
        map.dangling.insert(index.id, Some(base.version + 1));
    }
    let marks = map.dangling.clone();
    if tables.is_empty() {
        ctx.txn.rollback().await;
    } else {
        lock_everywhere(ctx, &tables, "SHARE ROW EXCLUSIVE").await?;
        commit_map(ctx.txn, &base, map).await?;
    }

    let shards = base.shards();
    let clients = try_join_all(shards.iter().map(|id| long_job_client(&cluster.shard(id).endpoint))).await?;
    let member = |(id, client)| AuditedShard { id, name: cluster.shard(id).name(), client };
    let members = Vec::from_iter(shards.iter().zip(&clients).map(member));
    let timeout = cluster.config().limits.shard_timeout;
    let whole: BTreeSet<u32> = audit::whole_indexes(&members, timeout).await?;
    if whole.is_empty() {
        return Ok(());
    }

    ctx.txn.start_statement();
    let base = begin_ddl(ctx.txn).await?;
    let mut map = base.map.clone();
    map.dangling.retain(|id, mark| !whole.contains(id) || mark.is_none() || marks.get(id) != Some(mark));
    Ok(commit_map(ctx.txn, &base, map).await?)
}
