//! Plans the CTEs of a statement that writes. Each CTE runs first and once, and its intermediate result replaces its
//! uses.

use std::sync::Arc;

use super::cte_isolation::{ContestedIndex, isolate_later_parts};
use super::cte_order::{BODY, StatementParts};
use super::gather::numbered;
use super::insert::WrittenKeys;
use super::lock_rows::PlanStatement;
use super::locks::plan_locks;
use super::planner::{IntermediateResult, Planned, Planner, decline};
use super::recursive::{materialize, plan_recursively};
use super::returning::body_as_cte;
use super::stored_values::plan_tables;
use super::write::plan_write_after;
use crate::bind::{BlockId, SourceId};
use crate::plan::locked_table::LockedTable;
use crate::plan::steps::{Fallback, Fragment, SnapshotWrite, Target};
use crate::sql::quote_name;
use crate::sql::tree::{Body, Cte, Query, Span, TableName};
use crate::wire::oid::INT8;

/// The order of the text usually satisfies foreign keys at each step, so it is tried before Postgres's order.
pub(super) fn materialize_ctes(planner: &mut Planner, query: &Query, plan_inner: PlanStatement) -> Planned<()> {
    let (graph, Some(with)) = (planner.graph, &query.with) else { return Ok(()) };
    let parts = StatementParts::new(planner, with);
    let (as_written, unread): (Vec<_>, Vec<_>) =
        parts.ctes.iter().map(|&(block, _)| block).partition(|block| parts.order.contains(block));
    unread.into_iter().for_each(|block| planner.mark_replaced(block));
    let run = |planner: &mut Planner, order: &[BlockId]| {
        let mut written = Vec::new();
        for &(block, cte) in order.iter().filter_map(|&block| parts.ctes.iter().find(|(own, _)| *own == block)) {
            materialize_cte(planner, &parts, (block, cte), &mut written, plan_inner)?;
        }
        // Only the write of a CTE can be told about those keys.
        match written.iter().any(|keys| keys.insert == BODY) {
            true => Err(body_as_cte(planner, query, with)),
            false => Ok(()),
        }
    };
    let writes = |order: &[BlockId]| Vec::from_iter(order.iter().copied().filter(|&it| graph.blocks[it].writes));
    let postgres_writes = writes(&parts.order);
    if writes(&[&as_written[..], &[BODY]].concat()) == postgres_writes {
        run(planner, &as_written)?;
    } else if planner.attempt(|planner| run(planner, &as_written))?.is_none() {
        if query.body.is_write() && postgres_writes.last() != Some(&BODY) {
            return Err(body_as_cte(planner, query, with));
        }
        run(planner, &parts.order)?;
    }
    planner.edit(with.span, String::new());
    Ok(())
}

fn materialize_cte(
    planner: &mut Planner,
    parts: &StatementParts,
    (block, cte): (BlockId, &Cte),
    written: &mut Vec<WrittenKeys>,
    plan_inner: PlanStatement,
) -> Planned<()> {
    let (graph, found) = (planner.graph, &planner.graph.blocks[block]);
    let (own, readers): (Vec<SourceId>, Vec<_>) =
        found.consumers.iter().partition(|&&source| graph.is_within(graph.sources[source].block, block));
    // The binder takes the name of a later CTE for this one's.
    let name_of = |source: SourceId| {
        let mention = graph.sources[source].mention?;
        planner.tokens.name(mention.span.start + usize::from(mention.whole_query) + usize::from(mention.only))
    };
    if own.iter().any(|&source| name_of(source).as_ref() != Some(&cte.name)) {
        return decline("it writes, and one of its CTEs reads a later one");
    }
    plan_locks(planner, block, false, plan_inner)?;
    if cte.columns.first().is_some_and(|name| name == LockedTable::ID_OUTPUT)
        && !planner.draft.locked.contains_key(&block)
    {
        return decline("its rows cannot be locked before they are written");
    }
    let (rows, mut names) = if !own.is_empty() {
        recursive_cte(planner, (block, cte), parts.span_of(planner.tokens, cte), &readers)?
    } else {
        let (gathered, names) =
            if found.writes { writing_cte(planner, parts, block, written)? } else { plain_cte(planner, block)? };
        // An INSERT's rows come back with their original position, which restores their order.
        let order = gathered.values.get(names.len()).map_or(String::new(), |position| format!(" ORDER BY {position}"));
        (CteRows::Gathered(gathered, order), names)
    };
    names.iter_mut().zip(&cte.columns).for_each(|(name, given)| name.clone_from(given));
    for source in readers {
        let (found, mut names) = (&graph.sources[source], names.clone());
        let known = found.vars.iter().map(|&var| &graph.vars[var].name).filter(|_| !found.has_unknown_columns);
        names.iter_mut().zip(known).for_each(|(name, given)| name.clone_from(given));
        let relation = match &rows {
            CteRows::Gathered(gathered, order) => {
                format!("({}{order}) {}", planner.select_from(gathered, &names), quote_name(&found.name))
            }
            CteRows::Query(sql) => format!("({sql}) {}{}", quote_name(&found.name), column_list(&names)),
        };
        planner.replace(source, &relation);
    }
    Ok(())
}

enum CteRows {
    /// With the `ORDER BY` that restores their order.
    Gathered(IntermediateResult, String),
    /// A query that reads no table, and gives the same rows on every shard.
    Query(String),
}

fn column_list(names: &[String]) -> String {
    let list = Vec::from_iter(names.iter().map(|name| quote_name(name))).join(", ");
    if list.is_empty() { list } else { format!(" ({list})") }
}

fn plain_cte(planner: &mut Planner, block: BlockId) -> Planned<(IntermediateResult, Vec<String>)> {
    if !planner.live_sources(block).any(|source| planner.graph.sources[source].is_distributed()) {
        plan_tables(planner, block)?;
    }
    materialize(planner, block)
}

