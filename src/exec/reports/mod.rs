//! What only the proxy knows, for the views and functions of schema `pgweave`. Each reads it from a local setting.

mod audit;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::{Executor, Subject};
use crate::advisor::{ColumnStats, Statistics, rank};
use crate::catalog::{Placement, Rule, Table};
use crate::cluster::census::{self, Size};
use crate::cluster::recovery;
use crate::error::{Result, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::plan::Report;
use crate::sql::quote_literal;
use crate::sql::tree::Span;
use crate::wire::{Arguments, Formats};

/// About how many rows of a shard are looked at to share them among its ranges.
const SAMPLE: f64 = 20_000.0;
/// When the call does not name its table plainly.
const MOST_ADVISED: usize = 200;

/// A partitioned table's own statistics are there only after an explicit ANALYZE.
const COLUMNS: &str = "
    SELECT attname, n_distinct, greatest(most_common_freqs[1], null_frac), greatest(reltuples, 0),
        (SELECT coalesce(sum(pg_catalog.pg_total_relation_size(relid)), pg_catalog.pg_total_relation_size(c.oid)) FROM pg_catalog.pg_partition_tree(c.oid))
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace s ON s.oid = relnamespace
    JOIN pg_catalog.pg_stats ON schemaname = nspname AND tablename = relname WHERE c.oid = $1::pg_catalog.regclass";

impl Executor {
    pub(super) async fn prepare_report(&mut self, report: Report, subject: Subject<'_>) -> Result<()> {
        let cluster = self.txn.cluster.clone();
        match report {
            Report::Transactions => self.leave_for_view("transactions", &recovery::in_doubt(&cluster).await),
            Report::Sizes => {
                let mut sizes = census::sizes(&cluster).await;
                sizes.extend(self.range_sizes(&sizes).await?);
                self.leave_for_view("sizes", &sizes)
            }
            Report::Clients => self.list_clients().await,
            Report::Channels => self.leave_for_view("channels", &self.txn.channels.clone()),
            Report::Plan => self.show_rebalancing().await,
            Report::Faults => self.check_indexes().await,
            Report::ClusterFaults => self.check_cluster().await,
            Report::Statements => {
                let own = (!self.is_owner_or("pg_read_all_stats").await?).then(|| self.login());
                self.leave_for_view("statements", &self.service.workload.rows(own.as_deref()))
            }
            Report::Advice => {
                let (catalog, shapes, mut advice) =
                    (self.scope.catalog.clone(), self.service.workload.shapes(), BTreeMap::new());
                for table in self.advised_tables(subject).await? {
                    advice.insert(table.oid, rank(&catalog, &table, &self.statistics(&table).await?, &shapes));
                }
                self.leave_for_view("advice", &advice)
            }
        }
    }

    pub(super) fn leave_for_view(&mut self, name: &str, rows: &impl Serialize) -> Result<()> {
        self.txn.settings.set(
            &format!("pgweave.{name}"),
            Some(&serde_json::to_string(rows).map_err(SqlError::internal)?),
            true,
        );
        Ok(())
    }

    pub(super) fn login(&self) -> String {
        self.txn.cluster.login_of(self.txn.activity.role)
    }

    /// Whether the client has the rights of the database's owner, or of this role.
    pub(super) async fn is_owner_or(&mut self, role: &str) -> Result<bool> {
        let sql = "SELECT FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database() \
                   AND (pg_catalog.pg_has_role(datdba, 'USAGE') OR pg_catalog.pg_has_role($1::pg_catalog.name, 'USAGE'))";
        Ok(!self.ask(sql, &[], &Arguments::text(&[role]), &Formats::Text).await?.is_empty())
    }

    /// Shares a table's size on a shard among its ranges there, by a sample, if the role can take one.
    async fn range_sizes(&mut self, wholes: &[Size]) -> Result<Vec<Size>> {
        let (catalog, mut sizes) = (self.scope.catalog.clone(), Vec::new());
        for table in Vec::from_iter(catalog.tables_and_sides()) {
            let Some(distribution) = table.distribution().filter(|each| matches!(each.rule, Rule::Range(_))) else {
                continue;
            };
            if distribution.group.owners.len() == distribution.shards.len() || !self.can_read(table).await? {
                continue;
            }
            for Size(name, shard, _, rows, bytes) in
                Vec::from_iter(wholes.iter().filter(|size| census::is_named(table, &size.0)))
            {
                let share = (100.0 * SAMPLE / (*rows).max(bytes / 100).max(1) as f64).min(100.0);
                let (part, from) = (distribution.part_sql(&table.key_sql("")), table.sql_name());
                let sql =
                    format!("SELECT {part}, pg_catalog.count(*) FROM {from} TABLESAMPLE SYSTEM ({share}) GROUP BY 1");
                let sample = self.ask_on(ShardId(*shard), &sql, &[], &Arguments::default(), &Formats::Text).await?;
                let counts = BTreeMap::<usize, f64>::from_iter(
                    sample.iter().filter_map(|row| row.text(0)?.parse().ok().zip(row.text(1)?.parse().ok())),
                );
                let seen = counts.values().sum::<f64>().max(1.0);
                for range in (0..distribution.group.owners.len()).filter(|&range| distribution.owner(range).0 == *shard)
                {
                    let count = counts.get(&range).copied().unwrap_or_default();
                    sizes.push(Size(
                        name.clone(),
                        *shard,
                        Some(range),
                        (count * 100.0 / share) as i64,
                        (*bytes as f64 * count / seen) as i64,
                    ));
                }
            }
        }
        Ok(sizes)
    }

    /// Those that the statement's calls name, or else all, as far as the role can read them.
    async fn advised_tables(&mut self, subject: Subject<'_>) -> Result<Vec<Arc<Table>>> {
        let (tokens, catalog) = (subject.tokens(), self.scope.catalog.clone());
        let calls = (0..tokens.list.len()).filter(|&at| tokens.is(at, "advise"));
        let calls = calls.filter_map(|at| Some(Span::new(at + 2, tokens.close(at + 1)?)));
        let named: Option<Vec<String>> =
            calls.map(|span| Some(quote_literal(&tokens.string(span.start).filter(|_| span.len() == 1)?))).collect();
        let among = named.map_or(String::new(), |names| {
            format!("AND oid = ANY (ARRAY[{}]::pg_catalog.regclass[])", names.join(", "))
        });
        let sql = format!(
            "SELECT oid FROM pg_catalog.pg_class WHERE relkind IN ('r', 'p') AND pg_catalog.has_table_privilege(oid, 'SELECT') {among}"
        );
        let rows = self.ask_on(ShardId::HOME, &sql, &[], &Arguments::default(), &Formats::Text).await?;

        let tables = rows.iter().filter_map(|row| catalog.table(row.text(0)?.parse().ok()?));
        Ok(tables.take(MOST_ADVISED).cloned().collect())
    }

    /// A table that has none yet is analyzed first.
    async fn statistics(&mut self, table: &Table) -> Result<Statistics> {
        let is_split = matches!(table.placement, Placement::Distributed(_) | Placement::Undeclared);
        let shards = if is_split { self.scope.catalog.shards() } else { ShardSet::one(ShardId::HOME) };
        let (name, mut parts) = (table.sql_name(), Vec::new());
        for shard in shards.iter() {
            let mut rows = self.ask_on(shard, COLUMNS, &[], &Arguments::text(&[&name]), &Formats::Text).await?;
            if rows.is_empty() {
                self.ask_on(shard, &format!("ANALYZE {name}"), &[], &Arguments::default(), &Formats::Text).await?;
                rows = self.ask_on(shard, COLUMNS, &[], &Arguments::text(&[&name]), &Formats::Text).await?;
            }
            parts.push(rows);
        }
        let number =
            |row: &crate::wire::Row, column| row.text(column).and_then(|text| text.parse::<f64>().ok()).unwrap_or(0.0);
        let total = |column| parts.iter().filter_map(|rows| Some(number(rows.first()?, column))).sum::<f64>();
        let mut statistics = Statistics { rows: total(3), bytes: total(4) as i64, ..Statistics::default() };
        for row in parts.iter().flatten() {
            let (column, rows) = (row.text(0).unwrap_or_default(), number(row, 3));
            // A negative count is a share of the rows. Such values, like keys, seldom recur on other shards.
            let (count, common) = (number(row, 1), number(row, 2) * rows / statistics.rows.max(1.0));
            let (distinct, is_apart) = (
                if count < 0.0 { -count * rows } else { count },
                count < -0.5 || table.key_columns().map(|key| &*key.name).eq([column]),
            );
            let known: &mut ColumnStats = statistics.columns.entry(column.into()).or_default();
            (known.distinct, known.largest_share) = match is_apart {
                true => (known.distinct + distinct, known.largest_share.max(common)),
                false => (known.distinct.max(distinct), known.largest_share + common),
            };
        }
        statistics.columns.values_mut().for_each(|column| {
            column.largest_share = column.largest_share.max(1.0 / column.distinct.max(1.0)).min(1.0)
        });
        Ok(statistics)
    }
}
