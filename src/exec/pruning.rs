//! Runs [`Plan::CompareRanges`](crate::plan::Plan::CompareRanges) and
//! [`Plan::IndexLookup`](crate::plan::Plan::IndexLookup), which prune shards by asking Postgres.
//!
//! An index and its table are read at different moments. That is sound if the sought row is found, or if the index
//! gives the same answer again while the statement takes its snapshots.

use std::cmp::Ordering;

use super::execution::Execution;
use crate::bind::IndexLookup;
use crate::error::Result;
use crate::index::shards_with;
use crate::placement::Keys;
use crate::plan::{PruningStage, RangeComparison};
use crate::statement::{StatementCtx, ask_any, describe_statement, resolve_statement};
use crate::txn::share_clock;
use crate::wire::Formats;

pub async fn look_up_shards(
    ctx: &mut StatementCtx<'_>,
    lookups: &[(&IndexLookup, Keys)],
    query: &mut Execution<'_>,
) -> Result<()> {
    for (lookup, keys) in lookups {
        if let Some(shards) = shards_with(ctx, &lookup.index, lookup.is_indirect, keys).await? {
            query.pruning.found.push((lookup.index.id, keys.clone(), shards));
        }
    }
    query.pruning.stage = PruningStage::IndexesRead;
    Ok(())
}

pub async fn compare_ranges(
    ctx: &mut StatementCtx<'_>,
    questions: &[RangeComparison],
    query: &mut Execution<'_>,
) -> Result<()> {
    let statement = resolve_statement(ctx, query.source).await?;
    let description = describe_statement(ctx, &statement).await?;
    if query.route.effects.clock.is_read {
        share_clock(ctx.txn).await?;
    }
    let sql = format!("SELECT {}", Vec::from_iter(questions.iter().map(RangeComparison::sql)).join(", "));
    let rows = ask_any(ctx, &sql, &description.parameters, query.request.arguments, &Formats::Text).await?;
    let order = |sign| match sign {
        '<' => Some(Ordering::Less),
        '=' => Some(Ordering::Equal),
        '>' => Some(Ordering::Greater),
        _ => None,
    };
    for (column, question) in questions.iter().enumerate() {
        let signs = rows.first().and_then(|row| row.text(column)).unwrap_or_default().chars();
        query.pruning.orders.push((question.clone(), signs.map(order).collect()));
    }
    query.pruning.stage = PruningStage::RangesCompared;
    Ok(())
}
