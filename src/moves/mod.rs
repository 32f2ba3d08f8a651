//! Moves buckets and ranges between shards, while clients go on. `docs/architecture.md` tells the steps.
//!
//! Invariant: a row changes shard in the same transaction as the map. So a crash leaves no copy to clear away, and all
//! else that a move stores can be thrown away and made again.

mod balance;
mod balancer;
mod calls;
mod cargo;
mod fittings;
mod freight;
mod hands;
mod job;
mod journal;
mod loads;
mod mover;
mod ranges;
mod samples;
mod sizes;
mod start;
mod survey;
mod switch;
mod waiting;

pub use balancer::run_moves;
pub use calls::{MoveOrder, run_move_order, show_rebalancing};
pub use hands::number;
pub use journal::bytes_moving;
pub use start::{new_job, rank_points, start_job};
pub use waiting::{await_job, await_other_jobs};

pub use loads::Sampler;
