//! Works out the placements that follow from a changed schema, from calls, and from the shard map's rules.

mod declared;
mod indexes;
mod linked;
mod splits;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::Deserialize;

use super::bounds::invalid;
use super::map::{IndexEntry, Layout, StoredPlacement, TableEntry};
use super::snapshot::StoredRelation;
use super::{Catalog, Map, Placement, RelationKind, Rule, Schema, Snapshot, Table, TableColumn, rules};
use crate::config::TableRule;
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{MOST_BUCKETS, MOST_KEY_COLUMNS};
use crate::wire::Oid;

/// What a placement function notes down when it is called, or what a statement's own syntax asks for.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "call", rename_all = "lowercase")]
pub enum PlacementRequest {
    Hash {
        table: Oid,
        column: String,
        buckets: Option<u32>,
        colocate_with: Option<Oid>,
        apart: bool,
    },
    Reference {
        table: Oid,
    },
    Alter {
        table: Oid,
        column: Option<String>,
        buckets: Option<u32>,
        colocate_with: Option<Oid>,
        apart: bool,
    },
    Local {
        table: Oid,
    },
    Function {
        schema: String,
        name: String,
        argument: usize,
        argument_name: Option<String>,
        colocate_with: Oid,
    },
    /// Every table that has the column, and the table that it refers to.
    Family {
        column: String,
        schemas: Vec<String>,
    },
    /// It replaces the table's placement.
    #[serde(skip)]
    Key {
        table: Oid,
        key: Vec<String>,
        spread: Spread,
    },
    #[serde(skip)]
    Index {
        table: Oid,
        name: String,
        layout: Layout,
        splits: Splits,
        spans_partitions: bool,
        builder: Option<i32>,
    },
    /// A concurrent build has ended. Its index is ready if its twin is there, and is forgotten if not.
    #[serde(skip)]
    Built {
        id: u32,
    },
    /// Of a table or an index.
    #[serde(skip)]
    Split {
        relation: Oid,
        splits: Splits,
    },
}

#[derive(Clone, Debug)]
pub enum Spread {
    Hash { buckets: Option<u32> },
    Range { descending: Vec<bool>, splits: Splits },
}

/// Each split point's values, as SQL.
type Splits = Vec<Vec<String>>;

/// What a statement did that the schema does not show, and what Postgres has answered so far.
#[derive(Default)]
pub struct Changes {
    pub requests: Vec<PlacementRequest>,
    /// The columns that may have new values, by table and number.
    pub retyped: BTreeSet<(Oid, u16)>,
    /// The partitions whose entries were removed before they were dropped.
    pub unindexed: BTreeSet<Oid>,
    pub answers: HashMap<String, String>,
    /// The statement is a transaction of its own, so a move that follows it may take rows to where they belong.
    pub is_online: bool,
}

/// Why there is no catalog yet.
pub enum ReconcileNeed {
    /// The one value of this query.
    Answer(String),
    /// This DDL, on every shard.
    Ddl(String),
    /// These tables to be logged, in this order. A crash would empty one shard of an unlogged table, and no other.
    Logged(Vec<Arc<Table>>),
    Fail(SqlError),
}

impl From<SqlError> for ReconcileNeed {
    fn from(error: SqlError) -> Self {
        Self::Fail(error)
    }
}

