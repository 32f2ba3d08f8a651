//! Keeps commits that span shards away while a reader takes its snapshots.
//!
//! A shard that prepares a transaction first locks its gate, and holds it until the outcome is applied there,
//! even through a crash. So while a reader holds the gates of its shards, every such transaction is either visible on
//! all of them or not yet decided. The decider needs no lock: it commits only while all the others hold theirs.
//! If it changes a global index it takes one all the same, since a reader of the index may hold no other gate.
//!
//! Both sides wait for gates only in shard order. A reader's waits and holds all time out, so no cycle of waits
//! through a gate lasts. The gate is a view, since `ANALYZE` would lock a table against its readers.
//!
//! Readers of the same shards that come at about the same time share one hold, and so its round trips.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{Activity, Cluster, Role, Shard};
use crate::backend::{Pooled, Settings, Waiter};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::ShardSql;
use crate::wire::{Arguments, Formats};

/// Commits queue behind a reader that waits, so it steps aside this often.
const LOCK_TIMEOUT: &str = "250ms";
const STEP_ASIDE: Duration = Duration::from_millis(20);
/// A hold admits more readers for this long, unless one of this proxy's commits may be waiting for it.
const OPEN_FOR: Duration = Duration::from_millis(10);

static SETTINGS: LazyLock<Arc<Settings>> = LazyLock::new(|| {
    let mut settings = Settings::default();
    settings.set("lock_timeout", Some(LOCK_TIMEOUT));
    Arc::new(settings)
});
static BEGIN: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new("BEGIN", Vec::new()));
static TRY: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new("SELECT pgweave.try_gate()", Vec::new()));

/// One reader's share in a hold, which ends with the last of them.
pub struct GatePass(Arc<Shared>);

/// The latest hold of each set of shards.
#[derive(Default)]
pub(super) struct Gates(Mutex<Vec<(ShardSet, Weak<Shared>)>>);

/// Empty while the gates are being taken.
type Shared = OnceCell<Result<Mutex<Hold>>>;

/// The gates of some shards, on connections of their own.
struct Hold {
    connections: Vec<Pooled>,
    /// When it asked for the gates, and when it had them all.
    since: Instant,
    opened: Instant,
}

/// What a statement has read of a global index, and chosen its shards by.
pub struct IndexRead {
    pub shard: ShardId,
    pub sql: Arc<ShardSql>,
    pub arguments: Arguments,
    pub rows: HashSet<Vec<u8>>,
}

impl Shard {
    /// Readers take these in shard order, and hold them for a bounded time. One that `is_urgent` does not queue behind them.
    pub(super) async fn own_connection(&self, is_urgent: bool) -> Result<Pooled> {
        let waiter = Waiter { since: Instant::now(), holds_another: is_urgent };
        self.pool(Role::Own).check_out(waiter, &SETTINGS, &SETTINGS).await
    }
}

impl Gates {
    fn join(&self, shards: &ShardSet, is_wanted: impl Fn() -> bool) -> Arc<Shared> {
        let is_open = |shared: &Arc<Shared>| {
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

impl GatePass {
    pub async fn enter(cluster: &Cluster, shards: &ShardSet, activity: &Activity) -> Result<Self> {
        let shared = cluster.gates.join(shards, || !cluster.committing.is_empty());
        let taking = shared.get_or_init(|| async { Box::pin(Hold::take(cluster, shards)).await.map(Mutex::new) });
        activity.interruptible(taking).await?.as_ref().map_err(Clone::clone)?;
        Ok(Self(shared))
    }

    /// `None` if the committed entries are no longer among those that were read. It shares its hold with nobody,
    /// since an error in asking would end it.
    pub async fn confirm(
        cluster: &Cluster,
        shards: &ShardSet,
        activity: &Activity,
        index_reads: &[IndexRead],
    ) -> Result<Option<Self>> {
        let all = shards.iter().chain(index_reads.iter().map(|reading| reading.shard)).collect();
        let mut hold = activity.interruptible(Hold::take(cluster, &all)).await??;
        Ok(hold.confirm(cluster, index_reads).await?.then(|| Self(Arc::new(Ok(Mutex::new(hold)).into()))))
    }

    /// An error means that a gate may have been open while the snapshots were taken.
    pub fn leave(self) -> Result<()> {
        let Some(Ok(hold)) = self.0.get() else { return Ok(()) };
        let mut hold = hold.lock();
        // Other proxies end the backends of one that has been frozen, which it may not have heard yet.
        let held_for = hold.since.elapsed();
        hold.connections.iter_mut().try_for_each(|each| match held_for > each.endpoint().timeout {
            true => each.check_socket(),
            false => each.check_alive(),
        })
    }
}

impl Hold {
    async fn take(cluster: &Cluster, shards: &ShardSet) -> Result<Self> {
        let deadline = Instant::now() + cluster.config().limits.shard_timeout;
        loop {
            let mut hold = Self { connections: Vec::new(), since: Instant::now(), opened: Instant::now() };
            for id in shards.iter() {
                let mut connection = cluster.shard(id).own_connection(false).await?;
                if !connection.is_registered {
                    cluster.register_backend(cluster.shard(id), &mut connection).await;
                }
                hold.connections.push(connection);
            }
            hold.since = Instant::now();
            let Some(blocked) = hold.lock().await? else {
                hold.opened = Instant::now();
                return Ok(hold);
            };
            if Instant::now() > deadline {
                let message = format!("shard \"{blocked}\" has a transaction whose outcome is not yet known");
                return Err(SqlError::new(SqlState::CANNOT_CONNECT_NOW, message)
                    .detail("A read of several shards could see half of it.")
                    .hint("The view pgweave.transactions says what it is waiting for."));
            }
            drop(hold);
            tokio::time::sleep(STEP_ASIDE).await;
        }
    }

    /// Gives the name of a shard whose gate stayed shut.
    async fn lock(&mut self) -> Result<Option<String>> {
        for connection in &mut self.connections {
            connection.prelude(&BEGIN);
            connection.run(&TRY, &Arguments::default());
            connection.sync();
            connection.flush().await?;
        }
        let mut first_shut = None;
        for (index, connection) in self.connections.iter_mut().enumerate() {
            if connection.rows().await?.first().and_then(|row| row.text(0)) != Some("t") {
                first_shut.get_or_insert(index);
            }
        }
        let Some(first_shut) = first_shut else { return Ok(None) };
        let rest = &mut self.connections[first_shut..];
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

    async fn confirm(&mut self, cluster: &Cluster, index_reads: &[IndexRead]) -> Result<bool> {
        for IndexRead { shard, sql, arguments, rows } in index_reads {
            let name = cluster.shard(*shard).name();
            let Some(connection) = self.connections.iter_mut().find(|each| each.endpoint().name() == name) else {
                return Ok(false);
            };
            connection.run_for(sql, arguments, &Formats::Binary);
            match connection.rows().await {
                Ok(found) if found.iter().all(|row| rows.contains(row.0.body())) => {}
                Err(error) if connection.is_broken() => return Err(error),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        for mut connection in self.connections.drain(..) {
            tokio::spawn(async move {
                connection.drain().await?;
                connection.query("ROLLBACK");
                connection.drain().await
            });
        }
    }
}
