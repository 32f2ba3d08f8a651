//! The cache of `pg_catalog`: what `pgweave.read_schema()` and `pgweave.read_oids()` report. Its JSON is a stored
//! format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::expressions::StoredExpression;
use crate::placement::{HashedType, KeyType};
use crate::sql::quote_name;
use crate::sql::rule::RuleText;
use crate::wire::Oid;

/// Objects below this OID are the same on every server.
pub const FIRST_USER_OID: Oid = 16384;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// A random number. Snapshots with the same id are equal.
    #[serde(default)]
    pub id: i64,
    pub schema: Schema,
    /// Indexed by shard id.
    pub oids: Vec<Arc<ShardOids>>,
    /// Keyed by shard id.
    #[serde(default)]
    pub origins: BTreeMap<u16, Origin>,
    /// This proxy has read a restored shard's OIDs, and the shards still store the old ones.
    #[serde(skip)]
    pub is_unsaved: bool,
}

/// Identifies the database that a shard's OIDs were read from. A standby has its primary's origin, and a restored dump
/// has a new one.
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
    /// The users' functions, and the built-in functions that are volatile or aggregates.
    pub functions: Vec<Arc<Function>>,
    pub types: Vec<Arc<Type>>,
    /// The database's collation orders text by its bytes.
    #[serde(default)]
    pub bytewise: bool,
    #[serde(default)]
    pub implicit: Implicit,
    #[serde(default)]
    pub expressions: Vec<StoredExpression>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredRelation {
    pub oid: Oid,
    pub schema: String,
    pub name: String,
    pub kind: RelationKind,
    pub owner: String,
    pub columns: Vec<TableColumn>,
    /// The partitioned table, if this relation is a partition.
    pub parent: Option<Oid>,
    /// The relation is a parent or a child by `INHERITS`.
    pub inherits: bool,
    /// The tables that it `INHERITS`.
    #[serde(default)]
    pub bases: Vec<Oid>,
    #[serde(default)]
    pub is_in_extension: bool,
    pub uniques: Vec<Unique>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The user-defined triggers.
    pub triggers: Vec<Trigger>,
    pub guard: Guard,
    pub deferrable: bool,
    /// It has rules for writes, whether or not they are enabled.
    pub has_rules: bool,
    /// The enabled ones, in the order of their names.
    #[serde(default)]
    pub rules: Vec<RewriteRule>,
    pub row_security: bool,
    /// The relations and functions that its row security policies use.
    pub policy_relations: Vec<Oid>,
    pub policy_functions: Vec<String>,
    /// The functions used by its check constraints, its columns' domains and its triggers' `WHEN` conditions.
    pub check_functions: Vec<String>,
    /// The row security policies, whether or not `row_security` is on.
    #[serde(default)]
    pub policies: Vec<Policy>,
    /// The check constraints that call a function or an operator of the user's, or read the clock.
    #[serde(default)]
    pub checks: Vec<CheckConstraint>,
    /// A view's query, with every name qualified.
    pub definition: Option<String>,
    pub security_invoker: bool,
    pub security_barrier: bool,
    #[serde(default)]
    pub check_option: Option<CheckOption>,
    /// The B-tree indexes, and those of exclusion constraints.
    #[serde(default)]
    pub indexes: Vec<Arc<Index>>,
    /// The columns of `PARTITION BY`.
    #[serde(default)]
    pub partition_key: Vec<String>,
    /// For a partition with a constraint's index of its own: the condition on its rows, unless that names a hash. That of a
    /// default partition can be out of date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition_bound: Option<String>,
    #[serde(default)]
    pub forces_security: bool,
    #[serde(default)]
    pub unlogged: bool,
    /// The roles that have `SELECT` on the whole relation. `None` is `PUBLIC`.
    #[serde(default)]
    pub readers: Vec<Option<String>>,
    /// pgweave's generated triggers that are enabled and intact: each trigger's name, and its function's.
    #[serde(default, rename = "upkeep")]
    pub generated_triggers: BTreeMap<String, String>,
}

/// A view's `WITH CHECK OPTION`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckOption {
    Local,
    Cascaded,
}

