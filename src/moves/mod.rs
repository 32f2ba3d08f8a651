//! What to move, and the SQL that moves it. Pure: `exec::moves` does the work.

mod balance;
mod freight;
mod loads;
mod ranges;
mod rows;
mod samples;

use std::collections::BTreeMap;

pub use balance::{drain, legs, rebalance};
pub use freight::{Freight, SPAN};
pub use loads::{History, Sampler};
pub use ranges::{deal, merge, oversized};
pub use rows::{insert_sql, rows_sql};
pub use samples::{cuts_sql, sizes_sql};

use crate::catalog::Group;

/// By group, the bytes of each part's rows, without their indexes.
#[derive(Default)]
pub struct Sizes(pub BTreeMap<u32, Vec<u64>>);

impl Sizes {
    /// All zero if the group's parts have changed since.
    pub fn of(&self, group: &Group) -> Vec<u64> {
        let known = self.0.get(&group.id).filter(|sizes| sizes.len() == group.owners.len());
        known.cloned().unwrap_or_else(|| vec![0; group.owners.len()])
    }
}
