//! Plans an `INSERT` whose rows may belong on several shards.
//!
//! Postgres computes the rows once, with their keys and with the defaults that must not differ between shards. The
//! proxy repartitions the rows by key, and each shard inserts its share.

use std::sync::Arc;

use super::colocation::{find_non_colocated, target_for_whole};
use super::fallback::insert_fallback;
use super::gather::numbered;
use super::planner::{Planned, Planner, decline};
use super::stored_values::{RoutedRows, cast_sql, plan_subqueries, plan_tables};
use super::write_step::{STARTED, WriteStep};
use crate::bind::{BlockId, columns_in, key_sources, stored_sources};
use crate::catalog::{Index, Table, TableColumn};
use crate::placement::{Family, KeyType};
use crate::plan::defaults::{any_default, default_sql, for_row};
use crate::plan::steps::{Fallback, Repartition, Target, Work};
use crate::sql::quote_name;
use crate::sql::tree::{Constant, ConstantValue, Insert, Overriding, Span};
use crate::wire::oid::INTERVAL;

/// Rows are inserted one at a time, so this setting holds the position of the row that RETURNING is looking at.
const POSITION: &str = "pg_catalog.current_setting('pgweave.row')::pg_catalog.int8";

/// The keys that a CTE writes in a unique index, which the new rows of a later `INSERT` must not have.
#[derive(Clone)]
pub(super) struct WrittenKeys {
    pub insert: BlockId,
    pub index: Arc<Index>,
    /// A query for the keys.
    pub rows: String,
    /// The new rows may have the key if there is only one.
    pub allows_one_row: bool,
}

pub(super) fn plan_insert(
    planner: &mut Planner,
    block: BlockId,
    table: &Arc<Table>,
    insert: &Insert,
    written: &[WrittenKeys],
) -> Planned<WriteStep> {
    let (graph, catalog, span) = (planner.graph, planner.names.catalog, planner.query(block)?.span);
    let Some(distribution) = table.distribution() else { return decline("its target is not distributed") };
    let rows = insert.source.as_ref().and_then(|source| planner.block_of(source));
    plan_subqueries(planner, block, rows)?;
    if graph.blocks[block].home {
        return decline("its ON CONFLICT or RETURNING calls a function of the home shard");
    }
    let written = Vec::from_iter(written.iter().filter(|keys| keys.insert == block).cloned());
    if let Some(write) = rows
        .filter(|_| written.is_empty() && !insert.assigns_parts)
        .map(|rows| planner.attempt(|planner| insert_in_place(planner, block, rows, table, insert)))
        .transpose()?
        .flatten()
    {
        return Ok(write);
    }

    let listed = listed_columns(planner, table, insert)?;
    let InsertedRows { from, given, cells, mut target, work } = source_rows(planner, rows, table, &listed, insert)?;
    if cells.len() < given.len() {
        return decline("it has more target columns than values");
    }
    let entries = Vec::from_iter(graph.blocks[block].arbiters.iter().map(|index| {
        let (entry, condition) = index.entry_sql();
        (index, format!("CASE WHEN {condition} THEN pgweave.to_text({entry}) END"))
    }));
    let contested = written.iter().flat_map(|keys| &keys.index.uses).filter_map(|name| table.column(name));
    let indexed = stored_sources(table, entries.iter().flat_map(|(_, sql)| columns_in(table, sql)).chain(contested));
    let (mut columns, mut values, mut targets) = (Vec::new(), Vec::new(), Vec::new());
    for column in table.stored_columns() {
        let is_part = |given: &TableColumn| given.number == column.number && given != column;
        if given.iter().any(|given| is_part(given)) {
            if indexed.contains(&column) || key_sources(table).contains(&column) {
                return decline("it assigns to part of a column that decides a row's shard");
            }
            for (&part, cell) in given.iter().zip(&cells).filter(|(given, _)| is_part(given)) {
                values.push(cast_sql(planner, cell, part));
                columns.push(part);
                targets.push(part.name.clone());
            }
            continue;
        }
        let value = match given.iter().position(|given| given.number == column.number) {
            Some(index) if column.identity.is_none() || insert.overriding != Some(Overriding::User) => {
                cells[index].clone()
            }
            _ => match default_sql(catalog, table, column)? {
                Some((sql, home)) => {
                    target = if home { Target::Home } else { target };
                    sql
                }
                None if indexed.contains(&column) => any_default(table, column),
                None => continue,
            },
        };
        values.push(cast_sql(planner, &value, column));
        columns.push(column);
        targets.push(quote_name(&column.name));
    }
    let (names, kinds) = (numbered("v", values.len()), columns.iter().map(|column| (column.base_type, None)).collect());
    let mut routed = RoutedRows { sent: names.clone(), kinds };
    let key = routed.add_key(table, &columns, &names)?;
    let RoutedRows { mut sent, mut kinds } = routed;
    let mut repartition = Repartition::new(distribution, key);
    for (index, entry) in entries {
        repartition.arbiters.push((index.clone(), sent.len()));
        sent.push(for_row(table, &entry, &columns, &names));
        kinds.push((KeyType::Text.oid(), None));
    }
    let sql = format!(
        "SELECT {} FROM (SELECT {}{from} OFFSET 0) computed ({}){}",
        sent.join(", "),
        values.join(", "),
        names.join(", "),
        refusal_of_keys(&written, &|sql| for_row(table, sql, &columns, &names))
    );
    let gathered = planner.gather_as(&sql, &kinds, target, work)?;
    let ordered = insert.returning.is_some();
    planner.repartition(&gathered, repartition, ordered);

    let mut select =
        format!("SELECT {} FROM {}", gathered.values[..columns.len()].join(", "), planner.rows_of(&gathered));
    if ordered {
        select += &format!(
            " WHERE pg_catalog.set_config('pgweave.row', rows.c{}::pg_catalog.text, true) IS NOT NULL",
            kinds.len() + 1
        );
    }
    let tail = insert
        .on_conflict
        .as_ref()
        .map(|conflict| conflict.span)
        .or(insert.returning.as_ref().map(|returning| returning.span));
    let tail = planner.render(Span::new(tail.map_or(span.end, |tail| tail.start), span.end));
    let into = planner.tokens.source(insert.table.span);
    let sql =
        format!("INSERT INTO {into} ({}) OVERRIDING SYSTEM VALUE {select} {tail}", targets.join(", ")).trim().into();
    Ok(WriteStep {
        sql,
        target: Target::Repartitioned(gathered.subplan),
        work: Work::Store,
        verb: "INSERT 0",
        position: ordered.then_some(POSITION),
        fallback: if insert.on_conflict.is_some() { Fallback::InTurn } else { Fallback::None },
    })
}

