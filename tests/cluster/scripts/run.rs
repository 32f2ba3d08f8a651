//! Runs a script on plain Postgres and on pgweave, and reports the differences.

use std::process::Command;

use super::parse::{Action, Expectation, Script, Statement, Step};
use crate::support::{self, Answer, Client, LOST, Mode, SHARDS, Site, compare, is_thorough, plain, postgres_bin};

pub fn run(name: &str) {
    let script = Script::read(name);
    let (set_up, cases) = script.cases.split_first().unwrap();
    if set_up.iter().any(|step| matches!(step.action, Action::Since(major) if server_major() < major)) {
        return;
    }
    let mut kept = None;
    for pass in 0..if script.is_slow && !is_thorough() { 1 } else { Mode::ALL.len() } {
        let mode = |case: usize| Mode::ALL[(pass + case) % Mode::ALL.len()];
        let site = kept.take().unwrap_or_else(|| {
            let site = Site::new();
            report(run_case(&site, mode(0), set_up));
            site
        });
        report(cases.iter().enumerate().flat_map(|(at, case)| run_case(&site, mode(at), case)).collect());
        kept = script.is_repeatable.then_some(site);
    }
}

fn server_major() -> u32 {
    let version = support::run(Command::new(postgres_bin().join("postgres")).arg("--version"));
    version.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok()).unwrap()
}

fn report(failures: Vec<String>) {
    assert!(failures.is_empty(), "{} differences\n\n{}\n", failures.len(), failures.join("\n\n"));
}

fn run_case(site: &Site, mode: Mode, steps: &[Step]) -> Vec<String> {
    let mut case = Case { site, mode, oracle: site.oracle(), client: site.client(), can_go_on: true };
    let mut failures = Vec::new();
    for Step { origin, action } in steps {
        let outcome = match action {
            Action::Run(statement) => case.run(statement).map_err(|why| format!("{}\n{why}", statement.sql)),
            Action::Since(major) if server_major() < *major => break,
            Action::Since(_) => Ok(()),
            _ if plain() => Ok(()),
            Action::Copies(table) => case.check_copies(table),
            Action::Placed { table, key } => case.check_placement(table, key),
        };
        if let Err(why) = outcome {
            failures.push(format!("{origin}, in mode {mode:?}\n{why}"));
            if !case.can_go_on {
                break;
            }
        }
    }
    if failures.is_empty() && !plain() {
        // A case may have left its transaction open.
        drop(case);
        failures.extend(site.client().lines("SELECT * FROM pgweave.check_indexes()"));
    }
    failures
}

struct Case<'a> {
    site: &'a Site,
    mode: Mode,
    oracle: Client,
    client: Client,
    /// False if a difference in the last statement would only be repeated by those after it.
    can_go_on: bool,
}

