//! Conditions that a global index can turn into shards, and what shards have said about one execution's values.

use std::cmp::Ordering;
use std::sync::Arc;

use super::key_filter::{KeyList, QueryValues, combinations, values_of};
use super::prune::Question;
use crate::catalog::GlobalIndex;
use crate::placement::{Keys, MOST_KEY_COLUMNS, ShardSet};

/// Beyond this many values, reading every shard is as cheap.
const MOST_KEYS: usize = 10_000;

#[derive(Clone, Debug)]
pub struct IndexLookup {
    pub index: Arc<GlobalIndex>,
    /// For its first keys.
    columns: Vec<Vec<KeyList>>,
    /// The index is that of the rows that they refer to.
    pub is_indirect: bool,
}

/// How far an execution has got in asking shards where its rows are. Each stage comes once at the most.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PruningStage {
    #[default]
    Start,
    RangesCompared,
    IndexesRead,
    /// The row was not where the index said, or the index's answer has been dropped.
    RowMissed,
}

/// What shards have said about where one execution's rows are.
#[derive(Default)]
pub struct Pruning {
    pub stage: PruningStage,
    /// An index, values of its first keys, and the shards that have such rows.
    pub found: Vec<(u32, Keys, ShardSet)>,
    /// How each bound compares with an operand, where that is certain.
    pub orders: Vec<(Question, Vec<Option<Ordering>>)>,
    /// A group, and the only ranges of it to read.
    pub ranges: Option<(u32, Vec<usize>)>,
}

impl IndexLookup {
    /// `None` unless the lists reach every key that an entry is placed by, or for ranges, the first.
    pub(super) fn new(index: &Arc<GlobalIndex>, lists: impl Iterator<Item = Vec<KeyList>>) -> Option<Self> {
        let is_comparable = |field: usize| {
            index.index_table.columns[field].key_type().is_some() && index.local_index.keys[field].hashable
        };
        let usable = lists.enumerate().take_while(|(field, lists)| !lists.is_empty() && is_comparable(*field));
        let columns = Vec::from_iter(usable.map(|(_, lists)| lists).take(MOST_KEY_COLUMNS));
        let distribution = index.distribution();
        let needed = if distribution.group.order.is_some() { &distribution.key[..1] } else { &distribution.key };
        (index.ready && needed.iter().all(|key| key.index < columns.len())).then(|| Self {
            index: index.clone(),
            columns,
            is_indirect: false,
        })
    }

    /// One value of each column names one row at the most, at every moment.
    pub fn is_unique(&self) -> bool {
        self.index.unique
            && !self.index.local_index.deferrable
            && self.columns.len() == self.index.local_index.keys.len()
    }

    pub(super) fn indirect(self) -> Self {
        Self { is_indirect: true, ..self }
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        let (own, theirs) = (self.columns.iter().flatten(), other.columns.iter().flatten());
        (self.index.id, self.is_indirect) == (other.index.id, other.is_indirect)
            && own.map(|list| Arc::as_ptr(&list.terms)).eq(theirs.map(|list| Arc::as_ptr(&list.terms)))
    }

    pub fn keys(&self, inputs: QueryValues) -> Option<Keys> {
        let columns = self.columns.iter().zip(&self.index.index_table.columns);
        combinations(columns.map(|(lists, column)| values_of(lists, column.key_type()?, -1, inputs)))
            .filter(|keys| keys.len() <= MOST_KEYS)
    }
}

impl Pruning {
    /// One key was sought in one index, and was there.
    pub fn names_one_row(&self) -> bool {
        matches!(&self.found[..], [(_, keys, shards)] if keys.len() == 1 && !shards.is_empty())
    }

    pub(super) fn shards(&self, lookup: &IndexLookup, inputs: QueryValues) -> Option<ShardSet> {
        let mut found = self.found.iter().filter(|(id, ..)| *id == lookup.index.id).peekable();
        found.peek()?;
        let keys = lookup.keys(inputs)?;
        found.find(|(_, known, _)| *known == keys).map(|(.., shards)| shards.clone())
    }
}