/// Whether the proxy fires triggers for the rows, which it must do in their order.
fn fires_in_proxy(planner: &Planner, table: &Table) -> bool {
    let catalog = planner.names.catalog;
    let tree = catalog.table(table.oid).into_iter().flat_map(|table| catalog.tree(table));
    let mut triggers = tree.flat_map(|each| &each.triggers);
    triggers.any(|trigger| trigger.is_lifted && trigger.for_each_row)
}

/// A `WHERE` clause that refuses a new row with a key that an earlier part of the statement has written. `of_row` evaluates
/// an expression for the new row.
fn refusal_of_keys(written: &[WrittenKeys], of_row: &dyn Fn(&str) -> String) -> String {
    let is_met = |WrittenKeys { index, rows, allows_one_row, .. }: &WrittenKeys| {
        let key = Vec::from_iter(index.keys.iter().map(|key| of_row(&key.sql))).join(", ");
        let is_indexed = index.predicate.as_deref().map_or("true".into(), of_row);
        let least = usize::from(*allows_one_row);
        format!("{is_indexed} AND ({key}) IN ({rows}) AND EXISTS ({rows} OFFSET {least})")
    };
    match Vec::from_iter(written.iter().map(is_met)).join(" OR ") {
        met if met.is_empty() => met,
        met => format!(
            " WHERE CASE WHEN {met} THEN pgweave.raise_error('0A000', 'cannot run this statement across shards: its \
             ON CONFLICT meets a key that another part writes', '', 'Send the two writes as separate statements.', '') \
             IS NULL ELSE true END"
        ),
    }
}

