//! Admits a statement: registers its tables and catalog version, so that no DDL or move can change its routing
//! unnoticed.

use std::sync::Arc;

use crate::catalog::{Catalog, ShardRangeSet};
use crate::error::{Result, Retry, SqlError};
use crate::index::list_unenforced_keys;
use crate::plan::{Pruning, Route};
use crate::sql::command::Isolation;
use crate::statement::{StatementCtx, StatementSource};
use crate::wire::{Arguments, Oid};

/// What a statement does with tables.
#[derive(Clone)]
pub enum TableAccess<'a> {
    Routed(&'a Route, StatementSource<'a>, &'a Arguments),
    /// Reads or writes any keys of these tables and any of their index entries, possibly in several steps.
    Reads(Arc<[Oid]>),
    Writes(Arc<[Oid]>),
}

impl TableAccess<'_> {
    fn tables(&self) -> &Arc<[Oid]> {
        match self {
            Self::Routed(route, ..) => &route.effects.tables,
            Self::Reads(tables) | Self::Writes(tables) => tables,
        }
    }

    fn only_reads(&self) -> bool {
        match self {
            Self::Routed(route, ..) => route.only_reads(),
            other => matches!(other, Self::Reads(_)),
        }
    }
}

/// Returns false if the name context is out of date. The caller must then refresh it and route the statement again.
pub async fn admit_statement(ctx: &mut StatementCtx<'_>, used: TableAccess<'_>) -> Result<bool> {
    if let Some(until) = ctx.txn.held_back_until(used.tables()) {
        Box::pin(ctx.txn.activity.interruptible(tokio::time::sleep_until(until.into()))).await?;
    }
    let snapshot_catalog = ctx.txn.snapshot_catalog().map(|_| ctx.txn.cluster.catalog());
    let present = snapshot_catalog.as_ref().unwrap_or(&ctx.names.catalog);
    let version = ctx.txn.validity.catalog_version.map_or(present.version, |first| first.min(present.version));
    ctx.txn.activity.set_tables(used.tables(), version);
    if !ctx.has_current_catalog()
        || snapshot_catalog.as_ref().is_some_and(|present| !ctx.txn.cluster.is_current(present))
    {
        return Ok(false);
    }
    ctx.txn.check_placements(used.tables())?;
    let is_unmoved =
        present.active_move.is_none() && ctx.txn.first_read_catalog().is_none_or(|then| then.id == present.id);
    // A transaction that changes the catalog holds the catalog lock, which already blocks cutovers.
    if !is_unmoved && ctx.txn.state.draft.is_none() {
        let present = present.clone();
        if !Box::pin(admit_during_move(ctx, &used, &present)).await? {
            return Ok(false);
        }
    }
    let is_unenforced = ctx.names.catalog.has_unenforced || ctx.txn.is_replica();
    if is_unenforced && !used.only_reads() && !Box::pin(list_unenforced_keys(ctx, used.tables())).await? {
        return Ok(false);
    }
    if let Some(written) = &mut ctx.txn.top_level.trigger_writes {
        match &used {
            TableAccess::Routed(route, ..) if route.effects.settings.is_opaque && route.delegated.is_some() => {
                written.extend(ctx.names.catalog.tables().map(|table| table.oid))
            }
            TableAccess::Routed(route, ..) => written.extend(&route.effects.written),
            TableAccess::Writes(tables) => written.extend(tables.iter()),
            TableAccess::Reads(_) => {}
        }
    }
    ctx.txn.validity.catalog_version = Some(version);
    ctx.txn.validity.needs_write_fence |= !used.only_reads();
    if ctx.txn.isolation() == Isolation::Serializable
        && !matches!(used, TableAccess::Routed(route, ..) if route.effects.writes)
        && !matches!(used, TableAccess::Writes(_))
    {
        ctx.txn.top_level.footprint.tables_read.extend(used.tables().iter());
    }
    Ok(true)
}

/// Admits a statement that has only looked its tables up, and so can be restarted if the catalog has changed.
pub async fn admit_or_restart(ctx: &mut StatementCtx<'_>, used: TableAccess<'_>) -> Result<()> {
    ctx.txn.regain_home_lease().await;
    if admit_statement(ctx, used).await? { Ok(()) } else { Err(Retry::MapChanged.into()) }
}

/// Refreshes the name context until admission succeeds. For work that looks its tables up afterwards.
pub async fn await_admission(ctx: &mut StatementCtx<'_>, used: TableAccess<'_>) -> Result<()> {
    while !admit_statement(ctx, used.clone()).await? {
        ctx.refresh().await?;
    }
    Ok(())
}

async fn admit_during_move(ctx: &mut StatementCtx<'_>, used: &TableAccess<'_>, present: &Catalog) -> Result<bool> {
    if used.only_reads() && ctx.txn.snapshot_catalog().is_some() {
        return Ok(true);
    }
    if ctx.txn.first_read_catalog().is_some_and(|then| touches_ranges(ctx, used, &ShardRangeSet::moved(then, present)))
    {
        return Err(SqlError::from(Retry::PlacementChanged));
    }
    let Some(transit) = present.active_move.as_ref().filter(|transit| touches_ranges(ctx, used, &transit.ranges))
    else {
        return Ok(true);
    };
    let is_serializable = ctx.txn.isolation() == Isolation::Serializable;
    if matches!(used, TableAccess::Routed(route, ..) if route.only_reads())
        && !ctx.txn.validity.needs_write_fence
        && !is_serializable
    {
        ctx.txn.validity.move_source = Some(transit.source);
        return Ok(true);
    }
    ctx.txn.enter_write_fence(transit.source).await?;
    let is_elsewhere = ctx.txn.snapshot_catalog().is_some_and(|then| then.id != ctx.names.catalog.id);
    Ok(ctx.txn.cluster.is_current(present) && !is_elsewhere)
}

fn touches_ranges(ctx: &StatementCtx<'_>, used: &TableAccess<'_>, parts: &ShardRangeSet) -> bool {
    match used {
        &TableAccess::Routed(route, source, arguments) => {
            route.overlaps(&ctx.names.catalog, parts, ctx.values(source, arguments, &Pruning::default()))
        }
        other => !parts.is_empty() && parts.affects(&ctx.names.catalog, other.tables()),
    }
}
