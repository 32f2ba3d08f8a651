//! Splits a `SELECT` above its joins: the shards run `FROM` and `WHERE`, and one shard runs the rest on their rows.
//!
//! Where every aggregate has a partial form, each shard returns one row for each group.

use std::collections::BTreeMap;

use super::gather::numbered;
use super::gather::portable_sql;
use super::planner::{Planned, Planner, decline};
use crate::bind::{BlockId, OutputColumn, Reference, SourceId, VarId};
use crate::plan::steps::Work;
use crate::sql::quote_name;
use crate::sql::spelling::occurrences;
use crate::sql::tree::{Call, Distinct, Expr, Item, Select, Span};
use crate::wire::oid::{FLOAT4, FLOAT8, INTERVAL};

/// These aggregates combine their own partial results.
const SELF_COMBINING: [&str; 8] = ["min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or", "bit_xor"];

/// What an element of `GROUP BY` stands for.
enum GroupKey<'a> {
    Expr(&'a Expr),
    /// A column of a star, as SQL.
    Star(String),
}

impl GroupKey<'_> {
    fn is_column(&self) -> bool {
        !matches!(self, Self::Expr(expr) if expr.as_column().is_none())
    }
}

/// The select list of the shards' query.
#[derive(Default)]
struct AggregateParts {
    items: Vec<String>,
    /// The positions, from 1, of the items that the shards group by.
    grouped: Vec<usize>,
}

impl AggregateParts {
    /// Adds an item unless it is already there, and returns the name of its column in the intermediate result.
    fn add(&mut self, sql: String, grouped: bool) -> String {
        let index = self.items.iter().position(|item| *item == sql).unwrap_or_else(|| {
            self.items.push(sql);
            self.grouped.extend(grouped.then_some(self.items.len()));
            self.items.len() - 1
        });
        format!("pgweave_rows.pgweave_{}", index + 1)
    }
}

/// The references to the block's own columns from the clauses that are not pushed down.
fn references_above<'a>(
    planner: &Planner<'a>,
    block: BlockId,
    pushed: &dyn Fn(Span) -> bool,
) -> Planned<Vec<&'a Reference>> {
    let (graph, mut found) = (planner.graph, Vec::new());
    let inside =
        graph.references.iter().filter(|reference| graph.is_within(reference.block, block) && !pushed(reference.span));
    for reference in inside.filter(|reference| !planner.draft.replaced_blocks.contains(&reference.block)) {
        let own = reference.source.map_or(reference.block == block, |source| graph.sources[source].block == block);
        let unsure =
            reference.source.is_none() && reference.block != block && graph.blocks[reference.block].outermost <= block;
        if unsure || own && reference.star {
            return decline("a column's relation is not known");
        }
        found.extend(own.then_some(reference));
    }
    Ok(found)
}

