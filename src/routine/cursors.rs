//! The cursors of a running function. Each holds all of its rows, which are read when it is opened.

use std::collections::HashMap;

use super::nested::ResultSet;
use super::value::{Record, unsupported};
use crate::error::{Result, SqlError, SqlState};

const MOST_OPEN: usize = 1000;

/// Where a `FETCH` or `MOVE` goes.
#[derive(Clone, Copy)]
pub enum Movement {
    Absolute(i64),
    Relative(i64),
    /// Over each row on the way. Negative for backward.
    Step(i64),
}

struct OpenCursor {
    result: ResultSet,
    /// 0 is before the first row, and one more than the number of rows is after the last.
    position: i64,
    /// How many savepoints the cursor was opened inside.
    depth: usize,
    bytes: usize,
    /// The cursor of a `FOR` loop outlasts the transaction.
    is_held: bool,
}

#[derive(Default)]
pub struct CodeCursors {
    open: HashMap<String, OpenCursor>,
    named: usize,
}

impl CodeCursors {
    pub fn new_name(&mut self) -> String {
        self.named += 1;
        format!("<unnamed portal {}>", self.named)
    }

    /// Whether a cursor is open under a name that the code has chosen, and that a client could therefore use.
    pub fn has_named(&self) -> bool {
        self.open.keys().any(|name| !name.starts_with("<unnamed portal "))
    }

    pub fn check_free(&self, name: &str) -> Result<()> {
        if self.open.contains_key(name) {
            return Err(SqlError::new(SqlState::DUPLICATE_CURSOR, format!("cursor \"{name}\" already in use")));
        }
        if self.open.len() >= MOST_OPEN {
            let message = format!("a function can have {MOST_OPEN} open cursors at the most");
            return Err(
                SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Close those that have been read.")
            );
        }
        Ok(())
    }

    /// `limit` is for the bytes of all open cursors together.
    pub fn open(&mut self, name: String, result: ResultSet, depth: usize, limit: usize) -> Result<()> {
        let bytes = result.rows.iter().map(|row| row.0.bytes().len()).sum();
        if self.open.values().map(|cursor| cursor.bytes).sum::<usize>() + bytes > limit {
            let message = "the function's cursors hold more rows than limits.gather_size allows";
            return Err(
                SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Close those that have been read.")
            );
        }
        self.open.insert(name, OpenCursor { result, position: 0, depth, bytes, is_held: false });
        Ok(())
    }

    pub fn hold(&mut self, name: &str) {
        self.open.get_mut(name).into_iter().for_each(|cursor| cursor.is_held = true);
    }

    /// Returns the row that the cursor ends on, with NULLs if there is none, and how many rows it has passed.
    pub fn fetch(&mut self, name: &str, movement: Movement) -> Result<(Record, u64)> {
        let cursor = self.open.get_mut(name).ok_or_else(|| missing(name))?;
        let (from, rows) = (cursor.position, cursor.result.rows.len() as i64);
        let to = match movement {
            Movement::Absolute(to) if to < 0 => rows + 1 + to,
            Movement::Absolute(to) => to,
            Movement::Relative(by) | Movement::Step(by) => from.saturating_add(by),
        };
        cursor.position = to.clamp(0, rows + 1);
        let row = usize::try_from(cursor.position - 1).ok().and_then(|index| cursor.result.rows.get(index));
        let count = match movement {
            Movement::Step(1..) => cursor.position.min(rows) - from.min(rows),
            Movement::Step(..=-1) => from.max(1) - cursor.position.max(1),
            _ => row.is_some().into(),
        };
        Ok((cursor.result.record(row), count.unsigned_abs()))
    }

    pub fn close(&mut self, name: &str) -> Result<()> {
        self.open.remove(name).map(drop).ok_or_else(|| missing(name))
    }

    /// A rollback closes the cursors that were opened inside more than `depth` savepoints.
    pub fn roll_back_to(&mut self, depth: usize) {
        self.open.retain(|_, cursor| cursor.depth <= depth);
    }

    pub fn release_to(&mut self, depth: usize) {
        self.open.values_mut().for_each(|cursor| cursor.depth = cursor.depth.min(depth));
    }

    pub fn end_transaction(&mut self) {
        self.open.retain(|_, cursor| cursor.is_held);
    }
}

/// The cursor may be one that the client or another function has opened, which this function cannot reach.
fn missing(name: &str) -> SqlError {
    unsupported(format!("it uses cursor \"{name}\", which it does not have open itself"))
}
