//! Errors that one Postgres would not have given. The workload cannot deadlock there, and breaks no constraint.

use super::{Anomaly, Kind, Versions};
use crate::history::record::{Failure, History, Level, Time, Transaction};
use crate::support::{LOST, PATIENCE};

const SERIALIZATION_FAILURE: &str = "40001";
/// A fault excuses these classes. A client that lost its connection may have left a statement that then deadlocks.
const AFTER_A_FAULT: [&str; 4] = ["08", "40", "57", LOST];

pub fn check(history: &History, versions: &Versions, found: &mut Vec<Anomaly>) {
    for (place, transaction) in history.transactions.iter().enumerate() {
        let span = transaction.span();
        if span.end - span.start > PATIENCE.as_nanos() as Time / 2 {
            found.push(Anomaly::new(Kind::Stall, "no fault lasts so long", &[place], &[]));
        }
        if let Some(failure) = transaction.failure()
            && !is_excused(history, transaction, failure)
            && !is_conflict(history, versions, transaction, failure)
        {
            let kind = Kind::UnexpectedError(failure.code.clone());
            found.push(Anomaly::new(kind, &failure.message, &[place], &failure.targets));
        }
    }
}

fn is_excused(history: &History, transaction: &Transaction, failure: &Failure) -> bool {
    history.disturbances_of(transaction).any(|disturbance| match disturbance.is_move {
        true => failure.code == SERIALIZATION_FAILURE,
        false => AFTER_A_FAULT.iter().any(|class| failure.code.starts_with(class)),
    })
}

fn is_conflict(history: &History, versions: &Versions, transaction: &Transaction, failure: &Failure) -> bool {
    let was_written_meanwhile = |&row| {
        let mut writers = (0..versions.list(row).len()).filter_map(|place| versions.writer_at(row, place));
        writers.any(|writer| history.transactions[writer.transaction].commit_span().overlaps(transaction.span()))
    };
    failure.code == SERIALIZATION_FAILURE
        && match transaction.level {
            Level::ReadCommitted => false,
            Level::RepeatableRead => failure.targets.iter().any(was_written_meanwhile),
            Level::Serializable => true,
        }
}
