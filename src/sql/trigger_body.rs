//! Rewrites the body of a trigger function.

use super::calls::catalog_calls;
use super::tree::Span;
use super::{Kind, Tokens, lex};

/// The comments around code that pgweave has added to a body. See `routine/sources.sql`.
const ADDED: [&str; 2] = ["/*pgweave{*/", "/*}pgweave*/"];

const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "ctid", "xmin", "xmax", "cmin", "cmax"];

/// The label of the block that stands for one call, in a `DO` block that runs a trigger's code for many rows.
pub const ROW_LABEL: &str = "pgweave_call";

fn with_tokens<T>(text: &str, read: impl FnOnce(Tokens) -> T) -> T {
    let mut list = Vec::new();
    lex(text, &mut list);
    read(Tokens { text, list: &list })
}

/// The outermost block, which follows options such as `#variable_conflict`, without its semicolon.
fn block_of(tokens: Tokens) -> Span {
    let start = (0..).step_by(3).find(|&at| !tokens.is_operator(at, "#")).unwrap_or(0);
    let end = tokens.list.len() - usize::from(tokens.has(tokens.list.len().wrapping_sub(1), Kind::Semicolon));
    Span::new(start.min(end), end)
}

/// The body with `statements` in front of its block. Its own lines keep their numbers.
pub fn with_prologue(body: &str, statements: &str) -> String {
    let (block, [open, close]) = (with_tokens(body, |tokens| tokens.bytes(block_of(tokens))), ADDED);
    let (before, after) = (&body[..block.start], &body[block.end..]);
    format!("{before}{open}BEGIN {statements} {close}{}{open}; END{close}{after}", &body[block])
}

/// The body's options, and its block with each `RETURN` turned into an `EXIT` of the enclosing block `label`.
pub fn exiting_to(body: &str, label: &str) -> (String, String) {
    with_tokens(body, |all| {
        let block = block_of(all);
        let tokens = all.slice(block);
        let exit = |at: usize| {
            let end = end_of_statement(tokens, at)?;
            let value = Span::new(at + 1, end);
            let evaluated = if value.len() > 1 { format!("PERFORM {}; ", tokens.source(value)) } else { String::new() };
            Some((Span::new(at, end), format!("{evaluated}EXIT {label}")))
        };
        let returns = statements_starting(tokens, "return");
        (all.source(Span::new(0, block.start)).into(), tokens.edited(&Vec::from_iter(returns.filter_map(exit))))
    })
}

pub fn is_row_loop(block: &str) -> bool {
    with_tokens(block, |tokens| (0..tokens.list.len()).any(|at| tokens.is(at, ROW_LABEL)))
}

/// A system column that the code reads from `NEW` or `OLD`.
pub fn system_column_of_row(code: &str) -> Option<&'static str> {
    with_tokens(code, |tokens| {
        let is_row = |&at: &usize| (tokens.is(at, "new") || tokens.is(at, "old")) && tokens.has(at + 1, Kind::Dot);
        let column = |at: usize| SYSTEM_COLUMNS.into_iter().find(|name| tokens.is(at + 2, name));
        (0..tokens.list.len()).filter(is_row).find_map(column)
    })
}

/// Whether the code calls this built-in function.
pub fn calls_built_in(code: &str, function: &str) -> bool {
    with_tokens(code, |tokens| catalog_calls(tokens, function).next().is_some())
}

/// The code with SQL in place of each call of a built-in function without arguments, and of each `TG_RELID::regclass`.
/// Every line keeps its number.
pub fn with_known_values(code: &str, calls: &[(&str, String)], relation: &str) -> String {
    with_tokens(code, |tokens| {
        let mut edits = Vec::new();
        for (function, value) in calls {
            edits.extend(catalog_calls(tokens, function).map(|name| (Span::new(name.start, name.end + 2), value)));
        }
        let relation = relation.to_owned();
        let is_cast =
            |&at: &usize| tokens.is(at, "tg_relid") && tokens.token(at + 1) == "::" && tokens.is(at + 2, "regclass");
        let casts = (0..tokens.list.len().saturating_sub(2)).filter(is_cast);
        edits.extend(casts.map(|at| (Span::new(at, at + 1), &relation)));
        edits.sort_by_key(|(span, _)| *span);
        let (mut edited, mut done) = (String::new(), 0);
        for (span, value) in edits.into_iter().filter(|(span, _)| span.end <= tokens.list.len()) {
            let bytes = tokens.bytes(span);
            edited.extend([&code[done..bytes.start], value]);
            done = bytes.end;
        }
        edited + &code[done..]
    })
}

/// Whether a trigger's condition uses `pg_trigger_depth()` only so as to stop at some depth. A shard, which counts from
/// zero, then fires the trigger whenever Postgres would.
pub fn only_limits_depth(condition: &str) -> bool {
    with_tokens(condition, |tokens| {
        let limits = |name: Span| {
            let operator = name.end + 2;
            tokens.is_operator(operator, "<")
                || tokens.is_operator(operator, "<=")
                || tokens.is_operator(operator, "=") && tokens.token(operator + 1) == "0"
        };
        let mut calls = catalog_calls(tokens, "pg_trigger_depth").peekable();
        calls.peek().is_none() || calls.all(limits) && !(0..tokens.list.len()).any(|at| tokens.is(at, "not"))
    })
}

/// Whether the code qualifies a name by `label`.
pub fn is_used_as_label(code: &str, label: &str) -> bool {
    with_tokens(code, |tokens| {
        (1..tokens.list.len()).any(|at| tokens.has(at, Kind::Dot) && tokens.name(at - 1).as_deref() == Some(label))
    })
}

/// The code with each `INSERT` statement replaced, if `edit` gives a replacement.
pub fn with_inserts_edited(code: &str, edit: impl Fn(Tokens) -> Option<String>) -> String {
    with_tokens(code, |tokens| {
        let edited = |at: usize| {
            let statement = Span::new(at, end_of_statement(tokens, at)?);
            // `RETURNING ... INTO` is not SQL.
            let into = tokens.find_keyword(Span::new(at + 2, statement.end), "into");
            let insert = Span::new(at, into.unwrap_or(statement.end));
            Some((insert, edit(tokens.slice(insert))?))
        };
        tokens.edited(&Vec::from_iter(statements_starting(tokens, "insert").filter_map(edited)))
    })
}

fn statements_starting<'a>(tokens: Tokens<'a>, keyword: &'a str) -> impl Iterator<Item = usize> + 'a {
    let follows_statement = move |at: usize| {
        tokens.has(at - 1, Kind::Semicolon)
            || ["begin", "then", "else", "loop"].iter().any(|word| tokens.is(at - 1, word))
    };
    (1..tokens.list.len()).filter(move |&at| tokens.is(at, keyword) && follows_statement(at))
}

fn end_of_statement(tokens: Tokens, start: usize) -> Option<usize> {
    (start..tokens.list.len()).find(|&end| tokens.has(end, Kind::Semicolon))
}
