//! Holds back a transaction that could deadlock on one Postgres. So no time goes on deadlocks, and each is an anomaly.
//!
//! Transactions that lock rows in ascending order form no cycle of waits. Any other can be in a cycle only if two of
//! its rows are wanted by transactions that lock several rows.

use parking_lot::{Condvar, Mutex};

use super::record::RowId;
use super::requests::{Action, Request};

#[derive(Default)]
pub struct Admission {
    running: Mutex<Vec<Claim>>,
    ended: Condvar,
}

pub struct Ticket<'a>(&'a Admission, usize);

struct Claim {
    number: usize,
    rows: Vec<RowId>,
    is_ascending: bool,
}

impl Admission {
    pub fn enter(&self, number: usize, requests: &[Request]) -> Option<Ticket<'_>> {
        let mut rows: Vec<_> = requests.iter().flat_map(|request| request.targets.iter().copied()).collect();
        let has_order = |request: &Request| request.targets.len() < 2 || matches!(request.action, Action::Lock(_));
        let is_ascending = rows.is_sorted() && requests.iter().all(has_order);
        rows.sort_unstable();
        rows.dedup();
        if rows.len() < 2 {
            return None;
        }
        let mut running = self.running.lock();
        running.push(Claim { number, rows, is_ascending });
        while could_deadlock(&running) {
            let own = running.pop().unwrap();
            self.ended.wait(&mut running);
            running.push(own);
        }
        Some(Ticket(self, number))
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.running.lock().retain(|claim| claim.number != self.1);
        self.0.ended.notify_all();
    }
}

fn could_deadlock(claims: &[Claim]) -> bool {
    let is_contested = |row: &&RowId| claims.iter().filter(|claim| claim.rows.contains(row)).count() > 1;
    claims.iter().any(|claim| !claim.is_ascending && claim.rows.iter().filter(is_contested).count() > 1)
}
