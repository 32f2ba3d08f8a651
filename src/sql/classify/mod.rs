//! Finds the [`Command`] of a statement from its tokens. It runs for every statement, so a query costs only its first
//! word.
//!
//! A command that pgweave may answer itself is matched against its whole grammar, since no shard will check it. Of
//! other commands, only the parts that pgweave needs are read.

mod copy;
mod option;
mod schema;
mod setting;
#[cfg(test)]
mod tests;
mod transaction;

use self::option::option_value;
use super::{
    Kind, Tokens,
    command::{Command, Direction, DiscardTarget, MaintenanceKind},
    cursor::TokenCursor,
    tree::Span,
};

/// Takes one statement, without its semicolon.
pub fn classify(tokens: Tokens) -> Command {
    match tokens.kind(0) {
        None => Command::Empty,
        Some(Kind::Open) => Command::Query,
        _ => command(&mut TokenCursor::new(tokens, 1)).unwrap_or(Command::Unknown),
    }
}

/// `input` is after the first word.
fn command(input: &mut TokenCursor) -> Option<Command> {
    let verb = &*input.tokens.word(0);
    let whole = match verb {
        "select" | "values" | "table" | "with" | "insert" | "update" | "delete" | "merge" => {
            return Some(Command::Query);
        }
        "vacuum" | "analyze" | "analyse" | "checkpoint" => return Some(Command::Maintenance(MaintenanceKind::Vacuum)),
        "cluster" => return Some(Command::Maintenance(MaintenanceKind::Cluster)),
        "reindex" => return Some(Command::Maintenance(MaintenanceKind::Reindex(schema::reindex(input)))),
        "notify" => return Some(Command::Notify),
        "listen" | "unlisten" => return Some(Command::Listen { listens: verb == "listen", channel: input.label() }),
        "truncate" => {
            return Some(Command::Truncate { cascade: input.tokens.is(input.tokens.list.len() - 1, "cascade") });
        }
        "load" => return Some(Command::Unsupported("LOAD")),
        "create" | "alter" | "drop" => return Some(schema::definition(verb, *input)),
        "grant" | "revoke" | "comment" | "security" | "reassign" | "import" => {
            return Some(Command::Ddl { temporary: false });
        }
        "refresh" => schema::refresh(input),
        "begin" | "start" | "commit" | "end" | "rollback" | "abort" | "savepoint" | "release" => {
            transaction::command(verb, input)
        }
        "set" => setting::set(input),
        "reset" => setting::reset(input),
        "show" if super::extension::is_show(input.tokens) => return Some(Command::ShowPlacement),
        "show" => setting::show(input),
        "discard" => discard(input),
        "copy" => copy::copy(input).map(|copy| Command::Copy(Box::new(copy))),
        "explain" => explain(input),
        "prepare" => prepare(input),
        "execute" => execute(input),
        "deallocate" => {
            input.advance_if(input.is("prepare") && input.tokens.is_label(input.at + 1), 1);
            name_or_all(input).map(Command::Deallocate)
        }
        "declare" => declare(input),
        "fetch" | "move" => fetch(input, verb == "move"),
        "close" => name_or_all(input).map(Command::Close),
        "lock" => lock(input),
        "do" => block(input),
        "call" => call(input),
        _ => None,
    };
    whole.filter(|_| input.is_done())
}

fn name_or_all(input: &mut TokenCursor) -> Option<Option<String>> {
    if input.eat("all") { Some(None) } else { input.identifier().map(Some) }
}

fn discard(input: &mut TokenCursor) -> Option<Command> {
    let target = match &*input.word() {
        "all" => DiscardTarget::All,
        "plans" => DiscardTarget::Plans,
        "sequences" => DiscardTarget::Sequences,
        "temp" | "temporary" => DiscardTarget::Temp,
        _ => return None,
    };
    input.at += 1;
    Some(Command::Discard(target))
}

fn explain(input: &mut TokenCursor) -> Option<Command> {
    let (mut analyze, mut format) = (false, "text".to_owned());
    let tokens = input.tokens;
    if input.has(Kind::Open) && !input.next_has(Kind::Open) && !tokens.starts_query(input.at + 1) {
        for option in tokens.split(input.eat_parentheses()?) {
            let mut option = TokenCursor::new(tokens.slice(option), 0);
            let name = option.label()?;
            let value = if option.is_done() { None } else { Some(option_value(&mut option)?.to_ascii_lowercase()) };
            match (name.as_str(), value.as_deref()) {
                ("analyze" | "analyse", None | Some("true" | "on" | "1")) => analyze = true,
                ("analyze" | "analyse", Some("false" | "off" | "0")) => analyze = false,
                ("analyze" | "analyse", _) => return None,
                ("format", name) => format = name?.into(),
                _ => {}
            }
        }
    } else {
        analyze = input.eat_any(&["analyze", "analyse"]);
        input.eat("verbose");
    }
    Some(Command::Explain { analyze, format, statement: input.rest()? })
}

