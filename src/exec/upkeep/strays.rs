//! Moves the rows that an update has given a key of another shard.
//!
//! The update runs where the row was, with its triggers, checks and cascades. The table's guard then takes the row out
//! (see `cluster/guard.sql`), and it is stored on its new shard with the client's rights and without firing a trigger.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{TAKEN_AT_ONCE, insert_sql, known};
use crate::catalog::{Catalog, Table, Tie, Trigger};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::Executor;
use crate::exec::index::Purpose;
use crate::index::evict_waifs_sql;
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Route, Work};
use crate::sql::{array_text, quote_literal};
use crate::txn::Queue;
use crate::wire::{Oid, Row};

const OVERTAKEN: &str = "a row moved to another shard while this statement ran, due to a concurrent update";

/// What must be seen to when the running step ends.
pub struct Departures {
    shards: ShardSet,
    /// Its own rows may leave.
    moves: bool,
    /// The query that tells whether others' have.
    watch: Option<String>,
}

impl Departures {
    pub fn overtook(error: &SqlError) -> bool {
        error.message() == OVERTAKEN
    }
}

/// Rows for one shard, by table.
type Arrivals<'a> = BTreeMap<Oid, Vec<&'a str>>;

impl Executor {
    /// Comes before a step of a plan. The shards must have joined.
    pub fn expect_departures(&mut self, shards: &ShardSet, work: Work, route: &Route) -> Result<()> {
        let moves = (route.conduct.moves_rows || route.conduct.frees_followers)
            && matches!(work, Work::Store | Work::Modify(_));
        let awaited = match &work {
            _ if !self.txn.needs_gate(shards) => &[],
            Work::Modify(table) => std::slice::from_ref(table),
            Work::Read if route.locks => &route.conduct.tables[..],
            _ => &[],
        };
        let names = awaited.iter().filter_map(|&oid| self.scope.catalog.table(oid)).map(|table| table.sql_name());
        let watch = (!awaited.is_empty())
            .then(|| format!("SELECT pgweave.watch_departures({})", quote_literal(&array_text(names))));
        if !moves && watch.is_none() {
            return Ok(());
        }
        self.txn.open_implicit();
        for shard in shards.iter() {
            let connection = self.txn.request(shard)?;
            let preludes = watch.as_deref().into_iter().chain(moves.then_some("SET LOCAL pgweave.moving = on"));
            preludes.for_each(|sql| connection.prelude_text(sql));
        }
        self.departures = Some(Departures { shards: shards.clone(), moves, watch });
        Ok(())
    }

    /// Does all that the last step's writes oblige other shards to do.
    pub async fn settle(&mut self) -> Result<()> {
        self.settle_departures().await?;
        self.settle_entries().await?;
        while !self.txn.progress.arrived.is_empty() {
            Box::pin(self.evict_waifs()).await?;
            self.carry_strays(ShardSet::one(ShardId::HOME)).await?;
            self.settle_entries().await?;
        }
        if self.txn.progress.dangling.is_empty() { Ok(()) } else { Box::pin(self.settle_dangling()).await }
    }

    /// Makes strays of the followers that have waited on the home shard for a parent that is now elsewhere.
    async fn evict_waifs(&mut self) -> Result<()> {
        let (catalog, arrived) = (self.scope.catalog.clone(), std::mem::take(&mut self.txn.progress.arrived));
        let evict = |table: &Arc<Table>| {
            let (parent, references) = catalog.leader(table).filter(|_| table.parent.is_none())?;
            let index = catalog.index_on(parent, references)?;
            let place = |name: &String| index.twin.keys.iter().position(|key| key.column.as_ref() == Some(name));
            let own = arrived.iter().filter(|(id, _)| *id == index.id);
            let keys = Vec::from_iter(own.filter_map(|(_, key)| key.get(place(references.first()?)?)));
            (!keys.is_empty()).then(|| evict_waifs_sql(&catalog, table))?.zip(Some(array_text(keys)))
        };
        let calls = Vec::from_iter(catalog.tables().filter_map(evict));
        self.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
        let connection = self.txn.request(ShardId::HOME)?;
        calls.iter().for_each(|(sql, keys)| connection.run_text(sql, &[keys]));
        connection.finish().await.map(drop)
    }

    async fn settle_departures(&mut self) -> Result<()> {
        let Some(Departures { shards, moves, watch }) = self.departures.take() else { return Ok(()) };
        if let Some(watch) = watch {
            let replies = self.txn.run_on(&shards, &watch).await?;
            if replies.iter().flatten().flat_map(|reply| &reply.rows).any(|row| row.value(0).is_some()) {
                return Err(overtaken());
            }
        }
        if moves { self.carry_strays(shards).await } else { Ok(()) }
    }

