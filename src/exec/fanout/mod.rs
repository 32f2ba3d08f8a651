//! Statements that need a plan, because no one shard can run them as they are.

mod brief;
mod claim;
mod deal;
mod explain;
pub mod feeds;
pub mod planning;
pub mod rows;
mod run;
mod spool;
mod start;
mod together;
mod walk;
