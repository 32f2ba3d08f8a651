//! Moves the rows that an update has given a key of another shard.
//!
//! The update runs where the row was, with its triggers, checks and cascades. The table's guard then takes the row out
//! (see `cluster/guard.sql`), and it is stored on its new shard with the client's rights and without firing a trigger.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{TAKEN_AT_ONCE, insert_sql, rows_sql};
use crate::catalog::{Catalog, ForeignKey, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::Executor;
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Route, Work};
use crate::sql::{array_text, quote_literal, quote_name};
use crate::wire::{Oid, Row};

const INSERT_EVENT: u16 = 4;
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
        let moves = route.conduct.moves_rows && matches!(work, Work::Store | Work::Modify(_));
        let awaited = match &work {
            _ if shards.len() == 1 || self.txn.has_snapshots() => &[],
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

    pub async fn settle_departures(&mut self) -> Result<()> {
        let Some(Departures { shards, moves, watch }) = self.departures.take() else { return Ok(()) };
        if let Some(watch) = watch {
            let replies = self.txn.run_on(&shards, &watch).await?;
            if replies.iter().flatten().flat_map(|reply| &reply.rows).any(|row| row.value(0).is_some()) {
                return Err(SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, OVERTAKEN).hint("Run it again."));
            }
        }
        let secret = self.txn.cluster.secret.clone();
        let mut pending = if moves { shards } else { ShardSet::default() };
        while !pending.is_empty() {
            for shard in pending.iter() {
                let most = TAKEN_AT_ONCE.to_string();
                self.txn.request(shard)?.run_text("SELECT * FROM pgweave.take_strays($1, $2)", &[&secret, &most]);
            }
            let replies = self.txn.finish_quietly(&pending).await?;
            let rows = replies.into_iter().map(|replies| replies.into_iter().flat_map(|reply| reply.rows).collect());
            let taken: Vec<(ShardId, Vec<Row>)> = pending.iter().zip(rows).collect();
            pending = taken.iter().filter(|(_, rows)| rows.len() == TAKEN_AT_ONCE).map(|&(shard, _)| shard).collect();
            for (shard, arrivals) in self.destinations(&taken).await? {
                self.store_strays(shard, &arrivals).await.map_err(explain_rights)?;
            }
        }
        Ok(())
    }

    async fn destinations<'a>(&mut self, taken: &'a [(ShardId, Vec<Row>)]) -> Result<BTreeMap<ShardId, Arrivals<'a>>> {
        let (catalog, mut by_table) = (self.scope.catalog.clone(), Arrivals::new());
        for (shard, row) in taken.iter().flat_map(|(shard, rows)| rows.iter().map(|row| (*shard, row))) {
            let table = catalog.home_oid(shard, row.text(0).and_then(|oid| oid.parse().ok()).unwrap_or(0));
            by_table.entry(table).or_default().extend(row.text(1));
        }
        let mut destinations = BTreeMap::<_, Arrivals>::new();
        for (oid, rows) in by_table {
            let table = known(&catalog, oid)?;
            let distribution = table.distribution().ok_or_else(|| SqlError::internal("a stray has no key"))?;
            let buckets =
                format!("SELECT {} FROM {}", table.bucket_sql(distribution, "(c.row)."), rows_sql(table, "$1::text[]"));
            let connection = self.txn.request(taken[0].0)?;
            connection.run_text(&buckets, &[&array_text(&rows)]);
            for (row, bucket) in rows.into_iter().zip(connection.rows().await?) {
                let owner = bucket.text(0).and_then(|text| distribution.group.owners.get(text.parse::<usize>().ok()?));
                let shard = ShardId(*owner.ok_or_else(|| SqlError::internal("a stray has no bucket"))?);
                destinations.entry(shard).or_default().entry(oid).or_default().push(row);
            }
        }
        Ok(destinations)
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
        let fires = |table: &Table| table.triggers.iter().any(|each| each.enabled && each.events & INSERT_EVENT != 0);
        let is_replica = self.txn.settings.current.get("session_replication_role") == Some("replica");
        let hushed = !is_replica && tables.iter().any(|table| fires(table) || fires(catalog.root(table)));

        self.txn.join_all(&only).await?;
        self.txn.note_write(shard)?;
        if hushed {
            self.set_moving(&only, true).await?;
        }
        self.txn.request(shard)?.run_text(&inserts, &Vec::from_iter(arrays.iter().map(String::as_str)));
        self.txn.finish_quietly(&only).await?;
        if hushed {
            self.set_moving(&only, false).await?;
            for (table, rows) in tables.iter().zip(&arrays) {
                self.check_foreign_keys(shard, table, rows).await?;
            }
        }
        Ok(())
    }

    /// Postgres's own checks are triggers, and were hushed with the users'.
    async fn check_foreign_keys(&mut self, shard: ShardId, table: &Table, rows: &str) -> Result<()> {
        let catalog = self.scope.catalog.clone();
        for link in &table.foreign_keys {
            let target = known(&catalog, link.target)?;
            // A key to a partitioned table is repeated for each of its partitions.
            if table
                .foreign_keys
                .iter()
                .any(|other| Some(other.target) == target.parent && other.columns == link.columns)
            {
                continue;
            }
            let connection = self.txn.request(shard)?;
            connection.run_text(&orphan_sql(table, link, target), &[rows]);
            if let Some(orphan) = connection.rows().await?.first() {
                return Err(orphan_error(table, link, target, orphan.text(0).unwrap_or_default()));
            }
        }
        Ok(())
    }
}

fn known(catalog: &Catalog, oid: Oid) -> Result<&Arc<Table>> {
    catalog.table(oid).ok_or_else(|| SqlError::internal("a moved row's table is unknown"))
}

fn orphan_sql(table: &Table, link: &ForeignKey, target: &Table) -> String {
    let own: Vec<String> = link.columns.iter().map(|name| format!("(c.row).{}", quote_name(name))).collect();
    let equal = link.target_columns.iter().zip(&own).map(|(name, own)| format!("t.{} = {own}", quote_name(name)));
    let (values, exempt_nulls) = (own.join(", "), if link.match_full { own.len() } else { 1 });
    format!(
        "SELECT pg_catalog.concat_ws(', ', {values}) FROM {} WHERE pg_catalog.num_nulls({values}) < {exempt_nulls} \
         AND NOT EXISTS (SELECT FROM {} t WHERE {} FOR KEY SHARE) LIMIT 1",
        rows_sql(table, "$1::text[]"),
        target.sql_name(),
        Vec::from_iter(equal).join(" AND ")
    )
}

fn orphan_error(table: &Table, link: &ForeignKey, target: &Table, values: &str) -> SqlError {
    if table.deferrable || target.row_security {
        let reason =
            format!("cannot tell whether a row that moves to another shard obeys foreign key \"{}\"", link.name);
        return SqlError::refusal(reason, "Store the row that it refers to first, where this role can see it.");
    }
    let message =
        format!("insert or update on table \"{}\" violates foreign key constraint \"{}\"", table.name, link.name);
    SqlError::new(SqlState::FOREIGN_KEY_VIOLATION, message)
        .detail(format!("Key ({})=({values}) is not present in table \"{}\".", link.columns.join(", "), target.name))
        .with(b's', &table.schema)
        .with(b't', &table.name)
        .with(b'n', &link.name)
}

/// One Postgres would ask only for the right to update.
fn explain_rights(error: SqlError) -> SqlError {
    if !error.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
        return error;
    }
    let hint = "The role needs the rights to select, delete and insert it, and to lock the rows that it refers to.";
    SqlError::refusal("cannot move a row to the shard of its new key", hint).detail(error.message())
}
