//! Fires the lifted triggers: those whose code needs more than the shard that has the row.
//!
//! On the shards, the function of such a trigger starts with a stub that queues the event and returns. So Postgres still
//! decides when an `AFTER` trigger fires, deferred or not, and a rollback to a savepoint drops its events. A `BEFORE ROW`
//! trigger must run before its row is written. For that, a trigger of pgweave's intercepts every row of the statement,
//! and the proxy then fires the triggers and writes the row, one row after the other.
//!
//! Invariant: a client cannot make a trigger run with other rights than its own, nor commit a write whose triggers have
//! not fired.

mod after;
mod call;
mod events;
mod instead;
mod intercepted;
mod on_home;
mod write;

pub use instead::run_view_write;
pub use write::{begin_write, end_write};
