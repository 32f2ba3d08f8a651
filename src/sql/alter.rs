//! As much of DDL as pgweave must know before it runs.

use super::cursor::TokenCursor;
use super::tree::{Name, Span};
use super::{Kind, Tokens, scan};

pub struct AlterTable {
    pub name: Name,
    pub actions: Vec<(Action, Span)>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Retype(String),
    /// `SET EXPRESSION`.
    Regenerate(String),
    DropColumn,
    AddColumn,
    AddCheck,
    AddForeignKey {
        checked: bool,
    },
    Other,
}

impl AlterTable {
    pub fn read(tokens: Tokens) -> Option<Self> {
        let mut input = TokenCursor::new(tokens, 0);
        input.eat_all(&["alter", "table"]).then_some(())?;
        input.eat_all(&["if", "exists"]);
        let name = input.relation_name()?;
        let actions = tokens.split(input.rest()?).into_iter().map(|span| (action(tokens.slice(span)), span));
        Some(Self { name, actions: actions.collect() })
    }

    pub fn has(&self, action: &Action) -> bool {
        self.actions.iter().any(|(own, _)| own == action)
    }

    /// The columns that get new values.
    pub fn retyped(&self) -> impl Iterator<Item = &str> {
        self.actions.iter().filter_map(|(action, _)| match action {
            Action::Retype(column) | Action::Regenerate(column) => Some(column.as_str()),
            _ => None,
        })
    }
}

fn action(tokens: Tokens) -> Action {
    let mut input = TokenCursor::new(tokens, 1);
    match &*tokens.word(0) {
        "drop" if !input.is("constraint") => Action::DropColumn,
        "alter" => {
            input.eat("column");
            match input.identifier() {
                Some(column) if input.is("type") || input.are(&["set", "data", "type"]) => Action::Retype(column),
                Some(column) if input.are(&["set", "expression"]) => Action::Regenerate(column),
                _ => Action::Other,
            }
        }
        "add" => {
            input.advance_if(input.is("constraint"), 2);
            match &*input.word() {
                "foreign" => Action::AddForeignKey {
                    checked: !(0..tokens.list.len()).any(|at| tokens.are(at, &["not", "valid"])),
                },
                "check" => Action::AddCheck,
                "unique" | "primary" => Action::Other,
                _ => Action::AddColumn,
            }
        }
        _ => Action::Other,
    }
}

/// The names in a `DROP TABLE`.
pub fn dropped_tables(tokens: Tokens) -> Vec<Name> {
    let (mut input, mut names) = (TokenCursor::new(tokens, 0), Vec::new());
    if input.eat_all(&["drop", "table"]) {
        input.eat_all(&["if", "exists"]);
        while let Some(name) = input
            .qualified_name()
            .filter(|_| input.eat_kind(Kind::Comma) || input.is_done() || input.is("cascade") || input.is("restrict"))
        {
            names.push(name);
        }
    }
    names
}

/// What a `REINDEX` is of: `index`, `table` or `schema` with a name, or `database`.
pub fn reindexed(tokens: Tokens) -> Option<(String, Option<Name>)> {
    let mut input = TokenCursor::new(tokens, 0);
    input.eat("reindex").then_some(())?;
    input.eat_parentheses();
    let kind = input.label()?;
    input.eat("concurrently");
    Some((kind, input.qualified_name()))
}

/// The name in a `CREATE VIEW` that does not say `TEMPORARY`.
pub fn created_view(tokens: Tokens) -> Option<Name> {
    let mut input = TokenCursor::new(tokens, 0);
    input.eat("create").then_some(())?;
    while input.eat_any(&["or", "replace", "recursive"]) {}
    input.eat("view").then(|| input.qualified_name())?
}

/// The relations that DDL changes, or attaches something to. A name that is only mentioned is left out.
pub fn subjects(tokens: Tokens) -> Vec<Name> {
    const RELATIONS: [&str; 6] = ["table", "view", "index", "sequence", "type", "column"];
    let (mut input, verb) = (TokenCursor::new(tokens, 1), tokens.word(0));
    let creates = &*verb == "create";
    while input.eat_any(&["on", "or", "replace", "unique", "global", "constraint", "recursive"]) {}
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
