//! Tables that `INHERITS` ties together share one placement, since a statement on a base table also reaches its heirs.

use std::collections::BTreeSet;

use super::draft::{MapDraft, Placed};
use crate::catalog::RelationKind;
use crate::catalog::snapshot::StoredRelation;
use crate::wire::Oid;

/// Gives each heir its base table's placement, and a local base table that of its heir. Returns whether any changed.
pub(super) fn place_heirs(draft: &mut MapDraft) -> bool {
    let mut has_changed = false;
    for heir in Vec::from_iter(draft.relations.values().copied().filter(|heir| !heir.bases.is_empty())) {
        let was_placed = |base: Oid| draft.old.table(base).is_some_and(|was| was.distribution().is_some());
        let (first, own) = (heir.bases[0], draft.placed.get(&heir.oid).cloned());
        let wanted = match draft.placed.get(&first) {
            Some(placed @ Placed::Keyed { .. }) => Some(placed.clone()),
            None if was_placed(first) => None,
            _ => own.clone(),
        };
        has_changed |= wanted != own;
        let Some(placed @ Placed::Keyed { .. }) = wanted else {
            wanted.is_none().then(|| draft.placed.remove(&heir.oid));
            continue;
        };
        for base in heir.bases.iter().filter_map(|base| draft.relations.get(base)) {
            let has_key = placed.key().iter().all(|name| base.column(name).is_some());
            let is_top = base.bases.iter().all(|above| !was_placed(*above));
            if has_key && is_top && !was_placed(base.oid) && !draft.placed.contains_key(&base.oid) {
                has_changed |= draft.placed.insert(base.oid, placed.clone()).is_none();
            }
        }
        draft.placed.insert(heir.oid, placed);
    }
    has_changed
}

/// Whether the table, and each that inheritance ties to it, could be distributed by the column.
pub(super) fn kin_share_column<'a>(draft: &MapDraft<'a>, relation: &'a StoredRelation, column: &str) -> bool {
    let (mut seen, mut queue) = (BTreeSet::from([relation.oid]), Vec::from_iter(relation.inherits.then_some(relation)));
    while let Some(next) = queue.pop() {
        if next.column(column).is_none() || next.kind != RelationKind::Table || next.has_rules {
            return false;
        }
        let is_kin = |other: &&StoredRelation| next.bases.contains(&other.oid) || other.bases.contains(&next.oid);
        queue.extend(draft.relations.values().copied().filter(is_kin).filter(|other| seen.insert(other.oid)));
    }
    true
}