/// How a type that is not a common built-in one can be hashed alike on every shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hashing {
    /// An enum.
    Label,
    Citext,
    Other,
}

/// Which writes pgweave's guard triggers check, in order to keep rows that belong on other shards out of a table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Guard {
    #[default]
    None,
    /// Assignments to the distribution key.
    Keys,
    /// Assignments to the key, and inserted rows of an upsert that was routed to another shard than their key's.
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
    /// The type's OID, or for a domain, the OID of its base type.
    pub base_type: Oid,
    pub base_typmod: i32,
    pub is_domain: bool,
    #[serde(default)]
    pub hashing: Option<Hashing>,
    /// The type as declared, with its modifier.
    pub sql_type: String,
    /// The collation's name as SQL. `None` for the database's default.
    pub collation: Option<String>,
    pub deterministic: bool,
    pub default: Option<String>,
    /// `pg_attribute.attidentity`: `a` for `ALWAYS`, `d` for `BY DEFAULT`.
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
    /// For an exclusion constraint, its access method.
    #[serde(default)]
    pub exclusion: Option<String>,
    /// `NULLS NOT DISTINCT`.
    pub nulls_equal: bool,
    pub valid: bool,
    /// The index is a partition of an index on the partitioned table.
    pub inherited: bool,
    pub deferrable: bool,
    pub deferred: bool,
    pub keys: Vec<IndexKey>,
    pub include: Vec<String>,
    pub predicate: Option<String>,
    /// Every column in the index's keys, expressions and predicate.
    pub uses: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexKey {
    /// `None` for an expression.
    pub column: Option<String>,
    pub sql: String,
    /// The key as Postgres prints it in a unique violation.
    pub shown: String,
    pub base_type: Oid,
    pub collation: Option<String>,
    pub descending: bool,
    /// The operator class, and in `equals` its equality operator or that of the exclusion constraint, as SQL.
    pub class: String,
    pub equals: String,
    /// Values that the operator class finds equal have the same hash, on every server.
    pub hashable: bool,
}

/// A unique index or an exclusion constraint.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Unique {
    pub name: String,
    /// The columns that the constraint compares for plain equality.
    pub columns: Vec<String>,
    pub primary: bool,
    /// For a primary key: all of its columns, including those with a nondeterministic collation.
    #[serde(default)]
    pub all_columns: Option<Vec<String>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub target: Oid,
    pub target_columns: Vec<String>,
    /// `confupdtype` and `confdeltype` of `pg_constraint`.
    pub on_update: char,
    pub on_delete: char,
    pub match_full: bool,
    #[serde(default)]
    pub deferrable: bool,
    /// The constraint is `NOT VALID`.
    #[serde(default)]
    pub unchecked: bool,
    /// The user has disabled the key's triggers: on its own table, on the referenced one, or on either.
    #[serde(default)]
    pub checks_off: bool,
    #[serde(default)]
    pub actions_off: bool,
    #[serde(default)]
    pub unenforced: bool,
    #[serde(default)]
    pub oid: Oid,
    /// Postgres has made the constraint for a partition of one of the two tables.
    #[serde(default)]
    pub inherited: bool,
    #[serde(default)]
    pub initially_deferred: bool,
    /// From Postgres 18: the last column is a `PERIOD`, which several parent rows may cover together.
    #[serde(default)]
    pub has_period: bool,
    /// Each column's equality operator, as SQL.
    #[serde(default)]
    pub operators: Vec<String>,
    /// The columns that `ON DELETE SET` names, if any.
    #[serde(default)]
    pub cleared: Vec<String>,
    #[serde(default)]
    pub lifting: Option<KeyLifting>,
    /// DDL has undone part of the lifting.
    #[serde(default)]
    pub is_unsettled: bool,
}

/// What the shards leave to the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyLifting {
    /// Finding a parent on another shard. A shard still acts on its own rows when one of its parents goes.
    Checks,
    Whole,
}

impl ForeignKey {
    pub fn operator(&self, column: usize) -> &str {
        self.operators.get(column).map_or("OPERATOR(pg_catalog.=)", String::as_str)
    }

    /// Whether a shard itself changes the referencing table, for an update or a delete in the referenced one.
    pub fn cascades_on_shard(&self) -> bool {
        self.cascades() && self.lifting != Some(KeyLifting::Whole)
    }

