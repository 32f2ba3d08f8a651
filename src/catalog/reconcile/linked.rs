//! Places the tables that foreign keys link to placed ones, so that as few keys as possible have their rows on two shards.

use std::collections::{BTreeSet, HashMap};

use super::ReconcileNeed;
use super::draft::{MapDraft, Placed, key_families};
use super::inheritance::kin_share_column;
use crate::catalog::snapshot::StoredRelation;
use crate::catalog::{ForeignKey, Placement, RelationKind};
use crate::error::Result;
use crate::wire::Oid;

/// How good a placement is, with the table and the index of its foreign key. The least is the best.
type RankedLink = ([bool; 4], Oid, usize);

struct LinkedTables<'a> {
    partitions: HashMap<Oid, Vec<Oid>>,
    /// By table, the root tables that refer to it, each with the index of the foreign key.
    referrers: HashMap<Oid, Vec<(&'a StoredRelation, usize)>>,
    options: BTreeSet<RankedLink>,
}

pub(super) fn place_linked(draft: &mut MapDraft) -> Result<(), ReconcileNeed> {
    let (partitions, referrers, options) = Default::default();
    let (mut linked, mut roots) = (LinkedTables { partitions, referrers, options }, Vec::new());
    for relation in draft.relations.values().copied() {
        relation.parent.map_or(&mut roots, |parent| linked.partitions.entry(parent).or_default()).push(relation.oid);
        for (at, link) in relation.foreign_keys.iter().enumerate().filter(|_| relation.parent.is_none()) {
            linked.referrers.entry(link.target).or_default().extend((!link.inherited).then_some((relation, at)));
        }
    }
    roots.into_iter().for_each(|root| linked.pass_on(draft, root));
    while let Some((_, child, at)) = linked.options.pop_first() {
        let (child, link) = (draft.relations[&child], &draft.relations[&child].foreign_keys[at]);
        if let Some(placement) = colocated_placement(draft, child, link).filter(|_| is_free(draft, child)) {
            place(draft, child, placement, link)?;
            linked.pass_on(draft, child.oid);
        }
    }
    copy_targets(draft)
}

impl LinkedTables<'_> {
    /// Gives the table's placement to its partitions, and offers it to the tables that refer to any of them.
    fn pass_on(&mut self, draft: &mut MapDraft, table: Oid) {
        let placed = draft.placed.get(&table).cloned();
        for &(child, at) in self.referrers.get(&table).into_iter().flatten().filter(|(it, _)| is_free(draft, it)) {
            let placement = colocated_placement(draft, child, &child.foreign_keys[at]);
            self.options.extend(placement.map(|placement| (rank(draft, child, &placement), child.oid, at)));
        }
        for partition in self.partitions.get(&table).cloned().unwrap_or_default() {
            match placed.clone() {
                Some(placement) => draft.placed.insert(partition, placement),
                None => draft.placed.remove(&partition),
            };
            self.pass_on(draft, partition);
        }
    }
}

fn is_free(draft: &MapDraft, table: &StoredRelation) -> bool {
    matches!(draft.placed.get(&table.oid), None | Some(Placed::Reference)) && !draft.chosen.contains(&table.oid)
}

/// A NOT NULL distribution key of the table's own is best. Next come the parent that it had before, a nullable key of its
/// own, and a parent by NOT NULL columns.
fn rank(draft: &MapDraft, child: &StoredRelation, placement: &Placed) -> [bool; 4] {
    let is_optional = placement.key().iter().any(|name| child.column(name).is_some_and(|column| !column.not_null));
    let follows = !matches!(placement, Placed::Keyed { .. });
    [follows || is_optional, !is_unchanged(draft, child, placement), follows, is_optional]
}

