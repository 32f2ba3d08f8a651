//! Gathers one table or view, filtered by its own conditions and by the keys of relations that were gathered earlier.

use std::collections::BTreeSet;

use super::blocks::{is_deferred, is_safe_condition};
use super::colocation::target_for_whole;
use super::correlate::matching_rows;
use super::gather::ColumnType;
use super::gather::{holds_oids, portable_sql};
use super::planner::{IntermediateResult, Planned, Planner, Stop, decline};
use crate::bind::{ROW_ID, Reference, SourceId, SourceKind, VarId, row_id_sql, with_view_expanded};
use crate::catalog::{Placement, TableColumn};
use crate::placement::Family;
use crate::plan::steps::{Target, Work};
use crate::sql::calls::{called_names, subscripted_names};
use crate::sql::quote_name;
use crate::sql::search::{has_natural_join, literals};
use crate::sql::tree::{Body, Expr, GroupBy, Item, Name, Span};
use crate::wire::Oid;
use crate::wire::oid::{CID, REGCLASS, TEXT, TID, XID};

/// Fetches the smallest relation first, so that its join keys can filter the next.
pub(super) fn fetch_all(planner: &mut Planner, mut sources: Vec<SourceId>) -> Planned<()> {
    while !sources.is_empty() {
        let sizes =
            sources.iter().map(|&source| Ok(expected_rows(planner, source)?.0)).collect::<Planned<Vec<f64>>>()?;
        let smallest = (0..sizes.len()).min_by(|&a, &b| sizes[a].total_cmp(&sizes[b])).unwrap_or(0);
        fetch(planner, sources.remove(smallest))?;
    }
    Ok(())
}

/// Gathers a table or view, and replaces it with the intermediate result.
pub(super) fn fetch(planner: &mut Planner, source: SourceId) -> Planned<IntermediateResult> {
    let (found, graph) = (&planner.graph.sources[source], planner.graph);
    let (SourceKind::Table(table) | SourceKind::View(table, _)) = &found.kind else {
        return decline("a system table would have to move");
    };
    let system = &found.system_columns;
    // System columns become plain columns of the intermediate result, which a whole row or a natural join would have.
    if found.lock.is_some() || found.whole_row && !system.is_empty() {
        return decline(format!(
            "rows of \"{}\" would have to leave their shard, where they cannot be locked and have no system columns",
            table.name
        ));
    }
    let vars: Vec<VarId> = found.vars.iter().copied().filter(|&var| found.whole_row || graph.vars[var].used).collect();
    let names = vars.iter().map(|&var| graph.vars[var].name.clone());
    let names = Vec::from_iter(names.chain(system.iter().map(|&name| name.into())));
    let (own, (rows, share)) = (filter_sql(planner, source), expected_rows(planner, source)?);
    let by_keys = |(var, gathered, column): (VarId, &IntermediateResult, usize)| {
        format!(
            "{} IN (SELECT * FROM {})",
            quote_name(&graph.vars[var].name),
            planner.slot(gathered.first_slot + column)
        )
    };
    let keys = semijoin_keys(planner, source, estimate_rows(planner, source)?.0).into_iter().map(by_keys);
    let semijoin = scan_sql(planner, source, &names, &Vec::from_iter(own.iter().cloned().chain(keys)))?;
    let sql = if planner.stepwise { semijoin.clone() } else { scan_sql(planner, source, &names, &own)? };
    let columns: Vec<&TableColumn> = vars.iter().map(|var| &table.columns[var - found.vars[0]]).collect();
    let kinds = columns.iter().map(|column| (column.base_type, column.collation.clone()));
    let kinds: Vec<ColumnType> = kinds.chain(system.iter().map(|name| (system_type(name), None))).collect();
    let mut gathered = IntermediateResult {
        vars,
        rows,
        share,
        ..planner.gather_as(&sql, &kinds, scan_target(planner, source)?, Work::Read)?
    };
    let subplan = &mut planner.draft.subplans[gathered.subplan];
    subplan.semijoin =
        (semijoin != sql).then(|| subplan.sql.replacen(&format!("({sql})"), &format!("({semijoin})"), 1));
    // A cast to a domain checks the value again. That can fail for an old row, or for the NULL of a view's outer join.
    let may_fail = |column: &TableColumn| table.definition.is_some() || planner.names.catalog.may_reject_stored(column);
    let is_cast =
        |column: &TableColumn| column.is_domain && (!may_fail(column) || found.whole_row || can_tell_domains(planner));
    for (value, column) in gathered.values.iter_mut().zip(columns).filter(|(_, column)| is_cast(column)) {
        *value = format!("CAST({value} AS {})", column.sql_type);
    }
    if let Some(at) = names.iter().rposition(|name| name == "tableoid").filter(|_| system.contains("tableoid")) {
        gathered.values[at] = format!("CAST({} AS pg_catalog.oid)", gathered.values[at]);
    }
    let rows = matching_rows(planner, source, &gathered).unwrap_or_else(|| planner.rows_of(&gathered));
    let relation = match found.whole_row {
        true => {
            let rows = format!("SELECT ROW({})::{} FROM {rows}", gathered.values.join(", "), table.sql_name());
            let names: Vec<String> = names.iter().map(|name| quote_name(name)).collect();
            format!("pg_catalog.unnest(ARRAY({rows})) {} ({})", quote_name(&found.name), names.join(", "))
        }
        false => format!("({}) {}", Planner::select_among(&gathered, &names, &rows), quote_name(&found.name)),
    };
    planner.replace(source, &relation);
    if system.iter().any(|&name| name != ROW_ID) {
        hide_system_columns(planner, source)?;
    }
    let is_row_id = |each: &&Reference| each.source == Some(source) && each.system_column == Some(ROW_ID);
    for reference in graph.references.iter().filter(is_row_id) {
        planner.edit(reference.span, format!("{}.{ROW_ID}", quote_name(&found.name)));
    }
    keep_grouping_valid(planner, source)?;
    planner.draft.fetched.insert(source, gathered.clone());
    Ok(gathered)
}

