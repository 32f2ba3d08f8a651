//! Runs several clients' quick reads in one round trip.
//!
//! Clients that are ready at the same moment with quick reads of the same shards form a batch. The first is the leader,
//! and fetches all the answers. Nobody waits for a batch to fill. If the batch fails, or turns out slow or large, it is
//! stopped and each client runs its read alone.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout_at;

use super::relay::{Relayed, queue_relayed};
use crate::backend::Connection;
use crate::error::Result;
use crate::placement::ShardSet;
use crate::sql::command::Isolation;
use crate::statement::{BatchMember, BatchRole, BatchableRead, Request, StatementCtx};
use crate::txn::{Transaction, TxnBlock};
use crate::wire::Frame;

/// The most bytes of parameters in one client's read. Copying more would cost more than the round trip.
const MOST_ARGUMENT_BYTES: usize = 4 << 10;
/// The most bytes of answers that a leader buffers.
const MOST_ANSWER_BYTES: usize = 1 << 20;
/// How long one read can hold up the others, as when its table is locked. A batch holds the locks of all its tables, so
/// it must end well before Postgres's `deadlock_timeout`.
const BATCH_TIMEOUT: Duration = Duration::from_millis(100);

/// Returns the frames of each shard's answer, shard after shard. `None` if the read must run alone.
pub async fn read_in_batch(
    ctx: &mut StatementCtx<'_>,
    read: &Arc<impl BatchableRead + 'static>,
    shards: &ShardSet,
    request: Request<'_>,
) -> Result<Option<Vec<Frame>>> {
    let batches = &ctx.shared.batches;
    if !may_batch(ctx.txn, shards, request) || batches.is_paused(shards) {
        return Ok(None);
    }
    let fetched = match batches.join(ctx.txn, ctx.names.id, read, shards, request) {
        BatchRole::Member(answer) => ctx.txn.activity.interruptible(answer).await?.ok(),
        BatchRole::Leader(leader) => {
            if ctx.txn.cluster.config().pool.batch_size > 1 {
                tokio::task::yield_now().await;
            }
            ctx.txn.join_all(shards).await?;
            let members = leader.close();
            if members.is_empty() && shards.len() == 1 {
                return Ok(None);
            }
            lead_batch(ctx, &**read, shards, request, members).await?
        }
    };
    if fetched.is_none() {
        ctx.txn.activity.check()?;
    }
    Ok(fetched)
}

/// Whether another client's connections could run this read with the same result.
fn may_batch(txn: &Transaction, shards: &ShardSet, request: Request) -> bool {
    let is_lone = txn.block == TxnBlock::None && txn.isolation() < Isolation::RepeatableRead;
    is_lone
        && request.arguments.size() <= MOST_ARGUMENT_BYTES
        && shards.iter().all(|shard| txn.can_use_any_connection(shard))
}

/// Runs all the reads, sends the members their answers, and returns the leader's. The commit gates are held to the
/// batch's end, which saves each shard a message.
async fn lead_batch(
    ctx: &mut StatementCtx<'_>,
    read: &dyn BatchableRead,
    shards: &ShardSet,
    request: Request<'_>,
    members: Vec<BatchMember>,
) -> Result<Option<Vec<Frame>>> {
    if let Some(shard) = shards.only() {
        // A member's statement may have begun after the leader joined the shard.
        ctx.txn.catch_up(shard).await?;
    }
    let pass = ctx.txn.enter_gate(shards).await?;
    let began = tokio::time::Instant::now();
    for shard in shards.iter() {
        for member in &members {
            queue_relayed(ctx, shard, &relayed(&*member.read), member.request(), "")?;
        }
        queue_relayed(ctx, shard, &relayed(read), request, "")?;
        ctx.txn.connection(shard)?.sync();
    }
    let fetching = timeout_at(began + BATCH_TIMEOUT, fetch_answers(ctx.txn, shards, members.len() + 1)).await;
    let answers = fetching.inspect_err(|_| ctx.shared.batches.pause(shards)).unwrap_or(Ok(None))?;
    read.took(answers.is_some().then(|| began.elapsed()));
    let Some(mut answers) = answers else {
        drop((pass, members));
        return ctx.txn.stop().await.map(|()| None);
    };
    pass.map_or(Ok(()), |pass| pass.leave())?;
    let own = answers.pop();
    members.into_iter().zip(answers).for_each(|(member, frames)| drop(member.answer.send(frames)));
    Ok(own)
}

async fn fetch_answers(txn: &mut Transaction, shards: &ShardSet, count: usize) -> Result<Option<Vec<Vec<Frame>>>> {
    let (mut answers, mut room) = (Vec::from_iter((0..count).map(|_| Vec::new())), MOST_ANSWER_BYTES);
    for shard in shards.iter() {
        txn.connection(shard)?.flush().await?;
    }
    for shard in shards.iter() {
        let connection = txn.connection(shard)?;
        for frames in &mut answers {
            if !fetch(connection, frames, &mut room).await? {
                return Ok(None);
            }
        }
        connection.drain().await?;
    }
    Ok(Some(answers))
}

/// Adds one statement's frames, up to its command tag. False if the statement fails, or uses up `room` bytes.
async fn fetch(connection: &mut Connection, frames: &mut Vec<Frame>, room: &mut usize) -> Result<bool> {
    loop {
        let frame = connection.next().await?;
        let kind = frame.kind();
        *room = room.saturating_sub(frame.bytes().len());
        frames.push(frame);
        if kind == b'E' || kind == b'C' || *room == 0 {
            return Ok(kind == b'C');
        }
    }
}

fn relayed(read: &dyn BatchableRead) -> Relayed<'_> {
    let (sql, types) = read.sql();
    Relayed::prepared(sql, types)
}
