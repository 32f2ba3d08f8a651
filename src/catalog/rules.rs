//! The rules that a schema must obey, so that the shards' own constraints together enforce what one Postgres would.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::snapshot::Unique;
use super::{Catalog, Placement, RelationKind, Table};
use crate::error::{Result, SqlError};
use crate::wire::Oid;

pub(super) fn check(catalog: &Catalog) -> Result<()> {
    catalog.tables().try_for_each(|table| check_shape(catalog, table))
}

/// pgweave writes a reference table's copies with `MERGE`, which Postgres forbids on a table with rules.
fn may_have_rules(table: &Table) -> bool {
    let is_plain = table.kind == RelationKind::Table && table.parent.is_none();
    table.distribution().is_some() && is_plain && table.rules.iter().all(|rule| !rule.is_always)
}

fn check_shape(catalog: &Catalog, table: &Table) -> Result<()> {
    let name = &table.name;
    let refuse = |reason: String, hint: &str| Err(SqlError::refusal(reason, hint));
    match &table.placement {
        Placement::Local | Placement::Undeclared => Ok(()),
        _ if table.inherits => refuse(
            format!("table \"{name}\" cannot both use inheritance and be placed on shards"),
            "Use declarative partitioning.",
        ),
        _ if table.has_rules && !may_have_rules(table) => refuse(
            format!("table \"{name}\" cannot have rules as a reference table, with partitions, or under ENABLE ALWAYS"),
            "Use a trigger.",
        ),
        _ if table.kind == RelationKind::Foreign => {
            refuse(format!("foreign table \"{name}\" cannot be placed on shards"), "Keep it a local table.")
        }
        Placement::Reference if table.kind == RelationKind::Partitioned => {
            refuse(format!("partitioned table \"{name}\" cannot be a reference table"), "Distribute it instead.")
        }
        Placement::Reference => Ok(()),
        Placement::Distributed(_) => {
            let lacks_key = |unique: &&Unique| table.key_columns().any(|key| !unique.columns.contains(&key.name));
            let can_be_global = |unique: &Unique| {
                table.indexes.iter().any(|index| {
                    index.name == unique.name && index.unique && (index.inherited || table.parent.is_none())
                })
            };
            if let Some(unique) = table.uniques.iter().filter(lacks_key).find(|unique| !can_be_global(unique)) {
                return Err(SqlError::refusal(
                    format!("\"{}\" of table \"{name}\" cannot be enforced across shards", unique.name),
                    format!("Add {} to it.", table.key_sql("").join(", ")),
                )
                .detail(
                    "An exclusion constraint, or a unique index of one partition, must include the distribution key.",
                ));
            }
            let is_findable = |(parent, references): (&Arc<Table>, &[String])| {
                catalog
                    .index_on(parent, references)
                    .is_some_and(|index| index.distribution().key.iter().all(|key| key.index < references.len()))
            };
            match catalog.placement_parent(table).is_none_or(is_findable) {
                true => Ok(()),
                false => refuse(
                    format!("table \"{name}\" cannot follow a parent whose unique key has no usable global index"),
                    "Give it the distribution column, and distribute it by that.",
                ),
            }
        }
    }
}

/// The distributed tables into which a trigger, a cascade or a function can write a key that pgweave never sees.
pub fn tables_at_risk(catalog: &Catalog) -> BTreeSet<Oid> {
    let mut written = BTreeSet::new();
    for table in catalog.tables().filter(|table| table.distribution().is_some()) {
        let edits_rows = table.triggers.iter().any(|trigger| trigger.before && trigger.for_each_row);
        let mut links = table.foreign_keys.iter().filter(|link| link.overwrites());
        if edits_rows || links.any(|link| link.columns.iter().any(|column| table.is_key(column))) {
            written.insert(table.oid);
        }
    }
    let bodies = catalog.snapshot.schema.functions.iter().filter(|function| function.volatile);
    for function in bodies.filter(|function| !function.source.is_empty()) {
        written.extend(catalog.effects_of_text(&function.source).writes);
    }
    catalog.distributed_leaves(written)
}
