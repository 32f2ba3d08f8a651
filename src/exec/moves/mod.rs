//! Moves parts of groups between shards, while clients go on. `docs/architecture.md` tells the steps.
//!
//! Invariant: a row changes shard in the same transaction as the map. So a crash leaves no copy to clear away, and all
//! else that a move stores can be thrown away and made again.

mod admit;
mod balancer;
mod calls;
mod cargo;
mod fittings;
mod hands;
mod job;
mod mover;
mod placing;
mod survey;
mod switch;

pub use admit::Use;
pub use balancer::SAMPLE_EVERY;
