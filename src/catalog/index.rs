//! A global index: what its entries hold, and the index table that stores them.
//!
//! The index table's columns are a stored format. In order, they are: the index's keys; a hash of the keys, if they
//! cannot be a distribution key themselves; the included columns; the table's distribution key; and, unless the index
//! is unique, the table's primary key.

use std::collections::HashMap;
use std::sync::Arc;

use super::distribution::SharedGroup;
use super::map::{IndexEntry, Layout};
use super::snapshot::{Index, IndexKey, StoredRelation};
use super::{Distribution, FIRST_USER_OID, Placement, Schema, Table, TableColumn};
use crate::error::{Result, SqlError};
use crate::placement::{KeyType, MAX_KEY_COLUMNS};
use crate::sql::quote_name;
use crate::wire::Oid;

#[derive(Debug)]
pub struct GlobalIndex {
    pub id: u32,
    /// The indexed table, which may be a partition.
    pub table: Oid,
    partition_bound: Option<String>,
    pub local_index: Arc<Index>,
    pub unique: bool,
    /// False during a concurrent build. Changes are then logged on their own shard, and no query reads the index.
    pub ready: bool,
    pub index_table: Arc<Table>,
    /// One for each column of the index table.
    pub fields: Vec<IndexField>,
}

#[derive(Debug, PartialEq)]
pub struct IndexField {
    /// An expression over the indexed table's columns, unqualified.
    pub sql: String,
    /// The position of the table's column, if the expression is just a column.
    pub column: Option<usize>,
}

/// The index table's columns, and which of them form its distribution key.
pub(super) struct IndexShape {
    fields: Vec<IndexField>,
    pub columns: Vec<TableColumn>,
    pub key: Vec<usize>,
}

impl GlobalIndex {
    pub(super) fn new(
        entry: &IndexEntry,
        table: &Table,
        schema: &Schema,
        groups: &HashMap<u32, SharedGroup>,
    ) -> Option<Self> {
        let local_index = table.indexes.iter().find(|index| index.name == entry.name)?.clone();
        let key = Vec::from_iter(table.key_columns().map(|column| column.name.clone()));
        let IndexShape { fields, columns, key } = IndexShape::of(schema, table, &key, &local_index, entry).ok()?;
        let key = Vec::from_iter(key.iter().map(|&field| columns[field].name.clone()));
        let name = format!("index_{}", entry.id);
        let relation = StoredRelation {
            oid: Oid::MAX - entry.id,
            schema: "pgweave".into(),
            name,
            columns,
            ..StoredRelation::default()
        };
        let distribution = Distribution::keyed(&relation, groups.get(&entry.group?)?, &key)?;
        Some(Self {
            id: entry.id,
            table: table.oid,
            partition_bound: table.partition_bound.clone(),
            unique: local_index.unique || entry.spans_partitions,
            ready: entry.builder.is_none(),
            index_table: Arc::new(Table::new(relation, Placement::Distributed(Arc::new(distribution)))),
            local_index,
            fields,
        })
    }

    pub fn distribution(&self) -> &Arc<Distribution> {
        self.index_table.distribution().unwrap_or_else(|| unreachable!("an index table always has a key"))
    }

    /// Whether the index is unique or an exclusion constraint, so that an entry can conflict with another.
    pub fn is_constraint(&self) -> bool {
        self.unique || self.local_index.exclusion.is_some()
    }

    pub fn field_of(&self, column: usize) -> Option<usize> {
        self.fields.iter().position(|field| field.column == Some(column))
    }

    /// The fields that are never NULL. A row for which one would be NULL has no entry, and conflicts with no other row.
    pub fn required(&self) -> Vec<usize> {
        let distribution = self.distribution();
        let count = match &distribution.group.order {
            _ if self.local_index.nulls_equal => 0,
            Some(_) => 1,
            None => distribution.key.len(),
        };
        distribution.key.iter().take(count).map(|column| column.index).collect()
    }

