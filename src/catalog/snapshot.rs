//! What `pgweave.read_schema()` and `pgweave.read_oids()` report.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::implicit::Implicit;
use crate::wire::Oid;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub schema: Schema,
    /// By shard id.
    pub oids: Vec<ShardOids>,
    /// By shard id.
    #[serde(default)]
    pub origins: BTreeMap<u16, Origin>,
    /// This proxy has read a restored shard's OIDs, and the shards still store the old ones.
    #[serde(skip)]
    pub is_unsaved: bool,
}

/// The database that a shard's OIDs were read from. A standby has its primary's, and a restored dump has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// A hash of the system identifier.
    pub server: i64,
    /// The OID of `pgweave.map`.
    pub map: Oid,
}

/// The OIDs that one shard has for the users' types and relations, by kind and name.
pub type ShardOids = BTreeMap<String, Oid>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub relations: Vec<Arc<StoredRelation>>,
    /// The users' functions, and those built in that are volatile or aggregate.
    pub functions: Vec<Arc<Function>>,
    pub types: Vec<Arc<Type>>,
    /// The database's collation orders text by its bytes.
    #[serde(default)]
    pub bytewise: bool,
    #[serde(default)]
    pub implicit: Implicit,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredRelation {
    pub oid: Oid,
    pub schema: String,
    pub name: String,
    pub kind: RelationKind,
    pub owner: String,
    pub columns: Vec<TableColumn>,
    /// The table that it is a partition of.
    pub parent: Option<Oid>,
    /// It is a parent or a child by `INHERITS`.
    pub inherits: bool,
    pub uniques: Vec<Unique>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The users' own.
    pub triggers: Vec<Trigger>,
    pub guard: Guard,
    pub deferrable: bool,
    pub has_rules: bool,
    pub row_security: bool,
    /// The relations and functions that its policies use.
    pub policy_relations: Vec<Oid>,
    pub policy_functions: Vec<String>,
    /// The functions that its checks, its domains' checks and its triggers' conditions use.
    pub check_functions: Vec<String>,
    /// A view's query, with every name qualified.
    pub definition: Option<String>,
    pub security_invoker: bool,
    pub security_barrier: bool,
    /// Its B-trees.
    #[serde(default)]
    pub indexes: Vec<Arc<Index>>,
    /// The columns that it is partitioned by.
    #[serde(default)]
    pub partition_key: Vec<String>,
    #[serde(default)]
    pub forces_security: bool,
    #[serde(default)]
    pub unlogged: bool,
    /// The roles that may read all of its columns. `None` is everybody.
    #[serde(default)]
    pub readers: Vec<Option<String>>,
    /// The function of each of pgweave's generated triggers that is in working order, by name.
    #[serde(default, rename = "upkeep")]
    pub generated_triggers: BTreeMap<String, String>,
}

/// What pgweave's triggers watch, to keep rows of other shards out of a table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Guard {
    #[default]
    None,
    /// Assignments to the distribution key.
    Keys,
    /// Those, and the rows that an upsert was sent elsewhere with.
    Moves,
    /// Every new row.
    Rows,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RelationKind {
    #[default]
    #[serde(rename = "r")]
    Table,
    #[serde(rename = "p")]
    Partitioned,
    #[serde(rename = "v")]
    View,
    #[serde(rename = "m")]
    Materialized,
    #[serde(rename = "f")]
    Foreign,
    #[serde(rename = "S")]
    Sequence,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableColumn {
    pub name: String,
    pub number: u16,
    /// Under any domains.
    pub base_type: Oid,
    pub base_typmod: i32,
    pub is_domain: bool,
    /// As declared, with its modifier.
    pub sql_type: String,
    /// Its name as SQL, unless it is the database's.
    pub collation: Option<String>,
    pub deterministic: bool,
    pub default: Option<String>,
    /// `a` for always, `d` for by default.
    pub identity: Option<char>,
    pub generated: bool,
    #[serde(default)]
    pub generation: Option<String>,
    #[serde(default)]
    pub not_null: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub oid: Oid,
    pub name: String,
    pub unique: bool,
    /// `NULLS NOT DISTINCT`.
    pub nulls_equal: bool,
    pub valid: bool,
    /// It is a partition of its parent's index.
    pub inherited: bool,
    pub deferrable: bool,
    pub deferred: bool,
    pub keys: Vec<IndexKey>,
    pub include: Vec<String>,
    pub predicate: Option<String>,
    /// Every column that it mentions.
    pub uses: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexKey {
    /// `None` for an expression.
    pub column: Option<String>,
    pub sql: String,
    /// As an error gives it.
    pub shown: String,
    pub base_type: Oid,
    pub collation: Option<String>,
    pub descending: bool,
    /// As SQL.
    pub class: String,
    pub equals: String,
    /// Values that it finds equal have one hash, on every server.
    pub hashable: bool,
}

/// A unique index or an exclusion constraint.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Unique {
    pub name: String,
    /// Those that it compares for plain equality.
    pub columns: Vec<String>,
    pub primary: bool,
    /// Of a primary key, however it compares them.
    #[serde(default)]
    pub all_columns: Option<Vec<String>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub target: Oid,
    pub target_columns: Vec<String>,
    /// `pg_constraint`'s codes.
    pub on_update: char,
    pub on_delete: char,
    pub match_full: bool,
    #[serde(default)]
    pub deferrable: bool,
    /// `NOT VALID`.
    #[serde(default)]
    pub unchecked: bool,
    /// One of its triggers has been disabled.
    #[serde(default)]
    pub unenforced: bool,
}

impl ForeignKey {
    /// A change of the target changes this table.
    pub fn cascades(&self) -> bool {
        self.overwrites() || self.on_delete == 'c'
    }

    /// A change of the target gives these columns new values.
    pub fn overwrites(&self) -> bool {
        matches!(self.on_update, 'c' | 'n' | 'd') || matches!(self.on_delete, 'n' | 'd')
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub name: String,
    pub function: String,
    pub for_each_row: bool,
    pub before: bool,
    /// `pg_trigger.tgtype`.
    pub events: u16,
    pub enabled: bool,
    #[serde(default)]
    pub deferrable: bool,
}

impl Trigger {
    pub const INSERT: u16 = 4;
    pub const DELETE: u16 = 8;
    pub const UPDATE: u16 = 16;
    pub const TRUNCATE: u16 = 32;

    pub fn fires_on(&self, event: u16) -> bool {
        self.enabled && self.events & event != 0
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub schema: String,
    pub name: String,
    pub volatile: bool,
    pub aggregate: bool,
    /// It can be called with one row.
    pub takes_row: bool,
    pub language: String,
    /// With its arguments' defaults. For an aggregate, calls of its support functions.
    pub source: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Type {
    pub oid: Oid,
    /// As SQL, without a modifier.
    pub name: String,
    /// `pg_type.typtype`.
    pub kind: char,
    pub is_array: bool,
    /// A domain's base, or a range's subtype.
    pub inner: Option<Oid>,
    pub array: Option<Oid>,
    pub collatable: bool,
    pub has_binary: bool,
}
