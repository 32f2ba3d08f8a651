//! Postgres's classes of keywords. Every function here takes a word in lower case.

use std::ops::Deref;

/// An unquoted word in lower case, to match against keywords without allocating. Empty for any other token, and for
/// a word longer than every keyword.
#[derive(Clone, Copy, Default)]
pub(super) struct Folded {
    bytes: [u8; 24],
    length: usize,
}

impl Folded {
    pub fn new(word: &str) -> Self {
        let mut folded = Self::default();
        if let Some(bytes) = folded.bytes.get_mut(..word.len()) {
            bytes.copy_from_slice(word.as_bytes());
            bytes.make_ascii_lowercase();
            folded.length = word.len();
        }
        folded
    }
}

impl Deref for Folded {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length]).unwrap_or_default()
    }
}

/// A reserved word can be a name only after a dot or `AS`. `system_user` is left out, since Postgres 15 does not
/// reserve it.
#[rustfmt::skip]
pub(super) fn is_reserved(word: &str) -> bool {
    matches!(word,
        "all" | "analyse" | "analyze" | "and" | "any" | "array" | "as" | "asc" | "asymmetric" | "both" | "case"
        | "cast" | "check" | "collate" | "column" | "constraint" | "create" | "current_catalog" | "current_date"
        | "current_role" | "current_time" | "current_timestamp" | "current_user" | "default" | "deferrable" | "desc"
        | "distinct" | "do" | "else" | "end" | "except" | "false" | "fetch" | "for" | "foreign" | "from" | "grant"
        | "group" | "having" | "in" | "initially" | "intersect" | "into" | "lateral" | "leading" | "limit"
        | "localtime" | "localtimestamp" | "not" | "null" | "offset" | "on" | "only" | "or" | "order" | "placing"
        | "primary" | "references" | "returning" | "select" | "session_user" | "some" | "symmetric" | "table"
        | "then" | "to" | "trailing" | "true" | "union" | "unique" | "user" | "using" | "variadic" | "when" | "where"
        | "window" | "with")
}

/// Such a word may name a function or a type, but not a table or a column.
#[rustfmt::skip]
pub(super) fn is_reserved_for_functions(word: &str) -> bool {
    matches!(word,
        "authorization" | "binary" | "collation" | "concurrently" | "cross" | "current_schema" | "freeze" | "full"
        | "ilike" | "inner" | "is" | "isnull" | "join" | "left" | "like" | "natural" | "notnull" | "outer"
        | "overlaps" | "right" | "similar" | "tablesample" | "verbose")
}

/// Such a word can be a select item's alias only after `AS`.
#[rustfmt::skip]
pub(super) fn needs_as(word: &str) -> bool {
    matches!(word,
        "array" | "as" | "char" | "character" | "create" | "day" | "except" | "fetch" | "filter" | "for" | "from"
        | "grant" | "group" | "having" | "hour" | "intersect" | "into" | "isnull" | "limit" | "minute" | "month"
        | "notnull" | "offset" | "on" | "order" | "over" | "overlaps" | "precision" | "returning" | "second" | "to"
        | "union" | "varying" | "where" | "window" | "with" | "within" | "without" | "year")
}

/// The keywords that read the clock. They take no parentheses, or a precision in them.
pub(super) fn is_clock(word: &str) -> bool {
    matches!(word, "current_date" | "current_time" | "current_timestamp" | "localtime" | "localtimestamp")
}

/// The keywords that give the session's role, database or schema. They take no parentheses.
pub(super) fn is_session_value(word: &str) -> bool {
    matches!(word, "current_catalog" | "current_role" | "current_schema" | "current_user" | "session_user" | "user")
}
