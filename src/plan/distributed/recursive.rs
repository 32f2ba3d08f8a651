//! Recursive planning, as in Citus: replaces parts of a query with intermediate results until one shard can finish it.
//!
//! Gathering every table is always right. Each strategy that moves fewer rows is tried first, and may decline.

use super::aggregate::split_select;
use super::blocks::{earlier_twin, is_deferred};
use super::colocation::{NonColocated, find_non_colocated, target_for_whole};
use super::fetch::{estimate_rows, fetch_all};
use super::gather::numbered;
use super::planner::{IntermediateResult, Planned, Planner, decline};
use super::sort::{order_by_sql, shard_query};
use crate::bind::{BlockId, SourceId, SourceKind};
use crate::catalog::{Distribution, RelationKind};
use crate::plan::steps::{Repartition, Target, Work};
use crate::sql::calls::may_branch_before;
use crate::sql::quote_name;
use crate::sql::tree::{Body, ConstantValue, Expr, Item, Span};

/// Replaces every table in the block with an intermediate result, except system tables and the statement's target.
pub(super) fn plan_recursively(planner: &mut Planner, block: BlockId) -> Planned<()> {
    let mut to_fetch = Vec::new();
    stacker::maybe_grow(256 << 10, 2 << 20, || push_down(planner, block, &mut to_fetch))?;
    fetch_all(planner, to_fetch)
}

/// Replaces the largest parts of the block that shards can compute, and lists the remaining tables in `to_fetch`.
fn push_down(planner: &mut Planner, block: BlockId, to_fetch: &mut Vec<SourceId>) -> Planned<()> {
    let graph = planner.graph;
    let is_table = |source: &SourceId| graph.sources[*source].table().is_some() && !graph.sources[*source].target;
    if !planner.live_sources(block).any(|source| is_table(&source)) {
        return Ok(());
    }
    // Postgres never runs a CTE that nothing reads.
    let ctes =
        planner.query(block)?.with.iter().flat_map(|with| &with.ctes).filter_map(|cte| planner.block_of(&cte.query));
    let unread: Vec<BlockId> =
        ctes.filter(|&cte| graph.blocks[cte].consumers.is_empty() && !graph.blocks[cte].recursive).collect();
    unread.into_iter().for_each(|cte| planner.mark_replaced(cte));
    // A subquery that outer columns limit is better fetched by the values of those columns.
    let splittable =
        planner.stands_alone(block) && !graph.blocks[block].writes && !is_limited_from_outside(planner, block);
    if splittable
        && !is_deferred(planner, block)
        && !has_untyped_output(planner, block)
        && planner.attempt(|planner| split_block(planner, block))?.is_some()
    {
        return Ok(());
    }
    for source in graph.blocks[block].sources.iter().filter(|source| !planner.draft.replaced_sources.contains(source)) {
        let is_view =
            matches!(&graph.sources[*source].kind, SourceKind::View(view, _) if view.kind == RelationKind::View);
        to_fetch.extend((is_table(source) || is_view && !graph.sources[*source].target).then_some(*source));
    }
    let children = (block + 1..graph.blocks[block].end).filter(|&child| graph.blocks[child].parent == Some(block));
    for child in children.filter(|&child| graph.blocks[child].view.is_none()) {
        if let Some(twin) = earlier_twin(planner, child) {
            planner.edit(graph.blocks[child].span, Planner::echo(graph.blocks[twin].span));
            planner.mark_replaced(child);
        }
        stacker::maybe_grow(256 << 10, 2 << 20, || push_down(planner, child, to_fetch))?;
    }
    Ok(())
}

/// Whether the block outputs an untyped literal, which takes its type from a set operation's other branches or from an
/// insert's target.
fn has_untyped_output(planner: &Planner, block: BlockId) -> bool {
    let parent = planner.graph.blocks[block].parent.and_then(|parent| planner.queries[parent]);
    let is_bare = |item: &Item| {
        item.expr().and_then(Expr::as_constant).is_some_and(|constant| {
            constant.casts.is_empty() && matches!(constant.value, ConstantValue::Null | ConstantValue::String { .. })
        })
    };
    parent.is_some_and(|parent| matches!(parent.body, Body::SetOperation(_) | Body::Insert(_)))
        && planner.select(block).is_ok_and(|(_, select)| select.items.iter().any(is_bare))
}

