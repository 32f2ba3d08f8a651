//! Turns a write through an automatically updatable view into a write of its base table, as Postgres's rewriter does.
//!
//! The result runs with the client's rights. So Postgres must first accept both texts: the original says whether the
//! client may write the view, and the result whether it can do without the owner's rights.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::graph::{ColumnGraph, SourceId, SourceKind};
use super::names::Names;
use super::statement::bind_with_view_targets;
use super::view_base::{ViewBase, cannot_write, is_written_through};
use crate::catalog::{Placement, Table, Trigger};
use crate::error::{Result, SqlError};
use crate::sql::targets::{assigned_tokens, conflict_target_names};
use crate::sql::tree::{
    Assignment, Body, Distinct, Expr, ExprKind, FromItem, Insert, Item, Query, Relation, Returning, Span,
};
use crate::sql::{Tokens, keep_output_names, output_name, quote_literal, quote_name};

const ALIAS: &str = "pgweave_base";

pub struct ViewWrite {
    pub view: Arc<Table>,
    /// The result has a `RETURNING` only to apply a `CHECK OPTION`, and the client must not get its rows.
    pub hides_rows: bool,
    /// Postgres has accepted both texts.
    pub is_permitted: AtomicBool,
    edits: Vec<(Span, String)>,
}

impl ViewWrite {
    /// The statement's first write through a view of distributed or reference tables, if it has one.
    pub fn find(names: Names, tokens: Tokens) -> Option<Result<Self>> {
        let (bound, mut found) = (bind_with_view_targets(names, tokens).ok()?, None);
        let graph = &bound.graph;
        bound.query.walk(&mut |query| found = found.take().or_else(|| written_view(graph, query).zip(Some(query))));
        let ((target, view, operation), query) = found?;
        let rewrite = || {
            let base = ViewBase::of(names, view, operation, ALIAS)?;
            let mut rewriter = Rewriter { tokens, graph, query, target, view, base: &base, edits: Vec::new() };
            rewriter.references(&ViewBase::of(names, view, operation, "excluded")?)?;
            let mut replaced = Vec::from_iter(rewriter.edits.iter().map(|edit| edit.0));
            let adds_returning = rewriter.clauses(&mut replaced)?;
            let mut edits = rewriter.edits;
            edits.extend(keep_output_names(tokens, query, &replaced));
            edits.sort_by_key(|(at, _)| *at);
            let hides_rows = adds_returning && query.span == bound.query.span;
            Ok(Self { view: view.clone(), hides_rows, is_permitted: false.into(), edits })
        };
        Some(rewrite())
    }

    pub fn rewrite(&self, tokens: Tokens) -> String {
        tokens.edited(&self.edits)
    }

    pub fn refusal(&self, why: &str) -> SqlError {
        cannot_write(&self.view, why)
    }
}

fn written_view<'g>(graph: &'g ColumnGraph, query: &Query) -> Option<(SourceId, &'g Arc<Table>, u16)> {
    let operation = match query.body {
        Body::Insert(_) => Trigger::INSERT,
        Body::Update(_) => Trigger::UPDATE,
        Body::Delete(_) => Trigger::DELETE,
        _ => return None,
    };
    let is_own = |block: usize| graph.blocks[block].span == query.span && graph.blocks[block].view.is_none();
    let target = graph.sources.iter().position(|source| source.target && is_own(source.block))?;
    let SourceKind::View(view, inner) = &graph.sources[target].kind else { return None };
    let mut tables = graph.sources_within(*inner).filter_map(|source| graph.sources[source].table());
    (is_written_through(view, operation) && tables.any(|table| table.placement != Placement::Local))
        .then_some((target, view, operation))
}

struct Rewriter<'a> {
    tokens: Tokens<'a>,
    graph: &'a ColumnGraph,
    query: &'a Query,
    target: SourceId,
    view: &'a Table,
    base: &'a ViewBase,
    /// Insertions at one place keep their order.
    edits: Vec<(Span, String)>,
}

