//! Maps the key of a distributed table's row to its shard: in the proxy where that can be done exactly, and otherwise
//! as SQL.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Group;

use super::snapshot::StoredRelation;
use crate::placement::{Bound, Key, KeyType, Ranges, ShardId, ShardSet, TimeSettings, bucket_of, bucket_sql};
use crate::sql::quote_literal;
use crate::wire::Oid;

#[derive(Debug, PartialEq)]
pub struct Distribution {
    /// The colocation group. A child table has its parent's.
    pub group: Arc<Group>,
    pub key: Vec<KeyColumn>,
    /// The shards that can have rows.
    pub shards: ShardSet,
    pub rule: Rule,
    /// The shard range of each isolated tenant's key.
    tenants: BTreeMap<Vec<Key<'static>>, usize>,
}

#[derive(Debug, PartialEq)]
pub enum Rule {
    Hash,
    Range(Ranges),
    /// A child table: its key refers to the parent's columns `references`, and each row is on its parent row's shard. A
    /// row whose key has a NULL is on the home shard.
    Child {
        parent: Oid,
        references: Vec<String>,
    },
}

#[derive(Debug, PartialEq)]
pub struct KeyColumn {
    /// The position among the table's columns.
    pub index: usize,
    pub number: u16,
    pub kind: KeyType,
    pub typmod: i32,
}

/// What the tables of one group have in common.
pub(super) struct SharedGroup {
    group: Arc<Group>,
    owners: ShardSet,
}

impl SharedGroup {
    pub fn new(group: &Group) -> Self {
        Self { group: Arc::new(group.clone()), owners: group.owners.iter().map(|&owner| ShardId(owner)).collect() }
    }
}

impl Distribution {
    /// A distribution by hash or range. `None` if the relation lacks the columns, or their types do not fit the group.
    pub(super) fn keyed(
        relation: &StoredRelation,
        SharedGroup { group, owners }: &SharedGroup,
        key: &[String],
    ) -> Option<Self> {
        let key = key_columns(relation, key)?;
        key.iter().map(|column| column.kind.family().name()).eq(&group.families).then_some(())?;
        let value = |(text, column): (&String, &KeyColumn)| {
            Key::from_text(column.kind.family().widest(), text.clone().into(), &TimeSettings::default())
        };
        let rule = match &group.order {
            None => Rule::Hash,
            Some(order) => {
                let bounds = order.bounds.iter().map(|bound| {
                    Some(Bound {
                        values: bound.values.iter().zip(&key).map(value).collect::<Option<_>>()?,
                        after: bound.after,
                    })
                });
                let descending = order.columns.iter().map(|column| column.descending).collect();
                Rule::Range(Ranges { descending, bounds: bounds.collect::<Option<_>>()? })
            }
        };
        let shards = owners.clone();
        let tenants = group.tenants.iter().zip(group.bucket_count() as usize..);
        let tenants = tenants
            .map(|(tenant, range)| Some((tenant.values.iter().zip(&key).map(value).collect::<Option<_>>()?, range)));
        Some(Self { group: group.clone(), tenants: tenants.collect::<Option<_>>()?, key, shards, rule })
    }

    pub(super) fn child(
        relation: &StoredRelation,
        SharedGroup { group, owners }: &SharedGroup,
        key: &[String],
        rule: Rule,
    ) -> Option<Self> {
        let shards = owners.iter().chain([ShardId::HOME]).collect();
        Some(Self { group: group.clone(), key: key_columns(relation, key)?, shards, rule, tenants: BTreeMap::new() })
    }

    /// Each key column's position among the table's, and its type.
    pub fn fields(&self) -> Vec<(usize, KeyType)> {
        self.key.iter().map(|column| (column.index, column.kind)).collect()
    }

    pub fn parent(&self) -> Option<Oid> {
        if let Rule::Child { parent, .. } = self.rule { Some(parent) } else { None }
    }

    /// Whether rows of the two tables with equal keys are on the same shard.
    pub fn is_colocated_with(&self, other: &Self) -> bool {
        let follows = self.parent().or(other.parent()).is_some();
        // Two types that only a shard can hash may share a group, and still hash equal values differently.
        let hash_alike = self.key.iter().zip(&other.key).all(|(a, b)| a.kind.family() == b.kind.family());
        self.group.id == other.group.id && hash_alike && (!follows || self.rule == other.rule)
    }

    /// Whether this key column has a collation, so that only Postgres can compare it with the bounds.
    pub fn is_collated(&self, column: usize) -> bool {
        let order = self.group.order.iter();
        order.into_iter().any(|order| {
            order.columns[column].collation.is_some() && order.bounds.iter().any(|bound| bound.values.len() > column)
        })
    }

    /// Whether [`Self::shard_of`] can answer for every key.
    pub fn is_computable(&self) -> bool {
        self.parent().is_none() && !(0..self.key.len()).any(|column| self.is_collated(column))
    }

    pub fn owner(&self, range: usize) -> ShardId {
        ShardId(self.group.owners[range])
    }

