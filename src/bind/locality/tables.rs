//! Checks the code that a table brings into a statement: policies, checks, defaults, triggers and cascades.

use super::proof::{Claim, Proven, Prover, Site, ensure};
use super::scope::VariableScope;
use super::statement::{check_condition, check_statement};
use crate::catalog::{CodeEffects, ColocatedBy, KeyLifting, Placement, RelationKind, Table, TableColumn, Trigger};
use crate::sql::plpgsql::NameConflict;
use crate::sql::tree::Name;
use crate::sql::{Tokens, lex, scan};

/// Checks an expression about one row of the table, in which every name is qualified.
pub(super) fn check_row_expression(proof: &mut Prover, table: &Table, text: &str) -> Proven {
    proof.search_path = Some(Vec::new());
    check_condition(proof, &VariableScope::new(NameConflict::UseColumn, None), text, Some(table))
}

pub(super) fn check_read(proof: &mut Prover, table: &Table) -> Proven {
    if let Some(text) = table.definition.as_ref().filter(|_| table.kind == RelationKind::View) {
        proof.search_path = Some(Vec::new());
        check_statement(proof, &VariableScope::new(NameConflict::UseColumn, None), text, None)?;
    }
    let policies = table.policies.iter().filter(|_| table.row_security);
    let mut texts = policies.flat_map(|policy| policy.using.iter().chain(&policy.with_check));
    texts.try_for_each(|text| check_row_expression(proof, table, text))
}

pub(super) fn check_default(proof: &mut Prover, column: &TableColumn) -> Proven {
    ensure(column.identity.is_none() || proof.site == Site::Home)?;
    let (text, mut list) = (column.default.as_deref().unwrap_or_default(), Vec::new());
    lex(text, &mut list);
    proof.by_names(Tokens { text, list: &list })
}

pub(super) fn check_written(proof: &mut Prover, table: &Table, events: u16) -> Proven {
    let catalog = proof.catalog;
    let site = if table.distribution().is_some() { Site::Rows } else { proof.site };
    proof.allow(&CodeEffects { dynamic: table.has_rules, ..CodeEffects::default() })?;
    // An update can move a row to another partition.
    let moves_partition = events & Trigger::UPDATE != 0 && !table.partitions.is_empty();
    let events = events | if moves_partition { Trigger::INSERT | Trigger::DELETE } else { 0 };
    for index in (0..table.triggers.len()).filter(|&index| table.triggers[index].fires_on(events)) {
        proof.claim_at(site, Claim::Trigger(table.oid, index));
    }
    table.partitions.iter().for_each(|&oid| proof.claim(Claim::Write(oid, events)));
    for heir in catalog.tables().filter(|other| table.inherits && other.inherits) {
        proof.claim(Claim::Write(heir.oid, events));
    }
    if let Some(text) = table.definition.as_deref().filter(|_| table.kind == RelationKind::View) {
        check_written_view(proof, text)?;
    }
    let stores = events & (Trigger::INSERT | Trigger::UPDATE) != 0;
    if stores {
        proof.claim(Claim::Checks(table.oid));
    }
    note_late_work(proof, table, stores);
    check_cascades(proof, table, events)
}

fn check_written_view(proof: &mut Prover, text: &str) -> Proven {
    let (catalog, mut list) = (proof.catalog, Vec::new());
    lex(text, &mut list);
    for table in scan(Tokens { text, list: &list }).reads.iter().filter_map(|it| catalog.resolve(it, &[])) {
        proof.use_whole(table, u16::MAX)?;
        (0..table.columns.len()).for_each(|index| proof.claim(Claim::Default(table.oid, index)));
    }
    Ok(())
}

pub(super) fn check_constraints(proof: &mut Prover, table: &Table) -> Proven {
    table.checks.iter().try_for_each(|check| check_row_expression(proof, table, &check.expression))?;
    // The checks of domains are known only by the functions that they call.
    let domains = &proof.catalog.snapshot.schema.implicit.calls;
    for call in domains.iter().filter(|call| table.check_functions.contains(&call.function)) {
        proof.call(&Name { schema: Some(call.schema.clone()), name: call.function.clone() }, None)?;
    }
    Ok(())
}

fn note_late_work(proof: &mut Prover, table: &Table, stores: bool) {
    let (catalog, indexes) = (proof.catalog, proof.catalog.indexes_of(table));
    let mut links = table.foreign_keys.iter().map(|link| catalog.colocated_by(table, link));
    let may_refer_elsewhere =
        links.any(|reason| reason == Some(ColocatedBy::Parent)) || catalog.checked_keys(table).next().is_some();
    let is_referred_to = catalog.acting_keys(table).next().is_some();
    proof.owes_work |= !indexes.is_empty() || may_refer_elsewhere || is_referred_to;
    proof.fails_late |=
        is_referred_to || stores && (may_refer_elsewhere || indexes.iter().any(|index| index.is_constraint()));
}

fn check_cascades(proof: &mut Prover, table: &Table, events: u16) -> Proven {
    let catalog = proof.catalog;
    // The code could read rows that the proxy has yet to change.
    for key in catalog.acting_keys(table).filter(|key| key.link.lifting == Some(KeyLifting::Whole)) {
        let acts = |event, action| events & event != 0 && matches!(action, 'c' | 'n' | 'd');
        ensure(!acts(Trigger::DELETE, key.link.on_delete))?;
        ensure(!acts(Trigger::UPDATE, key.link.on_update) || key.child.placement != Placement::Reference)?;
    }
    for child in table.cascades_to.iter().filter_map(|&oid| catalog.table(oid)) {
        for link in child.foreign_keys.iter().filter(|link| link.target == table.oid && link.cascades_on_shard()) {
            let actions = [(Trigger::DELETE, link.on_delete), (Trigger::UPDATE, link.on_update)];
            for (event, action) in actions.into_iter().filter(|(event, _)| events & event != 0) {
                let follows = matches!(catalog.colocated_by(child, link), Some(ColocatedBy::Parent | ColocatedBy::Key));
                // A row that loses the parent by which it is placed must change shard.
                ensure(!follows || !matches!(action, 'n' | 'd'))?;
                // Each shard cascades from its own copy of a reference table.
                let is_copied = table.placement == Placement::Reference && child.distribution().is_some();
                let site = if is_copied { Site::Rows } else { proof.site };
                match action {
                    'c' => proof.claim_at(site, Claim::Write(child.oid, event)),
                    'n' | 'd' => proof.claim_at(site, Claim::Write(child.oid, Trigger::UPDATE)),
                    _ => {}
                }
                for index in link.columns.iter().filter(|_| action == 'd').filter_map(|it| child.column_index(it)) {
                    proof.claim_at(site, Claim::Default(child.oid, index));
                }
            }
        }
    }
    Ok(())
}
