//! Makes the plans of one [`LockRows`] step. They run under the statement's snapshot, and so may read in several steps.

use std::sync::Arc;

use super::gather::numbered;
use super::lock_queries::{LockQueries, write_lock_queries};
use super::lock_scope::{simplified_sql, with_text};
use super::planner::{Planned, Planner, Stop, decline};
use super::sort::constant_count;
use crate::bind::ColumnGraph;
use crate::plan::steps::{Count, DistributedPlan, LimitClause, LockCounts, LockRows, Root, Subplan, Target, Work};
use crate::sql::LockWait;
use crate::sql::tree::Expr;
use crate::wire::oid::{INT8, TEXT, TEXT_ARRAY};
use crate::wire::{Column, Description, Oid};

/// Each simplification binds the query again.
const MOST_SIMPLIFICATIONS: usize = 200;
/// A nested locking query is planned again for each plan of the one around it.
const MOST_DEPTH: usize = 5;

/// Plans the planner's whole statement. It is passed down from `root.rs`, which cannot be imported without a cycle.
pub(super) type PlanStatement = fn(&mut Planner) -> Planned<(Vec<Subplan>, Root)>;

/// What the enclosing query asks of a locking query.
#[derive(Default)]
pub(super) struct LockDemand {
    /// An alias with the names of the columns, and a condition on them that Postgres would apply before it locks.
    pub filter: Option<(String, String)>,
    pub most: Option<u64>,
    /// The type in which each column goes into an intermediate result. Empty if the rows go to the client.
    pub transferred: Vec<Oid>,
}

/// `description` has the parameters and the columns of `sql`.
pub(super) fn plan_lock_rows(
    outer: &Planner,
    sql: &str,
    description: &Description,
    demand: &LockDemand,
    plan: PlanStatement,
) -> Planned<LockRows> {
    let (mut sql, mut rounds) = (sql.to_owned(), 0);
    while let Some(simpler) = with_text(outer, &sql, description, |planner| simplified_sql(planner))? {
        (sql, rounds) = (simpler, rounds + 1);
        if rounds > MOST_SIMPLIFICATIONS {
            return decline("it locks too many views and subqueries");
        }
    }
    with_text(outer, &sql, description, |planner| {
        if lock_depth(planner.graph) > MOST_DEPTH {
            return decline("its locking queries are nested too deeply");
        }
        let (counts, queries) = (plan_counts(planner, plan)?, write_lock_queries(planner)?);
        let is_limited =
            demand.most.is_some() || !matches!(counts, LockCounts::Constant(LimitClause { limit: None, .. }));
        let candidates = plan_candidates(planner, &queries, demand, is_limited, plan)?;
        let (recheck, rechecks_in_place) = plan_recheck(planner, &queries, demand, &candidates, plan)?;
        let LockQueries { tables, values, computes_late, rank, .. } = queries;
        let (width, most) = (description.columns.as_ref().map_or(0, Vec::len), demand.most);
        Ok(LockRows {
            candidates,
            width,
            is_ordered: is_ordered(planner),
            tables,
            recheck,
            values,
            rechecks_in_place,
            computes_late,
            counts,
            most,
            rank,
            outer: None,
        })
    })
}

fn is_ordered(planner: &Planner) -> bool {
    planner.graph.blocks.iter().any(|block| block.ordered)
}

/// How deep the blocks that may get a step of their own are nested.
fn lock_depth(graph: &ColumnGraph) -> usize {
    let mut depths = Vec::<usize>::new();
    for block in &graph.blocks {
        let is_locked = block.consumers.iter().any(|&source| graph.sources[source].lock.is_some());
        let is_step = block.locks || is_locked && (block.limited || block.ordered);
        depths.push(block.parent.map_or(0, |parent| depths[parent]) + usize::from(is_step));
    }
    depths.into_iter().max().unwrap_or(0)
}

fn plan_counts(planner: &Planner, plan: PlanStatement) -> Planned<LockCounts> {
    let query = planner.query(0)?;
    let constant = |expr: &Expr| constant_count(planner, expr);
    let limit = query.limit.as_ref().map(|limit| limit.count.as_ref());
    if query.counts().all(|count| constant(count).is_some()) {
        let limit = limit.map(|count| count.and_then(constant).unwrap_or(Count::Fixed(1)));
        return Ok(LockCounts::Constant(LimitClause { limit, offset: query.offset.as_ref().and_then(constant) }));
    }
    let text = |count: Option<&Expr>, default: &str| count.map_or(default.into(), |count| planner.render(count.span));
    let limit = limit.map_or("NULL".into(), |count| text(count, "1"));
    let with = query.with.as_ref().map_or(String::new(), |with| planner.render(with.span) + " ");
    let sql =
        format!("{with}SELECT ({limit})::pg_catalog.int8, ({})::pg_catalog.int8", text(query.offset.as_ref(), "0"));
    let description =
        Description { parameters: planner.description.parameters.clone(), columns: Some(vec![hidden_column(INT8); 2]) };
    Ok(LockCounts::Computed(plan_text(planner, sql, description, plan)?.into()))
}

