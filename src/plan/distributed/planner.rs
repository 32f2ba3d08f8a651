//! The state of a distributed plan in the making: edits of the client's text, subplans, and Postgres's answers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::bind::{BlockId, Calls, ColumnGraph, Names, Source, SourceId, SourceKind, VarId};
use crate::catalog::Table;
use crate::error::SqlError;
use crate::plan::steps::{Fallback, Fragment, Repartition, Root, Subplan, Target, Work};
use crate::sql::tree::{Query, Span};
use crate::sql::{ShardSql, Tokens, names_a_moment, renumber_parameters};
use crate::wire::{Column, Description, Oid};

/// Delimits a placeholder in an edit. SQL text cannot contain NUL.
const ECHO: char = '\0';

/// A question for Postgres about a query with parameters of these types.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Probe {
    Columns(String, Vec<Oid>),
    /// Like `Columns`, with their collations.
    Collations(String, Vec<Oid>),
    /// How many rows one shard expects.
    Estimate(String, Vec<Oid>),
    /// The least and the greatest value of a table's first key column, which is an integer.
    Extremes(Oid),
    /// Whether the role has the privileges for a query without parameters.
    Permitted(String),
}

#[derive(Clone, Default)]
pub struct Answer {
    pub columns: Vec<Column>,
    /// For each column, its collation as SQL, unless that is the database's.
    pub collations: Vec<Option<String>>,
    pub rows: f64,
    pub extremes: Option<(i64, i64)>,
}

/// `None` for a query that Postgres rejects.
pub type Answers = HashMap<Probe, Option<Answer>>;

pub enum Stop {
    /// Postgres must answer this probe, and then planning starts again.
    Ask(Probe),
    /// Planning must start again from this text, in which the view's definition replaces its name.
    Rewrite(String, Arc<Table>),
    /// Planning must start again from this query, which has the write as a CTE. The command tag keeps this verb.
    Split(String, &'static str),
    /// Planning must start again from this text, which means the same.
    Restart(String),
    /// This strategy does not apply. If none does, the reason goes into the client's error.
    Decline(String),
    Fail(SqlError),
}

impl From<SqlError> for Stop {
    fn from(error: SqlError) -> Self {
        Self::Fail(error)
    }
}

pub(super) type Planned<T> = Result<T, Stop>;

pub(super) fn decline<T>(reason: impl Into<String>) -> Planned<T> {
    Err(Stop::Decline(reason.into()))
}

pub(super) struct Planner<'a> {
    pub names: Names<'a>,
    pub tokens: Tokens<'a>,
    pub description: &'a Description,
    pub graph: &'a ColumnGraph,
    pub calls: &'a Calls,
    /// The query of each block. `None` for a block inside a view.
    pub queries: Vec<Option<&'a Query>>,
    pub stepwise: bool,
    pub answers: &'a Answers,
    pub draft: PlanDraft,
}

/// Which parts of a query may be computed beside their tables, ahead of the rest.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum PushDown {
    #[default]
    All,
    /// A subquery's expressions are computed only if a row needs them, so they raise no other errors than in Postgres.
    OutsideSubqueries,
    /// Every table is gathered, and one shard runs the query as it was written.
    Nothing,
}

#[derive(Clone, Default)]
pub(super) struct PlanDraft {
    pub push_down: PushDown,
    /// Replacement text, by span. Of two edits that start together, the longer comes first.
    edits: BTreeMap<(usize, Reverse<usize>), String>,
    pub subplans: Vec<DraftSubplan>,
    /// For each column of an intermediate result: its subplan, its position and its array type. In draft SQL, slot `n`
    /// is the `n`th parameter after the client's.
    pub slots: Vec<(usize, usize, Oid)>,
    /// The relations that an intermediate result has replaced, alone or as part of a block.
    pub replaced_sources: BTreeSet<SourceId>,
    /// The blocks that an intermediate result has replaced.
    pub replaced_blocks: BTreeSet<BlockId>,
    /// The intermediate results of fetched relations, whose join keys can filter later fetches.
    pub fetched: BTreeMap<SourceId, IntermediateResult>,
    /// The draft is for a fallback, which seldom runs and so is not worth a probe for sizes.
    pub skips_estimates: bool,
    /// The intermediate results of the blocks that a step of their own locks, with the names of their columns.
    pub locked: BTreeMap<BlockId, (IntermediateResult, Vec<String>)>,
}

