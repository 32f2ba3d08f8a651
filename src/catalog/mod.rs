//! The schema, and where each table's rows are. A [`Catalog`] never changes; DDL makes a new one.
//!
//! It is built from two documents that every shard stores: the [`Map`], which is the record of placements, and the
//! [`Snapshot`], which is only a cache of `pg_catalog`. All OIDs are the home shard's.

mod active_move;
mod bounds;
mod colocation;
mod distribution;
mod effects;
mod implicit;
mod index;
mod map;
mod reconcile;
mod restore;
mod rules;
mod sequence_use;
mod shard_ranges;
mod snapshot;
mod staging;
mod table;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use active_move::{MovingRanges, ShardRangeSet, bits_sql, guard_sql};
pub use bounds::{Cut, MOST_RANGES, Point};
pub use colocation::{ColocatedBy, TenantForeignKey};
pub use distribution::{Distribution, KeyColumn, Rule};
pub use effects::CodeEffects;
pub use index::GlobalIndex;
pub use map::{Group, Job, Layout, Map};
pub use reconcile::{Changes, PlacementRequest, ReconcileNeed, Spread, reconcile};
pub use restore::{is_restored, missing_from, recreated_tables, with_restored};
pub use sequence_use::SequenceUse;
pub use snapshot::{
    ForeignKey, Function, Guard, Index, IndexKey, Origin, RelationKind, Schema, ShardOids, Snapshot, TableColumn,
    Trigger, Type,
};
pub use staging::{before_spreading, while_gathering};
pub use table::{Placement, Table};

use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::sql::tree::Name;
use crate::value::Container;
use crate::wire::Oid;

/// Objects below this OID are the same on every server.
pub const FIRST_USER_OID: Oid = 16384;

pub struct Catalog {
    /// Tells this catalog from every other in the process, also from one that is not yet committed.
    pub id: u64,
    pub version: i64,
    pub map: Map,
    pub snapshot: Arc<Snapshot>,
    tables: HashMap<Oid, Arc<Table>>,
    by_name: HashMap<String, Vec<Arc<Table>>>,
    functions: HashMap<String, Vec<Arc<Function>>>,
    types: HashMap<Oid, Arc<Type>>,
    /// By table.
    indexes: BTreeMap<Oid, Vec<Arc<GlobalIndex>>>,
    to_home: Vec<HashMap<Oid, Oid>>,
    from_home: Vec<HashMap<Oid, Oid>>,
    /// Some constraint or trigger can wait until COMMIT.
    pub has_deferrable: bool,
    /// Among them is a user's own trigger.
    pub has_deferred_triggers: bool,
    /// Some foreign key has a trigger that is disabled.
    pub has_unenforced: bool,
    pub active_move: Option<MovingRanges>,
}

