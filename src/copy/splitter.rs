//! Buffers chunks, and hands out the rows that a format's reader finds in them.
//!
//! Invariant: the pieces do not depend on where chunks end. A caller that takes every piece before it pushes again
//! keeps the buffer to one row and one chunk, and no byte is scanned or moved more than a few times.

use super::binary::TupleReader;
use super::lines::LineReader;
use super::scan::CopyScan;
use super::{CopyRow, Dialect, Format};
use crate::error::{Result, SqlError, SqlState};

pub struct Splitter {
    dialect: Dialect,
    max_row: usize,
    lines: LineReader,
    tuples: TupleReader,
    buffer: Vec<u8>,
    /// Where the next piece starts.
    start: usize,
    header_due: bool,
    input_ended: bool,
    data_ended: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Piece<'a> {
    /// The header line or the binary file header, which every shard needs.
    Header(&'a [u8]),
    Row(CopyRow<'a>),
}

impl Splitter {
    pub fn new(dialect: Dialect, max_row: usize, server_major: u32) -> Self {
        Self {
            header_due: dialect.header || dialect.format == Format::Binary,
            dialect,
            max_row,
            lines: LineReader::new(server_major),
            tuples: TupleReader::default(),
            buffer: Vec::new(),
            start: 0,
            input_ended: false,
            data_ended: false,
        }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        if !self.data_ended {
            self.buffer.drain(..std::mem::take(&mut self.start));
            self.buffer.extend_from_slice(chunk);
        }
    }

    /// Says that no chunk will follow. [`Self::next`] may then have a last row, or an error.
    pub fn finish(&mut self) {
        self.input_ended = true;
    }

    /// The line being read, for the context of an error from [`Self::next`].
    pub fn line(&self) -> u64 {
        self.lines_read() + 1
    }

    /// The next header or row. `None` until more input is pushed, and always once the data has ended.
    pub fn next(&mut self) -> Result<Option<Piece<'_>>> {
        if self.data_ended {
            return Ok(None);
        }
        let (start, unread) = (self.start, &self.buffer[self.start..]);
        let scan = match self.dialect.format {
            Format::Binary if self.header_due => TupleReader::header(unread, self.input_ended)?,
            Format::Binary => self.tuples.tuple(unread, self.input_ended)?,
            Format::Text => self.lines.text(unread, self.input_ended)?,
            Format::Csv => self.lines.csv(unread, self.input_ended, &self.dialect, self.header_due)?,
        };
        self.start = match scan {
            CopyScan::NeedMore => return self.check_size(unread.len()).map(|()| None),
            CopyScan::End => {
                self.data_ended = true;
                return Ok(None);
            }
            CopyScan::Whole(length) => self.check_size(length).map(|()| start + length)?,
            CopyScan::Unterminated(length) => {
                self.check_size(length)?;
                self.data_ended = true;
                self.buffer.truncate(start + length);
                self.lines.terminate(&mut self.buffer, start, &self.dialect)?;
                self.buffer.len()
            }
        };
        let bytes = &self.buffer[start..self.start];
        Ok(Some(match std::mem::take(&mut self.header_due) {
            true => Piece::Header(bytes),
            false => {
                let ending = if self.dialect.format == Format::Binary { 0 } else { self.lines.ending().len() };
                Piece::Row(CopyRow::new(bytes, ending, self.lines_read(), &self.dialect))
            }
        }))
    }

    fn lines_read(&self) -> u64 {
        if self.dialect.format == Format::Binary { self.tuples.count() } else { self.lines.count() }
    }

    fn check_size(&self, length: usize) -> Result<()> {
        if length <= self.max_row {
            return Ok(());
        }
        let message = format!("a row of COPY data is longer than limits.message_size ({} bytes)", self.max_row);
        Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
            .hint("Look for an unclosed quote in the data, or raise limits.message_size."))
    }
}
