//! The syntax that pgweave adds to Postgres's, after CockroachDB and YugabyteDB. Each statement is read as plain SQL
//! for the shards, and the placement that it asks for.

mod index;
mod key;
mod show;
mod table;
#[cfg(test)]
mod tests;

pub use index::{NewIndex, index_name};
pub use key::{KeyClause, SpreadClause};
pub(super) use show::is_show;
pub use show::show_sql;

use super::Tokens;
use super::cursor::TokenCursor;
use super::tree::{Name, Span};
use crate::error::{Result, SqlError, SqlState};

#[derive(Debug, PartialEq)]
pub enum Extension {
    /// `CREATE TABLE` or `ALTER TABLE`: what is left of it, and then its primary key's placement and its indexes.
    Table { name: Name, plain: String, creates: bool, key: Option<KeyClause>, indexes: Vec<NewIndex> },
    /// `ALTER PRIMARY KEY`.
    PrimaryKey { table: Name, key: KeyClause },
    /// Of a table or an index. Each point's values are SQL.
    Split { relation: Name, is_index: bool, points: Vec<Vec<String>> },
    /// `CREATE INDEX` or `ADD UNIQUE`. Without a spread it is Postgres's own syntax.
    Index(NewIndex),
}

impl Extension {
    /// `None` for a statement that Postgres is to judge as it is.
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

    /// Postgres could not parse the statement, because of words that are pgweave's.
    pub fn is_in(tokens: Tokens) -> bool {
        let is_own = |found: Self| !matches!(found, Self::Index(NewIndex { key: KeyClause { spread: None, .. }, .. }));
        is_show(tokens) || Self::read(tokens).map_or(true, |found| found.is_some_and(is_own))
    }
}

/// An `EXPLAIN` without its option `DIST`, if it has it. What that asks for comes with `ANALYZE` in any case.
pub fn without_dist(tokens: Tokens) -> Option<String> {
    let list = TokenCursor::new(tokens, 1).eat_parentheses().filter(|_| tokens.is(0, "explain"))?;
    let (dist, others): (Vec<Span>, Vec<Span>) =
        tokens.split(list).into_iter().partition(|option| tokens.is(option.start, "dist"));
    let others = Vec::from_iter(others.into_iter().map(|option| tokens.source(option))).join(", ");
    let options = format!("({})", if others.is_empty() { "COSTS" } else { &others });
    (!dist.is_empty()).then(|| tokens.edited(&[(Span::new(1, list.end + 1), options)]))
}

fn syntax_error(input: &TokenCursor, hint: &str) -> SqlError {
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
