//! Keeps the later parts of a statement from seeing what a CTE writes.
//!
//! In Postgres no part of a statement sees another's writes, and foreign keys are checked at the end. Here the parts are
//! separate statements. So a later part's reads are done before the write, and so is the listing of the rows that it
//! changes in the same table. A later write that could still tell the difference is declined.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cte_order::{BODY, StatementParts};
use super::fetch::fetch_all;
use super::listing::{delete_last, list_rows_first, listed_rows};
use super::planner::{Planned, Planner, decline};
use super::recursive::materialize;
use super::temporary::{is_wrapped, wrap_temporaries};
use crate::bind::{BlockId, Source, SourceId, SourceKind};
use crate::catalog::{Catalog, ForeignKey, Index, Table};
use crate::sql::tree::{Body, Insert, Item, MergeAction, Query, Span};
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

    let has_affected_policy = |table: &Table| {
        let is_secured = table.row_security && (table.owner != planner.names.role || table.forces_security);
        is_secured && {
            let policies = catalog.effects_of_use(table, false);
            policies.dynamic
                || policies.reads.iter().filter_map(|&oid| catalog.table(oid)).any(|it| is_among(it, &affected))
        }
    };
    let is_secured = |&source: &SourceId| graph.sources[source].table().is_some_and(|table| has_affected_policy(table));
    let secured = Vec::from_iter(later.iter().copied().filter(is_secured));
    if secured.iter().any(|&source| graph.sources[source].target) {
        return decline(format!("a policy for another part would see its write of \"{}\"", write.table.name));
    }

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
        secured.contains(&source)
            || !found.target && found.table().is_some_and(|table| is_among(table, &affected)) && !is_listed_later(found)
    };
    let reads = Vec::from_iter(later.iter().copied().filter(is_read));
    // A temporary view of a distributed table has been replaced with its query.
    if affected.iter().filter_map(|&oid| catalog.table(oid)).any(|table| table.distribution().is_none()) {
        gather_temporaries(planner, &later, &write.table.name)?;
    }
    fetch_all(planner, reads).map(|()| contested)
}

/// For a CTE whose target is not in the catalog. It may be a view or an heir of any relation of the home shard.
fn isolate_temporary(planner: &mut Planner, target: &Source, later: &[SourceId]) -> Planned<()> {
    let (graph, SourceKind::Unknown(name)) = (planner.graph, &target.kind) else { return Ok(()) };
    let changes_same = |found: &Source| {
        found.target && !found.is_inserted && matches!(&found.kind, SourceKind::Unknown(it) if it.name == name.name)
    };
    if later.iter().any(|&source| changes_same(&graph.sources[source])) {
        return decline(format!("another part would see its write of \"{}\"", name.name));
    }
    gather_temporaries(planner, later, &name.name)?;
    let is_local = |&source: &SourceId| {
        !graph.sources[source].target && graph.sources[source].table().is_some() && planner.needs_home(source)
    };
    let local = Vec::from_iter(later.iter().copied().filter(is_local));
    fetch_all(planner, local)
}

/// Reads the temporary relations among `later` before the write, since what they are made of is not known.
fn gather_temporaries(planner: &mut Planner, later: &[SourceId], written: &str) -> Planned<()> {
    let is_read = |found: &&Source| {
        !found.target && matches!(&found.kind, SourceKind::Unknown(name) if planner.names.temporary(name).is_some())
    };
    let graph = planner.graph;
    let reads = Vec::from_iter(later.iter().map(|&source| &graph.sources[source]).filter(is_read));
    if !reads.is_empty() {
        wrap_temporaries(planner, BODY)?;
    }
    if !reads.iter().all(|found| is_wrapped(found)) {
        return decline(format!("another part might see its write of \"{written}\""));
    }
    reads.into_iter().try_for_each(|found| materialize(planner, found.block).map(drop))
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
    let may_lag = parts.feeds(first.block, second.block) && !is_drained(planner, first, second);
    let Some(insert) = second.insert() else {
        // MERGE fails on a row that the statement has changed, where the others skip it.
        let is_merge = matches!(second.query.body, Body::Merge(_));
        if !first.only_adds() && (may_lag || is_merge && (second.deletes || !second.assigned.is_empty())) {
            return false;
        }
        // A shard fires the first part's AFTER triggers too early, and they may change the rows of the second.
        return is_in_order && first.table.triggers.iter().all(|trigger| trigger.before || trigger.is_lifted);
    };
    let Some(conflict) = &insert.on_conflict else {
        let is_upsert = first.insert().is_some() && !first.only_adds();
        let (graph, rows) = (planner.graph, insert.source.as_ref().and_then(|rows| planner.block_of(rows)));
        let gives_rows = graph.blocks[first.block].consumers.iter().any(|&it| is_joined_into(planner, it, rows));
        return is_in_order && (!may_lag || gives_rows) || !is_upsert && !first.frees_unique_keys(catalog);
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

/// Whether the source is in the `FROM` of `rows`, perhaps inside subqueries or CTEs there.
fn is_joined_into(planner: &Planner, source: SourceId, rows: Option<BlockId>) -> bool {
    let (graph, mut pending, mut seen) = (planner.graph, vec![source], BTreeSet::new());
    while let Some(source) = pending.pop() {
        let block = graph.sources[source].block;
        if seen.insert(block) {
            pending.extend(&graph.blocks[block].consumers);
        }
    }
    rows.is_some_and(|rows| seen.contains(&rows))
}

/// Whether Postgres certainly finishes `first` before `second` writes a row. It does if each such row needs a subquery
/// that sorts or aggregates the rows of `first`.
fn is_drained(planner: &Planner, first: &PartWrite, second: &PartWrite) -> bool {
    let (graph, tokens) = (planner.graph, planner.tokens);
    let inserted = second.insert().and_then(|insert| planner.block_of(insert.source.as_ref()?));
    let rows = inserted.or_else(|| listed_rows(planner, second.block)).unwrap_or(second.block);
    let start = second.query.with.as_ref().map_or(second.query.span.start, |with| with.span.end);
    let end = second.query.body.returning().map_or(second.query.span.end, |(_, returning)| returning.span.start);
    let may_skip = (start..end).any(|at| {
        let word = tokens.source(Span::new(at, at + 1));
        ["or", "case", "coalesce", "exists"].iter().any(|it| word.eq_ignore_ascii_case(it))
    });
    graph.blocks[first.block].consumers.iter().any(|&source| {
        let block = graph.sources[source].block;
        let reader = &graph.blocks[block];
        let is_needed = match reader.consumers[..] {
            [] => reader.parent == Some(rows) && !may_skip && Span::new(start, end).contains(reader.span),
            _ => reader.consumers.iter().any(|&it| graph.sources[it].block == rows && !graph.sources[it].nullable),
        };
        (reader.ordered || reader.aggregates) && reader.sources.len() == 1 && (block == rows || is_needed)
    })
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
