//! The rows that a locking query would return if it took no locks.

use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;

use super::reader::PlanReader;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::fan_out::window::root_rows;
use crate::exec::rows::{Destination, Rows};
use crate::placement::ShardId;
use crate::plan::LockRows;
use crate::statement::StatementCtx;
use crate::txn::Transaction;
use crate::wire::{Formats, Row};

/// Extra candidates to list, since other sessions may have locked or changed some.
const SPARE: u64 = 16;
/// A listing that has run out is repeated with a limit this many times as high.
const GROWTH: u64 = 8;
/// How many rows are read at a time. A listing of no more is read whole, which saves a round trip.
const PAGE: u64 = 1000;
/// What it takes to remember one candidate.
const TRIED_BYTES: usize = 32;

pub struct ListedRow {
    /// The shard that has computed the row.
    pub shard: ShardId,
    pub row: Row,
    width: usize,
}

pub struct Candidates {
    /// The open listing. It is paged, so that the connections are free for locking.
    rows: Option<Box<Rows>>,
    queue: VecDeque<(ShardId, Row)>,
    is_cursor: bool,
    /// The listing's limit, and how many rows it has given.
    limit: Option<u64>,
    listed: u64,
    /// For a hash of the hidden columns, how many such candidates have been taken, and how many this listing has given.
    tried: HashMap<u64, (u32, u32)>,
}

impl ListedRow {
    pub fn hidden(&self, column: usize) -> Option<&str> {
        self.row.text(self.width + column)
    }
}

impl Candidates {
    pub fn new(limit: Option<u64>, is_cursor: bool) -> Self {
        Self { rows: None, queue: VecDeque::new(), is_cursor, limit, listed: 0, tried: HashMap::new() }
    }

    pub async fn list(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        reader: &mut PlanReader,
        plan: &LockRows,
        formats: &Formats,
    ) -> Result<()> {
        let is_paged = self.is_cursor || self.limit.is_none_or(|limit| limit >= PAGE);
        let (limit, formats) = (Vec::from_iter(self.limit.map(|limit| limit.to_string())), with_hidden(plan, formats));
        let mut rows = match reader.listing.take() {
            Some(streams) => {
                root_rows(&ctx.names.catalog, &plan.candidates, streams, (0, self.limit.unwrap_or(u64::MAX)), &formats)
            }
            None => reader.open(ctx, &plan.candidates, limit, &formats, None, is_paged).await?,
        };
        // Statements without ORDER BY then lock in one order too.
        rows.is_by_shard = true;
        (self.rows, self.listed) = (Some(rows), 0);
        if is_paged { Ok(()) } else { self.read_page(ctx, plan, &formats, PAGE).await }
    }

    /// The next candidates: up to `most`, and no more once they have `bytes`. Empty at the end.
    pub async fn take(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        reader: &mut PlanReader,
        plan: &LockRows,
        formats: &Formats,
        most: u64,
        bytes: usize,
    ) -> Result<Vec<ListedRow>> {
        let (mut taken, mut size) = (Vec::new(), 0);
        while (taken.len() as u64) < most && size < bytes {
            if let Some((shard, row)) = self.queue.pop_front() {
                size += row.0.bytes().len();
                taken.push(ListedRow { shard, row, width: plan.width });
            } else if self.rows.is_some() {
                self.read_page(ctx, plan, &with_hidden(plan, formats), PAGE.min(most - taken.len() as u64)).await?;
            } else if self.limit == Some(self.listed) {
                self.limit = Some(self.listed.saturating_mul(GROWTH));
                self.tried.values_mut().for_each(|(_, given)| *given = 0);
                self.list(ctx, reader, plan, formats).await?;
            } else {
                break;
            }
        }
        Ok(taken)
    }

    async fn read_page(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        plan: &LockRows,
        formats: &Formats,
        most: u64,
    ) -> Result<()> {
        let (Some(rows), mut page) = (&mut self.rows, Vec::new()) else { return Ok(()) };
        if self.is_cursor {
            rows.streams.fetch_as = Some(plan.candidates.root_formats(formats));
        }
        let (count, has_ended) = rows.send(ctx, most, Destination::WithShards(&mut page)).await?;
        self.listed += count;
        if has_ended {
            self.close(ctx.txn);
        }
        let hidden = plan.candidates.description.columns.as_ref().map_or(0, Vec::len) - plan.width;
        for (shard, row) in page {
            if self.limit.is_some() {
                let hash = self.tried.hasher().hash_one(Vec::from_iter(row.values().skip(plan.width).take(hidden)));
                let (taken, given) = self.tried.entry(hash).or_default();
                *given += 1;
                if *given <= *taken {
                    continue;
                }
                *taken += 1;
            }
            self.queue.push_back((shard, row));
        }
        if self.tried.len() * TRIED_BYTES > ctx.txn.cluster.config().limits.gather_size {
            let message = "the statement tries to lock more rows than limits.gather_size lets it remember";
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Lock fewer at a time."));
        }
        Ok(())
    }

    pub fn holds_rows(&self) -> bool {
        !self.queue.is_empty() || self.rows.as_ref().is_some_and(|rows| rows.holds_rows())
    }

    pub fn close(&mut self, txn: &mut Transaction) {
        self.rows.take().into_iter().for_each(|mut rows| rows.close(txn));
    }
}

/// The limit of a query's first listing, given its `OFFSET` and `LIMIT`.
pub fn first_limit(plan: &LockRows, (offset, limit): (u64, u64)) -> Option<u64> {
    let needed = limit.min(plan.most.unwrap_or(u64::MAX)).saturating_add(offset);
    plan.is_limited().then(|| needed.saturating_add(SPARE).min(i64::MAX as u64))
}

pub fn with_hidden(plan: &LockRows, formats: &Formats) -> Formats {
    formats.then_binary(plan.width, plan.candidates.description.columns.as_ref().map_or(0, Vec::len) - plan.width)
}
