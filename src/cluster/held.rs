//! Connections with pgweave's own login that each keep a transaction open, for the sake of its locks.

use super::Cluster;
use crate::backend::Pooled;
use crate::error::Result;
use crate::placement::ShardSet;

/// One connection for each of some shards, in shard order. Dropping them rolls their transactions back.
#[derive(Default)]
pub struct HeldConnections(Vec<Pooled>);

impl HeldConnections {
    /// With `is_urgent`, the caller does not queue behind readers.
    pub async fn check_out(cluster: &Cluster, shards: &ShardSet, is_urgent: bool) -> Result<Self> {
        let mut connections = Vec::new();
        for id in shards.iter() {
            let mut connection = cluster.shard(id).own_connection(is_urgent).await?;
            if !connection.is_registered {
                cluster.register_backend(cluster.shard(id), &mut connection).await;
            }
            connections.push(connection);
        }
        Ok(Self(connections))
    }

    pub fn iter_mut(&mut self) -> std::slice::IterMut<'_, Pooled> {
        self.0.iter_mut()
    }
}

impl Drop for HeldConnections {
    fn drop(&mut self) {
        for mut connection in self.0.drain(..) {
            tokio::spawn(async move {
                connection.drain().await?;
                connection.query("ROLLBACK");
                connection.drain().await
            });
        }
    }
}
