//! Reads an expression's operators. The expression ends at the first token that is neither an operator nor an operand.

use super::operand::{read_list, read_operand, read_suffix};
use super::precedence::{OperatorChain, OperatorClass, apply};
use super::reader::{Read, Reader, Unreadable, unexpected};
use crate::sql::constant::read_constant;
use crate::sql::cursor::TokenCursor;
use crate::sql::tree::{Cast, Comparison, Constants, Expr, ExprKind, InList, Span};
use crate::sql::{Kind, Tokens};

/// Parses text that is one expression, such as the predicate of an index.
pub fn parse_expression(tokens: Tokens) -> Result<Expr, Unreadable> {
    let mut reader = Reader::new(tokens)?;
    let expr = reader.expression()?;
    reader.finish().map(|()| expr)
}

impl Reader<'_> {
    pub fn expression(&mut self) -> Read<Expr> {
        // Most elements of a long list are constants, which need no chain and no allocation.
        let mut ahead = self.input;
        if let Some(constant) = read_constant(&mut ahead).filter(|_| ahead.has(Kind::Comma) || ahead.has(Kind::Close)) {
            let start = std::mem::replace(&mut self.input, ahead).at;
            return Ok(Expr::new(self.input.since(start), ExprKind::Const(constant), Vec::new()));
        }
        read_chain(self, ChainState::default())
    }

    /// The first argument of `position(a IN b)`.
    pub fn expression_before_in(&mut self) -> Read<Expr> {
        read_chain(self, ChainState { ends_at_in: true, ..ChainState::default() })
    }

    /// Reads an expression into a sparse list of operands. See [`ExprKind`].
    pub fn element(&mut self, operands: &mut Vec<Expr>) -> Read<Span> {
        self.sparse(operands, Self::expression)
    }

    pub fn elements(&mut self, operands: &mut Vec<Expr>) -> Read<()> {
        self.list(|reader| reader.element(operands).map(drop)).map(drop)
    }

    /// Keeps what `read` returns only if it has a column, a call or a subquery.
    pub fn sparse(&mut self, operands: &mut Vec<Expr>, read: impl FnOnce(&mut Self) -> Read<Expr>) -> Read<Span> {
        let references = self.references;
        let expr = read(self)?;
        let span = expr.span;
        operands.extend((self.references > references).then_some(expr));
        Ok(span)
    }

    /// An [`ExprKind::Other`] of all that `read` takes.
    pub fn other(&mut self, read: impl FnOnce(&mut Self, &mut Vec<Expr>) -> Read<()>) -> Read<Expr> {
        let (start, mut operands) = (self.input.at, Vec::new());
        read(self, &mut operands)?;
        Ok(Expr::new(self.input.since(start), ExprKind::Other, operands))
    }

    /// Takes what the tree has no place for, and which therefore must have no column, call or subquery.
    pub fn skip_constant(&mut self, read: impl FnOnce(&mut Self, &mut Vec<Expr>) -> Read<Span>) -> Read<Span> {
        let mut operands = Vec::new();
        let span = read(self, &mut operands)?;
        if operands.is_empty() { Ok(span) } else { Err(unexpected(self.tokens(), span.start)) }
    }

    /// Takes the like of `+` or `OPERATOR(pg_catalog.+)`, and says whether it was there.
    pub fn eat_symbol(&mut self) -> Read<bool> {
        if self.input.next_has(Kind::Open) && self.input.eat("operator") {
            self.input.at += 1;
            while self.input.identifier().is_some() {
                self.expect_kind(Kind::Dot)?;
            }
            self.expect_kind(Kind::Operator)?;
            return self.expect_kind(Kind::Close).map(|()| true);
        }
        let is_punctuation = matches!(self.tokens().token(self.input.at), "=>" | ":=" | "..");
        Ok(!is_punctuation && self.input.eat_kind(Kind::Operator))
    }
}

/// The expression so far, and what decides the meaning of its next keyword.
#[derive(Default)]
struct ChainState {
    chain: OperatorChain,
    /// The number of `BETWEEN`s that still lack their `AND`.
    betweens: usize,
    after_like: bool,
    ends_at_in: bool,
}

