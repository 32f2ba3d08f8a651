//! Makes the settings that a statement's code has changed, on whichever shards it ran, the session's.

use std::collections::BTreeMap;

use super::setters::{self, Changes};
use crate::backend::Settings;
use crate::catalog::Effects;
use crate::error::{Result, SqlError};
use crate::exec::{Executor, Progress, Subject};
use crate::plan::Conduct;
use crate::sql::Tokens;
use crate::sql::command::{Command, CopySubject};
use crate::sql::tree::{ConstantValue, Span};
use crate::txn::{Block, Lifetime};
use crate::wire::{Arguments, Oid};

const TAKE_NOTES: &str = "SELECT pg_catalog.jsonb_object_keys(nullif(pg_catalog.current_setting('pgweave.changed', true), '')::pg_catalog.jsonb); \
                          SET LOCAL pgweave.changed = ''";

impl Conduct {
    /// It changes settings whose names are known.
    pub(in crate::exec) fn changes_settings(&self) -> bool {
        self.settings.iter().any(|(name, _)| name != Effects::ANY_SETTING) || !self.set_configs.is_empty()
    }
}

impl Executor {
    /// Comes before any statement that has a route.
    pub(in crate::exec) fn watch_route(&mut self, conduct: &Conduct) {
        if conduct.opaque {
            self.txn.watch_settings().add_any();
        }
        if !conduct.set_configs.is_empty() {
            self.txn.watch_settings().has_notes |= conduct.notes_settings;
        }
        self.watch_hidden_code(if conduct.writes { &conduct.tables } else { &[] });
        if !conduct.settings.is_empty() {
            self.watch_changes(&conduct.settings.iter().cloned().collect());
        }
    }

    /// For the statements that run code and have no route.
    pub(in crate::exec) fn watch_utility(&mut self, command: &Command, tokens: Tokens) {
        let catalog = self.scope.catalog.clone();
        match command {
            Command::Copy(copy) if copy.from => {
                let CopySubject::Table { name, .. } = &copy.subject else { return };
                let table = self.scope.names().table(name).cloned();
                self.watch_hidden_code(table.as_ref().map(|table| table.oid).as_slice());
                table.inspect(|table| self.watch_changes(&setters::changes(catalog.effects_of_use(table, true))));
            }
            Command::Truncate | Command::Execute { .. } => {
                self.watch_changes(&setters::changes(catalog.effects_of_text(tokens.source(tokens.all()))));
            }
            // They run what an earlier statement has left for later.
            Command::Fetch { .. } | Command::SetConstraints => {
                self.txn.watch.iter_mut().for_each(|watch| watch.is_pending = true);
            }
            _ => {}
        }
    }

    fn watch_hidden_code(&mut self, written: &[Oid]) {
        if written.is_empty() && self.scope.setters.anywhere.is_empty() {
            return;
        }
        let scope = self.scope.clone();
        self.watch_changes(&scope.setters.anywhere);
        for changes in written.iter().filter_map(|&table| scope.setters.of_defaults(&scope.catalog, table)) {
            self.watch_changes(&changes);
        }
    }

    fn watch_changes(&mut self, changes: &Changes) {
        for (name, is_local) in changes {
            let has_both = changes.contains(&(name.clone(), !is_local));
            match name.as_str() {
                "transaction" | "constraints" => {}
                Effects::ANY_SETTING | "all" => self.txn.watch_settings().add_any(),
                _ if has_both => self.txn.watch_settings().add(name.clone(), Lifetime::Unknown),
                _ => self.txn.watch_settings().add(name.clone(), lifetime(*is_local)),
            }
        }
    }

    /// Adds the statement's own calls of `set_config`, whose names may be parameters.
    pub(in crate::exec) fn watch_calls(
        &mut self,
        conduct: &Conduct,
        subject: Subject<'_>,
        arguments: &Arguments,
    ) -> Result<()> {
        changed_settings(conduct, subject.tokens(), arguments).map(|changes| self.watch_changes(&changes))
    }

