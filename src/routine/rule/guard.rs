//! Lets a write pass the trigger that guards a table's disabled rules. See `rules.sql`.

use crate::bind::WriteTarget;
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::statement::StatementCtx;

/// For a `COPY`, or for a statement whose rules have been applied.
pub async fn begin_past_rules(ctx: &mut StatementCtx<'_>, targets: &[WriteTarget]) -> Result<()> {
    run_for_target(ctx, targets, "SELECT pgweave.approve_row($1, $2, 'RULES', NULL, NULL)").await
}

pub async fn end_past_rules(ctx: &mut StatementCtx<'_>, targets: &[WriteTarget]) -> Result<()> {
    run_for_target(ctx, targets, "SELECT pgweave.end_rules($1, $2)").await
}

async fn run_for_target(ctx: &mut StatementCtx<'_>, targets: &[WriteTarget], sql: &str) -> Result<()> {
    let Some(WriteTarget { table, .. }) = targets.iter().find(|target| target.is_counted && target.has_lifted_rules())
    else {
        return Ok(());
    };
    let shards = table.distribution().map_or(ShardSet::one(ShardId::HOME), |_| ctx.names.catalog.shards());
    ctx.txn.join_to_write(&shards).await?;
    let secret = ctx.txn.cluster.secret.clone();
    for shard in shards.iter() {
        let relation = ctx.names.catalog.shard_oid(shard, table.oid).to_string();
        ctx.txn.request(shard)?.run_with(&secret, sql, &[&relation]);
    }
    ctx.txn.finish_quietly(&shards).await.map(drop)
}
