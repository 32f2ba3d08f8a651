//! The steps of a statement that no one shard can run as it is.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::key_values::QueryValues;
use super::locked_table::{LockedTable, RecheckValue};
use super::pruning::Pruning;
use super::shard_pruning::shards_of;
use crate::bind::KeyFilter;
use crate::catalog::{Distribution, GlobalIndex, Table};
use crate::placement::{ShardId, ShardSet, TimeSettings};
use crate::sql::{LockStrength, ShardSql, Token, Tokens};
use crate::value::SortRule;
use crate::wire::{Arguments, Description, Formats, Oid};

/// The subplans run in order, and each leaves an intermediate result in the proxy. Then the root gives the answer.
///
/// The subplans are a list, and not nested nodes, because how snapshots are taken depends on all of them at once.
pub struct DistributedPlan {
    pub subplans: Vec<Subplan>,
    pub root: Root,
    /// The parameters and columns of the client's statement.
    pub description: Arc<Description>,
    /// Tables may be read in several steps, which must then all see one snapshot.
    pub stepwise: bool,
    /// The text that the key filters refer to: the client's, with some views replaced by their definitions.
    pub text: String,
    pub tokens: Arc<Vec<Token>>,
    /// The plan's last run was quick enough to share a round trip with other clients' runs.
    pub was_quick: AtomicBool,
}

pub struct Subplan {
    pub fragment: Fragment,
    /// The type in whose binary format each column is transferred.
    pub columns: Vec<Oid>,
    /// Without this, the rows are broadcast to every shard that uses them.
    pub repartition: Option<Repartition>,
    /// The same read, filtered by the join keys from other subplans. It is right only while those keys stay the same.
    pub semijoin: Option<Fragment>,
    /// It may raise an error of a subquery that Postgres would never have run.
    pub may_fail_early: bool,
}

/// Each row goes only to the shard of its key.
#[derive(Clone)]
pub struct Repartition {
    pub distribution: Arc<Distribution>,
    /// The columns that hold the key, as [`crate::placement::key_sql`] gives it.
    pub key: Vec<usize>,
    /// For `ON CONFLICT`: unique global indexes, each with the column that holds a row's entry. A row goes to the shard
    /// of the row that it conflicts with.
    pub arbiters: Vec<(Arc<GlobalIndex>, usize)>,
    /// The column that holds a `pgweave.row_id`. A row that has one goes to that shard, whatever its key.
    pub row_id: Option<usize>,
}

impl Repartition {
    pub fn new(distribution: &Arc<Distribution>, key: Vec<usize>) -> Self {
        Self { distribution: distribution.clone(), key, arbiters: Vec::new(), row_id: None }
    }

    /// Whether shards must be asked where the rows go, because the proxy cannot compute it.
    pub fn needs_lookup(&self) -> bool {
        !self.arbiters.is_empty() || !self.distribution.is_computable()
    }
}

/// SQL for some shards. It has the client's parameters, and after them one array for each input.
pub struct Fragment {
    pub sql: ShardSql,
    /// For each input, a subplan and one of its columns. In a repartitioned subplan, the column after the last is each
    /// row's position.
    pub inputs: Vec<(usize, usize)>,
    pub target: Target,
    pub work: Work,
    pub fallback: Fallback,
    /// The SQL may have `FOR UPDATE` or the like, since the statement has such a query that no step locks for.
    pub locks_in_place: bool,
}

/// How a write runs again, after its run on all of its shards at once has been undone. That happens if it had to wait
/// for a lock, which could end in a deadlock across shards, or if its own snapshot would not do.
#[derive(Clone)]
pub enum Fallback {
    /// The write has only its usual way.
    None,
    /// The same SQL, on one shard after the other. For a write whose rows do not depend on when it starts.
    InTurn,
    FromSnapshot(Arc<SnapshotWrite>),
}

/// A write that reads only what the statement's snapshot shows. Each shard gets back the rows that its own part of a
/// subplan has given.
pub struct SnapshotWrite {
    /// The first subplan lists rows of this table, which are then locked. Its columns are `tableoid`, `ctid`, whether
    /// the locked version is a newer one, and the old values by which such a row is rechecked.
    pub locks: Option<(Arc<Table>, LockStrength)>,
    /// The subplans are numbered from this on, after the plan's earlier ones.
    pub first: usize,
    pub subplans: Vec<Subplan>,
    pub write: Fragment,
}

