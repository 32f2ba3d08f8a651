//! Checks the keys that a statement's writes store, and the defaults that they use.

use std::sync::Arc;

use super::keys::is_on_shard;
use super::proof::{Claim, Proven, Prover, Site, Unproven, ensure};
use super::tracer::Tracer;
use super::value::Traced;
use crate::bind::defaults::key_sources;
use crate::catalog::{Table, Trigger};
use crate::sql::tree::{Body, MergeAction, Overriding, Query, Span};

/// A new row's values, in the order of the column list. `None` stands for `DEFAULT`.
type NewRow = Vec<Option<Traced>>;

/// Returns the events that the write may fire.
pub(super) fn check_write(proof: &mut Prover, tracer: Tracer, query: &Query, table: &Arc<Table>) -> Proven<u16> {
    let block = &tracer.graph.blocks[tracer.block_of(query).ok_or(Unproven)?];
    let is_distributed = table.distribution().is_some();
    let mut events = 0;
    if !block.assigned.is_empty() {
        events |= Trigger::UPDATE;
        let assigns_key = key_sources(table).iter().any(|column| block.assigned.contains(&column.name));
        ensure(!is_distributed || !assigns_key || !block.moves_rows)?;
        if (query.span.start..query.span.end).any(|at| tracer.tokens.is_default(Span::new(at, at + 1))) {
            let assigned = block.assigned.iter().filter_map(|name| table.column_index(name));
            assigned.for_each(|index| proof.claim(Claim::Default(table.oid, index)));
        }
    }
    if block.deletes {
        events |= Trigger::DELETE;
    }
    ensure(block.arbiters.is_empty())?;
    let row_at = |cells: &[Span]| {
        let expands = |&cell: &Span| tracer.tokens.token(tracer.tokens.strip(cell).end.wrapping_sub(1)) == "*";
        let cell = |&cell: &Span| (!tracer.tokens.is_default(cell)).then(|| tracer.value_at(cell));
        (!cells.iter().any(expands)).then(|| NewRow::from_iter(cells.iter().map(cell)))
    };
    match &query.body {
        Body::Insert(insert) => {
            events |= Trigger::INSERT;
            let rows = match (insert.rows(), &insert.source) {
                _ if insert.assigns_parts || insert.overriding == Some(Overriding::User) => vec![None],
                (Some(rows), _) => rows.iter().map(|&row| row_at(&tracer.tokens.split(row))).collect(),
                (None, Some(source)) => {
                    vec![tracer.outputs(source).map(|all| all.into_iter().map(|(_, value)| Some(value)).collect())]
                }
                (None, None) => vec![Some(Vec::new())],
            };
            rows.into_iter().try_for_each(|row| check_new_row(proof, table, &insert.columns, row))?;
        }
        Body::Merge(merge) => {
            for clause in &merge.clauses {
                if let MergeAction::Insert { columns, values } = &clause.action {
                    events |= Trigger::INSERT;
                    let row = row_at(&Vec::from_iter(values.iter().map(|value| value.span)));
                    // `OVERRIDING USER VALUE` is not in the tree.
                    let is_given = table.columns.iter().all(|column| column.identity.is_none());
                    check_new_row(proof, table, columns, row.filter(|_| is_given))?;
                }
            }
        }
        _ => {}
    }
    Ok(events)
}

/// `row` is `None` if its values are not known by position.
fn check_new_row(proof: &mut Prover, table: &Arc<Table>, columns: &[String], row: Option<NewRow>) -> Proven {
    let value = |index: usize| {
        let name = &table.columns[index].name;
        let position = if columns.is_empty() { Some(index) } else { columns.iter().position(|own| own == name) };
        row.as_ref()?.get(position?)?.clone()
    };
    for (index, column) in table.columns.iter().enumerate() {
        if (column.default.is_some() || column.identity.is_some()) && value(index).is_none() {
            proof.claim(Claim::Default(table.oid, index));
        }
    }
    let lists = |index: usize| Vec::from_iter(value(index).map(|value| vec![value]));
    ensure(table.distribution().is_none() || proof.site != Site::Home && is_on_shard(proof, table, &lists, true))
}
