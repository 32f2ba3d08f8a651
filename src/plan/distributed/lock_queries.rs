//! Writes the two queries that stand in for a locking `SELECT`, which must be the planner's whole statement.
//!
//! The *candidates* are its rows without locks. Hidden columns name each row that is to be locked, and carry the values
//! of the other relations. The *recheck* is the same query on given values of every relation, as in Postgres's
//! EvalPlanQual.

use std::collections::BTreeSet;

use super::colocation::target_for_whole;
use super::gather::portable_sql;
use super::planner::{Planned, Planner, decline};
use crate::bind::{BlockId, Source, SourceId, SourceKind, VarId, row_id_sql};
use crate::catalog::{RelationKind, Table};
use crate::placement::{ShardId, ShardSet};
use crate::plan::locked_table::{LockedTable, RecheckValue, RowAddress};
use crate::plan::steps::Target;
use crate::sql::quote_name;
use crate::sql::tree::{Body, Expr, Item, LockMode, Span};

#[derive(Default)]
pub(super) struct LockQueries {
    /// With `ORDER BY` if the query has it, and without `LIMIT`.
    pub candidates: String,
    pub hidden: usize,
    pub tables: Vec<LockedTable>,
    /// A `SELECT` of one row at the most. It reads `values` from `pgweave_values.pgweave_N`.
    pub recheck: String,
    pub values: Vec<RecheckValue>,
    pub computes_late: bool,
    pub rank: Option<usize>,
    candidate_edits: Vec<(Span, String)>,
    recheck_edits: Vec<(Span, String)>,
}

/// A column that the recheck is given.
struct GivenColumn {
    name: String,
    /// How to read it from its relation, without the relation's name.
    read: String,
    sql_type: String,
    collation: Option<String>,
}

pub(super) fn write_lock_queries(planner: &mut Planner) -> Planned<LockQueries> {
    let ((query, select), mut queries) = (planner.select(0)?, LockQueries::default());
    let mut hidden = queries.add_block(planner, 0)?;
    if query.limit.as_ref().is_some_and(|limit| limit.with_ties) {
        let rank = format!("(pg_catalog.rank() OVER (ORDER BY {}))::pg_catalog.text", sort_keys_sql(planner)?);
        queries.rank = Some(queries.hide(&mut hidden, rank));
    }
    queries.append_columns(planner, 0, &hidden)?;
    queries.defer_volatile_outputs(planner)?;

    let (body, blank) = (Span::new(query.span.start, query.body_span.end), planner.draft.clone());
    std::mem::take(&mut queries.candidate_edits).into_iter().for_each(|(span, sql)| planner.edit(span, sql));
    queries.candidates =
        planner.render(Span::new(body.start, query.order_by.last().map_or(body, |last| last.span).end));
    planner.draft = blank;
    std::mem::take(&mut queries.recheck_edits).into_iter().for_each(|(span, sql)| planner.edit(span, sql));
    if let Some(filter) = select.filter.as_ref().filter(|_| queries.computes_late) {
        // The condition may be volatile too, and an unchanged row has passed it.
        let (is_changed, own) = (queries.value(RecheckValue::IsChanged), planner.render(filter.span));
        planner.edit(filter.span, format!("CASE WHEN {is_changed} IS NULL THEN true ELSE ({own}) END"));
    }
    if queries.values.is_empty() {
        // The recheck has one row for each element of its arrays, so it needs an array.
        queries.value(RecheckValue::IsChanged);
    }
    queries.recheck = planner.render(body);
    Ok(queries)
}

impl GivenColumn {
    fn text_sql(&self, source: &Source, prefix: &str) -> String {
        format!("pgweave.to_text({})", portable_sql(source, prefix, &self.read))
    }
}

impl LockQueries {
    /// Adds a hidden column, which `hidden` lists as the SQL for it in the current block.
    fn hide(&mut self, hidden: &mut Vec<String>, sql: String) -> usize {
        hidden.push(sql);
        self.hidden += 1;
        self.hidden - 1
    }

    fn value(&mut self, value: RecheckValue) -> String {
        self.values.push(value);
        format!("pgweave_values.pgweave_{}", self.values.len())
    }

