//! What the checks report.

use std::fmt;

use serde::Serialize;

/// Something wrong with a shard, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    pub shard: String,
    pub kind: FaultKind,
    /// The table or view that the fault is about, without its schema.
    pub relation: Option<String>,
    pub problem: String,
    pub mend: String,
}

/// The values of the column `fault` of `pgweave.check_cluster()`.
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
    /// The kind is [`FaultKind::Setting`], unless [`Self::of_kind`] changes it.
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
