//! Changes the placement of tables that have rows. Outside a transaction block it uses online moves, and inside one it
//! locks the tables. See `catalog/staging.rs`.

use std::sync::Arc;

use super::finish::{finish_ddl, reconcile_catalog};
use super::staging::{MOST_GATHERED, heap_sizes, move_purpose};
use crate::catalog::{Catalog, Changes, PlacementRequest, while_gathering};
use crate::error::{Result, Retry};
use crate::exec::commit_step;
use crate::moves::{await_job, await_other_jobs, start_job};
use crate::placement::ShardId;
use crate::statement::StatementCtx;
use crate::txn::{Transaction, TxnBlock, begin_ddl};

/// What else shares the statement's transaction, which decides whether the statement may commit in steps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TransactionScope {
    None,
    /// Other statements of the same Query message, which have written nothing so far.
    Message,
    Transaction,
}

/// Call before the statement joins a shard.
pub fn transaction_scope(txn: &Transaction) -> TransactionScope {
    match txn.block {
        TxnBlock::None => TransactionScope::None,
        TxnBlock::Implicit if txn.writers().is_empty() => TransactionScope::Message,
        _ => TransactionScope::Transaction,
    }
}

/// `base` is the catalog that [`begin_ddl`] returned.
pub async fn place_tables(
    ctx: &mut StatementCtx<'_>,
    mut base: Arc<Catalog>,
    requests: Vec<PlacementRequest>,
    scope: TransactionScope,
) -> Result<()> {
    if scope != TransactionScope::None {
        return finish_ddl(ctx, &base, Changes { requests, ..Changes::default() }).await;
    }
    let changes = || Changes { requests: requests.clone(), is_online: true, ..Changes::default() };
    let mut may_gather = requests
        .iter()
        .any(|request| matches!(request, PlacementRequest::Alter { .. } | PlacementRequest::Local { .. }));
    loop {
        let step = match if may_gather { gather_at_home(ctx, &base, changes()).await } else { Ok(None) } {
            Ok(None) => finish_ddl(ctx, &base, changes()).await.map(|()| None),
            other => other,
        };
        match step {
            Ok(None) => break,
            Ok(Some(job)) => {
                await_job(ctx, job).await?;
                may_gather = false;
            }
            Err(error) if error.retry() == Some(Retry::MoveUnderWay) => {
                ctx.txn.rollback().await;
                await_other_jobs(ctx).await?;
            }
            Err(error) => return Err(error),
        }
        base = begin_ddl(ctx.txn).await?;
    }
    let job = ctx.txn.state.draft.as_ref().and_then(|draft| Some(draft.catalog.map.job.as_ref()?.id));
    let Some(job) = job.filter(|_| base.map.job.is_none()) else { return Ok(()) };
    commit_step(ctx).await?;
    ctx.shared.job_posted.notify_one();
    await_job(ctx, job).await
}

/// If tables that get a new placement must first be gathered on the home shard, starts that job and returns its id.
async fn gather_at_home(ctx: &mut StatementCtx<'_>, base: &Catalog, mut changes: Changes) -> Result<Option<i64>> {
    let (new, _) = reconcile_catalog(ctx, base, base.snapshot.clone(), &mut changes).await?;
    let tables = Vec::from_iter(new.placed_anew(base));
    let size = heap_sizes(ctx.txn, base, &tables).await?;
    if size > MOST_GATHERED && tables.iter().any(|table| table.distribution().is_some()) {
        ctx.out
            .report("the table is too large to pass through the home shard, so it is locked while its rows move")
            .await;
        return Ok(None);
    }
    let Some(map) = while_gathering(base, &new).filter(|_| size > 0) else { return Ok(None) };
    if base.map.job.is_some() {
        return Err(Retry::MoveUnderWay.into());
    }
    let connection = ctx.txn.request(ShardId::HOME)?;
    tables.iter().for_each(|table| connection.run_text("SELECT pgweave.assert_owner($1)", &[&table.sql_name()]));
    connection.finish().await?;
    start_job(ctx, base, map, move_purpose("gather", &tables)).await
}
