//! Has Postgres check a write through a view, before the write of its base table runs in its place.

use std::sync::atomic::Ordering::Relaxed;

use crate::bind::ViewWrite;
use crate::error::{Result, SqlState};
use crate::statement::{StatementCtx, StatementSource, ask_any, describe_statement, resolve_statement};
use crate::wire::{Arguments, Formats};

/// `sql` is the write of the base table. `EXPLAIN` checks a statement's privileges, and does not run it.
pub async fn check_view_write(
    ctx: &mut StatementCtx<'_>,
    write: &ViewWrite,
    (source, sql): (StatementSource<'_>, &str),
    arguments: &Arguments,
) -> Result<()> {
    if write.is_permitted.load(Relaxed) {
        return Ok(());
    }
    let statement = resolve_statement(ctx, source).await?;
    let types = describe_statement(ctx, &statement).await?.parameters.clone();
    ask_any(ctx, &format!("EXPLAIN {}", statement.sql.text), &types, arguments, &Formats::Text).await?;
    match ask_any(ctx, &format!("EXPLAIN {sql}"), &types, arguments, &Formats::Text).await {
        Err(error) if error.is(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            let hint = "Grant the role SELECT on the view's tables, and the privilege for this write.";
            Err(write.refusal("the role relies on the view owner's privileges").detail(error.message()).hint(hint))
        }
        Err(error) if error.is_in("42") || error.is_in("0A") => {
            Err(write.refusal("Postgres does not accept it as a write of the table").detail(error.message()))
        }
        other => other.map(|_| write.is_permitted.store(true, Relaxed)),
    }
}
