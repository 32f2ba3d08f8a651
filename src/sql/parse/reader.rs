//! The parser's position in a statement, and the steps that every part of the grammar uses.

use crate::sql::cursor::TokenCursor;
use crate::sql::scan::relations;
use crate::sql::tree::Name;
use crate::sql::{Kind, Tokens};

/// Why a statement has no tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable(pub String);

pub(super) type Read<T> = Result<T, Unreadable>;

/// No query nests deeper than this, however high the configured bounds, so that a tree can be dropped on any thread's
/// stack.
pub(super) const MAX_DEPTH: usize = 1000;

pub(super) struct Reader<'a> {
    pub input: TokenCursor<'a>,
    /// For a bracket, the index of the other bracket of the pair. For any other token, its own index.
    partners: Vec<u32>,
    /// The token starts a query or a relation in the tree, or is a label that only looks as if it did.
    accounted: Vec<bool>,
    pub depth: usize,
    /// How many columns, calls and subqueries have been read.
    pub references: usize,
}

impl<'a> Reader<'a> {
    pub fn new(tokens: Tokens<'a>) -> Read<Self> {
        let mut reader = Self {
            input: TokenCursor::new(tokens, 0),
            partners: (0..tokens.list.len() as u32).collect(),
            accounted: vec![false; tokens.list.len()],
            depth: 0,
            references: 0,
        };
        let mut unclosed = Vec::new();
        for (index, token) in tokens.list.iter().enumerate() {
            match token.kind {
                Kind::Open | Kind::OpenBracket if unclosed.len() == MAX_DEPTH => return Err(too_deep()),
                Kind::Open => unclosed.push((index, Kind::Close)),
                Kind::OpenBracket => unclosed.push((index, Kind::CloseBracket)),
                Kind::Close | Kind::CloseBracket => match unclosed.pop() {
                    Some((open, wanted)) if wanted == token.kind => reader.partners.swap(open, index),
                    _ => return Err(unexpected(tokens, index)),
                },
                Kind::Invalid => return Err(unexpected(tokens, index)),
                _ => {}
            }
        }
        if unclosed.is_empty() { Ok(reader) } else { Err(unexpected(tokens, tokens.list.len())) }
    }

    /// Checks that the statement has ended, and that the tree has every relation and subquery that a token scan finds.
    /// A gap in the grammar must not hide a table.
    pub fn finish(&self) -> Read<()> {
        self.require(self.input.is_done())?;
        let tokens = self.tokens();
        let keywords = (0..tokens.list.len()).filter(|&index| {
            tokens.has(index, Kind::Word)
                && tokens.starts_query(index)
                && !tokens.is(index, "with")
                && !tokens.has(index.wrapping_sub(1), Kind::Dot)
        });
        let relations = relations(tokens).into_iter().map(|(index, _)| index);
        match keywords.chain(relations).find(|&index| self.accounted.get(index) != Some(&true)) {
            Some(index) => Err(Unreadable(format!("cannot tell what \"{}\" stands for", excerpt(tokens, index)))),
            None => Ok(()),
        }
    }

    pub fn tokens(&self) -> Tokens<'a> {
        self.input.tokens
    }

    fn partner(&self, index: usize) -> usize {
        self.partners.get(index).map_or(index, |&partner| partner as usize)
    }

    /// Whether a parenthesis here encloses a query, rather than an expression or a join that starts with one.
    pub fn encloses_query(&self, mut open: usize) -> bool {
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

    fn account(&mut self, index: usize) {
        self.accounted.get_mut(index).into_iter().for_each(|accounted| *accounted = true);
    }

    /// Bounds the depth and grows the stack. Every recursion of the parser goes through here.
    pub fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        if self.depth >= MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let result = stacker::maybe_grow(256 << 10, 4 << 20, || read(self));
        self.depth -= 1;
        result
    }

    pub fn unexpected(&self) -> Unreadable {
        unexpected(self.tokens(), self.input.at)
    }

    pub fn require(&self, holds: bool) -> Read<()> {
        if holds { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Takes what must come next.
    pub fn take<T>(&mut self, read: impl FnOnce(&mut TokenCursor<'a>) -> Option<T>) -> Read<T> {
        read(&mut self.input).ok_or_else(|| self.unexpected())
    }

    pub fn expect(&mut self, keywords: &[&str]) -> Read<()> {
        self.take(|input| input.eat_all(keywords).then_some(()))
    }

    pub fn expect_any(&mut self, keywords: &[&str]) -> Read<()> {
        self.take(|input| input.eat_any(keywords).then_some(()))
    }

    pub fn expect_kind(&mut self, kind: Kind) -> Read<()> {
        self.take(|input| input.eat_kind(kind).then_some(()))
    }

    /// Takes a keyword that starts a query, and notes for [`Self::finish`] that the tree has it.
    pub fn account_for(&mut self, keyword: &str) -> bool {
        let found = self.input.eat(keyword);
        if found {
            self.account(self.input.at - 1);
        }
        found
    }

    /// Takes a name that may be any keyword.
    pub fn label(&mut self) -> Read<String> {
        self.account(self.input.at);
        self.take(TokenCursor::label)
    }

    pub fn relation_name(&mut self) -> Read<Name> {
        let only = usize::from(self.input.is("only"));
        let parenthesis = usize::from(self.tokens().has(self.input.at + only, Kind::Open));
        self.account(self.input.at + only + parenthesis);
        self.take(TokenCursor::relation_name)
    }

    /// Reads what follows `keywords`, if they are next.
    pub fn after<T>(&mut self, keywords: &[&str], read: impl FnOnce(&mut Self) -> Read<T>) -> Read<Option<T>> {
        self.input.eat_all(keywords).then(|| read(self)).transpose()
    }

    /// Reads one or more elements, with commas between them.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        let mut elements = vec![read(self)?];
        while self.input.eat_kind(Kind::Comma) {
            elements.push(read(self)?);
        }
        Ok(elements)
    }

    pub fn parenthesised<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        self.expect_kind(Kind::Open)?;
        let inside = self.deeper(read)?;
        self.expect_kind(Kind::Close)?;
        Ok(inside)
    }
}

pub(super) fn unexpected(tokens: Tokens, index: usize) -> Unreadable {
    Unreadable(match tokens.kind(index) {
        Some(_) => format!("unexpected \"{}\"", excerpt(tokens, index)),
        None => "unexpected end of statement".into(),
    })
}

fn excerpt(tokens: Tokens<'_>, index: usize) -> &str {
    let token = tokens.token(index);
    &token[..token.floor_char_boundary(40)]
}

pub(super) fn too_deep() -> Unreadable {
    Unreadable("nested too deeply".into())
}

/// The error for a tree of sqlparser's that does not match the tokens.
pub(super) fn disagreement() -> Unreadable {
    Unreadable("ambiguous syntax".into())
}
