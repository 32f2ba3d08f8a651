//! Plans a whole statement: its subplans, and the root whose rows the client gets.

use std::collections::HashMap;

use std::collections::BTreeSet;

use super::ctes::materialize_ctes;
use super::gather::numbered;
use super::lock_rows::PlanStatement;
use super::locks::plan_locks;
use super::planner::{Answers, PlanDraft, Planned, Planner, Stop, decline};
use super::ranges::{first_sort_var, is_range_order, scan_each_bucket};
use super::recursive::{choose_driver, plan_recursively};
use super::returning::split_returning;
use super::sort::{constant_count, order_by_sql, shard_query};
use super::write::plan_write;
use crate::bind::ROW_ID;
use crate::bind::{BindError, BlockId, BoundStatement, Names, Reference, Source, SourceKind, bind};
use crate::catalog::Placement;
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
    stepwise: bool,
    prefix: Option<&str>,
    answers: &Answers,
) -> Planned<(Vec<Subplan>, Root)> {
    let BoundStatement { query, graph, calls, .. } = bind(names, tokens).map_err(|error| match error {
        BindError::Unreadable(reason) => Stop::Decline(reason),
        BindError::Refused(error) => Stop::Fail(error),
    })?;
    if calls.hides_aggregate {
        return Err(Stop::Decline("an aggregate is written as if it were a column".into()));
    }
    let mut by_span = HashMap::new();
    query.walk(&mut |query| _ = by_span.insert(query.span, query));
    let queries = graph.blocks.iter().map(|block| by_span.get(&block.span).copied().filter(|_| block.view.is_none()));
    let mut planner = Planner {
        names,
        tokens,
        description,
        stepwise,
        answers,
        queries: queries.collect(),
        graph: &graph,
        calls: &calls,
        draft: PlanDraft::default(),
    };
    plan_statement(&mut planner, prefix)
}

fn plan_statement(planner: &mut Planner, prefix: Option<&str>) -> Planned<(Vec<Subplan>, Root)> {
    replacements(planner.tokens).into_iter().for_each(|(span, call)| planner.edit(span, call));
    let root = plan_root(planner, planner.query(0)?, prefix)?;
    let subplans = std::mem::take(&mut planner.draft.subplans).into_iter();
    Ok((subplans.map(|subplan| planner.subplan(subplan)).collect(), root))
}

fn plan_root(planner: &mut Planner, query: &Query, prefix: Option<&str>) -> Planned<Root> {
    let graph = planner.graph;
    let is_ambiguous = |columns: &BTreeSet<&str>| columns.contains("ctid") && !columns.contains(ROW_ID);
    if graph.sources.iter().any(|source| source.is_distributed() && is_ambiguous(&source.system_columns)) {
        return decline("ctid does not name one row across shards");
    }
    check_oids(planner)?;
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
        && let Some(root) = planner.attempt(|planner| plan_streaming(planner, 0))?
    {
        return Ok(root);
    }
    plan_recursively(planner, 0)?;
    let sql = planner.render(planner.tokens.all());
    planner.check_types(&sql)?;
    let ((target, work), code) = (planner.final_target(0), &planner.calls.effects);
    Ok(match prefix {
        Some(prefix) => planner.root(&format!("{prefix} {sql}"), Target::Home, work, "SELECT"),
        // A stable function reads its tables under the snapshot of the step that calls it.
        None if !code.reads.is_empty() && !code.changes => planner.root(&sql, target, Work::Read, "SELECT"),
        None => planner.root(&sql, target, work, "SELECT"),
    })
}

/// Declines a statement that uses a table's OID as a number, since each shard has its own OID for a table.
fn check_oids(planner: &Planner) -> Planned<()> {
    let graph = planner.graph;
    let is_placed = |source: &Source| source.table().is_some_and(|table| table.placement != Placement::Local);
    let is_bare_oid = |reference: &Reference| {
        reference.source.is_some_and(|source| is_placed(&graph.sources[source]))
            && reference.system_column == Some("tableoid")
            && !reference.is_cast_to_regclass
    };
    let holds_oids = |source: &Source| {
        let mut columns = source.table().into_iter().flat_map(|table| &table.columns).zip(&source.vars);
        is_placed(source)
            && columns
                .any(|(column, &var)| graph.vars[var].used && planner.names.catalog.is_oid_alias(column.base_type))
    };
    let reads_catalog = graph.sources.iter().any(|source| matches!(source.kind, SourceKind::Unknown(_)));
    if graph.references.iter().any(is_bare_oid) || reads_catalog && graph.sources.iter().any(holds_oids) {
        return decline("it uses OIDs, which differ between shards");
    }
    Ok(())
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
