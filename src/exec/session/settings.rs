//! `SET` and its kin. Postgres checks and spells each value; the proxy remembers it for whichever connection comes next.

use std::sync::Arc;

use crate::backend::Settings;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Executor, Statement, Subject};
use crate::placement::{MOST_BUCKETS, ShardId};
use crate::plan::Conduct;
use crate::sql::tree::{ConstantValue, Span};
use crate::sql::{Tokens, quote_literal};
use crate::txn::SessionSettings;
use crate::wire::{Arguments, put};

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
        let known = self.service.defaults.get_or_insert_with(&role, || Ok::<_, SqlError>(Arc::default()))?;
        let defaults = known.get(&self.txn.cluster, role).await?;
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
        self.defaults = defaults.reported.clone();
        self.report_settings();
        Ok(())
    }

    async fn try_startup_settings(&mut self, given: &Settings) -> Result<Arc<Settings>> {
        let shard = self.txn.borrow_any().await?;
        let changed: Vec<_> = given.names().map(|name| (name.to_owned(), true)).collect();
        self.txn.expect_settings(shard, &changed)?;
        let connection = self.txn.request(shard)?;
        given.change_from(&Settings::default(), true).iter().for_each(|change| connection.run_text(change, &[]));
        connection.run_text(&read_sql(given.names()), &[]);
        let (rows, mut settings) = (connection.rows().await?, Settings::default());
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
            self.record(name, Some(value).filter(|_| !reset), local)?;
        }
        Ok(())
    }

    fn record(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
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
        self.txn.settings.set(name, value, local);
        Ok(())
    }

    /// The settings that a statement's `set_config` calls and functions change.
    pub fn changed_settings(
        &self,
        conduct: &Conduct,
        subject: Subject<'_>,
        arguments: &Arguments,
    ) -> Result<Vec<(String, bool)>> {
        let tokens = subject.tokens();
        let call = |&(name, local): &(Span, Span)| {
            let local = match constant_text(tokens, local, arguments).map(|text| text.trim().to_lowercase()) {
                Some(text) => ["\u{1}", "t", "true", "on", "1", "y", "yes"].contains(&text.as_str()),
                None => {
                    ["false", "true"].iter().position(|word| local.len() == 1 && tokens.is(local.start, word))? == 1
                }
            };
            Some((constant_text(tokens, name, arguments)?.to_lowercase(), local))
        };
        let own = conduct
            .set_configs
            .iter()
            .filter(|_| !conduct.notes_settings)
            .map(call)
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| {
                SqlError::refusal(
                    "cannot follow a set_config whose name or scope is computed",
                    "Give both as literals or parameters.",
                )
            })?;
        let in_bodies =
            conduct.settings.iter().filter(|(name, _)| !["transaction", "constraints"].contains(&name.as_str()));
        followable(own.into_iter().chain(in_bodies.cloned()).collect())
    }

    /// What `pgweave.set_config` has set.
    pub async fn add_noted_settings(
        &mut self,
        shard: ShardId,
        mut changed: Vec<(String, bool)>,
    ) -> Result<Vec<(String, bool)>> {
        let take = "SELECT pg_catalog.jsonb_object_keys(nullif(pg_catalog.current_setting('pgweave.changed', true), '')::pg_catalog.jsonb); \
                    SET LOCAL pgweave.changed = ''";
        let rows = self.txn.rows_on(shard, take).await?;
        let noted = rows.iter().filter_map(|row| row.text(0)?.split_at_checked(1));
        changed.extend(noted.map(|(scope, name)| (name.into(), scope == "L")));
        self.txn.expect_settings(shard, &changed)?;
        followable(changed)
    }

    pub async fn read_settings(&mut self, shard: ShardId, changed: &[(String, bool)]) -> Result<()> {
        if changed.is_empty() {
            return Ok(());
        }
        let rows = self.txn.rows_on(shard, &read_sql(changed.iter().map(|(name, _)| name.as_str()))).await?;
        let row = rows.first();
        for (index, (name, local)) in changed.iter().enumerate() {
            // A call that never ran must not make a local value the session's.
            let is_new = |value: &&str| self.txn.settings.current.get(name) != Some(value);
            if let Some(value) = row.and_then(|row| row.text(index)).filter(is_new) {
                self.record(name, Some(value), *local)?;
            }
        }
        self.txn.note_settings(shard)
    }
}

fn followable(all: Vec<(String, bool)>) -> Result<Vec<(String, bool)>> {
    if let Some((name, _)) = all.iter().find(|(name, local)| *local && all.contains(&(name.clone(), false))) {
        let reason = format!("cannot follow a statement that sets \"{name}\" both for the session and locally");
        return Err(SqlError::refusal(reason, "Use a statement for each."));
    }
    match all.iter().find(|(name, _)| name == "all" || name.starts_with("transaction_")) {
        Some((name, _)) => Err(SqlError::refusal(
            format!("a function cannot set or reset \"{name}\""),
            "Use a SET or RESET statement.",
        )),
        None => Ok(all),
    }
}

fn constant_text(tokens: Tokens, span: Span, arguments: &Arguments) -> Option<String> {
    match tokens.constant(span)?.value {
        ConstantValue::String { token } => Some(tokens.string(token)?.into()),
        ConstantValue::Parameter(index) => {
            Some(String::from_utf8_lossy(arguments.get(index).unwrap_or_default()).into())
        }
        _ => None,
    }
}
