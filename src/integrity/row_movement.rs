//! Row movement: moves the rows that an update has given a key of another shard.
//!
//! The update runs on the row's old shard, with its triggers, checks and cascades. The table's guard then queues and
//! deletes the row (see `guard.sql`). The proxy stores it on its new shard, with the client's rights and without firing
//! a trigger.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::departures::{ARRIVAL_COLUMNS, ForwardingRecords, have_rows_left};
use super::foreign_keys::check_foreign_keys;
use super::rows::{TAKEN_AT_ONCE, insert_sql, table_of_row};
use crate::catalog::{Catalog, ColocatedBy, Table, Trigger};
use crate::error::{Result, Retry, SqlError, SqlState};
use crate::index::{LookupPurpose, keys_in, locate_keys, update_indexes};
use crate::placement::{ShardId, ShardSet};
use crate::sql::array_text;
use crate::statement::{PendingMovement, StatementCtx};
use crate::txn::{Queue, hold_versions, rows_of_each, set_triggers_off};
use crate::wire::{Oid, Row};

/// By table: the rows of `pgweave.take_strays`, each with the shard that it leaves.
type MovedRows<'a> = BTreeMap<Oid, Vec<(ShardId, &'a Row)>>;

fn contents<'a>(rows: &[(ShardId, &'a Row)]) -> Vec<&'a str> {
    rows.iter().map(|(_, row)| row.text(1).unwrap_or_default()).collect()
}

/// Call before a step runs on `shards`, which must have joined. `moves` is true if the step may change its rows'
/// shards. If another transaction moves a row of the `watched` tables during the step, the statement is retried.
pub fn expect_row_movement(ctx: &mut StatementCtx<'_>, shards: &ShardSet, moves: bool, watched: &[Oid]) -> Result<()> {
    let watched = if ctx.txn.needs_gate(shards) { watched } else { &[] };
    if !moves && watched.is_empty() {
        return Ok(());
    }
    ctx.txn.open_implicit();
    let watched = if watched.is_empty() { None } else { Some((hold_versions(ctx.txn, shards)?, watched.to_vec())) };
    for shard in shards.iter().filter(|_| moves) {
        ctx.txn.request(shard)?.prelude_text("SET LOCAL pgweave.moving = on");
    }
    ctx.row_movement = Some(PendingMovement { shards: shards.clone(), moves, watched });
    Ok(())
}

pub async fn finish_row_movement(ctx: &mut StatementCtx<'_>) -> Result<()> {
    let Some(PendingMovement { shards, moves, watched }) = ctx.row_movement.take() else { return Ok(()) };
    if let Some((hold, tables)) = watched {
        let have_left = have_rows_left(ctx, &hold, &tables).await?;
        hold.release(ctx.txn);
        if have_left {
            return Err(Retry::RowMoved.into());
        }
    }
    if moves { move_queued_rows(ctx, shards).await } else { Ok(()) }
}

pub async fn move_queued_rows(ctx: &mut StatementCtx<'_>, mut pending: ShardSet) -> Result<()> {
    let (catalog, secret) = (ctx.names.catalog.clone(), ctx.txn.cluster.secret.clone());
    while !pending.is_empty() {
        for shard in pending.iter() {
            let (after, most) =
                (ctx.txn.queue_position(shard, Queue::MovedRows)?.to_string(), TAKEN_AT_ONCE.to_string());
            ctx.txn.request(shard)?.run_with(
                &secret,
                "SELECT * FROM pgweave.take_strays($1, $2, $3)",
                &[&after, &most],
            );
        }
        let rows = rows_of_each(ctx.txn, &pending).await?;
        let taken: Vec<(ShardId, Vec<Row>)> = pending.iter().zip(rows).collect();
        pending = taken.iter().filter(|(_, rows)| rows.len() == TAKEN_AT_ONCE).map(|&(shard, _)| shard).collect();
        for (shard, last) in taken.iter().filter_map(|(shard, rows)| Some((*shard, rows.last()?.text(2)?))) {
            *ctx.txn.queue_position(shard, Queue::MovedRows)? = last.parse().map_err(SqlError::internal)?;
        }
        let mut by_depth = BTreeMap::<usize, MovedRows>::new();
        for (shard, row) in taken.iter().flat_map(|(shard, rows)| rows.iter().map(|row| (*shard, row))) {
            let table = table_of_row(
                &catalog,
                catalog.home_oid(shard, row.text(0).and_then(|oid| oid.parse().ok()).unwrap_or(0)),
            )?;
            by_depth.entry(catalog.depth(table)).or_default().entry(table.oid).or_default().push((shard, row));
        }
        let mut records = ForwardingRecords::default();
        for (depth, moved) in by_depth {
            if depth > 0 {
                // Update the indexes first, so that they show the parents' new shards.
                update_indexes(ctx).await?;
            }
            let (destinations, all_found) = sort_by_destination(ctx, moved).await?;
            if depth > 0 && !ctx.txn.has_snapshots() {
                // A parent may not have been committed on its shard yet.
                ctx.txn.await_commits(&destinations.keys().copied().collect()).await?;
            }
            for (shard, moved) in destinations {
                let stored = store_moved_rows(ctx, shard, &moved).await.map_err(|error| {
                    if all_found && misses_parent(&catalog, &error) {
                        Retry::RowMoved.into()
                    } else {
                        explain_rights(error)
                    }
                })?;
                for (at, &taken) in moved.values().flatten().enumerate() {
                    records.add(taken, (shard, stored.get(at)));
                }
            }
        }
        records.write(ctx.txn).await?;
    }
    Ok(())
}

