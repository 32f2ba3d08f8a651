//! Reads a global index's entries by key, to learn where rows are. The client never sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::place::{Purpose, binary_key, row_key};
use crate::backend::ShardSql;
use crate::catalog::GlobalIndex;
use crate::cluster::Reading;
use crate::error::Result;
use crate::exec::Executor;
use crate::index::lookup_sql;
use crate::placement::{Key, KeyType, ShardId, ShardSet};
use crate::plan::{Finder, Keys};
use crate::sql::array_text;
use crate::sql::command::Isolation;
use crate::txn::Block;
use crate::wire::{Arguments, Formats};

/// With this many matches, the statement goes to every shard.
const MOST_MATCHES: usize = 20_000;

impl Executor {
    /// `None` if any shard may have such rows.
    pub async fn shards_with(&mut self, finder: &Finder, keys: &Keys) -> Result<Option<ShardSet>> {
        let (catalog, index) = (self.scope.catalog.clone(), &finder.index);
        let Some((table, distribution)) =
            catalog.table(index.table).and_then(|table| Some((table, table.distribution()?)))
        else {
            return Ok(None);
        };
        // A row that was written with its foreign keys off need not be beside the row that it refers to.
        if finder.is_indirect && catalog.map.is_dangling(index.id) {
            return Ok(None);
        }
        let (mut found, _) =
            self.read_entries(index, keys, &row_key(index, table), Some(MOST_MATCHES), Purpose::Read).await?;
        // Under a deferred key, this transaction's rows may refer to one that is not there.
        let may_dangle = finder.is_indirect && found.len() < keys.len() && !self.txn.writers().is_empty();
        if found.len() >= MOST_MATCHES || may_dangle {
            return Ok(None);
        }
        found.sort();
        found.dedup();
        Ok(self.locate(distribution, &found, Purpose::Read).await?.into_iter().collect())
    }

    /// Runs in the transaction only if that can make a difference. Call `shed` afterwards.
    pub(super) async fn reach(&mut self, shard: ShardId) -> Result<()> {
        let has_snapshot = self.txn.block != Block::None && self.txn.isolation() == Isolation::RepeatableRead;
        match has_snapshot || self.txn.joined().contains(shard) {
            true => self.txn.join_for_index(shard).await,
            false => self.txn.borrow(shard).await,
        }
    }

    /// Some fields of the entries that start with these keys, and perhaps of others. Also gives the shards read.
    pub(super) async fn read_entries(
        &mut self,
        index: &Arc<GlobalIndex>,
        keys: &[Vec<Key<'static>>],
        outputs: &[(usize, KeyType)],
        most: Option<usize>,
        purpose: Purpose,
    ) -> Result<(Keys, ShardSet)> {
        let (fields, kinds): (Vec<usize>, Vec<KeyType>) = outputs.iter().copied().unzip();
        let since = self.txn.meter_clock();
        let (by_shard, mut asked) = (self.sort_by_shard(index, keys).await?, Vec::new());
        for (&shard, keys) in &by_shard {
            let column = |at: usize| match &keys[..] {
                [only] => only[at].to_text().unwrap_or_default(),
                _ => array_text(BTreeSet::from_iter(keys.iter().filter_map(|key| key[at].to_text()))),
            };
            let given = Vec::from_iter((0..keys[0].len()).map(column));
            let shape = (index.id, given.len(), keys.len() > 1, most);
            let text = || lookup_sql(index, shape.1, shape.2, &fields, most.unwrap_or(i32::MAX as usize));
            let sql = self
                .scope
                .lookups
                .lock()
                .entry(shape)
                .or_insert_with(|| Arc::new(ShardSql::new(text(), Vec::new())))
                .clone();
            let arguments = Arguments::default().with_texts(given.iter().cloned());
            self.reach(shard).await?;
            if self.scope.readable.contains(&index.id) {
                let connection = self.txn.request(shard)?;
                connection.run_for(&sql, &arguments, &Formats::Binary);
            } else {
                self.queue_read(shard, &sql.text, &given, &Vec::from_iter(kinds.iter().map(|kind| kind.name())))?;
            }
            asked.push((shard, sql, arguments));
        }
        let (shards, mut entries) = (ShardSet::from_iter(by_shard.into_keys()), Keys::new());
        for ((shard, sql, arguments), rows) in asked.into_iter().zip(self.rows_of_each(&shards).await?) {
            rows.iter().try_for_each(|row| binary_key(row.values(), &kinds).map(|key| entries.push(key)))?;
            if purpose == Purpose::Read && !self.txn.has_snapshots() {
                self.txn.readings.push(Reading {
                    shard,
                    sql,
                    arguments,
                    rows: rows.iter().map(|row| row.0.body().into()).collect(),
                });
            }
        }
        self.txn.meter_index(index.id, false, shards.len(), entries.len(), since);
        self.txn.shed();
        Ok((entries, shards))
    }

    /// The start of a key that is placed by range may be in several.
    async fn sort_by_shard<'k>(
        &mut self,
        index: &GlobalIndex,
        keys: &'k [Vec<Key<'static>>],
    ) -> Result<BTreeMap<ShardId, Vec<&'k [Key<'static>]>>> {
        let (distribution, mut sorted) = (index.distribution(), BTreeMap::<_, Vec<_>>::new());
        let width = distribution.key.len();
        if keys.iter().all(|key| key.len() >= width) {
            let placing = Keys::from_iter(keys.iter().map(|key| key[..width].to_vec()));
            let shards = self.place(distribution, &placing).await?;
            keys.iter().zip(shards).for_each(|(key, shard)| sorted.entry(shard).or_default().push(&key[..]));
        } else {
            keys.iter().for_each(|key| {
                distribution.shards_from(key).iter().for_each(|shard| sorted.entry(shard).or_default().push(&key[..]))
            });
        }
        Ok(sorted)
    }
}
