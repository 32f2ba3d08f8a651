//! One snapshot for all steps of a statement under READ COMMITTED, where each step would otherwise get a new one.
//!
//! A portal takes its snapshot at Bind. The statement binds one on each shard, whose every row calls
//! `pgweave.open_cursor`. A later read is opened as a cursor by that function, and so has the portal's snapshot.
//!
//! A statement and the `STABLE` code that the proxy runs for it share one such snapshot: see [`take_shared_snapshot`].

use std::sync::LazyLock;

use super::restarts::Restarts;
use super::start::{FIRST_HOLD, queue_bind, under_gate};
use super::state::PlanRun;
use crate::backend::{Connection, Definer};
use crate::cluster::GatePass;
use crate::error::{Result, SqlError};
use crate::exec::streams::ShardStreams;
use crate::placement::ShardSet;
use crate::plan::{Fragment, Target, Work};
use crate::sql::{ShardSql, quote_literal, split_at_parameters};
use crate::statement::{StatementCtx, to_shard_arguments};
use crate::txn::{StatementSnapshot, Transaction, hold_versions};
use crate::wire::{Arguments, Formats};

/// The subquery hides the number of rows from the planner, whose estimate would turn JIT on.
static LENDER: LazyLock<ShardSql> = LazyLock::new(|| {
    ShardSql::new(
        "SELECT pgweave.open_cursor() FROM (SELECT pg_catalog.generate_series(1, (SELECT 2147483647))) turns",
        Vec::new(),
    )
});

/// How many rows are fetched from a shard at a time.
const PAGE: u32 = 2000;

/// A query that gets the statement's snapshot by being bound with it.
pub struct EarlyBind<'a> {
    pub sql: &'a ShardSql,
    pub shards: ShardSet,
    pub arguments: Arguments,
    pub formats: Formats,
    pub portal: String,
}

/// The shards must have joined. The snapshot is taken by [`bind_snapshot`].
pub fn new_snapshot(txn: &mut Transaction, shards: &ShardSet) -> Result<StatementSnapshot> {
    let hold = hold_versions(txn, shards)?;
    let (is_shared, allows_newer, pause) = Default::default();
    Ok(StatementSnapshot { hold, shards: shards.clone(), portal: txn.new_portal(), is_shared, allows_newer, pause })
}

/// Enters the gates to take the snapshot. A statement that commits keep overtaking also starts the snapshot's pause.
async fn enter_gate(
    txn: &mut Transaction,
    snapshot: &StatementSnapshot,
    restarts: Restarts,
) -> Result<Option<GatePass>> {
    snapshot.pause.end();
    let pass = match txn.enter_gate(&snapshot.shards).await? {
        pass if !restarts.pauses_commits() => return Ok(pass),
        Some(pass) => pass,
        None => GatePass::enter(&txn.cluster, &snapshot.shards, &txn.activity).await?,
    };
    snapshot.pause.start(&pass).await;
    Ok(Some(pass))
}

/// Takes a snapshot on every shard that is up. Statements read under it while it is in
/// [`CallScope::snapshot`](crate::statement::CallScope::snapshot). Only for READ COMMITTED.
///
/// The owner must check afterwards that the catalog has stayed the same, since a move would put rows where the snapshot
/// does not show them. A write under it can fail with `Retry::SnapshotOvertaken` or `Retry::RowMoved`, and the owner
/// must then start again, if `restarts` allows it.
pub async fn take_shared_snapshot(txn: &mut Transaction, restarts: Restarts) -> Result<StatementSnapshot> {
    let shards = txn.cluster.shard_ids().filter(|&shard| txn.cluster.shard(shard).lease.is_up()).collect();
    txn.open_implicit();
    txn.join_all(&shards).await?;
    let (snapshot, mut hold) = (new_snapshot(txn, &shards)?, FIRST_HOLD);
    loop {
        let pass = enter_gate(txn, &snapshot, restarts).await?;
        let binding = async {
            shards.iter().try_for_each(|shard| txn.request(shard).map(|each| bind_snapshot(each, &snapshot)))?;
            txn.finish_all(&shards).await.map(drop)
        };
        if under_gate(pass, hold, binding).await? {
            return Ok(StatementSnapshot { is_shared: true, ..snapshot });
        }
        shards.iter().try_for_each(|shard| txn.connection(shard).map(|each| each.close_portal(&snapshot.portal)))?;
        hold *= 2;
    }
}

pub fn release_shared_snapshot(txn: &mut Transaction, snapshot: StatementSnapshot) -> Result<()> {
    release_snapshot(txn, StatementSnapshot { is_shared: false, ..snapshot })
}

