//! `CREATE INDEX CONCURRENTLY` of a global index, as a series of transactions.
//!
//! The map names the builder from the start, so that any proxy can clear away a build whose builder is gone. Once the
//! twins are there, writers log their changes on their own shard. The table is indexed as one snapshot shows it, the
//! log is applied until little is left, and writers wait only for that rest.

use std::sync::Arc;

use super::build::as_build_error;
use crate::catalog::{self, Changes, GlobalIndex, Table};
use crate::cluster::census;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::Executor;
use crate::placement::ShardId;
use crate::sql::extension::NewIndex;
use crate::sql::quote_name;
use crate::wire::Oid;

const MOST_ROUNDS: usize = 20;
/// Statements in the log that writers may be kept waiting for.
const SHORT_LOG: i64 = 200;

impl Executor {
    pub(super) async fn build_concurrently(&mut self, index: &NewIndex) -> Result<()> {
        let (service, base) = (self.service.clone(), self.begin_ddl().await?);
        let _building = service.builds.read().await;
        self.refresh().await?;
        let Some((table, name)) = self.name_index(index).await? else { return Ok(()) };
        let request = |this: &Self| this.index_request(index, table, name.clone(), Some(this.txn.cluster.proxy));
        self.finish_ddl(&base, Changes { requests: vec![request(self)], ..Changes::default() }).await?;
        self.commit_step().await?;
        let building = async {
            let (shards, sql) = (base.shards(), index.sql(&name, true));
            self.txn.progress.is_ddl = true;
            self.txn.join_all(&shards).await?;
            // The catalog is read from the home shard, so its twin is the last to become valid.
            self.txn.run_on(&shards.without(ShardId::HOME), &sql).await?;
            self.txn.rows_on(ShardId::HOME, &sql).await?;
            self.commit_step().await?;
            let base = self.begin_ddl().await?;
            self.lock_everywhere(&Vec::from_iter(base.table(table)), "SHARE ROW EXCLUSIVE").await?;
            self.finish_ddl(&base, Changes { requests: vec![request(self)], ..Changes::default() }).await?;
            self.commit_step().await?;
            self.catch_up_index(table, &name).await.map_err(as_build_error)
        };
        let Err(error) = building.await.map_err(|error| self.txn.activity.explain(error)) else { return Ok(()) };
        self.txn.fail().await;
        self.txn.start_statement();
        if let Some(table) = base.table(table)
            && self.abandon_build(&table.schema, &name).await.is_err()
        {
            self.txn.fail().await;
        }
        Err(error)
    }

    pub async fn commit_step(&mut self) -> Result<()> {
        self.commit().await?;
        self.txn.start_statement();
        Ok(())
    }

    async fn index_being_built(&mut self, table: Oid, name: &str) -> Result<Option<(Arc<GlobalIndex>, Arc<Table>)>> {
        self.refresh().await?;
        let catalog = &self.scope.catalog;
        Ok(catalog
            .indexes()
            .find(|index| index.table == table && index.twin.name == name)
            .cloned()
            .zip(catalog.table(table).cloned()))
    }

