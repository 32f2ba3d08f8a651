//! `ALTER TABLE`, which can need more than running its text on every shard.

use std::sync::Arc;

use super::everywhere::{ddl_everywhere, named_tables, spares_triggers};
use super::expressions::{AlterNeeds, check_alter_expressions};
use super::finish::finish_ddl;
use super::numbering::{alter_in_turn, number_new_columns, split_off_defaults};
use super::staging::{MOST_GATHERED, heap_sizes};
use super::triggers::drop_own_triggers;
use super::validate_keys::{validate_by_name, validate_keys};
use crate::catalog::{Catalog, Changes, DeclaredKey, KeySpan, Placement, RelationKind, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::Outcome;
use crate::integrity::violated_key;
use crate::plan::with_shared_clock;
use crate::sql::alter::{Action, AlterTable};
use crate::sql::tree::Span;
use crate::statement::{Request, Statement, StatementCtx, lock_everywhere, run_own_ddl, statement_for};
use crate::txn::{begin_ddl, share_clock};
use crate::wire::Tag;

pub async fn alter_table(
    ctx: &mut StatementCtx<'_>,
    base: &Catalog,
    statement: &Arc<Statement>,
    table: &Arc<Table>,
    alter: &AlterTable,
    request: Request<'_>,
) -> Result<Outcome> {
    let Some((first, second)) = split_off_defaults(table, statement.tokens(), alter) else {
        return Box::pin(run_actions(ctx, base, statement, table, alter, request)).await;
    };
    let first = statement_for(ctx, &first, &[]).await?;
    let alter = AlterTable::read(first.tokens()).ok_or_else(|| SqlError::internal("not an ALTER TABLE"))?;
    let outcome = Box::pin(run_actions(ctx, base, &first, table, &alter, request)).await?;
    let base = begin_ddl(ctx.txn).await?;
    run_own_ddl(ctx.txn, &base.shards(), &second).await?;
    finish_ddl(ctx, &base, Changes::default()).await.map(|()| outcome)
}

async fn run_actions(
    ctx: &mut StatementCtx<'_>,
    base: &Catalog,
    statement: &Arc<Statement>,
    table: &Arc<Table>,
    alter: &AlterTable,
    request: Request<'_>,
) -> Result<Outcome> {
    let (tokens, named) = (statement.tokens(), named_tables(ctx, statement.tokens()));
    if let [(Action::ValidateConstraint(name), _)] = &alter.actions[..]
        && let Some(key) = base.keys_of(table).find(|key| key.link.name == *name && key.link.lifting.is_some())
    {
        request.describe_to(ctx.out, None);
        return validate_by_name(ctx, base, key).await.map(|()| Outcome::Done(Tag::Word("ALTER TABLE")));
    }
    let family = base.descendants(table);
    let AlterNeeds { has_clock, sequences } = match check_alter_expressions(base, table, tokens, alter, false) {
        Err(_) if is_empty(ctx, base, &family).await? => check_alter_expressions(base, table, tokens, alter, true),
        checked => checked,
    }?;
    let mut changes = Changes { spares_triggers: spares_triggers(statement), ..Changes::default() };
    (changes.replaces_keys, changes.disabled) = (true, alter.disables_triggers().then_some(table.oid));
    for each in &family {
        changes.retyped.extend(alter.retyped().filter_map(|name| Some((each.oid, each.column(name)?.number))));
    }
    if !changes.retyped.is_empty() || alter.has(&Action::DropColumn) {
        drop_own_triggers(ctx.txn, base, table).await?;
        if table.distribution().is_some() && heap_sizes(ctx.txn, base, &family).await? <= MOST_GATHERED {
            changes.gatherable.extend(family.iter().map(|each| each.oid));
        }
    }
    // A new foreign key can change which shards its tables' rows belong on. So add it as NOT VALID, and validate it
    // once the rows have moved.
    let checks_later = alter.has(&Action::AddForeignKey { checked: true })
        && !alter.has(&Action::AddForeignKey { checked: false })
        && table.kind == RelationKind::Table
        && named.iter().any(|each| each.placement != Placement::Local);
    let added =
        alter.actions.iter().filter(|(action, _)| checks_later && matches!(action, Action::AddForeignKey { .. }));
    let mut text = tokens.edited(&Vec::from_iter(added.map(|(_, span)| (Span::at(span.end), "NOT VALID".into()))));
    // Postgres evaluates a new column's default during the ALTER, so the default reads the shared clock until that
    // ends.
    if has_clock {
        share_clock(ctx.txn).await?;
        text = with_shared_clock(&text);
    }
    let statement = if has_clock || checks_later { &statement_for(ctx, &text, &[]).await? } else { statement };
    let outcome = match sequences.is_empty() {
        true => ddl_everywhere(ctx, &base.shards(), statement, request).await,
        false => Box::pin(alter_in_turn(ctx, base, statement, &sequences, request)).await,
    };
    let outcome = outcome.map_err(|error| {
        if alter.has(&Action::DetachPartition) { error } else { explain_foreign_key(error, base, &named) }
    })?;
    if table.distribution().is_some() && alter.has(&Action::AddColumn) {
        changes.numbered = Box::pin(number_new_columns(ctx, base, table)).await?;
    }
    if has_clock {
        run_own_ddl(ctx.txn, &base.shards(), "SELECT pgweave.restore_defaults()").await?;
    }
    match alter.has(&Action::AddForeignKey { checked: false }) {
        true => finish_with_orphans(ctx, base, changes).await?,
        false => finish_ddl(ctx, base, changes).await?,
    }
    if checks_later || alter.retyped().next().is_some() {
        let new = begin_ddl(ctx.txn).await?;
        let is_due = |key: &DeclaredKey| match base.same_key(key.child.oid, key.link.oid, &key.link.name) {
            _ if !key.link.unchecked => false,
            Some(was) if was.link.oid == key.link.oid => false,
            _ if checks_later && key.child.oid == table.oid => true,
            // A change of type has made the key again, from its NOT VALID definition on the shards.
            was => was.is_some_and(|was| was.link.lifting.is_some() && !was.link.unchecked),
        };
        validate_keys(ctx, &new, &Vec::from_iter(new.declared_keys().filter(is_due))).await?;
    }
    Ok(outcome)
}

/// Whether no shard has a page of a table or its descendants. If so, that holds until the transaction ends.
async fn is_empty(ctx: &mut StatementCtx<'_>, base: &Catalog, family: &[&Arc<Table>]) -> Result<bool> {
    if heap_sizes(ctx.txn, base, family).await? > 0 {
        return Ok(false);
    }
    lock_everywhere(ctx, &family[..1], "ACCESS EXCLUSIVE").await?;
    Ok(heap_sizes(ctx.txn, base, family).await? == 0)
}

/// Some new foreign keys are checked on each shard before pgweave sees which tables they link. The parent may be
/// on another shard, so a violation then becomes a refusal.
fn explain_foreign_key(error: SqlError, base: &Catalog, named: &[Arc<Table>]) -> SqlError {
    let is_placed = |table: &Arc<Table>| table.distribution().is_some();
    let may_be_elsewhere = match violated_key(base, &error) {
        Some(key) => base.span_of(key) != KeySpan::Shard && !base.is_confined(key),
        None => named.iter().any(is_placed),
    };
    if !error.is(&SqlState::FOREIGN_KEY_VIOLATION) || !may_be_elsewhere {
        return error;
    }
    let reason = format!(
        "each shard would check foreign key \"{}\" alone, and its rows are on different shards",
        error.field(b'n').unwrap_or_default()
    );
    SqlError::refusal(
        reason,
        "Add or validate the key with a statement of its own. On a partitioned table, add it to each partition.",
    )
}

/// Under `NOT VALID` Postgres keeps rows that refer to nothing. A child table's row has no shard without its parent, so a
/// table with such rows stays where it is.
async fn finish_with_orphans(ctx: &mut StatementCtx<'_>, base: &Catalog, changes: Changes) -> Result<()> {
    ctx.txn.savepoint(String::new())?;
    match Box::pin(finish_ddl(ctx, base, changes.clone())).await {
        Err(error) if error.is(&SqlState::FOREIGN_KEY_VIOLATION) => ctx.txn.undo_internal_savepoint().await?,
        outcome => return outcome.map(|()| ctx.txn.release_internal_savepoint()),
    }
    Box::pin(finish_ddl(ctx, base, Changes { has_orphans: true, ..changes })).await
}
