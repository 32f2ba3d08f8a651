//! Expressions, queries and writes for stored code. No value can overflow, and none depends on the order of rows.

use super::schema::{COLOCATED, COUNTERS, IDS, KEYS, LOGS, TABLES};
use crate::generated::dice::Dice;

/// What the code at some place may do.
#[derive(Clone, Default)]
pub struct Rules {
    /// Integer expressions that are in scope.
    pub values: Vec<String>,
    /// Relations with the columns of [`TABLES`].
    pub readable: Vec<&'static str>,
    pub writable: Vec<&'static str>,
    pub may_log: bool,
    /// The order of this code's runs is not defined, so it may not read a log or a counter, or send a notice.
    pub is_for_each_row: bool,
    /// Every statement keeps to this key, which lets a shard run the code by itself.
    pub key: Option<String>,
    /// A `STABLE` function of two integers.
    pub reader: Option<String>,
}

impl Rules {
    pub fn with_tables(mut self, key: Option<&str>) -> Self {
        self.readable = TABLES[..if key.is_some() { COLOCATED } else { TABLES.len() }].into();
        self.key = key.map(String::from);
        self
    }

    pub fn atom(&self, dice: &mut Dice) -> String {
        match dice.chance(65) && !self.values.is_empty() {
            true => self.values[dice.below(self.values.len())].clone(),
            false => dice.below(12).to_string(),
        }
    }

    /// An integer that reads no table.
    pub fn simple(&self, dice: &mut Dice) -> String {
        let (left, right) = (self.atom(dice), self.atom(dice));
        match dice.below(8) {
            0 | 1 => format!("({left} + {right}) % 50"),
            2 => format!("({left} * {right} - 3) % 47"),
            3 => format!("coalesce(nullif({left}, {right}), 7)"),
            4 => format!("(CASE WHEN {left} > {right} THEN {right} ELSE {} END)", self.atom(dice)),
            _ => left,
        }
    }

    pub fn value(&self, dice: &mut Dice) -> String {
        match (dice.below(10), &self.reader) {
            (0 | 1, _) if !self.readable.is_empty() => format!("({})", self.total(dice)),
            (2, _) if self.may_log && !self.is_for_each_row && self.key.is_none() => {
                format!("(SELECT sum(v)::int % 50 FROM {})", dice.pick(&COUNTERS))
            }
            (3, Some(reader)) => format!("{reader}({}, {})", self.key(dice), self.simple(dice)),
            _ => self.simple(dice),
        }
    }

    pub fn condition(&self, dice: &mut Dice) -> String {
        match dice.below(7) {
            0 => "FOUND".into(),
            1 if !self.readable.is_empty() => format!("EXISTS (SELECT {})", self.source(dice)),
            2 => format!("{} IS NULL OR {} % 2 = 0", self.atom(dice), self.atom(dice)),
            _ => format!("{} {} {}", self.value(dice), dice.pick(&["<", ">=", "<>", ">"]), self.atom(dice)),
        }
    }

    pub fn key(&self, dice: &mut Dice) -> String {
        self.key.clone().unwrap_or_else(|| self.below(dice, KEYS))
    }

    pub fn below(&self, dice: &mut Dice, bound: usize) -> String {
        match dice.chance(50) {
            true => dice.below(bound).to_string(),
            false => format!("coalesce(abs({}) % {bound}, 0)", self.atom(dice)),
        }
    }

    pub fn one_row(&self, dice: &mut Dice) -> String {
        format!("t.k = {} AND t.id = {}", self.key(dice), self.below(dice, IDS))
    }

    pub fn filter(&self, dice: &mut Dice) -> String {
        let test = match dice.below(6) {
            0 => return self.one_row(dice),
            1 => format!("t.k = {}", self.key(dice)),
            2 => format!("t.id = {}", self.below(dice, IDS)),
            3 => format!("t.v > {}", self.simple(dice)),
            4 => format!("t.v % 3 = {}", self.below(dice, 3)),
            _ => format!("t.k + t.id < {}", self.atom(dice)),
        };
        self.key.as_ref().map_or(test.clone(), |key| format!("t.k = {key} AND {test}"))
    }

