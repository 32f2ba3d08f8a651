//! A relation together with its placement.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use super::distribution::SharedGroup;
use super::map::StoredPlacement;
use super::snapshot::{StoredRelation, TableColumn};
use super::{Distribution, Map, Rule, Schema};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::sql::quote_name;
use crate::wire::Oid;

#[derive(Debug)]
pub struct Table {
    relation: Arc<StoredRelation>,
    pub placement: Placement,
    /// The table's direct partitions, and in `cascades_to` the tables to which a shard cascades from it.
    pub partitions: Vec<Oid>,
    pub cascades_to: Vec<Oid>,
    /// The tables that have a foreign key to this one.
    pub referrers: Vec<Oid>,
    /// The tables that name this one in `INHERITS`.
    pub heirs: Vec<Oid>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    /// Only the home shard has rows. Views and sequences count as local.
    Local,
    Reference,
    Distributed(Arc<Distribution>),
    /// The rows are on several shards, by a rule that pgweave does not know.
    Undeclared,
}

impl Deref for Table {
    type Target = StoredRelation;

    fn deref(&self) -> &StoredRelation {
        &self.relation
    }
}

impl Table {
    pub(super) fn new(relation: StoredRelation, placement: Placement) -> Self {
        let (partitions, cascades_to, referrers, heirs) = Default::default();
        Self { relation: Arc::new(relation), placement, partitions, cascades_to, referrers, heirs }
    }

    /// Whether both come from one reading of the relation's catalog rows.
    pub(super) fn is_read_as(&self, other: &Table) -> bool {
        Arc::ptr_eq(&self.relation, &other.relation)
    }

    /// Whether both definitions put each row on the same shard. For a child table, the caller must compare the parents
    /// too.
    pub(super) fn is_placed_like(&self, other: &Table) -> bool {
        let Some((own, theirs)) = self.distribution().zip(other.distribution()) else {
            return self.placement == other.placement;
        };
        let numbers = |each: &Distribution| Vec::from_iter(each.key.iter().map(|column| column.number));
        own.group.id == theirs.group.id
            && own.group.places_like(&theirs.group)
            && own.parent() == theirs.parent()
            && numbers(own) == numbers(theirs)
    }

    /// Whether a statement that was routed by this definition is also routed correctly under `other`.
    pub fn routes_like(&self, other: &Table) -> bool {
        let keys = |table: &'_ Table| Vec::from_iter(table.key_columns().map(|column| column.name.clone()));
        let is_alike = self.placement == other.placement || self.is_placed_like(other) && self.columns == other.columns;
        (&self.schema, &self.name) == (&other.schema, &other.name) && is_alike && keys(self) == keys(other)
            || self.placement == Placement::Local && other.placement == Placement::Local && self.definition.is_none()
    }

    /// Whether only the home shard can have rows of the table.
    pub fn is_at_home(&self) -> bool {
        self.distribution().map_or(self.placement == Placement::Local, |each| each.shards.only() == Some(ShardId::HOME))
    }

    /// Whether the table stores a global index's entries.
    pub fn is_index_table(&self) -> bool {
        self.schema == "pgweave"
    }

