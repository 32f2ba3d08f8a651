//! Installs a round's programs on both sides, runs each, and compares.

use super::program::Program;
use super::schema;
use crate::generated::dice::mix;
use crate::support::{Answer, Client, Login, Mode, Options, Site, compare, env_option, plain};

pub const PROGRAMS_IN_A_ROUND: u64 = 30;
const GUEST: &str = "guest";

pub enum Outcome {
    Same { has_failed: bool },
    Refused(String),
    Different,
}

/// Each pair of clients is the proxy's and plain Postgres's.
pub struct Stage {
    owners: [Client; 2],
    guests: [Client; 2],
    _site: Site,
}

impl Stage {
    pub fn new() -> Self {
        let site = Site::with(Options { more_users: vec![GUEST], ..Options::default() });
        let mut owners = [site.client(), site.oracle()];
        schema::create().iter().for_each(|sql| owners.iter_mut().for_each(|owner| drop(owner.ok(sql))));
        let ports = [site.login().port, owners[1].value("SHOW port").parse().unwrap()];
        Self { owners, guests: ports.map(|port| Login::new(port, GUEST, &site.database).client()), _site: site }
    }

    /// Returns each program's kind and outcome. The round ends early once the two sides may have different rows.
    pub fn run_round(&mut self, seed: u64, round: u64) -> Vec<(&'static str, Outcome)> {
        let most = env_option("PGWEAVE_PROGRAMS_TRIGGERS").unwrap_or(6);
        let (first, triggers) = (round * PROGRAMS_IN_A_ROUND, if round % 3 == 1 { 0 } else { most });
        let generate = |at: u64| {
            let generate = if at < triggers { Program::trigger } else { Program::routine };
            generate(mix(seed, first + at), &format!("code.f{}", first + at))
        };
        let programs = Vec::from_iter((0..PROGRAMS_IN_A_ROUND).map(generate));
        // One DDL statement is much quicker than many.
        let code = String::from_iter(programs.iter().map(Program::source));
        for owner in &mut self.owners {
            owner.ok(&schema::reset());
            owner.ok(&format!(
                "DO $all$ BEGIN CREATE SCHEMA code; GRANT USAGE ON SCHEMA code TO PUBLIC; {code} END $all$"
            ));
        }
        let mut outcomes = Vec::new();
        for (program, number) in programs.iter().zip(first..) {
            let (outcome, story) = self.run(program, Mode::ALL[number as usize % Mode::ALL.len()]);
            let is_different = matches!(outcome, Outcome::Different);
            let is_refused = matches!(outcome, Outcome::Refused(_));
            if is_different || is_refused && env_option::<String>("PGWEAVE_PROGRAMS_REFUSALS").is_some() {
                let installed = programs[..triggers as usize].iter().map(Program::source);
                println!(
                    "==== PGWEAVE_PROGRAMS_SEED={seed} PGWEAVE_PROGRAMS_FIRST={number} PGWEAVE_PROGRAMS_COUNT=1\n\
                     {}---- the program\n{}{}\n---- {story}\n",
                    String::from_iter(installed),
                    program.source(),
                    program
                        .begin
                        .into_iter()
                        .chain(program.calls.iter().map(String::as_str))
                        .collect::<Vec<_>>()
                        .join(";\n")
                );
            }
            outcomes.push((program.kind, outcome));
            if is_different || is_refused && program.may_commit {
                break;
            }
        }
        if !plain() {
            assert_eq!(self.owners[0].lines("SELECT * FROM pgweave.check_cluster()"), [""; 0], "after round {round}");
        }
        outcomes
    }

    /// Also returns what went wrong.
    fn run(&mut self, program: &Program, mode: Mode) -> (Outcome, String) {
        let clients = if program.is_for_guest { &mut self.guests } else { &mut self.owners };
        let calls = program.calls.iter().map(String::as_str);
        let transactions: Vec<Vec<&str>> = match program.begin {
            Some(begin) => vec![[begin].into_iter().chain(calls).chain(["COMMIT"]).collect()],
            None => calls.map(|call| vec![call]).collect(),
        };
        let mut has_failed = false;
        for statements in transactions {
            // A refusal has rolled the proxy's transaction back, so plain Postgres skips it.
            let got = Vec::from_iter(statements.iter().map(|sql| clients[0].run(sql, mode, &[])));
            if let Some(refusal) = got.iter().find_map(|each| each.error.as_ref().filter(|it| it.code() == "0A000")) {
                return (Outcome::Refused(refusal.message().replace(char::is_numeric, "")), format!("{refusal:?}"));
            }
            let want = Vec::from_iter(statements.iter().map(|sql| clients[1].run(sql, mode, &[])));
            for ((sql, want), got) in statements.iter().zip(&want).zip(&got) {
                assert!(
                    !want.error.as_ref().is_some_and(|it| it.is_in_class(&["42", "0A"])),
                    "{}{sql}\n{want:?}",
                    program.source()
                );
                has_failed |= want.error.is_some();
                // Postgres stops a write with `RETURNING INTO` at its second row, so a later row's trigger cannot fail first.
                if want.code() == Some("P0003")
                    && got.error.as_ref().is_some_and(|it| it.get('W').contains("RETURNING"))
                {
                    continue;
                }
                if let Err(difference) = compare(want, got, program.trigger.is_none()).and(compare_notices(want, got)) {
                    return (Outcome::Different, format!("in mode {mode:?}: {difference}\n{:?}", got.error));
                }
            }
        }
        let [got, want] = self.owners.each_mut().map(|owner| {
            let mut rows = owner.lines(&schema::dump());
            rows.sort();
            rows
        });
        let only = |rows: &[String], others: &[String]| {
            let count = |among: &[String], row: &String| among.iter().filter(|each| *each == row).count();
            Vec::from_iter(rows.iter().filter(|row| count(rows, row) > count(others, row)).cloned())
        };
        match got == want {
            true => (Outcome::Same { has_failed }, String::new()),
            false => (
                Outcome::Different,
                format!("extra rows {:?}\nmissing rows {:?}", only(&got, &want), only(&want, &got)),
            ),
        }
    }
}

fn compare_notices(want: &Answer, got: &Answer) -> Result<(), String> {
    let [want, got] = [want, got].map(|each| Vec::from_iter(each.notices.iter().map(|notice| notice.message())));
    if want == got { Ok(()) } else { Err(format!("got notices {got:?}\nexpected {want:?}")) }
}
