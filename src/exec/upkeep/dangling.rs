//! Rows that are written while their foreign keys are not enforced: under `session_replication_role = replica`, or after
//! `DISABLE TRIGGER ALL`, as `pg_restore --disable-triggers` loads them.
//!
//! Invariant: a follower's row that has no parent is on the home shard, and the map lists the parent's global index as
//! dangling before that row commits. While it does, readers do not find rows through that index, and each new parent
//! fetches its children from the home shard. A foreign key within a tenant needs only the listing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::catalog::{Catalog, GlobalIndex, Table};
use crate::cluster::Role;
use crate::error::{Result, SqlError};
use crate::exec::{Executor, Output};
use crate::index::evict_waifs_sql;
use crate::placement::{Key, ShardId, ShardSet};
use crate::sql::array_text;
use crate::sql::command::Isolation;
use crate::txn::{Draft, ParentKeys};
use crate::wire::Oid;

/// The listing is a transaction of its own, which may be waiting for DDL that waits for the client's.
const LISTING_WAIT: &str = "10s";

impl Executor {
    pub fn is_replica(&self) -> bool {
        self.txn
            .settings
            .current
            .get("session_replication_role")
            .is_some_and(|role| role.eq_ignore_ascii_case("replica"))
    }

    /// Unlike the scope's, it is never that of an old snapshot.
    fn latest_catalog(&self) -> Arc<Catalog> {
        self.txn.state.draft.as_ref().map_or_else(|| self.txn.cluster.catalog(), |draft| draft.catalog.clone())
    }

    /// A follower that goes by this index can be left without its parent.
    pub fn may_orphan(&self, index: &GlobalIndex) -> bool {
        let (catalog, is_off) = (&self.scope.catalog, self.is_replica() || self.txn.progress.dangling.is_carrying);
        (is_off || catalog.has_unenforced)
            && catalog.followers_by(index).any(|table| is_off || catalog.is_unenforced(table))
    }

    /// Comes before a statement that may write these tables. False if the catalog has changed.
    pub async fn expect_dangling_ties(&mut self, tables: &[Oid]) -> Result<bool> {
        let (catalog, is_replica) = (self.latest_catalog(), self.is_replica());
        let roots = BTreeSet::from_iter(tables.iter().filter_map(|&oid| Some(catalog.root(catalog.table(oid)?).oid)));
        let ties = catalog.tenant_ties().filter(|(table, _, target)| {
            (roots.contains(&table.oid) || roots.contains(&target.oid)) && (is_replica || catalog.is_unenforced(table))
        });
        let ids = ties.filter_map(|(_, link, target)| Some(catalog.index_on(target, &link.target_columns)?.id));
        Ok(!self.list_dangling(&Vec::from_iter(ids)).await?)
    }

    /// Comes before a row without its parent is stored. The parent must then be sought once more: the lock has waited for
    /// those who were adding it, and makes those who will add it wait until they can see the row.
    pub async fn expect_orphans(&mut self, parent: &Table, index: &GlobalIndex) -> Result<()> {
        if self.txn.isolation() > Isolation::ReadCommitted {
            let reason =
                format!("cannot store a row whose parent in \"{}\" is not in the transaction's snapshot", parent.name);
            return Err(SqlError::refusal(reason, "Store the parent first, or use a READ COMMITTED transaction."));
        }
        let shards = self.scope.catalog.shards();
        self.txn.open_implicit();
        self.txn.join_all(&shards).await?;
        self.txn.note_write(ShardId::HOME)?;
        let lock = format!("LOCK TABLE {} IN SHARE MODE;", parent.sql_name());
        let stamp = format!("{} DO UPDATE SET index = excluded.index", stamp_sql(index.id));
        self.run_as_own(&shards, &|shard| lock.clone() + if shard == ShardId::HOME { &stamp } else { "" }).await?;
        self.txn.activity.interruptible(self.txn.cluster.settled_catalog()).await?;
        self.list_dangling(&[index.id]).await.map(drop)
    }

    /// False if they were listed already.
    async fn list_dangling(&mut self, ids: &[u32]) -> Result<bool> {
        let latest = self.latest_catalog();
        if ids.iter().all(|&id| latest.map.is_listed_anew(id)) {
            return Ok(false);
        }
        let listed = |catalog: &Catalog| {
            let mut map = catalog.map.clone();
            ids.iter().filter(|&&id| catalog.index(id).is_some()).for_each(|&id| map.list_dangling(id));
            map
        };
        if let Some(draft) = &mut self.txn.state.draft {
            let catalog = Arc::new(Catalog::new(latest.version, listed(&latest), latest.snapshot.clone())?);
            *draft = Arc::new(Draft { catalog, moved: draft.moved.clone(), is_move: draft.is_move });
            return Ok(true);
        }
        let mut own = Executor::new(self.service.clone(), Role::Own, Output::muted());
        own.txn.start_statement();
        own.txn.settings.set("lock_timeout", Some(LISTING_WAIT), true);
        let listing = async {
            let base = own.begin_ddl().await?;
            own.commit_map(&base, listed(&base)).await
        };
        let outcome = Box::pin(listing).await;
        own.txn.fail().await;
        outcome.map(|()| true)
    }

