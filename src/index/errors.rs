//! Rewrites an index table's errors to look as if the user's own index had raised them.

use crate::error::{SqlError, SqlState};
use crate::statement::NameContext;

/// Marks a global index's error. It goes in the field where Postgres names its source file.
const GLOBAL: &str = "pgweave_global_index";

/// Whether the error is a violation of a unique index or an exclusion constraint.
pub fn is_conflict(error: &SqlError) -> bool {
    error.is(&SqlState::UNIQUE_VIOLATION) || error.is(&SqlState::EXCLUSION_VIOLATION)
}

pub fn as_user_index_error(names: &NameContext, error: SqlError) -> SqlError {
    let catalog = &names.catalog;
    let is_ours = is_conflict(&error) && error.field(b's') == Some("pgweave");
    let index = catalog.indexes().find(|index| is_ours && error.field(b't') == Some(&index.index_table.name));
    let Some((index, table)) = index.and_then(|index| Some((index, catalog.table(index.table)?))) else {
        return error;
    };
    let name = &index.local_index.name;
    let (code, message, routine) = match index.local_index.exclusion {
        Some(_) => (
            SqlState::EXCLUSION_VIOLATION,
            "conflicting key value violates exclusion constraint",
            "check_exclusion_or_unique_constraint",
        ),
        None => (SqlState::UNIQUE_VIOLATION, "duplicate key value violates unique constraint", "_bt_check_unique"),
    };
    let local_index = SqlError::new(code, format!("{message} \"{name}\""))
        .with(b's', &table.schema)
        .with(b't', &table.name)
        .with(b'n', name)
        .with(b'F', GLOBAL)
        .with(b'R', routine);
    // As in Postgres, the values are shown only to a role that may read them.
    let is_owner = table.owner == names.role && !table.forces_security;
    let is_shown = is_owner || names.readable.contains(&index.id);
    match error.field(b'D').and_then(|detail| detail.split_once(")=(")).filter(|_| is_shown) {
        Some((start, values)) => {
            let keys = Vec::from_iter(index.local_index.keys.iter().map(|key| key.shown.as_str())).join(", ");
            let existing = |keys: &str| format!(") conflicts with existing key ({keys})=(");
            let values = values.replacen(&existing(start.trim_start_matches("Key (")), &existing(&keys), 1);
            local_index.detail(format!("Key ({keys})=({values}"))
        }
        None => local_index,
    }
}

/// A global index is checked after the statement, which is too late for a function or trigger that means to handle a
/// duplicate.
pub fn refuse_late_duplicate(error: SqlError) -> SqlError {
    if error.field(b'F') != Some(GLOBAL) {
        return error;
    }
    let reason = format!(
        "a function or trigger cannot handle a duplicate that \"{}\" has on another shard",
        error.field(b'n').unwrap_or_default()
    );
    SqlError::refusal(reason, "Send the INSERT ... ON CONFLICT as a statement of its own.").detail(error.message())
}
