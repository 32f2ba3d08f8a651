//! Optimizations for a range-sharded key: reading the ranges in order, and one index scan for each value of a bucket
//! column.

use super::planner::{Planned, Planner};
use crate::bind::{BlockId, SourceId, VarId};
use crate::placement::Family;
use crate::sql::quote_name;
use crate::sql::tree::{Body, Query};

const MAX_BUCKETS: i64 = 64;

pub(super) fn first_sort_var(planner: &Planner, block: BlockId) -> Planned<Option<VarId>> {
    let (Some(item), found) = (planner.query(block)?.order_by.first(), &planner.graph.blocks[block]) else {
        return Ok(None);
    };

    Ok(match planner.output_position(&item.expr, &planner.output_names(block)?) {
        Some(position) => {
            found.outputs.get(position - 1).filter(|_| !found.has_unknown_columns).and_then(|output| output.var)
        }
        None => item.expr.as_column().and_then(|column| planner.graph.var_at(column.span)),
    })
}

/// Whether reading the ranges forward or backward gives the query's rows in its order.
pub(super) fn is_range_order(planner: &Planner, driver: SourceId, var: VarId, query: &Query) -> bool {
    let (source, item) = (&planner.graph.sources[driver], &query.order_by[0]);
    let Some((table, distribution)) = source.table().and_then(|table| Some((table, table.distribution()?))) else {
        return false;
    };
    let key = distribution.key[0].index;
    distribution.group.order.is_some()
        && distribution.is_computable()
        && source.vars[key] == var
        && (item.nulls_first == item.descending || table.columns[key].not_null)
        && planner.draft.subplans.is_empty()
        && planner.graph.blocks.iter().all(|block| !block.volatile && !block.locks)
}

/// With a key such as `(bucket, created)` and no bucket given, replaces the table with one ordered scan for each
/// bucket, which Postgres merges. Two more scans cover any buckets that were added after planning.
pub(super) fn scan_each_bucket(planner: &mut Planner, query: &Query) -> Planned<()> {
    let graph = planner.graph;
    let (Body::Select(_), [source], [block]) = (&query.body, &graph.sources[..], &graph.blocks[..]) else {
        return Ok(());
    };
    let (Some(table), Some(mention), keys) = (source.table(), source.mention, graph.key_vars(0)) else {
        return Ok(());
    };
    let is_ranged = table.distribution().is_some_and(|each| each.group.order.is_some() && each.parent().is_none());
    let is_plain = !block.locks
        && !block.volatile
        && !source.whole_row
        && source.system_columns.is_empty()
        && graph.references.iter().all(|each| !each.qualified)
        && !keys.iter().all(|key| block.grouped.contains(key));
    let &[bucket, second, ..] = &keys[..] else { return Ok(()) };
    let is_indexed = table
        .primary_key()
        .is_some_and(|key| key.iter().zip(table.key_columns()).all(|(name, column)| *name == column.name));
    if !is_ranged
        || !is_plain
        || !is_indexed
        || graph.vars[bucket].family != Some(Family::Integer)
        || graph.has_values(bucket, true)
        || graph.key_filter(0).is_some_and(|filter| filter.lookup.is_some())
    {
        return Ok(());
    }
    let is_sorted = first_sort_var(planner, 0)? == Some(second) && !block.aggregates;
    if !is_sorted && !graph.has_values(second, true) {
        return Ok(());
    }
    let Some((least, greatest)) =
        planner.extremes(table)?.filter(|(least, greatest)| greatest.saturating_sub(*least) < MAX_BUCKETS)
    else {
        return Ok(());
    };
    let name = |&var: &VarId| quote_name(&graph.vars[var].name);
    let columns = Vec::from_iter(source.vars.iter().filter(|&&var| graph.vars[var].used).map(name)).join(", ");
    let direction = if query.order_by.first().is_some_and(|item| item.descending) { " DESC" } else { "" };
    let order =
        Vec::from_iter(keys[1..].iter().take_while(|&&var| graph.vars[var].used).map(|var| name(var) + direction));
    let order = if is_sorted { format!(" ORDER BY {}", order.join(", ")) } else { String::new() };
    let conditions =
        (least..=greatest).map(|value| format!("= {value}")).chain([format!("< {least}"), format!("> {greatest}")]);
    let scans = conditions.map(|condition| {
        format!(
            "(SELECT {columns} FROM {} WHERE {} {condition}{order})",
            planner.tokens.source(mention.span),
            name(&bucket)
        )
    });
    planner.edit(mention.span, format!("({}) {}", Vec::from_iter(scans).join(" UNION ALL "), quote_name(&source.name)));
    Ok(())
}
