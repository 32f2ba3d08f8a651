//! Runs a case on plain Postgres and on the proxy, and says whether they agree.
//!
//! Invariant: between cases, both hold exactly the world's rows. So a case can be replayed without those before it.

use std::collections::{BTreeMap, BTreeSet};

use super::case::Case;
use super::types::{CREATE_MOOD, quote};
use super::world::{Dialect, Table, World};
use crate::support::{Answer, Client, LOST, Row, Site, compare, plain};

const FEATURE_NOT_SUPPORTED: &str = "0A000";
/// NOT NULL, foreign key, unique, and an upsert that meets one row twice.
const VIOLATIONS: [&str; 4] = ["23502", "23503", UNIQUE_VIOLATION, "21000"];
const UNIQUE_VIOLATION: &str = "23505";
const CHECK_INDEXES: &str = "SELECT * FROM pgweave.check_indexes()";
const RECORD: u32 = 2249;
const FIRST_USER_OID: u32 = 16384;

pub enum Verdict {
    /// With Postgres's answer.
    Same(Box<Answer>),
    /// Postgres itself gave this error, so the case proves nothing.
    Invalid(String),
    Refused(String),
    Failed(Failure),
}

pub struct Failure {
    /// The proxy's SQLSTATE and message, unless it gave a wrong answer.
    pub error: Option<(String, String)>,
    pub detail: String,
}

pub struct Judge<'s> {
    site: &'s Site,
    oracle: Client,
    proxy: Client,
    /// The OID of the enum: the oracle's, and the proxy's.
    mood_oids: [u32; 2],
    /// Whether a write has gone wrong since the last reload.
    has_failed: bool,
}

impl<'s> Judge<'s> {
    pub fn new(site: &'s Site) -> Self {
        let (mut oracle, mut proxy) = (site.oracle(), site.client());
        // The rare statement whose joins explode is invalid, rather than a wait.
        oracle.ok("SET statement_timeout = '2s'");
        let mood_oids = [&mut oracle, &mut proxy].map(|client| {
            client.ok(CREATE_MOOD);
            client.number("SELECT 'mood'::regtype::oid") as u32
        });
        Judge { site, oracle, proxy, mood_oids, has_failed: false }
    }

    /// Creates the world on both sides. A view that either side turns down is left out, and its verdict returned.
    pub fn enter(&mut self, world: &mut World) -> Vec<Verdict> {
        world.setup(Dialect::Postgres).iter().for_each(|sql| drop(self.oracle.ok(sql)));
        let setup = world.setup(if plain() { Dialect::Postgres } else { Dialect::Pgweave });
        for (done, sql) in setup.iter().enumerate() {
            let error = self.proxy.query(sql).error;
            assert!(error.is_none(), "{};\n{error:?}", setup[..=done].join(";\n"));
        }
        world.tables.iter().for_each(|table| self.unsettle(table, world));
        let mut verdicts = Vec::new();
        world.views.retain(|view| {
            if let Some(error) = self.oracle.query(&view.create).error {
                verdicts.push(Verdict::Invalid(error.message().to_owned()));
                return false;
            }
            let Some(error) = self.proxy.query(&view.create).error else { return true };
            assert_eq!(error.code(), FEATURE_NOT_SUPPORTED, "{}\n{error:?}", view.create);
            self.oracle.ok(&format!("DROP VIEW {}", view.source.name));
            verdicts.push(Verdict::Refused(error.message().to_owned()));
            false
        });
        verdicts
    }

    pub fn leave(&mut self, world: &World) {
        assert_eq!(self.index_faults(), [""; 0], "{CHECK_INDEXES}, in:\n{}", world.setup(Dialect::Pgweave).join(";\n"));
        world.teardown().iter().for_each(|sql| self.on_both(sql));
    }

    pub fn reload(&mut self, table: &Table, world: &World) {
        // Unlike DELETE, this clears away an index's stale entries, so that one fault does not end the run.
        let clear = if self.has_failed { "TRUNCATE # CASCADE" } else { "DELETE FROM #" };
        for table in world.with_descendants(table) {
            self.on_both(&clear.replace('#', &table.name));
            table.insert().iter().for_each(|sql| self.on_both(sql));
            self.unsettle(table, world);
        }
        self.has_failed = false;
    }

