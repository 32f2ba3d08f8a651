//! Makes a failing case small: its statement, how it is sent, and the rows that it needs.

use std::collections::HashSet;

use super::case::Case;
use super::judge::{Failure, Judge, Verdict};
use super::world::{Row, Table, World};
use crate::support::Mode;

pub struct Shrunk {
    pub case: Case,
    pub world: World,
    pub failure: Failure,
}

/// Leaves the servers with `world`'s rows, as it found them.
pub fn shrink(judge: &mut Judge, world: &World, case: Case, failure: Failure) -> Shrunk {
    let mut best = Shrunk { case, world: world.clone(), failure };
    // Each try could be a full timeout.
    if best.failure.lost_connection() {
        return best;
    }
    best.try_case(judge, best.case.sent(best.case.mode, None));
    if !best.try_case(judge, best.case.sent(Mode::Simple, best.case.begin)) {
        best.try_case(judge, best.case.sent(Mode::Text, best.case.begin));
    }
    best.simplify_statement(judge, world);
    while best.drop_rows(judge) {
        best.simplify_statement(judge, world);
    }
    world.tables.iter().for_each(|table| judge.reload(table, world));
    best
}

impl Shrunk {
    /// Generates from `original`, since a statement may take values from its rows.
    fn simplify_statement(&mut self, judge: &mut Judge, original: &World) {
        let mut tried = HashSet::new();
        while self.case.simplifications.clone().into_iter().any(|(node, edit)| {
            let candidate = self.case.edited(node, edit, original);
            let sql = &candidate.statement.sql;
            sql.len() < self.case.statement.sql.len() && tried.insert(sql.clone()) && self.try_case(judge, candidate)
        }) {}
    }

    /// Removes the rows that the failure does not need, and returns whether there were any.
    fn drop_rows(&mut self, judge: &mut Judge) -> bool {
        let needed = self.world.needed_by(&self.case.sql());
        let mut dropped = false;
        // Child tables come first, since a parent row can go only after its children.
        for place in (0..self.world.tables.len()).rev() {
            if needed.tables.iter().all(|table| table.name != self.world.tables[place].name) {
                continue;
            }
            for size in [usize::MAX, 8, 3, 1] {
                let mut start = 0;
                while start < self.world.tables[place].rows.len() {
                    let before = self.world.tables[place].rows.clone();
                    let end = start.saturating_add(size).min(before.len());
                    if before[start..end].iter().any(|row| self.is_followed(&self.world.tables[place], row)) {
                        start = end;
                        continue;
                    }
                    self.world.tables[place].rows.drain(start..end);
                    judge.reload(&self.world.tables[place], &self.world);
                    if self.try_case(judge, self.case.clone()) {
                        dropped = true;
                    } else {
                        self.world.tables[place].rows = before;
                        start = end;
                    }
                }
            }
            judge.reload(&self.world.tables[place], &self.world);
        }
        dropped
    }

    fn is_followed(&self, parent: &Table, row: &Row) -> bool {
        let mut children = self.world.tables.iter().filter(|table| table.parent() == Some(&parent.name));
        children.any(|table| table.rows.iter().any(|child| table.value(child, table.key) == parent.value(row, "id")))
    }

    /// Keeps `case` if it fails in the same way.
    fn try_case(&mut self, judge: &mut Judge, case: Case) -> bool {
        match judge.run(&case, &self.world) {
            Verdict::Failed(failure) if failure.code() == self.failure.code() => {
                (self.case, self.failure) = (case, failure);
                true
            }
            _ => false,
        }
    }
}
