//! The input and the outcome of [`reconcile`](super::reconcile).

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::Deserialize;

use crate::catalog::map::FunctionDeclaration;
use crate::catalog::{Layout, Table};
use crate::error::SqlError;
use crate::wire::Oid;

/// A request that a placement function has recorded (see `cluster/functions.sql`), or that pgweave's own DDL syntax
/// makes.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "call", rename_all = "lowercase")]
pub enum PlacementRequest {
    Hash {
        table: Oid,
        column: String,
        buckets: Option<u32>,
        colocate_with: Option<Oid>,
        apart: bool,
    },
    Reference {
        table: Oid,
    },
    Alter {
        table: Oid,
        column: Option<String>,
        buckets: Option<u32>,
        colocate_with: Option<Oid>,
        apart: bool,
    },
    Local {
        table: Oid,
    },
    Function {
        schema: String,
        name: String,
        argument: usize,
        argument_name: Option<String>,
        colocate_with: Oid,
    },
    Declare(FunctionDeclaration),
    /// `distribute_by`: distributes every table that has the column, and the table that the column refers to.
    Family(ColumnRequest),
    /// `stop_distributing_by`.
    Stop(ColumnRequest),
    /// Replaces the table's placement with one by this key.
    #[serde(skip)]
    Key {
        table: Oid,
        key: Vec<String>,
        spread: Spread,
    },
    #[serde(skip)]
    Index {
        table: Oid,
        name: String,
        layout: Layout,
        splits: Splits,
        is_implied: bool,
        spans_partitions: bool,
        builder: Option<i32>,
    },
    /// A concurrent build has ended. The global index becomes ready if its local index exists, and is dropped
    /// otherwise.
    #[serde(skip)]
    Built {
        id: u32,
    },
    /// Splits the ranges of a table or an index.
    #[serde(skip)]
    Split {
        relation: Oid,
        splits: Splits,
    },
}

#[derive(Clone, Debug, Deserialize)]
pub struct ColumnRequest {
    pub column: String,
    /// The caller's search path.
    pub schemas: Vec<String>,
    pub except: Vec<Oid>,
    /// The roles whose rights the caller has. `None` if one of them owns the database.
    #[serde(skip)]
    pub owners: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug)]
pub enum Spread {
    Hash { buckets: Option<u32> },
    Range { descending: Vec<bool>, splits: Splits },
}

/// Each split point's values, as SQL.
pub(super) type Splits = Vec<Vec<String>>;

/// What a statement did that the schema does not show, and the queries that Postgres has answered so far.
#[derive(Clone, Default)]
pub struct Changes {
    pub requests: Vec<PlacementRequest>,
    /// The columns whose values may have been rewritten, by table OID and column number.
    pub retyped: BTreeSet<(Oid, u16)>,
    /// The new columns that the shards have filled from a sequence, one after the other.
    pub numbered: Vec<String>,
    /// The global indexes that have already lost the entries of a dropped partition, each with that partition.
    pub unindexed: BTreeSet<(u32, Oid)>,
    /// The altered tables that are small enough for the home shard to take all of their rows, should they lose their key.
    pub gatherable: BTreeSet<Oid>,
    pub answers: HashMap<String, String>,
    /// The table of a `DISABLE TRIGGER ALL`, which does not show in the triggers of a lifted foreign key.
    pub disabled: Option<Oid>,
    /// The statement may have replaced a foreign key by another of the same name.
    pub replaces_keys: bool,
    /// A new `NOT VALID` foreign key has rows without a parent.
    pub has_orphans: bool,
    /// The lifted foreign keys whose rows the proxy has checked.
    pub validated: BTreeSet<Oid>,
    /// The statement is a transaction of its own, so rows can be moved online after it commits.
    pub is_online: bool,
    /// The statement cannot have enabled or disabled a trigger, which a shard's snapshot would not always show.
    pub spares_triggers: bool,
    /// Only the catalog is wanted, so no [`ReconcileNeed`] may change the schema.
    pub is_preview: bool,
}

/// What the caller must do before it calls [`reconcile`](super::reconcile) again, or why that has failed.
pub enum ReconcileNeed {
    /// Run this query, and put its one value in [`Changes::answers`].
    Answer(String),
    /// Run this DDL on every shard.
    Ddl(String),
    /// Make these tables logged, in this order. A crash would empty an unlogged table on one shard and not on the
    /// others.
    Logged(Vec<Arc<Table>>),
    Fail(SqlError),
}

impl From<SqlError> for ReconcileNeed {
    fn from(error: SqlError) -> Self {
        Self::Fail(error)
    }
}
