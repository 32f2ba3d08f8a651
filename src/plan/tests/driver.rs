//! Plans one statement as `EXPLAIN` does. It mirrors the loop in `exec/dispatch.rs`, with a function in place of the shards.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::fixture::{Ask, Fixture, Topic};
use crate::bind::{IndexLookup, StatementEffects};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{Key, Keys, ShardId, ShardSet, TimeSettings};
use crate::plan::{
    Answer, Choice, Delivery, DistributedPlan, Facts, Need, Plan, Planning, Probe, Pruning, PruningStage, QueryValues,
    RangeComparison, Route, TransactionFacts, choose, explain, reasons_to_spread,
};
use crate::sql::command::Isolation;
use crate::sql::{Tokens, lex, quote_literal};
use crate::wire::{Arguments, Column, Description, Oid};

/// The transaction that a statement is planned in, and where its rows go.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    /// The isolation level of the transaction block, which has so far read from the home shard only.
    pub block: Option<Isolation>,
    pub routing_key: Option<&'a str>,
    pub delivery: Delivery<'a>,
}

impl Default for Situation<'_> {
    fn default() -> Self {
        Self { block: None, routing_key: None, delivery: Delivery::Client { is_paged: false } }
    }
}

impl<'a> Situation<'a> {
    /// `tests/README.md` lists the directives.
    pub fn with(mut self, directive: &'a str) -> Self {
        match directive {
            "@begin read committed" => self.block = Some(Isolation::ReadCommitted),
            "@begin repeatable read" => self.block = Some(Isolation::RepeatableRead),
            "@begin serializable" => self.block = Some(Isolation::Serializable),
            "@paged" => self.delivery = Delivery::Client { is_paged: true },
            "@copy" => self.delivery = Delivery::Copy { is_binary: false },
            "@copy binary" => self.delivery = Delivery::Copy { is_binary: true },
            "@cursor" => self.delivery = Delivery::Cursor { home_prefix: None, is_held: false },
            "@cursor scroll" => {
                self.delivery = Delivery::Cursor { home_prefix: Some("DECLARE c SCROLL CURSOR FOR"), is_held: false }
            }
            "@cursor hold" => {
                self.delivery = Delivery::Cursor { home_prefix: Some("DECLARE c CURSOR WITH HOLD FOR"), is_held: true }
            }
            _ => self.routing_key = Some(directive.strip_prefix("@key ").expect("a known directive")),
        }
        self
    }
}

impl TransactionFacts for Situation<'_> {
    fn is_lone(&self) -> bool {
        self.block.is_none()
    }

    fn isolation(&self) -> Isolation {
        self.block.unwrap_or(Isolation::ReadCommitted)
    }

    fn has_snapshots(&self) -> bool {
        self.block >= Some(Isolation::RepeatableRead)
    }

    fn sees_index(&self, _: u32) -> bool {
        true
    }

    fn has_clock_of(&self, shard: ShardId, _: &StatementEffects) -> bool {
        self.is_lone() || shard == ShardId::HOME
    }

    fn any_shard(&self, _: bool) -> ShardId {
        ShardId::HOME
    }

    fn routing_key(&self) -> Option<&str> {
        self.routing_key
    }
}

pub struct Driver<'a> {
    pub fixture: &'a Fixture,
    pub situation: Situation<'a>,
    pub arguments: &'a Arguments,
    pub types: &'a [Oid],
    pub ask: Ask<'a>,
    /// Is shown each plan that is chosen.
    pub watch: &'a mut dyn FnMut(&Plan),
}

