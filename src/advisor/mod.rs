//! Which statements a proxy has seen, and which distribution column would suit them. Knows nothing of connections.

mod ranking;
mod workload;

pub use ranking::{ColumnStats, Statistics, rank};
pub use workload::{Shape, Tier, Workload, without_literals};
