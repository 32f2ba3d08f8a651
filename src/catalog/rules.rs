//! What a schema must obey, so that each shard's own constraints add up to one Postgres's.

use std::collections::BTreeSet;

use super::snapshot::ForeignKey;
use super::{Catalog, Placement, RelationKind, Table};
use crate::error::{Result, SqlError};
use crate::wire::Oid;

pub(super) fn check(catalog: &Catalog) -> Result<()> {
    for table in catalog.tables() {
        check_shape(table)?;
        for link in &table.foreign_keys {
            catalog.table(link.target).map_or(Ok(()), |target| check_foreign_key(table, link, target))?;
        }
    }
    Ok(())
}

fn check_shape(table: &Table) -> Result<()> {
    let name = &table.name;
    let refuse = |reason: String, hint: &str| Err(SqlError::refusal(reason, hint));
    match &table.placement {
        Placement::Local | Placement::Undeclared => Ok(()),
        _ if table.inherits => refuse(
            format!("table \"{name}\" cannot both use inheritance and be placed on shards"),
            "Use declarative partitioning.",
        ),
        _ if table.has_rules => {
            refuse(format!("table \"{name}\" cannot both have rules and be placed on shards"), "Use a trigger.")
        }
        _ if table.kind == RelationKind::Foreign => {
            refuse(format!("foreign table \"{name}\" cannot be placed on shards"), "Keep it a local table.")
        }
        Placement::Reference if table.kind == RelationKind::Partitioned => {
            refuse(format!("partitioned table \"{name}\" cannot be a reference table"), "Distribute it instead.")
        }
        Placement::Reference => Ok(()),
        Placement::Hash(_) => {
            let lacking = |unique: &'_ super::snapshot::Unique| {
                table.key_columns().find(|key| !unique.columns.contains(&key.name))
            };
            match table.uniques.iter().find_map(|unique| Some((unique, lacking(unique)?))) {
                None => Ok(()),
                Some((unique, key)) => Err(SqlError::refusal(
                    format!("\"{}\" of table \"{name}\" cannot be enforced across shards", unique.name),
                    format!("Add \"{}\" to it, or distribute the table by one of its columns.", key.name),
                )
                .detail("A unique or exclusion constraint must include the distribution column.")),
            }
        }
    }
}

fn check_foreign_key(table: &Table, link: &ForeignKey, target: &Table) -> Result<()> {
    let holds = match (&table.placement, &target.placement) {
        (Placement::Undeclared, _) | (_, Placement::Undeclared | Placement::Reference) => true,
        (Placement::Local, Placement::Local) => true,
        (Placement::Hash(own), Placement::Hash(theirs)) => {
            let pairs = || link.columns.iter().zip(&link.target_columns);
            let mut keys = table.key_columns().zip(target.key_columns());
            own.group.id == theirs.group.id && keys.all(|(a, b)| pairs().any(|pair| pair == (&a.name, &b.name)))
        }
        _ => false,
    };
    if holds {
        return Ok(());
    }
    Err(SqlError::refusal(
        format!("foreign key \"{}\" of table \"{}\" cannot be enforced across shards", link.name, table.name),
        format!("Include the distribution column of both tables in it, or make \"{}\" a reference table.", target.name),
    ))
}

impl Catalog {
    /// The distributed tables that can be given a row without pgweave seeing its key.
    pub fn tables_at_risk(&self) -> BTreeSet<Oid> {
        let mut written = BTreeSet::new();
        for table in self.tables().filter(|table| table.distribution().is_some()) {
            let edits_rows = table.triggers.iter().any(|trigger| trigger.before && trigger.for_each_row);
            let mut links = table.foreign_keys.iter().filter(|link| link.overwrites());
            if edits_rows || links.any(|link| link.columns.iter().any(|column| table.is_key(column))) {
                written.insert(table.oid);
            }
        }
        let bodies = self.snapshot.schema.functions.iter().filter(|function| function.volatile);
        for function in bodies.filter(|function| !function.source.is_empty()) {
            written.extend(self.effects_of_text(&function.source).writes);
        }
        self.distributed_leaves(written)
    }

    /// The distributed tables that hold the rows of these.
    pub fn distributed_leaves(&self, tables: impl IntoIterator<Item = Oid>) -> BTreeSet<Oid> {
        let (mut queue, mut leaves) = (Vec::from_iter(tables), BTreeSet::new());
        while let Some(oid) = queue.pop() {
            let Some(table) = self.table(oid).filter(|table| table.distribution().is_some()) else { continue };
            queue.extend(&table.partitions);
            if table.kind == RelationKind::Table {
                leaves.insert(oid);
            }
        }
        leaves
    }
}
