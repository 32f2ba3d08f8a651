//! The parts of a call that plain functions and those with keyword syntax share: an argument, and `ORDER BY`.

use super::reader::{Read, Reader};
use crate::sql::tree::{Expr, Span};

/// What follows the expression in `ORDER BY`.
pub(super) struct SortOptions {
    pub descending: bool,
    pub nulls_first: bool,
    pub custom: bool,
}

/// Reads one argument. The span includes `VARIADIC` and the argument's name.
pub(super) fn read_argument(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<Span> {
    let (tokens, start) = (reader.tokens(), reader.input.at);
    reader.input.eat("variadic");
    let named = tokens.is_label(reader.input.at) && matches!(tokens.token(reader.input.at + 1), "=>" | ":=");
    reader.input.advance_if(named, 2);
    reader.element(operands)?;
    Ok(reader.input.since(start))
}

/// Reads an `ORDER BY`, and says whether there was one.
pub(super) fn read_order_by(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<bool> {
    let item = |reader: &mut Reader| reader.element(operands).and_then(|_| read_sort_options(reader));
    Ok(reader.after(&["order", "by"], |reader| reader.list(item))?.is_some())
}

pub(super) fn read_sort_options(reader: &mut Reader) -> Read<SortOptions> {
    let custom = reader.input.eat("using");
    let descending = if custom {
        let descending = reader.tokens().is_operator(reader.input.at, ">");
        let has_operator = reader.eat_symbol()?;
        reader.require(has_operator)?;
        descending
    } else {
        !reader.input.eat("asc") && reader.input.eat("desc")
    };
    let nulls_first =
        reader.input.eat_all(&["nulls", "first"]) || (!reader.input.eat_all(&["nulls", "last"]) && descending);
    Ok(SortOptions { descending, nulls_first, custom })
}
