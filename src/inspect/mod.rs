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
use serde::Serialize;
pub use server::{ServerFacts, server_faults};

/// The oldest major version of Postgres that can be a shard.
const OLDEST_VERSION: u32 = 15;

/// Something wrong with a shard, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    pub shard: String,
    pub kind: FaultKind,
    /// The table or view that it is about, without its schema.
    pub relation: Option<String>,
    pub problem: String,
    pub mend: String,
}

/// As the column `fault` of `pgweave.check_cluster()` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FaultKind {
    Setting,
    Schema,
    Misplaced,
    Copy,
    Map,
    Unchecked,
}

impl Fault {
    /// It is one of a setting, until [`Self::of_kind`] says otherwise.
    pub fn new(shard: &str, problem: impl Into<String>, mend: impl Into<String>) -> Fault {
        let problem = problem.into().replace(['\r', '\n'], " ");
        Fault { shard: shard.into(), kind: FaultKind::Setting, relation: None, problem, mend: mend.into() }
    }

    pub fn of_kind(self, kind: FaultKind) -> Fault {
        Fault { kind, ..self }
    }

    pub fn about(self, relation: &str) -> Fault {
        Fault { relation: Some(relation.into()), ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shard {}: {}\n  mend: {}", self.shard, self.problem, self.mend)
    }
}
