//! The rows of a locking query, which are locked as they are asked for.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::candidates::{Candidates, first_limit};
use super::reader::PlanReader;
use super::recheck::recheck;
use super::tables::lock_candidates;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::fan_out::window::evaluate_clause;
use crate::exec::rows::CursorPosition;
use crate::integrity::RowVersion;
use crate::placement::ShardId;
use crate::plan::{LockCounts, LockRows};
use crate::statement::StatementCtx;
use crate::txn::Transaction;
use crate::wire::{Formats, Row};

/// The most rows, and about the most bytes, that are locked before any of them is passed on.
const BATCH_ROWS: u64 = 10_000;
const BATCH_BYTES: usize = 16 << 20;

/// The versions that have been locked for a row, if they are known.
type Versions = Option<Vec<RowVersion>>;

pub struct LockedRows {
    plan: Arc<LockRows>,
    candidates: Candidates,
    pub formats: Formats,
    /// What is left of `OFFSET` and `LIMIT`.
    skip: u64,
    take: u64,
    /// For `WITH TIES`, the rank of the last row within the limit, until a row has another.
    last_rank: Option<String>,
    /// With `keeps_versions`, each row comes with the versions that have been locked for it.
    ready: VecDeque<((ShardId, Row), Versions)>,
    pub keeps_versions: bool,
    /// Those of the last row that was given.
    current: Option<Versions>,
    /// The shards of the rows that the query returns.
    pub shards: BTreeSet<ShardId>,
}

impl LockedRows {
    /// `is_cursor` means that each `FETCH` chooses its own formats.
    pub async fn open(
        ctx: &mut StatementCtx<'_>,
        reader: &mut PlanReader,
        plan: &Arc<LockRows>,
        formats: &Formats,
        is_cursor: bool,
    ) -> Result<Self> {
        let (skip, limit) = evaluate_counts(ctx, reader, plan).await?;
        let take = limit.min(plan.most.unwrap_or(u64::MAX));
        let mut candidates = Candidates::new(first_limit(plan, (skip, limit)), is_cursor);
        if take > 0 {
            candidates.list(ctx, reader, plan, formats).await?;
        }
        let (ready, shards) = Default::default();
        Ok(Self {
            plan: plan.clone(),
            candidates,
            formats: formats.clone(),
            skip,
            take,
            last_rank: None,
            ready,
            keeps_versions: is_cursor,
            current: None,
            shards,
        })
    }

    /// The next row. Those that its reader is sure to ask for, `wanted` in all, may be locked with it.
    pub async fn next(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        reader: &mut PlanReader,
        wanted: u64,
    ) -> Result<Option<(ShardId, Row)>> {
        if self.ready.is_empty() {
            self.lock_ahead(ctx, reader, wanted).await?;
        }
        let row;
        (row, self.current) = self.ready.pop_front().unzip();
        Ok(row)
    }

    pub fn position(&self) -> CursorPosition<'_> {
        let on = |versions| Option::as_deref(versions).map_or(CursorPosition::Unknown, CursorPosition::On);
        self.current.as_ref().map_or(CursorPosition::Off, on)
    }

    /// Locks until `wanted` rows are ready, or a batch is full, or the rows have ended.
    pub async fn lock_ahead(&mut self, ctx: &mut StatementCtx<'_>, reader: &mut PlanReader, wanted: u64) -> Result<()> {
        // After a restart the transaction goes on, and an open listing would keep it from altering the tables.
        self.lock_batches(ctx, reader, wanted).await.inspect_err(|error| {
            if error.retry().is_some() {
                self.candidates.close(ctx.txn);
            }
        })
    }

    async fn lock_batches(&mut self, ctx: &mut StatementCtx<'_>, reader: &mut PlanReader, wanted: u64) -> Result<()> {
        let (plan, wanted, mut bytes) = (self.plan.clone(), wanted.min(BATCH_ROWS), 0);
        while (self.ready.len() as u64) < wanted && bytes < BATCH_BYTES && (self.take > 0 || self.last_rank.is_some()) {
            let needed = (wanted - self.ready.len() as u64).min(self.take.max(1)).saturating_add(self.skip);
            let batch =
                self.candidates.take(ctx, reader, &plan, &self.formats, needed.min(BATCH_ROWS), BATCH_BYTES).await?;
            if batch.is_empty() {
                (self.take, self.last_rank) = (0, None);
            }
            let held = lock_candidates(ctx, reader.hold(), &plan, &batch).await?;
            let mut locked =
                Vec::from_iter(batch.into_iter().zip(held).filter_map(|(each, held)| Some((each, held.ok()?))));
            let answers = recheck(ctx, reader, &plan, &self.formats, &mut locked).await?;
            for ((candidate, held), answer) in locked.iter().zip(answers) {
                let rank = plan.rank.and_then(|column| candidate.hidden(column));
                if let Some(answer) = answer.filter(|_| self.admit(rank)) {
                    bytes += answer.1.0.bytes().len();
                    self.shards.extend(held.iter().map(|row| row.shard));
                    let versions = self.keeps_versions.then(|| held.iter().map(|row| row.version).collect());
                    self.ready.push_back((answer, versions.flatten()));
                }
            }
            ctx.txn.activity.check()?;
        }
        Ok(())
    }

    /// Counts a locked row, and says whether the query returns it. As in Postgres, `OFFSET` skips locked rows.
    fn admit(&mut self, rank: Option<&str>) -> bool {
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        if self.take == 0 {
            self.last_rank.take_if(|last| Some(last.as_str()) != rank);
            return self.last_rank.is_some();
        }
        (self.take, self.last_rank) = (self.take - 1, rank.map(String::from));
        true
    }

    pub fn holds_rows(&self) -> bool {
        !self.ready.is_empty() || self.candidates.holds_rows()
    }

    pub fn close(&mut self, txn: &mut Transaction) {
        self.candidates.close(txn);
    }
}

/// The values of `OFFSET` and `LIMIT`.
async fn evaluate_counts(ctx: &mut StatementCtx<'_>, reader: &mut PlanReader, plan: &LockRows) -> Result<(u64, u64)> {
    let rows = match &plan.counts {
        LockCounts::Constant(clause) => {
            return evaluate_clause(
                clause,
                &plan.candidates.description.parameters,
                &reader.arguments,
                &ctx.names.time,
            );
        }
        LockCounts::Computed(plan) => reader.read_all(ctx, plan, Vec::new(), &Formats::Text, None).await?,
    };
    let count = |column, clause: &str, code: SqlState| {
        let count = rows.first().and_then(|(_, row)| row.text(column)).map(str::parse::<u64>).transpose();
        count.map_err(|_| SqlError::new(code, format!("{clause} must not be negative")))
    };
    let offset = count(1, "OFFSET", SqlState::INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE)?;
    Ok((offset.unwrap_or(0), count(0, "LIMIT", SqlState::INVALID_ROW_COUNT_IN_LIMIT_CLAUSE)?.unwrap_or(u64::MAX)))
}
