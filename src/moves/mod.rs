//! Moves shard ranges (hash buckets or key ranges) between shards, while clients keep reading and writing.
//!
//! Invariant: a row changes shard in the same transaction as the map. So a crash leaves no copied rows to clean up, and
//! everything else that a move stores can be discarded and built again.
//!
//! `start` records a job in the map, and `scheduler` picks it up. For each source shard, `job` then installs the
//! `capture_triggers`, scans the tables into a `move_set`, and runs one `cutover` after another.

mod calls;
mod capture_triggers;
mod copier;
mod cutover;
mod job;
mod journal;
mod move_set;
mod range_load;
mod rebalance;
mod run_as_owner;
mod sampling;
mod scheduler;
mod sizes;
mod split_merge;
mod start;
mod waiting;
mod worker;

pub use calls::{MoveRequest, run_move_request, show_rebalancing};
pub use journal::bytes_moving;
pub use range_load::Sampler;
pub use run_as_owner::number;
pub use scheduler::run_moves;
pub use start::{new_job, rank_points, start_job};
pub use waiting::{await_job, await_other_jobs};
