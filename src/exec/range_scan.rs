//! Runs [`Plan::RangeScan`](crate::plan::Plan::RangeScan): reads the first ranges in key order, and doubles the number
//! of shards until `LIMIT` is met.
//!
//! Each try is a whole read under one snapshot. Its rows are the answer if the last comes before every unread range.

use std::sync::Arc;

use super::effects::after_root;
use super::execution::Execution;
use super::outcome::Outcome;
use super::rows::{Destination, Rows};
use super::sink::Sink;
use super::streams::ShardStreams;
use crate::catalog::Rule;
use crate::error::Result;
use crate::exec::fan_out::open::open_fan_out;
use crate::exec::fan_out::run::run_fan_out;
use crate::exec::fan_out::window::evaluate_window;
use crate::placement::{Key, ShardSet};
use crate::plan::{DistributedPlan, Target, overlapping_ranges};
use crate::statement::{EmbeddedOids, StatementCtx};
use crate::wire::Row;

/// The largest `LIMIT` to try, since a try's rows are held in memory until they are known to be the answer.
const MOST_ROWS: u64 = 1000;

pub async fn run_range_scan(
    ctx: &mut StatementCtx<'_>,
    plan: &Arc<DistributedPlan>,
    query: &mut Execution<'_>,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let Some(found) = read_first_ranges(ctx, plan, query).await? else {
        return run_fan_out(ctx, plan, query, sink).await;
    };
    let columns = plan.description.columns.as_deref();
    let mut rows = Box::new(Rows::relayed(ShardStreams::buffered(found), EmbeddedOids::default()));
    rows.width = columns.map(<[_]>::len);
    let outcome = sink.receive(ctx, rows, columns, query.request).await?;
    after_root(ctx, query).await.map(|()| outcome)
}

/// `None` if all of the shards must be read.
async fn read_first_ranges(
    ctx: &mut StatementCtx<'_>,
    plan: &DistributedPlan,
    query: &mut Execution<'_>,
) -> Result<Option<Vec<Row>>> {
    let (root, request) = (&plan.root, query.request);
    let (Target::Pruned(filter), Some(columns), Some(order)) =
        (&root.fragment.target, &plan.description.columns, root.order.first())
    else {
        return Ok(None);
    };
    let (distribution, (_, wanted)) =
        (&filter.distribution, evaluate_window(plan, request.arguments, &ctx.names.time)?);
    let embedded = EmbeddedOids::new(&ctx.names.catalog, columns.iter().map(|column| column.type_oid), request.formats);
    let is_small = wanted <= MOST_ROWS && embedded.is_empty() && ctx.txn.validity.index_reads.is_empty();
    let (Rule::Range(cuts), true) = (&distribution.rule, is_small) else { return Ok(None) };
    let mut ranges = overlapping_ranges(filter, plan.values(request.arguments, &ctx.names.time, &query.pruning));
    let is_backward = order.descending != cuts.descending[0];
    if is_backward {
        ranges.reverse();
    }

    for count in (0..).map(|doublings| 1 << doublings) {
        let mut shards = ShardSet::default();
        let is_unread = |&range: &usize| {
            shards.insert(distribution.owner(range));
            shards.len() > count
        };
        let Some(unread) = ranges.iter().position(is_unread) else { break };
        query.pruning.ranges = Some((distribution.group.id, ranges[..unread].into()));
        let opened = open_fan_out(ctx, plan, query, false).await;
        query.pruning.ranges = None;
        let (mut rows, mut found) = (opened?, Vec::new());
        rows.send(ctx, u64::MAX, Destination::Collect(&mut found)).await?;

        let edge = &cuts.bounds[ranges[unread] - usize::from(!is_backward)].values[0];
        let key = found.last().and_then(|row| Key::from_binary(distribution.key[0].kind, row.value(columns.len())?));
        let comes_before = key.is_some_and(|key| if order.descending { key > *edge } else { key < *edge });
        if found.len() as u64 == wanted && (comes_before || wanted == 0) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}
