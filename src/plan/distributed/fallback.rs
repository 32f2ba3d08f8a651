//! Plans how a write runs under READ COMMITTED when it cannot use a snapshot of its own.
//!
//! Postgres gives a write a new snapshot when it starts, and no older one can be imposed. So the target's rows are
//! listed under the statement's snapshot, and locked in their newest versions. The write is limited to those versions,
//! and its own conditions are the recheck. The other tables that it reads are replaced with what the statement's
//! snapshot shows of them, on the same shard.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::fetch::fetch_all;
use super::gather::{ColumnType, numbered};
use super::planner::{IntermediateResult, Planned, Planner, Stop, decline};
use super::write_step::{merge_sql, with_conditions};
use crate::bind::{BlockId, Reference, SourceId, SourceKind, VarId};
use crate::catalog::Table;
use crate::plan::steps::{Fallback, SnapshotWrite, Target, Work};
use crate::sql::tree::{Body, Expr, ExprKind, Merge, MergeAction, MergeClause, Query, Span};
use crate::sql::{LockStrength, quote_name};
use crate::wire::oid::{BOOL, OID, TID};

/// A fallback holds two more copies of the statement, and searches its column references for each condition.
const MOST_BYTES: usize = 4 << 20;
const MOST_REFERENCES: usize = 5000;

/// The write's target, and the rows of it that have been locked.
struct Locked {
    target: SourceId,
    /// Each row's table, its `ctid`, whether it has changed since the snapshot, and what `old` were before that.
    rows: IntermediateResult,
    old: Vec<VarId>,
}

/// `plan` adds the fallback's subplans to a copy of the draft, and returns the SQL of its write.
fn plan_fallback(
    planner: &mut Planner,
    locks: Option<(Arc<Table>, LockStrength)>,
    plan: impl FnOnce(&mut Planner) -> Planned<String>,
) -> Planned<Fallback> {
    if planner.stepwise {
        return Ok(Fallback::InTurn);
    }
    if planner.tokens.text.len() > MOST_BYTES || planner.graph.references.len() > MOST_REFERENCES {
        return Ok(Fallback::None);
    }
    let (before, first) = (planner.draft.clone(), planner.draft.subplans.len());
    (planner.stepwise, planner.draft.skips_estimates) = (true, true);
    let planned = plan(planner).map(|sql| SnapshotWrite {
        locks,
        first,
        subplans: planner.draft.subplans[first..].iter().map(|subplan| planner.subplan(subplan.clone())).collect(),
        write: planner.fragment(&sql, Target::Any, Work::Modify),
    });
    (planner.stepwise, planner.draft) = (false, before);
    match planned {
        Ok(write) => Ok(Fallback::FromSnapshot(write.into())),
        Err(Stop::Ask(probe)) => Err(Stop::Ask(probe)),
        Err(_) => Ok(Fallback::None),
    }
}

/// For an `INSERT ... SELECT` whose rows stay on their shards. `rows` gives the values that replace `source`.
pub(super) fn insert_fallback(
    planner: &mut Planner,
    insert: Span,
    source: Span,
    rows: &str,
    kinds: &[ColumnType],
) -> Planned<Fallback> {
    plan_fallback(planner, None, |planner| {
        let gathered = planner.gather_as(rows, kinds, Target::Any, Work::Read)?;
        planner.edit(source, planner.select_from(&gathered, &numbered("c", kinds.len())));
        Ok(planner.render(insert))
    })
}

/// For an `UPDATE` or a `DELETE`.
pub(super) fn update_fallback(planner: &mut Planner, target: SourceId, table: &Arc<Table>) -> Planned<Fallback> {
    let query = planner.query(planner.graph.sources[target].block)?;
    let (keyword, has_from, strength) = match &query.body {
        Body::Update(update) => {
            let last = update.assignments.last().map_or(update.table.span, |last| last.value.span);
            (last.end, !update.from.is_empty(), LockStrength::NoKeyUpdate)
        }
        Body::Delete(delete) => (delete.table.span.end, !delete.using.is_empty(), LockStrength::Update),
        _ => return Ok(Fallback::None),
    };
    let filter = query.body.filter();
    let end = query.body.returning().map_or(query.span.end, |(_, returning)| returning.span.start);
    let from = has_from.then(|| Span::new(keyword + 1, filter.map_or(end, |filter| filter.span.start - 1)));
    let conjuncts = filter.map_or(&[][..], Expr::conjuncts);

    plan_fallback(planner, Some((table.clone(), strength)), |planner| {
        // A volatile condition is evaluated once for a row: while listing, or in the write if it needs a joined row.
        let is_listed = |each: &&Expr| !is_volatile(planner, each) || !uses_joined(planner, target, each);
        let listed = all_of(conjuncts.iter().filter(is_listed).map(|each| planner.render(each.span)));
        let listed = match from {
            Some(from) => format!("EXISTS (SELECT FROM {} WHERE {listed})", planner.render(from)),
            None => listed,
        };
        let locked = lock_rows(planner, query, target, conjuncts, &[listed])?;
        fetch_other_tables(planner, &locked)?;
        let own = conjuncts.iter().map(|each| {
            let sql = planner.render(each.span);
            match is_volatile(planner, each) && !uses_joined(planner, target, each) {
                true => format!("CASE WHEN {} THEN {sql} ELSE true END", is_locked(planner, &locked, true)),
                false => sql,
            }
        });
        let conditions = all_of(restrictions(planner, &locked, conjuncts).into_iter().chain(own));
        Ok(with_conditions(planner, query, &conditions))
    })
}

