//! Works out the placements that follow from a changed schema, from calls, and from the shard map's rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::map::{DEFAULT_BUCKETS, FunctionEntry, StoredPlacement, TableEntry};
use super::snapshot::Relation;
use super::{Catalog, Map, Placement, RelationKind, Snapshot, rules};
use crate::config::{RulePlacement, TableRule};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::MOST_KEY_COLUMNS;
use crate::sql::{Tokens, lex};
use crate::wire::Oid;

/// A call of one of the placement functions, as the function itself notes it down.
#[derive(Debug, Deserialize)]
#[serde(tag = "call", rename_all = "lowercase")]
pub enum Request {
    Hash { table: Oid, column: String, buckets: Option<u32>, colocate_with: Option<Oid>, apart: bool },
    Reference { table: Oid },
    Function { schema: String, name: String, argument: usize, argument_name: Option<String>, colocate_with: Oid },
}

/// A table that was placed because a foreign key links it to another.
pub struct Declaration(pub String);

/// The catalog that has `snapshot`'s schema. Placements follow their tables and columns through renames.
pub fn reconcile(
    old: &Catalog,
    snapshot: Arc<Snapshot>,
    requests: &[Request],
    rules: &[TableRule],
) -> Result<(Catalog, Vec<Declaration>)> {
    let relations = snapshot.schema.relations.iter().map(|relation| (relation.oid, &**relation)).collect();
    let mut draft = Draft { map: old.map.clone(), relations, placed: BTreeMap::new(), notices: Vec::new() };
    draft.carry_over(old)?;
    rules.iter().try_for_each(|rule| draft.apply_rule(rule))?;
    requests.iter().try_for_each(|request| draft.apply_request(request))?;
    while draft.place_one_linked()? {}

    let Draft { mut map, relations, placed, notices } = draft;
    let entry = |(oid, placement)| {
        let relation: &Relation = relations[&oid];
        TableEntry { schema: relation.schema.clone(), name: relation.name.clone(), placement }
    };
    map.tables = placed.into_iter().map(entry).collect();
    let functions = &snapshot.schema.functions;
    map.functions.retain(|entry| functions.iter().any(|each| each.schema == entry.schema && each.name == entry.name));
    let catalog = Catalog::new(old.version, map, snapshot.clone())?;
    rules::check(&catalog)?;
    Ok((catalog, notices))
}

struct Draft<'a> {
    map: Map,
    relations: BTreeMap<Oid, &'a Relation>,
    placed: BTreeMap<Oid, StoredPlacement>,
    notices: Vec<Declaration>,
}

/// Which map from key to shard a table is to use.
enum Colocation {
    Default(Option<u32>),
    Apart(Option<u32>),
    With(Oid),
}

impl<'a> Draft<'a> {
    fn carry_over(&mut self, old: &Catalog) -> Result<()> {
        for table in old.tables() {
            let Some(&relation) = self.relations.get(&table.oid) else { continue };
            let placement = match &table.placement {
                Placement::Local => continue,
                Placement::Reference => StoredPlacement::Reference,
                Placement::Undeclared => StoredPlacement::Undeclared,
                Placement::Hash(distribution) => {
                    let renamed = |old: &super::Column| {
                        let column = relation.columns.iter().find(|column| column.number == old.number);
                        column.map(|column| column.name.clone()).ok_or_else(|| {
                            let reason =
                                format!("cannot drop \"{}\", the distribution column of \"{}\"", old.name, table.name);
                            SqlError::refusal(reason, "Copy the rows into a table with another distribution column.")
                        })
                    };
                    let key: Vec<String> = table.key_columns().map(renamed).collect::<Result<_>>()?;
                    let (families, group) = (key_families(relation, &key)?, &distribution.group);
                    let same = families == group.families;
                    let group = if same { group.id } else { self.map.group_for(families, group.bucket_count(), false) };
                    StoredPlacement::Hash { group, key }
                }
            };
            self.placed.insert(table.oid, placement);
        }
        Ok(())
    }

