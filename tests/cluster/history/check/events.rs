//! The instants at which things happen on one Postgres, and what the answers prove about their order.
//!
//! A snapshot is taken, a statement has all its row locks, and a commit takes effect, each at one instant between a
//! request and its answer. `READ COMMITTED` takes a snapshot for each statement, and the other levels only for the first.

use super::{Anomaly, Kind, Versions};
use crate::history::record::{History, INITIAL, Level, Op, Outcome, RowId, Span, Time, Value, Write};

#[derive(Clone, Copy)]
pub struct Event {
    pub transaction: usize,
    pub what: What,
    pub span: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum What {
    Snapshot,
    Locks,
    Commit,
}

/// Event `from` came before event `to`.
#[derive(Clone, Copy)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub why: Why,
    pub row: Option<RowId>,
    /// The statement whose answer shows it.
    pub statement: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Why {
    /// Elle's ww.
    Overwritten,
    /// Elle's wr.
    Seen,
    /// Elle's rw: the snapshot has the version just before the commit's.
    NotSeen,
    /// Likewise, where the commit inserted the row.
    NotFound,
    /// Likewise, where other versions may lie between.
    KeyNotSeen,
    /// The commit released a lock that the statement needed.
    Released,
    SameTransaction,
    RealTime,
}

pub struct Events {
    pub events: Vec<Event>,
    pub edges: Vec<Edge>,
    /// Each transaction's commit. The snapshot and the locks of each statement follow it.
    commits: Vec<usize>,
}

/// Turns one transaction's answers into edges.
struct Reader<'a> {
    versions: &'a Versions<'a>,
    events: &'a mut Events,
    found: &'a mut Vec<Anomaly>,
    transaction: usize,
    has_one_snapshot: bool,
    statement: usize,
    /// The lists that its own writes have left, the latest last.
    own: Vec<(RowId, &'a [Value])>,
}

impl Events {
    /// Also reports each answer that is wrong by itself.
    pub fn new(history: &History, versions: &Versions, found: &mut Vec<Anomaly>) -> Events {
        let mut events = Events { events: Vec::new(), edges: Vec::new(), commits: Vec::new() };
        for (transaction, each) in history.transactions.iter().enumerate() {
            let commit = events.events.len();
            events.commits.push(commit);
            events.events.push(Event { transaction, what: What::Commit, span: each.commit_span() });
            for statement in &each.statements {
                // A lone statement whose answer was lost may still be running.
                let is_open = !each.is_block && matches!(each.outcome, Outcome::Unknown(_));
                let span = if is_open { Span { end: Time::MAX, ..statement.span } } else { statement.span };
                for what in [What::Snapshot, What::Locks] {
                    if versions.has_committed(transaction) {
                        events.add(events.events.len(), commit, Why::SameTransaction, None, None);
                    }
                    events.events.push(Event { transaction, what, span });
                }
            }
        }
        for (row, list) in &history.final_rows {
            let writers = Vec::from_iter((0..list.len()).filter_map(|place| versions.writer_at(*row, place)));
            for pair in writers.windows(2).filter(|pair| pair[0].transaction != pair[1].transaction) {
                let [from, to] = [pair[0], pair[1]].map(|writer| events.commits[writer.transaction]);
                events.add(from, to, Why::Overwritten, Some(*row), None);
            }
        }
        for (transaction, each) in history.transactions.iter().enumerate() {
            let (has_one_snapshot, events) = (each.level != Level::ReadCommitted, &mut events);
            let mut reader =
                Reader { versions, events, found, transaction, has_one_snapshot, statement: 0, own: vec![] };
            each.statements.iter().for_each(|statement| reader.read_statement(&statement.ops));
        }
        events
    }

    fn add(&mut self, from: usize, to: usize, why: Why, row: Option<RowId>, statement: Option<usize>) {
        self.edges.push(Edge { from, to, why, row, statement });
    }

    fn snapshot(&self, transaction: usize, statement: usize) -> usize {
        self.commits[transaction] + 1 + 2 * statement
    }

    fn locks(&self, transaction: usize, statement: usize) -> usize {
        self.snapshot(transaction, statement) + 1
    }
}

impl<'a> Reader<'a> {
    fn read_statement(&mut self, ops: &'a [Op]) {
        let mut rows: Vec<_> = ops.iter().filter_map(Op::row).collect();
        rows.sort_unstable();
        if let Some(pair) = rows.windows(2).find(|pair| pair[0] == pair[1]) {
            self.report(Kind::RowSeenTwice, "one statement met the row twice", pair[0], None);
        }
        for op in ops {
            match self.own.iter().rfind(|(row, _)| Some(*row) == op.row()) {
                Some(&(row, own)) => self.read_own_row(op, row, own),
                None => self.read(op),
            }
            if let Op::Append(row, _, _, Some(list)) = op {
                self.own.push((*row, list));
            }
        }
        self.statement += 1;
    }

    fn read_own_row(&mut self, op: &Op, row: RowId, own: &[Value]) {
        let is_right = match op {
            Op::Read(_, list) | Op::Lock(_, _, list) => list == own,
            Op::Append(_, _, value, Some(list)) => list.split_last() == Some((value, own)),
            Op::ReadKey(_, value) => self.key_of(row, own) == Some(*value),
            Op::Miss(_) => false,
            Op::Append(.., None) | Op::Conflict(_) | Op::Total(..) => true,
        };
        if !is_right {
            self.report(Kind::OwnWriteNotSeen, "the row is not as the transaction left it", row, None);
        }
    }

