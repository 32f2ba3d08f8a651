//! Takes the changes that the home shard has captured, and repeats them on the other shards.

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::batch::{ChangeBatch, ForeignKeyAction};
use super::{batch, sql};
use crate::backend::Reply;
use crate::catalog::{Catalog, Placement};
use crate::error::{Result, SqlError, SqlState};
use crate::integrity::cascade_order::violated_key;
use crate::integrity::rows::TAKEN_AT_ONCE;
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Isolation;
use crate::sql::{ShardSql, array_text, quote_literal};
use crate::statement::StatementCtx;
use crate::txn::{Queue, Transaction};
use crate::wire::oid::{POINT, TEXT, TEXT_ARRAY};
use crate::wire::{Arguments, Formats, read_error, text_array};

const BYTES_AT_ONCE: usize = 8 << 20;

pub async fn capture_reference_changes(txn: &mut Transaction) -> Result<()> {
    txn.open_implicit();
    txn.join(ShardId::HOME).await?;
    let counted = *txn.queue_position(ShardId::HOME, Queue::Changes)?;
    let connection = txn.request(ShardId::HOME)?;
    connection.prelude_text("SET LOCAL pgweave.copying = 'from'");
    connection.prelude_text(&format!("SET LOCAL pgweave.change = {counted}"));
    Ok(())
}

pub async fn copy_reference_changes(ctx: &mut StatementCtx<'_>) -> Result<()> {
    let secret = ctx.txn.cluster.secret.clone();
    loop {
        let after = ctx.txn.queue_position(ShardId::HOME, Queue::Changes)?.to_string();
        let connection = ctx.txn.request(ShardId::HOME)?;
        let bounds = [&*after, &TAKEN_AT_ONCE.to_string(), &BYTES_AT_ONCE.to_string()];
        connection.run_with(&secret, "SELECT * FROM pgweave.take_changes($1, $2, $3, $4)", &bounds);
        let changes = connection.rows().await?;
        let Some(last) = changes.last() else { return Ok(()) };
        *ctx.txn.queue_position(ShardId::HOME, Queue::Changes)? =
            last.text(0).unwrap_or_default().parse().map_err(SqlError::internal)?;
        // The table may have been altered while the statement waited for its lock.
        ctx.refresh().await?;
        let catalog = ctx.names.catalog.clone();
        ctx.txn.join_to_write(&catalog.shards()).await?;
        for batch in batch::group_changes(&catalog, &changes)? {
            apply_to_copies(ctx, &catalog, &batch).await?;
        }
        if last.text(1) != Some("t") {
            return Ok(());
        }
    }
}

async fn apply_to_copies(ctx: &mut StatementCtx<'_>, catalog: &Catalog, batch: &ChangeBatch<'_>) -> Result<()> {
    let (table, was_written) = (batch.table, !ctx.txn.top_level.written_references.insert(batch.table.oid));
    let keys = batch.foreign_keys(catalog, was_written);
    // Row security, and the triggers that a cascade fires, must see the client's role.
    let as_client =
        table.row_security && table.forces_security || keys == ForeignKeyAction::Enforce { fires_triggers: true };
    let owner = Some(table.owner.as_str()).filter(|&owner| !as_client && owner != ctx.names.resolver().role);
    let mut lagging = catalog.shards().without(ShardId::HOME);
    for is_last_try in [false, true] {
        if is_last_try && !ctx.txn.has_snapshots() {
            // The row's last writer has committed on the home shard, but may still be only prepared on these shards.
            ctx.txn.await_commits(&lagging).await?;
        }
        lagging = try_applying(ctx, catalog, batch, &lagging, (keys, owner), is_last_try).await.map_err(|error| {
            // The home shard has enforced the keys between reference tables, in an order that a copy cannot always repeat.
            if violated_key(catalog, &error).is_some_and(|key| key.child.placement == Placement::Reference) {
                let reason = format!("the copies of reference table \"{}\" cannot repeat this cascade", table.name);
                return SqlError::refusal(reason, "First change the rows that refer to these.").detail(error.message());
            }
            if !as_client || !error.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
                return error;
            }
            let reason =
                format!("this role cannot repeat its change of reference table \"{}\" on every shard", table.name);
            SqlError::refusal(reason, "Grant it SELECT, UPDATE and DELETE on the table.").detail(error.message())
        })?;
        if lagging.is_empty() {
            return Ok(());
        }
    }
    let (name, shard) = (&table.name, ctx.txn.cluster.shard(lagging.first().unwrap_or(ShardId::HOME)).name());
    Err(if table.row_security && as_client {
        let hint = "Let its policies show the role the rows that it changes, and use no local table.";
        SqlError::refusal(format!("row security hides rows of reference table \"{name}\" on other shards"), hint)
    } else if ctx.txn.isolation() > Isolation::ReadCommitted {
        let message =
            format!("could not serialize access, since the snapshot of shard \"{shard}\" lacks a row of \"{name}\"");
        SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, message)
            .hint("Run it again. If it fails again, call pgweave.check_cluster().")
    } else {
        let message =
            format!("the copy of reference table \"{name}\" on shard \"{shard}\" lacks a row that the home shard has");
        SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .hint("Call create_reference_table on it again, which copies the home shard's rows.")
    })
}

