//! Waits for a move that some proxy is running, and tells the client how it goes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::journal;
use super::mover::{cancelled, longest_outage};
use crate::catalog::Catalog;
use crate::error::{Reason, Result};
use crate::statement::StatementCtx;
use crate::txn::{Transaction, begin_ddl};

const LOOK_AGAIN: Duration = Duration::from_millis(10);
const REPORT_EVERY: Duration = Duration::from_secs(2);
/// How long a caller that has cancelled waits for the job to end.
const LAST_LOOK: Duration = Duration::from_secs(3);

/// Gives a catalog that has no job.
pub async fn await_other_jobs(ctx: &mut StatementCtx<'_>) -> Result<Arc<Catalog>> {
    loop {
        let catalog = ctx.txn.cluster.catalog();
        let Some(job) = &catalog.map.job else { return Ok(catalog) };
        watch_job(ctx, job.id, "waiting for ").await?;
        if is_under_way(ctx.txn, job.id) {
            // It has given up, and cannot end until every shard is back. This fails with the reason, if that is still so.
            begin_ddl(ctx.txn).await?;
            ctx.txn.rollback().await;
        }
    }
}

/// Cancelling the statement cancels the job. Losing the client does not.
pub async fn await_job(ctx: &mut StatementCtx<'_>, job: i64) -> Result<()> {
    let cluster = ctx.txn.cluster.clone();
    if let Err(error) = watch_job(ctx, job, "").await {
        if error.reason() == Some(Reason::ClientGone) {
            return Err(error);
        }
        journal::cancel(&cluster, job).await?;
        let asked = Instant::now();
        while is_under_way(ctx.txn, job) && asked.elapsed() < LAST_LOOK {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        return Err(error);
    }
    let status = journal::read(&cluster, job).await?;
    match status.failure() {
        Some(error) => Err(error),
        None if status.phase == "cancelled" => Err(cancelled()),
        None => Ok(()),
    }
}

fn is_under_way(txn: &Transaction, job: i64) -> bool {
    txn.cluster.catalog().map.job.as_ref().is_some_and(|now| now.id == job)
}

/// Waits until the job has ended or given up.
async fn watch_job(ctx: &mut StatementCtx<'_>, job: i64, prefix: &str) -> Result<()> {
    let (cluster, mut reported, mut heard) = (ctx.txn.cluster.clone(), Instant::now(), Instant::now());
    while is_under_way(ctx.txn, job) {
        ctx.txn.activity.interruptible(tokio::time::sleep(LOOK_AGAIN)).await?;
        if reported.elapsed() < REPORT_EVERY {
            continue;
        }
        match journal::read(&cluster, job).await {
            Ok(status) if status.error.is_some() => break,
            Ok(_) => heard = Instant::now(),
            Err(error) if heard.elapsed() > longest_outage(&cluster) => return Err(error),
            Err(_) => {}
        }
        let line = journal::describe(&cluster, job).await.unwrap_or_else(|error| Some(error.message().into()));
        ctx.out.report(&format!("{prefix}{}", line.unwrap_or_default())).await;
        reported = Instant::now();
    }
    Ok(())
}
