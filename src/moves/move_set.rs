//! The move set: the `ctid`s of the rows that must leave a source shard, stored there in the table `pgweave.cargo`. One
//! scan builds it, and the change log (`pgweave.trail`) keeps it current.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::copier::{SPAN, TableCopier};
use super::run_as_owner::{OwnerRunners, forces_row_security, number};
use super::worker::MoveWorker;
use crate::catalog::{Catalog, Table};
use crate::error::Result;
use crate::placement::ShardId;

const SPANS_IN_TRANSACTION: u64 = 8;
/// The size of one batch of rows to copy or delete. Each row counts as its own bytes plus `ROW_WEIGHT`.
const BATCH_BYTES: u64 = 4 << 20;
const ROW_WEIGHT: u64 = 200;
pub const CHANGES_AT_ONCE: usize = 10_000;

/// All the tables and shard ranges that leave one source shard.
pub struct MoveSet {
    pub source: ShardId,
    pub epoch: i64,
    pub copiers: Vec<TableCopier>,
    /// The result of `pgweave.seal` before the scan. If it has changed at cutover, the stored `ctid`s cannot be
    /// trusted.
    pub fingerprint: Vec<String>,
    /// By colocation group, which shard ranges have yet to leave.
    pub leaving: BTreeMap<u32, Vec<bool>>,
}

/// Rows and bytes, by colocation group and shard range. A row that was written several times is counted each time.
pub type RangeTotals = BTreeMap<(u32, usize), (u64, u64)>;

pub fn range_list(ranges: &[bool]) -> String {
    crate::sql::array_text((0..ranges.len()).filter(|&range| ranges[range]).map(|range| range.to_string()))
}

impl MoveSet {
    pub fn tables(&self) -> Vec<&Arc<Table>> {
        self.copiers.iter().map(|copier| &copier.table).collect()
    }

    fn filter_sql(&self, copier: &TableCopier) -> String {
        format!("(epoch, freight) = ({}, {})", self.epoch, copier.id)
    }

    /// Stores a marker row before the capture triggers exist. A crash empties the unlogged change log and removes this
    /// row with it, which is how the loss is detected.
    pub async fn insert_marker(&self, worker: &mut MoveWorker) -> Result<()> {
        let sql = format!("INSERT INTO pgweave.cargo (epoch, freight) VALUES ({}, -1)", self.epoch);
        worker.run_as_own(self.source, &sql).await?;
        worker.commit().await
    }

    pub async fn read_fingerprint(&self, worker: &mut MoveWorker) -> Result<Vec<String>> {
        let runner = worker.proxy_runner(self.source);
        worker.query_texts(&runner, "SELECT pgweave.seal($1::bigint)", &self.epoch.to_string(), &[]).await
    }

    pub async fn scan(&self, worker: &mut MoveWorker, catalog: &Catalog) -> Result<()> {
        for copier in &self.copiers {
            worker.join(self.source).await?;
            let size = "SELECT (pg_relation_size($1::regclass) / current_setting('block_size')::int)::text";
            let pages = worker.query_number(&worker.proxy_runner(self.source), size, &copier.table.sql_name()).await?;
            let at_once = SPAN * if forces_row_security(catalog, &copier.table) { 1 } else { SPANS_IN_TRANSACTION };
            for first in (0..pages).step_by(at_once as usize) {
                let runners = worker.create_runners(catalog, self.source, &[&copier.table]).await?;
                for start in (first..pages.min(first + at_once)).step_by(SPAN as usize) {
                    self.list(worker, &runners, copier, Some(start..(start + SPAN).min(pages)), "").await?;
                }
                worker.drop_runners(&runners).await?;
                worker.commit().await?;
                worker.poll().await?;
            }
        }
        worker.commit().await
    }

