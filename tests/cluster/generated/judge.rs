//! Runs a case on plain Postgres and on the proxy, and says whether they agree.
//!
//! Invariant: between cases, both hold exactly the world's rows. So a case can be replayed without those before it.

use std::collections::BTreeSet;

use super::case::Case;
use super::types::{CREATE_MOOD, quote};
use super::world::{Table, World};
use crate::support::{Answer, Client, LOST, Site, compare, plain};

const FEATURE_NOT_SUPPORTED: &str = "0A000";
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
        Judge { site, oracle, proxy, mood_oids }
    }

    /// Creates the world on both sides. A view that either side turns down is left out, and its verdict returned.
    pub fn enter(&mut self, world: &mut World) -> Vec<Verdict> {
        world.setup().iter().for_each(|sql| self.on_both(sql));
        world.tables.iter().for_each(|table| self.unsettle(table));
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
        world.teardown().iter().for_each(|sql| self.on_both(sql));
    }

    pub fn reload(&mut self, table: &Table) {
        self.on_both(&format!("DELETE FROM {}", table.name));
        table.insert().iter().for_each(|sql| self.on_both(sql));
        self.unsettle(table);
    }

    /// Gives the proxy's stand-in other plans and another row order, which exposes a statement with two right answers.
    fn unsettle(&mut self, Table { name, .. }: &Table) {
        if plain() {
            self.proxy.ok(&format!(
                "SET enable_hashjoin = off; SET enable_hashagg = off;
                 WITH gone AS (DELETE FROM {name} RETURNING *)
                 INSERT INTO {name} SELECT * FROM gone ORDER BY md5(id::text)"
            ));
        }
    }

    pub fn run(&mut self, case: &Case, world: &World) -> Verdict {
        let written = case.statement.writes.as_ref().map(|name| world.table(name));
        let verdict = match self.attempt(case, written) {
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
        written.into_iter().for_each(|table| self.reload(table));
        verdict
    }

    fn attempt(&mut self, case: &Case, written: Option<&Table>) -> Result<Answer, Verdict> {
        case.begin.into_iter().try_for_each(|begin| self.agree_on(begin).map(drop))?;
        let want = case.send(&mut self.oracle);
        if let Some(error) = &want.error {
            return Err(Verdict::Invalid(error.message().to_owned()));
        }
        let got = case.send(&mut self.proxy);
        if let Some(error) = got.error.as_ref().filter(|error| error.code() == FEATURE_NOT_SUPPORTED) {
            if std::env::var_os("PGWEAVE_GENERATED_REFUSALS").is_some() {
                println!("-- {}\n{}", error.message(), case.sql());
            }
            return Err(Verdict::Refused(error.message().to_owned()));
        }
        self.agree(&want, got, case.statement.ordered, "")?;
        if case.begin.is_some() {
            if let Some(table) = written {
                self.agree_on(&format!("SELECT * FROM {} AS before_commit", table.name))?;
            }
            self.agree_on("COMMIT")?;
        }
        written.into_iter().try_for_each(|table| self.agree_on_contents(table))?;
        Ok(want)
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

fn preview(who: &str, answer: &Answer) -> String {
    let lines = answer.lines();
    format!("\n{who}, {:?}: {:?}", answer.tags, &lines[..lines.len().min(12)])
}
