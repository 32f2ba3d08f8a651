//! What `pgweave.read_schema()` and `pgweave.read_oids()` report.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::wire::Oid;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub schema: Schema,
    /// By shard id.
    pub oids: Vec<ShardOids>,
}

/// The OIDs that one shard has for the users' types and relations, by kind and name.
pub type ShardOids = BTreeMap<String, Oid>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub relations: Vec<Arc<Relation>>,
    /// The users' functions, and those built in that are volatile or aggregate.
    pub functions: Vec<Arc<Function>>,
    pub types: Vec<Arc<Type>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Relation {
    pub oid: Oid,
    pub schema: String,
    pub name: String,
    pub kind: RelationKind,
    pub owner: String,
    pub columns: Vec<Column>,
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
    /// The functions that its checks and generated columns use.
    pub check_functions: Vec<String>,
    /// A view's query, with every name qualified.
    pub definition: Option<String>,
    pub security_invoker: bool,
    pub security_barrier: bool,
}

/// What pgweave's triggers watch, to keep rows of other shards out of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Guard {
    None,
    /// Assignments to the distribution key.
    Keys,
    /// Every new row.
    Rows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RelationKind {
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

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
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
}

/// A unique index or an exclusion constraint.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Unique {
    pub name: String,
    /// Those that it compares for plain equality.
    pub columns: Vec<String>,
    pub primary: bool,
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
