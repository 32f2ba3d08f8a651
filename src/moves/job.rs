//! Runs the map's job to its end, one source after the other. Any proxy can take over, and starts that source afresh.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cargo::{Cargo, Weights};
use super::freight::Freight;
use super::hands::is_forced;
use super::journal;
use super::mover::{Mover, cancelled, longest_outage, superseded};
use super::ranges::oversized;
use super::sizes::Sizes;
use super::start::cut_group;
use super::survey::members;
use super::switch::Load;
use crate::catalog::{Catalog, Job};
use crate::cluster::Role;
use crate::error::{Reason, Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::txn::{begin_ddl, commit_map};

/// A load's size is fitted to this pause.
const AIMED_PAUSE: Duration = Duration::from_millis(300);
const FIRST_ROWS: u64 = 10_000;
const MOST_ROWS: u64 = 500_000;
const MOST_BYTES: u64 = 256 << 20;
/// A load this small is copied during its pause.
const FEW_BYTES: u64 = 256 << 10;
/// A larger range is cut for the move, so that it can go in several loads.
const PIECE: u64 = 8 << 20;
const MOST_FAILURES: usize = 5;
const KEPT_JOBS: usize = 100;

/// It passes when some other transaction ends.
fn is_contention(error: &SqlError) -> bool {
    [SqlState::LOCK_NOT_AVAILABLE, SqlState::OBJECT_IN_USE, SqlState::T_R_DEADLOCK_DETECTED]
        .iter()
        .any(|code| error.is(code))
}

/// It passes when a shard is back, or has a connection to spare.
fn is_outage(error: &SqlError) -> bool {
    ["08", "57", "25P03"].iter().any(|class| error.is_in(class)) || error.is(&SqlState::TOO_MANY_CONNECTIONS)
}

fn with_hint(error: SqlError) -> SqlError {
    if error.is(&SqlState::CHECK_VIOLATION) {
        error.hint("The target shard rejects a row that its source holds. pgweave.check_cluster() shows how their schemas differ.")
    } else if error.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
        error.hint("Rows move with the rights of their table's owner. Grant it ALL on the table, and call again.")
    } else if is_outage(&error) || error.is_in("28") {
        error.hint("The move has given up, and what has moved stays. Call again when the shard accepts connections.")
    } else {
        error
    }
}

impl Mover {
    pub async fn run(&mut self, job: &Job) -> Result<()> {
        self.status = journal::read(&self.cluster, job.id).await?;
        let (mut failures, mut rest, mut outage) = (0, Duration::ZERO, None);
        let outcome = loop {
            let (catalog, moved) = (self.cluster.stable_catalog().await, self.status.rows_moved);
            let Some(runner) = catalog.map.job.as_ref().filter(|now| now.id == job.id).map(|now| now.runner) else {
                return Ok(());
            };
            if ![job.runner, self.cluster.proxy].contains(&runner) {
                return Ok(());
            }
            if let Some(error) = self.status.failure() {
                break Err(error);
            }
            let Some(source) = catalog.map.next_source() else { break Ok(()) };
            let Err(error) = self.empty(&catalog, ShardId(source), runner).await else { continue };
            self.roll_back().await;
            if self.status.rows_moved > moved {
                (failures, rest, outage) = (0, Duration::ZERO, None);
            }
            failures += usize::from(!is_contention(&error) && !is_outage(&error));
            outage = is_outage(&error).then(|| outage.unwrap_or_else(Instant::now));
            let has_lasted = outage.is_some_and(|since| since.elapsed() > longest_outage(&self.cluster));
            let is_final = error.is_in("0A") || error.is_in("23") || failures >= MOST_FAILURES || has_lasted;
            if is_cancelled(&error) || is_final {
                break Err(error);
            }
            tracing::info!("a move must try again: {}", error.message());
            (self.status.phase, self.status.detail) = ("waiting".into(), Some(error.message().into()));
            if self.post().await.is_err_and(|error| is_cancelled(&error)) {
                break Err(cancelled());
            }
            tokio::time::sleep(rest).await;
            rest = (rest * 2).clamp(Duration::from_millis(50), Duration::from_secs(2));
        };
        if let Some(error) = outcome.as_ref().err().filter(|&error| !is_cancelled(error) && self.status.error.is_none())
        {
            // The caller hears of it now. The map can forget the job only once every shard is up.
            let error = with_hint(error.clone());
            tracing::warn!("a move has failed: {}", error.message());
            (self.status.phase, self.status.detail) = ("giving up".into(), Some(error.message().into()));
            self.status.error = serde_json::to_string(error.fields()).ok();
            journal::post(&self.cluster, &self.status).await?;
        }
        // A shard that refuses the move's login must not keep the job from ending.
        let mut closer = Self::with_login(&self.session.shared, Role::Own);
        closer.status = self.status.clone();
        closer.end(outcome).await
    }