    /// Adds the relations of a block whose rows are locked at the top, and returns its hidden columns.
    fn add_block(&mut self, planner: &Planner, block: BlockId) -> Planned<Vec<String>> {
        let (graph, (_, select)) = (planner.graph, planner.select(block)?);
        let mut hidden = Vec::new();
        for &source in &graph.blocks[block].sources {
            let (found, inner) = (&graph.sources[source], graph.inner_block(source));
            let has_locks = |inner| graph.sources_within(inner).any(|each| graph.sources[each].is_locked_table());
            match (found.lock, inner, &found.kind) {
                (Some(_), Some(inner), SourceKind::Subquery) if has_locks(inner) && is_pulled_up(planner, inner) => {
                    if found.whole_row {
                        return decline("it locks whole rows of a subquery");
                    }
                    let (first, own) = (self.hidden, self.add_block(planner, inner)?);
                    self.append_columns(planner, inner, &own)?;
                    hidden.extend((first..self.hidden).map(|index| format!("{}pgweave_{index}", prefix(found))));
                }
                (Some(mode), _, SourceKind::Table(table)) => {
                    self.add_locked(planner, source, table, mode, &mut hidden)?
                }
                (Some(mode), Some(inner), SourceKind::View(view, _)) if has_locks(inner) => {
                    self.add_locked(planner, source, view, mode, &mut hidden)?
                }
                // Such a subquery only names expressions, which may be of a changed row.
                (_, Some(inner), _) if planner.select(inner).is_ok_and(|(_, select)| select.from.is_empty()) => {}
                (lock, ..) => {
                    if let Some((mode, inner)) = lock.zip(inner).filter(|&(_, inner)| has_locks(inner)) {
                        let span = planner.query(inner)?.span;
                        self.candidate_edits.push((span, format!("({}) {}", planner.render(span), mode.sql())));
                    }
                    self.add_listed(planner, source, &mut hidden)?;
                }
            }
        }
        for (index, item) in select.items.iter().enumerate() {
            if let Item::Star { qualifier, span } = item
                && let Some(columns) = star_sql(planner, block, index, qualifier)?
            {
                self.candidate_edits.push((*span, columns.clone()));
                self.recheck_edits.push((*span, columns));
            }
        }
        Ok(hidden)
    }

    /// Puts the last hidden columns at the end of the block's select list.
    fn append_columns(&mut self, planner: &Planner, block: BlockId, hidden: &[String]) -> Planned<()> {
        let (_, select) = planner.select(block)?;
        let named =
            hidden.iter().zip(self.hidden - hidden.len()..).map(|(sql, index)| format!("{sql} AS pgweave_{index}"));
        let comma = if select.items.is_empty() || hidden.is_empty() { "" } else { ", " };
        let keyword = Span::new(select.source_span.start, select.source_span.start + 1);
        self.candidate_edits.push((keyword, format!("{comma}{} FROM", Vec::from_iter(named).join(", "))));
        Ok(())
    }

    fn add_locked(
        &mut self,
        planner: &Planner,
        source: SourceId,
        table: &Table,
        mode: LockMode,
        hidden: &mut Vec<String>,
    ) -> Planned<()> {
        let (found, id) = (&planner.graph.sources[source], self.hidden);
        let (address, name, condition) = if can_read_versions(planner, table)? {
            self.hide(hidden, row_id_sql(&prefix(found)));
            let is_exempt = table.owner == planner.names.role && !table.forces_security;
            let address = RowAddress::Version { is_secured: table.row_security && !is_exempt };
            (address, row_id_sql(""), format!("{} = ANY ($1) AND ctid = ANY ($2)", row_id_sql("")))
        } else {
            let (key, shards) = key_of(planner, source, table)?;
            let listed = key.iter().map(|&var| prefix(found) + &quote_name(&planner.graph.vars[var].name));
            for sql in key_and_parts(listed.collect()) {
                self.hide(hidden, format!("pgweave.to_text({sql})"));
            }
            let mut own =
                key_and_parts(key.iter().map(|var| quote_name(&table.columns[var - found.vars[0]].name)).collect());
            if !planner.is_permitted(format!("SELECT {} FROM {}", own[0], table.sql_name()))? {
                return decline("the role cannot read what names its rows");
            }
            own[0] = format!("pgweave.to_text({})", own[0]);
            let conditions =
                Vec::from_iter(own.iter().zip(1..).map(|(sql, number)| format!("{sql} = ANY (${number})")));
            (RowAddress::Key { columns: id..self.hidden, shards }, own.swap_remove(0), conditions.join(" AND "))
        };
        let columns = table_columns(planner, found, table, false);
        let read = String::from_iter(columns.iter().map(|column| format!(", {}", column.text_sql(found, ""))));
        let read = format!("SELECT {name}{read} FROM {} WHERE {condition}", table.sql_name());
        let number = self.tables.len();
        let values =
            (1..=columns.len()).map(|column| self.value(RecheckValue::Locked { table: number, column })).collect();
        self.tables.push(LockedTable { name: table.name.clone(), mode, id, address, read });
        self.give(planner, source, &columns, values);
        Ok(())
    }

