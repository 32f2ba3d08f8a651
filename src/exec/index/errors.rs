//! A side table's errors, as its twin would have raised them.

use crate::error::{SqlError, SqlState};
use crate::exec::Executor;

/// Stands in the field for Postgres's own source file.
const GLOBAL: &str = "pgweave_global_index";

impl Executor {
    pub fn as_twin_error(&self, error: SqlError) -> SqlError {
        let catalog = &self.scope.catalog;
        let is_ours = error.is(&SqlState::UNIQUE_VIOLATION) && error.field(b's') == Some("pgweave");
        let index = catalog.indexes().find(|index| is_ours && error.field(b't') == Some(&index.side.name));
        let Some((index, table)) = index.and_then(|index| Some((index, catalog.table(index.table)?))) else {
            return error;
        };
        let name = &index.twin.name;
        let twin = SqlError::new(
            SqlState::UNIQUE_VIOLATION,
            format!("duplicate key value violates unique constraint \"{name}\""),
        );
        let twin = twin
            .with(b's', &table.schema)
            .with(b't', &table.name)
            .with(b'n', name)
            .with(b'F', GLOBAL)
            .with(b'R', "_bt_check_unique");
        // As in Postgres, the values are shown only to a role that may read them.
        let is_owner = table.owner == self.scope.names().role && !table.forces_security;
        let is_shown = is_owner || self.scope.readable.contains(&index.id);
        match error.field(b'D').and_then(|detail| detail.split_once(")=(")).filter(|_| is_shown) {
            Some((_, values)) => {
                let keys = Vec::from_iter(index.twin.keys.iter().map(|key| key.shown.as_str())).join(", ");
                twin.detail(format!("Key ({keys})=({values}"))
            }
            None => twin,
        }
    }
}

/// A global index is checked after the statement, too late for code that means to handle a duplicate.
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
