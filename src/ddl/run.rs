//! Runs a DDL statement on the shards that it concerns.

use std::collections::HashSet;
use std::sync::Arc;

use super::alter::alter_table;
use super::checks::change_check;
use super::everywhere::{ddl_everywhere, spares_triggers};
use super::extension_tables::copy_extension_tables;
use super::finish::finish_ddl;
use super::temporary::shapes::without_temporary_likes;
use super::temporary::{changes_temporary, explain_temporary, refuse_shadowed_names, temporary_ddl};
use crate::catalog::Changes;
use crate::error::Result;
use crate::exec::{Outcome, Relayed, relay};
use crate::index::unindex_partitions;
use crate::placement::{ShardId, ShardSet};
use crate::sql::alter::AlterTable;
use crate::sql::ddl::{ObjectScope, dropped_tables, is_about_extension};
use crate::sql::temporary::drop_only;
use crate::statement::{Request, Statement, StatementCtx, StatementSource, statement_for};
use crate::txn::{Transaction, begin_ddl};
use crate::wire::Describe;

pub async fn run_ddl(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    temporary: bool,
    request: Request<'_>,
) -> Result<Outcome> {
    let tokens = statement.tokens();
    let scope = ObjectScope::of(tokens);
    if scope == ObjectScope::LargeObject {
        ctx.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
        return relay(ctx, ShardId::HOME, Relayed::of(StatementSource::Statement(statement)), request).await;
    }
    let (own, shared): (Vec<_>, Vec<_>) =
        dropped_tables(tokens).into_iter().partition(|name| ctx.names.resolver().temporary(name).is_some());
    if !own.is_empty() && !shared.is_empty() {
        ctx.txn.open_implicit();
        let permanent = statement_for(ctx, &drop_only(tokens, &shared), &[]).await?;
        permanent_ddl(ctx, &permanent, scope, Request { describe: Describe::No, ..request }).await?;
        let rest = statement_for(ctx, &drop_only(tokens, &own), &[]).await?;
        return temporary_ddl(ctx, &rest, false, request).await;
    }
    if temporary || changes_temporary(ctx, tokens)? {
        return temporary_ddl(ctx, statement, temporary, request).await;
    }
    if let Some(text) = without_temporary_likes(ctx, tokens).await? {
        let statement = statement_for(ctx, &text, &[]).await?;
        return Box::pin(run_ddl(ctx, &statement, false, request)).await.map_err(|error| error.without(b'P'));
    }
    refuse_shadowed_names(ctx, tokens)?;
    permanent_ddl(ctx, statement, scope, request).await.map_err(|error| explain_temporary(ctx, error))
}

async fn permanent_ddl(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    scope: ObjectScope,
    request: Request<'_>,
) -> Result<Outcome> {
    let (tokens, base) = (statement.tokens(), begin_ddl(ctx.txn).await?);
    if let Some(outcome) = Box::pin(change_check(ctx, &base, statement, request)).await? {
        return Ok(outcome);
    }
    let alter =
        AlterTable::read(tokens).and_then(|alter| Some((ctx.names.resolver().table(&alter.name)?.clone(), alter)));
    if let Some((table, alter)) = alter {
        return alter_table(ctx, &base, statement, &table, &alter, request).await;
    }
    let dropped =
        Vec::from_iter(dropped_tables(tokens).iter().filter_map(|name| ctx.names.resolver().table(name).cloned()));
    let unindexed = unindex_partitions(ctx, &dropped).await?;
    let shards =
        if scope == ObjectScope::Server { one_of_each_server(ctx.txn, &base.shards()).await? } else { base.shards() };
    // An extension's script makes the same changes to each copy of its reference tables.
    let runs_script = is_about_extension(tokens);
    if runs_script {
        ctx.txn.settings.set("pgweave.copying", Some("to"), true);
    }
    let (outcome, mut requests) = (ddl_everywhere(ctx, &shards, statement, request).await?, Vec::new());
    if runs_script {
        ctx.txn.settings.set("pgweave.copying", None, true);
        requests = copy_extension_tables(ctx.txn, &base).await?;
    }
    finish_ddl(
        ctx,
        &base,
        Changes { requests, unindexed, spares_triggers: spares_triggers(statement), ..Changes::default() },
    )
    .await
    .map(|()| outcome)
}

/// Picks one shard on each Postgres server, for DDL on shared objects such as roles. A second shard on the same server
/// would wait for the first one's commit.
async fn one_of_each_server(txn: &mut Transaction, shards: &ShardSet) -> Result<ShardSet> {
    let replies = txn.run_on(shards, "SELECT EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time())").await?;
    let starts = replies.iter().map(|replies| replies.last()?.rows.first()?.value(0));
    let mut seen = HashSet::new();
    Ok(shards.iter().zip(starts).filter(|&(_, start)| seen.insert(start)).map(|(shard, _)| shard).collect())
}
