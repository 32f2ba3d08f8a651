//! Installs and removes the triggers that a move needs: the capture triggers that fill the change log, and guards that
//! know which shard ranges are moving.

use std::sync::Arc;
use std::time::Duration;

use super::copier::TableCopier;
use super::journal;
use super::worker::{MoveWorker, superseded};
use crate::catalog::{Catalog, Guard, MovingRanges, Table};
use crate::error::{Result, SqlState};
use crate::integrity::set_guard;
use crate::placement::{ShardId, ShardSet};
use crate::sql::quote_literal;

/// A short `lock_timeout`, because clients' writes queue behind a lock request.
const BRIEF_WAIT: &str = "100ms";
/// Autovacuum is cancelled only for a session that has waited for `deadlock_timeout`. No writer queues behind a request
/// for `SHARE UPDATE EXCLUSIVE`, so this wait can be long.
const VACUUM_WAIT: &str = "3s";
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
const GUARD: &str = "SELECT CASE WHEN tgnargs > 0 THEN '2' WHEN tgtype & 4 > 0 THEN '1' END \
                     FROM pg_trigger WHERE tgrelid = $1::regclass AND tgname = ' pgweave_guard_1'";

fn is_guarded(table: &Table) -> bool {
    !table.is_index_table() && table.distribution().is_some_and(|each| each.parent().is_none())
}

/// Locking each table on the source also waits for the transactions that wrote it before the move was announced.
pub async fn install_capture_triggers(
    worker: &mut MoveWorker,
    catalog: &Catalog,
    active_move: &MovingRanges,
    copiers: &[TableCopier],
) -> Result<()> {
    for copier in copiers {
        let (table, Some(group)) = (&copier.table, catalog.map.group(copier.group)) else { continue };
        let leaving = group.moving().filter(|&range| group.owners[range] == active_move.source.0);
        let targets: ShardSet =
            leaving.filter(|_| is_guarded(table)).map(|range| ShardId(group.target_of(range))).collect();
        for shard in Vec::from_iter([active_move.source].into_iter().chain(targets.iter())) {
            let (sql, mut backoff) = (
                if shard == active_move.source { copier.trigger_sql() } else { String::new() },
                Duration::from_millis(20),
            );
            while let Err(error) = alter_triggers(worker, catalog, shard, table, "EXCLUSIVE", &sql).await {
                if !error.is(&SqlState::LOCK_NOT_AVAILABLE) {
                    return Err(error);
                }
                worker.roll_back().await;
                worker.status.detail = Some(format!("waiting for transactions that have written \"{}\"", table.name));
                worker.sleep(backoff).await?;
                backoff = (backoff * 2).min(LONGEST_BACKOFF);
            }
        }
    }
    Ok(())
}

/// Runs `sql` and replaces the table's guard with the one for `catalog`, in a transaction of its own.
///
/// That transaction takes only one lock, in `mode`. Upgrading from a weaker lock could deadlock with a client, and
/// Postgres might then abort the client.
async fn alter_triggers(
    worker: &mut MoveWorker,
    catalog: &Catalog,
    shard: ShardId,
    table: &Arc<Table>,
    mode: &str,
    sql: &str,
) -> Result<()> {
    worker.session.txn.settings.set("lock_timeout", Some(VACUUM_WAIT), true);
    worker.run_as_own(shard, &format!("LOCK TABLE ONLY {} IN SHARE UPDATE EXCLUSIVE MODE", table.sql_name())).await?;
    worker.commit().await?;
    worker.session.txn.settings.set("lock_timeout", Some(BRIEF_WAIT), true);
    worker.run_as_own(shard, &format!("LOCK TABLE ONLY {} IN {mode} MODE; {sql}", table.sql_name())).await?;
    if worker.query_number(&worker.proxy_runner(shard), "SELECT version::text FROM pgweave.map", "").await?
        != catalog.version.unsigned_abs()
    {
        return Err(superseded());
    }
    if is_guarded(table) {
        // Ask the shard which guard it has. The catalog's schema was read before the guards were installed, and code
        // that ran with `pgweave.key` may have made them stricter since.
        let guard = match worker.query_number(&worker.proxy_runner(shard), GUARD, &table.sql_name()).await? {
            0 => Guard::Keys,
            1 => Guard::Moves,
            _ => Guard::Rows,
        };
        let txn = &mut worker.session.txn;
        set_guard(txn.request(shard)?, &worker.cluster.secret, catalog, table, shard, guard, true);
        txn.finish_quietly(&ShardSet::one(shard)).await?;
    }
    worker.commit().await
}

/// Removes the triggers and records that earlier moves have left. Returns false if a table was in use, or another move
/// has begun.
pub async fn clean_up(worker: &mut MoveWorker) -> Result<bool> {
    let (catalog, mut is_done) = (worker.cluster.stable_catalog().await, true);
    if catalog.active_move.is_some() {
        return Ok(false);
    }
    for shard in catalog.shards().iter() {
        let found = journal::leftovers(&worker.cluster, shard, catalog.version).await?;
        for (oid, name) in &found {
            let index_table =
                || catalog.indexes().map(|index| &index.index_table).find(|index_table| index_table.name == *name);
            let Some(table) =
                catalog.table(catalog.home_oid(shard, *oid)).filter(|table| table.name == *name).or_else(index_table)
            else {
                continue;
            };
            // Dropping a trigger waits for readers too, so disable it first, which waits only for writers.
            let name = table.sql_name();
            let exists = format!("SELECT FROM pg_trigger WHERE tgrelid = {oid} AND tgname = ' pgweave_move'");
            let body = format!(
                "BEGIN IF EXISTS ({exists}) THEN ALTER TABLE {name} DISABLE TRIGGER \" pgweave_move\"; END IF; END"
            );
            for (mode, sql) in [
                ("EXCLUSIVE", format!("DO {}", quote_literal(&body))),
                ("ACCESS EXCLUSIVE", format!("DROP TRIGGER IF EXISTS \" pgweave_move\" ON {name}")),
            ] {
                match alter_triggers(worker, &catalog, shard, table, mode, &sql).await {
                    Err(error) if error.is(&SqlState::LOCK_NOT_AVAILABLE) => is_done = false,
                    other => other?,
                }
                worker.roll_back().await;
            }
        }
        if !found.is_empty() {
            journal::leftovers(&worker.cluster, shard, catalog.version).await?;
        }
    }
    Ok(is_done)
}