impl Rewriter<'_> {
    fn refuse<T>(&self, why: &str) -> Result<T> {
        Err(cannot_write(self.view, why))
    }

    fn insert_at(&mut self, at: usize, text: impl Into<String>) {
        self.edits.push((Span::at(at), text.into()));
    }

    /// The base table's column that stores this one of the view.
    fn stored_in(&self, name: &str) -> Result<String> {
        let column = self.view.column_index(name).and_then(|index| self.base.columns[index].stored_in.clone());
        column.map_or_else(|| self.refuse("it assigns to a column that the view computes"), Ok)
    }

    fn rename(&mut self, at: usize, name: &str) -> Result<()> {
        self.edits.push((Span::new(at, at + 1), quote_name(&self.stored_in(name)?)));
        Ok(())
    }

    fn references(&mut self, excluded: &ViewBase) -> Result<()> {
        let (tokens, graph, found) = (self.tokens, self.graph, &self.graph.sources[self.target]);
        let returned = self.query.body.returning().map_or(&[][..], |(_, returning)| &returning.items);
        let is_item = |at: Span| returned.iter().any(|item| matches!(item, Item::Star { span, .. } if *span == at));
        for each in graph.references.iter().filter(|each| self.query.span.contains(each.span) && !is_item(each.span)) {
            let (first, is_bare) = (tokens.name(each.span.start).unwrap_or_default(), each.span.len() == 1);
            let base = if first == "excluded" && first != found.name { excluded } else { self.base };
            let sql = match (each.source, each.var) {
                (Some(source), Some(var)) if source == self.target => base.columns[var - found.vars[0]].sql.clone(),
                (Some(source), None) if source == self.target && is_bare => base.whole_row.clone(),
                (Some(source), None) if source == self.target => return self.refuse("it expands or calls a whole row"),
                // A column of the base table that the view hides would make the name ambiguous.
                (Some(source), Some(_))
                    if is_bare
                        && graph.sources[source].block == found.block
                        && base.relation.column(&first).is_some() =>
                {
                    format!("{}.{}", quote_name(&graph.sources[source].name), quote_name(&first))
                }
                (Some(_), None) if is_bare && base.relation.column(&first).is_some() => {
                    return self.refuse("a whole row has the name of a column that the view hides");
                }
                (None, _) if ["old", "new"].contains(&first.as_str()) => return self.refuse("it returns OLD or NEW"),
                (None, _) if is_bare && self.view.column(&first).is_some() && self.stored_in(&first)? != first => {
                    return self.refuse("a name may mean a column that the view renames");
                }
                _ => continue,
            };
            self.edits.push((each.span, sql));
        }
        Ok(())
    }

    /// Returns whether it has added a `RETURNING`.
    fn clauses(&mut self, replaced: &mut Vec<Span>) -> Result<bool> {
        let (query, base) = (self.query, self.base);
        let (table, from) = match &query.body {
            Body::Insert(insert) => (&insert.table, &[][..]),
            Body::Update(update) if update.cursor.is_none() => (&update.table, &update.from[..]),
            Body::Delete(delete) if delete.cursor.is_none() => (&delete.table, &delete.using[..]),
            _ => return self.refuse("it has WHERE CURRENT OF"),
        };
        let only = if base.is_only && !matches!(query.body, Body::Insert(_)) { "ONLY " } else { "" };
        self.edits.push((table.span, format!("{only}{} AS {ALIAS}", base.relation.sql_name())));
        match &query.body {
            Body::Insert(insert) => self.insert(insert)?,
            Body::Update(update) => self.assignments(&update.assignments).map(|()| self.filter())?,
            _ => self.filter(),
        }
        let checked = base.filters.iter().filter(|each| each.is_checked && !matches!(query.body, Body::Delete(_)));
        let checks = checked.map(|each| format!("pgweave.check_option({}, {})", each.sql, quote_literal(&each.view)));
        let check = Some(Vec::from_iter(checks).join(" AND ")).filter(|sql| !sql.is_empty());
        match (query.body.returning(), check) {
            (Some((_, returning)), check) => self.returning(returning, from, check, replaced).map(|()| false),
            (None, None) => Ok(false),
            (None, Some(_)) if base.relation.row_security => {
                self.refuse("it has a CHECK OPTION, and its table has row security")
            }
            (None, Some(check)) => {
                self.insert_at(query.span.end, format!("RETURNING {check}"));
                Ok(true)
            }
        }
    }

    fn insert(&mut self, insert: &Insert) -> Result<()> {
        let (tokens, base) = (self.tokens, self.base);
        let rows = insert.source.as_ref().and_then(|source| {
            self.graph.blocks.iter().find(|block| block.span == source.span && block.view.is_none())
        });
        let width = rows.map_or(0, |rows| if rows.has_unknown_columns { usize::MAX } else { rows.outputs.len() });
        let named = match insert.columns_span {
            Some(_) => insert.columns.clone(),
            None => self.view.columns.iter().take(width).map(|column| column.name.clone()).collect(),
        };
        let given = named.iter().map(|name| self.stored_in(name)).collect::<Result<Vec<_>>>()?;
        let added = Vec::from_iter(base.defaults.iter().filter(|(name, _)| !given.contains(name)));
        let added_names = Vec::from_iter(added.iter().map(|(name, _)| quote_name(name)));
        let values = Vec::from_iter(added.iter().map(|(_, sql)| sql.as_str())).join(", ");
        match insert.columns_span {
            Some(span) => {
                tokens.parts(span).zip(&named).try_for_each(|(part, name)| self.rename(part.start, name))?;
                added_names.iter().for_each(|name| self.insert_at(span.end, format!(", {name}")));
            }
            None if given.is_empty() && added.is_empty() => {}
            None => {
                let all = Vec::from_iter(given.iter().map(|name| quote_name(name)).chain(added_names));
                self.insert_at(insert.table.span.end, format!("({})", all.join(", ")));
            }
        }
        for &row in insert.rows().filter(|_| !base.defaults.is_empty()).unwrap_or_default() {
            let cells = tokens.parts(row).zip(&given).filter(|(cell, _)| tokens.is_default(*cell));
            self.edits.extend(cells.filter_map(|(cell, name)| Some((cell, base.defaults.get(name)?.clone()))));
            self.edits.extend((!added.is_empty()).then(|| (Span::at(row.end), format!(", {values}"))));
        }
        match &insert.source {
            _ if added.is_empty() || insert.rows().is_some() => {}
            None => self.edits.push((insert.source_span, format!("VALUES ({values})"))),
            // Only in the outermost select list does an untyped literal get its column's type.
            Some(Query { body: Body::Select(select), order_by, offset: None, .. })
                if matches!(select.distinct, Distinct::No) && order_by.is_empty() =>
            {
                self.insert_at(select.items_span.end, format!(", {values}"))
            }
            Some(_) => {
                self.insert_at(insert.source_span.start, format!("SELECT *, {values} FROM ("));
                self.insert_at(insert.source_span.end, ") pgweave_rows");
            }
        }
        let Some(conflict) = &insert.on_conflict else { return Ok(()) };
        for (at, name) in conflict_target_names(tokens, conflict) {
            if self.view.column(&name).is_some() {
                self.rename(at, &name)?;
            }
        }
        self.assignments(&conflict.assignments)
    }

    fn assignments(&mut self, all: &[Assignment]) -> Result<()> {
        for assignment in all {
            let Some(found) = assigned_tokens(self.tokens, assignment) else {
                return self.refuse("pgweave cannot read its SET list");
            };
            found.into_iter().zip(&assignment.columns).try_for_each(|(at, name)| self.rename(at, name))?;
            let row = assignment.value.as_row().filter(|_| assignment.columns.len() > 1);
            for (value, name) in row.unwrap_or(std::slice::from_ref(&assignment.value)).iter().zip(&assignment.columns)
            {
                // Unlike an INSERT, an UPDATE does not fall back on the base table's default.
                if matches!(value.kind, ExprKind::Default) {
                    let default = self.view.column(name).and_then(|column| column.default.clone());
                    self.edits.push((value.span, default.unwrap_or("NULL".into())));
                }
            }
        }
        Ok(())
    }

    /// Limits an `UPDATE` or a `DELETE` to the rows that the view shows.
    fn filter(&mut self) {
        let (query, filters) = (self.query, &self.base.filters);
        if filters.is_empty() {
            return;
        }
        let shown = Vec::from_iter(filters.iter().map(|each| format!("({})", each.sql))).join(" AND ");
        let Some(own) = query.body.filter() else {
            let end = query.body.returning().map_or(query.span.end, |(_, returning)| returning.span.start);
            return self.insert_at(end, format!("WHERE {shown}"));
        };
        self.insert_at(own.span.start, format!("{shown} AND ("));
        // Behind a security barrier, a condition that could fail must not see a hidden row.
        let is_plain = |side: &Expr| side.as_column().is_some() || side.as_constant().is_some();
        let may_fail =
            |each: &&Expr| each.as_equality().is_none_or(|(left, right)| !is_plain(left) || !is_plain(right));
        for each in own.conjuncts().iter().filter(may_fail).filter(|_| filters.iter().any(|each| each.is_barrier)) {
            self.insert_at(each.span.start, format!("CASE WHEN {shown} THEN"));
            self.insert_at(each.span.end, "END");
        }
        self.insert_at(own.span.end, ")");
    }

    /// `check` is evaluated as part of the first item, so that the rows keep their columns.
    fn returning(
        &mut self,
        returning: &Returning,
        from: &[FromItem],
        mut check: Option<String>,
        replaced: &mut Vec<Span>,
    ) -> Result<()> {
        let (graph, found) = (self.graph, &self.graph.sources[self.target]);
        for item in &returning.items {
            match (item, check.take()) {
                (Item::Star { qualifier, span }, mut check) if qualifier.last().is_none_or(|it| *it == found.name) => {
                    let columns = self.base.columns.iter().zip(&self.view.columns).map(|(own, declared)| {
                        let (sql, name) = (&own.sql, quote_name(&declared.name));
                        match check.take() {
                            Some(check) => format!("CASE WHEN {check} THEN {sql} ELSE {sql} END AS {name}"),
                            None => format!("{sql} AS {name}"),
                        }
                    });
                    let is_join =
                        |each: &FromItem| !each.joins.is_empty() || matches!(each.first, Relation::Nested { .. });
                    if qualifier.is_empty() && from.iter().any(is_join) {
                        return self.refuse("it has both a join and RETURNING *");
                    }
                    let joined = graph.blocks[found.block].sources.iter().filter(|&&other| other != self.target);
                    let joined = joined.filter(|_| qualifier.is_empty());
                    let joined = joined.map(|&other| format!("{}.*", quote_name(&graph.sources[other].name)));
                    self.edits.push((*span, Vec::from_iter(columns.chain(joined)).join(", ")));
                }
                (Item::Star { qualifier, .. }, _) if qualifier.iter().any(|name| name == "old" || name == "new") => {
                    return self.refuse("it returns OLD or NEW");
                }
                (_, None) => {}
                (Item::Expr { expr, alias, expands: false }, Some(check))
                    if alias.is_some() || output_name(self.tokens, expr.span).is_some() =>
                {
                    // With the column in both branches, the result keeps its type modifier.
                    let same = self.edits.iter().find(|(at, _)| *at == expr.span);
                    let end = same.map_or("END".into(), |(_, sql)| format!("ELSE {sql} END"));
                    self.insert_at(expr.span.start, format!("CASE WHEN {check} THEN"));
                    self.insert_at(expr.span.end, end);
                    replaced.push(expr.span);
                }
                _ => return self.refuse("it has a CHECK OPTION, and RETURNING does not start with a named value"),
            }
        }
        Ok(())
    }
}
