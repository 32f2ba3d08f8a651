//! Connections with pgweave's own login that each keep a transaction open, for the sake of its locks.

use super::Cluster;
use crate::backend::Pooled;
use crate::error::Result;
use crate::placement::ShardSet;

impl Cluster {
    /// One connection for each shard, in order. Dropping one rolls its transaction back. With `is_urgent`, the caller
    /// does not queue behind readers.
    pub async fn connections_for_locks(&self, shards: &ShardSet, is_urgent: bool) -> Result<Vec<Pooled>> {
        let mut connections = Vec::new();
        for id in shards.iter() {
            let mut connection = self.shard(id).own_connection(is_urgent).await?;
            if !connection.is_registered {
                self.register_backend(self.shard(id), &mut connection).await;
            }
            connections.push(connection);
        }
        Ok(connections)
    }
}