#[derive(Clone)]
pub enum Target {
    Any,
    Home,
    Shard(ShardId),
    Pruned(KeyFilter),
    /// The shards that this subplan's rows were repartitioned to.
    Repartitioned(usize),
    /// The shards on which this subplan has locked its rows.
    Locked(usize),
    /// The proxy locks the rows and gives them. The fragment's SQL reads none, and only has Postgres check the query.
    LockRows(Arc<LockRows>),
}

/// A query with `FOR UPDATE` or the like. Its rows are listed without locks, locked in their order, and checked again
/// if they have changed. The plans in it have the parameters of its fragment, and then their own.
pub struct LockRows {
    /// Each row is the query's `width` columns, and then hidden ones of type text. If the query is limited, one more
    /// parameter says how many rows to list.
    pub candidates: DistributedPlan,
    pub width: usize,
    /// The query, or a subquery of it, has `ORDER BY`.
    pub is_ordered: bool,
    /// In the order in which each candidate's rows are locked.
    pub tables: Vec<LockedTable>,
    /// Runs the query on given rows of its relations. It has an array parameter for each of `values`, and each of its
    /// rows ends with its position in those arrays.
    pub recheck: DistributedPlan,
    pub values: Vec<RecheckValue>,
    /// `recheck` has subqueries whose rows are on the candidate's own shard, and so runs there.
    pub rechecks_in_place: bool,
    /// The candidates lack the volatile outputs, so `recheck` must compute every row.
    pub computes_late: bool,
    pub counts: LockCounts,
    /// The enclosing query reads no more rows than this.
    pub most: Option<u64>,
    /// For `WITH TIES`, the hidden column that is equal in tied rows.
    pub rank: Option<usize>,
    pub outer: Option<OuterRows>,
}

/// A correlated query runs once for each of these rows. The last column names the row, and is added to the query's own
/// rows. The others are parameters of the query's plans.
pub struct OuterRows {
    pub plan: DistributedPlan,
    /// The enclosing query reads no more rows than this, of all runs together.
    pub most: Option<u64>,
}

/// The `LIMIT` and `OFFSET` of [`LockRows`].
pub enum LockCounts {
    Constant(LimitClause),
    /// Gives one row with both.
    Computed(Box<DistributedPlan>),
}

impl LockRows {
    pub fn is_limited(&self) -> bool {
        self.most.is_some() || !matches!(self.counts, LockCounts::Constant(LimitClause { limit: None, .. }))
    }

    /// The fragments of its plans that read tables, each with the shards that it may run on.
    pub fn reads(&self, values: QueryValues) -> Vec<(&Fragment, ShardSet)> {
        let counts = if let LockCounts::Computed(plan) = &self.counts { Some(&**plan) } else { None };
        let recheck = Some(&self.recheck).filter(|_| !self.rechecks_in_place);
        let (outer, mut reads) = (self.outer.as_ref().map(|outer| &outer.plan), Vec::new());
        for plan in [&self.candidates].into_iter().chain(counts).chain(recheck).chain(outer) {
            let values = plan.values(values.arguments, values.time, values.pruning);
            for fragment in plan.fragments().filter(|fragment| fragment.work != Work::Compute) {
                match &fragment.target {
                    Target::LockRows(inner) => reads.extend(inner.reads(values)),
                    _ => reads.push((fragment, fragment.known_shards(values))),
                }
            }
        }
        reads
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// The fragment needs no snapshot: it reads no table, or only rows that are locked.
    Compute,
    Read,
    /// See [`Target::LockRows`].
    Lock,
    /// The fragment writes rows that it is given.
    Store,
    /// The fragment writes rows that it finds on its shard, and signals when it has taken its snapshot.
    Modify,
}

/// The last step, whose rows go to the client. The proxy holds one row from each shard at a time.
pub struct Root {
    pub fragment: Fragment,
    /// Each shard's rows are sorted by these binary columns, which follow the client's. If empty, rows are sent as they
    /// arrive.
    pub order: Vec<SortRule>,
    /// The `LIMIT` and `OFFSET` that the proxy applies.
    pub window: Option<LimitClause>,
    /// The first sort key is the first column of a key that is placed by range, so ranges can be read in turn.
    pub follows_ranges: bool,
    /// The command tag, without its count.
    pub verb: &'static str,
}

pub struct LimitClause {
    pub limit: Option<Count>,
    pub offset: Option<Count>,
}

#[derive(Clone, Copy)]
pub enum Count {
    Fixed(u64),
    /// A parameter of an integer type.
    Parameter(usize),
}

impl DistributedPlan {
    /// A query that one shard can run as it is. Unlike a relay, this plan can read under a shared snapshot.
    pub fn whole_read(sql: ShardSql, shard: ShardId, description: Arc<Description>) -> Self {
        let (target, work, fallback) = (Target::Shard(shard), Work::Read, Fallback::None);
        let fragment = Fragment { sql, inputs: Vec::new(), target, work, fallback, locks_in_place: false };
        let root = Root { fragment, order: Vec::new(), window: None, follows_ranges: false, verb: "SELECT" };
        let (subplans, text, tokens, was_quick) = Default::default();
        Self { subplans, root, description, stepwise: true, text, tokens, was_quick }
    }

