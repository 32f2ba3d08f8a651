//! Reads keys out of rows, and finds their shards. Asks a shard about values that the proxy cannot parse or compare.

use bytes::Bytes;

use crate::catalog::{Distribution, GlobalIndex, Table};
use crate::error::{Result, SqlError};
use crate::placement::{Key, KeyType, Keys, ShardId, TimeSettings, key_sql};
use crate::statement::{StatementCtx, ask_any};
use crate::value::record_fields;
use crate::wire::oid::TEXT_ARRAY;
use crate::wire::{Arguments, Formats, Row, text_array};

/// Reads the results of [`key_sql`].
pub fn binary_key<'a>(values: impl Iterator<Item = Option<&'a [u8]>>, kinds: &[KeyType]) -> Result<Vec<Key<'static>>> {
    let key = |(raw, &kind): (Option<&[u8]>, &KeyType)| {
        raw.map_or(Some(Key::Null), |raw| Key::from_shard(kind, raw).map(Key::into_owned))
    };
    values.zip(kinds).map(key).collect::<Option<_>>().ok_or_else(|| SqlError::internal("a key is unreadable"))
}

/// The fields of an entry that hold the index's key.
pub fn index_key(index: &GlobalIndex) -> Vec<(usize, KeyType)> {
    let fields = 0..index.local_index.keys.len();
    fields.filter_map(|field| Some((field, index.index_table.columns[field].key_type()?))).collect()
}

/// The fields of an entry that hold its row's distribution key.
pub fn row_key(index: &GlobalIndex, table: &Table) -> Vec<(usize, KeyType)> {
    let key = table.distribution().into_iter().flat_map(|each| &each.key);
    key.filter_map(|column| Some((index.field_of(column.index)?, column.kind))).collect()
}

/// Reads the `fields` of each row, given as the text of a record.
pub async fn keys_in(ctx: &mut StatementCtx<'_>, rows: &[&str], fields: &[(usize, KeyType)]) -> Result<Keys> {
    let (time, mut unread) = (TimeSettings::default(), Vec::new());
    let mut keys = Keys::with_capacity(rows.len());
    for row in rows {
        let key =
            fields.iter().enumerate().map(|(column, &(field, kind))| match record_fields(row).nth(field).flatten() {
                None => Key::Null,
                Some(text) => Key::from_text(kind, text.clone(), &time).map_or_else(
                    || {
                        unread.push((keys.len(), column, text));
                        Key::Null
                    },
                    Key::into_owned,
                ),
            });
        let key = key.collect();
        keys.push(key);
    }
    for (column, &(_, kind)) in fields.iter().enumerate() {
        let own = Vec::from_iter(unread.iter().filter(|each| each.1 == column));
        if !own.is_empty() {
            let name = ctx.names.catalog.type_of(kind.oid()).map_or(kind.name(), |found| &found.name);
            let value = key_sql(&format!("CAST(text AS {name})"), kind);
            let sql = format!("SELECT {value} FROM pg_catalog.unnest($1) text");
            let answers = ask_about(ctx, &sql, vec![text_array(own.iter().map(|each| Some(&*each.2)))]).await?;
            for ((row, ..), answer) in own.into_iter().zip(&answers) {
                keys[*row][column] = binary_key(answer.values(), &[kind])?.remove(0);
            }
        }
    }
    Ok(keys)
}

async fn ask_about(ctx: &mut StatementCtx<'_>, sql: &str, arrays: Vec<Bytes>) -> Result<Vec<Row>> {
    let types = vec![TEXT_ARRAY; arrays.len()];
    let arguments = Arguments { formats: Formats::Binary, values: arrays.into_iter().map(Some).collect() };
    ask_any(ctx, sql, &types, &arguments, &Formats::Binary).await
}

/// The shard of each key, under a hash or range placement.
pub async fn shards_by_key(
    ctx: &mut StatementCtx<'_>,
    distribution: &Distribution,
    keys: &[Vec<Key<'static>>],
) -> Result<Vec<ShardId>> {
    let shards = match distribution.is_computable() || keys.is_empty() {
        true => keys.iter().map(|key| distribution.shard_of(key)).collect(),
        false => Box::pin(compare_with_bounds(ctx, distribution, keys)).await?,
    };
    Ok(shards.into_iter().map(|shard| shard.unwrap_or(ShardId::HOME)).collect())
}

async fn compare_with_bounds(
    ctx: &mut StatementCtx<'_>,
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
        distribution.shard_range_sql(&operands),
        inputs.join(", "),
        names.join(", ")
    );
    let range = |row: &Row| Some(i32::from_be_bytes(*row.value(0)?.first_chunk()?) as usize);
    Ok(ask_about(ctx, &sql, arrays).await?.iter().map(|row| Some(distribution.owner(range(row)?))).collect())
}
