//! What recovery and readers must know of this proxy's own two-phase commits.

use std::sync::Arc;

use super::commit_order::Turn;
use super::shard::UnfinishedCommit;
use super::{Cluster, Gid};
use crate::placement::{ShardId, ShardSet};

/// A two-phase commit that is under way. While this value lives, this proxy's recovery leaves the commit's prepared
/// transactions alone, unless they hold up readers.
pub struct OwnCommit {
    cluster: Arc<Cluster>,
    gid: Gid,
    turn: Option<Turn>,
    /// The prepared shards that have yet to apply a decision that may have been made.
    pending: ShardSet,
    /// Whether the transaction committed, once that is known.
    pub outcome: Option<bool>,
}

impl OwnCommit {
    pub fn new(cluster: &Arc<Cluster>, gid: &Gid) -> Self {
        cluster.committing.insert(gid.to_string());
        Self { cluster: cluster.clone(), gid: gid.clone(), turn: None, pending: ShardSet::default(), outcome: None }
    }

    /// Call just before the decision is sent.
    pub fn decide(&mut self, prepared: &ShardSet) {
        (self.turn, self.pending) = (Some(self.cluster.order.decide(prepared)), prepared.clone());
    }

    pub fn note_finished(&mut self, shard: ShardId) {
        self.pending = self.pending.without(shard);
    }
}

impl Drop for OwnCommit {
    fn drop(&mut self) {
        for shard in self.pending.iter().filter(|_| self.outcome != Some(false)) {
            let turn = self.cluster.order.decide(&ShardSet::one(shard));
            let unfinished = UnfinishedCommit { outcome: self.outcome, _turn: turn };
            self.cluster.shard(shard).unfinished.lock().insert(self.gid.to_string(), unfinished);
        }
        self.cluster.committing.remove(self.gid.as_str());
    }
}
