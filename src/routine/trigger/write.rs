//! What comes before and after a write that may fire lifted triggers.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::after::fire_after_triggers;
use super::call::{TransitionRows, fire_for_statement, in_name_order};
use super::events::{RowChange, TakenEvents, set_in_write};
use super::intercepted::RowWriter;
use crate::bind::WriteTarget;
use crate::catalog::Table;
use crate::error::{Result, Retry, SqlError};
use crate::routine::code_run::CodeRun;
use crate::routine::interpret::with_stack;
use crate::routine::rule::{begin_past_rules, end_past_rules};
use crate::statement::{Request, Statement, StatementCtx};
use crate::txn::read_back_settings;
use crate::wire::Oid;

/// Fires the `BEFORE STATEMENT` triggers, and lets the shards queue events.
pub async fn begin_write(ctx: &mut StatementCtx<'_>, targets: &[WriteTarget]) -> Result<()> {
    ctx.txn.open_implicit();
    ctx.txn.top_level.has_deferred_work |= ctx.names.catalog.has_deferred_triggers;
    let mut nested = ctx.nested()?;
    let run = CodeRun::start(&mut nested, false);
    let outcome = with_stack(fire_before_statement(&mut nested, targets)).await;
    run.end(&mut nested, outcome)?;
    drop(nested);
    set_in_write(ctx, true);
    begin_past_rules(ctx, targets).await
}

/// Writes the intercepted rows, and fires the `AFTER` triggers.
pub async fn end_write(
    ctx: &mut StatementCtx<'_>,
    targets: &[WriteTarget],
    query: Option<(&Arc<Statement>, Request<'_>)>,
    room: u64,
) -> Result<Option<u64>> {
    // The write may have waited for DDL, and its locks now keep the triggers as they are.
    ctx.refresh().await?;
    let is_current = |old: &Table| {
        ctx.names.catalog.table(old.oid).is_some_and(|new| (&new.triggers, &new.rules) == (&old.triggers, &old.rules))
    };
    if !targets.iter().all(|target| is_current(&target.table)) {
        return Err(Retry::PlacementChanged.into());
    }
    if ctx.txn.has_unread_settings() {
        Box::pin(read_back_settings(ctx.txn, false)).await?;
    }
    let mut events = TakenEvents::default();
    let intercepted = events.take(ctx).await?;
    let had_events = events.runs > 0;
    set_in_write(ctx, false);
    let mut nested = ctx.nested()?;
    let run = CodeRun::start(&mut nested, false);
    let outcome = with_stack(async {
        let rows = RowWriter::new(targets, query, room, &mut events).write_all(&mut nested, intercepted).await?;
        end_past_rules(&mut nested, targets).await?;
        fire_after_triggers(&mut nested, targets, events).await.map(|()| had_events.then_some(rows))
    });
    let outcome = outcome.await;
    run.end(&mut nested, outcome)
}

pub(super) async fn fire_before_statement(ctx: &mut StatementCtx<'_>, targets: &[WriteTarget]) -> Result<()> {
    let mut fired = Vec::new();
    for target in if ctx.txn.is_replica() { &[] } else { targets } {
        for &operation in &target.operations {
            for (index, trigger) in in_name_order(&target.table) {
                let key = (target.table.oid, index, operation);
                if trigger.before && !trigger.for_each_row && target.fires(trigger, operation) && !fired.contains(&key)
                {
                    fired.push(key);
                    let change = RowChange::of_statement(&target.table, operation);
                    let outer = ctx.txn.top_level.trigger_writes.replace(BTreeSet::new());
                    let outcome = fire_for_statement(ctx, trigger, &change, &TransitionRows::default()).await;
                    let written = std::mem::replace(&mut ctx.txn.top_level.trigger_writes, outer).unwrap_or_default();
                    ctx.txn.top_level.trigger_writes.iter_mut().for_each(|outer| outer.extend(&written));
                    outcome?;
                    let catalog = &ctx.names.catalog;
                    let root = |oid: &Oid| catalog.table(*oid).map(|table| catalog.root(table).oid);
                    if written.iter().any(|own| target.statement_reads.iter().any(|read| root(read) == root(own))) {
                        return Err(SqlError::refusal(
                            format!(
                                "the statement would see what its trigger \"{}\" has written, and in Postgres it does not",
                                trigger.name
                            ),
                            "Make it an AFTER trigger, or write those rows with a statement of their own.",
                        ));
                    }
                }
            }
        }
    }
    Ok(())
}
