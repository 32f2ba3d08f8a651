//! `pgweave.rebalance()`, `drain()` and `isolate_tenant()`. The client's session records a job in the map, and waits
//! for it.

use serde::Deserialize;

use super::rebalance::{drain, planned_moves, rebalance};
use super::sampling::estimate_sizes;
use super::sizes::RangeSizes;
use super::start::{cut_group, start_job};
use super::waiting::{await_job, await_other_jobs};
use super::worker::{MoveWorker, superseded};
use crate::catalog;
use crate::catalog::{Catalog, Map, Point};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{Key, ShardId, TimeSettings, bucket_of};
use crate::statement::{StatementCtx, ask_on};
use crate::txn::{begin_ddl, supply_view_rows};
use crate::wire::{Arguments, Formats, Oid};

#[derive(Deserialize)]
#[serde(tag = "move", rename_all = "lowercase")]
pub enum MoveRequest {
    Rebalance,
    Drain {
        shard: String,
    },
    /// With no `shard`, ends the tenant's isolation. With `exclusive`, drains the shard of all other rows.
    Isolate {
        table: Oid,
        key: Vec<Option<String>>,
        shard: Option<String>,
        #[serde(default)]
        exclusive: bool,
    },
}

pub async fn run_move_request(ctx: &mut StatementCtx<'_>, request: &MoveRequest) -> Result<()> {
    loop {
        let seen = await_other_jobs(ctx).await?;
        let sizes = if matches!(request, MoveRequest::Isolate { .. }) {
            RangeSizes::default()
        } else {
            estimate_all_sizes(ctx, &seen).await?
        };
        let base = begin_ddl(ctx.txn).await?;
        if base.map.groups != seen.map.groups || base.map.job.is_some() {
            ctx.txn.rollback().await;
            continue;
        }
        let mut map = base.map.clone();
        let purpose = match request {
            MoveRequest::Rebalance => {
                rebalance(&mut map, &sizes);
                "rebalance".into()
            }
            MoveRequest::Drain { shard } => {
                let id = shard_named(&map, shard)?;
                plan_drain(ctx, &base, &mut map, id, &sizes)?;
                format!("drain {shard}")
            }
            MoveRequest::Isolate { table, key, shard, exclusive } => {
                plan_isolation(ctx, &base, &mut map, *table, key, shard.as_deref(), *exclusive).await?
            }
        };
        return match start_job(ctx, &base, map, purpose).await? {
            Some(job) => await_job(ctx, job).await,
            None => Ok(()),
        };
    }
}

async fn estimate_all_sizes(ctx: &mut StatementCtx<'_>, catalog: &Catalog) -> Result<RangeSizes> {
    let shared = ctx.shared.clone();
    let estimate = async {
        estimate_sizes(&mut MoveWorker::new(&shared).await?, catalog, &Vec::from_iter(&catalog.map.groups)).await
    };
    ctx.txn.activity.interruptible(Box::pin(estimate)).await?
}

fn plan_drain(ctx: &mut StatementCtx<'_>, base: &Catalog, map: &mut Map, shard: u16, sizes: &RangeSizes) -> Result<()> {
    if let Some(table) = base.tables().find(|table| table.placement == catalog::Placement::Undeclared) {
        return Err(table.undeclared_error());
    }
    drain(map, shard, sizes)?;
    if map.holds_pinned(shard) {
        let name = &map.shards[usize::from(shard)];
        let message =
            format!("shard \"{name}\" keeps its isolated tenants; isolate them elsewhere, or to NULL, to empty it");
        ctx.out.put_notice("WARNING", SqlState::WARNING, &message);
    }
    Ok(())
}

/// Gives the tenant a shard range of its own in `map`, and sets its target shard. Returns the job's description.
async fn plan_isolation(
    ctx: &mut StatementCtx<'_>,
    base: &Catalog,
    map: &mut Map,
    table: Oid,
    key: &[Option<String>],
    shard: Option<&str>,
    exclusive: bool,
) -> Result<String> {
    let target = shard.map(|name| shard_named(map, name)).transpose()?;
    let table = base.table(table).ok_or_else(|| SqlError::internal("a table is unknown"))?;
    let group = table.distribution().and_then(|each| map.group_mut(each.group.id)).ok_or_else(superseded)?;
    let values = group.storable(key.iter().cloned());
    if values.len() < key.len() {
        return Err(SqlError::new(SqlState::INVALID_PARAMETER_VALUE, "a tenant's key is NULL or out of range")
            .hint("Give plain values of the key's types."));
    }
    let (ranges, home) = if group.order.is_some() {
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
        let range = group.isolate_tenant(values, bucket);
        (range..=range, Some(group.owners[bucket as usize]))
    };
    let id = group.id;
    if let Some(shard) = target.filter(|_| exclusive) {
        // Unpinned, the tenant is not among those of whom the drain warns.
        ranges.clone().for_each(|range| group.pin(range, false));
        plan_drain(ctx, base, map, shard, &RangeSizes::default())?;
    }
    let group = map.group_mut(id).ok_or_else(superseded)?;
    for range in ranges {
        group.pin(range, target.is_some());
        target.or(home).into_iter().for_each(|shard| group.set_target(range, shard));
    }
    Ok(format!("{} a tenant of {}", if target.is_some() { "isolate" } else { "release" }, table.name))
}

pub async fn show_rebalancing(ctx: &mut StatementCtx<'_>) -> Result<()> {
    ask_on(ctx, ShardId::HOME, "SELECT pgweave.assert_mover()", &[], &Arguments::default(), &Formats::Text).await?;
    let catalog = ctx.txn.cluster.catalog();
    let (sizes, mut map) = (estimate_all_sizes(ctx, &catalog).await?, catalog.map.clone());
    map.groups.iter_mut().for_each(|group| group.targets.clear());
    rebalance(&mut map, &sizes);
    supply_view_rows(ctx.txn, "plan", &planned_moves(&catalog, &map, &sizes))
}

fn shard_named(map: &Map, name: &str) -> Result<u16> {
    map.shard_set().iter().find(|shard| map.shards[shard.index()] == name).map(|shard| shard.0).ok_or_else(|| {
        SqlError::new(SqlState::UNDEFINED_OBJECT, format!("shard \"{name}\" does not exist"))
            .hint("The view pgweave.shards lists them.")
    })
}
