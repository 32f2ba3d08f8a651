//! Supplies the rows of the views and functions of schema `pgweave`.

use std::collections::BTreeMap;

use super::advisor::rank;
use super::check_cluster::check_cluster;
use super::clients::list_clients;
use super::cursors::list_cursors;
use super::statistics::{advised_tables, table_statistics};
use super::totals::supply_totals;
use crate::bind::StatusView;
use crate::catalog::Rule;
use crate::cluster::stats::Size;
use crate::cluster::{recovery, stats};
use crate::error::Result;
use crate::exec::{TableAccess, admit_or_restart};
use crate::index::check_indexes;
use crate::moves::show_rebalancing;
use crate::placement::ShardId;
use crate::sql::Tokens;
use crate::statement::{StatementCtx, ask_on, can_read, is_owner_or};
use crate::txn::supply_view_rows;
use crate::wire::{Arguments, Formats};

/// About how many rows of a table are sampled on each shard to estimate the sizes of its key ranges.
const SAMPLE: f64 = 20_000.0;

pub async fn fill_status_view(
    ctx: &mut StatementCtx<'_>,
    view: StatusView,
    tokens: Tokens<'_>,
    audit_turn: &tokio::sync::Mutex<()>,
) -> Result<()> {
    let cluster = ctx.txn.cluster.clone();
    match view {
        StatusView::Transactions => supply_view_rows(ctx.txn, "transactions", &recovery::in_doubt(&cluster).await),
        StatusView::Sizes => {
            let mut sizes = stats::sizes(&cluster).await;
            sizes.extend(range_sizes(ctx, &sizes).await?);
            supply_view_rows(ctx.txn, "sizes", &sizes)
        }
        StatusView::Clients => list_clients(ctx).await,
        StatusView::Channels => supply_view_rows(ctx.txn, "channels", &ctx.txn.channels.clone()),
        StatusView::PreparedStatements => supply_view_rows(ctx.txn, "prepared", &ctx.txn.listings.statements.rows()),
        StatusView::Cursors => list_cursors(ctx).await,
        StatusView::Totals(totals) => supply_totals(ctx, totals, tokens).await,
        StatusView::Plan => show_rebalancing(ctx).await,
        StatusView::Faults => {
            let indexed = ctx.names.catalog.indexes().map(|index| index.table).collect();
            admit_or_restart(ctx, TableAccess::Reads(indexed)).await?;
            check_indexes(ctx).await
        }
        StatusView::ClusterFaults => check_cluster(ctx, audit_turn).await,
        StatusView::Statements => {
            let own = (!is_owner_or(ctx, "pg_read_all_stats").await?).then(|| ctx.txn.login());
            supply_view_rows(ctx.txn, "statements", &ctx.shared.workload.rows(own.as_deref()))
        }
        StatusView::Advice => {
            let (catalog, shapes, mut advice) =
                (ctx.names.catalog.clone(), ctx.shared.workload.shapes(), BTreeMap::new());
            for table in advised_tables(ctx, tokens).await? {
                advice.insert(table.oid, rank(&catalog, &table, &table_statistics(ctx, &table).await?, &shapes));
            }
            supply_view_rows(ctx.txn, "advice", &advice)
        }
    }
}

/// Divides each table's size on a shard among its key ranges there, by sampling. Skips tables that the role cannot
/// read.
async fn range_sizes(ctx: &mut StatementCtx<'_>, shard_sizes: &[Size]) -> Result<Vec<Size>> {
    let (catalog, mut sizes) = (ctx.names.catalog.clone(), Vec::new());
    for table in Vec::from_iter(catalog.tables_and_index_tables()) {
        let Some(distribution) = table.distribution().filter(|each| matches!(each.rule, Rule::Range(_))) else {
            continue;
        };
        if distribution.group.owners.len() == distribution.shards.len() || !can_read(ctx, table).await? {
            continue;
        }
        for Size(name, shard, _, rows, bytes) in
            Vec::from_iter(shard_sizes.iter().filter(|size| stats::is_named(table, &size.0)))
        {
            let share = (100.0 * SAMPLE / (*rows).max(bytes / 100).max(1) as f64).min(100.0);
            let (range_sql, from) = (distribution.shard_range_sql(&table.key_sql("")), table.sql_name());
            let only = if table.heirs.is_empty() { "" } else { "ONLY " };
            let sql = format!(
                "SELECT {range_sql}, pg_catalog.count(*) FROM {only}{from} TABLESAMPLE SYSTEM ({share}) GROUP BY 1"
            );
            let sample = ask_on(ctx, ShardId(*shard), &sql, &[], &Arguments::default(), &Formats::Text).await?;
            let counts = BTreeMap::<usize, f64>::from_iter(
                sample.iter().filter_map(|row| row.text(0)?.parse().ok().zip(row.text(1)?.parse().ok())),
            );
            let seen = counts.values().sum::<f64>().max(1.0);
            for range in (0..distribution.group.owners.len()).filter(|&range| distribution.owner(range).0 == *shard) {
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
