//! From a distribution key to its bucket or range. Knows nothing of SQL statements, the catalog or connections.
//!
//! Invariant: a key is evaluated exactly as Postgres 15 to 18 evaluate it, or not at all. `None` always means
//! "ask a shard", never "invalid": the shard gives the value, or the error that the client should see.
//! Text is taken to be UTF-8, and the shards to be little-endian.

mod bucket_sql;
mod datetime;
mod hash;
mod key;
mod key_type;
mod numeric;
mod ranges;
mod shard;
#[cfg(test)]
mod tests;

pub use bucket_sql::{MOST_KEY_COLUMNS, bucket_sql, hash_sql};
pub use datetime::TimeSettings;
pub use hash::{MOST_BUCKETS, bucket_of};
pub use key::{Key, Keys};
pub use key_type::{Family, KeyType};
pub use numeric::Numeric;
pub use ranges::{Bound, Interval, Ranges};
pub use shard::{ShardId, ShardSet};
