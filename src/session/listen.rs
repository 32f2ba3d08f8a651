//! `LISTEN` and `UNLISTEN`, which take effect when their transaction commits.

use std::sync::Arc;

use crate::error::{Result, SqlError, SqlState};
use crate::statement::{Statement, StatementCtx, describe_statement};

const MOST_CHANNELS: usize = 10_000;

pub async fn run_listen(
    ctx: &mut StatementCtx<'_>,
    statement: &Statement,
    listens: bool,
    channel: Option<String>,
) -> Result<&'static str> {
    describe_statement(ctx, statement).await?;
    let mut channels = ctx.txn.state.channels.take().unwrap_or_else(|| ctx.txn.channels.clone());
    let set = Arc::make_mut(&mut channels);
    match channel {
        Some(_) if listens && set.len() >= MOST_CHANNELS => {
            let message = format!("a session can listen on {MOST_CHANNELS} channels at the most");
            return Err(
                SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Put the subject in the payload.")
            );
        }
        Some(name) if listens => _ = set.insert(name),
        Some(name) => _ = set.remove(&name),
        None => set.clear(),
    }
    ctx.txn.state.channels = Some(channels);
    Ok(if listens { "LISTEN" } else { "UNLISTEN" })
}

/// Sends pending notifications, between transactions. With `fresh`, first waits for all that have been committed so
/// far.
pub async fn pass_notifications(ctx: &mut StatementCtx<'_>, fresh: bool) {
    ctx.txn.subscription.take_if(|_| ctx.txn.channels.is_empty());
    let Some(subscription) = &mut ctx.txn.subscription else { return };
    if *subscription.channels() != *ctx.txn.channels {
        subscription.set_channels(&ctx.txn.channels);
    }
    if fresh {
        subscription.catch_up().await;
    }
    subscription.take().iter().for_each(|frame| ctx.out.relay(frame));
}
