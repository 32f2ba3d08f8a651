//! The `COPY FROM` that each shard runs for one client's `COPY`.

use super::line_map::LineMap;
use crate::error::{Result, SqlError};
use crate::placement::ShardId;
use crate::statement::StatementCtx;
use crate::wire::{Frame, Tag, put, read_error};

const SENT_AT_ONCE: usize = 64 << 10;
/// How many lines can be traced back for an error's context. A shard lags by no more than its socket holds.
const LINES_REMEMBERED: usize = 1 << 20;

pub struct ShardCopies {
    sql: String,
    /// The bytes that each shard's data starts with.
    pub header: Vec<u8>,
    pub header_lines: u64,
    trailer: &'static [u8],
    copies: Vec<ShardCopy>,
    pub count: u64,
}

#[derive(Default)]
struct ShardCopy {
    open: bool,
    has_header: bool,
    data: Vec<u8>,
    lines: LineMap,
}

impl ShardCopies {
    pub fn new(sql: String, trailer: &'static [u8], shards: usize) -> Self {
        Self {
            sql,
            header: Vec::new(),
            header_lines: 0,
            trailer,
            copies: (0..shards).map(|_| ShardCopy::default()).collect(),
            count: 0,
        }
    }

    /// The buffer for a row bound for `shard`. The row spans the client's lines after `previous`, up to `line`.
    pub fn row(&mut self, shard: ShardId, previous: u64, line: u64) -> &mut Vec<u8> {
        let most = LINES_REMEMBERED / self.copies.len();
        let copy = &mut self.copies[shard.index()];
        (previous + 1..=line).for_each(|line| copy.lines.push(line, most));
        &mut copy.data
    }

    pub async fn open(&mut self, ctx: &mut StatementCtx<'_>, shard: ShardId) -> Result<()> {
        if !std::mem::replace(&mut self.copies[shard.index()].open, true) {
            ctx.txn.note_write(shard)?;
            ctx.txn.request(shard)?.start_copy(&self.sql).await?;
        }
        Ok(())
    }

    /// Sends the buffers that are full, or with `all`, every buffer that has data.
    pub async fn send(&mut self, ctx: &mut StatementCtx<'_>, all: bool) -> Result<()> {
        for index in 0..self.copies.len() {
            if self.copies[index].data.len() >= if all { 1 } else { SENT_AT_ONCE } {
                self.send_to(ctx, ShardId(index as u16)).await?;
            }
        }
        Ok(())
    }

    async fn send_to(&mut self, ctx: &mut StatementCtx<'_>, shard: ShardId) -> Result<()> {
        self.open(ctx, shard).await?;
        let (copy, connection) = (&mut self.copies[shard.index()], ctx.txn.connection(shard)?);
        if !std::mem::replace(&mut copy.has_header, true) {
            put::raw(connection.buffer(), b'd', &self.header);
        }
        put::raw(connection.buffer(), b'd', &copy.data);
        copy.data.clear();
        copy.data.shrink_to(4 * SENT_AT_ONCE);
        connection.flush().await?;
        connection.poll_input()?;
        while let Some(frame) = ctx.txn.connection(shard)?.buffered()? {
            self.absorb(ctx, shard, frame)?;
        }
        ctx.out.flush_if_full().await
    }

    fn absorb(&mut self, ctx: &mut StatementCtx<'_>, shard: ShardId, frame: Frame) -> Result<()> {
        match frame.kind() {
            b'N' => ctx.out.notice(&frame),
            b'C' => self.count += Tag::Relayed(frame).count(),
            b'E' => return Err(self.with_client_line(shard, read_error(&frame))),
            _ => {}
        }
        Ok(())
    }

    /// Ends the COPY on the chosen shards. A later row starts another.
    pub async fn close(&mut self, ctx: &mut StatementCtx<'_>, which: impl Fn(ShardId) -> bool + Sync) -> Result<()> {
        let chosen = |(index, copy): (usize, &ShardCopy)| {
            Some(ShardId(index as u16)).filter(|&shard| which(shard) && (copy.open || !copy.data.is_empty()))
        };
        let shards: Vec<ShardId> = self.copies.iter().enumerate().filter_map(chosen).collect();
        for &shard in &shards {
            self.copies[shard.index()].data.extend_from_slice(self.trailer);
            self.send_to(ctx, shard).await?;
            let connection = ctx.txn.connection(shard)?;
            connection.end_copy();
            connection.flush().await?;
        }
        for shard in shards {
            while ctx.txn.connection(shard)?.is_busy() {
                let frame = ctx.txn.connection(shard)?.next().await?;
                self.absorb(ctx, shard, frame)?;
                ctx.out.flush_if_full().await?;
            }
            self.copies[shard.index()] = ShardCopy::default();
        }
        Ok(())
    }

    /// Replaces the shard's line number in an error's context with the client's.
    fn with_client_line(&self, shard: ShardId, error: SqlError) -> SqlError {
        let copy = &self.copies[shard.index()];
        let Some((before, after)) = error.field(b'W').and_then(|context| context.split_once(", line ")) else {
            return error;
        };
        let (number, rest) = after.split_at(after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len()));
        let own: u64 = number.parse().unwrap_or(0);
        let line = own.checked_sub(self.header_lines).and_then(|own| copy.lines.find(own));
        let context = match line {
            Some(line) => format!("{before}, line {line}{rest}"),
            None if own <= self.header_lines => return error,
            None => format!("{before}{rest}"),
        };
        error.with(b'W', context)
    }
}