    fn add_listed(&mut self, planner: &Planner, source: SourceId, hidden: &mut Vec<String>) -> Planned<()> {
        let found = &planner.graph.sources[source];
        let columns = match &found.kind {
            SourceKind::Table(table) | SourceKind::View(table, _) => table_columns(planner, found, table, true),
            _ => described_columns(planner, found)?,
        };
        let mut values = Vec::new();
        for column in &columns {
            let index = self.hide(hidden, column.text_sql(found, &prefix(found)));
            values.push(self.value(RecheckValue::Listed(index)));
        }
        self.give(planner, source, &columns, values);
        Ok(())
    }

    /// Replaces the relation, in the recheck, with one row of these values. An outer join's missing row stays missing.
    fn give(&mut self, planner: &Planner, source: SourceId, columns: &[GivenColumn], values: Vec<String>) {
        let found = &planner.graph.sources[source];
        let filter = match found.nullable && !values.is_empty() {
            true => format!(" WHERE coalesce({}) IS NOT NULL", values.join(", ")),
            false => String::new(),
        };
        let cast = |(column, value): (&GivenColumn, &String)| {
            let collation = column.collation.as_ref().map_or(String::new(), |name| format!(" COLLATE {name}"));
            format!("CAST({value} AS {}){collation}", column.sql_type)
        };
        let casts = Vec::from_iter(columns.iter().zip(&values).map(cast)).join(", ");
        let names = Vec::from_iter(columns.iter().map(|column| quote_name(&column.name))).join(", ");
        let name = if found.name.is_empty() { format!("pgweave_part_{source}") } else { quote_name(&found.name) };
        let sql = match &found.kind {
            _ if columns.is_empty() => format!("(SELECT) {name}"),
            SourceKind::Table(table) | SourceKind::View(table, _)
                if found.whole_row && found.system_columns.is_empty() =>
            {
                format!("pg_catalog.unnest(ARRAY(SELECT ROW({casts})::{}{filter})) {name} ({names})", table.sql_name())
            }
            _ => format!("(SELECT {casts}{filter}) {name} ({names})"),
        };
        self.recheck_edits.extend(found.span.zip(Some(sql)));
        for reference in planner.graph.references.iter().filter(|each| each.qualified && each.source == Some(source)) {
            let unqualified = planner.tokens.source(Span::new(reference.span.end - 3, reference.span.end));
            self.recheck_edits.push((reference.span, unqualified.into()));
        }
    }

    /// Leaves volatile outputs to the recheck, since more candidates are listed than the query returns.
    fn defer_volatile_outputs(&mut self, planner: &Planner) -> Planned<()> {
        let ((query, select), found, catalog) = (planner.select(0)?, &planner.graph.blocks[0], planner.names.catalog);
        let names = planner.output_names(0)?;
        let sorted =
            Vec::from_iter(query.order_by.iter().filter_map(|item| planner.output_position(&item.expr, &names)));
        let columns = planner.description.columns.iter().flatten().filter(|_| !found.has_unknown_columns);
        for (index, (output, column)) in found.outputs.iter().zip(columns).enumerate() {
            let is_volatile = |expr: &&Expr| expr.calls().any(|call| catalog.effects_of_call(&call.name).volatile);
            if let Some(expr) = select.items[output.item].expr().filter(is_volatile)
                && let Some(kind) = catalog.type_of(column.type_oid).filter(|_| !sorted.contains(&(index + 1)))
            {
                self.candidate_edits.push((expr.span, format!("CAST(NULL AS {})", kind.name)));
                self.computes_late = true;
            }
        }
        Ok(())
    }
}

