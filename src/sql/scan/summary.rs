//! Collects a [`Scan`].

use std::collections::HashSet;
use std::hash::Hash;

use super::relations::{Access, relations, starts_statement};
use crate::sql::command::{Command, TransactionCommand};
use crate::sql::tree::{Name, Span};
use crate::sql::{Kind, Tokens, classify, keywords, lex};

/// What a text may touch. No list has duplicates.
#[derive(Clone, Debug, Default)]
pub struct Scan {
    /// The names that stand where a relation is read, including CTEs. Of the targets of writes, only that of `DELETE`
    /// is here too.
    pub reads: Vec<Name>,
    /// The targets of `INSERT`, `UPDATE`, `DELETE`, `MERGE`, `TRUNCATE`, `COPY ... FROM` and `REFRESH`.
    pub writes: Vec<Name>,
    /// Every name before a parenthesis, except reserved words and the targets of writes.
    pub calls: Vec<Name>,
    pub settings: Vec<SettingChange>,
    /// PL/pgSQL's `EXECUTE` of a string.
    pub dynamic: bool,
    /// The statements that start with `CREATE`, `ALTER`, `DROP`, `GRANT` or the like.
    pub ddl: Vec<Span>,
    /// `LOCK TABLE`, or `FOR UPDATE` and the like.
    pub locks: bool,
    /// The text creates a temporary object.
    pub temporary: bool,
    /// `LISTEN`, `UNLISTEN`, `PREPARE` or `DEALLOCATE`.
    pub session_command: Option<String>,
    /// `NOTIFY` or `pg_notify`.
    pub notifies: bool,
    /// Each reading of the transaction's or the statement's time, such as `now()` or `current_timestamp(3)`.
    pub clock: Vec<Span>,
    /// A write may also read its target: it is an `UPDATE`, a `DELETE`, a `MERGE`, or has `ON CONFLICT`.
    pub reads_targets: bool,
    /// `INSERT` or `DEFAULT`.
    pub uses_defaults: bool,
    /// `ON CONFLICT`, or a handler for `unique_violation` or `exclusion_violation`.
    pub handles_duplicates: bool,
    /// `EXCEPTION WHEN`.
    pub catches_errors: bool,
    /// `SET EXPRESSION`, which recomputes a generated column.
    pub sets_expression: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SettingChange {
    /// A `SET` or `RESET` statement. `RESET ALL` has the name `all`.
    Statement { name: String, local: bool },
    /// The first and third arguments of `set_config`. One that is missing is empty.
    Call { name: Span, local: Span },
}

/// More tokens than any `SET` needs to name its settings.
const SET_LENGTH: usize = 64;

pub fn scan(tokens: Tokens) -> Scan {
    let mut scan = Scan::default();
    let mut targets = HashSet::new();
    for (index, access) in relations(tokens) {
        let name = tokens.qualified_name(index).map(|(name, _)| name);
        match access {
            Access::Read => scan.reads.extend(name),
            Access::Write => {
                targets.insert(index);
                scan.writes.extend(name);
            }
        }
    }
    for index in 0..tokens.list.len() {
        if tokens.is_label(index) && !tokens.has(index.wrapping_sub(1), Kind::Dot) {
            scan.note_keyword(tokens, index);
            // Only `INSERT` and `COPY` put a parenthesis after their target.
            if !targets.contains(&index) || tokens.is(index.wrapping_sub(1), "from") {
                scan.note_call(tokens, index);
            }
        }
    }
    if scan.calls.iter().any(|call| call.name == "set_config") {
        scan.settings.extend(set_config_calls(tokens));
    }
    [&mut scan.reads, &mut scan.writes, &mut scan.calls].into_iter().for_each(deduplicate);
    deduplicate(&mut scan.settings);
    scan
}

impl Scan {
    /// Whether `code`, which is the scanned text, creates a table and may also put rows into it.
    pub fn fills_new_table(&self, code: Tokens) -> bool {
        self.ddl.iter().map(|&span| code.slice(span)).any(|ddl| {
            let makes_table = ddl.is(0, "create") && (1..3).any(|at| ddl.is(at, "table") || ddl.is(at, "materialized"));
            let has_query = (1..ddl.list.len())
                .any(|at| ddl.is(at, "as") && !ddl.is(at - 1, "always") && !ddl.is(at + 1, "identity"));
            makes_table && (has_query || !self.writes.is_empty())
        })
    }