    /// Comes after a statement whose code may have changed settings. `is_alone` if it is its whole transaction.
    pub(in crate::exec) async fn follow_statement(
        &mut self,
        progress: &Progress,
        (tokens, arguments): (Tokens<'_>, &Arguments),
        is_alone: bool,
    ) -> Result<()> {
        let (scope, watch) = (self.scope.clone(), self.txn.watch_settings());
        if watch.any {
            for name in scope.setters.guesses(&scope.catalog, tokens, arguments) {
                watch.names.entry(name).or_insert(Lifetime::Unknown);
            }
        }
        watch.has_portal |= matches!(progress, Progress::Suspended(Some(_)));
        if matches!(progress, Progress::CopyIn(_)) { Ok(()) } else { self.follow_settings(is_alone).await }
    }

    /// With `is_last`, the transaction is about to commit.
    pub(in crate::exec) async fn follow_settings(&mut self, is_last: bool) -> Result<()> {
        // Without a transaction block, the shards have committed, and `Transaction::commit` asks them.
        if matches!(self.txn.block, Block::None | Block::Failed) {
            return Ok(());
        }
        if self.txn.watch_settings().has_notes {
            let notes = self.txn.run_on(&self.txn.connected(), TAKE_NOTES).await?;
            let rows = notes.iter().flatten().flat_map(|reply| &reply.rows);
            let noted = rows.filter_map(|row| row.text(0)?.split_at_checked(1));
            let changes = Changes::from_iter(noted.map(|(scope, name)| (name.into(), scope == "L")));
            self.watch_changes(&changes);
            check_followable(&changes)?;
        }
        let (found, mut changed) = (self.txn.read_watched().await?, BTreeMap::new());
        for (is_inside, (name, value)) in
            found.iter().flat_map(|(is_inside, all)| all.iter().map(move |each| (is_inside, each)))
        {
            // A call that never ran must not make a local value the session's.
            if self.value_of(name) == Some(value) {
                continue;
            }
            let known = self.txn.watch.as_ref().and_then(|watch| watch.names.get(name).copied());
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
            self.record(name, Some(value), lifetime != Lifetime::Session)?;
            if lifetime == Lifetime::Unknown {
                self.txn.settings.leave_undecided(name);
                self.txn.watch.iter_mut().for_each(|watch| watch.add(name.clone(), lifetime));
            }
        }
        self.txn.connected().only().map_or(Ok(()), |shard| self.txn.note_settings(shard))
    }

    /// Comes after a commit, too late to refuse anything, so a setting that pgweave cannot work under ends the session.
    pub(in crate::exec) fn keep_outlasting_settings(&mut self) {
        let mut found = std::mem::take(&mut self.txn.outlasting);
        found.retain(|(name, value)| self.value_of(name) != Some(value));
        for (name, value) in found {
            let is_only_named = value.is_empty() && Settings::is_custom(&name) && self.value_of(&name).is_none();
            if let Err(error) = self.record(&name, Some(&*value).filter(|_| !is_only_named), false) {
                self.txn.activity.dismiss(error);
            }
        }
        self.txn.settings.end_transaction(true);
    }
}

fn lifetime(is_local: bool) -> Lifetime {
    if is_local { Lifetime::Transaction } else { Lifetime::Session }
}

/// The settings that a statement's `set_config` calls and functions change.
pub fn changed_settings(conduct: &Conduct, tokens: Tokens, arguments: &Arguments) -> Result<Changes> {
    let call = |&(name, local): &(Span, Span)| {
        let local = match constant_text(tokens, local, arguments).map(|text| text.trim().to_lowercase()) {
            Some(text) => ["\u{1}", "t", "true", "on", "1", "y", "yes"].contains(&text.as_str()),
            None => ["false", "true"].iter().position(|word| local.len() == 1 && tokens.is(local.start, word))? == 1,
        };
        Some((constant_text(tokens, name, arguments)?.to_lowercase(), local))
    };
    let own: Option<Changes> = conduct.set_configs.iter().filter(|_| !conduct.notes_settings).map(call).collect();
    let mut changes = own.ok_or_else(|| {
        let reason = "cannot follow a set_config whose name or scope is computed";
        SqlError::refusal(reason, "Give both as literals or parameters.")
    })?;
    let is_named = |name: &str| !["transaction", "constraints", Effects::ANY_SETTING].contains(&name);
    changes.extend(conduct.settings.iter().filter(|(name, _)| is_named(name)).cloned());
    check_followable(&changes).map(|()| changes)
}

fn check_followable(changes: &Changes) -> Result<()> {
    let is_mode = |name: &str| name.starts_with("transaction_") && name != "transaction_timeout";
    match changes.iter().find(|(name, _)| name == "all" || is_mode(name)) {
        Some((name, _)) => {
            let reason = format!("a function cannot set or reset \"{name}\"");
            Err(SqlError::refusal(reason, "Use a SET or RESET statement."))
        }
        None => Ok(()),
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
