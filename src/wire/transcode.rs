//! Converts the messages of a client whose encoding is not UTF-8. The rest of the proxy and the shards see only UTF-8.

use std::sync::Arc;

use bytes::BufMut;

use super::charset::Charset;
use super::column::{Column, Formats};
use super::frame::{Fields, Frame, FrameBuffer};
use super::request::Arguments;
use super::{Oid, put};
use crate::error::{Result, SqlError};

const MOST_NESTING: usize = 100;

/// Where a type's binary format has text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BinaryText {
    Nowhere,
    /// The value is text, apart from ASCII bytes such as `jsonb`'s version.
    Throughout,
    InElements,
    InFields,
    Unknown,
}

pub struct Transcoder {
    pub charset: Arc<Charset>,
    pub binary_text: Box<dyn Fn(Oid) -> BinaryText + Send + Sync>,
    /// The running `COPY` names an encoding of its own.
    pub is_copy_raw: bool,
    /// For each column of the coming rows, its type if the column is in binary format.
    binary_types: Vec<Option<Oid>>,
    /// The start of a character that the last CopyData has cut short.
    cut_short: Vec<u8>,
}

type Convert = fn(&Charset, &[u8], &mut Vec<u8>) -> Result<()>;

impl Transcoder {
    pub fn new(charset: Arc<Charset>) -> Self {
        let binary_text = Box::new(|_| BinaryText::Unknown);
        Self { charset, binary_text, is_copy_raw: false, binary_types: Vec::new(), cut_short: Vec::new() }
    }

    /// Announces rows that no RowDescription may precede.
    pub fn expect_rows(&mut self, columns: &[Column], formats: &Formats) {
        let binary_type = |(index, column): (usize, &Column)| formats.is_binary(index).then_some(column.type_oid);
        self.binary_types = columns.iter().enumerate().map(binary_type).collect();
    }

    /// Converts the names and the SQL in a client's message.
    pub fn decode_message(&mut self, frame: &Frame) -> Result<Frame> {
        self.cut_short.clear();
        let strings = match frame.kind() {
            b'P' | b'B' => 2,
            b'Q' | b'E' | b'D' | b'C' => 1,
            _ => 0,
        };
        let (mut fields, mut body) = (frame.fields(), Vec::new());
        for _ in 0..strings {
            self.charset.decode(fields.raw_string()?, &mut body)?;
            body.push(0);
        }
        body.extend_from_slice(fields.0);
        Ok(Frame::new(frame.kind(), &body))
    }

    pub fn decode_arguments(&self, arguments: &mut Arguments, types: &[Oid]) -> Result<()> {
        for (index, value) in arguments.values.iter_mut().enumerate() {
            let Some(value) = value else { continue };
            let binary_type = arguments.formats.is_binary(index).then(|| types.get(index).copied().unwrap_or(0));
            let mut converted = Vec::new();
            self.value(value, binary_type, Charset::decode, 0, &mut converted)?;
            *value = converted.into();
        }
        Ok(())
    }

    pub fn decode_copy_data(&mut self, data: &[u8]) -> Result<Vec<u8>> {
        if self.is_copy_raw {
            return Ok(data.into());
        }
        let (whole, mut converted) = ([&self.cut_short, data].concat(), Vec::new());
        self.cut_short = self.charset.decode_start(&whole, &mut converted)?.into();
        Ok(converted)
    }

    pub fn end_copy_data(&mut self) -> Result<()> {
        self.charset.decode(&std::mem::take(&mut self.cut_short), &mut Vec::new())
    }

    /// Converts whole messages for the client. If a row cannot be converted, the rest of its result is dropped.
    pub(super) fn encode_messages(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        let (mut frames, mut outcome, mut body) = (FrameBuffer::holding(std::mem::take(buffer)), Ok(()), Vec::new());
        while let Some(frame) = frames.take()? {
            if outcome.is_err() && b"DdcCs".contains(&frame.kind()) {
                continue;
            }
            body.clear();
            match self.encode_body(&frame, &mut body) {
                Ok(()) => put::raw(buffer, frame.kind(), &body),
                failure => outcome = failure,
            }
        }
        outcome
    }

    fn encode_body(&mut self, frame: &Frame, out: &mut Vec<u8>) -> Result<()> {
        let mut fields = frame.fields();
        match frame.kind() {
            b'T' => {
                let count = fields.u16()?;
                out.put_u16(count);
                self.binary_types.clear();
                for _ in 0..count {
                    self.charset.encode_lossily(fields.raw_string()?, out);
                    let rest = fields.bytes(18)?;
                    self.binary_types.push(Some(Fields(&rest[6..]).u32()?).filter(|_| rest[17] == 1));
                    out.push(0);
                    out.extend_from_slice(rest);
                }
            }
            b'D' => {
                let count = fields.u16()?;
                out.put_u16(count);
                for index in 0..count.into() {
                    let binary_type = self.binary_types.get::<usize>(index).copied().flatten();
                    self.counted_value(&mut fields, binary_type, Charset::encode, 0, out)?;
                }
            }
            b'd' if !self.is_copy_raw => self.charset.encode(frame.body(), out)?,
            b'E' | b'N' | b'S' => self.charset.encode_lossily(frame.body(), out),
            b'A' => {
                out.put_u32(fields.u32()?);
                self.charset.encode_lossily(fields.0, out);
            }
            _ => out.extend_from_slice(frame.body()),
        }
        Ok(())
    }

    /// Converts the next value, which has its length in front.
    fn counted_value(
        &self,
        fields: &mut Fields,
        binary_type: Option<Oid>,
        convert: Convert,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (value, mut converted) = (fields.value()?, Vec::new());
        value.map_or(Ok(()), |value| self.value(value, binary_type, convert, depth, &mut converted))?;
        put::value(out, value.map(|_| &converted[..]));
        Ok(())
    }

    fn value(
        &self,
        value: &[u8],
        binary_type: Option<Oid>,
        convert: Convert,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let mut fields = Fields(value);
        match binary_type.map_or(BinaryText::Throughout, &self.binary_text) {
            layout if layout == BinaryText::Nowhere || value.is_ascii() => out.extend_from_slice(value),
            BinaryText::Throughout => convert(&self.charset, value, out)?,
            BinaryText::InElements if depth < MOST_NESTING => {
                let (dimensions, _, element) = (fields.u32()?, fields.u32()?, fields.u32()?);
                fields.bytes(dimensions as usize * 8)?;
                out.extend_from_slice(&value[..value.len() - fields.0.len()]);
                while !fields.0.is_empty() {
                    self.counted_value(&mut fields, Some(element), convert, depth + 1, out)?;
                }
            }
            BinaryText::InFields if depth < MOST_NESTING => {
                out.put_u32(fields.u32()?);
                while !fields.0.is_empty() {
                    let kind = fields.u32()?;
                    out.put_u32(kind);
                    self.counted_value(&mut fields, Some(kind), convert, depth + 1, out)?;
                }
            }
            _ => return Err(self.needs_text_format("a value of this type")),
        }
        Ok(())
    }

    pub fn needs_text_format(&self, what: &str) -> SqlError {
        let reason = format!("{what} in binary format cannot be converted for encoding \"{}\"", self.charset.name());
        SqlError::refusal(reason, "Use text format, or set client_encoding to UTF8.")
    }
}
