//! Estimates parts' sizes, and finds where to cut ranges, from samples of the tables' pages.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::hands::{is_forced, number};
use super::mover::Mover;
use super::samples::{cuts_sql, sizes_sql};
use super::sizes::Sizes;
use crate::catalog::{Catalog, Group, MOST_RANGES, Point, RelationKind, Table};
use crate::error::Result;
use crate::placement::ShardId;
use crate::wire::Row;

/// Bytes that are read of each table on each shard, at the least and for each range or piece.
const SAMPLE: u64 = 32 << 20;
const SAMPLE_OF_RANGE: u64 = 512 << 10;

pub fn members(catalog: &Catalog, group: u32) -> impl Iterator<Item = &Arc<Table>> {
    catalog
        .tables_and_index_tables()
        .filter(move |table| table.distribution().is_some_and(|each| each.group.id == group))
}

impl Mover {
    async fn sample(
        &mut self,
        catalog: &Catalog,
        shard: ShardId,
        table: &Arc<Table>,
        sql: &str,
        width: usize,
    ) -> Result<Vec<Row>> {
        let hands = self.make_hands(catalog, shard, &[table]).await?;
        let rows = self.haul(hands.of(table), sql, "", &[], width).await;
        self.roll_back().await;
        rows
    }

    pub async fn survey(&mut self, catalog: &Catalog, groups: &[&Group]) -> Result<Sizes> {
        let mut sizes = Sizes::default();
        for group in groups {
            let parts = sizes.0.entry(group.id).or_insert_with(|| vec![0; group.owners.len()]);
            for table in Vec::from_iter(members(catalog, group.id).filter(|table| table.kind == RelationKind::Table)) {
                for shard in Vec::from_iter(catalog.shards().iter().filter(|shard| group.owners.contains(&shard.0))) {
                    let ranges =
                        group.owners.iter().filter(|&&owner| owner == shard.0 && group.order.is_some()).count();
                    let whole = self.heap_size(shard, table).await?;
                    let share = (SAMPLE.max(ranges as u64 * SAMPLE_OF_RANGE) as f64 / whole as f64).min(1.0);
                    if is_forced(catalog, table) {
                        // Reading its rows would lock it.
                        let own = Vec::from_iter((0..parts.len()).filter(|&part| group.owners[part] == shard.0));
                        own.iter().for_each(|&part| parts[part] += whole / own.len() as u64);
                    } else if whole > 0 {
                        for row in self.sample(catalog, shard, table, &sizes_sql(catalog, table, share), 2).await? {
                            let part = row.text(0).and_then(|part| parts.get_mut(part.parse::<usize>().ok()?));
                            part.into_iter().for_each(|size| *size += (number(&row, 1) as f64 / share) as u64);
                        }
                    }
                    self.roll_back().await;
                }
            }
        }
        Ok(sizes)
    }

    /// The points that cut each range into so many pieces, by the keys of the group's largest table there.
    pub async fn cut_points(
        &mut self,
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
            let Some(share) =
                shares.map(|(&count, &size)| (count * SAMPLE_OF_RANGE) as f64 / size as f64).reduce(f64::max)
            else {
                continue;
            };
            let mut tables = BTreeMap::new();
            for table in Vec::from_iter(
                members(catalog, group.id)
                    .filter(|table| table.parent.is_none() && catalog.placement_parent(table).is_none()),
            ) {
                tables.insert(self.heap_size(shard, table).await?, table);
            }
            let Some((_, table)) = tables.pop_last() else { continue };
            for row in self
                .sample(catalog, shard, table, &cuts_sql(catalog, table, &pieces, share), 1 + group.families.len())
                .await?
            {
                let values =
                    group.storable((1..=group.families.len()).map(|column| row.text(column).map(String::from)));
                points
                    .entry(number(&row, 0))
                    .or_default()
                    .extend((values.len() == group.families.len()).then_some(values));
            }
        }
        let mut points = Vec::from_iter(points.into_values().flatten());
        points.dedup();
        Ok(points.iter().take(MOST_RANGES.saturating_sub(group.owners.len())).map(|values| Point::of(values)).collect())
    }
}
