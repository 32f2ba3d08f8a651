//! Checks that no child row is left without its parent: at the end of a statement, or when a deferred key is due.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::crossing::{await_parents, note_crossing};
use super::errors::violation_by;
use super::lookup::{RowLocking, find_child, find_values};
use super::operands::{ArrayArguments, KeyEnd, KeyOperands};
use super::unseen::expect_no_unseen_child;
use crate::error::{Result, SqlError};
use crate::sql::tree::Name;
use crate::statement::{StatementCtx, latest_catalog};
use crate::txn::{BrokenKey, DeferredKeys};
use crate::value::record_fields;

/// For new references.
pub async fn check_references(ctx: &mut StatementCtx<'_>, operands: &KeyOperands<'_>) -> Result<()> {
    let missing = lock_parents(ctx, operands).await?;
    if !defer(ctx, &missing)? {
        return expect_no_child(ctx, &missing).await;
    }
    await_parents(ctx, &missing).await
}

/// `NO ACTION`, for keys that parent rows have given up. Another row may have taken such a key.
pub async fn check_removals(ctx: &mut StatementCtx<'_>, operands: &KeyOperands<'_>) -> Result<()> {
    let [used, unused] = find_values(ctx, operands, KeyEnd::Child, RowLocking::None).await?;
    expect_no_unseen_child(ctx, &unused).await?;
    let missing = lock_parents(ctx, &used).await?;
    if defer(ctx, &missing)? { Ok(()) } else { expect_no_child(ctx, &missing).await }
}

/// Returns the values that have no parent.
async fn lock_parents<'a>(ctx: &mut StatementCtx<'_>, operands: &KeyOperands<'a>) -> Result<KeyOperands<'a>> {
    let (mixed, whole): (Vec<&str>, Vec<&str>) = operands.values.iter().partition(|value| has_null(value));
    let [found, mut missing] = find_values(ctx, &operands.with(whole), KeyEnd::Parent, RowLocking::KeyShare).await?;
    note_crossing(ctx, &found).await?;
    missing.values.extend(mixed);
    Ok(missing)
}

/// Only `MATCH FULL` reports such a value.
fn has_null(value: &str) -> bool {
    record_fields(value).any(|field| field.is_none())
}

/// A later part of the statement or the transaction may have changed the rows that had these values.
pub async fn expect_no_child(ctx: &mut StatementCtx<'_>, operands: &KeyOperands<'_>) -> Result<()> {
    if operands.values.is_empty() {
        return Ok(());
    }
    let mut arguments = ArrayArguments::parameters();
    let mut filter = operands.filter_sql(KeyEnd::Child, &mut arguments);
    if operands.values.iter().any(|value| has_null(value)) {
        let row = format!("ROW({})", KeyEnd::Child.columns_sql(operands.key));
        filter = format!("({filter} OR NOT ({row} IS NULL OR {row} IS NOT NULL))");
    }
    match find_child(ctx, operands, (&filter, arguments)).await? {
        Some(row) => Err(violation_by(ctx, operands, &row).await),
        None if operands.source == KeyEnd::Parent => expect_no_unseen_child(ctx, operands).await,
        None => Ok(()),
    }
}

/// Returns false if the values must be checked now.
fn defer(ctx: &mut StatementCtx<'_>, missing: &KeyOperands) -> Result<bool> {
    let (key, deferred) = (missing.key, &mut ctx.txn.state.deferred_keys);
    if missing.values.is_empty()
        || !deferred.as_ref().map_or(key.link.initially_deferred, |it| it.is_deferred(key.link))
    {
        return Ok(false);
    }
    ctx.txn.top_level.has_deferred_work = true;
    Arc::make_mut(deferred.get_or_insert_default()).push(BrokenKey {
        table: key.child.oid,
        constraint: key.link.oid,
        name: key.link.name.clone(),
        is_removal: missing.source == KeyEnd::Parent,
        values: missing.values.iter().map(|&value| value.into()).collect(),
    })?;
    Ok(true)
}

/// Follows a `SET CONSTRAINTS` that the shards have accepted. `names` is empty for `ALL`.
pub fn set_key_modes(ctx: &mut StatementCtx<'_>, names: &[Name], is_deferred: bool) {
    let (catalog, path) = (&ctx.names.catalog, &ctx.names.search_path);
    let named = |name: &Name| {
        let keys = Vec::from_iter(catalog.declared_keys().filter(|key| key.link.name == name.name));
        let mut schemas = name.schema.iter().chain(path.iter().filter(|_| name.schema.is_none()));
        let schema = schemas.find(|&schema| keys.iter().any(|key| key.child.schema == *schema));
        Vec::from_iter(keys.iter().filter(|key| Some(&key.child.schema) == schema).map(|key| key.link.oid))
    };
    let keys = (!names.is_empty()).then(|| names.iter().flat_map(named).collect());
    Arc::make_mut(ctx.txn.state.deferred_keys.get_or_insert_default()).set_mode(keys, is_deferred);
}

/// Checks the keys that are no longer deferred, or at the commit, all.
pub async fn check_deferred_keys(ctx: &mut StatementCtx<'_>, is_commit: bool) -> Result<()> {
    let catalog = latest_catalog(ctx.txn);
    let Some(deferred) = ctx.txn.state.deferred_keys.as_mut().filter(|it| !it.is_empty()) else { return Ok(()) };
    let key_of = |broken: &BrokenKey| catalog.same_key(broken.table, broken.constraint, &broken.name);
    let is_due = |modes: &DeferredKeys, broken: &BrokenKey| {
        is_commit || key_of(broken).is_none_or(|key| !modes.is_deferred(key.link))
    };
    let (due, mut merged) = (Arc::make_mut(deferred).take(is_due), BTreeMap::new());
    for (broken, key) in due.iter().filter_map(|broken| Some((broken, key_of(broken)?))) {
        let (_, values) = merged.entry((key.link.oid, broken.is_removal)).or_insert((key, BTreeSet::new()));
        values.extend(broken.values.iter().map(String::as_str));
    }
    let nested = &mut ctx.nested()?;
    nested.call.enter(true, false);
    for ((_, is_removal), (key, values)) in merged {
        let source = if is_removal { KeyEnd::Parent } else { KeyEnd::Child };
        let operands = KeyOperands { catalog: &catalog, key, source, values: values.into_iter().collect() };
        let missing = lock_parents(nested, &operands).await.map_err(SqlError::after_effects)?;
        expect_no_child(nested, &missing).await.map_err(SqlError::after_effects)?;
    }
    Ok(())
}