/// Postgres locks and rechecks a row only if the version in the snapshot calls for an action.
pub(super) fn merge_fallback(
    planner: &mut Planner,
    target: SourceId,
    table: &Arc<Table>,
    merge: &Merge,
) -> Planned<Fallback> {
    let (graph, found) = (planner.graph, &planner.graph.sources[target]);
    let query = planner.query(found.block)?;
    plan_fallback(planner, Some((table.clone(), LockStrength::NoKeyUpdate)), |planner| {
        let has_other_names =
            references(planner, merge.on.span).any(|each| each.source == Some(target) && !is_column(each));
        if is_volatile(planner, &merge.on) || has_other_names {
            return decline("its ON condition cannot be evaluated again");
        }
        let (source, on) = (planner.render(merge.source_span), planner.render(merge.on.span));
        let matches = |more: &str| format!("EXISTS (SELECT FROM {source} WHERE ({on}) AND {more})");
        let acts = calls_for_action(planner, merge.clauses.iter().filter(|clause| clause.is_matched));
        let mut listed = vec![matches(&acts)];
        if merge.clauses.iter().any(|clause| clause.by_source) {
            let acts = calls_for_action(planner, merge.clauses.iter().filter(|clause| clause.by_source));
            listed.push(format!("NOT {} AND {acts}", matches("true")));
        }
        let locked = lock_rows(planner, query, target, merge.on.conjuncts(), &listed)?;

        // The write does not match the rows that call for no action, so their source rows must be kept from INSERT.
        let mut is_spared = None;
        if acts != "true" && merge.clauses.iter().any(|clause| matches!(clause.action, MergeAction::Insert { .. })) {
            let vars = Vec::from_iter(found.vars.iter().copied().filter(|&var| graph.vars[var].used));
            let sql =
                target_sql(planner, query, target, &columns_sql(planner, &vars), &matches(&format!("NOT {acts}")));
            let spared = planner.gather_as(&sql, &kinds_of(planner, target, &vars), Target::Any, Work::Read)?;
            let names = Vec::from_iter(vars.iter().map(|&var| graph.vars[var].name.clone()));
            let rows = planner.select_from(&spared, &names);
            is_spared = Some(format!("EXISTS (SELECT FROM ({rows}) {} WHERE {on})", quote_name(&found.name)));
        }
        let conditions = all_of(restrictions(planner, &locked, merge.on.conjuncts()));
        // A `WHEN` condition can name `ctid` only in a subquery.
        let is_unlisted = format!("NOT (SELECT {})", is_locked(planner, &locked, false));
        Ok(merge_sql(planner, query, merge, &conditions, is_spared.as_deref(), &is_unlisted))
    })
}

/// A condition for the rows whose first fitting clause is not `DO NOTHING`.
fn calls_for_action<'m>(planner: &Planner, clauses: impl Iterator<Item = &'m MergeClause>) -> String {
    let (mut cases, mut otherwise) = (String::new(), false);
    for clause in clauses {
        let acts = !matches!(clause.action, MergeAction::Nothing);
        match &clause.condition {
            Some(condition) if !is_volatile(planner, condition) => {
                cases += &format!(" WHEN {} THEN {acts}", planner.render(condition.span));
            }
            condition => {
                otherwise = acts || condition.is_some();
                break;
            }
        }
    }
    if cases.is_empty() { otherwise.to_string() } else { format!("CASE{cases} ELSE {otherwise} END") }
}

