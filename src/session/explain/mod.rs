//! `EXPLAIN`: the plans that the statement runs, and below them the shards' plans for their part.

pub mod report;
pub mod run;
