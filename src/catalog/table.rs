//! A relation together with its placement.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use super::map::StoredPlacement;
use super::snapshot::{Column, Relation};
use super::{Group, Map, Schema};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{KeyType, ShardId, ShardSet, bucket_sql};
use crate::sql::quote_name;
use crate::wire::Oid;

#[derive(Debug)]
pub struct Table {
    relation: Arc<Relation>,
    pub placement: Placement,
    /// Its partitions, and the tables that a change of it cascades to.
    pub partitions: Vec<Oid>,
    pub cascades_to: Vec<Oid>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    /// Only the home shard has rows. Views and sequences count as local.
    Local,
    Reference,
    Hash(Arc<Distribution>),
    /// Its rows are spread by a rule that pgweave does not know.
    Undeclared,
}

#[derive(Debug, PartialEq)]
pub struct Distribution {
    pub group: Arc<Group>,
    pub key: Vec<KeyColumn>,
    /// The shards that own a bucket.
    pub shards: ShardSet,
}

#[derive(Debug, PartialEq)]
pub struct KeyColumn {
    /// Among the table's columns.
    pub index: usize,
    pub kind: KeyType,
    pub typmod: i32,
}

impl Deref for Table {
    type Target = Relation;

    fn deref(&self) -> &Relation {
        &self.relation
    }
}

impl Relation {
    pub fn sql_name(&self) -> String {
        format!("{}.{}", quote_name(&self.schema), quote_name(&self.name))
    }

    pub fn column_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn primary_key(&self) -> Option<&[String]> {
        self.uniques.iter().find(|unique| unique.primary).map(|unique| unique.columns.as_slice())
    }

    /// The columns that a row is written with.
    pub fn stored_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !column.generated)
    }
}

impl Column {
    /// Its type, if equal values of it are sure to hash alike.
    pub fn key_type(&self) -> Option<KeyType> {
        KeyType::from_oid(self.base_type).filter(|_| self.deterministic)
    }
}

impl Placement {
    /// Rows that are where one says are where the other does.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Hash(own), Self::Hash(theirs)) => own.group == theirs.group,
            _ => self == other,
        }
    }
}

impl Table {
    /// A statement that was routed by this definition is routed rightly under the other too.
    pub fn routes_like(&self, other: &Table) -> bool {
        let keys = |table: &'_ Table| Vec::from_iter(table.key_columns().map(|column| column.name.clone()));
        (&self.schema, &self.name, &self.placement) == (&other.schema, &other.name, &other.placement)
            && keys(self) == keys(other)
            || self.placement == Placement::Local && other.placement == Placement::Local && self.definition.is_none()
    }

    pub fn distribution(&self) -> Option<&Arc<Distribution>> {
        match &self.placement {
            Placement::Hash(distribution) => Some(distribution),
            _ => None,
        }
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.distribution().into_iter().flat_map(|each| &each.key).map(|key| &self.columns[key.index])
    }

    pub fn is_key(&self, column: &str) -> bool {
        self.key_columns().any(|key| key.name == column)
    }

    /// SQL for a distributed row's bucket. `prefix` qualifies the columns.
    pub fn bucket_sql(&self, distribution: &Distribution, prefix: &str) -> String {
        let operand =
            |key: &KeyColumn| (format!("{prefix}{}", quote_name(&self.columns[key.index].name)), key.kind.family());
        bucket_sql(&Vec::from_iter(distribution.key.iter().map(operand)), distribution.group.bucket_count())
    }

    /// SQL that is true of the rows that belong on `shard`.
    pub fn belongs_sql(&self, shard: ShardId, prefix: &str) -> String {
        let Some(distribution) = self.distribution() else {
            return (self.placement == Placement::Reference || shard == ShardId::HOME).to_string();
        };
        let owned: String =
            distribution.group.owners.iter().map(|&owner| if owner == shard.0 { '1' } else { '0' }).collect();
        format!("pg_catalog.get_bit(B'{owned}', {}) OPERATOR(pg_catalog.=) 1", self.bucket_sql(distribution, prefix))
    }

    pub fn undeclared_error(&self) -> SqlError {
        let message = format!("table \"{}\" has rows on several shards, and no placement", self.name);
        SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .hint("Call create_distributed_table on it. Its rows then move to where they belong.")
    }
}

pub(super) fn build(schema: &Schema, map: &Map) -> Result<Vec<Arc<Table>>> {
    let groups: HashMap<u32, Arc<Group>> = map.groups.iter().map(|group| (group.id, Arc::new(group.clone()))).collect();
    let mut entries: HashMap<_, _> =
        map.tables.iter().map(|entry| ((entry.schema.as_str(), entry.name.as_str()), &entry.placement)).collect();
    let (mut partitions, mut cascades) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for relation in &schema.relations {
        partitions.entry(relation.parent).or_default().push(relation.oid);
        for key in relation.foreign_keys.iter().filter(|key| key.cascades()) {
            cascades.entry(key.target).or_default().push(relation.oid);
        }
    }
    let mut tables = Vec::new();
    for relation in &schema.relations {
        let placement = match entries.remove(&(relation.schema.as_str(), relation.name.as_str())) {
            None => Placement::Local,
            Some(StoredPlacement::Reference) => Placement::Reference,
            Some(StoredPlacement::Undeclared) => Placement::Undeclared,
            Some(StoredPlacement::Hash { group, key }) => {
                let distribution = groups.get(group).and_then(|group| distribution(relation, group, key));
                Placement::Hash(distribution.ok_or_else(|| mismatch(&relation.schema, &relation.name))?)
            }
        };
        tables.push(Arc::new(Table {
            relation: relation.clone(),
            placement,
            partitions: partitions.remove(&Some(relation.oid)).unwrap_or_default(),
            cascades_to: cascades.remove(&relation.oid).unwrap_or_default(),
        }));
    }
    entries.keys().next().map_or(Ok(tables), |(schema, name)| Err(mismatch(schema, name)))
}

fn distribution(relation: &Relation, group: &Arc<Group>, key: &[String]) -> Option<Arc<Distribution>> {
    let column = |(name, family): (&String, &String)| {
        let index = relation.column_index(name)?;
        let kind = relation.columns[index].key_type().filter(|kind| kind.family().name() == family)?;
        Some(KeyColumn { index, kind, typmod: relation.columns[index].base_typmod })
    };
    let key = key.iter().zip(&group.families).map(column).collect::<Option<_>>()?;
    let shards = group.owners.iter().map(|&owner| ShardId(owner)).collect();
    Some(Arc::new(Distribution { group: group.clone(), key, shards }))
}

fn mismatch(schema: &str, name: &str) -> SqlError {
    let message = format!("table \"{schema}.{name}\" is not as the shard map records it");
    SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .hint("It was dropped, renamed or altered directly on a shard. Undo that there, and repeat it through pgweave.")
}
