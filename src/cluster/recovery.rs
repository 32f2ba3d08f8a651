//! Finishes the prepared transactions that no proxy is finishing, and deletes commit decisions that are no longer
//! needed.
//!
//! Invariant: the row in the commit coordinator's `pgweave.decisions` is the outcome. A commit inserts "committed"
//! within the transaction itself, and any other process may insert "not committed"; the primary key lets only one
//! succeed. A row is obeyed only once it would survive a failover of the coordinator, and deleted only once no failover
//! can need it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{join_all, try_join_all};
use serde::Serialize;
use tokio_postgres::types::Type;

use super::{Cluster, Gid, Shard, fencing, lock};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::sql::quote_literal;

const ROUND: Duration = Duration::from_millis(500);
/// Statements on a shard wait for its prepared transactions, so recovery looks into one that is older than this.
const SLOW_COMMIT: Duration = Duration::from_millis(250);
/// While a slow commit is undecided, each round releases the statements that wait for it.
const ROUND_WHILE_UNDECIDED: Duration = Duration::from_millis(50);
/// Old decisions are deleted only this often, since doing so makes every shard flush its WAL.
const SWEEP_EVERY: Duration = Duration::from_secs(4);
const SWEPT_AT_ONCE: i64 = 200_000;
/// Deletes the forwarding records of moved rows that every snapshot sees, and any that a restore has brought from the
/// future.
const FORGET_DEPARTURES: &str = "DELETE FROM pgweave.departures WHERE xid >= pg_snapshot_xmax(pg_current_snapshot()) \
    OR age(xid::xid) > (SELECT max(age(backend_xmin)) FROM pg_stat_activity WHERE datname = current_database())";

/// A row of the view `pgweave.transactions`.
#[derive(Serialize)]
pub struct InDoubt {
    gid: String,
    pub shard: String,
    #[serde(rename = "decider")]
    coordinator: String,
    owner: String,
    prepared: String,
    reason: String,
    #[serde(skip)]
    pub is_attended: bool,
}

struct PreparedTxn {
    gid: Gid,
    owner: String,
    since: String,
    /// The proxy that prepared the transaction is alive and has not been slow, so it is expected to finish the commit.
    attended: bool,
    is_slow: bool,
    has_live_proxy: bool,
    /// The shard's time just before the transaction was listed.
    listed_at: SystemTime,
}

pub(super) async fn run(cluster: Arc<Cluster>, id: ShardId) {
    let (shard, mut lapsed) = (cluster.shard(id), fencing::LapsedProxies::default());
    let (mut swept, mut is_undecided) = (Instant::now(), false);
    loop {
        tokio::time::sleep(if is_undecided { ROUND_WHILE_UNDECIDED } else { ROUND }).await;
        let resolved = resolve_prepared(&cluster, id, !shard.lease.is_held(Instant::now())).await;
        is_undecided = resolved == Ok(true);
        let mut outcome = resolved.and(lapsed.fence(&cluster, shard).await);
        if swept.elapsed() > SWEEP_EVERY {
            swept = Instant::now();
            outcome = outcome.and(sweep(&cluster, id).await).and(fencing::forget_ended(shard).await);
            outcome = outcome.and(shard.query(FORGET_DEPARTURES, &[]).await.map(drop));
        }
        if let Err(error) = outcome {
            tracing::debug!(shard = shard.name(), "recovery must wait: {}", error.message());
        }
    }
}

async fn list(cluster: &Cluster, id: ShardId) -> Result<Vec<PreparedTxn>> {
    let sql = "SELECT gid, owner::text, to_json(prepared) #>> '{}', extract(epoch FROM now() - prepared)::float8, now(), \
                   ARRAY(SELECT objid::bigint FROM pg_locks \
                       WHERE locktype = 'advisory' AND classid = $1::oid AND mode = 'ShareLock') \
               FROM pg_prepared_xacts WHERE database = current_database()";
    let time_limit = cluster.config().limits.shard_timeout;
    let rows = cluster.shard(id).query(sql, &[(&lock::PROXY, Type::INT4)]).await?;
    let prepared = rows.iter().filter_map(|row| {
        let gid = Gid::parse(row.get(0), &cluster.id).filter(|gid| gid.on(id) == row.get::<_, &str>(0))?;
        let (age, is_own) = (Duration::try_from_secs_f64(row.get(3)).unwrap_or_default(), gid.proxy == cluster.proxy);
        let has_live_proxy = is_own || row.get::<_, Vec<i64>>(5).contains(&gid.proxy.into());
        Some(PreparedTxn {
            attended: if is_own {
                cluster.committing.contains(gid.as_str())
            } else {
                has_live_proxy && age < time_limit
            },
            gid,
            owner: row.get::<_, Option<_>>(1).unwrap_or_default(),
            since: row.get(2),
            is_slow: age > SLOW_COMMIT,
            has_live_proxy,
            listed_at: row.get(4),
        })
    });
    Ok(prepared.collect())
}

