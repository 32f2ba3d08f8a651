//! Plans a statement that no one shard can run as it is, by cutting it into subplans and a root.
//!
//! The proxy evaluates no SQL. A subplan's rows come to the proxy as an intermediate result and go back to Postgres as
//! array parameters. SQL for shards is spliced from the client's text, and never printed from a tree.
//!
//! Invariant: a plan gives the result that one Postgres would give. A strategy that cannot promise that declines.

mod aggregate;
mod blocks;
mod colocation;
mod correlate;
mod cte_isolation;
mod cte_order;
mod ctes;
mod fallback;
mod fetch;
mod gather;
mod insert;
mod listed_write;
mod listing;
mod lock_outer;
mod lock_queries;
mod lock_rows;
mod lock_scope;
mod locks;
mod planner;
mod planning;
mod ranges;
mod recursive;
mod returning;
mod root;
mod sort;
mod stored_values;
mod temporary;
mod write;
mod write_step;

pub use planner::{Answer, Probe};
pub use planning::{Need, Planning};
