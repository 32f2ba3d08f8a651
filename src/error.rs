//! The error that a client sees, whether pgweave or a shard raised it.

use std::fmt;

pub use tokio_postgres::error::SqlState;

pub type Result<T, E = SqlError> = std::result::Result<T, E>;

/// The fields of an ErrorResponse or NoticeResponse, each under its protocol code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlError {
    fields: Vec<(u8, String)>,
    reason: Option<Reason>,
}

/// Why pgweave itself has stopped some work. Code branches on the reason, never on an error's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Retry(Retry),
    ClientGone,
    MoveCancelled,
}

/// A failure that may not recur if the work is run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// A move's cutover came between the statement's routing and its snapshot. The statement has done nothing yet.
    MapChanged,
    /// DDL or a move has changed where one of the statement's tables is, while the statement ran.
    PlacementChanged,
    /// Another transaction took a row to another shard, where the statement may have missed it.
    RowMoved,
    /// A shard has committed something between the statement's snapshot and a write's. `exec` then locks rows first.
    SnapshotOvertaken,
    /// A global index entry by which the statement's shards were chosen has changed. `exec` then reads every shard.
    IndexChanged,
    /// A shard has a global index, or a lifted trigger or rule, that the statement was not planned for.
    CatalogStale,
    /// A write that was to commit by itself has a reference that the proxy must check first.
    KeyCrossed,
    /// DDL has been told to release its locks, to end a deadlock across shards. `txn` takes the locks again.
    LocksYielded,
    /// A SERIALIZABLE transaction took its snapshot on one shard, and needs another that has changed since.
    SnapshotTooNarrow,
    /// A write has been undone, to end a deadlock that one Postgres may not have.
    WriteYielded,
    /// A change of placement needs a move, and another move is running. `ddl` waits for that move to end.
    MoveUnderWay,
}

/// The circumstances of a statement that has just failed, and has sent its client nothing.
#[derive(Clone, Copy)]
pub struct Attempt {
    /// The statement is a transaction by itself, so all that it has done can be rolled back.
    pub is_lone: bool,
    pub retries: usize,
    pub has_current_catalog: bool,
    /// The statement was left to commit by itself, in the hope that it needs no other shard's parent.
    pub may_cross: bool,
}

impl Retry {
    /// Whether the session runs the whole statement again.
    pub fn is_allowed(self, attempt: Attempt) -> bool {
        const MAX_RETRIES: usize = 10;
        match self {
            Self::MapChanged | Self::WriteYielded => true,
            Self::PlacementChanged => attempt.is_lone,
            Self::KeyCrossed => attempt.is_lone && attempt.may_cross,
            Self::RowMoved | Self::SnapshotTooNarrow => attempt.is_lone && attempt.retries < MAX_RETRIES,
            Self::CatalogStale => attempt.is_lone && attempt.retries < MAX_RETRIES && !attempt.has_current_catalog,
            Self::SnapshotOvertaken | Self::IndexChanged | Self::LocksYielded | Self::MoveUnderWay => false,
        }
    }
}

/// What the client is told if the work is not run again.
impl From<Retry> for SqlError {
    fn from(retry: Retry) -> Self {
        let conflict = |message, hint| Self::new(SqlState::T_R_SERIALIZATION_FAILURE, message).hint(hint);
        let error = match retry {
            Retry::MapChanged => conflict("rows moved to another shard while the statement started", "Run it again."),
            Retry::PlacementChanged => conflict(
                "could not serialize access due to a concurrent change of a table's placement",
                "Run the transaction again.",
            ),
            Retry::RowMoved => conflict(
                "a row moved to another shard while this statement ran, due to a concurrent update",
                "Run it again.",
            ),
            Retry::SnapshotTooNarrow => conflict(
                "could not serialize access, since a shard has changed after this transaction took its snapshot on another",
                "Run the transaction again. It will then take its snapshot on every shard.",
            ),
            Retry::SnapshotOvertaken => {
                conflict("rows changed while the statement ran", "Run it again, or under REPEATABLE READ.")
            }
            Retry::IndexChanged => conflict("a global index changed while the statement read it", "Run it again."),
            Retry::CatalogStale => Self::refusal(
                "a table with a global index cannot be written on one shard alone",
                "Write it through pgweave, with a statement of its own.",
            ),
            Retry::KeyCrossed => Self::refusal(
                "a table with a foreign key across shards cannot be written on one shard alone",
                "Write it through pgweave, in a transaction block.",
            ),
            Retry::LocksYielded | Retry::WriteYielded => Self::deadlock(),
            Retry::MoveUnderWay => {
                Self::new(SqlState::OBJECT_IN_USE, "another move is under way").hint("Wait for it to end.")
            }
        };
        error.because(Reason::Retry(retry))
    }
}