/// Writes out the stars that would show a gathered table's system columns.
fn hide_system_columns(planner: &mut Planner, source: SourceId) -> Planned<()> {
    let (graph, found) = (planner.graph, &planner.graph.sources[source]);
    if has_natural_join(planner.tokens) {
        return decline("a natural join would compare system columns");
    }
    for block in found.block..graph.blocks[found.block].end {
        let items = match planner.queries[block].map(|query| &query.body) {
            Some(Body::Select(select)) => &select.items[..],
            Some(Body::Table(_)) if block == found.block => return decline("TABLE would show system columns"),
            body => body.and_then(Body::returning).map_or(&[][..], |(_, returning)| &returning.items),
        };
        for (index, item) in items.iter().enumerate() {
            let Item::Star { qualifier, span } = item else { continue };
            if qualifier.last().map_or(block != found.block, |name| *name != found.name) {
                continue;
            } else if graph.blocks[block].has_unknown_columns {
                return decline("a star would show system columns");
            }
            let columns = graph.blocks[block].outputs.iter().filter(|output| output.item == index);
            planner.edit(*span, Vec::from_iter(columns.filter_map(|output| output.sql.as_deref())).join(", "));
        }
    }
    Ok(())
}

/// The shards on which a relation can be read by itself.
fn scan_target(planner: &Planner, source: SourceId) -> Planned<Target> {
    let found = &planner.graph.sources[source];
    Ok(match &found.kind {
        SourceKind::Table(table) if table.distribution().is_some() => {
            planner.graph.key_filter(source).map_or(Target::Home, Target::Pruned)
        }
        SourceKind::Table(table) if table.placement == Placement::Reference && !planner.needs_home(source) => {
            Target::Any
        }
        &SourceKind::View(_, inner) => match target_for_whole(planner, inner) {
            Some(target) => target,
            None => return Err(expand_view(planner, source)),
        },
        _ => Target::Home,
    })
}

