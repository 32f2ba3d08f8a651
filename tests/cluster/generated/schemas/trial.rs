//! Runs one schema's writes on both sides, and compares. Two sessions take turns, and a statement that waits for the other
//! session times out.

use std::collections::BTreeMap;

use super::schema::RandomSchema;
use crate::generated::dice::{Dice, Edits};
use crate::support::{Answer, Client, Site, compare, env_option};

const STATEMENTS: usize = 24;
const LOCK_TIMEOUT: &str = "55P03";

pub type OutcomeCounts = BTreeMap<String, usize>;

/// Each pair of clients is the proxy's and plain Postgres's.
pub struct Trial {
    owners: [Client; 2],
    sessions: [[Client; 2]; 2],
    /// The SQL so far.
    pub story: String,
}

impl Trial {
    pub fn new(site: &Site) -> Self {
        let pair = |settings: &str| {
            let mut pair = [site.client(), site.oracle()];
            pair.iter_mut().for_each(|client| drop(client.ok(&format!("SET search_path = own; {settings}"))));
            pair
        };
        Self { owners: pair(""), sessions: [(); 2].map(|()| pair("SET lock_timeout = 60")), story: String::new() }
    }

    pub fn run(&mut self, seed: u64, tally: &mut OutcomeCounts) -> Result<(), String> {
        let dice = &mut Dice::new(seed, 1, Edits::new());
        let schema = RandomSchema::new(dice);
        self.story = format!("{}{};\n{}", schema.create, schema.place, schema.finish);
        self.sessions.iter_mut().flatten().for_each(|client| drop(client.ok("ROLLBACK")));
        for (owner, place) in self.owners.iter_mut().zip([&schema.place, "SELECT"]) {
            let create = format!("DROP SCHEMA IF EXISTS own CASCADE; {} {place}; {}", schema.create, schema.finish);
            owner.query(&create).error.map_or(Ok(()), |error| Err(format!("{error:?}")))?;
        }
        let mut is_open = [false; 2];
        for _ in 0..STATEMENTS {
            let turn = dice.below(2);
            let sql = match is_open[turn] {
                true if dice.chance(35) => "COMMIT".into(),
                false if dice.chance(30) => format!("BEGIN; {}", schema.statement(dice)),
                _ => schema.statement(dice),
            };
            let stays_open = sql != "COMMIT" && (is_open[turn] || sql.starts_with("BEGIN"));
            is_open[turn] = self.step(turn, &sql, tally)? && stays_open;
        }
        for turn in 0..2 {
            self.step(turn, "COMMIT", tally)?;
        }
        let [got, want] = self.owners.each_mut().map(|owner| {
            let mut rows = owner.lines(&schema.dump());
            rows.sort();
            rows
        });
        let only = |rows: &[String], others: &[String]| {
            Vec::from_iter(rows.iter().filter(|row| !others.contains(row)).cloned())
        };
        if got != want || got.iter().any(|row| row == "orphan") {
            return Err(format!("extra rows {:?}\nmissing rows {:?}", only(&got, &want), only(&want, &got)));
        }
        let faults = self.owners[0].lines("SELECT * FROM pgweave.check_cluster()");
        if faults.is_empty() { Ok(()) } else { Err(faults.join("\n")) }
    }

    /// Returns whether the statement has succeeded. Otherwise its transaction is rolled back.
    fn step(&mut self, turn: usize, sql: &str, tally: &mut OutcomeCounts) -> Result<bool, String> {
        let [proxy, oracle] = &mut self.sessions[turn];
        let got = proxy.query(sql);
        self.story += &format!("{turn}: {sql}; -- {}\n", got.code().unwrap_or_default());
        let label = match &got.error {
            Some(refusal) if refusal.code() == "0A000" => {
                env_option::<String>("PGWEAVE_SCHEMAS_REFUSALS").inspect(|_| println!("{}{refusal:?}\n", self.story));
                format!("refused: {}", refusal.message().replace(char::is_numeric, ""))
            }
            // A row that changes shard waits for more locks than in Postgres, so this one must not commit there.
            Some(timeout) if timeout.code() == LOCK_TIMEOUT => {
                let has_failed = sql == "COMMIT" || oracle.query(&format!("BEGIN; {sql}")).error.is_some();
                if has_failed { "same: waits" } else { "waited" }.into()
            }
            _ => {
                let want = oracle.query(sql);
                if !(is_violation(&got) && (is_violation(&want) || want.code() == Some(LOCK_TIMEOUT))) {
                    compare(&want, &got, false).map_err(|why| format!("{why}\n{:?}\n{:?}", got.error, want.error))?;
                }
                if got.error.is_some() { "same: fails" } else { "same: succeeds" }.into()
            }
        };
        *tally.entry(label).or_default() += 1;
        if got.error.is_some() {
            [proxy, oracle].into_iter().for_each(|client| drop(client.ok("ROLLBACK")));
        }
        Ok(got.error.is_none())
    }
}

/// Either of two broken constraints may be reported first.
fn is_violation(answer: &Answer) -> bool {
    answer.error.as_ref().is_some_and(|error| error.is_in_class(&["23"]))
}
