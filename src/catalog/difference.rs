//! What may differ between two catalogs, so that the steps after DDL can skip the rest of the schema.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::{Catalog, Table};
use crate::wire::Oid;

/// An object counts as changed if it was read again (see `reading.rs`), even if its definition is the same. So a change that
/// the snapshot does not show counts too, and so does everything when a proxy starts.
pub struct Difference<'a> {
    pub old: &'a Catalog,
    pub new: &'a Catalog,
    /// The relations that are new, gone, changed or placed otherwise, or whose global indexes are.
    changed: BTreeSet<Oid>,
    /// Some function or domain is new, gone or changed.
    pub has_code: bool,
}

impl<'a> Difference<'a> {
    pub fn between(old: &'a Catalog, new: &'a Catalog) -> Self {
        let indexes = |catalog: &'a Catalog, table: &Table| {
            let all = catalog.indexes_of(table).iter();
            all.map(|index| (index.id, index.ready, index.unique, index.distribution().group.id))
        };
        let is_kept = |table: &Table| {
            old.table(table.oid).is_some_and(|was| {
                was.is_read_as(table) && new.is_placed_as_in(old, table) && indexes(old, was).eq(indexes(new, table))
            })
        };
        let gone = old.tables().filter(|table| new.table(table.oid).is_none());
        let changed = new.tables().filter(|table| !is_kept(table)).chain(gone).map(|table| table.oid).collect();
        let functions = |catalog: &'a Catalog| catalog.snapshot.schema.functions.iter().map(Arc::as_ptr);
        let domains = |catalog: &'a Catalog| {
            catalog.snapshot.schema.types.iter().filter(|each| each.kind == 'd').map(Arc::as_ptr)
        };
        let has_code = functions(old).ne(functions(new)) || domains(old).ne(domains(new));
        Self { old, new, changed, has_code }
    }

    pub fn has(&self, relation: Oid) -> bool {
        self.changed.contains(&relation)
    }

    /// The changed relations, as they are now.
    pub fn tables(&self) -> impl Iterator<Item = &'a Arc<Table>> {
        self.changed.iter().filter_map(|&oid| self.new.table(oid))
    }

    /// The changed relations, as they were and as they are.
    pub fn versions(&self) -> impl Iterator<Item = &'a Arc<Table>> {
        self.changed.iter().filter_map(|&oid| self.old.table(oid)).chain(self.tables())
    }

    /// The root tables whose generated triggers may have to change. Those name their table's child tables, the tables at
    /// the other end of a foreign key of one of these, and the placement parents of all.
    pub fn with_linked(&self) -> HashSet<Oid> {
        let mut found = HashSet::new();
        for catalog in [self.old, self.new] {
            let root = |oid| catalog.table(oid).map(|table| catalog.root(table));
            let changed = HashSet::<Oid>::from_iter(self.changed.iter().filter_map(|&oid| Some(root(oid)?.oid)));
            let mut below = HashMap::new();
            let mut is_below = |table: &'a Arc<Table>| {
                *below.entry(table.oid).or_insert_with(|| catalog.lineage(table).any(|it| changed.contains(&it.oid)))
            };
            let mut add = |table| found.extend(catalog.lineage(table).map(|each| each.oid));
            for table in catalog.tables() {
                let own = catalog.root(table);
                let is_changed = is_below(own);
                is_changed.then(|| add(own));
                for target in table.foreign_keys.iter().filter_map(|link| root(link.target)) {
                    is_changed.then(|| add(target));
                    is_below(target).then(|| add(own));
                }
            }
        }
        found
    }
}
