//! Table sizes from the shards' own statistics, and whether a proxy is alive.

use futures_util::future::join_all;
use serde::Serialize;
use tokio_postgres::types::Type;

use super::{Cluster, lock};
use crate::catalog::Table;
use crate::placement::ShardId;

/// The size of a partitioned table is the sum of its partitions. The last row makes even an empty shard appear.
const SIZES: &str = "
    WITH leaves AS (
        SELECT c.oid, pg_total_relation_size(c.oid) AS bytes, coalesce(CASE WHEN reltuples > 0 AND relpages > 0
            THEN reltuples / relpages * pg_relation_size(c.oid) / current_setting('block_size')::int END::int8, pg_stat_get_live_tuples(c.oid)) AS rows
        FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace
        WHERE relkind = 'r' AND nspname !~ '^pg_' AND nspname <> 'information_schema' AND (nspname <> 'pgweave' OR relname ~ '^index_'))
    SELECT above::text, sum(rows)::int8, coalesce(sum(bytes), 0)::int8 FROM leaves, LATERAL (
        SELECT oid::regclass UNION SELECT * FROM pg_partition_ancestors(oid)) a (above) GROUP BY 1
    UNION ALL SELECT '', 0, 0";

/// A table's qualified name, a shard id, a range number (`None` for the whole table), a row count and a size in bytes.
#[derive(Serialize)]
pub struct Size(pub String, pub u16, pub Option<usize>, pub i64, pub i64);

/// The size of each table on each shard. A shard that does not answer is left out.
pub async fn sizes(cluster: &Cluster) -> Vec<Size> {
    let each = cluster.shard_ids().filter(|&id| cluster.shard(id).lease.is_up()).map(async |id| {
        let rows = cluster.shard(id).query(SIZES, &[]).await.unwrap_or_default();
        Vec::from_iter(rows.iter().map(|row| Size(row.get(0), id.0, None, row.get(1), row.get(2))))
    });
    join_all(each).await.into_iter().flatten().collect()
}

/// Whether `printed`, a `regclass` as text, names the table. Quotes are ignored, since Postgres adds them only where
/// needed.
pub fn is_named(table: &Table, printed: &str) -> bool {
    printed.replace('"', "") == format!("{}.{}", table.schema, table.name).replace('"', "")
}

/// Whether the proxy holds its advisory lock on the home shard. `None` if the home shard does not answer.
pub async fn is_alive(cluster: &Cluster, proxy: i32) -> Option<bool> {
    let sql = format!("SELECT NOT pg_try_advisory_xact_lock({}, $1)", lock::PROXY);
    Some(cluster.shard(ShardId::HOME).query(&sql, &[(&proxy, Type::INT4)]).await.ok()?.first()?.get(0))
}
