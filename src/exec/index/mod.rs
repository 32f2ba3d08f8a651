//! Global indexes at work: finding rows through them, and changing them in the same transaction as their rows.

mod apply;
mod check;
mod errors;
mod find;
mod place;
mod upsert;

pub use apply::Emptied;
use bytes::Bytes;
pub use errors::refuse_late_duplicate;
pub use place::{Purpose, binary_key};

use super::Executor;
use crate::backend::ShardSql;
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::wire::oid::TEXT;
use crate::wire::{Arguments, Formats, Row, put};

/// A `text[]` in binary.
pub fn text_array<'a>(elements: impl ExactSizeIterator<Item = Option<&'a str>>) -> Bytes {
    let mut array = Vec::new();
    put::array_header(&mut array, TEXT, elements.len());
    elements.for_each(|element| put::value(&mut array, element.map(str::as_bytes)));
    array.into()
}

impl Executor {
    /// Queues a statement whose first parameter is the proxy's secret. All values and results are binary.
    fn queue_with_secret(&mut self, shard: ShardId, sql: &str, more: impl IntoIterator<Item = Bytes>) -> Result<()> {
        let values = [self.txn.cluster.secret.bytes()].into_iter().chain(more).map(Some).collect();
        let connection = self.txn.request(shard)?;
        connection.run_for(
            &ShardSql::once(sql, Vec::new()),
            &Arguments { formats: Formats::Binary, values },
            &Formats::Binary,
        );
        Ok(())
    }

    /// Queues a query with pgweave's own rights. Its parameters are text, and `kinds` are its columns' types.
    pub fn queue_read(&mut self, shard: ShardId, query: &str, given: &[String], kinds: &[&str]) -> Result<()> {
        let columns =
            Vec::from_iter(kinds.iter().enumerate().map(|(at, kind)| format!("c{at} pg_catalog.{kind}"))).join(", ");
        let given = text_array(given.iter().map(|text| Some(text.as_str())));
        self.queue_with_secret(
            shard,
            &format!("SELECT * FROM pgweave.read($1, $2, $3) AS ({columns})"),
            [query.to_owned().into(), given],
        )
    }

    /// Runs a script with pgweave's own rights, on one shard after the other, since it may take locks.
    pub async fn run_as_own(&mut self, shards: &ShardSet, script: &(dyn Fn(ShardId) -> String + Sync)) -> Result<()> {
        for shard in shards.iter() {
            self.queue_with_secret(shard, "SELECT pgweave.run($1, $2)", [script(shard).into()])?;
            self.txn.finish_quietly(&ShardSet::one(shard)).await?;
        }
        Ok(())
    }

    /// The rows of all that is queued on each shard.
    pub async fn rows_of_each(&mut self, shards: &ShardSet) -> Result<Vec<Vec<Row>>> {
        let replies = self.txn.finish_quietly(shards).await?;
        Ok(replies.into_iter().map(|replies| replies.into_iter().flat_map(|reply| reply.rows).collect()).collect())
    }
}
