//! Connections with pgweave's own login that each keep a transaction open, for the sake of its locks.

use crate::backend::Pooled;

/// One connection for each of some shards, in shard order. Dropping them rolls their transactions back.
pub struct HeldConnections(pub Vec<Pooled>);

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
