//! [`Catalog`]: the map and the snapshot, joined and indexed for lookups by name and by OID.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::distribution::SharedGroup;
use super::{
    Distribution, FIRST_USER_OID, Function, GlobalIndex, KeyColumn, Map, MovingRanges, Origin, RelationKind, Snapshot,
    Table, Type, table,
};
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::sql::tree::Name;
use crate::value::Container;
use crate::wire::Oid;

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
pub struct Catalog {
    /// Unique within the process. Unlike `version`, it also tells apart catalogs that are not yet committed.
    pub id: u64,
    pub version: i64,
    pub map: Map,
    pub snapshot: Arc<Snapshot>,
    tables: HashMap<Oid, Arc<Table>>,
    by_name: HashMap<String, Vec<Arc<Table>>>,
    functions: HashMap<String, Vec<Arc<Function>>>,
    types: HashMap<Oid, Arc<Type>>,
    /// The global indexes, by their table's OID.
    indexes: BTreeMap<Oid, Vec<Arc<GlobalIndex>>>,
    /// See [`Self::indexes_of`]. It has only partitions and partitioned tables.
    partition_indexes: HashMap<Oid, Vec<Arc<GlobalIndex>>>,
    /// The table's OID, by the id of a global index.
    indexed_tables: HashMap<u32, Oid>,
    /// By shard id. Each is made when it is first needed.
    to_home: Vec<OnceLock<HashMap<Oid, Oid>>>,
    from_home: Vec<OnceLock<HashMap<Oid, Oid>>>,
    /// Some constraint or trigger can be deferred until COMMIT.
    pub has_deferrable: bool,
    /// Some user-defined trigger can be deferred until COMMIT.
    pub has_deferred_triggers: bool,
    /// The proxy fires some trigger, or applies some rule.
    pub has_lifted_triggers: bool,
    /// Some foreign key has a trigger that is disabled.
    pub has_unenforced: bool,
    pub active_move: Option<MovingRanges>,
}

impl Catalog {
    pub fn new(version: i64, map: Map, snapshot: Arc<Snapshot>) -> Result<Self> {
        let groups = map.groups.iter().map(|group| (group.id, SharedGroup::new(group))).collect();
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
        let (mut by_name, mut functions) = (HashMap::<_, Vec<_>>::default(), HashMap::<_, Vec<_>>::default());
        for table in &tables {
            by_name.entry(table.name.clone()).or_default().push(table.clone());
        }
        for function in &snapshot.schema.functions {
            functions.entry(function.name.clone()).or_default().push(function.clone());
        }
        let catalog = Self {
            active_move: None,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            version,
            map,
            has_deferred_triggers: tables.iter().flat_map(|table| &table.triggers).any(|trigger| trigger.deferrable),
            has_lifted_triggers: tables.iter().any(|table| {
                table.triggers.iter().any(|each| each.is_lifted) || table.rules.iter().any(|each| each.is_lifted)
            }),
            has_unenforced: tables.iter().flat_map(|table| &table.foreign_keys).any(|link| link.unenforced),
            has_deferrable: tables.iter().any(|table| table.deferrable),
            tables: tables.into_iter().map(|table| (table.oid, table)).collect(),
            by_name,
            functions,
            indexed_tables: indexes.values().flatten().map(|index| (index.id, index.table)).collect(),
            indexes,
            partition_indexes: HashMap::default(),
            types: snapshot.schema.types.iter().map(|each| (each.oid, each.clone())).collect(),
            from_home: vec![OnceLock::new(); snapshot.oids.len()],
            to_home: vec![OnceLock::new(); snapshot.oids.len()],
            snapshot,
        };
        let active_move = MovingRanges::of(&catalog.map, catalog.tables_and_index_tables());
        Ok(Self { active_move, partition_indexes: catalog.indexes_by_partition(), ..catalog })
    }

    fn indexes_by_partition(&self) -> HashMap<Oid, Vec<Arc<GlobalIndex>>> {
        let mut found = HashMap::<_, Vec<_>>::default();
        for (table, indexes) in self.indexes.iter().filter_map(|(&oid, indexes)| Some((self.table(oid)?, indexes))) {
            if table.parent.is_some() || table.kind == RelationKind::Partitioned {
                for other in self.tree(table).into_iter().chain(self.ancestors(table)) {
                    found.entry(other.oid).or_default().extend_from_slice(indexes);
                }
            }
        }
        found
    }