    async fn catch_up_index(&mut self, oid: Oid, name: &str) -> Result<()> {
        let shards = self.scope.catalog.shards();
        let found = self.index_being_built(oid, name).await?;
        if let Some((index, table)) = &found {
            self.out.report(&format!("global index \"{name}\": indexing the rows that are there")).await;
            self.txn.hold_snapshots(shards.clone()).await?;
            self.adopt_log(index, None).await?;
            self.txn
                .run_on(
                    &shards,
                    &format!(
                        "INSERT INTO pgweave.entries (index, logged, change, rows) VALUES ({}, true, 2, '{{}}')",
                        index.id
                    ),
                )
                .await?;
            self.fill(index, table, false).await?;
            self.commit_step().await?;
            for _ in 0..MOST_ROUNDS {
                self.txn.hold_snapshots(shards.clone()).await?;
                let count = self.adopt_log(index, Some(&table.owner)).await?;
                self.commit_step().await?;
                if count < SHORT_LOG {
                    break;
                }
                self.out.report(&format!("global index \"{name}\": caught up with {count} changes")).await;
            }
        }
        let base = self.begin_ddl().await?;
        let id =
            base.map.indexes.iter().find(|entry| entry.name == name && entry.builder.is_some()).map(|entry| entry.id);
        if self.index_being_built(oid, name).await?.map(|(index, _)| index.id)
            != found.as_ref().map(|(index, _)| index.id)
        {
            return Err(disturbed(name, "its table was changed"));
        }
        if let Some((index, table)) = &found {
            self.lock_everywhere(&[table], "SHARE ROW EXCLUSIVE").await?;
            let marked = format!("SELECT true FROM pgweave.entries WHERE index = {} AND change = 2", index.id);
            shards.iter().try_for_each(|shard| self.queue_read(shard, &marked, &[], &["bool"]))?;
            if self.rows_of_each(&shards).await?.iter().any(Vec::is_empty) {
                return Err(disturbed(name, "a shard lost its log in a crash"));
            }
            self.adopt_log(index, Some(&table.owner)).await?;
            self.run_as_own(&shards, &|_| format!("DELETE FROM pgweave.entries WHERE index = {} AND logged", index.id))
                .await?;
        }
        let id = id.ok_or_else(|| disturbed(name, "another proxy took this one for dead"))?;
        self.finish_ddl(&base, Changes { requests: vec![catalog::Request::Built { id }], ..Changes::default() }).await
    }

    /// Applies the log as far as this transaction sees it, or with no `owner`, discards it. Gives its length.
    async fn adopt_log(&mut self, index: &GlobalIndex, owner: Option<&str>) -> Result<i64> {
        let (shards, secret) = (self.scope.catalog.shards(), self.txn.cluster.secret.clone());
        for shard in shards.iter() {
            self.txn.note_write(shard)?;
            let arguments = [&index.id.to_string(), owner.unwrap_or_default()];
            self.txn.request(shard)?.run_with(&secret, "SELECT pgweave.adopt_entries($1, $2, $3)", &arguments);
        }
        let counts = self.rows_of_each(&shards).await?;
        if !self.apply_noted(Some(&index.twin.name)).await?.is_empty() {
            return Err(disturbed(&index.twin.name, "its table was truncated"));
        }
        Ok(counts.iter().flatten().filter_map(|row| row.text(0)?.parse::<i64>().ok()).sum())
    }

    async fn abandon_build(&mut self, schema: &str, name: &str) -> Result<()> {
        let base = self.begin_ddl().await?;
        let entries = base
            .map
            .indexes
            .iter()
            .filter(|entry| entry.schema == schema && entry.name == name && entry.builder.is_some());
        let requests = Vec::from_iter(entries.map(|entry| catalog::Request::Built { id: entry.id }));
        if !requests.is_empty() {
            self.txn
                .run_on(&base.shards(), &format!("DROP INDEX IF EXISTS {}.{}", quote_name(schema), quote_name(name)))
                .await?;
            self.txn.notices.clear();
        }
        self.finish_ddl(&base, Changes { requests, ..Changes::default() }).await?;
        self.commit_step().await
    }

    /// Clears away the builds that nobody is working on.
    pub async fn sweep_builds(&mut self) -> Result<()> {
        let (service, cluster) = (self.service.clone(), self.txn.cluster.clone());
        let catalog = cluster.catalog();
        for entry in &catalog.map.indexes {
            let is_dead = match entry.builder {
                None => false,
                Some(own) if own == cluster.proxy => service.builds.try_write().is_ok(),
                Some(other) => census::is_alive(&cluster, other).await == Some(false),
            };
            if is_dead && cluster.catalog().id == catalog.id {
                self.txn.settings.set("lock_timeout", Some("1s"), true);
                self.abandon_build(&entry.schema, &entry.name).await?;
            }
        }
        Ok(())
    }
}

fn disturbed(name: &str, why: &str) -> SqlError {
    SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, format!("could not build index \"{name}\": {why} meanwhile"))
        .hint("Create it again.")
}
