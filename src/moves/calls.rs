//! `pgweave.rebalance()`, `drain()` and `isolate_tenant()`. The client's session records the move, and then watches it.

use serde::Deserialize;

use super::balance::{drain, legs, rebalance};
use super::mover::{Mover, superseded};
use super::sizes::Sizes;
use super::start::{cut_group, start_job};
use super::waiting::{await_job, await_other_jobs};
use crate::catalog;
use crate::catalog::{Catalog, Map, Point};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{Key, ShardId, TimeSettings, bucket_of};
use crate::statement::{StatementCtx, ask_on};
use crate::txn::{begin_ddl, supply_view_rows};
use crate::wire::{Arguments, Formats, Oid};

#[derive(Deserialize)]
#[serde(tag = "move", rename_all = "lowercase")]
pub enum MoveOrder {
    Rebalance,
    Drain {
        shard: String,
    },
    /// With no shard, it sets the tenant free.
    Isolate {
        table: Oid,
        key: Vec<Option<String>>,
        shard: Option<String>,
    },
}

pub async fn run_move_order(ctx: &mut StatementCtx<'_>, order: &MoveOrder) -> Result<()> {
    loop {
        let seen = await_other_jobs(ctx).await?;
        let sizes =
            if matches!(order, MoveOrder::Isolate { .. }) { Sizes::default() } else { survey_all(ctx, &seen).await? };
        let base = begin_ddl(ctx.txn).await?;
        if base.map.groups != seen.map.groups || base.map.job.is_some() {
            ctx.txn.rollback().await;
            continue;
        }
        let mut map = base.map.clone();
        let purpose = match order {
            MoveOrder::Rebalance => {
                rebalance(&mut map, &sizes);
                "rebalance".into()
            }
            MoveOrder::Drain { shard } => {
                plan_drain(ctx, &base, &mut map, shard, &sizes)?;
                format!("drain {shard}")
            }
            MoveOrder::Isolate { table, key, shard } => {
                plan_isolation(ctx, &base, &mut map, *table, key, shard.as_deref()).await?
            }
        };
        return match start_job(ctx, &base, map, purpose).await? {
            Some(job) => await_job(ctx, job).await,
            None => Ok(()),
        };
    }
}

async fn survey_all(ctx: &mut StatementCtx<'_>, catalog: &Catalog) -> Result<Sizes> {
    let service = ctx.shared.clone();
    let survey = async { Mover::new(&service).await?.survey(catalog, &Vec::from_iter(&catalog.map.groups)).await };
    ctx.txn.activity.interruptible(Box::pin(survey)).await?
}

fn plan_drain(ctx: &mut StatementCtx<'_>, base: &Catalog, map: &mut Map, name: &str, sizes: &Sizes) -> Result<()> {
    let shard = shard_named(map, name)?;
    if let Some(table) = base.tables().find(|table| table.placement == catalog::Placement::Undeclared) {
        return Err(table.undeclared_error());
    }
    drain(map, shard, sizes)?;
    if map.holds_pinned(shard) {
        let message =
            format!("shard \"{name}\" keeps its isolated tenants; isolate them elsewhere, or to NULL, to empty it");
        ctx.out.put_notice("WARNING", SqlState::WARNING, &message);
    }
    Ok(())
}

/// Gives the job's purpose.
async fn plan_isolation(
    ctx: &mut StatementCtx<'_>,
    base: &Catalog,
    map: &mut Map,
    table: Oid,
    key: &[Option<String>],
    shard: Option<&str>,
) -> Result<String> {
    let target = shard.map(|name| shard_named(map, name)).transpose()?;
    let table = base.table(table).ok_or_else(|| SqlError::internal("a table is unknown"))?;
    let group = table.distribution().and_then(|each| map.group_mut(each.group.id)).ok_or_else(superseded)?;
    let values = group.storable(key.iter().cloned());
    if values.len() < key.len() {
        return Err(SqlError::new(SqlState::INVALID_PARAMETER_VALUE, "a tenant's key is NULL or out of range")
            .hint("Give plain values of the key's types."));
    }
    let (parts, home) = if group.order.is_some() {
        let cuts =
            cut_group(ctx, group, &table.name, &[Point::of(&values), Point { after: true, ..Point::of(&values) }])
                .await?;
        cuts.iter().filter(|cut| cut.is_new).for_each(|cut| group.bounds_mut()[cut.bound].passing = target.is_none());
        (cuts[0].bound + 1..=cuts[1].bound, None)
    } else {
        let read = values
            .iter()
            .zip(group.kinds())
            .filter_map(|(text, kind)| Key::from_text(kind, text.into(), &TimeSettings::default()));
        let bucket = bucket_of(&Vec::from_iter(read), group.bucket_count());
        let part = group.isolate_tenant(values, bucket);
        (part..=part, Some(group.owners[bucket as usize]))
    };
    for part in parts {
        group.pin(part, target.is_some());
        target.or(home).into_iter().for_each(|shard| group.set_target(part, shard));
    }
    Ok(format!("{} a tenant of {}", if target.is_some() { "isolate" } else { "release" }, table.name))
}

pub async fn show_rebalancing(ctx: &mut StatementCtx<'_>) -> Result<()> {
    ask_on(ctx, ShardId::HOME, "SELECT pgweave.assert_mover()", &[], &Arguments::default(), &Formats::Text).await?;
    let catalog = ctx.txn.cluster.catalog();
    let (sizes, mut map) = (survey_all(ctx, &catalog).await?, catalog.map.clone());
    map.groups.iter_mut().for_each(|group| group.targets.clear());
    rebalance(&mut map, &sizes);
    supply_view_rows(ctx.txn, "plan", &legs(&catalog, &map, &sizes))
}

fn shard_named(map: &Map, name: &str) -> Result<u16> {
    map.shard_set().iter().find(|shard| map.shards[shard.index()] == name).map(|shard| shard.0).ok_or_else(|| {
        SqlError::new(SqlState::UNDEFINED_OBJECT, format!("shard \"{name}\" does not exist"))
            .hint("The view pgweave.shards lists them.")
    })
}
