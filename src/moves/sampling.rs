//! Estimates the sizes of shard ranges, and finds split points, with `TABLESAMPLE`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::copier::size_sql;
use super::run_as_owner::{forces_row_security, number};
use super::sizes::RangeSizes;
use super::worker::MoveWorker;
use crate::catalog::{Catalog, Group, MAX_RANGES, Point, RelationKind, Table};
use crate::error::Result;
use crate::placement::ShardId;
use crate::wire::Row;

/// How many bytes to sample from each table on each shard: the minimum, and the amount for each range or piece.
const SAMPLE: u64 = 32 << 20;
const SAMPLE_OF_RANGE: u64 = 512 << 10;

pub fn group_tables(catalog: &Catalog, group: u32) -> impl Iterator<Item = &Arc<Table>> {
    catalog
        .tables_and_index_tables()
        .filter(move |table| table.distribution().is_some_and(|each| each.group.id == group))
}

async fn query_sample(
    worker: &mut MoveWorker,
    catalog: &Catalog,
    shard: ShardId,
    table: &Arc<Table>,
    sql: &str,
    width: usize,
) -> Result<Vec<Row>> {
    let runners = worker.create_runners(catalog, shard, &[table]).await?;
    let rows = worker.query(runners.of(table), sql, "", &[], width).await;
    worker.roll_back().await;
    rows
}

pub async fn estimate_sizes(worker: &mut MoveWorker, catalog: &Catalog, groups: &[&Group]) -> Result<RangeSizes> {
    let mut sizes = RangeSizes::default();
    for group in groups {
        let bytes = sizes.0.entry(group.id).or_insert_with(|| vec![0; group.owners.len()]);
        for table in Vec::from_iter(group_tables(catalog, group.id).filter(|table| table.kind == RelationKind::Table)) {
            for shard in Vec::from_iter(catalog.shards().iter().filter(|shard| group.owners.contains(&shard.0))) {
                let owned = group.owners.iter().filter(|&&owner| owner == shard.0 && group.order.is_some()).count();
                let whole = worker.heap_size(shard, table).await?;
                let share = (SAMPLE.max(owned as u64 * SAMPLE_OF_RANGE) as f64 / whole as f64).min(1.0);
                if forces_row_security(catalog, table) {
                    // Sampling would lock the table, so assume that its ranges are of equal size.
                    let own = Vec::from_iter((0..bytes.len()).filter(|&range| group.owners[range] == shard.0));
                    own.iter().for_each(|&range| bytes[range] += whole / own.len() as u64);
                } else if whole > 0 {
                    for row in query_sample(worker, catalog, shard, table, &sizes_sql(catalog, table, share), 2).await?
                    {
                        let range = row.text(0).and_then(|range| bytes.get_mut(range.parse::<usize>().ok()?));
                        range.into_iter().for_each(|size| *size += (number(&row, 1) as f64 / share) as u64);
                    }
                }
                worker.roll_back().await;
            }
        }
    }
    Ok(sizes)
}

/// The points that split each range into its number of `pieces`, from the keys of the group's largest table on each
/// shard.
pub async fn find_split_points(
    worker: &mut MoveWorker,
    catalog: &Catalog,
    group: &Group,
    pieces: &[u64],
    sizes: &[u64],
) -> Result<Vec<Point>> {
    let mut points = BTreeMap::<u64, Vec<Vec<String>>>::new();
    for shard in catalog.shards().iter() {
        let pieces = Vec::from_iter(
            pieces.iter().zip(&group.owners).map(|(&count, &owner)| if owner == shard.0 { count } else { 1 }),
        );
        let shares = pieces.iter().zip(sizes).filter(|(count, _)| **count > 1);
        let Some(share) = shares.map(|(&count, &size)| (count * SAMPLE_OF_RANGE) as f64 / size as f64).reduce(f64::max)
        else {
            continue;
        };
        let mut tables = BTreeMap::new();
        for table in Vec::from_iter(
            group_tables(catalog, group.id)
                .filter(|table| table.parent.is_none() && catalog.placement_parent(table).is_none()),
        ) {
            tables.insert(worker.heap_size(shard, table).await?, table);
        }
        let Some((_, table)) = tables.pop_last() else { continue };
        for row in query_sample(
            worker,
            catalog,
            shard,
            table,
            &cuts_sql(catalog, table, &pieces, share),
            1 + group.families.len(),
        )
        .await?
        {
            let values = group.storable((1..=group.families.len()).map(|column| row.text(column).map(String::from)));
            points.entry(number(&row, 0)).or_default().extend((values.len() == group.families.len()).then_some(values));
        }
    }
    let mut points = Vec::from_iter(points.into_values().flatten());
    points.dedup();
    Ok(points.iter().take(MAX_RANGES.saturating_sub(group.owners.len())).map(|values| Point::of(values)).collect())
}

fn sample_sql(table: &Table, share: f64) -> String {
    format!("{} t TABLESAMPLE SYSTEM ({:.6}) REPEATABLE (1)", table.sql_name(), 100.0 * share.min(1.0))
}

/// Returns each shard range and its bytes in the sample, as text.
fn sizes_sql(catalog: &Catalog, table: &Table, share: f64) -> String {
    format!(
        "SELECT part::text, pg_catalog.sum(size)::text FROM (SELECT {}, {} FROM {} OFFSET 0) rows (part, size) GROUP BY part",
        catalog.shard_range_sql(table, "t"),
        size_sql(table),
        sample_sql(table, share)
    )
}

/// Returns, in key order and as text, each range and the keys that divide it into its number of `pieces`.
fn cuts_sql(catalog: &Catalog, table: &Table, pieces: &[u64], share: f64) -> String {
    let columns = table.distribution().into_iter().flat_map(|each| &each.group.order).flat_map(|order| &order.columns);
    let (keys, mut names, mut order, mut texts) = (table.key_sql("t."), String::new(), String::new(), String::new());
    for (at, column) in columns.enumerate() {
        names += &format!(", k{at}");
        order += &format!(", k{at}{}", if column.descending { " DESC" } else { "" });
        texts += &format!(", pg_catalog.concat(k{at}) || CASE WHEN k{at} IS NOT NULL THEN '' END");
    }
    let pieces = format!("('{{{}}}'::int[])[part + 1]", Vec::from_iter(pieces.iter().map(u64::to_string)).join(","));
    format!(
        "SELECT DISTINCT ON (part, piece) part::text AS range{texts} FROM (\
             SELECT *, pg_catalog.ntile({pieces}) OVER sorted AS piece, pg_catalog.rank() OVER sorted AS rank \
             FROM (SELECT {}, {} FROM {} OFFSET 0) rows (part{names}) WHERE {pieces} > 1 WINDOW sorted AS (PARTITION BY part ORDER BY part{order})\
         ) ranked WHERE piece > 1 AND rank > 1 ORDER BY part, piece{order}",
        catalog.shard_range_sql(table, "t"),
        keys.join(", "),
        sample_sql(table, share)
    )
}
