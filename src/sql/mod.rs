//! Reads SQL text: its tokens, its kind of statement, and the structure of queries and writes.
//!
//! Knows nothing of the catalog or of shards. No input makes it panic, and what it cannot read exactly it says so
//! of, because a table or a column that goes unseen would turn into a wrong answer.

pub mod command;
mod constant;
mod cursor;
mod keywords;
mod lexer;
mod output_name;
mod quoting;
mod tokens;
pub mod tree;
mod types;

#[allow(unused_imports)]
pub use self::{
    lexer::{Kind, Token, lex},
    quoting::{quote_literal, quote_name},
    tokens::Tokens,
};
