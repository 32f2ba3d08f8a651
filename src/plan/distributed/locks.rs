//! Gives each query with `FOR UPDATE` or the like a step of its own, in which the proxy locks the rows.
//!
//! A correlated subquery on its outer row's shard keeps its clause, and the shards lock for it. So does a query that no
//! step can be planned for.

use std::sync::Arc;

use super::fetch::expand_view;
use super::lock_outer::{can_lock_in_place, find_outer_query};
use super::lock_rows::{LockDemand, PlanStatement, extended, plan_lock_rows, plan_text};
use super::lock_scope::{may_expand, standalone_sql};
use super::planner::{IntermediateResult, Planned, Planner, decline};
use super::sort::constant_count;
use crate::bind::{BlockId, SourceKind};
use crate::plan::steps::{Count, LockRows, OuterRows, Root, Target, Work};
use crate::sql::calls::is_existence_test;
use crate::sql::quote_name;
use crate::sql::tree::{ConstantValue, Expr};
use crate::wire::oid::TEXT;
use crate::wire::{Column, Description};

/// Plans the locking queries `within` a block that can run at this point. Returns the root if the statement itself is one, and
/// `is_direct` lets the proxy send the rows.
pub(super) fn plan_locks(
    planner: &mut Planner,
    within: BlockId,
    is_direct: bool,
    plan: PlanStatement,
) -> Planned<Option<Root>> {
    let graph = planner.graph;
    for source in Vec::from_iter(planner.live_sources(within)) {
        if let SourceKind::View(_, inner) = graph.sources[source].kind
            && graph.blocks[inner..graph.blocks[inner].end].iter().any(|block| block.locks)
            && may_expand(planner, source)?
        {
            return Err(expand_view(planner, source));
        }
    }
    for block in within..graph.blocks[within].end {
        let mut wrapped = std::iter::successors(Some(block), |&block| graph.blocks[block].wrapped);
        let Some(query) = planner.queries[block].filter(|_| wrapped.any(|block| graph.blocks[block].locks)) else {
            continue;
        };
        if planner.draft.replaced_blocks.contains(&block) || is_unread(planner, block) {
            continue;
        }
        if !planner.live_sources(block).any(|source| graph.sources[source].is_locked_table()) {
            query.locking.iter().for_each(|locking| planner.edit(locking.span, String::new()));
        } else if graph.blocks[block].outermost < block {
            if !can_lock_in_place(planner, block) {
                planner.attempt(|planner| lock_for_outer_rows(planner, block, plan))?;
            }
        } else if block > 0 || !is_direct {
            planner.attempt(|planner| lock_in_subplan(planner, block, plan))?;
        } else if let Some(root) = planner.attempt(|planner| lock_in_root(planner, plan))? {
            return Ok(Some(root));
        }
    }
    Ok(None)
}

/// Postgres never runs a CTE that nothing reads.
fn is_unread(planner: &Planner, block: BlockId) -> bool {
    let blocks = &planner.graph.blocks;
    std::iter::successors(Some(block), |&block| blocks[block].parent).any(|block| {
        let with = blocks[block].parent.and_then(|parent| planner.queries[parent]?.with.as_ref());
        let is_cte = with.is_some_and(|with| with.span.contains(blocks[block].span));
        is_cte && blocks[block].consumers.is_empty() && !blocks[block].recursive && !blocks[block].writes
    })
}

/// The SQL and the target of the fragment that locks for `sql`.
fn lock_step(
    planner: &Planner,
    sql: &str,
    columns: &[Column],
    demand: &LockDemand,
    plan: PlanStatement,
) -> Planned<(String, Target)> {
    let numbered = planner.fragment(sql, Target::Any, Work::Lock).sql;
    let description = Description { parameters: numbered.types, columns: Some(columns.into()) };
    let lock_rows = plan_lock_rows(planner, &numbered.text, &description, demand, plan)?;
    Ok((format!("SELECT FROM ({sql}) query LIMIT 0"), Target::LockRows(Arc::new(lock_rows))))
}

fn lock_in_root(planner: &mut Planner, plan: PlanStatement) -> Planned<Root> {
    let (sql, columns) = (standalone_sql(planner, 0)?, planner.description.columns.as_deref().unwrap_or_default());
    let (check, target) = lock_step(planner, &sql, columns, &LockDemand::default(), plan)?;
    Ok(planner.root(&check, target, Work::Lock, "SELECT"))
}