    /// Gives the plain Postgres that stands in for the proxy other plans and another row order, which exposes a statement with two right answers.
    fn unsettle(&mut self, table @ Table { name, .. }: &Table, world: &World) {
        if plain() && world.with_descendants(table).len() == 1 {
            self.proxy.ok(&format!(
                "SET enable_hashjoin = off; SET enable_hashagg = off;
                 WITH gone AS (DELETE FROM {name} RETURNING *)
                 INSERT INTO {name} SELECT * FROM gone ORDER BY md5(id::text)"
            ));
        }
    }

    pub fn run(&mut self, case: &Case, world: &World) -> Verdict {
        let written = case.statement.writes.as_ref().map(|name| world.table(name));
        let verdict = match self.attempt(case, written, world) {
            Ok(answer) => Verdict::Same(Box::new(answer)),
            Err(verdict) => verdict,
        };
        if matches!(&verdict, Verdict::Failed(failure) if failure.lost_connection()) {
            let script = case.script(world);
            self.proxy = self.site.login().connect().unwrap_or_else(|_| panic!("the proxy is gone, after:\n{script}"));
        }
        if case.begin.is_some() && !matches!(verdict, Verdict::Same(_)) {
            self.on_both("ROLLBACK");
        }
        self.has_failed = written.is_some() && matches!(verdict, Verdict::Failed(_));
        written.into_iter().for_each(|table| self.reload(table, world));
        verdict
    }

    fn attempt(&mut self, case: &Case, written: Option<&Table>, world: &World) -> Result<Answer, Verdict> {
        let reordered = written.filter(|_| case.statement.updates_in_any_order);
        let before = reordered.map(|table| unique_values(&mut self.oracle, table));
        case.begin.into_iter().try_for_each(|begin| self.agree_on(begin).map(drop))?;
        let want = case.send(&mut self.oracle);
        let is_constrained =
            written.is_some_and(|table| world.with_descendants(table).iter().any(|each| each.is_constrained()));
        if let Some(error) = want.error.as_ref().filter(|_| !(is_constrained && is_violation(&want))) {
            return Err(Verdict::Invalid(error.message().to_owned()));
        }
        let mut got = case.send(&mut self.proxy);
        if ["INTERSECT", "EXCEPT"].iter().any(|word| case.sql().contains(word)) {
            // Postgres 18 gives one arm's modifier when it runs these, and none when it describes them.
            got.columns.iter_mut().zip(&want.columns).for_each(|(got, want)| got.type_modifier = want.type_modifier);
        }
        if let Some(error) = got.error.as_ref().filter(|error| error.code() == FEATURE_NOT_SUPPORTED) {
            if std::env::var_os("PGWEAVE_GENERATED_REFUSALS").is_some() {
                println!("-- {}\n{}", error.message(), case.sql());
            }
            return Err(Verdict::Refused(error.message().to_owned()));
        }
        if let Some((table, before)) = reordered.zip(before) {
            let after = match (want.code(), got.code()) {
                (None, Some(UNIQUE_VIOLATION)) => unique_values(&mut self.oracle, table),
                (Some(UNIQUE_VIOLATION), None) => unique_values(&mut self.proxy, table),
                _ => Vec::new(),
            };
            if changed_hands(before, after) {
                return Err(Verdict::Invalid("a unique check depends on the order of the rows".to_owned()));
            }
        }
        // Of several violations, the order of the rows decides which one is reported.
        let has_choice = written.is_some_and(|table| may_break_several(case, table, world));
        if !(has_choice && is_violation(&want) && is_violation(&got)) {
            self.agree(&want, got, case.statement.ordered, "")?;
        }
        if case.begin.is_some() {
            if let Some(table) = written.filter(|_| want.error.is_none()) {
                self.agree_on(&format!("SELECT * FROM {} AS before_commit", table.name))?;
            }
            self.agree_on("COMMIT")?;
        }
        let Some(table) = written else { return Ok(want) };
        world.with_descendants(table).into_iter().try_for_each(|table| self.agree_on_contents(table))?;
        let faults = if is_constrained || !table.indexes.is_empty() { self.index_faults() } else { Vec::new() };
        if !faults.is_empty() {
            return Err(Verdict::Failed(Failure {
                error: None,
                detail: format!("then, {CHECK_INDEXES};\n{faults:?}"),
            }));
        }
        Ok(want)
    }

