//! What a statement inherits from the stored code that runs it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;

use super::key_events::KeyEvents;
use crate::error::{Result, SqlError, SqlState};
use crate::txn::{StatementSnapshot, Transaction};
use crate::wire::Row;

/// The new rows that an earlier run of the statement has computed, so that a replay draws no new ids for them. The key
/// is the subplan's SQL and parameters.
pub type KeptRows = Mutex<HashMap<(String, Vec<Option<Bytes>>), Vec<Row>>>;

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
    /// The shards have the answers for the statement's stubs. See `exec/replay`.
    pub has_answers: bool,
    pub kept_rows: Option<Arc<KeptRows>>,
    /// The statement is a cascade, and leaves its own events here for the next level.
    pub key_events: Option<Arc<Mutex<KeyEvents>>>,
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
        (self.has_answers, self.kept_rows, self.key_events) = (false, None, None);
        match is_volatile {
            true => (self.shared_snapshot, self.snapshot) = (None, None),
            false => self.share_snapshot(),
        }
    }

    /// Whether the statement is run by stored code, or for a stub.
    pub fn is_in_routine(&self) -> bool {
        self.deadline.is_some()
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

/// Whether the session's settings make some value's text read back as another value.
pub fn has_lossy_output(txn: &Transaction) -> bool {
    let setting = |name| txn.settings.current.get(name);
    let is_rounded = setting("extra_float_digits").is_some_and(|digits| digits.parse().is_ok_and(|n: i32| n < 1));
    let style = setting("datestyle").or(txn.defaults.reported.get("DateStyle").map(String::as_str));
    let intervals = setting("intervalstyle").or(txn.defaults.reported.get("IntervalStyle").map(String::as_str));
    let is_ambiguous = intervals.is_some_and(|style| style.eq_ignore_ascii_case("sql_standard"));
    is_rounded || is_ambiguous || style.is_some_and(|style| !style.to_uppercase().starts_with("ISO"))
}
