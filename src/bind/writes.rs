//! Resolves `INSERT`, `UPDATE`, `DELETE` and `MERGE`, and finds the keys that they store.

use std::sync::Arc;

use super::conditions::bind_condition;
use super::defaults::{columns_in, key_sources, needs_home_default};
use super::graph::{BlockId, SourceId, SourceKind, VarId};
use super::key_filter::{KeyFilter, KeyList, Term};
use super::resolver::Resolver;
use super::write_targets::is_replaced_on_view;
use crate::catalog::{Catalog, CodeEffects, GlobalIndex, Placement, Table, TableColumn, Trigger};
use crate::error::{Result, SqlError};
use crate::sql::Tokens;
use crate::sql::tree::{
    Arbiter, Assignment, Constants, Delete, Expr, ExprKind, Insert, Merge, MergeAction, OnConflict, Overriding,
    Returning, Span, TableName, Update,
};

impl Resolver<'_> {
    fn target(&mut self, tokens: Tokens, id: BlockId, table: &TableName, operation: u16) -> Result<SourceId> {
        self.graph.blocks[id].writes = true;
        let source = self.named_source(tokens, id, table, true)?;
        if let SourceKind::View(view, inner) = &self.graph.sources[source].kind
            && !is_replaced_on_view(view, operation)
            && !self.takes_view_targets
        {
            let tables = self.graph.sources_within(*inner).filter_map(|source| self.graph.sources[source].table());
            if tables.into_iter().any(|table| table.placement != Placement::Local) {
                let reason =
                    format!("cannot write through view \"{}\", which uses tables on several shards", view.name);
                return Err(SqlError::refusal(reason, "Write to its table instead."));
            }
            self.calls.effects.absorb(&self.names.catalog.effects_of_view_write(view));
        }
        Ok(source)
    }

    fn returning(&mut self, tokens: Tokens, id: BlockId, returning: Option<&Returning>) -> Result<()> {
        let Some(returning) = returning else { return Ok(()) };
        let changed = Vec::from_iter(self.changed_vars(id).map(|var| (var, self.graph.vars[var].outflow.len())));
        self.items(tokens, id, &returning.items)?;
        // What limits a column's old value does not limit a subquery that compares with the new one.
        for (var, known) in changed {
            for limited in self.graph.vars[var].outflow.split_off(known) {
                self.graph.vars[limited].inflow.retain(|&limiter| limiter != var);
            }
        }
        // RETURNING gives the rows as written, so conditions on the old rows say nothing about its outputs.
        self.graph.blocks[id].outputs.iter_mut().for_each(|output| output.var = None);
        Ok(())
    }

    /// The columns of the write's target that an update may give new values.
    fn changed_vars(&self, id: BlockId) -> impl Iterator<Item = VarId> {
        let block = &self.graph.blocks[id];
        let sources = block.sources.iter().map(|&source| &self.graph.sources[source]);
        let targets = sources.filter(|source| source.target && !block.assigned.is_empty());
        targets.filter_map(|source| Some((source.table()?, &source.vars))).flat_map(move |(table, vars)| {
            let has_trigger = table.triggers.iter().any(Trigger::is_before_row);
            let may_change = move |column: &TableColumn| match table.is_key(&column.name) {
                true => block.moves_rows,
                false => has_trigger || column.generated || block.assigned.contains(&column.name),
            };
            table.columns.iter().zip(vars).filter(move |(column, _)| may_change(column)).map(|(_, &var)| var)
        })
    }

    fn distributed(&self, source: SourceId) -> Option<(Arc<Table>, KeyFilter)> {
        let table = self.graph.sources[source].table()?;
        Some((table.clone(), KeyFilter::unlimited(table.distribution()?)))
    }

    fn stored(&self, tokens: Tokens, values: Option<Constants>) -> Vec<KeyList> {
        let terms = values.and_then(|values| Term::list(tokens, &values, self.view.is_some()));
        Vec::from_iter(terms.map(|terms| KeyList { terms: terms.into(), stored: true }))
    }

    pub(super) fn insert(&mut self, tokens: Tokens, id: BlockId, insert: &Insert) -> Result<()> {
        let rows = insert.source.as_ref().map(|query| self.query(tokens, query, Some(id))).transpose()?;
        let target = self.target(tokens, id, &insert.table, Trigger::INSERT)?;
        self.graph.sources[target].is_inserted = true;
        self.enter(self.namespace(target));
        if let Some(conflict) = &insert.on_conflict {
            let mut excluded = self.namespace(target);
            excluded.relations.iter_mut().for_each(|relation| relation.name = "excluded".into());
            let table = self.graph.sources[target].table().filter(|table| table.distribution().is_some());
            let arbiters = table.map_or(Vec::new(), |table| arbiters(self.names.catalog, table, tokens, conflict));
            self.graph.blocks[id].moves_rows |= !arbiters.is_empty();
            self.graph.blocks[id].arbiters = arbiters;
            // Unless the arbiter is a global index, it includes the distribution key. So `excluded` has the same key as
            // the existing row.
            self.with(id, &mut excluded, true, |this| {
                this.expressions(tokens, id, &conflict.filter)?;
                this.assignments(tokens, id, target, &conflict.assignments)
            })?;
        }
        self.returning(tokens, id, insert.returning.as_ref())?;

        let Some((table, mut key_filter)) = self.distributed(target) else { return Ok(()) };
        let values = insert.rows();
        let width = rows.map_or(0, |rows| self.graph.blocks[rows].outputs.len());
        let position = |index: usize| match insert.columns.is_empty() {
            true => Some(index).filter(|&index| index < width),
            false => insert.columns.iter().position(|name| *name == table.columns[index].name),
        };
        let is_default = |cell: Option<Span>| cell.is_some_and(|cell| tokens.is_default(cell));
        let defaulted = |index: usize| match position(index) {
            None => true,
            Some(_) if insert.overriding == Some(Overriding::User) && table.columns[index].identity.is_some() => true,
            Some(position) => values.into_iter().flatten().any(|&row| is_default(tokens.parts(row).nth(position))),
        };
        let computed = (0..table.columns.len())
            .any(|index| needs_home_default(self.names.catalog, &table.columns[index]) && defaulted(index));
        // A child row's parent may move to another shard between being found and being locked.
        self.graph.blocks[id].moves_rows |= key_filter.distribution.parent().is_some();
        let rows = rows.map(|rows| &self.graph.blocks[rows]);
        let is_asked = !self.graph.blocks[id].arbiters.is_empty() || table.key_columns().any(|column| column.generated);
        if !computed && !is_asked && !insert.assigns_parts && rows.is_none_or(|rows| !rows.has_unknown_columns) {
            for (lists, key) in key_filter.columns.iter_mut().zip(&key_filter.distribution.key) {
                *lists = match (position(key.index), &values) {
                    (None, _) if table.columns[key.index].default.is_none() => {
                        vec![KeyList { terms: [Term::null()].into(), stored: true }]
                    }
                    (None, _) => Vec::new(),
                    (Some(position), Some(values)) => {
                        let rows = values
                            .first()
                            .zip(values.last())
                            .map(|(first, last)| Span::new(first.start - 1, last.end + 1));
                        self.stored(tokens, rows.map(|rows| Constants::new(rows, Some(position))))
                    }
                    (Some(position), None) => {
                        let var = rows
                            .and_then(|rows| rows.outputs.get(position)?.var)
                            .filter(|&var| self.graph.is_stored_as_is(var, key));
                        var.map_or_else(Vec::new, |var| self.graph.key_lists(var))
                    }
                };
            }
        }
        self.graph.stored_keys.push(key_filter);
        Ok(())
    }

    fn assignments(&mut self, tokens: Tokens, id: BlockId, target: SourceId, all: &[Assignment]) -> Result<()> {
        for Assignment { columns, subscripts, value } in all {
            self.expressions(tokens, id, subscripts.iter().chain([value]))?;
            self.graph.blocks[id].assigned.extend_from_slice(columns);
            let copied = self.graph.sources[target].table().filter(|table| table.placement == Placement::Reference);
            if let Some(column) =
                columns.iter().filter_map(|name| copied?.column(name)).find(|column| column.identity == Some('a'))
            {
                let reason =
                    format!("cannot give identity column \"{}\" of a reference table a new value", column.name);
                return Err(SqlError::refusal(reason, "Delete the row and insert it again."));
            }
            let Some((table, _)) = self.distributed(target) else { continue };
            let values = value.as_row().unwrap_or(std::slice::from_ref(value));
            for (name, value) in columns.iter().zip(values).filter(|(_, it)| matches!(it.kind, ExprKind::Default)) {
                if let Some(column) = table.column(name).filter(|it| needs_home_default(self.names.catalog, it)) {
                    self.home_default(id, column)?;
                    self.calls.implicit_home.insert(value.span.start);
                }
            }
        }
        let Some((table, mut key_filter)) = self.distributed(target) else { return Ok(()) };
        let mut changed = false;
        for ((lists, key), var) in
            key_filter.columns.iter_mut().zip(table.key_columns()).zip(self.graph.key_vars(target))
        {
            let assigned = all.iter().find(|assignment| assignment.columns.contains(&key.name));
            let kept = |value: &Expr| value.as_column().and_then(|column| self.var(column)) == Some(var);
            *lists = match assigned.filter(|assignment| !kept(&assignment.value)) {
                _ if key.generated
                    && key_sources(&table)
                        .iter()
                        .any(|source| self.graph.blocks[id].assigned.contains(&source.name)) =>
                {
                    changed = true;
                    Vec::new()
                }
                None => self.graph.key_lists(var),
                Some(assignment) => {
                    changed = true;
                    self.stored(
                        tokens,
                        (assignment.columns.len() == 1).then(|| Constants::new(assignment.value.span, None)),
                    )
                }
            };
        }
        self.graph.blocks[id].moves_rows |= changed;
        self.graph.stored_keys.extend(changed.then_some(key_filter));
        Ok(())
    }

    /// Binds `SET column = DEFAULT` like a call of the default.
    fn home_default(&mut self, id: BlockId, column: &TableColumn) -> Result<()> {
        let catalog = self.names.catalog;
        let effects = catalog.effects_of_text(column.default.as_deref().unwrap_or_default());
        let is_distributed = |oid| catalog.table(oid).is_some_and(|table| table.distribution().is_some());
        if effects.dynamic || effects.tables().any(is_distributed) {
            let reason = format!("cannot set \"{}\" to its default, which may use a distributed table", column.name);
            return Err(SqlError::refusal(reason, "Select the value first, and assign that."));
        }
        self.calls.effects.absorb(&CodeEffects { home: true, ..effects });
        self.graph.blocks[id].home = true;
        Ok(())
    }

    pub(super) fn update(&mut self, tokens: Tokens, id: BlockId, update: &Update) -> Result<()> {
        let target = self.target(tokens, id, &update.table, Trigger::UPDATE)?;
        self.relations(tokens, id, &update.from)?;
        self.enter(self.namespace(target));
        let limited = self.visible_sources();
        bind_condition(self, tokens, id, update.filter.as_ref(), &limited)?;
        self.assignments(tokens, id, target, &update.assignments)?;
        self.returning(tokens, id, update.returning.as_ref())
    }

    pub(super) fn delete(&mut self, tokens: Tokens, id: BlockId, delete: &Delete) -> Result<()> {
        let target = self.target(tokens, id, &delete.table, Trigger::DELETE)?;
        self.graph.blocks[id].deletes = true;
        self.relations(tokens, id, &delete.using)?;
        self.enter(self.namespace(target));
        let limited = self.visible_sources();
        bind_condition(self, tokens, id, delete.filter.as_ref(), &limited)?;
        self.returning(tokens, id, delete.returning.as_ref())
    }

    pub(super) fn merge_statement(&mut self, tokens: Tokens, id: BlockId, merge: &Merge) -> Result<()> {
        let target = self.target(tokens, id, &merge.table, 0)?;
        self.relations(tokens, id, std::slice::from_ref(&merge.source))?;
        let (mut limited, mut source_names) =
            (self.visible_sources(), self.frames.last().map(|frame| frame.names.clone()).unwrap_or_default());
        if merge.clauses.iter().any(|clause| matches!(clause.action, MergeAction::Insert { .. })) {
            limited.clear();
        }
        limited.extend(merge.clauses.iter().all(|clause| !clause.by_source).then_some(target));
        self.enter(self.namespace(target));
        bind_condition(self, tokens, id, Some(&merge.on), &limited)?;
        for clause in &merge.clauses {
            self.expressions(tokens, id, &clause.condition)?;
            match &clause.action {
                MergeAction::Update(assignments) => self.assignments(tokens, id, target, assignments)?,
                MergeAction::Insert { values, .. } => {
                    self.with(id, &mut source_names, true, |this| {
                        values.iter().try_for_each(|value| this.expressions(tokens, id, [value]).map(drop))
                    })?;
                    self.graph.stored_keys.extend(self.distributed(target).map(|(_, key_filter)| key_filter));
                }
                MergeAction::Delete => self.graph.blocks[id].deletes = true,
                MergeAction::Nothing => {}
            }
        }
        self.returning(tokens, id, merge.returning.as_ref())
    }
}

/// The global indexes that `ON CONFLICT` may mean. Too many do no harm, since Postgres infers the real arbiter on the
/// row's shard.
fn arbiters(catalog: &Catalog, table: &Table, tokens: Tokens, conflict: &OnConflict) -> Vec<Arc<GlobalIndex>> {
    let is_meant = |index: &GlobalIndex| match &conflict.arbiter {
        Arbiter::Any => true,
        Arbiter::Constraint(name) => *name == index.local_index.name || table.parent.is_some(),
        Arbiter::Keys(_) if !index.unique => false,
        Arbiter::Keys(span) => {
            let keys = Vec::from_iter(index.local_index.keys.iter().map(|key| key.sql.as_str())).join(", ");
            let given = columns_in(table, tokens.source(*span));
            tokens.split(*span).len() >= index.local_index.keys.len()
                && given.iter().all(|column| columns_in(table, &keys).contains(column))
        }
    };
    catalog
        .indexes_of(table)
        .iter()
        .filter(|index| index.is_constraint() && index.ready && is_meant(index))
        .cloned()
        .collect()
}
