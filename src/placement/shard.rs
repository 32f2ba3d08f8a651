//! Shard identifiers and sets of them.
//!
//! Invariant: a set has one representation, so that the derived `Eq` and `Hash` compare members.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub u16);

impl ShardId {
    pub const HOME: Self = Self(0);

    pub fn index(self) -> usize {
        self.0.into()
    }
}

const INLINE_WORDS: usize = 2;

/// A bit set that allocates only for ids from 128 up.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ShardSet {
    inline: [u64; INLINE_WORDS],
    /// Never ends in a zero word.
    spilled: Vec<u64>,
}

impl ShardSet {
    pub fn one(id: ShardId) -> Self {
        Self::from_iter([id])
    }

    pub fn insert(&mut self, id: ShardId) {
        let word = id.index() / 64;
        let bits = match word.checked_sub(INLINE_WORDS) {
            None => &mut self.inline[word],
            Some(word) => {
                self.spilled.resize(self.spilled.len().max(word + 1), 0);
                &mut self.spilled[word]
            }
        };
        *bits |= 1 << (id.0 % 64);
    }

    pub fn contains(&self, id: ShardId) -> bool {
        self.words().nth(id.index() / 64).is_some_and(|bits| bits >> (id.0 % 64) & 1 == 1)
    }

    pub fn len(&self) -> usize {
        self.words().map(|bits| bits.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.words().all(|bits| bits == 0)
    }

    pub fn first(&self) -> Option<ShardId> {
        self.iter().next()
    }

    /// The only member, if the set has exactly one.
    pub fn only(&self) -> Option<ShardId> {
        self.first().filter(|_| self.len() == 1)
    }

    pub fn union_with(&mut self, other: &Self) {
        self.spilled.resize(self.spilled.len().max(other.spilled.len()), 0);
        self.words_mut().zip(other.words()).for_each(|(ours, theirs)| *ours |= theirs);
    }

    pub fn without(&self, id: ShardId) -> Self {
        self.iter().filter(|&other| other != id).collect()
    }

    /// The members in ascending order, which is the order that locks are taken in.
    pub fn iter(&self) -> impl Iterator<Item = ShardId> + Clone + '_ {
        self.words().enumerate().flat_map(|(word, mut bits)| {
            std::iter::from_fn(move || {
                let lowest = bits.trailing_zeros() as u16;
                bits &= bits.checked_sub(1)?;
                Some(ShardId(word as u16 * 64 + lowest))
            })
        })
    }

    fn words(&self) -> impl Iterator<Item = u64> + Clone + '_ {
        self.inline.iter().chain(&self.spilled).copied()
    }

    fn words_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        self.inline.iter_mut().chain(&mut self.spilled)
    }
}

impl FromIterator<ShardId> for ShardSet {
    fn from_iter<I: IntoIterator<Item = ShardId>>(ids: I) -> Self {
        let mut set = Self::default();
        ids.into_iter().for_each(|id| set.insert(id));
        set
    }
}

impl fmt::Debug for ShardSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|id| id.0)).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(ids: &[u16]) -> ShardSet {
        ids.iter().copied().map(ShardId).collect()
    }

    #[test]
    fn members_come_out_ascending() {
        let mut shards = set(&[u16::MAX, 64, 0]);
        shards.union_with(&set(&[128, 127, 64]));
        assert_eq!(shards.iter().map(|id| id.0).collect::<Vec<_>>(), [0, 64, 127, 128, u16::MAX]);
        assert_eq!((shards.len(), shards.first(), shards.only()), (5, Some(ShardId::HOME), None));
        assert!(shards.contains(ShardId(128)) && !shards.contains(ShardId(129)));
    }
}
