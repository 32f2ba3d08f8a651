//! The state of binding, and the resolution of column names. Binding recurses through `Resolver::query`.

use std::collections::BTreeSet;

use super::graph::{BlockId, ColumnGraph, Reference, SourceId, VarId};
use super::locks::{ROW_ID, row_id_operand};
use super::names::Names;
use crate::catalog::CodeEffects;
use crate::error::Result;
use crate::sql::Tokens;
use crate::sql::tree::{Cast, ColumnRef, Expr, ExprKind, Name, Span};

const SYSTEM_COLUMNS: [&str; 6] = ["ctid", "tableoid", "xmin", "xmax", "cmin", "cmax"];

pub(super) struct Resolver<'a> {
    pub names: Names<'a>,
    pub graph: ColumnGraph,
    pub calls: Calls,
    pub fixed: Vec<usize>,
    pub frames: Vec<ScopeFrame>,
    pub ctes: Vec<CteBinding>,
    /// The outermost view whose definition is being resolved.
    pub view: Option<SourceId>,
    /// For each column reference so far, the block that has the column.
    pub owners: Vec<BlockId>,
    /// A write through a view of placed tables is bound and not refused, so that it can be rewritten.
    pub takes_view_targets: bool,
    /// The definition being resolved is read with the rights, and under the policies, of another role.
    pub has_lent_rights: bool,
}

/// The functions that a statement calls, also through views, operators and casts.
#[derive(Default)]
pub struct Calls {
    pub any: bool,
    pub effects: CodeEffects,
    /// The statement's tokens that run code on the home shard without naming a function.
    pub implicit_home: BTreeSet<usize>,
    /// An aggregate is written as a column, as in `t.count`.
    pub hides_aggregate: bool,
}

/// The names that part of a `FROM` clause offers.
#[derive(Clone, Default)]
pub(super) struct Namespace {
    pub relations: Vec<ScopeRelation>,
    /// In the order of `*`.
    pub columns: Vec<ScopeColumn>,
    pub has_unknown_columns: bool,
    /// Every relation in this part of `FROM`, including those that a join's alias hides.
    pub sources: Vec<SourceId>,
}

#[derive(Clone)]
pub(super) struct ScopeRelation {
    pub name: String,
    /// `None` for a join with an alias.
    pub source: Option<SourceId>,
    pub columns: Vec<ScopeColumn>,
    pub has_unknown_columns: bool,
}

#[derive(Clone)]
pub(super) struct ScopeColumn {
    pub name: String,
    /// `None` for the merged column of a full join.
    pub var: Option<VarId>,
    pub sql: String,
}

pub(super) struct ScopeFrame {
    pub block: BlockId,
    pub names: Namespace,
    /// Until `FROM` is complete, only a lateral item sees the items to its left.
    pub visible: bool,
}

pub(super) struct CteBinding {
    pub name: String,
    pub block: BlockId,
    pub columns: Vec<String>,
    /// The CTE is not bound yet, so its columns are not known.
    pub opaque: bool,
}

/// What a column reference resolves to.
#[derive(Default)]
pub(super) struct Resolved {
    pub block: Option<BlockId>,
    pub source: Option<SourceId>,
    pub var: Option<VarId>,
    /// A nearer relation with unknown columns may have one of that name.
    pub doubtful: bool,
}

impl Namespace {
    pub fn extend(&mut self, other: Namespace) {
        self.relations.extend(other.relations);
        self.columns.extend(other.columns);
        self.sources.extend(other.sources);
        self.has_unknown_columns |= other.has_unknown_columns;
    }
}

impl<'a> Resolver<'a> {
    pub fn new(names: Names<'a>) -> Self {
        let (graph, calls, fixed, frames, ctes, owners) = Default::default();
        Self {
            names,
            graph,
            calls,
            fixed,
            frames,
            ctes,
            view: None,
            owners,
            takes_view_targets: false,
            has_lent_rights: false,
        }
    }

    fn visible(&self) -> impl Iterator<Item = &ScopeFrame> {
        self.frames.iter().rev().filter(|frame| frame.visible)
    }

    pub(super) fn relation(&self, qualifier: &[String]) -> Option<(&ScopeFrame, &ScopeRelation)> {
        let (name, schema) = (qualifier.last()?, qualifier.iter().nth_back(1));
        let fits = |relation: &&ScopeRelation| {
            let table = relation.source.and_then(|source| self.graph.sources[source].table());
            relation.name == *name && schema.zip(table).is_none_or(|(schema, table)| table.schema == *schema)
        };
        self.visible().find_map(|frame| Some((frame, frame.names.relations.iter().find(fits)?)))
    }

