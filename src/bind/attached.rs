//! Checks the triggers, policies and constraints of a table. Such code runs on the row's shard, and sees no other
//! shard.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::graph::Block;
use super::lifting::check_native_triggers;
use super::locality::table_code_stays;
use super::stubs::check_native_expressions;
use crate::catalog::{Catalog, CodeEffects, Placement, RelationKind, Table, Trigger};
use crate::error::{Result, SqlError};
use crate::wire::Oid;

/// The effects of a table's triggers, policies and checks. Refuses those that need more than the row's shard has.
pub fn check_table_use(catalog: &Catalog, table: &Table, writing: bool) -> Result<CodeEffects> {
    let mut effects = catalog.effects_of_use(table, writing);
    if let Some(table) = catalog.table(table.oid).filter(|_| writing) {
        let mut written = catalog.cascades_from(table).into_iter().filter_map(|oid| catalog.table(oid));
        written.try_for_each(|each| check_native_triggers(catalog, each))?;
    }
    check_native_expressions(catalog, table, writing)?;
    if check_reach(catalog, table, writing, &mut effects.clone()).is_err() && table_code_stays(catalog, table, writing)
    {
        keep_reachable(catalog, table, &mut effects);
    }
    check_reach(catalog, table, writing, &mut effects).map_err(|error| effects.undeclared.clone().unwrap_or(error))?;
    Ok(effects)
}

/// For code that is proven to stay: drops what only its words suggest.
fn keep_reachable(catalog: &Catalog, table: &Table, effects: &mut CodeEffects) {
    let group = |table: &Table| table.distribution().map(|each| each.group.id);
    let is_reachable = |oid: &Oid, is_written: bool| {
        catalog.table(*oid).is_some_and(|other| match other.placement {
            Placement::Reference => !is_written || table.distribution().is_none(),
            Placement::Undeclared => false,
            _ => group(other) == group(table),
        })
    };
    effects.reads.retain(|oid| is_reachable(oid, false));
    effects.writes.retain(|oid| is_reachable(oid, true));
    (effects.dynamic, effects.ddl) = (false, false);
    effects.home &= table.distribution().is_none();
}

fn check_reach(catalog: &Catalog, table: &Table, writing: bool, effects: &mut CodeEffects) -> Result<()> {
    match &table.placement {
        Placement::Undeclared => return Err(table.undeclared_error()),
        Placement::Distributed(own) => {
            let unreachable =
                effects.tables().filter_map(|oid| catalog.table(oid)).find(|other| match &other.placement {
                    Placement::Distributed(theirs) => theirs.group.id != own.group.id,
                    Placement::Reference => effects.writes.contains(&other.oid),
                    _ => true,
                });
            let lacking = unreachable.map(|other| format!("table \"{}\"", other.name));
            let lacking = lacking.or(effects.home.then(|| "a sequence or another object of the home shard".into()));
            if let Some(lacking) = lacking.or((effects.dynamic || effects.ddl).then(|| "dynamic SQL or DDL".into())) {
                return Err(SqlError::refusal(
                    format!("a trigger, policy or check of distributed table \"{}\" uses {lacking}", table.name),
                    "It runs on its row's shard, so it may only use colocated tables and read reference tables.",
                ));
            }
        }
        Placement::Local | Placement::Reference => {
            refuse_distributed(catalog, table, effects)?;
            let written = effects.writes.iter().filter_map(|&oid| catalog.table(oid)).map(|other| &**other);
            let children: Vec<Oid> = written.chain([table]).flat_map(|parent| parent.cascades_to.clone()).collect();
            for child in children.iter().filter_map(|&oid| catalog.table(oid)).filter(|_| writing) {
                if child.distribution().is_some() {
                    let cascaded = check_table_use(catalog, child, true)?;
                    effects.notifies |= cascaded.notifies;
                    effects.reads_clock |= cascaded.reads_clock;
                }
            }
        }
    }
    Ok(())
}