/// What follows an operator.
enum Expected {
    Operand,
    Operator,
    End,
}

fn read_chain(reader: &mut Reader, mut state: ChainState) -> Read<Expr> {
    let mut expected = Expected::Operand;
    loop {
        expected = match expected {
            Expected::Operand => read_prefixed_operand(reader, &mut state.chain).map(|()| Expected::Operator)?,
            Expected::Operator => read_operator(reader, &mut state)?,
            Expected::End => return reader.require(state.betweens == 0).and_then(|()| state.chain.into_expr()),
        };
    }
}

/// A run of prefixes that ends in `NOT` counts as one operator, which spares sqlparser a recursion for each.
fn read_prefixed_operand(reader: &mut Reader, chain: &mut OperatorChain) -> Read<()> {
    let mut negation = Span::at(reader.input.at);
    loop {
        if reader.input.eat("not") {
            negation.end = reader.input.at;
        } else if !reader.eat_symbol()? {
            break;
        }
    }
    if negation.len() > 0 {
        let kind = if negation.len() == 1 { ExprKind::Not } else { ExprKind::Other };
        chain.operator(OperatorClass::Not, Expr::new(negation, kind, Vec::new()));
    }
    let (symbols, mut operand) = (reader.input.since(negation.end), read_operand(reader)?);
    if symbols.len() > 0 {
        let span = reader.input.since(symbols.start);
        operand = match operand.as_constant().and_then(|_| reader.tokens().constant(span)) {
            Some(signed) => Expr::new(span, ExprKind::Const(signed), Vec::new()),
            None => apply(None, Expr::new(symbols, ExprKind::Op, Vec::new()), vec![operand]),
        };
    }
    chain.operand(operand);
    Ok(())
}

fn read_operator(reader: &mut Reader, state: &mut ChainState) -> Read<Expected> {
    let start = reader.input.at;
    if let Some(suffix) = read_suffix(reader)? {
        state.chain.operator(OperatorClass::Suffix, suffix);
        return Ok(Expected::Operator);
    }
    if !reader.eat_symbol()? {
        return read_keyword_operator(reader, state);
    }
    let (class, kind) = match reader.tokens().token(start) {
        "<" => (OperatorClass::Comparison, ExprKind::Compare(Comparison::Below)),
        "<=" => (OperatorClass::Comparison, ExprKind::Compare(Comparison::AtMost)),
        "=" => (OperatorClass::Comparison, ExprKind::Compare(Comparison::Equal)),
        ">=" => (OperatorClass::Comparison, ExprKind::Compare(Comparison::AtLeast)),
        ">" => (OperatorClass::Comparison, ExprKind::Compare(Comparison::Above)),
        "<>" | "!=" => (OperatorClass::Comparison, ExprKind::Other),
        _ => (OperatorClass::Tight, ExprKind::Op),
    };
    read_quantifier(reader, &mut state.chain, class, Expr::new(reader.input.since(start), kind, Vec::new()))
}

/// Adds a binary operator to the chain, with any `ANY (...)`, `SOME (...)` or `ALL (...)` that follows it.
fn read_quantifier(
    reader: &mut Reader,
    chain: &mut OperatorChain,
    class: OperatorClass,
    mut node: Expr,
) -> Read<Expected> {
    let is_membership = matches!(node.kind, ExprKind::Compare(Comparison::Equal)) && !reader.input.is("all");
    if !reader.input.next_has(Kind::Open) || !reader.input.eat_any(&["any", "some", "all"]) {
        chain.operator(class, node);
        return Ok(Expected::Operand);
    }
    let kind = if reader.encloses_query(reader.input.at) {
        read_list(reader, &mut node.operands)?
    } else {
        let array = reader.parenthesised(Reader::expression)?;
        let list = listed_elements(&array).map(|elements| InList { elements, row_width: None });
        node.operands.push(array);
        list.map_or(ExprKind::InArray, |list| ExprKind::In(list.into()))
    };
    (node.kind, node.span.end) = (if is_membership { kind } else { ExprKind::Other }, reader.input.at);
    chain.operator(class, node);
    chain.no_operand(reader.input.at);
    Ok(Expected::Operator)
}