    pub fn distribution(&self) -> Option<&Arc<Distribution>> {
        match &self.placement {
            Placement::Distributed(distribution) => Some(distribution),
            _ => None,
        }
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &TableColumn> {
        self.distribution().into_iter().flat_map(|each| &each.key).map(|key| &self.columns[key.index])
    }

    /// The expressions of the table's policies and checks, and the conditions of its triggers.
    pub fn row_expressions(&self) -> impl Iterator<Item = &str> {
        let policies = self.policies.iter().flat_map(|policy| policy.using.iter().chain(&policy.with_check));
        let conditions = self.triggers.iter().flat_map(|trigger| &trigger.condition);
        policies.chain(self.checks.iter().map(|check| &check.expression)).chain(conditions).map(String::as_str)
    }

    /// The primary key, if it tells apart all rows that a statement on the table finds. It does not cover heirs.
    pub fn identifying_key(&self) -> Option<&[String]> {
        self.primary_key().filter(|_| self.heirs.is_empty())
    }

    pub fn is_key(&self, column: &str) -> bool {
        self.key_columns().any(|key| key.name == column)
    }

    /// The distribution key's columns as SQL, each after `prefix`.
    pub fn key_sql(&self, prefix: &str) -> Vec<String> {
        self.key_columns().map(|column| format!("{prefix}{}", quote_name(&column.name))).collect()
    }

    pub fn undeclared_error(&self) -> SqlError {
        let message = format!("table \"{}\" has rows on several shards, and no placement", self.name);
        SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .hint("Call create_distributed_table on it. Its rows then move to where they belong.")
    }
}

pub(super) fn build<'m>(schema: &Schema, map: &'m Map, groups: &HashMap<u32, SharedGroup>) -> Result<Vec<Arc<Table>>> {
    let mut entries: HashMap<_, _> =
        map.tables.iter().map(|entry| ((entry.schema.as_str(), entry.name.as_str()), &entry.placement)).collect();
    let all = entries.clone();
    let oids: HashMap<_, _> =
        schema.relations.iter().map(|each| ((each.schema.as_str(), each.name.as_str()), each.oid)).collect();
    let group_of = |placement| {
        let parent = |placement: &&StoredPlacement| match placement {
            StoredPlacement::Child { parent_schema, parent, .. } => {
                all.get(&(parent_schema.as_str(), parent.as_str())).copied()
            }
            _ => None,
        };
        match std::iter::successors(Some(placement), parent).take(all.len()).last()? {
            StoredPlacement::Keyed { group, .. } => groups.get(group),
            _ => None,
        }
    };
    let distribution = |relation: &StoredRelation, placement: &'m StoredPlacement| match placement {
        StoredPlacement::Keyed { key, .. } => Distribution::keyed(relation, group_of(placement)?, key),
        StoredPlacement::Child { parent_schema, parent, key, references } => {
            let parent = *oids.get(&(parent_schema.as_str(), parent.as_str()))?;
            let rule = Rule::Child { parent, references: references.clone() };
            Distribution::child(relation, group_of(placement)?, key, rule)
        }
        _ => None,
    };
    let (mut partitions, mut cascades) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    let mut heirs = HashMap::<_, Vec<_>>::new();
    let mut referrers = HashMap::<_, Vec<_>>::new();
    for relation in &schema.relations {
        for key in &relation.foreign_keys {
            let listed = referrers.entry(key.target).or_default();
            listed.extend((listed.last() != Some(&relation.oid)).then_some(relation.oid));
        }
        relation.bases.iter().for_each(|&base| heirs.entry(base).or_default().push(relation.oid));
        partitions.entry(relation.parent).or_default().push(relation.oid);
        for key in relation.foreign_keys.iter().filter(|key| key.cascades_on_shard()) {
            cascades.entry(key.target).or_default().push(relation.oid);
        }
    }
    let mut tables = Vec::new();
    for relation in &schema.relations {
        let placement = match entries.remove(&(relation.schema.as_str(), relation.name.as_str())) {
            None => Placement::Local,
            Some(StoredPlacement::Reference) => Placement::Reference,
            Some(StoredPlacement::Undeclared) => Placement::Undeclared,
            Some(placement) => Placement::Distributed(Arc::new(
                distribution(relation, placement).ok_or_else(|| mismatch(&relation.schema, &relation.name))?,
            )),
        };
        tables.push(Arc::new(Table {
            relation: relation.clone(),
            placement,
            partitions: partitions.remove(&Some(relation.oid)).unwrap_or_default(),
            cascades_to: cascades.remove(&relation.oid).unwrap_or_default(),
            referrers: referrers.remove(&relation.oid).unwrap_or_default(),
            heirs: heirs.remove(&relation.oid).unwrap_or_default(),
        }));
    }
    entries.keys().next().map_or(Ok(tables), |(schema, name)| Err(mismatch(schema, name)))
}

pub(super) fn mismatch(schema: &str, name: &str) -> SqlError {
    let message = format!("table \"{schema}.{name}\" is not as the shard map records it");
    SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .hint("It was dropped, renamed or altered directly on a shard. Undo that there, and repeat it through pgweave.")
}
