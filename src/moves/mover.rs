//! The session that does a move's work, and tells how it is going.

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

const TICK: Duration = Duration::from_millis(200);
/// It waits for no lock for long, and a frozen proxy's locks do not last.
const SETTINGS: [(&str, &str); 3] =
    [("application_name", "pgweave move"), ("lock_timeout", "400ms"), ("idle_in_transaction_session_timeout", "60s")];
const IS_IN_THE_WAY: &str = "SELECT FROM pg_catalog.pg_locks WHERE NOT granted AND pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) ANY (pg_catalog.pg_blocking_pids(pid))";

/// It has a client's login, since storing a row can run its table's code.
pub struct Mover {
    pub session: SessionCore,
    pub cluster: Arc<Cluster>,
    pub status: MoveStatus,
    pub bytes_per_second: Option<u64>,
    /// Since when others wait for it, as they are meant to.
    pub paused: Option<Instant>,
    ticked: Instant,
}

pub fn cancelled() -> SqlError {
    SqlError::new(SqlState::QUERY_CANCELED, "the move was cancelled")
        .hint("What has moved stays. pgweave.rebalance() evens out the rest.")
        .because(Reason::MoveCancelled)
}

impl Mover {
    pub async fn new(shared: &Arc<SharedState>) -> Result<Self> {
        Ok(Self::with_login(shared, journal::mover_login(&shared.cluster).await?))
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
            ticked: Instant::now(),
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
        self.post().await
    }

    pub async fn post(&mut self) -> Result<()> {
        let wishes = journal::post(&self.cluster, &self.status).await?;
        self.bytes_per_second = wishes.bytes_per_second;
        if wishes.is_cancelled { Err(cancelled()) } else { Ok(()) }
    }

    /// Comes between any two steps. It fails if the job is cancelled, or if somebody waits for this transaction.
    pub async fn tick(&mut self) -> Result<()> {
        if self.ticked.elapsed() < TICK {
            return Ok(());
        }
        let txn = &mut self.session.txn;
        let waiters = txn.run_on(&txn.joined(), IS_IN_THE_WAY).await?;
        self.ticked = Instant::now();
        match self.paused {
            Some(_) => Ok(()),
            None if waiters.iter().flatten().all(|reply| reply.rows.is_empty()) => self.post().await,
            None => Err(SqlError::new(SqlState::LOCK_NOT_AVAILABLE, "the move stepped aside for a client")),
        }
    }

    pub async fn rest(&mut self, time: Duration) -> Result<()> {
        let end = Instant::now() + time;
        while Instant::now() < end {
            tokio::time::sleep(end.saturating_duration_since(Instant::now()).min(TICK)).await;
            self.tick().await?;
        }
        Ok(())
    }

    /// Waits until the rate allows these bytes, whose sending began at `since`.
    pub async fn throttle(&mut self, bytes: u64, since: Instant) -> Result<()> {
        while let Some(rate) = self.bytes_per_second.filter(|_| self.paused.is_none())
            && let Some(left) = Duration::from_secs_f64(bytes as f64 / rate as f64).checked_sub(since.elapsed())
        {
            self.rest(left.min(TICK)).await?;
        }
        Ok(())
    }
}

/// DDL or another proxy has changed what the work so far rests on.
pub fn superseded() -> SqlError {
    SqlError::new(SqlState::OBJECT_IN_USE, "a table or the map changed meanwhile")
}

/// A move that has waited this long for a shard gives up.
pub fn longest_outage(cluster: &Cluster) -> Duration {
    cluster.config().limits.shard_timeout * 12
}