impl SqlError {
    pub fn new(code: SqlState, message: impl Into<String>) -> Self {
        Self { fields: vec![(b'C', code.code().into()), (b'M', message.into())], reason: None }.severity("ERROR")
    }

    /// A `feature_not_supported` error, for a statement that pgweave cannot be sure to answer correctly.
    pub fn refusal(reason: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(SqlState::FEATURE_NOT_SUPPORTED, reason).hint(hint)
    }

    /// An `internal_error`, for a bug in pgweave.
    pub fn internal(what: impl fmt::Display) -> Self {
        Self::new(SqlState::INTERNAL_ERROR, format!("pgweave: {what}")).hint("Please report this, with the statement.")
    }

    pub fn protocol(what: impl Into<String>) -> Self {
        Self::new(SqlState::PROTOCOL_VIOLATION, what)
    }

    pub fn deadlock() -> Self {
        Self::new(SqlState::T_R_DEADLOCK_DETECTED, "deadlock detected")
            .detail("Transactions were waiting for one another across shards, and this one was the youngest.")
            .hint("Run the transaction again.")
    }

    /// A shard asks for a retry by naming a constraint of schema `pgweave`. The SQLSTATE stays one of Postgres's, since
    /// whoever writes on a shard directly gets the same error.
    pub fn from_fields(fields: Vec<(u8, String)>) -> Self {
        let error = Self { fields, reason: None };
        match (error.field(b's'), error.field(b'n')) {
            (Some("pgweave"), Some("entries_taken")) => Retry::CatalogStale.into(),
            (Some("pgweave"), Some("key_events_taken")) => Retry::KeyCrossed.into(),
            (Some("pgweave"), Some("lifted")) => error.because(Reason::Retry(Retry::CatalogStale)),
            _ => error,
        }
    }

    pub fn because(self, reason: Reason) -> Self {
        Self { reason: Some(reason), ..self }
    }

    pub fn reason(&self) -> Option<Reason> {
        self.reason
    }

    pub fn retry(&self) -> Option<Retry> {
        if let Reason::Retry(retry) = self.reason? { Some(retry) } else { None }
    }

    /// For a statement that has already had effects. After `MapChanged` the session would run it again without a rollback.
    pub fn after_effects(self) -> Self {
        if self.retry() == Some(Retry::MapChanged) { Retry::PlacementChanged.into() } else { self }
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        self.with(b'D', detail)
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        self.with(b'H', hint)
    }

    pub fn severity(self, severity: &str) -> Self {
        self.with(b'S', severity).with(b'V', severity)
    }

    pub fn with(self, code: u8, value: impl Into<String>) -> Self {
        let mut error = self.without(code);
        error.fields.push((code, value.into()));
        error
    }

    pub fn without(mut self, code: u8) -> Self {
        self.fields.retain(|(existing, _)| *existing != code);
        self
    }

    pub fn field(&self, code: u8) -> Option<&str> {
        self.fields.iter().find(|(existing, _)| *existing == code).map(|(_, value)| value.as_str())
    }

    pub fn fields(&self) -> &[(u8, String)] {
        &self.fields
    }

    pub fn is(&self, code: &SqlState) -> bool {
        self.field(b'C') == Some(code.code())
    }

    /// Whether the SQLSTATE starts with `class`.
    pub fn is_in(&self, class: &str) -> bool {
        self.field(b'C').is_some_and(|code| code.starts_with(class))
    }

    /// The detail, or else the message.
    pub fn cause(&self) -> &str {
        self.field(b'D').unwrap_or(self.message())
    }

    pub fn message(&self) -> &str {
        self.field(b'M').unwrap_or_default()
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        [b'D', b'H'].into_iter().filter_map(|code| self.field(code)).try_for_each(|more| write!(f, "\n{more}"))
    }
}

impl std::error::Error for SqlError {}