fn place(draft: &mut MapDraft, relation: &StoredRelation, placement: Placed, link: &ForeignKey) -> Result<()> {
    let how = match &placement {
        Placed::Keyed { key, .. } => format!("distributed by {}", key.join(", ")),
        Placed::Child { parent, .. } => format!("placed beside \"{}\"", draft.relations[parent].name),
        _ => "a reference table".into(),
    };
    if !is_unchanged(draft, relation, &placement) {
        let notice = format!("table \"{}\" is now {how}, because of foreign key \"{}\"", relation.name, link.name);
        draft.notices.push(notice);
    }
    draft.declare(relation, placement)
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
        // A parent is looked up by its value, and not by a hash.
        (_, None) if link.columns.iter().any(|name| child.column(name).is_none_or(|it| it.key_type().is_none())) => {
            return None;
        }
        (_, None) => {
            let (key, references) = (link.columns.clone(), link.target_columns.clone());
            (Placed::Child { parent: target.oid, key, references: references.clone() }, references)
        }
    };
    let may_have_orphans = link.unchecked && (link.lifting.is_some() || draft.changes.has_orphans);
    if may_have_orphans && matches!(placement, Placed::Child { .. }) && !is_unchanged(draft, child, &placement) {
        return None;
    }
    let suits_kin =
        matches!(&placement, Placed::Keyed { key, .. } if key.iter().all(|it| kin_share_column(draft, child, it)));
    if child.inherits && !suits_kin {
        return None;
    }
    (key_families(child, placement.key()).ok()? == key_families(target, &references).ok()?).then_some(placement)
}

/// Makes reference tables of the local tables that placed ones refer to, unless they are too large or too busy, or
/// belong to another role.
fn copy_targets(draft: &mut MapDraft) -> Result<(), ReconcileNeed> {
    let placed = draft.placed.iter().filter(|(_, placement)| **placement != Placed::Undeclared);
    let mut referring = Vec::from_iter(placed.map(|(oid, _)| draft.relations[oid]));
    while !referring.is_empty() {
        let links = referring.drain(..).flat_map(|table| &table.foreign_keys);
        let targets = links.filter_map(|link| Some((*draft.relations.get(&link.target)?, link)));
        let targets = Vec::from_iter(targets.filter(|(target, _)| may_be_copied(draft, target)));
        let unfit = unfit_tables(draft, targets.iter().map(|(target, _)| target.oid).collect())?;
        for (target, link) in targets.into_iter().filter(|(target, _)| !unfit.contains(&target.oid)) {
            if !draft.placed.contains_key(&target.oid) {
                place(draft, target, Placed::Reference, link)?;
                referring.push(target);
            }
        }
    }
    Ok(())
}

fn may_be_copied(draft: &MapDraft, table: &StoredRelation) -> bool {
    let was_left = draft.old.table(table.oid).is_some_and(|was| {
        was.placement == Placement::Local && draft.old.keys_to(was).any(|key| key.link.lifting.is_some())
    });
    let is_plain = table.kind == RelationKind::Table && table.parent.is_none() && !table.inherits && !table.has_rules;
    !draft.placed.contains_key(&table.oid) && !draft.chosen.contains(&table.oid) && is_plain && !was_left
}

fn unfit_tables(draft: &MapDraft, tables: BTreeSet<Oid>) -> Result<BTreeSet<Oid>, ReconcileNeed> {
    if tables.is_empty() {
        return Ok(tables);
    }
    let sql = format!(
        "SELECT pg_catalog.string_agg(each::pg_catalog.text, ' ') FROM pg_catalog.unnest('{{{}}}'::pg_catalog.oid[]) each \
         WHERE pgweave.is_heavy(each) OR NOT pg_catalog.pg_has_role(\
             (SELECT relowner FROM pg_catalog.pg_class WHERE oid OPERATOR(pg_catalog.=) each), 'USAGE')",
        Vec::from_iter(tables.iter().map(Oid::to_string)).join(",")
    );
    let answer = draft.changes.answers.get(&sql).ok_or_else(|| ReconcileNeed::Answer(sql.clone()))?;
    Ok(answer.split(' ').filter_map(|oid| oid.parse().ok()).collect())
}
