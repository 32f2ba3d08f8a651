//! `pgweave.check_indexes()`: compares each index table with the entries that its table's rows should have.
//!
//! Entries are divided into slices by their hash. The shards first return a checksum for each slice, and only slices
//! that differ are read.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::script::TEXT_FORMAT_SETTINGS;
use crate::catalog::{GlobalIndex, Table};
use crate::error::{Result, SqlState};
use crate::placement::ShardId;
use crate::sql::{ShardSql, quote_literal};
use crate::statement::{StatementCtx, ask_on, lift_security};
use crate::txn::{rows_of_each, supply_view_rows};
use crate::wire::{Arguments, Formats, Row};

const SLICES: u32 = 4096;
const READ_AT_ONCE: i64 = 200_000;
/// The most faults that are reported for one index.
const MOST_FAULTS: usize = 10_000;

/// The index, its table, the kind of fault, the shard and the entry.
type IndexFault = [String; 5];

/// Leaves the faults in a setting, for the SQL function to return.
pub async fn check_indexes(ctx: &mut StatementCtx<'_>) -> Result<()> {
    let (catalog, mut faults) = (ctx.names.catalog.clone(), Vec::new());
    ctx.txn.open_implicit();
    ctx.txn.join_all(&catalog.shards()).await?;
    let saved = ctx.txn.settings.clone();
    TEXT_FORMAT_SETTINGS.into_iter().for_each(|(name, value)| ctx.txn.settings.set(name, Some(value), true));
    for index in Vec::from_iter(catalog.indexes().filter(|index| index.ready)) {
        let Some(table) = catalog.table(index.table) else { continue };
        let owns = format!("SELECT WHERE pg_catalog.pg_has_role({}, 'USAGE')", quote_literal(&table.owner));
        if ask_on(ctx, ShardId::HOME, &owns, &[], &Arguments::default(), &Formats::Text).await?.is_empty() {
            let message = format!(
                "skipping \"{}\": only the owner of table \"{}\" can check it",
                index.local_index.name, table.name
            );
            ctx.out.put_notice("WARNING", SqlState::WARNING, &message);
        } else if ctx.txn.sees_index(index.id) {
            ctx.txn.savepoint(String::new())?;
            let found = async {
                lift_security(ctx, std::slice::from_ref(table)).await?;
                faults_of(ctx, index, table).await
            };
            let found = found.await;
            ctx.txn.undo_internal_savepoint().await?;
            faults.extend(found?);
        }
    }
    ctx.txn.settings = saved;
    supply_view_rows(ctx.txn, "faults", &faults)
}

async fn faults_of(ctx: &mut StatementCtx<'_>, index: &Arc<GlobalIndex>, table: &Table) -> Result<Vec<IndexFault>> {
    let (catalog, index_table) = (ctx.names.catalog.clone(), &index.index_table);
    // `count` is 1 for a table's row, -1 for an index entry, and 0 for an entry on the wrong shard.
    let listed = |shard| {
        format!(
            "(SELECT *, pg_catalog.hashtextextended(entry COLLATE \"C\", 0) AS hash FROM (SELECT *, 1 FROM pgweave.entries_{}({}) \
             UNION ALL SELECT pg_catalog.concat(s.*), -({})::int FROM {} s) found (entry, count)) listed",
            index.id,
            quote_literal(&table.sql_name()),
            catalog.belongs_sql(index_table, "s", shard),
            index_table.sql_name()
        )
    };
    let slice = format!("hash & {}", SLICES - 1);
    let sums = |shard| {
        format!(
            "SELECT {slice}, count(*), sum(count), sum(count * hash::numeric), count(*) FILTER (WHERE count = 0) FROM {} GROUP BY 1",
            listed(shard)
        )
    };
    let mut slices = BTreeMap::<i128, [i128; 4]>::new();
    for row in read_everywhere(ctx, &sums).await?.iter().flatten() {
        let number = |column| row.text(column).and_then(|text| text.parse::<i128>().ok()).unwrap_or(0);
        slices.entry(number(0)).or_default().iter_mut().zip(1..).for_each(|(sum, column)| *sum += number(column));
    }
    slices.retain(|_, sums| sums[1..] != [0; 3]);
    let mut faults = Vec::new();
    while !slices.is_empty() && faults.len() < MOST_FAULTS {
        let (mut chosen, mut size) = (Vec::new(), 0);
        while size < READ_AT_ONCE.into()
            && let Some((slice, sums)) = slices.pop_first()
        {
            chosen.push(slice.to_string());
            size += sums[0];
        }
        let rows = read_everywhere(ctx, &|shard| {
            format!("SELECT entry, count FROM {} WHERE {slice} IN ({})", listed(shard), chosen.join(", "))
        })
        .await?;
        let shards = Vec::from_iter(catalog.shards().iter());
        for (fault, shard, entry) in compare(&rows) {
            faults.push(
                [&index.local_index.name, &table.name, fault, &catalog.map.shards[shards[shard].index()], entry]
                    .map(String::from),
            );
        }
    }
    faults.truncate(MOST_FAULTS);
    Ok(faults)
}

/// Runs one query on each shard, with snapshots that show each transaction on all shards or on none.
async fn read_everywhere(
    ctx: &mut StatementCtx<'_>,
    sql: &(dyn Fn(ShardId) -> String + Sync),
) -> Result<Vec<Vec<Row>>> {
    let shards = ctx.names.catalog.shards();
    // Take the table locks first, with LIMIT 0. Waiting for a lock while holding the gate would block commits.
    for shard in shards.iter() {
        ctx.txn.request(shard)?.run_text(&format!("{} LIMIT 0", sql(shard)), &[]);
    }
    ctx.txn.finish_all(&shards).await?;
    let pass = ctx.txn.enter_gate(&shards).await?;
    for shard in shards.iter() {
        let connection = ctx.txn.request(shard)?;
        let parsed = connection.parse(&ShardSql::once(sql(shard), Vec::new()), |oid| oid);
        connection.bind("", parsed, &Arguments::default(), &Formats::Text);
        connection.request_flush();
        connection.flush().await?;
    }
    ctx.txn.await_binds(shards.clone()).await?;
    pass.map_or(Ok(()), crate::cluster::GatePass::leave)?;
    shards.iter().try_for_each(|shard| ctx.txn.connection(shard).map(|connection| connection.execute("", 0)))?;
    rows_of_each(ctx.txn, &shards).await
}

/// Returns each fault's kind, shard and entry. A missing entry is reported with the shard of its row.
fn compare(shards: &[Vec<Row>]) -> Vec<(&'static str, usize, &str)> {
    let (mut found, mut faults) = (BTreeMap::<&str, [Vec<usize>; 2]>::new(), Vec::new());
    for (shard, row) in shards.iter().enumerate().flat_map(|(shard, rows)| rows.iter().map(move |row| (shard, row))) {
        match (row.text(0).unwrap_or_default(), row.text(1)) {
            (entry, Some("0")) => faults.push(("stale", shard, entry)),
            (entry, count) => found.entry(entry).or_default()[usize::from(count != Some("1"))].push(shard),
        }
    }
    for (entry, [rows, stored]) in found {
        faults.extend(rows.iter().skip(stored.len()).map(|&shard| ("missing", shard, entry)));
        faults.extend(
            stored
                .iter()
                .skip(rows.len())
                .map(|&shard| (if rows.is_empty() { "stale" } else { "doubled" }, shard, entry)),
        );
    }
    faults
}
