//! Detects and ends deadlocks across shards.
//!
//! Every transaction in a deadlock waits for long, so nothing is tracked in advance. Each proxy posts its long-waiting
//! clients to `pgweave.waits`, reads the other proxies' posts and the shards' lock waits, and cancels only its own
//! clients. Prepared transactions and gates need no node in the graph, since neither waits for long (see
//! [`super::gate`]).
//!
//! DDL locks a table on one shard after another, so it can close a cycle that one Postgres would not have: a
//! transaction that has the table on one shard wants it on another. The DDL then yields (releases its locks and starts
//! again), and no client gets an error. So do some writes, which ordinary traffic can bring into such a cycle. Those are
//! looked at sooner and more often, and yield even in a cycle on one shard.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::wait_graph::{WaitGraph, WaitNode};
use super::{Cluster, Interrupt};
use crate::error::{Result, SqlError};
use crate::placement::ShardId;
use crate::wire::Oid;

const ROUND: Duration = Duration::from_millis(250);
const LONG_WAIT: Duration = Duration::from_millis(500);
/// While a write that can yield has just begun to wait, this takes the place of both.
const SHORT_ROUND: Duration = Duration::from_millis(50);
/// If DDL has yielded this often to the same statement, that statement must be waiting for a lock that the DDL's
/// transaction took earlier. Yielding cannot help, so the cycle is treated as a real deadlock.
const MAX_YIELDS: u8 = 2;

#[derive(Clone, Serialize, Deserialize)]
struct BlockedClient {
    id: i32,
    /// When the transaction (`began`) and the statement (`since`) started, in microseconds since 1970.
    began: u64,
    since: u64,
    /// The shard id and process id of each of the client's backends.
    backends: Vec<(u16, i32)>,
    /// The tables that the statement is locking, if it can release those locks and start again.
    yields: Option<Vec<Oid>>,
    /// For a write that can start again, how often it has.
    write_yields: Option<usize>,
}

/// The long-waiting clients of all proxies.
type Waiters = BTreeMap<WaitNode, BlockedClient>;

#[derive(Default)]
struct Detector {
    /// The clients of this proxy that the last round chose as victims, and when their statements started.
    suspects: Vec<(i32, Instant)>,
    /// For each waiting statement, how often this proxy's DDL has yielded to it.
    yields: BTreeMap<(WaitNode, u64), u8>,
}

pub(super) async fn run(cluster: Arc<Cluster>) {
    let epoch = (Instant::now(), SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
    let (mut detector, mut posted, mut last_round) = (Detector::default(), false, Instant::now());
    loop {
        tokio::time::sleep(SHORT_ROUND).await;
        let (newest_write, is_full_round) = (newest_waiting_write(&cluster), last_round.elapsed() >= ROUND);
        if is_full_round {
            last_round = Instant::now();
        } else if newest_write.is_none_or(|waited| waited > ROUND) {
            continue;
        }
        let least = if newest_write.is_some() { Duration::ZERO } else { LONG_WAIT };
        let (own, started) = long_waiters(&cluster, least, |at| (epoch.1 + (at - epoch.0)).as_micros() as u64);
        if own.is_empty() && !posted {
            continue;
        }
        posted = !own.is_empty();
        let (graph, waiters) = read_waits(&cluster, own).await;
        let mut cycles = graph.cycles();
        cycles.retain(|cycle| !yield_write(&cluster, cycle, &waiters, &started) && graph.spans_shards(cycle));
        if is_full_round {
            detector.end_cycles(&cluster, &cycles, &waiters, &started);
        }
    }
}

/// Of the writes that can yield and have run for a [`SHORT_ROUND`], how long the newest has.
fn newest_waiting_write(cluster: &Cluster) -> Option<Duration> {
    let times = cluster.activities.iter().filter_map(|activity| {
        let state = activity.state();
        state.write_yields.and(state.running).map(|since| since.elapsed())
    });
    times.filter(|&waited| waited >= SHORT_ROUND).min()
}

/// Returns whether a write in the cycle can yield. The one that has waited longest holds what the others came for, so
/// it goes first.
fn yield_write(
    cluster: &Arc<Cluster>,
    cycle: &BTreeSet<WaitNode>,
    waiters: &Waiters,
    started: &HashMap<i32, Instant>,
) -> bool {
    let clients = cycle.iter().filter_map(|node| Some((*node, waiters.get(node)?)));
    let chosen = clients.filter_map(|(node, waiter)| Some((waiter.write_yields?, waiter.since, node))).min();
    if let Some((.., WaitNode::Client { proxy, id, .. })) = chosen
        && let Some(&started) = started.get(&id).filter(|_| proxy == cluster.proxy)
        && let Some(activity) = cluster.activities.get(&id).map(|entry| entry.clone())
    {
        let cluster = cluster.clone();
        tokio::spawn(async move { activity.interrupt(&cluster, started, Interrupt::Yield).await });
    }
    chosen.is_some()
}

/// The youngest client that can yield, or else the youngest client.
fn choose_victim<'a>(cycle: &BTreeSet<WaitNode>, waiters: &'a Waiters) -> Option<(WaitNode, &'a BlockedClient)> {
    let clients = cycle.iter().filter_map(|node| Some((*node, waiters.get(node)?)));
    clients.max_by_key(|(node, waiter)| (waiter.yields.is_some(), *node))
}