    pub(super) async fn carry_strays(&mut self, mut pending: ShardSet) -> Result<()> {
        let (catalog, secret) = (self.scope.catalog.clone(), self.txn.cluster.secret.clone());
        while !pending.is_empty() {
            for shard in pending.iter() {
                let (after, most) = (self.txn.taken(shard, Queue::Strays)?.to_string(), TAKEN_AT_ONCE.to_string());
                self.txn.request(shard)?.run_with(
                    &secret,
                    "SELECT * FROM pgweave.take_strays($1, $2, $3)",
                    &[&after, &most],
                );
            }
            let rows = self.rows_of_each(&pending).await?;
            let taken: Vec<(ShardId, Vec<Row>)> = pending.iter().zip(rows).collect();
            pending = taken.iter().filter(|(_, rows)| rows.len() == TAKEN_AT_ONCE).map(|&(shard, _)| shard).collect();
            for (shard, last) in taken.iter().filter_map(|(shard, rows)| Some((*shard, rows.last()?.text(2)?))) {
                *self.txn.taken(shard, Queue::Strays)? = last.parse().map_err(SqlError::internal)?;
            }
            let mut generations = BTreeMap::<usize, Arrivals>::new();
            for (shard, row) in taken.iter().flat_map(|(shard, rows)| rows.iter().map(|row| (*shard, row))) {
                let table = known(
                    &catalog,
                    catalog.home_oid(shard, row.text(0).and_then(|oid| oid.parse().ok()).unwrap_or(0)),
                )?;
                generations.entry(catalog.depth(table)).or_default().entry(table.oid).or_default().extend(row.text(1));
            }
            for (depth, strays) in generations {
                if depth > 0 {
                    // The index then tells where their parents have gone.
                    self.settle_entries().await?;
                }
                let (destinations, all_found) = self.destinations(strays).await?;
                if depth > 0 && !self.txn.has_snapshots() {
                    // A parent may not have been committed there yet.
                    self.txn.await_commits(&destinations.keys().copied().collect()).await?;
                }
                for (shard, arrivals) in destinations {
                    self.store_strays(shard, &arrivals).await.map_err(|error| {
                        if all_found && misses_parent(&catalog, &error) { overtaken() } else { explain_rights(error) }
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Also tells whether every follower's parent was found.
    async fn destinations<'a>(&mut self, strays: Arrivals<'a>) -> Result<(BTreeMap<ShardId, Arrivals<'a>>, bool)> {
        let mut all_found = true;
        let (catalog, mut destinations) = (self.scope.catalog.clone(), BTreeMap::<_, Arrivals>::new());
        for (oid, rows) in strays {
            let distribution =
                known(&catalog, oid)?.distribution().ok_or_else(|| SqlError::internal("a stray has no key"))?;
            let fields = distribution.fields();
            let keys = self.keys_in(&rows, &fields).await?;
            for (row, shard) in rows.into_iter().zip(self.locate(distribution, &keys, Purpose::Store).await?) {
                all_found &= shard.is_some();
                destinations.entry(shard.unwrap_or(ShardId::HOME)).or_default().entry(oid).or_default().push(row);
            }
        }
        Ok((destinations, all_found))
    }

    /// One statement stores them all, so that foreign keys among them hold when they are checked.
    async fn store_strays(&mut self, shard: ShardId, arrivals: &Arrivals<'_>) -> Result<()> {
        let (catalog, only) = (self.scope.catalog.clone(), ShardSet::one(shard));
        let tables = arrivals.keys().map(|&oid| known(&catalog, oid)).collect::<Result<Vec<_>>>()?;
        let arrays: Vec<String> = arrivals.values().map(array_text).collect();
        let insert = |(index, table): (usize, &&Arc<Table>)| {
            format!("t{index} AS ({})", insert_sql(catalog.root(table), table, &format!("${}::text[]", index + 1)))
        };
        let inserts = format!("WITH {} SELECT", Vec::from_iter(tables.iter().enumerate().map(insert)).join(", "));
        let fires = |table: &Table| table.triggers.iter().any(|each| each.fires_on(Trigger::INSERT));
        let is_unchecked = self.txn.progress.dangling.is_carrying;
        let hushed = !self.is_replica()
            && (is_unchecked || tables.iter().any(|table| fires(table) || fires(catalog.root(table))));

        self.txn.join_to_write(&only).await?;
        if hushed {
            self.set_moving(&only, true).await?;
        }
        for (table, rows) in
            tables.iter().zip(&arrays).filter(|(table, _)| table.columns.iter().any(|each| each.generated))
        {
            self.txn.request(shard)?.run_text("SELECT pgweave.assert_generated($1, $2)", &[&table.sql_name(), rows]);
        }
        self.txn.request(shard)?.run_text(&inserts, &Vec::from_iter(arrays.iter().map(String::as_str)));
        self.txn.finish_quietly(&only).await?;
        if hushed {
            self.set_moving(&only, false).await?;
            for (table, rows) in tables.iter().zip(&arrays).filter(|_| !is_unchecked) {
                self.check_foreign_keys(shard, table, rows).await?;
            }
        }
        Ok(())
    }
}

fn overtaken() -> SqlError {
    SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, OVERTAKEN).hint("Run it again.")
}

fn misses_parent(catalog: &Catalog, error: &SqlError) -> bool {
    let is_named =
        |table: &&Arc<Table>| error.field(b's') == Some(&table.schema) && error.field(b't') == Some(&table.name);
    let follows = |table: &Arc<Table>| {
        let mut links = table.foreign_keys.iter().filter(|link| error.field(b'n') == Some(&link.name));
        links.any(|link| catalog.tie(table, link) == Some(Tie::Parent))
    };
    error.is(&SqlState::FOREIGN_KEY_VIOLATION) && catalog.tables().filter(is_named).any(follows)
}

/// One Postgres would ask only for the right to update.
fn explain_rights(error: SqlError) -> SqlError {
    if !error.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
        return error;
    }
    let hint = "The role needs the rights to select, delete and insert it, and to lock the rows that it refers to.";
    SqlError::refusal("cannot move a row to the shard of its new key", hint).detail(error.message())
}
