//! The values of options, as `COPY`, `EXPLAIN` and `SET` write them.

use crate::sql::cursor::TokenCursor;

/// Takes a word, a string or a signed number.
pub(super) fn option_value(input: &mut TokenCursor) -> Option<String> {
    input.label().or_else(|| input.string()).or_else(|| {
        let sign = if !input.eat_operator("+") && input.eat_operator("-") { "-" } else { "" };
        let number = input.tokens.token(input.at);
        input.advance_if(input.tokens.is_number(input.at), 1).then(|| format!("{sign}{number}"))
    })
}
