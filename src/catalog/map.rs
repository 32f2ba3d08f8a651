//! The shard map: the record of where rows are. Its JSON is a stored format: see `docs/architecture.md` before changing
//! it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::placement::{ShardId, ShardSet};

pub const DEFAULT_BUCKETS: u32 = 960;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Map {
    /// Shard names, indexed by shard id. A removed shard has an empty name.
    pub shards: Vec<String>,
    pub groups: Vec<Group>,
    /// A table that is not listed is local.
    pub tables: Vec<TableEntry>,
    pub functions: Vec<FunctionEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub declarations: Vec<FunctionDeclaration>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub column_rules: Vec<ColumnRule>,
    pub indexes: Vec<IndexEntry>,
    /// The last id that a global index was given.
    pub last_index: u32,
    /// The catalog version that DDL last made. Later versions differ only in which shards own the buckets and ranges.
    /// It is stored in a column of its own, so that most DDL leaves the JSON as it is.
    #[serde(skip)]
    pub edition: i64,
    /// The shards that are being emptied, and so are given no new bucket or range.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub drained: BTreeSet<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
    /// By id, the global indexes that may lack the parent of some row, because rows were written with foreign keys off.
    /// The value is the catalog version since which no such write has begun, if that is known.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dangling: BTreeMap<u32, Option<i64>>,
    /// The foreign keys within a colocation group by which some row may refer to another tenant's: schema, table and name.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub crossed: BTreeSet<(String, String, String)>,
    /// The schema and name of each table that a user has made local, though a foreign key would place it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub kept_local: BTreeSet<(String, String)>,
}

/// A call of `pgweave.distribute_by`, which goes on to place the tables that later have the column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnRule {
    pub column: String,
    pub schemas: BTreeSet<String>,
    /// The schema and name of each table that was left out or undistributed.
    pub except: BTreeSet<(String, String)>,
    /// The schema, table and column that `column` refers to.
    pub tenants: BTreeSet<(String, String, String)>,
    /// The roles whose tables it places. `None`, for all, if the database's owner made the call.
    pub owners: Option<BTreeSet<String>>,
}

/// The move that is in progress. The groups' `targets` say what is to move where.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: i64,
    pub purpose: String,
    /// The id of the proxy that runs the move.
    pub runner: i32,
    /// The shard that rows are leaving now, and the catalog version that announced that.
    pub source: Option<(u16, i64)>,
}

/// A colocation group: a map from key to shard, shared by the tables in the group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub id: u32,
    /// The type family of each key column.
    pub families: Vec<String>,
    /// New tables with such a key join this group, unless `colocate_with` says otherwise.
    pub default: bool,
    /// The shard id of each shard range: either the ranges, or the hash buckets followed by the `tenants`.
    pub owners: Vec<u16>,
    /// Present if the group is placed by range. Otherwise keys are hashed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    /// Isolated tenants: hashed keys that are each a shard range of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenants: Vec<Tenant>,
    /// The shard that each shard range is to move to. Empty if nothing is to move.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<u16>,
    /// The group that this one merges into, once the two have the same owners.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joins: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    pub values: Vec<String>,
    pub bucket: u32,
    /// The balancer leaves a pinned tenant on its shard. An unpinned one is listed only while it is on another shard
    /// than its bucket.
    pub pinned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub columns: Vec<OrderColumn>,
    /// One fewer than there are ranges.
    pub bounds: Vec<StoredBound>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OrderColumn {
    pub descending: bool,
    /// For text that is not ordered by its bytes: its collation, as SQL.
    pub collation: Option<String>,
}

/// A bound between two ranges. See [`crate::placement::Bound`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredBound {
    pub values: Vec<String>,
    pub after: bool,
    /// A user asked for this split point, rather than the balancer.
    pub given: bool,
    /// The range that starts here is an isolated tenant's, and stays on its shard.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    /// The bound exists only for a move. It is removed when the move ends, if the ranges on both sides are on one
    /// shard.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passing: bool,
}

/// A global index. Its definition is read from its local index: the index of the same name on each shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexEntry {
    /// The index table is named `pgweave.index_ID`.
    pub id: u32,
    pub schema: String,
    pub table: String,
    pub name: String,
    /// The index table's group. `None` while the table is a reference table, or the local index does not exist yet.
    pub group: Option<u32>,
    /// The placement that a user asked for. Without one, the index is global only while a unique key needs it to be.
    pub declared: Option<Layout>,
    /// `declared` follows from [`TableEntry::by_primary_key`], and lapses if the index could not serve a lookup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_implied: bool,
    /// The index is unique across partitions, which its local index cannot be.
    pub spans_partitions: bool,
    /// The id of the proxy that is building the index concurrently.
    pub builder: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "lowercase")]
pub enum Layout {
    /// By a hash of the first `columns` keys.
    Hash {
        columns: usize,
        buckets: Option<u32>,
    },
    Range,
}

