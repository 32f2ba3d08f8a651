//! What a statement can do with sequences, whose `currval` belongs to the client and not to a pooled backend.

use std::collections::BTreeSet;

use crate::sql::Tokens;
use crate::sql::calls::sequence_arguments;
use crate::wire::Oid;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SequenceUse {
    /// The sequence names that are passed to `nextval` and `setval`.
    pub names: BTreeSet<String>,
    /// The inserted tables that have identity columns.
    pub tables: BTreeSet<Oid>,
    /// The statement computes a sequence's name, so it may use any sequence.
    pub any: bool,
    /// The statement calls `currval` or `lastval`.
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

    pub(super) fn note_calls(&mut self, tokens: Tokens) {
        for name in sequence_arguments(tokens).map(|at| tokens.string(at?)) {
            match name.filter(|name| !name.starts_with(|first: char| first.is_ascii_digit())) {
                Some(name) => drop(self.names.insert(name.into())),
                None => self.any = true,
            }
        }
    }
}
