//! The map while it is being worked out.

use std::collections::{BTreeMap, BTreeSet};

use super::request::{Changes, Splits};
use crate::catalog::bounds::invalid;
use crate::catalog::map::{IndexEntry, StoredPlacement, TableEntry};
use crate::catalog::snapshot::StoredRelation;
use crate::catalog::{Catalog, Map, Schema};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{MAX_BUCKETS, MAX_KEY_COLUMNS};
use crate::wire::Oid;

pub(super) struct MapDraft<'a> {
    pub old: &'a Catalog,
    pub schema: &'a Schema,
    pub changes: &'a Changes,
    pub map: Map,
    pub relations: BTreeMap<Oid, &'a StoredRelation>,
    pub placed: BTreeMap<Oid, Placed>,
    /// The reference tables that a user asked for (see [`TableEntry::chosen`]), and the local tables that a user left out.
    pub chosen: BTreeSet<Oid>,
    /// See [`Map::kept_local`] and [`TableEntry::by_primary_key`].
    pub kept_local: BTreeSet<Oid>,
    pub by_primary_key: BTreeSet<Oid>,
    pub indexes: Vec<DraftIndex>,
    pub notices: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Placed {
    Keyed { group: u32, key: Vec<String> },
    Child { parent: Oid, key: Vec<String>, references: Vec<String> },
    Reference,
    Undeclared,
}

pub(super) struct DraftIndex {
    pub table: Oid,
    pub entry: IndexEntry,
    /// The split points that are still to be applied.
    pub splits: Splits,
}

impl Placed {
    pub fn key(&self) -> &[String] {
        match self {
            Self::Keyed { key, .. } | Self::Child { key, .. } => key,
            Self::Reference | Self::Undeclared => &[],
        }
    }
}

impl<'a> MapDraft<'a> {
    pub fn relation(&self, oid: Oid) -> Result<&'a StoredRelation> {
        self.relations.get(&oid).copied().ok_or_else(|| {
            SqlError::refusal("a temporary or system table cannot be placed on shards", "Use an ordinary table.")
        })
    }

    /// Whether a foreign key would give the local table another placement, had a user not chosen this one.
    fn is_linked(&self, table: &StoredRelation) -> bool {
        let is_distributed = |oid| self.placed.get(&oid).is_some_and(|placed| !placed.key().is_empty());
        let refers = |oid| self.relations[oid].foreign_keys.iter().any(|link| link.target == table.oid);
        table.foreign_keys.iter().any(|link| is_distributed(link.target)) || self.placed.keys().any(refers)
    }

    pub fn write_map(&mut self) {
        let kept = self.kept_local.iter().filter_map(|oid| self.relations.get(oid));
        let kept = kept.filter(|table| !self.placed.contains_key(&table.oid) && self.is_linked(table));
        self.map.kept_local = kept.map(|table| (table.schema.clone(), table.name.clone())).collect();
        let entry = |(oid, placed): (&Oid, &Placed)| {
            let placement = match placed.clone() {
                Placed::Keyed { group, key } => StoredPlacement::Keyed { group, key },
                Placed::Child { parent, key, references } => {
                    let StoredRelation { schema, name, .. } = self.relations[&parent];
                    StoredPlacement::Child { parent_schema: schema.clone(), parent: name.clone(), key, references }
                }
                Placed::Reference => StoredPlacement::Reference,
                Placed::Undeclared => StoredPlacement::Undeclared,
            };
            let chosen = *placed == Placed::Reference && self.chosen.contains(oid);
            TableEntry {
                schema: self.relations[oid].schema.clone(),
                name: self.relations[oid].name.clone(),
                placement,
                chosen,
                by_primary_key: self.by_primary_key.contains(oid),
            }
        };
        let (map, functions) = (&mut self.map, &self.schema.functions);
        map.tables = self.placed.iter().map(entry).collect();
        map.indexes = self.indexes.iter().map(|index| index.entry.clone()).collect();
        map.dangling.retain(|&id, _| self.indexes.iter().any(|index| index.entry.id == id));
        let exists = |schema: &str, name: &str| functions.iter().any(|each| each.schema == schema && each.name == name);
        map.functions.retain(|entry| exists(&entry.schema, &entry.name));
        map.declarations.retain(|entry| exists(&entry.schema, &entry.name));
        let of_tables = self
            .placed
            .values()
            .filter_map(|each| if let Placed::Keyed { group, .. } = each { Some(*group) } else { None });
        let of_others =
            map.indexes.iter().filter_map(|entry| entry.group).chain(map.functions.iter().map(|entry| entry.group));
        let used: BTreeSet<u32> = of_tables.chain(of_others).collect();
        let joined =
            Vec::from_iter(map.groups.iter().filter(|group| used.contains(&group.id)).filter_map(|group| group.joins));
        map.groups.retain(|group| used.contains(&group.id) || joined.contains(&group.id));
    }
}

pub(super) fn key_families(relation: &StoredRelation, key: &[String]) -> Result<Vec<String>> {
    let family = |name: &String| {
        let column = relation.column(name).ok_or_else(|| {
            let message = format!("column \"{name}\" of relation \"{}\" does not exist", relation.name);
            SqlError::new(SqlState::UNDEFINED_COLUMN, message)
        })?;
        let reason = match column.hash_key_type() {
            Some(kind) => return Ok(kind.family().name().into()),
            None if column.deterministic => format!("has type {}", column.sql_type),
            None => "has a nondeterministic collation".into(),
        };
        Err(SqlError::refusal(
            format!("cannot distribute \"{}\" by \"{name}\", which {reason}", relation.name),
            "Postgres must be able to hash a key. An array or a composite must not hold an enum or another composite.",
        ))
    };
    if key.len() > MAX_KEY_COLUMNS {
        let reason = format!("cannot distribute \"{}\" by more than {MAX_KEY_COLUMNS} columns", relation.name);
        return Err(SqlError::refusal(reason, "Choose the few that most statements give."));
    }
    key.iter().map(family).collect()
}

pub(super) fn check_buckets(buckets: Option<u32>) -> Result<()> {
    match buckets.is_none_or(|count| (1..=MAX_BUCKETS).contains(&count)) {
        true => Ok(()),
        false => Err(invalid(format!("the number of buckets must be between 1 and {MAX_BUCKETS}"))),
    }
}