    /// Whether an update or a delete in the referenced table changes the referencing table.
    pub fn cascades(&self) -> bool {
        self.overwrites() || self.on_delete == 'c'
    }

    /// Whether an update or a delete in the referenced table gives the referencing columns new values.
    pub fn overwrites(&self) -> bool {
        matches!(self.on_update, 'c' | 'n' | 'd') || matches!(self.on_delete, 'n' | 'd')
    }
}

/// Its expressions are as `pg_get_expr` prints them, with every name qualified.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub name: String,
    /// `pg_policy.polcmd`: `r`, `a`, `w`, `d`, or `*` for all commands.
    pub command: char,
    pub using: Option<String>,
    pub with_check: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckConstraint {
    pub name: String,
    pub expression: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RewriteRule {
    pub name: String,
    /// [`Trigger::INSERT`] or the like.
    pub event: u16,
    pub is_instead: bool,
    /// `ENABLE ALWAYS` or `ENABLE REPLICA`.
    pub is_always: bool,
    /// The proxy applies the rule, and not the shards.
    pub is_lifted: bool,
    pub definition: String,
}

impl RewriteRule {
    pub fn text(&self) -> RuleText {
        RuleText::read(&self.definition)
    }

    /// Whether it is an `INSTEAD` rule without a condition.
    pub fn replaces_write(&self) -> bool {
        self.is_instead && self.text().condition.is_none()
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub name: String,
    pub function: String,
    #[serde(default)]
    pub function_schema: Option<String>,
    #[serde(default)]
    pub arguments: Vec<String>,
    /// The condition after `WHEN`.
    #[serde(default)]
    pub condition: Option<String>,
    /// The names after `REFERENCING OLD TABLE` and `NEW TABLE`.
    #[serde(default)]
    pub old_table: Option<String>,
    #[serde(default)]
    pub new_table: Option<String>,
    pub for_each_row: bool,
    pub before: bool,
    /// `pg_trigger.tgtype`.
    pub events: u16,
    pub enabled: bool,
    #[serde(default)]
    pub deferrable: bool,
    /// The columns of `UPDATE OF`.
    #[serde(default)]
    pub columns: Vec<String>,
    /// `ENABLE ALWAYS`.
    #[serde(default)]
    pub is_always: bool,
    /// The proxy fires the trigger. On the shards, its function only queues the event.
    #[serde(default)]
    pub is_lifted: bool,
    /// The proxy fires the trigger in a statement that moves rows between shards, and a shard does in any other.
    #[serde(default)]
    pub is_lifted_on_move: bool,
}

impl Trigger {
    pub const INSERT: u16 = 4;
    pub const DELETE: u16 = 8;
    pub const UPDATE: u16 = 16;
    pub const TRUNCATE: u16 = 32;
    const INSTEAD: u16 = 64;

    pub fn is_instead(&self) -> bool {
        self.events & Self::INSTEAD != 0
    }

    pub fn is_before_row(&self) -> bool {
        self.before && self.for_each_row
    }

    pub fn has_transition_tables(&self) -> bool {
        self.old_table.is_some() || self.new_table.is_some()
    }

    /// Whether an update of these columns fires the trigger.
    pub fn fires_on_columns(&self, assigned: &[String]) -> bool {
        self.columns.is_empty() || self.columns.iter().any(|column| assigned.contains(column))
    }

    /// Whether a shard runs the trigger's own code on this event.
    pub fn fires_on_shard(&self, event: u16) -> bool {
        self.fires_on(event) && !self.is_lifted
    }

    pub fn fires_on(&self, event: u16) -> bool {
        self.enabled && self.events & event != 0
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// 0 for a built-in function.
    #[serde(default)]
    pub oid: Oid,
    pub schema: String,
    pub name: String,
    pub volatile: bool,
    pub aggregate: bool,
    #[serde(default)]
    pub is_definer: bool,
    /// The function can be called with a single composite argument.
    pub takes_row: bool,
    pub language: String,
    /// The body, preceded by the arguments' defaults. For an aggregate, calls of its support functions.
    pub source: String,
    /// Empty for a built-in function, an aggregate, and an `IMMUTABLE` function in C.
    #[serde(default)]
    pub parameters: Vec<FunctionParameter>,
    /// How many of the last input parameters have defaults.
    #[serde(default)]
    pub defaults: usize,
    /// The value of the clause `SET search_path`.
    #[serde(default)]
    pub search_path: Option<String>,
    #[serde(default)]
    pub immutable: bool,
    #[serde(default)]
    pub is_procedure: bool,
    #[serde(default)]
    pub returns_set: bool,
    /// On the shards, its body is a stub.
    #[serde(default)]
    pub is_lifted: bool,
    /// The extension that the function belongs to.
    #[serde(default)]
    pub extension: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct FunctionParameter {
    pub name: String,
    /// As in `pg_proc.proargmodes`.
    pub mode: char,
    /// The type's OID, or for a domain, the OID of its base type. 0 for a domain with a modifier.
    pub base_type: Oid,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Type {
    pub oid: Oid,
    /// The name as SQL, without a modifier.
    pub name: String,
    /// `pg_type.typtype`.
    pub kind: char,
    pub is_array: bool,
    /// A domain's base, or a range's subtype.
    pub inner: Option<Oid>,
    pub array: Option<Oid>,
    /// An enum's labels, in the order of their OIDs, which a rename keeps.
    #[serde(default)]
    pub labels: Option<Vec<String>>,
    /// The types of a composite's fields, with 0 for a dropped one. `None` for a table's row type.
    #[serde(default)]
    pub fields: Option<Vec<Oid>>,
    pub collatable: bool,
    pub has_binary: bool,
}

impl Snapshot {
    pub fn describes_same(&self, other: &Self) -> bool {
        (&self.schema, &self.oids, &self.origins, self.is_unsaved)
            == (&other.schema, &other.oids, &other.origins, other.is_unsaved)
    }
}

impl StoredRelation {
    pub fn sql_name(&self) -> String {
        format!("{}.{}", quote_name(&self.schema), quote_name(&self.name))
    }

    pub fn column_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn column(&self, name: &str) -> Option<&TableColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn primary_key(&self) -> Option<&[String]> {
        self.uniques.iter().find(|unique| unique.primary).map(|key| key.all_columns.as_deref().unwrap_or(&key.columns))
    }

    /// The columns that an `INSERT` can give values for: all but the generated ones.
    pub fn stored_columns(&self) -> impl Iterator<Item = &TableColumn> {
        self.columns.iter().filter(|column| !column.generated)
    }
}

impl TableColumn {
    /// The column's type as a key type, if equal values are sure to hash alike.
    pub fn key_type(&self) -> Option<KeyType> {
        KeyType::from_oid(self.base_type).filter(|_| self.deterministic)
    }

    /// Like [`Self::key_type`], for a key that is placed by hash. The proxy need not know such a key's value.
    pub fn hash_key_type(&self) -> Option<KeyType> {
        let hashed = match self.hashing {
            Some(Hashing::Label) => Some(HashedType::Enum(self.base_type)),
            Some(Hashing::Citext) => Some(HashedType::Citext(self.base_type)),
            Some(Hashing::Other) => Some(HashedType::Other(self.base_type)),
            None => HashedType::built_in(self.base_type),
        };
        self.key_type().or(hashed.filter(|_| self.deterministic).map(KeyType::Hashed))
    }
}

/// The functions, collations and checks that types and operators bring into a statement without its text naming them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Implicit {
    pub calls: Vec<ImplicitCall>,
    /// The types, relations and functions that give values with a collation of their own.
    pub collated: BTreeSet<String>,
    /// The domains, as SQL, whose checks may reject values that are already stored.
    pub outgrown: BTreeSet<String>,
}

/// The function of an operator, a cast or a domain's check. With no `words` and no `types`, any operand may run it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImplicitCall {
    pub schema: String,
    pub function: String,
    /// Operators and keywords that may run the function.
    pub words: Vec<String>,
    /// Names that may run the function, where they are used as a type or are called.
    pub types: Vec<String>,
    /// The statement must also use one of these names, which bring in the operand's type. Empty for a built-in type.
    pub operands: Vec<String>,
}