    /// The name of the B-tree on the index table.
    pub fn key_name(&self) -> String {
        format!("{}_key", self.index_table.name)
    }

    /// Whether the index table of `other`, an index on `theirs`, can serve this index unchanged.
    pub(super) fn has_entries_of(&self, table: &Table, other: &Self, theirs: &Table) -> bool {
        let sources = |index: &Self, table: &Table| {
            let source = |field: &IndexField| field.column.map(|at| table.columns[at].number).ok_or(field.sql.clone());
            Vec::from_iter(index.fields.iter().map(source))
        };
        let rules = |index: &Self| {
            let Index { nulls_equal, deferrable, deferred, predicate, keys, exclusion, .. } = &*index.local_index;
            let operators = Vec::from_iter(keys.iter().filter(|_| exclusion.is_some()).map(|key| key.equals.clone()));
            let keys =
                Vec::from_iter(keys.iter().map(|key| (key.collation.clone(), key.class.clone(), key.descending)));
            (index.unique, *nulls_equal, *deferrable, *deferred, predicate.clone(), keys, operators, index.required())
        };
        let types = |index: &Self| {
            Vec::from_iter(
                index.index_table.columns.iter().map(|each| (each.base_type, each.base_typmod, each.collation.clone())),
            )
        };
        sources(self, table) == sources(other, theirs) && rules(self) == rules(other) && types(self) == types(other)
    }

    /// As [`Self::stored_entry_sql`], for a new row that may belong to another partition than the indexed one.
    pub fn entry_sql(&self) -> (String, String) {
        let (entry, condition) = self.stored_entry_sql();
        match &self.partition_bound {
            Some(bound) => (entry, format!("CASE WHEN {bound} THEN {condition} ELSE false END")),
            None => (entry, condition),
        }
    }

    /// SQL for a row's index entry, as a record of unqualified columns, and for the condition under which the row has one.
    pub fn stored_entry_sql(&self) -> (String, String) {
        let fields = Vec::from_iter(self.fields.iter().map(|field| field.sql.as_str()));
        let required = self.required().into_iter().map(|field| format!("({}) IS NOT NULL", fields[field]));
        let conditions = self.local_index.predicate.iter().cloned().chain(required).chain(["true".into()]);
        // The predicate may be what keeps an expression from failing.
        let condition = conditions.rev().reduce(|rest, first| format!("CASE WHEN {first} THEN {rest} ELSE false END"));
        (format!("ROW({})", fields.join(", ")), condition.unwrap_or_default())
    }
}

impl IndexShape {
    /// `key` is the table's distribution key.
    pub fn of(
        schema: &Schema,
        table: &StoredRelation,
        key: &[String],
        local_index: &Index,
        entry: &IndexEntry,
    ) -> Result<Self> {
        let mut shape = Self { fields: Vec::new(), columns: Vec::new(), key: Vec::new() };
        for key in &local_index.keys {
            match key.column.as_ref().and_then(|name| table.column_index(name)) {
                Some(column) => shape.add_column(table, column),
                None => shape.add(&key.sql, None, computed(key.base_type, key.collation.clone())),
            }
        }
        let can_place = |key: &&IndexKey| key.hashable && KeyType::from_oid(key.base_type).is_some();
        let placing = local_index
            .keys
            .iter()
            .zip(&shape.columns)
            .take_while(|(key, column)| can_place(key) && column.deterministic);
        // The entries of an exclusion constraint are placed by a hash of the keys that it compares for equality.
        let placing = if local_index.exclusion.is_some() { 0 } else { placing.count() };
        let wanted = match entry.declared {
            Some(Layout::Range) if placing == 0 => {
                return Err(unplaceable(local_index, "has no type that can be placed by range"));
            }
            Some(Layout::Range) => placing,
            Some(Layout::Hash { columns, .. }) => columns.min(local_index.keys.len()).min(MAX_KEY_COLUMNS),
            None if local_index.exclusion.is_some() => local_index.keys.len(),
            None => local_index.keys.len().min(MAX_KEY_COLUMNS),
        };
        if wanted <= placing {
            shape.key.extend(0..wanted);
        } else {
            shape.key.push(shape.fields.len());
            shape.add(
                &hash_sql(&local_index.keys[..wanted], local_index.nulls_equal),
                None,
                computed(KeyType::Int8.oid(), None),
            );
        }
        let runs_no_user_code = |column: &TableColumn| runs_no_user_code(schema, column.base_type);
        let primary = table.uniques.iter().filter(|key| key.primary && !local_index.unique && !entry.spans_partitions);
        let primary =
            primary.flat_map(|key| &key.columns).filter(|name| table.column(name).is_some_and(runs_no_user_code));
        for column in local_index.include.iter().chain(key).chain(primary).filter_map(|name| table.column_index(name)) {
            if shape.fields.iter().all(|field| field.column != Some(column)) {
                shape.add_column(table, column);
            }
        }
        match shape.columns.iter().all(runs_no_user_code) {
            true => Ok(shape),
            false => Err(unplaceable(
                local_index,
                "has a range type of your own, a table's row type, or a domain inside an array or a composite",
            )),
        }
    }

