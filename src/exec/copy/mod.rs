//! `COPY` in both directions.

pub mod from;
pub mod held;
pub mod line_map;
pub mod options;
pub mod router;
pub mod shard_copies;
pub mod to;