    pub fn with_version(&self, version: i64, edition: i64) -> Self {
        let mut catalog = Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), version, ..self.clone() };
        catalog.map.edition = edition;
        catalog
    }

    pub fn shards(&self) -> ShardSet {
        self.map.shard_set()
    }

    pub fn table(&self, oid: Oid) -> Option<&Arc<Table>> {
        self.tables.get(&oid)
    }

    /// The users' relations, in a fixed order. Index tables are left out.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.snapshot.schema.relations.iter().filter_map(|relation| self.table(relation.oid))
    }

    pub fn tables_and_index_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables().chain(self.indexes().map(|index| &index.index_table))
    }

    /// The top of the table's partition tree, which is the table itself unless it is a partition.
    pub fn root<'a>(&'a self, table: &'a Arc<Table>) -> &'a Arc<Table> {
        self.ancestors(table).last().unwrap_or(table)
    }

    /// The partitioned tables above a partition, the nearest first.
    fn ancestors(&self, table: &Table) -> impl Iterator<Item = &Arc<Table>> {
        std::iter::successors(table.parent.and_then(|oid| self.table(oid)), |table| self.table(table.parent?))
    }

    /// Whether the table is `top`, or a partition of it at any level.
    pub fn is_within(&self, table: &Table, top: Oid) -> bool {
        table.oid == top || self.ancestors(table).any(|above| above.oid == top)
    }

    pub fn indexes(&self) -> impl Iterator<Item = &Arc<GlobalIndex>> {
        self.indexes.values().flatten()
    }

    pub fn index(&self, id: u32) -> Option<&Arc<GlobalIndex>> {
        self.indexes.get(self.indexed_tables.get(&id)?)?.iter().find(|index| index.id == id)
    }

    /// The global indexes that have entries for some rows of a table or partition.
    pub fn indexes_of(&self, table: &Table) -> &[Arc<GlobalIndex>] {
        self.partition_indexes.get(&table.oid).or_else(|| self.indexes.get(&table.oid)).map_or(&[], Vec::as_slice)
    }

    /// Leaves out of [`Self::indexes_of`] those of the table's single partitions, which lack its other rows.
    pub fn indexes_covering<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a Arc<GlobalIndex>> {
        self.indexes_of(table).iter().filter(|index| self.is_within(table, index.table))
    }

    /// The members of [`Self::tree`] that store rows.
    pub fn leaves<'a>(&'a self, table: &'a Arc<Table>) -> Vec<&'a Arc<Table>> {
        self.tree(table).into_iter().filter(|each| each.kind == RelationKind::Table).collect()
    }

    /// The table and its partitions, at every level.
    pub fn tree<'a>(&'a self, table: &'a Arc<Table>) -> Vec<&'a Arc<Table>> {
        let partitions = table.partitions.iter().filter_map(|&oid| self.table(oid));
        [table].into_iter().chain(partitions.flat_map(|partition| self.tree(partition))).collect()
    }

    /// The table with its partitions or its heirs, at every level.
    pub fn descendants<'a>(&'a self, table: &'a Arc<Table>) -> Vec<&'a Arc<Table>> {
        let (mut found, mut seen, mut next) = (self.tree(table), BTreeSet::new(), 0);
        while let Some(&base) = found.get(next) {
            found.extend(base.heirs.iter().filter(|&&oid| seen.insert(oid)).filter_map(|&oid| self.table(oid)));
            next += 1;
        }
        found
    }

    /// The table, its partitions and heirs, and the tables that their foreign keys cascade to, at any depth.
    pub fn cascades_from(&self, table: &Table) -> BTreeSet<Oid> {
        let (mut found, mut queue) = (BTreeSet::new(), vec![table.oid]);
        while let Some(next) = queue.pop() {
            if let Some(table) = self.table(next).filter(|_| found.insert(next)) {
                queue.extend(table.partitions.iter().chain(&table.heirs).chain(&table.cascades_to));
            }
        }
        found
    }

    /// By group id, the SQL with which `pgweave.shard_of` finds a key's bucket or range. `$1` is the key, as an array
    /// of text.
    pub fn shard_ranges_sql(&self) -> BTreeMap<String, String> {
        let keyed = self
            .tables_and_index_tables()
            .filter_map(|table| table.distribution())
            .filter(|each| each.parent().is_none());
        let mut by_group = BTreeMap::new();
        by_group.extend(keyed.map(|each| (each.group.id, each)));
        let range = |distribution: &Distribution| {
            let operand = |(column, at): (&KeyColumn, usize)| match self.type_of(column.kind.oid()) {
                Some(found) if column.kind.is_hashed() => format!("($1[{at}]::{})", found.name),
                _ => format!("($1[{at}]::pg_catalog.{})", column.kind.family().widest().name()),
            };
            distribution.shard_range_sql(&Vec::from_iter(distribution.key.iter().zip(1..).map(operand)))
        };
        // The tables of one group may have keys of different hashed types, so each has an entry under its name.
        let hashed = self.tables().filter_map(|table| {
            let distribution = table.distribution().filter(|own| own.key.iter().any(|key| key.kind.is_hashed()))?;
            table.parent.is_none().then(|| (format!("{}.{}", table.schema, table.name), range(distribution)))
        });
        by_group.into_iter().map(|(id, distribution)| (id.to_string(), range(distribution))).chain(hashed).collect()
    }

    /// Whether some global index is being built concurrently.
    pub fn is_building(&self) -> bool {
        self.map.indexes.iter().any(|entry| entry.builder.is_some())
    }

    pub fn has_placed_tables(&self) -> bool {
        !self.map.tables.is_empty()
    }

    /// The relation that Postgres would find under this search path. `None` for system and temporary relations too.
    pub fn resolve(&self, name: &Name, path: &[String]) -> Option<&Arc<Table>> {
        let candidates = self.by_name.get(&name.name)?;
        let within = |schema: &String| candidates.iter().find(|table| table.schema == *schema);
        name.schema.as_ref().map_or_else(|| path.iter().find_map(within), within)
    }

    /// Every relation that the name could mean, under any search path.
    pub fn candidates<'a>(&'a self, name: &Name) -> impl Iterator<Item = &'a Arc<Table>> {
        let all = self.by_name.get(&name.name).into_iter().flatten();
        all.filter(|table| name.schema.as_ref().is_none_or(|schema| *schema == table.schema))
    }

    /// Every function that the name could mean, whatever its arguments.
    pub fn functions<'a>(&'a self, name: &Name) -> impl Iterator<Item = &'a Arc<Function>> {
        let all = self.functions_named(&name.name).iter();
        all.filter(|function| name.schema.as_ref().is_none_or(|schema| *schema == function.schema))
    }

    /// In any schema.
    pub fn functions_named(&self, name: &str) -> &[Arc<Function>] {
        self.functions.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn type_of(&self, oid: Oid) -> Option<&Arc<Type>> {
        self.types.get(&oid)
    }

    /// For an array of a domain, the type under that domain and any others.
    pub fn base_of_elements(&self, array: &Type) -> Option<&Arc<Type>> {
        let element = self.types.values().find(|each| each.kind == 'd' && each.array == Some(array.oid));
        std::iter::successors(element, |each| self.type_of(each.inner?)).find(|each| each.kind != 'd')
    }

    /// Whether stored values of the type have other hashes than under `old`: an enum's label has been renamed, or a
    /// composite has other fields.
    pub fn hashes_anew(&self, old: &Catalog, oid: Oid) -> bool {
        self.type_of(oid).zip(old.type_of(oid)).is_some_and(|(now, was)| {
            let are_kept = now.labels.iter().zip(&was.labels).all(|(now, was)| now.starts_with(was));
            now.fields != was.fields || !are_kept
        })
    }

    /// Whether the type is `regclass` or another OID alias type.
    pub fn is_oid_alias(&self, oid: Oid) -> bool {
        oid < FIRST_USER_OID && self.type_of(oid).is_some_and(|found| found.name.starts_with("reg"))
    }

    /// How a value of the type contains other values, if it does.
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
        self.translate(&self.to_home, shard, oid, |own, home| (own, home))
    }

    pub fn shard_oid(&self, shard: ShardId, oid: Oid) -> Oid {
        self.translate(&self.from_home, shard, oid, |own, home| (home, own))
    }

    fn translate(
        &self,
        maps: &[OnceLock<HashMap<Oid, Oid>>],
        shard: ShardId,
        oid: Oid,
        pair: fn(Oid, Oid) -> (Oid, Oid),
    ) -> Oid {
        let Some(map) = maps.get(shard.index()).filter(|_| oid >= FIRST_USER_OID && shard != ShardId::HOME) else {
            return oid;
        };
        let (home, own) = (&self.snapshot.oids[0], &self.snapshot.oids[shard.index()]);
        let pairs = || own.iter().filter_map(|(name, &oid)| Some(pair(oid, *home.get(name)?))).collect();
        map.get_or_init(pairs).get(&oid).copied().unwrap_or(oid)
    }

    /// The database that the shard's OIDs were read from. `None` until a snapshot has included the shard.
    pub fn origin(&self, shard: ShardId) -> Option<Origin> {
        self.snapshot.origins.get(&shard.0).copied()
    }

    /// The distributed tables among `tables`, with each partitioned table replaced by its leaf partitions.
    pub fn distributed_leaves(&self, tables: impl IntoIterator<Item = Oid>) -> BTreeSet<Oid> {
        let (mut queue, mut leaves) = (Vec::from_iter(tables), BTreeSet::new());
        while let Some(oid) = queue.pop() {
            let Some(table) = self.table(oid).filter(|table| table.distribution().is_some()) else { continue };
            queue.extend(table.partitions.iter().chain(&table.heirs));
            if table.kind == RelationKind::Table {
                leaves.insert(oid);
            }
        }
        leaves
    }
}