    async fn end(&mut self, outcome: Result<()>) -> Result<()> {
        let base = begin_ddl(&mut self.session.txn).await?;
        if base.map.job.as_ref().is_none_or(|job| job.id != self.status.id)
            || outcome.is_ok() && base.map.next_source().is_some()
        {
            return Err(superseded());
        }
        let (mut map, status) = (base.map.clone(), &mut self.status);
        map.end_job();
        (status.source, status.target, status.bytes_left) = (None, None, Some(0));
        status.detail = status.failure().map(|error| error.message().into());
        status.phase = match outcome {
            Ok(()) => "done",
            Err(error) if is_cancelled(&error) => "cancelled",
            Err(_) => "failed",
        }
        .into();
        let sql = format!(
            "WITH old AS (DELETE FROM pgweave.jobs WHERE id IN (SELECT id FROM pgweave.jobs ORDER BY id DESC OFFSET {KEPT_JOBS})) {} RETURNING ''::text",
            journal::POST
        );
        let status = serde_json::to_string(status).map_err(SqlError::internal)?;
        self.texts(&self.own_hand(ShardId::HOME), &sql, &status, &[]).await?;
        commit_map(&mut self.session.txn, &base, map).await
    }

    /// Moves all that is to leave one shard.
    async fn empty(&mut self, catalog: &Catalog, source: ShardId, runner: i32) -> Result<()> {
        (self.status.source, self.status.target) = (Some(catalog.map.shards[source.index()].clone()), None);
        self.enter_phase("preparing").await?;
        if catalog.is_building() {
            return Err(SqlError::new(SqlState::OBJECT_IN_USE, "an index is being built concurrently"));
        }
        let groups = Vec::from_iter(catalog.map.groups.iter().filter(|group| group.moving().next().is_some()));
        let sizes = self.survey(catalog, &groups).await?;
        let elsewhere = groups.iter().flat_map(|group| {
            let sizes = sizes.of(group);
            group.moving().filter(|&part| group.owners[part] != source.0).map(move |part| sizes[part])
        });
        let elsewhere: u64 = elsewhere.sum();
        let catalog = self.announce(catalog, source, runner, &sizes).await?;
        let transit = catalog.active_move.as_ref().ok_or_else(superseded)?;
        while !journal::is_settled(&self.cluster, transit).await? {
            self.status.detail = Some("waiting for statements that began earlier".into());
            self.rest(Duration::from_millis(10)).await?;
        }
        let freights = Freight::all(&catalog, transit);
        let leaving = freights
            .iter()
            .filter_map(|freight| Some((freight.group, transit.ranges.of_group(freight.group)?.to_vec())));
        let mut cargo = Cargo { source, epoch: transit.since, leaving: leaving.collect(), freights, seal: Vec::new() };
        self.mark(source, cargo.epoch).await?;
        self.fit_out(&catalog, transit, &cargo.freights).await?;
        self.enter_phase("scanning").await?;
        self.join(source).await?;
        cargo.seal = self.read_seal(&cargo).await?;
        if !cargo.seal.concat().starts_with('t') {
            return Err(superseded());
        }
        self.scan(&catalog, &cargo).await?;
        let weights = self.weigh(&cargo).await?;
        self.status.bytes_left = Some(elsewhere + weights.values().map(|(_, bytes)| bytes).sum::<u64>());
        self.carry(&catalog, cargo, &weights).await?;
        self.enter_phase("cleaning").await.ok();
        self.tidy().await.map(drop)
    }

