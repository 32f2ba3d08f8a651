//! What pgweave reads from the text of DDL before it runs. What the DDL changed is read from `pg_catalog` afterwards.

use super::cursor::TokenCursor;
use super::tree::{Name, Span};
use super::{Kind, Tokens, scan};

/// Where the object of a DDL statement is stored, which decides the shards that run the statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectScope {
    Database,
    /// Roles and the like, which all databases of a server share.
    Server,
    LargeObject,
}

impl ObjectScope {
    pub fn of(tokens: Tokens) -> Self {
        let on = (0..tokens.list.len()).find(|&index| tokens.is(index, "on"));
        let noun = match (&*tokens.word(0), on) {
            ("create" | "alter" | "drop", _) => 1,
            ("grant" | "revoke", None) => return Self::Server,
            ("grant" | "revoke" | "comment" | "security", Some(on)) => on + 1,
            _ => return Self::Database,
        };
        // In `GRANT ... ON role TO`, `role` is a table's name.
        match (&*tokens.word(noun), &*tokens.word(noun + 1)) {
            ("large", "object") => Self::LargeObject,
            ("user", "mapping") | (_, "to" | "from") => Self::Database,
            _ if !tokens.is_label(noun + 1) => Self::Database,
            ("role" | "user" | "group" | "database" | "parameter" | "tablespace", _) => Self::Server,
            _ => Self::Database,
        }
    }
}

/// The names in a `DROP TABLE`.
pub fn dropped_tables(tokens: Tokens) -> Vec<Name> {
    let (mut input, mut names) = (TokenCursor::new(tokens, 0), Vec::new());
    if input.eat_all(&["drop", "table"]) {
        input.eat_all(&["if", "exists"]);
        while let Some(name) = input.qualified_name() {
            names.push(name);
            if !input.eat_kind(Kind::Comma) {
                break;
            }
        }
        input.eat_any(&["cascade", "restrict"]);
    }
    if input.is_done() { names } else { Vec::new() }
}

/// The name in a `CREATE VIEW`.
pub fn created_view(tokens: Tokens) -> Option<Name> {
    let mut input = TokenCursor::new(tokens, 0);
    input.eat("create").then_some(())?;
    while input.eat_any(&["or", "replace", "global", "local", "temp", "temporary", "recursive"]) {}
    input.eat("view").then(|| input.qualified_name())?
}

/// The relations that DDL changes, or attaches something to, such as a trigger. Leaves out names that it only mentions.
pub fn subjects(tokens: Tokens) -> Vec<Name> {
    const RELATIONS: [&str; 6] = ["table", "view", "index", "sequence", "type", "column"];
    let (mut input, verb) = (TokenCursor::new(tokens, 1), tokens.word(0));
    let creates = &*verb == "create";
    while input.eat_any(&["on", "or", "replace", "unique", "global", "local", "constraint", "recursive"]) {}
    let introducer = match (&*input.word(), creates) {
        _ if ["grant", "revoke"].contains(&&*verb) => Some("on"),
        // A view of a temporary relation is temporary.
        ("view", true) => return scan(tokens).reads,
        ("rule", true) => Some("to"),
        ("statistics", true) => Some("from"),
        ("index", true) | ("trigger" | "policy" | "rule", _) => Some("on"),
        (noun, false) if RELATIONS.contains(&noun) => None,
        _ if &*verb == "comment" && tokens.is(2, "constraint") => Some("on"),
        _ => return Vec::new(),
    };
    if let Some(word) = introducer {
        input.at = tokens
            .find_keyword(Span::new(if &*verb == "comment" { 2 } else { 1 }, tokens.list.len()), word)
            .map_or(tokens.list.len(), |at| at + 1);
    }
    let is_column = input.is("column");
    input.eat_any(&RELATIONS);
    input.eat("concurrently");
    input.eat_all(&["if", "exists"]);
    if is_column {
        let end = tokens.name_end(input.at).unwrap_or_default().saturating_sub(2);
        return Vec::from_iter(tokens.slice(Span::new(input.at, end)).qualified_name(0).map(|(name, _)| name));
    }
    let mut names = Vec::from_iter(input.relation_name());
    while input.eat_kind(Kind::Comma) {
        names.extend(input.relation_name());
    }
    names
}

/// Whether one of the three words after the verb is `noun`, as in `CREATE GLOBAL TEMP TABLE`.
fn has_noun(tokens: Tokens, noun: &str) -> bool {
    (1..4).any(|at| tokens.is(at, noun))
}

pub fn is_about_table(tokens: Tokens) -> bool {
    has_noun(tokens, "table")
}

pub fn is_about_index_or_sequence(tokens: Tokens) -> bool {
    has_noun(tokens, "index") || has_noun(tokens, "sequence")
}

pub fn creates_or_alters_type(tokens: Tokens) -> bool {
    tokens.is(1, "type") && !tokens.is(0, "drop")
}

/// Every word of an `ALTER INDEX`, `DROP INDEX` or the like that may be an index's name. Empty for other statements.
pub fn possible_index_names(tokens: Tokens) -> Vec<String> {
    (0..tokens.list.len()).filter(|_| tokens.is(1, "index")).filter_map(|at| tokens.name(at)).collect()
}

/// The `CREATE TABLE ... AS` that is equivalent to a `SELECT ... INTO`. `into` is the whole `INTO` clause.
pub fn select_into_as_create(tokens: Tokens, into: Span) -> String {
    let modifiers = (into.start + 1..into.end - 1).take_while(|&at| {
        matches!(&*tokens.word(at), "temp" | "temporary" | "unlogged" | "local" | "global" | "table")
    });
    let name = tokens.source(Span::new(into.start + 1 + modifiers.clone().count(), into.end));
    let kind = Vec::from_iter(modifiers.filter(|&at| !tokens.is(at, "table")).map(|at| tokens.token(at)));
    let before = tokens.source(Span::new(0, into.start));
    let after = tokens.source(Span::new(into.end, tokens.list.len()));
    format!("CREATE {} TABLE {name} AS {before} {after}", kind.join(" "))
}

/// Whether DDL changes an existing index, or is about a type.
pub fn is_about_old_index_or_type(tokens: Tokens) -> bool {
    tokens.is(1, "index") && !tokens.is(0, "create") || tokens.is(1, "type")
}

pub fn is_about_extension(tokens: Tokens) -> bool {
    tokens.is(1, "extension")
}

pub fn is_refresh(tokens: Tokens) -> bool {
    tokens.is(0, "refresh")
}
