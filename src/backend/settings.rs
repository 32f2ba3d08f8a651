//! A set of run-time settings, as it follows a client from one connection to the next.

use std::collections::BTreeMap;

use crate::sql::quote_literal;

/// They decide what else may be set, so they are applied last, in this order.
const IDENTITY: [&str; 2] = ["session_authorization", "role"];

/// The settings that differ from the server's defaults, by lower-case name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// `None` goes back to the default. A backend never forgets a custom name: its default becomes the empty string.
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        match value.or(Self::is_custom(name).then_some("")) {
            Some(value) => self.0.insert(name.into(), value.into()),
            None => self.0.remove(name),
        };
    }

    pub fn is_custom(name: &str) -> bool {
        name.contains('.') && !name.starts_with("pgweave.")
    }

    pub fn is_identity(name: &str) -> bool {
        IDENTITY.contains(&name)
    }

    /// A statement that takes a backend from `old` to these settings, for the transaction or for the session.
    pub fn change_from(&self, old: &Settings, local: bool) -> Option<String> {
        let changed = self.names().filter(|name| self.get(name) != old.get(name));
        let mut names: Vec<&str> = changed.chain(old.names().filter(|name| self.get(name).is_none())).collect();
        names.sort_by_key(|name| IDENTITY.iter().position(|identity| identity == name));
        let calls: Vec<String> = (names.iter())
            .map(|name| {
                let value = self.get(name).map_or("NULL".into(), quote_literal);
                format!("pg_catalog.set_config({}, {value}, {local})", quote_literal(name))
            })
            .collect();
        (!calls.is_empty()).then(|| format!("SELECT ARRAY[{}]", calls.join(", ")))
    }
}
