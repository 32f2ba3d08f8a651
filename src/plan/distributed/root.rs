//! Plans a whole statement: its subplans, and the root whose rows the client gets.

use std::collections::HashMap;

use super::blocks::{earlier_twin, may_fail_early};
use super::colocation::target_for_whole;
use super::ctes::materialize_ctes;
use super::gather::numbered;
use super::gather::{has_hidden_ctid, make_ctids_unique, needs_home_oids};
use super::lock_rows::PlanStatement;
use super::locks::plan_locks;
use super::planner::{Answers, PlanDraft, Planned, Planner, PushDown, Stop, decline};
use super::ranges::{first_sort_var, is_range_order, scan_each_bucket};
use super::recursive::{choose_driver, plan_recursively};
use super::returning::split_returning;
use super::sort::{constant_count, order_by_sql, shard_query};
use super::write::plan_write;
use crate::bind::{BindError, BlockId, BoundStatement, Names, SourceId, SourceKind, bind, lends_rights};
use crate::plan::clock::replacements;
use crate::plan::steps::{Count, LimitClause, Root, Subplan, Target, Work};
use crate::sql::Tokens;
use crate::sql::tree::{Expr, Query};
use crate::value::{SortRule, SortType};
use crate::wire::Description;

/// [`super::Planning::new`] explains `stepwise` and `prefix`.
pub(super) fn plan_steps(
    names: Names,
    tokens: Tokens,
    description: &Description,
    (stepwise, push_down): (bool, PushDown),
    prefix: Option<&str>,
    answers: &Answers,
) -> Planned<(Vec<Subplan>, Root)> {
    let bound = bind(names, tokens).map_err(|error| match error {
        BindError::Unreadable(reason) => Stop::Decline(reason),
        BindError::Refused(error) => Stop::Fail(error),
    })?;
    let mut planner = new_planner(names, tokens, &bound, (description, answers));
    planner.stepwise = stepwise;
    planner.draft.push_down = push_down;
    make_ctids_unique(&planner)?;
    plan_statement(&mut planner, prefix)
}

fn new_planner<'a>(
    names: Names<'a>,
    tokens: Tokens<'a>,
    BoundStatement { query, graph, calls, .. }: &'a BoundStatement,
    (description, answers): (&'a Description, &'a Answers),
) -> Planner<'a> {
    let mut by_span = HashMap::new();
    query.walk(&mut |query| _ = by_span.insert(query.span, query));
    let queries = graph.blocks.iter().map(|block| by_span.get(&block.span).copied().filter(|_| block.view.is_none()));
    let (queries, draft) = (queries.collect(), PlanDraft::default());
    Planner { names, tokens, description, stepwise: false, answers, queries, graph, calls, draft }
}

/// A view that the statement reads, that no shard can compute a share of, and in which some owner's rights apply.
pub(super) fn lending_view_to_split(names: Names, tokens: Tokens, bound: &BoundStatement) -> Option<SourceId> {
    let (graph, (description, answers)) = (&bound.graph, Default::default());
    let planner = new_planner(names, tokens, bound, (&description, &answers));
    let lends = |source: SourceId| graph.sources[source].relation().is_some_and(|view| lends_rights(view, names.role));
    (0..graph.sources.len()).find(|&source| {
        let found = &graph.sources[source];
        let SourceKind::View(_, inner) = found.kind else { return false };
        found.mention.is_some()
            && !found.target
            && graph.sources_within(inner).chain([source]).any(lends)
            && target_for_whole(&planner, inner).is_none()
    })
}

fn plan_statement(planner: &mut Planner, prefix: Option<&str>) -> Planned<(Vec<Subplan>, Root)> {
    replacements(planner.tokens).into_iter().for_each(|(span, call)| planner.edit(span, call));
    let root = plan_root(planner, planner.query(0)?, prefix)?;
    let may_fail_early = !planner.draft.subplans.is_empty() && may_fail_early(planner);
    let subplans = std::mem::take(&mut planner.draft.subplans).into_iter();
    Ok((subplans.map(|subplan| Subplan { may_fail_early, ..planner.subplan(subplan) }).collect(), root))
}

