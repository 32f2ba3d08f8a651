//! Foreign keys stay real constraints on each shard, so the tables at their ends are placed such that the shards can
//! enforce them.

use super::draft::{MapDraft, Placed, key_families};

use crate::catalog::ForeignKey;
use crate::catalog::snapshot::StoredRelation;
use crate::error::Result;

type LinkedTable<'a> = (&'a StoredRelation, Placed, &'a ForeignKey);

/// Places one more table because of its partitioned table or a foreign key. Returns false if none is left.
pub(super) fn place_one_linked(draft: &mut MapDraft) -> Result<bool> {
    for relation in draft.relations.values().copied() {
        if let Some(parent) = relation.parent
            && let (theirs, own) = (draft.placed.get(&parent), draft.placed.get(&relation.oid))
            && theirs != own
        {
            match theirs.cloned() {
                Some(placement) => draft.placed.insert(relation.oid, placement),
                None => draft.placed.remove(&relation.oid),
            };
            return Ok(true);
        }
    }
    let Some((relation, placement, link)) = child_to_place(draft).or_else(|| target_to_make_reference(draft)) else {
        return Ok(false);
    };
    let how = match &placement {
        Placed::Keyed { key, .. } => format!("distributed by {}", key.join(", ")),
        Placed::Child { parent, .. } => format!("placed beside \"{}\"", draft.relations[parent].name),
        _ => "a reference table".into(),
    };
    if !is_unchanged(draft, relation, &placement) {
        draft
            .notices
            .push(format!("table \"{}\" is now {how}, because of foreign key \"{}\"", relation.name, link.name));
    }
    draft.declare(relation, placement).map(|()| true)
}

/// Whether the table was already a child of that parent, by the same columns.
fn is_unchanged(draft: &MapDraft, relation: &StoredRelation, placement: &Placed) -> bool {
    let (Placed::Child { parent, key, .. }, Some(old)) = (placement, draft.old.table(relation.oid)) else {
        return false;
    };
    let numbers = key.iter().filter_map(|name| relation.column(name)).map(|column| column.number);
    old.distribution()
        .is_some_and(|old| old.parent() == Some(*parent) && old.key.iter().map(|each| each.number).eq(numbers))
}

/// A table that refers to a distributed table, and its best placement. A NOT NULL distribution key of its own is best.
/// Next come the parent that it had before, a nullable key of its own, and a parent by NOT NULL columns.
fn child_to_place<'a>(draft: &MapDraft<'a>) -> Option<LinkedTable<'a>> {
    let free = |child: &&StoredRelation| matches!(draft.placed.get(&child.oid), None | Some(Placed::Reference));
    let children = draft.relations.values().copied().filter(|child| child.parent.is_none()).filter(free);
    let links = children.flat_map(|child| child.foreign_keys.iter().map(move |link| (child, link)));
    let options = links.filter_map(|(child, link)| Some((child, colocated_placement(draft, child, link)?, link)));
    let options = options.filter(|(child, placement, _)| {
        matches!(placement, Placed::Keyed { .. }) || !draft.chosen.contains(&child.oid)
    });
    options.min_by_key(|(child, placement, _)| {
        let is_optional = placement.key().iter().any(|name| child.column(name).is_some_and(|column| !column.not_null));
        let follows = !matches!(placement, Placed::Keyed { .. });
        (follows || is_optional, !is_unchanged(draft, child, placement), follows, is_optional)
    })
}

/// The placement that puts each row of `child` on the shard of the row that it refers to.
fn colocated_placement(draft: &MapDraft, child: &StoredRelation, link: &ForeignKey) -> Option<Placed> {
    let (target, theirs) = (draft.relations.get(&link.target)?, draft.placed.get(&link.target)?);
    let matching = |column| link.columns.get(link.target_columns.iter().position(|each| each == column)?).cloned();
    let paired: Option<Vec<String>> = theirs.key().iter().map(matching).collect();
    let (placement, references) = match (theirs.clone(), paired) {
        (Placed::Reference | Placed::Undeclared, _) => return None,
        (Placed::Keyed { group, key: references }, Some(key)) => (Placed::Keyed { group, key }, references),
        (Placed::Child { parent, references, key: own }, Some(key)) => (Placed::Child { parent, key, references }, own),
        (_, None) if target.parent.is_some() => return None,
        (_, None) => {
            let (key, references) = (link.columns.clone(), link.target_columns.clone());
            (Placed::Child { parent: target.oid, key, references: references.clone() }, references)
        }
    };
    (key_families(child, placement.key()).ok()? == key_families(target, &references).ok()?).then_some(placement)
}

fn target_to_make_reference<'a>(draft: &MapDraft<'a>) -> Option<LinkedTable<'a>> {
    let spread = draft.placed.iter().filter(|(_, placement)| **placement != Placed::Undeclared);
    let mut links = spread.flat_map(|(oid, _)| &draft.relations[oid].foreign_keys);
    let link = links.find(|link| !draft.placed.contains_key(&link.target))?;
    Some((draft.relations.get(&link.target)?, Placed::Reference, link))
}
