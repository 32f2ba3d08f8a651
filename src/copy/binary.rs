//! Finds the ends of the header and the tuples in COPY's binary format.
//!
//! Invariant: a scan that runs out of input resumes at the field where it stopped. Nothing is allocated because of a
//! length in the input. The shard checks whether a tuple has the right number of fields.

use super::scan::{CopyScan, malformed};
use crate::error::Result;
use crate::value::ValueReader;

const SIGNATURE: &[u8] = b"PGCOPY\n\xFF\r\n\0";
const WITH_OIDS: u32 = 1 << 16;

#[derive(Default)]
pub struct TupleReader {
    /// The bytes that the current tuple's complete fields take up, and in `fields` their number.
    scanned: usize,
    fields: i16,
    count: u64,
}

impl TupleReader {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn header(input: &[u8], ended: bool) -> Result<CopyScan> {
        let mut reader = ValueReader::new(input);
        let unrecognized = "COPY file signature not recognized";
        match reader.take(SIGNATURE.len()) {
            None => return short(ended, unrecognized),
            Some(SIGNATURE) => {}
            Some(_) => return Err(malformed(unrecognized)),
        }
        match reader.u32() {
            None => return short(ended, "invalid COPY file header (missing flags)"),
            Some(0..WITH_OIDS) => {}
            Some(flags) if flags & WITH_OIDS != 0 => return Err(malformed("invalid COPY file header (WITH OIDS)")),
            Some(_) => return Err(malformed("unrecognized critical flags in COPY file header")),
        }
        let no_length = "invalid COPY file header (missing length)";
        let Some(extension) = reader.i32() else { return short(ended, no_length) };
        match reader.take(extension.try_into().map_err(|_| malformed(no_length))?) {
            None => short(ended, "invalid COPY file header (wrong length)"),
            Some(_) => Ok(CopyScan::Whole(reader.position())),
        }
    }

    pub fn tuple(&mut self, input: &[u8], ended: bool) -> Result<CopyScan> {
        let fields = match input.first_chunk().copied().map(i16::from_be_bytes) {
            Some(-1) if input.len() > 2 => return Err(malformed("received copy data after EOF marker")),
            // Postgres does not require the trailer, and ignores a truncated one.
            None | Some(-1) => return Ok(if ended { CopyScan::End } else { CopyScan::NeedMore }),
            Some(fields @ ..0) => return Err(malformed(format!("row field count is {fields}"))),
            Some(fields) => fields,
        };
        while self.fields < fields {
            let mut reader = ValueReader::new(&input[2 + self.scanned..]);
            let field = match reader.i32() {
                Some(..-1) => return Err(malformed("invalid field size")),
                length => length.and_then(|length| reader.take(length.max(0) as usize)),
            };
            if field.is_none() {
                return short(ended, "unexpected EOF in COPY data");
            }
            self.scanned += reader.position();
            self.fields += 1;
        }
        let length = 2 + self.scanned;
        *self = Self { count: self.count + 1, ..Self::default() };
        Ok(CopyScan::Whole(length))
    }
}

fn short(ended: bool, message: &str) -> Result<CopyScan> {
    if ended { Err(malformed(message)) } else { Ok(CopyScan::NeedMore) }
}
