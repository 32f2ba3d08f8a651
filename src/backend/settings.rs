//! A session's run-time settings (GUCs), which follow a client from one pooled connection to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::sql::quote_literal;

/// These settings decide what else may be set, so they are applied last, in this order.
const IDENTITY: [&str; 2] = ["session_authorization", "role"];

/// This default is recorded but never applied, since most roles may not set it, even to its current value.
const NOT_APPLIED: &str = "session_replication_role";

/// Names are in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Settings {
    /// The home shard's defaults for the role. Sessions share them, and connections usually start with them.
    defaults: Arc<BTreeMap<String, String>>,
    /// The settings that differ from `defaults`. `None` is a custom setting that has been reset, since a backend never
    /// forgets such a name.
    changed: BTreeMap<String, Option<String>>,
    /// The owner of the running `SECURITY DEFINER` function, if `role` cannot name it. No client can set this.
    pub definer: Option<Arc<str>>,
}

impl Settings {
    pub fn with_defaults(defaults: BTreeMap<String, String>) -> Self {
        Self { defaults: Arc::new(defaults), ..Self::default() }
    }

    pub fn only_defaults(&self) -> Self {
        Self { defaults: self.defaults.clone(), ..Self::default() }
    }

    pub(super) fn defaults(&self) -> impl Iterator<Item = (&str, &str)> {
        self.defaults
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(|&(name, _)| name != NOT_APPLIED)
    }

    /// A custom setting that has been reset is empty, as it is in Postgres until a module defines it.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.entry(name).map(Option::unwrap_or_default)
    }

    fn entry(&self, name: &str) -> Option<Option<&str>> {
        self.changed.get(name).map(Option::as_deref).or_else(|| self.defaults.get(name).map(|value| Some(&**value)))
    }

    /// The names of the settings that the session has changed.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.changed.keys().map(String::as_str)
    }

    pub fn all_names(&self) -> impl Iterator<Item = &str> {
        self.names().chain(self.defaults.keys().map(String::as_str))
    }

    /// A `value` of `None` resets the setting to its default.
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        if Self::is_custom(name)
            || value.is_some_and(|value| self.defaults.get(name).is_none_or(|usual| usual != value))
        {
            self.changed.insert(name.into(), value.map(String::from));
        } else {
            self.changed.remove(name);
        }
    }

    pub fn is_custom(name: &str) -> bool {
        name.contains('.') && !name.starts_with("pgweave.")
    }

    pub fn is_identity(name: &str) -> bool {
        IDENTITY.contains(&name)
    }

    /// A statement that changes a backend's settings from `old` to these. With `local`, the change lasts for the
    /// transaction.
    pub fn change_from(&self, old: &Settings, local: bool) -> Option<String> {
        let defaults = (self.defaults != old.defaults).then(|| self.defaults().map(|(name, _)| name));
        let all = BTreeSet::from_iter(self.names().chain(old.names()).chain(defaults.into_iter().flatten()));
        let mut names = Vec::from_iter(all.into_iter().filter(|name| self.entry(name) != old.entry(name)));
        names.sort_by_key(|name| IDENTITY.iter().position(|identity| identity == name));
        let calls: Vec<String> = (names.iter())
            .map(|name| {
                let value = self.entry(name).flatten().map_or("NULL".into(), quote_literal);
                format!("pg_catalog.set_config({}, {value}, {local})", quote_literal(name))
            })
            .collect();
        (!calls.is_empty()).then(|| format!("SELECT ARRAY[{}]", calls.join(", ")))
    }
}