    /// Notes the parents whose children may have to change shard. The entries are old ones, and new ones.
    pub async fn note_parents(&mut self, index: &GlobalIndex, entries: &[Vec<&str>; 2]) -> Result<()> {
        let has_orphans =
            self.latest_catalog().map.is_dangling(index.id) && self.scope.catalog.followers_by(index).next().is_some();
        for (is_added, entries) in [false, true].into_iter().zip(entries).filter(|(_, entries)| !entries.is_empty()) {
            // What is carried takes its children along.
            if if is_added { has_orphans } else { !self.txn.progress.dangling.is_carrying && self.may_orphan(index) } {
                let fields =
                    (0..index.twin.keys.len()).filter_map(|field| Some((field, index.side.columns[field].key_type()?)));
                let keys = self.keys_in(entries, &Vec::from_iter(fields)).await?;
                let dangling = &mut self.txn.progress.dangling;
                let noted = if is_added { &mut dangling.added } else { &mut dangling.removed };
                noted
                    .entry(index.id)
                    .or_default()
                    .extend(keys.iter().map(|key| key.iter().filter_map(Key::to_text).collect()));
            }
        }
        Ok(())
    }

    /// Sends the children of removed parents to the home shard, and those of added parents from there to them.
    pub(super) async fn settle_dangling(&mut self) -> Result<()> {
        self.txn.progress.dangling.is_carrying = true;
        let outcome = self.carry_children().await;
        self.txn.progress.dangling = Default::default();
        outcome
    }

    async fn carry_children(&mut self) -> Result<()> {
        let (removed, home) = (std::mem::take(&mut self.txn.progress.dangling.removed), ShardSet::one(ShardId::HOME));
        if !removed.is_empty() {
            self.carry_orphans(self.txn.writers(), &removed).await?;
        }
        while let added = std::mem::take(&mut self.txn.progress.dangling.added)
            && !added.is_empty()
        {
            self.txn.join_to_write(&home).await?;
            if self.txn.isolation() > Isolation::ReadCommitted {
                // It fails with 40001 if rows without a parent were stored that the snapshot lacks.
                let stamps = String::from_iter(added.keys().map(|&id| format!("{} DO NOTHING;", stamp_sql(id))));
                self.run_as_own(&home, &|_| stamps.clone()).await?;
            } else {
                // Whoever this statement has waited for may not have committed on the home shard yet.
                self.txn.await_commits(&home).await?;
            }
            self.carry_orphans(home.clone(), &added).await?;
        }
        Ok(())
    }

    /// Stores anew the rows on these shards that have one of the keys, and no parent beside them.
    async fn carry_orphans(&mut self, shards: ShardSet, parents: &BTreeMap<u32, ParentKeys>) -> Result<()> {
        let (catalog, mut calls) = (self.scope.catalog.clone(), Vec::new());
        for (index, keys) in parents.iter().filter_map(|(&id, keys)| Some((catalog.index(id)?, keys))) {
            for table in catalog.followers_by(index) {
                let first = catalog.leader(table).and_then(|(_, references)| references.first());
                let field = index.twin.keys.iter().position(|key| key.column.as_ref() == first).unwrap_or(0);
                let values = keys.0.as_ref().map(|keys| Vec::from_iter(keys.iter().filter_map(|key| key.get(field))));
                if values.as_ref().is_none_or(|values| !values.is_empty()) {
                    calls.extend(evict_waifs_sql(&catalog, table).zip(Some(array_text(values.unwrap_or_default()))));
                }
            }
        }
        // They are only changing shard, so deleting them must fire no trigger and no cascade.
        let quieted = if self.is_replica() { ShardSet::default() } else { shards.clone() };
        self.set_moving(&quieted, true).await?;
        for shard in shards.iter() {
            let connection = self.txn.request(shard)?;
            calls.iter().for_each(|(sql, keys)| connection.run_text(sql, &[keys]));
        }
        self.txn.finish_quietly(&shards).await?;
        self.set_moving(&quieted, false).await?;
        self.carry_strays(shards).await?;
        self.settle_entries().await
    }
}

fn stamp_sql(index: u32) -> String {
    format!("INSERT INTO pgweave.orphan_loads VALUES ({index}) ON CONFLICT (index)")
}
