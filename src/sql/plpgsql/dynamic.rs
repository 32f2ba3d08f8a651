//! What a PL/pgSQL function must know in order to run a statement that it is given as text.

use super::embedded::has_returning;
use crate::sql::command::Command;
use crate::sql::{Tokens, classify, lex};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultKind {
    Rows,
    /// No rows, but perhaps their number.
    Count,
    /// A `CALL` returns a row if its procedure has output parameters.
    Unknown,
    /// The statement controls the transaction, so no function can run it.
    Control,
}

pub fn result_kind(text: &str) -> ResultKind {
    let mut list = Vec::new();
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    match classify(tokens) {
        Command::Query if write_verb(tokens).is_some() && !has_returning(tokens) => ResultKind::Count,
        Command::Query => ResultKind::Rows,
        Command::Show(_) | Command::Explain { .. } | Command::Fetch { skip: false, .. } => ResultKind::Rows,
        Command::Call { .. } => ResultKind::Unknown,
        Command::Transaction(_) => ResultKind::Control,
        _ => ResultKind::Count,
    }
}

/// The words of a write's command tag, before the number of rows.
pub fn write_tag(text: &str) -> Option<&'static str> {
    let mut list = Vec::new();
    lex(text, &mut list);
    write_verb(Tokens { text, list: &list })
}

fn write_verb(tokens: Tokens) -> Option<&'static str> {
    let writes = [("insert", "INSERT 0"), ("update", "UPDATE"), ("delete", "DELETE"), ("merge", "MERGE")];
    let place = |word: &str| tokens.find_keyword(tokens.all(), word);
    let first = writes.into_iter().filter_map(|(word, tag)| Some((place(word)?, tag))).min()?;
    let read = ["select", "values", "table"].into_iter().filter_map(place).min();
    (first.0 == 0 || tokens.is(0, "with") && read.is_none_or(|read| first.0 < read)).then_some(first.1)
}

/// The statements of a Query message, without their semicolons.
pub fn each_statement(text: &str) -> Vec<&str> {
    let mut list = Vec::new();
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    tokens.statements().into_iter().map(|span| &text[tokens.bytes(span)]).collect()
}
