//! Reads one field of a row, and appends fields to it.
//!
//! Invariant: a field is the bytes that Postgres would pass to the column's input or receive function.

use std::borrow::Cow;

use memchr::{memchr, memchr2};

use super::{Dialect, Format};
use crate::value::ValueReader;
use crate::wire::put;

#[derive(Clone, Copy, Debug)]
pub struct CopyRow<'a> {
    /// The whole row, with its line ending.
    pub bytes: &'a [u8],
    /// The line number, as Postgres counts in its errors: for a CSV row of several lines, the last.
    pub line: u64,
    content: &'a [u8],
    dialect: &'a Dialect,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    Value(Cow<'a, [u8]>),
    Null,
    Default,
    /// The row has too few fields.
    Missing,
}

impl<'a> CopyRow<'a> {
    /// Rebuilds a row from the `bytes` of one that was split off earlier.
    pub fn whole(bytes: &'a [u8], dialect: &'a Dialect) -> Self {
        let ending = match bytes {
            _ if dialect.format == Format::Binary => 0,
            [.., b'\r', b'\n'] => 2,
            [.., b'\r' | b'\n'] => 1,
            _ => 0,
        };
        Self::new(bytes, ending, 0, dialect)
    }

    pub(super) fn new(bytes: &'a [u8], ending: usize, line: u64, dialect: &'a Dialect) -> Self {
        Self { bytes, line, content: &bytes[..bytes.len() - ending], dialect }
    }

    /// `index` counts from 0.
    pub fn field(&self, index: usize) -> Field<'a> {
        let field = match self.dialect.format {
            Format::Text => self.text_field(index),
            Format::Csv => self.csv_field(index),
            Format::Binary => self.binary_field(index),
        };
        field.unwrap_or(Field::Missing)
    }

    /// Writes the row with more fields after its own. Each must pass [`Dialect::can_write`], and be for a column
    /// that FORCE_NULL and FORCE_NOT_NULL do not cover. In a row with too few fields, they land in the wrong columns.
    pub fn write_with(&self, extra: &[Option<&[u8]>], into: &mut Vec<u8>) {
        let dialect = self.dialect;
        if dialect.format == Format::Binary {
            return self.write_binary(extra, into);
        }
        into.extend_from_slice(self.content);
        for value in extra {
            into.push(dialect.delimiter);
            match value {
                None => into.extend_from_slice(&dialect.null),
                Some(value) if dialect.format == Format::Csv => dialect.write_quoted(value, into),
                Some(value) => write_text(value, dialect, into),
            }
        }
        into.extend_from_slice(&self.bytes[self.content.len()..]);
    }

    fn write_binary(&self, extra: &[Option<&[u8]>], into: &mut Vec<u8>) {
        let Some((count, fields)) = self.bytes.split_first_chunk() else { return };
        let count = usize::from(u16::from_be_bytes(*count)) + extra.len();
        into.extend_from_slice(&i16::try_from(count).unwrap_or(i16::MAX).to_be_bytes());
        into.extend_from_slice(fields);
        extra.iter().for_each(|&value| put::value(into, value));
    }

    fn binary_field(&self, index: usize) -> Option<Field<'a>> {
        let mut reader = ValueReader::new(self.bytes.get(2..)?);
        let value = std::iter::from_fn(|| reader.value()).nth(index)?;
        Some(value.map_or(Field::Null, |value| Field::Value(value.into())))
    }

    fn text_field(&self, index: usize) -> Option<Field<'a>> {
        let raw = self.raw_field(index, |rest| text_length(rest, self.dialect.delimiter))?;
        Some(self.marker(raw).unwrap_or_else(|| Field::Value(unescape(raw))))
    }

    fn csv_field(&self, index: usize) -> Option<Field<'a>> {
        let dialect = self.dialect;
        let raw = self.raw_field(index, |rest| walk_csv(rest, dialect, |_| ()))?;
        let field = match memchr(dialect.quote, raw) {
            None => self.marker(raw).unwrap_or(Field::Value(raw.into())),
            Some(_) => Field::Value(unquote(raw, dialect)),
        };
        Some(match field {
            Field::Null if dialect.force_not_null.contains(&index) => Field::Value(raw.into()),
            Field::Value(value) if dialect.force_null.contains(&index) && *value == *dialect.null => Field::Null,
            field => field,
        })
    }

    /// The field at `index`, undecoded. `length` measures the field that its argument starts with.
    fn raw_field(&self, index: usize, length: impl Fn(&'a [u8]) -> usize) -> Option<&'a [u8]> {
        let rest = (0..index).try_fold(self.content, |rest, _| rest.get(length(rest) + 1..))?;
        rest.get(..length(rest))
    }

    /// The NULL or DEFAULT marker that `raw` is, if any. As in Postgres, markers are matched before any decoding.
    fn marker(&self, raw: &[u8]) -> Option<Field<'a>> {
        self.dialect.is_marker(raw).then(|| if raw == self.dialect.null { Field::Null } else { Field::Default })
    }
}

