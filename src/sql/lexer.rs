//! Cuts text into tokens where Postgres's `scan.l` does, with `standard_conforming_strings` on.
//!
//! Every statement passes through here, so it takes linear time and allocates nothing but the list. Tokens start and
//! end on character boundaries, and all that lies between them is white space and comments.

use memchr::{memchr, memchr2, memmem};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// A keyword or an unquoted name.
    Word,
    QuotedName,
    /// A string literal, with its prefix, its continuations on later lines and its `UESCAPE`.
    String,
    BitString,
    Integer,
    Decimal,
    Parameter,
    /// Any operator, and also `*`, `=>`, `:=` and PL/pgSQL's `..`.
    Operator,
    Open,
    Close,
    OpenBracket,
    CloseBracket,
    Comma,
    Semicolon,
    Dot,
    /// `::`.
    Cast,
    Colon,
    Invalid,
}

/// `start` and `end` are byte offsets. Packed, since a long list has two tokens for each value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, packed)]
pub struct Token {
    pub(super) kind: Kind,
    pub start: u32,
    pub end: u32,
}

/// Replaces the contents of `into` with the tokens of `text`.
pub fn lex(text: &str, into: &mut Vec<Token>) {
    into.clear();
    each_token(text, |token| into.push(token));
}

#[inline]
pub(super) fn each_token(text: &str, mut visit: impl FnMut(Token)) {
    let mut push = |kind, start: usize, end: usize| visit(Token { kind, start: start as u32, end: end as u32 });
    if u32::try_from(text.len()).is_err() {
        return push(Kind::Invalid, 0, 0);
    }
    let text = Bytes(text.as_bytes());
    let mut at = text.skip_blank(0);
    while at < text.0.len() {
        let (kind, end) = if text.starts(at, b"/*") {
            (Kind::Invalid, text.0.len())
        } else if text.has(at, OPERATOR) {
            let (mut end, signs_end) = text.operator(at);
            // Pushing the trailing signs here avoids rescanning a long run for each of them, which would be quadratic.
            while end < signs_end {
                push(Kind::Operator, at, end);
                (at, end) = (end, end + 1);
            }
            (Kind::Operator, end)
        } else {
            text.token(at)
        };
        push(kind, at, end);
        at = text.skip_blank(end);
    }
}

const SPACE: u8 = 1;
const LETTER: u8 = 2;
const DIGIT: u8 = 4;
const DOLLAR: u8 = 8;
const OPERATOR: u8 = 16;
/// An operator character that standard SQL lacks.
const UNUSUAL: u8 = 32;
const WORD: u8 = LETTER | DIGIT | DOLLAR;