fn plan_root(planner: &mut Planner, query: &Query, prefix: Option<&str>) -> Planned<Root> {
    let graph = planner.graph;
    if has_hidden_ctid(planner) {
        return decline("a view reads ctid, which does not name one row across shards");
    }
    let needs_home = needs_home_oids(planner);
    if needs_home || planner.calls.hides_aggregate {
        if graph.blocks.iter().any(|block| block.writes || block.locks) {
            return decline(match needs_home {
                true => "it writes or locks rows, and uses OIDs, which differ between shards",
                false => "it writes or locks rows, and has an aggregate that is written like a column",
            });
        }
        planner.draft.push_down = PushDown::Nothing;
    }
    split_returning(planner, query)?;
    let plan_inner: PlanStatement = |planner| plan_statement(planner, None);
    if let Some(root) = plan_locks(planner, 0, prefix.is_none(), plan_inner)? {
        return Ok(root);
    }
    if graph.blocks.iter().any(|block| block.writes) {
        materialize_ctes(planner, query, plan_inner)?;
        // The queries that use a writing CTE can be planned only now.
        if let Some(root) = plan_locks(planner, 0, prefix.is_none(), plan_inner)? {
            return Ok(root);
        }
    }
    if graph.blocks[0].writes {
        return plan_write(planner, 0).map(|write| write.into_root(planner));
    }
    scan_each_bucket(planner, query)?;
    if prefix.is_none()
        && planner.draft.push_down != PushDown::Nothing
        && let Some(root) = planner.attempt(|planner| plan_streaming(planner, 0))?
    {
        return Ok(root);
    }
    plan_recursively(planner, 0)?;
    let sql = planner.render(planner.tokens.all());
    planner.check_types(&sql)?;
    let ((target, work), code) = (planner.final_target(0), &planner.calls.effects);
    let target = if needs_home { Target::Home } else { target };
    Ok(match prefix {
        Some(prefix) => planner.root(&format!("{prefix} {sql}"), Target::Home, work, "SELECT"),
        // A stable function reads its tables under the snapshot of the step that calls it.
        None if !code.reads.is_empty() && !code.changes => planner.root(&sql, target, Work::Read, "SELECT"),
        None => planner.root(&sql, target, work, "SELECT"),
    })
}

/// Has the shards run the whole query, and the proxy merge their rows.
fn plan_streaming(planner: &mut Planner, block: BlockId) -> Planned<Root> {
    let (query, graph) = (planner.query(block)?, planner.graph);
    let count = |expr: &Expr| constant_count(planner, expr).map_or_else(|| decline("its LIMIT is computed"), Ok);
    let limit =
        query.limit.as_ref().map(|limit| limit.count.as_ref().map_or(Ok(Count::Fixed(1)), count)).transpose()?;
    let window = LimitClause { limit, offset: query.offset.as_ref().map(count).transpose()? };
    if query.limit.as_ref().is_some_and(|limit| limit.with_ties) || query.order_by.iter().any(|item| item.custom) {
        return decline("Postgres must compare its rows");
    }
    let driver = choose_driver(planner, block, &|_| true, &|driver| graph.keeps_partitions(block, driver))?;
    let scan = shard_query(planner, block)?;
    if !planner.draft.subplans.is_empty()
        && (block + 1..graph.blocks[block].end).any(|inner| earlier_twin(planner, inner).is_some())
    {
        // Expressions that `GROUP BY` or `DISTINCT` needs to be equal may no longer be.
        planner.columns(&scan.sql)?;
    }
    let (mut sql, mut order) = (scan.sql.clone(), Vec::new());
    if !scan.keys.is_empty() {
        let kinds = planner.kinds(&scan.sql)?;
        for (item, (oid, collation)) in query.order_by.iter().zip(scan.keys.iter().filter_map(|key| kinds.get(key - 1)))
        {
            let bytewise =
                collation.as_deref().map_or(planner.names.bytewise, |name| ["\"C\"", "\"POSIX\""].contains(&name));
            let Some(kind) = SortType::of(*oid, bytewise) else { return decline("Postgres must compare its rows") };
            order.push(SortRule { kind, descending: item.descending, nulls_first: item.nulls_first });
        }
        let all = numbered("c", scan.width);
        let sent: Vec<&str> = all[..scan.names.len()]
            .iter()
            .chain(scan.keys.iter().map(|key| &all[key - 1]))
            .map(String::as_str)
            .collect();
        sql = format!(
            "SELECT {} FROM ({sql}) part ({}){}",
            sent.join(", "),
            all.join(", "),
            order_by_sql(planner, query, &scan.keys, "c")
        );
    }
    let follows_ranges = first_sort_var(planner, block)?.is_some_and(|var| is_range_order(planner, driver, var, query));
    Ok(Root {
        order,
        follows_ranges,
        window: Some(window),
        ..planner.root(&sql, planner.target(driver), Work::Read, "SELECT")
    })
}
