//! Reads a query or a write into a [`Query`]. No type of sqlparser's leaves this module.
//!
//! sqlparser gives expressions and joins their structure, but its spans are inexact, it takes other dialects' keywords
//! for keywords, and it backtracks. So the boundaries of clauses are found in our tokens, and sqlparser is [`show`]n
//! one expression or one chain of joins at a time, in a small vocabulary that it reads as Postgres does. It must take
//! exactly the tokens shown, and its tree must hold every operand among them.
//!
//! Invariant: a statement is read to its end or not at all. A tree is no promise that Postgres will accept it.

mod engine;
mod expression;
mod form;
mod from;
mod query;
mod select;
mod show;
#[cfg(test)]
mod tests;
mod walk;
mod write;

use std::fmt;

use super::{
    Kind, Tokens,
    cursor::TokenCursor,
    scan,
    tree::{Name, Query, Span},
};

/// Why a statement has no tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable(pub String);

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

type Read<T> = Result<T, Unreadable>;

/// However high the configured bounds, no tree is deeper than this, so that it can be dropped on any thread.
const MAX_DEPTH: usize = 1000;

/// Reads one statement, without its semicolon.
pub fn parse(tokens: Tokens) -> Result<Query, Unreadable> {
    let mut reader = Reader::new(tokens)?;
    let query = reader.statement()?;
    reader.require(reader.input.is_done())?;
    reader.check_nothing_missed()?;
    Ok(query)
}

/// What a token was read as, where its spelling leaves that open.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NameRole {
    Other,
    /// It starts a query or a relation of the tree, or is a label that only looks as if it did.
    Accounted,
    And,
    Or,
    Equals,
}

struct Reader<'a> {
    input: TokenCursor<'a>,
    /// For a bracket, `CASE` or `END`, the index of the other of the pair. For any other token, its own.
    partners: Vec<u32>,
    roles: Vec<NameRole>,
    depth: usize,
}

impl<'a> Reader<'a> {
    fn new(tokens: Tokens<'a>) -> Read<Self> {
        let mut reader = Self {
            input: TokenCursor::new(tokens, 0),
            partners: (0..tokens.list.len() as u32).collect(),
            roles: vec![NameRole::Other; tokens.list.len()],
            depth: 0,
        };
        let mut unclosed = Vec::new();
        for (index, token) in tokens.list.iter().enumerate() {
            match token.kind {
                Kind::Open | Kind::OpenBracket if unclosed.len() == MAX_DEPTH => return Err(too_deep()),
                Kind::Open => unclosed.push((index, Kind::Close)),
                Kind::OpenBracket => unclosed.push((index, Kind::CloseBracket)),
                Kind::Close | Kind::CloseBracket => match unclosed.pop() {
                    Some((open, wanted)) if wanted == token.kind => reader.pair(open, index),
                    _ => return Err(unexpected(tokens, index)),
                },
                Kind::Invalid => return Err(unexpected(tokens, index)),
                _ => {}
            }
        }
        if unclosed.is_empty() { Ok(reader) } else { Err(unexpected(tokens, tokens.list.len())) }
    }

    /// A second opinion from a reading that needs no grammar, in case a gap in this one hid a table.
    fn check_nothing_missed(&self) -> Read<()> {
        let tokens = self.tokens();
        let keywords = (0..tokens.list.len()).filter(|&index| {
            tokens.has(index, Kind::Word)
                && tokens.starts_query(index)
                && !tokens.is(index, "with")
                && !tokens.has(index.wrapping_sub(1), Kind::Dot)
        });
        let relations = scan::relations(tokens).into_iter().map(|(index, _)| index);
        match keywords.chain(relations).find(|&index| self.roles.get(index) != Some(&NameRole::Accounted)) {
            Some(index) => Err(Unreadable(format!("cannot tell what \"{}\" stands for", excerpt(tokens, index)))),
            None => Ok(()),
        }
    }

