//! Ends a client's transaction, with the work that must come before and after the shards commit.

use super::admit::{TableAccess, await_admission};
use super::effects::finish_writes;
use crate::cluster::Subscription;
use crate::error::Result;
use crate::statement::StatementCtx;
use crate::txn::{Transaction, adopt_settings_after_commit, commit_on_shards, read_back_settings};

pub async fn commit_transaction(ctx: &mut StatementCtx<'_>) -> Result<()> {
    if ctx.txn.has_unread_settings()
        && let Err(error) = Box::pin(read_back_settings(ctx.txn, true)).await
    {
        Box::pin(roll_back_transaction(ctx)).await;
        return Err(error);
    }
    ctx.txn.check_timer()?;
    ctx.txn.timer = None;
    if ctx.txn.state.channels.is_some() {
        Box::pin(subscribe_before_commit(ctx.txn)).await;
    }
    let outcome = match ctx.txn.top_level.has_deferred_work {
        true => Box::pin(commit_after_triggers(ctx)).await,
        false => commit_on_shards(ctx.txn).await,
    };
    if outcome.is_ok() {
        ctx.txn.committed_epoch = Some(ctx.txn.epoch);
    }
    if !ctx.txn.settings_after_commit.is_empty() {
        adopt_settings_after_commit(ctx.txn);
    }
    after_transaction(ctx);
    outcome
}

/// Commits one step of a statement that runs as several transactions.
pub async fn commit_step(ctx: &mut StatementCtx<'_>) -> Result<()> {
    commit_transaction(ctx).await?;
    ctx.txn.start_statement();
    Ok(())
}

pub async fn roll_back_transaction(ctx: &mut StatementCtx<'_>) {
    ctx.txn.activity.stop().await;
    ctx.txn.rollback().await;
    after_transaction(ctx);
}

pub fn after_transaction(ctx: &mut StatementCtx<'_>) {
    ctx.txn.epoch += 1;
    ctx.txn.timer = None;
    ctx.forget_writes();
    pass_notices(ctx);
    ctx.names.after_transaction();
}

pub fn pass_notices(ctx: &mut StatementCtx<'_>) {
    ctx.txn.notices.drain(..).for_each(|notice| ctx.out.notice(&notice));
}

async fn commit_after_triggers(ctx: &mut StatementCtx<'_>) -> Result<()> {
    let finishing = async {
        fire_deferred_triggers(ctx).await?;
        if ctx.txn.state.deferred_keys.is_none() { Ok(()) } else { ctx.host()?.check_deferred_keys(ctx).await }
    };
    if let Err(error) = finishing.await.map_err(|error| ctx.txn.activity.explain(error)) {
        ctx.txn.activity.stop().await;
        ctx.txn.rollback().await;
        return Err(error);
    }
    commit_on_shards(ctx.txn).await
}

/// Left to the shards' commits, deferred triggers could neither index their rows nor be fired by the proxy.
async fn fire_deferred_triggers(ctx: &mut StatementCtx<'_>) -> Result<()> {
    ctx.refresh().await?;
    await_admission(ctx, TableAccess::Writes(ctx.names.catalog.indexes().map(|index| index.table).collect())).await?;
    let Some(host) = ctx.host().ok().filter(|_| ctx.names.catalog.has_lifted_triggers) else {
        ctx.txn.run_on(&ctx.txn.writers(), "SET CONSTRAINTS ALL IMMEDIATE").await?;
        return finish_writes(ctx).await;
    };
    loop {
        host.begin_write(ctx, &[]).await?;
        // What the lifted triggers write is checked in the next round, as in Postgres.
        ctx.txn.run_on(&ctx.txn.writers(), "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED").await?;
        finish_writes(ctx).await?;
        if host.end_write(ctx, &[], None, 0).await?.is_none() {
            return Ok(());
        }
    }
}

/// Subscribes to newly listened channels before the commit, which may itself notify them.
async fn subscribe_before_commit(txn: &mut Transaction) {
    let Some(channels) = txn.state.channels.as_ref().filter(|channels| !channels.is_empty()) else { return };
    let new = || Box::new(Subscription::new(txn.cluster.clone(), txn.activity.clone()));
    let subscription = txn.subscription.get_or_insert_with(new);
    subscription.set_channels(&(&**channels | &*txn.channels));
    subscription.catch_up().await;
}
