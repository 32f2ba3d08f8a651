//! Maps a distribution key to its bucket or range. Knows nothing of SQL statements, the catalog or connections.
//!
//! Invariant: a key is evaluated exactly as Postgres 15 to 18 evaluate it, or not at all. `None` always means "ask a
//! shard", never "invalid": the shard gives the value, or the error that the client should see. Text is taken to be
//! UTF-8, and the shards to be little-endian.
//!
//! Any other type that Postgres can hash is a [`HashedType`]. To add a key type whose values the proxy knows:
//! - In `key_type.rs`, add a [`KeyType`] and list it in `KeyType::ALL`. Add a [`Family`] unless the type hashes like an
//!   existing one. A new family's name is stored in the map, and must equal the name of its widest type.
//! - For a new family, add a [`Key`] variant. The compiler then points to its parsing and printing in `key.rs`, and to
//!   its hash in `hash.rs` and `bucket_sql.rs`. Pin both hashes to Postgres's in `tests.rs`.
//! - Check the matches with a default arm: `integer`, `cast`, `for_equality` and `with_typmod` in `key.rs`.
//! - Outside this folder, name the type in the hint of `place_by_range` in `catalog/reconcile/declared.rs`, and under
//!   "Key types" in `docs/sql.md`. If its text depends on a setting, or it has a collation, also review each use of
//!   `Family::TimestampTz`, `Family::Text` or `KeyType::Text`.

mod bucket_sql;
mod datetime;
mod hash;
mod hashed;
mod key;
mod key_type;
mod lookup3;
mod numeric;
mod ranges;
mod shard;
#[cfg(test)]
mod tests;

pub use bucket_sql::{MAX_KEY_COLUMNS, bucket_sql, hash_sql, key_sql};
pub use datetime::TimeSettings;
pub use hash::{MAX_BUCKETS, bucket_of};
pub use hashed::HashedType;
pub use key::{Key, Keys};
pub use key_type::{Family, KeyType};
pub use numeric::Numeric;
pub use ranges::{Bound, Interval, Ranges};
pub use shard::{ShardId, ShardSet};
