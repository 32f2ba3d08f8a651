//! The record of where rows are. Its JSON is a stored format: see `docs/architecture.md` before changing it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::placement::{ShardId, ShardSet};

pub const DEFAULT_BUCKETS: u32 = 960;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Map {
    /// Names, by shard id. That of a shard that was removed is empty.
    pub shards: Vec<String>,
    pub groups: Vec<Group>,
    /// A table that is not listed is local.
    pub tables: Vec<TableEntry>,
    pub functions: Vec<FunctionEntry>,
    pub indexes: Vec<IndexEntry>,
    /// The last id that a global index was given.
    pub last_index: u32,
    /// The version that DDL last made. Those since differ only in where buckets and ranges are.
    pub edition: i64,
    /// The shards that are given no new bucket or range.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub drained: BTreeSet<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
    /// The global indexes that rows may refer to in vain, having been written with foreign keys off. Each has the version
    /// since which no such write has begun, if that is known.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dangling: BTreeMap<u32, Option<i64>>,
}

/// The move that is under way. The groups' `targets` say what it is to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: i64,
    pub purpose: String,
    /// The proxy that works on it.
    pub runner: i32,
    /// The shard that rows are leaving now, and the version that said so.
    pub source: Option<(u16, i64)>,
}

/// A map from key to shard. The tables that share one are colocated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub id: u32,
    /// The type family of each key column.
    pub families: Vec<String>,
    /// Tables join it unless told otherwise.
    pub default: bool,
    /// The shard id of each part: the ranges, or the buckets and then the `tenants`.
    pub owners: Vec<u16>,
    /// Without it, keys are hashed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    /// The hashed keys that are parts of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenants: Vec<Tenant>,
    /// Where each part is to go. Empty if none is to move.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<u16>,
    /// The group that takes over its tables, once the two have the same owners.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joins: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    pub values: Vec<String>,
    pub bucket: u32,
    /// It stays on its shard. Otherwise it lasts only while it lies apart from its bucket.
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

/// See [`crate::placement::Bound`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredBound {
    pub values: Vec<String>,
    pub after: bool,
    /// A user asked for it.
    pub given: bool,
    /// The range that starts here is an isolated tenant's, and stays on its shard.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    /// It goes when the job ends, if the ranges on its two sides are on one shard.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passing: bool,
}

/// A global index. What it holds is read from its twin: the index of the same name on each shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexEntry {
    /// Its side table is `pgweave.index_ID`.
    pub id: u32,
    pub schema: String,
    pub table: String,
    pub name: String,
    /// `None` while its table is a reference table, or its twin is not yet there.
    pub group: Option<u32>,
    /// How a user asked for it to be placed. Without this, it lasts as long as a unique key needs it.
    pub declared: Option<Layout>,
    /// It is unique across partitions, which its twin cannot be.
    pub spans_partitions: bool,
    /// The proxy that is building it concurrently.
    pub builder: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "lowercase")]
pub enum Layout {
    /// Of the first `columns`.
    Hash {
        columns: usize,
        buckets: Option<u32>,
    },
    Range,
}

/// Tables go by name, since OIDs and column numbers differ between shards and do not survive a restore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableEntry {
    pub schema: String,
    pub name: String,
    #[serde(flatten)]
    pub placement: StoredPlacement,
    /// A reference table that a user asked for, and not a foreign key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub chosen: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "placement", rename_all = "lowercase")]
pub enum StoredPlacement {
    /// By hash or by range, as its group says.
    #[serde(rename = "hash")]
    Keyed {
        group: u32,
        key: Vec<String>,
    },
    /// Each row is beside the parent's row whose `references` equal its `key`.
    #[serde(rename = "follower")]
    Child {
        parent_schema: String,
        parent: String,
        key: Vec<String>,
        references: Vec<String>,
    },
    Reference,
    /// Shards other than the home shard came with rows of it.
    Undeclared,
}

/// A function that runs on the shard of one of its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionEntry {
    pub schema: String,
    pub name: String,
    /// From zero.
    pub argument: usize,
    pub argument_name: Option<String>,
    pub group: u32,
}

impl Map {
    pub fn is_chosen(&self, schema: &str, name: &str) -> bool {
        self.tables.iter().any(|entry| entry.chosen && entry.schema == schema && entry.name == name)
    }

    pub fn mark_undeclared(&mut self, schema: String, name: String) {
        if !self.tables.iter().any(|entry| entry.schema == schema && entry.name == name) {
            self.tables.push(TableEntry { schema, name, placement: StoredPlacement::Undeclared, chosen: false });
        }
    }

    pub fn is_dangling(&self, index: u32) -> bool {
        self.dangling.contains_key(&index)
    }

    /// It is listed as dangling, and no search for such rows that is under way can take it off.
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

    /// The default group for such keys, or with `apart`, a new one. Buckets are dealt round the open shards.
    pub(super) fn group_for(&mut self, families: Vec<String>, buckets: u32, apart: bool) -> u32 {
        let fits = |group: &&Group| group.default && group.families == families && group.bucket_count() == buckets;
        match self.groups.iter().find(fits).filter(|_| !apart) {
            Some(group) => group.id,
            None => self.add_group(families, buckets, !apart, None),
        }
    }

    pub(super) fn add_group(&mut self, families: Vec<String>, parts: u32, default: bool, order: Option<Order>) -> u32 {
        let (id, open) = (self.next_group(), self.open_shards());
        let owners = open.into_iter().cycle().take(parts as usize).collect();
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

    /// Rows that are placed by one of the two are where the other looks for them.
    pub fn places_like(&self, other: &Map) -> bool {
        fn same<T: PartialEq>(these: &[T], those: &[T]) -> bool {
            these.len() == those.len() && these.iter().all(|each| those.contains(each))
        }
        same(&self.groups, &other.groups) && same(&self.tables, &other.tables) && same(&self.indexes, &other.indexes)
    }
}