/// Also returns whether every child row's parent was found.
async fn sort_by_destination<'a>(
    ctx: &mut StatementCtx<'_>,
    moved: MovedRows<'a>,
) -> Result<(BTreeMap<ShardId, MovedRows<'a>>, bool)> {
    let mut all_found = true;
    let (catalog, mut destinations) = (ctx.names.catalog.clone(), BTreeMap::<_, MovedRows>::new());
    for (oid, rows) in moved {
        let distribution =
            table_of_row(&catalog, oid)?.distribution().ok_or_else(|| SqlError::internal("a moved row has no key"))?;
        let fields = distribution.fields();
        let keys = keys_in(ctx, &contents(&rows), &fields).await?;
        for (row, shard) in rows.into_iter().zip(locate_keys(ctx, distribution, &keys, LookupPurpose::Store).await?) {
            all_found &= shard.is_some();
            destinations.entry(shard.unwrap_or(ShardId::HOME)).or_default().entry(oid).or_default().push(row);
        }
    }
    Ok((destinations, all_found))
}

/// One statement stores all the rows, so that foreign keys among them hold when they are checked. Returns their
/// [`ARRIVAL_COLUMNS`] in order, unless the role may not read those.
async fn store_moved_rows(ctx: &mut StatementCtx<'_>, shard: ShardId, moved: &MovedRows<'_>) -> Result<Vec<Row>> {
    let (catalog, only) = (ctx.names.catalog.clone(), ShardSet::one(shard));
    let tables = moved.keys().map(|&oid| table_of_row(&catalog, oid)).collect::<Result<Vec<_>>>()?;
    let arrays: Vec<String> = moved.values().map(|rows| array_text(contents(rows))).collect();
    let fires = |table: &Table| table.has_rules || table.triggers.iter().any(|each| each.fires_on(Trigger::INSERT));
    let is_unchecked = ctx.txn.top_level.parent_changes.is_moving_orphans;
    let triggers_off = !ctx.txn.is_replica()
        && (is_unchecked || tables.iter().any(|table| fires(table) || fires(catalog.root(table))));

    ctx.txn.join_to_write(&only).await?;
    let inserts = inserts_sql(&catalog, &tables, may_read_back(ctx, shard, &tables).await?);
    if triggers_off {
        set_triggers_off(ctx.txn, &only, true).await?;
    }
    for (table, rows) in tables.iter().zip(&arrays).filter(|(table, _)| table.columns.iter().any(|each| each.generated))
    {
        ctx.txn.request(shard)?.run_text("SELECT pgweave.assert_generated($1, $2)", &[&table.sql_name(), rows]);
    }
    ctx.txn.request(shard)?.run_text(&inserts, &Vec::from_iter(arrays.iter().map(String::as_str)));
    let stored = ctx.txn.finish_quietly(&only).await?.into_iter().flatten().last();
    if triggers_off {
        set_triggers_off(ctx.txn, &only, false).await?;
        for (table, rows) in tables.iter().zip(&arrays).filter(|_| !is_unchecked) {
            check_foreign_keys(ctx, shard, table, rows).await?;
        }
    }
    let count: usize = moved.values().map(Vec::len).sum();
    Ok(stored.map(|reply| reply.rows).filter(|rows| rows.len() == count).unwrap_or_default())
}

/// A role that has updated and deleted a row may read it. Child rows move without that right.
async fn may_read_back(ctx: &mut StatementCtx<'_>, shard: ShardId, tables: &[&Arc<Table>]) -> Result<bool> {
    let catalog = ctx.names.catalog.clone();
    if tables.iter().all(|table| catalog.depth(table) == 0) {
        return Ok(true);
    }
    let unreadable = "SELECT FROM pg_catalog.unnest($1::pg_catalog.text[]) name \
                      WHERE NOT pg_catalog.has_table_privilege(name, 'SELECT') OR pg_catalog.row_security_active(name)";
    let connection = ctx.txn.request(shard)?;
    connection.run_text(unreadable, &[&array_text(tables.iter().map(|table| catalog.root(table).sql_name()))]);
    Ok(connection.rows().await?.is_empty())
}

fn inserts_sql(catalog: &Catalog, tables: &[&Arc<Table>], reads_back: bool) -> String {
    let columns = if reads_back { ARRIVAL_COLUMNS } else { "NULL" };
    let insert = |(index, table): (usize, &&Arc<Table>)| {
        let insert = insert_sql(catalog.root(table), table, &format!("${}::text[]", index + 1));
        format!("t{index} AS ({insert} RETURNING {columns})")
    };
    let inserts = Vec::from_iter(tables.iter().enumerate().map(insert)).join(", ");
    let results = Vec::from_iter((0..tables.len()).map(|index| format!("TABLE t{index}"))).join(" UNION ALL ");
    format!("WITH {inserts} {results}")
}

fn misses_parent(catalog: &Catalog, error: &SqlError) -> bool {
    let is_named =
        |table: &&Arc<Table>| error.field(b's') == Some(&table.schema) && error.field(b't') == Some(&table.name);
    let is_parent_key = |table: &Arc<Table>| {
        let mut links = table.foreign_keys.iter().filter(|link| error.field(b'n') == Some(&link.name));
        links.any(|link| catalog.colocated_by(table, link) == Some(ColocatedBy::Parent))
    };
    error.is(&SqlState::FOREIGN_KEY_VIOLATION) && catalog.tables().filter(is_named).any(is_parent_key)
}

/// Row movement needs more rights than the UPDATE would on a single Postgres server, so the error says which.
fn explain_rights(error: SqlError) -> SqlError {
    if !error.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
        return error;
    }
    let hint = "The role needs the rights to select, delete and insert it, and to lock the rows that it refers to.";
    SqlError::refusal("cannot move a row to the shard of its new key", hint).detail(error.message())
}
