//! How much each shard holds, by the shards' own statistics.

use futures_util::future::join_all;
use serde::Serialize;
use tokio_postgres::types::Type;

use super::{Cluster, lock};
use crate::catalog::{Catalog, Rule, Table};
use crate::error::Result;
use crate::placement::ShardId;

/// A partitioned table counts as its partitions. One row is given even by an empty shard.
const SIZES: &str = "
    WITH leaves AS (
        SELECT c.oid, greatest(pg_stat_get_live_tuples(c.oid), reltuples::int8, 0) AS rows, pg_total_relation_size(c.oid) AS bytes
        FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace
        WHERE relkind = 'r' AND nspname !~ '^pg_' AND nspname <> 'information_schema' AND (nspname <> 'pgweave' OR relname ~ '^index_'))
    SELECT above::text, sum(rows)::int8, coalesce(sum(bytes), 0)::int8 FROM leaves, LATERAL (
        SELECT oid::regclass UNION SELECT * FROM pg_partition_ancestors(oid)) a (above) GROUP BY 1
    UNION ALL SELECT '', 0, 0";

/// About how many rows are looked at to share a table's size among its ranges.
const SAMPLE: f64 = 20_000.0;

/// A qualified name, a shard, a range or else the whole, and its rows and bytes.
#[derive(Serialize)]
pub struct Size(pub String, pub u16, pub Option<usize>, pub i64, pub i64);

/// A shard that does not answer is left out.
pub async fn sizes(cluster: &Cluster, catalog: &Catalog) -> Vec<Size> {
    let each =
        cluster.shard_ids().filter(|&id| cluster.shard(id).lease.is_up()).map(|id| of_shard(cluster, catalog, id));
    join_all(each).await.into_iter().flatten().flatten().collect()
}

async fn of_shard(cluster: &Cluster, catalog: &Catalog, shard: ShardId) -> Result<Vec<Size>> {
    let rows = cluster.shard(shard).query(SIZES, &[]).await?;
    let mut sizes = Vec::from_iter(rows.iter().map(|row| Size(row.get(0), shard.0, None, row.get(1), row.get(2))));
    let tables = Vec::from_iter(catalog.tables().chain(catalog.indexes().map(|index| &index.side)));
    for table in tables {
        let Some(distribution) = table.distribution().filter(|each| matches!(each.rule, Rule::Range(_))) else {
            continue;
        };
        let owned =
            Vec::from_iter((0..distribution.group.owners.len()).filter(|&range| distribution.owner(range) == shard));
        let whole = sizes.iter().find(|size| size.2.is_none() && is_named(table, &size.0)).filter(|_| owned.len() > 1);
        let Some(Size(name, _, _, rows, bytes)) = whole else { continue };
        let (name, rows, bytes) = (name.clone(), *rows, *bytes);
        let share = (100.0 * SAMPLE / rows.max(bytes / 100).max(1) as f64).min(100.0);
        let part = distribution.part_sql(&table.key_sql(""));
        let sql = format!("SELECT {part}, count(*) FROM {} TABLESAMPLE SYSTEM ({share}) GROUP BY 1", table.sql_name());
        let Ok(sample) = cluster.shard(shard).query(&sql, &[]).await else { continue };
        let count = |range: usize| {
            sample.iter().find(|row| row.get::<_, i32>(0) as usize == range).map_or(0, |row| row.get::<_, i64>(1))
        };
        let seen = owned.iter().map(|&range| count(range)).sum::<i64>().max(1) as f64;
        for range in owned {
            let (rows, bytes) = (count(range) as f64 * 100.0 / share, bytes as f64 * count(range) as f64 / seen);
            sizes.push(Size(name.clone(), shard.0, Some(range), rows as i64, bytes as i64));
        }
    }
    Ok(sizes)
}

/// Of the table's first key column, which is an integer. `None` for an empty table, or if a shard does not say.
pub async fn extremes(cluster: &Cluster, table: &Table) -> Option<(i64, i64)> {
    let sql = format!("SELECT min({0})::int8, max({0})::int8 FROM {1}", table.key_sql("").first()?, table.sql_name());
    let each = table.distribution()?.shards.iter().map(|shard| cluster.shard(shard).query(&sql, &[]));
    let rows = join_all(Vec::from_iter(each)).await.into_iter().collect::<Result<Vec<_>>>().ok()?;
    let values =
        || rows.iter().flatten().flat_map(|row| [0, 1].map(|column| row.get::<_, Option<i64>>(column))).flatten();
    values().min().zip(values().max())
}

/// Postgres quotes a name only where it must.
pub fn is_named(table: &Table, printed: &str) -> bool {
    printed.replace('"', "") == format!("{}.{}", table.schema, table.name).replace('"', "")
}

/// `None` if the home shard does not say.
pub async fn is_alive(cluster: &Cluster, proxy: i32) -> Option<bool> {
    let sql = format!("SELECT NOT pg_try_advisory_xact_lock({}, $1)", lock::PROXY);
    Some(cluster.shard(ShardId::HOME).query(&sql, &[(&proxy, Type::INT4)]).await.ok()?.first()?.get(0))
}
