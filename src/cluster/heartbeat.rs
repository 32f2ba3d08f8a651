//! Holds a [`Lease`](super::lease::Lease) on one shard. Each heartbeat also looks for DDL that is committing, and for a
//! restore of the shard.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::activity::ActivityState;
use super::install::FORMAT;
use super::sole_proxy::Standing;
use super::stored_catalog::{LATER_CHANGES, follow_changes, load_catalog};
use super::{Cluster, Interrupt, Shard, lock, recovery};
use crate::backend::{Connection, Settings};
use crate::catalog::{Catalog, Map, Origin, SNAPSHOT_COLUMNS, Snapshot, is_restored, missing_from, with_restored};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::wire::{Oid, Row};

const HEARTBEAT: Duration = Duration::from_millis(200);
/// Shorter, since each cutover of a move waits for every proxy's next heartbeat.
const HEARTBEAT_DURING_MOVES: Duration = Duration::from_millis(25);

pub(super) async fn run(cluster: Arc<Cluster>, id: ShardId) {
    let shard = cluster.shard(id);
    loop {
        let mut heartbeat = Heartbeat { cluster: &cluster, id, shard, was_held: false, silent: false, settled: 0 };
        let Err(error) = heartbeat.hold().await;
        shard.lease.set_sole(false);
        shard.lease.expire();
        if heartbeat.was_held && !heartbeat.silent {
            // One lost connection does not show that the shard is down, so reconnect at once.
            continue;
        }
        shard.endpoint.close_all();
        if shard.lease.give_up(error.clone()) {
            tracing::warn!(shard = shard.name(), "{}", error.to_string().replace('\n', " "));
        }
        shard.lease.wait_for_heartbeat(HEARTBEAT).await;
    }
}

struct Heartbeat<'a> {
    cluster: &'a Cluster,
    id: ShardId,
    shard: &'a Shard,
    was_held: bool,
    silent: bool,
    /// The `settled` column of this proxy's row in `pgweave.proxies`: the last move announcement that it acknowledged.
    settled: i64,
}