fn lock_in_subplan(planner: &mut Planner, block: BlockId, plan: PlanStatement) -> Planned<()> {
    let sql = standalone_sql(planner, block)?;
    let (columns, kinds) = (planner.columns(&sql)?, planner.kinds(&sql)?);
    let mut gathered = planner.gather_as(&sql, &kinds, Target::Any, Work::Lock)?;
    let transferred = planner.draft.subplans[gathered.subplan].columns[..kinds.len()].to_vec();
    let demand = LockDemand { transferred, ..outer_demand(planner, block) };
    let (check, target) = lock_step(planner, &sql, columns, &demand, plan)?;
    let subplan = &mut planner.draft.subplans[gathered.subplan];
    (subplan.sql, subplan.target) = (check, target);

    // An untyped literal takes its type from an insert's target, so it stays a literal.
    let found = &planner.graph.blocks[block];
    if let (Ok((_, select)), false) = (planner.select(block), found.has_unknown_columns) {
        for (value, output) in gathered.values.iter_mut().zip(&found.outputs) {
            if let Some(expr) = select.items[output.item].expr().filter(|expr| is_untyped(expr)) {
                *value = planner.render(expr.span);
            }
        }
    }
    replace_block(planner, block, gathered, columns, "");
    Ok(())
}

fn lock_for_outer_rows(planner: &mut Planner, block: BlockId, plan: PlanStatement) -> Planned<()> {
    let (outer, graph) = (find_outer_query(planner, block)?, planner.graph);
    let values = Vec::from_iter(outer.references.iter().map(|&span| planner.render(span)));
    let kinds = planner.kinds(&format!("{}SELECT {} {}", outer.with, values.join(", "), outer.source))?;
    let name = format!("pgweave.to_text(ROW({}))", values.join(", "));
    let texts = String::from_iter(values.iter().map(|value| format!("pgweave.to_text({value}), ")));
    let rows = format!("{}SELECT DISTINCT {texts}{name} {}", outer.with, outer.source);

    // The query is written twice: with parameters for its plans, and with NULL for Postgres to describe and check.
    let mut sql_with = |value: &dyn Fn(usize) -> String| {
        let before = planner.draft.clone();
        for (index, (&span, (oid, collation))) in outer.references.iter().zip(&kinds).enumerate() {
            let Some(kind) = planner.names.catalog.type_of(*oid) else {
                return decline("a column's type is not known");
            };
            let collation = collation.as_ref().map_or(String::new(), |name| format!(" COLLATE {name}"));
            planner.edit(span, format!("(CAST({} AS {}){collation})", value(index), kind.name));
        }
        let sql = standalone_sql(planner, block)?;
        match std::mem::replace(&mut planner.draft, before).subplans.len() == planner.draft.subplans.len() {
            true => Ok(sql),
            false => decline("a CTE that it uses cannot run by itself"),
        }
    };
    let (checked, marked) = (sql_with(&|_| "NULL".into())?, sql_with(&|index| format!("pgweave_outer_{index}_"))?);
    let outer_sql = planner.fragment(&rows, Target::Any, Work::Lock).sql;
    let both = planner.fragment(&format!("{rows} {marked}"), Target::Any, Work::Lock).sql;
    // The shards are chosen before the values are known, so a value must not look like a constant.
    let parameter = |index: usize| format!("${} || ''", both.types.len() + index + 1);
    let sql = (0..values.len()).fold(both.text[outer_sql.text.len()..].to_owned(), |sql, index| {
        sql.replace(&format!("pgweave_outer_{index}_"), &parameter(index))
    });

    let (columns, mut kinds) = (planner.columns(&checked)?, planner.kinds(&checked)?);
    kinds.push((TEXT, None));
    let mut gathered = planner.gather_as(&checked, &kinds, Target::Any, Work::Lock)?;
    let transferred = planner.draft.subplans[gathered.subplan].columns[..columns.len()].to_vec();
    let (shared, is_test) = (
        Description { parameters: both.types, columns: None },
        is_existence_test(planner.tokens, graph.blocks[block].span),
    );
    let description = Description { columns: Some(columns.into()), ..extended(&shared, &vec![TEXT; values.len()], 0) };
    let demand = LockDemand { filter: None, most: is_test.then_some(1), transferred };
    let lock_rows = plan_lock_rows(planner, &sql, &description, &demand, plan)?;
    let plan = plan_text(planner, outer_sql.text, extended(&shared, &[], values.len() + 1), plan)?;
    let most = rows_read_by(planner, outer.block).filter(|_| outer.keeps_all);
    let subplan = &mut planner.draft.subplans[gathered.subplan];
    subplan.sql = format!("SELECT FROM ({rows}) outer_rows, ({checked}) query LIMIT 0");
    subplan.target = Target::LockRows(Arc::new(LockRows { outer: Some(OuterRows { plan, most }), ..lock_rows }));

    let echoes = Vec::from_iter(outer.references.iter().map(|&span| Planner::echo(span))).join(", ");
    let filter =
        format!(" WHERE {} = (SELECT pgweave.to_text(ROW({echoes})))", gathered.values.pop().unwrap_or_default());
    // As a join, the rows could lose their order.
    let fence = if graph.blocks[block].ordered { " OFFSET 0" } else { "" };
    replace_block(planner, block, gathered, columns, &(filter + fence));
    Ok(())
}

