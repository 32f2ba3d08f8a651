//! Runs a locking query again for the candidates whose rows have changed.

use std::collections::BTreeMap;

use super::candidates::ListedRow;
use super::reader::PlanReader;
use super::tables::{HeldRow, read_values};
use crate::error::{Result, Retry, SqlError};
use crate::placement::ShardId;
use crate::plan::{LockRows, RecheckValue};
use crate::sql::nullable_array_text;
use crate::statement::StatementCtx;
use crate::wire::{Formats, Row};

/// The query's row for each candidate, with the shard that has computed it. `None` if the candidate no longer qualifies.
pub async fn recheck(
    ctx: &mut StatementCtx<'_>,
    reader: &mut PlanReader,
    plan: &LockRows,
    formats: &Formats,
    locked: &mut [(ListedRow, Vec<HeldRow>)],
) -> Result<Vec<Option<(ShardId, Row)>>> {
    let is_due = |rows: &[HeldRow]| plan.computes_late || rows.iter().any(|row| row.is_changed);
    for (number, table) in plan.tables.iter().enumerate() {
        let due = locked.iter_mut().filter(|(_, rows)| is_due(rows));
        read_values(ctx.txn, table, due.map(|(_, rows)| &mut rows[number]).collect()).await?;
    }
    let (mut answers, mut by_shard) = (Vec::new(), BTreeMap::<Option<ShardId>, Vec<usize>>::new());
    for (number, (candidate, rows)) in locked.iter().enumerate() {
        answers.push((!is_due(rows)).then(|| (candidate.shard, candidate.row.clone())));
        if plan.rechecks_in_place && rows.iter().any(|row| row.shard != candidate.shard) {
            // The rows that its subqueries need are on another shard now.
            return Err(Retry::RowMoved.into());
        }
        if is_due(rows) && rows.iter().all(|row| row.values.is_some()) {
            by_shard.entry(plan.rechecks_in_place.then_some(candidate.shard)).or_default().push(number);
        }
    }
    for (shard, numbers) in by_shard {
        let array = |&value: &RecheckValue| nullable_array_text(numbers.iter().map(|&at| value_of(&locked[at], value)));
        let (arrays, formats) = (Vec::from_iter(plan.values.iter().map(array)), formats.then_binary(plan.width, 1));
        for (shard, row) in reader.read_all(ctx, &plan.recheck, arrays, &formats, shard).await? {
            let position = row.text(plan.width).and_then(|text| text.parse::<usize>().ok()?.checked_sub(1));
            let number = position.and_then(|position| numbers.get(position));
            answers[*number.ok_or_else(|| SqlError::internal("a rechecked row is unreadable"))?] = Some((shard, row));
        }
    }
    Ok(answers)
}

fn value_of((candidate, rows): &(ListedRow, Vec<HeldRow>), value: RecheckValue) -> Option<&str> {
    match value {
        RecheckValue::Listed(column) => candidate.hidden(column),
        RecheckValue::Locked { table, column } => rows[table].values.as_ref()?.text(column),
        RecheckValue::IsChanged => rows.iter().any(|row| row.is_changed).then_some(""),
    }
}
