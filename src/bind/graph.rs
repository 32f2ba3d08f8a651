//! A statement's query blocks, relations and columns, and which columns limit which.
//!
//! An edge from column `y` to column `x` says that only those rows of `x`'s relation in which `x` equals `y` can affect
//! the result. A column's key lists say the same of `x` and a list of constants. So:
//! - a table's shards can be pruned when key lists reach its distribution key;
//! - two colocated tables join within a shard when the key of one reaches the key of the other;
//! - a table can be fetched by the values of any column that reaches one of its own.
//!
//! Invariant: a missing edge only costs speed, but a wrong edge gives a wrong result.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::key_filter::{IndexLookup, KeyFilter, KeyList, RangeLimit};
use crate::catalog::{GlobalIndex, KeyColumn, Placement, Table};
use crate::placement::Family;
use crate::sql::tree::{Constants, Name, Span};

/// One list is enough to pin a key. More only help when a value cannot be evaluated.
const MOST_LISTS: usize = 4;

pub type VarId = usize;

pub type SourceId = usize;

pub type BlockId = usize;

#[derive(Default)]
pub struct ColumnGraph {
    pub vars: Vec<Var>,
    pub sources: Vec<Source>,
    /// Each comes before all that is nested in it. The first is the statement.
    pub blocks: Vec<Block>,
    /// The column references in the statement's own text.
    pub references: Vec<Reference>,
    /// Keys that the statement stores: of new rows, and assigned by updates.
    pub stored_keys: Vec<KeyFilter>,
}

/// A column of a [`Source`].
pub struct Var {
    pub source: SourceId,
    pub name: String,
    pub family: Option<Family>,
    /// An outer join can make it NULL.
    pub nullable: bool,
    pub used: bool,
    pub(super) inflow: Vec<VarId>,
    pub(super) outflow: Vec<VarId>,
    pub(super) key_lists: Vec<KeyList>,
    pub(super) limits: Vec<RangeLimit>,
}

/// One use of a relation.
pub struct Source {
    pub block: BlockId,
    pub kind: SourceKind,
    /// What the statement calls it.
    pub name: String,
    pub vars: Vec<VarId>,
    /// It has columns that are not known.
    pub open: bool,
    pub nullable: bool,
    pub whole_row: bool,
    pub system_columns: BTreeSet<&'static str>,
    /// The statement writes it.
    pub target: bool,
    /// It is the target of an `INSERT`, which reads nothing of it beyond the keys that it stores.
    pub is_inserted: bool,
    /// Conditions on it alone that can be applied as it is read.
    pub filters: Vec<ScanFilter>,
    pub mention: Option<Mention>,
    /// The relations whose rows its own lie beside, beyond those whose key reaches its key.
    pub(super) parents: Vec<SourceId>,
    pub(super) lookup: Option<IndexLookup>,
}

/// A conjunct of `WHERE` or `ON` that uses one relation only.
pub struct ScanFilter {
    pub span: Span,
    /// The two sides of `f(...) = value` or `f(...) IN (values)`, which an index on that expression can answer.
    pub(super) equated_call: Option<(Span, Constants)>,
}

/// Where the statement names a relation.
#[derive(Clone, Copy)]
pub struct Mention {
    /// With its alias and sample.
    pub span: Span,
    /// It stands in `TABLE name`.
    pub whole_query: bool,
    /// It has `ONLY`.
    pub only: bool,
    /// It has a sample, or its alias renames its columns.
    pub is_altered: bool,
}

pub enum SourceKind {
    Table(Arc<Table>),
    View(Arc<Table>, BlockId),
    /// A system or temporary relation, which only the home shard can read.
    Unknown(Name),
    Subquery,
    Cte(BlockId),
    Function {
        stable: bool,
    },
}

