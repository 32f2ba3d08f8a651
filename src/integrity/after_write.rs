//! Runs a statement's after-write actions until none is left. Each action can lead to more.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::colocation::{notices_delete, queue_pending_children_sql};
use super::row_movement::{finish_row_movement, move_queued_rows};
use crate::catalog::{Catalog, Table};
use crate::error::Result;
use crate::index::{stamp_sql, update_indexes};
use crate::placement::{ShardId, ShardSet};
use crate::sql::array_text;
use crate::sql::command::Isolation;
use crate::statement::{KeyEventKind, StatementCtx};
use crate::txn::{ParentKeys, run_as_own, set_triggers_off};
use crate::value::record_text;

/// Moves the rows that the last step has queued, and updates the global indexes.
pub async fn run_after_write(ctx: &mut StatementCtx<'_>) -> Result<()> {
    finish_row_movement(ctx).await?;
    update_indexes(ctx).await?;
    while !ctx.txn.top_level.inserted_parents.is_empty() {
        Box::pin(queue_pending_children(ctx)).await?;
        move_queued_rows(ctx, ShardSet::one(ShardId::HOME)).await?;
        update_indexes(ctx).await?;
    }
    if ctx.txn.top_level.parent_changes.is_empty() { Ok(()) } else { Box::pin(move_orphans(ctx)).await }
}

/// A child inserted before its parent is stored on the home shard. Once the parent exists, queues the child to move to
/// the parent's shard.
async fn queue_pending_children(ctx: &mut StatementCtx<'_>) -> Result<()> {
    let (catalog, arrived) = (ctx.names.catalog.clone(), std::mem::take(&mut ctx.txn.top_level.inserted_parents));
    let call = |table: &Arc<Table>| {
        let (parent, references) = catalog.placement_parent(table).filter(|_| table.parent.is_none())?;
        let index = catalog.index_on(parent, references)?;
        let place = |name: &String| index.local_index.keys.iter().position(|key| key.column.as_ref() == Some(name));
        let own = arrived.iter().filter(|(id, _)| *id == index.id);
        let keys = Vec::from_iter(own.filter_map(|(_, key)| key.get(place(references.first()?)?)));
        (!keys.is_empty()).then(|| queue_pending_children_sql(&catalog, table))?.zip(Some(array_text(keys)))
    };
    let calls = Vec::from_iter(catalog.tables().filter_map(call));
    let home = ShardSet::one(ShardId::HOME);
    ctx.txn.join_to_write(&home).await?;
    let is_watched = |table: &Arc<Table>| catalog.depth(table) > 0 && notices_delete(&catalog, table);
    let hushes = !calls.is_empty() && !ctx.txn.is_replica() && catalog.tables().any(is_watched);
    let hushed = if hushes { home.clone() } else { ShardSet::default() };
    set_triggers_off(ctx.txn, &hushed, true).await?;
    let connection = ctx.txn.request(ShardId::HOME)?;
    calls.iter().for_each(|(sql, keys)| connection.run_text(sql, &[keys]));
    connection.finish().await?;
    set_triggers_off(ctx.txn, &hushed, false).await?;
    note_late_parents(ctx, &catalog, &arrived);
    Ok(())
}

/// Under a deferred key, a row may refer to a parent that has now turned up in another tenant.
fn note_late_parents(ctx: &mut StatementCtx<'_>, catalog: &Catalog, arrived: &BTreeSet<(u32, Vec<String>)>) {
    for (index, values) in arrived.iter().filter_map(|(id, values)| Some((catalog.index(*id)?, values))) {
        let keys = catalog.table(index.table).into_iter().flat_map(|parent| catalog.keys_to(parent));
        for key in keys.filter(|&key| key.link.deferrable && catalog.is_tenant_key(key)) {
            let place = |name| index.local_index.keys.iter().position(|each| each.column.as_ref() == Some(name));
            let fields = key.link.target_columns.iter().map(|name| Some(Some(values.get(place(name)?)?.as_str())));
            if let Some(fields) = Option::<Vec<_>>::from_iter(fields) {
                ctx.key_events.insert(key, KeyEventKind::MayCross, record_text(fields.into_iter()), String::new());
            }
        }
    }
}

/// While foreign keys are not enforced: moves the children of removed parents to the home shard, and the children of
/// added parents from there to the parent's shard.
async fn move_orphans(ctx: &mut StatementCtx<'_>) -> Result<()> {
    ctx.txn.top_level.parent_changes.is_moving_orphans = true;
    let outcome = move_children(ctx).await;
    ctx.txn.top_level.parent_changes = Default::default();
    outcome
}

async fn move_children(ctx: &mut StatementCtx<'_>) -> Result<()> {
    let (removed, home) = (std::mem::take(&mut ctx.txn.top_level.parent_changes.removed), ShardSet::one(ShardId::HOME));
    if !removed.is_empty() {
        move_parentless_rows(ctx, ctx.txn.writers(), &removed).await?;
    }
    while let added = std::mem::take(&mut ctx.txn.top_level.parent_changes.added)
        && !added.is_empty()
    {
        ctx.txn.join_to_write(&home).await?;
        if ctx.txn.isolation() > Isolation::ReadCommitted {
            // This fails with 40001 if another transaction has stored orphans that this snapshot cannot see.
            let stamps = String::from_iter(added.keys().map(|&id| format!("{} DO NOTHING;", stamp_sql(id))));
            run_as_own(ctx.txn, &home, &|_| stamps.clone()).await?;
        } else {
            // A transaction that this statement has waited for may not have committed on the home shard yet.
            ctx.txn.await_commits(&home).await?;
        }
        move_parentless_rows(ctx, home.clone(), &added).await?;
    }
    Ok(())
}

/// Moves the child rows on `shards` that refer to one of `parents`, and whose parent is not on the same shard.
async fn move_parentless_rows(
    ctx: &mut StatementCtx<'_>,
    shards: ShardSet,
    parents: &BTreeMap<u32, ParentKeys>,
) -> Result<()> {
    let (catalog, mut calls) = (ctx.names.catalog.clone(), Vec::new());
    for (index, keys) in parents.iter().filter_map(|(&id, keys)| Some((catalog.index(id)?, keys))) {
        for table in catalog.children_by(index) {
            let first = catalog.placement_parent(table).and_then(|(_, references)| references.first());
            let field = index.local_index.keys.iter().position(|key| key.column.as_ref() == first).unwrap_or(0);
            let values = keys.0.as_ref().map(|keys| Vec::from_iter(keys.iter().filter_map(|key| key.get(field))));
            if values.as_ref().is_none_or(|values| !values.is_empty()) {
                calls.extend(
                    queue_pending_children_sql(&catalog, table).zip(Some(array_text(values.unwrap_or_default()))),
                );
            }
        }
    }
    // The rows are only changing shard, so deleting them must fire no trigger and no cascade.
    let triggers_off = if ctx.txn.is_replica() { ShardSet::default() } else { shards.clone() };
    set_triggers_off(ctx.txn, &triggers_off, true).await?;
    for shard in shards.iter() {
        let connection = ctx.txn.request(shard)?;
        calls.iter().for_each(|(sql, keys)| connection.run_text(sql, &[keys]));
    }
    ctx.txn.finish_quietly(&shards).await?;
    set_triggers_off(ctx.txn, &triggers_off, false).await?;
    move_queued_rows(ctx, shards).await?;
    update_indexes(ctx).await
}
