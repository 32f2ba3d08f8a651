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
use crate::sql::tree::{Constants, LockMode, Name, Span};

/// One list of values is enough to prune shards. More help only when a value cannot be evaluated.
const MOST_LISTS: usize = 4;

pub type VarId = usize;

pub type SourceId = usize;

pub type BlockId = usize;

#[derive(Default)]
pub struct ColumnGraph {
    pub vars: Vec<Var>,
    pub sources: Vec<Source>,
    /// In preorder, so each block comes before those nested in it. Block 0 is the statement.
    pub blocks: Vec<Block>,
    /// The column references in the statement's own text.
    pub references: Vec<Reference>,
    /// The distribution keys that the statement stores: those of new rows, and those that updates assign.
    pub stored_keys: Vec<KeyFilter>,
    /// The OIDs of the foreign keys that must stay within their tenants, for what the graph says about shards to hold.
    pub relied_keys: Vec<u32>,
}

/// A column of a [`Source`].
pub struct Var {
    pub source: SourceId,
    pub name: String,
    pub family: Option<Family>,
    /// An outer join can make the column NULL.
    pub nullable: bool,
    pub used: bool,
    pub(super) inflow: Vec<VarId>,
    pub(super) outflow: Vec<VarId>,
    pub(super) key_lists: Vec<KeyList>,
    pub(super) limits: Vec<RangeLimit>,
}

/// One use of a relation, like an entry in Postgres's range table.
pub struct Source {
    pub block: BlockId,
    pub kind: SourceKind,
    /// The alias, or else the relation's name.
    pub name: String,
    pub vars: Vec<VarId>,
    /// The relation has columns that the catalog does not know.
    pub has_unknown_columns: bool,
    pub nullable: bool,
    pub whole_row: bool,
    pub system_columns: BTreeSet<&'static str>,
    /// How `FOR UPDATE` or the like locks its rows. The mode of a subquery or a view also applies to the tables in it.
    pub lock: Option<LockMode>,
    /// The statement writes this relation.
    pub target: bool,
    /// The relation is the target of an `INSERT`, which uses only the shards of the keys that it stores.
    pub is_inserted: bool,
    /// The conditions that can be applied while scanning this relation alone.
    pub filters: Vec<ScanFilter>,
    pub mention: Option<Mention>,
    /// Its item in `FROM`, in the text of its block. `None` for a write's target.
    pub span: Option<Span>,
    /// The relations that foreign-key joins colocate this one with, although the distribution keys are not equated.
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
    /// Includes the alias and the sample.
    pub span: Span,
    /// The span is a whole `TABLE name` query.
    pub whole_query: bool,
    /// The name has `ONLY`.
    pub only: bool,
    /// The relation has `TABLESAMPLE`, or an alias that renames its columns.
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

/// A query block: a `SELECT`, a set operation, a `VALUES` list or a write.
pub struct Block {
    pub span: Span,
    pub parent: Option<BlockId>,
    /// The blocks after this one and before `end` are nested in it.
    pub end: BlockId,
    /// For a block in a view's definition, the outermost view.
    pub view: Option<SourceId>,
    /// The `FROM` items that read this block's rows. A CTE can have several.
    pub consumers: Vec<SourceId>,
    pub recursive: bool,
    /// For `(query) more clauses`, the block in the parentheses.
    pub wrapped: Option<BlockId>,
    pub sources: Vec<SourceId>,
    pub outputs: Vec<OutputColumn>,
    /// The block has output columns that are not known, so the positions of its outputs are not known either.
    pub has_unknown_columns: bool,
    /// For each `GROUP BY`, window and `DISTINCT`, the columns that partition the rows. All rows of one partition must
    /// be processed on one shard.
    pub partitions: Vec<Vec<VarId>>,
    /// The plain columns in `GROUP BY`. Empty with grouping sets.
    pub grouped: Vec<VarId>,
    pub limited: bool,
    /// The block has `ORDER BY`. Postgres keeps a subquery's order where it can, and users rely on that.
    pub ordered: bool,
    pub aggregates: bool,
    pub volatile: bool,
    /// The block calls a function that only the home shard can run.
    pub home: bool,
    pub locks: bool,
    pub writes: bool,
    pub deletes: bool,
    /// The write may leave rows on a shard that they do not belong on, which calls for row movement.
    pub moves_rows: bool,
    /// The columns in the block's `SET` lists.
    pub assigned: Vec<String>,
    /// The global indexes that `ON CONFLICT` may use as arbiters.
    pub arbiters: Vec<Arc<GlobalIndex>>,
    /// The outermost block whose columns this block or a nested one references. The block's own id if it is not
    /// correlated.
    pub outermost: BlockId,
}

#[derive(Clone)]
pub struct OutputColumn {
    pub name: Option<String>,
    /// The input column that this output passes on unchanged.
    pub var: Option<VarId>,
    /// The index of the select item that makes this output.
    pub item: usize,
    /// For an output of a star, the SQL that names its column.
    pub sql: Option<String>,
    pub(super) family: Option<Family>,
    /// The inner columns that a condition on this output also limits. A set operation has one in each branch.
    pub(super) limits: Vec<VarId>,
}

pub struct Reference {
    pub span: Span,
    pub block: BlockId,
    pub source: Option<SourceId>,
    pub var: Option<VarId>,
    /// The reference is `t.*`.
    pub star: bool,
    /// The reference names a schema.
    pub qualified: bool,
    /// Set if the reference has the name of a system column.
    pub system_column: Option<&'static str>,
    pub is_cast_to_regclass: bool,
}

impl Source {
    /// The table or the view.
    pub fn relation(&self) -> Option<&Arc<Table>> {
        match &self.kind {
            SourceKind::Table(relation) | SourceKind::View(relation, _) => Some(relation),
            _ => None,
        }
    }

