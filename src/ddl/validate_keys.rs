//! Validates foreign keys: those that were added as `NOT VALID`, by the user or by pgweave.

use super::finish::finish_ddl;
use crate::catalog::{Catalog, Changes, DeclaredKey};
use crate::error::{Result, SqlError, SqlState};
use crate::foreign_keys::validate_key;
use crate::placement::ShardId;
use crate::sql::command::Isolation;
use crate::sql::quote_name;
use crate::statement::{StatementCtx, lock_everywhere, run_own_ddl};

/// `VALIDATE CONSTRAINT` of a lifted key.
pub async fn validate_by_name(ctx: &mut StatementCtx<'_>, base: &Catalog, key: DeclaredKey<'_>) -> Result<()> {
    let connection = ctx.txn.request(ShardId::HOME)?;
    connection.run_text("SELECT pgweave.assert_owner($1)", &[&key.child.sql_name()]);
    connection.finish().await.map_err(|error| error.without(b'W'))?;
    lock_everywhere(ctx, &[key.child], "SHARE UPDATE EXCLUSIVE").await?;
    validate_keys(ctx, base, &Vec::from_iter(key.link.unchecked.then_some(key))).await
}

pub async fn validate_keys(ctx: &mut StatementCtx<'_>, base: &Catalog, keys: &[DeclaredKey<'_>]) -> Result<()> {
    let mut changes = Changes::default();
    // Only Postgres's own check sees the rows that the transaction's snapshot lacks.
    let has_old_snapshot = ctx.txn.isolation() > Isolation::ReadCommitted;
    for &key @ DeclaredKey { child, link, .. } in keys {
        if link.lifting.is_some() && !has_old_snapshot {
            Box::pin(validate_key(ctx, base, key)).await?;
        } else {
            let sql = format!("ALTER TABLE {} VALIDATE CONSTRAINT {}", child.sql_name(), quote_name(&link.name));
            let checked = run_own_ddl(ctx.txn, &base.shards(), &sql).await;
            checked.map_err(|error| if link.lifting.is_some() { refuse_on_one_shard(error) } else { error })?;
        }
        changes.validated.insert(link.oid);
    }
    if keys.is_empty() { Ok(()) } else { finish_ddl(ctx, base, changes).await }
}

fn refuse_on_one_shard(error: SqlError) -> SqlError {
    if !error.is(&SqlState::FOREIGN_KEY_VIOLATION) {
        return error;
    }
    let reason = "cannot validate a foreign key across shards under a snapshot that may miss rows";
    SqlError::refusal(reason, "Use a READ COMMITTED transaction.")
}
