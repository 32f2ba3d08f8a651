//! What a write obliges global indexes and followers to do.

use crate::bind::ColumnGraph;
use crate::sql::tree::{Arbiter, Body, Query};

/// An `ON CONFLICT` whose conflicts may be on other shards than its rows.
pub struct Upsert {
    pub arbiters: Vec<u32>,
    /// Its own update can break one of them, so a conflict need not come from a race.
    pub can_break: bool,
    /// It names no key, so it skips a duplicate of any.
    pub skips_any: bool,
}

impl Upsert {
    pub(super) fn find(query: &Query, graph: &ColumnGraph) -> Option<Self> {
        let indexes = Vec::from_iter(graph.blocks.iter().flat_map(|block| &block.arbiters));
        let mut can_break = graph.blocks.iter().filter(|block| block.writes).count() > 1;
        let mut skips_any = false;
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
            skips_any,
        })
    }
}