    /// `None` if only a shard can tell: for a child table, or for a collated range key.
    pub fn shard_of(&self, key: &[Key]) -> Option<ShardId> {
        match self.rule {
            Rule::Child { .. } => key.contains(&Key::Null).then_some(ShardId::HOME),
            _ => self.shard_range_of(key).map(|range| self.owner(range)),
        }
    }

    pub fn shard_range_of(&self, key: &[Key]) -> Option<usize> {
        let tenants: &BTreeMap<Vec<Key>, usize> = &self.tenants;
        match &self.rule {
            Rule::Hash => {
                tenants.get(key).copied().or_else(|| Some(bucket_of(key, self.group.bucket_count()) as usize))
            }
            Rule::Range(ranges) => self.is_computable().then(|| ranges.range_of(key)),
            Rule::Child { .. } => None,
        }
    }

    /// The shards that can have keys with the prefix `start`.
    pub fn shards_from(&self, start: &[Key]) -> ShardSet {
        match &self.rule {
            Rule::Range(ranges) if self.is_computable() => {
                let columns = Vec::from_iter(start.iter().map(|value| vec![value]));
                (0..=ranges.bounds.len())
                    .filter(|&range| ranges.overlaps(range, &columns))
                    .map(|range| self.owner(range))
                    .collect()
            }
            _ => self.shards.clone(),
        }
    }

    /// An `int4` expression for the shard range of a key. Not for child tables.
    pub fn shard_range_sql(&self, key: &[String]) -> String {
        match &self.rule {
            Rule::Range(ranges) => self.search_sql(key, 0, ranges.bounds.len()),
            _ => {
                let families = self.key.iter().map(|column| column.kind.family());
                let bucket = bucket_sql(&Vec::from_iter(key.iter().cloned().zip(families)), self.group.bucket_count());
                let equal = |(column, text): (usize, &String)| {
                    format!("{} OPERATOR(pg_catalog.=) {}", key[column], self.bound_sql(column, text))
                };
                let tenants = self.group.tenants.iter().zip(self.group.bucket_count()..).map(|(tenant, range)| {
                    format!(
                        "WHEN {} THEN {range} ",
                        Vec::from_iter(tenant.values.iter().enumerate().map(equal)).join(" AND ")
                    )
                });
                if self.group.tenants.is_empty() {
                    bucket
                } else {
                    format!("CASE {}ELSE {bucket} END", String::from_iter(tenants))
                }
            }
        }
    }

    /// An SQL condition that is true for the keys that belong on `shard`. It is never NULL.
    pub fn belongs_sql(&self, key: &[String], shard: ShardId) -> String {
        let owned = bits_sql(self.group.owners.iter().map(|&owner| owner == shard.0));
        format!("(pg_catalog.get_bit({owned}, {}) OPERATOR(pg_catalog.=) 1)", self.shard_range_sql(key))
    }

    /// A bound's value for a column, as SQL with its collation.
    pub fn bound_sql(&self, column: usize, text: &str) -> String {
        let kind = self.key[column].kind.family().widest();
        let order = self.group.order.as_ref().and_then(|order| order.columns[column].collation.as_deref());
        let collation = order.or((kind == KeyType::Text).then_some("pg_catalog.\"C\""));
        let collation = collation.map_or(String::new(), |name| format!(" COLLATE {name}"));
        format!("({}::pg_catalog.{}{collation})", quote_literal(text), kind.name())
    }

    /// SQL for a binary search among the ranges from `first` to `last`.
    fn search_sql(&self, key: &[String], first: usize, last: usize) -> String {
        let Some(order) = self.group.order.as_ref().filter(|_| first < last) else { return first.to_string() };
        let middle = (first + last) / 2;
        let bound = &order.bounds[middle];
        let mut reaches = (!bound.after).to_string();
        for (column, text) in bound.values.iter().enumerate().rev() {
            let (operand, value) = (&key[column], self.bound_sql(column, text));
            let (beyond, null) = if order.columns[column].descending { ("<", false) } else { (">", true) };
            reaches = format!(
                "CASE WHEN {operand} OPERATOR(pg_catalog.=) {value} THEN {reaches} \
                 ELSE coalesce({operand} OPERATOR(pg_catalog.{beyond}) {value}, {null}) END"
            );
        }
        let (later, earlier) = (self.search_sql(key, middle + 1, last), self.search_sql(key, first, middle));
        format!("CASE WHEN {reaches} THEN {later} ELSE {earlier} END")
    }
}

fn key_columns(relation: &StoredRelation, key: &[String]) -> Option<Vec<KeyColumn>> {
    let column = |name: &String| {
        let index = relation.column_index(name)?;
        let column = &relation.columns[index];
        Some(KeyColumn { index, number: column.number, kind: column.hash_key_type()?, typmod: column.base_typmod })
    };
    key.iter().map(column).collect()
}

pub fn bits_sql(bits: impl Iterator<Item = bool>) -> String {
    format!("B'{}'", String::from_iter(bits.map(|bit| if bit { '1' } else { '0' })))
}
