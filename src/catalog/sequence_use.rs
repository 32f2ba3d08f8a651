//! What a statement can do with sequences, whose `currval` belongs to the client and not to a pooled backend.

use std::collections::BTreeSet;

use crate::sql::{Kind, Tokens};
use crate::wire::Oid;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SequenceUse {
    /// As `nextval` and `setval` are given them.
    pub names: BTreeSet<String>,
    /// Those with identity columns.
    pub tables: BTreeSet<Oid>,
    /// It computes a sequence's name.
    pub any: bool,
    /// It calls `currval` or `lastval`.
    pub recalls: bool,
}

impl SequenceUse {
    pub fn any() -> Self {
        Self { any: true, ..Self::default() }
    }

    pub fn may_advance(&self) -> bool {
        self.any || !self.names.is_empty() || !self.tables.is_empty()
    }

    pub fn absorb(&mut self, other: &Self) {
        self.names.extend(other.names.iter().cloned());
        self.tables.extend(&other.tables);
        self.any |= other.any;
        self.recalls |= other.recalls;
    }

    /// The token of each call's first argument, and whether that literal is all of it.
    pub fn calls(tokens: Tokens<'_>) -> impl Iterator<Item = (usize, bool)> {
        let is_call = move |&at: &usize| {
            tokens.kind(at + 1) == Some(Kind::Open) && (tokens.is(at, "nextval") || tokens.is(at, "setval"))
        };
        (0..tokens.list.len()).filter(is_call).map(move |at| {
            let after = if tokens.kind(at + 3) == Some(Kind::Cast) { at + 5 } else { at + 3 };
            let ends = matches!(tokens.kind(after), Some(Kind::Close | Kind::Comma));
            (at + 2, ends && tokens.kind(at + 2) == Some(Kind::String))
        })
    }

    pub(super) fn note_calls(&mut self, tokens: Tokens) {
        for (at, is_literal) in Self::calls(tokens) {
            match tokens.string(at).filter(|name| is_literal && !name.starts_with(|first: char| first.is_ascii_digit()))
            {
                Some(name) => drop(self.names.insert(name.into())),
                None => self.any = true,
            }
        }
    }
}
