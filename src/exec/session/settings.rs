//! `SET` and its kin. Postgres checks and spells each value; the proxy remembers it for whichever connection comes next.

use std::sync::Arc;

use super::defaults::KnownDefaults;
use crate::backend::Settings;
use crate::cluster::Role;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Executor, Statement};
use crate::placement::MOST_BUCKETS;
use crate::sql::quote_literal;
use crate::txn::SessionSettings;
use crate::wire::put;

const MOST_SETTINGS: usize = 1000;

/// Refuses what would make pgweave and a shard read the same bytes differently.
fn check(name: &str, value: &str) -> Result<()> {
    let (allowed, hint): (&[&str], _) = match name {
        "client_encoding" => (&["UTF8", "SQL_ASCII"], "Connect with client_encoding=UTF8."),
        "standard_conforming_strings" => (&["on"], "Write E'...' for strings with backslash escapes."),
        "array_nulls" => (&["on"], "Quote the word NULL inside arrays."),
        "seed" => (&[], "Connections to shards are shared, and so are their random numbers."),
        "pgweave.key" => return Ok(()),
        "pgweave.bucket_count"
            if value.is_empty() || value.parse().is_ok_and(|count: u32| (1..=MOST_BUCKETS).contains(&count)) =>
        {
            return Ok(());
        }
        "pgweave.bucket_count" => {
            let message = format!("invalid value for parameter \"{name}\": \"{value}\"");
            return Err(SqlError::new(SqlState::INVALID_PARAMETER_VALUE, message)
                .hint(format!("Give a number from 1 to {MOST_BUCKETS}.")));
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

pub(super) fn read_sql<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let calls: Vec<String> =
        names.map(|name| format!("pg_catalog.current_setting({}, true)", quote_literal(name))).collect();
    format!("SELECT {}", calls.join(", "))
}

impl Executor {
    /// Checks the settings of a start-up message, and makes them the ones that RESET goes back to.
    pub async fn log_in(&mut self, given: Settings) -> Result<()> {
        let role = self.txn.activity.role;
        let defaults = self.known_defaults()?.get(&self.txn.cluster, role).await?;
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
        let settings = match self.service.logins.get(&key) {
            Some(known) => known,
            None => {
                self.txn.start_statement();
                let found = self.try_startup_settings(&key.1).await?;
                self.txn.activity.stop().await;
                self.service.logins.insert(key, found.clone());
                found
            }
        };
        self.txn.settings = SessionSettings::new(settings);
        (self.defaults, self.custom_defaults) = (defaults.reported.clone(), defaults.custom.clone());
        self.report_settings();
        Ok(())
    }

    async fn try_startup_settings(&mut self, given: &Settings) -> Result<Arc<Settings>> {
        let shard = self.txn.borrow_any().await?;
        let changed: Vec<_> = given.names().map(|name| (name.to_owned(), true)).collect();
        self.txn.expect_settings(shard, &changed)?;
        let connection = self.txn.request(shard)?;
        given.change_from(&given.only_defaults(), true).iter().for_each(|change| connection.run_text(change, &[]));
        connection.run_text(&read_sql(given.names()), &[]);
        let (rows, mut settings) = (connection.rows().await?, given.clone());
        self.txn.shed();
        for (index, name) in given.names().enumerate() {
            let value = rows.first().and_then(|row| row.text(index)).unwrap_or_default();
            check(name, value)?;
            settings.set(name, Some(value).filter(|&value| name != "client_encoding" || value != "UTF8"));
        }
        Ok(Arc::new(settings))
    }

    /// Sends ParameterStatus for what has changed.
    pub fn report_settings(&mut self) {
        let current = &self.txn.settings.current;
        if self.reported.as_ref().is_some_and(|reported| Arc::ptr_eq(reported, current)) {
            return;
        }
        for (name, default) in self.defaults.iter() {
            let value = |settings: &'_ Settings| settings.get(&name.to_lowercase()).unwrap_or(default).to_owned();
            if self.reported.as_deref().map(value) != Some(value(current)) {
                put::strings(&mut self.out.buffer, b'S', &[name, &value(current)]);
            }
        }
        self.reported = Some(current.clone());
    }

    /// Tries the statement on a shard, reads the outcome, and undoes it there.
    pub async fn set(&mut self, statement: &Statement, names: &[String], local: bool, reset: bool) -> Result<()> {
        if local && !self.warn_outside_block("SET LOCAL") {
            return Ok(());
        }
        let shard = self.txn.side_shard();
        let inside = self.txn.joined().contains(shard);
        self.txn.borrow_without_snapshot(shard).await?;
        self.txn.expect_settings(shard, &Vec::from_iter(names.iter().map(|name| (name.clone(), true))))?;
        let connection = self.txn.request(shard)?;
        connection.run_text(if inside { "SAVEPOINT pgweave_set" } else { "BEGIN" }, &[]);
        connection.run_text(&statement.sql.text, &[]);
        names.iter().for_each(|name| connection.run_text(&format!("SHOW {}", crate::sql::quote_name(name)), &[]));
        let undo: &[&str] = if inside { &["ROLLBACK TO pgweave_set", "RELEASE pgweave_set"] } else { &["ROLLBACK"] };
        undo.iter().for_each(|sql| connection.run_text(sql, &[]));
        let replies = connection.finish_with(|notice| self.out.notice(&notice)).await?;
        self.txn.shed();
        for (name, reply) in names.iter().zip(replies.iter().skip(2)) {
            let value = reply.rows.first().and_then(|row| row.text(0)).unwrap_or_default();
            // The next backend may not have loaded the module that knows a custom setting's default.
            let has_default =
                Settings::is_custom(name) && !value.is_empty() && self.txn.settings.at_startup(name).is_none();
            self.record(name, Some(value).filter(|_| !reset || has_default), local)?;
        }
        Ok(())
    }

    pub(super) fn record(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        value.map_or(Ok(()), |value| check(name, value))?;
        if self.txn.settings.current.names().count() >= MOST_SETTINGS && self.txn.settings.current.get(name).is_none() {
            return Err(SqlError::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                format!("a session can have {MOST_SETTINGS} settings at the most"),
            ));
        }
        if name == "session_authorization" {
            self.txn.settings.set("role", value.and(Some("none")), local);
        }
        self.has_set_role |= !local && Settings::is_identity(name) && value.is_some_and(|role| role != "none");
        self.txn.settings.set(name, value, local);
        Ok(())
    }

    /// As far as the session knows.
    pub(super) fn value_of(&self, name: &str) -> Option<&str> {
        let usual = || self.custom_defaults.get(name).or(self.defaults.get(name)).map(String::as_str);
        self.txn.settings.current.get(name).or_else(usual)
    }

    fn known_defaults(&self) -> Result<Arc<KnownDefaults>> {
        self.service.defaults.get_or_insert_with(&self.txn.activity.role, || Ok(Arc::default()))
    }

    /// A pooled backend that already has a role of this name may have an earlier one.
    pub async fn check_roles(&mut self) {
        if let (Role::User(_), Ok(known)) = (self.txn.activity.role, self.known_defaults()) {
            known.check_roles(&self.txn.cluster, self.txn.activity.role).await;
        }
    }
}
