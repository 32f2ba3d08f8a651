//! Plans `UPDATE`, `DELETE` and `MERGE`. The target's rows stay on their shards, and whatever else is needed is sent
//! there.

use std::sync::Arc;

use super::colocation::find_non_colocated;
use super::fallback::{merge_fallback, update_fallback};
use super::fetch::{expand_view, fetch};
use super::insert::{WrittenKeys, plan_insert};
use super::listed_write::plan_listed_write;
use super::listing::{list_rows_first, listed_rows};
use super::planner::{Planned, Planner, decline};
use super::recursive::{gather_non_colocated, materialize, plan_recursively};
use super::temporary::wrap_temporaries;
use super::write_step::{STARTED, WriteStep, merge_sql, with_conditions};
use crate::bind::{
    BlockId, KeyFilter, SourceId, SourceKind, check_cascades, check_statement_triggers, needs_home_default,
};
use crate::catalog::{CodeEffects, KeyColumn, RelationKind, Table};
use crate::error::SqlError;
use crate::placement::{KeyType, key_sql};
use crate::plan::steps::{Fallback, Repartition, Target, Work};
use crate::sql::quote_name;
use crate::sql::tree::{Body, Expr, ExprKind, Merge, MergeAction, Query};

const AWAY_FROM_CURSOR: &str = "WHERE CURRENT OF needs more than the shard of its cursor";

pub(super) fn plan_write(planner: &mut Planner, block: BlockId) -> Planned<WriteStep> {
    plan_write_after(planner, block, &[])
}

/// `written` are keys that the statement's earlier parts write.
pub(super) fn plan_write_after(planner: &mut Planner, block: BlockId, written: &[WrittenKeys]) -> Planned<WriteStep> {
    let (query, graph) = (planner.query(block)?, planner.graph);
    let Some(&target) = graph.blocks[block].sources.iter().find(|&&source| graph.sources[source].target) else {
        return decline("it has no target");
    };
    let (verb, event) = match &query.body {
        Body::Insert(insert) => ("INSERT 0", 4 | if insert.on_conflict.is_some() { 16 } else { 0 }),
        Body::Update(_) => ("UPDATE", 16),
        Body::Delete(_) => ("DELETE", 8),
        _ => ("MERGE", 4 | 8 | 16),
    };
    let Some(table) = graph.sources[target].table().filter(|table| table.distribution().is_some()) else {
        if let Some((rows, table)) = listed_rows(planner, block).zip(graph.sources[target].table()) {
            return plan_listed_write(planner, (block, rows), table, verb);
        }
        plan_recursively(planner, block)?;
        return match graph.sources[target].table().filter(|table| !planner.stepwise && finds_rows(table, query)) {
            Some(table) => modify(planner, target, table, Target::Home, verb),
            None => {
                let (sql, fallback) = (planner.render(query.span), Fallback::None);
                Ok(WriteStep { sql, target: Target::Home, work: Work::Store, verb, position: None, fallback })
            }
        };
    };
    check_statement_triggers(table, event)?;
    check_cascades(planner.names.catalog, table, &graph.blocks[block])?;
    let is_plain_insert = matches!(&query.body, Body::Insert(insert) if insert.on_conflict.is_none());
    if graph.blocks[block].moves_rows && !is_plain_insert {
        check_movable(planner, table)?;
    }
    if let Some(rows) = listed_rows(planner, block) {
        return plan_listed_write(planner, (block, rows), table, verb);
    }
    if !matches!(query.body, Body::Insert(_)) {
        wrap_temporaries(planner, block)?;
    }
    let in_place = match &query.body {
        Body::Insert(insert) => return plan_insert(planner, block, table, insert, written),
        Body::Merge(merge) => planner.attempt(|planner| plan_merge(planner, block, target, table, merge))?,
        Body::Update(update) if update.cursor.is_some() => return decline(AWAY_FROM_CURSOR),
        Body::Delete(delete) if delete.cursor.is_some() => return decline(AWAY_FROM_CURSOR),
        _ => planner.attempt(|planner| plan_search(planner, target, table, verb))?,
    };
    in_place.ok_or_else(|| list_rows_first(planner, target))
}

