//! Getting a table's rows to oneself: its locks on every shard, and a view of them that row security does not narrow.

use std::sync::Arc;
use std::time::Duration;

use crate::catalog::Table;
use crate::error::{Result, SqlState};
use crate::exec::Executor;
use crate::placement::ShardSet;

/// Short enough that the deadlock detector picks no writer.
const BRIEF_WAIT: &str = "200ms";
const STEP_ASIDE: Duration = Duration::from_millis(100);
const BRIEF_TRIES: usize = 30;

impl Executor {
    /// A writer that holds the table on one shard may need it on another. So this first waits only briefly, and then
    /// lets go of all.
    pub async fn lock_everywhere(&mut self, tables: &[&Arc<Table>], mode: &str) -> Result<()> {
        let lock = format!(
            "LOCK TABLE {} IN {mode} MODE",
            Vec::from_iter(tables.iter().map(|table| table.sql_name())).join(", ")
        );
        let shards: ShardSet = self.txn.cluster.shard_ids().collect();
        self.txn.open_implicit();
        self.txn.join_to_write(&shards).await?;
        let own_limit = self.txn.settings.current.get("lock_timeout").is_some_and(|limit| limit != "0");
        for _ in 0..if own_limit { 0 } else { BRIEF_TRIES } {
            let saved = self.txn.settings.clone();
            self.txn.savepoint(String::new())?;
            self.txn.settings.set("lock_timeout", Some(BRIEF_WAIT), true);
            let Err(error) = self.run_in_turn(&shards, &lock).await else {
                self.txn.forget_savepoint();
                self.txn.settings = saved;
                return Ok(());
            };
            self.txn.undo_side_job().await?;
            if !error.is(&SqlState::LOCK_NOT_AVAILABLE) {
                return Err(error);
            }
            self.txn.activity.interruptible(tokio::time::sleep(STEP_ASIDE)).await?;
        }
        self.run_in_turn(&shards, &lock).await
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
