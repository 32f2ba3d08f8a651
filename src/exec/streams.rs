//! The rows that several shards are returning for one fragment.
//!
//! Unpaged, each connection is busy until its rows are read, and the socket gives back-pressure. Paged, a few rows are
//! read at a time from a named portal, so that the connections are free for other statements in between.

use std::collections::VecDeque;
use std::time::Instant;

use crate::error::{Result, Retry};
use crate::placement::{ShardId, ShardSet};
use crate::sql::ShardSql;
use crate::statement::StatementCtx;
use crate::txn::Transaction;
use crate::wire::{Arguments, Formats, Frame, Row, Tag, is_overtaken, read_error};

pub struct ShardStreams {
    streams: Vec<ShardStream>,
    /// The shards with a request in flight.
    pub live: ShardSet,
    /// The portal's name on the shards. Empty when unpaged.
    pub portal: String,
    /// How many rows to ask for next.
    pub page: u32,
    /// For a cursor, the formats to read with `FETCH`. Unlike Execute, `FETCH` can choose formats after the Bind.
    pub fetch_as: Option<Formats>,
    /// The sum of the counts in the shards' tags, and the last tag.
    pub count: u64,
    pub tag: Option<Tag>,
    /// When every shard had taken its snapshot. Known only for a read whose Execute was sent with its Bind.
    pub bound_at: Option<Instant>,
}

struct ShardStream {
    shard: ShardId,
    queue: VecDeque<Row>,
    /// The shard's portal may have more rows.
    open: bool,
}

impl ShardStreams {
    pub fn new(shards: &ShardSet, portal: String) -> Self {
        let streams = shards
            .iter()
            .map(|shard| ShardStream { shard, queue: VecDeque::new(), open: !portal.is_empty() })
            .collect();
        Self {
            streams,
            live: ShardSet::default(),
            portal,
            page: 0,
            fetch_as: None,
            count: 0,
            tag: None,
            bound_at: None,
        }
    }

    pub fn suspended(shard: ShardId, portal: String) -> Self {
        Self::new(&ShardSet::one(shard), portal)
    }

    /// Streams over a batch's frames: each shard's whole answer, shard after shard.
    pub fn fetched(ctx: &mut StatementCtx<'_>, shards: &ShardSet, frames: Vec<Frame>) -> Result<Self> {
        let (mut streams, mut frames) = (Self::new(shards, String::new()), frames.into_iter());
        for shard in shards.iter() {
            for frame in frames.by_ref() {
                let is_last = frame.kind() == b'C';
                streams.keep(ctx, shard, frame)?;
                if is_last {
                    break;
                }
            }
        }
        Ok(streams)
    }

    /// A stream of rows that the proxy already holds. They must have the home shard's OIDs.
    pub fn buffered(rows: Vec<Row>) -> Self {
        let mut all = Self::new(&ShardSet::one(ShardId::HOME), String::new());
        all.streams[0].queue = rows.into();
        all
    }

    pub fn len(&self) -> usize {
        self.streams.len()
    }

    pub fn shard(&self, index: usize) -> ShardId {
        self.streams[index].shard
    }

    pub fn has_queued(&self) -> bool {
        self.streams.iter().any(|stream| !stream.queue.is_empty())
    }

    /// Processes one frame, and returns it if it is a row.
    fn absorb(&mut self, ctx: &mut StatementCtx<'_>, shard: ShardId, frame: Frame) -> Result<Option<Row>> {
        match frame.kind() {
            b'D' => return Ok(Some(Row(frame))),
            b'N' if is_overtaken(&frame) => return Err(Retry::SnapshotOvertaken.into()),
            b'N' => ctx.out.notice(&frame),
            b'E' => return Err(read_error(&frame).without(b'P')),
            b'C' => {
                let tag = Tag::Relayed(frame);
                let more = self.fetch_as.is_some() && tag.count() == u64::from(self.page);
                self.streams.iter_mut().filter(|stream| stream.shard == shard).for_each(|stream| stream.open = more);
                self.count += tag.count();
                self.tag = Some(tag);
            }
            b'Z' => self.live = self.live.without(shard),
            _ => {}
        }
        Ok(None)
    }

    /// Processes a frame that was read ahead, and queues it if it is a row.
    pub fn keep(&mut self, ctx: &mut StatementCtx<'_>, shard: ShardId, frame: Frame) -> Result<()> {
        let row = self.absorb(ctx, shard, frame)?;
        self.streams
            .iter_mut()
            .filter(|stream| stream.shard == shard)
            .zip(row)
            .for_each(|(stream, row)| stream.queue.push_back(row));
        Ok(())
    }

