//! How far a statement has got when it gives control back to its session.

use super::rows::{Destination, Rows};
use super::streams::ShardStreams;
use crate::error::{Result, SqlError};
use crate::placement::ShardId;
use crate::statement::StatementCtx;
use crate::wire::{Frame, Row, Tag};

pub enum Outcome {
    Done(Tag),
    /// The row limit was reached. With `None`, the portal is already gone.
    Suspended(Option<Box<Rows>>),
    /// The shard waits for the client's COPY data.
    CopyIn(ShardId),
}

impl Outcome {
    /// The tag of a statement that had no row limit, and so must be done.
    pub fn into_tag(self) -> Result<Tag> {
        if let Self::Done(tag) = self { Ok(tag) } else { Err(SqlError::internal("a statement did not finish")) }
    }
}

/// Sends the next rows of a portal, or all of them when `max_rows` is zero.
pub async fn send_rows(ctx: &mut StatementCtx<'_>, mut rows: Box<Rows>, max_rows: u32) -> Result<Outcome> {
    let most = if max_rows == 0 { u64::MAX } else { max_rows.into() };
    let (sent, ended) = rows.send(ctx, most, Destination::Client).await?;
    if !ended {
        return Ok(Outcome::Suspended(Some(rows)));
    }
    rows.close(ctx.txn);
    let relayed: Option<Frame> =
        if let Some(Tag::Relayed(frame)) = rows.streams.tag.take() { Some(frame) } else { None };
    let is_select = relayed.as_ref().is_none_or(|frame| frame.body().starts_with(b"SELECT"));
    Ok(Outcome::Done(match (rows.verb, relayed) {
        (Some(verb), _) if verb != "SELECT" => Tag::Counted(verb, rows.streams.count),
        (None, Some(frame)) if !is_select => Tag::Relayed(frame),
        _ => Tag::Counted("SELECT", sent),
    }))
}

/// Like [`send_rows`], for a finished statement whose rows the proxy holds.
pub async fn send_buffered(ctx: &mut StatementCtx<'_>, rows: Vec<Row>, tag: Tag, max_rows: u32) -> Result<Outcome> {
    let mut rows = Box::new(Rows::relayed(ShardStreams::buffered(rows), Default::default()));
    if let Tag::Counted(verb, count) = tag {
        (rows.verb, rows.streams.count) = (Some(verb), count);
    }
    rows.streams.tag = Some(tag);
    send_rows(ctx, rows, max_rows).await
}
