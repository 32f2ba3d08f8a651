//! Code that is attached to a table runs on its row's shard, and sees no other.

use std::sync::Arc;

use crate::catalog::{Catalog, Effects, Placement, RelationKind, Table};
use crate::error::{Result, SqlError};
use crate::wire::Oid;

/// What a table's triggers, policies and checks do, if the shard that they run on has all that they need.
pub fn check_table_use(catalog: &Catalog, table: &Table, writing: bool) -> Result<Effects> {
    let mut effects = catalog.effects_of_use(table, writing);
    match &table.placement {
        Placement::Undeclared => return Err(table.undeclared_error()),
        Placement::Distributed(own) => {
            let stranger = effects.tables().filter_map(|oid| catalog.table(oid)).find(|other| match &other.placement {
                Placement::Distributed(theirs) => theirs.group.id != own.group.id,
                Placement::Reference => effects.writes.contains(&other.oid),
                _ => true,
            });
            let lacking = stranger.map(|other| format!("table \"{}\"", other.name));
            let lacking = lacking.or(effects.home.then(|| "a sequence or another object of the home shard".into()));
            if let Some(lacking) = lacking.or((effects.dynamic || effects.ddl).then(|| "dynamic SQL or DDL".into())) {
                return Err(SqlError::refusal(
                    format!("a trigger, policy or check of distributed table \"{}\" uses {lacking}", table.name),
                    "It runs on its row's shard, so it may only use colocated tables and read reference tables.",
                ));
            }
        }
        Placement::Local | Placement::Reference => {
            refuse_distributed(catalog, table, &effects)?;
            let written = effects.writes.iter().filter_map(|&oid| catalog.table(oid)).map(|other| &**other);
            let children: Vec<Oid> = written.chain([table]).flat_map(|parent| parent.cascades_to.clone()).collect();
            for child in children.iter().filter_map(|&oid| catalog.table(oid)).filter(|_| writing) {
                if child.distribution().is_some() {
                    effects.notifies |= check_table_use(catalog, child, true)?.notifies;
                }
            }
        }
    }
    Ok(effects)
}

pub(super) fn refuse_distributed(catalog: &Catalog, table: &Table, effects: &Effects) -> Result<()> {
    let is_spread = |other: &&Arc<Table>| other.distribution().is_some() && other.kind != RelationKind::View;
    let used = effects.tables().filter_map(|oid| catalog.table(oid)).find(is_spread);
    match used.or_else(|| catalog.tables().filter(|_| effects.dynamic).find(is_spread)) {
        None => Ok(()),
        Some(other) => Err(SqlError::refusal(
            format!(
                "a trigger, policy, rule or default of table \"{}\" may use distributed table \"{}\"",
                table.name, other.name
            ),
            "It would see one shard only. Colocate the two tables, or do that work in a statement of its own.",
        )),
    }
}
