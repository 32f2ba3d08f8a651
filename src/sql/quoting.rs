//! Quotes and unquotes strings and names. Unquoting returns `None` wherever Postgres might read something else.

use std::{borrow::Cow, fmt};

use postgres_protocol::escape;

use super::{
    lexer::{Bytes, Escapes},
    tree::Name,
};

pub fn quote_name(name: &str) -> String {
    escape::escape_identifier(name)
}

pub fn quote_literal(value: &str) -> String {
    escape::escape_literal(value)
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{}.", quote_name(schema))?;
        }
        f.write_str(&quote_name(&self.name))
    }
}

/// The value of a string or of a quoted name.
pub(super) fn unquote(token: &str) -> Option<Cow<'_, str>> {
    match token.as_bytes().first()? {
        b'\'' | b'"' => Some(parts(token, 0, Escapes::Doubling)?.0),
        b'n' | b'N' => Some(parts(token, 1, Escapes::Doubling)?.0),
        b'e' | b'E' => Some(parts(token, 1, Escapes::Backslash)?.0),
        b'u' | b'U' => {
            let (value, end) = parts(token, 2, Escapes::Doubling)?;
            unicode_escapes(&value, escape_character(token, end)?).map(Cow::Owned)
        }
        _ => {
            let delimiter = token.get(1..)?.find('$')? + 2;
            token.get(delimiter..token.len() - delimiter).map(Cow::Borrowed)
        }
    }
}

/// The value between the quote at `open` and the end of its last continuation, and where that is.
fn parts(token: &str, mut open: usize, escapes: Escapes) -> Option<(Cow<'_, str>, usize)> {
    let bytes = Bytes(token.as_bytes());
    let quote = *bytes.0.get(open)?;
    let is_plain = |byte: u8| byte != quote && (byte != b'\\' || escapes != Escapes::Backslash);
    let mut value = Vec::new();
    loop {
        let end = bytes.quoted(open, escapes)?;
        let part = token.get(open + 1..end - 1)?;
        let next = bytes.continuation(end);
        if value.is_empty() && next.is_none() && part.bytes().all(is_plain) {
            return Some((Cow::Borrowed(part), end));
        }
        let mut rest = part.as_bytes();
        while let Some(byte) = take(&mut rest) {
            if is_plain(byte) {
                value.push(byte);
            } else if byte == quote {
                value.push(take(&mut rest)?);
            } else {
                backslash_escape(&mut rest, &mut value)?;
            }
        }
        match next {
            Some(next) => open = next,
            None => return Some((Cow::Owned(String::from_utf8(value).ok()?), end)),
        }
    }
}

fn backslash_escape(rest: &mut &[u8], value: &mut Vec<u8>) -> Option<()> {
    let byte = match **rest {
        [b'u' | b'U', ..] => {
            let character = character(rest, b'\\', |rest| match take(rest)? {
                b'u' => hex(rest, 4),
                b'U' => hex(rest, 8),
                _ => None,
            })?;
            value.extend(character.encode_utf8(&mut [0; 4]).bytes());
            return Some(());
        }
        [b'0'..=b'7', ..] => digits(rest, 8, 3).0 as u8,
        [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
            take(rest);
            digits(rest, 16, 2).0 as u8
        }
        _ => match take(rest)? {
            b'b' => 8,
            b'f' => 12,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            // `\v` is a vertical tab since Postgres 17, and the letter v in earlier versions.
            b'v' => return None,
            other => other,
        },
    };
    (byte != 0).then(|| value.push(byte))
}

/// What the `UESCAPE` after offset `end` names, or else a backslash.
fn escape_character(token: &str, end: usize) -> Option<u8> {
    if end == token.len() {
        return Some(b'\\');
    }
    let bytes = Bytes(token.as_bytes());
    let string = bytes.skip_blank(bytes.skip_blank(end) + "uescape".len());
    match *unquote(token.get(string..)?)?.as_bytes() {
        [byte] if !byte.is_ascii_hexdigit() && !byte.is_ascii_whitespace() && !b"+'\"".contains(&byte) => Some(byte),
        _ => None,
    }
}

fn unicode_escapes(text: &str, escape: u8) -> Option<String> {
    let (mut rest, mut value) = (text.as_bytes(), Vec::new());
    while let Some(byte) = take(&mut rest) {
        if byte != escape || eat(&mut rest, escape) {
            value.push(byte);
        } else {
            let character = character(&mut rest, escape, |rest| {
                let length = if eat(rest, b'+') { 6 } else { 4 };
                hex(rest, length)
            })?;
            value.extend(character.encode_utf8(&mut [0; 4]).bytes());
        }
    }
    String::from_utf8(value).ok()
}

/// One code point, or two that form a surrogate pair.
fn character(rest: &mut &[u8], escape: u8, code: impl Fn(&mut &[u8]) -> Option<u32>) -> Option<char> {
    match code(rest)? {
        0 => None,
        high @ 0xD800..0xDC00 if eat(rest, escape) => {
            char::decode_utf16([high as u16, code(rest)?.try_into().ok()?]).next()?.ok()
        }
        code => char::from_u32(code),
    }
}

fn hex(rest: &mut &[u8], length: usize) -> Option<u32> {
    let (value, found) = digits(rest, 16, length);
    (found == length).then_some(value)
}

/// The value of up to `most` digits, and how many there were.
fn digits(rest: &mut &[u8], radix: u32, most: usize) -> (u32, usize) {
    let found = rest.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, count) = found.fold((0, 0), |(value, count), digit| (value * radix + digit, count + 1));
    *rest = &rest[count..];
    (value, count)
}

fn take(rest: &mut &[u8]) -> Option<u8> {
    rest.split_off_first().copied()
}

fn eat(rest: &mut &[u8], byte: u8) -> bool {
    rest.first() == Some(&byte) && take(rest).is_some()
}

/// The text form of an array of these elements, for a parameter.
pub fn array_text(elements: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    nullable_array_text(elements.into_iter().map(Some))
}

pub fn nullable_array_text(elements: impl IntoIterator<Item = Option<impl AsRef<str>>>) -> String {
    let quote = |element: &str| format!("\"{}\"", element.replace('\\', "\\\\").replace('"', "\\\""));
    let texts = elements.into_iter().map(|element| element.map_or("NULL".into(), |element| quote(element.as_ref())));
    format!("{{{}}}", Vec::from_iter(texts).join(","))
}
