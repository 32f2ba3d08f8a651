//! Turns a write through an automatically updatable view into a write of its base table, as Postgres's rewriter does.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::graph::{ColumnGraph, SourceId, SourceKind};
use super::names::Names;
use super::rights::{ClientNames, Independent, StoredCode, check_client_text, for_owner};
use super::statement::{bind, bind_with_view_targets};
use super::view_base::{ViewBase, cannot_write, is_written_through};
use crate::catalog::{Placement, Policy, Table, Trigger};
use crate::error::{Result, SqlError};
use crate::sql::targets::{assigned_tokens, conflict_target_names, merge_clause_tokens};
use crate::sql::tree::{
    Assignment, Body, Distinct, Expr, ExprKind, FromItem, Insert, Item, Merge, MergeAction, Query, Relation, Returning,
    Span,
};
use crate::sql::{Tokens, keep_output_names, output_name, quote_literal, quote_name};
use crate::wire::Oid;

const ALIAS: &str = "pgweave_base";

pub struct ViewWrite {
    pub view: Arc<Table>,
    /// The result has a `RETURNING` only to apply a `CHECK OPTION`, and the client must not get its rows.
    pub hides_rows: bool,
    /// Postgres has accepted both texts under the client's rights.
    pub is_permitted: AtomicBool,
    /// Another role's row security applies, so the client's own rights will not do.
    pub has_owner_security: bool,
    /// Why the result only tells where the rows are, and must not run.
    pub obstacle: Option<&'static str>,
    table: Arc<Table>,
    /// The role with whose rights Postgres writes the table, if all row security is that role's too.
    owner: Option<String>,
    edits: Vec<(Span, String)>,
}

