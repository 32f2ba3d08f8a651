//! Which relations `FOR UPDATE` and the like lock, and the pseudo-column that names a row for locking it.

use super::graph::{BlockId, ColumnGraph, SourceKind};
use crate::sql::tree::{Call, ColumnRef, Expr, LockMode};

/// The name under which [`row_id_sql`] counts as a system column.
pub const ROW_ID: &str = "pgweave_row_id";

/// A text of a row's shard, `tableoid` and `ctid`. `prefix` is the relation's name and a dot, or empty.
pub fn row_id_sql(prefix: &str) -> String {
    format!("pgweave.row_id({prefix}tableoid, {prefix}ctid)")
}

/// The `ctid` in a call that [`row_id_sql`] has written.
pub(super) fn row_id_operand<'e>(call: &Call, operands: &'e [Expr]) -> Option<&'e ColumnRef> {
    let is_row_id = call.name.name == "row_id" && call.name.schema.as_deref() == Some("pgweave");
    let [table, place] = operands else { return None };
    let is_column = |column: &ColumnRef, name: &str| column.parts.last().is_some_and(|last| last == name);
    place.as_column().filter(|place| {
        is_row_id && is_column(place, "ctid") && table.as_column().is_some_and(|table| is_column(table, "tableoid"))
    })
}

/// Applies one clause to the block's relations of these names, or to all if there are none. As in Postgres, it reaches
/// into subqueries and views in `FROM`, and not into CTEs or the subqueries of expressions.
pub(super) fn apply_locking(graph: &mut ColumnGraph, block: BlockId, mode: LockMode, names: &[String]) {
    let mut pending = vec![(block, names)];
    while let Some((block, names)) = pending.pop() {
        pending.extend(graph.blocks[block].wrapped.map(|inner| (inner, names)));
        for source in graph.blocks[block].sources.clone() {
            let found = &mut graph.sources[source];
            let is_lockable = matches!(found.kind, SourceKind::Table(_) | SourceKind::View(..) | SourceKind::Subquery);
            if is_lockable && (names.is_empty() || names.contains(&found.name)) {
                let old = found.lock.unwrap_or(mode);
                found.lock =
                    Some(LockMode { strength: old.strength.max(mode.strength), wait: old.wait.max(mode.wait) });
                pending.extend(graph.inner_block(source).map(|inner| (inner, &[][..])));
            }
        }
    }
}
