//! Makes the shards' rows and triggers agree with a new catalog, inside the DDL's own transaction.
//!
//! Tables whose rows move are locked on every shard until it commits.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::{Catalog, Placement, RelationKind, Table};
use crate::error::{Result, SqlError};
use crate::exec::Executor;
use crate::placement::{ShardId, ShardSet};
use crate::plan::default_sql;
use crate::sql::command::Isolation;
use crate::sql::quote_name;
use crate::wire::{Oid, read_error};

/// With these, text that one shard writes means the same to another, and no row is hidden.
const EXACT: [(&str, &str); 5] = [
    ("extra_float_digits", "3"),
    ("datestyle", "ISO, MDY"),
    ("intervalstyle", "postgres"),
    ("row_security", "off"),
    ("xmloption", "content"),
];
const SENT_AT_ONCE: usize = 128 << 10;

impl Executor {
    pub async fn relocate(&mut self, old: &Catalog, new: &Catalog, retyped: &BTreeSet<Oid>) -> Result<()> {
        let before = |table: &Table| old.table(table.oid).map_or(Placement::Local, |old| old.placement.clone());
        let rekeyed = new.distributed_leaves(retyped.iter().copied());
        let changes = |table: &&Arc<Table>| !before(table).is_like(&table.placement) || rekeyed.contains(&table.oid);
        let changed: Vec<&Arc<Table>> =
            new.tables().filter(changes).filter(|table| table.placement != Placement::Undeclared).collect();
        let committed = self.txn.cluster.catalog();
        if self.txn.isolation() > Isolation::ReadCommitted
            && let Some(table) = changed.iter().find(|table| committed.table(table.oid).is_some())
        {
            let reason = format!("cannot move the rows of \"{}\" under a snapshot that may miss some", table.name);
            return Err(SqlError::refusal(reason, "Use a READ COMMITTED transaction."));
        }
        if !changed.is_empty() {
            let names: Vec<String> = changed.iter().map(|table| table.sql_name()).collect();
            let connection = self.txn.request(ShardId::HOME)?;
            names.iter().for_each(|name| connection.run_text("SELECT pgweave.assert_owner($1)", &[name]));
            connection.finish().await?;
            let lock = format!("LOCK TABLE {} IN ACCESS EXCLUSIVE MODE", names.join(", "));
            for shard in new.shards().iter() {
                self.txn.run_on(&ShardSet::one(shard), &lock).await?;
            }
            let mut moving = Vec::new();
            for table in changed.iter().filter(|table| table.kind == RelationKind::Table) {
                let holders = self.shards_with_rows(table, &new.shards()).await?;
                moving.extend((!holders.is_empty()).then(|| (&***table, before(table), holders)));
            }
            self.move_rows(&moving, &new.shards()).await?;
        }
        self.check_new_columns(old, new, retyped).await?;
        self.install_triggers(old, new, &changed).await
    }

    pub async fn shards_with_rows(&mut self, table: &Table, shards: &ShardSet) -> Result<ShardSet> {
        let saved = self.txn.settings.clone();
        self.txn.settings.set("row_security", Some("off"), true);
        let replies = self.txn.run_on(shards, &format!("SELECT FROM ONLY {} LIMIT 1", table.sql_name())).await?;
        self.txn.settings = saved;
        Ok(shards
            .iter()
            .zip(replies)
            .filter(|(_, replies)| replies.iter().any(|reply| !reply.rows.is_empty()))
            .map(|(shard, _)| shard)
            .collect())
    }

