//! The kinds of statement, with as much of each as pgweave needs to run it.

use super::tree::{Name, Span};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    Empty,
    /// `SELECT`, `VALUES`, `TABLE`, `INSERT`, `UPDATE`, `DELETE` or `MERGE`, perhaps after `WITH` or a parenthesis.
    Query,
    Transaction(TransactionCommand),
    /// `SET` and `RESET`. `names` are the settings' real names in lower case: `TIME ZONE` is `timezone`, and `SESSION
    /// CHARACTERISTICS` names each default that it sets. `reset` is also true for `TO DEFAULT` and the like.
    Set {
        names: Vec<String>,
        local: bool,
        reset: bool,
        /// The command tag: `SET` or `RESET`.
        tag: &'static str,
    },
    ResetAll,
    /// The setting's real name in lower case, or `all`.
    Show(String),
    /// `SHOW INDEX`, `SHOW COLUMNS` and `SHOW RANGES`.
    ShowPlacement,
    SetConstraints(ConstraintModes),
    Discard(DiscardTarget),
    Copy(Box<Copy>),
    Explain {
        analyze: bool,
        /// In lower case.
        format: String,
        statement: Span,
    },
    /// `types` is the list without its parentheses.
    Prepare {
        name: String,
        types: Option<Span>,
        statement: Span,
    },
    Execute {
        name: String,
        arguments: Vec<Span>,
    },
    /// `None` is `ALL`.
    Deallocate(Option<String>),
    Declare {
        name: String,
        binary: bool,
        scroll: bool,
        hold: bool,
        query: Span,
    },
    /// `FETCH`, or with `skip`, `MOVE`.
    Fetch {
        name: String,
        skip: bool,
        direction: Direction,
    },
    /// `None` is `ALL`.
    Close(Option<String>),
    Lock(Vec<Name>),
    Notify,
    /// `LISTEN`, or without `listens`, `UNLISTEN`. `None` is `*`.
    Listen {
        listens: bool,
        channel: Option<String>,
    },
    /// `body` is the token index of the code's string.
    Do {
        body: usize,
        language: String,
    },
    Call {
        name: Name,
        arguments: Vec<Span>,
    },
    /// `CREATE TABLE ... AS` and `CREATE MATERIALIZED VIEW`. `query` ends before `WITH [NO] DATA`.
    CreateAs {
        name: Name,
        materialized: bool,
        temporary: bool,
        query: Span,
        /// The query is an `EXECUTE`.
        from_execute: bool,
        with_data: bool,
    },
    Refresh {
        name: Name,
        with_data: bool,
    },
    Truncate {
        cascade: bool,
    },
    /// Any other change of the schema, of roles or of rights that can run in a transaction. `temporary` marks `CREATE
    /// TEMP ...` and creation in `pg_temp`.
    Ddl {
        temporary: bool,
    },
    /// A statement that each shard runs separately.
    Maintenance(MaintenanceKind),
    /// `CREATE [UNIQUE] INDEX CONCURRENTLY`, `DROP INDEX CONCURRENTLY` and `DETACH PARTITION ... CONCURRENTLY`.
    /// `keyword` is the token index of `CONCURRENTLY`.
    Concurrently {
        kind: ConcurrentDdl,
        keyword: usize,
    },
    /// A statement that has no meaning across shards, with its name for the error message: `CREATE DATABASE`, `DROP
    /// DATABASE`, `ALTER SYSTEM`, tablespaces, subscriptions, `LOAD`, `PREPARE TRANSACTION`, `COMMIT PREPARED`, `SET
    /// TRANSACTION SNAPSHOT`.
    Unsupported(&'static str),
    /// None of the above, so most likely a syntax error.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiscardTarget {
    All,
    Plans,
    Sequences,
    Temp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MaintenanceKind {
    /// `VACUUM`, `ANALYZE` or `CHECKPOINT`.
    Vacuum,
    Cluster,
    /// `None` for `REINDEX SYSTEM`, or a syntax error.
    Reindex(Option<ReindexTarget>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReindexTarget {
    Index(Name),
    Table(Name),
    Schema(String),
    Database,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConcurrentDdl {
    CreateIndex {
        unique: bool,
    },
    /// Every word after `CONCURRENTLY`, one of which is the index's name.
    DropIndex(Vec<String>),
    DetachPartition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransactionCommand {
    /// `tag` is `BEGIN` or `START TRANSACTION`.
    Begin {
        tag: &'static str,
        modes: Modes,
    },
    Commit {
        chain: bool,
    },
    Rollback {
        chain: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// `SET TRANSACTION`, and `SET transaction_isolation`, `transaction_read_only` or `transaction_deferrable`.
    SetModes(Modes),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Modes {
    pub isolation: Option<Isolation>,
    pub read_only: Option<bool>,
    pub deferrable: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Isolation {
    ReadUncommitted,
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// `NEXT`, a count above zero, or with `None`, `ALL`.
    Forward(Option<u64>),
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Copy {
    pub subject: CopySubject,
    pub from: bool,
    /// `STDIN` or `STDOUT`, and not a file or a program on the server.
    pub client: bool,
    /// In the modern spelling, also when the old one was used: `CSV HEADER` is `format csv, header`.
    pub options: Vec<CopyOption>,
    /// The condition after `WHERE`.
    pub filter: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CopySubject {
    Table {
        name: Name,
        columns: Vec<String>,
    },
    /// The query without its parentheses.
    Query(Span),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyOption {
    /// In lower case.
    pub name: String,
    pub value: CopyValue,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CopyValue {
    None,
    /// A word, a number or a string, decoded.
    Text(String),
    Columns(Vec<String>),
    Star,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConstraintModes {
    /// Empty for `ALL`.
    pub names: Vec<Name>,
    /// The index of `DEFERRED` or `IMMEDIATE`.
    pub names_end: usize,
    pub is_deferred: bool,
}
