//! The ranges and split points that users declare.

use std::collections::BTreeMap;

use super::ReconcileNeed;
use super::draft::{DraftIndex, MapDraft, Placed};
use super::request::Splits;
use crate::catalog::bounds::{Point, not_ranged};
use crate::catalog::map::{Group, Order, OrderColumn};
use crate::catalog::snapshot::StoredRelation;
use crate::catalog::{RelationKind, TableColumn};
use crate::error::{Result, SqlError};
use crate::placement::Family;
use crate::sql::extension::bucket_modulus;
use crate::sql::quote_literal;
use crate::wire::Oid;

const MOST_BUCKET_RANGES: u64 = 64;

pub(super) fn literals(points: &[Vec<String>]) -> Vec<Vec<String>> {
    points.iter().map(|point| point.iter().map(|value| quote_literal(value)).collect()).collect()
}

/// For a partitioned table whose key starts with a bucket number: the points that give each bucket a range. In YugabyteDB
/// the partitions would be spread over the servers, but here they share their ranges.
pub(super) fn bucket_points(table: &StoredRelation, key: &[String], descending: &[bool]) -> Option<Splits> {
    let is_bucket = |column: &&TableColumn| {
        table.kind == RelationKind::Partitioned
            && !table.partition_key.contains(&column.name)
            && column.key_type().is_some_and(|kind| kind.family() == Family::Integer)
    };
    let column = table.column(key.first()?).filter(is_bucket)?;
    let buckets = u64::from(bucket_modulus(column.generation.as_ref().or(column.default.as_ref())?)?);
    let ranges = buckets.min(MOST_BUCKET_RANGES);
    let point = |range: u64| match descending.first() {
        Some(true) => buckets - 1 - range * buckets / ranges,
        _ => range * buckets / ranges,
    };
    (ranges > 1).then(|| (1..ranges).map(|range| vec![point(range).to_string()]).collect())
}

impl MapDraft<'_> {
    /// Adds a group that is placed by range, with a single range.
    pub(super) fn range_group(&mut self, columns: &[&TableColumn], descending: &[bool]) -> u32 {
        let families = Vec::from_iter(columns.iter().filter_map(|column| Some(column.key_type()?.family())));
        let order = columns.iter().zip(descending);
        let order = order.map(|(column, &descending)| OrderColumn { descending, collation: self.collation(column) });
        let order = Order { columns: order.collect(), bounds: Vec::new() };
        self.map.add_group(families.iter().map(|family| family.name().into()).collect(), 1, false, Some(order))
    }

    /// The collation that ranges of the column are sorted by. `None` if the values are ordered by their bytes, or are
    /// not text.
    fn collation(&self, column: &TableColumn) -> Option<String> {
        let is_text = column.key_type().is_some_and(|kind| kind.family() == Family::Text);
        match column.collation.as_deref() {
            Some("\"C\"" | "\"POSIX\"") => None,
            None if !is_text || self.schema.bytewise => None,
            other => Some(other.unwrap_or("pg_catalog.\"default\"").into()),
        }
    }

    /// Whether the columns have the collations that the group's ranges were split by. True for a hashed group.
    pub(super) fn sorts_like<'c>(&self, group: &Group, columns: impl IntoIterator<Item = &'c TableColumn>) -> bool {
        let ordered = group.order.iter().flat_map(|order| &order.columns);
        ordered.zip(columns).all(|(ordered, column)| ordered.collation == self.collation(column))
    }

    pub(super) fn check_collations(&self) -> Result<()> {
        for (oid, placed) in &self.placed {
            let (Placed::Keyed { group, key }, relation) = (placed, self.relations[oid]) else { continue };
            let columns = key.iter().filter_map(|name| relation.column(name));
            if self.map.group(*group).is_some_and(|group| !self.sorts_like(group, columns)) {
                return Err(SqlError::refusal(
                    format!("the key of \"{}\" must have the collation that its ranges were split by", relation.name),
                    "Keep that collation and its name, or place the table anew with ALTER PRIMARY KEY.",
                ));
            }
        }
        Ok(())
    }

    pub(super) fn split_relation(&mut self, oid: Oid, points: &[Vec<String>]) -> Result<(), ReconcileNeed> {
        let is_local_index = |index: &&mut DraftIndex| {
            self.relations[&index.table]
                .indexes
                .iter()
                .any(|local_index| local_index.oid == oid && local_index.name == index.entry.name)
        };
        if let Some(index) = self.indexes.iter_mut().find(is_local_index) {
            index.splits.extend_from_slice(points);
            return Ok(());
        }
        let is_primary = |relation: &&&StoredRelation| {
            let primary = relation.uniques.iter().find(|unique| unique.primary);
            relation.indexes.iter().any(|index| index.oid == oid && primary.is_some_and(|each| each.name == index.name))
        };
        let table = self.relations.get(&oid).or_else(|| self.relations.values().find(is_primary)).copied();
        match table.and_then(|table| Some((table, self.group_of(table.oid).ok()?))) {
            Some((table, group)) => self.split(group, &table.name, points),
            None => Err(not_ranged(table.map_or("the index", |table| &table.name)).into()),
        }
    }

    /// Splits the group at `points`. Each new range goes to the shard that has the fewest.
    pub(super) fn split(&mut self, id: u32, name: &str, points: &[Vec<String>]) -> Result<(), ReconcileNeed> {
        let open = self.map.open_shards();
        let Some(group) = self.map.group_mut(id).filter(|_| !points.is_empty()) else { return Ok(()) };
        let points = Vec::from_iter(points.iter().map(|values| Point { values: values.clone(), after: false }));
        let sql = group.ranking_sql(name, &points)?;
        let answer = self.changes.answers.get(&sql).ok_or_else(|| ReconcileNeed::Answer(sql.clone()))?;
        let cuts = group.cut(name, &points, answer)?;
        cuts.iter().for_each(|cut| group.bounds_mut()[cut.bound].mark_given());
        let mut unassigned = Vec::from_iter(cuts.iter().filter(|cut| cut.is_new).map(|cut| cut.bound + 1));
        unassigned.retain(|&range| !group.is_pinned(range));
        let mut counts = BTreeMap::from_iter(open.into_iter().map(|shard| (shard, 0)));
        for range in (0..group.owners.len()).filter(|range| unassigned.binary_search(range).is_err()) {
            counts.entry(group.target_of(range)).and_modify(|count| *count += 1);
        }
        for range in unassigned {
            let Some((&shard, count)) = counts.iter_mut().min_by_key(|(_, count)| **count) else { break };
            *count += 1;
            if self.changes.is_online { group.set_target(range, shard) } else { group.set_owner(range, shard) }
        }
        Ok(())
    }
}