impl Case<'_> {
    fn run(&mut self, statement: &Statement) -> Result<(), String> {
        let notes = &statement.notes;
        if plain() && matches!(notes.expectation, Expectation::Refused | Expectation::PgweaveOnly) {
            return self.check_without_pgweave(statement);
        }
        let (sql, input) = match &notes.load_into {
            Some(table) => {
                let rows = self.oracle.ok(&format!("COPY ({}) TO STDOUT", statement.sql));
                (format!("COPY {table} FROM STDIN"), rows.copy_data())
            }
            None => (
                notes.plain.clone().filter(|_| plain()).unwrap_or(statement.sql.clone()),
                statement.input.clone().into_bytes(),
            ),
        };
        let params: Vec<_> = notes.params.iter().map(Option::as_deref).collect();
        let mode = if notes.is_one_message || notes.gives.is_some() { Mode::Simple } else { self.mode };
        let ask = |client: &mut Client| client.run_with_input(&sql, mode, &params, &input);

        if notes.most_shards.is_some() {
            self.site.forget_statements();
        }
        let got = ask(&mut self.client);
        let is_read = ["SELECT", "WITH", "(", "TABLE"].iter().any(|start| sql.starts_with(start));
        self.can_go_on = is_read && got.status == 'I' && got.code() != Some(LOST) && !sql.contains("create_");
        match &notes.expectation {
            Expectation::Refused => return check_refusal(&got),
            Expectation::SameOrRefused if got.code() == Some("0A000") => return check_refusal(&got),
            Expectation::PgweaveOnly => {
                check_code(&got, notes.error.as_deref())?;
                let lines = got.lines().join("; ");
                notes
                    .gives
                    .as_ref()
                    .filter(|&expected| *expected != lines)
                    .map_or(Ok(()), |_| Err(format!("gave {lines}")))?;
            }
            _ if notes.plain.is_some() => {
                let want = self.oracle.query(notes.plain.as_deref().unwrap_or_default());
                check_code(&want, notes.error.as_deref()).map_err(|why| format!("on plain Postgres: {why}"))?;
                check_code(&got, notes.error.as_deref())?;
            }
            Expectation::Same | Expectation::SameOrRefused => {
                let want = ask(&mut self.oracle);
                check_code(&want, notes.error.as_deref()).map_err(|why| format!("on plain Postgres: {why}"))?;
                compare(&want, &got, statement.is_ordered())?;
                check_syntax_position(&want, &got)?;
                check_constraint_name(&want, &got)?;
            }
        }
        notes.most_shards.as_ref().filter(|_| !plain()).map_or(Ok(()), |(most, table)| self.check_reach(*most, table))
    }

    /// What pgweave must refuse has to be something that Postgres accepts.
    fn check_without_pgweave(&mut self, statement: &Statement) -> Result<(), String> {
        if statement.notes.expectation != Expectation::Refused {
            return Ok(());
        }
        self.oracle.ok("BEGIN");
        let answer = self.oracle.query(&statement.sql);
        self.oracle.ok("ROLLBACK");
        check_code(&answer, None)
    }

    fn check_reach(&self, most: usize, table: &str) -> Result<(), String> {
        let reached = self.site.statements_naming(table).iter().filter(|(calls, _)| *calls > 0).count();
        if reached > most { Err(format!("reached {table} on {reached} shards, not at most {most}")) } else { Ok(()) }
    }

    fn check_copies(&mut self, table: &str) -> Result<(), String> {
        let sql = format!("TABLE {table}");
        let want = self.client.query(&sql);
        (0..SHARDS).try_for_each(|shard| {
            compare(&want, &self.site.shard(shard).query(&sql), false).map_err(|why| format!("shard {shard}: {why}"))
        })
    }

    /// Four divides the bucket count, so `bucket mod 4` is the hash's remainder by four.
    fn check_placement(&mut self, table: &str, key: &str) -> Result<(), String> {
        let mut total = 0;
        for shard in 0..SHARDS {
            let mut admin = self.site.shard(shard);
            admin.ok(&format!("BEGIN; CREATE TEMP TABLE probe (LIKE {table}) PARTITION BY HASH ({key})"));
            let belongs = format!("satisfies_hash_partition('probe'::regclass, {SHARDS}, {shard}, {key})");
            let misplaced = admin.lines(&format!("SELECT {key} FROM {table} WHERE NOT {belongs}"));
            if !misplaced.is_empty() {
                return Err(format!("shard {shard} holds the keys {misplaced:?}"));
            }
            total += admin.number(&format!("SELECT count(*) FROM {table}"));
            admin.ok("ROLLBACK");
        }
        let expected = self.oracle.number(&format!("SELECT count(*) FROM {table}"));
        if total == expected { Ok(()) } else { Err(format!("the shards hold {total} rows, not {expected}")) }
    }
}

fn check_code(answer: &Answer, code: Option<&str>) -> Result<(), String> {
    if answer.code() == code { Ok(()) } else { Err(format!("got {:?}\nexpected {code:?}", answer.error)) }
}

fn check_refusal(answer: &Answer) -> Result<(), String> {
    check_code(answer, Some("0A000"))?;
    match &answer.error {
        Some(error) if error.get('H').is_empty() => Err(format!("the refusal has no hint: {error:?}")),
        _ => Ok(()),
    }
}

fn check_constraint_name(want: &Answer, got: &Answer) -> Result<(), String> {
    match (&want.error, &got.error) {
        (Some(want), Some(got))
            if want.code() == "23505" && ['M', 'n', 't'].iter().any(|&field| want.get(field) != got.get(field)) =>
        {
            Err(format!("got {got:?}\nexpected {want:?}"))
        }
        _ => Ok(()),
    }
}

fn check_syntax_position(want: &Answer, got: &Answer) -> Result<(), String> {
    match (&want.error, &got.error) {
        (Some(want), Some(got)) if want.code() == "42601" && want.get('P') != got.get('P') => {
            Err(format!("got {got:?}\nexpected {want:?}"))
        }
        _ => Ok(()),
    }
}
