//! Checks the expressions that `ALTER TABLE` evaluates for existing rows. Each shard evaluates them alone, so they must
//! not depend on other shards' rows, or on anything else that pgweave cannot give it.

use std::collections::BTreeSet;

use crate::catalog::{Catalog, CodeEffects, Placement, SequenceUse, Table};
use crate::error::{Result, SqlError};
use crate::sql::alter::{Action, AlterTable};
use crate::sql::tree::Span;
use crate::sql::{Tokens, names_a_moment, scan};

/// What the shards must be given to evaluate the expressions.
#[derive(Default)]
pub struct AlterNeeds {
    /// A new column's default or a `USING` reads the clock.
    pub has_clock: bool,
    /// The sequences that a `USING` draws from.
    pub sequences: BTreeSet<String>,
}

/// With `is_empty`, the table has no row, so Postgres evaluates nothing but a new column's default.
pub fn check_alter_expressions(
    catalog: &Catalog,
    table: &Table,
    tokens: Tokens,
    alter: &AlterTable,
    is_empty: bool,
) -> Result<AlterNeeds> {
    if !is_empty {
        check_regenerated(catalog, table, alter)?;
    }
    let (converts, fills, checks) = (alter.has_using, alter.has_default, !alter.checks.is_empty());
    if !(fills || (converts || checks) && !is_empty) {
        return Ok(AlterNeeds::default());
    }
    let (found, mut effects) = (scan(tokens), CodeEffects::default());
    let implicit = catalog.implicit_calls(tokens);
    let calls = found.calls.iter().chain(implicit.iter().map(|(_, name)| name));
    calls.for_each(|name| effects.absorb(&catalog.effects_of_call(name)));
    // A reference table's copies are made equal afterwards.
    let (is_placed, is_distributed) = (table.placement != Placement::Local, table.distribution().is_some());
    let is_partial =
        |other: &Table| other.placement != Placement::Reference && (is_placed || other.placement != Placement::Local);
    // The shared clock will do, unless a new CHECK reads the clock too, and would keep the rewritten call.
    let checks_clock = alter.checks.iter().any(|&check| !scan(tokens.slice(check)).clock.is_empty());
    let reads_clock = (converts || fills) && (checks_clock || names_a_moment(tokens));
    let mut using = CodeEffects::default();
    for (_, span) in alter.actions.iter().filter(|(action, _)| is_distributed && matches!(action, Action::Retype(_))) {
        using.absorb(
            &catalog.effects_of_text(&format!("SELECT {}", tokens.source(Span::new(span.start + 1, span.end)))),
        );
    }
    let SequenceUse { names: sequences, any, recalls, .. } = using.sequences;
    let only_draws = !(sequences.is_empty() || any || recalls || using.session || using.notifies);
    let needs = if effects.tables().filter_map(|oid| catalog.table(oid)).any(|other| is_partial(other))
        || effects.dynamic && catalog.has_placed_tables()
    {
        "tables that it does not have whole"
    } else if is_empty {
        return Ok(AlterNeeds::default());
    } else if using.home && (!only_draws || alter.has(&Action::AddColumn)) {
        "its own copy of a sequence or a system catalog"
    } else if is_distributed && reads_clock {
        "its own clock"
    } else {
        return Ok(AlterNeeds {
            has_clock: (fills || converts) && !checks_clock && !found.clock.is_empty(),
            sequences,
        });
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
