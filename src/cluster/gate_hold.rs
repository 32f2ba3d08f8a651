//! The gate locks of a set of shards, held on connections of their own and shared by readers. See [`super::gate`].

use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::held::HeldConnections;
use crate::error::{Result, SqlState};
use crate::placement::ShardSet;
use crate::sql::ShardSql;
use crate::wire::Arguments;

/// More readers may join a hold for this long, unless a commit may be waiting for the gates.
const OPEN_FOR: Duration = Duration::from_millis(10);

static BEGIN: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new("BEGIN", Vec::new()));
static TRY: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new("SELECT pgweave.try_gate()", Vec::new()));

/// The latest hold of each set of shards.
#[derive(Default)]
pub(super) struct GateHolds(Mutex<Vec<(ShardSet, Weak<SharedHold>)>>);

/// Empty while the first reader is still locking the gates.
pub(super) type SharedHold = OnceCell<Result<Mutex<GateHold>>>;

/// The gate locks of a set of shards, each in a transaction on its own connection.
pub(super) struct GateHold {
    pub connections: HeldConnections,
    /// When the locks were requested (`since`), and when all had been granted (`opened`).
    pub since: Instant,
    pub opened: Instant,
}

impl GateHolds {
    pub fn join(&self, shards: &ShardSet, is_wanted: impl Fn() -> bool) -> Arc<SharedHold> {
        let is_open = |shared: &Arc<SharedHold>| {
            shared.get().is_none_or(|taken| {
                taken.as_ref().is_ok_and(|hold| hold.lock().opened.elapsed() < OPEN_FOR) && !is_wanted()
            })
        };
        let mut latest = self.0.lock();
        let found = latest.iter().find(|(own, _)| own == shards).and_then(|(_, shared)| shared.upgrade());
        found.filter(is_open).unwrap_or_else(|| {
            let fresh = Arc::default();
            latest.retain(|(own, shared)| own != shards && shared.strong_count() > 0);
            latest.push((shards.clone(), Arc::downgrade(&fresh)));
            fresh
        })
    }
}

impl GateHold {
    /// Locks every gate. Returns the name of a shard whose gate could not be locked in time.
    pub async fn lock(&mut self) -> Result<Option<String>> {
        for connection in &mut self.connections.0 {
            connection.prelude(&BEGIN);
            connection.run(&TRY, &Arguments::default());
            connection.sync();
            connection.flush().await?;
        }
        let mut first_busy = None;
        for (index, connection) in self.connections.0.iter_mut().enumerate() {
            if connection.rows().await?.first().and_then(|row| row.text(0)) != Some("t") {
                first_busy.get_or_insert(index);
            }
        }
        let Some(first_busy) = first_busy else { return Ok(None) };
        let rest = &mut self.connections.0[first_busy..];
        for connection in rest.iter_mut().skip(1) {
            connection.query("ROLLBACK AND CHAIN");
            connection.flush().await?;
        }
        for connection in rest {
            connection.drain().await?;
            connection.query("LOCK TABLE pgweave.gate IN SHARE MODE");
            match connection.finish().await {
                Err(error) if error.is(&SqlState::LOCK_NOT_AVAILABLE) => {
                    return Ok(Some(connection.endpoint().name().into()));
                }
                other => drop(other?),
            }
        }
        Ok(None)
    }
}