/// The elements of `ARRAY[...]`. Postgres applies the cast in `ARRAY[...]::type[]` to each of them.
fn listed_elements(array: &Expr) -> Option<Constants> {
    let (array, cast) = match (&array.kind, &array.operands[..]) {
        (ExprKind::Cast(cast), [array]) if cast.array => (array, Some(Cast { array: false, ..cast.clone() })),
        _ => (array, None),
    };
    match array.kind {
        ExprKind::Array(span) if span.len() > 0 => Some(Constants { span, field: None, cast }),
        _ => None,
    }
}

fn read_keyword_operator(reader: &mut Reader, state: &mut ChainState) -> Read<Expected> {
    use OperatorClass::{And, Between, In, IsDistinctFrom, IsTest, Like, Or, Suffix, Tight};

    let (start, mut operands) = (reader.input.at, Vec::new());
    let negated = reader.input.eat("not");
    let word = reader.input.word();
    reader.input.at += 1;
    let (class, kind) = match &*word {
        // With nothing after it, the word is a select item's alias.
        word if !matches!(word, "isnull" | "notnull") && ends_item(reader.input) => {
            reader.input.at = start;
            return Ok(Expected::End);
        }
        "in" if !state.ends_at_in => (In, read_list(reader, &mut operands)?),
        "between" => {
            state.betweens += 1;
            let is_plain = !reader.input.eat_any(&["symmetric", "asymmetric"]);
            (Between, if is_plain { ExprKind::Between } else { ExprKind::Other })
        }
        "like" | "ilike" | "similar" if &*word != "similar" || reader.input.eat("to") => {
            state.after_like = true;
            let node = Expr::new(reader.input.since(start), ExprKind::Other, operands);
            return read_quantifier(reader, &mut state.chain, Like, node);
        }
        "and" if !negated && state.betweens > 0 => {
            state.betweens -= 1;
            state.chain.and_of_between();
            return Ok(Expected::Operand);
        }
        "and" if !negated => (And, ExprKind::And),
        "or" if !negated => (Or, ExprKind::Or),
        "escape" if !negated && std::mem::take(&mut state.after_like) => (Tight, ExprKind::Op),
        "overlaps" if !negated => (Tight, ExprKind::Op),
        "at" if !negated && reader.input.eat_all(&["time", "zone"]) => (Tight, ExprKind::Op),
        "at" if !negated && reader.input.eat("local") => (Suffix, ExprKind::Op),
        "collate" if !negated => reader.take(TokenCursor::qualified_name).map(|_| (Suffix, ExprKind::Op))?,
        "isnull" | "notnull" if !negated => (IsTest, ExprKind::Other),
        "is" if !negated => {
            reader.input.eat("not");
            match reader.input.eat_all(&["distinct", "from"]) {
                true => (IsDistinctFrom, ExprKind::Other),
                false => read_test(reader).map(|()| (IsTest, ExprKind::Other))?,
            }
        }
        _ => {
            reader.input.at = start;
            return Ok(Expected::End);
        }
    };
    let kind = if negated { ExprKind::Other } else { kind };
    state.chain.operator(class, Expr::new(reader.input.since(start), kind, operands));
    Ok(if matches!(class, In | IsTest | Suffix) { Expected::Operator } else { Expected::Operand })
}

fn ends_item(input: TokenCursor) -> bool {
    input.is_done() || input.has(Kind::Comma) || input.has(Kind::Close) || input.is("from")
}

/// What follows `IS` or `IS NOT`.
fn read_test(reader: &mut Reader) -> Read<()> {
    if reader.input.eat("json") {
        reader.input.eat_any(&["value", "array", "object", "scalar"]);
        if reader.input.eat_all(&["with", "unique"]) || reader.input.eat_all(&["without", "unique"]) {
            reader.input.eat("keys");
        }
        Ok(())
    } else if reader.input.eat_any(&["nfc", "nfd", "nfkc", "nfkd"]) {
        reader.expect(&["normalized"])
    } else {
        reader.expect_any(&["null", "true", "false", "unknown", "document", "normalized"])
    }
}