pub(super) fn refuse_distributed(catalog: &Catalog, table: &Table, effects: &CodeEffects) -> Result<()> {
    let is_distributed = |other: &&Arc<Table>| other.distribution().is_some() && other.kind != RelationKind::View;
    let used = effects.tables().filter_map(|oid| catalog.table(oid)).find(is_distributed);
    match used.or_else(|| catalog.tables().filter(|_| effects.dynamic).find(is_distributed)) {
        None => Ok(()),
        Some(_) if let Some(error) = &effects.undeclared => Err(error.clone()),
        Some(other) => Err(SqlError::refusal(
            format!(
                "a trigger, policy, rule or default of table \"{}\" may use distributed table \"{}\"",
                table.name, other.name
            ),
            "It would see one shard only. Colocate the two tables, or do that work in a statement of its own.",
        )),
    }
}

/// Refuses a multi-shard write whose foreign-key cascades would fire a statement trigger once on each shard.
pub fn check_cascades(catalog: &Catalog, table: &Table, block: &Block) -> Result<()> {
    // Each table with the columns that are updated, or with `None` for a delete.
    let mut changes = vec![(table, Some(&block.assigned))];
    changes.extend(block.deletes.then_some((table, None)));
    let mut seen = BTreeSet::new();
    while let Some((parent, updated)) = changes.pop() {
        let children = parent.cascades_to.iter().filter_map(|&oid| catalog.table(oid));
        let links = children.flat_map(|child| child.foreign_keys.iter().map(move |link| (child, link)));
        for (child, link) in links.filter(|(_, link)| link.target == parent.oid && link.cascades_on_shard()) {
            let is_changed = |columns: &Vec<String>| link.target_columns.iter().any(|name| columns.contains(name));
            let event = match (updated, link.on_delete, link.on_update) {
                (None, 'c', _) => Trigger::DELETE,
                (None, 'n' | 'd', _) => Trigger::UPDATE,
                (Some(columns), _, 'c' | 'n' | 'd') if is_changed(columns) => Trigger::UPDATE,
                _ => continue,
            };
            check_statement_triggers(child, event)?;
            if seen.insert((child.oid, &link.name, event)) {
                changes.push((child, (event == Trigger::UPDATE).then_some(&link.columns)));
            }
        }
    }
    Ok(())
}

/// Refuses a multi-shard write that would fire a statement trigger once on each shard.
pub fn check_statement_triggers(table: &Table, events: u16) -> Result<()> {
    let mut triggers = table.triggers.iter().filter(|_| table.distribution().is_some());
    match triggers.find(|trigger| !trigger.for_each_row && trigger.fires_on_shard(events)) {
        None => Ok(()),
        Some(trigger) => Err(SqlError::refusal(
            format!("statement trigger \"{}\" would fire once on each shard", trigger.name),
            "Limit the statement to one distribution key, or use a row trigger.",
        )),
    }
}

/// The effects of the `WHERE` condition and the defaults of a `COPY FROM`. Refuses those that need more than the shards
/// that store the rows have.
pub fn check_copy_expressions<'a>(
    catalog: &Catalog,
    table: Option<&Table>,
    expressions: impl Iterator<Item = &'a str>,
) -> Result<CodeEffects> {
    let mut effects = CodeEffects::default();
    expressions.for_each(|text| effects.absorb(&catalog.effects_of_text(text)));
    effects.unsupported.clone().map_or(Ok(()), Err)?;
    let is_distributed = table.is_some_and(|table| table.distribution().is_some());
    let is_partial = |other: &&Arc<Table>| match other.placement {
        Placement::Reference => is_distributed && effects.writes.contains(&other.oid),
        Placement::Local => is_distributed,
        Placement::Distributed(_) | Placement::Undeclared => true,
    };
    let partial = effects.tables().filter_map(|oid| catalog.table(oid)).find(is_partial);
    let lacking = match partial {
        Some(other) => format!("table \"{}\"", other.name),
        None if is_distributed && (effects.home || effects.notifies) => {
            "a sequence or another object of the home shard".into()
        }
        None if effects.ddl || effects.dynamic && catalog.has_placed_tables() => "dynamic SQL or DDL".into(),
        None => return Ok(effects),
    };
    Err(SqlError::refusal(
        format!("the condition of this COPY, or a default that it needs, uses {lacking} and would see one shard only"),
        "Copy into a temporary table, and then use INSERT ... SELECT.",
    ))
}
