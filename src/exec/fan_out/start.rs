//! Starts one fragment on its shards, holding the commit gates while the shards take their snapshots.

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::state::PlanRun;
use crate::cluster::GatePass;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::streams::ShardStreams;
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Fragment, Route, Work};
use crate::sql::ShardSql;
use crate::statement::{StatementCtx, to_shard_arguments};
use crate::txn::Transaction;
use crate::wire::{Formats, is_started};

/// How long a reader may hold the commit gates while it takes its snapshots. It doubles each time that it is too short.
pub const FIRST_HOLD: Duration = Duration::from_millis(200);
/// Extra time for each megabyte of parameters.
const HOLD_PER_MEGABYTE: Duration = Duration::from_millis(50);

/// Runs `work` to its end. Returns false if it took longer than `hold`, so that the gates were released early.
pub async fn under_gate(
    pass: Option<GatePass>,
    hold: Duration,
    work: impl Future<Output = Result<()>>,
) -> Result<bool> {
    let Some(pass) = pass else { return work.await.map(|()| true) };
    let mut work = pin!(work);
    if let Ok(outcome) = timeout(hold, &mut work).await {
        return outcome.and_then(|()| pass.leave()).map(|()| true);
    }
    drop(pass);
    work.await.map(|()| false)
}

pub async fn join_for_fragment(
    txn: &mut Transaction,
    shards: &ShardSet,
    fragment: &Fragment,
    route: &Route,
) -> Result<()> {
    let writes = fragment.work.writes() || route.effects.code_writes;
    if writes && shards.len() > 1 {
        txn.open_implicit();
    }
    txn.join_all(shards).await?;
    shards.iter().filter(|_| fragment.locks_in_place).try_for_each(|shard| txn.note_lock(shard))?;
    shards.iter().filter(|_| writes).try_for_each(|shard| txn.note_write(shard))
}

/// Starts a request that binds `sql` to the client's parameters and the fragment's inputs.
pub async fn queue_bind(
    ctx: &mut StatementCtx<'_>,
    run: &PlanRun<'_>,
    shard: ShardId,
    sql: &ShardSql,
    fragment: &Fragment,
    formats: &Formats,
    portal: &str,
) -> Result<()> {
    let (catalog, connection) = (&ctx.names.catalog, ctx.txn.request(shard)?);
    let parsed = connection.parse(sql, |oid| catalog.shard_oid(shard, oid));
    let arguments = to_shard_arguments(catalog, shard, &run.plan.description.parameters, run.arguments);
    let sizes = Vec::from_iter(fragment.inputs.iter().map(|&input| run.spool.size(input, shard)));
    connection.start_bind(portal, parsed, &arguments, &sizes, formats);
    for &input in &fragment.inputs {
        run.spool.send(input, shard, connection).await?;
    }
    connection.end_bind(portal, formats);
    Ok(())
}

/// Starts a fragment on its shards. Each multi-shard commit is visible on all of them or on none.
pub async fn start_fragment<'s>(
    ctx: &mut StatementCtx<'_>,
    run: &PlanRun<'_>,
    shards: &ShardSet,
    sql: &(dyn Fn(ShardId) -> &'s ShardSql + Sync),
    fragment: &Fragment,
    formats: &Formats,
    portal: String,
) -> Result<ShardStreams> {
    let sizes = |shard| fragment.inputs.iter().map(move |&input| run.spool.size(input, shard));
    let bytes: usize = shards.iter().flat_map(sizes).sum::<usize>() + shards.len() * run.arguments.size();
    let mut hold = FIRST_HOLD + HOLD_PER_MEGABYTE * (bytes >> 20) as u32;
    let gated = ctx.txn.needs_gate(shards);
    let must_confirm_route = ctx.txn.validity.move_source.is_some() && fragment.work == Work::Read;
    let awaits_binds = must_confirm_route || gated && fragment.work != Work::Store;
    let mut streams = ShardStreams::new(shards, portal);
    let portal = streams.portal.clone();
    // A pure read sends Execute with Bind, saving a round trip. If the gates are released early, its rows are
    // discarded.
    let mut is_eager = awaits_binds && run.only_reads && portal.is_empty();

    // A query takes its snapshot at Bind, and a write at Execute. Bind may first wait for a table's lock.
    loop {
        let pass = if gated && fragment.work == Work::Read { ctx.txn.enter_gate(shards).await? } else { None };
        let binding = async {
            for shard in shards.iter() {
                queue_bind(ctx, run, shard, sql(shard), fragment, formats, &portal).await?;
                if awaits_binds {
                    let connection = ctx.txn.connection(shard)?;
                    connection.request_flush();
                    if is_eager {
                        connection.execute("", 0);
                        connection.sync();
                    }
                    connection.flush().await?;
                }
            }
            ctx.txn.await_binds(if awaits_binds { shards.clone() } else { ShardSet::default() }).await
        };
        if under_gate(pass, hold, binding).await? {
            break;
        }
        if std::mem::take(&mut is_eager) {
            streams.live = shards.clone();
            while streams.next_of_any(ctx).await?.is_some() {}
            streams = ShardStreams::new(shards, String::new());
        }
        shards
            .iter()
            .try_for_each(|shard| ctx.txn.connection(shard).map(|connection| connection.close_portal(&portal)))?;
        hold *= 2;
    }
    if must_confirm_route {
        ctx.txn.confirm_route()?;
    }
    streams.bound_at = is_eager.then(Instant::now);
    let is_write = fragment.work.writes();
    let pass = if fragment.work == Work::Modify { ctx.txn.enter_gate(shards).await? } else { None };
    for shard in shards.iter().filter(|_| !is_eager) {
        let connection = ctx.txn.connection(shard)?;
        if portal.is_empty() || is_write {
            connection.execute(&portal, u32::from(!portal.is_empty()));
        }
        connection.sync();
        connection.flush().await?;
    }
    streams.live = shards.clone();
    if let Some(pass) = pass {
        await_snapshots(ctx, &mut streams, pass).await?;
    }
    if !portal.is_empty() {
        streams.read_pending(ctx).await?;
    }
    Ok(streams)
}

/// Holds the gates until each shard has sent a frame, which proves that it has its snapshot. A write sends a notice for
/// this purpose before it can wait for a row lock.
pub async fn await_snapshots(ctx: &mut StatementCtx<'_>, streams: &mut ShardStreams, pass: GatePass) -> Result<()> {
    let mut silent = streams.live.clone();
    let limit = ctx.txn.cluster.config().limits.shard_timeout;
    let waiting = async {
        while !silent.is_empty() {
            let (shard, frame) = ctx.txn.next_from(&silent).await?;
            if frame.kind() != b'2' {
                silent = silent.without(shard);
            }
            if !is_started(&frame) {
                streams.keep(ctx, shard, frame)?;
            }
        }
        pass.leave()
    };
    let late =
        || SqlError::new(SqlState::QUERY_CANCELED, "a shard did not start the statement within limits.shard_timeout");
    timeout(limit, waiting).await.map_err(|_| late())?
}