    pub fn table(&self) -> Option<&Arc<Table>> {
        match &self.kind {
            SourceKind::Table(table) => Some(table),
            _ => None,
        }
    }

    /// Whether the statement reads system columns of a reference table. Those differ between copies, so it gets the
    /// home shard's.
    pub fn needs_home_copy(&self) -> bool {
        self.table().is_some_and(|table| table.placement == Placement::Reference)
            && self.system_columns.iter().any(|&name| name != "tableoid")
    }

    pub fn is_locked_table(&self) -> bool {
        self.lock.is_some() && self.table().is_some()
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

    /// The columns that equal `var`, and are not an outer join's NULL, in every row that affects the result.
    pub fn equals(&self, var: VarId) -> BTreeSet<VarId> {
        &self.closure(var, false) & &self.closure(var, true)
    }

    pub(super) fn key_lists(&self, var: VarId) -> Vec<KeyList> {
        self.limiters(var).into_iter().flat_map(|var| &self.vars[var].key_lists).take(MOST_LISTS).cloned().collect()
    }

    /// Whether a condition equates the column with constants or, with `or_range`, compares it with one.
    pub fn has_values(&self, var: VarId, or_range: bool) -> bool {
        let is_constant = |limit: &RangeLimit| limit.term.is_some() || limit.span.is_some();
        !self.vars[var].key_lists.is_empty() || or_range && self.vars[var].limits.iter().any(is_constant)
    }

    pub fn has_one_value(&self, var: VarId) -> bool {
        self.key_lists(var).iter().any(KeyList::is_single)
    }

    /// The columns that limit `var`, and those that `var` limits.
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

    /// Whether the rows of `other` that join a row of `driver` are on that row's shard.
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

    /// The block that gives the rows of a subquery or a view in `FROM`.
    pub fn inner_block(&self, source: SourceId) -> Option<BlockId> {
        let outer = self.sources[source].block;
        match self.sources[source].kind {
            SourceKind::View(_, inner) => Some(inner),
            SourceKind::Subquery => (outer..self.blocks.len()).find(|&inner| self.blocks[inner].consumers == [source]),
            _ => None,
        }
    }

    /// Whether each group, window and set of duplicates of the block lies on one shard, when `driver` drives the block.
    pub fn keeps_partitions(&self, block: BlockId, driver: SourceId) -> bool {
        let keys: Vec<_> = self.key_vars(driver).into_iter().map(|key| self.equals(key)).collect();
        let has_key = |partition: &Vec<VarId>| keys.iter().all(|key| partition.iter().any(|var| key.contains(var)));
        self.blocks[block].partitions.iter().all(has_key)
    }

    /// The blocks from `driver`'s up to `root`, if each row that `root` joins comes from exactly one row or key of
    /// `driver`. Only then is the result the union of the shards' results.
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

    /// The column that the reference at `span` means.
    pub fn var_at(&self, span: Span) -> Option<VarId> {
        self.references.iter().find(|reference| reference.span == span)?.var
    }

    /// Whether assigning `var` to the key column leaves the value in the same bucket.
    pub fn is_stored_as_is(&self, var: usize, key: &KeyColumn) -> bool {
        self.vars[var].family == Some(key.kind.family()) && key.typmod == -1 && !self.vars[var].nullable
    }
}