/// Call before a shard is used after an outage. Finishes the shard's prepared transactions, and those on other shards
/// that it has decided: a proxy may have told its client "committed", and readers of this shard will see them.
pub(super) async fn resolve_before_use(cluster: &Cluster, id: ShardId) -> Result<()> {
    let others = cluster.shard_ids().filter(|&other| other != id && cluster.shard(other).lease.is_held(Instant::now()));
    join_all(others.map(|other| resolve_prepared(cluster, other, true))).await;
    resolve_prepared(cluster, id, true).await.map(drop)
}

/// Commits or rolls back each of the shard's prepared transactions whose outcome can be determined. Leaves those that
/// a proxy is about to finish, unless `is_thorough`. Returns whether one is slow, and its coordinator has not decided.
async fn resolve_prepared(cluster: &Cluster, id: ShardId, is_thorough: bool) -> Result<bool> {
    let (shard, mut silent, mut is_undecided) = (cluster.shard(id), HashSet::new(), false);
    let mut unfinished: HashMap<_, _> =
        shard.unfinished.lock().iter().map(|(gid, commit)| (gid.clone(), commit.outcome)).collect();
    for prepared in list(cluster, id).await? {
        let PreparedTxn { ref gid, attended, .. } = prepared;
        let known = match unfinished.remove(gid.as_str()).flatten() {
            Some(committed) => Ok(Some(committed)),
            None if attended && !prepared.is_slow && !is_thorough => continue,
            None if silent.contains(&gid.coordinator) => Err(cluster.shard(gid.coordinator).endpoint.timed_out()),
            None if attended => match decision(cluster, gid).await {
                Ok(Some(_)) => outcome(cluster, gid).await.map(Some),
                undecided => undecided,
            },
            None => outcome(cluster, gid).await.map(Some),
        };
        let is_unseen = match known {
            Ok(Some(committed)) => {
                if finish(cluster, id, gid, committed).await? {
                    tracing::info!(shard = shard.name(), %gid, committed, "finished a prepared transaction");
                }
                shard.unfinished.lock().remove(gid.as_str());
                continue;
            }
            Ok(None) => true,
            Err(error) if error.is_in("08") => {
                silent.insert(gid.coordinator);
                note_coordinator_down(shard, &gid.on(id), prepared.has_live_proxy).await?;
                continue;
            }
            // The coordinator answers, but is still committing, or waits for its standbys.
            Err(_) => decision(cluster, gid).await.is_ok_and(|decided| decided != Some(true)),
        };
        if is_unseen {
            is_undecided = true;
            let note = "INSERT INTO pgweave.unseen VALUES ($1, $2) ON CONFLICT (gid) DO UPDATE SET as_of = $2";
            shard.query(note, &[(&gid.on(id), Type::TEXT), (&prepared.listed_at, Type::TIMESTAMPTZ)]).await?;
        }
    }
    shard.unfinished.lock().retain(|gid, _| !unfinished.contains_key(gid));
    Ok(is_undecided)
}

/// Tells the shard's statements whether they may ignore a transaction whose commit coordinator is down. They may if its
/// proxy is alive: that proxy would have finished the transaction, had the coordinator lived to report the commit.
async fn note_coordinator_down(shard: &Shard, gid: &str, has_live_proxy: bool) -> Result<()> {
    let note = "INSERT INTO pgweave.unseen VALUES ($1, CASE WHEN $2 THEN 'infinity'::timestamptz END) \
                ON CONFLICT (gid) DO UPDATE SET as_of = excluded.as_of WHERE unseen.as_of IS DISTINCT FROM 'infinity'";
    shard.query(note, &[(&gid, Type::TEXT), (&has_live_proxy, Type::BOOL)]).await.map(drop)
}

async fn decision(cluster: &Cluster, gid: &Gid) -> Result<Option<bool>> {
    let sql = "SELECT committed FROM pgweave.decisions WHERE gid = $1";
    let rows = cluster.shard(gid.coordinator).query(sql, &[(&gid.as_str(), Type::TEXT)]).await?;
    Ok(rows.first().map(|row| row.get(0)))
}

/// Whether the transaction committed. If it is still undecided, this records that it did not.
///
/// The answer is valid only while some shard has the transaction prepared, since the decision may be deleted
/// afterwards.
pub async fn outcome(cluster: &Cluster, gid: &Gid) -> Result<bool> {
    let sql = "INSERT INTO pgweave.decisions VALUES ($1, false, clock_timestamp()) \
               ON CONFLICT (gid) DO UPDATE SET committed = decisions.committed RETURNING committed";
    let rows = cluster.shard(gid.coordinator).query_durably(sql, &[gid.as_str()]).await?;
    let committed = rows.first().and_then(|row| row.text(0)).map(|committed| committed == "t");
    committed.ok_or_else(|| SqlError::internal("a decision was not recorded"))
}

