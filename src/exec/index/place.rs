//! The shards of many keys at once, where the proxy cannot tell them by itself.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::text_array;
use crate::catalog::{Distribution, GlobalIndex, Rule, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::Executor;
use crate::placement::{Key, KeyType, ShardId, TimeSettings};
use crate::plan::Keys;
use crate::value::record_fields;
use crate::wire::oid::TEXT_ARRAY;
use crate::wire::{Arguments, Formats, Row};

/// Of one transaction.
const MOST_AWAITED: usize = 1_000_000;

/// Why a key's shard is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The statement's gates will confirm it.
    Read,
    Store,
}

pub fn binary_key<'a>(values: impl Iterator<Item = Option<&'a [u8]>>, kinds: &[KeyType]) -> Result<Vec<Key<'static>>> {
    let key = |(raw, &kind): (Option<&[u8]>, &KeyType)| {
        raw.map_or(Some(Key::Null), |raw| Key::from_binary(kind, raw).map(Key::into_owned))
    };
    values.zip(kinds).map(key).collect::<Option<_>>().ok_or_else(|| SqlError::internal("a key is unreadable"))
}

/// The fields of an entry that hold its row's distribution key.
pub(super) fn row_key(index: &GlobalIndex, table: &Table) -> Vec<(usize, KeyType)> {
    let key = table.distribution().into_iter().flat_map(|each| &each.key);
    key.filter_map(|column| Some((index.field_of(column.index)?, column.kind))).collect()
}

impl Executor {
    /// These fields of rows in their text form.
    pub async fn keys_in(&mut self, rows: &[&str], fields: &[(usize, KeyType)]) -> Result<Keys> {
        let (time, mut unread) = (TimeSettings::default(), Vec::new());
        let mut keys = Keys::with_capacity(rows.len());
        for row in rows {
            let key = fields.iter().enumerate().map(|(column, &(field, kind))| {
                match record_fields(row).nth(field).flatten() {
                    None => Key::Null,
                    Some(text) => Key::from_text(kind, text.clone(), &time).map_or_else(
                        || {
                            unread.push((keys.len(), column, text));
                            Key::Null
                        },
                        Key::into_owned,
                    ),
                }
            });
            let key = key.collect();
            keys.push(key);
        }
        for (column, &(_, kind)) in fields.iter().enumerate() {
            let own = Vec::from_iter(unread.iter().filter(|each| each.1 == column));
            if !own.is_empty() {
                let sql = format!("SELECT text::pg_catalog.{} FROM pg_catalog.unnest($1) text", kind.name());
                let answers = self.ask_about(&sql, vec![text_array(own.iter().map(|each| Some(&*each.2)))]).await?;
                for ((row, ..), answer) in own.into_iter().zip(&answers) {
                    keys[*row][column] = binary_key(answer.values(), &[kind])?.remove(0);
                }
            }
        }
        Ok(keys)
    }

    async fn ask_about(&mut self, sql: &str, arrays: Vec<Bytes>) -> Result<Vec<Row>> {
        let types = vec![TEXT_ARRAY; arrays.len()];
        let arguments = Arguments { formats: Formats::Binary, values: arrays.into_iter().map(Some).collect() };
        self.ask(sql, &types, &arguments, &Formats::Binary).await
    }

