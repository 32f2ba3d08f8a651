//! Finds and replaces names, literals and calls among the tokens of any statement, without parsing it.

use std::borrow::Cow;

use super::tree::{Name, Span};
use super::{Kind, Tokens, keywords, lex, quote_literal};

/// [`without_literals`] stops after about this many bytes.
const LONGEST_TEXT: usize = 2000;

/// Every name that may be a relation's, keywords included. `a.b` gives both `a.b` and `b`.
pub fn possible_names(tokens: Tokens) -> impl Iterator<Item = Name> {
    (0..tokens.list.len()).filter_map(move |at| Some(tokens.qualified_name(at)?.0))
}

/// Every whole name, and every string that holds one, as in `nextval('s')`. `a.b` gives only `a.b`.
pub fn names_and_quoted_names(tokens: Tokens) -> impl Iterator<Item = Name> {
    let starts = (0..tokens.list.len()).filter(move |&at| !tokens.has(at.wrapping_sub(1), Kind::Dot));
    starts.filter_map(move |at| {
        let quoted = || {
            let (text, mut list) = (tokens.string(at)?, Vec::new());
            lex(&text, &mut list);
            Tokens { text: &text, list: &list }.qualified_name(0).filter(|&(_, end)| end == list.len())
        };
        Some(tokens.qualified_name(at).or_else(quoted)?.0)
    })
}

/// The value of each string literal.
pub fn strings(tokens: Tokens<'_>) -> impl Iterator<Item = Cow<'_, str>> {
    (0..tokens.list.len()).filter_map(move |at| tokens.string(at))
}

/// The first parameter, as it was written.
pub fn first_parameter(tokens: Tokens<'_>) -> Option<&str> {
    parameter_tokens(tokens).next().map(|at| tokens.token(at))
}

pub fn parameter_tokens(tokens: Tokens) -> impl Iterator<Item = usize> {
    (0..tokens.list.len()).filter(move |&at| tokens.has(at, Kind::Parameter))
}

/// `$1` is 0.
pub fn highest_parameter(tokens: Tokens) -> Option<usize> {
    (0..tokens.list.len()).filter_map(|at| tokens.parameter(at)).max()
}

/// The value of `span`, if it is `TRUE` or `FALSE`.
pub fn boolean_literal(tokens: Tokens, span: Span) -> Option<bool> {
    (span.len() == 1).then(|| tokens.word(span.start).parse().ok())?
}

/// Whether `span` names the pseudo-type `unknown`.
pub fn is_unknown_type(tokens: Tokens, span: Span) -> bool {
    tokens.qualified_name(span.start).is_some_and(|(name, end)| {
        end == span.end && name.name == "unknown" && name.schema.is_none_or(|schema| schema == "pg_catalog")
    })
}

/// Whether the first word is `INSERT`, `UPDATE`, `DELETE` or `MERGE`.
pub fn starts_with_write(tokens: Tokens) -> bool {
    ["insert", "update", "delete", "merge"].iter().any(|verb| tokens.is(0, verb))
}

/// The argument of each call of `function`. `None` if some call has anything but one string literal.
pub fn string_arguments<'a>(tokens: Tokens<'a>, function: &str) -> Option<Vec<Cow<'a, str>>> {
    let calls = (0..tokens.list.len()).filter(|&at| tokens.is(at, function));
    let lists = calls.filter_map(|at| Some(Span::new(at + 2, tokens.close(at + 1)?)));
    lists.map(|list| tokens.string(list.start).filter(|_| list.len() == 1)).collect()
}

/// The text with `?` for each literal, and without comments.
pub fn without_literals(tokens: Tokens) -> String {
    let mut text = String::new();
    for (index, token) in tokens.list.iter().enumerate() {
        if text.len() > LONGEST_TEXT {
            return text + " ...";
        }
        if index > 0 && tokens.list[index - 1].end < token.start {
            text.push(' ');
        }
        let is_literal =
            matches!(token.kind, Kind::String | Kind::BitString | Kind::Integer | Kind::Decimal | Kind::Invalid);
        text.push_str(if is_literal {
            "?"
        } else {
            tokens.token(index).get(..LONGEST_TEXT).unwrap_or(tokens.token(index))
        });
    }
    text
}

/// The text with pgweave's schema before each bare call of one of `functions`. `None` if there is no such call.
///
/// Also quotes the argument `except` of `distribute_by`, since Postgres reserves that word.
pub fn qualify_calls(tokens: Tokens, functions: &[&str]) -> Option<String> {
    let is_call = |&index: &usize| {
        tokens.kind(index + 1) == Some(Kind::Open)
            && tokens.kind(index.wrapping_sub(1)) != Some(Kind::Dot)
            && functions.iter().any(|name| tokens.is(index, name))
    };
    let (mut text, mut done) = (String::new(), 0);
    for (index, token) in tokens.list.iter().enumerate() {
        let (edit, replaced) = if is_call(&index) {
            ("pgweave.", 0)
        } else if is_except_argument(tokens, index) {
            ("\"except\"", "except".len())
        } else {
            continue;
        };
        text.extend([&tokens.text[done..token.start as usize], edit]);
        done = token.start as usize + replaced;
    }
    (!text.is_empty()).then(|| text + &tokens.text[done..])
}

