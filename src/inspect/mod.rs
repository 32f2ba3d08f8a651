//! Checks whether a set of databases can serve as shards. Knows nothing of the catalog or of clients.
//!
//! Invariant: only [`copy_schema`] changes a shard, and no fault or error shows a password.
//!
//! Pass connections that are outside a transaction, since the checks override settings until the transaction ends.

mod copy;
mod drift;
mod fault;
mod objects;
pub mod programs;
mod server;

pub use copy::copy_schema;
pub use drift::schema_drift;
pub use fault::{Fault, FaultKind};
pub use objects::is_empty;
pub use server::{ServerFacts, server_faults};
