//! Compares catalogs and statements with the shard ranges that a move touches.

use std::sync::Arc;

use super::{Catalog, Placement, ShardRangeSet, Table, bits_sql};
use crate::placement::ShardId;
use crate::wire::Oid;

impl ShardRangeSet {
    /// The shard ranges of `then` that are on another shard in `now`. The two catalogs must differ only by moves.
    pub fn moved(then: &Catalog, now: &Catalog) -> Self {
        Self::of(then.tables_and_index_tables(), |table, old| {
            match now.table(table.oid).and_then(|table| table.distribution()).map(|each| &each.group) {
                Some(new) if new.has_same_ranges(old) => {
                    old.owners.iter().zip(&new.owners).map(|(a, b)| a != b).collect()
                }
                new => vec![!new.is_some_and(|new| new.places_like(old)); old.owners.len()],
            }
        })
    }

    /// Whether a statement on these tables may use rows in the set, if only through a global index or a cascade.
    pub fn affects(&self, catalog: &Catalog, tables: &[Oid]) -> bool {
        let reaches_further = |table: &Arc<Table>| {
            table.placement == Placement::Reference
                || self.has_entries && (table.distribution().is_some() || !catalog.indexes_of(table).is_empty())
        };
        tables.iter().any(|&oid| self.has_table(oid) || catalog.table(oid).is_some_and(reaches_further))
    }
}

/// The condition under which a distributed table's guard trigger accepts a row on `shard`. It stays right during a
/// move, whichever shard ranges have been cut over.
pub fn guard_sql(catalog: &Catalog, table: &Table, shard: ShardId) -> Option<String> {
    let (distribution, key) = (table.distribution()?, table.key_sql("NEW."));
    let group = &distribution.group;
    let Some((since, leaving)) =
        catalog.active_move.as_ref().and_then(|each| Some((each.since, each.ranges.of_group(group.id)?)))
    else {
        return Some(distribution.belongs_sql(&key, shard));
    };
    let before = bits_sql(group.owners.iter().map(|&owner| owner == shard.0));
    let after =
        (0..leaving.len()).map(|range| if leaving[range] { group.target_of(range) } else { group.owners[range] });
    let after = bits_sql(after.map(|owner| owner == shard.0));
    Some(format!("pgweave.belongs({since}, {}, {}, {before}, {after})", group.id, distribution.shard_range_sql(&key)))
}
