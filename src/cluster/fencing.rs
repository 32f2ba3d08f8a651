//! Terminates the backends of a proxy that has frozen, or whose machine has vanished.
//!
//! Such a proxy's sockets stay open, so the shards would keep its transactions and their locks for hours. Each proxy
//! therefore records its backends in `pgweave.backends` before using them, and the other proxies terminate the backends
//! of a proxy that has lost its lease.

use std::collections::HashMap;
use std::time::Instant;

use tokio_postgres::types::Type;

use super::{Cluster, HeldConnections, Shard, lock};
use crate::backend::Connection;
use crate::error::Result;
use crate::placement::ShardSet;

/// `backend_start` tells a backend from a later one with the same process id.
const REGISTER: &str = "INSERT INTO pgweave.backends SELECT pid, backend_start, $1 FROM pg_stat_get_activity($2) \
    WHERE backend_start IS NOT NULL ON CONFLICT (pid) DO UPDATE SET started = excluded.started, proxy = excluded.proxy";
const FORGET_ENDED: &str = "DELETE FROM pgweave.backends WHERE (pid, started) NOT IN (SELECT pid, coalesce(backend_start, '-infinity') FROM pg_stat_get_activity(NULL))";

impl Cluster {
    /// Records that the backend serves this proxy. A failure is ignored: the connection works without the record, and
    /// its next user tries again.
    pub async fn register_backend(&self, shard: &Shard, connection: &mut Connection) {
        let recorded = shard.query(REGISTER, &[(&self.proxy, Type::INT4), (&connection.key.pid, Type::INT4)]).await;
        connection.is_registered = recorded.is_ok();
    }

    /// Other proxies can terminate these if this one freezes. With `is_urgent`, the caller does not queue behind readers.
    pub async fn connections_for_locks(&self, shards: &ShardSet, is_urgent: bool) -> Result<HeldConnections> {
        let mut held = HeldConnections(Vec::new());
        for id in shards.iter() {
            let mut connection = self.shard(id).own_connection(is_urgent).await?;
            if !connection.is_registered {
                self.register_backend(self.shard(id), &mut connection).await;
            }
            held.0.push(connection);
        }
        Ok(held)
    }
}

/// The proxies that have backends on one shard but no lease there, and when each was first seen in that state.
#[derive(Default)]
pub(super) struct LapsedProxies(HashMap<i32, Instant>);

impl LapsedProxies {
    /// Terminates the backends of proxies without a lease, after a grace period in which a live proxy can reconnect.
    pub async fn fence(&mut self, cluster: &Cluster, shard: &Shard) -> Result<()> {
        let list = format!(
            "SELECT proxy FROM (SELECT DISTINCT proxy FROM pgweave.backends WHERE proxy <> $1) others \
             WHERE pg_try_advisory_xact_lock({}, proxy)",
            lock::PROXY
        );
        let earlier = std::mem::take(&mut self.0);
        for row in shard.query(&list, &[(&cluster.proxy, Type::INT4)]).await? {
            let proxy = row.get(0);
            let since = *self.0.entry(proxy).or_insert(earlier.get(&proxy).copied().unwrap_or_else(Instant::now));
            if since.elapsed() > shard.endpoint.timeout / 2 {
                terminate(shard, proxy).await?;
            }
        }
        Ok(())
    }
}

async fn terminate(shard: &Shard, proxy: i32) -> Result<()> {
    let sql = format!(
        "WITH gone AS (DELETE FROM pgweave.backends WHERE proxy = $1 AND pg_try_advisory_xact_lock({}, $1) RETURNING pid, started) \
         SELECT pg_terminate_backend(pid) FROM gone JOIN pg_stat_get_activity(NULL) a USING (pid) JOIN pg_roles r ON r.oid = usesysid \
         WHERE backend_start = started AND (NOT rolsuper OR current_setting('is_superuser') = 'on')",
        lock::PROXY
    );
    let backends = shard.query(&sql, &[(&proxy, Type::INT4)]).await?.len();
    if backends > 0 {
        tracing::warn!(
            shard = shard.name(),
            proxy,
            backends,
            "terminated the backends of a proxy that has lost its lease"
        );
    }
    Ok(())
}

pub(super) async fn forget_ended(shard: &Shard) -> Result<()> {
    shard.query(FORGET_ENDED, &[]).await.map(drop)
}
