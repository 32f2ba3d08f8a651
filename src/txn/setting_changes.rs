//! Checks and records changes of settings, whether made by the client's `SET` or by code that ran on a shard.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::setting_tracker::{Lifetime, SettingChanges, ShardSettings, note_found};
use super::transaction::{Transaction, TxnBlock};
use crate::backend::Settings;
use crate::error::{Result, SqlError, SqlState};
use crate::placement::MAX_BUCKETS;

const MOST_SETTINGS: usize = 1000;

const TAKE_NOTES: &str = "SELECT pg_catalog.jsonb_object_keys(nullif(pg_catalog.current_setting('pgweave.changed', true), '')::pg_catalog.jsonb); \
                          SET LOCAL pgweave.changed = ''";

pub fn record_setting(txn: &mut Transaction, name: &str, value: Option<&str>, local: bool) -> Result<()> {
    value.map_or(Ok(()), |value| check_setting(name, value))?;
    if txn.settings.current.names().count() >= MOST_SETTINGS && txn.settings.current.get(name).is_none() {
        return Err(SqlError::new(
            SqlState::PROGRAM_LIMIT_EXCEEDED,
            format!("a session can have {MOST_SETTINGS} settings at the most"),
        ));
    }
    if name == "session_authorization" {
        txn.settings.set("role", value.and(Some("none")), local);
    }
    txn.has_set_role |= !local && Settings::is_identity(name) && value.is_some_and(|role| role != "none");
    txn.settings.set(name, value, local);
    Ok(())
}

/// Refuses what would make pgweave and a shard read the same bytes differently.
pub fn check_setting(name: &str, value: &str) -> Result<()> {
    let (allowed, hint): (&[&str], _) = match name {
        "client_encoding" => (&["UTF8", "SQL_ASCII"], "Connect with client_encoding=UTF8."),
        "standard_conforming_strings" => (&["on"], "Write E'...' for strings with backslash escapes."),
        "array_nulls" => (&["on"], "Quote the word NULL inside arrays."),
        "seed" => (&[], "Connections to shards are shared, and so are their random numbers."),
        "pgweave.key" => return Ok(()),
        "pgweave.bucket_count"
            if value.is_empty() || value.parse().is_ok_and(|count: u32| (1..=MAX_BUCKETS).contains(&count)) =>
        {
            return Ok(());
        }
        "pgweave.bucket_count" => {
            let message = format!("invalid value for parameter \"{name}\": \"{value}\"");
            return Err(SqlError::new(SqlState::INVALID_PARAMETER_VALUE, message)
                .hint(format!("Give a number from 1 to {MAX_BUCKETS}.")));
        }
        _ if name.starts_with("pgweave.") => (&[], "pgweave's settings are pgweave.key and pgweave.bucket_count."),
        _ => return Ok(()),
    };
    if allowed.contains(&value) {
        Ok(())
    } else {
        Err(SqlError::refusal(format!("cannot set {name} to \"{value}\""), hint))
    }
}

/// The setting's value as the proxy knows it, without asking a shard.
fn setting_value<'a>(txn: &'a Transaction, name: &str) -> Option<&'a str> {
    let usual = || txn.defaults.custom.get(name).or(txn.defaults.reported.get(name)).map(String::as_str);
    txn.settings.current.get(name).or_else(usual)
}

/// Notes that the running statement may make these changes, so that the settings are read back afterwards.
pub fn track_changes(txn: &mut Transaction, changes: &SettingChanges) {
    if changes.iter().any(|(name, _)| name != "transaction" && name != "constraints") {
        txn.track_settings().add_changes(changes);
    }
}

