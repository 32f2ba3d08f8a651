//! Keeps the later parts of a statement from seeing what a CTE writes.
//!
//! In Postgres no part of a statement sees another's writes, and foreign keys are checked at the end. Here the parts are
//! separate statements. So a later part's reads are done before the write, and so is the listing of the rows that it
//! changes in the same table. A later write that could still tell the difference is declined.

use std::sync::Arc;

use super::cte_order::{BODY, StatementParts};
use super::fetch::fetch_all;
use super::listing::{delete_last, list_rows_first, listed_rows};
use super::planner::{Planned, Planner, decline};
use super::recursive::materialize;
use super::temporary::{is_wrapped, wrap_temporaries};
use crate::bind::{BlockId, Source, SourceId, SourceKind};
use crate::catalog::{Catalog, ForeignKey, Index, Table};
use crate::sql::tree::{Body, Insert, Item, MergeAction, Query};
use crate::wire::Oid;

/// What one part of the statement does to its target.
struct PartWrite<'a> {
    block: BlockId,
    target: SourceId,
    table: &'a Arc<Table>,
    query: &'a Query,
    inserts: bool,
    deletes: bool,
    assigned: &'a [String],
}

/// A unique index in which a later `INSERT ... ON CONFLICT` must not meet the keys of the rows that the CTE writes. Its
/// result would depend on the order of the rows.
pub(super) struct ContestedIndex {
    pub insert: BlockId,
    pub index: Arc<Index>,
    /// The order is certain if the CTE writes only one row.
    pub allows_one_row: bool,
}

impl<'a> PartWrite<'a> {
    fn of(planner: &Planner<'a>, target: SourceId) -> Option<Self> {
        let found = Some(&planner.graph.sources[target]).filter(|found| found.target)?;
        let (block, query) = (&planner.graph.blocks[found.block], planner.queries[found.block]?);
        let inserts = match &query.body {
            Body::Merge(merge) => merge.clauses.iter().any(|it| matches!(it.action, MergeAction::Insert { .. })),
            body => matches!(body, Body::Insert(_)),
        };
        let (table, deletes, assigned) = (found.table()?, block.deletes, &block.assigned[..]);
        Some(Self { block: found.block, target, table, query, inserts, deletes, assigned })
    }

    fn insert(&self) -> Option<&'a Insert> {
        if let Body::Insert(insert) = &self.query.body { Some(insert) } else { None }
    }

    fn only_adds(&self) -> bool {
        self.insert().is_some_and(|insert| insert.on_conflict.is_none())
    }

    fn may_set(&self, columns: &[String]) -> bool {
        let is_set =
            |name: &String| self.assigned.contains(name) || self.table.column(name).is_some_and(|it| it.generated);
        let has_trigger = self.table.triggers.iter().any(|trigger| trigger.is_before_row());
        !self.assigned.is_empty() && (has_trigger || columns.iter().any(is_set))
    }

    fn unique_indexes(&self, catalog: &'a Catalog) -> impl Iterator<Item = &'a Arc<Index>> {
        let own = self.table.oid;
        let all = catalog
            .tree(self.table)
            .into_iter()
            .flat_map(move |table| table.indexes.iter().filter(move |index| table.oid == own || !index.inherited));
        all.filter(|index| index.unique || index.exclusion.is_some())
    }

    fn frees_unique_keys(&self, catalog: &'a Catalog) -> bool {
        self.unique_indexes(catalog).any(|index| self.deletes || self.may_set(&index.uses))
    }
}

