//! What proxies share about moves outside the map: job progress, users' controls, and load samples.

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use crate::catalog::MovingRanges;
use crate::cluster::{Cluster, Role, lock};
use crate::error::{Result, SqlError};
use crate::placement::ShardId;

/// A job's progress. The fields are columns of `pgweave.jobs`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MoveStatus {
    pub id: i64,
    pub phase: String,
    pub source: Option<String>,
    pub target: Option<String>,
    pub detail: Option<String>,
    pub rows_moved: u64,
    pub bytes_moved: u64,
    pub rows_copied: u64,
    pub bytes_copied: u64,
    pub bytes_left: Option<u64>,
    /// The fields of the error that ended the job, as JSON.
    pub error: Option<String>,
}

impl MoveStatus {
    pub fn failure(&self) -> Option<SqlError> {
        serde_json::from_str(self.error.as_ref()?).ok().map(SqlError::from_fields)
    }
}

/// What users have set with `pgweave.cancel_move()` and `pgweave.throttle_moves()`.
pub struct JobControls {
    pub is_cancelled: bool,
    pub bytes_per_second: Option<u64>,
}

/// Sets a row of `pgweave.jobs` from the [`MoveStatus`] in `$1`.
pub const POST: &str = "
    UPDATE pgweave.jobs j SET (phase, source, target, detail, rows_moved, bytes_moved, rows_copied, bytes_copied, bytes_left, error)
        = (s.phase, s.source, s.target, s.detail, s.rows_moved, s.bytes_moved, s.rows_copied, s.bytes_copied, s.bytes_left, s.error),
        ended = CASE WHEN s.phase IN ('done', 'cancelled', 'failed') THEN clock_timestamp() END
    FROM json_populate_record(NULL::pgweave.jobs, $1::json) s WHERE j.id = s.id AND j.ended IS NULL";

async fn text(cluster: &Cluster, sql: &str, given: &str) -> Result<Option<String>> {
    Ok(cluster.shard(ShardId::HOME).query(sql, &[(&given, Type::TEXT)]).await?.first().and_then(|row| row.get(0)))
}

pub async fn post(cluster: &Cluster, status: &MoveStatus) -> Result<JobControls> {
    let sql = format!("{POST} RETURNING j.is_cancelled, (SELECT min(bytes_per_second) FROM pgweave.throttle)");
    let status = serde_json::to_string(status).map_err(SqlError::internal)?;
    let rows = cluster.shard(ShardId::HOME).query(&sql, &[(&status, Type::TEXT)]).await?;
    Ok(JobControls {
        is_cancelled: rows.first().is_some_and(|row| row.get(0)),
        bytes_per_second: rows.first().and_then(|row| row.get::<_, Option<i64>>(1)).map(i64::unsigned_abs),
    })
}

pub async fn post_pause(cluster: &Cluster, job: i64, pause: std::time::Duration) -> Result<()> {
    let sql = format!(
        "UPDATE pgweave.jobs SET longest_pause = greatest(longest_pause, $1::interval) WHERE id = {job} RETURNING ''"
    );
    text(cluster, &sql, &format!("{} ms", pause.as_millis())).await.map(drop)
}

pub async fn read(cluster: &Cluster, job: i64) -> Result<MoveStatus> {
    let found =
        text(cluster, "SELECT to_json(j)::text FROM pgweave.jobs j WHERE id = $1::bigint", &job.to_string()).await?;
    found.map_or(Ok(MoveStatus { id: job, ..MoveStatus::default() }), |json| {
        serde_json::from_str(&json).map_err(SqlError::internal)
    })
}

/// The job's progress as one line, for a notice to the client.
pub async fn describe(cluster: &Cluster, job: i64) -> Result<Option<String>> {
    let sql = "SELECT concat(purpose, ': ', phase, ' (' || source || coalesce(' to ' || target, '') || ')', ', ', pg_size_pretty(bytes_done), \
                   ' of about ' || pg_size_pretty(nullif(bytes_total, 0)), ', ' || time_left || ' left', '; ' || detail) \
               FROM pgweave.moves WHERE id = $1::bigint";
    text(cluster, sql, &job.to_string()).await
}

pub async fn cancel(cluster: &Cluster, job: i64) -> Result<()> {
    text(cluster, "UPDATE pgweave.jobs SET is_cancelled = true WHERE id = $1::bigint RETURNING ''", &job.to_string())
        .await
        .map(drop)
}

