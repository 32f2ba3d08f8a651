//! Finds where an expression ends, and restates it for sqlparser.
//!
//! The restatement keeps every column, call and subquery, in order, and keeps the place of `OR`, `AND`, `NOT`, `=`
//! and `IN` in the tree. All else is reduced to the nearest thing that sqlparser is sure to read: a column to one
//! quoted name, any unusual operator to `||`, and any construct that merely holds expressions to a tuple, called a bag
//! here. A bag leaves out the elements that mention nothing, so long lists of literals cost no memory.

mod call;
mod operator;
mod special;

use sqlparser::{keywords::Keyword, tokenizer::Token};

use super::{Read, Reader, engine::Shown};
use crate::sql::{
    Kind,
    cursor::TokenCursor,
    keywords,
    tree::{Call, Query, Span},
};

/// An expression on its way to sqlparser.
#[derive(Default)]
pub(super) struct Restated {
    pub shown: Shown,
    pub columns: usize,
    pub calls: Vec<Call>,
    pub subqueries: Vec<Query>,
}

impl Restated {
    pub fn mentions(&self) -> usize {
        self.columns + self.calls.len() + self.subqueries.len()
    }
}

impl Reader<'_> {
    /// Shows a bag of what `fill` passes to [`Self::show_element`] or [`Self::show_part`].
    pub(super) fn show_bag<T>(
        &mut self,
        draft: &mut Restated,
        fill: impl FnOnce(&mut Self, &mut Restated) -> Read<T>,
    ) -> Read<T> {
        draft.shown.symbol(Token::LParen);
        draft.shown.literal();
        let result = fill(self, draft)?;
        draft.shown.symbol(Token::RParen);
        Ok(result)
    }

    /// Adds an expression to the open bag.
    pub(super) fn show_element(&mut self, draft: &mut Restated) -> Read<Span> {
        self.show_part(draft, Self::show_expression)
    }

    /// Adds what `show` shows to the open bag.
    fn show_part(
        &mut self,
        draft: &mut Restated,
        show: impl FnOnce(&mut Self, &mut Restated) -> Read<()>,
    ) -> Read<Span> {
        let (start, length, mentions) = (self.input.at, draft.shown.tokens.len(), draft.mentions());
        draft.shown.symbol(Token::Comma);
        show(self, draft)?;
        if draft.mentions() == mentions {
            draft.shown.tokens.truncate(length);
        }
        Ok(self.input.since(start))
    }

    pub(super) fn show_elements(&mut self, draft: &mut Restated) -> Read<()> {
        self.list(|reader| reader.show_element(draft).map(drop)).map(drop)
    }

    /// `(a, b)`, `()` or `(subquery)`, as a bag.
    fn show_list(&mut self, draft: &mut Restated) -> Read<()> {
        self.show_bag(draft, |reader, draft| {
            if reader.encloses_query(reader.input.at) {
                return reader.show_part(draft, Self::show_subquery).map(drop);
            }
            reader.parenthesised(
                |reader| if reader.input.has(Kind::Close) { Ok(()) } else { reader.show_elements(draft) },
            )
        })
    }

    fn show_subquery(&mut self, draft: &mut Restated) -> Read<()> {
        let query = self.parenthesised(Self::query)?;
        draft.shown.subquery(query.span);
        draft.subqueries.push(query);
        Ok(())
    }

    /// One operand, without the operators before and after it.
    pub(super) fn show_operand(&mut self, draft: &mut Restated) -> Read<()> {
        match self.input.kind() {
            Some(Kind::Integer | Kind::Decimal | Kind::String | Kind::BitString) => self.show_literal(draft, 1),
            Some(Kind::Parameter) => self.show_literal(draft, 1),
            Some(Kind::Open) if self.encloses_query(self.input.at) => self.show_subquery(draft),
            Some(Kind::Open) => self.parenthesised(|reader| reader.show_parenthesised(draft)),
            Some(Kind::Word | Kind::QuotedName) => self.show_named(draft),
            _ => Err(self.unexpected()),
        }
    }

    fn show_literal(&mut self, draft: &mut Restated, length: usize) -> Read<()> {
        self.input.at += length;
        draft.shown.literal();
        Ok(())
    }

    fn show_parenthesised(&mut self, draft: &mut Restated) -> Read<()> {
        draft.shown.symbol(Token::LParen);
        self.show_expression(draft)?;
        if self.input.eat_kind(Kind::Comma) {
            // A row must not pass for its first field in parentheses, even if the others are left out.
            draft.shown.symbol(Token::Comma);
            draft.shown.literal();
            self.show_elements(draft)?;
        }
        draft.shown.symbol(Token::RParen);
        Ok(())
    }

    fn show_named(&mut self, draft: &mut Restated) -> Read<()> {
        let (tokens, start) = (self.tokens(), self.input.at);
        let opens = self.input.next_has(Kind::Open);
        match &*self.input.word() {
            "null" | "true" | "false" | "default" => self.show_literal(draft, 1),
            word if keywords::is_clock(word) && opens => {
                self.require(tokens.has(start + 2, Kind::Integer) && tokens.has(start + 3, Kind::Close))?;
                self.show_literal(draft, 4)
            }
            word if (keywords::is_clock(word) || keywords::is_session_value(word)) && !opens => {
                self.show_literal(draft, 1)
            }
            "case" => self.deeper(|reader| reader.show_case(draft)),
            "cast" | "treat" if opens => self.show_cast(draft),
            "array" if !opens => {
                self.input.at += 1;
                self.show_array(draft)
            }
            "array" | "exists" if opens => {
                self.input.at += 1;
                self.show_subquery(draft)
            }
            "row" if opens => {
                self.input.at += 1;
                self.show_bag(draft, |reader, draft| reader.parenthesised(|reader| reader.show_fields(draft)))
            }
            "collation" if tokens.is(start + 1, "for") => {
                self.input.at += 2;
                self.show_list(draft)
            }
            word if keywords::is_reserved(word) => Err(self.unexpected()),
            _ if self.input.typed_literal().is_some() => self.show_literal(draft, 0),
            _ if tokens.name_end(start).is_some_and(|end| tokens.has(end, Kind::Open)) => self.show_call(draft),
            _ => {
                self.input.at = self.take(|input| tokens.column_end(input.at))?;
                draft.shown.name(self.input.since(start));
                draft.columns += 1;
                Ok(())
            }
        }
    }

    fn show_fields(&mut self, draft: &mut Restated) -> Read<()> {
        if self.input.has(Kind::Close) { Ok(()) } else { self.show_elements(draft) }
    }

    fn show_cast(&mut self, draft: &mut Restated) -> Read<()> {
        self.input.at += 1;
        self.show_bag(draft, |reader, draft| {
            reader.parenthesised(|reader| {
                reader.show_element(draft)?;
                reader.expect(&["as"])?;
                reader.take(TokenCursor::type_name).map(drop)
            })
        })
    }

    fn show_case(&mut self, draft: &mut Restated) -> Read<()> {
        let start = self.input.at;
        self.input.at += 1;
        self.show_bag(draft, |reader, draft| {
            if !reader.input.is("when") {
                reader.show_element(draft)?;
            }
            reader.require(reader.input.is("when"))?;
            while reader.input.eat("when") {
                reader.show_element(draft)?;
                reader.expect(&["then"])?;
                reader.show_element(draft)?;
            }
            reader.after(&["else"], |reader| reader.show_element(draft))?;
            reader.expect(&["end"])
        })?;
        self.pair(start, self.input.at - 1);
        Ok(())
    }

    /// The brackets after `ARRAY`, or one of the rows in them.
    fn show_array(&mut self, draft: &mut Restated) -> Read<()> {
        self.expect_kind(Kind::OpenBracket)?;
        self.show_bag(draft, |reader, draft| {
            reader.deeper(|reader| match reader.input.kind() {
                Some(Kind::CloseBracket) => Ok(()),
                Some(Kind::OpenBracket) => {
                    reader.list(|reader| reader.show_part(draft, Self::show_array).map(drop)).map(drop)
                }
                _ => reader.show_elements(draft),
            })
        })?;
        self.expect_kind(Kind::CloseBracket)
    }

    /// Adds any run of subscripts, slices and fields to the open bag.
    pub(super) fn show_indirection(&mut self, draft: &mut Restated) -> Read<()> {
        loop {
            if self.input.eat_kind(Kind::Dot) {
                self.take(|input| (input.eat_operator("*") || input.label().is_some()).then_some(()))?;
            } else if self.input.eat_kind(Kind::OpenBracket) {
                if !self.input.has(Kind::Colon) {
                    self.deeper(|reader| reader.show_element(draft))?;
                }
                if self.input.eat_kind(Kind::Colon) && !self.input.has(Kind::CloseBracket) {
                    self.deeper(|reader| reader.show_element(draft))?;
                }
                self.expect_kind(Kind::CloseBracket)?;
            } else {
                return Ok(());
            }
        }
    }

    /// Adds an element of `GROUP BY` to the open bag, and says whether it makes sets of groups.
    pub(super) fn show_grouping(&mut self, draft: &mut Restated) -> Read<bool> {
        if self.input.has(Kind::Open) && self.input.next_has(Kind::Close) {
            self.input.at += 2;
        } else if self.input.next_has(Kind::Open) && self.input.eat_any(&["rollup", "cube"]) {
            self.parenthesised(|reader| reader.show_elements(draft))?;
        } else if self.input.eat_all(&["grouping", "sets"]) {
            self.parenthesised(|reader| reader.list(|reader| reader.show_grouping(draft)))?;
        } else {
            return self.show_element(draft).map(|_| false);
        }
        Ok(true)
    }
}

/// Stands for any suffix that binds more tightly than every operator.
fn show_suffix(shown: &mut Shown) {
    shown.symbol(Token::DoubleColon);
    shown.keywords(&[Keyword::BOOLEAN]);
}
