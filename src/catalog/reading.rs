//! What a proxy last read from `pg_catalog`, and how it reads again only what has changed. See `cluster/read_changes.sql`.
//!
//! Each object has a *stamp*: a hash of the versions of its catalog rows. While its stamp and those of the objects that it
//! depends on stay the same, so does its definition. That holds whoever has changed the catalog, and whether or not the
//! transaction that was read has committed. So a reading is only a cache, and no rollback has to undo it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;

use super::snapshot::{Function, Origin, Schema, ShardOids, Snapshot, StoredRelation};
use crate::placement::ShardId;
use crate::wire::Oid;

/// A relation's key is its OID times this.
const KEY_KINDS: i64 = 8;

#[derive(Clone, Default)]
pub struct Reading {
    pub snapshot: Arc<Snapshot>,
    pub stamps: BTreeMap<ShardId, Arc<Stamps>>,
}

/// One shard's stamps. They are compared in buckets, so that few need to be sent.
#[derive(Clone, Default)]
pub struct Stamps(Vec<(i64, i64)>);

/// All the stamps in the buckets whose digests differ.
#[derive(Deserialize)]
pub struct Restamped {
    pub origin: Origin,
    buckets: HashSet<usize>,
    stamps: Vec<(i64, i64)>,
}

pub enum Stale {
    Everything,
    Keys(Vec<i64>),
}

#[derive(Deserialize)]
pub struct Reread {
    /// `None` if everything was read.
    scope: Option<RereadScope>,
    oids: ShardOids,
    /// `None` except on the home shard.
    schema: Option<Schema>,
}

/// The objects that were sought. One that was not found is gone.
#[derive(Deserialize)]
struct RereadScope {
    relations: HashSet<Oid>,
    functions: HashSet<Oid>,
    types: HashSet<Oid>,
    /// So were the parts of the schema that belong to no one of them.
    has_shared: bool,
}

impl Stamps {
    pub fn digests(&self) -> Vec<i64> {
        let (width, mut digests) = (self.width(), vec![0; self.width()]);
        self.0.iter().for_each(|&(key, stamp)| digests[bucket(key, width)] ^= stamp);
        digests
    }

    fn width(&self) -> usize {
        self.0.len().isqrt() | 1
    }

    /// Takes the answer to [`Self::digests`].
    pub fn update(self: &mut Arc<Self>, answer: Restamped) -> Stale {
        if answer.buckets.is_empty() {
            return Stale::Keys(Vec::new());
        }
        let (width, was_empty, stamps) = (self.width(), self.0.is_empty(), &mut Arc::make_mut(self).0);
        let differs = Vec::from_iter((0..width).map(|each| answer.buckets.contains(&each)));
        let mut old = BTreeMap::from_iter(stamps.extract_if(.., |(key, _)| differs[bucket(*key, width)]));
        let (mut keys, mut is_widespread) = (Vec::new(), was_empty);
        for &(key, stamp) in &answer.stamps {
            let was = old.remove(&key);
            // No definition shows a schema or a role that is new or gone, unless that definition has changed too.
            is_widespread |= key < 0 && was.is_some_and(|was| was != stamp);
            keys.extend((was != Some(stamp)).then_some(key));
        }
        stamps.extend(answer.stamps);
        match is_widespread {
            true => Stale::Everything,
            false => Stale::Keys(keys.into_iter().chain(old.into_keys()).filter(|&key| key > 0).collect()),
        }
    }
}

fn bucket(key: i64, width: usize) -> usize {
    key.unsigned_abs() as usize % width
}

impl Reread {
    /// Returns the keys of the relations that must be read too.
    pub fn merge_into(self, snapshot: &mut Snapshot, shard: ShardId) -> Vec<i64> {
        let (known, Self { scope, oids, schema }) = (&mut snapshot.oids[shard.index()], self);
        let Some(scope) = scope else {
            *known = Arc::new(oids);
            schema.into_iter().for_each(|schema| snapshot.schema = sorted(schema));
            return Vec::new();
        };
        // A name keeps its OID through most changes. Only a new name can have replaced another.
        let is_listed = oids.iter().all(|(name, oid)| known.get(name) == Some(oid));
        let sought = Vec::from_iter(scope.relations.iter().chain(&scope.types).copied());
        let range = sought.iter().min().copied().unwrap_or(1)..=sought.iter().max().copied().unwrap_or(0);
        let is_sought = |name: &String, oid: &Oid| {
            range.contains(oid) && if name.starts_with("type ") { &scope.types } else { &scope.relations }.contains(oid)
        };
        if !is_listed || known.iter().filter(|(name, oid)| is_sought(name, oid)).count() != oids.len() {
            let known = Arc::make_mut(known);
            known.retain(|name, oid| !is_sought(name, oid));
            known.extend(oids);
        }
        let Some(found) = schema else { return Vec::new() };
        let mut old = std::mem::take(&mut snapshot.schema);
        let replaced = Vec::from_iter(old.relations.extract_if(.., |each| scope.relations.contains(&each.oid)));
        let referrers = renamed_targets(&replaced, &found.relations, &old.relations);
        old.functions.retain(|each| !scope.functions.contains(&each.oid));
        old.types.retain(|each| !scope.types.contains(&each.oid));
        old.expressions.retain(|each| match each.relation {
            0 => !scope.has_shared,
            relation => !scope.relations.contains(&relation),
        });
        let (mut merged, mut other) = if scope.has_shared { (found, old) } else { (old, found) };
        merged.relations.append(&mut other.relations);
        merged.functions.append(&mut other.functions);
        merged.types.append(&mut other.types);
        merged.expressions.append(&mut other.expressions);
        snapshot.schema = sorted(merged);
        referrers
    }
}

/// The keys of the `others` that have a foreign key to a relation in which a column was renamed.
fn renamed_targets(
    old: &[Arc<StoredRelation>],
    new: &[Arc<StoredRelation>],
    others: &[Arc<StoredRelation>],
) -> Vec<i64> {
    let old = BTreeMap::from_iter(old.iter().map(|each| (each.oid, each)));
    let has_renamed = |now: &&Arc<StoredRelation>| {
        let mut columns = old.get(&now.oid).into_iter().flat_map(|was| &was.columns);
        columns.any(|was| now.columns.iter().any(|each| each.number == was.number && each.name != was.name))
    };
    let renamed = HashSet::<Oid>::from_iter(new.iter().filter(has_renamed).map(|each| each.oid));
    let refers = |each: &&Arc<StoredRelation>| each.foreign_keys.iter().any(|link| renamed.contains(&link.target));
    others.iter().filter(refers).map(|each| i64::from(each.oid) * KEY_KINDS).collect()
}

fn sorted(mut schema: Schema) -> Schema {
    fn order(each: &Function) -> impl Ord {
        let Function { schema, name, source, language, volatile, aggregate, takes_row, oid, .. } = each;
        (schema, name, source, language, volatile, aggregate, takes_row, oid)
    }
    schema.relations.sort_by_key(|each| each.oid);
    schema.types.sort_by_key(|each| each.oid);
    schema.functions.sort_by(|one, other| order(one).cmp(&order(other)));
    schema.expressions.sort_by(|one, other| one.key().cmp(&other.key()));
    schema
}
