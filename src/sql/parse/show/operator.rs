//! The operators before, between and after operands. An expression ends at the first token that is none of them.

use sqlparser::{keywords::Keyword, tokenizer::Token};

use super::{Restated, show_suffix};
use crate::sql::{
    Kind,
    cursor::TokenCursor,
    parse::{NameRole, Read, Reader},
};

/// Has the precedence of every operator that Postgres's grammar does not name.
const ANY_OTHER: Token = Token::StringConcat;

/// The words whose meaning depends on what came earlier in the expression.
#[derive(Default)]
struct Context {
    /// So many `BETWEEN`s still lack their `AND`.
    betweens: usize,
    after_like: bool,
    /// As in `position(a IN b)`.
    ends_at_in: bool,
}

/// What follows an operator.
enum Next {
    Operand,
    Operator,
    End,
}

impl Reader<'_> {
    pub(in crate::sql::parse) fn show_expression(&mut self, draft: &mut Restated) -> Read<()> {
        self.show_chain(draft, Context::default())
    }

    pub(super) fn show_expression_before_in(&mut self, draft: &mut Restated) -> Read<()> {
        self.show_chain(draft, Context { ends_at_in: true, ..Context::default() })
    }

    fn show_chain(&mut self, draft: &mut Restated, mut context: Context) -> Read<()> {
        loop {
            self.show_prefixes(draft)?;
            self.show_operand(draft)?;
            loop {
                match self.show_operator(draft, &mut context)? {
                    Next::Operand => break,
                    Next::Operator => {}
                    Next::End => return self.require(context.betweens == 0),
                }
            }
        }
    }

    /// A run of `NOT`s, or of other prefixes, binds as one of them does. Showing only one spares sqlparser a recursion
    /// for each.
    fn show_prefixes(&mut self, draft: &mut Restated) -> Read<()> {
        let (mut not, mut other) = (false, false);
        loop {
            if self.input.eat("not") {
                not = true;
            } else if self.eat_symbol()?.is_some() {
                other = true;
            } else {
                break;
            }
        }
        if not {
            draft.shown.keywords(&[Keyword::NOT]);
        } else if other {
            draft.shown.symbol(Token::Minus);
        }
        Ok(())
    }

    /// Takes the like of `+` or `OPERATOR(pg_catalog.+)`, and gives a token with its precedence.
    pub(super) fn eat_symbol(&mut self) -> Read<Option<Token>> {
        if self.input.next_has(Kind::Open) && self.input.eat("operator") {
            self.input.at += 1;
            while self.input.identifier().is_some() {
                self.expect_kind(Kind::Dot)?;
            }
            self.expect_kind(Kind::Operator)?;
            self.expect_kind(Kind::Close)?;
            return Ok(Some(ANY_OTHER));
        }
        if !self.input.has(Kind::Operator) {
            return Ok(None);
        }
        let token = match self.tokens().token(self.input.at) {
            "=>" | ":=" | ".." => return Ok(None),
            "=" => Token::Eq,
            "<" | ">" | "<=" | ">=" | "<>" | "!=" => Token::Neq,
            "+" | "-" => Token::Plus,
            "*" | "/" | "%" => Token::Div,
            "^" => Token::Caret,
            _ => ANY_OTHER,
        };
        self.input.at += 1;
        Ok(Some(token))
    }

    fn show_operator(&mut self, draft: &mut Restated, context: &mut Context) -> Read<Next> {
        let start = self.input.at;
        match self.input.kind() {
            Some(Kind::Cast) => {
                while self.input.eat_kind(Kind::Cast) {
                    self.take(TokenCursor::type_name)?;
                }
                show_suffix(&mut draft.shown);
                return Ok(Next::Operator);
            }
            Some(Kind::Dot | Kind::OpenBracket) => {
                draft.shown.symbol(ANY_OTHER);
                self.show_bag(draft, Self::show_indirection)?;
                return Ok(Next::Operator);
            }
            Some(Kind::Word | Kind::Operator) => {}
            _ => return Ok(Next::End),
        }
        let Some(symbol) = self.eat_symbol()? else {
            return self.show_keyword_operator(draft, context);
        };
        if symbol == Token::Eq {
            self.mark(start, NameRole::Equals);
        }
        draft.shown.symbol(symbol);
        self.show_quantified(draft)
    }

    /// `ANY (...)` and its kin are shown as a plain operand. That moves what follows them under their operator, which
    /// is harmless since it also keeps them from ending the expression, and so from being a form.
    fn show_quantified(&mut self, draft: &mut Restated) -> Read<Next> {
        if !self.input.next_has(Kind::Open) || !self.input.eat_any(&["any", "some", "all"]) {
            return Ok(Next::Operand);
        }
        self.show_list(draft)?;
        Ok(Next::Operator)
    }

    fn show_keyword_operator(&mut self, draft: &mut Restated, context: &mut Context) -> Read<Next> {
        let start = self.input.at;
        let negated = self.input.eat("not");
        let not = if negated { &[Keyword::NOT][..] } else { &[] };
        let word = self.input.word();
        self.input.at += 1;
        match &*word {
            "in" if !context.ends_at_in => {
                draft.shown.keywords(not);
                draft.shown.keywords(&[Keyword::IN]);
                self.show_list(draft)?;
                return Ok(Next::Operator);
            }
            "between" => {
                self.input.eat_any(&["symmetric", "asymmetric"]);
                context.betweens += 1;
                draft.shown.keywords(&[Keyword::BETWEEN]);
            }
            "like" | "ilike" | "similar" if &*word != "similar" || self.input.eat("to") => {
                context.after_like = true;
                draft.shown.keywords(&[Keyword::LIKE]);
                return self.show_quantified(draft);
            }
            "and" if !negated => {
                match context.betweens {
                    0 => self.mark(start, NameRole::And),
                    _ => context.betweens -= 1,
                }
                draft.shown.keywords(&[Keyword::AND]);
            }
            "or" if !negated => {
                self.mark(start, NameRole::Or);
                draft.shown.keywords(&[Keyword::OR]);
            }
            "escape" if !negated && std::mem::take(&mut context.after_like) => draft.shown.symbol(ANY_OTHER),
            "overlaps" if !negated => draft.shown.symbol(ANY_OTHER),
            "at" if !negated && self.input.eat_all(&["time", "zone"]) => draft.shown.symbol(ANY_OTHER),
            "at" if !negated && self.input.eat("local") => {
                show_suffix(&mut draft.shown);
                return Ok(Next::Operator);
            }
            "collate" if !negated => {
                self.take(TokenCursor::qualified_name)?;
                show_suffix(&mut draft.shown);
                return Ok(Next::Operator);
            }
            "isnull" | "notnull" if !negated => {
                draft.shown.keywords(&[Keyword::IS, Keyword::NULL]);
                return Ok(Next::Operator);
            }
            "is" if !negated => return self.show_test(draft),
            _ => {
                self.input.at = start;
                return Ok(Next::End);
            }
        }
        Ok(Next::Operand)
    }

    /// What follows `IS`.
    fn show_test(&mut self, draft: &mut Restated) -> Read<Next> {
        self.input.eat("not");
        if self.input.eat_all(&["distinct", "from"]) {
            draft.shown.keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]);
            return Ok(Next::Operand);
        }
        if self.input.eat("json") {
            self.input.eat_any(&["value", "array", "object", "scalar"]);
            if self.input.eat_all(&["with", "unique"]) || self.input.eat_all(&["without", "unique"]) {
                self.input.eat("keys");
            }
        } else if self.input.eat_any(&["nfc", "nfd", "nfkc", "nfkd"]) {
            self.expect(&["normalized"])?;
        } else {
            self.expect_any(&["null", "true", "false", "unknown", "document", "normalized"])?;
        }
        draft.shown.keywords(&[Keyword::IS, Keyword::NULL]);
        Ok(Next::Operator)
    }
}
