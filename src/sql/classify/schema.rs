//! Picks out the few forms of `CREATE`, `ALTER` and `DROP` that cannot simply run on every shard in one transaction.

use crate::sql::{
    Kind,
    command::{Command, ConcurrentDdl, ReindexTarget},
    cursor::TokenCursor,
    tree::Span,
};

/// `input` is after `verb`.
pub(super) fn definition(verb: &str, mut input: TokenCursor) -> Command {
    if let Some(words) = unsupported(verb, &input.word()) {
        return Command::Unsupported(words);
    }
    if let Some(keyword) = concurrently(verb, input) {
        let tokens = input.tokens;
        let kind = match verb {
            "create" => ConcurrentDdl::CreateIndex { unique: (0..keyword).any(|at| tokens.is(at, "unique")) },
            "drop" => {
                ConcurrentDdl::DropIndex((keyword + 1..tokens.list.len()).filter_map(|at| tokens.name(at)).collect())
            }
            _ => ConcurrentDdl::DetachPartition,
        };
        return Command::Concurrently { kind, keyword };
    }
    if verb != "create" {
        return Command::Ddl { temporary: false };
    }
    input.eat_all(&["or", "replace"]);
    input.eat_any(&["global", "local"]);
    let temporary = input.eat_any(&["temp", "temporary"]) || is_in_pg_temp(input);
    input.eat("unlogged");
    create_as(input, temporary).unwrap_or(Command::Ddl { temporary })
}

pub(super) fn refresh(input: &mut TokenCursor) -> Option<Command> {
    input.eat_all(&["materialized", "view"]).then_some(())?;
    input.eat("concurrently");
    let name = input.qualified_name()?;
    let with_data = input.eat_all(&["with", "data"]) || !input.eat_all(&["with", "no", "data"]);
    Some(Command::Refresh { name, with_data })
}

pub(super) fn reindex(input: &mut TokenCursor) -> Option<ReindexTarget> {
    input.eat_parentheses();
    let noun = input.label()?;
    input.eat("concurrently");
    match noun.as_str() {
        "index" => input.qualified_name().map(ReindexTarget::Index),
        "table" => input.qualified_name().map(ReindexTarget::Table),
        "schema" => input.qualified_name().map(|name| ReindexTarget::Schema(name.name)),
        "database" => Some(ReindexTarget::Database),
        _ => None,
    }
}

fn unsupported(verb: &str, noun: &str) -> Option<&'static str> {
    Some(match (verb, noun) {
        ("create", "database") => "CREATE DATABASE",
        ("drop", "database") => "DROP DATABASE",
        ("alter", "system") => "ALTER SYSTEM",
        ("create", "tablespace") => "CREATE TABLESPACE",
        ("alter", "tablespace") => "ALTER TABLESPACE",
        ("drop", "tablespace") => "DROP TABLESPACE",
        ("create", "subscription") => "CREATE SUBSCRIPTION",
        ("alter", "subscription") => "ALTER SUBSCRIPTION",
        ("drop", "subscription") => "DROP SUBSCRIPTION",
        _ => return None,
    })
}

fn concurrently(verb: &str, mut input: TokenCursor) -> Option<usize> {
    let in_place = if verb == "alter" && input.eat("table") {
        input.eat_all(&["if", "exists"]);
        input.relation_name().is_some() && input.eat_all(&["detach", "partition"]) && input.qualified_name().is_some()
    } else {
        while input.eat_any(&["unique", "global", "local"]) {}
        input.eat("index")
    };
    (in_place && input.is("concurrently")).then_some(input.at)
}

/// Whether the first qualified name before the object's definition is in `pg_temp`.
fn is_in_pg_temp(mut input: TokenCursor) -> bool {
    while !input.is("as") && input.tokens.is_label(input.at) {
        if input.next_has(Kind::Dot) {
            let schema = input.tokens.qualified_name(input.at).and_then(|(name, _)| name.schema);
            return schema.is_some_and(|schema| schema == "pg_temp");
        }
        input.at += 1;
    }
    false
}

fn create_as(mut input: TokenCursor, temporary: bool) -> Option<Command> {
    let materialized = input.eat_all(&["materialized", "view"]);
    (materialized || input.eat("table")).then_some(())?;
    input.eat_all(&["if", "not", "exists"]);
    let name = input.qualified_name()?;
    // In any other `CREATE TABLE`, an `AS` is inside parentheses or after a dot.
    while !input.eat("as") {
        match input.kind()? {
            Kind::Open => input.at = input.tokens.close(input.at)? + 1,
            Kind::Dot => input.at += 2,
            _ => input.at += 1,
        }
    }
    let rest = input.rest()?;
    let without = |words: &[&str]| {
        let end = rest.end.checked_sub(words.len()).filter(|&end| end > rest.start && input.tokens.are(end, words));
        end.map(|end| Span::new(rest.start, end))
    };
    let (query, with_data) = match without(&["with", "no", "data"]) {
        Some(query) => (query, false),
        None => (without(&["with", "data"]).unwrap_or(rest), true),
    };
    let from_execute = input.tokens.is(query.start, "execute");
    Some(Command::CreateAs { name, materialized, temporary, query, from_execute, with_data })
}
