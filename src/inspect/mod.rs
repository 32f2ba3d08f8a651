//! Whether a set of databases can serve as shards. Knows nothing of the catalog or of clients.
//!
//! Invariant: only [`copy_schema`] changes a shard, and no fault or error shows a password.
//! Pass connections that are outside a transaction: settings are overridden until the end of the current one.

mod copy;
mod drift;
mod objects;
pub mod programs;
mod server;

use std::fmt;

pub use copy::copy_schema;
pub use drift::schema_drift;
pub use objects::is_empty;
pub use server::{ServerFacts, server_faults};

/// The oldest major version of Postgres that can be a shard.
const OLDEST_VERSION: u32 = 15;

/// Something wrong with a shard, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub shard: String,
    pub problem: String,
    pub mend: String,
}

impl Fault {
    pub fn new(shard: &str, problem: impl Into<String>, mend: impl Into<String>) -> Fault {
        Fault { shard: shard.into(), problem: problem.into().replace(['\r', '\n'], " "), mend: mend.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shard {}: {}\n  mend: {}", self.shard, self.problem, self.mend)
    }
}
