//! A text with its tokens, and operations on them that need no grammar. An index out of range reads as no token.

use std::{borrow::Cow, ops::Range};

use super::{
    keywords::{self, Folded},
    lexer::{Kind, Token, each_token},
    quoting::unquote,
    tree::{Name, Span},
};

/// Postgres cuts longer names to this many bytes.
pub(super) const NAME_LENGTH: usize = 63;

#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    pub text: &'a str,
    pub list: &'a [Token],
}

impl<'a> Tokens<'a> {
    pub fn all(self) -> Span {
        Span::new(0, self.list.len())
    }

    /// The tokens of `span`, numbered from zero, over the same text.
    pub fn slice(self, span: Span) -> Tokens<'a> {
        let span = self.clamp(span);
        Tokens { text: self.text, list: &self.list[span.start..span.end] }
    }

    pub(super) fn kind(self, index: usize) -> Option<Kind> {
        self.list.get(index).map(|token| token.kind)
    }

    /// The token as it was written.
    pub fn token(self, index: usize) -> &'a str {
        self.list.get(index).and_then(|token| self.text.get(token.start as usize..token.end as usize)).unwrap_or("")
    }

    /// Whether the token is this word, unquoted.
    pub(super) fn is(self, index: usize, keyword: &str) -> bool {
        self.has(index, Kind::Word) && self.token(index).eq_ignore_ascii_case(keyword)
    }

    /// Any word or quoted name, as Postgres reads it.
    pub fn name(self, index: usize) -> Option<String> {
        let mut name = match self.kind(index)? {
            Kind::Word => self.token(index).to_ascii_lowercase(),
            Kind::QuotedName => unquote(self.token(index))?.into_owned(),
            _ => return None,
        };
        name.truncate(name.floor_char_boundary(NAME_LENGTH));
        Some(name)
    }

    /// The name that starts here, and the index after it.
    pub fn qualified_name(self, index: usize) -> Option<(Name, usize)> {
        let end = self.name_end(index)?;
        let schema = if end - index > 1 { Some(self.name(end - 3)?) } else { None };
        Some((Name { schema, name: self.name(end - 1)? }, end))
    }

    /// A string literal's value. Also `None` if an escape in it is invalid, or depends on the version of Postgres.
    pub fn string(self, index: usize) -> Option<Cow<'a, str>> {
        self.has(index, Kind::String).then(|| unquote(self.token(index)))?
    }

    /// A parameter's index. `$1` is 0.
    pub(super) fn parameter(self, index: usize) -> Option<usize> {
        let digits = self.token(index).get(1..).filter(|_| self.has(index, Kind::Parameter))?;
        usize::try_from(digits.parse::<i32>().ok()? - 1).ok()
    }

    /// The bytes of `span` in the text. An empty span is at the end of the token before it.
    pub fn bytes(self, span: Span) -> Range<usize> {
        let span = self.clamp(span);
        let end = self.list[..span.end].last().map_or(0, |token| token.end as usize);
        self.list[span.start..span.end].first().map_or(end, |token| token.start as usize)..end
    }

    pub fn source(self, span: Span) -> &'a str {
        self.text.get(self.bytes(span)).unwrap_or("")
    }

    /// The text with these spans replaced. They must be in order, and may be empty.
    pub fn edited(self, edits: &[(Span, String)]) -> String {
        let (mut text, mut done) = (String::new(), 0);
        for (span, edit) in edits {
            text.extend([self.source(Span::new(std::mem::replace(&mut done, span.end), span.start)), " ", edit, " "]);
        }
        text + self.source(Span::new(done, self.list.len()))
    }

    /// The bracket that closes the one at `index`.
    pub(super) fn close(self, index: usize) -> Option<usize> {
        let wanted = match self.kind(index)? {
            Kind::Open => Kind::Close,
            Kind::OpenBracket => Kind::CloseBracket,
            _ => return None,
        };
        let mut depth = 0;
        let length = self.list[index..].iter().position(|token| {
            depth += nesting(token.kind);
            depth == 0
        })?;
        self.has(index + length, wanted).then_some(index + length)
    }

    /// The index after this token, or after the brackets that it opens. Unclosed ones take all that is left.
    pub(super) fn after(self, index: usize) -> usize {
        match self.kind(index) {
            Some(Kind::Open | Kind::OpenBracket) => self.close(index).map_or(self.list.len(), |close| close + 1),
            _ => index + 1,
        }
    }

    /// Where the keyword first stands outside brackets. After a dot or `AS`, the word is a name.
    pub(super) fn find_keyword(self, span: Span, keyword: &str) -> Option<usize> {
        let outer = std::iter::successors(Some(span.start), |&index| Some(self.after(index)));
        outer
            .take_while(|&index| index < span.end)
            .find(|&index| self.is(index, keyword) && !self.follows_dot_or_as(index))
    }

    /// The parts between the commas that no bracket encloses.
    pub fn split(self, span: Span) -> Vec<Span> {
        self.parts(span).collect()
    }

    /// As [`Self::split`], one at a time.
    pub fn parts(self, span: Span) -> impl Iterator<Item = Span> {
        let span = self.clamp(span);
        let (mut start, mut depth) = (span.start, 0);
        let commas = (span.start..span.end).filter(move |&index| {
            depth += nesting(self.list[index].kind);
            self.list[index].kind == Kind::Comma && depth == 0
        });
        let ends = commas.chain((span.start < span.end).then_some(span.end));
        ends.map(move |end| Span::new(std::mem::replace(&mut start, end + 1), end))
    }

    /// `span` without the parentheses that enclose all of it.
    pub fn strip(self, span: Span) -> Span {
        let span = self.clamp(span);
        let list = self.slice(span).list;
        let pairs = list.iter().zip(list.iter().rev());
        let outer = pairs.take_while(|(first, last)| (first.kind, last.kind) == (Kind::Open, Kind::Close)).count();
        if outer == 0 {
            return span;
        }
        // A pair that closes early, as in `(a) + (b)`, does not enclose the span.
        let (mut depth, mut lowest) = (0, 0);
        for token in &list[outer..list.len() - outer] {
            depth += nesting(token.kind);
            lowest = lowest.min(depth);
        }
        let enclosing = outer.saturating_add_signed(lowest);
        Span::new(span.start + enclosing, span.end - enclosing)
    }

    /// Appends the statement's shape to a cache key. Two statements share a shape only if they differ in nothing but
    /// their strings and numbers.
    pub fn shape(self, key: &mut Vec<u8>) {
        /// No UTF-8 text has this byte.
        const END: u8 = 0xFF;
        for token in self.list {
            key.push(token.kind as u8);
            let text = || self.text.as_bytes().get(token.start as usize..token.end as usize).unwrap_or_default();
            match token.kind {
                Kind::Word | Kind::QuotedName | Kind::BitString | Kind::Parameter | Kind::Operator | Kind::Invalid => {
                    key.extend_from_slice(text());
                    key.push(END);
                }
                // `N'...'` implies a cast.
                Kind::String if matches!(text(), [b'n' | b'N', ..]) => key.push(END),
                _ => {}
            }
        }
    }

    /// Each statement that is not empty, without its semicolon.
    pub fn statements(self) -> Vec<Span> {
        let (mut statements, mut start, mut depth, mut bodies) = (Vec::new(), 0, 0usize, 0usize);
        let mut routine = self.creates_routine(0);
        for (index, token) in self.list.iter().enumerate() {
            match token.kind {
                Kind::Open => depth += 1,
                Kind::Close => depth = depth.saturating_sub(1),
                Kind::Semicolon if depth == 0 && bodies == 0 => {
                    statements.extend((start < index).then_some(Span::new(start, index)));
                    start = index + 1;
                    routine = self.creates_routine(start);
                }
                // The `END` of a `BEGIN ATOMIC` body follows a semicolon, unlike that of a `CASE`.
                Kind::Semicolon if depth == 0 && self.is(index + 1, "end") => bodies -= 1,
                Kind::Word if routine && depth == 0 && bodies == 0 && self.are(index, &["begin", "atomic"]) => {
                    bodies += usize::from(!self.is(index + 2, "end"));
                }
                _ => {}
            }
        }
        statements.extend((start < self.list.len()).then_some(Span::new(start, self.list.len())));
        statements
    }

    fn creates_routine(self, start: usize) -> bool {
        let noun = || if self.are(start + 1, &["or", "replace"]) { start + 3 } else { start + 1 };
        self.is(start, "create") && matches!(&*self.word(noun()), "function" | "procedure")
    }

    fn clamp(self, span: Span) -> Span {
        let end = span.end.min(self.list.len());
        Span::new(span.start.min(end), end)
    }

    pub(super) fn has(self, index: usize, kind: Kind) -> bool {
        self.kind(index) == Some(kind)
    }

    pub(super) fn word(self, index: usize) -> Folded {
        if self.has(index, Kind::Word) { Folded::new(self.token(index)) } else { Folded::default() }
    }

    /// Whether these words start here.
    pub(super) fn are(self, index: usize, keywords: &[&str]) -> bool {
        keywords.iter().enumerate().all(|(offset, keyword)| self.is(index + offset, keyword))
    }

    pub(super) fn is_operator(self, index: usize, operator: &str) -> bool {
        self.has(index, Kind::Operator) && self.token(index) == operator
    }

    pub(super) fn is_sign(self, index: usize) -> bool {
        matches!(self.token(index), "+" | "-")
    }

    pub(super) fn is_number(self, index: usize) -> bool {
        matches!(self.kind(index), Some(Kind::Integer | Kind::Decimal))
    }

    /// Any word or quoted name.
    pub(super) fn is_label(self, index: usize) -> bool {
        matches!(self.kind(index), Some(Kind::Word | Kind::QuotedName))
    }

    /// A label that can name a table or a column.
    pub(super) fn is_identifier(self, index: usize) -> bool {
        let word = &*self.word(index);
        self.is_label(index) && !keywords::is_reserved(word) && !keywords::is_reserved_for_functions(word)
    }

    /// Whether the token follows a dot or `AS`, where a keyword can be a plain name.
    pub(super) fn follows_dot_or_as(self, index: usize) -> bool {
        index > 0 && (self.has(index - 1, Kind::Dot) || self.is(index - 1, "as"))
    }

    /// The index after the labels, joined by dots, that start here.
    pub(super) fn name_end(self, index: usize) -> Option<usize> {
        let mut end = self.is_label(index).then(|| index + 1)?;
        while self.has(end, Kind::Dot) && self.is_label(end + 1) {
            end += 2;
        }
        Some(end)
    }

    /// Whether a keyword here starts a query that only reads, or a `WITH`.
    pub(super) fn starts_query(self, index: usize) -> bool {
        match &*self.word(index) {
            "select" | "table" | "with" => true,
            "values" => self.has(index + 1, Kind::Open),
            _ => false,
        }
    }
}

