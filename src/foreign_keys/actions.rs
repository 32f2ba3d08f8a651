//! `CASCADE`, `SET NULL` and `SET DEFAULT`, as a statement on the child table.

use super::lookup::{RowLocking, find_values, run_as, run_as_owner};
use super::operands::{ArrayArguments, KeyEnd, KeyOperands};
use super::unseen::expect_no_unseen_child;
use crate::bind::function_name;
use crate::catalog::{KeyLifting, Table, Trigger};
use crate::error::{Result, SqlError};
use crate::sql::quote_name;
use crate::statement::{StatementCtx, ask_on};
use crate::wire::{Arguments, Formats};

pub enum KeyAction<'a> {
    Delete,
    /// With the new key for each old one.
    Update(Vec<&'a str>),
    /// With the columns, and `NULL` or `DEFAULT`.
    Set(&'a [String], &'static str),
}

pub async fn act(ctx: &mut StatementCtx<'_>, operands: &KeyOperands<'_>, action: &KeyAction<'_>) -> Result<()> {
    let (key, end, mut arguments) = (operands.key, KeyEnd::Child, ArrayArguments::parameters());
    if key.link.lifting == Some(KeyLifting::Checks) {
        refuse_reused_keys(ctx, operands).await?;
    }
    let table = end.table_sql(key);
    let assignments = |columns: &[String], value: &dyn Fn(usize) -> String| {
        let each = columns.iter().enumerate().map(|(at, name)| format!("{} = {}", quote_name(name), value(at)));
        Vec::from_iter(each).join(", ")
    };
    let sql = match action {
        KeyAction::Delete => format!("DELETE FROM {table} WHERE {}", operands.filter_sql(end, &mut arguments)),
        &KeyAction::Set(columns, value) => {
            let filter = operands.filter_sql(end, &mut arguments);
            format!("UPDATE {table} SET {} WHERE {filter}", assignments(columns, &|_| value.into()))
        }
        KeyAction::Update(new) => {
            let value = |at| format!("CAST(k.v{} AS {})", operands.width() + at, operands.type_sql(at));
            let (list, mut filter) =
                (operands.list_sql(new, &mut arguments), operands.pruning_sql(end, &mut arguments));
            filter.push(operands.match_sql(end));
            let (assignments, filter) = (assignments(&key.link.columns, &value), filter.join(" AND "));
            format!("UPDATE {table} SET {assignments} FROM {list} WHERE {filter}")
        }
    };
    // An enclosing write fires the lifted triggers, and takes these rows for those of a cascade.
    let outer = ctx.is_in_write.then(|| ctx.txn.settings.set_for_call("pgweave.cascading", "on"));
    let outcome = match runs_as_caller(ctx, operands).await {
        Ok(true) => run_as(ctx, None, key.child, (&sql, arguments), true).await,
        Ok(false) => run_as_owner(ctx, key.child, (&sql, arguments), true).await,
        Err(error) => Err(error),
    };
    outer.into_iter().for_each(|outer| outer.restore(&mut ctx.txn.settings));
    outcome?;
    expect_no_unseen_child(ctx, operands).await
}

/// Before Postgres 18, a cascade has the owner's rights, and its `AFTER` triggers have the caller's. One statement has only
/// one role, so it takes the caller's if such a trigger could tell.
async fn runs_as_caller(ctx: &mut StatementCtx<'_>, operands: &KeyOperands<'_>) -> Result<bool> {
    let (catalog, child) = (operands.catalog, operands.key.child);
    ctx.refresh().await?;
    if ctx.names.role == child.owner || ctx.txn.defaults.major_version() >= 18 {
        return Ok(false);
    }
    let code = |table: &Table, is_before: bool| {
        let fires = |it: &&Trigger| it.before == is_before && it.fires_on(Trigger::UPDATE | Trigger::DELETE);
        let names = Vec::from_iter(table.triggers.iter().filter(fires).map(function_name));
        Vec::from_iter(names.iter().flat_map(|name| catalog.functions(name)).filter(|it| !it.is_definer).cloned())
    };
    let mut written = catalog.cascades_from(child).into_iter().filter_map(|oid| catalog.table(oid));
    if written.all(|table| code(table, false).is_empty()) {
        return Ok(false);
    }
    let names_role =
        |text: &str| ["current_user", "current_role"].iter().any(|word| text.to_lowercase().contains(word));
    let is_told = catalog.tree(child).iter().flat_map(|table| code(table, true)).any(|it| names_role(&it.source));
    let shard = ctx.txn.borrow_any_connection().await?;
    let oid = catalog.shard_oid(shard, child.oid).to_string();
    let may_write = "SELECT WHERE pgweave.may_apply($1::pg_catalog.oid, '{SELECT, UPDATE, DELETE}')";
    if is_told || ask_on(ctx, shard, may_write, &[], &Arguments::text(&[&oid]), &Formats::Text).await?.is_empty() {
        let reason =
            format!("a cascade across shards cannot give the triggers of \"{}\" this role's rights", child.name);
        return Err(SqlError::refusal(
            reason,
            "Make their functions SECURITY DEFINER, or let the role write that table.",
        ));
    }
    Ok(true)
}

/// The parent's own shard has already acted. If a key is in use again, its old and its new child rows look alike.
async fn refuse_reused_keys(ctx: &mut StatementCtx<'_>, operands: &KeyOperands<'_>) -> Result<()> {
    let [reused, _] = find_values(ctx, operands, KeyEnd::Parent, RowLocking::None).await?;
    let [used, _] = find_values(ctx, &reused, KeyEnd::Child, RowLocking::None).await?;
    if used.values.is_empty() { Ok(()) } else { Err(operands.key.refusal_to_follow()) }
}
