//! A plan for a statement that no one shard can run as it is.

use std::sync::Arc;

use super::Pin;
use crate::backend::ShardSql;
use crate::catalog::{Distribution, GlobalIndex};
use crate::value::SortRule;
use crate::wire::Oid;

/// The stages run in order, and each leaves rows in the proxy for later ones. Then the last step answers the client.
pub struct Plan {
    pub stages: Vec<Stage>,
    pub last: Last,
}

pub struct Stage {
    pub fragment: Fragment,
    /// The type that each column travels as, in binary.
    pub columns: Vec<Oid>,
    /// Without it, whoever uses the rows gets all of them.
    pub deal: Option<Deal>,
    /// The same read, of only the rows that match other stages' keys. It is right while those keys stay the same.
    pub narrowed: Option<Fragment>,
}

/// Each row goes only to the shard of its key.
#[derive(Clone)]
pub struct Deal {
    pub distribution: Arc<Distribution>,
    /// The columns that hold the key.
    pub key: Vec<usize>,
    /// Unique indexes, and the columns that hold each row's entry. A row goes to the row that it conflicts with.
    pub arbiters: Vec<(Arc<GlobalIndex>, usize)>,
}

impl Deal {
    pub fn new(distribution: &Arc<Distribution>, key: Vec<usize>) -> Self {
        Self { distribution: distribution.clone(), key, arbiters: Vec::new() }
    }

    /// Shards must be asked where the rows go.
    pub fn asks(&self) -> bool {
        !self.arbiters.is_empty() || !self.distribution.is_computable()
    }
}

/// SQL for some shards. It has the client's parameters, and after them one array for each input.
pub struct Fragment {
    pub sql: ShardSql,
    /// A stage and a column. The column after a dealt stage's last is each row's position.
    pub inputs: Vec<(usize, usize)>,
    pub target: Target,
    pub work: Work,
}

#[derive(Clone)]
pub enum Target {
    Any,
    Home,
    Pinned(Pin),
    /// The shards that a stage dealt rows to.
    Dealt(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// It reads no table.
    Compute,
    Read,
    /// It writes what it is given.
    Store,
    /// It writes rows that it finds in the table, and says when it has its snapshot.
    Modify(Oid),
}

/// Sends the client the fragment's rows, holding one from each shard.
pub struct Last {
    pub fragment: Fragment,
    /// Each shard's rows are sorted by these binary columns, which come after the client's. None: as they arrive.
    pub order: Vec<SortRule>,
    /// Gives `LIMIT` and `OFFSET`.
    pub window: Option<Window>,
    /// The first sort key is the first column of a key that is placed by range, so ranges can be read in turn.
    pub follows_ranges: bool,
    /// The command tag, without its count.
    pub verb: &'static str,
}

pub struct Window {
    pub limit: Option<Count>,
    pub offset: Option<Count>,
}

#[derive(Clone, Copy)]
pub enum Count {
    Fixed(u64),
    /// A parameter of an integer type.
    Parameter(usize),
}

impl Plan {
    pub fn fragments(&self) -> impl Iterator<Item = &Fragment> {
        self.stages.iter().map(|stage| &stage.fragment).chain([&self.last.fragment])
    }

    pub fn writes(&self) -> bool {
        self.fragments().any(|fragment| matches!(fragment.work, Work::Store | Work::Modify(_)))
    }
}
