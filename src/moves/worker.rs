//! The session that does a move's work, reports its progress, and gives way to clients.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::journal;
use super::journal::MoveStatus;
use crate::backend::{OWN_SETTINGS, Settings};
use crate::cluster::{Cluster, Role};
use crate::error::{Reason, Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::statement::{SessionCore, SharedState};
use crate::txn::{SessionSettings, commit_on_shards};
use crate::wire::Output;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The worker never waits long for a lock, and a frozen proxy's locks time out.
const SETTINGS: [(&str, &str); 3] =
    [("application_name", "pgweave move"), ("lock_timeout", "400ms"), ("idle_in_transaction_session_timeout", "60s")];
const BLOCKED_BY_US: &str = "SELECT FROM pg_catalog.pg_locks WHERE NOT granted AND pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) ANY (pg_catalog.pg_blocking_pids(pid))";

/// Logs in as one of the clients' roles, because storing a row can run user code, such as a check constraint's
/// functions.
pub struct MoveWorker {
    pub session: SessionCore,
    pub cluster: Arc<Cluster>,
    pub status: MoveStatus,
    pub bytes_per_second: Option<u64>,
    /// When the cutover began to pause writers, by asking for the write fence. `Some` only while the worker holds the
    /// fence. At other times, [`Self::poll`] abandons the attempt if a client waits for one of the worker's locks.
    pub paused: Option<Instant>,
    polled: Instant,
}

pub fn cancelled() -> SqlError {
    SqlError::new(SqlState::QUERY_CANCELED, "the move was cancelled")
        .hint("What has moved stays. pgweave.rebalance() evens out the rest.")
        .because(Reason::MoveCancelled)
}

impl MoveWorker {
    pub async fn new(shared: &Arc<SharedState>) -> Result<Self> {
        Ok(Self::with_login(shared, journal::worker_login(&shared.cluster).await?))
    }

    pub fn with_login(shared: &Arc<SharedState>, role: Role) -> Self {
        let (cluster, mut settings) = (shared.cluster.clone(), Settings::default());
        let mut session = SessionCore::new(shared.clone(), role, Output::muted());
        OWN_SETTINGS.into_iter().chain(SETTINGS).for_each(|(name, value)| settings.set(name, Some(value)));
        if cluster.shard_ids().all(|id| cluster.shard(id).endpoint.has_transaction_timeout()) {
            settings.set("transaction_timeout", Some("0"));
        }
        session.txn.settings = SessionSettings::new(Arc::new(settings));
        session.txn.activity.prefer_as_victim();
        session.txn.start_statement();
        Self {
            session,
            cluster,
            status: MoveStatus::default(),
            bytes_per_second: None,
            paused: None,
            polled: Instant::now(),
        }
    }

    pub async fn join(&mut self, shard: ShardId) -> Result<()> {
        let txn = &mut self.session.txn;
        txn.open_implicit();
        txn.join_to_write(&ShardSet::one(shard)).await
    }

    pub async fn commit(&mut self) -> Result<()> {
        commit_on_shards(&mut self.session.txn).await.map(|()| self.session.txn.start_statement())
    }

    pub async fn roll_back(&mut self) {
        self.session.txn.fail().await;
        self.session.txn.start_statement();
        (self.paused, self.status.rows_copied, self.status.bytes_copied) = (None, 0, 0);
    }

    pub async fn enter_phase(&mut self, phase: &str) -> Result<()> {
        (self.status.phase, self.status.detail) = (phase.into(), None);
        self.report_status().await
    }

    pub async fn report_status(&mut self) -> Result<()> {
        let controls = journal::post(&self.cluster, &self.status).await?;
        self.bytes_per_second = controls.bytes_per_second;
        if controls.is_cancelled { Err(cancelled()) } else { Ok(()) }
    }

    /// Call between any two steps. Fails if the job was cancelled, or if another session waits for this transaction's
    /// locks.
    pub async fn poll(&mut self) -> Result<()> {
        if self.polled.elapsed() < POLL_INTERVAL {
            return Ok(());
        }
        let txn = &mut self.session.txn;
        let waiters = txn.run_on(&txn.joined(), BLOCKED_BY_US).await?;
        self.polled = Instant::now();
        match self.paused {
            Some(_) => Ok(()),
            None if waiters.iter().flatten().all(|reply| reply.rows.is_empty()) => self.report_status().await,
            None => Err(SqlError::new(SqlState::LOCK_NOT_AVAILABLE, "the move stepped aside for a client")),
        }
    }

    pub async fn sleep(&mut self, time: Duration) -> Result<()> {
        let end = Instant::now() + time;
        while Instant::now() < end {
            tokio::time::sleep(end.saturating_duration_since(Instant::now()).min(POLL_INTERVAL)).await;
            self.poll().await?;
        }
        Ok(())
    }

    /// Sleeps until the rate limit allows `bytes` to have been sent since `since`.
    pub async fn throttle(&mut self, bytes: u64, since: Instant) -> Result<()> {
        while let Some(rate) = self.bytes_per_second.filter(|_| self.paused.is_none())
            && let Some(left) = Duration::from_secs_f64(bytes as f64 / rate as f64).checked_sub(since.elapsed())
        {
            self.sleep(left.min(POLL_INTERVAL)).await?;
        }
        Ok(())
    }
}

/// The error for work that DDL or another proxy has made obsolete.
pub fn superseded() -> SqlError {
    SqlError::new(SqlState::OBJECT_IN_USE, "a table or the map changed meanwhile")
}

/// A move that has waited this long for a shard gives up.
pub fn longest_outage(cluster: &Cluster) -> Duration {
    cluster.config().limits.shard_timeout * 12
}
