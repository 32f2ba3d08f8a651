//! What a write on one shard obliges the others to do, in the same transaction.

mod reference;
mod strays;

pub use strays::Departures;

use crate::moves::{insert_sql, rows_sql};

const TAKEN_AT_ONCE: usize = 10_000;
