//! Suspends `FORCE ROW LEVEL SECURITY`, so that DDL run by a table's owner can read all of the table's rows.

use std::sync::Arc;

use super::context::StatementCtx;
use super::event_triggers::run_own_ddl;
use super::table_locks::lock_everywhere;
use crate::catalog::Table;
use crate::error::Result;
use crate::txn::Transaction;

/// Locks the tables that force row security and stops forcing it. Returns those tables, for [`restore_security`].
pub async fn lift_security(ctx: &mut StatementCtx<'_>, tables: &[Arc<Table>]) -> Result<Vec<Arc<Table>>> {
    let forced = Vec::from_iter(tables.iter().filter(|table| table.row_security && table.forces_security).cloned());
    if !forced.is_empty() {
        lock_everywhere(ctx, &Vec::from_iter(&forced), "ACCESS EXCLUSIVE").await?;
    }
    alter_security(ctx.txn, &forced, "NO FORCE").await.map(|()| forced)
}

pub async fn restore_security(txn: &mut Transaction, forced: &[Arc<Table>]) -> Result<()> {
    alter_security(txn, forced, "FORCE").await
}

async fn alter_security(txn: &mut Transaction, tables: &[Arc<Table>], how: &str) -> Result<()> {
    let shards = txn.cluster.shard_ids().collect();
    for table in tables {
        run_own_ddl(txn, &shards, &format!("ALTER TABLE ONLY {} {how} ROW LEVEL SECURITY", table.sql_name())).await?;
    }
    Ok(())
}
