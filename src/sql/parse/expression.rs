//! Lowers sqlparser's expressions to what they mention. A node that nothing shown could have produced is an error, and
//! so is a column, call or subquery that was shown and is not in the tree.

use std::vec;

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, Value};

use super::{Read, Reader, disagreement, engine::span_of, show::Restated};
use crate::sql::{
    Tokens,
    tree::{Call, Conjunct, Expr, Mentions, Query, Span},
};

impl Reader<'_> {
    pub(super) fn expression(&mut self) -> Read<Expr> {
        self.lowered(Self::show_expression)
    }

    /// All that `fill` adds to a bag, as one expression.
    pub(super) fn bag(&mut self, fill: impl FnOnce(&mut Self, &mut Restated) -> Read<()>) -> Read<Expr> {
        self.lowered(|reader, draft| reader.show_bag(draft, fill))
    }

    /// All that `show` shows, as one expression.
    pub(super) fn lowered(&mut self, show: impl FnOnce(&mut Self, &mut Restated) -> Read<()>) -> Read<Expr> {
        let (start, mut draft) = (self.input.at, Restated::default());
        show(self, &mut draft)?;
        let mentions = match draft.mentions() {
            0 => Mentions::default(),
            _ => self.lower(draft, |tree, operands| operands.mentioned_by(tree))?,
        };
        Ok(Expr { span: self.input.since(start), mentions })
    }

    pub(super) fn condition(&mut self) -> Read<Vec<Conjunct>> {
        let (start, mut draft) = (self.input.at, Restated::default());
        self.show_expression(&mut draft)?;
        self.lower(draft, |tree, operands| {
            let conjunct = |(tree, span): (&ast::Expr, Span)| {
                Ok(Conjunct {
                    expr: Expr { span, mentions: operands.mentioned_by(tree)? },
                    form: self.form(tree, span)?,
                })
            };
            self.conjuncts(tree, self.input.since(start))?.into_iter().map(conjunct).collect()
        })
    }

    fn lower<T>(&self, draft: Restated, lower: impl FnOnce(&ast::Expr, &mut Operands) -> Read<T>) -> Read<T> {
        let mut operands = Operands {
            tokens: self.tokens(),
            columns: draft.columns,
            calls: draft.calls.into_iter(),
            subqueries: draft.subqueries.into_iter(),
        };
        let lowered = draft.shown.parse(|parser| parser.parse_expr(), |tree| lower(tree, &mut operands))?;
        match operands.columns + operands.calls.len() + operands.subqueries.len() {
            0 => Ok(lowered),
            _ => Err(disagreement()),
        }
    }
}

/// What was shown and has not yet been met in the tree.
struct Operands<'a> {
    tokens: Tokens<'a>,
    columns: usize,
    calls: vec::IntoIter<Call>,
    subqueries: vec::IntoIter<Query>,
}

impl Operands<'_> {
    fn mentioned_by(&mut self, tree: &ast::Expr) -> Read<Mentions> {
        let (mut mentions, mut pending) = (Mentions::default(), vec![tree]);
        while let Some(node) = pending.pop() {
            let siblings = pending.len();
            self.note(node, &mut mentions).and_then(|()| children(node, &mut pending)).ok_or_else(disagreement)?;
            pending[siblings..].reverse();
        }
        Ok(mentions)
    }

    fn note(&mut self, node: &ast::Expr, mentions: &mut Mentions) -> Option<()> {
        match node {
            ast::Expr::Identifier(name) => {
                self.columns = self.columns.checked_sub(1)?;
                mentions.columns.push(self.tokens.column(span_of(name.span))?);
            }
            ast::Expr::Function(function) => {
                let start = span_of(function.name.0.first()?.as_ident()?.span).start;
                mentions.calls.push(self.calls.next().filter(|call| call.span.start == start)?);
            }
            ast::Expr::Value(value) if matches!(value.value, Value::Placeholder(_)) => {
                mentions.subqueries.push(self.subqueries.next().filter(|query| query.span == span_of(value.span))?);
            }
            _ => {}
        }
        Some(())
    }
}

/// Appends them in the order of the text.
fn children<'t>(node: &'t ast::Expr, into: &mut Vec<&'t ast::Expr>) -> Option<()> {
    use ast::Expr::*;
    match node {
        Identifier(_) | Value(_) => {}
        Nested(expr) | IsNull(expr) | UnaryOp { expr, .. } | Cast { expr, .. } => into.push(expr),
        BinaryOp { left, right, .. } | IsDistinctFrom(left, right) | Like { expr: left, pattern: right, .. } => {
            into.extend([&**left, right]);
        }
        Between { expr, low, high, .. } => into.extend([&**expr, low, high]),
        In { expr, target: InTarget::List(list), .. } => into.extend([&**expr].into_iter().chain(list)),
        Tuple(fields) => into.extend(fields),
        Function(ast::Function { args: FunctionArguments::List(list), .. }) => {
            for argument in &list.args {
                let FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) = argument else { return None };
                into.push(argument);
            }
        }
        _ => return None,
    }
    Some(())
}
