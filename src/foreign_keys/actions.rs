//! `CASCADE`, `SET NULL` and `SET DEFAULT`, as a statement on the child table.

use super::lookup::{RowLocking, find_values, run_as_owner};
use super::operands::{ArrayArguments, KeyEnd, KeyOperands};
use super::unseen::expect_no_unseen_child;
use crate::catalog::KeyLifting;
use crate::error::{Result, SqlError};
use crate::sql::quote_name;
use crate::statement::StatementCtx;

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
    let outcome = run_as_owner(ctx, key.child, (&sql, arguments), true).await;
    outer.into_iter().for_each(|outer| outer.restore(&mut ctx.txn.settings));
    outcome?;
    expect_no_unseen_child(ctx, operands).await
}

/// The parent's own shard has already acted. If a key is in use again, its old and its new child rows look alike.
async fn refuse_reused_keys(ctx: &mut StatementCtx<'_>, operands: &KeyOperands<'_>) -> Result<()> {
    let [reused, _] = find_values(ctx, operands, KeyEnd::Parent, RowLocking::None).await?;
    let [used, _] = find_values(ctx, &reused, KeyEnd::Child, RowLocking::None).await?;
    if used.values.is_empty() {
        return Ok(());
    }
    Err(SqlError::refusal(
        format!(
            "one row of \"{}\" has taken the key that another gave up, and foreign key \"{}\" cascades across shards",
            operands.key.parent.name, operands.key.link.name
        ),
        "Free the key with one statement, and take it with the next.",
    ))
}
