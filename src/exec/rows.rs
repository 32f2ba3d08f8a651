//! A statement's rows on their way to the client: merged in order, cut to `OFFSET` and `LIMIT`, and formatted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use futures_util::future::BoxFuture;

use super::streams::ShardStreams;
use crate::copy::Writer;
use crate::error::{Result, SqlError};
use crate::integrity::RowVersion;
use crate::placement::ShardId;
use crate::statement::{EmbeddedOids, StatementCtx};
use crate::txn::Transaction;
use crate::value::SortRule;
use crate::wire::{Formats, Row, put};

/// Rows asked of each shard at a time, when the client wants them in portions.
const PAGE: std::ops::RangeInclusive<u64> = 16..=1000;

pub struct Rows {
    pub streams: ShardStreams,
    pub embedded: EmbeddedOids,
    /// How many leading columns are the client's. The rest are sort keys. `None` if all are the client's.
    pub width: Option<usize>,
    pub order: Vec<SortRule>,
    pub skip: u64,
    pub take: u64,
    /// The verb of the command tag. `None` passes the shard's tag on.
    pub verb: Option<&'static str>,
    /// Without `order`, all of one shard's rows come before the next shard's.
    pub is_by_shard: bool,
    /// Gives the rows in place of `streams`.
    pub source: Option<Box<dyn RowSource>>,
    /// The sort key and stream index of each shard's next row. `None` until the merge starts.
    heads: Option<BinaryHeap<Head>>,
    rows: Vec<Option<Row>>,
}

/// Rows that the proxy makes as they are asked for.
pub trait RowSource: Send + Sync {
    /// `wanted` rows will be asked for, starting with this one. A cursor has `formats` of its own for each `FETCH`.
    fn next<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        wanted: u64,
        formats: Option<&'a Formats>,
    ) -> BoxFuture<'a, Result<Option<(ShardId, Row)>>>;

    fn holds_rows(&self) -> bool;

    fn position(&self) -> CursorPosition<'_>;

    fn close(&mut self, txn: &mut Transaction);
}

/// Where a cursor stands, for `WHERE CURRENT OF`.
#[derive(Clone, Copy)]
pub enum CursorPosition<'a> {
    /// Before the first row, or after the last.
    Off,
    /// On a row that is made of these locked rows.
    On(&'a [RowVersion]),
    Unknown,
}

type Head = Reverse<(Vec<u8>, usize)>;

