//! Calls the SQL functions that lift triggers, rules and foreign keys.

use serde::Serialize;

use crate::error::{Result, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::txn::{Transaction, rows_of_each};

pub fn to_json(value: &(impl Serialize + ?Sized)) -> Result<String> {
    serde_json::to_string(value).map_err(SqlError::internal)
}

/// Calls one of pgweave's functions on each shard, with the proxy's secret and then that shard's `arguments`. Returns the
/// number of shards on which it gave true.
pub async fn count_true<'a, const N: usize>(
    txn: &mut Transaction,
    shards: &ShardSet,
    function: &str,
    arguments: impl Fn(ShardId) -> [&'a str; N],
) -> Result<usize> {
    let parameters = String::from_iter((0..N).map(|at| format!(", ${}", at + 2)));
    let (sql, secret) = (format!("SELECT WHERE pgweave.{function}($1{parameters})"), txn.cluster.secret.clone());
    for shard in shards.iter() {
        txn.request(shard)?.run_with(&secret, &sql, &arguments(shard));
    }
    Ok(rows_of_each(txn, shards).await?.iter().filter(|rows| !rows.is_empty()).count())
}
