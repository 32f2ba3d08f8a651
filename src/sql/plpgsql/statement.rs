//! Reads PL/pgSQL's blocks and statements. `None` stands for syntax that cannot be run, at the reader's position.

use super::ast::{
    AssignedPart, NameConflict, PlAction, PlBlock, PlDirection, PlLoop, PlProgram, PlQuery, PlRaise, PlStatement,
};
use super::declare::read_declarations;
use super::reader::CodeReader;
use crate::sql::calls::named_argument;
use crate::sql::tree::Span;
use crate::sql::{Kind, Tokens, lex};

/// How deep statements may nest, so that a tree can be read and dropped on any thread's stack.
const MAX_DEPTH: usize = 100;

/// The error says where the reading stopped.
pub fn parse_program(text: &str) -> Result<PlProgram, String> {
    let mut list = Vec::new();
    lex(text, &mut list);
    let reader = &mut CodeReader::new(Tokens { text, list: &list });
    read_program(reader).ok_or_else(|| {
        let token = reader.input.tokens.token(reader.input.at);
        format!("\"{}\" in line {}", &token[..token.floor_char_boundary(40)], reader.line())
    })
}

fn read_program(reader: &mut CodeReader) -> Option<PlProgram> {
    let mut conflict = NameConflict::Error;
    while reader.input.eat_operator("#") {
        match (reader.input.label()?.as_str(), reader.input.label()?.as_str()) {
            ("variable_conflict", "use_variable") => conflict = NameConflict::UseVariable,
            ("variable_conflict", "use_column") => conflict = NameConflict::UseColumn,
            _ => {}
        }
    }
    let label = reader.block_label();
    let block = read_block(reader, label)?;
    reader.input.eat_kind(Kind::Semicolon);
    reader.input.is_done().then_some(PlProgram { conflict, block })
}

fn read_block(reader: &mut CodeReader, label: Option<String>) -> Option<PlBlock> {
    let (declarations, body, mut handlers) = (read_declarations(reader)?, read_statements(reader)?, Vec::new());
    if reader.input.eat("exception") {
        handlers = read_arms(reader, &["when"])?;
    }
    reader.expect(&["end"])?;
    reader.input.label();
    Some(PlBlock { label, declarations, body, handlers })
}

fn read_statements(reader: &mut CodeReader) -> Option<Vec<PlStatement>> {
    reader.depth += 1;
    let mut statements = Vec::new();
    while !matches!(&*reader.input.word(), "end" | "else" | "elsif" | "elseif" | "when" | "exception") {
        (reader.depth < MAX_DEPTH && !reader.input.is_done()).then_some(())?;
        let line = reader.line();
        let action = stacker::maybe_grow(64 << 10, 1 << 20, || read_action(reader))?;
        statements.push(PlStatement { line, action });
        reader.expect_semicolon()?;
    }
    reader.depth -= 1;
    Some(statements)
}

/// Takes each `keyword condition THEN statements`.
fn read_arms(reader: &mut CodeReader, keywords: &[&str]) -> Option<Vec<(String, Vec<PlStatement>)>> {
    let mut arms = Vec::new();
    while reader.input.eat_any(keywords) {
        arms.push(read_arm(reader)?);
    }
    Some(arms)
}

fn read_arm(reader: &mut CodeReader) -> Option<(String, Vec<PlStatement>)> {
    let condition = reader.sql_until(&["then"])?;
    reader.expect(&["then"])?;
    Some((condition, read_statements(reader)?))
}