    fn index_faults(&mut self) -> Vec<String> {
        if plain() { Vec::new() } else { self.proxy.lines(CHECK_INDEXES) }
    }

    /// A row on the wrong shard shows up in a scan, but not when it is looked up by its key.
    fn agree_on_contents(&mut self, table: &Table) -> Result<(), Verdict> {
        let Table { name, key, .. } = table;
        let scan = self.agree_on(&format!("SELECT {key}, * FROM {name}"))?;
        let keys: BTreeSet<_> = scan.rows.iter().map(|row| &row[0]).collect();
        keys.into_iter().try_for_each(|value| {
            let test = value.as_ref().map_or("IS NULL".into(), |v| format!("= {}", quote(&String::from_utf8_lossy(v))));
            self.agree_on(&format!("SELECT * FROM {name} WHERE {key} {test}")).map(drop)
        })
    }

    fn agree_on(&mut self, sql: &str) -> Result<Answer, Verdict> {
        let (want, got) = (self.oracle.ok(sql), self.proxy.query(sql));
        self.agree(&want, got, false, &format!("then, {sql};\n"))?;
        Ok(want)
    }

    fn agree(&self, want: &Answer, mut got: Answer, ordered: bool, context: &str) -> Result<(), Verdict> {
        self.translate_oids(&mut got);
        compare(want, &got, ordered).map_err(|difference| {
            let error = got.error.as_ref().map(|error| (error.code().to_owned(), error.message().to_owned()));
            let rows =
                if error.is_some() { String::new() } else { preview("Postgres", want) + &preview("pgweave", &got) };
            Verdict::Failed(Failure { error, detail: format!("{context}{difference}{rows}") })
        })
    }

    /// A whole row in binary holds its fields' type OIDs, and each server numbers the enum differently.
    fn translate_oids(&self, answer: &mut Answer) {
        let [oracle, proxy] = self.mood_oids.map(u32::to_be_bytes);
        for (column, value) in answer.rows.iter_mut().flat_map(|row| answer.columns.iter().zip(row)) {
            let may_be_row = column.is_binary && (column.type_oid == RECORD || column.type_oid >= FIRST_USER_OID);
            let Some(bytes) = value.as_mut().filter(|_| may_be_row) else { continue };
            for start in memchr::memmem::find_iter(bytes, &proxy).collect::<Vec<_>>() {
                bytes[start..start + 4].copy_from_slice(&oracle);
            }
        }
    }

    fn on_both(&mut self, sql: &str) {
        self.oracle.ok(sql);
        self.proxy.ok(sql);
    }
}

impl Failure {
    pub fn code(&self) -> Option<&str> {
        self.error.as_ref().map(|(code, _)| code.as_str())
    }

    pub fn lost_connection(&self) -> bool {
        self.code() == Some(LOST)
    }
}

fn is_violation(answer: &Answer) -> bool {
    answer.code().is_some_and(|code| VIOLATIONS.contains(&code))
}

fn may_break_several(case: &Case, table: &Table, world: &World) -> bool {
    let links = world.with_descendants(table).len() - 1 + usize::from(table.parent().is_some());
    let keys = table.unique_indexes().count() + usize::from(!table.primary_key.is_empty());
    links + keys + usize::from(case.statement.sql.contains("DO UPDATE")) > 1
}

/// Each value that is held in a unique index, and the row that holds it.
fn unique_values(client: &mut Client, table: &Table) -> Vec<Row> {
    table.unique_indexes().flat_map(|index| client.ok(&index.unique_values(&table.name)).rows).collect()
}

/// Whether no value is held twice, and one went from a row to another. Postgres allows that only if it happens to
/// update the giver first.
fn changed_hands(before: Vec<Row>, after: Vec<Row>) -> bool {
    let holders: BTreeMap<_, _> = after.iter().map(|unique_value| (&unique_value[0], &unique_value[1])).collect();
    holders.len() == after.len() && before.iter().any(|old| holders.get(&old[0]).is_some_and(|&new| *new != old[1]))
}

fn preview(who: &str, answer: &Answer) -> String {
    let lines = answer.lines();
    format!("\n{who}, {:?}: {:?}", answer.tags, &lines[..lines.len().min(12)])
}
