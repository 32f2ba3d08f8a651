//! Parses a query or a write into a [`super::tree::Query`]. No type of sqlparser's leaves this module.
//!
//! sqlparser's spans are inexact, it treats other dialects' keywords as keywords, and it backtracks. So clauses and
//! operands are read from our own tokens, and sqlparser decides only how the operators of one expression, or the joins
//! of one `FROM` item, nest. The grammar recurses through `Reader::query` and `Reader::expression`.
//!
//! Invariant: a statement is parsed to its end or not at all. A tree is no promise that Postgres will accept it.

mod arguments;
mod bridge;
mod call;
mod expression;
mod from;
mod operand;
mod precedence;
mod query;
mod reader;
mod select;
mod special;
#[cfg(test)]
mod tests;
mod write;

pub use expression::parse_expression;
pub use query::parse;
