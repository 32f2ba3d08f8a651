//! Finds a shard's objects again after a restore has given them new OIDs.
//!
//! The map identifies tables by name, so it stays valid. Only the snapshot's OIDs must be replaced.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::snapshot::{Origin, StoredRelation};
use super::table::mismatch;
use super::{Catalog, Placement, Schema, ShardOids, Snapshot};
use crate::error::Result;
use crate::placement::ShardId;
use crate::wire::Oid;

/// Whether a shard that now has this origin and these OIDs is another database than the one that the snapshot
/// describes.
pub fn is_restored(catalog: &Catalog, shard: ShardId, origin: Origin, oids: &ShardOids) -> bool {
    match (catalog.origin(shard), catalog.snapshot.oids.get(shard.index())) {
        (Some(recorded), _) => recorded != origin,
        // Format 3 recorded no origin.
        (None, Some(known)) => renumbered(known, oids).next().is_some(),
        (None, None) => false,
    }
}

/// Describes an object of the catalog that `schema` lacks. A restore creates indexes, triggers and foreign keys last,
/// so their absence shows that it has not finished.
pub fn missing_from(catalog: &Catalog, schema: &Schema) -> Option<String> {
    let found = BTreeSet::from_iter(schema.relations.iter().flat_map(|relation| objects(relation)));
    catalog.snapshot.schema.relations.iter().flat_map(|relation| objects(relation)).find(|name| !found.contains(name))
}

/// A catalog of the same version, with the OIDs that the shard has now.
pub fn with_restored(
    catalog: &Catalog,
    shard: ShardId,
    origin: Origin,
    oids: &ShardOids,
    schema: &Schema,
) -> Result<Catalog> {
    let mut snapshot = Snapshot { id: rand::random(), is_unsaved: true, ..Snapshot::clone(&catalog.snapshot) };
    snapshot.origins.insert(shard.0, origin);
    snapshot.oids.get_mut(shard.index()).into_iter().for_each(|known| *known = Arc::new(oids.clone()));
    if shard == ShardId::HOME {
        snapshot.schema = schema.clone();
    }
    Catalog::new(catalog.version, catalog.map.clone(), Arc::new(snapshot))
}

/// The OIDs in `now` of the placed tables that were dropped and created again directly on the home shard, as a restore
/// of single tables does. Fails if a table is gone from the home shard while another shard still has it.
pub fn recreated_tables(catalog: &Catalog, now: &Snapshot) -> Result<Vec<Oid>> {
    let (Some(before), Some((home, others))) = (catalog.snapshot.oids.first(), now.oids.split_first()) else {
        return Ok(Vec::new());
    };
    if Arc::ptr_eq(before, home) {
        return Ok(Vec::new());
    }
    let present: HashSet<&Oid> = home.values().collect();
    let (replaced, mut recreated) = (BTreeMap::from_iter(renumbered(before, home)), Vec::new());
    for (name, table) in before.iter().filter_map(|(name, &oid)| Some((name, catalog.table(oid)?))) {
        let is_placed = table.placement != Placement::Local || !catalog.indexes_of(table).is_empty();
        if !is_placed || present.contains(&table.oid) {
            continue;
        }
        recreated.extend(replaced.get(name));
        if !home.contains_key(name) && others.iter().any(|oids| oids.contains_key(name)) {
            return Err(mismatch(&table.schema, &table.name));
        }
    }
    Ok(recreated)
}

/// The known names that now have an OID which no object had before. A rename does not count, since it reuses a known
/// OID.
fn renumbered<'a>(known: &'a ShardOids, now: &'a ShardOids) -> impl Iterator<Item = (&'a String, Oid)> {
    let used: HashSet<Oid> = known.values().copied().collect();
    let all = now.iter().map(|(name, &oid)| (name, oid));
    all.filter(move |(name, oid)| known.contains_key(*name) && !used.contains(oid))
}

/// Describes the relation and the objects on it. A partition's inherited objects are left out, since a restore can
/// rename them.
fn objects(relation: &StoredRelation) -> impl Iterator<Item = String> {
    let table = format!("\"{}.{}\"", relation.schema, relation.name);
    let mut objects = vec![format!("relation {table}")];
    objects.extend(relation.row_security.then(|| format!("the row security of {table}")));
    if relation.parent.is_none() {
        let indexes = relation.indexes.iter().filter(|index| index.valid);
        objects.extend(indexes.map(|index| format!("index \"{}\" of {table}", index.name)));
        objects.extend(relation.triggers.iter().map(|trigger| format!("trigger \"{}\" of {table}", trigger.name)));
        let keys = relation.foreign_keys.iter().map(|link| link.columns.join(", "));
        objects.extend(keys.map(|columns| format!("the foreign key on ({columns}) of {table}")));
    }
    objects.into_iter()
}