    fn relation(&self, oid: Oid) -> Result<&'a Relation> {
        self.relations.get(&oid).copied().ok_or_else(|| {
            SqlError::refusal("a temporary or system table cannot be placed on shards", "Use an ordinary table.")
        })
    }

    /// A rule's name is SQL. Without a schema it means `public`.
    fn named(&self, text: &str) -> Option<&'a Relation> {
        let mut list = Vec::new();
        lex(text, &mut list);
        let (name, _) = Tokens { text, list: &list }.qualified_name(0)?;
        let schema = name.schema.as_deref().unwrap_or("public");
        self.relations.values().copied().find(|relation| relation.schema == schema && relation.name == name.name)
    }

    fn apply_rule(&mut self, rule: &TableRule) -> Result<()> {
        let Some(relation) = self.named(&rule.name) else { return Ok(()) };
        let applied = match &rule.placement {
            RulePlacement::Reference => self.declare(relation, StoredPlacement::Reference),
            RulePlacement::Hash { columns, bucket_count, colocate_with } => {
                let colocation = match colocate_with.as_deref() {
                    None | Some("default") => Colocation::Default(*bucket_count),
                    Some("none") => Colocation::Apart(*bucket_count),
                    Some(other) => Colocation::With(self.named(other).map_or(0, |other| other.oid)),
                };
                let folded =
                    |name: &String| if relation.column(name).is_some() { name.clone() } else { name.to_lowercase() };
                self.distribute(relation, columns.iter().map(folded).collect(), colocation)
            }
        };
        applied.map_err(|error| {
            let message = format!("the shard map's rule for \"{}\" cannot hold: {}", rule.name, error.message());
            error.with(b'M', message).hint("Change or remove that [[tables]] entry, and restart pgweave.")
        })
    }

    fn apply_request(&mut self, request: &Request) -> Result<()> {
        match request {
            Request::Reference { table } => self.declare(self.relation(*table)?, StoredPlacement::Reference),
            Request::Hash { table, column, buckets, colocate_with, apart } => {
                let colocation = match colocate_with {
                    Some(other) => Colocation::With(*other),
                    None if *apart => Colocation::Apart(*buckets),
                    None => Colocation::Default(*buckets),
                };
                self.distribute(self.relation(*table)?, vec![column.clone()], colocation)
            }
            Request::Function { schema, name, argument, argument_name, colocate_with } => {
                let group = self.group_of(*colocate_with)?;
                self.map.functions.retain(|entry| entry.schema != *schema || entry.name != *name);
                let (schema, name, argument_name) = (schema.clone(), name.clone(), argument_name.clone());
                self.map.functions.push(FunctionEntry { schema, name, argument: *argument, argument_name, group });
                Ok(())
            }
        }
    }

    fn group_of(&self, table: Oid) -> Result<u32> {
        match self.placed.get(&table) {
            Some(StoredPlacement::Hash { group, .. }) => Ok(*group),
            _ => Err(invalid("the table in colocate_with is not distributed").hint("Distribute that table first.")),
        }
    }

    fn distribute(&mut self, relation: &Relation, key: Vec<String>, colocation: Colocation) -> Result<()> {
        let families = key_families(relation, &key)?;
        let current = self.group_of(relation.oid).ok().and_then(|id| self.map.group(id));
        let group = match colocation {
            Colocation::With(other) => self.group_of(other)?,
            Colocation::Default(buckets) | Colocation::Apart(buckets) => {
                if buckets.is_some_and(|count| !(1..=65536).contains(&count)) {
                    return Err(invalid("the number of buckets must be between 1 and 65536"));
                }
                let kept = current.filter(|group| buckets.is_none_or(|count| count == group.bucket_count()));
                match kept.filter(|group| group.families == families) {
                    Some(group) => group.id,
                    None => {
                        let apart = matches!(colocation, Colocation::Apart(_));
                        self.map.group_for(families.clone(), buckets.unwrap_or(DEFAULT_BUCKETS), apart)
                    }
                }
            }
        };
        if self.map.group(group).is_none_or(|group| group.families != families) {
            let message = format!("\"{}\" cannot be colocated with a table whose key has another type", relation.name);
            return Err(SqlError::new(SqlState::DATATYPE_MISMATCH, message).hint("Give both keys the same type."));
        }
        self.declare(relation, StoredPlacement::Hash { group, key })
    }

    /// A reference table may still be distributed, since a foreign key may have made it one.
    fn declare(&mut self, relation: &Relation, placement: StoredPlacement) -> Result<()> {
        let name = &relation.name;
        if !matches!(relation.kind, RelationKind::Table | RelationKind::Partitioned) {
            return Err(SqlError::new(SqlState::WRONG_OBJECT_TYPE, format!("\"{name}\" is not a table")));
        }
        match self.placed.get(&relation.oid) {
            Some(current) if *current == placement => Ok(()),
            Some(StoredPlacement::Hash { key, .. }) => {
                let message = format!("table \"{name}\" is already distributed, by {}", key.join(", "));
                Err(SqlError::new(SqlState::INVALID_TABLE_DEFINITION, message)
                    .hint("To change a placement, copy the rows into a new table."))
            }
            _ if relation.parent.is_some() => {
                Err(SqlError::refusal(format!("\"{name}\" is a partition"), "Place the partitioned table instead."))
            }
            _ => {
                self.placed.insert(relation.oid, placement);
                Ok(())
            }
        }
    }

    /// Partitions follow their parent. Foreign keys stay real constraints, so the tables at their ends follow too.
    fn place_one_linked(&mut self) -> Result<bool> {
        for relation in self.relations.values().copied() {
            if let Some(parent) = relation.parent
                && let (theirs, own) = (self.placed.get(&parent), self.placed.get(&relation.oid))
                && theirs != own
            {
                match theirs.cloned() {
                    Some(placement) => self.placed.insert(relation.oid, placement),
                    None => self.placed.remove(&relation.oid),
                };
                return Ok(true);
            }
        }
        let Some((relation, placement, constraint)) = self.child_to_colocate().or_else(|| self.parent_to_copy()) else {
            return Ok(false);
        };
        let how = match &placement {
            StoredPlacement::Hash { key, .. } => format!("distributed by {}", key.join(", ")),
            _ => "a reference table".into(),
        };
        let notice = format!("table \"{}\" is now {how}, because of foreign key \"{constraint}\"", relation.name);
        self.notices.push(Declaration(notice));
        self.declare(relation, placement).map(|()| true)
    }

    fn child_to_colocate(&self) -> Option<(&'a Relation, StoredPlacement, &'a str)> {
        let free = |child: &&Relation| matches!(self.placed.get(&child.oid), None | Some(StoredPlacement::Reference));
        self.relations.values().copied().filter(|child| child.parent.is_none()).filter(free).find_map(|child| {
            child.foreign_keys.iter().find_map(|link| {
                let StoredPlacement::Hash { group, key } = self.placed.get(&link.target)? else { return None };
                let matching = |column| link.columns.get(link.target_columns.iter().position(|each| each == column)?);
                let key: Vec<String> = key.iter().map(|column| matching(column).cloned()).collect::<Option<_>>()?;
                let fits = key_families(child, &key).ok()? == self.map.group(*group)?.families;
                fits.then_some((child, StoredPlacement::Hash { group: *group, key }, link.name.as_str()))
            })
        })
    }

    fn parent_to_copy(&self) -> Option<(&'a Relation, StoredPlacement, &'a str)> {
        let spread = self.placed.iter().filter(|(_, placement)| **placement != StoredPlacement::Undeclared);
        let mut links = spread.flat_map(|(oid, _)| &self.relations[oid].foreign_keys);
        let link = links.find(|link| !self.placed.contains_key(&link.target))?;
        Some((self.relations.get(&link.target)?, StoredPlacement::Reference, &link.name))
    }
}

