//! Intermediate maps for changing a table's placement online.
//!
//! While all of a table's rows are on the home shard, any placement can describe them. So a move gathers the rows
//! there, the placement changes, and another move spreads them again. Meanwhile the table has a group of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::map::StoredPlacement;
use super::{Catalog, Group, Map, Table, rules};
use crate::placement::ShardId;

/// `new`'s map, with the newly distributed tables still on the home shard and about to move. `None` unless all of those
/// tables are on the home shard in `old`.
pub fn before_spreading(new: &Catalog, old: &Catalog) -> Option<Map> {
    let spread = Vec::from_iter(new.placed_anew(old).filter(|table| table.distribution().is_some()));
    let staged = with_own_groups(new, &spread, |group| {
        group.targets = std::mem::take(&mut group.owners);
        group.owners = vec![ShardId::HOME.0; group.targets.len()];
    })?;
    let stays = |table: &&Arc<Table>| staged.table(table.oid).is_some_and(|table| staged.stays_home(old, table));
    spread.iter().all(stays).then(|| staged.map.clone())
}

/// `old`'s map, with the distributed tables that `new` places differently about to move to the home shard.
pub fn while_gathering(old: &Catalog, new: &Catalog) -> Option<Map> {
    let placed = new.placed_anew(old).filter_map(|table| old.table(table.oid));
    let gathered = Vec::from_iter(placed.filter(|table| table.distribution().is_some()));
    Some(with_own_groups(old, &gathered, |group| group.targets = vec![ShardId::HOME.0; group.owners.len()])?.map)
}

/// Gives the tables copies of their groups, changed by `aim`. `None` if that moves nothing, or separates tables that
/// must stay colocated.
fn with_own_groups(catalog: &Catalog, tables: &[&Arc<Table>], aim: impl Fn(&mut Group)) -> Option<Catalog> {
    let (mut map, mut copies) = (catalog.map.clone(), BTreeMap::new());
    for at in 0..map.tables.len() {
        let entry = &map.tables[at];
        let is_meant = tables.iter().any(|table| table.schema == entry.schema && table.name == entry.name);
        let (StoredPlacement::Keyed { group, key }, true) = (entry.placement.clone(), is_meant) else { continue };
        let (original, next) = (catalog.map.group(group)?, map.next_group());
        let group = *copies.entry(group).or_insert_with(|| {
            let mut copy =
                Group { id: next, default: false, joins: original.joins.or(Some(group)), ..original.clone() };
            aim(&mut copy);
            map.groups.push(copy);
            next
        });
        map.tables[at].placement = StoredPlacement::Keyed { group, key };
    }
    map.next_source()?;
    let staged = Catalog::new(catalog.version, map, catalog.snapshot.clone()).ok()?;
    let spans = |catalog: &Catalog| Vec::from_iter(catalog.declared_keys().map(|key| catalog.span_of(key)));
    (spans(&staged) == spans(catalog) && rules::check(&staged).is_ok()).then_some(staged)
}
