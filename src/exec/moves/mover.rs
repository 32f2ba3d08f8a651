//! The session that does a move's work, and tells how it is going.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::backend::{OWN_SETTINGS, Settings};
use crate::cluster::journal::{self, Standing};
use crate::cluster::{Cluster, Role};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Executor, Output, Service};
use crate::placement::{ShardId, ShardSet};
use crate::txn::SessionSettings;

const TICK: Duration = Duration::from_millis(200);
/// It waits for no lock for long, and a frozen proxy's locks do not last.
const SETTINGS: [(&str, &str); 3] =
    [("application_name", "pgweave move"), ("lock_timeout", "400ms"), ("idle_in_transaction_session_timeout", "60s")];
const IS_IN_THE_WAY: &str = "SELECT FROM pg_catalog.pg_locks WHERE NOT granted AND pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) ANY (pg_catalog.pg_blocking_pids(pid))";

/// It has a client's login, since storing a row can run its table's code.
pub struct Mover {
    pub session: Executor,
    pub cluster: Arc<Cluster>,
    pub standing: Standing,
    pub bytes_per_second: Option<u64>,
    /// Since when others wait for it, as they are meant to.
    pub paused: Option<Instant>,
    ticked: Instant,
}

pub fn cancelled() -> SqlError {
    SqlError::new(SqlState::QUERY_CANCELED, "the move was cancelled")
        .hint("What has moved stays. pgweave.rebalance() evens out the rest.")
}

impl Mover {
    pub async fn new(service: &Arc<Service>) -> Result<Self> {
        Ok(Self::with_login(service, journal::mover_login(&service.cluster).await?))
    }

    pub(super) fn with_login(service: &Arc<Service>, role: Role) -> Self {
        let (cluster, mut settings) = (service.cluster.clone(), Settings::default());
        let mut session = Executor::new(service.clone(), role, Output::muted());
        OWN_SETTINGS.into_iter().chain(SETTINGS).for_each(|(name, value)| settings.set(name, Some(value)));
        if cluster.shard_ids().all(|id| cluster.shard(id).endpoint.has_transaction_timeout()) {
            settings.set("transaction_timeout", Some("0"));
        }
        session.txn.settings = SessionSettings::new(Arc::new(settings));
        session.txn.activity.give_way();
        session.txn.start_statement();
        Self {
            session,
            cluster,
            standing: Standing::default(),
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
        self.session.commit_step().await
    }

    pub async fn roll_back(&mut self) {
        self.session.txn.fail().await;
        self.session.txn.start_statement();
        (self.paused, self.standing.rows_copied, self.standing.bytes_copied) = (None, 0, 0);
    }

    pub async fn enter_phase(&mut self, phase: &str) -> Result<()> {
        (self.standing.phase, self.standing.detail) = (phase.into(), None);
        self.post().await
    }

    pub async fn post(&mut self) -> Result<()> {
        let wishes = journal::post(&self.cluster, &self.standing).await?;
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
