//! Binds a `FROM` clause: adds a [`Source`] for each relation, and expands views.

use std::sync::Arc;

use super::conditions::{bind_condition, equate};
use super::graph::{BlockId, Mention, Source, SourceId, SourceKind, Var};
use super::names::Names;
use super::resolver::{Namespace, Resolver, ScopeColumn, ScopeFrame, ScopeRelation};
use super::settings::limit_by_policies;
use super::views::lends_rights;
use crate::catalog::{RelationKind, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::Family;
use crate::sql::tree::{Alias, FromItem, JoinCondition, JoinKind, Relation, TableName};
use crate::sql::{Tokens, check_bounds, lex, parse, quote_name};

/// A name lookup is linear in the number of relations, and Postgres cannot plan this many either.
const MOST_SOURCES: usize = 20_000;
const MOST_VARS: usize = 1_000_000;

impl Resolver<'_> {
    /// Adds the `FROM` items to the innermost scope, and makes that scope visible.
    pub(super) fn relations(&mut self, tokens: Tokens, block: BlockId, items: &[FromItem]) -> Result<()> {
        for item in items {
            let names = self.joined(tokens, block, item)?;
            self.frames.last_mut().into_iter().zip([names]).for_each(|(frame, names)| frame.names.extend(names));
        }
        self.frames.last_mut().into_iter().for_each(|frame| frame.visible = true);
        Ok(())
    }

    /// Runs `work` with `names` in scope.
    pub(super) fn with<T>(
        &mut self,
        block: BlockId,
        names: &mut Namespace,
        visible: bool,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.frames.push(ScopeFrame { block, names: std::mem::take(names), visible });
        let done = work(self);
        *names = self.frames.pop().map(|frame| frame.names).unwrap_or_default();
        done
    }

    fn laterally<T>(&mut self, block: BlockId, work: impl FnOnce(&mut Self) -> T) -> T {
        let show = |this: &mut Self, visible| {
            this.frames
                .iter_mut()
                .rev()
                .take_while(|frame| frame.block == block)
                .for_each(|frame| frame.visible = visible);
        };
        show(self, true);
        let done = work(self);
        show(self, false);
        done
    }

    pub(super) fn joined(&mut self, tokens: Tokens, block: BlockId, item: &FromItem) -> Result<Namespace> {
        let mut names = self.one_relation(tokens, block, &item.first)?;
        for join in &item.joins {
            let right = self.with(block, &mut names, false, |this| this.one_relation(tokens, block, &join.relation))?;
            let (limited, padded) = match join.kind {
                JoinKind::Inner => ([&names.sources[..], &right.sources].concat(), Vec::new()),
                JoinKind::Left => (right.sources.clone(), right.sources.clone()),
                JoinKind::Right => (names.sources.clone(), names.sources.clone()),
                JoinKind::Full => (Vec::new(), [&names.sources[..], &right.sources].concat()),
            };
            match &join.condition {
                JoinCondition::Cross => names.extend(right),
                JoinCondition::On(condition) => {
                    names.extend(right);
                    self.with(block, &mut names, true, |this| {
                        bind_condition(this, tokens, block, Some(condition), &limited)
                    })?;
                }
                JoinCondition::Using(columns, alias) => {
                    self.merge(&mut names, right, columns, join.kind, &limited);
                    let merged = &names.columns[..columns.len()];
                    names.relations.extend(alias.as_ref().map(|alias| using_alias(alias, merged)));
                }
                JoinCondition::Natural => {
                    self.use_all(&names.columns);
                    self.use_all(&right.columns);
                    let shared = names.columns.iter().filter(|a| right.columns.iter().any(|b| a.name == b.name));
                    let shared: Vec<String> = shared.map(|column| column.name.clone()).collect();
                    self.merge(&mut names, right, &shared, join.kind, &limited);
                }
            }
            for source in padded {
                self.graph.sources[source].nullable = true;
                self.graph.sources[source].vars.iter().for_each(|&var| self.graph.vars[var].nullable = true);
            }
        }
        Ok(names)
    }

    fn merge(
        &mut self,
        left: &mut Namespace,
        mut right: Namespace,
        shared: &[String],
        kind: JoinKind,
        limited: &[SourceId],
    ) {
        let mut merged = Vec::new();
        for name in shared {
            let take = |names: &mut Namespace| {
                let index = names.columns.iter().position(|column| column.name == *name)?;
                names.columns.remove(index).var
            };
            let (a, b) = (take(left), take(&mut right));
            [a, b].into_iter().flatten().for_each(|var| self.graph.vars[var].used = true);
            a.zip(b).into_iter().for_each(|(a, b)| equate(&mut self.graph, a, b, limited));
            let alike = a.zip(b).is_some_and(|(a, b)| {
                self.graph.vars[a].family.is_some() && self.graph.vars[a].family == self.graph.vars[b].family
            });
            let var = match kind {
                JoinKind::Inner | JoinKind::Left => a,
                JoinKind::Right => b,
                JoinKind::Full => None,
            };
            merged.push(ScopeColumn { name: name.clone(), var: var.filter(|_| alike), sql: quote_name(name) });
        }
        left.extend(right);
        left.columns.splice(0..0, merged);
    }

    fn one_relation(&mut self, tokens: Tokens, block: BlockId, relation: &Relation) -> Result<Namespace> {
        let source = match relation {
            Relation::Table(table) => self.named_source(tokens, block, table, false)?,
            Relation::Subquery { query, lateral, alias, .. } => {
                let resolve = |this: &mut Self| this.query(tokens, query, Some(block));
                let inner = if *lateral { self.laterally(block, resolve) } else { resolve(self) }?;
                let source =
                    self.add_source(block, SourceKind::Subquery, alias.as_ref().map_or("", |alias| &alias.name))?;
                self.add_outputs(inner, source, &[alias_columns(alias.as_ref())], true);
                source
            }
            Relation::Function { call, name, alias, .. } => {
                self.laterally(block, |this| this.expressions(tokens, block, [call]))?;
                let stable = call.calls().all(|call| !self.names.catalog.effects_of_call(&call.name).volatile);
                let name = alias.as_ref().map_or(name, |alias| &alias.name);
                let source = self.add_source(block, SourceKind::Function { stable }, name)?;
                alias_columns(alias.as_ref()).iter().for_each(|name| self.add_var(source, name, None));
                self.graph.sources[source].has_unknown_columns = true;
                source
            }
            Relation::Nested { item, alias, .. } => {
                let mut names = self.joined(tokens, block, item)?;
                if let Some(alias) = alias {
                    self.use_all(&names.columns);
                    names.columns.iter_mut().zip(&alias.columns).for_each(|(column, name)| column.name = name.clone());
                    if names.has_unknown_columns && !alias.columns.is_empty() {
                        names.columns.iter_mut().for_each(|column| column.var = None);
                    }
                    names.columns.iter_mut().for_each(|column| column.sql = column_sql(&alias.name, &column.name));
                    let columns = names.columns.clone();
                    names.relations = vec![ScopeRelation {
                        name: alias.name.clone(),
                        source: None,
                        columns,
                        has_unknown_columns: names.has_unknown_columns,
                    }];
                }
                return Ok(names);
            }
        };
        self.graph.sources[source].span = relation.span();
        Ok(self.namespace(source))
    }

    pub(super) fn namespace(&self, id: SourceId) -> Namespace {
        let source = &self.graph.sources[id];
        let column = |&var: &usize| {
            let name = self.graph.vars[var].name.clone();
            ScopeColumn { sql: column_sql(&source.name, &name), name, var: Some(var) }
        };
        let columns: Vec<ScopeColumn> = source.vars.iter().map(column).collect();
        let relation = ScopeRelation {
            name: source.name.clone(),
            source: Some(id),
            columns: columns.clone(),
            has_unknown_columns: source.has_unknown_columns,
        };
        Namespace {
            relations: vec![relation],
            columns,
            has_unknown_columns: source.has_unknown_columns,
            sources: vec![id],
        }
    }

    pub(super) fn named_source(
        &mut self,
        tokens: Tokens,
        block: BlockId,
        table: &TableName,
        target: bool,
    ) -> Result<SourceId> {
        let name = table.alias.as_ref().map_or(&table.name.name, |alias| &alias.name);
        let renamed = alias_columns(table.alias.as_ref());
        let cte = self.ctes.iter().rfind(|cte| !target && table.name.schema.is_none() && cte.name == table.name.name);
        let source = if let Some((inner, columns, opaque)) = cte.map(|cte| (cte.block, cte.columns.clone(), cte.opaque))
        {
            let source = self.add_source(block, SourceKind::Cte(inner), name)?;
            self.graph.blocks[inner].recursive |= opaque;
            self.graph.sources[source].has_unknown_columns = opaque;
            self.add_outputs(inner, source, &[renamed, &columns], false);
            source
        } else {
            match self.names.table(&table.name) {
                Some(found) if found.kind == RelationKind::View => self.view_source(block, found, name, renamed)?,
                Some(found) => self.table_source(block, found, name, renamed)?,
                None => {
                    let source = self.add_source(block, SourceKind::Unknown(table.name.clone()), name)?;
                    self.graph.sources[source].has_unknown_columns = true;
                    source
                }
            }
        };
        self.expressions(tokens, block, table.sample.as_ref().map(|sample| &sample.arguments))?;
        self.graph.blocks[block].volatile |= table.sample.is_some();
        if let Some(sample) = table.sample.as_ref().filter(|_| self.graph.sources[source].is_distributed()) {
            // Other methods sample a number of rows or a length of time, which each shard would apply separately.
            let method = &sample.method;
            if !["system", "bernoulli"].contains(&method.as_str()) {
                let reason = format!("TABLESAMPLE {method} would sample each shard by itself");
                return Err(SqlError::refusal(reason, "Use SYSTEM or BERNOULLI, with a LIMIT."));
            }
        }
        if !target {
            limit_by_policies(self, source, 'r');
        }
        let added = &mut self.graph.sources[source];
        added.target = target;
        let is_altered = table.sample.is_some() || !renamed.is_empty();
        added.mention = self.view.is_none().then_some(Mention {
            span: table.span,
            whole_query: false,
            only: table.only,
            is_altered,
        });
        Ok(source)
    }

    pub(super) fn table_source(
        &mut self,
        block: BlockId,
        table: &Arc<Table>,
        name: &str,
        renamed: &[String],
    ) -> Result<SourceId> {
        let source = self.add_source(block, SourceKind::Table(table.clone()), name)?;
        for (index, column) in table.columns.iter().enumerate() {
            self.add_var(
                source,
                renamed.get(index).unwrap_or(&column.name),
                column.hash_key_type().filter(|it| !it.is_hashed() || table.is_key(&column.name)).map(|it| it.family()),
            );
        }
        Ok(source)
    }

    fn view_source(&mut self, block: BlockId, view: &Arc<Table>, name: &str, renamed: &[String]) -> Result<SourceId> {
        let unreadable = |reason: &str| {
            SqlError::refusal(
                format!("cannot read the definition of view \"{}\": {reason}", view.name),
                "Query its tables instead.",
            )
        };
        let mut outer = Some(block)
            .into_iter()
            .chain(std::iter::successors(self.graph.blocks[block].parent, |&id| self.graph.blocks[id].parent));
        if outer.nth(self.names.bounds.depth).is_some() {
            return Err(unreadable("views are nested deeper than limits.nesting_depth"));
        }
        let (text, mut list) = (view.definition.as_deref().unwrap_or_default(), Vec::new());
        lex(text, &mut list);
        let tokens = Tokens { text, list: &list };
        check_bounds(tokens, self.names.bounds)?;
        let query = parse(tokens).map_err(|reason| unreadable(&reason.0))?;
        let source = self.add_source(block, SourceKind::View(view.clone(), self.graph.blocks.len()), name)?;
        let names = Names { search_path: &[], temporary: &[], ..self.names };
        let saved = (std::mem::take(&mut self.frames), std::mem::take(&mut self.ctes), self.view, self.names);
        (self.view, self.names) = (self.view.or(Some(source)), names);
        let had_lent_rights = self.has_lent_rights;
        self.has_lent_rights |= lends_rights(view, names.role);
        let inner = self.whole_query(tokens, &query, Some(block));
        self.has_lent_rights = had_lent_rights;
        (self.frames, self.ctes, self.view, self.names) = saved;
        let columns: Vec<String> = view.columns.iter().map(|column| column.name.clone()).collect();
        let inner = inner?;
        if lends_rights(view, self.names.role) {
            // The view's `ORDER BY` is ignored, because sorting across shards would need the owner's privileges.
            self.graph.blocks[inner..].iter_mut().for_each(|block| block.ordered = false);
        }
        self.add_outputs(inner, source, &[renamed, &columns], true);
        Ok(source)
    }

    /// Gives `source` the outputs of block `inner` as its columns. Each is named by the first list in `names` that is
    /// long enough. `sole` means that nothing else reads `inner`.
    fn add_outputs(&mut self, inner: BlockId, source: SourceId, names: &[&[String]], sole: bool) {
        let block = &mut self.graph.blocks[inner];
        block.consumers.push(source);
        let (outputs, has_unknown_columns) = (block.outputs.clone(), block.has_unknown_columns);
        let renamed = names.iter().map(|names| names.len()).max().unwrap_or(0);
        let unsure = has_unknown_columns && renamed > 0;
        for index in 0..if unsure { renamed } else { outputs.len().max(renamed) } {
            let output = outputs.get(index).filter(|_| !unsure);
            let name =
                names.iter().find_map(|names| names.get(index)).or(output.and_then(|output| output.name.as_ref()));
            self.graph.sources[source].has_unknown_columns |= name.is_none();
            self.add_var(source, name.map_or("", String::as_str), output.and_then(|output| output.family));
            let var = self.graph.vars.len() - 1;
            self.graph.vars[var].nullable =
                output.and_then(|output| output.var).is_none_or(|inner| self.graph.vars[inner].nullable);
            output.and_then(|output| output.var).into_iter().for_each(|inner| self.graph.add_edge(inner, var));
        }
        self.graph.sources[source].has_unknown_columns |= has_unknown_columns;
        if sole {
            self.limit_through(inner, source);
        }
    }

    /// Adds edges from the columns of `source` into block `inner`, so that outer conditions limit the subquery.
    pub(super) fn limit_through(&mut self, inner: BlockId, source: SourceId) {
        let outputs = self.graph.blocks[inner].outputs.clone();
        for (var, output) in self.graph.sources[source].vars.clone().into_iter().zip(outputs) {
            output.limits.into_iter().for_each(|inner| self.graph.add_edge(var, inner));
        }
    }

    pub(super) fn add_source(&mut self, block: BlockId, kind: SourceKind, name: &str) -> Result<SourceId> {
        let id = self.graph.sources.len();
        if id >= MOST_SOURCES || self.graph.vars.len() >= MOST_VARS {
            let message =
                format!("the statement uses more than {MOST_SOURCES} relations, or {MOST_VARS} of their columns");
            return Err(SqlError::new(SqlState::STATEMENT_TOO_COMPLEX, message).hint("Split the statement."));
        }
        self.graph.blocks[block].sources.push(id);
        self.graph.sources.push(Source {
            block,
            kind,
            name: name.into(),
            vars: Vec::new(),
            has_unknown_columns: false,
            nullable: false,
            whole_row: false,
            system_columns: Default::default(),
            lock: None,
            target: false,
            is_inserted: false,
            filters: Vec::new(),
            mention: None,
            span: None,
            parents: Vec::new(),
            lookup: None,
        });
        Ok(id)
    }

    pub(super) fn add_var(&mut self, source: SourceId, name: &str, family: Option<Family>) {
        self.graph.sources[source].vars.push(self.graph.vars.len());
        let (inflow, outflow, key_lists, limits) = Default::default();
        self.graph.vars.push(Var {
            source,
            name: name.into(),
            family,
            nullable: false,
            used: false,
            inflow,
            outflow,
            key_lists,
            limits,
        });
    }
}

/// The relation that `USING (columns) AS alias` makes of the merged columns.
fn using_alias(alias: &str, merged: &[ScopeColumn]) -> ScopeRelation {
    let column = |column: &ScopeColumn| ScopeColumn { sql: column_sql(alias, &column.name), ..column.clone() };
    let columns = merged.iter().map(column).collect();
    ScopeRelation { name: alias.into(), source: None, columns, has_unknown_columns: false }
}

fn alias_columns(alias: Option<&Alias>) -> &[String] {
    alias.map_or(&[], |alias| &alias.columns)
}

fn column_sql(relation: &str, column: &str) -> String {
    if relation.is_empty() { quote_name(column) } else { format!("{}.{}", quote_name(relation), quote_name(column)) }
}
