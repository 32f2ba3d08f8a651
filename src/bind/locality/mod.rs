//! Proves that stored code needs no other shard than the one that it would run on.
//!
//! Invariant: `true` is a proof. Code that cannot be read, or whose keys cannot be traced, does not stay.

use crate::catalog::{Catalog, CodeEffects, Placement, Table, Trigger};
use crate::sql::tree::Name;

/// Whether the trigger can fire on the shard that has the row: for a local or reference table, the home shard.
pub fn trigger_stays_on_shard(catalog: &Catalog, table: &Table, trigger: &Trigger) -> bool {
    let name = Name { schema: trigger.function_schema.clone(), name: trigger.function.clone() };
    let mut effects = catalog.effects_of_call(&name);
    effects.absorb(&catalog.effects_of_text(trigger.condition.as_deref().unwrap_or_default()));
    (trigger.for_each_row || table.distribution().is_none()) && stays(catalog, table, &effects)
}

/// Whether the shard that has a row of `table` can evaluate a policy's or a check's expression for that row.
pub fn expression_stays_on_shard(catalog: &Catalog, table: &Table, text: &str) -> bool {
    stays(catalog, table, &catalog.effects_of_text(&format!("SELECT {text}")))
}

fn stays(catalog: &Catalog, table: &Table, effects: &CodeEffects) -> bool {
    let mut used = effects.tables().filter_map(|oid| catalog.table(oid));
    match table.distribution() {
        _ if effects.ddl || effects.dynamic && catalog.has_placed_tables() => false,
        None => used.all(|other| other.distribution().is_none()),
        Some(_) => {
            !effects.home
                && !effects.notifies
                && effects.writes.is_empty()
                && used.all(|other| other.placement == Placement::Reference)
        }
    }
}
