//! A client's settings through SET, SET LOCAL, RESET and the end of a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::backend::Settings;

#[derive(Clone)]
pub struct SessionSettings {
    /// What RESET goes back to.
    startup: Arc<Settings>,
    /// The settings before this transaction. The pool hands out connections with these.
    pub session: Arc<Settings>,
    after_commit: Arc<Settings>,
    /// The settings in force now, including local ones.
    pub current: Arc<Settings>,
    /// The settings that this transaction may have changed for the session. False if only the commit will show.
    is_decided: BTreeMap<String, bool>,
}

impl SessionSettings {
    pub fn new(startup: Arc<Settings>) -> Self {
        let (session, after_commit, current) = (startup.clone(), startup.clone(), startup.clone());
        Self { startup, session, after_commit, current, is_decided: BTreeMap::new() }
    }

    /// A `value` of `None` resets the setting.
    pub fn set(&mut self, name: &str, value: Option<&str>, local: bool) {
        let value = value.or(self.startup.get(name));
        Arc::make_mut(&mut self.current).set(name, value);
        if !local {
            Arc::make_mut(&mut self.after_commit).set(name, value);
            self.is_decided.insert(name.into(), true);
        }
    }

    /// For a function's `SET` clause.
    pub fn set_for_call(&mut self, name: &str, value: &str) -> OuterSetting {
        let [current, after_commit] = [&self.current, &self.after_commit].map(|each| each.get(name).map(String::from));
        self.set(name, Some(value), true);
        OuterSetting { name: name.into(), current, after_commit }
    }

    /// What RESET goes back to, if that is not the backend's own default.
    pub fn at_startup(&self, name: &str) -> Option<&str> {
        self.startup.get(name)
    }

    /// Notes that code on a shard has changed the setting, and only the commit will show whether the change was local.
    pub fn leave_undecided(&mut self, name: &str) {
        self.is_decided.insert(name.into(), false);
    }

    pub(super) fn has_undecided(&self) -> bool {
        self.is_decided.values().any(|is_decided| !is_decided)
    }

    /// Whether a value that a shard has after its commit was set there, and not overridden by the client since.
    pub(super) fn is_changed_by_code(&self, name: &str, value: &str) -> bool {
        self.session.get(name) != Some(value) && self.is_decided.get(name) != Some(&true)
    }

    /// As in Postgres, `RESET ALL` leaves the role alone and `DISCARD ALL` does not.
    pub fn reset_all(&mut self, role_too: bool) {
        let (current, pending) = (self.current.clone(), self.after_commit.clone());
        let names = current.names().chain(pending.names());
        for name in names.filter(|name| role_too || !Settings::is_identity(name)) {
            self.set(name, None, false);
        }
    }

    pub(super) fn roll_back_to(&mut self, saved: &Self) {
        let undone = std::mem::replace(self, saved.clone());
        self.remember_names(&undone.current);
    }

    pub fn end_transaction(&mut self, committed: bool) {
        if Arc::ptr_eq(&self.current, &self.session) && Arc::ptr_eq(&self.after_commit, &self.session) {
            return;
        }
        let lasting = if committed { &self.after_commit } else { &self.session };
        let last = std::mem::replace(&mut self.current, lasting.clone());
        self.remember_names(&last);
        (self.session, self.after_commit) = (self.current.clone(), self.current.clone());
        self.is_decided.clear();
    }

    /// A custom setting stays defined, and empty, when its value is undone.
    fn remember_names(&mut self, heard: &Settings) {
        for name in heard.names().filter(|name| Settings::is_custom(name)) {
            if self.current.get(name).is_none() {
                self.set(name, None, false);
            }
        }
    }
}

/// A setting's values before a function's `SET` clause.
pub struct OuterSetting {
    name: String,
    current: Option<String>,
    after_commit: Option<String>,
}

impl OuterSetting {
    /// As in Postgres, a `SET` without `LOCAL` in the function outlasts the function.
    pub fn restore(self, settings: &mut SessionSettings) {
        if settings.after_commit.get(&self.name) == self.after_commit.as_deref() {
            settings.set(&self.name, self.current.as_deref(), true);
        }
    }
}

/// The values that the session's role has without any setting.
#[derive(Default)]
pub struct SettingDefaults {
    /// The defaults of the parameters that Postgres reports with ParameterStatus.
    pub reported: Arc<BTreeMap<String, String>>,
    pub custom: Arc<BTreeMap<String, String>>,
}

impl SettingDefaults {
    /// Of the shards' Postgres.
    pub fn major_version(&self) -> u32 {
        let digits = self.reported.get("server_version").and_then(|it| it.split(|c: char| !c.is_ascii_digit()).next());
        digits.and_then(|digits| digits.parse().ok()).unwrap_or(15)
    }
}
