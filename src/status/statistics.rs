//! Reads the shards' statistics of the tables that `pgweave.advise()` is asked about.

use std::sync::Arc;

use super::advisor::{ColumnStats, TableStatistics};
use crate::catalog::{Placement, Table};
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::sql::search::string_arguments;
use crate::sql::{Tokens, quote_literal};
use crate::statement::{StatementCtx, ask_on};
use crate::wire::{Arguments, Formats};

/// The limit on tables when the call's argument is not a string literal, and so may be any table.
const MOST_ADVISED: usize = 200;
/// A partitioned table has statistics of its own only after an explicit ANALYZE.
const COLUMNS: &str = "
    SELECT attname, n_distinct, greatest(most_common_freqs[1], null_frac), greatest(reltuples, 0),
        (SELECT coalesce(sum(pg_catalog.pg_total_relation_size(relid)), pg_catalog.pg_total_relation_size(c.oid)) FROM pg_catalog.pg_partition_tree(c.oid))
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace s ON s.oid = relnamespace
    JOIN pg_catalog.pg_stats ON schemaname = nspname AND tablename = relname WHERE c.oid = $1::pg_catalog.regclass";

/// The tables that the statement's calls of `advise()` name, or else all tables. Leaves out those that the role cannot
/// read.
pub async fn advised_tables(ctx: &mut StatementCtx<'_>, tokens: Tokens<'_>) -> Result<Vec<Arc<Table>>> {
    let catalog = ctx.names.catalog.clone();
    let named =
        string_arguments(tokens, "advise").map(|names| Vec::from_iter(names.iter().map(|name| quote_literal(name))));
    let among = named
        .map_or(String::new(), |names| format!("AND oid = ANY (ARRAY[{}]::pg_catalog.regclass[])", names.join(", ")));
    let sql = format!(
        "SELECT oid FROM pg_catalog.pg_class WHERE relkind IN ('r', 'p') AND pg_catalog.has_table_privilege(oid, 'SELECT') {among}"
    );
    let rows = ask_on(ctx, ShardId::HOME, &sql, &[], &Arguments::default(), &Formats::Text).await?;

    let tables = rows.iter().filter_map(|row| catalog.table(row.text(0)?.parse().ok()?));
    Ok(tables.take(MOST_ADVISED).cloned().collect())
}

/// Combines the shards' `pg_stats`. A table without statistics is analyzed first.
pub async fn table_statistics(ctx: &mut StatementCtx<'_>, table: &Table) -> Result<TableStatistics> {
    let is_split = matches!(table.placement, Placement::Distributed(_) | Placement::Undeclared);
    let shards = if is_split { ctx.names.catalog.shards() } else { ShardSet::one(ShardId::HOME) };
    let (name, mut per_shard) = (table.sql_name(), Vec::new());
    for shard in shards.iter() {
        let mut rows = ask_on(ctx, shard, COLUMNS, &[], &Arguments::text(&[&name]), &Formats::Text).await?;
        if rows.is_empty() {
            ask_on(ctx, shard, &format!("ANALYZE {name}"), &[], &Arguments::default(), &Formats::Text).await?;
            rows = ask_on(ctx, shard, COLUMNS, &[], &Arguments::text(&[&name]), &Formats::Text).await?;
        }
        per_shard.push(rows);
    }
    let number =
        |row: &crate::wire::Row, column| row.text(column).and_then(|text| text.parse::<f64>().ok()).unwrap_or(0.0);
    let total = |column| per_shard.iter().filter_map(|rows| Some(number(rows.first()?, column))).sum::<f64>();
    let mut statistics = TableStatistics { rows: total(3), bytes: total(4) as i64, ..TableStatistics::default() };
    for row in per_shard.iter().flatten() {
        let (column, rows) = (row.text(0).unwrap_or_default(), number(row, 3));
        // A negative `n_distinct` is a fraction of the rows. A mostly distinct column, like a key, seldom repeats its
        // values on other shards, so its counts are added up.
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
    statistics
        .columns
        .values_mut()
        .for_each(|column| column.largest_share = column.largest_share.max(1.0 / column.distinct.max(1.0)).min(1.0));
    Ok(statistics)
}