/// Runs `COMMIT PREPARED` or `ROLLBACK PREPARED` on one shard. Returns false if another process already had.
pub async fn finish(cluster: &Cluster, id: ShardId, gid: &Gid, committed: bool) -> Result<bool> {
    let sql = format!("{} PREPARED {}", if committed { "COMMIT" } else { "ROLLBACK" }, quote_literal(&gid.on(id)));
    let deadline = Instant::now() + cluster.config().limits.shard_timeout;
    loop {
        match as_owner(cluster.shard(id), &gid.on(id), &sql).await {
            Err(busy) if busy.is(&SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE) && Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            Err(error) if !error.is(&SqlState::UNDEFINED_OBJECT) => return Err(error),
            outcome => return Ok(outcome.is_ok()),
        }
    }
}

/// Runs `sql` as the prepared transaction's owner, since only a superuser can finish another role's transaction.
async fn as_owner(shard: &Shard, gid: &str, sql: &str) -> Result<()> {
    let find = "SELECT owner::text FROM pg_prepared_xacts WHERE gid = $1 AND current_setting('is_superuser') = 'off'";
    match shard.query(find, &[(&gid, Type::TEXT)]).await?.first().and_then(|row| row.get(0)) {
        Some(owner) => shard.run_as(owner, sql).await,
        None => shard.query(sql, &[]).await.map(drop),
    }
}

/// Deletes old decisions. A decision is kept while any shard has the transaction prepared, and while its proxy may
/// still ask for it. "Not committed" is also kept while the coordinator's backend could still try to commit.
async fn sweep(cluster: &Cluster, id: ShardId) -> Result<()> {
    let sql = "WITH ended AS (DELETE FROM pgweave.unseen WHERE gid NOT IN (SELECT gid FROM pg_prepared_xacts)) \
               SELECT gid FROM pgweave.decisions d WHERE decided < now() - $2 * interval '1 second' \
                   AND (committed OR NOT EXISTS (SELECT FROM pg_locks \
                       WHERE locktype = 'virtualxid' AND pid::text = split_part(gid, ':', 4) AND pid <> pg_backend_pid())) \
               LIMIT $1";
    let kept_for = decision_lifetime(cluster).as_secs_f64();
    let rows = cluster.shard(id).query(sql, &[(&SWEPT_AT_ONCE, Type::INT8), (&kept_for, Type::FLOAT8)]).await?;
    let mut spent: HashSet<String> = rows.iter().map(|row| row.get(0)).collect();
    if spent.is_empty() {
        return Ok(());
    }
    // The prepared transactions are listed after the decisions were read, so every transaction with a commit decision
    // had been prepared by then. One that is not listed has been finished, and the flush keeps a failover from bringing
    // it back.
    let prepared = "SELECT gid FROM pg_prepared_xacts WHERE database = current_database()";
    for listed in join_all(cluster.shard_ids().map(|id| cluster.shard(id).query_durably(prepared, &[]))).await {
        for gid in listed?.iter().filter_map(|row| Gid::parse(row.text(0)?, &cluster.id)) {
            spent.remove(gid.as_str());
        }
    }
    let spent = Vec::from_iter(spent);
    let delete = "DELETE FROM pgweave.decisions WHERE gid = ANY ($1)";
    cluster.shard(id).query(delete, &[(&spent, Type::TEXT_ARRAY)]).await.map(drop)
}

/// Whether some shard has a prepared transaction whose outcome only `coordinator` knows.
pub async fn is_awaited(cluster: &Cluster, coordinator: ShardId) -> Result<bool> {
    let listed = try_join_all(cluster.shard_ids().map(|id| list(cluster, id))).await?;
    Ok(listed.iter().flatten().any(|prepared| prepared.gid.coordinator == coordinator))
}

/// The least time for which a decision is kept. A proxy that loses its commit coordinator asks for the outcome only
/// within this time.
pub fn decision_lifetime(cluster: &Cluster) -> Duration {
    cluster.config().limits.shard_timeout.max(Duration::from_secs(5)) * 2
}

/// The prepared transactions on the shards that answer.
pub async fn in_doubt(cluster: &Cluster) -> Vec<InDoubt> {
    let is_up = |id: ShardId| cluster.shard(id).lease.is_up();
    let mut found = Vec::new();
    for id in cluster.shard_ids().filter(|&id| is_up(id)) {
        for PreparedTxn { gid, owner, since, attended, .. } in list(cluster, id).await.unwrap_or_default() {
            let coordinator = cluster.shard(gid.coordinator).name().to_owned();
            let decided = if is_up(gid.coordinator) { decision(cluster, &gid).await.ok() } else { None };
            let reason = match decided {
                None => format!("its commit coordinator, shard \"{coordinator}\", is unavailable"),
                Some(Some(true)) => "it committed, and this shard has yet to apply that".into(),
                Some(Some(false)) => "it rolled back, and this shard has yet to apply that".into(),
                Some(None) if attended => "its proxy is committing it".into(),
                Some(None) => "its proxy is gone or slow, and recovery is about to roll it back".into(),
            };
            let shard = cluster.shard(id).name().into();
            found.push(InDoubt {
                gid: gid.on(id),
                shard,
                coordinator,
                owner,
                prepared: since,
                reason,
                is_attended: attended,
            });
        }
    }
    found
}
