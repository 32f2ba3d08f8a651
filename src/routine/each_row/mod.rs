//! Runs a statement that calls a `VOLATILE` function for each row.
//!
//! The rows are read first, as the statement's snapshot requires. The proxy then makes the calls, row by row, and
//! Postgres runs the rest of the statement on the results.
//!
//! Invariant: the rest of the statement reads no table, since it would see what the calls have written. Where Postgres
//! would write rows between the calls, the functions must not be able to tell.

mod block;
mod evaluate;
mod input;
mod output;
mod run;
mod write;

pub use run::{run_for_each_row, volatile_calls};