    /// Tells every proxy of the source. Groups that no table uses need no more than that.
    async fn announce(&mut self, seen: &Catalog, source: ShardId, runner: i32, sizes: &Sizes) -> Result<Arc<Catalog>> {
        let mut map = seen.map.clone();
        for group in &mut map.groups {
            let leaving = Vec::from_iter(group.moving().filter(|&part| group.owners[part] == source.0));
            if members(seen, group.id).next().is_none() {
                leaving.iter().for_each(|&part| group.set_owner(part, group.target_of(part)));
            } else if group.order.is_some() && !leaving.is_empty() {
                let mut sizes = sizes.of(group);
                (0..sizes.len()).filter(|part| !leaving.contains(part)).for_each(|part| sizes[part] = 0);
                let points = self.cut_points(seen, group, &oversized(&sizes, PIECE), &sizes).await?;
                for cut in cut_group(&mut self.session.statement(), group, "a moving table", &points)
                    .await?
                    .iter()
                    .filter(|cut| cut.is_new)
                {
                    group.bounds_mut()[cut.bound].passing = true;
                }
            }
        }
        self.roll_back().await;
        let base = begin_ddl(&mut self.session.txn).await?;
        let job = map.job.as_mut().filter(|job| base.map == seen.map && job.runner == runner).ok_or_else(superseded)?;
        (job.runner, job.source) = (self.cluster.proxy, Some((source.0, base.version + 1)));
        commit_map(&mut self.session.txn, &base, map).await?;
        Some(self.cluster.catalog()).filter(|now| now.version == base.version + 1).ok_or_else(superseded)
    }

    async fn carry(&mut self, catalog: &Catalog, mut cargo: Cargo, weights: &Weights) -> Result<()> {
        let (mut most_rows, mut failures) = (FIRST_ROWS, 0);
        let is_locked = cargo.freights.iter().any(|freight| is_forced(catalog, &freight.table));
        while let Some(load) =
            next_load(catalog, &cargo, weights, most_rows, self.bytes_per_second.unwrap_or(MOST_BYTES).min(MOST_BYTES))
        {
            self.status.target = Some(catalog.map.shards[load.target.index()].clone());
            self.enter_phase("copying").await?;
            // A copy can be in the way of a unique key that has since gone to another row.
            let at_once = is_locked || load.bytes < FEW_BYTES || failures >= 3 && load.rows <= most_rows;
            match self.switch(catalog, &cargo, &load, at_once).await {
                Ok(pause) => {
                    for (group, parts) in &load.parts {
                        cargo
                            .leaving
                            .get_mut(group)
                            .into_iter()
                            .flatten()
                            .zip(parts)
                            .for_each(|(leaving, &gone)| *leaving &= !gone);
                    }
                    let fitting = load.rows as f64 * AIMED_PAUSE.as_secs_f64() / pause.as_secs_f64();
                    if pause > AIMED_PAUSE || fitting as u64 > most_rows {
                        most_rows =
                            (fitting as u64).clamp(most_rows / 2, most_rows * 3 / 2).clamp(FIRST_ROWS / 4, MOST_ROWS);
                    }
                    failures = 0;
                    journal::post_pause(&self.cluster, self.status.id, pause).await?;
                }
                Err(error) => {
                    let is_race = error.is_in("23") && !at_once && failures < MOST_FAILURES;
                    if !is_race
                        && !error.is(&SqlState::LOCK_NOT_AVAILABLE)
                        && !error.is(&SqlState::T_R_DEADLOCK_DETECTED)
                    {
                        return Err(error);
                    }
                    self.roll_back().await;
                    failures += 1;
                    self.status.detail = Some(error.message().into());
                    self.rest(Duration::from_millis(100) * failures.min(20) as u32).await?;
                }
            }
        }
        Ok(())
    }
}

/// Parts for one target, at least one.
fn next_load(catalog: &Catalog, cargo: &Cargo, weights: &Weights, most_rows: u64, most_bytes: u64) -> Option<Load> {
    let groups = cargo.leaving.iter().filter_map(|(&id, leaving)| Some((catalog.map.group(id)?, leaving)));
    let mut parts = groups
        .flat_map(|(group, leaving)| (0..leaving.len()).filter(|&part| leaving[part]).map(move |part| (group, part)))
        .peekable();
    let target = parts.peek().map(|(group, part)| group.target_of(*part))?;
    let mut load = Load { target: ShardId(target), parts: BTreeMap::new(), rows: 0, bytes: 0 };
    for (group, part) in parts.filter(|(group, part)| group.target_of(*part) == target) {
        let (rows, bytes) = weights.get(&(group.id, part)).copied().unwrap_or_default();
        if load.rows > 0 && (load.rows + rows > most_rows || load.bytes + bytes > most_bytes) {
            break;
        }
        load.parts.entry(group.id).or_insert_with(|| vec![false; group.owners.len()])[part] = true;
        (load.rows, load.bytes) = (load.rows + rows, load.bytes + bytes);
    }
    Some(load)
}

fn is_cancelled(error: &SqlError) -> bool {
    error.reason() == Some(Reason::MoveCancelled)
}