fn recursive_cte(
    planner: &mut Planner,
    (block, cte): (BlockId, &Cte),
    span: Span,
    readers: &[SourceId],
) -> Planned<(CteRows, Vec<String>)> {
    let graph = planner.graph;
    plan_recursively(planner, block)?;
    let sql = format!("WITH RECURSIVE {} SELECT * FROM {}", planner.render(span), quote_name(&cte.name));
    let names = Vec::from_iter(planner.columns(&sql)?.iter().map(|column| column.name.clone()));
    let (target, work) = planner.final_target(block);
    let is_portable = matches!(target, Target::Any) && !planner.live_blocks(block).any(|it| graph.blocks[it].volatile);
    planner.mark_replaced(block);

    // Only a reader's LIMIT may end the recursion, and the anonymous rows of SEARCH and CYCLE cannot travel.
    let is_limited = |&reader: &SourceId| {
        let mut outward = std::iter::successors(Some(graph.sources[reader].block), |&it| graph.blocks[it].parent);
        outward.any(|block| graph.blocks[block].limited)
    };
    if is_portable && (!cte.added_columns.is_empty() || readers.iter().any(is_limited)) {
        return Ok((CteRows::Query(sql), names));
    }
    Ok((CteRows::Gathered(planner.gather(&sql, target, work)?, String::new()), names))
}

fn writing_cte(
    planner: &mut Planner,
    parts: &StatementParts,
    block: BlockId,
    written: &mut Vec<WrittenKeys>,
) -> Planned<(IntermediateResult, Vec<String>)> {
    let (query, contested) = (planner.query(block)?, isolate_later_parts(planner, parts, block)?);
    let (mut columns, mut kinds) = (&[][..], Vec::new());
    if let Some((table, returning)) = query.body.returning() {
        columns = planner.columns(&planner.render(query.span))?;
        kinds.extend(columns.iter().map(|column| (column.type_oid, None)));
        if planner.may_have_collations(columns) {
            // Probing a write for its collations would run it, so a SELECT of the same items is probed.
            let items = planner.render(Span::new(returning.span.start + 1, returning.span.end));
            kinds = planner.kinds(&format!("SELECT {items} FROM {}", relations_sql(planner, query, table)))?;
        }
    }
    if !kinds.iter().map(|kind| kind.0).eq(columns.iter().map(|column| column.type_oid)) {
        return decline("the collations of what it returns are not known");
    }
    let mut write = plan_write_after(planner, block, written)?;
    kinds.extend(write.position.map(|_| (INT8, None)));
    let (shown, keys) = (kinds.len(), key_items(planner, block, &contested));
    let all_keys = contested.iter().flat_map(|each| &each.index.keys);
    kinds.extend(all_keys.map(|key| (key.base_type, key.collation.clone())));
    let sql = match (columns.is_empty(), keys.is_empty()) {
        (true, true) => format!("{} RETURNING true", write.sql),
        (true, false) => format!("{} RETURNING {}", write.sql, keys.join(", ")),
        (false, _) => [vec![write.positioned_sql()], keys].concat().join(", "),
    };
    let mut gathered = planner.gather_as(&sql, &kinds, write.target, write.work)?;
    let subplan = &mut planner.draft.subplans[gathered.subplan];
    if let Fallback::FromSnapshot(other) = &mut write.fallback
        && let Some(SnapshotWrite { write: Fragment { sql, .. }, .. }) = Arc::get_mut(other)
    {
        // The fallback returns its rows in the same way.
        sql.text = subplan.sql.replacen(&write.sql, &sql.text, 1);
    }
    subplan.fallback = write.fallback;
    let mut hidden = gathered.values.split_off(shown).into_iter();
    for ContestedIndex { insert, index, allows_one_row } in contested {
        let values =
            IntermediateResult { values: hidden.by_ref().take(index.keys.len()).collect(), ..gathered.clone() };
        let rows = planner.select_from(&values, &numbered("k", index.keys.len()));
        written.push(WrittenKeys { insert, index, rows, allows_one_row });
    }
    planner.mark_replaced(block);
    Ok((gathered, columns.iter().map(|column| column.name.clone()).collect()))
}

/// The write's target, and the relations of its `FROM` or `USING`.
fn relations_sql(planner: &Planner, query: &Query, table: &TableName) -> String {
    let keyword = match &query.body {
        Body::Update(update) if !update.from.is_empty() => update.assignments.last().map(|last| last.value.span.end),
        Body::Delete(delete) if !delete.using.is_empty() => Some(table.span.end),
        _ => None,
    };
    let end = query.body.returning().map_or(query.span.end, |(_, returning)| returning.span.start);
    let end = query.body.filter().map_or(end, |filter| filter.span.start - 1);
    let joined = keyword.map_or(String::new(), |at| format!(", {}", planner.render(Span::new(at + 1, end))));
    format!("{}{joined}", planner.tokens.source(table.span))
}

/// Items of `RETURNING` for the keys of these indexes.
fn key_items(planner: &Planner, block: BlockId, contested: &[ContestedIndex]) -> Vec<String> {
    let mut sources = planner.graph.blocks[block].sources.iter().map(|&source| &planner.graph.sources[source]);
    let alias = sources.find(|source| source.target).map_or(String::new(), |target| quote_name(&target.name));
    let mut items = Vec::new();
    for index in contested.iter().map(|each| &each.index) {
        let row = Vec::from_iter(index.uses.iter().map(|name| format!("{alias}.{}", quote_name(name)))).join(", ");
        items.extend(index.keys.iter().map(|key| format!("(SELECT {} FROM (SELECT {row}) pgweave_row)", key.sql)));
    }
    items
}
