//! What the writes of given rows have in common: the values' types, the rows' keys, and the subqueries that remain.

use super::gather::ColumnType;
use super::planner::{Planned, Planner, decline};
use super::recursive::{materialize, plan_recursively};
use super::temporary::{is_wrapped, wrap_temporaries};
use crate::bind::BlockId;
use crate::catalog::{Table, TableColumn};
use crate::placement::key_sql;
use crate::plan::defaults::for_row;
use crate::sql::quote_name;
use crate::wire::oid::{INT8, INTERVAL};

/// The select list of a subplan whose rows are repartitioned.
pub(super) struct RoutedRows {
    pub sent: Vec<String>,
    pub kinds: Vec<ColumnType>,
}

impl RoutedRows {
    /// Adds what the proxy needs to route a new row, whose `columns` have the `values` of the list. Returns the positions
    /// of the key's columns.
    pub fn add_key(&mut self, table: &Table, columns: &[&TableColumn], values: &[String]) -> Planned<Vec<usize>> {
        let mut key = Vec::new();
        for (column, own) in table.key_columns().zip(table.distribution().into_iter().flat_map(|each| &each.key)) {
            let given = columns.iter().zip(values).find(|(each, _)| **each == column).map(|(_, value)| value);
            let value = match given {
                _ if column.generated => for_row(table, &quote_name(&column.name), columns, values),
                None => return decline("its key is unknown"),
                // The row is routed by the value as it will be stored: rounded, or without trailing spaces.
                Some(value) if column.base_typmod != -1 => format!("CAST({value} AS {})", column.sql_type),
                Some(value) => match self.sent.iter().position(|sent| sent == value) {
                    Some(index) if !own.kind.is_hashed() => {
                        key.push(index);
                        continue;
                    }
                    _ => value.clone(),
                },
            };
            key.push(self.sent.len());
            self.sent.push(key_sql(&value, own.kind));
            self.kinds.push((if own.kind.is_hashed() { INT8 } else { column.base_type }, None));
        }
        Ok(key)
    }
}

/// Casts to the column's type without its length or precision. The write applies those by the rules of assignment.
pub(super) fn cast_sql(planner: &Planner, value: &str, column: &TableColumn) -> String {
    let catalog = planner.names.catalog;
    let base = catalog.type_of(column.base_type).filter(|base| base.oid != INTERVAL);
    // A cast to an array of a domain would apply the domain's length, and cut a value that is too long.
    let element = base.filter(|base| base.is_array).and_then(|array| catalog.base_of_elements(array));
    let base = element.filter(|it| it.oid != INTERVAL).and_then(|it| catalog.type_of(it.array?)).or(base);
    format!("CAST({value} AS {})", base.map_or(&column.sql_type, |base| &base.name))
}

/// Makes the write's subqueries fit to run on any shard, except for the one that gives its `rows`.
pub(super) fn plan_subqueries(planner: &mut Planner, write: BlockId, rows: Option<BlockId>) -> Planned<()> {
    let graph = planner.graph;
    let is_other = |&inner: &BlockId| graph.blocks[inner].parent == Some(write) && Some(inner) != rows;
    for inner in Vec::from_iter(planner.live_blocks(write).filter(is_other)) {
        let portable = planner
            .live_sources(inner)
            .all(|source| !graph.sources[source].is_distributed() && !planner.needs_home(source));
        match planner.stands_alone(inner) {
            true => drop(materialize(planner, inner)?),
            false if portable => {}
            false => plan_correlated(planner, inner)?,
        }
    }
    Ok(())
}

fn plan_correlated(planner: &mut Planner, block: BlockId) -> Planned<()> {
    wrap_temporaries(planner, block)?;
    let sources = &planner.graph.sources;
    for source in Vec::from_iter(planner.live_sources(block).filter(|&source| is_wrapped(&sources[source]))) {
        materialize(planner, sources[source].block)?;
    }
    plan_recursively(planner, block)?;
    match planner.live_sources(block).any(|source| planner.needs_home(source)) {
        true => decline("a subquery needs the home shard for each row"),
        false => Ok(()),
    }
}

/// Leaves the block with tables only if one step can read them together with the block's inputs.
pub(super) fn plan_tables(planner: &mut Planner, block: BlockId) -> Planned<()> {
    let (sources, sql) = (&planner.graph.sources, planner.render(planner.graph.blocks[block].span));
    let has_distributed = planner.live_sources(block).any(|source| sources[source].is_distributed());
    let (target, work) = planner.final_target(block);
    let reads_late = !planner.stepwise && !planner.fragment(&sql, target, work).inputs.is_empty();
    if has_distributed || reads_late { plan_recursively(planner, block) } else { Ok(()) }
}