    fn tokens(&self) -> Tokens<'a> {
        self.input.tokens
    }

    fn pair(&mut self, open: usize, close: usize) {
        self.partners.swap(open, close);
    }

    fn partner(&self, index: usize) -> usize {
        self.partners.get(index).map_or(index, |&partner| partner as usize)
    }

    /// What is inside the parentheses, if `span` is one pair of them.
    fn inside(&self, span: Span) -> Option<Span> {
        (self.tokens().has(span.start, Kind::Open) && self.partner(span.start) + 1 == span.end)
            .then(|| Span::new(span.start + 1, span.end - 1))
    }

    /// As [`Tokens::strip`], without reading all of `span`.
    fn strip(&self, mut span: Span) -> Span {
        while let Some(inside) = self.inside(span) {
            span = inside;
        }
        span
    }

    /// Whether a parenthesis here encloses a query, rather than an expression or a join that starts with one.
    fn encloses_query(&self, mut open: usize) -> bool {
        let tokens = self.tokens();
        if !tokens.has(open, Kind::Open) {
            return false;
        }
        while tokens.has(open + 1, Kind::Open) {
            let after = self.partner(open + 1) + 1;
            let goes_on = matches!(
                &*tokens.word(after),
                "union" | "intersect" | "except" | "order" | "limit" | "offset" | "fetch" | "for"
            );
            if !goes_on && after != self.partner(open) {
                return false;
            }
            open += 1;
        }
        tokens.starts_query(open + 1)
    }

    fn mark(&mut self, index: usize, role: NameRole) {
        if let Some(slot) = self.roles.get_mut(index) {
            *slot = role;
        }
    }

    /// Every recursion goes through here.
    fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        if self.depth >= MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let result = stacker::maybe_grow(256 << 10, 4 << 20, || read(self));
        self.depth -= 1;
        result
    }

    fn unexpected(&self) -> Unreadable {
        unexpected(self.tokens(), self.input.at)
    }

    fn require(&self, holds: bool) -> Read<()> {
        if holds { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Takes what must come next.
    fn take<T>(&mut self, read: impl FnOnce(&mut TokenCursor<'a>) -> Option<T>) -> Read<T> {
        read(&mut self.input).ok_or_else(|| self.unexpected())
    }

    fn expect(&mut self, keywords: &[&str]) -> Read<()> {
        self.take(|input| input.eat_all(keywords).then_some(()))
    }

    fn expect_any(&mut self, keywords: &[&str]) -> Read<()> {
        self.take(|input| input.eat_any(keywords).then_some(()))
    }

    fn expect_kind(&mut self, kind: Kind) -> Read<()> {
        self.take(|input| input.eat_kind(kind).then_some(()))
    }

    /// Takes a word that [`Self::check_nothing_missed`] will ask about.
    fn account_for(&mut self, keyword: &str) -> bool {
        let found = self.input.eat(keyword);
        if found {
            self.mark(self.input.at - 1, NameRole::Accounted);
        }
        found
    }

    /// Takes a name that may be any keyword.
    fn label(&mut self) -> Read<String> {
        self.mark(self.input.at, NameRole::Accounted);
        self.take(TokenCursor::label)
    }

    fn relation_name(&mut self) -> Read<Name> {
        let only = usize::from(self.input.is("only"));
        let parenthesis = usize::from(self.tokens().has(self.input.at + only, Kind::Open));
        self.mark(self.input.at + only + parenthesis, NameRole::Accounted);
        self.take(TokenCursor::relation_name)
    }

    /// Reads what follows `keywords`, if they are next.
    fn after<T>(&mut self, keywords: &[&str], read: impl FnOnce(&mut Self) -> Read<T>) -> Read<Option<T>> {
        self.input.eat_all(keywords).then(|| read(self)).transpose()
    }

    /// One or more, with commas between.
    fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        let mut elements = vec![read(self)?];
        while self.input.eat_kind(Kind::Comma) {
            elements.push(read(self)?);
        }
        Ok(elements)
    }

    fn parenthesised<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        self.expect_kind(Kind::Open)?;
        let inside = self.deeper(read)?;
        self.expect_kind(Kind::Close)?;
        Ok(inside)
    }
}

fn unexpected(tokens: Tokens, index: usize) -> Unreadable {
    Unreadable(match tokens.kind(index) {
        Some(_) => format!("unexpected \"{}\"", excerpt(tokens, index)),
        None => "unexpected end of statement".into(),
    })
}

fn excerpt(tokens: Tokens<'_>, index: usize) -> &str {
    let token = tokens.token(index);
    &token[..token.floor_char_boundary(40)]
}

fn too_deep() -> Unreadable {
    Unreadable("nested too deeply".into())
}

/// sqlparser's tree is not the one that the tokens call for.
fn disagreement() -> Unreadable {
    Unreadable("ambiguous syntax".into())
}