/// Whether the token is the name in `except => tables`, which only pgweave can read.
pub fn is_except_argument(tokens: Tokens, at: usize) -> bool {
    let is_name = tokens.is(at, "except") && matches!(tokens.token(at + 1), "=>" | ":=");
    is_name && (0..at).rev().any(|before| tokens.is(before, "distribute_by"))
}

/// [`qualify_calls`] for a `DO` block, whose code is the string at `body`.
pub fn qualify_calls_in_block(tokens: Tokens, body: usize, functions: &[&str]) -> Option<String> {
    let (text, mut list) = (tokens.string(body)?, Vec::new());
    lex(&text, &mut list);
    let code = qualify_calls(Tokens { text: &text, list: &list }, functions)?;
    Some(tokens.edited(&[(Span::new(body, body + 1), quote_literal(&code))]))
}

/// The token of each number and string in `span`.
pub fn literals(tokens: Tokens, span: Span) -> impl Iterator<Item = usize> {
    (span.start..span.end).filter(move |&at| tokens.is_number(at) || tokens.has(at, Kind::String))
}

/// Whether the variable is used other than as `variable::regclass`.
pub fn uses_oid_of(tokens: Tokens, variable: &str) -> bool {
    let is_cast = |at: usize| tokens.has(at + 1, Kind::Cast) && tokens.is(at + 2, "regclass");
    (0..tokens.list.len()).any(|at| tokens.is(at, variable) && !is_cast(at))
}

/// Whether there is a `::`.
pub fn has_cast(tokens: Tokens) -> bool {
    tokens.list.iter().any(|token| token.kind == Kind::Cast)
}

/// Each keyword or unquoted name as it was written, with its token.
pub fn unquoted_words(tokens: Tokens<'_>) -> impl Iterator<Item = (usize, &str)> {
    (0..tokens.list.len()).filter(move |&at| tokens.has(at, Kind::Word)).map(move |at| (at, tokens.token(at)))
}

/// The symbol, name or keyword at `at`, any of which may stand for an operator.
pub fn operator_word(tokens: Tokens, at: usize) -> Option<String> {
    if tokens.has(at, Kind::Operator) { Some(tokens.token(at).into()) } else { tokens.name(at) }
}

/// Whether the word is `COLLATE`, or gives a value of type `name`, whose collation is "C".
pub fn is_collation_keyword(word: &str) -> bool {
    word == "collate" || keywords::is_session_value(word)
}

/// Whether the value at `span` is cast.
pub fn is_cast_at(tokens: Tokens, span: Span) -> bool {
    tokens.has(span.end, Kind::Cast) || tokens.is(span.start.wrapping_sub(2), "cast")
}

/// Whether the text names the type `tid`, or has a string that may hold such a value.
pub fn may_spell_tid(tokens: Tokens) -> bool {
    let is_pair = |text: &str| {
        let text = text.trim_matches(|c: char| c.is_whitespace() || "{\"}".contains(c));
        text.starts_with('(') && text.ends_with(')') && text.contains(',')
    };
    (0..tokens.list.len())
        .any(|at| tokens.name(at).is_some_and(|name| name == "tid" || name == "_tid") && is_type(tokens, at))
        || strings(tokens).any(|text| is_pair(&text))
}

/// Whether a name here may be that of a type, and so not of a column.
fn is_type(tokens: Tokens, at: usize) -> bool {
    let before = at.wrapping_sub(1);
    tokens.has(before, Kind::Cast) || tokens.is(before, "as") || tokens.is(at.wrapping_sub(2), "pg_catalog")
}

pub fn has_natural_join(tokens: Tokens) -> bool {
    (0..tokens.list.len()).any(|at| tokens.is(at, "natural"))
}

/// The keywords whose values depend on the current role or the search path.
pub fn role_keywords(tokens: Tokens) -> impl Iterator<Item = usize> {
    (0..tokens.list.len()).filter(move |&at| {
        matches!(&*tokens.word(at), "current_user" | "current_role" | "user" | "current_schema")
            && !tokens.has(at.wrapping_sub(1), Kind::Dot)
            && !tokens.is(at.wrapping_sub(1), "as")
            && !tokens.is(at.wrapping_sub(1), "overriding")
    })
}

/// Whether the text has a form that looks up `=` on the search path, and has no place for the operator's schema.
pub fn has_implied_equality(tokens: Tokens) -> bool {
    (0..tokens.list.len()).any(|at| match &*tokens.word(at) {
        "nullif" | "natural" => true,
        "using" => tokens.token(at + 1) == "(",
        "distinct" => tokens.is(at + 1, "from"),
        "case" => !tokens.is(at + 1, "when"),
        _ => false,
    })
}
