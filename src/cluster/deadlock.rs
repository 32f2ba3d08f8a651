//! Ends deadlocks across shards.
//!
//! Everybody in a deadlock has waited long, so nothing is tagged in advance: a proxy posts its long waiters on the
//! shards, reads the other proxies' and the shards' lock waits, and stops only clients of its own.
//! Prepared transactions and gates need no node, since neither waits for long (see [`super::gate`]).

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::wait_graph::{Node, WaitGraph};
use super::{Cluster, Interrupt};
use crate::error::{Result, SqlError};
use crate::placement::ShardId;

const ROUND: Duration = Duration::from_millis(250);
const LONG_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Serialize, Deserialize)]
struct Waiter {
    id: i32,
    /// Microseconds since 1970.
    began: u64,
    /// Shard and process id.
    backends: Vec<(u16, i32)>,
    /// It waits for a pool, all of whose connections are held by these waiters.
    pool_holders: Option<Vec<i32>>,
}

pub(super) async fn run(cluster: Arc<Cluster>) {
    let epoch = (Instant::now(), SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
    let (mut suspects, mut posted) = (Vec::new(), false);
    loop {
        tokio::time::sleep(ROUND).await;
        let (waiters, started) = long_waiters(&cluster, |at| (epoch.1 + (at - epoch.0)).as_micros() as u64);
        if waiters.is_empty() && !posted {
            continue;
        }
        posted = !waiters.is_empty();
        let own = |victim| match victim {
            Node::Client { proxy, id, .. } if proxy == cluster.proxy => Some((id, *started.get(&id)?)),
            _ => None,
        };
        let victims: Vec<_> = survey(&cluster, waiters).await.victims().into_iter().filter_map(own).collect();
        // The shards are not read at one instant, so a cycle counts once it has been seen twice.
        for &(id, started) in victims.iter().filter(|victim| suspects.contains(*victim)) {
            if let Some(activity) = cluster.activities.get(&id).map(|entry| entry.clone()) {
                let cluster = cluster.clone();
                tokio::spawn(async move { activity.interrupt(&cluster, started, Interrupt::Deadlock).await });
            }
        }
        suspects = victims;
    }
}

/// Also when each one's statement started.
fn long_waiters(cluster: &Cluster, micros: impl Fn(Instant) -> u64) -> (Vec<Waiter>, HashMap<i32, Instant>) {
    let (mut waiters, mut started, mut holders) = (Vec::new(), HashMap::new(), HashMap::<_, Vec<i32>>::new());
    for activity in cluster.activities.iter() {
        let (state, id) = (activity.state(), activity.key.pid);
        let Some(since) = state.running.filter(|since| since.elapsed() > LONG_WAIT && !state.links.is_empty()) else {
            continue;
        };
        started.insert(id, since);
        state.links.iter().for_each(|link| holders.entry((link.shard, activity.role)).or_default().push(id));
        let backends = state.links.iter().map(|link| (link.shard.0, link.key.pid)).collect();
        let began = if state.gives_way { u64::MAX } else { micros(state.began.unwrap_or(since)) };
        let waiter = Waiter { id, began, backends, pool_holders: None };
        waiters.push((waiter, state.awaited_pool.map(|shard| (shard, activity.role))));
    }
    holders.retain(|_, holders| holders.len() >= cluster.config().pool.size);
    let with_holders = |(waiter, pool): (Waiter, Option<_>)| Waiter {
        pool_holders: pool.and_then(|pool| holders.get(&pool).cloned()),
        ..waiter
    };
    (waiters.into_iter().map(with_holders).collect(), started)
}

async fn survey(cluster: &Cluster, own: Vec<Waiter>) -> WaitGraph {
    let up: Vec<ShardId> = cluster.shard_ids().filter(|&id| cluster.shard(id).lease.is_held(Instant::now())).collect();
    let reports = join_all(up.iter().map(|&id| exchange(cluster, id, &own))).await;
    let reports: Vec<_> = up.iter().zip(reports).filter_map(|(id, report)| Some((id.0, report.ok()?))).collect();
    let mut proxies: BTreeMap<i32, &Vec<Waiter>> =
        reports.iter().flat_map(|(_, report)| &report.posted).map(|(proxy, waiters)| (*proxy, waiters)).collect();
    proxies.insert(cluster.proxy, &own);

    let (mut graph, mut owners) = (WaitGraph::default(), HashMap::new());
    for (&proxy, waiters) in &proxies {
        let nodes: HashMap<i32, Node> = waiters
            .iter()
            .map(|waiter| (waiter.id, Node::Client { began: waiter.began, proxy, id: waiter.id }))
            .collect();
        for waiter in *waiters {
            owners.extend(waiter.backends.iter().map(|&backend| (backend, nodes[&waiter.id])));
            if let Some(holders) = &waiter.pool_holders {
                graph
                    .add_pool_wait(nodes[&waiter.id], holders.iter().filter_map(|id| nodes.get(id).copied()).collect());
            }
        }
    }
    for &(shard, ref report) in &reports {
        let node = |pid| owners.get(&(shard, pid)).copied().unwrap_or(Node::Backend { shard, pid });
        report.blocked.iter().for_each(|&(waiter, holder)| graph.add_lock_wait(node(waiter), node(holder), shard));
    }
    graph
}

#[derive(Deserialize)]
struct Report {
    posted: Vec<(i32, Vec<Waiter>)>,
    /// A process, and one that it waits for.
    blocked: Vec<(i32, i32)>,
}

async fn exchange(cluster: &Cluster, id: ShardId, own: &[Waiter]) -> Result<Report> {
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
