//! Binds one query as a [`Block`].

use super::conditions::bind_condition;
use super::graph::{Block, BlockId, OutputColumn, Reference, VarId};
use super::implicit::bind_implicit_calls;
use super::locks::apply_locking;
use super::resolver::{CteBinding, Namespace, Resolver, ScopeColumn, ScopeFrame};
use super::settings::{add_default_keys, limit_by_policies, target_of};
use crate::error::{Result, SqlError, SqlState};
use crate::sql::tree::{Body, Distinct, Expr, Item, Query, Select, Span, With};
use crate::sql::{Tokens, output_name};

/// Stack for one level of nesting. `limits.nesting_depth` can allow more levels than a thread's stack holds.
const STACK_MARGIN: usize = 256 << 10;
/// As in Postgres.
const MOST_OUTPUTS: usize = 1664;
/// The most CTEs in one `WITH RECURSIVE`. Each sees all the others, so the work is quadratic.
const MOST_RECURSIVE: usize = 1000;

impl Resolver<'_> {
    /// Binds a query that is all of `tokens`: the statement, or a view's definition.
    pub(super) fn whole_query(&mut self, tokens: Tokens, query: &Query, parent: Option<BlockId>) -> Result<BlockId> {
        let id = self.query(tokens, query, parent)?;
        bind_implicit_calls(self, tokens, id);
        Ok(id)
    }

    pub(super) fn query(&mut self, tokens: Tokens, query: &Query, parent: Option<BlockId>) -> Result<BlockId> {
        let id = self.graph.blocks.len();
        self.graph.blocks.push(Block {
            span: query.span,
            parent,
            end: id + 1,
            view: self.view,
            consumers: Vec::new(),
            recursive: false,
            wrapped: None,
            sources: Vec::new(),
            outputs: Vec::new(),
            has_unknown_columns: false,
            partitions: Vec::new(),
            limited: query.limit.is_some() || query.offset.is_some(),
            ordered: !query.order_by.is_empty(),
            aggregates: false,
            volatile: false,
            home: false,
            locks: query.locking.is_some(),
            writes: false,
            deletes: false,
            moves_rows: false,
            assigned: Vec::new(),
            arbiters: Vec::new(),
            grouped: Vec::new(),
            outermost: id,
        });
        let (outer_ctes, outer_frames) = (self.ctes.len(), self.frames.len());
        stacker::maybe_grow(STACK_MARGIN, 8 * STACK_MARGIN, || {
            query.with.iter().try_for_each(|with| self.with_clause(tokens, id, with))?;
            self.frames.push(ScopeFrame { block: id, names: Namespace::default(), visible: false });
            self.body(tokens, id, query)
        })?;
        self.frames.truncate(outer_frames);
        for cte in self.ctes.split_off(outer_ctes) {
            let block = &self.graph.blocks[cte.block];
            if let (&[source], false) = (&block.consumers[..], block.recursive || block.writes || block.volatile) {
                self.limit_through(cte.block, source);
            }
        }
        self.finish_block(id, matches!(&query.body, Body::Select(select) if select.group_by.is_some()));
        for (mode, names) in query.locking.iter().flat_map(|locking| &locking.clauses) {
            apply_locking(&mut self.graph, id, *mode, names);
        }
        Ok(id)
    }

    fn with_clause(&mut self, tokens: Tokens, block: BlockId, with: &With) -> Result<()> {
        if with.recursive && with.ctes.len() > MOST_RECURSIVE {
            let message = format!("WITH RECURSIVE can have {MOST_RECURSIVE} queries at the most");
            return Err(SqlError::new(SqlState::STATEMENT_TOO_COMPLEX, message).hint("Split the statement."));
        }
        for (index, cte) in with.ctes.iter().enumerate() {
            let entry =
                |block, opaque| CteBinding { name: cte.name.clone(), block, columns: cte.columns.clone(), opaque };
            let known = self.ctes.len();
            if with.recursive {
                // Under RECURSIVE, a CTE sees itself and later CTEs. Those are not bound yet, so their names point at
                // this one.
                let next = self.graph.blocks.len();
                let later = with.ctes[index..].iter();
                self.ctes.extend(later.map(|later| CteBinding {
                    name: later.name.clone(),
                    columns: Vec::new(),
                    ..entry(next, true)
                }));
            }
            let inner = self.query(tokens, &cte.query, Some(block))?;
            self.ctes.truncate(known);
            self.graph.blocks[inner].has_unknown_columns |= !cte.added_columns.is_empty();
            self.ctes.push(entry(inner, false));
        }
        // A forward reference was not counted as a use of the later CTE, so all of the CTEs count as recursive.
        let first = self.ctes.len() - with.ctes.len();
        if self.ctes[first..].iter().rev().skip(1).any(|cte| self.graph.blocks[cte.block].recursive) {
            self.ctes[first..].iter().for_each(|cte| self.graph.blocks[cte.block].recursive = true);
        }
        Ok(())
    }

    fn body(&mut self, tokens: Tokens, id: BlockId, query: &Query) -> Result<()> {
        match &query.body {
            Body::Select(select) => self.select(tokens, id, select)?,
            Body::Table(table) => {
                let source = self.named_source(tokens, id, table, false)?;
                self.graph.sources[source].mention.iter_mut().for_each(|mention| {
                    (mention.span, mention.whole_query) = (query.body_span, true);
                });
                self.enter(self.namespace(source));
                self.items(tokens, id, &[Item::Star { qualifier: Vec::new(), span: table.span }])?;
            }
            Body::Values(values) => {
                self.expressions(tokens, id, [&values.cells])?;
                let width = values.rows.first().map_or(0, |&row| tokens.split(row).len());
                self.graph.blocks[id].outputs = (0..width)
                    .map(|index| OutputColumn::computed(Some(format!("column{}", index + 1)), index))
                    .collect();
            }
            Body::SetOperation(branches) => self.set_operation(tokens, id, branches)?,
            Body::Insert(insert) => {
                self.insert(tokens, id, insert)?;
                add_default_keys(self, id, insert);
            }
            Body::Update(update) => {
                self.update(tokens, id, update)?;
                target_of(self, id).into_iter().for_each(|target| limit_by_policies(self, target, 'w'));
            }
            Body::Delete(delete) => {
                self.delete(tokens, id, delete)?;
                target_of(self, id).into_iter().for_each(|target| limit_by_policies(self, target, 'd'));
            }
            Body::Merge(merge) => self.merge_statement(tokens, id, merge)?,
        }
        for item in &query.order_by {
            self.output_or_input(tokens, id, &item.expr, true)?;
        }
        query.counts().try_for_each(|count| self.expressions(tokens, id, [count]).map(drop))
    }

    pub(super) fn enter(&mut self, names: Namespace) {
        if let Some(frame) = self.frames.last_mut() {
            frame.names.extend(names);
            frame.visible = true;
        }
    }

    pub(super) fn visible_sources(&self) -> Vec<usize> {
        self.frames.last().map(|frame| frame.names.sources.clone()).unwrap_or_default()
    }

    fn select(&mut self, tokens: Tokens, id: BlockId, select: &Select) -> Result<()> {
        self.relations(tokens, id, &select.from)?;
        let limited = self.visible_sources();
        bind_condition(self, tokens, id, select.filter.as_ref(), &limited)?;
        self.items(tokens, id, &select.items)?;
        select
            .having
            .iter()
            .chain(&select.windows)
            .try_for_each(|expr| self.expressions(tokens, id, [expr]).map(drop))?;
        self.graph.blocks[id].aggregates |= select.having.is_some() || select.group_by.is_some();
        let mut partition_by = |all: &[Expr], output_first| {
            let vars = all.iter().map(|expr| self.output_or_input(tokens, id, expr, output_first));
            Ok::<Vec<VarId>, SqlError>(vars.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        };
        let groups = select
            .group_by
            .as_ref()
            .map(|group| Ok::<_, SqlError>((partition_by(&group.items, false)?, group.has_sets)))
            .transpose()?;
        let distinct = match &select.distinct {
            Distinct::No => None,
            Distinct::On(all) => Some(partition_by(all, true)?),
            Distinct::Rows => Some(self.graph.blocks[id].outputs.iter().filter_map(|output| output.var).collect()),
        };
        let block = &mut self.graph.blocks[id];
        block.partitions.extend(distinct);
        if let Some((vars, has_sets)) = groups {
            block.grouped = if has_sets { Vec::new() } else { vars };
            block.partitions.push(block.grouped.clone());
            // A grouping set pads its columns with NULL, as an outer join does.
            block.outputs.iter_mut().filter(|_| has_sets).for_each(|output| output.var = None);
        }
        Ok(())
    }

    /// Binds an element of `ORDER BY`, `GROUP BY` or `DISTINCT ON`, which may be an output's name or position.
    fn output_or_input(
        &mut self,
        tokens: Tokens,
        id: BlockId,
        expr: &Expr,
        output_first: bool,
    ) -> Result<Option<VarId>> {
        let block = &self.graph.blocks[id];
        if let Some(token) = tokens.integer(expr.span) {
            self.fixed.extend(self.view.is_none().then_some(token));
            let position = tokens.token(token).parse::<usize>().ok().filter(|_| !block.has_unknown_columns);
            return Ok(position.and_then(|position| block.outputs.get(position.checked_sub(1)?)?.var));
        }
        let column = expr.as_column();
        if let Some(column) = column.filter(|column| column.parts.len() == 1 && !column.star) {
            let output = block.outputs.iter().find(|output| output.name.as_ref() == column.parts.first());
            let names = self.frames.last().map(|frame| &frame.names);
            let is_input = names.is_some_and(|names| names.columns.iter().any(|input| input.name == column.parts[0]));
            if let Some(output) = output.filter(|_| output_first || !is_input) {
                return Ok(output.var.filter(|_| output_first || names.is_none_or(|names| !names.has_unknown_columns)));
            }
        }
        let unnamed =
            output_first && (block.has_unknown_columns || block.outputs.iter().any(|output| output.name.is_none()));
        self.expressions(tokens, id, [expr])?;
        Ok(column.filter(|column| !unnamed || column.parts.len() > 1).and_then(|column| self.var(column)))
    }

    pub(super) fn items(&mut self, tokens: Tokens, id: BlockId, items: &[Item]) -> Result<()> {
        for (index, item) in items.iter().enumerate() {
            let outputs = match item {
                Item::Star { qualifier, span } => self
                    .star(id, qualifier, *span)
                    .iter()
                    .map(|column| OutputColumn {
                        sql: Some(column.sql.clone()),
                        ..self.passed_on(id, Some(column.name.clone()), column.var, index)
                    })
                    .collect(),
                Item::Expr { expr, alias, expands, .. } => {
                    self.expressions(tokens, id, [expr])?;
                    self.graph.blocks[id].has_unknown_columns |= expands;
                    let var = expr.as_column().and_then(|column| self.var(column));
                    let name = alias.clone().or_else(|| output_name(tokens, expr.span));
                    Vec::from_iter((!expands).then(|| self.passed_on(id, name, var, index)))
                }
            };
            self.graph.blocks[id].outputs.extend(outputs);
            if self.graph.blocks[id].outputs.len() > MOST_OUTPUTS {
                let message = format!("target lists can have at most {MOST_OUTPUTS} entries");
                return Err(SqlError::new(SqlState::TOO_MANY_COLUMNS, message).hint("Select fewer columns."));
            }
        }
        Ok(())
    }

    fn star(&mut self, id: BlockId, qualifier: &[String], span: Span) -> Vec<ScopeColumn> {
        let found = match self.frames.last().filter(|_| qualifier.is_empty()) {
            Some(frame) => Some((frame.block, frame.names.columns.clone(), frame.names.has_unknown_columns)),
            None => self
                .relation(qualifier)
                .map(|(frame, relation)| (frame.block, relation.columns.clone(), relation.has_unknown_columns)),
        };
        let (owner, columns, has_unknown_columns) = found.unwrap_or((id, Vec::new(), true));
        if qualifier.len() > 1 && self.view.is_none() {
            let source = self.relation(qualifier).and_then(|(_, relation)| relation.source);
            self.graph.references.push(Reference {
                span,
                block: id,
                source,
                var: None,
                star: true,
                qualified: true,
                system_column: None,
                is_cast_to_regclass: false,
            });
        }
        self.depend(id, owner);
        self.use_all(&columns);
        self.graph.blocks[id].has_unknown_columns |= has_unknown_columns;
        columns
    }

    fn passed_on(&self, block: BlockId, name: Option<String>, var: Option<VarId>, item: usize) -> OutputColumn {
        let var = var.filter(|&var| self.graph.sources[self.graph.vars[var].source].block == block);
        OutputColumn {
            var,
            family: var.and_then(|var| self.graph.vars[var].family),
            ..OutputColumn::computed(name, item)
        }
    }

    fn set_operation(&mut self, tokens: Tokens, id: BlockId, branches: &[Query]) -> Result<()> {
        let mut outputs: Option<Vec<OutputColumn>> = None;
        for branch in branches {
            let inner = self.query(tokens, branch, Some(id))?;
            self.graph.blocks[id].wrapped = (branches.len() == 1).then_some(inner);
            let (theirs, has_unknown_columns) =
                (&self.graph.blocks[inner].outputs, self.graph.blocks[inner].has_unknown_columns);
            match &mut outputs {
                None => {
                    outputs = Some(theirs.iter().map(|output| OutputColumn { var: None, ..output.clone() }).collect())
                }
                Some(outputs) => {
                    for (index, output) in outputs.iter_mut().enumerate() {
                        let other =
                            theirs.get(index).filter(|other| !has_unknown_columns && other.family == output.family);
                        output.family = other.and(output.family);
                        output.limits.extend(other.iter().flat_map(|other| &other.limits));
                    }
                }
            }
            self.graph.blocks[id].has_unknown_columns |= has_unknown_columns;
        }
        let block = &mut self.graph.blocks[id];
        block.outputs = outputs.unwrap_or_default();
        let has_unknown_columns = block.has_unknown_columns;
        block
            .outputs
            .iter_mut()
            .filter(|output| has_unknown_columns || output.family.is_none())
            .for_each(|output| output.limits.clear());
        Ok(())
    }

    /// Decides which outputs an outer condition can be pushed through. Dropping rows by such an output must leave the
    /// other rows as they were.
    fn finish_block(&mut self, id: BlockId, grouped: bool) {
        let end = self.graph.blocks.len();
        let block = &mut self.graph.blocks[id];
        block.end = end;
        if block.aggregates && !grouped {
            block.partitions.push(Vec::new());
        }
        for output in &mut block.outputs {
            output
                .limits
                .extend(output.var.filter(|var| block.partitions.iter().all(|partition| partition.contains(var))));
            if block.limited || block.writes || block.recursive {
                output.limits.clear();
            }
        }
        if let (Some(parent), outermost) = (block.parent, block.outermost) {
            self.depend(parent, outermost);
        }
    }
}