impl Detector {
    fn end_cycles(
        &mut self,
        cluster: &Arc<Cluster>,
        cycles: &[BTreeSet<WaitNode>],
        waiters: &Waiters,
        started: &HashMap<i32, Instant>,
    ) {
        self.yields.retain(|(node, since), _| waiters.get(node).is_some_and(|waiter| waiter.since == *since));
        let earlier = std::mem::take(&mut self.suspects);
        for cycle in cycles {
            let Some((WaitNode::Client { proxy, id, .. }, victim)) = choose_victim(cycle, waiters) else { continue };
            victim.yields.iter().for_each(|tables| cluster.ddl_barrier.hold(tables));
            let Some(&started) = started.get(&id).filter(|_| proxy == cluster.proxy) else { continue };
            // The shards are not read at one instant, so a cycle counts once it has been seen twice.
            if earlier.contains(&(id, started)) {
                let statements = cycle.iter().filter_map(|node| Some((*node, waiters.get(node)?.since)));
                self.stop(cluster, id, started, statements);
            } else {
                self.suspects.push((id, started));
            }
        }
    }

    fn stop(
        &mut self,
        cluster: &Arc<Cluster>,
        id: i32,
        started: Instant,
        cycle: impl Iterator<Item = (WaitNode, u64)>,
    ) {
        let Some(activity) = cluster.activities.get(&id).map(|entry| entry.clone()) else { return };
        let yielding = activity.state().yielding.clone();
        if let Some(yielding) = &yielding {
            let count = |statement| *self.yields.entry(statement).and_modify(|n| *n = n.saturating_add(1)).or_insert(1);
            if cycle.map(count).max() > Some(MAX_YIELDS) && yielding.has_earlier_locks {
                return activity.set_yielding(None);
            }
        }
        let (cluster, reason) = (cluster.clone(), yielding.map_or(Interrupt::Deadlock, |_| Interrupt::Yield));
        tokio::spawn(async move { activity.interrupt(&cluster, started, reason).await });
    }
}

/// This proxy's clients whose statements have run longer than `least`, and when each statement started.
fn long_waiters(
    cluster: &Cluster,
    least: Duration,
    micros: impl Fn(Instant) -> u64,
) -> (Vec<BlockedClient>, HashMap<i32, Instant>) {
    let (mut waiters, mut started) = (Vec::new(), HashMap::new());
    for activity in cluster.activities.iter() {
        let (state, id) = (activity.state(), activity.key.pid);
        let Some(since) = state.running.filter(|since| since.elapsed() > least && !state.links.is_empty()) else {
            continue;
        };
        started.insert(id, since);
        waiters.push(BlockedClient {
            id,
            began: if state.is_preferred_victim { u64::MAX } else { micros(state.began.unwrap_or(since)) },
            since: micros(since),
            backends: state.links.iter().chain(&state.kept).map(|link| (link.shard.0, link.key.pid)).collect(),
            yields: state.yielding.as_ref().map(|yielding| yielding.tables.to_vec()),
            write_yields: state.write_yields,
        });
    }
    (waiters, started)
}

async fn read_waits(cluster: &Cluster, own: Vec<BlockedClient>) -> (WaitGraph, Waiters) {
    let up: Vec<ShardId> = cluster.shard_ids().filter(|&id| cluster.shard(id).lease.is_held(Instant::now())).collect();
    let reports = join_all(up.iter().map(|&id| exchange(cluster, id, &own))).await;
    let reports: Vec<_> = up.iter().zip(reports).filter_map(|(id, report)| Some((id.0, report.ok()?))).collect();
    let mut proxies: BTreeMap<i32, &Vec<BlockedClient>> =
        reports.iter().flat_map(|(_, report)| &report.posted).map(|(proxy, waiters)| (*proxy, waiters)).collect();
    proxies.insert(cluster.proxy, &own);

    let (mut graph, mut waiters, mut owners) = (WaitGraph::default(), Waiters::new(), HashMap::new());
    for (proxy, waiter) in proxies.into_iter().flat_map(|(proxy, all)| all.iter().map(move |waiter| (proxy, waiter))) {
        let node = WaitNode::Client { began: waiter.began, proxy, id: waiter.id };
        owners.extend(waiter.backends.iter().map(|&backend| (backend, node)));
        waiters.insert(node, waiter.clone());
    }
    for &(shard, ref report) in &reports {
        let node = |pid| owners.get(&(shard, pid)).copied().unwrap_or(WaitNode::Backend { shard, pid });
        report.blocked.iter().for_each(|&(waiter, holder)| graph.add_wait(node(waiter), node(holder), shard));
    }
    (graph, waiters)
}

#[derive(Deserialize)]
struct ShardWaits {
    posted: Vec<(i32, Vec<BlockedClient>)>,
    /// Pairs of a waiting process and a process that blocks it.
    blocked: Vec<(i32, i32)>,
}

async fn exchange(cluster: &Cluster, id: ShardId, own: &[BlockedClient]) -> Result<ShardWaits> {
    let sql = "WITH post AS (INSERT INTO pgweave.waits VALUES ($1, $2, now()) \
                   ON CONFLICT (proxy) DO UPDATE SET waiters = excluded.waiters, seen = excluded.seen) \
               SELECT json_build_object( \
                   'posted', ARRAY(SELECT json_build_array(proxy, waiters::json) FROM pgweave.waits \
                       WHERE seen > now() - interval '2 seconds'), \
                   'blocked', ARRAY(SELECT json_build_array(pid, unnest(pg_blocking_pids(pid))) FROM pg_locks \
                       WHERE NOT granted))::text";
    let own = serde_json::to_string(own).map_err(SqlError::internal)?;
    let rows = cluster.shard(id).query(sql, &[(&cluster.proxy, Type::INT4), (&own, Type::TEXT)]).await?;
    serde_json::from_str(rows.first().map_or("", |row| row.get(0))).map_err(SqlError::internal)
}