    pub(super) fn find(&self, column: &ColumnRef) -> Resolved {
        let of = |frame: &ScopeFrame, var: Option<VarId>, doubtful| Resolved {
            block: Some(frame.block),
            source: var.map(|var| self.graph.vars[var].source),
            var,
            doubtful,
        };
        let whole = |(frame, relation): (&ScopeFrame, &ScopeRelation)| Resolved {
            source: relation.source,
            ..of(frame, None, false)
        };
        let Some((name, qualifier)) = column.parts.split_last().filter(|_| !column.star) else {
            return self.relation(&column.parts).map(whole).unwrap_or_default();
        };
        if let Some((frame, relation)) = self.relation(qualifier) {
            let known = relation.columns.iter().find(|column| column.name == *name);
            return known.map_or_else(|| whole((frame, relation)), |column| of(frame, column.var, false));
        }
        let mut doubt = None;
        for frame in self.visible().filter(|_| qualifier.is_empty()) {
            if let Some(column) = frame.names.columns.iter().find(|column| column.name == *name) {
                return of(frame, column.var, doubt.is_some());
            }
            let mut tables = frame.names.sources.iter().filter(|&&source| self.graph.sources[source].table().is_some());
            if let Some(&table) = tables.next().filter(|_| SYSTEM_COLUMNS.contains(&name.as_str())) {
                return Resolved { source: Some(table), ..of(frame, None, false) };
            }
            doubt = doubt.or(frame.names.has_unknown_columns.then_some(frame.block));
        }
        match self.relation(&column.parts) {
            Some(relation) => Resolved { doubtful: doubt.is_some(), ..whole(relation) },
            // The name may be an unknown column of any visible relation.
            None => Resolved {
                block: self.visible().filter(|frame| frame.names.has_unknown_columns).last().map(|frame| frame.block),
                ..Resolved::default()
            },
        }
    }

    /// The column that a reference means, unless that is in doubt.
    pub(super) fn var(&self, column: &ColumnRef) -> Option<VarId> {
        Some(self.find(column)).filter(|found| !found.doubtful)?.var
    }

    /// Binds the columns, calls and subqueries of these expressions. Returns the subqueries' blocks.
    pub(super) fn expressions<'e>(
        &mut self,
        tokens: Tokens,
        block: BlockId,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<Vec<BlockId>> {
        let (mut columns, mut calls, mut queries, mut previous) = (Vec::new(), Vec::new(), Vec::new(), None::<&Expr>);
        let mut row_id = Span::default();
        for node in exprs.into_iter().flat_map(Expr::nodes) {
            match &node.kind {
                ExprKind::Column(_) if row_id.contains(node.span) => {}
                ExprKind::Column(column) => {
                    // A cast or a field selection comes just before its only operand.
                    let parent = previous.map(|parent| &parent.kind);
                    self.reference(block, column, parent);
                    self.attribute_call(block, column, parent);
                    columns.push(column);
                }
                ExprKind::Call(call) => match row_id_operand(call, &node.operands) {
                    Some(ctid) => {
                        row_id = call.span;
                        self.row_id_reference(block, ctid, call.span);
                    }
                    None => calls.push(call),
                },
                ExprKind::Subquery(query) => queries.push(query),
                _ => {}
            }
            previous = Some(node);
        }
        // For each subquery, the nearest block outside it whose columns it uses.
        let (mut subqueries, mut nearest) = (Vec::new(), Vec::new());
        for query in queries {
            let known = self.owners.len();
            subqueries.push(self.query(tokens, query, Some(block))?);
            nearest.push((query.span, self.owners[known..].iter().copied().filter(|&owner| owner <= block).max()));
        }
        for call in calls {
            self.call(block, &call.name);
            if let Some(over) = &call.over {
                let partition = over.partition.iter().filter_map(|column| self.var(column)).collect();
                self.graph.blocks[block].partitions.push(partition);
            } else if self.names.is_aggregate(call) {
                // An aggregate whose arguments are all an outer query's columns belongs to that query, even through a
                // subquery.
                let columns = &columns[columns.partition_point(|each| each.span.start < call.span.start)..];
                let columns = columns.iter().take_while(|column| call.span.contains(column.span));
                let nested = &nearest[nearest.partition_point(|(span, _)| span.start < call.span.start)..];
                let nested = nested.iter().take_while(|(span, _)| call.span.contains(*span)).filter_map(|each| each.1);
                let owner = columns.map(|column| self.find(column).block.unwrap_or(block)).chain(nested).max();
                self.graph.blocks[owner.unwrap_or(block)].aggregates = true;
            }
        }
        Ok(subqueries)
    }

