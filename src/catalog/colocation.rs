//! Colocation: how foreign keys keep related rows of distributed tables on one shard.

use std::sync::Arc;

use super::{Catalog, ForeignKey, GlobalIndex, Rule, Table};
use crate::placement::ShardId;
use crate::sql::quote_name;

/// Why the two rows of a foreign key are on one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColocatedBy {
    /// The foreign key pairs the two tables' distribution keys.
    Key,
    /// The foreign key is the one by which a child table is placed.
    Parent,
    /// pgweave's triggers let the foreign key refer only to rows of the same tenant.
    Tenant,
}

/// A table, one of its foreign keys, and the table that the key refers to.
pub type TenantForeignKey<'a> = (&'a Arc<Table>, &'a ForeignKey, &'a Arc<Table>);

impl Catalog {
    /// `None` unless both tables are distributed, and each shard can enforce the foreign key by itself.
    pub fn colocated_by(&self, table: &Table, link: &ForeignKey) -> Option<ColocatedBy> {
        let target = self.table(link.target)?;
        let (own, theirs) = (table.distribution()?, target.distribution()?);
        let pairs = |a: &String, b: &String| link.columns.iter().zip(&link.target_columns).any(|pair| pair == (a, b));
        let key = || table.key_columns().map(|column| &column.name);
        if own.is_colocated_with(theirs) && key().zip(target.key_columns()).all(|(a, b)| pairs(a, &b.name)) {
            return Some(ColocatedBy::Key);
        }
        if let Rule::Child { parent, references } = &own.rule
            && *parent == self.root(target).oid
            && key().zip(references).all(|(a, b)| pairs(a, b))
        {
            return Some(ColocatedBy::Parent);
        }
        let is_plain = |table: &Table, names: &[String]| {
            names.iter().all(|name| table.column(name).is_some_and(|each| each.key_type().is_some()))
        };
        // A second foreign key to the table of tenants exists in order to name another tenant, so it cannot be confined
        // to one.
        let names_tenant = own.parent().is_none()
            && theirs.parent().is_none()
            && target.key_columns().all(|key| link.target_columns.contains(&key.name));
        let is_comparable = is_plain(table, &link.columns) && is_plain(target, &link.target_columns);
        (own.group.id == theirs.group.id && !names_tenant && is_comparable).then_some(ColocatedBy::Tenant)
    }

