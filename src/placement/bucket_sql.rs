//! [`super::bucket_of`] as an SQL expression, for a shard to evaluate.
//!
//! Invariant: the expression is never NULL, and means the same under any `search_path` and role.

use super::hash::COLUMN_SALT;
use super::lookup3::PARTITION_SEED;
use super::{Family, KeyType};

/// Limited because each column repeats the expression of the columns before it three times: a trigger's condition
/// cannot use a subquery to share it.
pub const MAX_KEY_COLUMNS: usize = 5;
const WORD: u128 = 1 << 64;

/// An `int4` expression for the bucket of the SQL operands in `keys`. An operand may be evaluated more than once.
pub fn bucket_sql(keys: &[(String, Family)], bucket_count: u32) -> String {
    let hashes: Vec<String> = keys.iter().map(|(operand, family)| hash_sql(operand, *family)).collect();
    let count = bucket_count.max(1);
    let bucket = match hashes.as_slice() {
        [only] => salted_remainder(only, count),
        _ => format!("pg_catalog.numeric_mod({}, {count})", wrapped_sum(&[row_hash(&hashes)], 0)),
    };
    format!("COALESCE(pg_catalog.int4({bucket}), 0)")
}

/// SQL for `(hash + COLUMN_SALT) % count` in unsigned 64-bit arithmetic. It stays within `int8`, which is much cheaper
/// than numeric.
fn salted_remainder(hash: &str, count: u32) -> String {
    let (offset, wrap) = (u64::from(count) + COLUMN_SALT % u64::from(count), WORD % u128::from(count));
    let added = format!(
        "CASE WHEN pg_catalog.int8lt({hash}, -{COLUMN_SALT}) THEN {} ELSE {offset} END",
        u128::from(offset) + wrap
    );
    format!("pg_catalog.int8mod(pg_catalog.int8pl(pg_catalog.int8mod({hash}, {count}), {added}), {count})")
}

/// An `int8` expression for the hash of one operand. It is NULL for a NULL operand.
pub fn hash_sql(operand: &str, family: Family) -> String {
    let call = |function, argument: String| format!("pg_catalog.{function}({argument}, {PARTITION_SEED})");
    let cast = |to| format!("({operand})::pg_catalog.{to}");
    match family {
        Family::Integer => call("hashint8extended", cast("int8")),
        Family::Text => call("hashtextextended", format!("{} COLLATE pg_catalog.\"C\"", cast("text"))),
        Family::Hashed(kind) => kind.hash_sql(operand),
        Family::Uuid => call("uuid_hash_extended", cast("uuid")),
        Family::Numeric => call("hash_numeric_extended", cast("numeric")),
        Family::Timestamp => call("timestamp_hash_extended", cast("timestamp")),
        // Before Postgres 18 these types have no hash function that SQL can call. A row of one field hashes as that
        // field.
        Family::Date | Family::TimestampTz => {
            let value = cast(family.name());
            format!("CASE WHEN {value} IS NOT NULL THEN {} END", call("hash_record_extended", format!("ROW({value})")))
        }
    }
}

/// What a shard must return for the proxy to know the operand as a key: its value, or the hash of a hashed type.
pub fn key_sql(operand: &str, kind: KeyType) -> String {
    if kind.is_hashed() { hash_sql(operand, kind.family()) } else { operand.into() }
}

fn row_hash(hashes: &[String]) -> String {
    let row = hashes.iter().fold(None, |row: Option<String>, column| Some(combine(row.as_deref(), column)));
    row.unwrap_or_else(|| "0".into())
}

/// SQL for the row's hash after one more column, as an `int8`.
fn combine(row: Option<&str>, column: &str) -> String {
    let mut terms = vec![column.to_owned()];
    if let Some(row) = row {
        terms.push(format!("pg_catalog.int8shl({row}, 54)"));
        terms.push(format!("pg_catalog.int8and(pg_catalog.int8shr({row}, 7), {})", u64::MAX >> 7));
    }
    let half = WORD / 2;
    let biased = wrapped_sum(&terms, u128::from(COLUMN_SALT) + half);
    let change = format!("COALESCE(pg_catalog.int8(pg_catalog.numeric_sub({biased}, {half})), 0)");
    row.map_or(change.clone(), |row| format!("pg_catalog.int8xor({row}, {change})"))
}

/// SQL for the sum of a constant and up to four `int8` terms, modulo 2^64. The result is a numeric, as `int8` does not
/// wrap.
fn wrapped_sum(terms: &[String], constant: u128) -> String {
    let sum = terms.iter().fold((constant + 2 * WORD).to_string(), |sum, term| {
        format!("pg_catalog.numeric_add({sum}, pg_catalog.numeric({term}))")
    });
    format!("pg_catalog.numeric_mod({sum}, {WORD})")
}