fn plan_candidates(
    planner: &Planner,
    queries: &LockQueries,
    demand: &LockDemand,
    is_limited: bool,
    plan: PlanStatement,
) -> Planned<DistributedPlan> {
    let description = extended(planner.description, &[INT8][..usize::from(is_limited)], queries.hidden);
    let limit = if is_limited { format!(" LIMIT ${}", description.parameters.len()) } else { String::new() };
    let sql = filtered(&queries.candidates, demand);
    // Postgres has accepted the query, but may not accept its stars written out.
    with_text(planner, &sql, &description, |planner| planner.check_types(&sql))?;
    let mut candidates = plan_text(planner, format!("{sql}{limit}"), description.clone(), plan)?;

    // Two such queries must lock in one order. A scan of one table has one, when its shards are read in turn.
    let is_scan =
        queries.tables.len() == 1 && matches!(candidates.root.fragment.target, Target::Pruned(_) | Target::Home);
    let waits = queries.tables.iter().any(|table| table.mode.wait == LockWait::Wait);
    if waits && !is_scan && !is_limited && !is_ordered(planner) {
        let keys = Vec::from_iter(queries.tables.iter().map(|table| format!("pgweave_{}", table.id)));
        candidates = plan_text(planner, format!("{sql} ORDER BY {}", keys.join(", ")), description, plan)?;
    }
    Ok(for_transfer(candidates, demand))
}

/// Also returns whether the recheck runs on each candidate's own shard.
fn plan_recheck(
    planner: &Planner,
    queries: &LockQueries,
    demand: &LockDemand,
    candidates: &DistributedPlan,
    plan: PlanStatement,
) -> Planned<(DistributedPlan, bool)> {
    let count = queries.values.len();
    let description = extended(planner.description, &vec![TEXT_ARRAY; count], 1);
    let arrays = (description.parameters.len() - count..description.parameters.len())
        .map(|index| format!("pg_catalog.unnest(${})", index + 1));
    let mut query = filtered(&queries.recheck, demand);
    if queries.computes_late {
        // Postgres would run the query only once, if its plan needed none of the given values.
        query = format!("SELECT * FROM ({query}) pgweave_row WHERE pgweave_position IS NOT NULL OFFSET 0");
    }
    let sql = format!(
        "SELECT pgweave_query.*, pgweave_values.pgweave_position::pg_catalog.text FROM ROWS FROM ({}) WITH ORDINALITY \
         pgweave_values ({}, pgweave_position), LATERAL ({query}) pgweave_query",
        Vec::from_iter(arrays).join(", "),
        numbered("pgweave_", count).join(", "),
    );
    let has_tables = with_text(planner, &sql, &description, |planner| {
        Ok(planner.graph.sources.iter().any(|source| source.is_distributed()))
    })?;
    let root = &candidates.root.fragment;
    let is_in_place = has_tables
        && !queries.computes_late
        && candidates.subplans.is_empty()
        && matches!(root.target, Target::Pruned(_));
    let as_it_is: PlanStatement = |planner| {
        let sql = planner.render(planner.tokens.all());
        planner.check_types(&sql).map(|()| (Vec::new(), planner.root(&sql, Target::Any, Work::Read, "SELECT")))
    };
    Ok((
        for_transfer(plan_text(planner, sql, description, if is_in_place { as_it_is } else { plan })?, demand),
        is_in_place,
    ))
}

fn filtered(sql: &str, demand: &LockDemand) -> String {
    match &demand.filter {
        Some((alias, condition)) => format!("SELECT * FROM ({sql}) {alias} WHERE {condition}"),
        None => sql.into(),
    }
}

fn hidden_column(type_oid: Oid) -> Column {
    Column { name: "pgweave_hidden".into(), table: 0, number: 0, type_oid, size: 0, typmod: -1 }
}

/// The description with more parameters, and with this many more columns of text.
pub(super) fn extended(description: &Description, parameters: &[Oid], hidden: usize) -> Description {
    let columns = description.columns.iter().flatten().cloned().chain(vec![hidden_column(TEXT); hidden]);
    Description { parameters: [&description.parameters, parameters].concat(), columns: Some(columns.collect()) }
}

pub(super) fn plan_text(
    outer: &Planner,
    mut text: String,
    description: Description,
    plan: PlanStatement,
) -> Planned<DistributedPlan> {
    loop {
        let planned = with_text(outer, &text, &description, |planner| {
            planner.stepwise = true;
            Ok((plan(planner)?, planner.tokens.list.to_vec()))
        });
        let (rewritten, view) = match planned {
            Err(Stop::Rewrite(rewritten, view)) => (rewritten, view),
            other => {
                let (((subplans, root), tokens), description) = (other?, Arc::new(description));
                let (tokens, was_quick) = (tokens.into(), false.into());
                return Ok(DistributedPlan { subplans, root, description, stepwise: true, text, tokens, was_quick });
            }
        };
        if !outer.is_permitted(format!("SELECT FROM ({}) query", view.definition.as_deref().unwrap_or_default()))? {
            return decline(format!("view \"{}\" combines rows across shards under its owner's rights", view.name));
        }
        text = rewritten;
    }
}

/// Has the plan give as text the columns that an intermediate result holds as text.
fn for_transfer(mut plan: DistributedPlan, demand: &LockDemand) -> DistributedPlan {
    let mut description = Description::clone(&plan.description);
    let columns = description.columns.get_or_insert_default();
    let names = numbered("c", columns.len() + plan.root.order.len());
    let mut sent = names.clone();
    for ((column, &oid), sent) in columns.iter_mut().zip(&demand.transferred).zip(&mut sent) {
        if std::mem::replace(&mut column.type_oid, oid) != oid {
            *sent = format!("pgweave.to_text({sent})");
        }
    }
    if sent != names {
        let sql = &mut plan.root.fragment.sql;
        let text = format!("SELECT {} FROM ({}) part ({})", sent.join(", "), sql.text, names.join(", "));
        (*sql, plan.description) = (sql.with_text(text), description.into());
    }
    plan
}
