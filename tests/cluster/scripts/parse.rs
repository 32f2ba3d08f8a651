//! Reads the scripts' format, which `tests/README.md` describes.

use std::{fs, mem, path::Path};

pub struct Script {
    /// The cases leave the data as they found it, so one set-up serves every mode.
    pub is_repeatable: bool,
    pub is_slow: bool,
    /// The first is the set-up.
    pub cases: Vec<Vec<Step>>,
}

pub struct Step {
    /// File and line.
    pub origin: String,
    pub action: Action,
}

pub enum Action {
    Run(Statement),
    /// The rest of the case needs this major version of Postgres. In the set-up, the whole script does.
    Since(u32),
    /// Every shard's copy of this table holds the same rows.
    Copies(String),
    /// Each row is on the shard that Postgres's own hash of `key` names.
    Placed {
        table: String,
        key: String,
    },
}

pub struct Statement {
    pub sql: String,
    pub input: String,
    pub notes: Notes,
}

/// Directives, which hold to the end of their paragraph.
#[derive(Clone, Default)]
pub struct Notes {
    pub expectation: Expectation,
    pub params: Vec<Option<String>>,
    pub error: Option<String>,
    pub most_shards: Option<(usize, String)>,
    pub ordered: Option<bool>,
    pub is_one_message: bool,
    pub load_into: Option<String>,
    /// What plain Postgres runs in its place.
    pub plain: Option<String>,
    pub gives: Option<String>,
}

#[derive(Clone, Default, PartialEq)]
pub enum Expectation {
    #[default]
    Same,
    SameOrRefused,
    Refused,
    PgweaveOnly,
}

impl Script {
    pub fn read(name: &str) -> Script {
        let mut script = Script { is_repeatable: false, is_slow: false, cases: vec![Vec::new()] };
        script.add_file(&format!("{name}.sql"));
        script
    }

    fn add_file(&mut self, name: &str) {
        let text = fs::read_to_string(Path::new(super::FOLDER).join(name)).unwrap();
        let (mut notes, mut sql, mut origin) = (Notes::default(), String::new(), String::new());
        let mut lines = text.lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            if sql.is_empty() {
                origin = format!("tests/scripts/{name}:{number}");
                if line.is_empty() {
                    notes = Notes::default();
                    continue;
                } else if let Some(directive) = line.strip_prefix("-- @") {
                    self.obey(directive, &mut notes, &origin);
                    continue;
                } else if line.starts_with("--") {
                    continue;
                }
            }
            sql += line;
            if !line.ends_with(';') || sql.matches("$$").count() % 2 == 1 {
                sql.push('\n');
                continue;
            }
            let mut input = String::new();
            if sql.starts_with("COPY") && sql.contains("FROM STDIN") {
                input.extend(lines.by_ref().take_while(|(line, _)| *line != "\\.").flat_map(|(line, _)| [line, "\n"]));
            }
            sql.pop();
            self.push(&origin, Action::Run(Statement { sql: mem::take(&mut sql), input, notes: notes.clone() }));
        }
        assert!(sql.is_empty(), "{origin}: the statement has no end");
    }

    fn obey(&mut self, directive: &str, notes: &mut Notes, origin: &str) {
        let (name, argument) = directive.split_once(' ').unwrap_or((directive, ""));
        let pair = || argument.split_once(' ').unwrap_or_else(|| panic!("{origin}: expected two arguments"));
        match name {
            "include" => self.add_file(&format!("fixtures/{argument}")),
            "repeatable" => self.is_repeatable = true,
            "slow" => self.is_slow = true,
            "case" => self.cases.push(Vec::new()),
            "since" => self.push(origin, Action::Since(argument.parse().unwrap())),
            "copies" => self.push(origin, Action::Copies(argument.into())),
            "placed" => self.push(origin, Action::Placed { table: pair().0.into(), key: pair().1.into() }),
            "params" => notes.params = params(argument),
            "error" => notes.error = Some(argument.into()),
            "shards" => notes.most_shards = Some((pair().0.parse().unwrap(), pair().1.into())),
            "ordered" | "unordered" => notes.ordered = Some(name == "ordered"),
            "one-message" => notes.is_one_message = true,
            "load" => notes.load_into = Some(argument.into()),
            "plain" => notes.plain = Some(argument.into()),
            "gives" => (notes.expectation, notes.gives) = (Expectation::PgweaveOnly, Some(argument.into())),
            "refused" => notes.expectation = Expectation::Refused,
            "same-or-refused" => notes.expectation = Expectation::SameOrRefused,
            "pgweave-only" => notes.expectation = Expectation::PgweaveOnly,
            _ => panic!("{origin}: unknown directive {name}"),
        }
    }

    fn push(&mut self, origin: &str, action: Action) {
        self.cases.last_mut().unwrap().push(Step { origin: origin.into(), action });
    }
}

impl Statement {
    pub fn is_ordered(&self) -> bool {
        let mut depth = 0;
        let outside_parentheses = self.sql.chars().filter(|&c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth == 0
        });
        let has_order = outside_parentheses.collect::<String>().contains("ORDER BY");
        self.notes.ordered.unwrap_or(has_order)
    }
}

fn params(json: &str) -> Vec<Option<String>> {
    let text = |value| match value {
        serde_json::Value::Null => None,
        serde_json::Value::String(text) => Some(text),
        other => Some(other.to_string()),
    };
    serde_json::from_str::<Vec<serde_json::Value>>(json).unwrap().into_iter().map(text).collect()
}