    /// Where rows with these keys are to be stored. A follower that has no parent goes to the home shard, which
    /// rejects it, or under a deferred foreign key keeps it until the parent comes.
    pub async fn place(&mut self, distribution: &Distribution, keys: &[Vec<Key<'static>>]) -> Result<Vec<ShardId>> {
        let shards = self.locate(distribution, keys, Purpose::Store).await?;
        Ok(shards.into_iter().map(|shard| shard.unwrap_or(ShardId::HOME)).collect())
    }

    /// `None` for a follower whose parent is not there.
    pub async fn locate(
        &mut self,
        distribution: &Distribution,
        keys: &[Vec<Key<'static>>],
        purpose: Purpose,
    ) -> Result<Vec<Option<ShardId>>> {
        match &distribution.rule {
            _ if distribution.is_computable() || keys.is_empty() => {
                Ok(keys.iter().map(|key| distribution.shard_of(key)).collect())
            }
            Rule::Follow { parent, references } => {
                Box::pin(self.locate_parents(*parent, references, keys, purpose)).await
            }
            _ => Box::pin(self.compare_with_bounds(distribution, keys)).await,
        }
    }

    async fn compare_with_bounds(
        &mut self,
        distribution: &Distribution,
        keys: &[Vec<Key<'static>>],
    ) -> Result<Vec<Option<ShardId>>> {
        let (mut arrays, mut inputs, mut names, mut operands) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (at, column) in distribution.key.iter().enumerate() {
            let texts = Vec::from_iter(keys.iter().map(|key| key[at].to_text()));
            arrays.push(text_array(texts.iter().map(Option::as_deref)));
            inputs.push(format!("pg_catalog.unnest(${})", at + 1));
            names.push(format!("k{at}"));
            operands.push(format!("k{at}::pg_catalog.{}", column.kind.family().widest().name()));
        }
        let sql = format!(
            "SELECT {} FROM ROWS FROM ({}) given ({})",
            distribution.part_sql(&operands),
            inputs.join(", "),
            names.join(", ")
        );
        let range = |row: &Row| Some(i32::from_be_bytes(*row.value(0)?.first_chunk()?) as usize);
        Ok(self.ask_about(&sql, arrays).await?.iter().map(|row| Some(distribution.owner(range(row)?))).collect())
    }

    async fn locate_parents(
        &mut self,
        parent: u32,
        references: &[String],
        keys: &[Vec<Key<'static>>],
        purpose: Purpose,
    ) -> Result<Vec<Option<ShardId>>> {
        let catalog = self.scope.catalog.clone();
        let found = catalog
            .table(parent)
            .and_then(|table| Some((table, table.distribution()?, catalog.index_on(table, references)?)));
        let (table, distribution, index) =
            found.ok_or_else(|| SqlError::internal("a follower's parent has no index"))?;
        let order = Vec::from_iter(
            index
                .twin
                .keys
                .iter()
                .filter_map(|key| references.iter().position(|name| Some(name) == key.column.as_ref())),
        );
        let indexed = |key: &Vec<Key<'static>>| Vec::from_iter(order.iter().map(|&at| key[at].clone()));
        let mut shards =
            BTreeMap::from_iter(keys.iter().filter(|key| !key.contains(&Key::Null)).map(|key| (indexed(key), None)));
        let own = (0..order.len()).filter_map(|field| Some((field, index.side.columns[field].key_type()?)));
        let outputs = Vec::from_iter(own.chain(row_key(index, table)));
        for is_last in [purpose == Purpose::Read, true] {
            let sought =
                Keys::from_iter(shards.iter().filter(|(_, shard)| Option::is_none(shard)).map(|(key, _)| key.clone()));
            let (mut entries, asked) = self.read_entries(index, &sought, &outputs, None, purpose).await?;
            let theirs = Keys::from_iter(entries.iter_mut().map(|entry| entry.split_off(order.len())));
            for (key, shard) in entries.iter().zip(self.locate(distribution, &theirs, purpose).await?) {
                shards.get_mut(key).into_iter().for_each(|known| *known = shard);
            }
            if is_last || shards.values().all(Option::is_some) {
                break;
            }
            if self.may_orphan(index) {
                Box::pin(self.expect_orphans(table, index)).await?;
            } else if self.txn.has_snapshots() {
                break;
            }
            // The parent may be there already, while its entry is still being committed.
            self.txn.await_commits(&asked).await?;
        }
        if purpose == Purpose::Store && catalog.has_deferrable && !self.may_orphan(index) {
            let missing = shards.iter().filter(|(_, shard)| shard.is_none());
            self.txn
                .progress
                .awaited
                .extend(missing.map(|(key, _)| (index.id, key.iter().filter_map(Key::to_text).collect())));
            if self.txn.progress.awaited.len() > MOST_AWAITED {
                let message =
                    format!("a transaction can refer to {MOST_AWAITED} rows that are not there yet, at the most");
                return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Store the parents first."));
            }
        }
        Ok(keys.iter().map(|key| shards.get(&indexed(key)).copied().unwrap_or(Some(ShardId::HOME))).collect())
    }
}
