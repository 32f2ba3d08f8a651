//! The command line: `serve` and its shard map, `check` and `dev`.

mod check;
mod dev;
mod shard_map;
mod upgrade;