/// The write of the table, for the view's owner to run.
pub struct OwnerWrite {
    pub owner: String,
    pub sql: String,
    pub names: ClientNames,
    /// The sequences that its defaults draw from, on which the client needs a privilege.
    pub sequences: Vec<String>,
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
            let obstacle = (adds_returning && rewriter.would_add_policies())
                .then_some("it has a CHECK OPTION and no RETURNING, and its table has a policy for SELECT alone");
            let mut edits = rewriter.edits;
            edits.extend(keep_output_names(tokens, query, &replaced));
            edits.sort_by_key(|(at, _)| *at);
            let hides_rows = adds_returning && query.span == bound.query.span;
            let is_only = |role: &str| base.secured_as.iter().all(|each| each == role);
            Ok(Self {
                view: view.clone(),
                hides_rows,
                is_permitted: false.into(),
                has_owner_security: !is_only(names.role),
                obstacle,
                table: base.relation.clone(),
                owner: base.writer.clone().filter(|writer| is_only(writer)),
                edits,
            })
        };
        Some(rewrite())
    }

    pub fn rewrite(&self, tokens: Tokens) -> String {
        tokens.edited(&self.edits)
    }

    /// Takes the client's text with its parameters' types, and what [`Self::rewrite`] has made of it.
    pub fn for_owner(
        &self,
        names: Names,
        (tokens, parameters): (Tokens, &[Oid]),
        rewritten: Tokens,
    ) -> Independent<OwnerWrite> {
        let owner = self.owner.as_deref().ok_or("the row security of several roles applies")?;
        let (Ok(original), Ok(bound)) = (bind_with_view_targets(names, tokens), bind(names, rewritten)) else {
            return Err("it writes several views".into());
        };
        let own = check_client_text(names.catalog, tokens, &original, (&self.view, parameters))?;
        let (sql, mut code) = (for_owner(rewritten, &bound, names.role), StoredCode::new(names.catalog));
        code.write(&self.table, owner)?;
        code.query(&sql, owner)?;
        let mut lists = Vec::new();
        bound.query.walk(&mut |query| match &query.body {
            Body::Insert(insert) => lists.push(&insert.columns),
            Body::Merge(merge) => lists.extend(merge.clauses.iter().filter_map(|clause| match &clause.action {
                MergeAction::Insert { columns, .. } => Some(columns),
                _ => None,
            })),
            _ => {}
        });
        let says_default = (0..rewritten.list.len()).any(|at| rewritten.is_default(Span::new(at, at + 1)));
        let is_used = |name: &String| says_default || lists.iter().any(|given| !given.contains(name));
        let defaults = self.table.columns.iter().filter(|it| is_used(&it.name)).filter_map(|it| it.default.as_ref());
        let sequences = defaults.map(|default| code.default(default, owner)).collect::<Independent<Vec<_>>>()?;
        Ok(OwnerWrite { owner: owner.into(), sql, names: own, sequences: sequences.into_iter().flatten().collect() })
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
        Body::Merge(_) => Trigger::INSERT | Trigger::UPDATE | Trigger::DELETE,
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
            Body::Merge(merge) => (&merge.table, std::slice::from_ref(&merge.source)),
            _ => return self.refuse("it has WHERE CURRENT OF"),
        };
        let only = if base.is_only && !matches!(query.body, Body::Insert(_)) { "ONLY " } else { "" };
        self.edits.push((table.span, format!("{only}{} AS {ALIAS}", base.relation.sql_name())));
        match &query.body {
            Body::Insert(insert) => self.insert(insert)?,
            Body::Update(update) => self.assignments(&update.assignments).map(|()| self.filter())?,
            Body::Merge(merge) => self.merge(merge)?,
            _ => self.filter(),
        }
        let checked = base.filters.iter().filter(|each| each.is_checked && !matches!(query.body, Body::Delete(_)));
        let checks = checked.map(|each| format!("pgweave.check_option({}, {})", each.sql, quote_literal(&each.view)));
        let check = Some(Vec::from_iter(checks).join(" AND ")).filter(|sql| !sql.is_empty());
        let check = match query.body {
            Body::Merge(_) => check.map(|sql| format!("CASE WHEN merge_action() = 'DELETE' THEN true ELSE {sql} END")),
            _ => check,
        };
        match (query.body.returning(), check) {
            (Some((_, returning)), check) => self.returning(returning, from, check, replaced).map(|()| false),
            (None, None) => Ok(false),
            (None, Some(check)) => {
                self.insert_at(query.span.end, format!("RETURNING {check}"));
                Ok(true)
            }
        }
    }

    /// Whether a `RETURNING` would make the new rows pass a policy that they otherwise need not.
    fn would_add_policies(&self) -> bool {
        let table = &self.base.relation;
        let reads_target = self.graph.references.iter().any(|each| each.source == Some(self.target));
        let is_implied = |policy: &Policy| {
            policy.command == 'd'
                || policy.command == '*' && policy.with_check.iter().all(|it| Some(it) == policy.using.as_ref())
        };
        table.row_security && !reads_target && !table.policies.iter().all(is_implied)
    }

    fn merge(&mut self, merge: &Merge) -> Result<()> {
        let (tokens, base) = (self.tokens, self.base);
        self.limit(&merge.on);
        for (clause, at) in merge.clauses.iter().zip(merge_clause_tokens(tokens, merge, self.query.span.end)) {
            match (self.shown().filter(|_| clause.by_source), &clause.condition) {
                (Some(_), Some(condition)) => self.limit(condition),
                (Some(shown), None) => self.insert_at(at.then, format!("AND {shown}")),
                (None, _) => {}
            }
            let (columns, values) = match &clause.action {
                MergeAction::Update(assignments) => {
                    self.assignments(assignments)?;
                    continue;
                }
                MergeAction::Insert { columns, values } => (columns, values),
                _ => continue,
            };
            let leading = self.view.columns.iter().take(values.len()).map(|column| column.name.clone());
            let named = if columns.is_empty() { leading.collect() } else { columns.clone() };
            let (given, added) = self.name_columns(&named, at.columns, at.after_verb)?;
            let defaulted = values.iter().zip(&given).filter(|(value, _)| matches!(value.kind, ExprKind::Default));
            self.edits
                .extend(defaulted.filter_map(|(value, name)| Some((value.span, base.defaults.get(name)?.clone()))));
            match values.last() {
                _ if added.is_empty() => {}
                Some(last) => self.insert_at(last.span.end, format!(", {added}")),
                None => self.edits.push((Span::new(at.end - 2, at.end), format!("VALUES ({added})"))),
            }
        }
        Ok(())
    }

    /// Writes the table's columns in the `list` of an insert, or puts a list before the token `at`. Returns the columns
    /// that the insert gives, and the views' defaults for the others.
    fn name_columns(&mut self, named: &[String], list: Option<Span>, at: usize) -> Result<(Vec<String>, String)> {
        let given = named.iter().map(|name| self.stored_in(name)).collect::<Result<Vec<_>>>()?;
        let added = Vec::from_iter(self.base.defaults.iter().filter(|(name, _)| !given.contains(name)));
        let added_names = Vec::from_iter(added.iter().map(|(name, _)| quote_name(name)));
        match list {
            Some(span) => {
                self.tokens.parts(span).zip(named).try_for_each(|(part, name)| self.rename(part.start, name))?;
                added_names.iter().for_each(|name| self.insert_at(span.end, format!(", {name}")));
            }
            None if given.is_empty() && added.is_empty() => {}
            None => {
                let all = Vec::from_iter(given.iter().map(|name| quote_name(name)).chain(added_names));
                self.insert_at(at, format!("({})", all.join(", ")));
            }
        }
        Ok((given, Vec::from_iter(added.iter().map(|(_, sql)| sql.as_str())).join(", ")))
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
        let (given, values) = self.name_columns(&named, insert.columns_span, insert.table.span.end)?;
        for &row in insert.rows().filter(|_| !base.defaults.is_empty()).unwrap_or_default() {
            let cells = tokens.parts(row).zip(&given).filter(|(cell, _)| tokens.is_default(*cell));
            self.edits.extend(cells.filter_map(|(cell, name)| Some((cell, base.defaults.get(name)?.clone()))));
            self.edits.extend((!values.is_empty()).then(|| (Span::at(row.end), format!(", {values}"))));
        }
        match &insert.source {
            _ if values.is_empty() || insert.rows().is_some() => {}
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

    /// The condition of the rows that the view shows.
    fn shown(&self) -> Option<String> {
        let filters = Vec::from_iter(self.base.filters.iter().map(|each| format!("({})", each.sql)));
        (!filters.is_empty()).then(|| filters.join(" AND "))
    }

    /// Limits an `UPDATE` or a `DELETE` to the rows that the view shows.
    fn filter(&mut self) {
        let query = self.query;
        match (query.body.filter(), self.shown()) {
            (Some(own), _) => self.limit(own),
            (None, Some(shown)) => {
                let end = query.body.returning().map_or(query.span.end, |(_, returning)| returning.span.start);
                self.insert_at(end, format!("WHERE {shown}"));
            }
            (None, None) => {}
        }
    }

    /// Makes the condition false of the rows that the view hides.
    fn limit(&mut self, own: &Expr) {
        let (filters, Some(shown)) = (&self.base.filters, self.shown()) else { return };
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
                    let all: Vec<_> = match self.query.body {
                        Body::Merge(_) => joined.chain(columns).collect(),
                        _ => columns.chain(joined).collect(),
                    };
                    self.edits.push((*span, all.join(", ")));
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
