//! What a PL/pgSQL function must know in order to run a statement that it is given as text.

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
    let place = |word: &str| tokens.find_keyword(tokens.all(), word);
    match classify(tokens) {
        Command::Query => {
            let first = |words: &[&str]| words.iter().filter_map(|word| place(word)).min().unwrap_or(usize::MAX);
            let is_write = first(&["insert", "update", "delete", "merge"]) < first(&["select", "values", "table"]);
            let is_write = is_write && (tokens.is(0, "with") || first(&["insert", "update", "delete", "merge"]) == 0);
            if is_write && place("returning").is_none() { ResultKind::Count } else { ResultKind::Rows }
        }
        Command::Show(_) | Command::Explain { .. } | Command::Fetch { skip: false, .. } => ResultKind::Rows,
        Command::Call { .. } => ResultKind::Unknown,
        Command::Transaction(_) => ResultKind::Control,
        _ => ResultKind::Count,
    }
}

/// Whether the statement is a query or a write.
pub fn is_query(text: &str) -> bool {
    let mut list = Vec::new();
    lex(text, &mut list);
    classify(Tokens { text, list: &list }) == Command::Query
}

/// The statements of a Query message, without their semicolons.
pub fn each_statement(text: &str) -> Vec<&str> {
    let mut list = Vec::new();
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    tokens.statements().into_iter().map(|span| &text[tokens.bytes(span)]).collect()
}