/// The column list, if it has a subscript or a field. Such a part has its own type, and its text as its name.
fn listed_columns(planner: &Planner, table: &Table, insert: &Insert) -> Planned<Vec<TableColumn>> {
    let (tokens, mut listed) = (planner.tokens, Vec::new());
    let spans = insert.columns_span.filter(|_| insert.assigns_parts).into_iter().flat_map(|list| tokens.parts(list));
    for (span, name) in spans.zip(&insert.columns) {
        let Some(column) = table.column(name) else { return decline("a column is not known") };
        if span.len() == 1 {
            listed.push(column.clone());
            continue;
        }
        let path = tokens.source(Span::new(span.start + 1, span.end));
        let part = planner.columns(&format!("SELECT (CAST(NULL AS {})){path}", column.sql_type))?.first();
        let Some(kind) = part.and_then(|part| planner.names.catalog.type_of(part.type_oid)) else {
            return decline("a column's type is not known");
        };
        let (name, number, sql_type) = (tokens.source(span).into(), column.number, kind.name.clone());
        listed.push(TableColumn { name, number, base_type: kind.oid, sql_type, ..TableColumn::default() });
    }
    Ok(listed)
}

/// Whether a cell after the first row of `VALUES` gets the right type without a cast. An untyped literal takes the type
/// of the first row.
fn needs_no_cast(planner: &Planner, cell: Span, column: &TableColumn) -> bool {
    let is_bare = |constant: &Constant| constant.casts.is_empty() && column.base_type != INTERVAL;
    let family = column.key_type().map(|kind| kind.family());
    planner.tokens.constant(cell).filter(is_bare).is_some_and(|constant| match constant.value {
        ConstantValue::Null | ConstantValue::String { .. } => true,
        ConstantValue::Number { token, .. } => {
            family == Some(Family::Numeric)
                || family == Some(Family::Integer) && planner.tokens.token(token).parse::<i64>().is_ok()
        }
        ConstantValue::Parameter(_) => false,
    })
}

/// Pushes down an `INSERT ... SELECT` whose source rows are already on the shards of their new keys.
fn insert_in_place(
    planner: &mut Planner,
    block: BlockId,
    rows: BlockId,
    table: &Table,
    insert: &Insert,
) -> Planned<WriteStep> {
    let (graph, found) = (planner.graph, &planner.graph.blocks[rows]);
    let given = given_columns(table, insert, found.outputs.len());
    let supplied =
        |column: &TableColumn| default_sql(planner.names.catalog, table, column).map_or(true, |sql| sql.is_some());
    let defaults = table
        .stored_columns()
        .any(|column| given.iter().all(|given| given.number != column.number) && supplied(column));
    let is_order_seen = insert.returning.is_some() || fires_in_proxy(planner, table);
    let ordered = is_order_seen && !planner.query(rows)?.order_by.is_empty();
    let (Some(own), Some(Target::Pruned(key_filter)), false) =
        (table.distribution(), target_for_whole(planner, rows), defaults || ordered || found.has_unknown_columns)
    else {
        return decline("its rows may have to move");
    };
    let is_key = |driver| {
        graph.path_to(driver, rows).is_some()
            && find_non_colocated(planner, driver, rows, &|_| true)
                .is_some_and(|non_colocated| non_colocated.is_empty())
            && graph.key_vars(driver).into_iter().zip(&own.key).all(|(theirs, key)| {
                let output = given.iter().position(|given| given.number == table.columns[key.index].number);
                let var = output.and_then(|index| found.outputs.get(index)?.var);
                var.is_some_and(|var| graph.equals(theirs).contains(&var) && graph.is_stored_as_is(var, key))
            })
    };
    let colocated = key_filter.distribution.is_colocated_with(own)
        && graph.blocks[block].arbiters.is_empty()
        && insert.overriding != Some(Overriding::User);
    if !colocated || !planner.live_sources(rows).filter(|&source| graph.sources[source].is_distributed()).any(is_key) {
        return decline("its rows may have to move");
    }
    let (span, source) = (planner.query(block)?.span, planner.query(rows)?.span);
    let outputs = numbered("c", given.len());
    let values: Vec<String> =
        outputs.iter().zip(&given).map(|(output, column)| cast_sql(planner, output, column)).collect();
    let select =
        format!("SELECT {} FROM ({}) part ({})", values.join(", "), planner.render(source), outputs.join(", "));
    let kinds = Vec::from_iter(given.iter().map(|column| (column.base_type, None)));
    let fallback = insert_fallback(planner, span, source, &select, &kinds)?;
    planner.edit(source, format!("{select} WHERE {STARTED}"));
    let (sql, target) = (planner.render(span), Target::Pruned(key_filter));
    Ok(WriteStep { sql, target, work: Work::Modify, verb: "INSERT 0", position: None, fallback })
}

