//! A client's settings through SET, SET LOCAL, RESET and the end of a transaction.

use std::sync::Arc;

use crate::backend::Settings;

#[derive(Clone)]
pub struct SessionSettings {
    /// What RESET goes back to.
    startup: Arc<Settings>,
    /// Before this transaction. Connections are lent with these.
    pub session: Arc<Settings>,
    after_commit: Arc<Settings>,
    /// In force now.
    pub current: Arc<Settings>,
}

impl SessionSettings {
    pub fn new(startup: Arc<Settings>) -> Self {
        Self { session: startup.clone(), after_commit: startup.clone(), current: startup.clone(), startup }
    }

    /// `None` resets it.
    pub fn set(&mut self, name: &str, value: Option<&str>, local: bool) {
        let value = value.or(self.startup.get(name));
        Arc::make_mut(&mut self.current).set(name, value);
        if !local {
            Arc::make_mut(&mut self.after_commit).set(name, value);
        }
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

    pub(super) fn end_transaction(&mut self, committed: bool) {
        if Arc::ptr_eq(&self.current, &self.session) && Arc::ptr_eq(&self.after_commit, &self.session) {
            return;
        }
        let lasting = if committed { &self.after_commit } else { &self.session };
        let last = std::mem::replace(&mut self.current, lasting.clone());
        self.remember_names(&last);
        (self.session, self.after_commit) = (self.current.clone(), self.current.clone());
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
