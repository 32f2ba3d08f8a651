//! The rules that a schema must obey, so that the shards' own constraints together enforce what one Postgres would.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::snapshot::Unique;
use super::{Catalog, DeclaredKey, Placement, RelationKind, Table};
use crate::error::{Result, SqlError};
use crate::wire::Oid;

pub(super) fn check(catalog: &Catalog) -> Result<()> {
    catalog.tables().try_for_each(|table| check_shape(catalog, table))
}

/// pgweave writes a reference table's copies with `MERGE`, which Postgres forbids on a table with rules.
fn may_have_rules(table: &Table) -> bool {
    let is_plain = table.kind == RelationKind::Table && table.parent.is_none() && !table.inherits;
    table.distribution().is_some() && is_plain && table.rules.iter().all(|rule| !rule.is_always)
}

/// Whether a statement that is routed for the base table could miss rows of its heir.
fn is_apart(base: &Table, heir: &Table) -> bool {
    let placed = |table: &Table| (table.distribution().map(|own| own.group.id), table.key_sql(""));
    placed(base) != placed(heir)
}

/// One trigger function captures the entries of all of a partition's global indexes, with the rights of one owner.
fn has_mixed_owners(catalog: &Catalog, table: &Table) -> bool {
    let mut owners = catalog.indexes_covering(table).filter_map(|index| Some(&catalog.table(index.table)?.owner));
    owners.next().is_some_and(|first| owners.any(|other| other != first))
}

/// A copy repeats a row's change of partition as a delete and an insert, and so would take the key's `ON DELETE` action.
fn acting_key_to_partitions<'a>(catalog: &'a Catalog, table: &'a Table) -> Option<DeclaredKey<'a>> {
    let mut keys = catalog.keys_to(table).filter(|_| table.kind == RelationKind::Partitioned);
    keys.find(|key| key.link.cascades() && key.child.distribution().is_some())
}

fn check_shape(catalog: &Catalog, table: &Table) -> Result<()> {
    let name = &table.name;
    let refuse = |reason: String, hint: &str| Err(SqlError::refusal(reason, hint));
    match &table.placement {
        _ if let Some(base) =
            table.bases.iter().filter_map(|&oid| catalog.table(oid)).find(|base| is_apart(base, table)) =>
        {
            refuse(
                format!("table \"{name}\" must have the placement of \"{}\", which it inherits", base.name),
                "Distribute the base table by a column of its own, or keep both tables local.",
            )
        }
        _ if table.parent.is_some() && has_mixed_owners(catalog, table) => refuse(
            format!("partition \"{name}\" and its partitioned table both have global indexes, and so need one owner"),
            "Drop the partition's own global indexes, change the owners, and create the indexes again.",
        ),
        Placement::Local | Placement::Undeclared => Ok(()),
        _ if table.inherits && table.distribution().is_none_or(|own| own.parent().is_some()) => refuse(
            format!("table \"{name}\" uses inheritance, and so must be local or have a distribution key of its own"),
            "Distribute it by a column, or keep it local.",
        ),
        _ if table.has_rules && !may_have_rules(table) => refuse(
            format!(
                "table \"{name}\" cannot have rules as a reference table, with partitions or heirs, or under ENABLE ALWAYS"
            ),
            "Use a trigger.",
        ),
        _ if table.kind == RelationKind::Foreign => {
            refuse(format!("foreign table \"{name}\" cannot be placed on shards"), "Keep it a local table.")
        }
        Placement::Reference if let Some(key) = acting_key_to_partitions(catalog, table) => refuse(
            format!(
                "foreign key \"{}\" cannot have an action, since \"{name}\" is a partitioned reference table",
                key.link.name
            ),
            "Give the key NO ACTION or RESTRICT, or keep the partitioned table local.",
        ),
        Placement::Reference => Ok(()),
        Placement::Distributed(_) => {
            let lacks_key = |unique: &&Unique| table.key_columns().any(|key| !unique.columns.contains(&key.name));
            let can_be_global = |unique: &Unique| table.indexes.iter().any(|index| index.name == unique.name);
            if let Some(unique) = table.uniques.iter().filter(lacks_key).find(|unique| !can_be_global(unique)) {
                return Err(SqlError::refusal(
                    format!("\"{}\" of table \"{name}\" cannot be enforced across shards", unique.name),
                    format!("Add {} to it.", table.key_sql("").join(", ")),
                )
                .detail("A unique index that lacks the distribution key must be a B-tree."));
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
