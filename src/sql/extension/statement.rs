//! A DDL statement in pgweave's own syntax, once it has been read.

use super::index::NewIndex;
use super::key::KeyClause;
use crate::sql::tree::Name;

#[derive(Debug, PartialEq)]
pub enum Extension {
    /// `CREATE TABLE` or `ALTER TABLE`. `plain` is the statement without pgweave's clauses, `key` is the primary key if
    /// that sets the placement, and `indexes` are created afterwards.
    Table { name: Name, plain: String, creates: bool, key: Option<KeyClause>, indexes: Vec<NewIndex> },
    /// `CREATE TABLE ... PARTITION OF` with a `SPLIT` clause. All partitions share the parent's ranges or buckets.
    Partition { parent: Name, plain: String, points: Vec<Vec<String>> },
    /// `ALTER PRIMARY KEY`.
    PrimaryKey { table: Name, key: KeyClause },
    /// `SPLIT AT` on a table or an index. Each point's values are SQL text.
    Split { relation: Name, is_index: bool, points: Vec<Vec<String>> },
    /// `CREATE INDEX` or `ADD UNIQUE`. The statement may be in Postgres's own syntax.
    Index(NewIndex),
}
