//! Sends a client's statement to several shards, and finds the tables that it will lock.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::lift_rules::restore_rules_before;
use crate::catalog::{Placement, Table};
use crate::error::Result;
use crate::exec::{Outcome, Relayed, relay};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Command;
use crate::sql::ddl::{creates_or_alters_type, possible_index_names};
use crate::sql::search::possible_names;
use crate::sql::tree::Name;
use crate::sql::{Tokens, lex};
use crate::statement::{Request, Statement, StatementCtx, StatementSource, mute_duplicate_triggers, with_partitions};
use crate::txn::set_triggers_off;
use crate::wire::{Formats, Oid};

/// Runs a statement on the first shard, whose answer the client gets, and then on the others.
pub async fn relay_everywhere(
    ctx: &mut StatementCtx<'_>,
    shards: &ShardSet,
    statement: &Arc<Statement>,
    request: Request<'_>,
) -> Result<Outcome> {
    let first = shards.first().unwrap_or(ShardId::HOME);
    let outcome =
        relay(ctx, first, Relayed::of(StatementSource::Statement(statement)), Request { max_rows: 0, ..request })
            .await?;
    let others: ShardSet = shards.iter().skip(1).collect();
    let catalog = ctx.names.catalog.clone();
    for shard in others.iter() {
        let connection = ctx.txn.request(shard)?;
        let parsed = connection.parse(&statement.sql, |oid| catalog.shard_oid(shard, oid));
        connection.bind("", parsed, request.arguments, &Formats::Text);
        connection.execute("", 0);
    }
    ctx.txn.finish_quietly(&others).await.map(|_| outcome)
}

/// The shards that may have rows of these relations.
pub fn shards_holding(ctx: &StatementCtx<'_>, names: &[Name]) -> ShardSet {
    let resolver = ctx.names.resolver();
    let is_placed = |table: &Arc<Table>| table.placement != Placement::Local || table.definition.is_some();
    match names.iter().filter_map(|name| resolver.table(name)).any(is_placed) {
        true => ctx.names.catalog.shards(),
        false => ShardSet::one(ShardId::HOME),
    }
}

/// Runs a client's DDL on the shards, without firing users' event triggers once for each shard.
pub async fn ddl_everywhere(
    ctx: &mut StatementCtx<'_>,
    shards: &ShardSet,
    statement: &Arc<Statement>,
    request: Request<'_>,
) -> Result<Outcome> {
    restore_rules_before(ctx.txn, &ctx.names.catalog.clone(), &statement.sql.text).await?;
    let muted = mute_duplicate_triggers(ctx, shards).await?;
    let outcome = relay_everywhere(ctx, shards, statement, request).await?;
    set_triggers_off(ctx.txn, &muted, false).await.map(|()| outcome)
}

/// See [`Changes::spares_triggers`](crate::catalog::Changes).
pub fn spares_triggers(statement: &Statement) -> bool {
    !matches!(statement.command, Command::Do { .. }) && !statement.sql.text.to_lowercase().contains("trigger")
}

pub fn named_tables(ctx: &StatementCtx<'_>, tokens: Tokens) -> Vec<Arc<Table>> {
    possible_names(tokens).filter_map(|name| ctx.names.resolver().table(&name).cloned()).collect()
}

/// `LOCK TABLE`.
pub async fn run_lock(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    names: &[Name],
    request: Request<'_>,
) -> Result<Outcome> {
    let shards = shards_holding(ctx, names);
    for shard in shards.iter() {
        ctx.txn.join_without_snapshot(shard).await?;
        ctx.txn.note_lock(shard)?;
    }
    relay_everywhere(ctx, &shards, statement, request).await
}

/// The tables that a statement names, or whose indexes it names. `None` if the statement must not be rolled back to a
/// savepoint and retried to end a deadlock.
pub fn locked_tables(ctx: &StatementCtx<'_>, command: &Command, tokens: Tokens) -> Option<Arc<[Oid]>> {
    if let Command::Do { body, .. } = command {
        // A block without DDL runs on one shard, and may commit as it goes.
        let (text, mut list) = (tokens.string(*body)?, Vec::new());
        lex(&text, &mut list);
        let is_ddl = ctx.names.catalog.effects_of_text(&text).ddl;
        return is_ddl
            .then(|| with_partitions(&ctx.names.catalog, &named_tables(ctx, Tokens { text: &text, list: &list })));
    }
    // If CREATE or ALTER TYPE ran under a savepoint, values added to a new enum could not be used in the same
    // transaction.
    if creates_or_alters_type(tokens) {
        return None;
    }
    let names = BTreeSet::from_iter(possible_index_names(tokens));
    let has_index = |table: &&Arc<Table>| table.indexes.iter().any(|index| names.contains(&index.name));
    Some(with_partitions(
        &ctx.names.catalog,
        named_tables(ctx, tokens).iter().chain(ctx.names.catalog.tables().filter(has_index)),
    ))
}