    /// The foreign keys that are confined to one tenant, with the tables at both ends. Partitions are left out.
    pub fn tenant_foreign_keys(&self) -> impl Iterator<Item = TenantForeignKey<'_>> {
        let links = self.tables().flat_map(|table| table.foreign_keys.iter().map(move |link| (table, link)));
        let links = links.filter(|(table, link)| {
            table.parent.is_none() && self.colocated_by(table, link) == Some(ColocatedBy::Tenant)
        });
        links.filter_map(|(table, link)| {
            Some((table, link, self.table(link.target).filter(|each| each.parent.is_none())?))
        })
    }

    /// A child table's parent, and the parent's columns that the child's key refers to.
    pub fn placement_parent<'a>(&'a self, table: &'a Table) -> Option<(&'a Arc<Table>, &'a [String])> {
        let Rule::Child { parent, references } = &table.distribution()?.rule else { return None };
        Some((self.table(*parent)?, references))
    }

    /// The tables that are placed by `table`. Partitions are left out.
    pub fn child_tables<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a Arc<Table>> {
        let follows = |other: &&Arc<Table>| other.distribution().and_then(|each| each.parent()) == Some(table.oid);
        self.tables().filter(follows).filter(|other| other.parent.is_none())
    }

    /// The table and then its placement parents, up to the one that is distributed by a key of its own.
    pub fn lineage<'a>(&'a self, table: &'a Arc<Table>) -> impl Iterator<Item = &'a Arc<Table>> {
        std::iter::successors(Some(table), |table| Some(self.placement_parent(table)?.0))
    }

    /// How many placement parents the table has above it.
    pub fn depth(&self, table: &Table) -> usize {
        self.placement_parent(table).map_or(0, |(parent, _)| 1 + self.depth(parent))
    }

    /// The unique global index on exactly these columns, which can find the shard of a row by their values.
    pub fn index_on(&self, table: &Table, columns: &[String]) -> Option<&Arc<GlobalIndex>> {
        self.indexes_of(table).iter().find(|index| {
            let mut keys = index.local_index.keys.iter();
            let is_whole = index.unique && index.ready && index.local_index.predicate.is_none();
            is_whole
                && keys.len() == columns.len()
                && keys.all(|key| key.column.as_ref().is_some_and(|name| columns.contains(name)))
        })
    }

    /// The child tables that find their parent rows through the index. Partitions are left out.
    pub fn children_by<'a>(&'a self, index: &'a GlobalIndex) -> impl Iterator<Item = &'a Arc<Table>> {
        let child_tables = self.table(index.table).into_iter().flat_map(|parent| self.child_tables(parent));
        child_tables.filter(|table| self.parent_lookup_index(table) == Some(index.id))
    }

    /// The id of the global index through which a child table finds its parent rows.
    pub fn parent_lookup_index(&self, table: &Table) -> Option<u32> {
        let (parent, references) = self.placement_parent(table)?;
        Some(self.index_on(parent, references)?.id)
    }

    /// The tables that refer to the index's columns by a foreign key that is confined to one tenant.
    pub fn tenant_referrers<'a>(&'a self, index: &'a GlobalIndex) -> impl Iterator<Item = &'a Arc<Table>> {
        let refers = |(_, link, target): &TenantForeignKey| {
            self.index_on(target, &link.target_columns).is_some_and(|own| own.id == index.id)
        };
        self.tenant_foreign_keys().filter(refers).map(|(table, ..)| table)
    }

    /// Whether a foreign key of the table, or of one of its partitions, has a disabled trigger.
    pub fn is_unenforced(&self, table: &Arc<Table>) -> bool {
        self.tree(table).iter().flat_map(|each| &each.foreign_keys).any(|link| link.unenforced)
    }

    /// Whether this catalog puts each of the table's rows on the same shard as `old` does.
    pub fn is_placed_as_in(&self, old: &Catalog, table: &Table) -> bool {
        let same =
            old.table(table.oid).map_or(table.placement == super::Placement::Local, |was| table.is_placed_like(was));
        same && self.placement_parent(table).is_none_or(|(parent, _)| self.is_placed_as_in(old, parent))
    }

    /// For the child row named `row`: the parent table, a `FROM ... WHERE ...` that finds the parent row, and its alias
    /// there.
    pub fn parent_sql(&self, table: &Table, row: &str) -> Option<(&Arc<Table>, String, String)> {
        let Rule::Child { parent, references } = &table.distribution()?.rule else { return None };
        let (parent, alias) = (self.table(*parent)?, format!("parent_{}", self.depth(table)));
        let equal =
            |(own, theirs): (String, &String)| format!("{alias}.{} OPERATOR(pg_catalog.=) {own}", quote_name(theirs));
        let equal = Vec::from_iter(table.key_sql(&format!("{row}.")).into_iter().zip(references).map(equal));
        Some((parent, format!("FROM {} {alias} WHERE {}", parent.sql_name(), equal.join(" AND ")), alias))
    }

    /// SQL for the shard range of the row named `row`. It is NULL for a child row whose parent is not on the same
    /// shard.
    pub fn shard_range_sql(&self, table: &Table, row: &str) -> String {
        match (self.parent_sql(table, row), table.distribution()) {
            (Some((parent, from, alias)), _) => format!("(SELECT {} {from})", self.shard_range_sql(parent, &alias)),
            (None, distribution) => {
                distribution.map_or("NULL".into(), |each| each.shard_range_sql(&table.key_sql(&format!("{row}."))))
            }
        }
    }

    /// SQL that is true if the row named `row` belongs on `shard`. A child row's parent must be on that shard.
    pub fn belongs_sql(&self, table: &Table, row: &str, shard: ShardId) -> String {
        let key = table.key_sql(&format!("{row}."));
        match (table.distribution(), self.parent_sql(table, row)) {
            (None, _) => (table.placement == super::Placement::Reference || shard == ShardId::HOME).to_string(),
            (Some(distribution), None) => distribution.belongs_sql(&key, shard),
            (_, Some((parent, from, alias))) => {
                let beside = format!("EXISTS (SELECT {from} AND {})", self.belongs_sql(parent, &alias, shard));
                match shard == ShardId::HOME {
                    true => format!("(pg_catalog.num_nulls({}) OPERATOR(pg_catalog.>) 0 OR {beside})", key.join(", ")),
                    false => beside,
                }
            }
        }
    }

    /// The tables whose rows this catalog puts on other shards than `old` does.
    pub fn placed_anew<'a>(&'a self, old: &'a Catalog) -> impl Iterator<Item = &'a Arc<Table>> {
        self.tables().filter(|table| !self.is_placed_as_in(old, table))
    }

    /// Whether both catalogs keep all of the table's rows on the home shard, so that a new placement moves none.
    pub fn stays_home(&self, old: &Catalog, table: &Table) -> bool {
        table.is_at_home() && old.table(table.oid).is_some_and(|was| was.is_at_home())
    }
}