/// A query, or a write.
pub struct Block {
    pub span: Span,
    pub parent: Option<BlockId>,
    /// The blocks before this id and after its own are nested in it.
    pub end: BlockId,
    /// The outermost use of a view that it is part of.
    pub view: Option<SourceId>,
    /// The relations that it supplies the rows of.
    pub consumers: Vec<SourceId>,
    pub recursive: bool,
    pub sources: Vec<SourceId>,
    pub outputs: Vec<OutputColumn>,
    /// It has outputs that are not known, so positions are not either.
    pub open: bool,
    /// Sets of its rows that must be seen together, each by the columns that they agree on: groups, windows, DISTINCT.
    pub partitions: Vec<Vec<VarId>>,
    /// The columns that every one of its groups agrees on.
    pub grouped: Vec<VarId>,
    pub limited: bool,
    /// Postgres keeps a subquery's order where it can, and users rely on that.
    pub ordered: bool,
    pub aggregates: bool,
    pub volatile: bool,
    /// It calls a function that only the home shard can run.
    pub home: bool,
    pub locks: bool,
    pub writes: bool,
    pub deletes: bool,
    /// It may leave rows on a shard that they do not belong on.
    pub moves_rows: bool,
    /// The columns that it assigns to.
    pub assigned: Vec<String>,
    /// The global indexes that its `ON CONFLICT` may mean.
    pub arbiters: Vec<Arc<GlobalIndex>>,
    /// The outermost block whose columns it mentions, itself or through what is nested in it.
    pub outermost: BlockId,
}

#[derive(Clone)]
pub struct OutputColumn {
    pub name: Option<String>,
    /// The column that it passes on unchanged.
    pub var: Option<VarId>,
    /// The select item that it comes from.
    pub item: usize,
    /// How to name it, if it comes from a star.
    pub sql: Option<String>,
    pub(super) family: Option<Family>,
    /// Columns that it can limit, if any can be: in a set operation, one in each branch.
    pub(super) limits: Vec<VarId>,
}

pub struct Reference {
    pub span: Span,
    pub block: BlockId,
    pub source: Option<SourceId>,
    pub var: Option<VarId>,
    /// `t.*`.
    pub star: bool,
    /// It has a schema.
    pub qualified: bool,
    /// The system column that has its name.
    pub system_column: Option<&'static str>,
    pub is_cast_to_regclass: bool,
}

impl Source {
    pub fn table(&self) -> Option<&Arc<Table>> {
        match &self.kind {
            SourceKind::Table(table) => Some(table),
            _ => None,
        }
    }

    /// Each copy of a reference table has system columns of its own. The home shard's are the ones that count.
    pub fn needs_home_copy(&self) -> bool {
        self.table().is_some_and(|table| table.placement == Placement::Reference)
            && self.system_columns.iter().any(|&name| name != "tableoid")
    }

    pub fn is_distributed(&self) -> bool {
        self.table().is_some_and(|table| table.distribution().is_some())
    }
}

impl OutputColumn {
    pub(super) fn computed(name: Option<String>, item: usize) -> Self {
        Self { name, var: None, item, sql: None, family: None, limits: Vec::new() }
    }
}

impl ColumnGraph {
    pub(super) fn add_edge(&mut self, from: VarId, to: VarId) {
        if self.vars[from].family.is_some() && self.vars[from].family == self.vars[to].family {
            self.vars[from].outflow.push(to);
            self.vars[to].inflow.push(from);
        }
    }

    fn closure(&self, start: VarId, forward: bool) -> BTreeSet<VarId> {
        let (mut seen, mut queue) = (BTreeSet::from([start]), vec![start]);
        while let Some(var) = queue.pop() {
            let next = if forward { &self.vars[var].outflow } else { &self.vars[var].inflow };
            queue.extend(next.iter().filter(|&&next| seen.insert(next)));
        }
        seen
    }

    /// The columns that limit `var`, itself included.
    pub fn limiters(&self, var: VarId) -> BTreeSet<VarId> {
        self.closure(var, false)
    }

    /// The columns that equal `var`, and are no outer join's NULL, in every row that matters.
    pub fn equals(&self, var: VarId) -> BTreeSet<VarId> {
        &self.closure(var, false) & &self.closure(var, true)
    }

    pub(super) fn key_lists(&self, var: VarId) -> Vec<KeyList> {
        self.limiters(var).into_iter().flat_map(|var| &self.vars[var].key_lists).take(MOST_LISTS).cloned().collect()
    }

    /// A condition equates the column with constants, or with `or_range`, compares it with one.
    pub fn has_values(&self, var: VarId, or_range: bool) -> bool {
        let is_constant = |limit: &RangeLimit| limit.term.is_some() || limit.span.is_some();
        !self.vars[var].key_lists.is_empty() || or_range && self.vars[var].limits.iter().any(is_constant)
    }

    pub fn has_one_value(&self, var: VarId) -> bool {
        self.key_lists(var).iter().any(KeyList::is_single)
    }

    /// The columns that limit it, or that it limits.
    pub fn neighbours(&self, var: VarId) -> BTreeSet<VarId> {
        &self.closure(var, false) | &self.closure(var, true)
    }

