//! Finds the ends of lines in the text and CSV formats.
//!
//! Invariant: a scan that runs out of input stops before the first byte whose meaning depends on what follows, and
//! the next scan, given the same line with more after it, resumes there.

use memchr::memchr3;

use super::scan::{CopyScan, malformed};
use super::{Dialect, Format};
use crate::error::{Result, SqlError};

const END_MARKER: &[u8] = b"\\.";

pub struct LineReader {
    /// From Postgres 18, `\.` must be alone on its line in text, and is plain data in CSV.
    strict_marker: bool,
    /// The first line's ending, which every later line must share.
    ending: Option<&'static [u8]>,
    scanned: usize,
    in_quotes: bool,
    count: u64,
}

impl LineReader {
    pub fn new(server_major: u32) -> Self {
        Self { strict_marker: server_major >= 18, ending: None, scanned: 0, in_quotes: false, count: 0 }
    }

    pub fn ending(&self) -> &'static [u8] {
        self.ending.unwrap_or(b"\n")
    }

    /// Lines read so far, as Postgres counts them: a newline inside CSV quotes counts, and one after a backslash in
    /// text does not.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn text(&mut self, input: &[u8], ended: bool) -> Result<CopyScan> {
        while let Some(found) = self.seek(input, [b'\\', b'\r', b'\n']) {
            match found {
                [b'\\', b'.', after @ ..] => return self.text_marker(after, ended),
                [b'\\', _, ..] => self.scanned += 2,
                // Postgres drops a backslash that ends the input. Kept, it would escape the ending that is added.
                [b'\\'] if ended => return Ok(CopyScan::Unterminated(self.scanned)),
                [b'\\'] => return Ok(CopyScan::NeedMore),
                _ => return self.line_end(found, ended, Format::Text),
            }
        }
        Ok(exhausted(input, ended))
    }

    fn text_marker(&self, after: &[u8], ended: bool) -> Result<CopyScan> {
        let not_alone = || malformed("end-of-copy marker is not alone on its line");
        match self.after_marker(after, ended) {
            AfterMarker::Unknown => Ok(CopyScan::NeedMore),
            AfterMarker::Ending if self.scanned == 0 => Ok(CopyScan::End),
            AfterMarker::Ending | AfterMarker::Data if self.strict_marker => Err(not_alone()),
            AfterMarker::Ending => Ok(CopyScan::Unterminated(self.scanned)),
            AfterMarker::Data => Err(malformed("end-of-copy marker corrupt")),
            AfterMarker::OtherEnding => Err(mismatched_marker()),
        }
    }

    pub fn csv(&mut self, input: &[u8], ended: bool, dialect: &Dialect, is_header: bool) -> Result<CopyScan> {
        if self.scanned == 0 && !self.strict_marker {
            match input.strip_prefix(END_MARKER).map(|after| (self.after_marker(after, ended), after)) {
                None if input == b"\\" && !ended => return Ok(CopyScan::NeedMore),
                Some((AfterMarker::Unknown, _)) => return Ok(CopyScan::NeedMore),
                Some((AfterMarker::Ending, _)) => return Ok(CopyScan::End),
                // A bare LF among CRLFs makes the marker plain data. The LF is then reported like any other stray
                // newline.
                Some((AfterMarker::OtherEnding, after)) if !(self.ending() == b"\r\n" && after.starts_with(b"\n")) => {
                    return Err(mismatched_marker());
                }
                _ => {}
            }
        }
        let Dialect { quote, escape, .. } = *dialect;
        // Until the first line has ended, Postgres counts quoted CRs rather than LFs.
        let counted = if self.ending == Some(b"\n") { b'\n' } else { b'\r' };
        loop {
            let wanted = if self.in_quotes { [quote, escape, counted] } else { [quote, b'\r', b'\n'] };
            let Some(found) = self.seek(input, wanted) else { break };
            match *found {
                [byte, ..] if byte == quote => self.in_quotes = !self.in_quotes,
                _ if !self.in_quotes => return self.line_end(found, ended, Format::Csv),
                [byte] if byte == escape && !ended => return Ok(CopyScan::NeedMore),
                [byte, next, ..] if byte == escape && (next == quote || next == escape) => self.scanned += 1,
                [byte, ..] if byte == counted => self.count += 1,
                _ => {}
            }
            self.scanned += 1;
        }
        // An unclosed quote in the header is no error here. Postgres splits a header only for HEADER MATCH, which each
        // shard does.
        if ended && self.in_quotes && !is_header {
            return Err(malformed("unterminated CSV quoted field"));
        }
        Ok(exhausted(input, ended))
    }

    /// Adds a line ending to the last line, which is `buffer[start..]`.
    pub fn terminate(&mut self, buffer: &mut Vec<u8>, start: usize, dialect: &Dialect) -> Result<()> {
        if dialect.format == Format::Csv && !self.strict_marker && buffer[start..] == *END_MARKER {
            // A final `\.` is data only because it has no line ending. Empty quotes keep it data once the ending is
            // added.
            if dialect.is_marker(END_MARKER) || END_MARKER.contains(&dialect.delimiter) {
                return Err(SqlError::refusal(
                    "cannot load a last line of \\. with these COPY options",
                    "Quote the value, or remove the line.",
                ));
            }
            buffer.extend_from_slice(&[dialect.quote; 2]);
        }
        buffer.extend_from_slice(self.ending());
        self.count += 1;
        Ok(())
    }

    /// Advances to the next of these bytes, and returns the input from there.
    fn seek<'a>(&mut self, input: &'a [u8], [a, b, c]: [u8; 3]) -> Option<&'a [u8]> {
        let found = memchr3(a, b, c, &input[self.scanned..]);
        self.scanned = found.map_or(input.len(), |offset| self.scanned + offset);
        found.map(|_| &input[self.scanned..])
    }

    /// `found` starts with a CR or LF that is neither quoted nor escaped.
    fn line_end(&mut self, found: &[u8], ended: bool, format: Format) -> Result<CopyScan> {
        let ending: &'static [u8] = match (found, self.ending) {
            ([b'\n', ..], _) => b"\n",
            (_, Some(b"\r" | b"\n")) => b"\r",
            ([_], _) if !ended => return Ok(CopyScan::NeedMore),
            ([_, b'\n', ..], _) => b"\r\n",
            _ => b"\r",
        };
        if *self.ending.get_or_insert(ending) != ending {
            return Err(inconsistent_ending(ending, format));
        }
        self.count += 1;
        Ok(CopyScan::Whole(std::mem::take(&mut self.scanned) + ending.len()))
    }

    fn after_marker(&self, after: &[u8], ended: bool) -> AfterMarker {
        let (last, expected) = match (self.ending, after) {
            (Some(b"\r\n"), [b'\n', ..]) => return AfterMarker::OtherEnding,
            (Some(b"\r\n"), [b'\r', rest @ ..]) => (rest.first(), Some(&b'\n')),
            (ending, _) => (after.first(), ending.and_then(<[u8]>::last)),
        };
        match last {
            None if !ended => AfterMarker::Unknown,
            Some(b'\r' | b'\n') if expected.is_none() || expected == last => AfterMarker::Ending,
            Some(b'\r' | b'\n') => AfterMarker::OtherEnding,
            _ => AfterMarker::Data,
        }
    }
}

/// What follows a `\.`.
enum AfterMarker {
    Ending,
    OtherEnding,
    /// Anything else, the end of the input included.
    Data,
    Unknown,
}

fn exhausted(input: &[u8], ended: bool) -> CopyScan {
    match input.len() {
        _ if !ended => CopyScan::NeedMore,
        0 => CopyScan::End,
        length => CopyScan::Unterminated(length),
    }
}

fn mismatched_marker() -> SqlError {
    malformed("end-of-copy marker does not match previous newline style")
}

/// The error for an inconsistent line ending, in Postgres's words, since clients show and match these messages.
fn inconsistent_ending(ending: &[u8], format: Format) -> SqlError {
    let (name, escaped) = if ending == b"\n" { ("newline", "\"\\n\"") } else { ("carriage return", "\"\\r\"") };
    let (kind, remedy) = if format == Format::Csv { ("unquoted", "quoted CSV field") } else { ("literal", escaped) };
    malformed(format!("{kind} {name} found in data")).hint(format!("Use {remedy} to represent {name}."))
}