    /// Reads and queues everything that is in flight.
    pub async fn read_pending(&mut self, ctx: &mut StatementCtx<'_>) -> Result<()> {
        while !self.live.is_empty() {
            let (shard, frame) = ctx.txn.next_from(&self.live).await?;
            self.keep(ctx, shard, frame)?;
            ctx.out.flush_if_full().await?;
        }
        Ok(())
    }

    /// Fetches the next page of each open portal whose queue is empty. False if there is no such portal.
    async fn fetch_next_pages(&mut self, ctx: &mut StatementCtx<'_>) -> Result<bool> {
        for stream in self.streams.iter().filter(|stream| stream.open && stream.queue.is_empty()) {
            let connection = ctx.txn.request(stream.shard)?;
            if let Some(formats) = &self.fetch_as {
                connection.run_for(
                    &ShardSql::once(format!("FETCH {} FROM {}", self.page, self.portal), Vec::new()),
                    &Arguments::default(),
                    formats,
                );
            } else {
                connection.execute(&self.portal, self.page);
            }
            connection.sync();
            connection.flush().await?;
            self.live.insert(stream.shard);
        }
        let asked = !self.live.is_empty();
        self.read_pending(ctx).await.map(|()| asked)
    }

    /// Runs the shard's bound portal, and asks for its first `rows`.
    pub async fn execute_first(&mut self, txn: &mut Transaction, shard: ShardId, rows: u32) -> Result<()> {
        let connection = txn.connection(shard)?;
        connection.execute(&self.portal, rows);
        connection.sync();
        self.live.insert(shard);
        connection.flush().await
    }

    /// Asks for the rest of a write's rows at once, after its first page has been queued.
    pub async fn stop_paging(&mut self, txn: &mut Transaction) -> Result<()> {
        let portal = std::mem::take(&mut self.portal);
        for stream in &mut self.streams {
            let connection = txn.request(stream.shard)?;
            if !std::mem::take(&mut stream.open) {
                connection.close_portal(&portal);
                continue;
            }
            // The tag will count only the rows of the last Execute.
            self.count += stream.queue.len() as u64;
            connection.execute(&portal, 0);
            connection.close_portal(&portal);
            connection.sync();
            connection.flush().await?;
            self.live.insert(stream.shard);
        }
        Ok(())
    }

    pub async fn next_of_any(&mut self, ctx: &mut StatementCtx<'_>) -> Result<Option<(ShardId, Row)>> {
        loop {
            if let Some(found) =
                self.streams.iter_mut().find_map(|stream| Some((stream.shard, stream.queue.pop_front()?)))
            {
                return Ok(Some(found));
            }
            while !self.live.is_empty() {
                let (shard, frame) = ctx.txn.next_from(&self.live).await?;
                match self.absorb(ctx, shard, frame)? {
                    Some(row) => return Ok(Some((shard, row))),
                    None => ctx.out.flush_if_full().await?,
                }
            }
            if !Box::pin(self.fetch_next_pages(ctx)).await? {
                return Ok(None);
            }
        }
    }

    pub fn queued_row(&mut self, index: usize) -> Option<Row> {
        self.streams[index].queue.pop_front()
    }

    /// The next row of one stream. Also queues the other rows that came in the same read.
    pub async fn next_of(&mut self, ctx: &mut StatementCtx<'_>, index: usize) -> Result<Option<Row>> {
        let shard = self.shard(index);
        loop {
            if let Some(row) = self.queued_row(index) {
                return Ok(Some(row));
            }
            if self.live.contains(shard) {
                ctx.out.flush_if_full().await?;
                let connection = ctx.txn.connection(shard)?;
                let mut next = Some(connection.next().await?);
                while let Some(frame) = next.take_if(|frame| frame.kind() == b'D') {
                    self.streams[index].queue.push_back(Row(frame));
                    next = connection.buffered()?;
                }
                next.map_or(Ok(()), |frame| self.keep(ctx, shard, frame))?;
            } else if self.streams[index].open {
                Box::pin(self.fetch_next_pages(ctx)).await?;
            } else {
                return Ok(None);
            }
        }
    }

    /// Queues a Close for each portal. It is sent with the next request, or at the transaction's end.
    pub fn close(&self, txn: &mut Transaction) {
        for stream in self.streams.iter().filter(|_| !self.portal.is_empty()) {
            txn.connection(stream.shard).into_iter().for_each(|connection| connection.close_portal(&self.portal));
        }
    }
}
