//! Changes of the schema. They run on every shard in one transaction, and what changed is then read back from
//! `pg_catalog`, so most DDL need not be understood from its text. One transaction at a time may run DDL.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use crate::catalog::{Catalog, Changes, Draws, Table};
use crate::cluster::lock;
use crate::error::{Result, SqlError};
use crate::exec::relay::Relayed;
use crate::exec::{Executor, Progress, Request, Statement, Subject};
use crate::placement::{ShardId, ShardSet};
use crate::plan::Route;
use crate::sql::Tokens;
use crate::sql::alter::{AlterTable, dropped_tables};
use crate::sql::command::Isolation;
use crate::sql::reach::Reach;
use crate::txn::Block;
use crate::wire::{Arguments, Formats};

pub fn ddl_in_function() -> SqlError {
    SqlError::refusal(
        "a function cannot change the schema, since it runs on one shard",
        "Send the DDL as a statement of its own.",
    )
}

impl Executor {
    /// Joins every shard, and gives the catalog that this transaction builds on.
    pub async fn begin_ddl(&mut self) -> Result<Arc<Catalog>> {
        if self.txn.block != Block::Explicit && !self.txn.progress.has_queried {
            // It must see all that commits before it has its locks.
            self.txn.state.modes.isolation = Some(Isolation::ReadCommitted);
        }
        self.txn.open_implicit();
        self.txn.progress.is_ddl = true;
        self.txn.sequences.expect(&Draws::any());
        self.txn.join(ShardId::HOME).await?;
        let base = match self.txn.state.draft.clone() {
            Some(draft) => draft.catalog.clone(),
            None => {
                let connection = self.txn.request(ShardId::HOME)?;
                connection.run_text(&format!("SELECT pg_catalog.pg_advisory_xact_lock({}, 0)", lock::CATALOG), &[]);
                connection.run_text("SELECT pgweave.map_version()", &[]);
                let rows = connection.rows().await?;
                let version: i64 = rows.first().and_then(|row| row.text(0)?.parse().ok()).unwrap_or(0);
                let cluster = self.txn.cluster.clone();
                while self.txn.activity.interruptible(cluster.settled_catalog()).await?.version < version {
                    self.txn.join(ShardId::HOME).await?;
                    self.txn.activity.interruptible(tokio::time::sleep(Duration::from_millis(5))).await?;
                }
                cluster.catalog()
            }
        };
        let all: ShardSet = self.txn.cluster.shard_ids().collect();
        self.txn.join_to_write(&all).await?;
        self.txn.progress.decider.get_or_insert(ShardId::HOME);
        Ok(base)
    }

    pub fn named_tables(&self, tokens: Tokens) -> Vec<Arc<Table>> {
        let names = (0..tokens.list.len()).filter_map(|index| tokens.qualified_name(index));
        names.filter_map(|(name, _)| self.scope.names().table(&name).cloned()).collect()
    }

    pub async fn ddl(&mut self, statement: &Arc<Statement>, temporary: bool, request: Request<'_>) -> Result<Progress> {
        let tokens = statement.tokens();
        let reach = Reach::of(tokens);
        if reach == Reach::LargeObject {
            self.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
            return self.relay(ShardId::HOME, Relayed::of(Subject::Statement(statement)), request).await;
        }
        if temporary || self.changes_temporary(tokens)? {
            return self.temporary_ddl(statement, temporary, request).await;
        }
        self.check_namesakes(tokens)?;
        self.permanent_ddl(statement, reach, request).await.map_err(|error| self.blame_temporary(error))
    }

    async fn permanent_ddl(
        &mut self,
        statement: &Arc<Statement>,
        reach: Reach,
        request: Request<'_>,
    ) -> Result<Progress> {
        let (tokens, base) = (statement.tokens(), self.begin_ddl().await?);
        let alter =
            AlterTable::read(tokens).and_then(|alter| Some((self.scope.names().table(&alter.name)?.clone(), alter)));
        if let Some((table, alter)) = alter {
            return self.alter_table(&base, statement, &table, &alter, request).await;
        }
        let dropped =
            Vec::from_iter(dropped_tables(tokens).iter().filter_map(|name| self.scope.names().table(name).cloned()));
        let unindexed = self.unindex_partitions(&dropped).await?;
        let shards =
            if reach == Reach::Server { self.one_of_each_server(&base.shards()).await? } else { base.shards() };
        let progress = self.ddl_everywhere(&shards, statement, request).await?;
        self.finish_ddl(&base, Changes { unindexed, ..Changes::default() }).await.map(|()| progress)
    }

    /// A second shard on the same server would wait for the first one's commit.
    async fn one_of_each_server(&mut self, shards: &ShardSet) -> Result<ShardSet> {
        let replies =
            self.txn.run_on(shards, "SELECT EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time())").await?;
        let starts = replies.iter().map(|replies| replies.last()?.rows.first()?.value(0));
        let mut seen = HashSet::new();
        Ok(shards.iter().zip(starts).filter(|&(_, start)| seen.insert(start)).map(|(shard, _)| shard).collect())
    }

    /// A query that places tables, or `SELECT ... INTO`.
    pub async fn query_with_ddl(
        &mut self,
        subject: Subject<'_>,
        route: &Route,
        request: Request<'_>,
    ) -> Result<Progress> {
        let statement = self.resolve(subject).await?;
        if let Some(into) = route.into {
            return self.select_into(&statement, into, request).await;
        }
        if !route.conduct.places {
            return Err(ddl_in_function());
        }
        if route.keyed.is_some()
            || route
                .conduct
                .tables
                .iter()
                .filter_map(|&oid| self.scope.catalog.table(oid))
                .any(|table| table.distribution().is_some())
        {
            return Err(SqlError::refusal(
                "a statement that places tables cannot read distributed ones",
                "Make the call in a SELECT of its own.",
            ));
        }
        let company = self.company();
        let base = self.begin_ddl().await?;
        self.txn.request(ShardId::HOME)?.prelude_text("SET LOCAL pgweave.requests = '[]'");
        let request = Request { max_rows: 0, ..request };
        let progress = self
            .relay(ShardId::HOME, Relayed::of(Subject::Statement(&statement)), request)
            .await
            .map_err(|error| error.without(b'W'))?;
        let take = "SELECT pg_catalog.current_setting('pgweave.requests'), pg_catalog.set_config('pgweave.requests', '', true)";
        let rows = self.ask_on(ShardId::HOME, take, &[], &Arguments::default(), &Formats::Text).await?;
        let calls = serde_json::from_slice(rows.first().and_then(|row| row.value(0)).unwrap_or_default())
            .map_err(SqlError::internal)?;
        self.follow_calls(base, calls, company).await.map(|()| progress)
    }
}