fn prepare(input: &mut TokenCursor) -> Option<Command> {
    if input.next_has(Kind::String) && input.eat("transaction") {
        input.at += 1;
        return Some(Command::Unsupported("PREPARE TRANSACTION"));
    }
    let name = input.identifier()?;
    let types = if input.has(Kind::Open) { Some(type_list(input)?) } else { None };
    let statement = input.eat("as").then(|| input.rest())??;
    // Classify only the first word, so that a long chain of `PREPARE a AS PREPARE ...` cannot recurse.
    let first = input.tokens.slice(Span::new(statement.start, statement.start + 1));
    (classify(first) == Command::Query).then_some(Command::Prepare { name, types, statement })
}

fn type_list(input: &mut TokenCursor) -> Option<Span> {
    let list = input.eat_parentheses().filter(|list| list.len() > 0)?;
    let is_type = |span| {
        let mut input = TokenCursor::new(input.tokens.slice(span), 0);
        input.type_name().is_some() && input.is_done()
    };
    input.tokens.split(list).into_iter().all(is_type).then_some(list)
}

fn arguments(input: &mut TokenCursor) -> Option<Vec<Span>> {
    Some(input.tokens.split(input.eat_parentheses()?)).filter(|arguments| arguments.iter().all(|span| span.len() > 0))
}

fn execute(input: &mut TokenCursor) -> Option<Command> {
    let name = input.identifier()?;
    let arguments = if input.is_done() { Vec::new() } else { arguments(input).filter(|list| !list.is_empty())? };
    Some(Command::Execute { name, arguments })
}

fn call(input: &mut TokenCursor) -> Option<Command> {
    let (name, end) = input.tokens.qualified_name(input.at)?;
    input.at = end;
    Some(Command::Call { name, arguments: arguments(input)? })
}

fn declare(input: &mut TokenCursor) -> Option<Command> {
    let name = input.identifier()?;
    let (mut binary, mut scroll, mut no_scroll) = (false, false, false);
    while !input.eat("cursor") {
        binary |= input.is("binary");
        scroll |= input.is("scroll");
        no_scroll |= input.is("no");
        (input.eat_any(&["binary", "scroll", "asensitive", "insensitive"]) || input.eat_all(&["no", "scroll"]))
            .then_some(())?;
    }
    let hold = !input.eat_all(&["without", "hold"]) && input.eat_all(&["with", "hold"]);
    let query = input.eat("for").then(|| input.rest())??;
    (!(scroll && no_scroll)).then_some(Command::Declare { name, binary, scroll, hold, query })
}

fn fetch(input: &mut TokenCursor, skip: bool) -> Option<Command> {
    // A cursor may be named like a direction, as in `FETCH next`, but then the name is the last word.
    let has_direction = input.tokens.kind(input.at + 1).is_some();
    let direction = if has_direction { direction(input)? } else { Direction::Forward(Some(1)) };
    input.eat_any(&["from", "in"]);
    Some(Command::Fetch { name: input.identifier()?, skip, direction })
}

fn direction(input: &mut TokenCursor) -> Option<Direction> {
    if input.eat("next") {
        return Some(Direction::Forward(Some(1)));
    }
    if input.eat_any(&["prior", "first", "last"]) {
        return Some(Direction::Other);
    }
    if input.eat_any(&["absolute", "relative"]) {
        return count(input).map(|_| Direction::Other);
    }
    let backward = !input.eat("forward") && input.eat("backward");
    let count = match input.kind()? {
        Kind::Integer | Kind::Operator => Some(count(input)?),
        _ if input.eat("all") => None,
        _ => Some(1),
    };
    Some(match count {
        None if !backward => Direction::Forward(None),
        Some(count @ 1..) if !backward => Direction::Forward(Some(count.unsigned_abs().into())),
        _ => Direction::Other,
    })
}

fn count(input: &mut TokenCursor) -> Option<i32> {
    let negative = !input.eat_operator("+") && input.eat_operator("-");
    let count: i32 = input.tokens.token(input.at).parse().ok()?;
    input.eat_kind(Kind::Integer).then_some(if negative { -count } else { count })
}

fn lock(input: &mut TokenCursor) -> Option<Command> {
    input.eat("table");
    let mut names = vec![input.relation_name()?];
    while input.eat_kind(Kind::Comma) {
        names.push(input.relation_name()?);
    }
    input.rest();
    Some(Command::Lock(names))
}

fn block(input: &mut TokenCursor) -> Option<Command> {
    let (mut body, mut language) = (None, None);
    while !input.is_done() {
        if language.is_none() && input.eat("language") {
            language = Some(input.label().or_else(|| input.string())?);
        } else if body.is_none() && input.eat_kind(Kind::String) {
            body = Some(input.at - 1);
        } else {
            return None;
        }
    }
    Some(Command::Do { body: body?, language: language.unwrap_or_else(|| "plpgsql".into()) })
}