/// By how much a token changes the depth of brackets.
pub(super) fn nesting(kind: Kind) -> isize {
    match kind {
        Kind::Open | Kind::OpenBracket => 1,
        Kind::Close | Kind::CloseBracket => -1,
        _ => 0,
    }
}

/// The text with each parameter replaced by the one that `new` gives for it, if any. `$1` is 0.
pub fn renumber_parameters(text: &str, mut new: impl FnMut(usize) -> Option<usize>) -> String {
    let (mut out, mut done) = (String::with_capacity(text.len()), 0);
    each_token(text, |token| {
        if let Some(number) = (Tokens { text, list: &[token] }).parameter(0).and_then(&mut new) {
            out.extend([&text[done..token.start as usize], &format!("${}", number + 1)]);
            done = token.end as usize;
        }
    });
    out + &text[done..]
}

/// The text before each parameter with that parameter's number, from 0, and then the text after the last.
pub fn split_at_parameters(text: &str) -> (Vec<(&str, usize)>, &str) {
    let (mut pieces, mut done) = (Vec::new(), 0);
    each_token(text, |token| {
        if let Some(number) = (Tokens { text, list: &[token] }).parameter(0) {
            pieces.push((&text[done..token.start as usize], number));
            done = token.end as usize;
        }
    });
    (pieces, &text[done..])
}
