//! The change from one snapshot to the next, in a size that depends only on what differs. Its JSON is a stored format.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::expressions::StoredExpression;
use super::snapshot::{Function, Origin, Schema, ShardOids, Snapshot, StoredRelation, Type};
use crate::error::{Result, SqlError};

/// The columns of `pgweave.map` that [`Snapshot::load`] takes.
pub const SNAPSHOT_COLUMNS: &str = "snapshot, (SELECT concat('[', string_agg(c.snapshot, ',' ORDER BY c.version), ']') \
                                    FROM pgweave.map_changes c)";

/// A list, given in terms of an older one.
#[derive(Serialize, Deserialize)]
pub struct Patch<T>(Vec<PatchRun<T>>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum PatchRun<T> {
    /// The old list's items from the first position up to the second.
    Keep(usize, usize),
    Add(Vec<T>),
}

impl<T: Clone> Patch<T> {
    /// `key` finds the old item that a new one may be the `same` as.
    pub fn between<'a, K: Hash + Eq>(
        old: &'a [T],
        new: &'a [T],
        key: impl Fn(&'a T) -> K,
        same: impl Fn(&T, &T) -> bool,
    ) -> Self {
        let places = LazyCell::new(|| HashMap::<K, usize>::from_iter(old.iter().map(&key).zip(0..)));
        let (mut runs, mut next) = (Vec::new(), 0);
        for item in new {
            let is_at = |at: &usize| old.get(*at).is_some_and(|known| same(known, item));
            let found = [next, next + 1].into_iter().find(is_at);
            let found = found.or_else(|| places.get(&key(item)).copied().filter(is_at));
            next = found.map_or(next, |at| at + 1);
            match (runs.last_mut(), found) {
                (Some(PatchRun::Keep(_, end)), Some(at)) if *end == at => *end += 1,
                (_, Some(at)) => runs.push(PatchRun::Keep(at, at + 1)),
                (Some(PatchRun::Add(items)), None) => items.push(item.clone()),
                (_, None) => runs.push(PatchRun::Add(vec![item.clone()])),
            }
        }
        Self(runs)
    }

    /// `None` if `old` is too short.
    pub fn apply(&self, old: &[T]) -> Option<Vec<T>> {
        let runs = self.0.iter().map(|run| match run {
            PatchRun::Keep(start, end) => old.get(*start..*end),
            PatchRun::Add(items) => Some(&items[..]),
        });
        Some(runs.collect::<Option<Vec<_>>>()?.concat())
    }
}

#[derive(Serialize, Deserialize)]
pub struct SnapshotChange {
    /// The ids of the two snapshots.
    base: i64,
    id: i64,
    relations: Patch<Arc<StoredRelation>>,
    functions: Patch<Arc<Function>>,
    types: Patch<Arc<Type>>,
    expressions: Patch<StoredExpression>,
    /// The schema without those four lists, if it differs.
    rest: Option<Schema>,
    /// For each shard, the names whose OID has changed. A name that is gone has none.
    oids: Vec<BTreeMap<String, Option<u32>>>,
    origins: BTreeMap<u16, Origin>,
}

impl SnapshotChange {
    pub fn between(old: &Snapshot, new: &Snapshot) -> Self {
        let (was, now, none) = (&old.schema, &new.schema, Arc::default());
        let oids =
            new.oids.iter().enumerate().map(|(shard, now)| renumbered(old.oids.get(shard).unwrap_or(&none), now));
        Self {
            base: old.id,
            id: new.id,
            relations: Patch::between(&was.relations, &now.relations, |each| each.oid, is_same),
            functions: Patch::between(&was.functions, &now.functions, |each| (each.oid, &each.name), is_same),
            types: Patch::between(&was.types, &now.types, |each| each.oid, is_same),
            expressions: Patch::between(&was.expressions, &now.expressions, StoredExpression::key, PartialEq::eq),
            rest: Some(without_lists(now)).filter(|rest| *rest != without_lists(was)),
            oids: oids.collect(),
            origins: new.origins.clone(),
        }
    }

    /// `None` if the change is for another snapshot.
    pub fn apply(&self, old: Snapshot) -> Option<Snapshot> {
        let Snapshot { schema, mut oids, .. } = Some(old).filter(|old| old.id == self.base)?;
        let schema = Schema {
            relations: self.relations.apply(&schema.relations)?,
            functions: self.functions.apply(&schema.functions)?,
            types: self.types.apply(&schema.types)?,
            expressions: self.expressions.apply(&schema.expressions)?,
            ..self.rest.clone().unwrap_or(schema)
        };
        oids.resize_with(self.oids.len(), Arc::default);
        for (known, (name, oid)) in
            self.oids.iter().enumerate().flat_map(|(at, all)| all.iter().map(move |it| (at, it)))
        {
            let known = Arc::make_mut(&mut oids[known]);
            match oid {
                Some(oid) => known.insert(name.clone(), *oid),
                None => known.remove(name),
            };
        }
        Some(Snapshot { id: self.id, schema, oids, origins: self.origins.clone(), is_unsaved: false })
    }
}

impl Snapshot {
    /// Takes the JSON of a snapshot, and of a list of later changes.
    pub fn load(snapshot: &str, changes: &str) -> Result<Arc<Self>> {
        let changes: Vec<SnapshotChange> = serde_json::from_str(changes).map_err(SqlError::internal)?;
        let snapshot = serde_json::from_str(snapshot).map_err(SqlError::internal)?;
        let changed = changes.iter().try_fold(snapshot, |snapshot, change| change.apply(snapshot));
        changed.map(Arc::new).ok_or_else(|| SqlError::internal("the stored changes do not fit the stored snapshot"))
    }
}

fn is_same<T: PartialEq>(one: &Arc<T>, other: &Arc<T>) -> bool {
    Arc::ptr_eq(one, other) || one == other
}

fn without_lists(schema: &Schema) -> Schema {
    let (relations, functions, types, expressions) = Default::default();
    Schema { relations, functions, types, expressions, ..schema.clone() }
}

fn renumbered(old: &Arc<ShardOids>, new: &Arc<ShardOids>) -> BTreeMap<String, Option<u32>> {
    if Arc::ptr_eq(old, new) {
        return BTreeMap::new();
    }
    let gone = old.keys().filter(|name| !new.contains_key(*name)).map(|name| (name.clone(), None));
    let changed = new.iter().filter(|&(name, oid)| old.get(name) != Some(oid));
    gone.chain(changed.map(|(name, &oid)| (name.clone(), Some(oid)))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_has_only_what_is_new() {
        let old = Vec::from_iter(0..1000);
        let new = [&old[..10], &[-1, -2], &old[500..], &old[13..400], &[7]].concat();
        let patch = Patch::between(&old, &new, |&item| item, PartialEq::eq);
        assert_eq!(patch.apply(&old), Some(new));
        assert_eq!(
            serde_json::to_string(&patch).unwrap(),
            r#"[{"keep":[0,10]},{"add":[-1,-2]},{"keep":[500,1000]},{"keep":[13,400]},{"keep":[7,8]}]"#
        );
        assert_eq!(patch.apply(&old[..999]), None);
    }
}
