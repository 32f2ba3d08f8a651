//! What types and operators bring into a statement without its text showing it: code, collations and checks.
//!
//! Only Postgres can tell a value's type. So a type counts as present wherever a name is that could bring it in.

use std::collections::BTreeSet;

use super::{Catalog, TableColumn};
use crate::sql::tree::{Name, Span};
use crate::sql::{Kind, Tokens};

/// Of the two functions of that name, this one runs a query.
pub(super) const REWRITE_BY_QUERY: &str = "ts_rewrite(tsquery, text)";

/// Keywords whose value has a collation that need not be the database's.
const COLLATED: [&str; 8] = [
    "collate",
    "current_catalog",
    "current_role",
    "current_schema",
    "current_user",
    "information_schema",
    "session_user",
    "user",
];

impl Catalog {
    /// Each token that may run a function without naming it, and that function.
    pub fn implicit_calls(&self, tokens: Tokens) -> Vec<(usize, Name)> {
        let all = 0..tokens.list.len();
        let has_query = |&at: &usize| {
            let arguments = || Some(tokens.parts(Span::new(at + 2, tokens.close(at + 1)?)).count());
            tokens.token(at).trim_matches('"').eq_ignore_ascii_case("ts_rewrite") && arguments() == Some(2)
        };
        let rewrites = all.clone().filter(has_query);
        let mut found = Vec::from_iter(rewrites.map(|at| (at, Name { schema: None, name: REWRITE_BY_QUERY.into() })));
        let calls = &self.snapshot.schema.implicit.calls;
        if calls.is_empty() {
            return found;
        }
        let word = |at: usize| match tokens.kind(at) {
            Some(Kind::Operator) => Some(tokens.token(at).into()),
            _ => tokens.name(at),
        };
        let present = BTreeSet::from_iter(all.clone().flat_map(|at| [word(at), tokens.type_at(at)]).flatten());
        let has_any = |names: &[String]| names.iter().any(|name| present.contains(name));
        for call in calls.iter().filter(|call| call.operands.is_empty() || has_any(&call.operands)) {
            let words = if call.words.is_empty() && call.types.is_empty() { &call.operands } else { &call.words };
            if has_any(words) || has_any(&call.types) {
                let runs = |&at: &usize| {
                    word(at).is_some_and(|word| words.contains(&word))
                        || tokens.type_at(at).is_some_and(|name| call.types.contains(&name))
                };
                let name = Name { schema: Some(call.schema.clone()), name: call.function.clone() };
                found.extend(all.clone().filter(runs).map(|at| (at, name.clone())));
            }
        }
        found
    }

    /// The token may give a value another collation than the database's.
    pub fn brings_collation(&self, tokens: Tokens, at: usize) -> bool {
        tokens.name(at).is_some_and(|name| {
            COLLATED.contains(&name.as_str())
                || self.snapshot.schema.implicit.collated.contains(&name)
                || name == "name" && tokens.type_at(at).is_some()
        })
    }

    /// The column's domain may reject a value that the column holds.
    pub fn may_reject_stored(&self, column: &TableColumn) -> bool {
        self.snapshot.schema.implicit.outgrown.contains(&column.sql_type)
    }
}
