//! Gives every shard of a transaction the same `now()`.

use super::written_defaults::{WantedDefaults, default_edits};
use crate::bind::Names;
use crate::sql::calls::clock_function;
use crate::sql::command::Command;
use crate::sql::tree::Span;
use crate::sql::{Tokens, classify, lex, parse, quote_literal, quote_name, scan};

/// Each call that reads the clock, and the call of pgweave's function that replaces it.
pub(super) fn replacements(tokens: Tokens) -> Vec<(Span, String)> {
    let replace = |span: Span| {
        let (name, with_precision) = clock_function(tokens, span)?;
        let call = format!("pgweave.{}()", quote_name(&name));
        Some((span, with_precision.map_or(call.clone(), |kind| format!("CAST({call} AS {kind})"))))
    };
    scan(tokens).clock.into_iter().filter_map(replace).collect()
}

pub fn with_shared_clock(text: &str) -> String {
    let (mut list, mut out, mut done) = (Vec::new(), String::new(), 0);
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    if let Command::Do { body, language } = classify(tokens)
        && language == "plpgsql"
    {
        let code = with_shared_clock(&tokens.string(body).unwrap_or_default());
        return tokens.edited(&[(Span::new(body, body + 1), quote_literal(&code))]);
    }
    for (span, call) in replacements(tokens) {
        let bytes = tokens.bytes(span);
        out.extend([&text[done..bytes.start], &call]);
        done = bytes.end;
    }
    out + &text[done..]
}

/// The write with its clock-reading defaults written out, so that they too can use the transaction's time. `None` if it
/// has none.
pub fn with_clock_defaults(names: Names, tokens: Tokens) -> Option<String> {
    let edits = default_edits(names, tokens, &parse(tokens).ok()?, WantedDefaults::ReadingClock);
    (!edits.is_empty()).then(|| tokens.edited(&edits))
}
