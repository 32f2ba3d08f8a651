//! A client's side of a move: it records the job, and then watches whichever proxy runs it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::job::longest_outage;
use super::mover::{Mover, cancelled};
use crate::catalog::{self, Catalog, Cut, Group, Job, Map, Point};
use crate::cluster::{Interrupt, journal};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::Executor;
use crate::moves::{Sizes, drain, legs, rebalance};
use crate::placement::{Key, ShardId, TimeSettings, bucket_of};
use crate::txn::{Block, Draft};
use crate::wire::{Arguments, Formats, Oid};

const LOOK_AGAIN: Duration = Duration::from_millis(10);
const REPORT_EVERY: Duration = Duration::from_secs(2);
/// How long a caller that has cancelled waits for the job to end.
const LAST_LOOK: Duration = Duration::from_secs(3);

/// What a function of pgweave's notes down when it is called.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Call {
    Place(catalog::Request),
    Move(Order),
}

#[derive(Deserialize)]
#[serde(tag = "move", rename_all = "lowercase")]
pub enum Order {
    Rebalance,
    Drain {
        shard: String,
    },
    /// With no shard, it sets the tenant free.
    Isolate {
        table: Oid,
        key: Vec<Option<String>>,
        shard: Option<String>,
    },
}

/// What else is in a statement's transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Company {
    None,
    /// Other statements of the same message, which have written nothing so far.
    Message,
    Transaction,
}

impl Executor {
    /// Ask before the statement has joined a shard.
    pub fn company(&self) -> Company {
        match self.txn.block {
            Block::None => Company::None,
            Block::Implicit if self.txn.writers().is_empty() => Company::Message,
            _ => Company::Transaction,
        }
    }

    pub async fn follow_calls(&mut self, base: Arc<Catalog>, calls: Vec<Call>, company: Company) -> Result<()> {
        let (mut requests, mut orders) = (Vec::new(), Vec::new());
        for call in calls {
            match call {
                Call::Place(request) => requests.push(request),
                Call::Move(order) => orders.push(order),
            }
        }
        if !orders.is_empty() && company == Company::Transaction {
            return Err(SqlError::new(
                SqlState::ACTIVE_SQL_TRANSACTION,
                "a move cannot run inside a transaction block",
            )
            .hint("It commits step by step. Make the call by itself, with autocommit on."));
        }
        if orders.is_empty() || !requests.is_empty() {
            self.place_tables(base, requests, company).await?;
        }
        for order in orders {
            self.commit_step().await?;
            self.obey(&order).await?;
        }
        Ok(())
    }

    async fn obey(&mut self, order: &Order) -> Result<()> {
        loop {
            let seen = self.await_other_jobs().await?;
            let sizes =
                if matches!(order, Order::Isolate { .. }) { Sizes::default() } else { self.survey_all(&seen).await? };
            let base = self.begin_ddl().await?;
            if base.map.groups != seen.map.groups || base.map.job.is_some() {
                self.txn.rollback().await;
                continue;
            }
            let mut map = base.map.clone();
            let purpose = match order {
                Order::Rebalance => {
                    rebalance(&mut map, &sizes);
                    "rebalance".into()
                }
                Order::Drain { shard } => {
                    self.plan_drain(&base, &mut map, shard, &sizes)?;
                    format!("drain {shard}")
                }
                Order::Isolate { table, key, shard } => {
                    self.plan_isolation(&base, &mut map, *table, key, shard.as_deref()).await?
                }
            };
            return match self.start_job(&base, map, purpose).await? {
                Some(job) => self.await_job(job).await,
                None => Ok(()),
            };
        }
    }

    async fn survey_all(&mut self, catalog: &Catalog) -> Result<Sizes> {
        let service = self.service.clone();
        let survey = async { Mover::new(&service).await?.survey(catalog, &Vec::from_iter(&catalog.map.groups)).await };
        self.txn.activity.interruptible(Box::pin(survey)).await?
    }

    fn plan_drain(&mut self, base: &Catalog, map: &mut Map, name: &str, sizes: &Sizes) -> Result<()> {
        let shard = shard_named(map, name)?;
        if let Some(table) = base.tables().find(|table| table.placement == catalog::Placement::Undeclared) {
            return Err(table.undeclared_error());
        }
        drain(map, shard, sizes)?;
        if map.holds_pinned(shard) {
            let message =
                format!("shard \"{name}\" keeps its isolated tenants; isolate them elsewhere, or to NULL, to empty it");
            self.out.say("WARNING", SqlState::WARNING, &message);
        }
        Ok(())
    }

    /// Gives the job's purpose.
    async fn plan_isolation(
        &mut self,
        base: &Catalog,
        map: &mut Map,
        table: Oid,
        key: &[Option<String>],
        shard: Option<&str>,
    ) -> Result<String> {
        let target = shard.map(|name| shard_named(map, name)).transpose()?;
        let table = base.table(table).ok_or_else(|| SqlError::internal("a table is unknown"))?;
        let group =
            table.distribution().and_then(|each| map.group_mut(each.group.id)).ok_or_else(super::job::superseded)?;
        let values = group.storable(key.iter().cloned());
        if values.len() < key.len() {
            return Err(SqlError::new(SqlState::INVALID_PARAMETER_VALUE, "a tenant's key is NULL or out of range")
                .hint("Give plain values of the key's types."));
        }
        let (parts, home) = if group.order.is_some() {
            let cuts = self
                .cut(group, &table.name, &[Point::of(&values), Point { after: true, ..Point::of(&values) }])
                .await?;
            cuts.iter()
                .filter(|cut| cut.is_new)
                .for_each(|cut| group.bounds_mut()[cut.bound].passing = target.is_none());
            (cuts[0].bound + 1..=cuts[1].bound, None)
        } else {
            let read = values
                .iter()
                .zip(group.kinds())
                .filter_map(|(text, kind)| Key::from_text(kind, text.into(), &TimeSettings::default()));
            let bucket = bucket_of(&Vec::from_iter(read), group.bucket_count());
            let part = group.single_out(values, bucket);
            (part..=part, Some(group.owners[bucket as usize]))
        };
        for part in parts {
            group.pin(part, target.is_some());
            target.or(home).into_iter().for_each(|shard| group.aim(part, shard));
        }
        Ok(format!("{} a tenant of {}", if target.is_some() { "isolate" } else { "release" }, table.name))
    }