/// Returns the shards on which some row was not found. Nothing has changed on those.
async fn try_applying(
    ctx: &mut StatementCtx<'_>,
    catalog: &Catalog,
    batch: &ChangeBatch<'_>,
    shards: &ShardSet,
    (keys, owner): (ForeignKeyAction, Option<&str>),
    waits: bool,
) -> Result<ShardSet> {
    let (secret, find, change) =
        (ctx.txn.cluster.secret.clone(), sql::find(catalog, batch, waits, ctx.txn.isolation()), sql::change(batch));
    let array = |rows: &[Option<String>]| text_array(rows.iter().map(Option::as_deref));
    let given: [Bytes; 4] = [find.text.into(), change.text.into(), array(&find.rows), array(&change.rows)];
    // A statement that takes the secret has the login's rights, and any other has those of the running definer.
    let is_definer = ctx.txn.settings.current.definer.is_some();
    let values = [owner.map(|_| secret.bytes())].into_iter().chain(given.map(Some)).collect();
    let arguments = Arguments { formats: Formats::Binary, values };
    let mut call = apply_sql(batch, owner, is_definer);
    if !waits && batch.only_deletes() && is_definer && owner.is_some() {
        // The login may be unable to name the table, and so to ask for the owner's rights.
        return Ok(shards.clone());
    } else if !waits && batch.only_deletes() {
        // If the owner lacks the right to lock the rows, leave the delete to the last try, which needs no lock.
        let (owner, name) = (quote_literal(&batch.table.owner), quote_literal(&batch.table.sql_name()));
        call = format!("CASE WHEN pg_catalog.has_any_column_privilege({owner}, {name}, 'UPDATE') THEN {call} END");
    }
    let call = ShardSql::once(format!("SELECT {call}"), vec![POINT, TEXT, TEXT, TEXT_ARRAY, TEXT_ARRAY]);
    let skips_checks = (keys == ForeignKeyAction::Skip).to_string();
    for shard in shards.iter() {
        let connection = ctx.txn.request(shard)?;
        connection.run_with(&secret, "SELECT pgweave.set_copying($1, true, $2)", &[&skips_checks]);
        connection.run(&call, &arguments);
        connection.run_with(&secret, "SELECT pgweave.set_copying($1, false, false)", &[]);
    }
    let heard = ctx.txn.notices.len();
    let answers = ctx.txn.finish_all(shards).await;
    // Pass on notices from distributed tables' triggers, but not LOG or DEBUG: a plan from `debug_print_plan` would
    // show the secret.
    for notice in ctx.txn.notices.split_off(heard) {
        if !matches!(read_error(&notice).field(b'V'), Some("LOG" | "DEBUG")) {
            ctx.out.notice(&notice);
        }
    }
    let is_lagging =
        |replies: &Vec<Reply>| replies.iter().nth_back(1).and_then(|reply| reply.rows.first()?.text(0)) != Some("t");
    let answers = answers.map_err(|error| error.without(b'W').without(b'q').without(b'p'))?;
    Ok(shards.iter().zip(answers).filter(|(_, replies)| is_lagging(replies)).map(|(shard, _)| shard).collect())
}

/// A client may have changed the rows through a column grant, a cascade or a `SECURITY DEFINER` function, and so lack
/// the rights to repeat the change. Then it runs as `owner`, through the function that `pgweave.fit_owner_functions`
/// created.
fn apply_sql(batch: &ChangeBatch, owner: Option<&str>, is_definer: bool) -> String {
    let as_client = "pgweave.apply_changes($2, $3, $4, $5)";
    let Some(owner) = owner else { return as_client.into() };
    let number = Sha256::digest(owner).iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte)) >> 4;
    let as_owner = format!("pgweave.apply_as_{number}($1, $2, $3, $4, $5, pg_catalog.current_schemas(false))");
    if is_definer {
        return as_owner;
    }
    let finds = batch.changes.iter().any(|change| change.old.is_some());
    let rights = [("SELECT", finds), ("UPDATE", finds), ("INSERT", batch.inserts), ("DELETE", batch.deletes)];
    format!(
        "CASE WHEN pgweave.may_apply({}, {}) THEN {as_client} ELSE {as_owner} END",
        quote_literal(&batch.table.sql_name()),
        quote_literal(&array_text(rights.into_iter().filter_map(|(right, is_needed)| is_needed.then_some(right))))
    )
}
