//! Copies the old placements into the draft, through renames and through changes of a distribution key's columns.

use std::collections::HashMap;

use super::ReconcileNeed;
use super::draft::{MapDraft, Placed, key_families};
use super::splits::literals;
use crate::catalog::map::{DEFAULT_BUCKETS, Group};
use crate::catalog::snapshot::StoredRelation;
use crate::catalog::{Placement, Table, TableColumn};
use crate::error::SqlError;
use crate::placement::Family;
use crate::sql::tree::Name;

/// Child tables are left out and placed again later, since they last only as long as their foreign keys.
pub(super) fn carry_tables(draft: &mut MapDraft) -> Result<(), ReconcileNeed> {
    let old = draft.old;
    let marked = old.map.tables.iter().filter(|entry| entry.chosen || entry.by_primary_key);
    let marked = HashMap::<_, _>::from_iter(marked.map(|entry| ((&entry.schema, &entry.name), entry)));
    for table in old.tables() {
        let Some(&relation) = draft.relations.get(&table.oid) else { continue };
        let placement = match &table.placement {
            Placement::Local => None,
            Placement::Reference => Some(Placed::Reference),
            Placement::Undeclared => Some(Placed::Undeclared),
            Placement::Distributed(distribution) if distribution.parent().is_some() => None,
            Placement::Distributed(distribution) => carry_key(draft, table, relation, &distribution.group)?,
        };
        let Some(placement) = placement else { continue };
        draft.placed.insert(table.oid, placement);
        if let Some(entry) = marked.get(&(&table.schema, &table.name)) {
            draft.chosen.extend(entry.chosen.then_some(table.oid));
            draft.by_primary_key.extend(entry.by_primary_key.then_some(table.oid));
        }
    }
    for (schema, name) in old.map.kept_local.iter().cloned() {
        let table = old.resolve(&Name { schema: Some(schema), name }, &[]).map(|table| table.oid);
        draft.kept_local.extend(table);
        draft.chosen.extend(table);
    }
    Ok(())
}

/// `None` if the table has lost its key. A partition or an heir then gets whatever placement the table above it does.
fn carry_key(
    draft: &mut MapDraft,
    table: &Table,
    relation: &StoredRelation,
    group: &Group,
) -> Result<Option<Placed>, ReconcileNeed> {
    let renamed = |old: &TableColumn| {
        let column = relation.columns.iter().find(|column| column.number == old.number);
        // One statement may drop the column and add it again, with another type.
        let is_added = |new: &&TableColumn| table.columns.iter().all(|it| it.number != new.number);
        column.or_else(|| relation.column(&old.name).filter(is_added)).ok_or_else(|| {
            let reason = format!("cannot drop \"{}\", the distribution column of \"{}\"", old.name, table.name);
            SqlError::refusal(reason, "Distribute the table by another column first.")
        })
    };
    let found = table.key_columns().map(renamed).collect::<Result<Vec<_>, _>>().and_then(|columns| {
        let key = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        Ok((key_families(relation, &key)?, key, columns))
    });
    let may_gather = draft.changes.gatherable.contains(&table.oid);
    let is_top = relation.parent.is_none() && relation.bases.is_empty();
    let (families, key, columns) = match found {
        Err(_) if may_gather => {
            let (name, key) = (&relation.name, table.key_sql("").join(", "));
            draft.notices.extend(is_top.then(|| format!("table \"{name}\" can no longer be distributed by {key}")));
            return Ok(None);
        }
        found => found?,
    };
    let group = match &group.order {
        _ if families == group.families && (!may_gather || draft.sorts_like(group, columns.iter().copied())) => {
            group.id
        }
        None => draft.map.group_for(families, group.bucket_count(), false),
        Some(_) if !may_gather => {
            let reason = format!("the split points of \"{}\" would not fit its key's new type", table.name);
            return Err(SqlError::refusal(reason, "Copy the rows into a new table.").into());
        }
        Some(_) if !is_top => return Ok(None),
        Some(_) if columns.iter().any(|column| column.key_type().is_none()) => {
            draft.notices.push(format!("table \"{}\" is now distributed by the hash of its key", relation.name));
            draft.map.group_for(families, DEFAULT_BUCKETS, false)
        }
        Some(order) => {
            let id = draft.range_group(&columns, &Vec::from_iter(order.columns.iter().map(|each| each.descending)));
            let points = fitting_points(draft, group, &columns);
            if points.len() < order.bounds.len() {
                let name = &relation.name;
                draft.notices.push(format!("table \"{name}\" has lost split points that do not fit its new key"));
            }
            draft.split(id, &relation.name, &literals(&points)).map(|()| id)?
        }
    };
    Ok(Some(Placed::Keyed { group, key }))
}

/// The group's split points, cut to the first columns whose values keep their order under the new types.
fn fitting_points(draft: &MapDraft, group: &Group, columns: &[&TableColumn]) -> Vec<Vec<String>> {
    let kinds = group.kinds();
    let keeps_order = |&at: &usize| match (kinds[at].family(), columns[at].key_type().map(|kind| kind.family())) {
        (Family::Integer, Some(Family::Numeric)) => true,
        (Family::Date | Family::Timestamp | Family::TimestampTz, Some(Family::Timestamp | Family::TimestampTz)) => true,
        (old, new) => Some(old) == new && draft.sorts_like(group, columns[..=at].iter().copied()),
    };
    let width = (0..columns.len()).take_while(keeps_order).count();
    let bounds = group.bounds().iter().filter(|bound| !bound.after && width > 0);
    let mut points = Vec::from_iter(bounds.map(|bound| bound.values[..width.min(bound.values.len())].to_vec()));
    points.dedup();
    points
}