    /// Each table comes with its old placement and the shards that have rows of it.
    pub async fn move_rows(&mut self, tables: &[(&Table, Placement, ShardSet)], shards: &ShardSet) -> Result<()> {
        if tables.is_empty() {
            return Ok(());
        }
        let saved = self.txn.settings.clone();
        EXACT.into_iter().for_each(|(name, value)| self.txn.settings.set(name, Some(value), true));
        self.set_moving(shards, true).await?;
        for (table, before, holders) in tables {
            match (before, &table.placement) {
                // New shards lack the rows.
                (Placement::Reference, Placement::Reference) => {
                    for to in shards.iter().filter(|&shard| !holders.contains(shard)) {
                        self.copy_rows(table, ShardId::HOME, to, "true").await?;
                    }
                }
                (Placement::Reference, _) => {}
                (_, Placement::Reference) => {
                    for from in holders.iter().filter(|&shard| shard != ShardId::HOME) {
                        self.copy_rows(table, from, ShardId::HOME, "true").await?;
                        self.txn
                            .run_on(&ShardSet::one(from), &format!("DELETE FROM ONLY {}", table.sql_name()))
                            .await?;
                    }
                    for to in shards.iter().skip(1) {
                        self.copy_rows(table, ShardId::HOME, to, "true").await?;
                    }
                }
                _ => {
                    for (from, to) in holders
                        .iter()
                        .flat_map(|from| shards.iter().map(move |to| (from, to)))
                        .filter(|(from, to)| from != to)
                    {
                        self.copy_rows(table, from, to, &table.belongs_sql(to, "")).await?;
                    }
                }
            }
            for shard in holders.iter() {
                self.txn.request(shard)?.query(&format!(
                    "DELETE FROM ONLY {} WHERE NOT {}",
                    table.sql_name(),
                    table.belongs_sql(shard, "")
                ));
            }
            self.txn.finish_all(holders).await?;
        }
        self.set_moving(shards, false).await?;
        self.txn.settings = saved;
        Ok(())
    }

    /// While it is on, rows fire no trigger and no foreign key's check.
    pub async fn set_moving(&mut self, shards: &ShardSet, moving: bool) -> Result<()> {
        let secret = self.txn.cluster.secret.clone();
        for shard in shards.iter() {
            self.txn.request(shard)?.run_text("SELECT pgweave.set_moving($1, $2)", &[&secret, &moving.to_string()]);
        }
        self.txn.finish_quietly(shards).await.map(drop)
    }

    async fn copy_rows(&mut self, table: &Table, from: ShardId, to: ShardId, condition: &str) -> Result<()> {
        let columns = table.stored_columns().map(|column| quote_name(&column.name)).collect::<Vec<_>>().join(", ");
        self.txn
            .request(from)?
            .query(&format!("COPY (SELECT {columns} FROM ONLY {} WHERE {condition}) TO STDOUT", table.sql_name()));
        self.txn.request(to)?.start_copy(&format!("COPY {} ({columns}) FROM STDIN", table.sql_name())).await?;
        loop {
            let frame = self.txn.connection(from)?.next().await?;
            let target = self.txn.connection(to)?;
            match frame.kind() {
                b'd' => target.buffer().extend_from_slice(frame.bytes()),
                b'E' => return Err(read_error(&frame).without(b'P')),
                b'Z' => break,
                _ => {}
            }
            if target.queued() > SENT_AT_ONCE {
                target.flush().await?;
            }
        }
        self.txn.connection(to)?.end_copy();
        self.txn.finish_quietly(&ShardSet::one(to)).await.map(drop)
    }

    /// Each shard fills in a new or altered column by itself, which is wrong if they do not agree on its values.
    async fn check_new_columns(&mut self, old: &Catalog, new: &Catalog, retyped: &BTreeSet<Oid>) -> Result<()> {
        let hint = "Add the column without a default. Then set the default, and fill the column with UPDATE.";
        for (table, was) in new
            .tables()
            .filter_map(|table| Some((table, old.table(table.oid)?)))
            .filter(|(table, was)| table.columns != was.columns || retyped.contains(&table.oid))
        {
            let mut added =
                table.columns.iter().filter(|column| was.columns.iter().all(|known| known.number != column.number));
            let drawn = added.find(|column| {
                default_sql(new, table, column).map_or(true, |default| default.is_some_and(|(_, home)| home))
            });
            match (&was.placement, drawn) {
                (Placement::Hash(_), Some(column))
                    if table.kind == RelationKind::Table
                        && !self.shards_with_rows(table, &new.shards()).await?.is_empty() =>
                {
                    let reason = format!(
                        "each shard would fill column \"{}\" from its own copy of a sequence or table",
                        column.name
                    );
                    return Err(SqlError::refusal(reason, hint));
                }
                (Placement::Reference, _) => {
                    let sum = format!(
                        "SELECT sum(pg_catalog.hashtextextended(pgweave.to_text(t.*), 0)) FROM {} t",
                        table.sql_name()
                    );
                    let replies = self.txn.run_on(&new.shards(), &sum).await?;
                    let sums: BTreeSet<_> =
                        replies.iter().flatten().flat_map(|reply| &reply.rows).map(|row| row.value(0)).collect();
                    if sums.len() > 1 {
                        return Err(SqlError::refusal(
                            format!("the copies of reference table \"{}\" would get different values", table.name),
                            hint,
                        ));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