fn key_families(relation: &Relation, key: &[String]) -> Result<Vec<String>> {
    let family = |name: &String| {
        let column = relation.column(name).ok_or_else(|| {
            let message = format!("column \"{name}\" of relation \"{}\" does not exist", relation.name);
            SqlError::new(SqlState::UNDEFINED_COLUMN, message)
        })?;
        let reason = match column.key_type() {
            Some(kind) if !column.generated => return Ok(kind.family().name().into()),
            Some(_) => "is generated".into(),
            None if column.deterministic => format!("has type {}", column.sql_type),
            None => "has a nondeterministic collation".into(),
        };
        Err(SqlError::refusal(
            format!("cannot distribute \"{}\" by \"{name}\", which {reason}", relation.name),
            "A key is a stored column of an integer type, text, varchar, uuid, numeric, date, timestamp or timestamptz.",
        ))
    };
    if key.len() > MOST_KEY_COLUMNS {
        let reason = format!("cannot distribute \"{}\" by more than {MOST_KEY_COLUMNS} columns", relation.name);
        return Err(SqlError::refusal(reason, "Choose the few that most statements give."));
    }
    key.iter().map(family).collect()
}

fn invalid(message: &str) -> SqlError {
    SqlError::new(SqlState::INVALID_PARAMETER_VALUE, message)
}
