//! Finds out whether this proxy is the only one that uses a shard, so that [`super::CommitOrder`] knows of every commit
//! there.
//!
//! Invariant: while one proxy believes that, no other uses the shard. Each proxy takes a shared advisory lock before it
//! uses the shard, and the sole proxy holds that lock exclusively until a heartbeat shows it a newcomer.

use super::{Cluster, lock};
use crate::placement::ShardId;

/// A lease connection's hold on the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Newcomer,
    OneOfSeveral,
    Sole,
}

impl Standing {
    /// The standing to try for, and a query that returns true once the connection has it. `has_only_lease` says that no
    /// other proxy has a lease on the shard. Leaving [`Self::Sole`] takes effect in this call.
    pub fn next(self, cluster: &Cluster, id: ShardId, has_only_lease: bool) -> Option<(Self, String)> {
        let (class, object) = lock::SOLE_PROXY;
        match (self, has_only_lease) {
            (Self::Newcomer, _) => {
                Some((Self::OneOfSeveral, format!("SELECT pg_try_advisory_lock_shared({class}, {object})")))
            }
            (Self::Sole, false) => {
                cluster.shard(id).lease.set_sole(false);
                Some((Self::OneOfSeveral, format!("SELECT pg_advisory_unlock({class}, {object})")))
            }
            (Self::OneOfSeveral, true) => Some((
                Self::Sole,
                // A proxy without a lease can still commit on its old connections, or have left a commit half done.
                format!(
                    "SELECT CASE WHEN EXISTS (SELECT FROM pgweave.backends b, pg_stat_get_activity(b.pid) a \
                         WHERE proxy <> {proxy} AND backend_start = started) THEN false \
                     WHEN EXISTS (SELECT FROM pg_prepared_xacts WHERE gid LIKE 'pgweave:{cluster}:%' \
                         AND database = current_database() AND split_part(gid, ':', 5) <> '{proxy}') THEN false \
                     ELSE pg_try_advisory_lock({class}, {object}) END",
                    proxy = cluster.proxy,
                    cluster = cluster.id
                ),
            )),
            _ => None,
        }
    }

    pub fn adopt(self, cluster: &Cluster, id: ShardId) -> Self {
        if self == Self::Sole {
            // Other proxies may have committed until now, which `CommitOrder::is_unchanged` must not deny.
            drop(cluster.order.commit(id));
            cluster.shard(id).lease.set_sole(true);
        }
        self
    }
}