/// Whether conditions outside a `FROM` subquery limit one of its tables, while nothing inside it reduces the rows.
fn is_limited_from_outside(planner: &Planner, block: BlockId) -> bool {
    let (graph, found) = (planner.graph, &planner.graph.blocks[block]);
    let outside = |var: usize| {
        let source = &graph.sources[graph.vars[var].source];
        !graph.is_within(source.block, block) && source.table().is_some() && !source.filters.is_empty()
    };
    let own_filters = found.sources.iter().any(|&source| !graph.sources[source].filters.is_empty());
    let mut outputs = found.outputs.iter().filter_map(|output| output.var);
    planner.stepwise
        && !found.aggregates
        && !own_filters
        && !found.consumers.is_empty()
        && outputs.any(|var| graph.limiters(var).into_iter().any(outside))
}

/// For an aggregate in a `CASE` branch that may never be taken, gathers only the partial results. The branch computes
/// the rest, so an error is raised only where Postgres would raise it. For a deferred block, gathers only its tables.
fn defer_subquery(planner: &mut Planner, block: BlockId) -> Planned<()> {
    let (blocks, tokens) = (&planner.graph.blocks, planner.tokens);
    let (found, start) = (&blocks[block], blocks[block].span.start);
    let is_conditional =
        found.parent.is_some_and(|parent| may_branch_before(tokens, Span::new(blocks[parent].span.start, start)));
    let is_steady = blocks[block..found.end].iter().all(|inner| !inner.volatile && !inner.limited);
    let is_aggregate = is_conditional && found.aggregates && found.grouped.is_empty() && found.consumers.is_empty();
    // Each shard picks the same rows for a LIMIT, since all are given the same arrays.
    let must_wait = is_deferred(planner, block) && blocks[block..found.end].iter().all(|inner| !inner.volatile);
    if is_aggregate && is_steady || must_wait {
        plan_recursively(planner, block)?;
        if matches!(planner.final_target(block), (Target::Any, Work::Compute)) {
            planner.mark_replaced(block);
            return Ok(());
        }
    }
    decline("it must be computed once")
}

/// Computes a block once, so that every shard that uses it sees the same rows.
pub(super) fn materialize(planner: &mut Planner, block: BlockId) -> Planned<(IntermediateResult, Vec<String>)> {
    if let Some(locked) = planner.draft.locked.get(&block) {
        return Ok(locked.clone());
    }
    let span = planner.query(block)?.span;
    let names =
        planner.describe(&planner.render(span))?.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
    let gathered = match target_for_whole(planner, block).filter(|target| matches!(target, Target::Pruned(_))) {
        Some(target) => planner.gather(&planner.render(span), target, Work::Read)?,
        None => {
            if planner.live_sources(block).any(|source| planner.graph.sources[source].is_distributed()) {
                plan_recursively(planner, block)?;
            }
            let (target, work) = planner.final_target(block);
            planner.gather(&planner.render(span), target, work)?
        }
    };
    planner.mark_replaced(block);
    planner.edit(span, planner.select_from(&gathered, &names));
    Ok((gathered, names))
}

/// Replaces the block with one that reads an intermediate result.
fn split_block(planner: &mut Planner, block: BlockId) -> Planned<()> {
    let graph = planner.graph;
    if graph.blocks[block].consumers.iter().any(|&source| graph.sources[source].lock.is_some())
        && planner.live_sources(block).any(|source| graph.sources[source].is_locked_table())
    {
        return decline("an outer query locks its rows");
    }
    let sql = if !planner.live_sources(block).any(|source| graph.sources[source].is_distributed()) {
        let (names, (target, work)) = (planner.output_names(block)?, planner.final_target(block));
        let gathered = planner.gather(&planner.render(graph.blocks[block].span), target, work)?;
        planner.mark_replaced(block);
        planner.select_from(&gathered, &names)
    } else if let Some(sql) = planner.attempt(|planner| split_scan(planner, block))? {
        sql
    } else {
        let (query, select) = planner.select(block)?;
        let with = query.with.as_ref().map_or(Span::at(0), |with| with.span);
        let pushed = |span: Span| select.source_span.contains(span) || with.contains(span);
        let driver = choose_driver(planner, block, &pushed, &|_| true)?;
        split_above_join(planner, block, driver, &pushed)?
    };
    planner.edit(graph.blocks[block].span, sql);
    Ok(())
}

