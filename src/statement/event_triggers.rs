//! Makes users' event triggers fire as on one Postgres: once for a client's DDL, and never for pgweave's own.
//!
//! Triggers are muted through `session_replication_role`, so one that is enabled ALWAYS fires on every shard.

use std::collections::BTreeSet;

use super::context::StatementCtx;
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::txn::{Transaction, rows_of_each, set_triggers_off};

/// Lists the event triggers that would fire and can be muted, with their source. It is empty unless it is PL/pgSQL.
const ACTIVE: &str = "
    SELECT evtname, CASE WHEN lanname OPERATOR(pg_catalog.=) 'plpgsql' THEN prosrc ELSE '' END
    FROM pg_catalog.pg_event_trigger JOIN pg_catalog.pg_proc p ON p.oid OPERATOR(pg_catalog.=) evtfoid
    JOIN pg_catalog.pg_language l ON l.oid OPERATOR(pg_catalog.=) prolang
    WHERE evtenabled OPERATOR(pg_catalog.=) 'O' AND evtevent OPERATOR(pg_catalog.<>) 'login' AND pgweave.can_mute_event_triggers()";

type Triggers = BTreeSet<(String, String)>;

/// Runs DDL that pgweave has generated, with the client's rights and without firing event triggers.
pub async fn run_own_ddl(txn: &mut Transaction, shards: &ShardSet, sql: &str) -> Result<()> {
    let found = event_triggers(txn, shards).await?;
    let muted = found.iter().filter(|(_, triggers)| !triggers.is_empty()).map(|&(shard, _)| shard).collect();
    set_triggers_off(txn, &muted, true).await?;
    txn.run_on(shards, sql).await?;
    set_triggers_off(txn, &muted, false).await
}

/// Mutes the shards whose event triggers would only repeat the home shard's, and returns those shards. A trigger that
/// may change the schema must fire on every shard, or their schemas would differ.
pub async fn mute_duplicate_triggers(ctx: &mut StatementCtx<'_>, shards: &ShardSet) -> Result<ShardSet> {
    let found = event_triggers(ctx.txn, shards).await?;
    let Some(((ShardId::HOME, home), others)) = found.split_first() else { return Ok(ShardSet::default()) };
    let leaves_schema = |(_, source): &(String, String)| {
        let effects = ctx.names.catalog.effects_of_text(source);
        !(source.is_empty() || effects.ddl || effects.dynamic)
    };
    let repeats = |own: &Triggers| !own.is_empty() && own.is_subset(home) && own.iter().all(leaves_schema);
    let muted = others.iter().filter(|(_, own)| repeats(own)).map(|&(shard, _)| shard).collect();
    set_triggers_off(ctx.txn, &muted, true).await.map(|()| muted)
}

async fn event_triggers(txn: &mut Transaction, shards: &ShardSet) -> Result<Vec<(ShardId, Triggers)>> {
    shards.iter().try_for_each(|shard| txn.request(shard).map(|connection| connection.run_text(ACTIVE, &[])))?;
    let triggers = |rows: Vec<crate::wire::Row>| {
        rows.iter().filter_map(|row| Some((row.text(0)?.into(), row.text(1)?.into()))).collect()
    };
    Ok(shards.iter().zip(rows_of_each(txn, shards).await?.into_iter().map(triggers)).collect())
}
