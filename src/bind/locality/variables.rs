//! Restates a statement of stored code for the binder, with a parameter for each variable whose value is traced.

use std::collections::BTreeMap;

use super::proof::{Proven, ensure};
use super::scope::VariableScope;
use super::value::{Declared, Traced};
use crate::bind::graph::{Reference, Source};
use crate::bind::statement::BoundStatement;
use crate::placement::KeyType;
use crate::sql::plpgsql::{NameConflict, expands_star};
use crate::sql::search::parameter_tokens;
use crate::sql::tree::{Body, ColumnRef, Expr, ExprKind, Item, Span};
use crate::sql::{QueryPart, Tokens, output_name, quote_name};

/// How deep casts and `coalesce` may nest around a variable.
const MOST_NESTING: usize = 8;

struct Restating<'r> {
    scope: &'r VariableScope<'r>,
    tokens: Tokens<'r>,
    bound: &'r BoundStatement,
    references: BTreeMap<Span, &'r Reference>,
    /// By the first token.
    edits: BTreeMap<usize, (Span, String)>,
    values: Vec<Traced>,
}

/// The new text and the values of its parameters. `None` if the statement needs no change.
pub(super) fn with_parameters(
    scope: &VariableScope,
    tokens: Tokens,
    bound: &BoundStatement,
) -> Proven<Option<(String, Vec<Traced>)>> {
    let references = bound.graph.references.iter().map(|reference| (reference.span, reference)).collect();
    let mut state = Restating { scope, tokens, bound, references, edits: BTreeMap::new(), values: Vec::new() };
    let (mut exprs, mut items) = (Vec::new(), Vec::new());
    bound.query.walk(&mut |query| {
        query.each_part(|part| exprs.extend(if let QueryPart::Expr(expr) = part { Some(expr) } else { None }));
        if let Body::Select(select) = &query.body {
            items.extend(&select.items);
        }
    });
    exprs.into_iter().flat_map(Expr::nodes).for_each(|node| state.restate(node));
    for at in parameter_tokens(tokens) {
        let span = Span::new(at, at + 1);
        if !state.is_edited(span) {
            state.replace(span, scope.read(&[tokens.token(at).into()]).unwrap_or(Traced::Unknown));
        }
    }
    let mut edits = Vec::new();
    for item in items {
        match item {
            Item::Star { qualifier, span } => state.expand_item(qualifier, *span)?,
            // An output keeps its name.
            Item::Expr { expr, alias: None, expands: false }
                if state.edits.range(expr.span.start..expr.span.end).next().is_some() =>
            {
                let name = output_name(tokens, expr.span);
                edits.extend(name.map(|name| (Span::at(expr.span.end), format!("AS {}", quote_name(&name)))));
            }
            Item::Expr { .. } => {}
        }
    }
    edits.extend(state.edits.into_values());
    edits.sort_by_key(|(span, _)| *span);
    Ok((!edits.is_empty()).then(|| (tokens.edited(&edits), state.values)))
}