    fn note_keyword(&mut self, tokens: Tokens, index: usize) {
        let next = tokens.word(index + 1);
        // After `THEN` or `ELSE`, the word may be a column and not a verb. But no other name follows a column.
        let is_verb = || {
            starts_statement(tokens, index) && tokens.is_label(index + 1) && !matches!(&*next, "when" | "else" | "end")
        };
        let word = &*tokens.word(index);
        self.reads_targets |= matches!(word, "update" | "delete" | "merge" | "conflict");
        self.uses_defaults |= matches!(word, "insert" | "default");
        self.handles_duplicates |= matches!(word, "conflict" | "unique_violation" | "exclusion_violation");
        self.catches_errors |= word == "exception" && &*next == "when";
        self.sets_expression |= word == "set" && &*next == "expression";
        match word {
            "set" | "reset" if is_verb() => self.note_set(tokens, index),
            "create" | "alter" | "drop" | "grant" | "revoke" | "comment" | "security" | "reassign" | "import"
            | "refresh"
                if is_verb() && self.ddl.last().is_none_or(|last| last.end <= index) =>
            {
                let end = (index..tokens.list.len()).find(|&at| tokens.has(at, Kind::Semicolon));
                self.ddl.push(Span::new(index, end.unwrap_or(tokens.list.len())));
            }
            "notify" => self.notifies |= is_verb(),
            "lock" => self.locks |= is_verb(),
            "for" => {
                self.locks |= matches!(
                    (&*next, &*tokens.word(index + 2)),
                    ("update" | "share", _) | ("no", "key") | ("key", "share")
                )
            }
            "listen" | "unlisten" | "deallocate"
                if starts_statement(tokens, index) && tokens.has(index + 2, Kind::Semicolon) && &*next != "end" =>
            {
                self.session_command = Some(word.to_uppercase())
            }
            "prepare" if is_verb() && (tokens.is(index + 2, "as") || tokens.has(index + 2, Kind::Open)) => {
                self.session_command = Some("PREPARE".into())
            }
            "execute" => self.dynamic |= executes_string(tokens, index),
            "temp" | "temporary" if tokens.is_label(index + 1) => {
                let before = &*tokens.word(index.wrapping_sub(1));
                // `INTO temp FROM` fills a variable.
                let names_table = &*next == "table" || tokens.is_identifier(index + 1);
                self.temporary |= matches!(before, "create" | "replace" | "local" | "global" | "into") && names_table;
            }
            "pg_temp" => self.temporary |= !self.ddl.is_empty(),
            word if keywords::is_clock(word) && !is_alias(tokens, index) => {
                let precise = tokens.has(index + 1, Kind::Open) && tokens.has(index + 3, Kind::Close);
                self.clock.push(Span::new(index, index + if precise { 4 } else { 1 }));
            }
            _ => {}
        }
    }

    fn note_set(&mut self, tokens: Tokens, start: usize) {
        let end = (start..start + SET_LENGTH).find(|&index| tokens.has(index, Kind::Semicolon));
        let (names, local) = match classify(tokens.slice(Span::new(start, end.unwrap_or(start + SET_LENGTH)))) {
            Command::Set { names, local, .. } => (names, local),
            Command::ResetAll => (vec!["all".into()], false),
            Command::SetConstraints { .. } => (vec!["constraints".into()], true),
            Command::Transaction(TransactionCommand::SetModes(_)) => (vec!["transaction".into()], true),
            _ => (tokens.name(start + 1).into_iter().collect(), false),
        };
        self.settings.extend(names.into_iter().map(|name| SettingChange::Statement { name, local }));
    }

    fn note_call(&mut self, tokens: Tokens, start: usize) {
        let Some(open) = tokens.name_end(start).filter(|&end| tokens.has(end, Kind::Open)) else { return };
        let Some((name, _)) = tokens.qualified_name(start) else { return };
        if keywords::is_reserved(&tokens.word(start)) {
            return;
        }
        self.notifies |= name.name == "pg_notify";
        if matches!(&*name.name, "now" | "transaction_timestamp" | "statement_timestamp")
            && matches!(name.schema.as_deref(), None | Some("pg_catalog"))
            && tokens.has(open + 1, Kind::Close)
        {
            self.clock.push(Span::new(start, open + 2));
        }
        self.calls.push(name);
    }
}

fn executes_string(tokens: Tokens, index: usize) -> bool {
    let names_routine = matches!(&*tokens.word(index + 1), "function" | "procedure")
        && tokens.name_end(index + 2).is_some_and(|end| tokens.has(end, Kind::Open));
    let is_column_or_right = matches!(tokens.kind(index + 1), None | Some(Kind::Comma | Kind::Close | Kind::Dot))
        || matches!(&*tokens.word(index + 1), "on" | "from");
    !names_routine && !is_column_or_right
}

/// Whether a reserved word labels a select item.
fn is_alias(tokens: Tokens, index: usize) -> bool {
    let before = index.wrapping_sub(1);
    tokens.is(before, "as") || tokens.is_number(before) || tokens.has(before, Kind::String)
}

fn set_config_calls(tokens: Tokens) -> Vec<SettingChange> {
    let mut calls = Vec::new();
    // For each open bracket of a `set_config` call, the indexes of the bracket and of the commas after it.
    let mut levels: Vec<Option<Vec<usize>>> = Vec::new();
    let mut finish = |mut marks: Vec<usize>, end: usize| {
        marks.push(end);
        let argument = |n: usize| marks.get(n + 1).map_or(Span::at(end), |&next| Span::new(marks[n] + 1, next));
        calls.push(SettingChange::Call { name: argument(0), local: argument(2) });
    };
    for (index, token) in tokens.list.iter().enumerate() {
        match token.kind {
            Kind::Open | Kind::OpenBracket => {
                let called = tokens.name(index.wrapping_sub(1)).is_some_and(|name| name == "set_config");
                levels.push((called && token.kind == Kind::Open).then(|| vec![index]));
            }
            Kind::Comma => levels.last_mut().into_iter().flatten().for_each(|marks| marks.push(index)),
            Kind::Close | Kind::CloseBracket => {
                levels.pop().flatten().into_iter().for_each(|marks| finish(marks, index))
            }
            _ => {}
        }
    }
    levels.into_iter().flatten().for_each(|marks| finish(marks, tokens.list.len()));
    calls
}

fn deduplicate<T: Clone + Eq + Hash>(list: &mut Vec<T>) {
    let mut seen = HashSet::new();
    list.retain(|element| !seen.contains(element) && seen.insert(element.clone()));
}

/// Whether an expression calls `now()` or the like.
pub fn reads_clock(text: &str) -> bool {
    let mut list = Vec::new();
    lex(text, &mut list);
    !scan(Tokens { text, list: &list }).clock.is_empty()
}