static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < classes.len() {
        classes[byte] = match byte as u8 {
            b' ' | b'\t'..=b'\r' => SPACE,
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.. => LETTER,
            b'0'..=b'9' => DIGIT,
            b'$' => DOLLAR,
            b'+' | b'-' | b'*' | b'/' | b'<' | b'>' | b'=' => OPERATOR,
            b'~' | b'!' | b'@' | b'#' | b'%' | b'^' | b'&' | b'|' | b'`' | b'?' => OPERATOR | UNUSUAL,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

/// How a quote can be escaped inside a string.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Escapes {
    None,
    Doubling,
    Backslash,
}

/// Text that reads as NUL past its end. Methods take an offset, and return the offset after what they read.
#[derive(Clone, Copy)]
pub(super) struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    fn byte(self, at: usize) -> u8 {
        self.0.get(at).copied().unwrap_or(0)
    }

    fn rest(self, at: usize) -> &'a [u8] {
        self.0.get(at..).unwrap_or_default()
    }

    fn has(self, at: usize, classes: u8) -> bool {
        CLASSES[usize::from(self.byte(at))] & classes != 0
    }

    fn starts(self, at: usize, pair: &[u8; 2]) -> bool {
        self.byte(at) == pair[0] && self.byte(at + 1) == pair[1]
    }

    fn skip(self, mut at: usize, classes: u8) -> usize {
        while self.has(at, classes) {
            at += 1;
        }
        at
    }

    /// Skips white space and comments. Stops before a comment that never ends.
    #[inline]
    pub fn skip_blank(self, mut at: usize) -> usize {
        loop {
            at = self.skip(at, SPACE);
            if self.starts(at, b"--") {
                at = self.line_end(at);
            } else if self.starts(at, b"/*")
                && let Some(end) = self.comment(at)
            {
                at = end;
            } else {
                return at;
            }
        }
    }

    fn line_end(self, at: usize) -> usize {
        memchr2(b'\n', b'\r', self.rest(at)).map_or(self.0.len(), |found| at + found)
    }

    fn comment(self, mut at: usize) -> Option<usize> {
        let mut depth = 0usize;
        loop {
            at += memchr2(b'/', b'*', self.rest(at))?;
            if self.starts(at, b"/*") {
                (at, depth) = (at + 2, depth + 1);
            } else if self.starts(at, b"*/") {
                (at, depth) = (at + 2, depth - 1);
                if depth == 0 {
                    return Some(at);
                }
            } else {
                at += 1;
            }
        }
    }

    #[inline]
    fn token(self, at: usize) -> (Kind, usize) {
        let closed = |kind, end: Option<usize>| end.map_or((Kind::Invalid, self.0.len()), |end| (kind, end));
        match (self.byte(at), self.byte(at + 1)) {
            (b'(', _) => (Kind::Open, at + 1),
            (b')', _) => (Kind::Close, at + 1),
            (b'[', _) => (Kind::OpenBracket, at + 1),
            (b']', _) => (Kind::CloseBracket, at + 1),
            (b',', _) => (Kind::Comma, at + 1),
            (b';', _) => (Kind::Semicolon, at + 1),
            (b':', b':') => (Kind::Cast, at + 2),
            (b':', b'=') | (b'.', b'.') => (Kind::Operator, at + 2),
            (b':', _) => (Kind::Colon, at + 1),
            (b'0'..=b'9', _) | (b'.', b'0'..=b'9') => self.number(at),
            (b'.', _) => (Kind::Dot, at + 1),
            (b'\'', _) => closed(Kind::String, self.string(at, Escapes::Doubling)),
            (b'e' | b'E', b'\'') => closed(Kind::String, self.string(at + 1, Escapes::Backslash)),
            (b'n' | b'N', b'\'') => closed(Kind::String, self.string(at + 1, Escapes::Doubling)),
            (b'b' | b'B' | b'x' | b'X', b'\'') => closed(Kind::BitString, self.string(at + 1, Escapes::None)),
            (b'"', _) => self.quoted_name(at),
            (b'u' | b'U', b'&') if self.byte(at + 2) == b'\'' => {
                self.with_uescape(closed(Kind::String, self.string(at + 2, Escapes::Doubling)))
            }
            (b'u' | b'U', b'&') if self.byte(at + 2) == b'"' => self.with_uescape(self.quoted_name(at + 2)),
            (b'$', b'0'..=b'9') => self.without_junk(Kind::Parameter, self.skip(at + 1, DIGIT)),
            (b'$', _) => self.dollar_string(at),
            _ if self.has(at, LETTER) => (Kind::Word, self.skip(at + 1, WORD)),
            _ => (Kind::Invalid, at + 1),
        }
    }

    /// The end of the operator, and the end of the signs that follow without being part of it, as in `a=-1`.
    fn operator(self, start: usize) -> (usize, usize) {
        let mut run_end = start + 1;
        while self.has(run_end, OPERATOR) && !self.starts(run_end, b"--") && !self.starts(run_end, b"/*") {
            run_end += 1;
        }
        let mut end = run_end;
        if !(start..run_end).any(|at| self.has(at, UNUSUAL)) {
            while end > start + 1 && matches!(self.byte(end - 1), b'+' | b'-') {
                end -= 1;
            }
        }
        (end, run_end)
    }

    fn number(self, start: usize) -> (Kind, usize) {
        let radix = match (self.byte(start), self.byte(start + 1)) {
            (b'0', b'x' | b'X') => 16,
            (b'0', b'o' | b'O') => 8,
            (b'0', b'b' | b'B') => 2,
            _ => 10,
        };
        if radix != 10 {
            let end = self.digits(start + 2, radix);
            return self.without_junk(Kind::Integer, if end > start + 2 { end } else { start + 1 });
        }
        let (mut kind, mut end) = (Kind::Integer, self.digits(start, 10));
        if self.byte(end) == b'.' && self.byte(end + 1) != b'.' {
            (kind, end) = (Kind::Decimal, if self.has(end + 1, DIGIT) { self.digits(end + 1, 10) } else { end + 1 });
        }
        if matches!(self.byte(end), b'e' | b'E') {
            let exponent = end + 1 + usize::from(matches!(self.byte(end + 1), b'+' | b'-'));
            if self.has(exponent, DIGIT) {
                (kind, end) = (Kind::Decimal, self.digits(exponent, 10));
            }
        }
        self.without_junk(kind, end)
    }

    fn digits(self, mut at: usize, radix: u32) -> usize {
        loop {
            let digit = at + usize::from(self.byte(at) == b'_');
            if !char::from(self.byte(digit)).is_digit(radix) {
                return at;
            }
            at = digit + 1;
        }
    }

    fn without_junk(self, kind: Kind, end: usize) -> (Kind, usize) {
        if self.has(end, LETTER) { (Kind::Invalid, self.skip(end, WORD)) } else { (kind, end) }
    }

    fn string(self, mut open: usize, escapes: Escapes) -> Option<usize> {
        loop {
            let end = self.quoted(open, escapes)?;
            match self.continuation(end) {
                Some(next) => open = next,
                None => return Some(end),
            }
        }
    }

    /// From the quote at `open` to the one that closes it.
    pub fn quoted(self, open: usize, escapes: Escapes) -> Option<usize> {
        let quote = self.byte(open);
        let mut at = open + 1;
        loop {
            at += match escapes {
                Escapes::Backslash => memchr2(quote, b'\\', self.rest(at))?,
                _ => memchr(quote, self.rest(at))?,
            };
            if self.byte(at) == quote && (escapes == Escapes::None || self.byte(at + 1) != quote) {
                return Some(at + 1);
            }
            at += 2;
        }
    }

    /// The quote that carries a string on after a line break. Only `--` comments may come between.
    pub fn continuation(self, mut at: usize) -> Option<usize> {
        let mut new_line = false;
        loop {
            match self.byte(at) {
                b'\'' if new_line => return Some(at),
                b'\n' | b'\r' => (at, new_line) = (at + 1, true),
                _ if self.has(at, SPACE) => at += 1,
                _ if self.starts(at, b"--") => at = self.line_end(at),
                _ => return None,
            }
        }
    }

    fn quoted_name(self, open: usize) -> (Kind, usize) {
        match self.quoted(open, Escapes::Doubling) {
            Some(end) if end > open + 2 => (Kind::QuotedName, end),
            end => (Kind::Invalid, end.unwrap_or(self.0.len())),
        }
    }

    fn with_uescape(self, (kind, end): (Kind, usize)) -> (Kind, usize) {
        let word = self.skip_blank(end);
        let word_end = self.skip(word, WORD);
        if !self.0[word..word_end].eq_ignore_ascii_case(b"uescape") {
            return (kind, end);
        }
        let escape = self.skip_blank(word_end);
        // Postgres takes no `U&` string here, and reading one would recurse without bound.
        if matches!(self.byte(escape), b'\'' | b'e' | b'E' | b'$')
            && let (Kind::String, end) = self.token(escape)
        {
            return (kind, end);
        }
        (Kind::Invalid, word_end)
    }

    fn dollar_string(self, start: usize) -> (Kind, usize) {
        let body = self.skip(start + 1, LETTER | DIGIT) + 1;
        if self.byte(body - 1) != b'$' {
            return (Kind::Invalid, start + 1);
        }
        let delimiter = &self.0[start..body];
        match memmem::find(self.rest(body), delimiter) {
            Some(length) => (Kind::String, body + length + delimiter.len()),
            None => (Kind::Invalid, self.0.len()),
        }
    }
}