pub(super) fn split_select(
    planner: &mut Planner,
    block: BlockId,
    driver: SourceId,
    names: &[String],
    pushed: &dyn Fn(Span) -> bool,
    partial: bool,
) -> Planned<String> {
    let ((query, select), found) = (planner.select(block)?, &planner.graph.blocks[block]);
    if found.has_unknown_columns || found.outputs.len() != names.len() {
        return decline("its columns are not known");
    }
    let with = query.with.as_ref().map_or(String::new(), |with| planner.render(with.span) + " ");
    let source = planner.render(select.source_span);
    let (mut parts, mut references) = (AggregateParts::default(), references_above(planner, block, pushed)?);
    let groups = group_spans(planner, block, select, names)?;
    let mut covered: Vec<Span> = Vec::new();
    let mut edits: Vec<(Span, String)> = Vec::new();
    let mut group_by: Vec<String> = Vec::new();

    if partial {
        if !found.aggregates || found.home || select.group_by.as_ref().is_some_and(|group| group.has_sets) {
            return decline("it has no plain groups");
        }
        group_by.extend(groups.iter().map(|group| parts.add(group_sql(planner, group), true)));
        let calls = aggregates_above(planner, block, pushed)?;
        // No two shards share a key value, so DISTINCT on the key can be pushed down, unless another DISTINCT splits
        // the groups.
        let by_key = calls.iter().all(|call| !call.distinct || is_on_key(planner, call, driver));
        for call in calls {
            edits.push((call.span, combine(planner, call, by_key, &mut parts, &format!("{with}SELECT"), &source)?));
            covered.push(call.span);
        }
        for (group, column) in groups.iter().zip(group_by.clone()) {
            let GroupKey::Expr(expr) = group else { continue };
            for span in uses_of(planner, expr, query.span, pushed) {
                if covered.iter().all(|other| other.end <= span.start || span.end <= other.start) {
                    edits.push((span, column.clone()));
                    covered.push(span);
                }
            }
        }
        covered.extend(select.group_by.as_ref().map(|group| group.span));
        let mut subqueries = planner.graph.blocks[block + 1..found.end].iter().filter(|inner| inner.view.is_none());
        if subqueries.any(|inner| covered.iter().any(|span| span.contains(inner.span))) {
            return decline("each shard would run a subquery for itself");
        }
        references.retain(|reference| !covered.iter().any(|span| span.contains(reference.span)));
    }

    // With a grouped primary key, Postgres allows the table's other columns. Gathered rows have no key, so those
    // columns are added to GROUP BY.
    let widen = found.aggregates
        && (partial
            || groups.iter().all(GroupKey::is_column) && select.group_by.as_ref().is_some_and(|group| !group.has_sets));
    let in_aggregate = if widen && !partial {
        aggregates_above(planner, block, pushed)?.iter().map(|call| call.span).collect()
    } else {
        Vec::new()
    };
    let mut column = |planner: &Planner, sql: String, var: Option<usize>, span: Option<Span>| {
        let aggregated = span.is_some_and(|span| in_aggregate.iter().any(|call: &Span| call.contains(span)));
        if partial && !groups.iter().all(GroupKey::is_column) && !is_grouped(planner, block, var) {
            return decline("a grouped expression is spelled in two ways");
        }
        let name = parts.add(sql, true);
        group_by.extend((widen && !aggregated && !group_by.contains(&name)).then(|| name.clone()));
        Ok(name)
    };
    let spellings = spellings(planner, block);
    let canonical = |planner: &Planner, reference: &Reference| {
        let spelled = reference.var.filter(|_| names_its_relation(planner, reference));
        let sql = planner.render(*spelled.and_then(|var| spellings.get(&var)).unwrap_or(&reference.span));
        match reference.source.filter(|source| !planner.draft.replaced_sources.contains(source)) {
            Some(source) if reference.var.is_none() && reference.system_column == Some("ctid") => {
                portable_sql(&planner.graph.sources[source], &sql[..sql.rfind('.').map_or(0, |dot| dot + 1)], "ctid")
            }
            _ => sql,
        }
    };
    if references.iter().any(|each| each.var.is_none() && each.system_column == Some("tableoid")) {
        return decline("an OID would have to move between shards");
    }
    for reference in references {
        edits.push((
            reference.span,
            column(planner, canonical(planner, reference), reference.var, Some(reference.span))?,
        ));
    }
    let stars: Vec<Option<String>> = found
        .outputs
        .iter()
        .map(|output| output.sql.clone().map(|sql| column(planner, sql, output.var, None)).transpose())
        .collect::<Planned<_>>()?;
    // Undoes the columns that `keep_grouping_valid` added to GROUP BY for a fetched table.
    let keyword = select.group_by.as_ref().map(|group| planner.group_keyword(group));
    edits.extend(keyword.map(|keyword| (keyword, planner.tokens.source(keyword).into())));
    edits.into_iter().for_each(|(span, sql)| planner.edit(span, sql));

    let bare = select.items.iter().all(|item| item.expr().and_then(Expr::as_column).is_some());
    let distinct =
        if matches!(select.distinct, Distinct::Rows) && bare && !found.aggregates { "DISTINCT " } else { "" };
    let mut sql = format!("{with}SELECT {distinct}{} {source}", parts.items.join(", "));
    if partial && !parts.grouped.is_empty() {
        sql += &format!(" GROUP BY {}", parts.grouped.iter().map(usize::to_string).collect::<Vec<_>>().join(", "));
    } else if partial && parts.items.is_empty() {
        sql += " GROUP BY ()";
    }
    let gathered = planner.gather(&sql, planner.target(driver), Work::Read)?;

    let item = |((output, star), name): ((&OutputColumn, Option<String>), &String)| match &select.items[output.item] {
        Item::Expr { expr, .. } => format!("{} AS {}", planner.render(expr.span), quote_name(name)),
        Item::Star { .. } => format!("{} AS {}", star.unwrap_or_default(), quote_name(name)),
    };
    let items: Vec<String> = found.outputs.iter().zip(stars).zip(names).map(item).collect();
    let head = planner.render(select.head_span);
    let rows = planner.select_from(&gathered, &numbered("pgweave_", parts.items.len()));
    let mut sql = format!("{head} {} FROM ({rows}) pgweave_rows", items.join(", "));
    match &select.group_by {
        Some(group) if !partial => {
            sql += &format!(
                " {}{}",
                planner.render(group.span),
                group_by.iter().map(|name| format!(", {name}")).collect::<String>()
            )
        }
        Some(_) => sql += &format!(" GROUP BY {}", group_by.join(", ")),
        None if partial => sql += " GROUP BY ()",
        None => {}
    }
    select.having.iter().for_each(|having| sql += &format!(" HAVING {}", planner.render(having.span)));
    select.windows.iter().for_each(|windows| sql += &format!(" {}", planner.render(windows.span)));
    let order: Vec<String> = query.order_by.iter().map(|item| planner.render(item.span)).collect();
    if !order.is_empty() {
        sql += &format!(" ORDER BY {}", order.join(", "));
    }
    sql += &planner.limit_sql(query);
    planner.describe(&sql)?;
    Ok(sql)
}

