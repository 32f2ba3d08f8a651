//! Which shards a SERIALIZABLE transaction has used, and which its kind tends to use.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::cluster::Ticket;
use crate::placement::ShardSet;
use crate::wire::Oid;

/// After this many transactions on one shard, the next is expected to stay on one shard too.
const TRUSTED_AFTER: i32 = 30;
/// After a transaction on several shards, it takes this many more. That bounds the rate of wrong guesses.
const PENALTY: i32 = 1000;

/// How the SERIALIZABLE transactions that began with a statement of one shape have gone.
#[derive(Default)]
pub struct FootprintHistory {
    one_shard_streak: AtomicI32,
}

#[derive(Default)]
pub struct Footprint {
    /// The history of the transaction's first statement.
    pub history: Option<Arc<FootprintHistory>>,
    /// The shards where the transaction may have used users' rows. A shard that has only served a global index is not one.
    pub(super) shards: ShardSet,
    /// When the transaction took its snapshot, if it did so on one shard only.
    pub(super) narrow_since: Option<Ticket>,
    /// A statement may have written, at a time when the transaction was not read-only.
    pub(super) has_written: bool,
    /// The tables of the statements that have not written.
    pub tables_read: BTreeSet<Oid>,
}

impl Footprint {
    /// During an outage, it is enough that no transaction of this kind is known to have used several shards.
    pub(super) fn expects_one_shard(&self, is_outage: bool) -> bool {
        let needed = if is_outage { 0 } else { TRUSTED_AFTER };
        self.history.as_ref().is_some_and(|history| history.one_shard_streak.load(Relaxed) >= needed)
    }

    pub(super) fn note_second_shard(&self) {
        self.history.iter().for_each(|history| history.one_shard_streak.store(-PENALTY, Relaxed));
    }

    pub(super) fn note_commit(&self) {
        if let Some(history) = self.history.as_ref().filter(|_| self.shards.len() == 1) {
            let longer = |streak| (streak < TRUSTED_AFTER).then_some(streak + 1);
            history.one_shard_streak.fetch_update(Relaxed, Relaxed, longer).ok();
        }
    }
}
