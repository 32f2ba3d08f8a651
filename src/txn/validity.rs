//! What the running statement's choice of shards depends on, so that the transaction can tell when the choice is stale.
//!
//! Invariant: no statement uses a row's old shard under a snapshot from after a move's cutover. A writer of moving keys
//! takes the source's write fence, which blocks the cutover until its transaction ends. A reader takes no lock: once it
//! has its snapshots, it checks that there has been no cutover, or else starts again. REPEATABLE READ goes on reading
//! by the shard map that its snapshots show.

use crate::cluster::IndexRead;
use crate::placement::ShardId;

#[derive(Default)]
pub struct RouteValidity {
    /// The oldest version of the catalog that the statement was routed by.
    pub catalog_version: Option<i64>,
    /// The source shard of a running move, if the statement reads moving keys without the write fence.
    pub move_source: Option<ShardId>,
    /// The statement must not be started again, so even its reads take the write fence.
    pub needs_write_fence: bool,
    /// The statement is a query or a write, which unlike some commands can run inside any transaction.
    pub is_query: bool,
    /// The index lookups that chose the statement's shards. They are repeated while the statement takes its snapshots.
    pub index_reads: Vec<IndexRead>,
    /// See [`crate::error::Attempt::may_cross`].
    pub may_cross: bool,
    /// The statement checks its own result, in place of waiting for a two-phase commit that has stalled.
    pub passes_stalled_commits: bool,
    /// How often the statement has been run before.
    pub retries: usize,
    /// A hash of the conflicts that an upsert has found in global indexes, if it has found any.
    pub conflicts: Option<u64>,
}
