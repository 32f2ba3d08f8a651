//! Decides whether the rows of a distributed table that have some traced values are on the shard that runs the code.

use std::sync::Arc;

use super::proof::{Claim, Prover};
use super::value::{KeyOrigin, RowImage, Traced, TracedKey};
use crate::bind::key_filter::{KeyFilter, KeyList, Term, TermValue};
use crate::catalog::{Catalog, ColocatedBy, ForeignKey, Table, Trigger};
use crate::placement::Family;

/// For the column at an index: lists of values, each of which the column is known to be in.
pub(super) type ValueLists<'f> = &'f dyn Fn(usize) -> Vec<Vec<Traced>>;

/// Columns of a table and of a row on the shard, by index. Rows in which all pairs are equal are on that row's shard.
struct Pairing {
    pairs: Vec<(usize, usize)>,
    /// The pairing holds only once the row's foreign keys do.
    needs_checked_row: bool,
}

/// With `is_stored`, the values are those of a new row.
pub(super) fn is_on_shard(proof: &mut Prover, table: &Arc<Table>, lists: ValueLists, is_stored: bool) -> bool {
    let Some(distribution) = table.distribution() else { return false };
    // NULL equals nothing, and a column that forbids it stores none.
    let keys_of = |index: usize| -> Vec<Vec<TracedKey>> {
        let column = &table.columns[index];
        let (family, ignores_null) = (column.key_type().map(|kind| kind.family()), !is_stored || column.not_null);
        let key = |value: Traced| {
            let Traced::Key(key) = value else { return None };
            // Too long a text is an error, or loses only spaces. The table's guard rejects such a row.
            let is_kept = !is_stored || family == Some(Family::Text) || [-1, key.typmod].contains(&column.base_typmod);
            (family.is_some() && key.family == family && is_kept && (ignores_null || !key.may_be_null)).then_some(key)
        };
        let list =
            |list: Vec<Traced>| list.into_iter().filter(|it| !ignores_null || *it != Traced::Null).map(key).collect();
        lists(index).into_iter().filter_map(list).collect()
    };
    let keys = Vec::from_iter(distribution.key.iter().map(|key| keys_of(key.index)));
    if keys.iter().flatten().any(Vec::is_empty) {
        return true;
    }
    let given = |lists: &Vec<Vec<TracedKey>>| {
        let terms = lists.iter().find_map(|list| list.iter().map(term_of).collect::<Option<_>>())?;
        Some(vec![KeyList { terms, stored: is_stored }])
    };
    if let Some(columns) = keys.iter().map(given).collect::<Option<_>>().filter(|_| distribution.parent().is_none()) {
        proof.keys.push(KeyFilter { columns, ..KeyFilter::unlimited(distribution) });
        return true;
    }
    let linked = table.foreign_keys.iter().flat_map(|link| &link.columns);
    let referenced = table.uniques.iter().flat_map(|unique| &unique.columns);
    let columns = Vec::from_iter(linked.chain(referenced).filter_map(|name| table.column_index(name)).map(keys_of));
    let catalog = proof.catalog;
    let anchor = keys.iter().chain(&columns).flatten().find_map(|list| match list.first() {
        Some(&TracedKey { origin: KeyOrigin::Column { table, .. }, .. }) => catalog.table(table),
        _ => None,
    });
    let Some(anchor) = anchor else {
        // A foreign key's column that is compared with NULL alone.
        return !is_stored && columns.iter().flatten().any(Vec::is_empty);
    };
    let holds = |pairing: &Pairing, images: &[RowImage]| {
        pairing.pairs.iter().all(|&(own, theirs)| {
            let is_paired = |key: &TracedKey| {
                matches!(key.origin, KeyOrigin::Column { table, index, row }
                    if (table, index) == (anchor.oid, theirs) && images.contains(&row))
            };
            keys_of(own).iter().any(|list| list.iter().all(is_paired))
        })
    };
    for pairing in pairings(catalog, table, anchor, is_stored) {
        if holds(&pairing, &[RowImage::Old]) {
            return true;
        }
        let images: &[RowImage] = match (pairing.needs_checked_row, pairing.pairs.len()) {
            (true, _) => &[RowImage::New],
            (false, 1) => &[RowImage::Old, RowImage::Proposed, RowImage::New, RowImage::Mixed],
            (false, _) => &[RowImage::Proposed, RowImage::New],
        };
        if holds(&pairing, images) {
            // `NEW` is on this shard only if no `BEFORE` trigger gives it another key.
            let edits = |trigger: &Trigger| {
                trigger.before && trigger.for_each_row && trigger.fires_on(Trigger::INSERT | Trigger::UPDATE)
            };
            for index in (0..anchor.triggers.len()).filter(|&index| edits(&anchor.triggers[index])) {
                proof.claim(Claim::Trigger(anchor.oid, index));
            }
            return true;
        }
    }
    false
}

fn term_of(key: &TracedKey) -> Option<Term> {
    let KeyOrigin::Given { value, casts } = &key.origin else { return None };
    Some(Term { value: TermValue::InStatement(value.clone()), casts: casts.clone(), array: false })
}

fn pairings(catalog: &Catalog, table: &Arc<Table>, anchor: &Arc<Table>, is_stored: bool) -> Vec<Pairing> {
    let mut found = Vec::new();
    if let Some((own, theirs)) = table.distribution().zip(anchor.distribution())
        && own.is_colocated_with(theirs)
    {
        let pairs = own.key.iter().zip(&theirs.key).map(|(own, theirs)| (own.index, theirs.index)).collect();
        found.push(Pairing { pairs, needs_checked_row: false });
    }
    let pairs = |own: &[String], theirs: &[String]| {
        let pair = |(own, theirs): (&String, &String)| table.column_index(own).zip(anchor.column_index(theirs));
        own.iter().zip(theirs).map(pair).collect::<Option<Vec<_>>>()
    };
    // Until a deferred foreign key is checked, a child row may be on another shard than its parent. Any write can make a
    // key refer to another tenant.
    let links = |from: &'_ Arc<Table>, to: &Arc<Table>, link: &ForeignKey| {
        let is_enforced = !link.unchecked && !link.unenforced && !link.deferrable;
        let holds = |&reason: &ColocatedBy| reason != ColocatedBy::Tenant && is_enforced;
        catalog.colocated_by(from, link).filter(holds).filter(|_| link.target == catalog.root(to).oid)
    };
    for link in &table.foreign_keys {
        let (Some(reason), Some(pairs)) = (links(table, anchor, link), pairs(&link.columns, &link.target_columns))
        else {
            continue;
        };
        // A child row whose key has a NULL belongs on the home shard.
        let is_placed = reason == ColocatedBy::Parent
            && pairs.iter().all(|&(own, theirs)| table.columns[own].not_null || anchor.columns[theirs].not_null);
        found.extend((!is_stored || is_placed).then_some(Pairing { pairs, needs_checked_row: is_stored }));
    }
    for link in anchor.foreign_keys.iter().filter(|_| !is_stored) {
        if let Some(pairs) = links(anchor, table, link).and(pairs(&link.target_columns, &link.columns)) {
            found.push(Pairing { pairs, needs_checked_row: false });
        }
    }
    found
}