/// Whether Postgres locks a subquery's rows only once they have passed the outer query.
fn is_pulled_up(planner: &Planner, block: BlockId) -> bool {
    let (found, top) = (&planner.graph.blocks[block], &planner.graph.blocks[0]);
    // With nothing to join or sort, the outer query reads an ordered subquery row by row, which comes to the same.
    let is_read_in_order = !top.ordered && top.sources == found.consumers;
    planner.queries[block].is_some_and(|query| matches!(query.body, Body::Select(_)) && query.with.is_none())
        && !(found.limited || found.ordered && !is_read_in_order || found.locks)
}

fn prefix(source: &Source) -> String {
    if source.name.is_empty() { String::new() } else { quote_name(&source.name) + "." }
}

fn can_read_versions(planner: &Planner, table: &Table) -> Planned<bool> {
    let role = planner.names.role;
    Ok(matches!(table.kind, RelationKind::Table | RelationKind::Partitioned)
        && (table.owner == role
            || table.readers.iter().any(|reader| reader.as_ref().is_none_or(|name| name == role))
            || planner.is_permitted(format!("SELECT tableoid, ctid FROM {}", table.sql_name()))?))
}

/// The columns of a table or view that hold the primary key of each table that it locks, and the shards of its rows.
fn key_of(planner: &Planner, source: SourceId, table: &Table) -> Planned<(Vec<VarId>, ShardSet)> {
    let (graph, found) = (planner.graph, &planner.graph.sources[source]);
    let primary_key = |source: SourceId| {
        let (found, table) = (&graph.sources[source], graph.sources[source].table()?);
        table
            .identifying_key()?
            .iter()
            .map(|name| Some(found.vars[table.column_index(name)?]))
            .collect::<Option<Vec<_>>>()
    };
    let (key, distribution) = match graph.inner_block(source) {
        None => (primary_key(source), table.distribution().cloned()),
        Some(inner) => {
            let outputs = &graph.blocks[inner].outputs;
            let shown = |var| found.vars.get(outputs.iter().position(|output| output.var == Some(var))?).copied();
            let keys = graph.blocks[inner].sources.iter().map(|&each| primary_key(each)).collect::<Option<Vec<_>>>();
            let key = keys.and_then(|keys| keys.concat().into_iter().map(shown).collect());
            match target_for_whole(planner, inner) {
                Some(Target::Pruned(filter)) => (key, Some(filter.distribution)),
                target => (target.and(key), None),
            }
        }
    };
    let shards = distribution.map_or(ShardSet::one(ShardId::HOME), |each| each.shards.clone());
    key.map_or_else(|| decline("the role cannot read what names its rows"), |key| Ok((key, shards)))
}

/// The key as one value, and then each of its columns.
fn key_and_parts(columns: Vec<String>) -> Vec<String> {
    [vec![format!("ROW({})", columns.join(", "))], columns].concat()
}

/// The columns that the statement uses. With `is_aliased`, they are read by the names that the statement gives them.
fn table_columns(planner: &Planner, source: &Source, table: &Table, is_aliased: bool) -> Vec<GivenColumn> {
    let vars = source.vars.iter().map(|&var| &planner.graph.vars[var]);
    let own =
        vars.zip(&table.columns).filter(|(var, _)| var.used || source.whole_row).map(|(var, column)| GivenColumn {
            name: var.name.clone(),
            read: quote_name(if is_aliased { &var.name } else { &column.name }),
            sql_type: column.sql_type.clone(),
            collation: column.collation.clone(),
        });
    let system = source.system_columns.iter().map(|&name| {
        let sql_type = match name {
            "tableoid" => "regclass",
            "ctid" => "tid",
            "cmin" | "cmax" => "cid",
            _ => "xid",
        };
        GivenColumn {
            name: name.into(),
            read: name.into(),
            sql_type: format!("pg_catalog.{sql_type}"),
            collation: None,
        }
    });
    own.chain(system).collect()
}

