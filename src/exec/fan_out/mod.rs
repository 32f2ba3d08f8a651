//! Runs a distributed plan: its subplans fill the spool, and its root's rows go to the sink.

pub mod backlog;
pub mod lock_first;
pub mod one_snapshot;
pub mod open;
pub mod repartition;
pub mod restarts;
pub mod run;
pub mod snapshot;
pub mod spool;
pub mod start;
pub mod state;
pub mod window;
pub mod write;
