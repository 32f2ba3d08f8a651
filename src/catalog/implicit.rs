//! The functions, collations and checks that types and operators bring into a statement without its text naming them.
//!
//! Only Postgres can tell a value's type. So a type counts as present wherever a name appears that could bring it in.

use std::collections::BTreeSet;

use super::expressions::STUB_FUNCTION;
use super::{Catalog, TableColumn};
use crate::sql::calls::{argument_count, called_names};
use crate::sql::search::{is_collation_keyword, operator_word};
use crate::sql::tree::Name;
use crate::sql::{Tokens, type_at};

/// The one overload of `ts_rewrite` that runs a query.
pub(super) const REWRITE_BY_QUERY: &str = "ts_rewrite(tsquery, text)";

impl Catalog {
    /// Each token that may run a function without naming it, and that function.
    pub fn implicit_calls(&self, tokens: Tokens) -> Vec<(usize, Name)> {
        let all = 0..tokens.list.len();
        let has_query = |(at, name): &(usize, String)| name == "ts_rewrite" && argument_count(tokens, *at) == Some(2);
        let rewrites = called_names(tokens).filter(has_query).map(|(at, _)| at);
        let mut found = Vec::from_iter(rewrites.map(|at| (at, Name { schema: None, name: REWRITE_BY_QUERY.into() })));
        let calls = &self.snapshot.schema.implicit.calls;
        if calls.is_empty() {
            return found;
        }
        let word = |at: usize| operator_word(tokens, at);
        let present = BTreeSet::from_iter(all.clone().flat_map(|at| [word(at), type_at(tokens, at)]).flatten());
        let has_any = |names: &[String]| names.iter().any(|name| present.contains(name));
        for call in calls.iter().filter(|call| call.operands.is_empty() || has_any(&call.operands)) {
            let words = if call.words.is_empty() && call.types.is_empty() { &call.operands } else { &call.words };
            if has_any(words) || has_any(&call.types) {
                let runs = |&at: &usize| {
                    word(at).is_some_and(|word| words.contains(&word))
                        || type_at(tokens, at).is_some_and(|name| call.types.contains(&name))
                };
                let name = Name { schema: Some(call.schema.clone()), name: call.function.clone() };
                found.extend(all.clone().filter(runs).map(|at| (at, name.clone())));
            }
        }
        found
    }

    /// The function of a cast or of a domain's check that does not give the same result on every shard, if there is one.
    pub fn impure_conversion(&self) -> Option<Name> {
        let conversions =
            self.snapshot.schema.implicit.calls.iter().filter(|call| call.words.is_empty() || !call.types.is_empty());
        let mut names = conversions.map(|call| Name { schema: Some(call.schema.clone()), name: call.function.clone() });
        // A stub either has its answers or fails.
        names.find(|name| name.name != STUB_FUNCTION && !self.effects_of_call(name).is_self_contained())
    }

    /// If so, a view can leave the call to the function's own stub.
    pub fn is_lifted_function(&self, name: &Name) -> bool {
        let mut overloads = self.functions(name).peekable();
        overloads.peek().is_some() && overloads.all(|function| function.is_lifted)
    }

    /// Whether the token may give a value a collation other than the database's.
    pub fn brings_collation(&self, tokens: Tokens, at: usize) -> bool {
        tokens.name(at).is_some_and(|name| {
            is_collation_keyword(&name)
                || name == "information_schema"
                || self.snapshot.schema.implicit.collated.contains(&name)
                || name == "name" && type_at(tokens, at).is_some()
        })
    }

    /// Whether the type is `domain`, or a domain over it. Both are SQL.
    pub fn is_based_on(&self, kind: &str, domain: &str) -> bool {
        let own = self.snapshot.schema.types.iter().find(|each| each.name == kind);
        std::iter::successors(own, |each| self.type_of(each.inner?)).any(|each| each.name == domain)
    }

    /// Whether the column's domain may reject a value that the column already holds.
    pub fn may_reject_stored(&self, column: &TableColumn) -> bool {
        self.snapshot.schema.implicit.outgrown.contains(&column.sql_type)
    }
}
