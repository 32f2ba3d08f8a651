//! Records a move in the map, for whichever proxy then runs it.

use crate::catalog::{Catalog, Cut, Group, Job, Map, Point};
use crate::error::Result;
use crate::exec::commit_step;
use crate::placement::ShardId;
use crate::statement::{StatementCtx, ask_on};
use crate::txn::{Transaction, draft_map};
use crate::wire::{Arguments, Formats};

pub fn new_job(txn: &Transaction, base: &Catalog, purpose: String) -> Job {
    Job { id: base.version + 1, purpose, runner: txn.cluster.proxy, source: None }
}

/// Commits the map, with a job if some shard range has to move. Returns the job's id.
pub async fn start_job(
    ctx: &mut StatementCtx<'_>,
    base: &Catalog,
    mut map: Map,
    purpose: String,
) -> Result<Option<i64>> {
    match map.next_source() {
        Some(_) => map.job = Some(new_job(ctx.txn, base, purpose)),
        None => map.end_job(),
    }
    let job = map.job.as_ref().map(|job| job.id);
    if map != base.map {
        draft_map(ctx.txn, base, map)?;
    }
    commit_step(ctx).await?;
    ctx.shared.job_posted.notify_one();
    Ok(job)
}

pub async fn cut_group(
    ctx: &mut StatementCtx<'_>,
    group: &mut Group,
    name: &str,
    points: &[Point],
) -> Result<Vec<Cut>> {
    if points.is_empty() {
        return Ok(Vec::new());
    }
    let answer = rank_points(ctx, &group.ranking_sql(name, points)?).await?;
    group.cut(name, points, &answer)
}

pub async fn rank_points(ctx: &mut StatementCtx<'_>, sql: &str) -> Result<String> {
    let rows = ask_on(ctx, ShardId::HOME, sql, &[], &Arguments::default(), &Formats::Text).await;
    let rows = rows.map_err(|error| match error.is_in("22") || error.is_in("42") {
        true => error.clone().with(b'M', format!("a split point does not fit its key: {}", error.message())),
        false => error,
    })?;
    Ok(rows.first().and_then(|row| row.text(0)).unwrap_or_default().into())
}