    pub(super) fn call(&mut self, block: BlockId, name: &Name) {
        let catalog = self.names.catalog;
        let mut effects = match self.view.is_some() && catalog.is_lifted_function(name) {
            true => CodeEffects { has_stubs: true, ..CodeEffects::default() },
            false => catalog.effects_of_call(name),
        };
        if self.view.is_some() && name.name == "set_config" {
            effects.unsupported = Some(CodeEffects::needs_own_session("set_config in a view"));
        }
        let own = &mut self.graph.blocks[block];
        own.volatile |= effects.volatile;
        own.home |= self.names.needs_home(&effects);
        self.calls.effects.absorb(&effects);
        self.calls.any = true;
    }

    fn reference(&mut self, block: BlockId, column: &ColumnRef, parent: Option<&ExprKind>) {
        let system_column =
            SYSTEM_COLUMNS.into_iter().find(|&name| column.parts.last().is_some_and(|last| last == name));
        let Resolved { block: owner, source, var, doubtful } = self.find(column);
        self.depend(block, owner.unwrap_or(block));
        self.owners.extend(owner);
        match (var, source) {
            (Some(var), _) => self.graph.vars[var].used = true,
            (None, Some(source)) => match system_column {
                Some(name) => _ = self.graph.sources[source].system_columns.insert(name),
                None => self.graph.sources[source].whole_row = true,
            },
            (None, None) => {}
        }
        if self.view.is_none() {
            let (span, star) = (column.span, column.star);
            let qualified = column.parts.len() + usize::from(star) > 2;
            let (source, var) = if doubtful { (None, None) } else { (source, var) };
            let is_cast_to_regclass = matches!(parent, Some(ExprKind::Cast(Cast { name, .. }))
                if name.name == "regclass" && name.schema.as_ref().is_none_or(|schema| schema == "pg_catalog"));
            self.graph.references.push(Reference {
                span,
                block,
                source,
                var,
                star,
                qualified,
                system_column,
                is_cast_to_regclass,
            });
        }
    }

    /// Binds a whole call of `pgweave.row_id` as one system column, so that it is computed on the row's own shard.
    fn row_id_reference(&mut self, block: BlockId, ctid: &ColumnRef, span: Span) {
        let Resolved { block: owner, source, .. } = self.find(ctid);
        self.depend(block, owner.unwrap_or(block));
        source.into_iter().for_each(|source| _ = self.graph.sources[source].system_columns.insert(ROW_ID));
        self.graph.references.extend(self.view.is_none().then_some(Reference {
            span,
            block,
            source,
            var: None,
            star: false,
            qualified: false,
            system_column: Some(ROW_ID),
            is_cast_to_regclass: false,
        }));
    }

    /// `x.f` and `(x).f` mean `f(x)`, if `x` has no such field.
    fn attribute_call(&mut self, block: BlockId, column: &ColumnRef, parent: Option<&ExprKind>) {
        let field = if let Some(ExprKind::Field(name)) = parent { Some(name.clone()) } else { None };
        let Resolved { block: owner, source, var, .. } = self.find(column);
        let name = match (var, source.map(|source| &self.graph.sources[source])) {
            (Some(var), _) => field.filter(|_| self.graph.vars[var].family.is_some()),
            (None, Some(source)) if !source.has_unknown_columns => {
                let is_column = |name: &String| source.vars.iter().any(|&var| self.graph.vars[var].name == *name);
                let last = column.parts.last().filter(|_| column.parts.len() > 1 && !column.star);
                last.cloned().or(field).filter(|name| !is_column(name))
            }
            _ => None,
        };
        let (Some(name), block) = (name.map(|name| Name { schema: None, name }), owner.unwrap_or(block)) else {
            return;
        };
        if self.names.catalog.functions(&name).next().is_some() {
            self.call(block, &name);
        }
        if self.names.catalog.functions(&name).any(|function| function.aggregate) {
            (self.graph.blocks[block].aggregates, self.calls.hides_aggregate) = (true, true);
        }
    }

    pub(super) fn depend(&mut self, block: BlockId, on: BlockId) {
        let outermost = &mut self.graph.blocks[block].outermost;
        *outermost = on.min(*outermost);
    }

    pub(super) fn use_all(&mut self, columns: &[ScopeColumn]) {
        columns.iter().filter_map(|column| column.var).for_each(|var| self.graph.vars[var].used = true);
    }
}