impl Restating<'_> {
    fn is_edited(&self, span: Span) -> bool {
        self.edits.range(..=span.start).next_back().is_some_and(|(_, (edited, _))| edited.contains(span))
    }

    fn parameter(&mut self, value: Traced) -> String {
        self.values.push(value);
        format!("${}", self.values.len())
    }

    fn replace(&mut self, span: Span, value: Traced) {
        let sql = self.parameter(value);
        self.edits.insert(span.start, (span, sql));
    }

    fn restate(&mut self, node: &Expr) {
        if self.is_edited(node.span) {
            return;
        }
        match (&node.kind, self.value_of(node, 0)) {
            (ExprKind::Column(column), Some(_)) if column.star && expands_star(self.tokens, column.span) => {
                if let Some(fields) = self.scope.fields(&column.parts) {
                    let list = Vec::from_iter(fields.into_iter().map(|(_, value)| self.parameter(value)));
                    self.edits.insert(column.span.start, (column.span, list.join(", ")));
                }
            }
            // A name that means a variable must not be bound as a column, even if its value is unknown.
            (ExprKind::Column(column), Some(value)) => self.replace(column.span, value),
            (ExprKind::Const(_), _) | (_, None | Some(Traced::Unknown)) => self.drop_relabeling(node),
            (_, Some(value)) => {
                let sql = format!("({})", self.parameter(value));
                self.edits.insert(node.span.start, (node.span, sql));
            }
        }
    }

    /// Postgres prints a `varchar` column with a cast to `text`, which changes no value.
    fn drop_relabeling(&mut self, node: &Expr) {
        let (ExprKind::Cast(cast), [operand]) = (&node.kind, &node.operands[..]) else { return };
        let Some(column) = operand.as_column().filter(|column| self.variable(column).is_none()) else { return };
        let var = self.references.get(&column.span).and_then(|reference| reference.var);
        if let Declared::Key(kind @ (KeyType::Text | KeyType::Int8), _) = Declared::of_cast(cast)
            && var.is_some_and(|var| self.bound.graph.vars[var].family == Some(kind.family()))
        {
            self.edits.insert(node.span.start, (node.span, format!("({})", self.tokens.source(column.span))));
        }
    }

    /// `None` unless the expression is made of variables.
    fn value_of(&self, node: &Expr, depth: usize) -> Option<Traced> {
        let operand = |operand| (depth < MOST_NESTING).then(|| self.value_of(operand, depth + 1))?;
        match (&node.kind, &node.operands[..]) {
            (ExprKind::Column(column), _) => self.variable(column),
            (ExprKind::Const(constant), _) if constant.casts.is_empty() => {
                self.scope.read(&[self.tokens.source(self.tokens.strip(node.span)).into()])
            }
            (ExprKind::Cast(cast), [only]) => Some(operand(only)?.converted(Declared::of_cast(cast))),
            (ExprKind::Field(name), [only]) => Some(operand(only)?.field(name)),
            (ExprKind::Call(call), all)
                if call.name.name == "coalesce" && call.name.schema.is_none() && call.args.len() == all.len() =>
            {
                all.iter().try_fold(Traced::Null, |first, next| Some(first.coalesce(operand(next)?)))
            }
            _ => None,
        }
    }

    /// `None` if the name may be a column.
    fn variable(&self, column: &ColumnRef) -> Option<Traced> {
        let (value, reference) = (self.scope.read(&column.parts)?, self.references.get(&column.span)?);
        let graph = &self.bound.graph;
        let has_namesake = |source: &Source| {
            graph.blocks[source.block].view.is_none()
                && match &column.parts[..] {
                    [name] if !column.star => {
                        source.has_unknown_columns || source.vars.iter().any(|&var| graph.vars[var].name == *name)
                    }
                    parts => parts.contains(&source.name),
                }
        };
        let is_variable = match self.scope.conflict {
            NameConflict::UseVariable => true,
            // A name that is both is an error.
            NameConflict::Error => reference.source.is_none(),
            NameConflict::UseColumn => reference.source.is_none() && !graph.sources.iter().any(has_namesake),
        };
        is_variable.then_some(value)
    }

    fn expand_item(&mut self, qualifier: &[String], span: Span) -> Proven {
        if qualifier.is_empty() || self.scope.find(qualifier).is_none() {
            return Ok(());
        }
        if self.bound.graph.sources.iter().any(|source| qualifier.last() == Some(&source.name)) {
            return ensure(self.scope.conflict != NameConflict::UseVariable);
        }
        if let Some(fields) = self.scope.fields(qualifier) {
            let item = |(name, value): (String, Traced)| format!("{} AS {}", self.parameter(value), quote_name(&name));
            let list = Vec::from_iter(fields.into_iter().map(item)).join(", ");
            self.edits.insert(span.start, (span, list));
        }
        Ok(())
    }
}
