//! The server's messages that the proxy has to decode.

use super::{Column, Fields, Frame, Oid, put};
use crate::error::{Result, SqlError};

/// The answer to Describe of a statement.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    pub parameters: Vec<Oid>,
    /// `None` when the statement returns no rows.
    pub columns: Option<Vec<Column>>,
}

pub fn read_columns(frame: &Frame) -> Result<Vec<Column>> {
    let mut fields = frame.fields();
    (0..fields.u16()?)
        .map(|_| {
            let (name, table, number) = (fields.string()?.into(), fields.u32()?, fields.u16()?);
            let (type_oid, size, typmod, _format) = (fields.u32()?, fields.u16()?, fields.i32()?, fields.u16()?);
            Ok(Column { name, table, number, type_oid, size, typmod })
        })
        .collect()
}

pub fn read_parameter_types(frame: &Frame) -> Result<Vec<Oid>> {
    let mut fields = frame.fields();
    (0..fields.u16()?).map(|_| fields.u32()).collect()
}

pub fn read_error(frame: &Frame) -> SqlError {
    let fields = frame.body().split(|&byte| byte == 0).filter_map(|field| field.split_first());
    SqlError::from_fields(fields.map(|(&code, text)| (code, String::from_utf8_lossy(text).into())).collect())
}

/// A DataRow.
#[derive(Clone, Debug)]
pub struct Row(pub Frame);

impl Row {
    pub fn values(&self) -> impl ExactSizeIterator<Item = Option<&[u8]>> + Clone {
        let mut fields = self.0.fields();
        (0..fields.u16().unwrap_or(0)).map(move |_| fields.value().unwrap_or(None))
    }

    pub fn value(&self, index: usize) -> Option<&[u8]> {
        self.values().nth(index)?
    }

    pub fn text(&self, index: usize) -> Option<&str> {
        str::from_utf8(self.value(index)?).ok()
    }

    /// The encoded values of the first `count` columns.
    pub fn prefix(&self, count: usize) -> &[u8] {
        let all = self.0.body().get(2..).unwrap_or_default();
        let mut rest = Fields(all);
        (0..count).for_each(|_| drop(rest.value()));
        &all[..all.len() - rest.0.len()]
    }
}

/// A command tag: how a statement ended.
#[derive(Debug)]
pub enum Tag {
    /// A shard's CommandComplete or EmptyQueryResponse.
    Relayed(Frame),
    Word(&'static str),
    /// A tag's words and its row count, such as `UPDATE` and 3, or `INSERT 0` and 1.
    Counted(&'static str, u64),
    Empty,
}

impl Tag {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Relayed(frame) => frame.fields().string().ok(),
            Self::Word(word) | Self::Counted(word, _) => Some(word),
            Self::Empty => None,
        }
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Counted(_, count) => *count,
            _ => self.text().and_then(|text| text.rsplit(' ').next()?.parse().ok()).unwrap_or(0),
        }
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Relayed(frame) => out.extend_from_slice(frame.bytes()),
            Self::Word(word) => put::strings(out, b'C', &[word]),
            Self::Counted(word, count) => put::strings(out, b'C', &[&format!("{word} {count}")]),
            Self::Empty => put::empty(out, b'I'),
        }
    }
}