/// A table's placement. Tables are identified by name, since OIDs and column numbers differ between shards and do not
/// survive a restore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableEntry {
    pub schema: String,
    pub name: String,
    #[serde(flatten)]
    pub placement: StoredPlacement,
    /// A user made this a reference table. Otherwise it is one only because of a foreign key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub chosen: bool,
    /// Its `PRIMARY KEY` clause placed it, so a plain `CREATE INDEX` makes a global index.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_primary_key: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "placement", rename_all = "lowercase")]
pub enum StoredPlacement {
    /// By hash or by range, as the group says.
    #[serde(rename = "hash")]
    Keyed {
        group: u32,
        key: Vec<String>,
    },
    /// Each row is on the shard of the parent's row whose `references` equal the row's `key`.
    #[serde(rename = "follower")]
    Child {
        parent_schema: String,
        parent: String,
        key: Vec<String>,
        references: Vec<String>,
    },
    Reference,
    /// Shards other than the home shard already had rows of the table when they joined, and no placement has been
    /// declared.
    Undeclared,
}

/// A function that runs on the shard that owns one of its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionEntry {
    pub schema: String,
    pub name: String,
    /// The position of the distribution argument, from zero.
    pub argument: usize,
    pub argument_name: Option<String>,
    pub group: u32,
}

/// The tables that a function uses, on the word of its owner. It holds for the overloads that pgweave cannot read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionDeclaration {
    pub schema: String,
    pub name: String,
    /// Each table's schema and name.
    pub reads: Vec<(String, String)>,
    pub writes: Vec<(String, String)>,
}

impl Map {
    pub fn is_placed_by_primary_key(&self, schema: &str, name: &str) -> bool {
        self.tables.iter().any(|entry| entry.by_primary_key && entry.schema == schema && entry.name == name)
    }

    pub fn mark_undeclared(&mut self, schema: String, name: String) {
        if !self.tables.iter().any(|entry| entry.schema == schema && entry.name == name) {
            let placement = StoredPlacement::Undeclared;
            self.tables.push(TableEntry { schema, name, placement, chosen: false, by_primary_key: false });
        }
    }

    pub fn is_dangling(&self, index: u32) -> bool {
        self.dangling.contains_key(&index)
    }

    /// Whether the index is listed in `dangling` without a version, so that no check that is already running can remove
    /// it.
    pub fn is_listed_anew(&self, index: u32) -> bool {
        self.dangling.get(&index) == Some(&None)
    }

    pub fn list_dangling(&mut self, index: u32) {
        self.dangling.insert(index, None);
    }

    pub fn shard_set(&self) -> ShardSet {
        (0..).zip(&self.shards).filter(|(_, name)| !name.is_empty()).map(|(id, _)| ShardId(id)).collect()
    }

    /// The shards that may be given buckets and ranges.
    pub fn open_shards(&self) -> Vec<u16> {
        self.shard_set().iter().map(|shard| shard.0).filter(|shard| !self.drained.contains(shard)).collect()
    }

    pub fn group_mut(&mut self, id: u32) -> Option<&mut Group> {
        self.groups.iter_mut().find(|group| group.id == id)
    }

    pub fn group(&self, id: u32) -> Option<&Group> {
        self.groups.iter().find(|group| group.id == id)
    }

    /// The default group for such keys, or a new group if `apart` is set. A new group's buckets go round-robin to the
    /// open shards.
    pub(super) fn group_for(&mut self, families: Vec<String>, buckets: u32, apart: bool) -> u32 {
        let fits = |group: &&Group| group.default && group.families == families && group.bucket_count() == buckets;
        match self.groups.iter().find(fits).filter(|_| !apart) {
            Some(group) => group.id,
            None => self.add_group(families, buckets, !apart, None),
        }
    }

    pub(super) fn add_group(&mut self, families: Vec<String>, ranges: u32, default: bool, order: Option<Order>) -> u32 {
        let (id, open) = (self.next_group(), self.open_shards());
        let owners = open.into_iter().cycle().take(ranges as usize).collect();
        self.groups.push(Group {
            id,
            families,
            default,
            owners,
            order,
            tenants: Vec::new(),
            targets: Vec::new(),
            joins: None,
        });
        id
    }

    pub(super) fn next_group(&self) -> u32 {
        self.groups.iter().map(|group| group.id + 1).max().unwrap_or(1)
    }

    /// Whether both maps put every row on the same shard.
    pub fn places_like(&self, other: &Map) -> bool {
        fn same<T: PartialEq>(these: &[T], those: &[T]) -> bool {
            these.len() == those.len() && these.iter().all(|each| those.contains(each))
        }
        same(&self.groups, &other.groups) && same(&self.tables, &other.tables) && same(&self.indexes, &other.indexes)
    }
}
