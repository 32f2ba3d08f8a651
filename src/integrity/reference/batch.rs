//! Groups the changes that the home shard has captured into batches, each of which is one statement on the other
//! shards.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};

use crate::catalog::{Catalog, ForeignKey, Placement, Table};
use crate::error::{Result, Retry, SqlError};
use crate::value::record_fields;
use crate::wire::{Oid, Row};

/// A row's values in text, by column.
pub type CapturedValues<'a> = Vec<Option<Cow<'a, str>>>;

/// An insert has no old values, and a delete no new ones.
pub struct CapturedChange<'a> {
    pub old: Option<CapturedValues<'a>>,
    pub new: Option<CapturedValues<'a>>,
}

/// Changes of one table's rows, in the order in which they were made. No row is changed twice.
pub struct ChangeBatch<'a> {
    pub table: &'a Table,
    pub changes: Vec<CapturedChange<'a>>,
    /// The columns that some update changes.
    pub updated: BTreeSet<usize>,
    pub inserts: bool,
    pub deletes: bool,
    /// The `ctid`s of the batch's new rows on the home shard.
    written: HashSet<&'a str>,
    /// The number of the last change that the home shard had made when it checked the foreign keys of this batch's
    /// first change.
    checked_after: i64,
}

/// What a copy's foreign keys must do about a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ForeignKeyAction {
    /// No foreign key is affected.
    Idle,
    /// Only foreign keys between reference tables are affected. The home shard has enforced them, and a copy may not
    /// have the referenced rows yet.
    Skip,
    /// Rows of a distributed table may refer to the old keys, and only their own shard can check that.
    Enforce { fires_triggers: bool },
}

/// `rows` is the result of `pgweave.take_changes`.
pub fn group_changes<'a>(catalog: &'a Catalog, rows: &'a [Row]) -> Result<Vec<ChangeBatch<'a>>> {
    let mut tables = Vec::<Vec<ChangeBatch>>::new();
    for row in rows {
        let table = row
            .text(2)
            .and_then(|oid| catalog.table(oid.parse().ok()?))
            .ok_or_else(|| SqlError::from(Retry::PlacementChanged))?;
        let values = |text| {
            let values = Vec::from_iter(record_fields(text));
            if values.len() == table.columns.len().max(1) {
                Ok(values)
            } else {
                Err(SqlError::from(Retry::PlacementChanged))
            }
        };
        let change =
            CapturedChange { old: row.text(3).map(values).transpose()?, new: row.text(4).map(values).transpose()? };
        let at = tables.iter().position(|batches| batches[0].table.oid == table.oid).unwrap_or(tables.len());
        tables.resize_with(tables.len().max(at + 1), Vec::new);
        let number = |column| row.text(column).and_then(|number| number.parse::<i64>().ok()).unwrap_or_default();
        let fits = |batch: &&mut ChangeBatch| {
            // Start a new batch after a foreign-key check. Otherwise a key that a later statement inserts again would
            // hide its removal from the distributed rows that refer to it.
            let is_late = change.new.is_some() && number(0) > batch.checked_after && batch.is_enforced(catalog);
            !is_late && row.text(5).is_none_or(|old| !batch.written.contains(old))
        };
        match tables[at].last_mut().filter(fits) {
            Some(batch) => batch.push(change, row.text(6)),
            None => tables[at].push(ChangeBatch::new(table, change, row.text(6), number(7))),
        }
    }
    Ok(in_order(catalog, tables))
}

