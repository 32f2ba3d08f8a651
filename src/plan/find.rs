//! Conditions that a global index can turn into shards, and what shards have said about one execution's values.

use std::cmp::Ordering;
use std::sync::Arc;

use super::pin::{Inputs, KeyList, combinations, values_of};
use super::prune::Question;
use crate::catalog::GlobalIndex;
use crate::placement::{Key, MOST_KEY_COLUMNS, ShardSet};

/// Beyond this many values, reading every shard is as cheap.
const MOST_KEYS: usize = 10_000;

pub type Keys = Vec<Vec<Key<'static>>>;

#[derive(Clone, Debug)]
pub struct Finder {
    pub index: Arc<GlobalIndex>,
    /// For its first keys.
    columns: Vec<Vec<KeyList>>,
    /// The index is that of the rows that they refer to.
    pub is_indirect: bool,
}

#[derive(Default)]
pub struct Known {
    /// An index, values of its first keys, and the shards that have such rows.
    pub found: Vec<(u32, Keys, ShardSet)>,
    /// How each bound compares with an operand, where that is certain.
    pub orders: Vec<(Question, Vec<Option<Ordering>>)>,
    /// A group, and the only ranges of it to read.
    pub ranges: Option<(u32, Vec<usize>)>,
}

impl Finder {
    /// `None` unless the lists reach every key that an entry is placed by, or for ranges, the first.
    pub(super) fn new(index: &Arc<GlobalIndex>, lists: impl Iterator<Item = Vec<KeyList>>) -> Option<Self> {
        let is_comparable =
            |field: usize| index.side.columns[field].key_type().is_some() && index.twin.keys[field].hashable;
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
        self.index.unique && !self.index.twin.deferrable && self.columns.len() == self.index.twin.keys.len()
    }

    pub(super) fn indirect(self) -> Self {
        Self { is_indirect: true, ..self }
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        let (own, theirs) = (self.columns.iter().flatten(), other.columns.iter().flatten());
        (self.index.id, self.is_indirect) == (other.index.id, other.is_indirect)
            && own.map(|list| Arc::as_ptr(&list.terms)).eq(theirs.map(|list| Arc::as_ptr(&list.terms)))
    }

    pub fn keys(&self, inputs: Inputs) -> Option<Keys> {
        let columns = self.columns.iter().zip(&self.index.side.columns);
        combinations(columns.map(|(lists, column)| values_of(lists, column.key_type()?, -1, inputs)))
            .filter(|keys| keys.len() <= MOST_KEYS)
    }
}

impl Known {
    pub(super) fn shards(&self, finder: &Finder, inputs: Inputs) -> Option<ShardSet> {
        let mut found = self.found.iter().filter(|(id, ..)| *id == finder.index.id).peekable();
        found.peek()?;
        let keys = finder.keys(inputs)?;
        found.find(|(_, known, _)| *known == keys).map(|(.., shards)| shards.clone())
    }
}