fn source_rows<'t>(
    planner: &mut Planner,
    rows: Option<BlockId>,
    table: &'t Table,
    listed: &'t [TableColumn],
    insert: &Insert,
) -> Planned<InsertedRows<'t>> {
    let given_of =
        |width| if listed.is_empty() { given_columns(table, insert, width) } else { listed.iter().collect() };
    let Some(rows) = rows else {
        return Ok(InsertedRows {
            from: String::new(),
            given: Vec::new(),
            cells: Vec::new(),
            target: Target::Any,
            work: Work::Compute,
        });
    };
    let query = planner.query(rows)?;
    if insert.rows().is_none() || planner.live_sources(rows).next().is_some() {
        plan_tables(planner, rows)?;
    }
    let (mut target, work) = planner.final_target(rows);
    let (given, sql) = match insert.rows() {
        Some(values) => {
            let given = given_of(values.first().map_or(0, |&row| planner.tokens.split(row).len()));
            let mut defaults = vec![None; given.len()];
            let mut sql = String::from("VALUES ");
            for (number, &row) in values.iter().enumerate() {
                let mut cells = Vec::new();
                for ((cell, column), default) in planner.tokens.parts(row).zip(&given).zip(&mut defaults) {
                    if column.identity.is_some()
                        && insert.overriding == Some(Overriding::User)
                        && planner.tokens.is_default(cell)
                    {
                        // The identity value is generated later, once for each row.
                        cells.push(cast_sql(planner, "NULL", column));
                        continue;
                    } else if number > 0 && needs_no_cast(planner, cell, column) {
                        cells.push(planner.render(cell));
                        continue;
                    }
                    let is_default = planner.tokens.is_default(cell);
                    if is_default && default.is_none() {
                        target = if default_sql(planner.names.catalog, table, column)?.is_some_and(|default| default.1)
                        {
                            Target::Home
                        } else {
                            target
                        };
                        *default = Some(any_default(table, column));
                    }
                    cells.push(cast_sql(
                        planner,
                        &default.clone().filter(|_| is_default).unwrap_or_else(|| planner.render(cell)),
                        column,
                    ));
                }
                if values.len() == 1 {
                    // Postgres computes a single row's values and defaults together, in the order of the columns.
                    return Ok(InsertedRows { from: String::new(), given, cells, target, work });
                }
                sql.extend([if number == 0 { "(" } else { ", (" }, &cells.join(", "), ")"]);
            }
            (given, sql)
        }
        None => {
            let sql = planner.render(query.span);
            let known = Some(planner.graph.blocks[rows].outputs.len())
                .filter(|_| !planner.graph.blocks[rows].has_unknown_columns);
            (given_of(known.map_or_else(|| planner.describe(&sql).map(|answer| answer.columns.len()), Ok)?), sql)
        }
    };
    let cells = numbered("c", given.len());
    let names = if given.is_empty() { String::new() } else { format!(" ({})", cells.join(", ")) };
    Ok(InsertedRows { from: format!(" FROM ({sql}) source{names}"), given, cells, target, work })
}

/// The rows that the client gives, as a `FROM` clause and the value of each given column in it.
struct InsertedRows<'t> {
    from: String,
    given: Vec<&'t TableColumn>,
    cells: Vec<String>,
    target: Target,
    work: Work,
}

fn given_columns<'t>(table: &'t Table, insert: &Insert, width: usize) -> Vec<&'t TableColumn> {
    match insert.columns.is_empty() {
        true => table.columns.iter().take(width).collect(),
        false => insert.columns.iter().filter_map(|name| table.column(name)).collect(),
    }
}