    pub fn key_vars(&self, source: SourceId) -> Vec<VarId> {
        let source = &self.sources[source];
        let key = source.table().and_then(|table| table.distribution()).into_iter().flat_map(|each| &each.key);
        key.map(|column| source.vars[column.index]).collect()
    }

    pub fn key_filter(&self, source: SourceId) -> Option<KeyFilter> {
        let has_lookup = |&other: &SourceId| {
            other != source && self.sources[other].lookup.is_some() && self.shares_key(source, other)
        };
        let parents = self.sources[source].parents.iter().copied().chain((0..self.sources.len()).filter(has_lookup));
        Some(KeyFilter {
            parents: parents.filter_map(|placement_parent| self.own_filter(placement_parent)).collect(),
            ..self.own_filter(source)?
        })
    }

    fn own_filter(&self, source: SourceId) -> Option<KeyFilter> {
        let mut key_filter = KeyFilter::unlimited(self.sources[source].table()?.distribution()?);
        for (column, var) in self.key_vars(source).into_iter().enumerate() {
            key_filter.columns[column] = self.key_lists(var);
            // Another column's collation may order equal values otherwise.
            let is_alike = |&other: &VarId| other == var || self.vars[var].family != Some(Family::Text);
            let limiters = key_filter.distribution.group.order.iter().flat_map(|_| self.limiters(var)).filter(is_alike);
            key_filter.limits[column] =
                limiters.flat_map(|var| &self.vars[var].limits).take(2 * MOST_LISTS).cloned().collect();
        }
        Some(KeyFilter { lookup: self.sources[source].lookup.clone(), ..key_filter })
    }

    /// The rows of `other` that go with a row of `driver` are on that row's shard.
    pub fn is_colocated(&self, other: SourceId, driver: SourceId) -> bool {
        self.sources[other].parents.contains(&driver) || self.shares_key(other, driver)
    }

    pub(super) fn shares_key(&self, other: SourceId, driver: SourceId) -> bool {
        let distribution = |source: SourceId| self.sources[source].table()?.distribution();
        let mut keys = self.key_vars(driver).into_iter().zip(self.key_vars(other));
        distribution(other).zip(distribution(driver)).is_some_and(|(own, theirs)| own.is_colocated_with(theirs))
            && keys.all(|(from, to)| self.limiters(to).contains(&from))
    }

    pub fn is_within(&self, inner: BlockId, outer: BlockId) -> bool {
        (outer..self.blocks[outer].end).contains(&inner)
    }

    pub fn sources_within(&self, block: BlockId) -> impl Iterator<Item = SourceId> {
        self.blocks[block..self.blocks[block].end].iter().flat_map(|block| block.sources.iter().copied())
    }

    /// Each shard has whole groups, windows and sets of duplicates of the block, when it is split by `driver`'s key.
    pub fn keeps_partitions(&self, block: BlockId, driver: SourceId) -> bool {
        let keys: Vec<_> = self.key_vars(driver).into_iter().map(|key| self.equals(key)).collect();
        let has_key = |partition: &Vec<VarId>| keys.iter().all(|key| partition.iter().any(|var| key.contains(var)));
        self.blocks[block].partitions.iter().all(has_key)
    }

    /// The blocks from `driver`'s up to `root`, if each row that `root` joins comes from exactly one row, or one key,
    /// of `driver`. Then the shards' rows add up to the whole.
    pub fn path_to(&self, driver: SourceId, root: BlockId) -> Option<Vec<BlockId>> {
        let (mut source, mut path) = (driver, Vec::new());
        loop {
            let id = self.sources[source].block;
            let block = &self.blocks[id];
            if self.sources[source].nullable || !self.is_within(id, root) {
                return None;
            }
            path.push(id);
            if id == root {
                return Some(path);
            }
            let &[fed] = &block.consumers[..] else { return None };
            let is_cte = matches!(self.sources[fed].kind, SourceKind::Cte(_));
            if block.limited
                || block.ordered
                || block.recursive
                || block.writes
                || (is_cte && block.volatile)
                || !self.keeps_partitions(id, driver)
            {
                return None;
            }
            source = fed;
        }
    }

    /// The column that the statement names there.
    pub fn var_at(&self, span: Span) -> Option<VarId> {
        self.references.iter().find(|reference| reference.span == span)?.var
    }

    /// Assigning the column's value to the key column leaves it in the same bucket.
    pub fn is_stored_as_is(&self, var: usize, key: &KeyColumn) -> bool {
        self.vars[var].family == Some(key.kind.family()) && key.typmod == -1 && !self.vars[var].nullable
    }
}