/// For an `UPDATE` or a `DELETE` whose shards can find and compute their own rows.
fn plan_search(planner: &mut Planner, target: SourceId, table: &Arc<Table>, verb: &'static str) -> Planned<WriteStep> {
    let (graph, block) = (planner.graph, planner.graph.sources[target].block);
    let Some(non_colocated) = find_non_colocated(planner, target, block, &|_| true) else {
        let is_view = |&source: &SourceId| {
            let found = &graph.sources[source];
            matches!(found.kind, SourceKind::View(..)) && found.mention.is_some()
        };
        if let Some(view) = planner.live_sources(block).find(is_view) {
            return Err(expand_view(planner, view));
        }
        return decline("it needs the home shard for each row");
    };
    gather_non_colocated(planner, target, &non_colocated)?;
    let reads_more =
        planner.live_sources(block).any(|source| source != target && graph.sources[source].table().is_some());
    match planner.step_that_locks(target).filter(|_| !reads_more) {
        // Its rows can no longer change, so any snapshot will do.
        Some(step) => {
            let (sql, target) = (planner.render(graph.blocks[block].span), Target::Locked(step));
            Ok(WriteStep { sql, target, work: Work::Store, verb, position: None, fallback: Fallback::None })
        }
        None => modify(planner, target, table, planner.target(target), verb),
    }
}

/// Whether the write searches the table itself for its rows.
fn finds_rows(table: &Table, query: &Query) -> bool {
    let searches = match &query.body {
        Body::Update(update) => update.cursor.is_none(),
        Body::Delete(delete) => delete.cursor.is_none(),
        body => matches!(body, Body::Merge(_)),
    };
    searches && !table.has_rules && matches!(table.kind, RelationKind::Table | RelationKind::Partitioned)
}

/// The step for an `UPDATE`, `DELETE` or `MERGE` whose inputs have been planned.
fn modify(
    planner: &mut Planner,
    source: SourceId,
    table: &Arc<Table>,
    target: Target,
    verb: &'static str,
) -> Planned<WriteStep> {
    let query = planner.query(planner.graph.sources[source].block)?;
    let (sql, fallback) = match &query.body {
        Body::Merge(merge) => {
            let is_stopped = format!("NOT {STARTED}");
            let sql = merge_sql(planner, query, merge, STARTED, Some(&is_stopped), &is_stopped);
            (sql, merge_fallback(planner, source, table, merge)?)
        }
        body => {
            let own = body.filter().map_or(String::new(), |filter| format!(" AND ({})", planner.render(filter.span)));
            (with_conditions(planner, query, &format!("{STARTED}{own}")), update_fallback(planner, source, table)?)
        }
    };
    Ok(WriteStep { sql, target, work: Work::Modify, verb, position: None, fallback })
}

/// Refuses an update of the distribution key that reads distributed tables afterwards. It runs on the row's old shard,
/// which has no rows of the new key.
fn check_movable(planner: &Planner, table: &Table) -> Planned<()> {
    let catalog = planner.names.catalog;
    let CodeEffects { reads, mut writes, .. } = catalog.effects_of_movement(table);
    let cascaded = catalog.table(table.oid).map(|table| catalog.cascades_from(table)).unwrap_or_default();
    writes.retain(|oid| !cascaded.contains(oid));
    // The guard moves a row that a trigger inserts, but neither a child row nor before the row's own triggers fire.
    let is_left_behind = |other: &Arc<Table>| {
        catalog.placement_parent(other).is_some() || other.triggers.iter().any(|each| each.is_lifted_on_move)
    };
    let why = if reads.iter().filter_map(|&oid| catalog.table(oid)).any(|other| other.distribution().is_some()) {
        "its triggers, policies or checks read distributed tables"
    } else if writes.iter().filter_map(|&oid| catalog.table(oid)).any(is_left_behind) {
        "its triggers write a child table, or a table whose own triggers use distributed tables"
    } else {
        return Ok(());
    };
    let reason = format!("cannot change the distribution key of rows of \"{}\": {why}", table.name);
    Err(SqlError::refusal(reason, "Delete the rows and insert them with the new key, in one transaction.").into())
}

