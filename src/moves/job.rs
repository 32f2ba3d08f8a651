//! Runs the job that is recorded in the map, one source shard after another. Any proxy can take the job over, and then
//! starts the current source again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::capture_triggers::{clean_up, install_capture_triggers};
use super::copier::TableCopier;
use super::cutover::{CutoverPlan, cut_over};
use super::journal;
use super::move_set::{MoveSet, RangeTotals};
use super::run_as_owner::forces_row_security;
use super::sampling::{estimate_sizes, find_split_points, group_tables};
use super::sizes::RangeSizes;
use super::split_merge::oversized;
use super::start::cut_group;
use super::worker::{MoveWorker, cancelled, longest_outage, superseded};
use crate::catalog::{Catalog, Job};
use crate::cluster::Role;
use crate::error::{Reason, Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::txn::{begin_ddl, commit_map};

/// Each cutover is sized to block writers for about this long.
const AIMED_PAUSE: Duration = Duration::from_millis(300);
const FIRST_ROWS: u64 = 10_000;
const MOST_ROWS: u64 = 500_000;
const MOST_BYTES: u64 = 256 << 20;
/// A cutover smaller than this copies its rows while writers are blocked, with no catch-up.
const FEW_BYTES: u64 = 256 << 10;
/// A larger key range is split for the duration of the move, so that it can go in several cutovers.
const PIECE: u64 = 8 << 20;
const MOST_FAILURES: usize = 5;
const KEPT_JOBS: usize = 100;

/// The error will clear when some other transaction ends.
fn is_contention(error: &SqlError) -> bool {
    [SqlState::LOCK_NOT_AVAILABLE, SqlState::OBJECT_IN_USE, SqlState::T_R_DEADLOCK_DETECTED]
        .iter()
        .any(|code| error.is(code))
}

/// The error will clear when a shard is back, or has a connection to spare.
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

pub async fn run_job(worker: &mut MoveWorker, job: &Job) -> Result<()> {
    worker.status = journal::read(&worker.cluster, job.id).await?;
    let (mut failures, mut backoff, mut outage) = (0, Duration::ZERO, None);
    let outcome = loop {
        let (catalog, moved) = (worker.cluster.stable_catalog().await, worker.status.rows_moved);
        let Some(runner) = catalog.map.job.as_ref().filter(|now| now.id == job.id).map(|now| now.runner) else {
            return Ok(());
        };
        if ![job.runner, worker.cluster.proxy].contains(&runner) {
            return Ok(());
        }
        if let Some(error) = worker.status.failure() {
            break Err(error);
        }
        let Some(source) = catalog.map.next_source() else { break Ok(()) };
        let Err(error) = empty_source(worker, &catalog, ShardId(source), runner).await else { continue };
        worker.roll_back().await;
        if worker.status.rows_moved > moved {
            (failures, backoff, outage) = (0, Duration::ZERO, None);
        }
        failures += usize::from(!is_contention(&error) && !is_outage(&error));
        outage = is_outage(&error).then(|| outage.unwrap_or_else(Instant::now));
        let has_lasted = outage.is_some_and(|since| since.elapsed() > longest_outage(&worker.cluster));
        let is_final = error.is_in("0A") || error.is_in("23") || failures >= MOST_FAILURES || has_lasted;
        if is_cancelled(&error) || is_final {
            break Err(error);
        }
        tracing::info!("a move must try again: {}", error.message());
        (worker.status.phase, worker.status.detail) = ("waiting".into(), Some(error.message().into()));
        if worker.report_status().await.is_err_and(|error| is_cancelled(&error)) {
            break Err(cancelled());
        }
        tokio::time::sleep(backoff).await;
        backoff = (backoff * 2).clamp(Duration::from_millis(50), Duration::from_secs(2));
    };
    if let Some(error) = outcome.as_ref().err().filter(|&error| !is_cancelled(error) && worker.status.error.is_none()) {
        // Report the error to the caller now. Removing the job from the map must wait until every shard is up.
        let error = with_hint(error.clone());
        tracing::warn!("a move has failed: {}", error.message());
        (worker.status.phase, worker.status.detail) = ("giving up".into(), Some(error.message().into()));
        worker.status.error = serde_json::to_string(error.fields()).ok();
        journal::post(&worker.cluster, &worker.status).await?;
    }
    // Use pgweave's own login, so that a shard that refuses the worker's login cannot keep the job from ending.
    let mut closer = MoveWorker::with_login(&worker.session.shared, Role::Own);
    closer.status = worker.status.clone();
    end_job(&mut closer, outcome).await
}

async fn end_job(worker: &mut MoveWorker, outcome: Result<()>) -> Result<()> {
    let base = begin_ddl(&mut worker.session.txn).await?;
    if base.map.job.as_ref().is_none_or(|job| job.id != worker.status.id)
        || outcome.is_ok() && base.map.next_source().is_some()
    {
        return Err(superseded());
    }
    let (mut map, status) = (base.map.clone(), &mut worker.status);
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
    worker.query_texts(&worker.proxy_runner(ShardId::HOME), &sql, &status, &[]).await?;
    commit_map(&mut worker.session.txn, &base, map).await
}

/// Moves every shard range that is to leave `source`.
async fn empty_source(worker: &mut MoveWorker, catalog: &Catalog, source: ShardId, runner: i32) -> Result<()> {
    (worker.status.source, worker.status.target) = (Some(catalog.map.shards[source.index()].clone()), None);
    worker.enter_phase("preparing").await?;
    if catalog.is_building() {
        return Err(SqlError::new(SqlState::OBJECT_IN_USE, "an index is being built concurrently"));
    }
    let groups = Vec::from_iter(catalog.map.groups.iter().filter(|group| group.moving().next().is_some()));
    let sizes = estimate_sizes(worker, catalog, &groups).await?;
    let elsewhere = groups.iter().flat_map(|group| {
        let sizes = sizes.of(group);
        group.moving().filter(|&range| group.owners[range] != source.0).map(move |range| sizes[range])
    });
    let elsewhere: u64 = elsewhere.sum();
    let catalog = announce_source(worker, catalog, source, runner, &sizes).await?;
    let active_move = catalog.active_move.as_ref().ok_or_else(superseded)?;
    while !journal::all_proxies_know(&worker.cluster, active_move).await? {
        worker.status.detail = Some("waiting for statements that began earlier".into());
        worker.sleep(Duration::from_millis(10)).await?;
    }
    let copiers = TableCopier::all(&catalog, active_move);
    let leaving =
        copiers.iter().filter_map(|copier| Some((copier.group, active_move.ranges.of_group(copier.group)?.to_vec())));
    let mut move_set =
        MoveSet { source, epoch: active_move.since, leaving: leaving.collect(), copiers, fingerprint: Vec::new() };
    move_set.insert_marker(worker).await?;
    install_capture_triggers(worker, &catalog, active_move, &move_set.copiers).await?;
    worker.enter_phase("scanning").await?;
    worker.join(source).await?;
    move_set.fingerprint = move_set.read_fingerprint(worker).await?;
    if !move_set.fingerprint.concat().starts_with('t') {
        return Err(superseded());
    }
    move_set.scan(worker, &catalog).await?;
    let totals = move_set.totals(worker).await?;
    worker.status.bytes_left = Some(elsewhere + totals.values().map(|(_, bytes)| bytes).sum::<u64>());
    cut_over_all(worker, &catalog, move_set, &totals).await?;
    worker.enter_phase("cleaning").await.ok();
    clean_up(worker).await.map(drop)
}

/// Commits a map that names the source, which tells every proxy. Ranges of a group without tables change owner at once.
async fn announce_source(
    worker: &mut MoveWorker,
    seen: &Catalog,
    source: ShardId,
    runner: i32,
    sizes: &RangeSizes,
) -> Result<Arc<Catalog>> {
    let mut map = seen.map.clone();
    for group in &mut map.groups {
        let leaving = Vec::from_iter(group.moving().filter(|&range| group.owners[range] == source.0));
        if group_tables(seen, group.id).next().is_none() {
            leaving.iter().for_each(|&range| group.set_owner(range, group.target_of(range)));
        } else if group.order.is_some() && !leaving.is_empty() {
            let mut sizes = sizes.of(group);
            (0..sizes.len()).filter(|range| !leaving.contains(range)).for_each(|range| sizes[range] = 0);
            let points = find_split_points(worker, seen, group, &oversized(&sizes, PIECE), &sizes).await?;
            for cut in cut_group(&mut worker.session.statement(), group, "a moving table", &points)
                .await?
                .iter()
                .filter(|cut| cut.is_new)
            {
                group.bounds_mut()[cut.bound].passing = true;
            }
        }
    }
    worker.roll_back().await;
    let base = begin_ddl(&mut worker.session.txn).await?;
    let job = map.job.as_mut().filter(|job| base.map == seen.map && job.runner == runner).ok_or_else(superseded)?;
    (job.runner, job.source) = (worker.cluster.proxy, Some((source.0, base.version + 1)));
    commit_map(&mut worker.session.txn, &base, map).await?;
    Some(worker.cluster.catalog()).filter(|now| now.version == base.version + 1).ok_or_else(superseded)
}

async fn cut_over_all(
    worker: &mut MoveWorker,
    catalog: &Catalog,
    mut move_set: MoveSet,
    totals: &RangeTotals,
) -> Result<()> {
    let (mut most_rows, mut failures) = (FIRST_ROWS, 0);
    let is_locked = move_set.copiers.iter().any(|copier| forces_row_security(catalog, &copier.table));
    while let Some(plan) = next_cutover(
        catalog,
        &move_set,
        totals,
        most_rows,
        worker.bytes_per_second.unwrap_or(MOST_BYTES).min(MOST_BYTES),
    ) {
        worker.status.target = Some(catalog.map.shards[plan.target.index()].clone());
        worker.enter_phase("copying").await?;
        // After repeated failures, block writers from the start: during catch-up, a stale copy can conflict with a
        // unique key that has since passed to another row.
        let at_once = is_locked || plan.bytes < FEW_BYTES || failures >= 3 && plan.rows <= most_rows;
        match cut_over(worker, catalog, &move_set, &plan, at_once).await {
            Ok(pause) => {
                for (group, ranges) in &plan.ranges {
                    move_set
                        .leaving
                        .get_mut(group)
                        .into_iter()
                        .flatten()
                        .zip(ranges)
                        .for_each(|(leaving, &gone)| *leaving &= !gone);
                }
                let fitting = plan.rows as f64 * AIMED_PAUSE.as_secs_f64() / pause.as_secs_f64();
                if pause > AIMED_PAUSE || fitting as u64 > most_rows {
                    most_rows =
                        (fitting as u64).clamp(most_rows / 2, most_rows * 3 / 2).clamp(FIRST_ROWS / 4, MOST_ROWS);
                }
                failures = 0;
                journal::post_pause(&worker.cluster, worker.status.id, pause).await?;
            }
            Err(error) => {
                let is_race = error.is_in("23") && !at_once && failures < MOST_FAILURES;
                if !is_race && !error.is(&SqlState::LOCK_NOT_AVAILABLE) && !error.is(&SqlState::T_R_DEADLOCK_DETECTED) {
                    return Err(error);
                }
                worker.roll_back().await;
                failures += 1;
                worker.status.detail = Some(error.message().into());
                worker.sleep(Duration::from_millis(100) * failures.min(20) as u32).await?;
            }
        }
    }
    Ok(())
}

/// Chooses the shard ranges for the next cutover: at least one, all for the same target.
fn next_cutover(
    catalog: &Catalog,
    move_set: &MoveSet,
    totals: &RangeTotals,
    most_rows: u64,
    most_bytes: u64,
) -> Option<CutoverPlan> {
    let groups = move_set.leaving.iter().filter_map(|(&id, leaving)| Some((catalog.map.group(id)?, leaving)));
    let mut ranges = groups
        .flat_map(|(group, leaving)| {
            (0..leaving.len()).filter(|&range| leaving[range]).map(move |range| (group, range))
        })
        .peekable();
    let target = ranges.peek().map(|(group, range)| group.target_of(*range))?;
    let mut plan = CutoverPlan { target: ShardId(target), ranges: BTreeMap::new(), rows: 0, bytes: 0 };
    for (group, range) in ranges.filter(|(group, range)| group.target_of(*range) == target) {
        let (rows, bytes) = totals.get(&(group.id, range)).copied().unwrap_or_default();
        if plan.rows > 0 && (plan.rows + rows > most_rows || plan.bytes + bytes > most_bytes) {
            break;
        }
        plan.ranges.entry(group.id).or_insert_with(|| vec![false; group.owners.len()])[range] = true;
        (plan.rows, plan.bytes) = (plan.rows + rows, plan.bytes + bytes);
    }
    Some(plan)
}

fn is_cancelled(error: &SqlError) -> bool {
    error.reason() == Some(Reason::MoveCancelled)
}
