//! The record of where rows are. Its JSON is a stored format: see `docs/architecture.md` before changing it.

use serde::{Deserialize, Serialize};

use crate::placement::{Key, ShardId, bucket_of};

pub const DEFAULT_BUCKETS: u32 = 960;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Map {
    /// Names, by shard id.
    pub shards: Vec<String>,
    pub groups: Vec<Group>,
    /// A table that is not listed is local.
    pub tables: Vec<TableEntry>,
    pub functions: Vec<FunctionEntry>,
}

/// A map from key to shard. The tables that share one are colocated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub id: u32,
    /// The type family of each key column.
    pub families: Vec<String>,
    /// Tables join it unless told otherwise.
    pub default: bool,
    /// The shard id of each bucket.
    pub owners: Vec<u16>,
}

impl Group {
    pub fn bucket_count(&self) -> u32 {
        self.owners.len() as u32
    }

    pub fn shard_of(&self, key: &[Key]) -> ShardId {
        ShardId(self.owners[bucket_of(key, self.bucket_count()) as usize])
    }
}

/// Tables go by name, since OIDs and column numbers differ between shards and do not survive a restore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableEntry {
    pub schema: String,
    pub name: String,
    #[serde(flatten)]
    pub placement: StoredPlacement,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "placement", rename_all = "lowercase")]
pub enum StoredPlacement {
    Hash {
        group: u32,
        key: Vec<String>,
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
    pub fn mark_undeclared(&mut self, schema: String, name: String) {
        if !self.tables.iter().any(|entry| entry.schema == schema && entry.name == name) {
            self.tables.push(TableEntry { schema, name, placement: StoredPlacement::Undeclared });
        }
    }

    pub(super) fn group(&self, id: u32) -> Option<&Group> {
        self.groups.iter().find(|group| group.id == id)
    }

    /// The default group for such keys, or with `apart`, a new one. Bucket `b` starts on shard `b mod N`.
    pub(super) fn group_for(&mut self, families: Vec<String>, buckets: u32, apart: bool) -> u32 {
        let fits = |group: &&Group| group.default && group.families == families && group.bucket_count() == buckets;
        if let Some(group) = self.groups.iter().find(fits).filter(|_| !apart) {
            return group.id;
        }
        let id = self.groups.iter().map(|group| group.id + 1).max().unwrap_or(1);
        let owners = (0..buckets).map(|bucket| (bucket % self.shards.len() as u32) as u16).collect();
        self.groups.push(Group { id, families, default: !apart, owners });
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_one_reads_and_writes_the_same() {
        let stored = r#"{"shards":["a","b"],"groups":[{"id":1,"families":["integer"],"default":true,"owners":[0,1,0]}],"tables":[{"schema":"public","name":"t","placement":"hash","group":1,"key":["k"]},{"schema":"public","name":"r","placement":"reference"},{"schema":"s","name":"u","placement":"undeclared"}],"functions":[{"schema":"public","name":"f","argument":0,"argument_name":"k","group":1}]}"#;
        let map: Map = serde_json::from_str(stored).unwrap();
        assert_eq!(map.tables[0].placement, StoredPlacement::Hash { group: 1, key: vec!["k".into()] });
        assert_eq!(serde_json::to_string(&map).unwrap(), stored);
    }
}