impl Heartbeat<'_> {
    async fn hold(&mut self) -> Result<std::convert::Infallible> {
        let lease = &self.shard.lease;
        let mut connection = self.connect().await?;
        self.acquire(&mut connection).await?;
        // Verify before any write, since a restore may still be loading pgweave's own tables.
        let origin = self.verify(&mut connection).await?;
        self.register(&mut connection).await?;
        let heartbeat = format!(
            "SELECT pg_try_advisory_xact_lock_shared({0}, 1), to_regclass('pgweave.map')::oid = {1}, \
                 pg_try_advisory_xact_lock({0}, 2)",
            lock::CATALOG,
            origin.map
        );
        lease.revoke();
        let mut standing = Standing::Newcomer;
        loop {
            if lease.take_revocation() {
                recovery::resolve_before_use(self.cluster, self.id).await?;
            }
            let asked = Instant::now();
            let answer = self.ask(&mut connection, &heartbeat, &[]).await?;
            // Check for a restore on every heartbeat: `pg_restore --clean` ends no connection, and a move may publish a
            // catalog that it read before the restore.
            if !is_true(&answer, 1) || self.cluster.catalog().origin(self.id).is_some_and(|known| known != origin) {
                self.shard.endpoint.close_all();
                return Err(self.shard.endpoint.unavailable("It is being restored."));
            }
            if !is_true(&answer, 0) {
                self.yield_to_ddl(&mut connection).await?;
                continue;
            }
            while let Some((next, sql)) = standing.next(self.cluster, self.id, is_true(&answer, 2))
                && is_true(&self.ask(&mut connection, &sql, &[]).await?, 0)
            {
                standing = next.adopt(self.cluster, self.id);
            }
            if standing == Standing::Newcomer {
                // The sole proxy gives way at its next heartbeat.
                tokio::time::sleep(HEARTBEAT_DURING_MOVES).await;
                continue;
            }
            if !self.was_held && !lease.is_up() {
                tracing::info!(shard = self.shard.name(), "the shard is back");
            }
            self.was_held = true;
            lease.extend(asked);
            self.acknowledge_move(&mut connection).await?;
            let period = if self.cluster.catalog().map.job.is_some() { HEARTBEAT_DURING_MOVES } else { HEARTBEAT };
            tokio::select! {
                () = lease.wait_for_heartbeat(period) => {}
                unexpected = connection.next() => drop(unexpected?),
            }
        }
    }

    /// If a move takes rows off this shard, records in `pgweave.proxies` that every statement routed before the move
    /// was announced has ended. The move waits for that.
    async fn acknowledge_move(&mut self, connection: &mut Connection) -> Result<()> {
        let catalog = self.cluster.catalog();
        let Some(active_move) =
            catalog.active_move.as_ref().filter(|each| each.source == self.id && each.since > self.settled)
        else {
            return Ok(());
        };
        let is_unaware = |state: &ActivityState| {
            state
                .tables
                .as_ref()
                .is_some_and(|tables| state.routed < active_move.since && active_move.ranges.affects(&catalog, tables))
        };
        if !self.cluster.activities.iter().any(|activity| is_unaware(&activity.state())) {
            let post = format!(
                "UPDATE pgweave.proxies SET settled = {} WHERE proxy = {}",
                active_move.since, self.cluster.proxy
            );
            self.ask(connection, &post, &[]).await?;
            self.settled = active_move.since;
        }
        Ok(())
    }

    async fn connect(&mut self) -> Result<Connection> {
        self.shard.endpoint.find_primary().await?;
        let mut connection = Connection::open(&self.shard.endpoint, &self.shard.endpoint.own_login(), 16).await?;
        let time_limit = self.shard.endpoint.timeout.as_millis();
        let mut settings = Settings::default();
        settings.set("idle_session_timeout", Some(&(time_limit * 3 / 2 + HEARTBEAT.as_millis()).to_string()));
        settings.set("lock_timeout", Some(&(time_limit / 2).max(1).to_string()));
        self.ask(&mut connection, &settings.change_from(&Settings::default(), false).unwrap_or_default(), &[]).await?;

        let identity = "SELECT cluster_id || ':' || shard_id, format FROM pgweave.identity";
        let identity = self.ask(&mut connection, identity, &[]).await.map_err(|error| match error.is_in("42") {
            true => self.shard.endpoint.unavailable(format!("It may be being restored: {}.", error.message())),
            false => error,
        })?;
        let field = |index| identity.first().and_then(|row| row.text(index));
        if field(0) != Some(&format!("{}:{}", self.cluster.id, self.id.0)) {
            return Err(self.shard.endpoint.unavailable("Its address now leads to another database."));
        }
        if field(1) != Some(&FORMAT.to_string()) {
            let cause = "It has the stored format of another release. Restart the proxies, of the newer release.";
            return Err(self.shard.endpoint.unavailable(cause));
        }
        Ok(connection)
    }

    /// Makes sure that the catalog describes the shard. After a restore, reads the shard's new OIDs.
    async fn verify(&mut self, connection: &mut Connection) -> Result<Origin> {
        let (catalog, id, endpoint) = (self.cluster.catalog(), self.id, &self.shard.endpoint);
        let read =
            "SELECT pgweave.origin(), pgweave.read_oids(), (SELECT placements FROM pgweave.map WHERE version < $1)";
        let rows = self.ask(connection, read, &[&catalog.version.to_string()]).await?;
        let (origin, oids) = (json(&rows, 0)?, json(&rows, 1)?);
        let is_behind = catalog.shards().contains(id) && rows.first().is_some_and(|row| row.value(2).is_some());
        if is_behind && !json::<Map>(&rows, 2)?.places_like(&catalog.map) {
            return Err(endpoint.unavailable(
                "It has been put back to before a change of the shard map, so its rows are not where they are sought. \
                 Restore every shard to the same moment, and restart the proxies.",
            ));
        }
        if !is_restored(&catalog, id, origin, &oids) {
            return Ok(origin);
        }
        let restoring =
            "SELECT true FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg_restore'";
        if is_true(&self.ask(connection, restoring, &[]).await?, 0) {
            return Err(endpoint.unavailable("It is being restored."));
        }
        let rows = self.ask(connection, "SELECT pgweave.read_oids(), pgweave.read_schema()", &[]).await?;
        let (oids, schema) = (json(&rows, 0)?, json(&rows, 1)?);
        if let Some(missing) = missing_from(&catalog, &schema) {
            return Err(endpoint.unavailable(format!(
                "It has been restored, and lacks {missing}. Let the restore finish, or create that directly on the shard."
            )));
        }
        self.ask(connection, "SELECT pgweave.reset_rights()", &[]).await?;
        let revised = self.cluster.revise(|catalog| with_restored(catalog, id, origin, &oids, &schema));
        revised.map_err(|error| endpoint.unavailable(format!("It has been restored, and {}.", error.message())))?;
        tracing::info!(shard = endpoint.name(), "the shard has been restored or upgraded; its OIDs were read again");
        Ok(origin)
    }

    async fn register(&mut self, connection: &mut Connection) -> Result<()> {
        let register = format!(
            "WITH gone AS (DELETE FROM pgweave.proxies WHERE proxy <> $1 AND pg_try_advisory_xact_lock({0}, proxy)), \
                  quiet AS (DELETE FROM pgweave.waits WHERE seen < now() - interval '1 hour') \
             INSERT INTO pgweave.proxies SELECT $1, decode($2, 'hex') FROM pg_advisory_lock_shared({0}, $1) \
             ON CONFLICT DO NOTHING",
            lock::PROXY
        );
        self.ask(connection, &register, &[&self.cluster.proxy.to_string(), &self.cluster.secret.digest()])
            .await
            .map(drop)
    }

    async fn ask(&mut self, connection: &mut Connection, sql: &str, arguments: &[&str]) -> Result<Vec<Row>> {
        connection.run_text(sql, arguments);
        let answer = timeout(self.shard.endpoint.timeout, connection.rows()).await;
        self.silent = answer.is_err();
        answer.unwrap_or_else(|_| Err(self.shard.endpoint.timed_out()))
    }

    /// Takes the lease's lock, which waits for any DDL that is committing, and loads the catalog if a newer one is
    /// stored.
    async fn acquire(&mut self, connection: &mut Connection) -> Result<()> {
        let take =
            format!("SELECT pg_advisory_xact_lock_shared({0}, 1), pg_advisory_lock_shared({0}, 2)", lock::CATALOG);
        while let Err(error) = self.ask(connection, &take, &[]).await {
            if !error.is(&SqlState::LOCK_NOT_AVAILABLE) {
                return Err(error);
            }
        }
        if let Some(catalog) = self.newer_catalog(connection).await? {
            self.cluster.publish(catalog);
        }
        Ok(())
    }

    async fn newer_catalog(&mut self, connection: &mut Connection) -> Result<Option<Arc<Catalog>>> {
        let (known, proposed) = (self.cluster.catalog(), self.cluster.proposed.lock().upgrade());
        let author = proposed.as_ref().map_or(String::new(), |catalog| self.cluster.author_of(catalog));
        let newer = format!(
            "SELECT version, CASE WHEN author IS DISTINCT FROM $2 THEN {LATER_CHANGES} END, edition FROM pgweave.map WHERE version > $1"
        );
        let rows = self.ask(connection, &newer, &[&known.version.to_string(), &author]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let (version, Some(changes)) = (json(&rows, 0)?, row.text(1)) else { return Ok(proposed) };
        if version <= self.cluster.catalog().version {
            return Ok(None);
        }
        if let Some(catalog) = follow_changes(&known, version, json(&rows, 2)?, changes)? {
            return Ok(Some(Arc::new(catalog)));
        }
        // Moves keep the edition, and the snapshot.
        let whole = format!(
            "SELECT version, placements, stored.*, edition FROM pgweave.map LEFT JOIN LATERAL (SELECT {SNAPSHOT_COLUMNS} \
             WHERE edition <> $1) stored ON true"
        );
        let rows = self.ask(connection, &whole, &[&known.map.edition.to_string()]).await?;
        let (version, text) = (json(&rows, 0)?, |index| rows.first().and_then(|row| row.text(index)));
        if version <= self.cluster.catalog().version {
            return Ok(None);
        }
        let snapshot = text(2).zip(text(3)).map(|(snapshot, changes)| Snapshot::load(snapshot, changes));
        let snapshot = snapshot.unwrap_or_else(|| Ok(known.snapshot.clone()))?;
        Ok(Some(Arc::new(load_catalog(version, json(&rows, 4)?, text(1).unwrap_or_default(), snapshot)?)))
    }

    /// Lets DDL commit: cancels the statements whose tables it moves, releases the lease's lock, and takes it again.
    /// The DDL has those tables locked, so the cancelled statements have done nothing to them yet.
    async fn yield_to_ddl(&mut self, connection: &mut Connection) -> Result<()> {
        let _pause = self.cluster.pause_statements();
        let moved = format!(
            "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND classid = {} \
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            lock::MOVED
        );
        let moved = self.ask(connection, &moved, &[]).await?;
        let moved: Vec<Oid> = moved.iter().filter_map(|row| row.text(0)?.parse().ok()).collect();
        let stale = self.cluster.activities.iter().filter(|_| !moved.is_empty()).filter_map(|activity| {
            let state = activity.state();
            let affected = state.tables.as_ref()?.iter().any(|table| moved.contains(table));
            affected.then_some((activity.clone(), state.running?))
        });
        let stale: Vec<_> = stale.collect();
        join_all(stale.iter().map(|(activity, started)| activity.interrupt(self.cluster, *started, Interrupt::Moved)))
            .await;
        self.ask(connection, &format!("SELECT pg_advisory_unlock_shared({}, 2)", lock::CATALOG), &[]).await?;
        self.acquire(connection).await
    }
}

fn is_true(rows: &[Row], column: usize) -> bool {
    rows.first().and_then(|row| row.text(column)) == Some("t")
}

fn json<T: DeserializeOwned>(rows: &[Row], column: usize) -> Result<T> {
    serde_json::from_slice(rows.first().and_then(|row| row.value(column)).unwrap_or_default())
        .map_err(SqlError::internal)
}
