//! One statement, and how it is sent.

use std::fmt::Write;

use super::dice::{Dice, Edit, Edits, mix};
use super::grammar::{self, Statement};
use super::params;
use super::types::{CREATE_MOOD, quote};
use super::world::{Dialect, World};
use crate::support::{Answer, Client, Mode, env_option};

/// How deep subqueries and conditions may nest.
const DEPTH: u32 = 2;

pub const USUAL_SHARES: (usize, usize) = (14, 16);

/// The percentages of writes and of lookups.
pub fn shares() -> (usize, usize) {
    let (writes, lookups) = USUAL_SHARES;
    (
        env_option("PGWEAVE_GENERATED_WRITES").unwrap_or(writes),
        env_option("PGWEAVE_GENERATED_LOOKUPS").unwrap_or(lookups),
    )
}

#[derive(Clone)]
pub struct Case {
    pub statement: Statement,
    pub mode: Mode,
    /// The statement that opens a transaction around it.
    pub begin: Option<&'static str>,
    /// Edits that might make the statement simpler.
    pub simplifications: Vec<(u64, Edit)>,
    seed: u64,
    edits: Edits,
}

impl Case {
    pub fn generate(seed: u64, world: &World) -> Case {
        Case::with_edits(seed, Edits::new(), world)
    }

    pub fn edited(&self, node: u64, edit: Edit, world: &World) -> Case {
        let mut edits = self.edits.clone();
        edits.insert(node, edit);
        Case { mode: self.mode, begin: self.begin, ..Case::with_edits(self.seed, edits, world) }
    }

    pub fn sent(&self, mode: Mode, begin: Option<&'static str>) -> Case {
        Case { mode, begin, ..self.clone() }
    }

    fn with_edits(seed: u64, edits: Edits, world: &World) -> Case {
        let mut d = Dice::new(mix(seed, 0), DEPTH, edits.clone());
        let mode = d.pick(&Mode::ALL);
        let begin = d.pick(&["BEGIN ISOLATION LEVEL READ COMMITTED", "BEGIN ISOLATION LEVEL REPEATABLE READ"]);
        let begin = d.chance(20).then_some(begin);
        let (writes, lookups) = shares();
        let statement = match d.below(100) {
            draw if draw < writes => grammar::write(d.part("write"), world),
            draw if draw < writes + lookups => grammar::lookup(d.part("lookup"), world),
            _ => grammar::read(d.part("query"), world),
        };
        Case { statement, mode, begin, simplifications: d.simplifications(), seed, edits }
    }

    /// With literals in place of parameters.
    pub fn sql(&self) -> String {
        params::inline(&self.statement.sql)
    }

    pub fn send(&self, client: &mut Client) -> Answer {
        if self.mode == Mode::Simple {
            return client.query(&self.sql());
        }
        let (sql, values) = params::bind(&self.statement.sql);
        client.run(&sql, self.mode, &values.iter().map(|value| Some(value.as_str())).collect::<Vec<_>>())
    }

    /// For psql, in an empty database.
    pub fn script(&self, world: &World) -> String {
        let world = world.needed_by(&self.sql());
        let mut statements = world.setup(Dialect::Pgweave);
        statements.extend(world.views.iter().map(|view| view.create.clone()));
        statements.extend(self.begin.map(str::to_owned));
        statements.push(self.sql());
        statements.extend(self.begin.map(|_| "COMMIT".to_owned()));
        let mut script = statements.join(";\n") + ";\n";
        if script.contains("mood") {
            script = format!("{CREATE_MOOD};\n{script}");
        }
        if self.mode != Mode::Simple {
            let (sql, values) = params::bind(&self.statement.sql);
            let values: Vec<_> = values.iter().map(|value| quote(value)).collect();
            let format = if self.mode == Mode::Binary { "binary" } else { "text" };
            writeln!(script, "-- Sent in the extended protocol, with results in {format}:").unwrap();
            writeln!(script, "-- {sql} \\bind {} \\g", values.join(" ")).unwrap();
        }
        script
    }
}
