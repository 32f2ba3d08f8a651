//! The clients, which run a round's transactions and record them.

use std::{
    collections::HashMap,
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread::sleep,
    time::{Duration, Instant},
};

use super::admission::Admission;
use super::record::{Failure, Level, Outcome, RowId, Span, Statement, Time, Transaction};
use super::workload::{Script, Workload};
use crate::support::{Answer, Client, Login, Message, eventually};

const INT4: u32 = 23;
/// Or an outage would use up the round's transactions.
const PAUSE_IN_AN_OUTAGE: Duration = Duration::from_millis(50);

/// What the clients of one round share.
pub struct Round {
    workload: Workload,
    pub numbers: Range<usize>,
    next: AtomicUsize,
    began: Instant,
    admission: Admission,
}

#[derive(Clone)]
pub struct Role {
    pub login: Login,
    pub proxy: usize,
    pub level: Level,
    /// Otherwise it sends literals, in the simple protocol.
    pub prepares: bool,
}

struct Session<'a> {
    round: &'a Round,
    role: &'a Role,
    client: Client,
    /// The name of each statement that is prepared.
    names: HashMap<String, String>,
    is_lost: bool,
}

impl Round {
    pub fn new(workload: Workload, numbers: Range<usize>) -> Round {
        let next = AtomicUsize::new(numbers.start);
        Round { workload, numbers, next, began: Instant::now(), admission: Admission::default() }
    }

    pub fn now(&self) -> Time {
        self.began.elapsed().as_nanos() as Time
    }

    pub fn has_reached(&self, number: usize) -> bool {
        self.next.load(Relaxed) >= number
    }

    /// Runs transactions until the round has none left.
    pub fn run_client(&self, role: &Role) -> Vec<Transaction> {
        let (mut done, mut session) = (Vec::new(), Session::open(self, role));
        loop {
            let number = self.next.fetch_add(1, Relaxed);
            if number >= self.numbers.end {
                return done;
            }
            let transaction = session.run(number, &self.workload.script(number));
            if session.is_lost {
                session = Session::open(self, role);
            } else if transaction.failure().is_some_and(|failure| ["08", "57"].contains(&&failure.code[..2])) {
                sleep(PAUSE_IN_AN_OUTAGE);
            }
            done.push(transaction);
        }
    }
}

impl<'a> Session<'a> {
    fn open(round: &'a Round, role: &'a Role) -> Self {
        // The tables are small, and a sequential scan would conflict with every write under SERIALIZABLE.
        let login = role.login.clone().with("enable_seqscan", "off");
        let login = login.with("default_transaction_isolation", role.level.name());
        let mut client = None;
        eventually("a client logs in", || {
            client = login.connect().ok();
            client.is_some()
        });
        Session { round, role, client: client.unwrap(), names: HashMap::new(), is_lost: false }
    }

    fn run(&mut self, number: usize, script: &Script) -> Transaction {
        let _ticket = self.round.admission.enter(number, &script.requests);
        let (&Role { level, proxy, .. }, &Script { is_block, spans_tenants, .. }) = (self.role, script);
        let mut statements = Vec::new();
        let (ending, outcome) = self.run_statements(script, &mut statements);
        if is_block && matches!(outcome, Outcome::Failed(_)) && !self.is_lost {
            self.send("ROLLBACK");
        }
        Transaction { number, level, proxy, is_block, spans_tenants, statements, ending, outcome }
    }

    fn run_statements(&mut self, script: &Script, statements: &mut Vec<Statement>) -> (Span, Outcome) {
        if script.is_block {
            let (span, answer) = self.send("BEGIN");
            if let Some(failure) = failure(&answer, &[]) {
                return (span, Outcome::Failed(failure));
            }
        }
        for request in &script.requests {
            let (span, answer) = self.send(&request.sql);
            statements.push(Statement { sql: request.sql.replace('#', ""), span, ops: request.ops(&answer) });
            match failure(&answer, &request.targets) {
                failure if !script.is_block => return (span, self.outcome_of_commit(failure)),
                Some(failure) => return (span, Outcome::Failed(failure)),
                None => {}
            }
        }
        let (span, answer) = self.send(if script.rolls_back { "ROLLBACK" } else { "COMMIT" });
        match script.rolls_back {
            true => (span, failure(&answer, &[]).map_or(Outcome::RolledBack, Outcome::Failed)),
            false => (span, self.outcome_of_commit(failure(&answer, &[]))),
        }
    }

    fn outcome_of_commit(&self, failure: Option<Failure>) -> Outcome {
        match failure {
            None => Outcome::Committed,
            Some(failure) if self.is_lost || failure.code == "08007" => Outcome::Unknown(failure),
            Some(failure) => Outcome::Failed(failure),
        }
    }

    fn send(&mut self, sql: &str) -> (Span, Answer) {
        let (messages, parsed) = match self.role.prepares && sql.contains('#') {
            true => self.prepared(sql),
            false => (vec![Message::query(&sql.replace('#', ""))], None),
        };
        let start = self.round.now();
        self.client.send(&messages);
        let answer = self.client.answer();
        let span = Span { start, end: self.round.now() };
        self.is_lost = !answer.trace.ends_with('Z');
        self.names.extend(parsed.filter(|_| answer.trace.starts_with('1')));
        (span, answer)
    }

    /// With the text and the name, if the messages prepare the statement.
    fn prepared(&self, sql: &str) -> (Vec<Message>, Option<(String, String)>) {
        let mut pieces = sql.split('#');
        let (mut text, mut params) = (pieces.next().unwrap().to_owned(), Vec::new());
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| c == '-' || c.is_ascii_digit());
            params.push(&piece[..piece.len() - rest.len()]);
            text += &format!("${}{rest}", params.len());
        }
        let run = |name| [Message::bind("", name, &params), Message::execute("", 0), Message::sync()];
        if let Some(name) = self.names.get(&text) {
            return (run(name).into(), None);
        }
        let name = format!("s{}", self.round.now());
        let parse = Message::parse(&name, &text, &vec![INT4; params.len()]);
        ([parse].into_iter().chain(run(&name)).collect(), Some((text, name)))
    }
}

fn failure(answer: &Answer, targets: &[RowId]) -> Option<Failure> {
    let error = answer.error.as_ref()?;
    Some(Failure { code: error.code().into(), message: error.message().into(), targets: targets.into() })
}