/// One qualified spelling for each column, so that the column is transferred once and matches itself in `GROUP BY`.
fn spellings(planner: &Planner, block: BlockId) -> BTreeMap<VarId, Span> {
    let own = planner.graph.references.iter().rev().filter(|each| each.block == block);
    own.filter(|each| names_its_relation(planner, each)).filter_map(|each| Some((each.var?, each.span))).collect()
}

/// A join's alias does not count, since its merged column may have a wider type.
fn names_its_relation(planner: &Planner, reference: &Reference) -> bool {
    let qualifier = (reference.span.len() > 2).then(|| planner.tokens.name(reference.span.end - 3)).flatten();
    reference.source.is_some_and(|source| qualifier.as_ref() == Some(&planner.graph.sources[source].name))
}

/// Whether the block groups by the column, or by its table's primary key.
fn is_grouped(planner: &Planner, block: BlockId, var: Option<usize>) -> bool {
    let (graph, Some(var)) = (planner.graph, var) else { return false };
    let source = &graph.sources[graph.vars[var].source];
    let key = source.table().and_then(|table| {
        table.primary_key()?.iter().map(|name| Some(source.vars[table.column_index(name)?])).collect::<Option<Vec<_>>>()
    });
    let grouped = &graph.blocks[block].grouped;
    grouped.contains(&var) || key.is_some_and(|key| key.iter().all(|var| grouped.contains(var)))
}

/// Resolves the positions and output names in `GROUP BY`.
fn group_spans<'a>(
    planner: &Planner<'a>,
    block: BlockId,
    select: &'a Select,
    names: &[String],
) -> Planned<Vec<GroupKey<'a>>> {
    let (graph, found) = (planner.graph, &planner.graph.blocks[block]);
    let resolve = |expr: &'a Expr| {
        let is_input = graph.references.iter().any(|reference| expr.span.contains(reference.span));
        let Some(position) = planner.output_position(expr, names).filter(|_| !is_input) else {
            return Ok(GroupKey::Expr(expr));
        };
        if expr.as_column().is_some() && found.sources.iter().any(|&source| graph.sources[source].has_unknown_columns) {
            return decline("a column's relation is not known");
        }
        let output = &found.outputs[position - 1];
        Ok(match &select.items[output.item] {
            Item::Expr { expr, .. } => GroupKey::Expr(expr),
            Item::Star { .. } => GroupKey::Star(output.sql.clone().unwrap_or_default()),
        })
    };
    select.group_by.iter().flat_map(|group| &group.items).map(resolve).collect()
}

fn group_sql(planner: &Planner, group: &GroupKey) -> String {
    match group {
        GroupKey::Expr(expr) => planner.render(expr.span),
        GroupKey::Star(sql) => sql.clone(),
    }
}

/// Where a grouped expression appears whole, above the joins and outside subqueries.
fn uses_of(planner: &Planner, expr: &Expr, within: Span, pushed: &dyn Fn(Span) -> bool) -> Vec<Span> {
    let graph = planner.graph;
    if expr.as_column().is_some() || !graph.references.iter().any(|reference| expr.span.contains(reference.span)) {
        return Vec::new();
    }
    let nested = |span: Span| {
        graph.blocks.iter().any(|block| {
            block.view.is_none() && block.span != within && within.contains(block.span) && block.span.contains(span)
        })
    };
    occurrences(planner.tokens, expr.span, within).filter(|&span| !pushed(span) && !nested(span)).collect()
}

