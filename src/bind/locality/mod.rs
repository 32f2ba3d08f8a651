//! Proves that stored code needs no other shard than the one that it would run on.
//!
//! Each statement of the code is bound. A value is traced from the firing row, or from a call's arguments, through
//! variables and calls. Every use of a distributed table must be limited to keys that such values carry.
//!
//! Invariant: `true` is a proof. Code that cannot be read, or whose keys cannot be traced, does not stay.

mod calls;
mod functions;
mod keys;
mod program;
mod proof;
mod scope;
mod statement;
mod tables;
#[cfg(test)]
mod tests;
mod tracer;
mod value;
mod variables;
mod verdicts;
mod writes;

pub use calls::{ProvenKeys, keys_of_calls, keys_of_procedure};
pub use verdicts::{attached_code_stays, expression_stays_on_shard, table_code_stays, trigger_stays_on_shard};