    fn add_column(&mut self, table: &StoredRelation, index: usize) {
        let TableColumn { name, base_type, base_typmod, collation, deterministic, .. } = table.columns[index].clone();
        self.add(
            &quote_name(&name),
            Some(index),
            TableColumn { base_typmod, deterministic, ..computed(base_type, collation) },
        );
    }

    fn add(&mut self, sql: &str, source: Option<usize>, column: TableColumn) {
        self.fields.push(IndexField { sql: sql.into(), column: source });
        let number = self.fields.len() as u16;
        self.columns.push(TableColumn { name: format!("c{number}"), number, ..column });
    }
}

fn computed(base_type: Oid, collation: Option<String>) -> TableColumn {
    TableColumn { base_type, base_typmod: -1, collation, deterministic: true, ..TableColumn::default() }
}

/// SQL for a hash of the index keys. Keys that servers may hash differently are left out, which only makes the spread
/// less even.
fn hash_sql(keys: &[IndexKey], nulls_equal: bool) -> String {
    let collated = |key: &IndexKey| match &key.collation {
        Some(collation) => format!("({}) COLLATE {collation}", key.sql),
        None if key.base_type == KeyType::Text.oid() => format!("({}) COLLATE pg_catalog.\"C\"", key.sql),
        None => key.sql.clone(),
    };
    let hashed: String = keys.iter().filter(|key| key.hashable).map(|key| format!(", {}", collated(key))).collect();
    let hash = format!("pg_catalog.hash_record_extended(ROW(0{hashed}), 0)");
    let all = Vec::from_iter(keys.iter().map(|key| key.sql.as_str())).join(", ");
    if nulls_equal {
        hash
    } else {
        format!("CASE WHEN pg_catalog.num_nulls({all}) OPERATOR(pg_catalog.=) 0 THEN {hash} END")
    }
}

/// Whether reading a value of the type runs no user-defined code. That matters because index tables are written with
/// pgweave's own privileges.
fn runs_no_user_code(schema: &Schema, oid: Oid) -> bool {
    oid < FIRST_USER_OID
        || schema.types.iter().find(|each| each.oid == oid).is_some_and(|found| match found.is_array {
            true => {
                schema.types.iter().any(|element| element.array == Some(oid) && runs_no_user_code(schema, element.oid))
            }
            false => match &found.fields {
                Some(fields) => fields.iter().all(|&field| runs_no_user_code(schema, field)),
                None => matches!(found.kind, 'b' | 'e'),
            },
        })
}

fn unplaceable(local_index: &Index, why: &str) -> SqlError {
    let reason = format!("\"{}\" cannot be a global index: a column {why}", local_index.name);
    SqlError::refusal(reason, "Index an expression of a plainer type, or add the distribution column to it.")
}