/// Call before the CTE in `block` is planned. Returns the indexes whose keys it must report.
pub(super) fn isolate_later_parts(
    planner: &mut Planner,
    parts: &StatementParts,
    block: BlockId,
) -> Planned<Vec<ContestedIndex>> {
    let (graph, catalog) = (planner.graph, planner.names.catalog);
    let later = planner.live_sources(0).filter(|&source| !graph.is_within(graph.sources[source].block, block));
    let later = Vec::from_iter(later);
    let Some(&target) = graph.blocks[block].sources.iter().find(|&&source| graph.sources[source].target) else {
        return Ok(Vec::new());
    };
    let Some(write) = PartWrite::of(planner, target) else {
        return isolate_temporary(planner, &graph.sources[target], &later).map(|()| Vec::new());
    };
    let (own, effects) = (family(catalog, write.table), catalog.effects_of_use(write.table, true));
    let written = effects.writes.iter().chain(&write.table.cascades_to).filter_map(|&oid| catalog.table(oid));
    let affected = Vec::from_iter(written.map(|table| catalog.root(table).oid).chain(own.iter().copied()));
    let is_among = |table, oids: &[Oid]| family(catalog, table).iter().any(|oid| oids.contains(oid));

    let (mut contested, mut unlisted, mut listings) = (Vec::new(), None, Vec::new());
    for other in later.iter().filter_map(|&source| PartWrite::of(planner, source)) {
        let is_same = is_among(other.table, &own);
        let is_safe = !depends_on_keys(catalog, &write, &other, is_same)
            && match is_same {
                true => may_share_table(planner, parts, (&write, &other), &mut contested),
                false => other.only_adds() || !is_among(other.table, &affected) || !has_side_effects(catalog, &write),
            };
        if !is_safe {
            let is_alone =
                later.iter().filter_map(|&it| PartWrite::of(planner, it)).all(|it| !is_among(it.table, &own));
            let may_wait = is_alone && !links(catalog, other.table, write.table).is_empty();
            if let Some((_, cte)) = parts.ctes.iter().find(|(own, _)| may_wait && *own == block)
                && !graph.blocks[block].consumers.is_empty()
                && let Some(restart) = delete_last(planner, target, (cte, parts.span_of(planner.tokens, cte)))?
            {
                return Err(restart);
            }
            let (later, earlier) = (&other.table.name, &write.table.name);
            return decline(format!("its write of \"{later}\" depends on another part's of \"{earlier}\""));
        }
        match listed_rows(planner, other.block) {
            Some(rows) => listings.push(rows),
            None if is_same && other.insert().is_none() => unlisted = Some(other.target),
            None => {}
        }
    }
    if let Some(target) = unlisted {
        return Err(list_rows_first(planner, target));
    }
    // Under READ COMMITTED, a step that locks rows lists them under the statement's snapshot, which hides the write.
    let is_listed_later = |source: &Source| {
        !planner.stepwise && source.lock.is_some() && listings.iter().any(|&rows| graph.is_within(source.block, rows))
    };
    let is_read = |&source: &SourceId| {
        let found = &graph.sources[source];
        !found.target && found.table().is_some_and(|table| is_among(table, &affected)) && !is_listed_later(found)
    };
    let reads = Vec::from_iter(later.into_iter().filter(is_read));
    fetch_all(planner, reads).map(|()| contested)
}

/// For a CTE whose target is not in the catalog.
fn isolate_temporary(planner: &mut Planner, target: &Source, later: &[SourceId]) -> Planned<()> {
    let (graph, SourceKind::Unknown(name)) = (planner.graph, &target.kind) else { return Ok(()) };
    let is_same =
        |&source: &SourceId| matches!(&graph.sources[source].kind, SourceKind::Unknown(it) if it.name == name.name);
    let (writes, reads): (Vec<_>, Vec<_>) =
        later.iter().copied().filter(is_same).partition(|&it| graph.sources[it].target);
    if !reads.is_empty() {
        wrap_temporaries(planner, BODY)?;
    }
    if !writes.iter().all(|&it| graph.sources[it].is_inserted)
        || !reads.iter().all(|&it| is_wrapped(&graph.sources[it]))
    {
        return decline(format!("another part would see its write of \"{}\"", name.name));
    }
    reads.into_iter().try_for_each(|source| materialize(planner, graph.sources[source].block).map(drop))
}

/// The roots of the table and of its heirs.
fn family(catalog: &Catalog, table: &Arc<Table>) -> Vec<Oid> {
    catalog.descendants(table).into_iter().map(|each| catalog.root(each).oid).collect()
}

/// The foreign keys of `child` that refer to `parent`.
fn links<'t>(catalog: &Catalog, child: &'t Table, parent: &Table) -> Vec<&'t ForeignKey> {
    let root = |oid| catalog.table(oid).map(|table| catalog.root(table).oid);
    child.foreign_keys.iter().filter(|link| root(link.target) == root(parent.oid)).collect()
}

/// Whether the write may fire a trigger or a cascade.
fn has_side_effects(catalog: &Catalog, write: &PartWrite) -> bool {
    !write.table.triggers.is_empty() || removes_parents(catalog, write)
}

