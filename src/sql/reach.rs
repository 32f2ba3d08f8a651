//! DDL for objects that do not lie in a database's schema.

use super::Tokens;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Schema,
    /// Roles and the like, which all databases of a server share.
    Server,
    LargeObject,
}

impl Reach {
    pub fn of(tokens: Tokens) -> Self {
        let on = (0..tokens.list.len()).find(|&index| tokens.is(index, "on"));
        let noun = match (&*tokens.word(0), on) {
            ("create" | "alter" | "drop", _) => 1,
            ("grant" | "revoke", None) => return Self::Server,
            ("grant" | "revoke" | "comment" | "security", Some(on)) => on + 1,
            _ => return Self::Schema,
        };
        // In `GRANT ... ON role TO`, the word is a table's name.
        match (&*tokens.word(noun), &*tokens.word(noun + 1)) {
            ("large", "object") => Self::LargeObject,
            ("user", "mapping") | (_, "to" | "from") => Self::Schema,
            _ if !tokens.is_label(noun + 1) => Self::Schema,
            ("role" | "user" | "group" | "database" | "parameter" | "tablespace", _) => Self::Server,
            _ => Self::Schema,
        }
    }
}