/// Adds the subplan that lists the target's rows, each of which meets one of the conditions in `listed`.
fn lock_rows(
    planner: &mut Planner,
    query: &Query,
    target: SourceId,
    conjuncts: &[Expr],
    listed: &[String],
) -> Planned<Locked> {
    let (graph, found) = (planner.graph, &planner.graph.sources[target]);
    let is_unsteady = |block: BlockId| graph.blocks[block].volatile && !graph.blocks[block].consumers.is_empty();
    let is_unstable = |source: SourceId| matches!(graph.sources[source].kind, SourceKind::Function { stable: false });
    if planner.live_blocks(found.block).skip(1).any(|block| is_unsteady(block) || graph.blocks[block].locks)
        || planner.live_sources(found.block).any(is_unstable)
    {
        return decline("its joined rows cannot be computed again");
    }
    if found.table().is_some_and(|table| table.row_security) && !found.vars.iter().any(|&var| graph.vars[var].used) {
        return decline("reading its rows would apply the policies for SELECT");
    }
    let joined = join_conditions(planner, target, conjuncts).flat_map(|each| references(planner, each.span));
    let old = joined.filter(|each| each.source == Some(target)).filter_map(|each| each.var);
    let old = Vec::from_iter(BTreeSet::from_iter(old.chain(semijoin_keys(planner, target, conjuncts))));

    let items = [vec![identity(planner, target), "false".into()], columns_sql(planner, &old)].concat();
    let arms = listed.iter().map(|condition| format!("({})", target_sql(planner, query, target, &items, condition)));
    let kinds = [vec![(OID, None), (TID, None), (BOOL, None)], kinds_of(planner, target, &old)].concat();
    let rows = planner.gather_as(&Vec::from_iter(arms).join(" UNION ALL "), &kinds, Target::Any, Work::Read)?;
    Ok(Locked { target, rows, old })
}

/// Replaces the tables that the write would read in place, filtered by the join keys of the locked rows.
fn fetch_other_tables(planner: &mut Planner, locked: &Locked) -> Planned<()> {
    let (graph, found) = (planner.graph, &planner.graph.sources[locked.target]);
    let is_named = |&source: &SourceId| {
        let other = &graph.sources[source];
        !other.target && other.mention.is_some() && matches!(other.kind, SourceKind::Table(_) | SourceKind::View(..))
    };
    let others = Vec::from_iter(planner.live_sources(found.block).filter(is_named));
    let vars = Vec::from_iter(found.vars.iter().copied().filter(|&var| graph.neighbours(var).len() > 1));
    if !others.is_empty() && !vars.is_empty() {
        let (query, condition) = (planner.query(found.block)?, is_locked(planner, locked, false));
        let sql = target_sql(planner, query, locked.target, &columns_sql(planner, &vars), &condition);
        let keys = planner.gather_as(&sql, &kinds_of(planner, locked.target, &vars), Target::Any, Work::Compute)?;
        planner.draft.fetched.insert(locked.target, IntermediateResult { vars, rows: 0.0, share: 0.0, ..keys });
    }
    fetch_all(planner, others)
}

/// The conditions that limit the write to the locked rows. Postgres rechecks a changed row against the rows that its
/// old version joined, and looks for no others.
fn restrictions(planner: &Planner, locked: &Locked, conjuncts: &[Expr]) -> Vec<String> {
    let mut conditions = vec![is_locked(planner, locked, false)];
    if locked.old.is_empty() {
        return conditions;
    }
    let (graph, target) = (planner.graph, locked.target);
    let names = numbered("pgweave_", 3 + locked.old.len());
    let old = || locked.old.iter().zip(&names[3..]);
    let mut same = vec![format!("({}, {}) = ({})", names[0], names[1], identity(planner, target))];
    let keys = semijoin_keys(planner, target, conjuncts);
    let kept = old().filter(|(var, _)| keys.contains(var));
    same.extend(kept.map(|(&var, name)| format!("{name} = {}", column_sql(planner, var))));
    let joins = Vec::from_iter(join_conditions(planner, target, conjuncts).map(|each| planner.render(each.span)));
    if !joins.is_empty() {
        let row = Vec::from_iter(old().map(|(&var, name)| format!("{name} AS {}", quote_name(&graph.vars[var].name))));
        let alias = quote_name(&graph.sources[target].name);
        same.push(format!("(SELECT {} FROM (SELECT {}) {alias})", all_of(joins), row.join(", ")));
    }
    conditions.push(format!(
        "NOT {} OR EXISTS (SELECT FROM ({} WHERE {}) pgweave_old WHERE {})",
        is_locked(planner, locked, true),
        planner.select_from(&locked.rows, &names),
        locked.rows.values[2],
        all_of(same)
    ));
    conditions
}

/// A condition for the locked rows or, with `has_changed`, for those of them that are newer than the snapshot.
fn is_locked(planner: &Planner, locked: &Locked, has_changed: bool) -> String {
    let (values, rows) = (&locked.rows.values, planner.rows_of(&locked.rows));
    let filter = if has_changed { format!(" WHERE {}", values[2]) } else { String::new() };
    format!("({}) IN (SELECT {}, {} FROM {rows}{filter})", identity(planner, locked.target), values[0], values[1])
}

