//! Applies the lifted rules: those of a distributed table, and those that use one.
//!
//! Postgres joins each action to the query that finds the statement's rows. The proxy runs that query before each action,
//! and joins the action to its result.

mod apply;
mod guard;

pub use apply::apply_rules;
pub use guard::{begin_past_rules, end_past_rules};