fn read_action(reader: &mut CodeReader) -> Option<PlAction> {
    let (label, start) = (reader.block_label(), reader.input.at);
    if let Some(assignment) = read_assignment(reader) {
        return Some(assignment);
    }
    reader.input.at = start;
    let word = reader.input.word();
    if matches!(&*word, "declare" | "begin") {
        return read_block(reader, label).map(|block| PlAction::Block(block.into()));
    }
    reader.input.at += 1;
    Some(match &*word {
        "if" => {
            let mut arms = vec![read_arm(reader)?];
            arms.extend(read_arms(reader, &["elsif", "elseif"])?);
            let otherwise = if reader.input.eat("else") { read_statements(reader)? } else { Vec::new() };
            reader.expect(&["end", "if"])?;
            PlAction::Branch { subject: None, arms, otherwise: Some(otherwise) }
        }
        "case" => {
            let (subject, arms) = (reader.sql_until(&["when"]), read_arms(reader, &["when"])?);
            let otherwise = if reader.input.eat("else") { Some(read_statements(reader)?) } else { None };
            reader.expect(&["end", "case"])?;
            PlAction::Branch { subject, arms, otherwise }
        }
        "loop" | "while" | "for" | "foreach" => {
            let kind = read_loop_head(reader, &word)?.into();
            (&*word == "loop" || reader.input.eat("loop")).then_some(())?;
            let body = read_statements(reader)?;
            reader.expect(&["end", "loop"])?;
            reader.input.label();
            PlAction::Loop { label, kind, body }
        }
        "exit" | "continue" => {
            let label = if reader.input.is("when") { None } else { reader.input.label() };
            let condition = reader.input.eat("when").then(|| reader.sql_until(&[])).flatten();
            PlAction::Exit { continues: &*word == "continue", label, condition }
        }
        "return" if reader.input.eat("next") => PlAction::ReturnNext(reader.sql_until(&[])),
        "return" if reader.input.eat("query") => PlAction::ReturnQuery(read_query(reader, &[])?),
        "return" => PlAction::Return(reader.sql_until(&[])),
        "raise" => PlAction::Raise(read_raise(reader)?.into()),
        "assert" => {
            let mut parts = reader.expressions_until(&[]).into_iter();
            PlAction::Assert { condition: parts.next()?, message: parts.next() }
        }
        "perform" => PlAction::Perform(format!("SELECT {}", reader.sql_until(&[]).unwrap_or_default())),
        "execute" => read_execute(reader)?,
        "get" => read_diagnostics(reader)?,
        "open" => read_open(reader)?,
        "fetch" | "move" => {
            let (direction, cursor) = (read_direction(reader)?, reader.variable()?);
            let into = if reader.input.eat("into") { reader.paths()? } else { Vec::new() };
            PlAction::Fetch { cursor, direction, into }
        }
        "close" => PlAction::Close(reader.variable()?),
        "commit" | "rollback" => {
            // Code cannot set a transaction's modes, so a chained one is like any other.
            _ = reader.input.eat_all(&["and", "no", "chain"]) || reader.input.eat_all(&["and", "chain"]);
            PlAction::EndTransaction { commits: &*word == "commit" }
        }
        "null" => PlAction::Null,
        _ => {
            reader.input.at = start;
            read_sql(reader)?
        }
    })
}

fn read_assignment(reader: &mut CodeReader) -> Option<PlAction> {
    let (target, tokens, mut parts) = (reader.path()?, reader.input.tokens, Vec::new());
    while reader.input.has(Kind::OpenBracket) {
        let open = reader.input.at;
        reader.input.at = tokens.after(open);
        parts.push(AssignedPart::Subscript(tokens.source(Span::new(open + 1, reader.input.at - 1)).into()));
        while reader.input.eat_kind(Kind::Dot) {
            parts.push(AssignedPart::Field(reader.input.label()?));
        }
    }
    reader.eat_assignment().then_some(())?;
    Some(PlAction::Assign { target, parts, value: reader.sql_until(&[])? })
}

/// Any other statement, from which `INTO targets` is cut out.
fn read_sql(reader: &mut CodeReader) -> Option<PlAction> {
    let (tokens, whole) = (reader.input.tokens, reader.span_until(&[]));
    let names_table = |at: usize| ["insert", "merge"].iter().any(|verb| tokens.is(at.wrapping_sub(1), verb));
    let is_into = |&at: &usize| tokens.is(at, "into") && !names_table(at) && !tokens.follows_dot_or_as(at);
    let Some(at) = (whole.start..whole.end).find(is_into).filter(|_| !tokens.is(whole.start, "import")) else {
        let query = PlQuery::Static(tokens.source(whole).into());
        return Some(PlAction::Sql { query, into: Vec::new(), is_strict: false });
    };
    reader.input.at = at + 1;
    let (is_strict, into) = (reader.input.eat("strict"), reader.paths()?);
    let after = Span::new(std::mem::replace(&mut reader.input.at, whole.end), whole.end);
    let sql = format!("{} {}", tokens.source(Span::new(whole.start, at)), tokens.source(after));
    Some(PlAction::Sql { query: PlQuery::Static(sql.trim_end().into()), into, is_strict })
}

fn read_execute(reader: &mut CodeReader) -> Option<PlAction> {
    let (text, mut using, mut into, mut is_strict) = (reader.sql_until(&["into", "using"])?, vec![], vec![], false);
    loop {
        if reader.input.eat("into") {
            (is_strict, into) = (reader.input.eat("strict"), reader.paths()?);
        } else if reader.input.eat("using") {
            using = reader.expressions_until(&["into"]);
        } else {
            return Some(PlAction::Sql { query: PlQuery::Dynamic(text, using), into, is_strict });
        }
    }
}

fn read_query(reader: &mut CodeReader, ends: &[&str]) -> Option<PlQuery> {
    if !reader.input.eat("execute") {
        return reader.sql_until(ends).map(PlQuery::Static);
    }
    let text = reader.sql_until(&[ends, &["using"]].concat())?;
    Some(PlQuery::Dynamic(text, if reader.input.eat("using") { reader.expressions_until(ends) } else { Vec::new() }))
}