    /// Adds to the move set the leaving rows in `pages`, or without `pages`, those at `ctids`.
    async fn list(
        &self,
        worker: &mut MoveWorker,
        runners: &OwnerRunners,
        copier: &TableCopier,
        pages: Option<std::ops::Range<u64>>,
        ctids: &str,
    ) -> Result<()> {
        let sql = copier.list_sql(&self.leaving[&copier.group], pages);
        let entries = worker.query_texts(runners.of(&copier.table), &sql, ctids, &[]).await?;
        if !entries.is_empty() {
            let add = format!(
                "INSERT INTO pgweave.cargo SELECT {}, {}, * FROM unnest($2::pgweave.lot[]) RETURNING NULL::text",
                self.epoch, copier.id
            );
            worker.query_texts(&runners.own, &add, "", &Vec::from_iter(entries.iter().map(String::as_str))).await?;
        }
        Ok(())
    }

    /// Moves the oldest entries of the table's change log into the move set. Returns their `ctid`s and the number of
    /// writes.
    ///
    /// A parent row's new key puts its child rows in another shard range, so the child rows are logged as written too.
    pub async fn take_change_log(
        &self,
        worker: &mut MoveWorker,
        runners: &OwnerRunners,
        copier: &TableCopier,
    ) -> Result<(String, usize)> {
        let take = format!(
            "WITH taken AS (DELETE FROM pgweave.trail WHERE {0} AND position = ANY (ARRAY(\
                 SELECT position FROM pgweave.trail WHERE {0} ORDER BY position LIMIT {CHANGES_AT_ONCE})) RETURNING places) \
             SELECT ARRAY(SELECT DISTINCT unnest(places) FROM taken)::text, count(*)::text FROM taken",
            self.filter_sql(copier)
        );
        let taken = worker.query(&runners.own, &take, "", &[], 2).await?;
        let Some((ctids, count)) =
            taken.first().and_then(|row| row.text(0).zip(Some(number(row, 1)))).filter(|each| each.1 > 0)
        else {
            return Ok(Default::default());
        };
        self.list(worker, runners, copier, None, ctids).await?;
        for (child_table, sql) in &copier.child_tables {
            for ctids in worker.query_texts(runners.of(&self.copiers[*child_table].table), sql, ctids, &[]).await? {
                let add = format!(
                    "INSERT INTO pgweave.trail (epoch, freight, places) VALUES ({}, {child_table}, $1::tid[]) RETURNING ''::text",
                    self.epoch
                );
                worker.query_texts(&runners.own, &add, &ctids, &[]).await?;
            }
        }
        Ok((ctids.into(), count as usize))
    }

    pub async fn totals(&self, worker: &mut MoveWorker) -> Result<RangeTotals> {
        let sql = "SELECT freight::text, part::text, sum(rows)::text, sum(bytes)::text FROM pgweave.cargo WHERE epoch = $1::bigint AND freight >= 0 GROUP BY freight, part";
        let mut totals = RangeTotals::new();
        worker.join(self.source).await?;
        for row in worker.query(&worker.proxy_runner(self.source), sql, &self.epoch.to_string(), &[], 4).await? {
            let Some(copier) = self.copiers.get(number(&row, 0) as usize) else { continue };
            let (rows, bytes) = totals.entry((copier.group, number(&row, 1) as usize)).or_default();
            (*rows, *bytes) = (*rows + number(&row, 2), *bytes + number(&row, 3));
        }
        worker.commit().await.map(|()| totals)
    }

    /// Divides the table's rows in `ranges` into batches, and returns a query for each batch's `ctid`s. No `ctid` is in
    /// two batches.
    pub async fn batches(&self, worker: &mut MoveWorker, copier: &TableCopier, ranges: &[bool]) -> Result<Vec<String>> {
        let listed =
            format!("pgweave.cargo WHERE {} AND part = ANY ('{}')", self.filter_sql(copier), range_list(ranges));
        let sql = format!(
            "SELECT concat(min(span), ' AND ', max(span)) FROM (SELECT span, sum(sum(bytes + {ROW_WEIGHT} * rows)) OVER (ORDER BY span) AS total \
             FROM {listed} GROUP BY span) spans GROUP BY floor(total / {BATCH_BYTES}) ORDER BY min(span)"
        );
        let spans = worker.query_texts(&worker.proxy_runner(self.source), &sql, "", &[]).await?;
        Ok(spans
            .iter()
            .map(|spans| format!("SELECT ARRAY(SELECT unnest(places) FROM {listed} AND span BETWEEN {spans})::text"))
            .collect())
    }
}