/// A query for these columns of a relation, under these conditions.
fn scan_sql(planner: &Planner, source: SourceId, columns: &[String], conditions: &[String]) -> Planned<String> {
    let found = &planner.graph.sources[source];
    let Some(mention) = found.mention else { return decline("part of a view needs a plan of its own") };
    let span = Span::new(mention.span.start + usize::from(mention.whole_query), mention.span.end);
    let column = |name: &String| match found.system_columns.contains(name.as_str()) {
        true if name == ROW_ID => row_id_sql(""),
        true => portable_sql(found, "", name),
        false => quote_name(name),
    };
    let columns = Vec::from_iter(columns.iter().map(column));
    let filter = if conditions.is_empty() { String::new() } else { format!(" WHERE ({})", conditions.join(") AND (")) };
    Ok(format!("SELECT {} FROM {}{filter}", columns.join(", "), planner.render(span)))
}

fn filter_sql(planner: &Planner, source: SourceId) -> Vec<String> {
    let found = &planner.graph.sources[source];
    let is_deferred = is_deferred(planner, found.block);
    let has_oids = || found.vars.iter().any(|&var| holds_oids(planner, var));
    let may_push = |&span: &Span| !is_deferred || is_safe_condition(planner, span) && !has_oids();
    found.filters.iter().map(|filter| filter.span).filter(may_push).map(|span| planner.render(span)).collect()
}

/// The estimated rows of a relation with its own conditions, and without them.
pub(super) fn estimate_rows(planner: &Planner, source: SourceId) -> Planned<(f64, f64)> {
    let parts = match scan_target(planner, source)? {
        Target::Pruned(key_filter) if !key_filter.has_keys() => key_filter.distribution.shards.len() as f64,
        _ => 1.0,
    };
    let whole = planner.estimate(&scan_sql(planner, source, &[], &[])?)? * parts;
    let filtered = planner.estimate(&scan_sql(planner, source, &[], &filter_sql(planner, source))?)? * parts;
    let has_keys = planner.graph.key_filter(source).is_some_and(|key_filter| key_filter.has_keys());
    Ok((filtered, if has_keys { whole.max(filtered * 10.0) } else { whole }))
}

/// The columns of earlier intermediate results that can filter the relation, where a semijoin is likely to pay off.
fn semijoin_keys<'p>(planner: &'p Planner, source: SourceId, rows: f64) -> Vec<(VarId, &'p IntermediateResult, usize)> {
    let useful = |gathered: &&IntermediateResult| gathered.share < 0.5 && gathered.rows <= rows;
    let best = |var: VarId| {
        let limiters: BTreeSet<VarId> = planner.graph.limiters(var);
        let options = planner.draft.fetched.values().filter(useful);
        let options = options
            .filter_map(|gathered| Some((var, gathered, gathered.vars.iter().position(|var| limiters.contains(var))?)));
        options.min_by(|a, b| a.1.rows.total_cmp(&b.1.rows))
    };
    planner.graph.sources[source]
        .vars
        .iter()
        .copied()
        // The values of a hashed type may travel as text, which compares otherwise.
        .filter(|&var| {
            planner.graph.vars[var].used && !matches!(planner.graph.vars[var].family, Some(Family::Hashed(_)))
        })
        .filter_map(best)
        .collect()
}

/// The rows that fetching the relation is expected to return, and their share of the whole relation.
fn expected_rows(planner: &Planner, source: SourceId) -> Planned<(f64, f64)> {
    let (filtered, whole) = estimate_rows(planner, source)?;
    let kept = semijoin_keys(planner, source, filtered).iter().map(|filter| filter.1.share).fold(1.0, f64::min);
    Ok((filtered * kept, filtered * kept / whole.max(1.0)))
}