fn replace_block(
    planner: &mut Planner,
    block: BlockId,
    gathered: IntermediateResult,
    columns: &[Column],
    filter: &str,
) {
    let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
    planner.mark_replaced(block);
    planner.edit(planner.graph.blocks[block].span, planner.select_from(&gathered, &names) + filter);
    planner.draft.locked.insert(block, (gathered, names));
    // The statement now has a snapshot for all of its steps. A write's planner knows that by itself.
    planner.stepwise |= planner.graph.blocks.iter().all(|block| !block.writes);
}

fn is_untyped(expr: &Expr) -> bool {
    expr.as_constant().is_some_and(|constant| {
        constant.casts.is_empty() && matches!(constant.value, ConstantValue::Null | ConstantValue::String { .. })
    })
}

/// Postgres applies an outer condition to a subquery before it locks, and locks no row that the outer query leaves
/// unread.
fn outer_demand(planner: &Planner, block: BlockId) -> LockDemand {
    let (graph, found) = (planner.graph, &planner.graph.blocks[block]);
    let [consumer] = found.consumers[..] else {
        let is_test = is_existence_test(planner.tokens, found.span);
        return LockDemand { most: (is_test && found.consumers.is_empty()).then_some(1), ..LockDemand::default() };
    };
    let source = &graph.sources[consumer];
    let mut wrapped = std::iter::successors(Some(found), |each| each.wrapped.map(|inner| &graph.blocks[inner]));
    let is_open = matches!(source.kind, SourceKind::Subquery) && wrapped.all(|each| !each.limited && !each.volatile);
    let filters =
        if is_open && !source.has_unknown_columns && !source.name.is_empty() { &source.filters[..] } else { &[] };
    let conditions = Vec::from_iter(filters.iter().map(|filter| format!("({})", planner.tokens.source(filter.span))));
    let names = Vec::from_iter(source.vars.iter().map(|&var| quote_name(&graph.vars[var].name)));
    let filter = (!conditions.is_empty())
        .then(|| (format!("{} ({})", quote_name(&source.name), names.join(", ")), conditions.join(" AND ")));

    let keeps_all = planner
        .select(source.block)
        .is_ok_and(|(_, select)| select.filter.as_ref().map_or(0, |filter| filter.conjuncts().len()) == filters.len());
    let most =
        rows_read_by(planner, source.block).filter(|_| keeps_all && graph.blocks[source.block].sources.len() == 1);
    LockDemand { filter, most, transferred: Vec::new() }
}

/// How many rows of its `FROM` and `WHERE` the block reads at the most.
fn rows_read_by(planner: &Planner, block: BlockId) -> Option<u64> {
    let (query, found) = (planner.queries[block]?, &planner.graph.blocks[block]);
    // A function may return a set, which can be empty.
    let (_, select) = planner.select(block).ok()?;
    if select.items.iter().filter_map(|item| item.expr()).any(|expr| expr.calls().next().is_some()) {
        return None;
    }
    let fixed = |expr| if let Count::Fixed(count) = constant_count(planner, expr)? { Some(count) } else { None };
    let limit = query.limit.as_ref().filter(|_| !found.ordered && !found.aggregates && found.partitions.is_empty())?;
    Some(limit.count.as_ref().map_or(Some(1), fixed)?.saturating_add(query.offset.as_ref().map_or(Some(0), fixed)?))
}
