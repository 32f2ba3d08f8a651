//! What the clients asked and were told, and when. The checker knows nothing else.
//!
//! Each row holds a list, and each write appends a value that no other statement uses. So the list that a row ends
//! with gives the order of its writes, and any list that was read names the writes that the reader saw.

use std::fmt;

/// Nanoseconds since the round began.
pub type Time = u64;
pub type RowId = i32;
pub type Value = i32;
/// Empty if the row does not exist.
pub type List = Vec<Value>;

/// The only value of a row that is there from the start.
pub const INITIAL: Value = 0;

#[derive(Default)]
pub struct History {
    pub initial_rows: Vec<RowId>,
    pub transactions: Vec<Transaction>,
    pub disturbances: Vec<Disturbance>,
    /// Read once every transaction has ended.
    pub final_rows: Vec<(RowId, List)>,
}

#[derive(Clone, Copy)]
pub struct Span {
    pub start: Time,
    pub end: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

pub struct Transaction {
    pub number: usize,
    pub level: Level,
    pub proxy: usize,
    pub is_block: bool,
    pub spans_tenants: bool,
    pub statements: Vec<Statement>,
    /// The last exchange: `COMMIT`, `ROLLBACK`, a lone statement, or the statement that failed.
    pub ending: Span,
    pub outcome: Outcome,
}

pub enum Outcome {
    Committed,
    RolledBack,
    Failed(Failure),
    /// It may commit at any later time, or never.
    Unknown(Failure),
}

pub struct Failure {
    pub code: String,
    pub message: String,
    /// The rows that the failed statement was to write or lock.
    pub targets: Vec<RowId>,
}

pub struct Statement {
    pub sql: String,
    pub span: Span,
    pub ops: Vec<Op>,
}

/// What a statement learned about one row, or did to it.
pub enum Op {
    Read(RowId, List),
    /// A read of the distribution key alone, which is the value of the write that last set it.
    ReadKey(RowId, Value),
    Lock(RowId, Strength, List),
    /// With the resulting list, unless the statement failed.
    Append(RowId, Write, Value, Option<List>),
    /// A write or lock found no such row.
    Miss(RowId),
    /// `ON CONFLICT DO NOTHING` found the row.
    Conflict(RowId),
    /// A sum that no transaction changes.
    Total(i64, i64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strength {
    Shared,
    Exclusive,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Write {
    Update,
    /// An update that also sets the distribution key to its value.
    ChangeKey,
    Upsert,
}

/// A fault or a move, until the cluster has got over it.
pub struct Disturbance {
    pub what: String,
    pub span: Span,
    pub is_move: bool,
}

impl History {
    pub fn disturbances_of(&self, transaction: &Transaction) -> impl Iterator<Item = &Disturbance> {
        let span = transaction.span();
        self.disturbances.iter().filter(move |each| each.span.overlaps(span))
    }
}

impl Span {
    pub fn overlaps(self, other: Span) -> bool {
        self.start <= other.end && other.start <= self.end
    }
}

impl Level {
    pub const ALL: [Level; 3] = [Level::ReadCommitted, Level::RepeatableRead, Level::Serializable];

    pub fn name(self) -> &'static str {
        ["read committed", "repeatable read", "serializable"][self as usize]
    }
}

impl Transaction {
    pub fn span(&self) -> Span {
        Span { start: self.statements.first().map_or(self.ending, |first| first.span).start, end: self.ending.end }
    }

    /// When its commit took effect, if it did.
    pub fn commit_span(&self) -> Span {
        match self.outcome {
            Outcome::Unknown(_) => Span { end: Time::MAX, ..self.ending },
            _ => self.ending,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.outcome {
            Outcome::Failed(failure) | Outcome::Unknown(failure) => Some(failure),
            Outcome::Committed | Outcome::RolledBack => None,
        }
    }
}

impl Op {
    pub fn row(&self) -> Option<RowId> {
        match *self {
            Op::Read(row, _) | Op::ReadKey(row, _) | Op::Lock(row, ..) | Op::Append(row, ..) => Some(row),
            Op::Miss(row) | Op::Conflict(row) => Some(row),
            Op::Total(..) => None,
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}-{:.3} ms", self.start as f64 / 1e6, self.end as f64 / 1e6)
    }
}
