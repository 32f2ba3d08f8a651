//! A position among a statement's tokens. The `eat` methods advance only if they match.

use super::{
    Kind, Tokens,
    keywords::Folded,
    tree::{ColumnRef, Name, Span},
};

#[derive(Clone, Copy)]
pub(super) struct TokenCursor<'a> {
    pub tokens: Tokens<'a>,
    pub at: usize,
}

impl<'a> TokenCursor<'a> {
    pub fn new(tokens: Tokens<'a>, at: usize) -> Self {
        Self { tokens, at }
    }

    pub fn is_done(&self) -> bool {
        self.at >= self.tokens.list.len()
    }

    pub fn kind(&self) -> Option<Kind> {
        self.tokens.kind(self.at)
    }

    pub fn word(&self) -> Folded {
        self.tokens.word(self.at)
    }

    pub fn is(&self, keyword: &str) -> bool {
        self.tokens.is(self.at, keyword)
    }

    pub fn are(&self, keywords: &[&str]) -> bool {
        self.tokens.are(self.at, keywords)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.tokens.has(self.at, kind)
    }

    pub fn next_has(&self, kind: Kind) -> bool {
        self.tokens.has(self.at + 1, kind)
    }

    /// From `start` to here.
    pub fn since(&self, start: usize) -> Span {
        Span::new(start, self.at)
    }

    /// Takes all that is left, if anything is.
    pub fn rest(&mut self) -> Option<Span> {
        let rest = (!self.is_done()).then_some(Span::new(self.at, self.tokens.list.len()))?;
        self.at = rest.end;
        Some(rest)
    }

    pub fn eat(&mut self, keyword: &str) -> bool {
        self.advance_if(self.is(keyword), 1)
    }

    pub fn eat_all(&mut self, keywords: &[&str]) -> bool {
        self.advance_if(self.are(keywords), keywords.len())
    }

    pub fn eat_any(&mut self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.eat(keyword))
    }

    pub fn eat_kind(&mut self, kind: Kind) -> bool {
        self.advance_if(self.has(kind), 1)
    }

    pub fn eat_operator(&mut self, operator: &str) -> bool {
        self.advance_if(self.tokens.is_operator(self.at, operator), 1)
    }

    /// Takes a pair of parentheses, and gives what is between them.
    pub fn eat_parentheses(&mut self) -> Option<Span> {
        let inside = Span::new(self.at + 1, self.has(Kind::Open).then(|| self.tokens.close(self.at))??);
        self.at = inside.end + 1;
        Some(inside)
    }

    pub fn advance_if(&mut self, matched: bool, count: usize) -> bool {
        self.at += if matched { count } else { 0 };
        matched
    }

    /// Takes any word or quoted name.
    pub fn label(&mut self) -> Option<String> {
        self.tokens.name(self.at).inspect(|_| self.at += 1)
    }

    /// Takes a name that is not a reserved word.
    pub fn identifier(&mut self) -> Option<String> {
        self.tokens.is_identifier(self.at).then(|| self.label())?
    }

    /// Takes `a, b, c`.
    pub fn identifiers(&mut self) -> Option<Vec<String>> {
        let mut names = vec![self.identifier()?];
        while self.eat_kind(Kind::Comma) {
            names.push(self.identifier()?);
        }
        Some(names)
    }

    /// Takes `(a, b, c)`, if a parenthesis is next.
    pub fn column_list(&mut self) -> Option<Vec<String>> {
        if !self.eat_kind(Kind::Open) {
            return Some(Vec::new());
        }
        self.identifiers().filter(|_| self.eat_kind(Kind::Close))
    }

    pub fn string(&mut self) -> Option<String> {
        self.tokens.string(self.at).map(String::from).inspect(|_| self.at += 1)
    }

    pub fn qualified_name(&mut self) -> Option<Name> {
        let (name, end) = self.tokens.qualified_name(self.at).filter(|_| self.tokens.is_identifier(self.at))?;
        self.at = end;
        Some(name)
    }

    /// Takes `a`, `t.a`, `t.*` or the like.
    pub fn column(&mut self) -> Option<ColumnRef> {
        let (tokens, start) = (self.tokens, self.at);
        let end = tokens.name_end(start).filter(|_| tokens.is_identifier(start))?;
        let parts = (start..end).step_by(2).map(|index| tokens.name(index)).collect::<Option<_>>()?;
        let star = tokens.has(end, Kind::Dot) && tokens.is_operator(end + 1, "*");
        self.at = if star { end + 2 } else { end };
        Some(ColumnRef { parts, star, span: self.since(start) })
    }

    /// Takes `name`, `name *`, `ONLY name` or `ONLY (name)`.
    pub fn relation_name(&mut self) -> Option<Name> {
        if self.eat("only") {
            let parenthesised = self.eat_kind(Kind::Open);
            return self.qualified_name().filter(|_| !parenthesised || self.eat_kind(Kind::Close));
        }
        let name = self.qualified_name()?;
        self.eat_operator("*");
        Some(name)
    }
}