fn aggregates_above<'a>(
    planner: &Planner<'a>,
    block: BlockId,
    pushed: &dyn Fn(Span) -> bool,
) -> Planned<Vec<&'a Call>> {
    let ((query, select), graph) = (planner.select(block)?, planner.graph);
    let items = select.items.iter().filter_map(Item::expr);
    let on = if let Distinct::On(all) = &select.distinct { &all[..] } else { &[] };
    let all = items
        .chain(on)
        .chain(&select.having)
        .chain(&select.windows)
        .chain(query.order_by.iter().map(|item| &item.expr));
    let calls: Vec<&Call> = all.flat_map(Expr::calls).collect();
    // A subquery may hold an aggregate of this block's rows.
    let correlated = planner.live_blocks(block).skip(1).any(|inner| {
        !pushed(graph.blocks[inner].span)
            && graph.blocks[inner].view.is_none()
            && graph.blocks[inner].outermost <= block
    });
    if correlated || calls.iter().any(|call| call.name.name == "grouping") {
        return decline("its aggregates are not all in sight");
    }
    Ok(calls.into_iter().filter(|call| planner.names.is_aggregate(call)).collect())
}

fn is_on_key(planner: &Planner, call: &Call, driver: SourceId) -> bool {
    let (&[argument], &[key]) = (&call.args[..], &planner.graph.key_vars(driver)[..]) else { return false };
    planner.graph.var_at(planner.tokens.strip(argument)).is_some_and(|var| planner.graph.equals(key).contains(&var))
}

/// Adds the partial aggregates to the shards' query, and returns the expression that combines them.
fn combine(
    planner: &Planner,
    call: &Call,
    by_key: bool,
    parts: &mut AggregateParts,
    select: &str,
    source: &str,
) -> Planned<String> {
    let (name, catalog) = (call.name.name.as_str(), planner.names.catalog);
    let built_in = catalog.functions(&call.name).all(|function| function.schema == "pg_catalog");
    let &[argument] = &call.args[..] else { return decline("an aggregate has no parts") };
    if !built_in || call.ordered || !(["count", "sum", "avg"].contains(&name) || SELF_COMBINING.contains(&name)) {
        return decline("an aggregate has no parts");
    }
    let value = planner.render(argument);
    let condition = call.filter.map(|filter| planner.render(filter));

    if call.distinct && !by_key {
        let value = condition.map_or(value.clone(), |condition| format!("CASE WHEN {condition} THEN {value} END"));
        return Ok(format!("pg_catalog.{name}(DISTINCT {})", parts.add(value, true)));
    }
    let (distinct, filter) = (
        if call.distinct { "DISTINCT " } else { "" },
        condition.map(|condition| format!(" FILTER (WHERE {condition})")),
    );
    let part = |function: &str, value: &str| {
        format!("pg_catalog.{function}({distinct}{value}){}", filter.as_deref().unwrap_or_default())
    };
    let count = |parts: &mut AggregateParts| format!("pg_catalog.sum({})", parts.add(part("count", &value), false));
    if name == "count" {
        return Ok(format!("CAST(coalesce({}, 0) AS pg_catalog.int8)", count(parts)));
    }
    if SELF_COMBINING.contains(&name) {
        return Ok(format!("pg_catalog.{name}({})", parts.add(part(name, &value), false)));
    }
    let probed = planner.describe(&format!("{select} {} {source}", part("sum", &value)))?.columns.first();
    let Some(sum_type) = probed.and_then(|column| catalog.type_of(column.type_oid)) else {
        return decline("an aggregate has no parts");
    };
    let widened = if name == "avg" && sum_type.oid == FLOAT4 {
        format!("CAST({value} AS pg_catalog.float8)")
    } else {
        value.clone()
    };
    let sum = format!("pg_catalog.sum({})", parts.add(part("sum", &widened), false));
    Ok(match sum_type.oid {
        _ if name == "sum" => format!("CAST({sum} AS {})", sum_type.name),
        FLOAT4 | FLOAT8 | INTERVAL => format!("({sum} / CAST(nullif({}, 0) AS pg_catalog.float8))", count(parts)),
        _ => format!("({sum} / nullif({}, 0))", count(parts)),
    })
}
