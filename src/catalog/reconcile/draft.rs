//! The map while it is being worked out.

use std::collections::{BTreeMap, BTreeSet};

use super::request::{Changes, Splits};
use crate::catalog::bounds::invalid;
use crate::catalog::map::{IndexEntry, StoredPlacement, TableEntry};
use crate::catalog::snapshot::StoredRelation;
use crate::catalog::{Catalog, Map, Placement, Rule, Schema, TableColumn};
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
    /// Copies the old placements, following renamed columns. Child tables are left out and placed again later, since
    /// they last only as long as their foreign keys.
    pub fn carry_tables(&mut self) -> Result<()> {
        for table in self.old.tables() {
            let Some(&relation) = self.relations.get(&table.oid) else { continue };
            let placement = match &table.placement {
                Placement::Local => continue,
                Placement::Reference => {
                    self.chosen.extend(self.old.map.is_chosen(&table.schema, &table.name).then_some(table.oid));
                    Placed::Reference
                }
                Placement::Undeclared => Placed::Undeclared,
                Placement::Distributed(distribution) => {
                    let renamed = |old: &TableColumn| {
                        let column = relation.columns.iter().find(|column| column.number == old.number);
                        // One statement may drop the column and add it again, with another type.
                        let is_added = |new: &&TableColumn| table.columns.iter().all(|it| it.number != new.number);
                        let column = column.or_else(|| relation.column(&old.name).filter(is_added));
                        column.map(|column| column.name.clone()).ok_or_else(|| {
                            let reason =
                                format!("cannot drop \"{}\", the distribution column of \"{}\"", old.name, table.name);
                            SqlError::refusal(reason, "Distribute the table by another column first.")
                        })
                    };
                    if distribution.parent().is_some() {
                        continue;
                    }
                    let key: Vec<String> = table.key_columns().map(renamed).collect::<Result<_>>()?;
                    let (families, group) = (key_families(relation, &key)?, &distribution.group);
                    let group = match &distribution.rule {
                        _ if families == group.families => group.id,
                        Rule::Hash => self.map.group_for(families, group.bucket_count(), false),
                        _ => {
                            let reason =
                                format!("the split points of \"{}\" would not fit its key's new type", table.name);
                            return Err(SqlError::refusal(reason, "Copy the rows into a new table."));
                        }
                    };
                    Placed::Keyed { group, key }
                }
            };
            self.placed.insert(table.oid, placement);
        }
        Ok(())
    }

    pub fn relation(&self, oid: Oid) -> Result<&'a StoredRelation> {
        self.relations.get(&oid).copied().ok_or_else(|| {
            SqlError::refusal("a temporary or system table cannot be placed on shards", "Use an ordinary table.")
        })
    }

    pub fn write_map(&mut self) {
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
