//! The tables that a locking query locks, and where its recheck gets their values.

use std::ops::Range;

use crate::placement::ShardSet;
use crate::sql::tree::LockMode;

/// One use of a table or view whose rows are locked.
pub struct LockedTable {
    pub name: String,
    pub mode: LockMode,
    /// The hidden column of a candidate that names its row.
    pub id: usize,
    pub address: RowAddress,
    /// A query without a locking clause, for the name and the values of the rows at some addresses. Its parameters are
    /// arrays of those.
    pub read: String,
}

impl LockedTable {
    /// If a subquery's first output has this name, it gets the `pgweave.row_id` of the version that has been locked.
    pub const ID_OUTPUT: &str = "pgweave_id";
}

pub enum RowAddress {
    /// The name is a `pgweave.row_id`, and `read` takes it and its `ctid`. With `is_secured`, a policy may let the role read a
    /// row that it may not lock.
    Version { is_secured: bool },
    /// The role may not read `ctid`, so `read` takes these hidden columns: the name, and the primary key's values.
    Key { columns: Range<usize>, shards: ShardSet },
}

#[derive(Clone, Copy)]
pub enum RecheckValue {
    /// A hidden column of the candidate, since a relation that is not locked stays as the snapshot saw it.
    Listed(usize),
    /// A column of [`LockedTable::read`].
    Locked { table: usize, column: usize },
    /// Not NULL if one of the candidate's rows has changed.
    IsChanged,
}
