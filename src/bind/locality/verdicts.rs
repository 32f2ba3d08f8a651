//! The questions that can be asked about code, each answered by one proof.

use super::functions::{check_call, check_trigger};
use super::proof::{Claim, Proven, Prover, Site, Unproven, ensure};
use super::tables::{check_constraints, check_default, check_read, check_row_expression, check_written};
use crate::catalog::{Catalog, CodeEffects, Placement, Table, Trigger};

/// Whether the trigger can fire on the shard that has the row: for a local or reference table, the home shard.
///
/// This assumes that no statement gives the row a key of another shard while the trigger reads distributed tables.
pub fn trigger_stays_on_shard(catalog: &Catalog, table: &Table, trigger: &Trigger) -> bool {
    let mut proof = Prover::new(catalog, site_of(table));
    check_trigger(&mut proof, table, trigger).and_then(|()| finish(&mut proof)).is_ok()
}

/// Whether the shard that has a row of `table` can evaluate a policy's or a check's expression for that row.
pub fn expression_stays_on_shard(catalog: &Catalog, table: &Table, text: &str) -> bool {
    let mut proof = Prover::new(catalog, site_of(table));
    check_row_expression(&mut proof, table, text).and_then(|()| finish(&mut proof)).is_ok()
}

/// Whether all the code that a shard runs for a use of the table stays there. That leaves out lifted triggers.
pub fn table_code_stays(catalog: &Catalog, table: &Table, is_written: bool) -> bool {
    let mut proof = Prover::new(catalog, site_of(table));
    proof.skips_lifted = true;
    proof.use_rows(table, if is_written { u16::MAX } else { 0 });
    finish(&mut proof).is_ok()
}

/// Whether the policies, checks and triggers of the tables that code may use stay on the shard that runs the code. A
/// routing key says nothing about those.
pub fn attached_code_stays(catalog: &Catalog, code: &CodeEffects) -> bool {
    let mut proof = Prover::new(catalog, Site::Keys);
    // The proxy could not run such code anyway, and a shard refuses a write that would fire a lifted trigger.
    proof.skips_lifted = code.undeclared.is_some();
    let has_code =
        |table: &Table| table.row_security || !table.check_functions.is_empty() || !table.triggers.is_empty();
    for table in catalog.tables().filter(|table| table.placement != Placement::Local && has_code(table)) {
        let is_written = table.distribution().is_some() && (code.dynamic || code.writes.contains(&table.oid));
        if is_written || code.dynamic || code.reads.contains(&table.oid) {
            proof.use_rows(table, if is_written { u16::MAX } else { 0 });
        }
    }
    finish(&mut proof).is_ok()
}

fn site_of(table: &Table) -> Site {
    if table.distribution().is_some() { Site::Rows } else { Site::Home }
}

pub(super) fn finish(proof: &mut Prover) -> Proven {
    let catalog = proof.catalog;
    let table = |oid| catalog.table(oid).ok_or(Unproven);
    while let Some(claim) = proof.next_claim() {
        proof.step()?;
        match claim {
            Claim::Call(function, values) => check_call(proof, function, &values)?,
            Claim::Read(oid) => check_read(proof, table(oid)?)?,
            Claim::Checks(oid) => check_constraints(proof, table(oid)?)?,
            Claim::Write(oid, events) => check_written(proof, table(oid)?, events)?,
            Claim::Trigger(oid, index) if proof.skips_lifted && table(oid)?.triggers[index].is_lifted => {}
            Claim::Trigger(oid, index) => check_trigger(proof, table(oid)?, &table(oid)?.triggers[index])?,
            Claim::Default(oid, index) => check_default(proof, &table(oid)?.columns[index])?,
        }
    }
    ensure(!(proof.trusts_search_path && proof.sets_search_path))?;
    ensure(!(proof.catches_errors && proof.fails_late || proof.commits && proof.owes_work))
}
