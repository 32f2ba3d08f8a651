//! Checks the expressions that `ALTER TABLE` evaluates for existing rows. Each shard evaluates them alone, so they must
//! not depend on other shards' rows, a sequence or the shard's clock.

use crate::catalog::{Catalog, CodeEffects, Placement, Table};
use crate::error::{Result, SqlError};
use crate::sql::alter::{Action, AlterTable};
use crate::sql::{Tokens, names_a_moment, scan};

/// Returns true if a new column's default or a `USING` reads the clock, and so needs the shared clock.
pub fn check_alter_expressions(catalog: &Catalog, table: &Table, tokens: Tokens, alter: &AlterTable) -> Result<bool> {
    check_regenerated(catalog, table, alter)?;
    let (converts, fills, checks) = (alter.has_using, alter.has_default, alter.has_check);
    if !(converts || fills || checks) {
        return Ok(false);
    }
    let (found, mut effects) = (scan(tokens), CodeEffects::default());
    let implicit = catalog.implicit_calls(tokens);
    let calls = found.calls.iter().chain(implicit.iter().map(|(_, name)| name));
    calls.for_each(|name| effects.absorb(&catalog.effects_of_call(name)));
    // A reference table's copies are made equal afterwards.
    let (is_placed, is_distributed) = (table.placement != Placement::Local, table.distribution().is_some());
    let is_partial =
        |other: &Table| other.placement != Placement::Reference && (is_placed || other.placement != Placement::Local);
    // The shared clock will do, unless the statement also adds a CHECK, which would keep the rewritten call.
    let reads_clock = (converts || fills) && (checks && !found.clock.is_empty() || names_a_moment(tokens));
    let needs = if effects.tables().filter_map(|oid| catalog.table(oid)).any(|other| is_partial(other))
        || effects.dynamic && catalog.has_placed_tables()
    {
        "tables that it does not have whole"
    } else if is_distributed && converts && effects.home {
        "its own copy of a sequence"
    } else if is_distributed && reads_clock {
        "its own clock"
    } else {
        return Ok((fills || converts) && !checks && !found.clock.is_empty());
    };
    Err(SqlError::refusal(
        format!("each shard would alter table \"{}\" using {needs}", table.name),
        "Add or convert the column plainly, and then fill it with UPDATE.",
    ))
}

/// Refuses `SET EXPRESSION` on a column of a foreign key between distributed tables. Each shard would check the key at
/// once, before the rows could move to the shards of their new values.
fn check_regenerated(catalog: &Catalog, table: &Table, alter: &AlterTable) -> Result<()> {
    let is_regenerated = |columns: &[String]| columns.iter().any(|name| alter.has(&Action::Regenerate(name.clone())));
    let is_distributed = |oid| catalog.table(oid).is_some_and(|table| table.distribution().is_some());
    for child in catalog.tables().filter(|child| child.distribution().is_some()) {
        for link in child.foreign_keys.iter().filter(|link| is_distributed(link.target)) {
            if child.oid == table.oid && is_regenerated(&link.columns)
                || link.target == table.oid && is_regenerated(&link.target_columns)
            {
                let reason = format!(
                    "cannot give new values to a column of foreign key \"{}\" between distributed tables",
                    link.name
                );
                return Err(SqlError::refusal(
                    reason,
                    "Drop the foreign key, set the expression, and add the key again.",
                ));
            }
        }
    }
    Ok(())
}