fn text_length(text: &[u8], delimiter: u8) -> usize {
    let mut at = 0;
    while let Some(offset) = text.get(at..).and_then(|rest| memchr2(delimiter, b'\\', rest)) {
        if text[at + offset] == delimiter {
            return at + offset;
        }
        at += offset + 2;
    }
    text.len()
}

fn unescape(mut raw: &[u8]) -> Cow<'_, [u8]> {
    let mut value = Vec::new();
    while let Some(at) = memchr(b'\\', raw) {
        value.extend_from_slice(&raw[..at]);
        raw = &raw[at + 1..];
        let (byte, length) = match *raw {
            [] => break,
            [b'0'..=b'7', ..] => leading_number(raw, 8, 3),
            [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
                let (byte, digits) = leading_number(&raw[1..], 16, 2);
                (byte, 1 + digits)
            }
            [b'b', ..] => (0x08, 1),
            [b'f', ..] => (0x0C, 1),
            [b'n', ..] => (b'\n', 1),
            [b'r', ..] => (b'\r', 1),
            [b't', ..] => (b'\t', 1),
            [b'v', ..] => (0x0B, 1),
            [other, ..] => (other, 1),
        };
        value.push(byte);
        raw = &raw[length..];
    }
    if value.is_empty() {
        return raw.into();
    }
    value.extend_from_slice(raw);
    value.into()
}

/// Reads an octal or hexadecimal escape. Returns the number's low byte, and how many digits it has.
fn leading_number(text: &[u8], radix: u32, max_digits: usize) -> (u8, usize) {
    let digits = text.iter().take(max_digits).map_while(|byte| char::from(*byte).to_digit(radix));
    let (number, length) = digits.fold((0, 0), |(number, length), digit| (number * radix + digit, length + 1));
    (number as u8, length)
}

/// Gives `emit` the runs of data in the field that `text` starts with, and returns the field's length.
/// Quotes may open and close anywhere in a field.
fn walk_csv<'a>(text: &'a [u8], dialect: &Dialect, mut emit: impl FnMut(&'a [u8])) -> usize {
    let Dialect { delimiter, quote, escape, .. } = *dialect;
    let (mut rest, mut in_quotes) = (text, false);
    while let Some(at) = memchr2(quote, if in_quotes { escape } else { delimiter }, rest) {
        emit(&rest[..at]);
        rest = &rest[at..];
        match *rest {
            [byte, ..] if !in_quotes && byte == delimiter => return text.len() - rest.len(),
            [byte, next, ..] if in_quotes && byte == escape && (next == quote || next == escape) => {
                rest = &rest[1..];
                emit(&rest[..1]);
            }
            [byte, ..] if byte == quote => in_quotes = !in_quotes,
            _ => emit(&rest[..1]),
        }
        rest = &rest[1..];
    }
    emit(rest);
    text.len()
}

fn unquote<'a>(raw: &'a [u8], dialect: &Dialect) -> Cow<'a, [u8]> {
    let mut value = Cow::Borrowed(&raw[..0]);
    walk_csv(raw, dialect, |run| match run {
        [] => {}
        _ if value.is_empty() => value = run.into(),
        _ => value.to_mut().extend_from_slice(run),
    });
    value
}

fn write_text(value: &[u8], dialect: &Dialect, into: &mut Vec<u8>) {
    let octal = |byte: u8| [b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)];
    let start = into.len();
    for &byte in value {
        match byte {
            b'\\' | b'\n' | b'\r' => into.extend_from_slice(&octal(byte)),
            _ if byte == dialect.delimiter => into.extend_from_slice(&octal(byte)),
            _ => into.push(byte),
        }
    }
    if dialect.is_marker(&into[start..]) {
        into.truncate(start);
        into.extend(value.iter().copied().flat_map(octal));
    }
}
