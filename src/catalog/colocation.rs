//! Colocation: which foreign keys keep their rows on one shard, and how child tables follow their parents.

use std::sync::Arc;

use super::{Catalog, DeclaredKey, ForeignKey, GlobalIndex, KeyLifting, KeySpan, Placement, Rule, Table};
use crate::placement::ShardId;
use crate::sql::quote_name;
use crate::wire::Oid;

/// Why the two rows of a foreign key are on one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColocatedBy {
    /// The foreign key pairs the two tables' distribution keys.
    Key,
    /// The foreign key is the one by which a child table is placed.
    Parent,
    /// They are while both belong to one tenant: see [`Catalog::is_confined`].
    Tenant,
}

impl Catalog {
    pub fn keys_of<'a>(&'a self, child: &'a Arc<Table>) -> impl Iterator<Item = DeclaredKey<'a>> {
        let own = child.foreign_keys.iter().filter(|link| !link.inherited);
        own.filter_map(move |link| Some(DeclaredKey { child, link, parent: self.table(link.target)? }))
    }

    pub fn keys_to<'a>(&'a self, parent: &'a Table) -> impl Iterator<Item = DeclaredKey<'a>> {
        let children = parent.referrers.iter().filter_map(|&oid| self.table(oid));
        children.flat_map(|child| self.keys_of(child)).filter(|key| key.link.target == parent.oid)
    }

    pub fn declared_keys(&self) -> impl Iterator<Item = DeclaredKey<'_>> {
        self.tables().flat_map(|table| self.keys_of(table))
    }

    /// Finds a key of another catalog again. `ALTER COLUMN TYPE` and a restore keep only its name, and a rename only its OID.
    pub fn same_key(&self, table: Oid, constraint: Oid, name: &str) -> Option<DeclaredKey<'_>> {
        let keys = || self.table(table).into_iter().flat_map(|table| self.keys_of(table));
        keys().find(|key| key.link.oid == constraint).or_else(|| keys().find(|key| key.link.name == name))
    }

    pub fn span_of(&self, DeclaredKey { child, link, parent }: DeclaredKey) -> KeySpan {
        match (&child.placement, &parent.placement) {
            (Placement::Undeclared, _) | (_, Placement::Undeclared | Placement::Reference) => KeySpan::Shard,
            (Placement::Local, Placement::Local) => KeySpan::Shard,
            _ => match self.colocated_by(child, link) {
                Some(ColocatedBy::Key | ColocatedBy::Parent) => KeySpan::Shard,
                Some(ColocatedBy::Tenant) if child.parent.is_none() && parent.parent.is_none() => KeySpan::Tenant,
                _ => KeySpan::Cluster,
            },
        }
    }

    /// Whether the shards watch for a row that refers to another tenant's by this key.
    pub fn is_tenant_key(&self, key: DeclaredKey) -> bool {
        key.link.lifting != Some(KeyLifting::Whole) && self.span_of(key) == KeySpan::Tenant
    }

    pub fn tenant_keys(&self) -> impl Iterator<Item = DeclaredKey<'_>> {
        self.declared_keys().filter(|&key| self.is_tenant_key(key))
    }

    pub fn is_crossed(&self, key: DeclaredKey) -> bool {
        !self.map.crossed.is_empty() && self.map.crossed.contains(&key.entry())
    }

    /// Whether every row is known to refer to a row of its own tenant by this key.
    pub fn is_confined(&self, key: DeclaredKey) -> bool {
        let is_dangling = || {
            !self.map.dangling.is_empty()
                && self.index_on(key.parent, &key.link.target_columns).is_none_or(|it| self.map.is_dangling(it.id))
        };
        !key.link.unchecked && self.is_tenant_key(key) && !self.is_crossed(key) && !is_dangling()
    }

    /// The keys whose two rows may be on different shards.
    pub fn crossing_keys(&self) -> impl Iterator<Item = DeclaredKey<'_>> {
        self.declared_keys().filter(|&key| self.span_of(key) != KeySpan::Shard)
    }

    /// The keys of the table and its partitions that pgweave's triggers check.
    pub fn checked_keys<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = DeclaredKey<'a>> {
        let keys = self.partition_family(table).flat_map(|each| self.keys_of(each));
        keys.filter(|&key| !key.link.checks_off && (key.link.lifting.is_some() || self.is_tenant_key(key)))
    }

    /// The keys to the table and its partitions whose actions may reach other shards.
    pub fn acting_keys<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = DeclaredKey<'a>> {
        let keys = self.partition_family(table).flat_map(|each| self.keys_to(each));
        keys.filter(|key| key.link.lifting.is_some() && !key.link.actions_off)
    }

    /// Whether a write of the table can leave the proxy work for a foreign key.
    pub fn has_key_triggers(&self, table: &Table) -> bool {
        self.checked_keys(table).chain(self.acting_keys(table)).next().is_some()
    }

    fn partition_family<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a Arc<Table>> {
        self.table(table.oid).into_iter().flat_map(|table| self.tree(self.root(table)))
    }

    /// `None` unless both tables are distributed, and their rows are likely to be on one shard.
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
            !table.inherits && names.iter().all(|name| table.column(name).is_some_and(|each| each.key_type().is_some()))
        };
        // A second foreign key to the table of tenants exists in order to name another tenant.
        let names_tenant = own.parent().is_none()
            && theirs.parent().is_none()
            && target.key_columns().all(|key| link.target_columns.contains(&key.name));
        let is_comparable = is_plain(table, &link.columns) && is_plain(target, &link.target_columns);
        (own.group.id == theirs.group.id && !names_tenant && is_comparable).then_some(ColocatedBy::Tenant)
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
                && self.table(index.table).is_some_and(|indexed| indexed.parent.is_none())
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

    /// The tables that refer to the index's columns by a tenant key.
    pub fn tenant_referrers<'a>(&'a self, index: &'a GlobalIndex) -> impl Iterator<Item = &'a Arc<Table>> {
        let keys = self.table(index.table).into_iter().flat_map(|parent| self.keys_to(parent));
        let is_indexed = |link: &ForeignKey, parent| self.index_on(parent, &link.target_columns).map(|it| it.id);
        keys.filter(move |&key| self.is_tenant_key(key) && is_indexed(key.link, key.parent) == Some(index.id))
            .map(|key| key.child)
    }

    /// Whether a foreign key of the table, or of one of its partitions, has a disabled trigger.
    pub fn is_unenforced(&self, table: &Arc<Table>) -> bool {
        self.tree(table).iter().flat_map(|each| &each.foreign_keys).any(|link| link.unenforced)
    }

    /// Whether this catalog puts each of the table's rows on the same shard as `old` does.
    pub fn is_placed_as_in(&self, old: &Catalog, table: &Table) -> bool {
        let same = old.table(table.oid).map_or(table.placement == Placement::Local, |was| table.is_placed_like(was));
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
            (None, _) => (table.placement == Placement::Reference || shard == ShardId::HOME).to_string(),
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