fn read_loop_head(reader: &mut CodeReader, keyword: &str) -> Option<PlLoop> {
    match keyword {
        "loop" => return Some(PlLoop::While(None)),
        "while" => return Some(PlLoop::While(Some(reader.sql_until(&["loop"])?))),
        "foreach" => {
            let target = reader.path()?;
            let slice = if reader.input.eat("slice") { reader.sql_until(&["in"])?.parse().ok()? } else { 0 };
            reader.expect(&["in", "array"])?;
            return Some(PlLoop::Elements { target, slice, array: reader.sql_until(&["loop"])? });
        }
        _ => {}
    }
    let targets = reader.paths()?;
    reader.expect(&["in"])?;
    let (start, variable) = (reader.input.at, targets[0][0].clone());
    let (is_reverse, from) = (reader.input.eat("reverse"), reader.sql_until(&["..", "loop"])?);
    if reader.input.eat_operator("..") {
        let to = reader.sql_until(&["by", "loop"])?;
        let step = reader.input.eat("by").then(|| reader.sql_until(&["loop"])).flatten();
        return Some(PlLoop::Count { variable, from, to, step, is_reverse });
    }
    reader.input.at = start;
    let may_be_cursor = !reader.input.is("execute") && !reader.input.tokens.starts_query(start);
    if let Some(cursor) = may_be_cursor.then(|| reader.input.identifier()).flatten()
        && let arguments = read_cursor_arguments(reader)
        && reader.input.is("loop")
    {
        return Some(PlLoop::Cursor { variable, cursor, arguments });
    }
    reader.input.at = start;
    Some(PlLoop::Rows { targets, query: read_query(reader, &["loop"])? })
}

fn read_cursor_arguments(reader: &mut CodeReader) -> Vec<(Option<String>, String)> {
    let (tokens, list) = (reader.input.tokens, reader.input.eat_parentheses().unwrap_or_default());
    let argument = |span| match named_argument(tokens, span) {
        Some((name, value)) => (Some(name), tokens.source(value).into()),
        None => (None, tokens.source(span).into()),
    };
    tokens.parts(list).map(argument).collect()
}

fn read_open(reader: &mut CodeReader) -> Option<PlAction> {
    let (cursor, arguments) = (reader.variable()?, read_cursor_arguments(reader));
    reader.input.eat("no");
    reader.input.eat("scroll");
    let query = if reader.input.eat("for") { Some(read_query(reader, &[])?) } else { None };
    Some(PlAction::Open { cursor, arguments, query })
}

fn read_direction(reader: &mut CodeReader) -> Option<PlDirection> {
    const ENDS: &[&str] = &["from", "in"];
    let step = |is_backward, count: Option<String>| PlDirection::Step { is_backward, count };
    let (tokens, start) = (reader.input.tokens, reader.input.at);
    if tokens.has(start + 1, Kind::Semicolon) || tokens.is(start + 1, "into") {
        return Some(step(false, Some("1".into())));
    }
    let word = reader.input.word();
    let has_keyword =
        reader.input.eat_any(&["next", "prior", "first", "last", "absolute", "relative", "forward", "backward"]);
    let direction = match if has_keyword { &*word } else { "forward" } {
        "first" => PlDirection::Absolute("1".into()),
        "last" => PlDirection::Absolute("-1".into()),
        "absolute" => PlDirection::Absolute(reader.sql_until(ENDS)?),
        "relative" => PlDirection::Relative(reader.sql_until(ENDS)?),
        word if reader.input.eat("all") => step(word == "backward", None),
        word => step(matches!(word, "backward" | "prior"), Some(reader.sql_until(ENDS).unwrap_or("1".into()))),
    };
    reader.input.eat_any(ENDS).then_some(direction)
}

fn read_diagnostics(reader: &mut CodeReader) -> Option<PlAction> {
    reader.input.eat_any(&["current", "stacked"]);
    reader.expect(&["diagnostics"])?;
    let mut items = Vec::new();
    while items.is_empty() || reader.input.eat_kind(Kind::Comma) {
        let target = reader.path().filter(|_| reader.eat_assignment())?;
        items.push((target, reader.input.label()?));
    }
    Some(PlAction::Diagnostics(items))
}

fn read_raise(reader: &mut CodeReader) -> Option<PlRaise> {
    let (mut raise, word) = (PlRaise::default(), reader.input.word());
    if reader.input.eat_any(&["debug", "log", "info", "notice", "warning", "exception"]) {
        raise.level = Some((*word).into());
    }
    if let Some(format) = reader.input.string() {
        reader.input.eat_kind(Kind::Comma);
        raise.format = Some((format, reader.expressions_until(&["using"])));
    } else if reader.input.eat("sqlstate") {
        raise.condition = Some(reader.input.string()?);
    } else if !reader.input.is("using") {
        raise.condition = reader.input.label();
    }
    while reader.input.eat("using") || reader.input.eat_kind(Kind::Comma) {
        let name = reader.input.label().filter(|_| reader.eat_assignment())?;
        raise.options.push((name, reader.sql_until(&[","])?));
    }
    Some(raise)
}
