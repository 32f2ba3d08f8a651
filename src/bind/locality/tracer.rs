//! Traces the values of a bound statement's columns, arguments and outputs.

use super::value::{Declared, KeyOrigin, RowImage, Traced, TracedKey};
use crate::bind::graph::{BlockId, ColumnGraph, SourceId, VarId};
use crate::bind::key_filter::{Term, TermValue};
use crate::sql::Tokens;
use crate::sql::tree::{Body, ConstantValue, Expr, ExprKind, Query, Span};

/// How deep `AND`, `OR` and `NOT` may nest in a condition that is evaluated.
const MOST_NESTING: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Tracer<'t> {
    pub tokens: Tokens<'t>,
    pub graph: &'t ColumnGraph,
    /// The value of each parameter. `None` in the client's statement, whose constants are all known when it runs.
    pub parameters: Option<&'t [Traced]>,
    /// The relation that stands for the row of a policy or a check.
    pub row: Option<SourceId>,
}

impl Tracer<'_> {
    /// The lists of values that a column is known to be in.
    pub fn lists(self, var: VarId) -> Vec<Vec<Traced>> {
        let graph = self.graph;
        let of_row = |other: VarId| {
            let source = &graph.sources[self.row.filter(|&row| row == graph.vars[other].source)?];
            Some(vec![Traced::column(source.table()?, source.vars.iter().position(|&it| it == other)?, RowImage::Old)])
        };
        let limiters = graph.limiters(var);
        let lists = limiters.iter().flat_map(|&other| &graph.vars[other].key_lists);
        let lists = lists.map(|list| list.terms.iter().map(|term| self.term(term)).collect());
        lists.chain(limiters.iter().copied().filter_map(of_row)).collect()
    }

    fn term(self, term: &Term) -> Traced {
        match (&term.value, self.parameters) {
            _ if term.array => Traced::Unknown,
            (TermValue::InStatement(value), None) => Traced::Key(TracedKey {
                origin: KeyOrigin::Given { value: value.clone(), casts: term.casts.clone() },
                family: None,
                typmod: -1,
                may_be_null: false,
            }),
            (TermValue::InStatement(ConstantValue::Null), _) => Traced::Null,
            (&TermValue::InStatement(ConstantValue::Parameter(index)), Some(values)) => {
                let value = values.get(index).cloned().unwrap_or(Traced::Unknown);
                term.casts.iter().fold(value, |value, &kind| value.converted(Declared::Key(kind, -1)))
            }
            _ => Traced::Unknown,
        }
    }

    fn column(self, var: VarId) -> Traced {
        let column = &self.graph.vars[var];
        let source = &self.graph.sources[column.source];
        // `RETURNING` has the new values.
        if source.target && !self.graph.key_vars(column.source).contains(&var) {
            return Traced::Unknown;
        }
        let kind = column.family.map_or(Declared::Other, |family| Declared::Key(family.widest(), -1));
        let mut values = self.lists(var).into_iter().filter_map(|list| <[Traced; 1]>::try_from(list).ok());
        match values.find_map(|[value]| Some(value.converted(kind)).filter(|it| matches!(it, Traced::Key(_)))) {
            Some(value) if column.nullable => value.join(&Traced::Null),
            value => value.unwrap_or(Traced::Unknown),
        }
    }

    fn constant(self, span: Span) -> Option<Traced> {
        Some(self.term(&Term::new(&self.tokens.constant(span)?, false, None)?))
    }

    pub fn value_at(self, span: Span) -> Traced {
        let column = || self.graph.var_at(self.tokens.strip(span)).map(|var| self.column(var));
        self.constant(span).or_else(column).unwrap_or(Traced::Unknown)
    }

    /// The names and values of a query's outputs. `None` if their positions are not known.
    pub fn outputs(self, query: &Query) -> Option<Vec<(String, Traced)>> {
        let block = &self.graph.blocks[self.block_of(query)?];
        let Body::Select(select) = &query.body else { return None };
        let output = |at: usize| {
            let (output, expr) =
                (&block.outputs[at], select.items.get(block.outputs[at].item).and_then(|it| it.expr()));
            let computed = || expr.and_then(|expr| self.constant(expr.span).or(self.truth(expr, 0).map(Traced::Truth)));
            let value = output.var.map(|var| self.column(var)).or_else(computed);
            (output.name.clone().unwrap_or_default(), value.unwrap_or(Traced::Unknown))
        };
        (!block.has_unknown_columns).then(|| (0..block.outputs.len()).map(output).collect())
    }

    pub fn block_of(self, query: &Query) -> Option<BlockId> {
        self.graph.blocks.iter().position(|block| block.view.is_none() && block.span == query.span)
    }

    /// Evaluates comparisons of `TG_OP` and the like with literals.
    fn truth(self, condition: &Expr, depth: usize) -> Option<bool> {
        let tokens = self.tokens;
        let word = |span: Span| match self.constant(span)? {
            Traced::Word(word) => Some(word),
            _ => None,
        };
        let is_among = |left: Span, list: &[Span]| {
            let literals = list.iter().map(|it| tokens.string(it.start).filter(|_| it.len() == 1));
            Some(literals.collect::<Option<Vec<_>>>()?.contains(&word(left)?.into()))
        };
        let operands =
            || condition.operands.iter().map(|it| (depth < MOST_NESTING).then(|| self.truth(it, depth + 1))?);
        let span = tokens.strip(condition.span);
        match (&condition.kind, &condition.operands[..]) {
            (ExprKind::Not, _) => operands().next()?.map(|truth| !truth),
            (kind @ (ExprKind::And | ExprKind::Or), _) => {
                let (decides, all) = (matches!(kind, ExprKind::Or), Vec::from_iter(operands()));
                if all.contains(&Some(decides)) { Some(decides) } else { (!all.contains(&None)).then_some(!decides) }
            }
            (ExprKind::In(list), [left, ..]) if list.elements.cast.is_none() => {
                is_among(left.span, &tokens.split(list.elements.span))
            }
            _ if span.len() == 3 => {
                let is_equal = is_among(Span::new(span.start, span.start + 1), &[Span::new(span.end - 1, span.end)])?;
                match tokens.token(span.start + 1) {
                    "=" => Some(is_equal),
                    "<>" | "!=" => Some(!is_equal),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}