/// Has the shards run the whole block, and one shard sort and limit their rows.
fn split_scan(planner: &mut Planner, block: BlockId) -> Planned<String> {
    let (query, graph) = (planner.query(block)?, planner.graph);
    if query.counts().any(Expr::has_subquery) {
        return decline("its LIMIT has a subquery");
    }
    let driver = choose_driver(planner, block, &|_| true, &|driver| graph.keeps_partitions(block, driver))?;
    let scan = shard_query(planner, block)?;
    let gathered = planner.gather(&scan.sql, planner.target(driver), Work::Read)?;
    let (found, is_named) = (&graph.blocks[block], graph.sources[driver].mention.is_some());
    let is_plain = !found.volatile && block > 0 && is_named && found.sources == [driver] && !found.has_unknown_columns;
    if let Some(vars) = found.outputs.iter().map(|output| output.var.filter(|_| is_plain)).collect::<Option<Vec<_>>>()
        && !vars.is_empty()
    {
        // These rows' values can filter the fetches of the tables that they are compared with.
        let (rows, whole) = estimate_rows(planner, driver)?;
        planner
            .draft
            .fetched
            .insert(driver, IntermediateResult { vars, rows, share: rows / whole.max(1.0), ..gathered.clone() });
    }
    let all = numbered("c", scan.width);
    let items: Vec<String> =
        all.iter().zip(&scan.names).map(|(column, name)| format!("part.{column} AS {}", quote_name(name))).collect();
    let (rows, order) = (planner.select_from(&gathered, &all), order_by_sql(planner, query, &scan.keys, "part.c"));
    let window = planner.limit_sql(query);
    planner.mark_replaced(block);
    Ok(format!("SELECT {} FROM ({rows}) part{order}{window}", items.join(", ")))
}

fn split_above_join(
    planner: &mut Planner,
    block: BlockId,
    driver: SourceId,
    pushed: &dyn Fn(Span) -> bool,
) -> Planned<String> {
    let graph = planner.graph;
    let above = |inner: &BlockId| {
        *inner != block
            && graph.blocks[*inner].parent == Some(block)
            && graph.blocks[*inner].view.is_none()
            && !pushed(graph.blocks[*inner].span)
    };
    let names = planner.output_names(block)?;
    let subqueries: Vec<BlockId> = planner.live_blocks(block).filter(above).collect();
    let uses_cte = |source: SourceId| match graph.sources[source].kind {
        SourceKind::Cte(body) => graph.blocks[body].parent == Some(block),
        _ => false,
    };
    if planner.locks_in_place(block) || subqueries.iter().any(|&inner| planner.live_sources(inner).any(uses_cte)) {
        return decline("its rows must stay with their tables");
    }
    subqueries.iter().try_for_each(|&inner| plan_recursively(planner, inner))?;
    let sql = match planner.attempt(|planner| split_select(planner, block, driver, &names, pushed, true))? {
        Some(sql) => sql,
        None => split_select(planner, block, driver, &names, pushed, false)?,
    };
    let below = (block + 1..graph.blocks[block].end).filter(|&inner| graph.blocks[inner].parent == Some(block));
    below.filter(|inner| !subqueries.contains(inner)).for_each(|inner| planner.mark_replaced(inner));
    planner.draft.replaced_sources.extend(&graph.blocks[block].sources);
    Ok(sql)
}

