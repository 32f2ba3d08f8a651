//! Finds calls from the tokens alone, so that it also works on code that has no tree, such as PL/pgSQL.

use super::tree::{Expr, ExprKind, Span};
use super::{Kind, Tokens};

/// Each name or keyword before a parenthesis, with its token. A schema is left out.
pub fn called_names(tokens: Tokens) -> impl Iterator<Item = (usize, String)> {
    names_before(tokens, Kind::Open)
}

/// Each name or keyword before a square bracket, with its token.
pub fn subscripted_names(tokens: Tokens) -> impl Iterator<Item = (usize, String)> {
    names_before(tokens, Kind::OpenBracket)
}

fn names_before(tokens: Tokens, kind: Kind) -> impl Iterator<Item = (usize, String)> {
    (0..tokens.list.len()).filter(move |at| tokens.has(at + 1, kind)).filter_map(move |at| Some((at, tokens.name(at)?)))
}

/// Each name or keyword that no parenthesis follows, and that may therefore be a column.
pub fn uncalled_names(tokens: Tokens) -> impl Iterator<Item = String> {
    (0..tokens.list.len()).filter(move |at| !tokens.has(at + 1, Kind::Open)).filter_map(move |at| tokens.name(at))
}

/// Each name after a dot, with its token. `row.name` may call a function.
pub fn field_names(tokens: Tokens) -> impl Iterator<Item = (usize, String)> {
    (1..tokens.list.len())
        .filter(move |at| tokens.has(at - 1, Kind::Dot))
        .filter_map(move |at| Some((at, tokens.name(at)?)))
}

/// For the call whose name is the token `at`.
pub fn argument_count(tokens: Tokens, at: usize) -> Option<usize> {
    Some(tokens.parts(Span::new(at + 2, tokens.close(at + 1)?)).count())
}

/// The two parts of `name => value`.
pub fn named_argument(tokens: Tokens, argument: Span) -> Option<(String, Span)> {
    let name = matches!(tokens.token(argument.start + 1), "=>" | ":=").then(|| tokens.name(argument.start))??;
    Some((name, Span::new(argument.start + 2, argument.end)))
}

/// The name in each call of `function` that is bare or has the schema `pg_catalog`.
pub fn catalog_calls(tokens: Tokens, function: &str) -> impl Iterator<Item = Span> {
    let is_call = move |&at: &usize| tokens.has(at + 1, Kind::Open) && tokens.is(at, function);
    (0..tokens.list.len()).filter(is_call).filter_map(move |at| match at.wrapping_sub(1) {
        before if tokens.is(before, "as") => None,
        before if !tokens.has(before, Kind::Dot) => Some(Span::new(at, at + 1)),
        _ => tokens.is(at.wrapping_sub(2), "pg_catalog").then(|| Span::new(at - 2, at + 1)),
    })
}

/// The first argument of each call of `function`, in any schema.
pub fn first_arguments<'a>(tokens: Tokens<'a>, function: &'a str) -> impl Iterator<Item = Span> + 'a {
    let calls = called_names(tokens).filter(move |(_, name)| name == function);
    calls.filter_map(move |(at, _)| tokens.parts(Span::new(at + 2, tokens.close(at + 1)?)).next())
}

/// For each call of `nextval` or `setval`, the token of the sequence's name, if that is a string literal.
pub fn sequence_arguments(tokens: Tokens) -> impl Iterator<Item = Option<usize>> {
    let is_call =
        move |&at: &usize| tokens.has(at + 1, Kind::Open) && (tokens.is(at, "nextval") || tokens.is(at, "setval"));
    (0..tokens.list.len()).filter(is_call).map(move |at| {
        let after = if tokens.has(at + 3, Kind::Cast) { at + 5 } else { at + 3 };
        let ends = matches!(tokens.kind(after), Some(Kind::Close | Kind::Comma));
        (ends && tokens.has(at + 2, Kind::String)).then_some(at + 2)
    })
}

/// For a span in [`super::Scan::clock`], the function's name. With a precision, also the type of its result, as SQL.
pub fn clock_function(tokens: Tokens, span: Span) -> Option<(String, Option<String>)> {
    let open = (span.start..span.end).find(|&index| tokens.has(index, Kind::Open));
    let name = tokens.name(open.unwrap_or(span.end) - 1)?;
    let precision = open.filter(|open| tokens.is_number(open + 1)).map(|open| tokens.source(Span::new(open, span.end)));
    let kind = match name.as_str() {
        "current_timestamp" => "timestamptz",
        "localtimestamp" => "timestamp",
        "current_time" => "timetz",
        _ => "time",
    };
    Some((name, precision.map(|precision| format!("{kind}{precision}"))))
}

/// Whether `CASE` or `coalesce` may keep the subquery that starts at the end of `before` from being run.
pub fn may_branch_before(tokens: Tokens, before: Span) -> bool {
    let is_later_argument = |at: usize| at + 3 < before.end && tokens.after(at + 1) > before.end;
    (before.start..before.end).any(|at| tokens.is(at, "case") || tokens.is(at, "coalesce") && is_later_argument(at))
}

/// Whether the query at `span` is the operand of `EXISTS`.
pub fn is_existence_test(tokens: Tokens, span: Span) -> bool {
    tokens.is(span.start.wrapping_sub(2), "exists")
}

/// Whether `span` is a call's only argument. `ROW(...)` is no call.
pub fn is_sole_argument(tokens: Tokens, span: Span) -> bool {
    let name = span.start.wrapping_sub(2);
    tokens.is_label(name) && !tokens.is(name, "row") && tokens.close(name.wrapping_add(1)) == Some(span.end)
}

/// Where the comma or the words start that join the relation at token `at` to those before it.
pub fn start_of_join(tokens: Tokens, at: usize) -> usize {
    let is_word = |&at: &usize| ["left", "outer", "inner", "cross", "natural"].iter().any(|word| tokens.is(at, word));
    let last = at.saturating_sub(1);
    (0..last).rev().take_while(|at| tokens.is(last, "join") && is_word(at)).last().unwrap_or(last)
}

/// Whether the relation is the last before token `end`, and is joined with no condition and no padding.
pub fn is_always_joined(tokens: Tokens, relation: Span, end: usize) -> bool {
    let first = start_of_join(tokens, relation.start);
    let is_inner = !tokens.is(first, "left") && !tokens.is(first, "natural");
    is_inner && (relation.end == end || relation.end + 2 == end && tokens.are(relation.end, &["on", "true"]))
}

/// An argument without its name and without `VARIADIC`.
pub fn argument_value(tokens: Tokens, argument: Span) -> Span {
    let span = Span::new(argument.start + usize::from(tokens.is(argument.start, "variadic")), argument.end);
    named_argument(tokens, span).map_or(span, |(_, value)| value)
}

/// Whether the subquery at `span`, parentheses included, is that of `IN`, `ANY` or `ALL`.
pub fn is_quantified(tokens: Tokens, span: Span) -> bool {
    ["in", "any", "some", "all"].iter().any(|word| tokens.is(span.start.wrapping_sub(1), word))
}

/// Whether the node is a row constructor or a whole row, which Postgres may take apart.
pub fn is_row_value(node: &Expr) -> bool {
    matches!(node.kind, ExprKind::Row) || node.as_column().is_some_and(|column| column.star)
}

pub fn without_lateral(tokens: Tokens, item: Span) -> Span {
    Span::new(item.start + usize::from(tokens.is(item.start, "lateral")), item.end)
}
