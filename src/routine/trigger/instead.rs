//! Runs a write of a view whose `INSTEAD OF` triggers are lifted.

use std::sync::Arc;

use super::after::fire_after_triggers;
use super::call::fire_chain;
use super::events::{RowChange, TakenEvents};
use super::write::fire_before_statement;
use crate::bind::WriteTarget;
use crate::error::Result;
use crate::routine::replaced::ReplacedWrite;
use crate::sql::tree::Query;
use crate::statement::{Request, Statement, StatementCtx};
use crate::wire::Tag;

pub async fn run_view_write(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    (query, mut target): (&Query, WriteTarget),
    request: Request<'_>,
) -> Result<Tag> {
    target.statement_reads.clear();
    let write = ReplacedWrite::check(ctx, statement, (query, &target), request).await?;
    let (targets, mut written) = (std::slice::from_ref(&target), Vec::new());
    // The statement's snapshot is older than what its triggers write.
    let rows = write.rows(ctx, |_| true).await?;
    fire_before_statement(ctx, targets).await?;
    for (old, new) in rows {
        let change = RowChange { old, new, ..RowChange::of_statement(&target.table, target.operations[0]) };
        written.extend(fire_chain(ctx, &change, &target.assigned).await?);
    }
    fire_after_triggers(ctx, targets, TakenEvents::default()).await?;
    write.answer(ctx, &written, written.len() as u64).await
}