pub fn bind_snapshot(connection: &mut Connection, snapshot: &StatementSnapshot) {
    connection.as_login(|connection| {
        let parsed = connection.parse(&LENDER, |oid| oid);
        connection.bind(&snapshot.portal, parsed, &Arguments::default(), &Formats::Text);
    });
}

/// Has the snapshot's portal open the cursor that has been asked for, with the rights that the connection has now.
fn open_cursor(connection: &mut Connection, snapshot: &StatementSnapshot) {
    let Some(Definer { owner, secret }) = connection.definer().cloned() else {
        return connection.execute(&snapshot.portal, 1);
    };
    connection.run_with(
        &secret,
        "SELECT pgweave.lend_secret($1, $2, $3, $4)",
        &[&owner, &snapshot.portal, &LENDER.text],
    );
    connection.execute(&snapshot.portal, 1);
    connection.as_login(|each| each.run_text("SELECT pg_catalog.set_config('pgweave.lent_secret', '', true)", &[]));
}

pub fn release_snapshot(txn: &mut Transaction, snapshot: StatementSnapshot) -> Result<()> {
    if snapshot.is_shared {
        return Ok(());
    }
    for shard in snapshot.shards.iter() {
        txn.connection(shard)?.close_portal(&snapshot.portal);
    }
    snapshot.hold.release(txn);
    Ok(())
}