/// Whether every live proxy has finished the statements that it started before the move was announced.
pub async fn all_proxies_know(cluster: &Cluster, active_move: &MovingRanges) -> Result<bool> {
    let sql = format!(
        "SELECT FROM pgweave.proxies WHERE CASE WHEN settled < $1 THEN NOT pg_try_advisory_xact_lock({}, proxy) END",
        lock::PROXY
    );
    Ok(cluster.shard(active_move.source).query(&sql, &[(&active_move.since, Type::INT8)]).await?.is_empty())
}

/// The live proxy with the lowest id is the one that splits and merges ranges.
pub async fn is_leader(cluster: &Cluster) -> Result<bool> {
    let sql = format!(
        "SELECT '' FROM pgweave.proxies WHERE CASE WHEN proxy < $1::int THEN NOT pg_try_advisory_xact_lock({}, proxy) END",
        lock::PROXY
    );
    Ok(text(cluster, &sql, &cluster.proxy.to_string()).await?.is_none())
}

/// Stores this proxy's load samples, and returns those that other proxies have stored in the last interval.
pub async fn exchange_samples(cluster: &Cluster, own: &str) -> Result<Vec<String>> {
    let sql = "WITH post AS (INSERT INTO pgweave.loads VALUES ($1, $2, now()) \
                   ON CONFLICT (proxy) DO UPDATE SET samples = excluded.samples, seen = excluded.seen), \
               gone AS (DELETE FROM pgweave.loads WHERE proxy <> $1 AND seen < now() - interval '2 days') \
               SELECT samples FROM pgweave.loads WHERE proxy <> $1 AND seen > now() - $3 * interval '1.5 seconds'";
    let interval = cluster.config().balancer.interval.as_secs_f64();
    let given = [(&cluster.proxy as _, Type::INT4), (&own as _, Type::TEXT), (&interval as _, Type::FLOAT8)];
    Ok(cluster.shard(ShardId::HOME).query(sql, &given).await?.iter().map(|row| row.get(0)).collect())
}

/// The login that moves run as. Prefers one that is not a superuser, and then the database's owner.
pub async fn worker_login(cluster: &Cluster) -> Result<Role> {
    let sql = "SELECT name FROM json_array_elements_text($1::json) WITH ORDINALITY users (name, n) JOIN pg_roles r ON rolname = name, pg_database d \
               WHERE datname = current_database() AND rolcanlogin AND has_database_privilege(r.oid, d.oid, 'CONNECT') \
               ORDER BY rolsuper, NOT pg_has_role(r.oid, datdba, 'USAGE'), n LIMIT 1";
    let names = serde_json::Value::from_iter(cluster.config().users.iter().map(|user| user.name.as_str()));
    Ok(text(cluster, sql, &names.to_string())
        .await?
        .and_then(|name| cluster.role_named(&name))
        .unwrap_or(Role::User(0)))
}

/// The tables on a shard that still have a move's trigger or guard, by name and that shard's OID. Also deletes the move
/// sets and change logs of epochs up to `version`, and if no such table is left, their cutover records.
pub async fn leftovers(cluster: &Cluster, shard: ShardId, version: i64) -> Result<Vec<(u32, String)>> {
    let sql = "WITH found AS (SELECT DISTINCT tgrelid, relname::text FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid \
               WHERE tgname = ' pgweave_move' OR t.oid IN ( \
                   SELECT objid FROM pg_depend WHERE (refclassid, refobjid, classid) = ('pg_proc'::regclass, 'pgweave.belongs'::regproc, 'pg_trigger'::regclass))), \
               cargo AS (DELETE FROM pgweave.cargo WHERE epoch <= $1), trail AS (DELETE FROM pgweave.trail WHERE epoch <= $1), \
               switched AS (DELETE FROM pgweave.switched WHERE epoch <= $1 AND NOT EXISTS (TABLE found)) TABLE found";
    Ok(cluster
        .shard(shard)
        .query(sql, &[(&version, Type::INT8)])
        .await?
        .iter()
        .map(|row| (row.get(0), row.get(1)))
        .collect())
}

/// The running move's bytes done and bytes in all.
pub async fn bytes_moving(cluster: &Cluster) -> Result<[u64; 2]> {
    let sql = "SELECT bytes_done, coalesce(bytes_total, 0) FROM pgweave.moves WHERE ended IS NULL";
    let rows = cluster.shard(ShardId::HOME).query(sql, &[]).await?;
    Ok([0, 1].map(|column| rows.first().map_or(0, |row| row.get::<_, i64>(column).unsigned_abs())))
}
