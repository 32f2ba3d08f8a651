//! `EXPLAIN`: pgweave's plans for the statement, followed by the shards' plans for their fragments.

pub mod formats;
mod report;
pub mod run;
