//! Adds and validates check constraints that read other shards. A shard alone would test its rows against too few.

use std::sync::Arc;

use super::everywhere::ddl_everywhere;
use super::finish::finish_ddl;
use crate::bind::needs_lifting;
use crate::catalog::{Catalog, Changes, ExpressionSite, Placement, StoredExpression, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Outcome, ProxySink, run_nested};
use crate::sql::alter::{CheckChange, CheckedObject};
use crate::sql::quote_name;
use crate::statement::{
    Request, Statement, StatementCtx, StatementSource, lift_security, restore_security, statement_for,
};
use crate::txn::{begin_ddl, set_triggers_off};
use crate::wire::{Arguments, Tag};

/// Returns `None` for any other statement.
pub async fn change_check(
    ctx: &mut StatementCtx<'_>,
    base: &Catalog,
    statement: &Arc<Statement>,
    request: Request<'_>,
) -> Result<Option<Outcome>> {
    let Some((object, change)) = CheckChange::read(statement.tokens()).filter(|_| base.has_placed_tables()) else {
        return Ok(None);
    };
    let (holder, tag) = match &object {
        CheckedObject::Table(name) => (ctx.names.resolver().table(name).map(|table| table.sql_name()), "ALTER TABLE"),
        CheckedObject::Domain(name) => {
            (ctx.names.resolver().type_named(name).map(|kind| kind.name.clone()), "ALTER DOMAIN")
        }
    };
    let Some(holder) = holder else { return Ok(None) };
    let checks_of = |catalog: &Catalog| {
        let is_own = |each: &&StoredExpression| match catalog.table(each.relation) {
            Some(table) => each.site == ExpressionSite::Check && table.sql_name() == holder,
            None => each.site == ExpressionSite::Domain && each.holder == holder,
        };
        Vec::from_iter(catalog.snapshot.schema.expressions.iter().filter(is_own).cloned())
    };
    let (known, outcome) = (checks_of(base), Outcome::Done(Tag::Word(tag)));
    let unchecked = match change {
        CheckChange::Validate(name) => {
            match known.into_iter().find(|each| each.name == name && each.questions.is_some()) {
                None => return Ok(None),
                Some(lifted) => {
                    request.describe_to(ctx.out, None);
                    Some(lifted)
                }
            }
        }
        CheckChange::Add { condition, is_validated } => {
            let effects = base.effects_of_text(&format!("SELECT {}", statement.tokens().source(condition)));
            let mut read = effects.tables().filter_map(|oid| base.table(oid));
            if !effects.dynamic && !effects.has_stubs && read.all(|table| table.placement == Placement::Reference) {
                return Ok(None);
            }
            let text = statement.tokens().edited(&[]) + if is_validated { " NOT VALID" } else { "" };
            let unvalidated = statement_for(ctx, &text, &[]).await?;
            ddl_everywhere(ctx, &base.shards(), &unvalidated, request).await?;
            finish_ddl(ctx, base, Changes::default()).await?;
            let is_new = |each: &StoredExpression| known.iter().all(|old| old.name != each.name);
            checks_of(&*begin_ddl(ctx.txn).await?).into_iter().find(is_new).filter(|_| is_validated)
        }
    };
    if let Some(check) = unchecked {
        validate(ctx, &check, tag).await?;
    }
    Ok(Some(outcome))
}

/// `command` is `ALTER TABLE` or `ALTER DOMAIN`.
async fn validate(ctx: &mut StatementCtx<'_>, check: &StoredExpression, command: &str) -> Result<()> {
    let catalog = begin_ddl(ctx.txn).await?;
    if check.questions.is_none() && needs_lifting(&catalog, check) {
        let reason = format!("check constraint \"{}\" needs other shards, and pgweave cannot run it", check.name);
        return Err(SqlError::refusal(reason, "Let it change nothing, and declare its functions STABLE."));
    }
    // Postgres checks the rights and takes the locks. The stub passes every row meanwhile.
    let (shards, name) = (catalog.shards(), quote_name(&check.name));
    set_triggers_off(ctx.txn, &shards, true).await?;
    ctx.txn.run_on(&shards, &format!("{command} {} VALIDATE CONSTRAINT {name}", check.holder)).await?;
    set_triggers_off(ctx.txn, &shards, false).await?;
    let violation = |message| SqlError::new(SqlState::CHECK_VIOLATION, message);
    if let Some(table) = catalog.table(check.relation) {
        let message =
            format!("check constraint \"{}\" of relation \"{}\" is violated by some row", check.name, table.name);
        return expect_no_row(ctx, table, &table.sql_name(), check, violation(message).with(b'n', &check.name)).await;
    }
    for table in catalog.tables().filter(|table| table.definition.is_none() && table.parent.is_none()) {
        for column in table.columns.iter().filter(|column| catalog.is_based_on(&column.sql_type, &check.holder)) {
            let rows = format!("(SELECT {} FROM {}) domain (value)", quote_name(&column.name), table.sql_name());
            let message = format!(
                "column \"{}\" of table \"{}\" contains values that violate the new constraint",
                column.name, table.name
            );
            expect_no_row(ctx, table, &rows, check, violation(message).with(b'c', &column.name)).await?;
        }
    }
    Ok(())
}

async fn expect_no_row(
    ctx: &mut StatementCtx<'_>,
    table: &Arc<Table>,
    rows: &str,
    check: &StoredExpression,
    violation: SqlError,
) -> Result<()> {
    let (forced, saved) = (lift_security(ctx, std::slice::from_ref(table)).await?, ctx.txn.settings.clone());
    // Row security that would hide some of the rows is now an error.
    ctx.txn.settings.set("row_security", Some("off"), true);
    let query = statement_for(ctx, &format!("SELECT 1 FROM {rows} WHERE NOT ({}) LIMIT 1", check.written), &[]).await?;
    let mut sink = ProxySink::default();
    run_nested(ctx, StatementSource::Statement(&query), Request::new(&Arguments::default()), &mut sink).await?;
    ctx.txn.settings = saved;
    restore_security(ctx.txn, &forced).await?;
    if sink.rows.is_empty() { Ok(()) } else { Err(violation.with(b's', &table.schema).with(b't', &table.name)) }
}
