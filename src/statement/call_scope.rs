//! What a statement inherits from the stored code that runs it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use crate::error::{Result, SqlError, SqlState};
use crate::txn::StatementSnapshot;

#[derive(Clone, Default)]
pub struct CallScope {
    /// Only procedures and `DO` blocks lie between the client and here, and the client has no transaction block.
    pub may_commit: bool,
    /// The code is `STABLE` or `IMMUTABLE`.
    pub is_stable: bool,
    /// A `SECURITY DEFINER` function lies between the client and here.
    pub is_definer: bool,
    /// The statement is what its table's rules have left of a write.
    pub has_applied_rules: bool,
    /// Under READ COMMITTED, the snapshot under which statements read, in place of new ones of their own.
    pub snapshot: Option<StatementSnapshot>,
    /// Among statements that must have one snapshot, whether one has read a table.
    shared_snapshot: Option<Arc<AtomicBool>>,
    /// When the client's `statement_timeout` ends, if it has one. `None` outside stored code.
    deadline: Option<Option<Instant>>,
}

impl CallScope {
    /// Does nothing unless the statement is the client's own.
    pub fn start(&mut self, may_commit: bool, timeout: Option<&str>) {
        if self.deadline.is_none() {
            let limit = timeout.and_then(|text| humantime::parse_duration(text).ok()).filter(|limit| !limit.is_zero());
            (self.may_commit, self.deadline) = (may_commit, Some(limit.map(|limit| Instant::now() + limit)));
        }
    }

    /// Enters a function or a procedure.
    pub fn enter(&mut self, is_volatile: bool, allows_commit: bool) {
        self.has_applied_rules = false;
        (self.is_stable, self.may_commit) = (!is_volatile, self.may_commit && allows_commit);
        match is_volatile {
            true => (self.shared_snapshot, self.snapshot) = (None, None),
            false => self.share_snapshot(),
        }
    }

    pub fn share_snapshot(&mut self) {
        self.shared_snapshot.get_or_insert_default();
    }

    /// Notes that a statement takes a snapshot of its own. False if it should have had an earlier statement's.
    pub fn claim_snapshot(&self) -> bool {
        self.snapshot.is_some() || self.shared_snapshot.as_ref().is_none_or(|is_taken| !is_taken.swap(true, Relaxed))
    }

    pub fn check_deadline(&self) -> Result<()> {
        match self.deadline.flatten().is_some_and(|deadline| deadline <= Instant::now()) {
            true => Err(SqlError::new(SqlState::QUERY_CANCELED, "canceling statement due to statement timeout")),
            false => Ok(()),
        }
    }
}
