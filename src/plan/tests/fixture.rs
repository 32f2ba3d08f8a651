//! The recorded catalog, and the recorded answers of Postgres. Both are read at run time, so they need no rebuild.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::bind::Names;
use crate::catalog::{Catalog, Map, Snapshot};
use crate::sql::Bounds;
use crate::wire::Oid;

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/plans");

/// What Postgres is asked about a piece of SQL, and the rows that it answers with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    /// A row for each result column: its name, type OID and type modifier.
    Columns,
    /// One row, with the collation of each result column. It is empty for the database's own.
    Collations,
    /// One value: how many rows the home shard expects.
    Estimate,
    /// The query's row on the home shard, which compares values with the bounds of ranges.
    Bounds,
    /// The query's row on each shard: the least and the greatest key.
    Extremes,
    /// The query's row on each shard: whether the shard has rows with the keys of an index lookup.
    Lookup,
}

/// `None` if Postgres rejects the SQL.
pub type TextRows = Option<Vec<Vec<String>>>;

/// By the topic, the SQL and the types of its parameters.
pub type Recording = BTreeMap<(Topic, String, Vec<Oid>), TextRows>;

/// Stands for Postgres.
pub type Ask<'a> = &'a mut dyn FnMut(Topic, &str, &[Oid]) -> TextRows;

pub struct Fixture {
    pub catalog: Catalog,
    pub answers: Recording,
    search_path: Vec<String>,
    index_ids: Vec<u32>,
}

impl Fixture {
    pub fn load() -> Self {
        let read = |name| fs::read_to_string(format!("{FOLDER}/fixture/{name}")).unwrap();
        let map: Map = serde_json::from_str(&read("map.json")).unwrap();
        let snapshot = Snapshot { schema: serde_json::from_str(&read("schema.json")).unwrap(), ..Snapshot::default() };
        let catalog = Catalog::new(1, map, Arc::new(snapshot)).unwrap();
        Self {
            answers: read("answers.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
            search_path: vec!["pg_catalog".into(), "public".into()],
            index_ids: catalog.indexes().map(|index| index.id).collect(),
            catalog,
        }
    }

    /// As the tables' owner sees them.
    pub fn names(&self) -> Names<'_> {
        Names {
            catalog: &self.catalog,
            search_path: &self.search_path,
            temporary: &[],
            overloads: &[],
            role: &self.catalog.snapshot.schema.relations[0].owner,
            readable: &self.index_ids,
            bytewise: self.catalog.snapshot.schema.bytewise,
            bounds: Bounds { depth: 200, operators: 100_000 },
        }
    }
}
