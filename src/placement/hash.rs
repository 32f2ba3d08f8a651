//! The hash of `PARTITION BY HASH`.
//!
//! Invariant: the result never changes, because it says where stored rows are. It equals [`super::bucket_sql()`]'s.

use super::lookup3::{PARTITION_SEED, hash_integer, lookup3};
use super::{Key, Numeric};

/// The constant of Postgres's `hash_combine64`, which is added for each column that is not NULL.
pub const COLUMN_SALT: u64 = 0x49A0_F4DD_15E5_A8E3;

pub const MAX_BUCKETS: u32 = 65536;

/// The remainder of the partition that Postgres would put these keys in, with `bucket_count` as the modulus.
pub fn bucket_of(keys: &[Key], bucket_count: u32) -> u32 {
    let row = keys.iter().filter_map(hash_key).fold(0u64, |row, column| {
        row ^ column.wrapping_add(COLUMN_SALT).wrapping_add(row << 54).wrapping_add(row >> 7)
    });
    (row % u64::from(bucket_count.max(1))) as u32
}

fn hash_key(key: &Key) -> Option<u64> {
    Some(match key {
        Key::Null => return None,
        Key::Integer(value) | Key::Timestamp(value) | Key::TimestampTz(value) => hash_integer(*value),
        Key::Date(days) => hash_integer((*days).into()),
        Key::Text(text) => lookup3(text.as_bytes()),
        Key::Uuid(uuid) => lookup3(uuid.as_bytes()),
        Key::Numeric(value) => hash_numeric(value),
        Key::Hash(_, hash) => *hash,
    })
}

/// As in Postgres's `hash_numeric`, the sign is ignored.
fn hash_numeric(value: &Numeric) -> u64 {
    match value.base_10000() {
        None => PARTITION_SEED,
        Some((digits, _)) if digits.is_empty() => PARTITION_SEED - 1,
        Some((digits, weight)) => {
            let bytes: Vec<u8> = digits.into_iter().flat_map(u16::to_le_bytes).collect();
            lookup3(&bytes) ^ weight as u64
        }
    }
}
