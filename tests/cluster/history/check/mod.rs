//! Finds what one Postgres could not have done in a [`History`], in the manner of Elle. Knows nothing of SQL.
//!
//! Invariant: each anomaly is a proof. Where the history leaves a doubt, nothing is reported.

mod errors;
mod events;
mod graph;
mod locks;
mod order;
mod tests;
mod versions;
mod witness;

use super::record::{History, RowId};
use versions::Versions;
pub use witness::witness;

pub struct Anomaly {
    pub kind: Kind,
    pub reason: String,
    /// The transactions, by their place in the history, and the rows that show it.
    transactions: Vec<usize>,
    rows: Vec<RowId>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    LostWrite,
    DuplicatedWrite,
    /// A write of a transaction that failed has lasted.
    AbortedWrite,
    /// G1a.
    AbortedRead,
    /// G1b.
    IntermediateRead,
    /// A list that the row never had.
    ImpossibleList,
    OwnWriteNotSeen,
    RowSeenTwice,
    RowNotSeen,
    WriteMissedRow,
    WrongTotal,
    /// Two transactions held conflicting locks on a row, or a row was written under another's lock.
    LockNotHeld,
    /// A cycle of writes.
    G0,
    /// A cycle of writes, and of reads that saw them.
    G1c,
    /// One statement saw half of a transaction.
    FracturedRead,
    /// A snapshot missed a commit, and saw something that depends on it.
    GSingle,
    /// Two snapshots saw two commits in opposite orders.
    LongFork,
    /// Any other cycle through several snapshots.
    GNonadjacent,
    /// A snapshot missed a commit that had returned.
    StaleRead,
    /// A snapshot missed a commit that an earlier statement had seen.
    SeenThenNotSeen,
    /// A snapshot saw a commit, and missed one that had returned before that one began.
    CommitsOutOfOrder,
    /// Any other cycle through real time, such as a read of a write whose commit had not begun.
    AgainstRealTime,
    /// A cycle of `SERIALIZABLE` transactions.
    G2Item,
    /// Likewise, through a row that one of them inserted and another did not find.
    Phantom,
    /// With its SQLSTATE.
    UnexpectedError(String),
    Stall,
}

pub fn check(history: &History) -> Vec<Anomaly> {
    let mut found = Vec::new();
    let versions = Versions::new(history, &mut found);
    order::check(history, &versions, &mut found);
    locks::check(history, &versions, &mut found);
    errors::check(history, &versions, &mut found);
    found
}

impl Anomaly {
    fn new(kind: Kind, reason: impl Into<String>, transactions: &[usize], rows: &[RowId]) -> Anomaly {
        Anomaly { kind, reason: reason.into(), transactions: transactions.into(), rows: rows.into() }
    }
}
