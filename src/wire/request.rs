//! The client's messages that the proxy has to decode.

use bytes::Bytes;

use super::{Formats, Frame, Oid, put};
use crate::error::{Result, SqlError};

pub struct Parse<'a> {
    pub name: &'a str,
    pub text: &'a str,
    /// Zero where the client leaves the type to Postgres.
    pub types: Vec<Oid>,
}

impl<'a> Parse<'a> {
    pub fn read(frame: &'a Frame) -> Result<Self> {
        let mut fields = frame.fields();
        let (name, text) = (fields.string()?, fields.string()?);
        let types = (0..fields.u16()?).map(|_| fields.u32()).collect::<Result<_>>()?;
        fields.end()?;
        Ok(Self { name, text, types })
    }
}

pub struct Bind<'a> {
    pub portal: &'a str,
    pub statement: &'a str,
    pub arguments: Arguments,
    pub results: Formats,
}

impl<'a> Bind<'a> {
    pub fn read(frame: &'a Frame) -> Result<Self> {
        let mut fields = frame.fields();
        let (portal, statement) = (fields.string()?, fields.string()?);
        let formats = Formats::read(&mut fields)?;
        let count = fields.u16()?.into();
        if let Formats::Each(each) = &formats
            && each.len() != count
        {
            let message = format!("bind message has {} parameter formats but {count} parameters", each.len());
            return Err(SqlError::protocol(message));
        }
        let values = (0..count).map(|_| Ok(fields.value()?.map(|value| frame.share(value)))).collect::<Result<_>>()?;
        let results = Formats::read(&mut fields)?;
        fields.end()?;
        Ok(Self { portal, statement, arguments: Arguments { formats, values }, results })
    }
}

/// The values of a statement's parameters.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    pub formats: Formats,
    pub values: Vec<Option<Bytes>>,
}

impl Arguments {
    pub fn text(values: &[&str]) -> Self {
        let values = values.iter().map(|value| Some(Bytes::copy_from_slice(value.as_bytes()))).collect();
        Self { formats: Formats::Text, values }
    }

    /// These arguments, followed by `more` in text format.
    pub fn with_texts(&self, more: impl IntoIterator<Item = String>) -> Self {
        let values: Vec<_> =
            self.values.iter().cloned().chain(more.into_iter().map(|text| Some(text.into()))).collect();
        let is_binary = |index| index < self.values.len() && self.formats.is_binary(index);
        Self { formats: Formats::Each((0..values.len()).map(is_binary).collect()), values }
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        self.values.get(index)?.as_deref()
    }

    /// The total size of the values in bytes.
    pub fn size(&self) -> usize {
        self.values.iter().flatten().map(Bytes::len).sum()
    }

    pub fn put_values(&self, out: &mut Vec<u8>) {
        self.values.iter().for_each(|value| put::value(out, value.as_deref()));
    }
}
