//! `pgweave.check_indexes()`: compares each side table with the entries that its table's rows should have.
//!
//! Entries are sorted into slices by their hash. Shards first sum up each slice, and only those that differ are read.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::backend::ShardSql;
use crate::catalog::{GlobalIndex, Table};
use crate::error::{Result, SqlState};
use crate::exec::Executor;
use crate::exec::moves::Use;
use crate::index::STYLE_SETTINGS;
use crate::placement::{ShardId, ShardSet};
use crate::sql::quote_literal;
use crate::wire::{Arguments, Formats, Row};

const SLICES: u32 = 4096;
const READ_AT_ONCE: i64 = 200_000;
/// Of one index.
const MOST_FAULTS: usize = 10_000;

/// The index, its table, the kind of fault, the shard and the entry.
type Fault = [String; 5];

impl Executor {
    /// Leaves the faults in a setting, for the function to return.
    pub async fn check_indexes(&mut self) -> Result<()> {
        self.admit_or_restart(Use::Reads(self.scope.catalog.indexes().map(|index| index.table).collect())).await?;
        let (catalog, mut faults) = (self.scope.catalog.clone(), Vec::new());
        self.txn.open_implicit();
        self.txn.join_all(&catalog.shards()).await?;
        let saved = self.txn.settings.clone();
        STYLE_SETTINGS.into_iter().for_each(|(name, value)| self.txn.settings.set(name, Some(value), true));
        for index in Vec::from_iter(catalog.indexes().filter(|index| index.ready)) {
            let Some(table) = catalog.table(index.table) else { continue };
            let owns = format!("SELECT WHERE pg_catalog.pg_has_role({}, 'USAGE')", quote_literal(&table.owner));
            if self.ask_on(ShardId::HOME, &owns, &[], &Arguments::default(), &Formats::Text).await?.is_empty() {
                let message = format!(
                    "skipping \"{}\": only the owner of table \"{}\" can check it",
                    index.twin.name, table.name
                );
                self.out.say("WARNING", SqlState::WARNING, &message);
            } else if self.txn.sees_index(index.id) {
                self.txn.savepoint(String::new())?;
                let found = async {
                    self.lift_security(std::slice::from_ref(table)).await?;
                    self.faults_of(index, table).await
                };
                let found = found.await;
                self.txn.undo_side_job().await?;
                faults.extend(found?);
            }
        }
        self.txn.settings = saved;
        self.leave_for_view("faults", &faults)
    }

    async fn faults_of(&mut self, index: &Arc<GlobalIndex>, table: &Table) -> Result<Vec<Fault>> {
        let (catalog, side) = (self.scope.catalog.clone(), &index.side);
        // `count` is 1 for a row, -1 for an entry, and 0 for an entry on the wrong shard.
        let listed = |shard| {
            format!(
                "(SELECT *, pg_catalog.hashtextextended(entry COLLATE \"C\", 0) AS hash FROM (SELECT *, 1 FROM pgweave.entries_{}({}) \
                 UNION ALL SELECT pg_catalog.concat(s.*), -({})::int FROM {} s) found (entry, count)) listed",
                index.id,
                quote_literal(&table.sql_name()),
                catalog.belongs_sql(side, "s", shard),
                side.sql_name()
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
        for row in self.read_everywhere(&sums).await?.iter().flatten() {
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
            let rows = self
                .read_everywhere(&|shard| {
                    format!("SELECT entry, count FROM {} WHERE {slice} IN ({})", listed(shard), chosen.join(", "))
                })
                .await?;
            let shards = Vec::from_iter(catalog.shards().iter());
            for (fault, shard, entry) in compare(&rows) {
                faults.push(
                    [&index.twin.name, &table.name, fault, &catalog.map.shards[shards[shard].index()], entry]
                        .map(String::from),
                );
            }
        }
        faults.truncate(MOST_FAULTS);
        Ok(faults)
    }

    /// One query on each shard, with snapshots that show every commit whole or not at all.
    async fn read_everywhere(&mut self, sql: &(dyn Fn(ShardId) -> String + Sync)) -> Result<Vec<Vec<Row>>> {
        let shards = self.scope.catalog.shards();
        // Planning waits for locks, which must not happen under the gates.
        for shard in shards.iter() {
            self.txn.request(shard)?.run_text(&format!("{} LIMIT 0", sql(shard)), &[]);
        }
        self.txn.finish_all(&shards).await?;
        let pass = self.txn.enter_gate(&shards).await?;
        for shard in shards.iter() {
            let connection = self.txn.request(shard)?;
            let parsed = connection.parse(&ShardSql::once(sql(shard), Vec::new()), |oid| oid);
            connection.bind("", parsed, &Arguments::default(), &Formats::Text);
            connection.request_flush();
            connection.flush().await?;
        }
        self.await_binds(&mut ShardSet::clone(&shards)).await?;
        pass.map_or(Ok(()), crate::cluster::GatePass::leave)?;
        shards.iter().try_for_each(|shard| self.txn.connection(shard).map(|connection| connection.execute("", 0)))?;
        self.rows_of_each(&shards).await
    }
}

/// Each fault's kind, shard and entry. A missing entry is told with its row's shard.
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