/// A query for these items of the block's `FROM`.
fn items_sql(planner: &Planner, block: BlockId, items: &str) -> Planned<String> {
    let with = planner.query(0)?.with.as_ref().map_or(String::new(), |with| planner.render(with.span) + " ");
    Ok(format!("{with}SELECT {items} {}", planner.render(planner.select(block)?.1.source_span)))
}

/// The columns of a relation that the catalog does not have.
fn described_columns(planner: &Planner, source: &Source) -> Planned<Vec<GivenColumn>> {
    let vars = source.vars.iter().map(|&var| &planner.graph.vars[var]).filter(|var| var.used || source.whole_row);
    let items = match source.has_unknown_columns && !source.name.is_empty() {
        true => prefix(source) + "*",
        false => Vec::from_iter(vars.map(|var| prefix(source) + &quote_name(&var.name))).join(", "),
    };
    let answer = planner.describe(&items_sql(planner, source.block, &items)?)?;
    let mut columns = Vec::new();
    for (index, column) in answer.columns.iter().enumerate() {
        let Some(kind) = planner.names.catalog.type_of(column.type_oid).filter(|kind| kind.kind != 'p') else {
            return decline("a value of an anonymous type would have to move between shards");
        };
        let (name, collation) = (column.name.clone(), answer.collations.get(index).cloned().flatten());
        columns.push(GivenColumn { read: quote_name(&name), name, sql_type: kind.name.clone(), collation });
    }
    Ok(columns)
}

/// The columns of a star, so that it does not show hidden ones. `None` if it can stay as it is.
fn star_sql(planner: &Planner, block: BlockId, item: usize, qualifier: &[String]) -> Planned<Option<String>> {
    let (graph, found) = (planner.graph, &planner.graph.blocks[block]);
    let sources = || found.sources.iter().map(|&source| &graph.sources[source]);
    let is_shown = |source: &&Source| qualifier.last().is_none_or(|name| *name == source.name);
    let columns = if !sources().filter(is_shown).any(|source| source.has_unknown_columns) {
        Vec::from_iter(
            found.outputs.iter().filter(|output| output.item == item).filter_map(|output| output.sql.clone()),
        )
    } else if qualifier.is_empty() {
        let names = Vec::from_iter(
            planner.columns(&items_sql(planner, block, "*")?)?.iter().map(|each| quote_name(&each.name)),
        );
        let own = |source: &Source| match source.has_unknown_columns {
            true => vec![prefix(source) + "*"],
            false => source.vars.iter().map(|&var| prefix(source) + &quote_name(&graph.vars[var].name)).collect(),
        };
        if BTreeSet::from_iter(&names).len() == names.len() { names } else { sources().flat_map(own).collect() }
    } else {
        Vec::new()
    };
    Ok((!columns.is_empty()).then(|| columns.join(", ")))
}

/// `ORDER BY` without the names and positions of outputs, as a window needs it.
fn sort_keys_sql(planner: &Planner) -> Planned<String> {
    let ((query, select), names, found) = (planner.select(0)?, planner.output_names(0)?, &planner.graph.blocks[0]);
    let mut keys = Vec::new();
    for item in &query.order_by {
        let key = match planner.output_position(&item.expr, &names) {
            None => Some(planner.render(item.expr.span)),
            Some(position) => {
                found.outputs.get(position - 1).filter(|_| !found.has_unknown_columns).and_then(|output| {
                    output.sql.clone().or_else(|| Some(planner.render(select.items[output.item].expr()?.span)))
                })
            }
        };
        let Some(key) = key else { return decline("its columns are not known") };
        keys.push(format!("{key} {}", planner.tokens.source(Span::new(item.expr.span.end, item.span.end))));
    }
    Ok(keys.join(", "))
}