fn removes_parents(catalog: &Catalog, write: &PartWrite) -> bool {
    let mut all = catalog.tables().flat_map(|child| links(catalog, child, write.table));
    all.any(|link| write.deletes || write.may_set(&link.target_columns))
}

/// Whether checking a foreign key after `first`, and not after `second`, could have another outcome.
fn depends_on_keys(catalog: &Catalog, first: &PartWrite, second: &PartWrite, is_same: bool) -> bool {
    let parent_comes_late = links(catalog, first.table, second.table).into_iter().any(|link| {
        (first.inserts || first.may_set(&link.columns))
            && (second.inserts && !is_same || second.deletes || second.may_set(&link.target_columns))
    });
    let child_goes_late = links(catalog, second.table, first.table)
        .into_iter()
        .any(|link| (first.deletes || first.may_set(&link.target_columns)) && !second.only_adds());
    let comes_back = is_same && second.inserts && first.deletes && removes_parents(catalog, first);
    parent_comes_late || child_goes_late || comes_back
}

/// Whether `second` can follow `first` on one table, provided that it stays clear of the keys in `contested`.
fn may_share_table(
    planner: &Planner,
    parts: &StatementParts,
    (first, second): (&PartWrite, &PartWrite),
    contested: &mut Vec<ContestedIndex>,
) -> bool {
    let (catalog, is_in_order) = (planner.names.catalog, parts.runs_before(first.block, second.block));
    let Some(insert) = second.insert() else {
        // A shard fires the first part's AFTER triggers too early, and they may change the rows of the second.
        return is_in_order && first.table.triggers.iter().all(|trigger| trigger.before || trigger.is_lifted);
    };
    let Some(conflict) = &insert.on_conflict else {
        let is_upsert = first.insert().is_some() && !first.only_adds();
        return is_in_order || !is_upsert && !first.frees_unique_keys(catalog);
    };
    let (updates, takes_turns) = (!conflict.assignments.is_empty(), parts.streams_into(first.block, second.block));
    // Postgres does not let ON CONFLICT update a row that the statement has written.
    let meets_written = updates && !matches!(first.query.body, Body::Delete(_));
    for index in first.unique_indexes(catalog) {
        let changes_keys = first.inserts || first.deletes || first.may_set(&index.uses);
        if !meets_written && (!takes_turns || !changes_keys || keeps_key(planner, first, second, index)) {
            continue;
        }
        // RETURNING would not give the keys that an update has freed.
        let keys = Vec::from_iter(index.keys.iter().map(|key| key.column.clone()));
        let sets_key = first.may_set(&Option::from_iter(keys).unwrap_or_else(|| index.uses.clone()));
        if sets_key && takes_turns || index.exclusion.is_some() || second.table.distribution().is_none() {
            return false;
        }
        contested.push(ContestedIndex { insert: second.block, index: index.clone(), allows_one_row: !meets_written });
    }
    is_in_order
}

/// Whether each row that `second` inserts has the key of the row of `first` that it is made from.
fn keeps_key(planner: &Planner, first: &PartWrite, second: &PartWrite, index: &Index) -> bool {
    let (graph, Some(insert), Some((_, returning))) = (planner.graph, second.insert(), first.query.body.returning())
    else {
        return false;
    };
    let returned = &graph.blocks[first.block];
    let is_kept = |name: &String| {
        let at = match insert.columns.is_empty() {
            true => second.table.column_index(name)?,
            false => insert.columns.iter().position(|given| given == name)?,
        };
        let rows = &graph.blocks[planner.block_of(insert.source.as_ref()?)?];
        let var = rows.outputs.get(at).filter(|_| !rows.has_unknown_columns && !returned.has_unknown_columns)?.var?;
        let reader = Some(graph.vars[var].source).filter(|source| returned.consumers.contains(source))?;
        let output = returned.outputs.get(graph.sources[reader].vars.iter().position(|&each| each == var)?)?;
        Some(match &returning.items[output.item] {
            Item::Star { .. } => returned.sources.len() == 1 && output.name.as_ref() == Some(name),
            Item::Expr { expr, .. } => {
                let own = &graph.vars[graph.var_at(expr.span)?];
                own.source == first.target && own.name == *name
            }
        })
    };
    first.assigned.is_empty() && index.exclusion.is_none() && index.uses.iter().all(|name| is_kept(name) == Some(true))
}
