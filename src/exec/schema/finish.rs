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
    pub async fn finish_ddl(&mut self, base: &Catalog, mut changes: Changes) -> Result<()> {
        let (mut snapshot, cluster) = (self.read_snapshot(base).await?, self.txn.cluster.clone());
        let (new, notices) = loop {
            match catalog::reconcile(base, &snapshot, &changes, &cluster.config.tables) {
                Ok(done) => break done,
                Err(Need::Fail(error)) => return Err(error),
                Err(Need::Answer(sql)) => {
                    let rows = self.ask_on(ShardId::HOME, &sql, &[], &Arguments::default(), &Formats::Text).await;
                    let rows = rows.map_err(|error| {
                        error.clone().with(b'M', format!("a split point does not fit its key: {}", error.message()))
                    })?;
                    changes.answers.insert(sql, rows.first().and_then(|row| row.text(0)).unwrap_or_default().into());
                }
                Err(Need::Ddl(sql)) => {
                    self.txn.run_on(&base.shards(), &sql).await?;
                    snapshot = self.read_snapshot(base).await?;
                }
            }
        };
        let mut moved = self.txn.state.draft.as_ref().map(|draft| draft.moved.clone()).unwrap_or_default();
        let old = base.tables().chain(base.indexes().map(|index| &index.side));
        let has_moved = |old: &&Arc<catalog::Table>| {
            new.table(old.oid).is_none_or(|table| !old.routes_like(table) || !new.is_placed_as_in(base, table))
        };
        moved.extend(old.filter(has_moved).map(|old| old.oid));
        let new = Arc::new(new);
        self.relocate(base, &new, &changes.retyped).await?;
        self.txn.state.draft = Some(Arc::new(Draft { catalog: new.clone(), moved }));
        self.check_ties(base, &new).await?;
        self.build_indexes(base, &new, &changes.unindexed).await?;
        notices.iter().for_each(|notice| self.out.say("NOTICE", SqlState::SUCCESSFUL_COMPLETION, notice));
        Ok(())
    }

    async fn read_snapshot(&mut self, base: &Catalog) -> Result<Arc<Snapshot>> {
        let (shards, mut snapshot) = (base.shards(), Snapshot::default());
        for shard in shards.iter() {
            // The savepoint lets go of the locks that reading definitions takes.
            let schema = if shard == ShardId::HOME { ", pgweave.read_schema()" } else { "" };
            let sql = format!(
                "SAVEPOINT pgweave_read; SELECT pgweave.read_oids(){schema}; ROLLBACK TO pgweave_read; RELEASE pgweave_read"
            );
            self.txn.request(shard)?.query(&sql);
        }
        for rows in self.rows_of_each(&shards).await? {
            let row = rows.first().ok_or_else(|| SqlError::internal("no schema was read"))?;
            snapshot.oids.push(serde_json::from_slice(row.value(0).unwrap_or_default()).map_err(SqlError::internal)?);
            if let Some(schema) = row.value(1) {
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
            let read = [table, target]
                .into_iter()
                .flat_map(|table| std::iter::successors(Some(table), |table| Some(new.leader(table)?.0)));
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
