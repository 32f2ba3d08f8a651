//! Fills side tables from their tables, while writers are locked out.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::{Catalog, GlobalIndex, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::Executor;
use crate::exec::index::Emptied;
use crate::index::fill_sql;
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Isolation;
use crate::wire::Oid;

impl Executor {
    /// Builds the new indexes, and brings the others up to date with partitions that have come or gone.
    pub(super) async fn build_indexes(
        &mut self,
        old: &Catalog,
        new: &Catalog,
        unindexed: &BTreeSet<Oid>,
    ) -> Result<()> {
        for index in Vec::from_iter(new.indexes()) {
            let Some((table, was)) = new.table(index.table).zip(old.table(index.table)) else { continue };
            if old.index(index.id).is_none() {
                if index.ready {
                    self.fill(index, table, false).await?;
                }
                continue;
            }
            let leaves =
                |catalog: &Catalog, table| BTreeSet::from_iter(catalog.leaves(table).iter().map(|leaf| leaf.oid));
            let (before, now) = (leaves(old, was), leaves(new, table));
            let changed = Vec::from_iter(
                (&before ^ &now).into_iter().filter(|oid| old.table(*oid).is_some() && !unindexed.contains(oid)),
            );
            if !changed.is_empty() && !index.ready {
                return Err(being_built(index));
            }
            match changed.iter().map(|&oid| new.table(oid)).collect::<Option<Vec<_>>>() {
                None => self.rebuild(index, table).await?,
                Some(leaves) => {
                    for leaf in leaves {
                        self.fill(index, leaf, before.contains(&leaf.oid)).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Adds or removes the entries of all of a relation's rows. The caller keeps its writers away.
    pub(super) async fn fill(&mut self, index: &GlobalIndex, relation: &Table, removes: bool) -> Result<()> {
        if self.txn.isolation() > Isolation::ReadCommitted
            && index.ready
            && self.txn.cluster.catalog().table(relation.oid).is_some()
        {
            let reason = format!("cannot index the rows of \"{}\" under a snapshot that may miss some", relation.name);
            return Err(SqlError::refusal(reason, "Use a READ COMMITTED transaction."));
        }
        self.refresh().await?;
        let shards = self.scope.catalog.shards();
        let forced = self.lift_security(&Vec::from_iter(self.scope.catalog.table(relation.oid).cloned())).await?;
        let check = |when: &str| format!("SET CONSTRAINTS pgweave.{} {when};", index.key_name());
        let immediate = if index.twin.deferrable { check("IMMEDIATE") } else { String::new() };
        self.txn
            .run_on(&shards, &(immediate + &fill_sql(index, relation, removes)))
            .await
            .map_err(|error| error.without(b'W'))?;
        self.restore_security(&forced).await?;
        self.apply_noted(Some(&index.twin.name)).await.map_err(as_build_error)?;
        if index.twin.deferred {
            self.txn.run_on(&shards, &check("DEFERRED")).await?;
        }
        Ok(())
    }

    /// Readers go on, and see the old entries until the commit.
    pub(super) async fn rebuild(&mut self, index: &GlobalIndex, table: &Arc<Table>) -> Result<()> {
        self.lock_everywhere(&[table], "SHARE ROW EXCLUSIVE").await?;
        let clear = format!("LOCK TABLE {0} IN EXCLUSIVE MODE; DELETE FROM {0}", index.side.sql_name());
        self.run_as_own(&self.scope.catalog.shards(), &|_| clear.clone()).await?;
        self.txn.progress.has_indexed = true;
        self.fill(index, table, false).await
    }

    pub async fn follow_truncate(&mut self, id: u32, emptied: &Emptied) -> Result<()> {
        let catalog = self.scope.catalog.clone();
        let Some((index, table)) = catalog.index(id).and_then(|index| Some((index, catalog.table(index.table)?)))
        else {
            return Ok(());
        };
        let holders = table.distribution().map_or(ShardSet::one(ShardId::HOME), |each| each.shards.clone());
        if emptied.has_other_changes || !holders.iter().all(|shard| emptied.whole.contains(shard)) {
            return self.rebuild(index, table).await;
        }
        let shards = &index.distribution().shards;
        self.txn.join_to_write(shards).await?;
        self.run_as_own(shards, &|_| format!("TRUNCATE {}", index.side.sql_name())).await
    }

    /// Removes the entries of partitions that are about to lose their rows while their table stays. Gives their leaves.
    pub(super) async fn unindex_partitions(&mut self, named: &[Arc<Table>]) -> Result<BTreeSet<Oid>> {
        let (catalog, mut done) = (self.scope.catalog.clone(), BTreeSet::new());
        for table in named.iter().filter(|table| named.iter().all(|other| other.oid != catalog.root(table).oid)) {
            for leaf in catalog.leaves(table) {
                if !catalog.indexes_of(leaf).is_empty() && done.insert(leaf.oid) {
                    self.lock_everywhere(&[leaf], "ACCESS EXCLUSIVE").await?;
                    for index in catalog.indexes_of(leaf) {
                        if index.ready { self.fill(index, leaf, true).await } else { Err(being_built(index)) }?;
                    }
                }
            }
        }
        Ok(done)
    }
}

fn being_built(index: &GlobalIndex) -> SqlError {
    let message = format!("cannot change a table's partitions while index \"{}\" is being built", index.twin.name);
    SqlError::new(SqlState::OBJECT_IN_USE, message).hint("Try again when the build has ended.")
}

pub(super) fn as_build_error(error: SqlError) -> SqlError {
    let Some(name) = error.field(b'n').filter(|_| error.is(&SqlState::UNIQUE_VIOLATION)) else { return error };
    let message = format!("could not create unique index \"{name}\"");
    let detail = error
        .field(b'D')
        .map_or("Duplicate keys exist.".into(), |detail| detail.replace(") already exists.", ") is duplicated."));
    error.with(b'M', message).detail(detail)
}
