//! Resolves a statement's names, and finds which columns limit which.
//!
//! The result is a graph over columns. An edge from `y` to `x` says that only rows in which `x` equals `y` matter to
//! the answer, as far as `x`'s relation is concerned. A seed says the same of `x` and a list of constants. So:
//! - a table is pinned when seeds reach its key;
//! - a table joins on the same shard as another when the other's key reaches its own;
//! - a table can be fetched by the values of any column that reaches one of its own.
//!
//! A missing edge costs speed. A wrong one gives a wrong answer.

mod conditions;
mod from;
mod graph;
mod implicit;
mod indexes;
mod query;
mod scope;
mod writes;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Names;
use super::index_lookup::IndexLookup;
use super::key_filter::{KeyFilter, KeyList};
use super::prune::RangeLimit;
use crate::catalog::{CodeEffects, GlobalIndex, Placement, Table};
use crate::error::Result;
use crate::placement::Family;
use crate::sql::Tokens;
use crate::sql::tree::{Call, Query, Span};

pub type VarId = usize;
pub type SourceId = usize;
pub type BlockId = usize;

#[derive(Default)]
pub struct Analysis {
    pub vars: Vec<Var>,
    pub sources: Vec<Source>,
    /// Each comes before all that is nested in it. The first is the statement.
    pub blocks: Vec<Block>,
    /// The column references in the statement's own text.
    pub references: Vec<Reference>,
    /// Keys that the statement stores: of new rows, and assigned by updates.
    pub stored_keys: Vec<KeyFilter>,
    /// Of all the functions that it calls.
    pub effects: CodeEffects,
    /// Literals whose value, and not only whose presence, the analysis relied on.
    pub fixed: Vec<usize>,
    /// The tokens of its own text that run code of the home shard, without a call by name.
    pub implicit_home: BTreeSet<usize>,
    /// It calls a function by name.
    pub has_calls: bool,
    /// It writes an aggregate as a column, as in `t.count`.
    pub hides_aggregate: bool,
}

/// A column of a [`Source`].
pub struct Var {
    pub source: SourceId,
    pub name: String,
    pub family: Option<Family>,
    /// An outer join can make it NULL.
    pub nullable: bool,
    pub used: bool,
    inflow: Vec<VarId>,
    outflow: Vec<VarId>,
    seeds: Vec<KeyList>,
    limits: Vec<RangeLimit>,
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
    pub filters: Vec<Span>,
    pub mention: Option<Mention>,
    /// The relations whose rows its own lie beside, beyond those whose key reaches its key.
    parents: Vec<SourceId>,
    lookup: Option<IndexLookup>,
}

/// Where the statement names a relation.
#[derive(Clone, Copy)]
pub struct Mention {
    /// With its alias and sample.
    pub span: Span,
    /// It stands in `TABLE name`.
    pub whole_query: bool,
}

pub enum SourceKind {
    Table(Arc<Table>),
    View(Arc<Table>, BlockId),
    /// A system or temporary relation, which only the home shard can read.
    Unknown,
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
    pub feeds: Vec<SourceId>,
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
    family: Option<Family>,
    /// Columns that it can limit, if any can be: in a set operation, one in each branch.
    limits: Vec<VarId>,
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
}

pub fn analyse(names: Names, tokens: Tokens, query: &Query) -> Result<Analysis> {
    let mut resolver = Resolver {
        names,
        found: Analysis::default(),
        frames: Vec::new(),
        ctes: Vec::new(),
        view: None,
        owners: Vec::new(),
    };
    resolver.whole_query(tokens, query, None)?;
    resolver.found.add_ties(names.catalog);
    resolver.found.add_lookups(names.catalog, tokens);
    Ok(resolver.found)
}

struct Resolver<'a> {
    names: Names<'a>,
    found: Analysis,
    frames: Vec<scope::ScopeFrame>,
    ctes: Vec<scope::CteBinding>,
    view: Option<SourceId>,
    /// The block whose column each reference so far has meant.
    owners: Vec<BlockId>,
}

impl Analysis {
    /// The column that the statement names there.
    pub fn var_at(&self, span: Span) -> Option<VarId> {
        self.references.iter().find(|reference| reference.span == span)?.var
    }
}

impl Names<'_> {
    pub fn is_aggregate(&self, call: &Call) -> bool {
        // These two are syntax, and no catalog lists them.
        let is_json = ["json_arrayagg", "json_objectagg"].contains(&call.name.name.as_str());
        let plain = is_json || call.distinct || call.ordered || call.filter.is_some();
        call.over.is_none() && (plain || self.catalog.functions(&call.name).any(|function| function.aggregate))
    }
}

impl Source {
    pub fn table(&self) -> Option<&Arc<Table>> {
        match &self.kind {
            SourceKind::Table(table) => Some(table),
            _ => None,
        }
    }

    /// Each copy of a reference table has system columns of its own. The home shard's are the ones that count.
    pub fn needs_first_copy(&self) -> bool {
        self.table().is_some_and(|table| table.placement == Placement::Reference)
            && self.system_columns.iter().any(|&name| name != "tableoid")
    }

    pub fn is_distributed(&self) -> bool {
        self.table().is_some_and(|table| table.distribution().is_some())
    }
}