impl Catalog {
    pub fn new(version: i64, map: Map, snapshot: Arc<Snapshot>) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let groups = map.groups.iter().map(|group| (group.id, Arc::new(group.clone()))).collect();
        let mut tables = table::build(&snapshot.schema, &map, &groups)?;
        let named: HashMap<_, _> = tables.iter().map(|table| ((&table.schema, &table.name), table)).collect();
        let mut indexes = BTreeMap::<_, Vec<_>>::new();
        for entry in map.indexes.iter().filter(|entry| entry.group.is_some()) {
            let index = named
                .get(&(&entry.schema, &entry.table))
                .and_then(|table| GlobalIndex::new(entry, table, &snapshot.schema, &groups));
            let index = index.ok_or_else(|| table::mismatch(&entry.schema, &entry.table))?;
            indexes.entry(index.table).or_default().push(Arc::new(index));
        }
        tables.extend(indexes.values().flatten().map(|index| index.index_table.clone()));
        let (mut by_name, mut functions) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for table in &tables {
            by_name.entry(table.name.clone()).or_default().push(table.clone());
        }
        for function in &snapshot.schema.functions {
            functions.entry(function.name.clone()).or_default().push(function.clone());
        }
        let home = snapshot.oids.first();
        let pairs = |shard: &ShardOids| -> HashMap<Oid, Oid> {
            shard.iter().filter_map(|(name, &oid)| Some((oid, *home?.get(name)?))).collect()
        };
        let to_home: Vec<_> = snapshot.oids.iter().map(pairs).collect();
        let catalog = Self {
            active_move: None,
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            version,
            map,
            has_deferred_triggers: tables.iter().flat_map(|table| &table.triggers).any(|trigger| trigger.deferrable),
            has_unenforced: tables.iter().flat_map(|table| &table.foreign_keys).any(|link| link.unenforced),
            has_deferrable: tables.iter().any(|table| table.deferrable),
            tables: tables.into_iter().map(|table| (table.oid, table)).collect(),
            by_name,
            functions,
            indexes,
            types: snapshot.schema.types.iter().map(|each| (each.oid, each.clone())).collect(),
            from_home: to_home.iter().map(|pairs| pairs.iter().map(|(&own, &home)| (home, own)).collect()).collect(),
            to_home,
            snapshot,
        };
        Ok(Self { active_move: MovingRanges::of(&catalog), ..catalog })
    }

    pub fn shards(&self) -> ShardSet {
        self.map.shard_set()
    }

    pub fn table(&self, oid: Oid) -> Option<&Arc<Table>> {
        self.tables.get(&oid)
    }

    /// The users' own, in a fixed order.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.snapshot.schema.relations.iter().filter_map(|relation| self.table(relation.oid))
    }

    pub fn tables_and_index_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables().chain(self.indexes().map(|index| &index.index_table))
    }

    /// The table itself, unless it is a partition.
    pub fn root<'a>(&'a self, table: &'a Arc<Table>) -> &'a Arc<Table> {
        std::iter::successors(Some(table), |table| self.table(table.parent?)).last().unwrap_or(table)
    }

    pub fn indexes(&self) -> impl Iterator<Item = &Arc<GlobalIndex>> {
        self.indexes.values().flatten()
    }

    pub fn index(&self, id: u32) -> Option<&Arc<GlobalIndex>> {
        self.indexes().find(|index| index.id == id)
    }

    /// The global indexes that have entries for the rows of a table or partition.
    pub fn indexes_of(&self, table: &Table) -> &[Arc<GlobalIndex>] {
        let root = table.parent.and_then(|parent| self.table(parent)).map_or(table.oid, |parent| self.root(parent).oid);
        self.indexes.get(&root).map_or(&[], Vec::as_slice)
    }

    /// Those of [`Self::tree`] that hold rows.
    pub fn leaves<'a>(&'a self, table: &'a Arc<Table>) -> Vec<&'a Arc<Table>> {
        self.tree(table).into_iter().filter(|each| each.kind == RelationKind::Table).collect()
    }

    /// The table and its partitions, at every level.
    pub fn tree<'a>(&'a self, table: &'a Arc<Table>) -> Vec<&'a Arc<Table>> {
        let partitions = table.partitions.iter().filter_map(|&oid| self.table(oid));
        [table].into_iter().chain(partitions.flat_map(|partition| self.tree(partition))).collect()
    }

    /// By group, the SQL that `pgweave.shard_of` finds a key's bucket or range with. `$1` is the key, as an array of text.
    pub fn shard_ranges_sql(&self) -> BTreeMap<String, String> {
        let keyed =
            self.tables.values().filter_map(|table| table.distribution()).filter(|each| each.parent().is_none());
        let by_group = BTreeMap::from_iter(keyed.map(|each| (each.group.id, each)));
        let part = |distribution: &Distribution| {
            let kinds = distribution.key.iter().map(|column| column.kind.family().widest().name());
            distribution.shard_range_sql(&Vec::from_iter(
                kinds.zip(1..).map(|(kind, at)| format!("($1[{at}]::pg_catalog.{kind})")),
            ))
        };
        by_group.into_iter().map(|(id, distribution)| (id.to_string(), part(distribution))).collect()
    }

    /// An index is being built concurrently.
    pub fn is_building(&self) -> bool {
        self.map.indexes.iter().any(|entry| entry.builder.is_some())
    }

    pub fn has_placed_tables(&self) -> bool {
        !self.map.tables.is_empty()
    }

    /// The relation that Postgres finds under this search path. `None` for system and temporary relations too.
    pub fn resolve(&self, name: &Name, path: &[String]) -> Option<&Arc<Table>> {
        let candidates = self.by_name.get(&name.name)?;
        let within = |schema: &String| candidates.iter().find(|table| table.schema == *schema);
        name.schema.as_ref().map_or_else(|| path.iter().find_map(within), within)
    }

    /// Every relation that the name could mean, under any search path.
    pub fn candidates<'a>(&'a self, name: &'a Name) -> impl Iterator<Item = &'a Arc<Table>> {
        let all = self.by_name.get(&name.name).into_iter().flatten();
        all.filter(|table| name.schema.as_ref().is_none_or(|schema| *schema == table.schema))
    }

    /// Every function that the name could mean, whatever its arguments.
    pub fn functions<'a>(&'a self, name: &'a Name) -> impl Iterator<Item = &'a Arc<Function>> {
        let all = self.functions.get(&name.name).into_iter().flatten();
        all.filter(|function| name.schema.as_ref().is_none_or(|schema| *schema == function.schema))
    }

    pub fn type_of(&self, oid: Oid) -> Option<&Arc<Type>> {
        self.types.get(&oid)
    }

    /// `regclass` and its kin.
    pub fn is_oid_alias(&self, oid: Oid) -> bool {
        oid < FIRST_USER_OID && self.type_of(oid).is_some_and(|found| found.name.starts_with("reg"))
    }

    /// How a value of the type holds other values, if it does.
    pub fn container(&self, oid: Oid) -> Option<Container> {
        let found = self.types.get(&oid)?;
        match found.kind {
            'd' => self.container(found.inner?),
            'r' => found.inner.map(Container::Range),
            'm' => found.inner.map(Container::Multirange),
            _ if found.is_array => Some(Container::Array),
            'c' => Some(Container::Record),
            'p' if found.name == "record" => Some(Container::Record),
            _ => None,
        }
    }

    pub fn home_oid(&self, shard: ShardId, oid: Oid) -> Oid {
        translate(&self.to_home, shard, oid)
    }

    pub fn shard_oid(&self, shard: ShardId, oid: Oid) -> Oid {
        translate(&self.from_home, shard, oid)
    }

    /// `None` until a snapshot has been taken with the shard.
    pub fn origin(&self, shard: ShardId) -> Option<Origin> {
        self.snapshot.origins.get(&shard.0).copied()
    }
}

fn translate(maps: &[HashMap<Oid, Oid>], shard: ShardId, oid: Oid) -> Oid {
    if oid < FIRST_USER_OID || shard == ShardId::HOME {
        return oid;
    }
    maps.get(shard.index()).and_then(|map| map.get(&oid)).copied().unwrap_or(oid)
}
