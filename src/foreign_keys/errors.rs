//! Postgres's errors for a violated foreign key.

use super::operands::{KeyEnd, KeyOperands};
use crate::catalog::DeclaredKey;
use crate::error::{SqlError, SqlState};
use crate::statement::{StatementCtx, ask_any};
use crate::wire::{Arguments, Formats, Row};

const MAY_SEE: &str = "SELECT WHERE pg_catalog.has_table_privilege($1::pg_catalog.oid, 'SELECT') \
                       AND NOT pg_catalog.row_security_active($1::pg_catalog.oid)";

/// `written` is the table whose change has broken the key.
pub fn violation(key: DeclaredKey, written: KeyEnd) -> SqlError {
    let DeclaredKey { child, link, parent } = key;
    let constraint = format!("violates foreign key constraint \"{}\"", link.name);
    let message = match written {
        KeyEnd::Child => format!("insert or update on table \"{}\" {constraint}", child.name),
        KeyEnd::Parent => {
            format!("update or delete on table \"{}\" {constraint} on table \"{}\"", parent.name, child.name)
        }
    };
    SqlError::new(SqlState::FOREIGN_KEY_VIOLATION, message)
        .with(b's', &child.schema)
        .with(b't', &child.name)
        .with(b'n', &link.name)
}

/// `row` has the key of a child row without a parent. Its values are shown only to a role that may read them.
pub async fn violation_by(ctx: &mut StatementCtx<'_>, operands: &KeyOperands<'_>, row: &Row) -> SqlError {
    let (key, (table, columns)) = (operands.key, operands.source.of(operands.key));
    let Some(values) = Option::<Vec<_>>::from_iter((0..columns.len()).map(|at| row.text(at))) else {
        return violation(key, KeyEnd::Child)
            .detail("MATCH FULL does not allow mixing of null and nonnull key values.");
    };
    let oid = ctx.names.catalog.shard_oid(ctx.txn.any_shard(), table.oid).to_string();
    let shown = match ask_any(ctx, MAY_SEE, &[], &Arguments::text(&[&oid]), &Formats::Text).await {
        Ok(rows) if !rows.is_empty() => format!(" ({})=({})", columns.join(", "), values.join(", ")),
        _ => String::new(),
    };
    violation(key, operands.source).detail(match operands.source {
        KeyEnd::Child => format!("Key{shown} is not present in table \"{}\".", key.parent.name),
        KeyEnd::Parent => format!("Key{shown} is still referenced from table \"{}\".", key.child.name),
    })
}

/// From Postgres 18, `RESTRICT` has an error of its own.
pub fn as_restricted(ctx: &StatementCtx<'_>, error: SqlError) -> SqlError {
    if !error.is(&SqlState::FOREIGN_KEY_VIOLATION) || ctx.txn.defaults.major_version() < 18 {
        return error;
    }
    let message = error.message().replacen("\" violates foreign key", "\" violates RESTRICT setting of foreign key", 1);
    error.with(b'C', SqlState::RESTRICT_VIOLATION.code()).with(b'M', message)
}
