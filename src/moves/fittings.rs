//! The triggers that a move needs on the shards: putting them there, and taking them away.

use std::sync::Arc;
use std::time::Duration;

use super::freight::Freight;
use super::journal;
use super::mover::{Mover, superseded};
use crate::catalog::{Catalog, Guard, MovingRanges, Table};
use crate::error::{Result, SqlState};
use crate::integrity::set_guard;
use crate::placement::{ShardId, ShardSet};
use crate::sql::quote_literal;

/// Other writers queue behind a lock that is waited for.
const BRIEF_WAIT: &str = "100ms";
/// Autovacuum yields only to one who has waited for `deadlock_timeout`. No writer queues behind that lock.
const VACUUM_WAIT: &str = "3s";
const LONGEST_REST: Duration = Duration::from_secs(2);
const GUARD: &str = "SELECT CASE WHEN tgnargs > 0 THEN '2' WHEN tgtype & 4 > 0 THEN '1' END \
                     FROM pg_trigger WHERE tgrelid = $1::regclass AND tgname = ' pgweave_guard_1'";

fn is_guarded(table: &Table) -> bool {
    !table.is_index_table() && table.distribution().is_some_and(|each| each.parent().is_none())
}

impl Mover {
    /// Locking a table on the source also waits for those who wrote it before they could know of the transit.
    pub async fn fit_out(&mut self, catalog: &Catalog, transit: &MovingRanges, freights: &[Freight]) -> Result<()> {
        for freight in freights {
            let (table, Some(group)) = (&freight.table, catalog.map.group(freight.group)) else { continue };
            let leaving = group.moving().filter(|&part| group.owners[part] == transit.source.0);
            let targets: ShardSet =
                leaving.filter(|_| is_guarded(table)).map(|part| ShardId(group.target_of(part))).collect();
            for shard in Vec::from_iter([transit.source].into_iter().chain(targets.iter())) {
                let (sql, mut rest) = (
                    if shard == transit.source { freight.trigger_sql() } else { String::new() },
                    Duration::from_millis(20),
                );
                while let Err(error) = self.refit(catalog, shard, table, "EXCLUSIVE", &sql).await {
                    if !error.is(&SqlState::LOCK_NOT_AVAILABLE) {
                        return Err(error);
                    }
                    self.roll_back().await;
                    self.status.detail = Some(format!("waiting for transactions that have written \"{}\"", table.name));
                    self.rest(rest).await?;
                    rest = (rest * 2).min(LONGEST_REST);
                }
            }
        }
        Ok(())
    }

    /// Gives the table the catalog's guard, and runs `sql`, in a transaction of its own.
    ///
    /// It waits for one lock only, in `mode`. If it held a weaker one meanwhile, Postgres would fail a client for a deadlock.
    async fn refit(
        &mut self,
        catalog: &Catalog,
        shard: ShardId,
        table: &Arc<Table>,
        mode: &str,
        sql: &str,
    ) -> Result<()> {
        self.session.txn.settings.set("lock_timeout", Some(VACUUM_WAIT), true);
        self.run_as_own(shard, &format!("LOCK TABLE ONLY {} IN SHARE UPDATE EXCLUSIVE MODE", table.sql_name())).await?;
        self.commit().await?;
        self.session.txn.settings.set("lock_timeout", Some(BRIEF_WAIT), true);
        self.run_as_own(shard, &format!("LOCK TABLE ONLY {} IN {mode} MODE; {sql}", table.sql_name())).await?;
        if self.number(&self.own_hand(shard), "SELECT version::text FROM pgweave.map", "").await?
            != catalog.version.unsigned_abs()
        {
            return Err(superseded());
        }
        if is_guarded(table) {
            // The catalog's schema was read before its guards were made, and pinned code may have tightened them since.
            let guard = match self.number(&self.own_hand(shard), GUARD, &table.sql_name()).await? {
                0 => Guard::Keys,
                1 => Guard::Moves,
                _ => Guard::Rows,
            };
            let txn = &mut self.session.txn;
            set_guard(txn.request(shard)?, &self.cluster.secret, catalog, table, shard, guard, true);
            txn.finish_quietly(&ShardSet::one(shard)).await?;
        }
        self.commit().await
    }

    /// Clears away what transits have left. False if some table was in use, or another transit has begun.
    pub async fn tidy(&mut self) -> Result<bool> {
        let (catalog, mut is_done) = (self.cluster.stable_catalog().await, true);
        if catalog.active_move.is_some() {
            return Ok(false);
        }
        for shard in catalog.shards().iter() {
            let found = journal::leftovers(&self.cluster, shard, catalog.version).await?;
            for (oid, name) in &found {
                let side = || catalog.indexes().map(|index| &index.index_table).find(|side| side.name == *name);
                let Some(table) =
                    catalog.table(catalog.home_oid(shard, *oid)).filter(|table| table.name == *name).or_else(side)
                else {
                    continue;
                };
                // Dropping a trigger waits for readers too, so it is first switched off.
                let name = table.sql_name();
                let exists = format!("SELECT FROM pg_trigger WHERE tgrelid = {oid} AND tgname = ' pgweave_move'");
                let body = format!(
                    "BEGIN IF EXISTS ({exists}) THEN ALTER TABLE {name} DISABLE TRIGGER \" pgweave_move\"; END IF; END"
                );
                for (mode, sql) in [
                    ("EXCLUSIVE", format!("DO {}", quote_literal(&body))),
                    ("ACCESS EXCLUSIVE", format!("DROP TRIGGER IF EXISTS \" pgweave_move\" ON {name}")),
                ] {
                    match self.refit(&catalog, shard, table, mode, &sql).await {
                        Err(error) if error.is(&SqlState::LOCK_NOT_AVAILABLE) => is_done = false,
                        other => other?,
                    }
                    self.roll_back().await;
                }
            }
            if !found.is_empty() {
                journal::leftovers(&self.cluster, shard, catalog.version).await?;
            }
        }
        Ok(is_done)
    }
}