/// The conjuncts that compare the target's columns with those of another relation in `FROM`.
fn join_conditions<'e>(planner: &Planner, target: SourceId, conjuncts: &'e [Expr]) -> impl Iterator<Item = &'e Expr> {
    conjuncts.iter().filter(move |each| {
        references(planner, each.span).any(|each| each.source == Some(target) && is_column(each))
            && uses_joined(planner, target, each)
            && !is_volatile(planner, each)
    })
}

/// The target's columns that `IN` or `EXISTS` equates with a subquery's. Postgres runs those as joins.
fn semijoin_keys(planner: &Planner, target: SourceId, conjuncts: &[Expr]) -> Vec<VarId> {
    let (graph, mut keys) = (planner.graph, Vec::new());
    let block = graph.sources[target].block;
    for conjunct in conjuncts.iter().filter(|each| !is_volatile(planner, each)) {
        let Some(subquery) = conjunct.operands.last().and_then(Expr::as_subquery) else { continue };
        let Some(inner) = planner.block_of(subquery).map(|inner| &graph.blocks[inner]) else { continue };
        match conjunct.kind {
            ExprKind::InSubquery if inner.outermost > block => {
                let left = &conjunct.operands[0];
                let columns = left.as_row().unwrap_or(std::slice::from_ref(left)).iter().filter_map(Expr::as_column);
                keys.extend(columns.filter_map(|column| graph.var_at(column.span)));
            }
            ExprKind::Exists if !inner.aggregates => {
                let pairs = subquery.body.filter().into_iter().flat_map(Expr::conjuncts);
                let pairs = pairs.filter_map(Expr::as_equal_columns);
                let pairs = pairs.filter_map(|(a, b)| graph.var_at(a.span).zip(graph.var_at(b.span)));
                let joined = pairs.filter(|&(a, b)| graph.vars[a].source != graph.vars[b].source);
                keys.extend(joined.flat_map(|(a, b)| [a, b]));
            }
            _ => {}
        }
    }
    keys.retain(|&var| graph.vars[var].source == target && graph.vars[var].family.is_some());
    keys
}

fn references<'p>(planner: &'p Planner, span: Span) -> impl Iterator<Item = &'p Reference> {
    planner.graph.references.iter().filter(move |reference| span.contains(reference.span))
}

/// Whether a subquery with the relation's name and the column would stand in for it.
fn is_column(reference: &Reference) -> bool {
    reference.var.is_some() && !reference.qualified
}

/// Whether the condition may use a relation of the write's `FROM`, `USING` or source.
fn uses_joined(planner: &Planner, target: SourceId, condition: &Expr) -> bool {
    let (sources, block) = (&planner.graph.sources, planner.graph.sources[target].block);
    let is_joined = |source: SourceId| source != target && sources[source].block == block;
    planner.graph.blocks[block].sources.len() > 1
        && references(planner, condition.span).any(|reference| reference.source.is_none_or(is_joined))
}

fn is_volatile(planner: &Planner, condition: &Expr) -> bool {
    let blocks = condition.subqueries().filter_map(|query| planner.block_of(query));
    condition.calls().any(|call| planner.names.catalog.effects_of_call(&call.name).volatile)
        || blocks.flat_map(|block| planner.live_blocks(block)).any(|block| planner.graph.blocks[block].volatile)
}

fn all_of(conditions: impl IntoIterator<Item = String>) -> String {
    let conditions = Vec::from_iter(conditions);
    if conditions.is_empty() { "true".into() } else { format!("({})", conditions.join(") AND (")) }
}

fn identity(planner: &Planner, target: SourceId) -> String {
    format!("{0}.tableoid, {0}.ctid", quote_name(&planner.graph.sources[target].name))
}

fn column_sql(planner: &Planner, var: VarId) -> String {
    let found = &planner.graph.vars[var];
    format!("{}.{}", quote_name(&planner.graph.sources[found.source].name), quote_name(&found.name))
}

fn columns_sql(planner: &Planner, vars: &[VarId]) -> Vec<String> {
    vars.iter().map(|&var| column_sql(planner, var)).collect()
}

fn kinds_of(planner: &Planner, target: SourceId, vars: &[VarId]) -> Vec<ColumnType> {
    let found = &planner.graph.sources[target];
    let columns = vars.iter().filter_map(|var| found.table()?.columns.get(var - found.vars[0]));
    columns.map(|column| (column.base_type, column.collation.clone())).collect()
}

/// A query of the write's target, with the write's own CTEs.
fn target_sql(planner: &Planner, query: &Query, target: SourceId, items: &[String], condition: &str) -> String {
    let with = query.with.as_ref().map_or(String::new(), |with| planner.render(with.span));
    let table = planner.graph.sources[target].mention.map_or("", |mention| planner.tokens.source(mention.span));
    format!("{with} SELECT {} FROM {table} WHERE {condition}", items.join(", "))
}
