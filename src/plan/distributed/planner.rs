//! The state of a plan that is being made. SQL is never printed from a tree: the client's text is spliced.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::bind::{BlockId, Calls, ColumnGraph, Names, Source, SourceId, SourceKind, VarId};
use crate::catalog::Table;
use crate::error::SqlError;
use crate::plan::steps::{Fragment, Repartition, Root, Target, Work};
use crate::sql::tree::{Query, Span};
use crate::sql::{ShardSql, Tokens, names_a_moment, renumber_parameters};
use crate::wire::{Column, Description, Oid};

/// No SQL text can hold it.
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
}

#[derive(Clone, Default)]
pub struct Answer {
    pub columns: Vec<Column>,
    /// As SQL, where it is not the database's.
    pub collations: Vec<Option<String>>,
    pub rows: f64,
    pub extremes: Option<(i64, i64)>,
}

/// `None` for a query that Postgres rejects.
pub type Answers = HashMap<Probe, Option<Answer>>;

pub enum Stop {
    /// Answer it, and plan again.
    Ask(Probe),
    /// Plan again from this text, in which the definition of this view stands for its name.
    Rewrite(String, Arc<Table>),
    /// This strategy does not fit, for a reason that is the refusal if none does.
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
    /// By block. `None` inside a view.
    pub queries: Vec<Option<&'a Query>>,
    pub stepwise: bool,
    pub answers: &'a Answers,
    pub draft: PlanDraft,
}

#[derive(Clone, Default)]
pub(super) struct PlanDraft {
    /// By where they start; of two that start together, the longer comes first.
    edits: BTreeMap<(usize, Reverse<usize>), String>,
    pub subplans: Vec<DraftSubplan>,
    /// Each gathered column's stage, position and array type. Column `n` is written as the parameter `n` after the client's.
    pub slots: Vec<(usize, usize, Oid)>,
    /// Relations that now stand for gathered rows, or lie inside a block that does.
    pub replaced_sources: BTreeSet<SourceId>,
    /// Blocks whose text is gone.
    pub replaced_blocks: BTreeSet<BlockId>,
    /// Rows that were gathered for a relation, which can limit what is fetched of others.
    pub fetched: BTreeMap<SourceId, IntermediateResult>,
}

#[derive(Clone)]
pub(super) struct DraftSubplan {
    pub sql: String,
    pub target: Target,
    pub work: Work,
    pub columns: Vec<Oid>,
    pub repartition: Option<Repartition>,
    pub narrowed: Option<String>,
}

impl<'a> Planner<'a> {
    pub fn query(&self, block: BlockId) -> Planned<&'a Query> {
        self.queries[block].map_or_else(|| decline("part of a view needs a plan of its own"), Ok)
    }

    /// Runs a strategy, and takes back what it did if it declines.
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

    /// Stands in an edit for a span outside it, which may itself be edited later.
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

    /// Numbers the gathered columns that the SQL uses from just after the client's parameters.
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

    /// SQL with inputs is planned anew each time, so that Postgres sees how many rows they have.
    pub fn fragment(&self, sql: &str, target: Target, work: Work) -> Fragment {
        let (text, types, inputs) = self.number(sql);
        let repeatable = (inputs.is_empty() || work != Work::Read) && !names_a_moment(self.tokens);
        let repeatable = repeatable
            && (inputs.len() < 2 || inputs.iter().all(|input| input.0 == inputs[0].0))
            && !matches!(work, Work::Modify(_));
        Fragment {
            sql: if repeatable { ShardSql::new(text, types) } else { ShardSql::once(text, types) },
            inputs,
            target,
            work,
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
        Ok(self.ask(sql, Probe::Estimate)?.rows)
    }

    pub fn extremes(&self, table: &Table) -> Planned<Option<(i64, i64)>> {
        let probe = Probe::Extremes(table.oid);
        self.answers.get(&probe).map(|answer| answer.as_ref()?.extremes).ok_or(Stop::Ask(probe))
    }

    /// Every collation but the database's comes from a column, a type such as `name` or a domain, or the word itself.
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

    /// Refuses a plan whose columns are not of the types that the client was promised.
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
    /// How each column is read from `rows.cN`.
    pub values: Vec<String>,
    /// For a relation, the column that each is.
    pub vars: Vec<VarId>,
    /// The rows expected, and their share of the relation.
    pub rows: f64,
    pub share: f64,
}