impl Driver<'_> {
    /// The lines that `EXPLAIN` prints above the shards' own plans.
    pub fn explain(&mut self, text: &str) -> Result<Vec<String>> {
        let (mut list, time) = (Vec::new(), TimeSettings::new("UTC"));
        lex(text, &mut list);
        let (names, situation, tokens) = (self.fixture.names(), self.situation, Tokens { text, list: &list });
        let route = Route::of_query(names, tokens)?;
        let (mut pruning, mut lines) = (Pruning::default(), Vec::new());
        loop {
            let values =
                QueryValues { tokens, arguments: self.arguments, types: self.types, time: &time, pruning: &pruning };
            let plan = match choose(
                &route,
                Facts {
                    names,
                    values,
                    txn: &situation,
                    delivery: situation.delivery,
                    shares_snapshot: false,
                    has_answers: false,
                },
            )? {
                Choice::Ready(plan) => plan,
                Choice::Distribute(how) => {
                    if situation.block == Some(Isolation::Serializable) && !how.is_tentative() {
                        pruning.found.clear();
                    }
                    let steps = self.distribute(tokens, how.stepwise);
                    how.into_plan(steps)?
                }
            };
            let values =
                QueryValues { tokens, arguments: self.arguments, types: self.types, time: &time, pruning: &pruning };
            (self.watch)(&plan);
            lines.extend(explain(&plan, names.catalog, values));
            match &plan {
                Plan::Rewrite { sql, .. } | Plan::IndexOnlyScan { sql, .. } => lines.extend(self.explain(sql)?),
                Plan::CompareRanges(questions) => {
                    self.compare_ranges(questions, &mut pruning);
                    continue;
                }
                Plan::IndexLookup(lookups) => {
                    self.look_up_shards(lookups, &mut pruning);
                    continue;
                }
                _ if plan.steps().is_some() => {
                    let reasons = reasons_to_spread(names, values);
                    lines.extend(reasons.iter().map(|reason| format!("Several shards, because {reason}")));
                }
                _ => {}
            }
            return Ok(lines);
        }
    }

    fn distribute(&mut self, tokens: Tokens, stepwise: bool) -> Result<Arc<DistributedPlan>> {
        let rejected = || SqlError::new(SqlState::SYNTAX_ERROR, "Postgres rejects the statement");
        let columns =
            Some(self.columns(tokens.text, self.types).ok_or_else(rejected)?).filter(|columns| !columns.is_empty());
        let description = Arc::new(Description { parameters: self.types.to_vec(), columns });
        let home_prefix = self.situation.delivery.home_prefix();
        let mut planning = Planning::new(tokens.text, tokens.list.to_vec().into(), description, stepwise, home_prefix);
        loop {
            match planning.advance(self.fixture.names())? {
                ControlFlow::Break(steps) => return Ok(steps.into()),
                ControlFlow::Continue(Need::ViewCheck(_)) => {}
                ControlFlow::Continue(Need::Answer(probe)) => {
                    let answer = self.answer(&probe);
                    planning.answer(probe, answer);
                }
            }
        }
    }

    fn columns(&mut self, sql: &str, types: &[Oid]) -> Option<Vec<Column>> {
        let column = |row: &Vec<String>| {
            let (name, type_oid, typmod) = (row[0].clone(), row[1].parse().unwrap(), row[2].parse().unwrap());
            Column { name, type_oid, typmod, table: 0, number: 0, size: 0 }
        };
        Some((self.ask)(Topic::Columns, sql, types)?.iter().map(column).collect())
    }

    fn answer(&mut self, probe: &Probe) -> Option<Answer> {
        let mut answer = Answer::default();
        match probe {
            Probe::Columns(sql, types) => answer.columns = self.columns(sql, types)?,
            Probe::Collations(sql, types) => {
                answer.columns = self.columns(sql, types)?;
                let names = (self.ask)(Topic::Collations, sql, types)?.concat();
                answer.collations = names.into_iter().map(|name| (!name.is_empty()).then_some(name)).collect();
            }
            Probe::Estimate(sql, types) => {
                answer.rows = (self.ask)(Topic::Estimate, sql, types)?[0][0].parse().unwrap()
            }
            Probe::Permitted(_) => {}
            &Probe::Extremes(oid) => {
                let table = self.fixture.catalog.table(oid)?;
                let sql = format!("SELECT min({0}), max({0}) FROM {1}", table.key_sql("")[0], table.sql_name());
                let texts = (self.ask)(Topic::Extremes, &sql, &[])?.concat();
                let keys = || texts.iter().filter_map(|text| text.parse::<i64>().ok());
                answer.extremes = keys().min().zip(keys().max());
            }
        }
        Some(answer)
    }

    fn compare_ranges(&mut self, questions: &[RangeComparison], pruning: &mut Pruning) {
        for question in questions {
            let signs = (self.ask)(Topic::Bounds, &format!("SELECT {}", question.sql()), self.types)
                .unwrap_or_default()
                .concat();
            let order = |sign| "<=>".find(sign).map(|position| position.cmp(&1));
            pruning.orders.push((question.clone(), signs.concat().chars().map(order).collect()));
        }
        pruning.stage = PruningStage::RangesCompared;
    }

    /// Asks each shard's table, which has the same answer as a correct index.
    fn look_up_shards(&mut self, lookups: &[(&IndexLookup, Keys)], pruning: &mut Pruning) {
        for (IndexLookup { index, .. }, keys) in lookups {
            let literal = |key: &Key| key.to_text().map_or("NULL".into(), |text| quote_literal(&text));
            let matches = keys.iter().map(|key| {
                let columns = index.local_index.keys.iter().zip(key);
                Vec::from_iter(columns.map(|(column, value)| format!("{} = {}", column.sql, literal(value))))
                    .join(" AND ")
            });
            let table = self.fixture.catalog.table(index.table).unwrap().sql_name();
            let sql = format!("SELECT EXISTS (SELECT FROM {table} WHERE {})", Vec::from_iter(matches).join(" OR "));
            let Some(rows) = (self.ask)(Topic::Lookup, &sql, &[]) else { continue };
            let all = self.fixture.catalog.shards();
            let shards = ShardSet::from_iter(all.iter().filter(|shard| rows[shard.index()] == ["t"]));
            pruning.found.push((index.id, keys.clone(), shards));
        }
        pruning.stage = PruningStage::IndexesRead;
    }
}
