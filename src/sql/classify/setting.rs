//! `SET`, `RESET` and `SHOW`. The values of ordinary settings are left for a shard to validate.

use super::{option::option_value, transaction};
use crate::sql::{
    Kind,
    command::{Command, ConstraintModes, Modes, TransactionCommand},
    cursor::TokenCursor,
    tree::Span,
};

/// The settings that have special syntax in `SET`, `RESET` and `SHOW` alike.
const PHRASES: [(&[&str], &str); 2] =
    [(&["time", "zone"], "timezone"), (&["session", "authorization"], "session_authorization")];

const SET_PHRASES: [(&[&str], &str); 4] = [
    (&["schema"], "search_path"),
    (&["names"], "client_encoding"),
    (&["role"], "role"),
    (&["xml", "option"], "xmloption"),
];

pub(super) fn set(input: &mut TokenCursor) -> Option<Command> {
    let has_scope = !is_assignment(*input)
        && !input.are(&["session", "authorization"])
        && !input.are(&["session", "characteristics"]);
    let local = has_scope && !input.eat("session") && input.eat("local");
    if is_assignment(*input) {
        return assignment(input, local);
    }
    if input.eat("constraints") {
        let (tokens, names_end) = (input.tokens, input.rest()?.end - 1);
        let names = tokens.parts(Span::new(2, names_end)).filter_map(|span| Some(tokens.qualified_name(span.start)?.0));
        let (names, is_deferred) = (names.filter(|_| !tokens.is(2, "all")).collect(), tokens.is(names_end, "deferred"));
        return Some(Command::SetConstraints(ConstraintModes { names, names_end, is_deferred }));
    }
    if input.eat_all(&["transaction", "snapshot"]) {
        return input.rest().map(|_| Command::Unsupported("SET TRANSACTION SNAPSHOT"));
    }
    if input.eat("transaction") {
        return some_modes(input).map(set_modes);
    }
    if input.eat_all(&["session", "characteristics", "as", "transaction"]) {
        let modes = some_modes(input)?;
        let names = [
            modes.isolation.map(|_| "default_transaction_isolation"),
            modes.read_only.map(|_| "default_transaction_read_only"),
            modes.deferrable.map(|_| "default_transaction_deferrable"),
        ];
        return Some(Command::Set {
            names: names.into_iter().flatten().map(String::from).collect(),
            local,
            reset: false,
            tag: "SET",
        });
    }
    let (_, name) = PHRASES.iter().chain(&SET_PHRASES).find(|(words, _)| input.eat_all(words))?;
    let reset = input.is("default") || (*name == "timezone" && input.is("local")) || input.is_done();
    (input.rest().is_some() || *name == "client_encoding").then(|| one(name, local, reset))
}

pub(super) fn reset(input: &mut TokenCursor) -> Option<Command> {
    if input.eat("all") {
        return Some(Command::ResetAll);
    }
    Some(Command::Set { names: vec![phrase_or_name(input)?], local: false, reset: true, tag: "RESET" })
}

pub(super) fn show(input: &mut TokenCursor) -> Option<Command> {
    Some(Command::Show(if input.eat("all") { "all".into() } else { phrase_or_name(input)? }))
}

fn one(name: &str, local: bool, reset: bool) -> Command {
    Command::Set { names: vec![name.into()], local, reset, tag: "SET" }
}

fn is_assignment(mut input: TokenCursor) -> bool {
    name(&mut input).is_some() && (input.is("to") || input.is("from") || input.eat_operator("="))
}

fn assignment(input: &mut TokenCursor, local: bool) -> Option<Command> {
    let name = name(input)?;
    if input.eat_all(&["from", "current"]) {
        return Some(one(&name, local, false));
    }
    (input.eat("to") || input.eat_operator("=")).then_some(())?;
    if input.eat("default") {
        return Some(one(&name, local, true));
    }
    let mut modes = Modes::default();
    match name.as_str() {
        "transaction_isolation" => modes.isolation = Some(transaction::isolation(&option_value(input)?)?),
        "transaction_read_only" => modes.read_only = Some(boolean(&option_value(input)?)?),
        "transaction_deferrable" => modes.deferrable = Some(boolean(&option_value(input)?)?),
        _ => return input.rest().map(|_| one(&name, local, false)),
    }
    Some(set_modes(modes))
}

fn some_modes(input: &mut TokenCursor) -> Option<Modes> {
    transaction::modes(input).filter(|modes| *modes != Modes::default())
}

fn set_modes(modes: Modes) -> Command {
    Command::Transaction(TransactionCommand::SetModes(modes))
}

/// Postgres accepts any unambiguous prefix of a boolean word.
fn boolean(value: &str) -> Option<bool> {
    let value = value.to_ascii_lowercase();
    let any = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&value));
    let (yes, no) = (any(["true", "yes", "on", "1"]), any(["false", "no", "off", "0"]));
    (yes != no).then_some(yes)
}

fn phrase_or_name(input: &mut TokenCursor) -> Option<String> {
    if input.eat_all(&["transaction", "isolation", "level"]) {
        return Some("transaction_isolation".into());
    }
    PHRASES.iter().find(|(words, _)| input.eat_all(words)).map(|(_, name)| (*name).into()).or_else(|| name(input))
}

/// Names of settings ignore case even in quotes.
fn name(input: &mut TokenCursor) -> Option<String> {
    let mut name = input.identifier()?;
    while input.eat_kind(Kind::Dot) {
        name.push('.');
        name.push_str(&input.identifier()?);
    }
    Some(name.to_ascii_lowercase())
}