/// Takes the snapshot on every shard where a step of the plan may read. With a shared one, only prepares the steps.
pub async fn take_snapshot(ctx: &mut StatementCtx<'_>, run: &mut PlanRun<'_>, binds: &[EarlyBind<'_>]) -> Result<()> {
    let readers = run.plan.fragments().enumerate().filter(|(_, each)| matches!(each.work, Work::Read | Work::Modify));
    let readers = Vec::from_iter(readers.map(|(index, each)| (index, each, possible_shards(ctx, run, each))));
    let mut reads = Vec::from_iter(readers.iter().map(|(_, fragment, shards)| (*fragment, shards.clone())));
    for fragment in run.plan.fragments() {
        if let Target::LockRows(lock_rows) = &fragment.target {
            let own = lock_rows.reads(run.plan.values(run.arguments, &ctx.names.time, run.pruning)).into_iter();
            reads.extend(own.map(|(each, own)| (each, if own.is_empty() { ShardSet::one(run.any) } else { own })));
        }
    }
    let all = reads.iter().map(|(_, shards)| shards).chain(binds.iter().map(|bind| &bind.shards));
    let shards: ShardSet = all.flat_map(ShardSet::iter).collect();
    ctx.txn.open_implicit();
    ctx.txn.join_all(&shards).await?;
    let is_shared = run.has_shared_snapshot();
    if is_shared {
        check_covered(ctx.txn, snapshot_of(run)?, &shards)?;
    } else {
        run.snapshot = Some(new_snapshot(ctx.txn, &shards)?);
    }
    let (run, snapshot) = (&*run, snapshot_of(run)?);
    let (catalog, mut hold) = (ctx.names.catalog.clone(), FIRST_HOLD);
    let early = Vec::from_iter(readers.iter().filter(|(index, ..)| is_bound_early(run, *index)));
    loop {
        let pass = if is_shared { None } else { enter_gate(ctx.txn, snapshot, run.restarts).await? };
        let binding = async {
            for shard in shards.iter() {
                // Parsing locks the tables, which must come first: an older snapshot would find a rewritten table empty.
                let connection = ctx.txn.request(shard)?;
                let is_bound = |fragment: &Fragment| binds.iter().any(|bind| std::ptr::eq(bind.sql, &fragment.sql));
                for (fragment, _) in reads.iter().filter(|(each, own)| own.contains(shard) && !is_bound(each)) {
                    let sql = ShardSql::once(fragment.sql.text.clone(), fragment.sql.types.clone());
                    connection.parse(&sql, |oid| catalog.shard_oid(shard, oid));
                }
                for bind in binds.iter().filter(|bind| bind.shards.contains(shard)) {
                    let parsed = connection.parse(bind.sql, |oid| catalog.shard_oid(shard, oid));
                    let arguments = to_shard_arguments(&catalog, shard, &bind.sql.types, &bind.arguments);
                    connection.bind(&bind.portal, parsed, &arguments, &bind.formats);
                }
                if !is_shared {
                    bind_snapshot(connection, snapshot);
                }
                connection.execute(&snapshot.portal, 1);
                for (index, fragment, _) in early.iter().filter(|(.., own)| own.contains(shard)) {
                    let portal = early_portal(snapshot, *index);
                    queue_bind(ctx, run, shard, &fragment.sql, fragment, &Formats::Binary, &portal).await?;
                }
            }
            ctx.txn.finish_all(&shards).await.map(drop)
        };
        if under_gate(pass, hold, binding).await? {
            return ctx.txn.confirm_route();
        }
        for shard in shards.iter() {
            let connection = ctx.txn.connection(shard)?;
            connection.close_portal(&snapshot.portal);
            binds.iter().for_each(|bind| connection.close_portal(&bind.portal));
            early.iter().for_each(|(index, ..)| connection.close_portal(&early_portal(snapshot, *index)));
        }
        hold *= 2;
    }
}

/// The fragment's shards or, if a subplan will choose them, all that it can choose and that are up.
fn possible_shards(ctx: &StatementCtx<'_>, run: &PlanRun<'_>, fragment: &Fragment) -> ShardSet {
    let Target::Repartitioned(subplan) = fragment.target else { return run.shards_of(fragment, &ctx.names.time) };
    let all = run.plan.subplans[subplan].repartition.iter().flat_map(|each| each.distribution.shards.iter());
    all.filter(|&shard| ctx.txn.cluster.shard(shard).lease.is_up()).chain([run.any]).collect()
}

/// A stable function cannot open a cursor that locks rows. So such a subplan gets a portal of its own at the start.
fn is_bound_early(run: &PlanRun<'_>, index: usize) -> bool {
    let fragment = run.plan.subplans.get(index).map(|subplan| &subplan.fragment);
    fragment.is_some_and(|each| each.locks_in_place && each.work == Work::Read && each.inputs.is_empty())
}

fn early_portal(snapshot: &StatementSnapshot, index: usize) -> String {
    format!("{}_{index}", snapshot.portal)
}

pub fn snapshot_of<'r>(run: &'r PlanRun<'_>) -> Result<&'r StatementSnapshot> {
    run.snapshot.as_ref().ok_or_else(|| SqlError::internal("a statement has no snapshot"))
}

/// Fails unless the shards all have the statement's snapshot.
pub fn check_covered(txn: &Transaction, snapshot: &StatementSnapshot, shards: &ShardSet) -> Result<()> {
    let Some(shard) = shards.iter().find(|&shard| !snapshot.shards.contains(shard)) else { return Ok(()) };
    Err(txn.cluster.shard(shard).endpoint.unavailable("It was down when this statement took its snapshot."))
}

/// Starts a subplan that reads, under the statement's snapshot.
pub async fn read_subplan(
    ctx: &mut StatementCtx<'_>,
    run: &PlanRun<'_>,
    shards: &ShardSet,
    index: usize,
) -> Result<ShardStreams> {
    let subplan = &run.plan.subplans[index];
    if !is_bound_early(run, index) {
        let fragment = subplan.semijoin.as_ref().unwrap_or(&subplan.fragment);
        return read_in_snapshot(ctx, run, shards, fragment, &Formats::Binary).await;
    }
    let mut streams = ShardStreams::new(shards, early_portal(snapshot_of(run)?, index));
    streams.page = PAGE;
    Ok(streams)
}

/// Opens a cursor for the fragment under the statement's snapshot. The caller closes the streams.
pub async fn read_in_snapshot(
    ctx: &mut StatementCtx<'_>,
    run: &PlanRun<'_>,
    shards: &ShardSet,
    fragment: &Fragment,
    formats: &Formats,
) -> Result<ShardStreams> {
    let (snapshot, cursor) = (snapshot_of(run)?, ctx.txn.new_portal());
    check_covered(ctx.txn, snapshot, shards)?;
    // A function cannot be handed parameters of any types, so the shard writes them into the query as constants.
    let (pieces, rest) = split_at_parameters(&fragment.sql.text);
    let piece =
        |(text, number): (&str, usize)| format!("{}, pgweave.to_constant(${}), ", quote_literal(text), number + 1);
    let sql = format!(
        "SELECT pg_catalog.set_config('pgweave.cursor', {}, true), pg_catalog.set_config('pgweave.query', \
         pg_catalog.array_to_string(ARRAY[{}{}], ''), true) IS NULL",
        quote_literal(&cursor),
        String::from_iter(pieces.into_iter().map(piece)),
        quote_literal(rest)
    );
    let sql = ShardSql::once(sql, fragment.sql.types.clone());
    for shard in shards.iter() {
        queue_bind(ctx, run, shard, &sql, fragment, &Formats::Text, "").await?;
        let connection = ctx.txn.connection(shard)?;
        connection.execute("", 0);
        open_cursor(connection, snapshot);
        // A cursor that only raises an error has one column, which a list of formats would not fit.
        if matches!(formats, Formats::Each(_)) {
            connection.run_text("SELECT pgweave.check_cursor($1)", &[&cursor]);
        }
    }
    ctx.txn.finish_quietly(shards).await.map_err(|error| error.without(b'q').without(b'p'))?;
    let mut streams = ShardStreams::new(shards, cursor);
    (streams.fetch_as, streams.page) = (Some(formats.clone()), PAGE);
    Ok(streams)
}