    pub async fn cut(&mut self, group: &mut Group, name: &str, points: &[Point]) -> Result<Vec<Cut>> {
        if points.is_empty() {
            return Ok(Vec::new());
        }
        let answer = self.rank_points(&group.ranking_sql(name, points)?).await?;
        group.cut(name, points, &answer)
    }

    pub async fn show_rebalancing(&mut self) -> Result<()> {
        self.ask_on(ShardId::HOME, "SELECT pgweave.assert_mover()", &[], &Arguments::default(), &Formats::Text).await?;
        let catalog = self.txn.cluster.catalog();
        let (sizes, mut map) = (self.survey_all(&catalog).await?, catalog.map.clone());
        map.groups.iter_mut().for_each(|group| group.targets.clear());
        rebalance(&mut map, &sizes);
        self.leave_for_view("plan", &legs(&catalog, &map, &sizes))
    }

    pub fn new_job(&self, base: &Catalog, purpose: String) -> Job {
        Job { id: base.version + 1, purpose, runner: self.txn.cluster.proxy, source: None }
    }

    /// Commits the map, with a job if it has parts to move.
    pub async fn start_job(&mut self, base: &Catalog, mut map: Map, purpose: String) -> Result<Option<i64>> {
        match map.next_source() {
            Some(_) => map.job = Some(self.new_job(base, purpose)),
            None => map.end_job(),
        }
        let job = map.job.as_ref().map(|job| job.id);
        if map == base.map {
            self.commit_step().await?
        } else {
            self.commit_map(base, map).await?
        }
        self.service.job_posted.notify_one();
        Ok(job)
    }

    /// The map may differ from that of `base`, which [`Self::begin_ddl`] gave, only in where parts are and are to go.
    pub async fn commit_map(&mut self, base: &Catalog, map: Map) -> Result<()> {
        let catalog = Arc::new(Catalog::new(base.version, map, base.snapshot.clone())?);
        self.txn.state.draft = Some(Arc::new(Draft { catalog, moved: Default::default(), is_move: true }));
        if self.txn.settings.current.get("lock_timeout").is_some() {
            // Each proxy has to notice.
            self.txn.settings.set("lock_timeout", Some("2s"), true);
        }
        self.commit_step().await
    }

    /// Gives a catalog that has no job.
    pub async fn await_other_jobs(&mut self) -> Result<Arc<Catalog>> {
        loop {
            let catalog = self.txn.cluster.catalog();
            let Some(job) = &catalog.map.job else { return Ok(catalog) };
            self.watch(job.id, "waiting for ").await?;
            if self.is_under_way(job.id) {
                // It has given up, and cannot end until every shard is back. This fails with the reason, if that is still so.
                self.begin_ddl().await?;
                self.txn.rollback().await;
            }
        }
    }

    /// Cancelling the statement cancels the job. Losing the client does not.
    pub async fn await_job(&mut self, job: i64) -> Result<()> {
        let cluster = self.txn.cluster.clone();
        if let Err(error) = self.watch(job, "").await {
            if error == Interrupt::Abandoned.error() {
                return Err(error);
            }
            journal::cancel(&cluster, job).await?;
            let asked = Instant::now();
            while self.is_under_way(job) && asked.elapsed() < LAST_LOOK {
                tokio::time::sleep(LOOK_AGAIN).await;
            }
            return Err(error);
        }
        let standing = journal::read(&cluster, job).await?;
        match standing.failure() {
            Some(error) => Err(error),
            None if standing.phase == "cancelled" => Err(cancelled()),
            None => Ok(()),
        }
    }

    fn is_under_way(&self, job: i64) -> bool {
        self.txn.cluster.catalog().map.job.as_ref().is_some_and(|now| now.id == job)
    }

    /// Waits until the job has ended or given up.
    async fn watch(&mut self, job: i64, prefix: &str) -> Result<()> {
        let (cluster, mut reported, mut heard) = (self.txn.cluster.clone(), Instant::now(), Instant::now());
        while self.is_under_way(job) {
            self.txn.activity.interruptible(tokio::time::sleep(LOOK_AGAIN)).await?;
            if reported.elapsed() < REPORT_EVERY {
                continue;
            }
            match journal::read(&cluster, job).await {
                Ok(standing) if standing.error.is_some() => break,
                Ok(_) => heard = Instant::now(),
                Err(error) if heard.elapsed() > longest_outage(&cluster) => return Err(error),
                Err(_) => {}
            }
            let line = journal::describe(&cluster, job).await.unwrap_or_else(|error| Some(error.message().into()));
            self.out.report(&format!("{prefix}{}", line.unwrap_or_default())).await;
            reported = Instant::now();
        }
        Ok(())
    }
}

fn shard_named(map: &Map, name: &str) -> Result<u16> {
    map.shard_set().iter().find(|shard| map.shards[shard.index()] == name).map(|shard| shard.0).ok_or_else(|| {
        SqlError::new(SqlState::UNDEFINED_OBJECT, format!("shard \"{name}\" does not exist"))
            .hint("The view pgweave.shards lists them.")
    })
}
