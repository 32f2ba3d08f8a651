//! The parser's position in PL/pgSQL code, and how it cuts out SQL text.

use super::ast::VariablePath;
use crate::sql::cursor::TokenCursor;
use crate::sql::tree::Span;
use crate::sql::{Kind, Tokens};

pub(super) struct CodeReader<'a> {
    pub input: TokenCursor<'a>,
    /// How many statements enclose the current one.
    pub depth: usize,
    /// A byte offset that has been passed, and its line.
    counted: (usize, usize),
}

impl<'a> CodeReader<'a> {
    pub fn new(tokens: Tokens<'a>) -> Self {
        Self { input: TokenCursor::new(tokens, 0), depth: 0, counted: (0, 1) }
    }

    pub fn line(&mut self) -> usize {
        let (tokens, (from, line)) = (self.input.tokens, self.counted);
        let to = tokens.bytes(Span::new(self.input.at, self.input.at + 1)).start.max(from);
        self.counted = (to, line + tokens.text[from..to].matches('\n').count());
        self.counted.1
    }

    pub fn expect(&mut self, keywords: &[&str]) -> Option<()> {
        self.input.eat_all(keywords).then_some(())
    }

    pub fn expect_semicolon(&mut self) -> Option<()> {
        self.input.eat_kind(Kind::Semicolon).then_some(())
    }

    pub fn eat_assignment(&mut self) -> bool {
        self.input.eat_operator(":=") || self.input.eat_operator("=")
    }

    /// Takes `<<name>>`.
    pub fn block_label(&mut self) -> Option<String> {
        let label = self.input.eat_operator("<<").then(|| self.input.label())??;
        self.input.eat_operator(">>").then_some(label)
    }

    /// Takes the tokens up to a semicolon or one of `ends` that no bracket encloses. As in Postgres, a `CASE` in a
    /// condition therefore needs parentheses.
    pub fn span_until(&mut self, ends: &[&str]) -> Span {
        let (tokens, start) = (self.input.tokens, self.input.at);
        let is_end = |at: usize| {
            let is_name = tokens.has(at.wrapping_sub(1), Kind::Dot);
            ends.iter().any(|end| tokens.token(at).eq_ignore_ascii_case(end)) && !is_name
        };
        while !self.input.is_done() && !self.input.has(Kind::Semicolon) && !is_end(self.input.at) {
            self.input.at = tokens.after(self.input.at);
        }
        self.input.since(start)
    }

    /// The text of [`Self::span_until`], unless it is empty.
    pub fn sql_until(&mut self, ends: &[&str]) -> Option<String> {
        let span = self.span_until(ends);
        (span.len() > 0).then(|| self.input.tokens.source(span).into())
    }

    pub fn expressions_until(&mut self, ends: &[&str]) -> Vec<String> {
        let (tokens, span) = (self.input.tokens, self.span_until(ends));
        tokens.parts(span).map(|part| tokens.source(part).into()).collect()
    }

    /// Takes a name, or `$1` and the like.
    pub fn variable(&mut self) -> Option<String> {
        let parameter = self.input.has(Kind::Parameter).then(|| self.input.tokens.token(self.input.at).to_owned());
        parameter.inspect(|_| self.input.at += 1).or_else(|| self.input.label())
    }

    pub fn path(&mut self) -> Option<VariablePath> {
        let mut path = vec![self.variable()?];
        while self.input.eat_kind(Kind::Dot) {
            path.push(self.input.label()?);
        }
        Some(path)
    }

    pub fn paths(&mut self) -> Option<Vec<VariablePath>> {
        let mut paths = vec![self.path()?];
        while self.input.eat_kind(Kind::Comma) {
            paths.push(self.path()?);
        }
        Some(paths)
    }
}
