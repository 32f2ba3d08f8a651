//! The order of each row's writes, and which transactions committed. Both follow from the final lists.

use foldhash::{HashMap, HashSet};

use super::{Anomaly, Kind};
use crate::history::record::{History, INITIAL, Op, Outcome, RowId, Value, Write};

pub struct Versions<'h> {
    initial_rows: HashSet<RowId>,
    lists: HashMap<RowId, &'h [Value]>,
    writers: HashMap<(RowId, Value), Writer>,
    committed: Vec<bool>,
}

#[derive(Clone, Copy)]
pub struct Writer {
    pub transaction: usize,
    pub statement: usize,
    pub write: Write,
    is_answered: bool,
}

impl<'h> Versions<'h> {
    pub fn new(history: &'h History, found: &mut Vec<Anomaly>) -> Self {
        let mut versions = Versions {
            initial_rows: history.initial_rows.iter().copied().collect(),
            lists: HashMap::default(),
            writers: writers(history),
            committed: history.transactions.iter().map(|each| matches!(each.outcome, Outcome::Committed)).collect(),
        };
        for (row, list) in &history.final_rows {
            if versions.lists.insert(*row, list).is_some() {
                found.push(Anomaly::new(Kind::RowSeenTwice, "the row is there twice at the end", &[], &[*row]));
            }
            versions.attribute(history, *row, list, found);
        }
        versions.find_lost_writes(found);
        versions
    }

    pub fn is_initial(&self, row: RowId) -> bool {
        self.initial_rows.contains(&row)
    }

    pub fn has_committed(&self, transaction: usize) -> bool {
        self.committed[transaction]
    }

    pub fn list(&self, row: RowId) -> &'h [Value] {
        self.lists.get(&row).copied().unwrap_or_default()
    }

    pub fn writer_of(&self, row: RowId, value: Value) -> Option<Writer> {
        self.writers.get(&(row, value)).copied()
    }

    /// Who committed the value at this place of the row's list.
    pub fn writer_at(&self, row: RowId, place: usize) -> Option<Writer> {
        self.writer_of(row, *self.list(row).get(place)?).filter(|writer| self.committed[writer.transaction])
    }

    fn attribute(&mut self, history: &History, row: RowId, list: &[Value], found: &mut Vec<Anomaly>) {
        let mut seen = HashSet::default();
        for &value in list.iter().skip(usize::from(self.is_initial(row) && list.first() == Some(&INITIAL))) {
            let Some(Writer { transaction, .. }) = self.writer_of(row, value) else {
                found.push(Anomaly::new(Kind::ImpossibleList, format!("nobody appended {value}"), &[], &[row]));
                continue;
            };
            let mut report = |kind, reason| found.push(Anomaly::new(kind, reason, &[transaction], &[row]));
            if !seen.insert(value) {
                report(Kind::DuplicatedWrite, format!("{value} is there twice"));
            }
            match history.transactions[transaction].outcome {
                Outcome::Committed | Outcome::Unknown(_) => self.committed[transaction] = true,
                Outcome::RolledBack | Outcome::Failed(_) => report(Kind::AbortedWrite, format!("{value} has lasted")),
            }
        }
    }

    fn find_lost_writes(&self, found: &mut Vec<Anomaly>) {
        for &row in self.initial_rows.iter().filter(|&&row| self.list(row).first() != Some(&INITIAL)) {
            found.push(Anomaly::new(Kind::LostWrite, "the initial row is gone", &[], &[row]));
        }
        for (&(row, value), writer) in &self.writers {
            // A statement whose answer was lost may have found no row, or a conflict.
            let has_written = writer.is_answered || self.is_initial(row) && writer.write != Write::Upsert;
            if has_written && self.committed[writer.transaction] && !self.list(row).contains(&value) {
                let reason = format!("{value} is gone, though its transaction committed");
                found.push(Anomaly::new(Kind::LostWrite, reason, &[writer.transaction], &[row]));
            }
        }
    }
}

fn writers(history: &History) -> HashMap<(RowId, Value), Writer> {
    let mut writers = HashMap::default();
    for (transaction, each) in history.transactions.iter().enumerate() {
        for (statement, each) in each.statements.iter().enumerate() {
            for op in &each.ops {
                if let &Op::Append(row, write, value, ref list) = op {
                    writers.insert((row, value), Writer { transaction, statement, write, is_answered: list.is_some() });
                }
            }
        }
    }
    writers
}
