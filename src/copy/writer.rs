//! Writes rows as `COPY ... TO` does.

use super::{Dialect, Format};
use crate::wire::put;

pub struct Writer {
    pub dialect: Dialect,
    /// Whether FORCE_QUOTE applies to each column.
    pub force_quote: Vec<bool>,
}

impl Writer {
    pub fn write<'a>(&self, values: impl ExactSizeIterator<Item = Option<&'a [u8]>>, out: &mut Vec<u8>) {
        let (dialect, count) = (&self.dialect, values.len());
        if dialect.format == Format::Binary {
            out.extend((count as u16).to_be_bytes());
            return values.for_each(|value| put::value(out, value));
        }
        for (index, value) in values.enumerate() {
            out.extend((index > 0).then_some(dialect.delimiter));
            match value {
                None => out.extend_from_slice(&dialect.null),
                Some(value) if dialect.format == Format::Text => self.text(value, out),
                // Alone on a line, `\.` would end the data.
                Some(value) => {
                    self.csv(value, self.force_quote.get(index) == Some(&true) || count == 1 && value == b"\\.", out)
                }
            }
        }
        out.push(b'\n');
    }

    fn text(&self, value: &[u8], out: &mut Vec<u8>) {
        for &byte in value {
            match byte {
                8..=13 => out.extend([b'\\', b"btnvfr"[usize::from(byte - 8)]]),
                _ if byte == b'\\' || byte == self.dialect.delimiter => out.extend([b'\\', byte]),
                _ => out.push(byte),
            }
        }
    }

    fn csv(&self, value: &[u8], forced: bool, out: &mut Vec<u8>) {
        let Dialect { delimiter, quote, null, .. } = &self.dialect;
        if !forced && value != null && !value.iter().any(|byte| [delimiter, quote, &b'\n', &b'\r'].contains(&byte)) {
            return out.extend_from_slice(value);
        }
        self.dialect.write_quoted(value, out);
    }
}