/// The catalog that has `snapshot`'s schema, and notices for the client. Placements follow their tables and columns
/// through renames.
pub fn reconcile(
    old: &Catalog,
    snapshot: &Arc<Snapshot>,
    changes: &Changes,
    rules: &[TableRule],
) -> Result<(Catalog, Vec<String>), ReconcileNeed> {
    let (schema, map) = (&snapshot.schema, old.map.clone());
    let relations = schema.relations.iter().map(|relation| (relation.oid, &**relation)).collect();
    let (placed, chosen, indexes, notices) = Default::default();
    let mut draft = MapDraft { old, schema, changes, map, relations, placed, chosen, indexes, notices };
    draft.carry_tables()?;
    draft.carry_indexes();
    rules.iter().try_for_each(|rule| draft.apply_rule(rule))?;
    changes.requests.iter().try_for_each(|request| draft.apply_request(request))?;
    // A request must not undo a rule.
    rules.iter().try_for_each(|rule| draft.apply_rule(rule))?;
    while draft.place_one_linked()? {}
    changes.requests.iter().try_for_each(|request| draft.check_request(request))?;
    draft.check_collations()?;
    draft.place_indexes()?;
    draft.write_map();
    let mut catalog = Catalog::new(old.version, draft.map.clone(), snapshot.clone())?;
    if draft.renew_indexes(&catalog) {
        catalog = Catalog::new(old.version, draft.map, snapshot.clone())?;
    }
    rules::check(&catalog)?;
    let unlogged = unlogged_tables(&catalog);
    if unlogged.is_empty() { Ok((catalog, draft.notices)) } else { Err(ReconcileNeed::Logged(unlogged)) }
}

/// Those that are placed on shards, each after those that it refers to.
fn unlogged_tables(catalog: &Catalog) -> Vec<Arc<Table>> {
    let is_placed = |table: &&Arc<Table>| table.placement == Placement::Reference || table.distribution().is_some();
    let unlogged = catalog.tables().filter(|table| table.unlogged && table.kind == RelationKind::Table);
    let (mut rest, mut ordered) = (Vec::from_iter(unlogged.filter(is_placed).cloned()), Vec::new());
    while !rest.is_empty() {
        let is_ready = |table: &Arc<Table>| {
            table
                .foreign_keys
                .iter()
                .all(|link| link.target == table.oid || rest.iter().all(|other| other.oid != link.target))
        };
        ordered.push(rest.remove(rest.iter().position(is_ready).unwrap_or(0)));
    }
    ordered
}

struct MapDraft<'a> {
    old: &'a Catalog,
    schema: &'a Schema,
    changes: &'a Changes,
    map: Map,
    relations: BTreeMap<Oid, &'a StoredRelation>,
    placed: BTreeMap<Oid, Placed>,
    /// See [`TableEntry::chosen`].
    chosen: BTreeSet<Oid>,
    indexes: Vec<DraftIndex>,
    notices: Vec<String>,
}

#[derive(Clone, PartialEq)]
enum Placed {
    Keyed { group: u32, key: Vec<String> },
    Child { parent: Oid, key: Vec<String>, references: Vec<String> },
    Reference,
    Undeclared,
}

struct DraftIndex {
    table: Oid,
    entry: IndexEntry,
    /// Split points that it is still to be given.
    splits: Splits,
}

impl Placed {
    fn key(&self) -> &[String] {
        match self {
            Self::Keyed { key, .. } | Self::Child { key, .. } => key,
            Self::Reference | Self::Undeclared => &[],
        }
    }
}

impl<'a> MapDraft<'a> {
    /// Followers are found anew each time, since they last only as long as their foreign keys.
    fn carry_tables(&mut self) -> Result<()> {
        for table in self.old.tables() {
            let Some(&relation) = self.relations.get(&table.oid) else { continue };
            let placement = match &table.placement {
                Placement::Local => continue,
                Placement::Reference => {
                    self.chosen.extend(self.old.map.is_chosen(&table.schema, &table.name).then_some(table.oid));
                    Placed::Reference
                }
                Placement::Undeclared => Placed::Undeclared,
                Placement::Distributed(distribution) => {
                    let renamed = |old: &TableColumn| {
                        let column = relation.columns.iter().find(|column| column.number == old.number);
                        column.map(|column| column.name.clone()).ok_or_else(|| {
                            let reason =
                                format!("cannot drop \"{}\", the distribution column of \"{}\"", old.name, table.name);
                            SqlError::refusal(reason, "Distribute the table by another column first.")
                        })
                    };
                    if distribution.parent().is_some() {
                        continue;
                    }
                    let key: Vec<String> = table.key_columns().map(renamed).collect::<Result<_>>()?;
                    let (families, group) = (key_families(relation, &key)?, &distribution.group);
                    let group = match &distribution.rule {
                        _ if families == group.families => group.id,
                        Rule::Hash => self.map.group_for(families, group.bucket_count(), false),
                        _ => {
                            let reason =
                                format!("the split points of \"{}\" would not fit its key's new type", table.name);
                            return Err(SqlError::refusal(reason, "Copy the rows into a new table."));
                        }
                    };
                    Placed::Keyed { group, key }
                }
            };
            self.placed.insert(table.oid, placement);
        }
        Ok(())
    }

