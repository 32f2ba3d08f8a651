//! Sends the client the answer of a statement that stands in for its own.

use super::nested::run_captured;
use super::value::{Parameters, unsupported};
use crate::error::Result;
use crate::statement::{Request, StatementCtx, statement_for};
use crate::wire::{Column, Describe, Frame, Tag};

/// `columns` are those of the client's statement.
pub async fn run_for_client(
    ctx: &mut StatementCtx<'_>,
    sql: &str,
    parameters: &Parameters,
    columns: Option<&[Column]>,
    request: Request<'_>,
) -> Result<Tag> {
    let statement = statement_for(ctx, sql, &parameters.types).await?;
    let own = Request { arguments: &parameters.arguments, max_rows: 0, describe: Describe::No, ..request };
    let (frames, tag) = Box::pin(run_captured(ctx, &statement, own)).await?;
    request.describe_to(ctx.out, columns);
    send_frames(ctx, &frames, request).await.map(|()| tag)
}

pub async fn send_frames(ctx: &mut StatementCtx<'_>, frames: &[Frame], request: Request<'_>) -> Result<()> {
    if request.max_rows > 0 && frames.iter().filter(|frame| frame.kind() == b'D').count() > request.max_rows as usize {
        return Err(unsupported("its rows are fetched a few at a time"));
    }
    for frame in frames {
        ctx.out.relay(frame);
        ctx.out.flush_if_full().await?;
    }
    Ok(())
}
