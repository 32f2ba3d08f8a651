//! The description of a column, and whether values are in text or in binary.

use std::sync::Arc;

use super::{Fields, Oid};
use crate::error::{Result, SqlError, SqlState};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub table: Oid,
    pub number: u16,
    pub type_oid: Oid,
    pub size: u16,
    pub typmod: i32,
}

/// Which parameters or result columns are in binary format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Formats {
    #[default]
    Text,
    Binary,
    Each(Arc<[bool]>),
}

impl Formats {
    pub(super) fn read(fields: &mut Fields) -> Result<Self> {
        let count = fields.u16()?;
        let mut next = || match fields.u16()? {
            code @ (0 | 1) => Ok(code == 1),
            code => Err(SqlError::new(SqlState::INVALID_PARAMETER_VALUE, format!("unsupported format code: {code}"))),
        };
        Ok(match count {
            0 => Self::Text,
            1 if next()? => Self::Binary,
            1 => Self::Text,
            _ => Self::Each((0..count).map(|_| next()).collect::<Result<_>>()?),
        })
    }

    pub fn is_binary(&self, index: usize) -> bool {
        match self {
            Self::Text => false,
            Self::Binary => true,
            Self::Each(each) => each.get(index) == Some(&true),
        }
    }

    /// These formats for the first `count` values, and binary for `more` after them.
    pub fn then_binary(&self, count: usize, more: usize) -> Self {
        if more == 0 {
            return self.clone();
        }
        Self::Each((0..count + more).map(|index| index >= count || self.is_binary(index)).collect())
    }
}
