//! Plans the CTEs of a statement that writes. Each CTE runs first and once, and its intermediate result replaces its
//! uses.
//!
//! In Postgres no part of a statement sees another's writes, and foreign keys are checked at the end. Here the parts
//! are separate statements. So a later part's reads are done before the write, and a later write that could tell the
//! difference is refused.

use std::sync::Arc;

use super::fetch::fetch_all;
use super::lock_rows::PlanStatement;
use super::locks::plan_locks;
use super::planner::{IntermediateResult, Planned, Planner, decline};
use super::recursive::materialize;
use super::write::plan_write;
use crate::bind::{BlockId, SourceId};
use crate::catalog::Table;
use crate::plan::steps::{Fallback, Fragment, SnapshotWrite};
use crate::sql::quote_name;
use crate::sql::tree::{Body, Insert, Query, Span};
use crate::wire::oid::INT8;

pub(super) fn materialize_ctes(planner: &mut Planner, query: &Query, plan_inner: PlanStatement) -> Planned<()> {
    let (graph, Some(with)) = (planner.graph, &query.with) else { return Ok(()) };
    for cte in &with.ctes {
        let Some(block) = planner.block_of(&cte.query) else { continue };
        let found = &graph.blocks[block];
        if found.consumers.is_empty() && !found.writes && !found.recursive {
            planner.mark_replaced(block);
            continue;
        }
        plan_locks(planner, block, false, plan_inner)?;
        if !planner.stands_alone(block) {
            return decline("it writes, and has a recursive CTE");
        }
        let (gathered, mut names) =
            if found.writes { writing_cte(planner, block)? } else { materialize(planner, block)? };
        // An INSERT's rows come back with their original position, which restores their order.
        let order = gathered.values.get(names.len()).map_or(String::new(), |position| format!(" ORDER BY {position}"));
        names.iter_mut().zip(&cte.columns).for_each(|(name, given)| name.clone_from(given));
        for &source in &found.consumers {
            let (found, mut names) = (&graph.sources[source], names.clone());
            let known = found.vars.iter().map(|&var| &graph.vars[var].name).filter(|_| !found.has_unknown_columns);
            names.iter_mut().zip(known).for_each(|(name, given)| name.clone_from(given));
            let rows = planner.select_from(&gathered, &names);
            planner.replace(source, &format!("({rows}{order}) {}", quote_name(&found.name)));
        }
    }
    planner.edit(with.span, String::new());
    Ok(())
}

fn writing_cte(planner: &mut Planner, block: BlockId) -> Planned<(IntermediateResult, Vec<String>)> {
    let (graph, query) = (planner.graph, planner.query(block)?);
    let mut sources = graph.blocks[block].sources.iter().map(|&source| &graph.sources[source]);
    if let Some(table) = sources.find(|source| source.target).and_then(|source| source.table()) {
        isolate_later_parts(planner, block, table)?;
    }
    let (mut columns, mut kinds) = (&[][..], Vec::new());
    if let Some((table, returning)) = query.body.returning() {
        columns = planner.columns(&planner.render(query.span))?;
        kinds.extend(columns.iter().map(|column| (column.type_oid, None)));
        if planner.may_have_collations(columns) {
            // Probing a write for its collations would run it, so a SELECT of the same items is probed.
            let items = planner.render(Span::new(returning.span.start + 1, returning.span.end));
            kinds = planner.kinds(&format!("SELECT {items} FROM {}", planner.tokens.source(table.span)))?;
        }
    }
    if kinds.len() != columns.len() {
        return decline("the collations of what it returns are not known");
    }
    let mut write = plan_write(planner, block)?;
    kinds.extend(write.position.map(|_| (INT8, None)));
    let sql = if columns.is_empty() { format!("{} RETURNING true", write.sql) } else { write.positioned_sql() };
    let gathered = planner.gather_as(&sql, &kinds, write.target, write.work)?;
    let subplan = &mut planner.draft.subplans[gathered.subplan];
    if let Fallback::FromSnapshot(other) = &mut write.fallback
        && let Some(SnapshotWrite { write: Fragment { sql, .. }, .. }) = Arc::get_mut(other)
    {
        // The fallback returns its rows in the same way.
        sql.text = subplan.sql.replacen(&write.sql, &sql.text, 1);
    }
    subplan.fallback = write.fallback;
    planner.mark_replaced(block);
    Ok((gathered, columns.iter().map(|column| column.name.clone()).collect()))
}

/// Keeps the rest of the statement from seeing what the CTE writes to `table`.
fn isolate_later_parts(planner: &mut Planner, block: BlockId, table: &Arc<Table>) -> Planned<()> {
    let (graph, catalog) = (planner.graph, planner.names.catalog);
    let root = |oid| catalog.table(oid).map(|table| catalog.root(table).oid);
    let written = catalog.effects_of_use(table, true).writes.into_iter().chain(table.cascades_to.clone());
    let family = |table| Vec::from_iter(catalog.descendants(table).into_iter().map(|each| root(each.oid)));
    let own = family(table);
    let affected: Vec<_> = written.map(root).chain(own.iter().copied()).collect();
    let refers =
        |child: &Table, parent: &Table| child.foreign_keys.iter().any(|link| root(link.target) == root(parent.oid));
    let body = |block: BlockId| planner.queries[block].map(|query| &query.body);
    let only_adds = |block| matches!(body(block), Some(Body::Insert(insert)) if insert.on_conflict.is_none());
    // Postgres too runs this write before one that reads its rows, so both find the same duplicates.
    let skips_duplicates = |later: BlockId| {
        let is_skipping = |insert: &Insert| insert.on_conflict.as_ref().is_some_and(|it| it.assignments.is_empty());
        matches!(body(later), Some(Body::Insert(insert)) if is_skipping(insert))
            && graph.blocks[block].consumers.iter().any(|&reader| graph.is_within(graph.sources[reader].block, later))
    };
    let (inserts, removes) =
        (matches!(body(block), Some(Body::Insert(_))), matches!(body(block), Some(Body::Delete(_))));
    let mut reads: Vec<SourceId> = Vec::new();
    for source in planner.live_sources(0).filter(|&source| !graph.is_within(graph.sources[source].block, block)) {
        let (found, Some(other)) = (&graph.sources[source], graph.sources[source].table()) else { continue };
        let others = family(other);
        let is_affected = others.iter().any(|each| affected.contains(each));
        if !found.target {
            reads.extend(is_affected.then_some(source));
            continue;
        }
        let is_same = others.iter().any(|each| own.contains(each));
        let parent_comes_late = refers(table, other) && !removes && !is_same;
        let child_goes_late = refers(other, table) && !inserts && !only_adds(found.block);
        // A newly inserted parent has no child rows for a cascade to change.
        let is_seen = is_affected
            && !only_adds(found.block)
            && !skips_duplicates(found.block)
            && (is_same || !table.triggers.is_empty() || !inserts);
        let comes_back = is_same && removes && catalog.tables().any(|child| refers(child, table));
        if is_seen || comes_back || parent_comes_late || child_goes_late {
            return decline(format!(
                "its write of \"{}\" depends on an earlier part's of \"{}\"",
                other.name, table.name
            ));
        }
    }
    fetch_all(planner, reads)
}
