//! Each proxy's background task for moves. It runs the proxy's own jobs, takes over those of a dead proxy, cleans up
//! after them, and splits and merges ranges.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::capture_triggers::clean_up;
use super::job::run_job;
use super::journal;
use super::range_load::{LoadHistory, Sampler};
use super::sampling::{estimate_sizes, find_split_points, group_tables};
use super::split_merge::{merge, oversized, place_new_ranges};
use super::start::{cut_group, start_job};
use super::worker::{MoveWorker, superseded};
use crate::catalog::{Catalog, Group, MAX_RANGES, Point};
use crate::cluster::stats;
use crate::error::{Result, SqlError};
use crate::statement::SharedState;
use crate::txn::begin_ddl;

const ROUND: Duration = Duration::from_millis(500);
/// Clean-up is retried only this often, because each attempt to drop a trigger briefly blocks the table's users.
const CLEAN_AGAIN: Duration = Duration::from_secs(5);

struct MoveScheduler {
    shared: Arc<SharedState>,
    loads: Arc<Sampler>,
    history: LoadHistory,
    balanced: Instant,
    /// The catalog version at which the shards were last found clean, or 0, and when clean-up was last tried.
    cleaned: (i64, Option<Instant>),
}

impl MoveScheduler {
    async fn run_round(&mut self) -> Result<()> {
        let (shared, cluster) = (self.shared.clone(), self.shared.cluster.clone());
        let catalog = cluster.stable_catalog().await;
        if let Some(job) = &catalog.map.job {
            if job.runner == cluster.proxy || stats::is_alive(&cluster, job.runner).await == Some(false) {
                run_job(&mut MoveWorker::new(&shared).await?, job).await?;
                self.cleaned.1 = None;
                shared.job_posted.notify_one();
            }
            return Ok(());
        }
        // Leftovers are possible only after a move, or when this proxy has just started.
        let is_suspect =
            self.cleaned.0 == 0 || catalog.map.edition != catalog.version && self.cleaned.0 != catalog.version;
        if is_suspect && self.cleaned.1.is_none_or(|last| last.elapsed() > CLEAN_AGAIN) {
            self.cleaned = (0, Some(Instant::now()));
            if clean_up(&mut MoveWorker::new(&shared).await?).await? {
                self.cleaned.0 = catalog.version;
            }
        }
        let (settings, since) = (&cluster.config().balancer, self.balanced.elapsed());
        if !settings.enabled
            || since < settings.interval
            || catalog.map.groups.iter().all(|group| group.order.is_none())
        {
            return Ok(());
        }
        self.balanced = Instant::now();
        let mut samples = self.loads.take(since);
        for theirs in
            journal::exchange_samples(&cluster, &serde_json::to_string(&samples).map_err(SqlError::internal)?).await?
        {
            samples.append(&mut serde_json::from_str(&theirs).unwrap_or_default());
        }
        self.history.add(samples);
        if journal::is_leader(&cluster).await? {
            balance_ranges(&mut MoveWorker::new(&shared).await?, &catalog, &self.history).await?;
        }
        Ok(())
    }
}

async fn balance_ranges(worker: &mut MoveWorker, catalog: &Catalog, history: &LoadHistory) -> Result<()> {
    let mut map = catalog.map.clone();
    let is_joined =
        |group: &Group| group.joins.is_some() || catalog.map.groups.iter().any(|other| other.joins == Some(group.id));
    for group in map.groups.iter_mut().filter(|group| group.order.is_some() && !is_joined(group)) {
        split_or_merge(worker, catalog, group, history).await?;
    }
    worker.roll_back().await;
    if map == catalog.map {
        return Ok(());
    }
    let base = begin_ddl(&mut worker.session.txn).await?;
    if base.map != catalog.map {
        return Err(superseded());
    }
    start_job(&mut worker.session.statement(), &base, map, "split and merge ranges".into()).await.map(drop)
}

/// Splits the group's ranges that are too large, or else those that are too busy, or else merges nearly empty ones.
async fn split_or_merge(
    worker: &mut MoveWorker,
    catalog: &Catalog,
    group: &mut Group,
    history: &LoadHistory,
) -> Result<()> {
    let (settings, open) = (worker.cluster.config().balancer.clone(), catalog.map.open_shards());
    let Some(distribution) =
        group_tables(catalog, group.id).filter_map(|table| table.distribution()).find(|each| each.parent().is_none())
    else {
        return Ok(());
    };
    let (sizes, loads) = (estimate_sizes(worker, catalog, &[group]).await?.of(group), history.peaks(distribution));
    let mut points =
        find_split_points(worker, catalog, group, &oversized(&sizes, settings.split_size as u64), &sizes).await?;
    let mut weights = Vec::from_iter(sizes.iter().map(|&size| size as f64));
    if points.is_empty() {
        let hot = history.hot_points(distribution, settings.split_load as f64);
        points = hot.iter().take(MAX_RANGES.saturating_sub(sizes.len())).map(|values| Point::of(values)).collect();
        weights = loads.clone();
    }
    let cuts = cut_group(&mut worker.session.statement(), group, "a table", &points).await?;
    if cuts.iter().any(|cut| cut.is_new) {
        place_new_ranges(group, &cuts, &weights, &open);
    } else {
        let fullness = |(&size, load): (&u64, f64)| {
            (size as f64 / settings.split_size as f64).max(load / settings.split_load as f64)
        };
        merge(group, &Vec::from_iter(sizes.iter().zip(loads).map(fullness)));
    }
    Ok(())
}

pub async fn run_moves(shared: Arc<SharedState>, loads: Arc<Sampler>) {
    let mut scheduler = MoveScheduler {
        shared: shared.clone(),
        loads,
        history: LoadHistory::default(),
        balanced: Instant::now(),
        cleaned: (0, None),
    };
    loop {
        tokio::time::timeout(ROUND.min(shared.cluster.config().balancer.interval), shared.job_posted.notified())
            .await
            .ok();
        if let Err(error) = Box::pin(scheduler.run_round()).await {
            tracing::debug!("moves must wait: {}", error.message());
        }
    }
}
