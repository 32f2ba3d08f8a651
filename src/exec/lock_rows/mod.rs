//! Runs a [`LockRows`](crate::plan::LockRows) step: lists a query's rows under the statement's snapshot, locks them in
//! their order, and checks again those that have changed.
//!
//! Invariant: a row is locked only when the query's reader needs another, and never while an earlier one is waited for.

mod candidates;
mod reader;
mod recheck;
mod rows;
mod step;
mod tables;

pub use step::{early_binds, open_lock_root, run_lock_subplan};
