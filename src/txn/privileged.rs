//! Work inside a client's transaction that needs the rights of pgweave's own login. The SQL functions that do it
//! require the proxy's secret, so their notices and error contexts must not reach the client.

use bytes::Bytes;

use super::transaction::Transaction;
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::sql::ShardSql;
use crate::wire::{Arguments, Formats, Row, text_array};

/// Queues a statement whose first parameter is the proxy's secret. All values and results are binary.
pub fn queue_with_secret(
    txn: &mut Transaction,
    shard: ShardId,
    sql: &str,
    more: impl IntoIterator<Item = Bytes>,
) -> Result<()> {
    let values = [txn.cluster.secret.bytes()].into_iter().chain(more).map(Some).collect();
    let connection = txn.request(shard)?;
    connection.run_for(
        &ShardSql::once(sql, Vec::new()),
        &Arguments { formats: Formats::Binary, values },
        &Formats::Binary,
    );
    Ok(())
}

/// Queues a query with pgweave's own rights. Its parameters are text, and `kinds` are its columns' types.
pub fn queue_read(txn: &mut Transaction, shard: ShardId, query: &str, given: &[String], kinds: &[&str]) -> Result<()> {
    let columns =
        Vec::from_iter(kinds.iter().enumerate().map(|(at, kind)| format!("c{at} pg_catalog.{kind}"))).join(", ");
    let given = text_array(given.iter().map(|text| Some(text.as_str())));
    queue_with_secret(
        txn,
        shard,
        &format!("SELECT * FROM pgweave.read($1, $2, $3) AS ({columns})"),
        [query.to_owned().into(), given],
    )
}

/// Runs a script with pgweave's own rights, on one shard after the other, since it may take locks.
pub async fn run_as_own(
    txn: &mut Transaction,
    shards: &ShardSet,
    script: &(dyn Fn(ShardId) -> String + Sync),
) -> Result<()> {
    for shard in shards.iter() {
        queue_with_secret(txn, shard, "SELECT pgweave.run($1, $2)", [script(shard).into()])?;
        txn.finish_quietly(&ShardSet::one(shard)).await?;
    }
    Ok(())
}

/// Runs the statements that are queued on each shard, and returns each shard's rows.
pub async fn rows_of_each(txn: &mut Transaction, shards: &ShardSet) -> Result<Vec<Vec<Row>>> {
    let replies = txn.finish_quietly(shards).await?;
    Ok(replies.into_iter().map(|replies| replies.into_iter().flat_map(|reply| reply.rows).collect()).collect())
}

/// While `moving` is true, writes on these shards fire no triggers and no foreign-key checks.
pub async fn set_triggers_off(txn: &mut Transaction, shards: &ShardSet, moving: bool) -> Result<()> {
    let secret = txn.cluster.secret.clone();
    for shard in shards.iter() {
        txn.request(shard)?.run_with(&secret, "SELECT pgweave.set_moving($1, $2)", &[&moving.to_string()]);
    }
    txn.finish_quietly(shards).await.map(drop)
}