/// Orders the tables' batches. A table whose foreign keys are enforced on the copies must see the other reference
/// tables as the statement left them. So it comes after the tables whose keys are not enforced, and if it loses rows,
/// after the tables that refer to it without a cascade.
fn in_order<'a>(catalog: &Catalog, mut tables: Vec<Vec<ChangeBatch<'a>>>) -> Vec<ChangeBatch<'a>> {
    let is_enforced = |batch: &ChangeBatch| batch.is_enforced(catalog);
    if tables.len() > 1 {
        tables.sort_by_cached_key(|batches| batches.iter().any(is_enforced));
    }
    let mut ordered = Vec::new();
    while !tables.is_empty() {
        let is_ready = |batches: &Vec<ChangeBatch>| {
            let (own, mut others) = (batches[0].table.oid, tables.iter().map(|other| other[0].table));
            let refers = |other: &Table| {
                other.oid != own
                    && other.foreign_keys.iter().any(|link| link.target == own && !matches!(link.on_delete, 'c' | 'n'))
            };
            !(others.any(refers) && batches.iter().any(|batch| batch.deletes && is_enforced(batch)))
        };
        let next = tables.iter().position(is_ready).unwrap_or(0);
        ordered.extend(tables.remove(next));
    }
    ordered
}

impl<'a> ChangeBatch<'a> {
    fn new(table: &'a Table, change: CapturedChange<'a>, place: Option<&'a str>, checked_after: i64) -> Self {
        let (changes, updated, written) = Default::default();
        let mut batch = Self { table, changes, updated, inserts: false, deletes: false, written, checked_after };
        batch.push(change, place);
        batch
    }

    fn push(&mut self, change: CapturedChange<'a>, place: Option<&'a str>) {
        self.updated.extend((0..self.table.columns.len()).filter(|&column| change.updates(column)));
        self.inserts |= change.old.is_none();
        self.deletes |= change.new.is_none();
        self.written.extend(place);
        self.changes.push(change);
    }

    pub fn only_deletes(&self) -> bool {
        self.changes.iter().all(|change| change.new.is_none())
    }

    fn is_enforced(&self, catalog: &Catalog) -> bool {
        (self.deletes || !self.updated.is_empty())
            && matches!(self.foreign_keys(catalog, false), ForeignKeyAction::Enforce { .. })
    }

    fn updates_any(&self, columns: &[String]) -> bool {
        self.updated.iter().any(|&column| columns.contains(&self.table.columns[column].name))
    }

    /// `was_written` is true if this transaction has changed the table before. Postgres checks every foreign key when
    /// it updates a row that its own transaction wrote.
    pub fn foreign_keys(&self, catalog: &Catalog, was_written: bool) -> ForeignKeyAction {
        let acts = |link: &ForeignKey| {
            link.target == self.table.oid && (self.deletes || self.updates_any(&link.target_columns))
        };
        let children = Vec::from_iter(catalog.tables().filter(|child| child.foreign_keys.iter().any(acts)));
        let distributed =
            children.iter().filter(|child| !matches!(child.placement, Placement::Reference | Placement::Local));
        let distributed = Vec::from_iter(distributed.map(|child| child.oid));
        if !distributed.is_empty() {
            let cascaded = distributed.into_iter().filter(|child| self.table.cascades_to.contains(child));
            return ForeignKeyAction::Enforce { fires_triggers: has_triggers(catalog, cascaded.collect()) };
        }
        let is_checked = |link: &ForeignKey| self.inserts || was_written || self.updates_any(&link.columns);
        let is_involved = self.table.deferrable
            || self.table.foreign_keys.iter().any(is_checked)
            || children.iter().any(|child| child.placement == Placement::Reference);
        if is_involved { ForeignKeyAction::Skip } else { ForeignKeyAction::Idle }
    }
}

impl CapturedChange<'_> {
    pub fn updates(&self, column: usize) -> bool {
        self.old.as_ref().zip(self.new.as_ref()).is_some_and(|(old, new)| old[column] != new[column])
    }
}

/// Whether one of the tables, or a table that they cascade to, has an enabled user's trigger.
fn has_triggers(catalog: &Catalog, mut queue: Vec<Oid>) -> bool {
    let mut seen = HashSet::new();
    while let Some(oid) = queue.pop() {
        let Some(table) = catalog.table(oid).filter(|_| seen.insert(oid)) else { continue };
        if table.triggers.iter().any(|trigger| trigger.enabled) {
            return true;
        }
        queue.extend(table.cascades_to.iter().chain(&table.partitions));
    }
    false
}