    fn read(&mut self, op: &Op) {
        match *op {
            Op::Read(row, ref list) if list.is_empty() && self.versions.is_initial(row) => {
                self.report(Kind::RowNotSeen, "the row was there all along", row, None);
            }
            Op::Miss(row) if self.versions.is_initial(row) => {
                self.report(Kind::WriteMissedRow, "the row was there all along", row, None);
            }
            Op::Miss(row) => self.snapshot_has(row, 0),
            Op::Read(row, ref list) => {
                if self.is_version(row, list) {
                    self.snapshot_has(row, list.len());
                }
            }
            Op::ReadKey(row, value) => self.read_key(row, value),
            Op::Lock(row, _, ref list) => self.lock(row, list, true),
            Op::Append(row, write, value, Some(ref list)) => match list.split_last() {
                Some((&last, before)) if last == value => self.lock(row, before, write != Write::Upsert),
                _ => self.report(Kind::OwnWriteNotSeen, "RETURNING lacks the value", row, None),
            },
            Op::Append(.., None) => {}
            Op::Conflict(row) if self.versions.list(row).is_empty() => {
                self.report(Kind::AbortedRead, "the insert gave way to a row that was never committed", row, None);
            }
            Op::Conflict(row) => self.saw(if self.has_one_snapshot { self.snapshot() } else { self.locks() }, row, 1),
            Op::Total(total, expected) if total != expected => {
                let reason = format!("the total is always {expected}");
                self.found.push(Anomaly::new(Kind::WrongTotal, reason, &[self.transaction], &[]));
            }
            Op::Total(..) => {}
        }
    }

    fn read_key(&mut self, row: RowId, value: Value) {
        let list = self.versions.list(row);
        let Some(place) = list.iter().position(|&each| each == value) else {
            return self.report(Kind::AbortedRead, "no commit gave the row this key", row, None);
        };
        self.saw(self.snapshot(), row, place + 1);
        if let Some(next) = (place + 1..list.len()).find(|&next| self.changes_key(row, list[next])) {
            self.did_not_see(row, next, Why::KeyNotSeen);
        }
    }

    /// The statement locked the row when it had `list`. Under `READ COMMITTED` that may be newer than the snapshot.
    fn lock(&mut self, row: RowId, list: &[Value], was_scanned: bool) {
        if !self.is_version(row, list) {
            return;
        }
        if self.has_one_snapshot {
            self.snapshot_has(row, list.len());
        } else {
            self.saw(self.locks(), row, list.len());
            self.saw(self.snapshot(), row, usize::from(was_scanned));
        }
        if let Some(next) = self.versions.writer_at(row, list.len())
            && next.transaction != self.transaction
            && self.versions.has_committed(self.transaction)
        {
            let locks = self.events.locks(next.transaction, next.statement);
            self.add(self.events.commits[self.transaction], locks, Why::Released, row);
        }
    }

    /// Whether some commit left the row with this list. Reports it if not.
    fn is_version(&mut self, row: RowId, list: &[Value]) -> bool {
        let (versions, last) = (self.versions, self.versions.list(row));
        if last.starts_with(list) {
            let writer = |place| versions.writer_at(row, place).map(|writer| writer.transaction);
            let unfinished = list.len().checked_sub(1).and_then(writer).filter(|&one| Some(one) == writer(list.len()));
            if unfinished.is_some() {
                self.report(Kind::IntermediateRead, "the writer appended to the row again", row, unfinished);
            }
            return unfinished.is_none();
        }
        let stray = list[list.iter().zip(last).take_while(|(a, b)| a == b).count()];
        let writer = versions.writer_of(row, stray).map(|writer| writer.transaction);
        match writer.is_some_and(|writer| !versions.has_committed(writer)) {
            true => self.report(Kind::AbortedRead, &format!("{stray} was never committed"), row, writer),
            false => self.report(Kind::ImpossibleList, &format!("{stray} is not there at the end"), row, writer),
        }
        false
    }

    fn snapshot_has(&mut self, row: RowId, length: usize) {
        self.saw(self.snapshot(), row, length);
        self.did_not_see(row, length, if length == 0 { Why::NotFound } else { Why::NotSeen });
    }

    fn saw(&mut self, event: usize, row: RowId, length: usize) {
        if let Some(writer) = length.checked_sub(1).and_then(|place| self.versions.writer_at(row, place)) {
            self.add(self.events.commits[writer.transaction], event, Why::Seen, row);
        }
    }

    fn did_not_see(&mut self, row: RowId, place: usize, why: Why) {
        if let Some(writer) = self.versions.writer_at(row, place).filter(|next| next.transaction != self.transaction) {
            self.add(self.snapshot(), self.events.commits[writer.transaction], why, row);
        }
    }

    fn key_of(&self, row: RowId, list: &[Value]) -> Option<Value> {
        list.iter().rfind(|&&value| self.changes_key(row, value)).or(list.first()).copied()
    }

    fn changes_key(&self, row: RowId, value: Value) -> bool {
        value != INITIAL && self.versions.writer_of(row, value).is_some_and(|writer| writer.write == Write::ChangeKey)
    }

    fn snapshot(&self) -> usize {
        self.events.snapshot(self.transaction, if self.has_one_snapshot { 0 } else { self.statement })
    }

    fn locks(&self) -> usize {
        self.events.locks(self.transaction, self.statement)
    }

    fn add(&mut self, from: usize, to: usize, why: Why, row: RowId) {
        self.events.add(from, to, why, Some(row), Some(self.statement));
    }

    fn report(&mut self, kind: Kind, reason: &str, row: RowId, other: Option<usize>) {
        let transactions = Vec::from_iter([self.transaction].into_iter().chain(other));
        self.found.push(Anomaly::new(kind, reason, &transactions, &[row]));
    }
}
