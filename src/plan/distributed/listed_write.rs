//! Plans a write whose rows are [listed first](super::listing). Each listed row goes to the shard that has it, and each
//! new row to the shard of its key.

use std::sync::Arc;

use super::planner::{IntermediateResult, Planned, Planner, decline};
use super::recursive::plan_recursively;
use super::stored_values::{RoutedRows, plan_subqueries};
use super::write_step::WriteStep;
use crate::bind::BlockId;
use crate::catalog::Table;
use crate::plan::steps::{Fallback, Repartition, Target, Work};
use crate::sql::tree::{Body, MergeAction};

/// `rows` is the block of the listed rows. They are locked, so any snapshot will do for the write.
pub(super) fn plan_listed_write(
    planner: &mut Planner,
    (block, rows): (BlockId, BlockId),
    table: &Arc<Table>,
    verb: &'static str,
) -> Planned<WriteStep> {
    let graph = planner.graph;
    if planner.live_sources(rows).any(|source| graph.sources[source].is_locked_table()) {
        return decline("its rows cannot be locked before they are written");
    }
    plan_subqueries(planner, block, Some(rows))?;
    let (gathered, key) = match planner.draft.locked.get(&rows) {
        Some((gathered, _)) => (gathered.clone(), Vec::new()),
        None => gather_rows(planner, block, rows, table)?,
    };
    let target = match table.distribution() {
        None => Target::Home,
        Some(_) if planner.live_blocks(block).any(|inner| graph.blocks[inner].home) => {
            return decline("it needs the home shard for each row that it has written");
        }
        Some(distribution) => {
            let repartition = Repartition { row_id: Some(0), ..Repartition::new(distribution, key) };
            planner.repartition(&gathered, repartition, false);
            Target::Repartitioned(gathered.subplan)
        }
    };
    let sql = planner.render(planner.query(block)?.span);
    Ok(WriteStep { sql, target, work: Work::Store, verb, position: None, fallback: Fallback::None })
}

/// Computes the listed rows from those that are locked. Also returns the columns that hold the key of a new row.
fn gather_rows(
    planner: &mut Planner,
    block: BlockId,
    rows: BlockId,
    table: &Table,
) -> Planned<(IntermediateResult, Vec<usize>)> {
    let clauses = if let Body::Merge(merge) = &planner.query(block)?.body { &merge.clauses[..] } else { &[] };
    plan_recursively(planner, rows)?;
    let span = planner.query(rows)?.span;
    let (sql, names) = (planner.render(span), planner.output_names(rows)?);
    let (mut routed, mut key) = (RoutedRows { sent: names.clone(), kinds: planner.kinds(&sql)? }, Vec::new());
    for clause in clauses {
        if let MergeAction::Insert { columns, values } = &clause.action {
            let columns = Vec::from_iter(columns.iter().filter_map(|name| table.column(name)));
            let values = Vec::from_iter(values.iter().map(|value| planner.render(value.span)));
            key = routed.add_key(table, &columns, &values)?;
        }
    }
    for sql in &mut routed.sent[names.len()..] {
        *sql = format!("CASE WHEN pgweave_id IS NULL THEN {sql} END");
    }
    let (target, work) = planner.final_target(rows);
    let sql = format!("SELECT {} FROM ({sql}) listed", routed.sent.join(", "));
    let gathered = planner.gather_as(&sql, &routed.kinds, target, work)?;
    planner.mark_replaced(rows);
    planner.edit(span, planner.select_from(&gathered, &names));
    Ok((gathered, key))
}
