//! `SET`, `RESET`, `SHOW` and start-up settings. Postgres checks and normalizes each value. The proxy remembers it, and
//! applies it to whichever connection the session uses next.

use std::sync::Arc;

use super::control::warn_outside_block;
use super::defaults::read_sql;
use super::encoding::{CONVERTED, converted_encoding, split_encoding};
use super::service::Service;
use crate::backend::Settings;
use crate::error::{Result, SqlError};
use crate::exec::{Outcome, Relayed, relay};
use crate::statement::{Request, Statement, StatementCtx, StatementSource, describe_statement};
use crate::txn::{SessionSettings, SettingDefaults, Transaction, check_setting, record_setting};
use crate::wire::{Tag, put};

pub async fn adopt_startup_settings(txn: &mut Transaction, service: &Service, given: Settings) -> Result<()> {
    let role = txn.activity.role;
    let defaults = service.defaults_of(role)?.get(&txn.cluster, role).await?;
    if let Some(name) = defaults.unsupported.iter().find(|name| given.get(name).is_none()) {
        return Err(SqlError::refusal(
            format!("{name} is off by default for this role, and pgweave needs it on"),
            format!(
                "Turn it on with ALTER ROLE or ALTER DATABASE on the shards, or connect with options='-c {name}=on'."
            ),
        ));
    }
    let mut key = (role, defaults.pinned.clone());
    given.names().for_each(|name| key.1.set(name, given.get(name)));
    let settings = match service.logins.get(&key) {
        Some(known) => known,
        None => {
            txn.start_statement();
            let found = try_startup_settings(txn, &key.1).await?;
            txn.activity.stop().await;
            service.logins.insert(key, found.clone());
            found
        }
    };
    txn.settings = SessionSettings::new(settings);
    txn.defaults = SettingDefaults { reported: defaults.reported.clone(), custom: defaults.custom.clone() };
    Ok(())
}

async fn try_startup_settings(txn: &mut Transaction, given: &Settings) -> Result<Arc<Settings>> {
    let shard = txn.borrow_any_connection().await?;
    let changed: Vec<_> = given.names().map(|name| (name.to_owned(), true)).collect();
    txn.expect_settings(shard, &changed)?;
    let connection = txn.request(shard)?;
    given.change_from(&given.only_defaults(), true).iter().for_each(|change| connection.run_text(change, &[]));
    connection.run_text(&read_sql(given.names()), &[]);
    let (rows, mut settings) = (connection.rows().await?, given.clone());
    txn.return_borrowed();
    for (index, name) in given.names().enumerate() {
        let value = rows.first().and_then(|row| row.text(index)).unwrap_or_default();
        if name == "client_encoding" {
            let (on_backends, converted) = split_encoding(value)?;
            settings.set(name, Some(on_backends).filter(|&value| value != "UTF8"));
            settings.set(CONVERTED, Some(converted).filter(|value| !value.is_empty()));
            continue;
        }
        check_setting(name, value)?;
        settings.set(name, Some(value));
    }
    Ok(Arc::new(settings))
}

/// Runs the `SET` on one shard, reads the resulting values, rolls it back there, and records the values in the session.
pub async fn run_set(
    ctx: &mut StatementCtx<'_>,
    statement: &Statement,
    names: &[String],
    local: bool,
    reset: bool,
) -> Result<()> {
    if local && !warn_outside_block(ctx, "SET LOCAL") {
        return Ok(());
    }
    let shard = ctx.txn.internal_query_shard();
    let inside = ctx.txn.joined().contains(shard);
    ctx.txn.borrow_without_snapshot(shard).await?;
    ctx.txn.expect_settings(shard, &Vec::from_iter(names.iter().map(|name| (name.clone(), true))))?;
    let connection = ctx.txn.request(shard)?;
    connection.run_text(if inside { "SAVEPOINT pgweave_set" } else { "BEGIN" }, &[]);
    connection.run_text(&statement.sql.text, &[]);
    names.iter().for_each(|name| connection.run_text(&format!("SHOW {}", crate::sql::quote_name(name)), &[]));
    let undo: &[&str] = if inside { &["ROLLBACK TO pgweave_set", "RELEASE pgweave_set"] } else { &["ROLLBACK"] };
    undo.iter().for_each(|sql| connection.run_text(sql, &[]));
    let replies = connection.finish_with(|notice| ctx.out.notice(&notice)).await?;
    ctx.txn.return_borrowed();
    for (name, reply) in names.iter().zip(replies.iter().skip(2)) {
        let value = reply.rows.first().and_then(|row| row.text(0)).unwrap_or_default();
        if name == "client_encoding" {
            let (on_backends, converted) = split_encoding(value)?;
            let is_known = !converted.is_empty() || ctx.txn.settings.at_startup(CONVERTED).is_some();
            ctx.txn.settings.set(CONVERTED, Some(converted).filter(|_| is_known && !reset), local);
            record_setting(ctx.txn, name, Some(on_backends).filter(|_| !reset), local)?;
            continue;
        }
        // Keep a custom setting's default explicitly: the next backend may not have loaded the module that defines it.
        let has_default = Settings::is_custom(name) && !value.is_empty() && ctx.txn.settings.at_startup(name).is_none();
        record_setting(ctx.txn, name, Some(value).filter(|_| !reset || has_default), local)?;
    }
    Ok(())
}

pub async fn run_show(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    name: &str,
    request: Request<'_>,
) -> Result<Outcome> {
    if let Some(encoding) = converted_encoding(&ctx.txn.settings.current).filter(|_| name == "client_encoding") {
        let (encoding, description) = (encoding.to_owned(), describe_statement(ctx, statement).await?);
        request.describe_to(ctx.out, description.columns.as_deref());
        put::row(&mut ctx.out.buffer, [Some(encoding.as_bytes())].into_iter());
        return Ok(Outcome::Done(Tag::Word("SHOW")));
    }
    // Only `transaction_*` settings need the transaction. No `SHOW` may take a snapshot, which would fix the isolation
    // level.
    let shard = ctx.txn.any_shard();
    if name.starts_with("transaction_") {
        ctx.txn.join_without_snapshot(shard).await?
    } else {
        ctx.txn.borrow_without_snapshot(shard).await?
    };
    let relayed = Relayed::of(StatementSource::Statement(statement));
    let outcome = relay(ctx, shard, relayed, Request { max_rows: 0, ..request }).await?;
    ctx.txn.return_borrowed();
    Ok(outcome)
}
