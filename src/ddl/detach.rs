//! `DETACH PARTITION CONCURRENTLY`.
//!
//! If each shard detached the partition in its own time, a reader would see some of its rows and not others. So the shards
//! detach it in one transaction, under a brief lock. What remains of `CONCURRENTLY` is the check that Postgres leaves on
//! the detached table, which is validated after that lock is gone.

use std::sync::Arc;

use super::finish::finish_ddl;
use super::run::run_ddl;
use crate::catalog::Changes;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Outcome, commit_step};
use crate::placement::ShardId;
use crate::sql::alter::detached_partition;
use crate::sql::quote_name;
use crate::statement::{Request, Statement, StatementCtx, ask_on, run_own_ddl};
use crate::txn::begin_ddl;
use crate::wire::{Arguments, Formats};

/// Whether table `$1` has a default partition, and the bound of partition `$2` unless a check already says the same. A
/// hash partition's bound names the table's OID, and so cannot outlive the partition.
const BOUND: &str = "
    SELECT partdefid <> 0, CASE WHEN pg_catalog.strpos(bound, 'satisfies_hash_partition(') = 0 AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_constraint WHERE conrelid = part AND pg_catalog.pg_get_expr(conbin, conrelid) = bound) THEN bound END
    FROM pg_catalog.pg_partitioned_table, pg_catalog.to_regclass($2) part, pg_catalog.pg_get_partition_constraintdef(part) bound
    WHERE partrelid = pg_catalog.to_regclass($1)";
const NEW_CHECK: &str = "
    SELECT conname FROM pg_catalog.pg_constraint WHERE conrelid = $1::pg_catalog.regclass AND contype = 'c' AND NOT convalidated
    ORDER BY pg_catalog.age(xmin), oid DESC LIMIT 1";

/// `plain` is the statement without `CONCURRENTLY`.
pub async fn detach_concurrently(
    ctx: &mut StatementCtx<'_>,
    plain: &Arc<Statement>,
    request: Request<'_>,
) -> Result<Outcome> {
    let Some([table, partition]) = detached_partition(plain.tokens()).map(|names| names.map(|it| it.to_string()))
    else {
        return run_ddl(ctx, plain, false, request).await;
    };
    begin_ddl(ctx.txn).await?;
    let found = ask_on(ctx, ShardId::HOME, BOUND, &[], &Arguments::text(&[&table, &partition]), &Formats::Text).await?;
    if found.first().is_some_and(|row| row.text(0) == Some("t")) {
        let message = "cannot detach partitions concurrently when a default partition exists";
        return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
    }
    let outcome = run_ddl(ctx, plain, false, request).await?;
    let Some(bound) = found.first().and_then(|row| row.text(1)) else { return Ok(outcome) };
    alter_detached(ctx, &partition, &format!("ADD CHECK ({bound}) NOT VALID")).await?;
    let check = ask_on(ctx, ShardId::HOME, NEW_CHECK, &[], &Arguments::text(&[&partition]), &Formats::Text).await?;
    let check = check.first().and_then(|row| row.text(0)).ok_or_else(|| SqlError::internal("a check has no name"))?;
    commit_step(ctx).await?;
    alter_detached(ctx, &partition, &format!("VALIDATE CONSTRAINT {}", quote_name(check))).await.map(|()| outcome)
}

async fn alter_detached(ctx: &mut StatementCtx<'_>, table: &str, action: &str) -> Result<()> {
    let base = begin_ddl(ctx.txn).await?;
    run_own_ddl(ctx.txn, &base.shards(), &format!("ALTER TABLE {table} {action}")).await?;
    finish_ddl(ctx, &base, Changes::default()).await
}
