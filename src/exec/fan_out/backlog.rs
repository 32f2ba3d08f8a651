//! Rows whose destination shard the proxy cannot compute alone. They wait in a file until their subplan has ended.

use std::io;
use std::io::{BufReader, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;

use crate::wire::put;

const IN_MEMORY: usize = 1 << 20;

pub type RawRow = Vec<Option<Vec<u8>>>;

pub struct Backlog {
    file: BufWriter<SpooledTempFile>,
    rows: usize,
    pub bytes: usize,
}

impl Backlog {
    pub fn new() -> Self {
        Self { file: BufWriter::new(SpooledTempFile::new(IN_MEMORY)), rows: 0, bytes: 0 }
    }

    pub fn push<'a>(&mut self, values: impl Iterator<Item = Option<&'a [u8]>>) -> io::Result<()> {
        let mut row = Vec::new();
        values.for_each(|value| put::value(&mut row, value));
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + row.len());
        self.file.write_all(&row)
    }

    pub fn into_rows(self, width: usize) -> io::Result<impl Iterator<Item = io::Result<RawRow>>> {
        let mut file = BufReader::new(self.file.into_inner()?);
        file.rewind()?;
        let mut value = move || {
            let mut length = [0; 4];
            file.read_exact(&mut length)?;
            let mut value = usize::try_from(i32::from_be_bytes(length)).ok().map(|length| vec![0; length]);
            value.iter_mut().try_for_each(|value| file.read_exact(value)).map(|()| value)
        };
        Ok((0..self.rows).map(move |_| (0..width).map(|_| value()).collect()))
    }
}