/// Repartitions the source by the key that `ON` matches, which is also the shard where an unmatched row is inserted.
fn plan_merge(
    planner: &mut Planner,
    block: BlockId,
    target: SourceId,
    table: &Arc<Table>,
    merge: &Merge,
) -> Planned<WriteStep> {
    let graph = planner.graph;
    let (Some(distribution), &[_, source]) = (table.distribution(), &graph.blocks[block].sources[..]) else {
        return decline("its source is a join");
    };
    let Some(keys) = merge_keys(planner, target, source, merge) else {
        return decline("its ON condition does not equate the distribution key with a column of the source");
    };
    for clause in &merge.clauses {
        let MergeAction::Insert { columns, values } = &clause.action else { continue };
        let value = |index: usize| match columns.is_empty() {
            true => values.get(index),
            false => values.get(columns.iter().position(|name| *name == table.columns[index].name)?),
        };
        let given = |index| value(index).filter(|value| !matches!(value.kind, ExprKind::Default));
        let var = |index| graph.var_at(given(index)?.as_column()?.span);
        let computed = (0..table.columns.len())
            .any(|index| given(index).is_none() && needs_home_default(planner.names.catalog, &table.columns[index]));
        if computed
            || distribution
                .key
                .iter()
                .zip(&keys)
                .any(|(key, &matched)| var(key.index) != Some(matched) || key.typmod != -1)
        {
            return decline(
                "its INSERT does not give the key that ON matches, or omits a column whose default uses a sequence",
            );
        }
    }
    let others = planner
        .live_blocks(block)
        .filter(|&inner| graph.blocks[inner].parent == Some(block) && graph.blocks[inner].view.is_none());
    let others: Vec<BlockId> = others.filter(|&inner| !merge.source_span.contains(graph.blocks[inner].span)).collect();
    if graph.blocks[block].home || others.iter().any(|&inner| !planner.stands_alone(inner)) {
        return decline("its actions need other shards for each row");
    }
    others.into_iter().try_for_each(|inner| materialize(planner, inner).map(drop))?;

    let found = &graph.sources[source];
    if found.mention.is_some() && !planner.draft.replaced_sources.contains(&source) {
        fetch(planner, source)?;
    }
    let inner =
        planner.live_blocks(block).filter(|&inner| graph.blocks[inner].parent == Some(block)).collect::<Vec<_>>();
    inner.into_iter().try_for_each(|inner| plan_recursively(planner, inner))?;
    let rows = format!("SELECT * FROM {}", planner.render(merge.source_span));
    let columns = &planner.describe(&rows)?.columns;
    let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    let mut hashes = Vec::new();
    let position = |(&var, key): (&usize, &KeyColumn)| {
        let index = names.iter().position(|name| *name == graph.vars[var].name)?;
        if key.kind.is_hashed() && columns[index].type_oid == key.kind.oid() {
            hashes.push(format!(", {}", key_sql(&quote_name(&names[index]), key.kind)));
            return Some(names.len() + hashes.len() - 1);
        }
        (KeyType::from_oid(columns[index].type_oid)?.family() == key.kind.family()).then_some(index)
    };
    let Some(key) = keys.iter().zip(&distribution.key).map(position).collect() else {
        return decline("its source's key has another type than the distribution key");
    };
    let rows = if hashes.is_empty() { rows } else { format!("SELECT *{} FROM ({rows}) source", hashes.concat()) };
    let gathered = planner.gather(&rows, planner.final_target(block).0, Work::Compute)?;
    planner.repartition(&gathered, Repartition::new(distribution, key), false);
    // An outer join evaluates the signal in `ON` only at its first match, so the source has one too.
    let rows = planner.select_from(&gathered, &names);
    planner.edit(merge.source_span, format!("({rows} WHERE {STARTED}) {}", quote_name(&found.name)));
    let everywhere = merge.clauses.iter().any(|clause| clause.by_source);
    let shards = if everywhere {
        Target::Pruned(KeyFilter::unlimited(distribution))
    } else {
        Target::Repartitioned(gathered.subplan)
    };
    modify(planner, target, table, shards, "MERGE")
}

/// The column of the source that `ON` equates with each key column.
fn merge_keys(planner: &Planner, target: SourceId, source: SourceId, merge: &Merge) -> Option<Vec<usize>> {
    let graph = planner.graph;
    let pairs = merge.on.conjuncts().iter().filter_map(Expr::as_equal_columns);
    let pairs = pairs.filter_map(|(a, b)| graph.var_at(a.span).zip(graph.var_at(b.span)));
    let pairs: Vec<_> = pairs.flat_map(|(a, b)| [(a, b), (b, a)]).collect();
    let partner =
        |key| pairs.iter().find(|pair| pair.0 == key && graph.vars[pair.1].source == source).map(|pair| pair.1);
    graph.key_vars(target).into_iter().map(partner).collect()
}
