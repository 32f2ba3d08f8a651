//! A transaction that commits has held each row lock from the statement's answer until it asked to commit.

use super::{Anomaly, Kind, Versions};
use crate::history::record::{History, Op, RowId, Span, Strength};

struct Hold {
    row: RowId,
    span: Span,
    strength: Strength,
    transaction: usize,
}

pub fn check(history: &History, versions: &Versions, found: &mut Vec<Anomaly>) {
    let mut holds = Vec::new();
    for (transaction, each) in history.transactions.iter().enumerate() {
        for statement in each.statements.iter().filter(|_| each.is_block && versions.has_committed(transaction)) {
            let span = Span { start: statement.span.end, end: each.ending.start };
            holds.extend(statement.ops.iter().filter_map(|op| match *op {
                Op::Lock(row, strength, _) => Some(Hold { row, span, strength, transaction }),
                Op::Append(row, ..) => Some(Hold { row, span, strength: Strength::Exclusive, transaction }),
                _ => None,
            }));
        }
    }
    holds.sort_by_key(|hold| (hold.row, hold.span.start));
    let mut open: Vec<&Hold> = Vec::new();
    for hold in &holds {
        open.retain(|other| other.row == hold.row && other.span.end > hold.span.start);
        let conflicts = |other: &&&Hold| {
            other.transaction != hold.transaction && [other.strength, hold.strength].contains(&Strength::Exclusive)
        };
        if let Some(other) = open.iter().find(conflicts) {
            let both = [other.transaction, hold.transaction];
            found.push(Anomaly::new(Kind::LockNotHeld, "both held the row's lock at once", &both, &[hold.row]));
        }
        open.push(hold);
    }
}
