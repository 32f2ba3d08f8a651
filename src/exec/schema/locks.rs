//! Getting a table's rows to oneself: its locks on every shard, and a view of them that row security does not narrow.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::Table;
use crate::error::Result;
use crate::exec::{Describe, Executor, Progress, Request, Subject};
use crate::placement::ShardSet;
use crate::sql::command::Command;
use crate::sql::{Tokens, lex};
use crate::wire::Oid;

impl Executor {
    /// Runs a statement that locks its tables on every shard, and again if it has had to yield them.
    pub async fn locking_utility(
        &mut self,
        command: &Command,
        subject: Subject<'_>,
        mut request: Request<'_>,
    ) -> Result<Progress> {
        loop {
            self.refresh().await?;
            let (tables, sent) = (self.locked_tables(command, subject.tokens()), self.out.sent());
            let attempt = tables.map(|tables| self.txn.start_lock_attempt(tables)).transpose()?.flatten();
            let outcome = Box::pin(self.utility(command, subject, request)).await;
            let Some(attempt) = attempt else { return outcome };
            if !self.txn.end_lock_attempt(attempt, &outcome).await? {
                return outcome;
            }
            if !self.out.rewind(sent) {
                request.describe = Describe::No;
            }
        }
    }

    /// Those that it names, or whose indexes it names. `None` if it is not to be undone and run again.
    fn locked_tables(&self, command: &Command, tokens: Tokens) -> Option<Arc<[Oid]>> {
        if let Command::Do { body, .. } = command {
            // Any other block runs on one shard, and may commit as it goes.
            let (text, mut list) = (tokens.string(*body)?, Vec::new());
            lex(&text, &mut list);
            let is_ddl = self.scope.catalog.effects_of_text(&text).ddl;
            return is_ddl.then(|| self.with_partitions(&self.named_tables(Tokens { text: &text, list: &list })));
        }
        // Under a savepoint, a new enum's added values could not be used in their own transaction.
        if tokens.is(1, "type") && !tokens.is(0, "drop") {
            return None;
        }
        let names = BTreeSet::from_iter(
            (0..tokens.list.len()).filter(|_| tokens.is(1, "index")).filter_map(|at| tokens.name(at)),
        );
        let has_index = |table: &&Arc<Table>| table.indexes.iter().any(|index| names.contains(&index.name));
        Some(
            self.with_partitions(self.named_tables(tokens).iter().chain(self.scope.catalog.tables().filter(has_index))),
        )
    }

    pub async fn lock_everywhere(&mut self, tables: &[&Arc<Table>], mode: &str) -> Result<()> {
        let lock = format!(
            "LOCK TABLE {} IN {mode} MODE",
            Vec::from_iter(tables.iter().map(|table| table.sql_name())).join(", ")
        );
        let shards: ShardSet = self.txn.cluster.shard_ids().collect();
        let tables = self.with_partitions(tables.iter().copied());
        self.txn.open_implicit();
        self.txn.join_to_write(&shards).await?;
        loop {
            let attempt = self.txn.start_lock_attempt(tables.clone())?;
            let outcome = self.run_in_turn(&shards, &lock).await;
            let Some(attempt) = attempt else { return outcome };
            if !self.txn.end_lock_attempt(attempt, &outcome).await? {
                return outcome;
            }
        }
    }

    fn with_partitions<'a>(&self, tables: impl IntoIterator<Item = &'a Arc<Table>>) -> Arc<[Oid]> {
        let (catalog, mut all) = (&self.scope.catalog, BTreeSet::new());
        for table in tables {
            all.extend(catalog.tree(catalog.root(table)).iter().map(|each| each.oid));
        }
        all.into_iter().collect()
    }

    async fn run_in_turn(&mut self, shards: &ShardSet, sql: &str) -> Result<()> {
        for shard in shards.iter() {
            self.txn.rows_on(shard, sql).await?;
        }
        Ok(())
    }

    /// Lets the owner see all rows of those that force row security, which locks them. Gives those tables.
    pub async fn lift_security(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Arc<Table>>> {
        let forced = Vec::from_iter(tables.iter().filter(|table| table.row_security && table.forces_security).cloned());
        if !forced.is_empty() {
            self.lock_everywhere(&Vec::from_iter(&forced), "ACCESS EXCLUSIVE").await?;
        }
        self.alter_security(&forced, "NO FORCE").await.map(|()| forced)
    }

    pub async fn restore_security(&mut self, forced: &[Arc<Table>]) -> Result<()> {
        self.alter_security(forced, "FORCE").await
    }

    async fn alter_security(&mut self, tables: &[Arc<Table>], how: &str) -> Result<()> {
        let shards = self.txn.cluster.shard_ids().collect();
        for table in tables {
            self.run_own_ddl(&shards, &format!("ALTER TABLE ONLY {} {how} ROW LEVEL SECURITY", table.sql_name()))
                .await?;
        }
        Ok(())
    }
}