    fn relation(&self, oid: Oid) -> Result<&'a StoredRelation> {
        self.relations.get(&oid).copied().ok_or_else(|| {
            SqlError::refusal("a temporary or system table cannot be placed on shards", "Use an ordinary table.")
        })
    }

    fn write_map(&mut self) {
        let entry = |(oid, placed): (&Oid, &Placed)| {
            let placement = match placed.clone() {
                Placed::Keyed { group, key } => StoredPlacement::Keyed { group, key },
                Placed::Child { parent, key, references } => {
                    let StoredRelation { schema, name, .. } = self.relations[&parent];
                    StoredPlacement::Child { parent_schema: schema.clone(), parent: name.clone(), key, references }
                }
                Placed::Reference => StoredPlacement::Reference,
                Placed::Undeclared => StoredPlacement::Undeclared,
            };
            let chosen = *placed == Placed::Reference && self.chosen.contains(oid);
            TableEntry {
                schema: self.relations[oid].schema.clone(),
                name: self.relations[oid].name.clone(),
                placement,
                chosen,
            }
        };
        let (map, functions) = (&mut self.map, &self.schema.functions);
        map.tables = self.placed.iter().map(entry).collect();
        map.indexes = self.indexes.iter().map(|index| index.entry.clone()).collect();
        map.dangling.retain(|&id, _| self.indexes.iter().any(|index| index.entry.id == id));
        map.functions
            .retain(|entry| functions.iter().any(|each| each.schema == entry.schema && each.name == entry.name));
        let of_tables = self
            .placed
            .values()
            .filter_map(|each| if let Placed::Keyed { group, .. } = each { Some(*group) } else { None });
        let of_others =
            map.indexes.iter().filter_map(|entry| entry.group).chain(map.functions.iter().map(|entry| entry.group));
        let used: BTreeSet<u32> = of_tables.chain(of_others).collect();
        let joined =
            Vec::from_iter(map.groups.iter().filter(|group| used.contains(&group.id)).filter_map(|group| group.joins));
        map.groups.retain(|group| used.contains(&group.id) || joined.contains(&group.id));
    }
}

fn key_families(relation: &StoredRelation, key: &[String]) -> Result<Vec<String>> {
    let family = |name: &String| {
        let column = relation.column(name).ok_or_else(|| {
            let message = format!("column \"{name}\" of relation \"{}\" does not exist", relation.name);
            SqlError::new(SqlState::UNDEFINED_COLUMN, message)
        })?;
        let reason = match column.key_type() {
            Some(kind) => return Ok(kind.family().name().into()),
            None if column.deterministic => format!("has type {}", column.sql_type),
            None => "has a nondeterministic collation".into(),
        };
        Err(SqlError::refusal(
            format!("cannot distribute \"{}\" by \"{name}\", which {reason}", relation.name),
            "A key is a column of an integer type, text, varchar, uuid, numeric, date, timestamp or timestamptz.",
        ))
    };
    if key.len() > MOST_KEY_COLUMNS {
        let reason = format!("cannot distribute \"{}\" by more than {MOST_KEY_COLUMNS} columns", relation.name);
        return Err(SqlError::refusal(reason, "Choose the few that most statements give."));
    }
    key.iter().map(family).collect()
}

fn check_buckets(buckets: Option<u32>) -> Result<()> {
    match buckets.is_none_or(|count| (1..=MOST_BUCKETS).contains(&count)) {
        true => Ok(()),
        false => Err(invalid(format!("the number of buckets must be between 1 and {MOST_BUCKETS}"))),
    }
}
