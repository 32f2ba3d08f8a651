//! Compares expressions by how they are spelled. Expressions that are equal but spelled differently do not match.

use super::tree::Span;
use super::{Kind, Tokens};

/// The tokens of a statement's expression, without the qualifier `relation` before its columns.
pub fn written_words(tokens: Tokens, relation: &str) -> Vec<String> {
    words(tokens, |at| {
        let is_qualifier = tokens.has(at + 1, Kind::Dot) && tokens.name(at).is_some_and(|name| name == relation);
        is_qualifier.then_some((None, 2))
    })
}

/// The tokens of an expression that Postgres has deparsed, without the casts to text that it adds to varchar columns.
pub fn deparsed_words(tokens: Tokens, is_varchar: impl Fn(&str) -> bool) -> Vec<String> {
    words(tokens, |at| {
        let column = tokens.name(at + 1).filter(|name| is_varchar(name))?;
        (tokens.close(at) == Some(at + 2) && is_cast_to_text(tokens, at + 3)).then_some((Some(column), 5))
    })
}

/// `replace` may give a word, or none, for so many tokens. Casts of strings to text are left out.
fn words(tokens: Tokens, replace: impl Fn(usize) -> Option<(Option<String>, usize)>) -> Vec<String> {
    let (Span { start: mut at, end }, mut words) = (tokens.strip(tokens.all()), Vec::new());
    while at < end {
        let (word, length) = replace(at).unwrap_or_else(|| {
            let is_cast = tokens.has(at, Kind::String) && is_cast_to_text(tokens, at + 1);
            (Some(tokens.name(at).unwrap_or_else(|| tokens.token(at).into())), if is_cast { 3 } else { 1 })
        });
        words.extend(word);
        at += length;
    }
    words
}

fn is_cast_to_text(tokens: Tokens, at: usize) -> bool {
    tokens.has(at, Kind::Cast) && tokens.is(at + 1, "text")
}

/// The places inside the query `within` where `expr` is spelled again and is surely a whole expression.
pub fn occurrences(tokens: Tokens, expr: Span, within: Span) -> impl Iterator<Item = Span> {
    const BEFORE: &[&str] = &["select", "distinct", "by", "having", "when", "then", "else"];
    #[rustfmt::skip]
    const AFTER: &[&str] = &[
        "as", "from", "asc", "desc", "nulls", "then", "when", "else", "end", "order", "limit", "offset", "fetch",
        "having", "window",
    ];
    let expr = tokens.strip(expr);
    let is_call = tokens.is_identifier(expr.start)
        && tokens.has(expr.start + 1, Kind::Open)
        && tokens.close(expr.start + 1) == Some(expr.end - 1);
    let is_edge = move |at: usize, bracket: Kind, words: &[&str]| {
        tokens.kind(at).is_none_or(|kind| kind == bracket || kind == Kind::Comma) || words.contains(&&*tokens.word(at))
    };
    let is_whole = move |span: &Span| {
        *span == expr
            || is_call && !tokens.has(span.start - 1, Kind::Dot)
            || is_edge(span.start - 1, Kind::Open, BEFORE) && is_edge(span.end, Kind::Close, AFTER)
    };
    let is_same = move |(a, b): (usize, usize)| {
        tokens.token(a) == tokens.token(b) || tokens.name(a).is_some() && tokens.name(a) == tokens.name(b)
    };
    let spans =
        (within.start + 1..=within.end.saturating_sub(expr.len())).map(move |at| Span::new(at, at + expr.len()));
    spans.filter(move |span| (span.start..span.end).zip(expr.start..).all(is_same)).filter(is_whole)
}