#[derive(Clone)]
pub(super) struct DraftSubplan {
    pub sql: String,
    pub target: Target,
    pub work: Work,
    pub columns: Vec<Oid>,
    pub repartition: Option<Repartition>,
    pub semijoin: Option<String>,
    pub fallback: Fallback,
}

impl<'a> Planner<'a> {
    pub fn query(&self, block: BlockId) -> Planned<&'a Query> {
        self.queries[block].map_or_else(|| decline("part of a view needs a plan of its own"), Ok)
    }

    /// Runs a strategy, and undoes its changes to the draft if it declines.
    pub fn attempt<T>(&mut self, strategy: impl FnOnce(&mut Self) -> Planned<T>) -> Planned<Option<T>> {
        let before = self.draft.clone();
        match strategy(self) {
            Err(Stop::Decline(_)) => {
                self.draft = before;
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub fn edit(&mut self, span: Span, text: String) {
        self.draft.edits.insert((span.start, Reverse(span.end)), text);
    }

    /// A placeholder, for use in an edit, for the text of another span. That span's later edits show through.
    pub fn echo(span: Span) -> String {
        format!("{ECHO}{} {}{ECHO}", span.start, span.end)
    }

    /// The text of the span with the outermost edits applied.
    pub fn render(&self, span: Span) -> String {
        let (mut out, mut done) = (String::new(), span.start);
        let within = self.draft.edits.range((span.start, Reverse(usize::MAX))..(span.end, Reverse(usize::MAX)));
        for (&(start, Reverse(end)), text) in within {
            if start >= done && end <= span.end {
                out.extend([self.tokens.source(Span::new(done, start)), " "]);
                for (index, piece) in text.split(ECHO).enumerate() {
                    let echoed = piece.split_once(' ').filter(|_| index % 2 == 1);
                    match echoed.and_then(|(start, end)| Some(Span::new(start.parse().ok()?, end.parse().ok()?))) {
                        Some(span) => out.push_str(&self.render(span)),
                        None => out.push_str(piece),
                    }
                }
                out.push(' ');
                done = end;
            }
        }
        out.push_str(self.tokens.source(Span::new(done, span.end)));
        out.trim().into()
    }

    /// Renumbers the slots that `sql` uses to follow the client's parameters. Returns the text, all parameter types,
    /// and the inputs.
    fn number(&self, sql: &str) -> (String, Vec<Oid>, Vec<(usize, usize)>) {
        let (mut types, mut slots) = (self.description.parameters.clone(), Vec::new());
        let own = types.len();
        let text = renumber_parameters(sql, |number| {
            let slot = self.draft.slots.get(number.checked_sub(own)?)?;
            let place = slots.iter().position(|known| *known == (slot.0, slot.1)).unwrap_or_else(|| {
                slots.push((slot.0, slot.1));
                types.push(slot.2);
                slots.len() - 1
            });
            Some(own + place)
        });
        (text, types, slots)
    }

    /// A read with inputs is not kept prepared, so that Postgres plans it for the inputs' actual sizes.
    pub fn fragment(&self, sql: &str, target: Target, work: Work) -> Fragment {
        let (text, types, inputs) = self.number(sql);
        let repeatable = (inputs.is_empty() || work != Work::Read) && !names_a_moment(self.tokens);
        let repeatable = repeatable
            && (inputs.len() < 2 || inputs.iter().all(|input| input.0 == inputs[0].0))
            && work != Work::Modify;
        let is_left_to_shards = |source: &Source| {
            source.is_locked_table()
                && !self.draft.locked.keys().any(|&block| self.graph.is_within(source.block, block))
        };
        Fragment {
            sql: if repeatable { ShardSql::new(text, types) } else { ShardSql::once(text, types) },
            inputs,
            target,
            work,
            fallback: Fallback::None,
            locks_in_place: work != Work::Lock && self.graph.sources.iter().any(is_left_to_shards),
        }
    }

    pub fn subplan(&self, draft: DraftSubplan) -> Subplan {
        Subplan {
            semijoin: draft.semijoin.map(|sql| self.fragment(&sql, draft.target.clone(), draft.work)),
            fragment: Fragment { fallback: draft.fallback, ..self.fragment(&draft.sql, draft.target, draft.work) },
            columns: draft.columns,
            repartition: draft.repartition,
            may_fail_early: false,
        }
    }

    pub fn root(&self, sql: &str, target: Target, work: Work, verb: &'static str) -> Root {
        Root {
            fragment: self.fragment(sql, target, work),
            order: Vec::new(),
            window: None,
            follows_ranges: false,
            verb,
        }
    }

    fn ask(&self, sql: &str, probe: fn(String, Vec<Oid>) -> Probe) -> Planned<&'a Answer> {
        let (text, types, _) = self.number(sql);
        let probe = probe(text, types);
        match self.answers.get(&probe) {
            Some(Some(answer)) => Ok(answer),
            Some(None) => decline("Postgres does not accept a part of it by itself"),
            None => Err(Stop::Ask(probe)),
        }
    }

    pub fn describe(&self, sql: &str) -> Planned<&'a Answer> {
        self.ask(sql, if self.may_have_collations(self.columns(sql)?) { Probe::Collations } else { Probe::Columns })
    }

    pub fn columns(&self, sql: &str) -> Planned<&'a [Column]> {
        Ok(&self.ask(sql, Probe::Columns)?.columns)
    }

    pub fn estimate(&self, sql: &str) -> Planned<f64> {
        if self.draft.skips_estimates { Ok(1.0) } else { Ok(self.ask(sql, Probe::Estimate)?.rows) }
    }

    pub fn extremes(&self, table: &Table) -> Planned<Option<(i64, i64)>> {
        let probe = Probe::Extremes(table.oid);
        self.answers.get(&probe).map(|answer| answer.as_ref()?.extremes).ok_or(Stop::Ask(probe))
    }

    pub fn is_permitted(&self, sql: String) -> Planned<bool> {
        let probe = Probe::Permitted(sql);
        self.answers.get(&probe).map(Option::is_some).ok_or(Stop::Ask(probe))
    }

    /// Whether the columns' collations need a probe. Any collation but the database's comes from a column, from a type
    /// such as `name` or a domain, or from `COLLATE`.
    pub fn may_have_collations(&self, columns: &[Column]) -> bool {
        let collatable =
            |column: &Column| self.names.catalog.type_of(column.type_oid).is_some_and(|kind| kind.collatable);
        let spelled = |index| self.names.catalog.brings_collation(self.tokens, index);
        let declared = |source: &Source| match &source.kind {
            SourceKind::Table(table) | SourceKind::View(table, _) => {
                table.columns.iter().any(|column| column.collation.is_some())
            }
            SourceKind::Unknown(_) => true,
            _ => false,
        };
        columns.iter().any(collatable)
            && ((0..self.tokens.list.len()).any(spelled) || self.graph.sources.iter().any(declared))
    }

    /// Declines a plan whose columns do not have the types that were described to the client.
    pub fn check_types(&self, sql: &str) -> Planned<()> {
        let promised = self.description.columns.iter().flatten().map(|column| column.type_oid);
        match self.ask(sql, Probe::Columns)?.columns.iter().map(|column| column.type_oid).eq(promised) {
            true => Ok(()),
            false => decline("its result would change type"),
        }
    }
}

#[derive(Clone)]
pub(super) struct IntermediateResult {
    pub subplan: usize,
    pub first_slot: usize,
    /// The SQL that reads each column from `rows.cN`.
    pub values: Vec<String>,
    /// For a fetched relation, the graph's column for each value.
    pub vars: Vec<VarId>,
    /// The estimated rows, and their share of the relation.
    pub rows: f64,
    pub share: f64,
}
