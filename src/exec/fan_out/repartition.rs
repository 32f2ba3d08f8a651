//! Assigns a backlog's rows to shards, where that takes an index lookup or a comparison by Postgres.

use super::backlog::RawRow;
use super::spool::{disk_error, key_of};
use super::state::PlanRun;
use crate::error::Result;
use crate::index::{place_keys, send_to_conflicts};
use crate::statement::StatementCtx;

/// Rows are placed in batches of this size. An upsert sees conflicts among its own rows only within one batch.
const BATCH_BYTES: usize = 16 << 20;

pub async fn repartition_backlog(ctx: &mut StatementCtx<'_>, run: &mut PlanRun<'_>, index: usize) -> Result<()> {
    let subplan = &run.plan.subplans[index];
    let Some((backlog, repartition)) = run.spool.take_backlog(index).zip(subplan.repartition.as_ref()) else {
        return Ok(());
    };
    let mut rows = backlog.into_rows(subplan.columns.len()).map_err(disk_error)?;
    loop {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(row) = rows.next().transpose().map_err(disk_error)?
        {
            bytes += row.iter().map(|value| 32 + value.as_ref().map_or(0, Vec::len)).sum::<usize>();
            batch.push(row);
        }
        if batch.is_empty() {
            return Ok(());
        }
        let key = |row: &RawRow| {
            Ok(key_of(subplan, repartition, row.iter().map(Option::as_deref))?
                .into_iter()
                .map(|key| key.into_owned())
                .collect())
        };
        let keys = batch.iter().map(key).collect::<Result<Vec<_>>>()?;
        let mut shards = place_keys(ctx, &repartition.distribution, &keys).await?;
        let entries =
            |column: usize| Vec::from_iter(batch.iter().map(|row| str::from_utf8(row[column].as_deref()?).ok()));
        let arbiters = Vec::from_iter(repartition.arbiters.iter().map(|(index, column)| (&**index, entries(*column))));
        send_to_conflicts(ctx, &repartition.distribution, &arbiters, &mut shards).await?;
        for (row, shard) in batch.iter().zip(shards) {
            run.spool.push_to(index, subplan, shard.index(), row.iter().map(Option::as_deref))?;
        }
    }
}
