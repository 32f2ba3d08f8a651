//! The options of a COPY that decide how its data is read and written.
//!
//! Invariant: Postgres has already validated the options.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Debug)]
pub struct Dialect {
    pub format: Format,
    pub delimiter: u8,
    pub null: Vec<u8>,
    pub quote: u8,
    /// Equals `quote` if the statement gives no ESCAPE.
    pub escape: u8,
    pub header: bool,
    pub default: Option<Vec<u8>>,
    /// This and `force_not_null` hold field positions, from 0.
    pub force_null: Vec<usize>,
    pub force_not_null: Vec<usize>,
}

impl Dialect {
    /// Writes a value as a quoted CSV field, which cannot be mistaken for the NULL or DEFAULT marker.
    pub(super) fn write_quoted(&self, value: &[u8], out: &mut Vec<u8>) {
        out.push(self.quote);
        for &byte in value {
            out.extend((byte == self.quote || byte == self.escape).then_some(self.escape));
            out.push(byte);
        }
        out.push(self.quote);
    }

    pub fn new(format: Format) -> Self {
        let (delimiter, null) = if format == Format::Csv { (b',', "") } else { (b'\t', "\\N") };
        Self {
            format,
            delimiter,
            null: null.into(),
            quote: b'"',
            escape: b'"',
            header: false,
            default: None,
            force_null: Vec::new(),
            force_not_null: Vec::new(),
        }
    }

    /// The bytes that must end each shard's stream.
    pub fn trailer(&self) -> &'static [u8] {
        if self.format == Format::Binary { &[0xFF, 0xFF] } else { &[] }
    }

    /// Whether [`super::CopyRow::write_with`] can write this value. The text format cannot write an empty string when
    /// that is its marker for NULL or DEFAULT.
    pub fn can_write(&self, value: &[u8]) -> bool {
        !(self.format == Format::Text && value.is_empty() && self.is_marker(value))
    }

    pub(super) fn is_marker(&self, raw: &[u8]) -> bool {
        raw == self.null || self.default.as_deref() == Some(raw)
    }
}
