//! Names one version of a row on one shard.

use std::fmt;

use crate::placement::ShardId;
use crate::wire::{Oid, Row};

/// A value of `ctid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid {
    pub block: u32,
    pub offset: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowVersion {
    pub shard: ShardId,
    /// The row's `tableoid` on that shard.
    pub relation: Oid,
    pub tid: Tid,
}

impl Tid {
    pub fn from_binary(raw: &[u8]) -> Option<Self> {
        let (block, offset) = raw.split_first_chunk()?;
        Some(Self { block: u32::from_be_bytes(*block), offset: u16::from_be_bytes(offset.try_into().ok()?) })
    }

    pub fn from_text(text: &str) -> Option<Self> {
        let (block, offset) = text.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
        Some(Self { block: block.parse().ok()?, offset: offset.parse().ok()? })
    }

    pub fn to_binary(self) -> [u8; 6] {
        let ([a, b, c, d], [e, f]) = (self.block.to_be_bytes(), self.offset.to_be_bytes());
        [a, b, c, d, e, f]
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{})", self.block, self.offset)
    }
}

impl RowVersion {
    /// Reads a `tableoid` and a `ctid` in text format, from `column` and the one after it.
    pub fn from_columns(shard: ShardId, row: &Row, column: usize) -> Option<Self> {
        Some(Self { shard, relation: row.text(column)?.parse().ok()?, tid: Tid::from_text(row.text(column + 1)?)? })
    }
}