    pub fn fragments(&self) -> impl Iterator<Item = &Fragment> {
        self.subplans.iter().map(|subplan| &subplan.fragment).chain([&self.root.fragment])
    }

    pub fn writes(&self) -> bool {
        self.fragments().any(|fragment| fragment.work.writes())
    }

    /// The first fragment that reads or writes a table, and the plan that has it.
    pub fn first_use_of_tables(&self) -> (&Self, &Fragment) {
        let first = self.fragments().find(|fragment| fragment.work != Work::Compute).unwrap_or(&self.root.fragment);
        match &first.target {
            Target::LockRows(lock_rows) => lock_rows.candidates.first_use_of_tables(),
            _ => (self, first),
        }
    }

    pub fn has_lock_step(&self) -> bool {
        self.fragments().any(|fragment| fragment.work == Work::Lock)
    }

    /// Whether a later step would see what has been committed since the first began, unless the statement keeps a
    /// snapshot. Subplans that only read, and come before any write, share one statement instead.
    pub fn needs_snapshot(&self) -> bool {
        let steps = || self.fragments().map(|fragment| fragment.work).filter(|&work| work != Work::Compute);
        let reads_late = || steps().skip_while(|work| !work.writes()).any(|work| work == Work::Read);
        let root_reads_late = || self.root.fragment.work == Work::Read && steps().count() > 1;
        !self.stepwise
            && (self.has_lock_step()
                || steps().skip(1).any(|work| work == Work::Modify)
                || reads_late()
                || root_reads_late())
    }

    /// One execution's values, as the plan's key filters read them.
    pub fn values<'a>(
        &'a self,
        arguments: &'a Arguments,
        time: &'a TimeSettings,
        pruning: &'a Pruning,
    ) -> QueryValues<'a> {
        let tokens = Tokens { text: &self.text, list: &self.tokens };
        QueryValues { tokens, arguments, types: &self.description.parameters, time, pruning }
    }

    /// The client's formats, and binary for the sort keys that follow its columns.
    pub fn root_formats(&self, formats: &Formats) -> Formats {
        formats.then_binary(self.description.columns.as_ref().map_or(0, Vec::len), self.root.order.len())
    }

    pub fn note_speed(&self, is_quick: bool) {
        self.was_quick.store(is_quick, Relaxed);
    }
}

impl Fragment {
    /// The target shards, as far as they are known before any subplan has run. Empty if any shard will do, or if a
    /// subplan decides.
    pub fn known_shards(&self, values: QueryValues) -> ShardSet {
        match &self.target {
            Target::Home => ShardSet::one(ShardId::HOME),
            &Target::Shard(shard) => ShardSet::one(shard),
            Target::Pruned(filter) => shards_of(filter, values),
            Target::LockRows(lock_rows) => {
                lock_rows.reads(values).iter().flat_map(|(_, shards)| shards.iter()).collect()
            }
            Target::Any | Target::Repartitioned(_) | Target::Locked(_) => ShardSet::default(),
        }
    }
}

impl Work {
    pub fn writes(self) -> bool {
        matches!(self, Self::Store | Self::Modify)
    }
}
