//! Wraps the calls in stored code that read a backend's clock or sequence values, and unwraps them for display.
//!
//! Invariant: wrapping only inserts text. `pgweave.prosrc` and `pgweave.unwrapped` undo it in SQL.

use super::calls::{catalog_calls, clock_function};
use super::{Tokens, lex, quote_name, scan};

/// The comments around text that is inserted into a function's body, which Postgres stores as it is given.
const MARKS: [&str; 2] = ["/*pgweave[*/", "/*]pgweave*/"];
/// The comments around the statements that make a trigger's function leave its work to the proxy.
const STUB_MARKS: [&str; 2] = ["/*pgweave{*/", "/*}pgweave*/"];

/// `None` if there is nothing to wrap. `is_shadowed` says whether a bare name may mean a user's function.
pub fn with_shared_state(code: &str, is_body: bool, is_shadowed: impl Fn(&str) -> bool) -> Option<String> {
    let (mut list, mut inserts) = (Vec::new(), Vec::new());
    lex(code, &mut list);
    let tokens = Tokens { text: code, list: &list };
    for span in scan(tokens).clock {
        let Some((name, with_precision)) = clock_function(tokens, span) else { continue };
        if tokens.is(span.start, &name) && is_shadowed(&name) {
            continue;
        }
        let (call, bytes) = (format!("pgweave.{}(", quote_name(&name)), tokens.bytes(span));
        inserts.extend(match with_precision {
            Some(kind) => [(bytes.start, format!("CAST({call}")), (bytes.end, format!(") AS {kind})"))],
            None => [(bytes.start, call), (bytes.end, ")".into())],
        });
    }
    for name in ["currval", "lastval"].into_iter().filter(|name| !is_shadowed(name)) {
        let bare = catalog_calls(tokens, name).filter(|span| span.len() == 1);
        inserts.extend(bare.map(|span| (tokens.bytes(span).start, "pgweave.".into())));
    }
    inserts.sort_by_key(|(at, _)| *at);
    let ([open, close], mut wrapped, mut done) = (if is_body { MARKS } else { ["", ""] }, String::new(), 0);
    for (at, text) in &inserts {
        wrapped.extend([&code[done..*at], open, text, close]);
        done = *at;
    }
    (!inserts.is_empty()).then(|| wrapped + &code[done..])
}

/// A definition, as Postgres prints it when asked for the pretty form, without all that pgweave has added.
pub fn as_written(definition: &str) -> String {
    let mut text = definition.to_owned();
    for [open, close] in [MARKS, STUB_MARKS] {
        while let Some((start, end)) =
            text.find(open).and_then(|start| Some((start, start + text[start..].find(close)?)))
        {
            text.replace_range(start..end + close.len(), "");
        }
    }
    if !text.contains("pgweave.") {
        return text;
    }
    for name in ["now", "transaction_timestamp", "statement_timestamp"] {
        text = text.replace(&format!("pgweave.{name}({name}())"), &format!("{name}()"));
    }
    for (name, kind, zone) in [
        ("current_date", "", ""),
        ("current_timestamp", "timestamp", "with"),
        ("localtimestamp", "timestamp", "without"),
        ("current_time", "time", "with"),
        ("localtime", "time", "without"),
    ] {
        let keyword = name.to_uppercase();
        text = text.replace(&format!("pgweave.\"{name}\"({keyword})"), &keyword);
        for digits in 0..=6 {
            let (own, cast) = (format!("{keyword}({digits})"), format!("::{kind}({digits}) {zone} time zone"));
            let call = format!("pgweave.\"{name}\"({own})");
            text = text.replace(&format!("({call}){cast}"), &own).replace(&format!("{call}{cast}"), &own);
        }
    }
    text.replace("pgweave.currval(", "currval(").replace("pgweave.lastval(", "lastval(")
}
