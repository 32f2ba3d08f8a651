//! Ranks a table's columns as distribution keys.
//!
//! A column's score is how evenly it spreads rows, times how much of the workload it would keep on one shard or
//! colocate. If no statement filters by a value, as in analytics, only the spread, `GROUP BY` and the joins count.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use crate::catalog::{Catalog, Table, TableColumn};
use crate::placement::Family;
use crate::plan::TableUse;
use crate::sql::quote_literal;
use crate::statement::Shape;

const MANY_VALUES: f64 = 1000.0;
const MOSTLY: f64 = 0.8;
/// A value that has at most this share of the rows does not count as skew.
const SLIGHT_SHARE: f64 = 0.05;
const SMALL_BYTES: i64 = 8 << 20;

#[derive(Default)]
pub struct TableStatistics {
    pub rows: f64,
    pub bytes: i64,
    pub columns: BTreeMap<String, ColumnStats>,
}

#[derive(Clone, Copy, Default)]
pub struct ColumnStats {
    pub distinct: f64,
    /// The share of the rows that have the most common value, or NULL.
    pub largest_share: f64,
}

/// A row of `pgweave.advise`.
#[derive(Serialize)]
pub struct KeyCandidate {
    rank: usize,
    column_name: String,
    distinct_values: i64,
    largest_share: f64,
    one_shard_share: f64,
    by_index_share: f64,
    colocated_joins: BTreeSet<String>,
    global_indexes: Vec<String>,
    advice: String,
    sql: String,
    #[serde(skip)]
    score: f64,
}

struct TableEvidence<'a> {
    catalog: &'a Catalog,
    table: &'a Table,
    statistics: &'a TableStatistics,
    /// How each statement shape uses the table, and its number of calls.
    uses: Vec<(&'a TableUse, f64)>,
}

pub fn rank(
    catalog: &Catalog,
    table: &Table,
    statistics: &TableStatistics,
    shapes: &[Arc<Shape>],
) -> Vec<KeyCandidate> {
    let uses = shapes.iter().filter_map(|shape| Some((shape.uses.get(&table.oid)?, shape.calls() as f64))).collect();
    let evidence = TableEvidence { catalog, table, statistics, uses };
    let mut candidates = Vec::from_iter(
        table.columns.iter().filter(|column| column.key_type().is_some()).map(|column| evidence.evaluate(column)),
    );
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    candidates.iter_mut().zip(1..).for_each(|(candidate, rank)| candidate.rank = rank);
    candidates
}

impl TableEvidence<'_> {
    /// The fraction of the calls on this table for which `holds` is true.
    fn share(&self, holds: impl Fn(&TableUse) -> bool) -> f64 {
        let calls =
            |all: bool| self.uses.iter().filter(|(each, _)| all || holds(each)).map(|(_, calls)| calls).sum::<f64>();
        (calls(false) / calls(true).max(1.0)).abs()
    }

    fn evaluate(&self, column: &TableColumn) -> KeyCandidate {
        let (table, number, shards) = (self.table, column.number, self.catalog.shards().len().max(2) as f64);
        let ColumnStats { distinct, largest_share } =
            self.statistics.columns.get(&column.name).copied().unwrap_or_default();
        let one_shard_share = self.share(|each| each.single_valued.contains(&number));
        let joined = self.share(|each| each.joins.iter().any(|join| join.0 == number));
        let (grouped, compared) =
            (self.share(|each| each.grouped.contains(&number)), self.share(|each| each.compared.contains(&number)));
        let lacking = table.uniques.iter().filter(|unique| !unique.columns.contains(&column.name));
        let global_indexes = Vec::from_iter(lacking.map(|unique| unique.name.clone()));
        let evenness = (1.0 - 2.5 * (largest_share - SLIGHT_SHARE).max(0.0)).max(0.02)
            * (distinct / (4.0 * shards)).clamp(0.01, 1.0)
            * (0.7 + 0.3 * (distinct.max(1.0).ln() / MANY_VALUES.ln()).min(1.0));
        // Leave out inserts: an insert of one row goes to one shard whichever column is the key.
        let found = self.share(|each| !each.inserts && each.single_valued.contains(&number))
            / self.share(|each| !each.inserts).max(f64::MIN_POSITIVE);
        let is_time = column
            .key_type()
            .is_some_and(|kind| matches!(kind.family(), Family::Date | Family::Timestamp | Family::TimestampTz));
        let refers = table.foreign_keys.iter().any(|link| link.columns.contains(&column.name));
        let fit = 0.15 + found + 0.5 * (one_shard_share + joined + grouped) + if refers { 0.05 } else { 0.0 }
            - if is_time { 0.05 + 0.05 * compared } else { 0.0 };
        let advice = [
            self.small_table_advice(),
            is_time.then(|| {
                "Hashing a time makes every read of a range of times visit every shard; placing by range does not."
                    .into()
            }),
            (distinct < MANY_VALUES).then(|| format!("It has {distinct:.0} distinct values; over 1,000 is good.")),
            (largest_share > 2.0 * SLIGHT_SHARE).then(|| {
                format!("One value has {:.0}% of the rows, which would all be on one shard.", 100.0 * largest_share)
            }),
            self.uses.is_empty().then(|| "No statement on the table has been seen yet.".into()),
            (!self.uses.is_empty() && one_shard_share < MOSTLY).then(|| {
                format!("{:.0}% of the statements would go to one shard; 80% is good.", 100.0 * one_shard_share)
            }),
        ];
        let call = if table.distribution().is_some() { "alter_distributed_table" } else { "create_distributed_table" };
        let sql = format!("SELECT {call}({}, {});", quote_literal(&table.sql_name()), quote_literal(&column.name));
        KeyCandidate {
            rank: 0,
            column_name: column.name.clone(),
            distinct_values: distinct.round() as i64,
            largest_share,
            one_shard_share,
            by_index_share: self.share(|each| each.finds_row && !each.single_valued.contains(&number)),
            colocated_joins: self.joins(number),
            advice: Vec::from_iter(advice.into_iter().flatten()).join(" "),
            sql: if table.key_columns().eq([column]) { String::new() } else { sql },
            score: evenness * fit * 0.97f64.powi(global_indexes.len() as i32),
            global_indexes,
        }
    }

    fn joins(&self, number: u16) -> BTreeSet<String> {
        let joins = self.uses.iter().flat_map(|(each, _)| &each.joins).filter(|join| join.0 == number);
        let name = |&(_, other, theirs): &(u16, u32, u16)| {
            let other = self.catalog.table(other)?;
            Some(format!("{}.{}", other.name, other.columns.iter().find(|column| column.number == theirs)?.name))
        };
        joins.filter_map(name).collect()
    }

    /// Advice for a table that is too small to be worth distributing.
    fn small_table_advice(&self) -> Option<String> {
        let (is_joined, is_steady) =
            (self.share(|each| !each.joins.is_empty()) > 0.0, self.share(|each| each.writes) < 1.0 - MOSTLY);
        (self.statistics.bytes < SMALL_BYTES && self.statistics.rows < 10.0 * MANY_VALUES).then(|| match is_joined && is_steady {
            true => {
                let name = quote_literal(&self.table.sql_name());
                format!("The table is small, joined and seldom written. Unless it will grow, make it a reference table: SELECT create_reference_table({name}).")
            }
            false => "The table is small. Unless it will grow, it is better left local.".into(),
        })
    }
}