/// Picks the driving table that leaves the fewest rows to move, and gathers whatever is not colocated with it.
pub(super) fn choose_driver(
    planner: &mut Planner,
    block: BlockId,
    pushed: &dyn Fn(Span) -> bool,
    fits: &dyn Fn(SourceId) -> bool,
) -> Planned<SourceId> {
    let graph = planner.graph;
    let distributed: Vec<SourceId> =
        planner.live_sources(block).filter(|&source| graph.sources[source].is_distributed()).collect();
    let options = distributed.iter().copied().filter(|&driver| fits(driver));
    let options: Vec<_> = options
        .take(64)
        .filter_map(|driver| Some((driver, find_non_colocated(planner, driver, block, pushed)?)))
        .collect();
    let narrowest =
        |(driver, _): &&(SourceId, _)| graph.key_filter(*driver).is_none_or(|key_filter| !key_filter.has_keys());
    if let Some((driver, _)) =
        options.iter().filter(|(_, non_colocated)| non_colocated.is_empty()).min_by_key(narrowest)
    {
        return Ok(*driver);
    }
    if planner.locks_in_place(block) {
        // Locked rows must stay on their shards. Like a write's target, they are read after the inputs that are sent to
        // them.
        let is_outside =
            |remote: &NonColocated| remote.source().is_none_or(|source| !graph.blocks[block].sources.contains(&source));
        if let Some((driver, non_colocated)) =
            options.iter().find(|(_, non_colocated)| non_colocated.iter().all(is_outside))
        {
            return gather_non_colocated(planner, *driver, non_colocated).map(|()| *driver);
        }
    }
    if !planner.stepwise || options.is_empty() {
        return decline("its tables do not join on one shard");
    }
    let size = |source: SourceId| {
        if graph.sources[source].mention.is_some() { Ok(estimate_rows(planner, source)?.0) } else { Ok(0.0) }
    };
    let mut best: Option<(f64, SourceId, Vec<NonColocated>)> = None;
    for (driver, non_colocated) in options {
        let total = |sources: &mut dyn Iterator<Item = SourceId>| sources.map(size).sum::<Planned<f64>>();
        let staying = total(&mut distributed.iter().copied().filter(|&source| graph.is_colocated(source, driver)))?;
        let mut moving: f64 = 0.0;
        for source in non_colocated.iter().filter_map(|remote| remote.source()) {
            moving = moving.max(size(source)?);
        }
        if staying >= moving && best.as_ref().is_none_or(|best| staying > best.0) {
            best = Some((staying, driver, non_colocated));
        }
    }
    let Some((_, driver, non_colocated)) = best else { return decline("its largest table cannot stay in place") };
    gather_non_colocated(planner, driver, &non_colocated)?;
    Ok(driver)
}

/// Gathers what is not colocated with `driver`. A table whose rows each join on one shard only is repartitioned, and
/// the rest is broadcast.
pub(super) fn gather_non_colocated(
    planner: &mut Planner,
    driver: SourceId,
    non_colocated: &[NonColocated],
) -> Planned<()> {
    let (graph, mut sources) = (planner.graph, Vec::new());
    for remote in non_colocated {
        match *remote {
            NonColocated::Block(block) => {
                if planner.attempt(|planner| defer_subquery(planner, block))?.is_none() {
                    materialize(planner, block)?;
                }
            }
            NonColocated::Source(source) => sources.push(source),
        }
    }
    fetch_all(planner, sources.clone())?;
    let reads_keys = |own: &Distribution| own.is_computable() && own.key.iter().all(|key| !key.kind.is_hashed());
    let Some(key_filter) = graph.key_filter(driver).filter(|key_filter| reads_keys(&key_filter.distribution)) else {
        return Ok(());
    };
    for gathered in sources.iter().filter_map(|source| planner.draft.fetched.get(source)).cloned().collect::<Vec<_>>() {
        let column = |key| gathered.vars.iter().position(|&var| graph.limiters(var).contains(&key));
        let used_later = planner.draft.subplans[gathered.subplan + 1..].iter().any(|subplan| {
            planner
                .fragment(subplan.semijoin.as_ref().unwrap_or(&subplan.sql), Target::Any, Work::Read)
                .inputs
                .iter()
                .any(|input| input.0 == gathered.subplan)
        });
        if let Some(key) = graph.key_vars(driver).into_iter().map(column).collect::<Option<_>>().filter(|_| !used_later)
        {
            planner.repartition(&gathered, Repartition::new(&key_filter.distribution, key), false);
        }
    }
    // No shard gets all of a repartitioned result, so it cannot filter another fetch.
    planner.draft.fetched.retain(|_, gathered| planner.draft.subplans[gathered.subplan].repartition.is_none());
    Ok(())
}
