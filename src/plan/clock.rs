//! Gives every shard of a transaction the same `now()`.

use crate::sql::tree::Span;
use crate::sql::{Kind, Tokens, lex, quote_name, scan};

/// Each use of the clock, and the call of pgweave's function that stands in for it.
pub(super) fn replacements(tokens: Tokens) -> Vec<(Span, String)> {
    let replace = |span: Span| {
        let open = (span.start..span.end).find(|&index| tokens.kind(index) == Some(Kind::Open));
        let name = tokens.name(open.unwrap_or(span.end) - 1)?;
        let call = format!("pgweave.{}()", quote_name(&name));
        let precision = open
            .map(|open| tokens.source(Span::new(open, span.end)))
            .filter(|text| text.contains(|c: char| c.is_ascii_digit()));
        let kind = match name.as_str() {
            "current_timestamp" => "timestamptz",
            "localtimestamp" => "timestamp",
            "current_time" => "timetz",
            _ => "time",
        };
        Some((span, precision.map_or(call.clone(), |precision| format!("CAST({call} AS {kind}{precision})"))))
    };
    scan(tokens).clock.into_iter().filter_map(replace).collect()
}

pub fn with_shared_clock(text: &str) -> String {
    let (mut list, mut out, mut done) = (Vec::new(), String::new(), 0);
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    for (span, call) in replacements(tokens) {
        let bytes = tokens.bytes(span);
        out.extend([&text[done..bytes.start], &call]);
        done = bytes.end;
    }
    out + &text[done..]
}

pub(super) fn is_used(text: &str) -> bool {
    with_shared_clock(text) != text
}