/// Whether the statement may treat a domain's value differently from a value of the base type.
fn can_tell_domains(planner: &Planner) -> bool {
    let (tokens, catalog) = (planner.tokens, planner.names.catalog);
    let is_own = |name: String| catalog.functions(&Name { schema: None, name }).any(|each| each.schema != "pg_catalog");
    let tells =
        |name: String| name.starts_with("array") || ["pg_typeof", "row"].contains(&name.as_str()) || is_own(name);
    called_names(tokens).chain(subscripted_names(tokens)).any(|(_, name)| tells(name))
}

/// Postgres lets a query select any column of a table whose primary key it groups by. Gathered rows have no key.
fn keep_grouping_valid(planner: &mut Planner, source: SourceId) -> Planned<()> {
    let (found, graph) = (&planner.graph.sources[source], planner.graph);
    let (Some(table), Body::Select(select)) = (found.table(), &planner.query(found.block)?.body) else {
        return Ok(());
    };
    let Some((group, key)) = select.group_by.as_ref().zip(table.primary_key()) else { return Ok(()) };
    let key: Vec<VarId> = key.iter().filter_map(|name| Some(found.vars[table.column_index(name)?])).collect();
    let (always, sometimes) = match group.has_sets {
        true => grouped_in_sets(planner, group).unwrap_or_default(),
        false => (graph.blocks[found.block].grouped.clone(), Vec::new()),
    };
    if !key.iter().all(|var| always.contains(var)) {
        return Ok(());
    }
    let grouped = [always, sometimes].concat();
    let name = quote_name(&found.name);
    let others = found.vars.iter().filter(|&var| graph.vars[*var].used && !grouped.contains(var));
    let mut more: String = others.map(|&var| format!(" {name}.{},", quote_name(&graph.vars[var].name))).collect();
    more.extend(found.whole_row.then(|| format!(" {name},")));
    more.extend(found.system_columns.iter().map(|column| format!(" {name}.{column},")));
    let keyword = planner.group_keyword(group);
    planner.edit(keyword, planner.render(keyword) + &more);
    Ok(())
}

/// The columns that are in every grouping set, and those that some sets may lack. `None` if that is not certain.
fn grouped_in_sets(planner: &Planner, group: &GroupBy) -> Option<(Vec<VarId>, Vec<VarId>)> {
    let var = |expr: &Expr| planner.graph.var_at(expr.as_column()?.span);
    let (mut always, mut sometimes) = (Vec::new(), Vec::new());
    for item in &group.items {
        always.extend(var(item));
        if item.as_column().is_none() {
            // A number or an unknown name in a set may stand for an output.
            literals(planner.tokens, item.span).next().is_none().then_some(())?;
            let elements = item.operands.iter().flat_map(|each| each.as_row().unwrap_or(std::slice::from_ref(each)));
            sometimes.extend(elements.filter(|each| each.as_column().is_some()).map(var).collect::<Option<Vec<_>>>()?);
        }
    }
    Some((always, sometimes))
}

/// Plans again with the view's definition in place of its name.
pub(super) fn expand_view(planner: &Planner, source: SourceId) -> Stop {
    match (
        &planner.graph.sources[source].kind,
        with_view_expanded(planner.names, planner.tokens, planner.graph, source),
    ) {
        (SourceKind::View(view, _), Some(Ok(text))) => Stop::Rewrite(text, view.clone()),
        (_, Some(Err(error))) => Stop::Fail(error),
        _ => Stop::Decline("part of a view needs a plan of its own".into()),
    }
}

fn system_type(column: &str) -> Oid {
    match column {
        ROW_ID => TEXT,
        "ctid" => TID,
        "tableoid" => REGCLASS,
        "cmin" | "cmax" => CID,
        _ => XID,
    }
}
