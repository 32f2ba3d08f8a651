//! What a write obliges global indexes and followers to do.

use std::sync::Arc;

use super::analysis::Analysis;
use crate::catalog::{Catalog, ColocatedBy, GlobalIndex, Table, TableColumn};
use crate::sql::Tokens;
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
    pub(super) fn find(tokens: Tokens, query: &Query, analysis: &Analysis) -> Option<Self> {
        let indexes = Vec::from_iter(analysis.blocks.iter().flat_map(|block| &block.arbiters));
        let mut can_break = analysis.blocks.iter().filter(|block| block.writes).count() > 1;
        let mut skips_any = false;
        query.walk(&mut |query| {
            let Body::Insert(insert) = &query.body else { return };
            skips_any |= insert.on_conflict.iter().any(|conflict| matches!(conflict.arbiter, Arbiter::Any));
            for assignment in insert.on_conflict.iter().flat_map(|conflict| &conflict.assignments) {
                let is_kept = tokens
                    .column(assignment.value.span)
                    .is_some_and(|value| value.parts.last() == assignment.columns.first());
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

/// A plain `UPDATE` of columns that no global index has, and that no foreign key can refer to.
pub(super) fn leaves_indexes_alone(catalog: &Catalog, query: &Query, analysis: &Analysis) -> bool {
    let target = analysis.sources.iter().filter(|source| source.target).map(|source| source.table());
    let (Body::Update(_), [Some(table)], false) = (&query.body, &Vec::from_iter(target)[..], analysis.effects.changes)
    else {
        return false;
    };
    let (root, assigned) = (catalog.root(table), &analysis.blocks[0].assigned);
    let is_changed = |column: &TableColumn| column.generated || assigned.contains(&column.name);
    let is_indexed = |index: &Arc<GlobalIndex>| {
        let fields = index.fields.iter().filter_map(|field| root.columns.get(field.column?));
        fields.chain(index.local_index.uses.iter().filter_map(|name| root.column(name))).any(is_changed)
    };
    let has_side_effects = |table: &&Arc<Table>| {
        let keys = table.uniques.iter().flat_map(|unique| &unique.columns).chain(&table.partition_key);
        !table.triggers.is_empty()
            || table.has_rules
            || !table.check_functions.is_empty()
            || keys.filter_map(|name| table.column(name)).any(is_changed)
    };
    !catalog.indexes_of(root).iter().any(is_indexed) && !catalog.tree(root).iter().any(has_side_effects)
}

/// Deleting the table's rows can set a follower's key to NULL, which sends that row to the home shard.
pub(super) fn frees_children(catalog: &Catalog, table: &Table) -> bool {
    let is_freed = |child_table: &Table| {
        child_table
            .foreign_keys
            .iter()
            .any(|link| link.overwrites() && catalog.colocated_by(child_table, link) == Some(ColocatedBy::Parent))
    };
    catalog.effects_of_use(table, true).writes.iter().filter_map(|&oid| catalog.table(oid)).any(|table| is_freed(table))
}
