//! The syntax that pgweave adds to Postgres's, modelled on CockroachDB and YugabyteDB. Each statement is split into
//! plain SQL for the shards, and the placement that it asks for.

mod index;
mod key;
mod read;
mod show;
mod statement;
mod table;
#[cfg(test)]
mod tests;

pub use index::{NewIndex, index_name};
pub use key::{KeyClause, SpreadClause, bucket_modulus};
pub(super) use show::is_show;
pub use show::{show_sql, without_dist};
pub use statement::Extension;
