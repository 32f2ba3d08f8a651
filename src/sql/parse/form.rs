//! Splits conditions at `AND` and `OR`, and recognises those that tie a column to keys.
//!
//! A form decides which shards are left out, so sqlparser's tree and the tokens must both show it. When in doubt it is
//! [`Form::Other`], which is never wrong.

use std::iter;

use sqlparser::ast::{self, BinaryOperator};

use super::{NameRole, Read, Reader, disagreement};
use crate::sql::{
    Kind,
    cursor::TokenCursor,
    tree::{Cast, ColumnRef, Comparison, Constants, Form, Operand, Span},
};

type Node<'t> = (&'t ast::Expr, Span);

impl Reader<'_> {
    pub(super) fn conjuncts<'t>(&self, tree: &'t ast::Expr, span: Span) -> Read<Vec<Node<'t>>> {
        self.operands((tree, span), &BinaryOperator::And, NameRole::And)
    }

    pub(super) fn form(&self, tree: &ast::Expr, span: Span) -> Read<Form> {
        let node = self.unwrapped((tree, span));
        let forms = |operator, role| -> Read<Vec<Form>> {
            self.operands(node, operator, role)?.into_iter().map(|(tree, span)| self.form(tree, span)).collect()
        };
        Ok(match node.0 {
            ast::Expr::BinaryOp { op: op @ BinaryOperator::And, .. } => Form::And(forms(op, NameRole::And)?),
            ast::Expr::BinaryOp { op: op @ BinaryOperator::Or, .. } => Form::Or(forms(op, NameRole::Or)?),
            ast::Expr::BinaryOp { op: BinaryOperator::Eq, .. } => {
                self.equality(node.1).or_else(|| self.comparison(node.1)).unwrap_or(Form::Other)
            }
            ast::Expr::In { negated: false, .. } => self.membership(node.1).unwrap_or(Form::Other),
            _ => self.comparison(node.1).unwrap_or(Form::Other),
        })
    }

    /// The operands of a chain of one operator, through any parentheses round parts of the chain.
    fn operands<'t>(&self, node: Node<'t>, operator: &BinaryOperator, role: NameRole) -> Read<Vec<Node<'t>>> {
        let (mut operands, mut pending) = (Vec::new(), vec![node]);
        while let Some(node) = pending.pop() {
            let (mut tree, span) = self.unwrapped(node);
            if !matches!(tree, ast::Expr::BinaryOp { op, .. } if op == operator) {
                operands.push(node);
                continue;
            }
            let mut spans = self.split_at(span, |index| self.roles[index] == role);
            while let ast::Expr::BinaryOp { left, op, right } = tree
                && op == operator
            {
                pending.push((right, spans.pop().ok_or_else(disagreement)?));
                tree = left;
            }
            let [first] = spans[..] else { return Err(disagreement()) };
            pending.push((tree, first));
        }
        Ok(operands)
    }

    fn unwrapped<'t>(&self, mut node: Node<'t>) -> Node<'t> {
        while let (ast::Expr::Nested(tree), Some(span)) = (node.0, self.inside(node.1)) {
            node = (tree, span);
        }
        node
    }

    /// The parts between the separators that no bracket or `CASE` encloses.
    fn split_at(&self, span: Span, is_separator: impl Fn(usize) -> bool) -> Vec<Span> {
        let (mut parts, mut start, mut index) = (Vec::new(), span.start, span.start);
        while index < span.end {
            if is_separator(index) {
                parts.push(Span::new(start, index));
                start = index + 1;
            }
            index = self.partner(index).max(index) + 1;
        }
        parts.push(Span::new(start, span.end));
        parts
    }

    fn elements(&self, list: Span) -> Vec<Span> {
        self.split_at(list, |index| self.tokens().has(index, Kind::Comma))
    }

    /// A column that is not a whole row.
    pub(super) fn column(&self, span: Span) -> Option<ColumnRef> {
        let span = self.strip(span);
        self.tokens().name_end(span.start).filter(|&end| end == span.end)?;
        self.tokens().column(span)
    }

    fn operand(&self, span: Span) -> Option<Operand> {
        self.column(span).map(Operand::Column).or_else(|| self.tokens().constant(span).map(Operand::Constant))
    }

    fn equality(&self, span: Span) -> Option<Form> {
        let [left, right] = self.split_at(span, |index| self.roles[index] == NameRole::Equals)[..] else { return None };
        if matches!(&*self.tokens().word(right.start), "any" | "some") {
            return self.any(self.column(left)?, Span::new(right.start + 1, right.end));
        }
        match self.row(left) {
            Some(fields) => self.equal_rows(&fields, right),
            None => self.equal(left, right),
        }
    }

    fn equal(&self, left: Span, right: Span) -> Option<Form> {
        Some(Form::Equal(self.operand(left)?, self.operand(right)?))
    }

    fn equal_rows(&self, left: &[Span], right: Span) -> Option<Form> {
        let right = self.row(right).filter(|right| right.len() == left.len())?;
        let pairs = iter::zip(left, right);
        Some(Form::And(pairs.map(|(&left, right)| self.equal(left, right).unwrap_or(Form::Other)).collect()))
    }

    /// Judged from the tokens: nothing else may bind as loosely as the comparison does.
    fn comparison(&self, span: Span) -> Option<Form> {
        use Comparison::{Above, AtLeast, AtMost, Below, Equal};
        const LOOSE: [&str; 16] = [
            "and",
            "or",
            "not",
            "is",
            "isnull",
            "notnull",
            "between",
            "symmetric",
            "asymmetric",
            "in",
            "like",
            "ilike",
            "similar",
            "any",
            "some",
            "all",
        ];
        let tokens = self.tokens();
        let is_loose = |index| match tokens.kind(index) {
            Some(Kind::Operator) => ["<", "<=", "=", ">=", ">", "<>", "!="].contains(&tokens.token(index)),
            _ => LOOSE.contains(&&*tokens.word(index)),
        };
        match self.split_at(span, is_loose)[..] {
            [column, low, high] if tokens.is(column.end, "between") && tokens.is(low.end, "and") => {
                let column = self.column(column)?;
                Some(Form::And(vec![Form::Compare(column.clone(), AtLeast, low), Form::Compare(column, AtMost, high)]))
            }
            [mut left, mut right] => {
                let all = [Below, AtMost, Equal, AtLeast, Above];
                let mut at = ["<", "<=", "=", ">=", ">"].iter().position(|&each| each == tokens.token(left.end))?;
                // Of two rows, only the first fields say anything by themselves.
                if let Some((own, theirs)) = self.row(left).zip(self.row(right)) {
                    (left, right, at) = (*own.first()?, *theirs.first()?, at.clamp(1, 3));
                }
                match self.column(left) {
                    Some(column) => Some(Form::Compare(column, all[at], right)),
                    None => Some(Form::Compare(self.column(right)?, all[4 - at], left)),
                }
            }
            _ => None,
        }
    }

    /// The fields of `(a, b)` or `ROW(a, b)`, unless one may stand for several, as `t.*` does.
    fn row(&self, span: Span) -> Option<Vec<Span>> {
        let (tokens, list) = (self.tokens(), self.strip(span));
        let explicit = tokens.is(list.start, "row").then(|| self.inside(Span::new(list.start + 1, list.end))).flatten();
        if explicit.is_none() && (list == span || self.encloses_query(list.start - 1)) {
            return None;
        }
        let fields = self.elements(explicit.unwrap_or(list));
        let expands = |field: &Span| tokens.is_operator(self.strip(*field).end - 1, "*");
        ((explicit.is_some() || fields.len() > 1) && !fields.iter().any(expands)).then_some(fields)
    }

    /// `left IN (list)`.
    fn membership(&self, span: Span) -> Option<Form> {
        let open = self.partner(span.end - 1);
        let list = self.inside(Span::new(open, span.end)).filter(|_| open > span.start)?;
        let left = self.tokens().is(open - 1, "in").then_some(Span::new(span.start, open - 1))?;
        if self.encloses_query(open) {
            return Some(Form::InSubquery(self.column(left)?, self.strip(list)));
        }
        match self.row(left) {
            Some(fields) if list.len() > Constants::LONG && left.len() <= 256 => {
                let fits = |row| self.row(row).is_some_and(|row| row.len() == fields.len());
                let of_field = |(field, &span): (usize, &Span)| self.one_of(span, Constants::new(list, Some(field)));
                self.tokens()
                    .parts(list)
                    .all(fits)
                    .then(|| Form::And(fields.iter().enumerate().filter_map(of_field).collect()))
            }
            // Each alternative repeats the left side, so its width must be bounded for this to stay linear.
            Some(fields) if left.len() <= 256 => self
                .elements(list)
                .into_iter()
                .map(|row| self.equal_rows(&fields, row))
                .collect::<Option<_>>()
                .map(Form::Or),
            _ => self.one_of(left, Constants::new(list, None)),
        }
    }

    /// `column = ANY`, then `parentheses`.
    fn any(&self, column: ColumnRef, parentheses: Span) -> Option<Form> {
        let (tokens, array) = (self.tokens(), self.strip(self.inside(parentheses)?));
        if self.encloses_query(parentheses.start) {
            return Some(Form::InSubquery(column, array));
        }
        if !tokens.is(array.start, "array") || !tokens.has(array.start + 1, Kind::OpenBracket) {
            return Some(Form::Any(column, tokens.constant(array)?));
        }
        let close = self.partner(array.start + 1);
        let mut constants = Constants::new(Span::new(array.start + 2, close), None);
        // Postgres applies the cast in `ARRAY[...]::type[]` to each element.
        let mut rest = TokenCursor::new(tokens, close + 1);
        if rest.eat_kind(Kind::Cast) {
            constants.cast = Some(Cast { array: false, ..rest.type_name().filter(|cast| cast.array)? });
        }
        self.one_of(column.span, constants).filter(|_| rest.at == array.end && close > array.start + 2)
    }

    fn one_of(&self, column: Span, list: Constants) -> Option<Form> {
        let column = self.column(column)?;
        let is_constant = self.tokens().constants(&list).all(|constant| constant.is_some());
        is_constant.then_some(Form::In(column, list))
    }
}
