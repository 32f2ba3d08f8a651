//! Takes an index off the map's list of dangling ones, once every row that refers to it has its parent.
//!
//! Tables are scanned without a lock. First the index is marked, at a moment when nobody is writing them. A writer that
//! could leave another row dangling removes the mark, and only an index that still has it is taken off.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use crate::audit::{self, Member};
use crate::cluster::{Role, long_job_client};
use crate::exec::{Executor, Output, Service};

/// The rest doubles for as long as an index stays listed.
const SHORTEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(600);
/// Writers queue behind the lock that is waited for.
const BRIEF_WAIT: &str = "100ms";

impl Service {
    pub(in crate::exec) async fn verify_dangling(self: Arc<Self>) {
        let mut rest = SHORTEST_REST;
        loop {
            tokio::time::sleep(rest).await;
            let map = &self.cluster.catalog().map;
            if map.dangling.is_empty() {
                rest = SHORTEST_REST;
            } else if map.job.is_none() {
                let mut executor = Executor::new(self.clone(), Role::Own, Output::muted());
                if let Err(error) = executor.verify_dangling().await {
                    tracing::debug!("cannot yet look for rows without a parent: {error}");
                }
                executor.txn.fail().await;
                rest = (rest * 2).min(LONGEST_REST);
            }
        }
    }
}

impl Executor {
    async fn verify_dangling(&mut self) -> anyhow::Result<()> {
        let cluster = self.txn.cluster.clone();
        self.txn.start_statement();
        self.txn.settings.set("lock_timeout", Some(BRIEF_WAIT), true);
        let base = self.begin_ddl().await?;
        let (mut map, mut tables) = (base.map.clone(), Vec::new());
        for index in base.indexes().filter(|index| base.map.is_listed_anew(index.id)) {
            tables.extend(base.table(index.table).into_iter().chain(base.tied_by(index)));
            map.dangling.insert(index.id, Some(base.version + 1));
        }
        let marks = map.dangling.clone();
        if tables.is_empty() {
            self.txn.rollback().await;
        } else {
            self.lock_everywhere(&tables, "SHARE ROW EXCLUSIVE").await?;
            self.commit_map(&base, map).await?;
        }

        let shards = base.shards();
        let clients = try_join_all(shards.iter().map(|id| long_job_client(&cluster.shard(id).endpoint))).await?;
        let member = |(id, client)| Member { id, name: cluster.shard(id).name(), client };
        let members = Vec::from_iter(shards.iter().zip(&clients).map(member));
        let patience = cluster.config().limits.shard_timeout;
        let whole: BTreeSet<u32> = audit::whole_indexes(&members, patience).await?;
        if whole.is_empty() {
            return Ok(());
        }

        self.txn.start_statement();
        let base = self.begin_ddl().await?;
        let mut map = base.map.clone();
        map.dangling.retain(|id, mark| !whole.contains(id) || mark.is_none() || marks.get(id) != Some(mark));
        Ok(self.commit_map(&base, map).await?)
    }
}
