//! The end of every DDL: the schema is read back, and the shards are made to agree with the catalog that follows.

use std::sync::Arc;

use crate::catalog::{self, Catalog, Changes, Need, Snapshot};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::Executor;
use crate::placement::ShardId;
use crate::txn::Draft;
use crate::wire::{Arguments, Formats};

impl Executor {
    /// Keeps the new catalog for COMMIT.
    pub async fn finish_ddl(&mut self, base: &Catalog, changes: Changes) -> Result<()> {
        let snapshot = self.read_snapshot(base).await?;
        if let Some(&oid) = base.recreated_tables(&snapshot)?.first() {
            let name = snapshot.schema.relations.iter().find(|each| each.oid == oid).map_or("", |each| &each.name);
            let message = format!("table \"{name}\" was dropped and created again directly on the home shard");
            return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .hint("Restart a proxy, which takes it in. Then run the statement again."));
        }
        self.follow_schema(base, snapshot, changes).await
    }

    pub(super) async fn follow_schema(
        &mut self,
        base: &Catalog,
        snapshot: Arc<Snapshot>,
        mut changes: Changes,
    ) -> Result<()> {
        let (mut new, notices) = self.reconcile(base, snapshot, &mut changes).await?;
        if changes.is_online {
            new = self.stage(base, new).await?;
        }
        let mut moved = self.txn.state.draft.as_ref().map(|draft| draft.moved.clone()).unwrap_or_default();
        let has_moved = |old: &&Arc<catalog::Table>| {
            new.table(old.oid).is_none_or(|table| {
                let stays = changes.is_online && new.stays_home(base, table);
                !stays && (!old.routes_like(table) || !new.is_placed_as_in(base, table))
            })
        };
        moved.extend(base.tables_and_sides().filter(has_moved).map(|old| old.oid));
        let new = Arc::new(new);
        self.relocate(base, &new, &changes).await?;
        self.txn.state.draft = Some(Arc::new(Draft { catalog: new.clone(), moved, is_move: false }));
        self.check_ties(base, &new).await?;
        self.build_indexes(base, &new, &changes.unindexed).await?;
        notices.iter().for_each(|notice| self.out.say("NOTICE", SqlState::SUCCESSFUL_COMPLETION, notice));
        Ok(())
    }

    /// The catalog that the changes make of `base`, and notices for the client.
    pub async fn reconcile(
        &mut self,
        base: &Catalog,
        mut snapshot: Arc<Snapshot>,
        changes: &mut Changes,
    ) -> Result<(Catalog, Vec<String>)> {
        let cluster = self.txn.cluster.clone();
        loop {
            match catalog::reconcile(base, &snapshot, changes, &cluster.config().tables) {
                Ok(done) => return Ok(done),
                Err(Need::Fail(error)) => return Err(error),
                Err(Need::Answer(sql)) => {
                    let answer = self.rank_points(&sql).await?;
                    changes.answers.insert(sql, answer);
                }
                Err(Need::Logged(tables)) => {
                    self.lock_everywhere(&Vec::from_iter(&tables), "ACCESS EXCLUSIVE").await?;
                    for table in &tables {
                        self.txn
                            .run_on(&base.shards(), &format!("ALTER TABLE ONLY {} SET LOGGED", table.sql_name()))
                            .await?;
                        let notice = format!(
                            "table \"{}\" is now logged, since a crash would empty it on one shard only",
                            table.name
                        );
                        self.out.say("NOTICE", SqlState::SUCCESSFUL_COMPLETION, &notice);
                    }
                    snapshot = self.read_snapshot(base).await?;
                }
                Err(Need::Ddl(sql)) => {
                    self.run_own_ddl(&base.shards(), &sql).await?;
                    snapshot = self.read_snapshot(base).await?;
                }
            }
        }
    }

    pub async fn rank_points(&mut self, sql: &str) -> Result<String> {
        let rows = self.ask_on(ShardId::HOME, sql, &[], &Arguments::default(), &Formats::Text).await;
        let rows = rows.map_err(|error| match error.is_in("22") || error.is_in("42") {
            true => error.clone().with(b'M', format!("a split point does not fit its key: {}", error.message())),
            false => error,
        })?;
        Ok(rows.first().and_then(|row| row.text(0)).unwrap_or_default().into())
    }

    pub(super) async fn read_snapshot(&mut self, base: &Catalog) -> Result<Arc<Snapshot>> {
        let (shards, mut snapshot) = (base.shards(), Snapshot::default());
        for shard in shards.iter() {
            // The savepoint lets go of the locks that reading definitions takes.
            let schema = if shard == ShardId::HOME { ", pgweave.read_schema()" } else { "" };
            let sql = format!(
                "SAVEPOINT pgweave_read; SELECT pgweave.read_oids(), pgweave.origin(){schema}; ROLLBACK TO pgweave_read; RELEASE pgweave_read"
            );
            self.txn.request(shard)?.query(&sql);
        }
        for (shard, rows) in shards.iter().zip(self.rows_of_each(&shards).await?) {
            snapshot.oids.resize_with(shard.index(), Default::default);
            let row = rows.first().ok_or_else(|| SqlError::internal("no schema was read"))?;
            snapshot.oids.push(serde_json::from_slice(row.value(0).unwrap_or_default()).map_err(SqlError::internal)?);
            let origin = serde_json::from_slice(row.value(1).unwrap_or_default()).map_err(SqlError::internal)?;
            snapshot.origins.insert(shard.0, origin);
            if let Some(schema) = row.value(2) {
                snapshot.schema = serde_json::from_slice(schema).map_err(SqlError::internal)?;
            }
        }
        Ok(Arc::new(snapshot))
    }

    /// The rows that are there must keep within their tenant, for each foreign key that is to from now on.
    async fn check_ties(&mut self, old: &Catalog, new: &Catalog) -> Result<()> {
        for (table, link, target) in Vec::from_iter(new.tenant_ties()) {
            let Some(was) = old.table(table.oid).filter(|_| !link.unchecked) else { continue };
            let held = was.foreign_keys.iter().any(|known| known.name == link.name && !known.unchecked)
                && was.partitions == table.partitions;
            if held && new.is_placed_as_in(old, table) && new.is_placed_as_in(old, target) {
                continue;
            }
            let (shards, sql) = (new.shards(), crate::index::orphan_sql(new, table, link, target));
            let read = [table, target].into_iter().flat_map(|table| new.lineage(table));
            let (forced, saved) =
                (self.lift_security(&Vec::from_iter(read.cloned())).await?, self.txn.settings.clone());
            self.txn.settings.set("row_security", Some("off"), true);
            let replies = self.txn.run_on(&shards, &sql).await?;
            self.txn.settings = saved;
            self.restore_security(&forced).await?;
            if replies.iter().flatten().any(|reply| !reply.rows.is_empty()) {
                let reason = format!(
                    "foreign key \"{}\" of table \"{}\" links rows of different tenants",
                    link.name, table.name
                );
                return Err(SqlError::refusal(
                    reason,
                    format!("Mend those rows, or make \"{}\" a reference table.", target.name),
                ));
            }
        }
        Ok(())
    }
}
