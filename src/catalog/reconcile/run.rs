//! The steps of a reconciliation, in order.

use std::sync::Arc;

use super::by_column::{RuledTables, apply_to_column_rules, carry_column_rules, follow_column_rules};
use super::carry::carry_tables;
use super::draft::MapDraft;
use super::inheritance::place_heirs;
use super::linked::place_linked;
use super::{Changes, ReconcileNeed};
use crate::catalog::{Catalog, Placement, RelationKind, Snapshot, Table, rules};
use crate::config::TableRule;

/// Returns the catalog for `snapshot`'s schema, and notices for the client. Placements follow their tables and columns
/// through renames.
pub fn reconcile(
    old: &Catalog,
    snapshot: &Arc<Snapshot>,
    changes: &Changes,
    rules: &[TableRule],
) -> Result<(Catalog, Vec<String>), ReconcileNeed> {
    let mut ruled = RuledTables::default();
    loop {
        match attempt(old, snapshot, changes, rules, &mut ruled) {
            Err(ReconcileNeed::Fail(error)) if ruled.take_back(&error) => {}
            outcome => return outcome,
        }
    }
}

fn attempt(
    old: &Catalog,
    snapshot: &Arc<Snapshot>,
    changes: &Changes,
    rules: &[TableRule],
    ruled: &mut RuledTables,
) -> Result<(Catalog, Vec<String>), ReconcileNeed> {
    let (schema, map) = (&snapshot.schema, old.map.clone());
    let relations = schema.relations.iter().map(|relation| (relation.oid, &**relation)).collect();
    let (placed, chosen, kept_local, by_primary_key, indexes, notices) = Default::default();
    let mut draft =
        MapDraft { old, schema, changes, map, relations, placed, chosen, kept_local, by_primary_key, indexes, notices };
    carry_tables(&mut draft)?;
    draft.carry_indexes();
    carry_column_rules(&mut draft);
    rules.iter().try_for_each(|rule| draft.apply_rule(rule))?;
    for request in &changes.requests {
        apply_to_column_rules(&mut draft, request)?;
        draft.apply_request(request)?;
    }
    // Apply the rules again, since a request must not undo a rule.
    rules.iter().try_for_each(|rule| draft.apply_rule(rule))?;
    follow_column_rules(&mut draft, snapshot, ruled);
    while place_heirs(&mut draft) {}
    place_linked(&mut draft)?;
    while place_heirs(&mut draft) {
        place_linked(&mut draft)?;
    }
    changes.requests.iter().try_for_each(|request| draft.check_request(request))?;
    draft.check_collations()?;
    draft.place_indexes()?;
    draft.write_map();
    let mut catalog = Catalog::new(old.version, draft.map.clone(), snapshot.clone())?;
    if draft.renew_indexes(&catalog) {
        catalog = Catalog::new(old.version, draft.map, snapshot.clone())?;
    }
    rules::check(&catalog)?;
    let unlogged = unlogged_tables(&catalog);
    if unlogged.is_empty() || changes.is_preview {
        Ok((catalog, draft.notices))
    } else {
        Err(ReconcileNeed::Logged(unlogged))
    }
}

/// The unlogged distributed and reference tables, each after the tables that it refers to.
fn unlogged_tables(catalog: &Catalog) -> Vec<Arc<Table>> {
    let is_placed = |table: &&Arc<Table>| table.placement == Placement::Reference || table.distribution().is_some();
    let unlogged = catalog.tables().filter(|table| table.unlogged && table.kind == RelationKind::Table);
    let (mut rest, mut ordered) = (Vec::from_iter(unlogged.filter(is_placed).cloned()), Vec::new());
    while !rest.is_empty() {
        let is_ready = |table: &Arc<Table>| {
            table
                .foreign_keys
                .iter()
                .all(|link| link.target == table.oid || rest.iter().all(|other| other.oid != link.target))
        };
        ordered.push(rest.remove(rest.iter().position(is_ready).unwrap_or(0)));
    }
    ordered
}
