//! Splits a COPY FROM STDIN stream into rows. Knows nothing of tables, shards or messages.
//!
//! Invariant: rows end where Postgres would end them, and each is valid at any place in a shard's stream. So the
//! shards together load the rows that one Postgres would, or the load fails with the same SQLSTATE.
//! The data's encoding must be one in which an ASCII byte always stands for itself, as in UTF-8.

mod binary;
mod dialect;
mod lines;
mod row;
mod scan;
mod splitter;
#[cfg(test)]
mod tests;
mod writer;

pub use dialect::{Dialect, Format};
pub use row::{CopyRow, Field};
pub use splitter::{Piece, Splitter};
pub use writer::Writer;
