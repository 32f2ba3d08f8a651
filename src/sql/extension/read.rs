//! Recognises the statements that use pgweave's own syntax.

use super::index;
use super::show::is_show;
use super::statement::Extension;
use super::table;
use crate::error::Result;
use crate::sql::Tokens;
use crate::sql::cursor::TokenCursor;

impl Extension {
    /// `None` for a statement that goes to Postgres unchanged.
    pub fn read(tokens: Tokens) -> Result<Option<Self>> {
        let mut input = TokenCursor::new(tokens, 1);
        match &*tokens.word(0) {
            "create" => match index::create(input)? {
                Some(index) => Ok(Some(Self::Index(index))),
                None => table::create(input),
            },
            "alter" if input.eat_any(&["table", "index"]) => table::alter(input),
            _ => Ok(None),
        }
    }

    /// Whether the statement has syntax of pgweave's own, which Postgres could not parse.
    pub fn is_in(tokens: Tokens) -> bool {
        let is_own = |found: Self| !matches!(found, Self::Index(it) if it.key.spread.is_none() && !it.has_own_syntax);
        is_show(tokens) || Self::read(tokens).map_or(true, |found| found.is_some_and(is_own))
    }
}
