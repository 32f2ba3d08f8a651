//! Literals whose value depends on when they are read.

use super::{Kind, Tokens};

/// Whether a string has `now`, `today` or the like. Postgres turns such a literal into a constant when it parses the
/// statement, so the statement must not be kept prepared.
pub fn names_a_moment(tokens: Tokens) -> bool {
    let is_moment =
        |word: &str| ["now", "today", "tomorrow", "yesterday"].iter().any(|moment| word.eq_ignore_ascii_case(moment));
    let mut strings = (0..tokens.list.len()).filter(|&index| tokens.kind(index) == Some(Kind::String));
    strings.any(|index| tokens.token(index).split(|c: char| !c.is_ascii_alphabetic()).any(is_moment))
}
