//! The totals of a run.

use std::{collections::BTreeMap, fmt, time::Duration};

use super::check::{Anomaly, Kind};
use super::record::{History, Level, Outcome};

#[derive(Default)]
pub struct Tally {
    /// By level, and by whether the transactions span tenants.
    endings: BTreeMap<(Level, bool), Endings>,
    /// Away from any fault or move: the errors by their message, and the slowest transaction's time.
    messages: BTreeMap<(Level, String), usize>,
    slowest: Duration,
    pub anomalies: BTreeMap<Kind, usize>,
}

#[derive(Default)]
struct Endings {
    all: usize,
    committed: usize,
    undisturbed: usize,
    /// By SQLSTATE, away from any fault or move, and during one.
    errors: BTreeMap<String, usize>,
    excused: BTreeMap<String, usize>,
}

impl Tally {
    pub fn add(&mut self, history: &History) {
        for transaction in &history.transactions {
            let endings = self.endings.entry((transaction.level, transaction.spans_tenants)).or_default();
            let is_disturbed = history.disturbances_of(transaction).next().is_some();
            endings.all += 1;
            endings.committed += usize::from(matches!(transaction.outcome, Outcome::Committed));
            endings.undisturbed += usize::from(!is_disturbed);
            if !is_disturbed {
                let span = transaction.span();
                self.slowest = self.slowest.max(Duration::from_nanos(span.end - span.start));
            }
            if let Some(failure) = transaction.failure().filter(|_| !is_disturbed) {
                *self.messages.entry((transaction.level, failure.message.clone())).or_default() += 1;
            }
            if let Some(failure) = transaction.failure() {
                let errors = if is_disturbed { &mut endings.excused } else { &mut endings.errors };
                *errors.entry(failure.code.clone()).or_default() += 1;
            }
        }
    }

    /// Returns how many of its kind there have been.
    pub fn count(&mut self, anomaly: &Anomaly) -> usize {
        let count = self.anomalies.entry(anomaly.kind.clone()).or_default();
        *count += 1;
        *count
    }

    /// A history in which little commits proves little.
    pub fn has_enough_commits(&self) -> bool {
        self.endings.values().all(|endings| endings.committed * 10 >= endings.all)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "level            tenants       run committed  errors; during faults and moves")?;
        for (&(level, spans_tenants), Endings { all, committed, undisturbed, errors, excused }) in &self.endings {
            let share = |count: usize| 100.0 * count as f64 / *undisturbed as f64;
            let errors = errors.iter().map(|(code, &count)| format!("{code}: {count} ({:.2}%)", share(count)));
            let excused = excused.iter().map(|(code, count)| format!("{code}: {count}"));
            let [errors, excused] = [Vec::from_iter(errors), Vec::from_iter(excused)]
                .map(|list| if list.is_empty() { "none".into() } else { list.join(", ") });
            let tenants = if spans_tenants { "several" } else { "one" };
            writeln!(f, "{:16} {tenants:7} {all:9} {committed:9}  {errors}; {excused}", level.name())?;
        }
        for ((level, message), count) in &self.messages {
            writeln!(f, "{:16} {count:7}  {message}", level.name())?;
        }
        writeln!(f, "slowest transaction away from faults and moves: {:.1?}", self.slowest)?;
        write!(f, "anomalies: {:?}", self.anomalies)
    }
}
