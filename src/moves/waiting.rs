//! Waits for a move that some proxy is running, and reports its progress to the client.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::journal;
use super::worker::{cancelled, longest_outage};
use crate::catalog::Catalog;
use crate::error::{Reason, Result};
use crate::statement::StatementCtx;
use crate::txn::{Transaction, begin_ddl};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const REPORT_EVERY: Duration = Duration::from_secs(2);
/// How long a caller that has cancelled waits for the job to end.
const CANCEL_WAIT: Duration = Duration::from_secs(3);

/// Returns a catalog that has no job.
pub async fn await_other_jobs(ctx: &mut StatementCtx<'_>) -> Result<Arc<Catalog>> {
    loop {
        let catalog = ctx.txn.cluster.catalog();
        let Some(job) = &catalog.map.job else { return Ok(catalog) };
        watch_job(ctx, job.id, "waiting for ").await?;
        if is_under_way(ctx.txn, job.id) {
            // The job has given up, but cannot end until every shard is back. If a shard is still down, this fails with
            // the reason.
            begin_ddl(ctx.txn).await?;
            ctx.txn.rollback().await;
        }
    }
}

/// Cancelling the statement cancels the job. If the client disconnects, the job goes on.
pub async fn await_job(ctx: &mut StatementCtx<'_>, job: i64) -> Result<()> {
    let cluster = ctx.txn.cluster.clone();
    if let Err(error) = watch_job(ctx, job, "").await {
        if error.reason() == Some(Reason::ClientGone) {
            return Err(error);
        }
        journal::cancel(&cluster, job).await?;
        let asked = Instant::now();
        while is_under_way(ctx.txn, job) && asked.elapsed() < CANCEL_WAIT {
            tokio::time::sleep(POLL_INTERVAL).await;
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
    ctx.txn.activity.set_untimed(true);
    while is_under_way(ctx.txn, job) {
        ctx.txn.activity.interruptible(tokio::time::sleep(POLL_INTERVAL)).await?;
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
