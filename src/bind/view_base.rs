//! What an automatically updatable view is in terms of its base table, through any views between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::graph::Reference;
use super::names::Names;
use super::statement::{BoundStatement, bind};
use crate::catalog::{CheckOption, RelationKind, Table};
use crate::error::{Result, SqlError};
use crate::sql::tree::{Body, Item, Span};
use crate::sql::{Tokens, keep_output_names, lex, quote_name};

/// All SQL in it names the base table by one alias.
pub(super) struct ViewBase {
    /// A table, or a view that has triggers or rules of its own for the write.
    pub relation: Arc<Table>,
    pub is_only: bool,
    /// One for each column of the view.
    pub columns: Vec<ViewColumn>,
    pub whole_row: String,
    /// The views' conditions, innermost first.
    pub filters: Vec<ViewFilter>,
    /// The views' defaults, by the base table's column. An outer view's wins.
    pub defaults: BTreeMap<String, String>,
    /// The role with whose rights Postgres writes the relation. `None` for the relation itself.
    pub writer: Option<String>,
    /// The roles whose row security applies to some table of the views.
    pub secured_as: BTreeSet<String>,
}

pub(super) struct ViewColumn {
    pub sql: String,
    /// The base table's column, unless the view computes this one.
    pub stored_in: Option<String>,
}

pub(super) struct ViewFilter {
    pub view: String,
    pub sql: String,
    /// A `CHECK OPTION` applies it to new rows.
    pub is_checked: bool,
    pub is_barrier: bool,
}

/// Whether the view has neither a rule nor an `INSTEAD OF` trigger for the operation.
pub(super) fn is_written_through(view: &Table, operation: u16) -> bool {
    view.kind == RelationKind::View
        && !view.triggers.iter().any(|each| each.is_instead() && each.events & operation != 0)
        && !view.rules.iter().any(|rule| rule.event & operation != 0)
}

pub(super) fn cannot_write(view: &Table, why: &str) -> SqlError {
    let reason = format!("cannot write through view \"{}\" across shards: {why}", view.name);
    SqlError::refusal(reason, "Write to its table instead.")
}

impl ViewBase {
    pub fn of(names: Names, relation: &Arc<Table>, operation: u16, alias: &str) -> Result<Self> {
        if !is_written_through(relation, operation) {
            return Ok(Self::of_table(relation, alias));
        }
        let (view, text, mut list) = (relation, relation.definition.as_deref().unwrap_or_default(), Vec::new());
        lex(text, &mut list);
        let (tokens, not_simple) = (Tokens { text, list: &list }, || cannot_write(view, "it is not a simple view"));
        let bound = bind(Names { search_path: &[], temporary: &[], ..names }, tokens).map_err(|_| not_simple())?;
        let (Body::Select(select), &[source]) = (&bound.query.body, &bound.graph.blocks[0].sources[..]) else {
            return Err(not_simple());
        };
        let (graph, found) = (&bound.graph, &bound.graph.sources[source]);
        let below = found.relation().ok_or_else(not_simple)?;
        let mut base = Self::of(names, below, operation, alias)?;
        let role = if view.security_invoker { names.role } else { &view.owner };
        let inner = graph.inner_block(source).filter(|_| is_written_through(below, operation));
        let mut own = graph.sources.iter().filter(|each| inner.is_none_or(|inner| !graph.is_within(each.block, inner)));
        base.secured_as.extend(own.any(|each| each.table().is_some_and(|it| it.row_security)).then(|| role.into()));
        base.writer.get_or_insert_with(|| role.into());
        base.is_only |= found.table().is_some() && found.mention.is_some_and(|mention| mention.only);
        let render = |span| base.in_own_terms(tokens, &bound, source, span, alias).ok_or_else(not_simple);
        let column = |item: &Item| {
            let span = item.expr().ok_or_else(not_simple)?.span;
            let var = bound.graph.var_at(span).filter(|&var| bound.graph.vars[var].source == source);
            let stored_in = var.and_then(|var| base.columns[var - found.vars[0]].stored_in.clone());
            Ok(ViewColumn {
                sql: if var.is_some() { render(span)? } else { format!("({})", render(span)?) },
                stored_in,
            })
        };
        let columns = select.items.iter().map(column).collect::<Result<Vec<_>>>()?;
        let filter = select.filter.as_ref().map(|filter| render(filter.span)).transpose()?;
        if columns.len() != view.columns.len() {
            return Err(not_simple());
        } else if view.check_option.is_some() && base.relation.kind == RelationKind::View {
            return Err(cannot_write(view, "it has a CHECK OPTION, and a view below it has a trigger or a rule"));
        }
        if view.check_option == Some(CheckOption::Cascaded) {
            base.filters.iter_mut().for_each(|inner| inner.is_checked = true);
        }
        base.filters.extend(filter.map(|sql| ViewFilter {
            view: view.name.clone(),
            sql,
            is_checked: view.check_option.is_some(),
            is_barrier: view.security_barrier,
        }));
        let defaults = columns.iter().zip(&view.columns);
        base.defaults
            .extend(defaults.filter_map(|(own, declared)| own.stored_in.clone().zip(declared.default.clone())));
        let fields = Vec::from_iter(columns.iter().map(|column| column.sql.as_str())).join(", ");
        Ok(Self { whole_row: format!("CAST(ROW({fields}) AS {})", view.sql_name()), columns, ..base })
    }

    fn of_table(relation: &Arc<Table>, alias: &str) -> Self {
        let column =
            |name: &String| ViewColumn { sql: format!("{alias}.{}", quote_name(name)), stored_in: Some(name.clone()) };
        Self {
            relation: relation.clone(),
            is_only: false,
            columns: relation.columns.iter().map(|each| column(&each.name)).collect(),
            whole_row: format!("CAST({alias} AS {})", relation.sql_name()),
            filters: Vec::new(),
            defaults: BTreeMap::new(),
            writer: None,
            secured_as: BTreeSet::new(),
        }
    }

    /// A part of the definition of a view that reads this one as `source`.
    fn in_own_terms(
        &self,
        tokens: Tokens,
        bound: &BoundStatement,
        source: usize,
        span: Span,
        alias: &str,
    ) -> Option<String> {
        let first_var = bound.graph.sources[source].vars.first();
        let edit = |each: &Reference| {
            let sql = match (each.var, each.system_column) {
                (Some(var), _) => self.columns.get(var - first_var?)?.sql.clone(),
                (None, Some(name)) => format!("{alias}.{name}"),
                (None, None) => self.whole_row.clone(),
            };
            Some((each.span, sql))
        };
        let own = bound.graph.references.iter().filter(|each| each.source == Some(source) && span.contains(each.span));
        let mut edits = own.map(edit).collect::<Option<Vec<_>>>()?;
        let names = keep_output_names(tokens, &bound.query, &Vec::from_iter(edits.iter().map(|edit| edit.0)));
        edits.extend(names.into_iter().filter(|(at, _)| at.start < span.end && at.start > span.start));
        edits.sort_by_key(|(at, _)| *at);
        edits.iter_mut().for_each(|(at, _)| *at = Span::new(at.start - span.start, at.end - span.start));
        Some(tokens.slice(span).edited(&edits))
    }
}
