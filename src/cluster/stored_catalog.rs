//! The catalog as each shard stores it, and the change from one version to the next.
//!
//! `pgweave.map` has the whole map, and a snapshot that may be old. `pgweave.map_changes` has each later version's change,
//! which brings that snapshot, or a proxy's catalog, up to date. Once the changes are as large as the snapshot, a commit
//! stores a whole snapshot in their place.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::catalog::{Catalog, Map, Patch, Snapshot, SnapshotChange};
use crate::error::{Result, SqlError};

/// The changes after version `$1`, for [`follow_changes`].
pub(super) const LATER_CHANGES: &str = "(SELECT concat('[', string_agg(format('[%s,%s]', coalesce(c.placements, 'null'), \
    coalesce(c.snapshot, 'null')), ',' ORDER BY c.version), ']') FROM pgweave.map_changes c WHERE c.version > $1)";

/// Cutting the map's JSON here gives a piece for each table, index and group.
const CUT: &str = "}";

/// A change of the map's text. `pgweave.store_map` applies it too.
#[derive(Serialize, Deserialize)]
pub struct MapChange<'a> {
    pieces: Patch<std::borrow::Cow<'a, str>>,
    /// Of the new text.
    digest: String,
}

impl<'a> MapChange<'a> {
    pub fn between(old: &'a str, new: &'a str) -> Self {
        let [before, after] = [old, new].map(|text| Vec::from_iter(text.split(CUT).map(Into::into)));
        Self { pieces: Patch::between(&before, &after, Clone::clone, PartialEq::eq), digest: digest(new) }
    }

    fn apply(&self, old: &'a str) -> Option<String> {
        let new = self.pieces.apply(&Vec::from_iter(old.split(CUT).map(Into::into)))?.join(CUT);
        (digest(&new) == self.digest).then_some(new)
    }
}

fn digest(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The value of `pgweave.map.placements`.
pub fn map_text(catalog: &Catalog) -> Result<String> {
    #[derive(Serialize)]
    struct StoredMap<'a> {
        #[serde(flatten)]
        map: &'a Map,
        parts: BTreeMap<String, String>,
    }
    serde_json::to_string(&StoredMap { map: &catalog.map, parts: catalog.shard_ranges_sql() })
        .map_err(SqlError::internal)
}

pub(super) fn load_catalog(version: i64, edition: i64, placements: &str, snapshot: Arc<Snapshot>) -> Result<Catalog> {
    Catalog::new(version, Map { edition, ..parse(placements)? }, snapshot)
}

/// The catalog of `version`. `None` if the changes do not lead there from `known`.
pub(super) fn follow_changes(known: &Catalog, version: i64, edition: i64, changes: &str) -> Result<Option<Catalog>> {
    let changes: Vec<(Option<MapChange>, Option<SnapshotChange>)> = parse(changes)?;
    if known.version + changes.len() as i64 != version {
        return Ok(None);
    }
    let (of_map, of_snapshot): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
    let map = of_map.iter().flatten().try_fold(map_text(known)?, |map, change| change.apply(&map));
    let follow = |old, change: &SnapshotChange| change.apply(Arc::unwrap_or_clone(old)).map(Arc::new);
    let snapshot = of_snapshot.iter().flatten().try_fold(known.snapshot.clone(), follow);
    map.zip(snapshot).map(|(map, snapshot)| load_catalog(version, edition, &map, snapshot)).transpose()
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(SqlError::internal)
}
