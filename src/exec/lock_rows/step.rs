//! A locking step as a subplan, whose rows are spooled, or as the root, whose rows are locked as the client asks.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::candidates::{first_limit, with_hidden};
use super::reader::PlanReader;
use super::rows::LockedRows;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::fan_out::snapshot::{EarlyBind, release_snapshot};
use crate::exec::fan_out::spool::disk_error;
use crate::exec::fan_out::start::queue_bind;
use crate::exec::fan_out::state::PlanRun;
use crate::exec::fan_out::window::evaluate_clause;
use crate::exec::rows::{CursorPosition, Destination, RowSource};
use crate::exec::streams::ShardStreams;
use crate::integrity::RowVersion;
use crate::placement::{ShardId, ShardSet};
use crate::plan::{DistributedPlan, Fragment, LockCounts, LockRows, LockedTable, Target};
use crate::statement::{Request, StatementCtx};
use crate::txn::{Transaction, hold_versions};
use crate::wire::{Formats, Row};

/// Each takes several round trips.
const MOST_OUTER_ROWS: u64 = 10_000;

struct LockedRoot {
    reader: PlanReader,
    rows: LockedRows,
}

pub fn run_lock_subplan<'a>(
    ctx: &'a mut StatementCtx<'_>,
    run: &'a mut PlanRun<'_>,
    index: usize,
    code_writes: bool,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let mut reader = lend_snapshot(ctx, run, index, code_writes).await?;
        let shards = spool_rows(ctx, &mut reader, run, index).await;
        run.snapshot = reader.snapshot;
        shards.map(|shards| drop(run.locked_shards.insert(index, shards)))
    })
}

/// Returns the shards of the locked rows.
async fn spool_rows(
    ctx: &mut StatementCtx<'_>,
    reader: &mut PlanReader,
    run: &mut PlanRun<'_>,
    index: usize,
) -> Result<ShardSet> {
    let subplan = &run.plan.subplans[index];
    let (plan, shared, mut shards) = (plan_of(&subplan.fragment)?, reader.arguments.clone(), ShardSet::default());
    let (outer_rows, mut left) = match &plan.outer {
        None => (vec![None], u64::MAX),
        Some(outer) => (read_outer_rows(ctx, reader, &outer.plan).await?, outer.most.unwrap_or(u64::MAX)),
    };
    for outer in &outer_rows {
        let mut values = Vec::from_iter(outer.iter().flat_map(Row::values));
        let name = values.pop().flatten();
        reader.arguments = shared.with_texts(values.iter().map(|_| String::new()));
        reader
            .arguments
            .values
            .splice(shared.values.len().., values.iter().map(|value| value.map(Bytes::copy_from_slice)));
        let mut rows = LockedRows::open(ctx, reader, plan, &Formats::Binary, false).await?;
        let first = plan.candidates.description.columns.iter().flatten().next();
        rows.keeps_versions = first.is_some_and(|column| column.name == LockedTable::ID_OUTPUT);
        while left > 0
            && let Some((_, row)) = rows.next(ctx, reader, left).await?
        {
            let id = match rows.position() {
                CursorPosition::On([RowVersion { shard, relation, tid }]) => {
                    Some(format!("{:05} {relation} {tid}", shard.index()))
                }
                _ if rows.keeps_versions => return Err(SqlError::internal("a locked row has no id")),
                _ => None,
            };
            let own = row.values().take(plan.width).skip(usize::from(id.is_some()));
            // Without an outer row, NULL serves a subplan that has only its dummy column.
            run.spool.push(index, subplan, id.iter().map(|id| Some(id.as_bytes())).chain(own).chain([name]))?;
            left -= 1;
        }
        rows.close(ctx.txn);
        shards.union_with(&rows.shards.into_iter().collect());
        if left == 0 {
            break;
        }
    }
    Ok(shards)
}

async fn read_outer_rows(
    ctx: &mut StatementCtx<'_>,
    reader: &mut PlanReader,
    plan: &DistributedPlan,
) -> Result<Vec<Option<Row>>> {
    let (mut rows, mut all) = (reader.open(ctx, plan, Vec::new(), &Formats::Text, None, false).await?, Vec::new());
    if let (_, false) = rows.send(ctx, MOST_OUTER_ROWS + 1, Destination::Collect(&mut all)).await? {
        let message =
            format!("a subquery that locks rows on other shards can run for {MOST_OUTER_ROWS} outer rows at the most");
        return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Write it as a join."));
    }
    rows.close(ctx.txn);
    // Two such statements then lock in one order.
    all.sort_by(|one, other| one.values().cmp(other.values()));
    Ok(all.into_iter().map(Some).collect())
}

/// Locks the first rows that `request` asks for, while the statement can still start again. The result then owns the
/// statement's snapshot.
pub async fn open_lock_root(
    ctx: &mut StatementCtx<'_>,
    run: &mut PlanRun<'_>,
    request: Request<'_>,
    is_paged: bool,
    code_writes: bool,
) -> Result<Box<dyn RowSource>> {
    let (root, is_cursor) = (&run.plan.root.fragment, is_paged && request.max_rows == 0);
    let mut reader = lend_snapshot(ctx, run, run.plan.subplans.len(), code_writes).await?;
    let opening = async {
        let mut rows = LockedRows::open(ctx, &mut reader, plan_of(root)?, request.formats, is_cursor).await?;
        let wanted = if is_paged { request.max_rows.into() } else { u64::MAX };
        rows.lock_ahead(ctx, &mut reader, wanted).await.map(|()| rows)
    };
    match opening.await {
        Ok(rows) => Ok(Box::new(LockedRoot { reader, rows })),
        Err(error) => {
            run.snapshot = reader.snapshot;
            Err(error)
        }
    }
}