    /// `FROM` and `WHERE`, in which `t` has at most one row for each `k` and `id`.
    pub fn source(&self, dice: &mut Dice) -> String {
        let join = match dice.chance(20) {
            true => format!(" JOIN {} u ON u.k = t.k AND u.id = t.id", dice.pick(&self.readable)),
            false => String::new(),
        };
        format!("FROM {} t{join} WHERE {}", dice.pick(&self.readable), self.filter(dice))
    }

    /// A query for one integer.
    pub fn total(&self, dice: &mut Dice) -> String {
        let total = dice.pick(&["count(*)::int", "sum(t.v)::int % 50", "max(t.v)", "count(DISTINCT t.id)::int"]);
        format!("SELECT {total} {}", self.source(dice))
    }

    /// A query for the columns of [`TABLES`], in a defined order.
    pub fn rows(&self, dice: &mut Dice) -> String {
        let order = dice.pick(&["t.k, t.id", "t.v DESC, t.id, t.k", "t.id DESC, t.k"]);
        format!("SELECT t.k, t.id, t.v {} ORDER BY {order} LIMIT {}", self.source(dice), 1 + dice.below(4))
    }

    /// Can fail only with a duplicate key.
    pub fn write(&self, dice: &mut Dice) -> String {
        let (table, id) = (dice.pick(&self.writable), self.below(dice, IDS));
        let insert = format!("INSERT INTO {table} AS t VALUES ({}, {id}, {})", self.key(dice), self.value(dice));
        let is_new = format!("NOT EXISTS (SELECT FROM {table} o WHERE o.k = n.k AND o.id = n.id)");
        match (dice.below(12), &self.key) {
            (0, _) => insert,
            (1, _) => format!("{insert} ON CONFLICT DO NOTHING"),
            (2, _) => format!("{insert} ON CONFLICT (k, id) DO UPDATE SET v = (t.v + excluded.v) % 50"),
            (3, None) => format!(
                "INSERT INTO {table} AS t SELECT * FROM (SELECT g, {id}, {} FROM generate_series(0, {}) g) n (k, id, v) WHERE {is_new}",
                self.simple(dice),
                dice.below(KEYS)
            ),
            (4, _) => {
                format!("INSERT INTO {table} AS t SELECT * FROM (SELECT t.* {}) n WHERE {is_new}", self.source(dice))
            }
            (5, _) => format!("DELETE FROM {table} t WHERE {} AND t.v % 2 = 1", self.filter(dice)),
            (6, None) => format!("UPDATE {table} t SET k = {}, id = {id} WHERE {}", self.key(dice), self.one_row(dice)),
            (7, _) => format!(
                "UPDATE {table} t SET v = (u.v + 1) % 50 FROM {} u WHERE u.k = t.k AND u.id = t.id AND {}",
                dice.pick(&self.readable),
                self.filter(dice)
            ),
            _ => format!(
                "UPDATE {table} t SET v = (coalesce(t.v, 1) + {}) % 50 WHERE {}",
                self.value(dice),
                self.filter(dice)
            ),
        }
    }

    /// A write that cannot fail, and whose turn does not matter. `note` is a text.
    pub fn log(&self, dice: &mut Dice, note: &str) -> String {
        let at = if self.key.is_some() { 0 } else { dice.below(2) };
        match dice.chance(65) {
            true => format!("INSERT INTO {} VALUES ({}, {note}, {})", LOGS[at], self.key(dice), self.value(dice)),
            false => {
                format!(
                    "UPDATE {} SET v = v + coalesce({}, 1) WHERE k = {}",
                    COUNTERS[at],
                    self.atom(dice),
                    self.key(dice)
                )
            }
        }
    }
}
