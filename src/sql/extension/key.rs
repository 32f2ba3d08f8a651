//! A key's list of columns, and the clauses that distribute it by hash or by range.

use crate::error::{Result, SqlError, SqlState};
use crate::sql::cursor::TokenCursor;
use crate::sql::tree::{ColumnRef, Span};
use crate::sql::{Kind, Tokens, lex, output_name};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyClause {
    pub elements: Vec<KeyElement>,
    pub spread: Option<SpreadClause>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KeyElement {
    /// A column's name. For an expression, the word that Postgres would use for it in a generated index name.
    pub label: String,
    /// The element's text for a plain `CREATE INDEX`.
    pub sql: String,
    /// `Some` if it says `ASC` or `DESC`.
    pub descending: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SpreadClause {
    /// Hashes the first `columns` elements of the key.
    Hash { columns: usize, buckets: Option<u32> },
    /// Each split point's values, as SQL.
    Range(Vec<Vec<String>>),
}

impl KeyElement {
    pub fn is_column(&self, name: &str) -> bool {
        self.label == name && !self.sql.contains('(')
    }
}

impl KeyClause {
    /// Reads a key's list. `a HASH` and `(a, b) HASH` become plain elements and a [`SpreadClause::Hash`].
    pub(super) fn read(tokens: Tokens, list: Span) -> Self {
        let mut key = Self::default();
        for span in tokens.split(list) {
            let is_hashed = span.len() > 1 && tokens.is(span.end - 1, "hash");
            let span = Span::new(span.start, span.end - usize::from(is_hashed));
            let inner = tokens.split(tokens.strip(span));
            let parts =
                if is_hashed && (inner.len() > 1 || whole_column(tokens, span).is_some()) { inner } else { vec![span] };
            key.elements.extend(parts.into_iter().map(|span| element(tokens.slice(span))));
            if is_hashed {
                key.spread = Some(SpreadClause::Hash { columns: key.elements.len(), buckets: None });
            }
        }
        key
    }

    pub fn labels(&self) -> Vec<String> {
        self.elements.iter().map(|element| element.label.clone()).collect()
    }

    pub fn is_sorted(&self) -> bool {
        self.elements.iter().any(|element| element.descending.is_some())
    }

    /// Takes one of `USING HASH`, `WITH BUCKET_COUNT`, `SPLIT AT` and `SPLIT INTO`, if one is next.
    pub(super) fn eat_clause(&mut self, input: &mut TokenCursor) -> Result<bool> {
        let start = *input;
        if input.eat_all(&["using", "hash"]) {
            self.spread = Some(SpreadClause::Hash { columns: self.elements.len(), buckets: None });
        } else if input.eat_all(&["split", "at"]) {
            let points = split_points(input)?;
            if matches!(self.spread.replace(SpreadClause::Range(points)), Some(SpreadClause::Hash { .. })) {
                let error = SqlError::new(SqlState::INVALID_TABLE_DEFINITION, "a hashed key cannot have split points");
                return Err(error.hint("Write ASC in place of HASH, or SPLIT INTO n TABLETS."));
            }
        } else if let Some(count) = bucket_count(input)? {
            match self.spread.get_or_insert(SpreadClause::Hash { columns: 1, buckets: None }) {
                SpreadClause::Hash { buckets, .. }
                    if self.elements.first().is_none_or(|first| first.descending.is_none()) || start.is("with") =>
                {
                    *buckets = Some(count);
                }
                _ => {
                    return Err(syntax_error(
                        &start,
                        "Only a hashed key has buckets. Give an ordered one SPLIT AT VALUES.",
                    ));
                }
            }
        }
        Ok(input.at > start.at)
    }
}

fn element(tokens: Tokens) -> KeyElement {
    let label = match tokens.close(0) {
        Some(close) => output_name(tokens, Span::new(0, close + 1)).filter(|name| name != "?column?"),
        None => tokens.qualified_name(0).map(|(name, _)| name.name),
    };
    let label = label.unwrap_or("expr".into());
    let direction =
        (1..tokens.list.len()).rev().take(3).find_map(|at| ["asc", "desc"].iter().position(|word| tokens.is(at, word)));
    KeyElement { label, sql: tokens.source(tokens.all()).into(), descending: direction.map(|at| at == 1) }
}

/// Takes `WITH (bucket_count = n)`, `WITH BUCKET_COUNT = n` or `SPLIT INTO n TABLETS`.
fn bucket_count(input: &mut TokenCursor) -> Result<Option<u32>> {
    let is_enclosed = input.is("with") && input.next_has(Kind::Open) && input.tokens.is(input.at + 2, "bucket_count");
    let is_split = input.eat_all(&["split", "into"]);
    if !(is_split || input.advance_if(is_enclosed, 3) || input.eat_all(&["with", "bucket_count"])) {
        return Ok(None);
    }
    let hint = "Write WITH (bucket_count = n), or SPLIT INTO n TABLETS.";
    let digits = (is_split || input.eat_operator("=")).then(|| input.tokens.token(input.at));
    let count = digits.filter(|_| input.eat_kind(Kind::Integer)).ok_or_else(|| syntax_error(input, hint))?;
    match (!is_split || input.eat("tablets")) && (!is_enclosed || input.eat_kind(Kind::Close)) {
        true => Ok(Some(count.parse().unwrap_or(u32::MAX))),
        false => Err(syntax_error(input, hint)),
    }
}

/// Takes `VALUES ((a, b), (c))`, or `VALUES (a, b), (c)`.
pub(super) fn split_points(input: &mut TokenCursor) -> Result<Vec<Vec<String>>> {
    let (tokens, hint) = (input.tokens, "Write SPLIT AT VALUES ((first), (second)).");
    let mut lists = Vec::new();
    while if lists.is_empty() { input.eat("values") } else { input.eat_kind(Kind::Comma) } {
        lists.push(input.eat_parentheses().ok_or_else(|| syntax_error(input, hint))?);
    }
    let is_enclosed = |span: &Span| span.len() > 1 && tokens.close(span.start) == Some(span.end - 1);
    let points = match lists[..] {
        [] => return Err(syntax_error(input, hint)),
        [only] if only.len() > 0 && tokens.split(only).iter().all(is_enclosed) => {
            tokens.split(only).iter().map(|span| Span::new(span.start + 1, span.end - 1)).collect()
        }
        _ => lists,
    };
    // A point that leaves out the later columns already means the start of their values.
    let is_given = |value: &Span| value.len() > 1 || !tokens.is(value.start, "minvalue");
    let values =
        |point: Span| tokens.parts(point).take_while(is_given).map(|value| tokens.source(value).into()).collect();
    Ok(points.into_iter().map(values).collect())
}

/// The `n` of a bucket number's expression, as Postgres prints it: `x % n`, `mod(x, n)` or `random() * n`.
pub fn bucket_modulus(text: &str) -> Option<u32> {
    let mut list = Vec::new();
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    let number_from = |start: usize| {
        let at = (start..list.len()).find(|&at| !tokens.has(at, Kind::Open))?;
        tokens.token(at).trim_matches('\'').parse().ok()
    };
    (0..list.len()).rev().find_map(|at| match tokens.token(at) {
        "%" => number_from(at + 1),
        "mod" => number_from(tokens.split(Span::new(at + 2, tokens.close(at + 1)?)).last()?.start),
        "random" if tokens.token(at + 3) == "*" => number_from(at + 4),
        _ => None,
    })
}

pub(super) fn syntax_error(input: &TokenCursor, hint: &str) -> SqlError {
    let (tokens, near) = (input.tokens, input.tokens.token(input.at));
    let message = if near.is_empty() {
        "syntax error at end of input".into()
    } else {
        format!("syntax error at or near \"{near}\"")
    };
    let offset = tokens.bytes(Span::new(input.at, input.at + 1)).start;
    SqlError::new(SqlState::SYNTAX_ERROR, message)
        .hint(hint)
        .with(b'P', (tokens.text[..offset].chars().count() + 1).to_string())
}

/// The column reference that is all of `span`, in any parentheses.
fn whole_column(tokens: Tokens, span: Span) -> Option<ColumnRef> {
    let mut input = TokenCursor::new(tokens.slice(tokens.strip(span)), 0);
    input.column().filter(|_| input.is_done())
}