/// What the plan's locking steps can bind in the round trip that takes the snapshot: the check of each, and the first
/// listing of a simple one.
pub fn early_binds<'p>(
    ctx: &mut StatementCtx<'_>,
    run: &mut PlanRun<'p>,
    formats: &Formats,
) -> Result<Vec<EarlyBind<'p>>> {
    let (plan, mut binds) = (run.plan, Vec::new());
    for (index, fragment) in plan.fragments().enumerate().filter(|(_, fragment)| fragment.inputs.is_empty()) {
        let Target::LockRows(lock_rows) = &fragment.target else { continue };
        let (shards, arguments) = (ShardSet::one(check_shard(ctx.txn, run)), run.arguments.clone());
        binds.push(EarlyBind { sql: &fragment.sql, shards, arguments, formats: Formats::Text, portal: String::new() });

        let (candidates, time) = (&lock_rows.candidates, &ctx.names.time);
        let (LockCounts::Constant(clause), None, [], root) =
            (&lock_rows.counts, &lock_rows.outer, &candidates.subplans[..], &candidates.root.fragment)
        else {
            continue;
        };
        let window = evaluate_clause(clause, &plan.description.parameters, run.arguments, time)?;
        let arguments = run.arguments.with_texts(first_limit(lock_rows, window).map(|limit| limit.to_string()));
        let shards = root.known_shards(candidates.values(&arguments, time, run.pruning));
        // Only under the gate do two Binds get the same snapshot.
        if matches!(root.target, Target::Pruned(_))
            && !shards.is_empty()
            && !run.has_shared_snapshot()
            && ctx.txn.needs_gate(&shards)
            && !root.locks_in_place
            && window.1 > 0
        {
            let formats = if index == plan.subplans.len() { formats } else { &Formats::Binary };
            let (formats, portal) = (candidates.root_formats(&with_hidden(lock_rows, formats)), ctx.txn.new_portal());
            run.listings.insert(index, ShardStreams::new(&shards, portal.clone()));
            binds.push(EarlyBind { sql: &root.sql, shards, arguments, formats, portal });
        }
    }
    Ok(binds)
}

/// Only the home shard has the session's temporary tables.
fn check_shard(txn: &Transaction, run: &PlanRun<'_>) -> ShardId {
    if txn.keeps_home { ShardId::HOME } else { run.any }
}

/// Has Postgres check the query's privileges, which locking by row id would not, and moves the snapshot to a reader.
async fn lend_snapshot(
    ctx: &mut StatementCtx<'_>,
    run: &mut PlanRun<'_>,
    index: usize,
    code_writes: bool,
) -> Result<PlanReader> {
    let fragment = run.plan.subplans.get(index).map_or(&run.plan.root.fragment, |subplan| &subplan.fragment);
    if run.snapshot.is_none() || !fragment.inputs.is_empty() {
        let shard = check_shard(ctx.txn, run);
        ctx.txn.join(shard).await?;
        queue_bind(ctx, run, shard, &fragment.sql, fragment, &Formats::Text, "").await?;
        ctx.txn.finish_all(&ShardSet::one(shard)).await?;
    }
    let mut arguments = run.arguments.clone();
    arguments.formats = arguments.formats.then_binary(arguments.values.len(), fragment.inputs.len());
    for &input in &fragment.inputs {
        arguments.values.push(Some(run.spool.array(input).map_err(disk_error)?.into()));
    }
    let (no_hold, pruning) = (hold_versions(ctx.txn, &ShardSet::default())?, run.pruning.clone());
    Ok(PlanReader {
        snapshot: run.snapshot.take(),
        no_hold,
        listing: run.listings.remove(&index),
        arguments,
        pruning,
        any: run.any,
        code_writes,
        run_lock_subplan,
    })
}

fn plan_of(fragment: &Fragment) -> Result<&Arc<LockRows>> {
    if let Target::LockRows(plan) = &fragment.target {
        Ok(plan)
    } else {
        Err(SqlError::internal("a step locks no rows"))
    }
}

impl RowSource for LockedRoot {
    fn next<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        wanted: u64,
        formats: Option<&'a Formats>,
    ) -> BoxFuture<'a, Result<Option<(ShardId, Row)>>> {
        formats.into_iter().for_each(|formats| self.rows.formats.clone_from(formats));
        Box::pin(async move {
            let next = self.rows.next(ctx, &mut self.reader, wanted).await?;
            if next.is_none() {
                self.close(ctx.txn);
            }
            Ok(next)
        })
    }

    fn holds_rows(&self) -> bool {
        self.rows.holds_rows()
    }

    fn position(&self) -> CursorPosition<'_> {
        self.rows.position()
    }

    fn close(&mut self, txn: &mut Transaction) {
        self.rows.close(txn);
        // After the transaction's end, there is nothing left to release.
        self.reader.snapshot.take().and_then(|snapshot| release_snapshot(txn, snapshot).ok());
    }
}