/// Reads the tracked settings from the shards and records their changes. With `is_last`, the commit comes next.
pub async fn read_back_settings(txn: &mut Transaction, is_last: bool) -> Result<()> {
    // Outside a block the shards commit by themselves, and `read_settings_after_commit` reads the settings.
    if matches!(txn.block, TxnBlock::None | TxnBlock::Failed) {
        return Ok(());
    }
    if txn.track_settings().has_notes {
        let notes = txn.run_on(&txn.connected(), TAKE_NOTES).await?;
        let rows = notes.iter().flatten().flat_map(|reply| &reply.rows);
        let noted = rows.filter_map(|row| row.text(0)?.split_at_checked(1));
        let changes = SettingChanges::from_iter(noted.map(|(scope, name)| (name.into(), scope == "L")));
        track_changes(txn, &changes);
        check_trackable(&changes)?;
    }
    let (found, mut changed) = (read_tracked(txn).await?, BTreeMap::new());
    for (is_inside, (name, value)) in
        found.iter().flat_map(|(is_inside, all)| all.iter().map(move |each| (is_inside, each)))
    {
        // Skip an unchanged value: a `set_config` that never ran must not promote a local value to the session.
        if setting_value(txn, name) == Some(value) {
            continue;
        }
        let known = txn.setting_tracker.as_ref().and_then(|tracker| tracker.names.get(name).copied());
        let lifetime = known.filter(|&known| known != Lifetime::Unknown);
        let lifetime = lifetime.unwrap_or(if *is_inside { Lifetime::Unknown } else { Lifetime::Session });
        let differs = changed.insert(name, (value, lifetime)).is_some_and(|(other, _)| other != value);
        if differs && (!is_last || lifetime == Lifetime::Session) {
            return Err(SqlError::refusal(
                format!("the statement has given \"{name}\" different values on different shards"),
                "Limit the statement to one key, or change the setting in a statement of its own.",
            ));
        }
    }
    for (name, (value, lifetime)) in changed {
        record_setting(txn, name, Some(value), lifetime != Lifetime::Session)?;
        if lifetime == Lifetime::Unknown {
            txn.settings.leave_undecided(name);
            txn.setting_tracker.iter_mut().for_each(|tracker| tracker.add(name.clone(), lifetime));
        }
    }
    txn.connected().only().map_or(Ok(()), |shard| txn.note_settings(shard))
}

/// Records what [`read_settings_after_commit`] found. It is too late to refuse, so an unsupported value ends the
/// session.
pub fn adopt_settings_after_commit(txn: &mut Transaction) {
    let mut found = std::mem::take(&mut txn.settings_after_commit);
    found.retain(|(name, value)| setting_value(txn, name) != Some(value));
    for (name, value) in found {
        let is_only_named = value.is_empty() && Settings::is_custom(&name) && setting_value(txn, &name).is_none();
        if let Err(error) = record_setting(txn, &name, Some(&*value).filter(|_| !is_only_named), false) {
            txn.activity.terminate(error);
        }
    }
    txn.settings.end_transaction(true);
}

pub fn check_trackable(changes: &SettingChanges) -> Result<()> {
    let is_mode = |name: &str| name.starts_with("transaction_") && name != "transaction_timeout";
    match changes.iter().find(|(name, _)| name == "all" || is_mode(name)) {
        Some((name, _)) => {
            let reason = format!("a function cannot set or reset \"{name}\"");
            Err(SqlError::refusal(reason, "Use a SET or RESET statement."))
        }
        None => Ok(()),
    }
}

/// Returns, for each connected shard, whether it is inside the transaction and its values of the tracked settings.
async fn read_tracked(txn: &mut Transaction) -> Result<Vec<(bool, ShardSettings)>> {
    let (shards, inside) = (txn.connected(), txn.joined());
    let Some(tracker) = &txn.setting_tracker else { return Ok(Vec::new()) };
    let (sql, arguments) = tracker.query(&txn.settings.current, shards.len() > 1);
    for shard in shards.iter() {
        txn.request(shard)?.run(sql, &arguments);
    }
    let mut all = Vec::new();
    for (shard, mut replies) in shards.iter().zip(txn.finish_all(&shards).await?) {
        let rows = replies.pop().map(|reply| reply.rows).unwrap_or_default();
        all.push((inside.contains(shard), note_found(txn.connection(shard)?, &rows)));
    }
    txn.setting_tracker.iter_mut().for_each(|tracker| tracker.is_pending = tracker.has_portal);
    txn.return_borrowed();
    Ok(all)
}

/// Reads the tracked settings after the shards have committed. A change that remains was made for the session.
pub async fn read_settings_after_commit(txn: &mut Transaction) {
    let Some(tracker) = &mut txn.setting_tracker else { return };
    let has_run_at_commit = tracker.may_outlast && txn.cluster.catalog().has_deferred_triggers;
    if !(tracker.is_pending || has_run_at_commit || txn.settings.has_undecided()) {
        return;
    }
    let (sql, arguments) = tracker.query(&txn.settings.session, true);
    let read = txn.participants.iter_mut().filter(|each| each.connection.is_reusable()).map(async |participant| {
        participant.connection.run(sql, &arguments);
        participant.connection.rows().await.map(|rows| note_found(&mut participant.connection, &rows))
    });
    let all = join_all(read).await;
    tracker.is_pending = all.iter().any(Result::is_err);
    txn.settings_after_commit.extend(
        all.into_iter().flatten().flatten().filter(|(name, value)| txn.settings.is_changed_by_code(name, value)),
    );
    // The last value of a name wins, so sort empty ones first: a shard whose value was only local may now report "".
    let current = &txn.settings.current;
    txn.settings_after_commit.sort_by_key(|(name, value)| (current.get(name) == Some(value), !value.is_empty()));
}
