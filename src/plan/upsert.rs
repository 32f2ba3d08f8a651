//! `ON CONFLICT` with a global index as its arbiter.

use crate::bind::ColumnGraph;
use crate::sql::tree::{Arbiter, Body, Query};

/// An `ON CONFLICT` whose conflicting rows may be on other shards than the new rows.
pub struct Upsert {
    pub arbiters: Vec<u32>,
    /// The statement's own `DO UPDATE` can violate an arbiter, so a violation need not come from a race.
    pub can_break: bool,
    /// So can another write in the same statement.
    pub has_other_writes: bool,
    /// The clause has no conflict target, so it skips a duplicate in any unique index.
    pub skips_any: bool,
}

impl Upsert {
    pub(super) fn find(query: &Query, graph: &ColumnGraph) -> Option<Self> {
        let indexes = Vec::from_iter(graph.blocks.iter().flat_map(|block| &block.arbiters));
        let (mut can_break, mut skips_any) = (false, false);
        query.walk(&mut |query| {
            let Body::Insert(insert) = &query.body else { return };
            skips_any |= insert.on_conflict.iter().any(|conflict| matches!(conflict.arbiter, Arbiter::Any));
            for assignment in insert.on_conflict.iter().flat_map(|conflict| &conflict.assignments) {
                let is_kept =
                    assignment.value.as_column().is_some_and(|value| value.parts.last() == assignment.columns.first());
                can_break |= !is_kept
                    && indexes
                        .iter()
                        .any(|index| assignment.columns.iter().any(|name| index.local_index.uses.contains(name)));
            }
        });
        (!indexes.is_empty()).then(|| Self {
            arbiters: indexes.iter().map(|index| index.id).collect(),
            can_break,
            has_other_writes: graph.blocks.iter().filter(|block| block.writes).count() > 1,
            skips_any,
        })
    }
}
