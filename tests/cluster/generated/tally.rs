//! A run's totals.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use super::judge::Verdict;

#[derive(Default)]
pub struct Tally {
    /// Statements that Postgres ran. Invalid ones count nowhere else.
    pub valid: usize,
    pub wrong: usize,
    pub errors: Counts,
    pub refusals: Counts,
    pub invalid: Counts,
    pub reads: usize,
    /// Writes that broke a constraint on both sides.
    pub violations: usize,
    /// Reads that were answered rightly, with rows.
    pub with_rows: usize,
    pub from_several_shards: usize,
}

/// Counts by error message.
#[derive(Default)]
pub struct Counts(BTreeMap<String, usize>);

impl Tally {
    pub fn add(&mut self, verdict: &Verdict) {
        match verdict {
            Verdict::Invalid(message) => return self.invalid.add(message),
            Verdict::Same(_) => {}
            Verdict::Refused(message) => self.refusals.add(message),
            Verdict::Failed(failure) => match &failure.error {
                Some((code, message)) => self.errors.add(&format!("{code} {}", without_names(message))),
                None => self.wrong += 1,
            },
        }
        self.valid += 1;
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let share = |part: usize, whole: usize| format!("{part} ({:.1}%)", 100.0 * part as f64 / whole.max(1) as f64);
        writeln!(f, "statements: {}, of which reads: {}", self.valid, self.reads)?;
        writeln!(f, "writes that rightly broke a constraint: {}", self.violations)?;
        writeln!(f, "wrong answers: {}", self.wrong)?;
        writeln!(f, "other errors: {}{}", self.errors.total(), self.errors)?;
        writeln!(f, "refusals: {}{}", share(self.refusals.total(), self.valid), self.refusals)?;
        writeln!(f, "reads that returned rows: {}", share(self.with_rows, self.reads))?;
        writeln!(
            f,
            "reads that returned rows drawn from several shards: {}",
            share(self.from_several_shards, self.reads)
        )?;
        writeln!(f, "  (taking away one shard's rows changes Postgres's answer, for two shards or more)")?;
        write!(f, "not counted, since Postgres rejects them: {}{}", self.invalid.total(), self.invalid)
    }
}

impl Counts {
    pub fn total(&self) -> usize {
        self.0.values().sum()
    }

    fn add(&mut self, message: &str) {
        *self.0.entry(without_names(message)).or_default() += 1;
    }
}

impl Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut lines: Vec<_> = self.0.iter().collect();
        lines.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        lines.into_iter().try_for_each(|(message, count)| write!(f, "\n{count:>7}  {message}"))
    }
}

/// Blanks out quoted and generated names, so that messages of one kind are equal.
pub fn without_names(message: &str) -> String {
    let unquoted: Vec<_> = message.split('"').step_by(2).collect();
    let is_generated = |word: &str| {
        let mut letters = word.chars();
        letters.next().is_some_and(|c| "ctvwx".contains(c)) && letters.next().is_some_and(|c| c.is_ascii_digit())
    };
    unquoted.join("_").split(' ').map(|word| if is_generated(word) { "_" } else { word }).collect::<Vec<_>>().join(" ")
}
