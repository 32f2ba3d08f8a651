//! Has sqlparser nest the operators and operands of one expression, and lowers its tree to an [`Expr`].
//!
//! sqlparser sees each operand as a name, and each operator as a common one with the same precedence and arity.

use sqlparser::ast;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::bridge::SqlparserInput;
use super::reader::{Read, disagreement};
use crate::sql::tree::{Expr, ExprKind, Span};

/// An operator's precedence and arity, from the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OperatorClass {
    Or,
    And,
    Not,
    IsTest,
    IsDistinctFrom,
    Comparison,
    Between,
    In,
    Like,
    /// Every other binary operator.
    Tight,
    /// A cast, a subscript, `COLLATE` and the like.
    Suffix,
}

/// An expression's operands and operators, in the order of the text.
#[derive(Default)]
pub(super) struct OperatorChain {
    input: SqlparserInput,
    links: Vec<ChainLink>,
}

enum ChainLink {
    Operand(Expr),
    /// The node that the operator makes. So far it has only the operands that are part of the operator's own syntax.
    Operator(Expr),
}

impl OperatorChain {
    pub fn operand(&mut self, operand: Expr) {
        self.input.name();
        self.links.push(ChainLink::Operand(operand));
    }

    pub fn operator(&mut self, class: OperatorClass, node: Expr) {
        let input = &mut self.input;
        match class {
            OperatorClass::Or => input.keywords(&[Keyword::OR]),
            OperatorClass::And => input.keywords(&[Keyword::AND]),
            OperatorClass::Not => input.keywords(&[Keyword::NOT]),
            OperatorClass::IsTest => input.keywords(&[Keyword::IS, Keyword::NULL]),
            OperatorClass::IsDistinctFrom => input.keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]),
            OperatorClass::Comparison => input.symbol(Token::Eq),
            OperatorClass::Between => input.keywords(&[Keyword::BETWEEN]),
            OperatorClass::In => {
                input.keywords(&[Keyword::IN]);
                input.symbol(Token::LParen);
                input.name();
                input.symbol(Token::RParen);
            }
            OperatorClass::Like => input.keywords(&[Keyword::LIKE]),
            OperatorClass::Tight => input.symbol(Token::StringConcat),
            OperatorClass::Suffix => {
                input.symbol(Token::DoubleColon);
                input.keywords(&[Keyword::BOOLEAN]);
            }
        }
        self.links.push(ChainLink::Operator(node));
    }

    pub fn and_of_between(&mut self) {
        self.input.keywords(&[Keyword::AND]);
    }

    /// Follows an operator with `ANY (...)` or `ALL (...)`, whose node already has its right side, and ends at `end`.
    pub fn no_operand(&mut self, end: usize) {
        self.operand(Expr::new(Span::at(end), ExprKind::Other, Vec::new()));
    }

    pub fn into_expr(mut self) -> Read<Expr> {
        if self.links.len() == 1
            && let Some(ChainLink::Operand(operand)) = self.links.pop()
        {
            return Ok(operand);
        }
        self.input.parse(|parser| parser.parse_expr(), |tree| lower(tree, self.links).ok_or_else(disagreement))
    }
}

enum LoweringStep<'t> {
    Visit(&'t ast::Expr),
    TakeOperator,
    /// Gives the last operator so many operands on its left and on its right.
    Apply(usize, usize),
}

/// `None` unless the tree has exactly these links, in order. It uses no recursion, since a chain may be very long.
fn lower(tree: &ast::Expr, links: Vec<ChainLink>) -> Option<Expr> {
    use LoweringStep::{Apply, TakeOperator, Visit};
    use ast::Expr::{Between, BinaryOp, Cast, Identifier, In, IsDistinctFrom, IsNull, Like, UnaryOp};

    let (mut links, mut steps, mut done) = (links.into_iter(), vec![Visit(tree)], Vec::new());
    while let Some(step) = steps.pop() {
        // Steps are pushed in the reverse of their order.
        match step {
            Visit(Identifier(_)) | TakeOperator => match (step, links.next()?) {
                (Visit(_), ChainLink::Operand(node)) | (TakeOperator, ChainLink::Operator(node)) => done.push(node),
                _ => return None,
            },
            Visit(UnaryOp { expr, .. }) => steps.extend([Apply(0, 1), Visit(expr), TakeOperator]),
            Visit(IsNull(expr) | Cast { expr, .. } | In { expr, .. }) => {
                steps.extend([Apply(1, 0), TakeOperator, Visit(expr)])
            }
            Visit(
                BinaryOp { left, right, .. } | IsDistinctFrom(left, right) | Like { expr: left, pattern: right, .. },
            ) => steps.extend([Apply(1, 1), Visit(right), TakeOperator, Visit(left)]),
            Visit(Between { expr, low, high, .. }) => {
                steps.extend([Apply(1, 2), Visit(high), Visit(low), TakeOperator, Visit(expr)])
            }
            Visit(_) => return None,
            Apply(left, right) => {
                let right = done.split_off(done.len() - right);
                let operator = done.pop()?;
                let left = if left == 1 { done.pop() } else { None };
                done.push(apply(left, operator, right));
            }
        }
    }
    done.pop().filter(|_| links.next().is_none())
}

/// Gives an operator's node the operands on either side of it.
pub(super) fn apply(left: Option<Expr>, mut node: Expr, mut right: Vec<Expr>) -> Expr {
    // Postgres applies whatever follows `ANY (...)` to the whole comparison. sqlparser has put it on the right side.
    right.pop_if(|operand| operand.span.len() == 0);
    if !right.is_empty() && matches!(node.kind, ExprKind::In(_) | ExprKind::InSubquery | ExprKind::InArray) {
        node.kind = ExprKind::Other;
    }
    node.span.start = left.as_ref().map_or(node.span.start, |left| left.span.start);
    node.span.end = right.last().map_or(node.span.end, |right| right.span.end);
    let own = std::mem::take(&mut node.operands);
    for mut operand in left.into_iter().chain(own).chain(right) {
        use ExprKind::{And, Op, Or};
        match (&node.kind, &operand.kind) {
            // Taking over the left side's list keeps a long chain linear.
            (And, And) | (Or, Or) | (Op, Op) if node.operands.is_empty() => {
                node.operands = std::mem::take(&mut operand.operands)
            }
            (And, And) | (Or, Or) | (Op, Op) => node.operands.append(&mut operand.operands),
            _ => node.operands.push(operand),
        }
    }
    node
}