/// Where [`Rows::send`] puts the rows.
pub enum Destination<'a> {
    Client,
    /// As COPY data. The bytes are a header, which goes into the first row's message.
    Copy(&'a Writer, &'a mut Vec<u8>),
    Collect(&'a mut Vec<Row>),
    /// Collects each row with the shard whose OIDs it has.
    WithShards(&'a mut Vec<(ShardId, Row)>),
    Discard,
}

impl Rows {
    pub fn relayed(streams: ShardStreams, embedded: EmbeddedOids) -> Self {
        Self {
            streams,
            embedded,
            width: None,
            order: Vec::new(),
            skip: 0,
            take: u64::MAX,
            verb: None,
            is_by_shard: false,
            source: None,
            heads: None,
            rows: Vec::new(),
        }
    }

    pub fn none() -> Self {
        Self::relayed(ShardStreams::buffered(Vec::new()), EmbeddedOids::default())
    }

    pub fn holds_rows(&self) -> bool {
        self.streams.has_queued()
            || self.rows.iter().any(Option::is_some)
            || self.source.as_ref().is_some_and(|source| source.holds_rows())
    }

    pub fn close(&mut self, txn: &mut Transaction) {
        self.streams.close(txn);
        self.source.take().into_iter().for_each(|mut source| source.close(txn));
    }

    fn encode_key(&self, row: &Row, key: &mut Vec<u8>) -> Result<()> {
        key.clear();
        let mut values = self.order.iter().zip(row.values().skip(self.width.unwrap_or(0)));
        values
            .try_for_each(|(rule, value)| rule.encode(value, key))
            .ok_or_else(|| SqlError::internal("a sort key is unreadable"))
    }

    async fn next(&mut self, ctx: &mut StatementCtx<'_>, wanted: u64) -> Result<Option<(ShardId, Row)>> {
        if let Some(source) = &mut self.source {
            return source.next(ctx, wanted, self.streams.fetch_as.as_ref()).await;
        }
        // With no sort keys, the merge takes the first shard that has rows left.
        if self.order.is_empty() && !self.is_by_shard || self.streams.len() == 1 {
            return self.streams.next_of_any(ctx).await;
        }
        if self.heads.is_none() {
            Box::pin(self.start_merge(ctx)).await?;
        }
        let Some(index) = self.heads.as_ref().and_then(|heads| heads.peek()).map(|head| head.0.1) else {
            return Ok(None);
        };
        let next = match self.streams.queued_row(index) {
            None => Box::pin(self.streams.next_of(ctx, index)).await?,
            queued => queued,
        };
        let mut heads = self.heads.take().unwrap_or_default();
        match (heads.peek_mut(), &next) {
            (Some(mut head), Some(next)) => self.encode_key(next, &mut head.0.0)?,
            (head, _) => drop(head.map(PeekMut::pop)),
        }
        self.heads = Some(heads);
        Ok(std::mem::replace(&mut self.rows[index], next).map(|row| (self.streams.shard(index), row)))
    }

    async fn start_merge(&mut self, ctx: &mut StatementCtx<'_>) -> Result<()> {
        let mut heads = BinaryHeap::new();
        for index in 0..self.streams.len() {
            let (row, mut key) = (self.streams.next_of(ctx, index).await?, Vec::new());
            if let Some(row) = &row {
                self.encode_key(row, &mut key)?;
                heads.push(Reverse((key, index)));
            }
            self.rows.push(row);
        }
        self.heads = Some(heads);
        Ok(())
    }

    /// Sends up to `most` rows. Returns how many were sent, and whether the rows have ended.
    pub async fn send(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        most: u64,
        mut destination: Destination<'_>,
    ) -> Result<(u64, bool)> {
        // Ask a single shard for no more rows than the client wants, since computing a row may have side effects.
        let page = if self.streams.len() == 1 && self.skip == 0 {
            most.min(*PAGE.end())
        } else {
            most.clamp(*PAGE.start(), *PAGE.end())
        };
        let (catalog, mut sent, mut scratch) = (ctx.names.catalog.clone(), 0, Vec::new());
        while sent < most {
            self.streams.page =
                if self.streams.len() == 1 { page.min((most - sent).saturating_add(self.skip)) } else { page } as u32;
            let Some((shard, row)) = (if self.take > 0 { self.next(ctx, most - sent).await? } else { None }) else {
                // Discard the rows past LIMIT. They are few, since each shard has a LIMIT of its own.
                while !self.streams.live.is_empty() && self.streams.next_of_any(ctx).await?.is_some() {}
                return Ok((sent, true));
            };
            if self.skip > 0 {
                self.skip -= 1;
                continue;
            }
            (sent, self.take) = (sent + 1, self.take - 1);
            let (out, width) = (&mut ctx.out.buffer, self.width.unwrap_or_else(|| row.values().len()));
            match &mut destination {
                Destination::Client => self.embedded.put_row(out, &catalog, shard, &row, width),
                Destination::Copy(writer, header) => put::message(out, b'd', |out| {
                    out.append(header);
                    if self.embedded.is_empty() {
                        return writer.write(row.values().take(width), out);
                    }
                    // A binary COPY row is laid out as a DataRow is.
                    scratch.clear();
                    self.embedded.put_row(&mut scratch, &catalog, shard, &row, width);
                    out.extend_from_slice(&scratch[5..]);
                }),
                Destination::Collect(rows) => rows.push(row),
                Destination::WithShards(rows) => rows.push((shard, row)),
                Destination::Discard => {}
            }
            if ctx.out.is_full() {
                ctx.out.flush().await?;
                ctx.txn.activity.check()?;
            }
        }
        Ok((sent, false))
    }
}
