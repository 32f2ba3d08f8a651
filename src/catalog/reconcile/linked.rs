//! Foreign keys stay real constraints, so the tables at their ends are placed to suit them.

use super::{MapDraft, Placed, key_families};
use crate::catalog::ForeignKey;
use crate::catalog::snapshot::StoredRelation;
use crate::error::Result;

type LinkedTable<'a> = (&'a StoredRelation, Placed, &'a ForeignKey);

impl<'a> MapDraft<'a> {
    /// False once there is nothing left to place.
    pub(super) fn place_one_linked(&mut self) -> Result<bool> {
        for relation in self.relations.values().copied() {
            if let Some(parent) = relation.parent
                && let (theirs, own) = (self.placed.get(&parent), self.placed.get(&relation.oid))
                && theirs != own
            {
                match theirs.cloned() {
                    Some(placement) => self.placed.insert(relation.oid, placement),
                    None => self.placed.remove(&relation.oid),
                };
                return Ok(true);
            }
        }
        let Some((relation, placement, link)) = self.child_to_place().or_else(|| self.parent_to_copy()) else {
            return Ok(false);
        };
        let how = match &placement {
            Placed::Keyed { key, .. } => format!("distributed by {}", key.join(", ")),
            Placed::Child { parent, .. } => format!("placed beside \"{}\"", self.relations[parent].name),
            _ => "a reference table".into(),
        };
        if !self.is_unchanged(relation, &placement) {
            self.notices
                .push(format!("table \"{}\" is now {how}, because of foreign key \"{}\"", relation.name, link.name));
        }
        self.declare(relation, placement).map(|()| true)
    }

    /// It followed that parent before, by the same columns.
    fn is_unchanged(&self, relation: &StoredRelation, placement: &Placed) -> bool {
        let (Placed::Child { parent, key, .. }, Some(old)) = (placement, self.old.table(relation.oid)) else {
            return false;
        };
        let numbers = key.iter().filter_map(|name| relation.column(name)).map(|column| column.number);
        old.distribution()
            .is_some_and(|old| old.parent() == Some(*parent) && old.key.iter().map(|each| each.number).eq(numbers))
    }

    /// Best is a key of its own that every row has. Then come the parent that it had, any key, and a parent for every row.
    fn child_to_place(&self) -> Option<LinkedTable<'a>> {
        let free = |child: &&StoredRelation| matches!(self.placed.get(&child.oid), None | Some(Placed::Reference));
        let children = self.relations.values().copied().filter(|child| child.parent.is_none()).filter(free);
        let links = children.flat_map(|child| child.foreign_keys.iter().map(move |link| (child, link)));
        let options = links.filter_map(|(child, link)| Some((child, self.beside(child, link)?, link)));
        let options = options.filter(|(child, placement, _)| {
            matches!(placement, Placed::Keyed { .. }) || !self.chosen.contains(&child.oid)
        });
        options.min_by_key(|(child, placement, _)| {
            let is_optional =
                placement.key().iter().any(|name| child.column(name).is_some_and(|column| !column.not_null));
            let follows = !matches!(placement, Placed::Keyed { .. });
            (follows || is_optional, !self.is_unchanged(child, placement), follows, is_optional)
        })
    }

    /// The placement that puts each row on the shard of the row that it refers to.
    fn beside(&self, child: &StoredRelation, link: &ForeignKey) -> Option<Placed> {
        let (target, theirs) = (self.relations.get(&link.target)?, self.placed.get(&link.target)?);
        let matching = |column| link.columns.get(link.target_columns.iter().position(|each| each == column)?).cloned();
        let paired: Option<Vec<String>> = theirs.key().iter().map(matching).collect();
        let (placement, references) = match (theirs.clone(), paired) {
            (Placed::Reference | Placed::Undeclared, _) => return None,
            (Placed::Keyed { group, key: references }, Some(key)) => (Placed::Keyed { group, key }, references),
            (Placed::Child { parent, references, key: own }, Some(key)) => {
                (Placed::Child { parent, key, references }, own)
            }
            (_, None) if target.parent.is_some() => return None,
            (_, None) => {
                let (key, references) = (link.columns.clone(), link.target_columns.clone());
                (Placed::Child { parent: target.oid, key, references: references.clone() }, references)
            }
        };
        (key_families(child, placement.key()).ok()? == key_families(target, &references).ok()?).then_some(placement)
    }

    fn parent_to_copy(&self) -> Option<LinkedTable<'a>> {
        let spread = self.placed.iter().filter(|(_, placement)| **placement != Placed::Undeclared);
        let mut links = spread.flat_map(|(oid, _)| &self.relations[oid].foreign_keys);
        let link = links.find(|link| !self.placed.contains_key(&link.target))?;
        Some((self.relations.get(&link.target)?, Placed::Reference, link))
    }
}
