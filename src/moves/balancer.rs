//! The task of each proxy that runs moves: its own, those of a proxy that is gone, and those that ranges call for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::journal;
use super::loads::{History, Sampler};
use super::mover::{Mover, superseded};
use super::ranges::{deal, merge, oversized};
use super::start::{cut_group, start_job};
use super::survey::members;
use crate::catalog::{Catalog, Group, MOST_RANGES, Point};
use crate::cluster::stats;
use crate::error::{Result, SqlError};
use crate::statement::SharedState;
use crate::txn::begin_ddl;

const ROUND: Duration = Duration::from_millis(500);
/// Each try to drop a trigger holds the table's users up for a moment.
const TIDY_AGAIN: Duration = Duration::from_secs(5);

struct Chores {
    shared: Arc<SharedState>,
    loads: Arc<Sampler>,
    history: History,
    balanced: Instant,
    /// The version that it last found the shards tidy under, and when it last looked.
    tidied: (i64, Option<Instant>),
}

impl Chores {
    async fn attend(&mut self) -> Result<()> {
        let (shared, cluster) = (self.shared.clone(), self.shared.cluster.clone());
        let catalog = cluster.stable_catalog().await;
        if let Some(job) = &catalog.map.job {
            if job.runner == cluster.proxy || stats::is_alive(&cluster, job.runner).await == Some(false) {
                Mover::new(&shared).await?.run(job).await?;
                self.tidied.1 = None;
                shared.job_posted.notify_one();
            }
            return Ok(());
        }
        // Only a move or a start can have left something.
        let is_suspect =
            self.tidied.0 == 0 || catalog.map.edition != catalog.version && self.tidied.0 != catalog.version;
        if is_suspect && self.tidied.1.is_none_or(|last| last.elapsed() > TIDY_AGAIN) {
            self.tidied = (0, Some(Instant::now()));
            if Mover::new(&shared).await?.tidy().await? {
                self.tidied.0 = catalog.version;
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
            journal::swap_loads(&cluster, &serde_json::to_string(&samples).map_err(SqlError::internal)?).await?
        {
            samples.append(&mut serde_json::from_str(&theirs).unwrap_or_default());
        }
        self.history.add(samples);
        if journal::is_leader(&cluster).await? {
            Mover::new(&shared).await?.balance(&catalog, &self.history).await?;
        }
        Ok(())
    }
}

impl Mover {
    async fn balance(&mut self, catalog: &Catalog, history: &History) -> Result<()> {
        let mut map = catalog.map.clone();
        let is_joined = |group: &Group| {
            group.joins.is_some() || catalog.map.groups.iter().any(|other| other.joins == Some(group.id))
        };
        for group in map.groups.iter_mut().filter(|group| group.order.is_some() && !is_joined(group)) {
            self.recut(catalog, group, history).await?;
        }
        self.roll_back().await;
        if map == catalog.map {
            return Ok(());
        }
        let base = begin_ddl(&mut self.session.txn).await?;
        if base.map != catalog.map {
            return Err(superseded());
        }
        start_job(&mut self.session.statement(), &base, map, "split and merge ranges".into()).await.map(drop)
    }

    /// Splits what is too large, or else what is too busy, or else merges.
    async fn recut(&mut self, catalog: &Catalog, group: &mut Group, history: &History) -> Result<()> {
        let (settings, open) = (self.cluster.config().balancer.clone(), catalog.map.open_shards());
        let Some(distribution) =
            members(catalog, group.id).filter_map(|table| table.distribution()).find(|each| each.parent().is_none())
        else {
            return Ok(());
        };
        let (sizes, loads) = (self.survey(catalog, &[group]).await?.of(group), history.peaks(distribution));
        let mut points =
            self.cut_points(catalog, group, &oversized(&sizes, settings.split_size as u64), &sizes).await?;
        let mut weights = Vec::from_iter(sizes.iter().map(|&size| size as f64));
        if points.is_empty() {
            let hot = history.hot_points(distribution, settings.split_load as f64);
            points = hot.iter().take(MOST_RANGES.saturating_sub(sizes.len())).map(|values| Point::of(values)).collect();
            weights = loads.clone();
        }
        let cuts = cut_group(&mut self.session.statement(), group, "a table", &points).await?;
        if cuts.iter().any(|cut| cut.is_new) {
            deal(group, &cuts, &weights, &open);
        } else {
            let fullness = |(&size, load): (&u64, f64)| {
                (size as f64 / settings.split_size as f64).max(load / settings.split_load as f64)
            };
            merge(group, &Vec::from_iter(sizes.iter().zip(loads).map(fullness)));
        }
        Ok(())
    }
}

pub async fn run_moves(shared: Arc<SharedState>, loads: Arc<Sampler>) {
    let mut chores = Chores {
        shared: shared.clone(),
        loads,
        history: History::default(),
        balanced: Instant::now(),
        tidied: (0, None),
    };
    loop {
        tokio::time::timeout(ROUND.min(shared.cluster.config().balancer.interval), shared.job_posted.notified())
            .await
            .ok();
        if let Err(error) = Box::pin(chores.attend()).await {
            tracing::debug!("moves must wait: {}", error.message());
        }
    }
}
