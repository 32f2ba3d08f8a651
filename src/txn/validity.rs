//! What the running statement's choice of shards rests on, so that the transaction can tell when it no longer holds.
//!
//! No statement may use a row's old shard under a snapshot from after a move's cutover. A writer of keys that are
//! leaving takes the source's write fence, which keeps every cutover away until its transaction ends. A reader holds
//! nothing: once it has its snapshots it makes sure that there has been no cutover, or else starts again. REPEATABLE READ
//! goes on reading by the map that its snapshot shows.

use crate::cluster::IndexRead;
use crate::placement::ShardId;

#[derive(Default)]
pub struct RouteValidity {
    /// The first version of the catalog that the statement was routed by.
    pub catalog_version: Option<i64>,
    /// The statement reads keys that are leaving this shard.
    pub move_source: Option<ShardId>,
    /// The statement must not be started again, so even its reads take the write fence.
    pub needs_write_fence: bool,
    /// The reads of global indexes that chose its shards. They are repeated while it takes its snapshots.
    pub index_reads: Vec<IndexRead>,
}
