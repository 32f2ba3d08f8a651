//! Split points. Postgres reads their values, and puts them in order.

use super::{Draft, Need, Placed, invalid};
use crate::catalog::Column;
use crate::catalog::map::{Group, Order, OrderColumn, StoredBound};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{Family, Key, KeyType, TimeSettings};
use crate::sql::quote_literal;
use crate::wire::Oid;

/// The shards' guards name every bound.
pub const MOST_RANGES: usize = 4096;

pub(super) fn literals(points: &[Vec<String>]) -> Vec<Vec<String>> {
    points.iter().map(|point| point.iter().map(|value| quote_literal(value)).collect()).collect()
}

impl Draft<'_> {
    /// A group of one range.
    pub(super) fn range_group(&mut self, columns: &[&Column], descending: &[bool]) -> u32 {
        let families = Vec::from_iter(columns.iter().filter_map(|column| Some(column.key_type()?.family())));
        let order = columns.iter().zip(descending);
        let order = order.map(|(column, &descending)| OrderColumn { descending, collation: self.collation(column) });
        let order = Order { columns: order.collect(), bounds: Vec::new() };
        self.map.add_group(families.iter().map(|family| family.name().into()).collect(), 1, false, Some(order))
    }

    /// `None` if the column's values are ordered by their bytes, or are no text.
    fn collation(&self, column: &Column) -> Option<String> {
        let is_text = column.key_type().is_some_and(|kind| kind.family() == Family::Text);
        match column.collation.as_deref() {
            Some("\"C\"" | "\"POSIX\"") => None,
            None if !is_text || self.schema.bytewise => None,
            other => Some(other.unwrap_or("pg_catalog.\"default\"").into()),
        }
    }

    /// The columns sort as the group's ranges do, if it has any.
    pub(super) fn sorts_like<'c>(&self, group: &Group, columns: impl IntoIterator<Item = &'c Column>) -> bool {
        let ordered = group.order.iter().flat_map(|order| &order.columns);
        ordered.zip(columns).all(|(ordered, column)| ordered.collation == self.collation(column))
    }

    pub(super) fn check_collations(&self) -> Result<()> {
        for (oid, placed) in &self.placed {
            let (Placed::Keyed { group, key }, relation) = (placed, self.relations[oid]) else { continue };
            let columns = key.iter().filter_map(|name| relation.column(name));
            if self.map.group(*group).is_some_and(|group| !self.sorts_like(group, columns)) {
                return Err(SqlError::refusal(
                    format!("the key of \"{}\" must have the collation that its ranges were split by", relation.name),
                    "Keep that collation and its name, or place the table anew with ALTER PRIMARY KEY.",
                ));
            }
        }
        Ok(())
    }

    pub(super) fn split_relation(&mut self, oid: Oid, points: &[Vec<String>]) -> Result<(), Need> {
        let is_twin = |index: &&mut super::DraftIndex| {
            self.relations[&index.table].indexes.iter().any(|twin| twin.oid == oid && twin.name == index.entry.name)
        };
        if let Some(index) = self.indexes.iter_mut().find(is_twin) {
            index.splits.extend_from_slice(points);
            return Ok(());
        }
        let is_primary = |relation: &&&crate::catalog::snapshot::Relation| {
            let primary = relation.uniques.iter().find(|unique| unique.primary);
            relation.indexes.iter().any(|index| index.oid == oid && primary.is_some_and(|each| each.name == index.name))
        };
        let table = self.relations.get(&oid).or_else(|| self.relations.values().find(is_primary)).copied();
        match table.and_then(|table| Some((table, self.group_of(table.oid).ok()?))) {
            Some((table, group)) => self.split(group, &table.name, points),
            None => Err(not_ranged(table.map_or("the index", |table| &table.name)).into()),
        }
    }

    /// Each new range goes to the shard that has the fewest.
    pub(super) fn split(&mut self, id: u32, name: &str, points: &[Vec<String>]) -> Result<(), Need> {
        let shards = self.map.shards.len() as u16;
        let Some(Group { order, families, owners, .. }) =
            self.map.groups.iter_mut().find(|group| group.id == id).filter(|_| !points.is_empty())
        else {
            return Ok(());
        };
        let order = order.as_mut().ok_or_else(|| not_ranged(name))?;
        if points.iter().any(|point| point.is_empty() || point.len() > families.len()) {
            let message = format!("a split point of \"{name}\" has too many columns, or none");
            return Err(invalid(message).hint("Give a value for each of the key's first columns.").into());
        }
        if owners.len() + points.len() > MOST_RANGES {
            let message = format!("\"{name}\" can have {MOST_RANGES} ranges at the most");
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                .hint("Give fewer split points.")
                .into());
        }
        let kinds = Vec::from_iter(families.iter().map(|family| KeyType::from_name(family).unwrap_or(KeyType::Int8)));
        let sql = ranking_sql(order, &kinds, points);
        let answer = self.changes.answers.get(&sql).ok_or_else(|| Need::Answer(sql.clone()))?;
        let mut ranked: Vec<(usize, Vec<Option<String>>)> = serde_json::from_str(answer).map_err(SqlError::internal)?;
        let new = ranked.split_off(order.bounds.len());
        if !new.is_sorted_by(|a, b| a.0 < b.0) {
            let message = format!("the split points of \"{name}\" are out of order, or one is repeated");
            return Err(invalid(message)
                .hint("List them in the key's order, which for a DESC column is downward.")
                .into());
        }
        let mut ranks = Vec::from_iter(ranked.iter().map(|(rank, _)| *rank));
        for ((rank, values), point) in new.into_iter().zip(points) {
            let values = values.into_iter().zip(&kinds).take(point.len()).map(|(text, &kind)| canonical(kind, text?));
            let values = values.collect::<Option<_>>().ok_or_else(|| {
                invalid(format!("a split point of \"{name}\" is NULL or out of range"))
                    .hint("Give plain values of the key's types.")
            })?;
            match ranks.binary_search(&rank) {
                Ok(at) => order.bounds[at].given = true,
                Err(at) => {
                    let load = |shard: &u16| (owners.iter().filter(|owner| *owner == shard).count(), *shard);
                    owners.insert(at + 1, (0..shards).min_by_key(load).unwrap_or_default());
                    order.bounds.insert(at, StoredBound { values, after: false, given: true });
                    ranks.insert(at, rank);
                }
            }
        }
        Ok(())
    }
}

/// A bound is stored only in a form that is read back as the same value.
fn canonical(kind: KeyType, text: String) -> Option<String> {
    let read = |text: String| Key::from_text(kind, text.into(), &TimeSettings::default());
    let key = read(text)?;
    key.to_text().filter(|text| read(text.clone()).as_ref() == Some(&key))
}

/// The rank and the values of each bound and then of each new point, as JSON.
fn ranking_sql(order: &Order, kinds: &[KeyType], points: &[Vec<String>]) -> String {
    let known = order.bounds.iter().map(|bound| (literals(std::slice::from_ref(&bound.values)).concat(), bound.after));
    let rows =
        known.chain(points.iter().map(|point| (point.clone(), false))).enumerate().map(|(place, (values, after))| {
            let cell = |(column, kind): (usize, &KeyType)| match values.get(column) {
                Some(value) => format!("0, CAST({value} AS pg_catalog.{})", kind.name()),
                None => format!("{}, NULL::pg_catalog.{}", if after { 1 } else { -1 }, kind.name()),
            };
            format!("({place}, {}, {after})", Vec::from_iter(kinds.iter().enumerate().map(cell)).join(", "))
        });
    let (mut keys, mut texts) = (String::new(), Vec::new());
    for (column, number) in order.columns.iter().zip((2..).step_by(2)) {
        let is_text = kinds[texts.len()] == KeyType::Text;
        let collation = column.collation.as_deref().or(is_text.then_some("pg_catalog.\"C\""));
        let collation = collation.map_or(String::new(), |name| format!(" COLLATE {name}"));
        keys += &format!(
            "column{number}, column{}{collation}{}, ",
            number + 1,
            if column.descending { " DESC" } else { "" }
        );
        texts.push(format!("pgweave.to_text(column{})", number + 1));
    }
    format!(
        "SELECT pg_catalog.json_agg(point ORDER BY place) FROM (SELECT column1, pg_catalog.json_build_array(\
         pg_catalog.dense_rank() OVER (ORDER BY {keys}column{}), ARRAY[{}]) FROM (VALUES {}) given) ranked (place, point)",
        2 * kinds.len() + 2,
        texts.join(", "),
        Vec::from_iter(rows).join(", ")
    )
}

fn not_ranged(name: &str) -> SqlError {
    SqlError::new(SqlState::WRONG_OBJECT_TYPE, format!("cannot split \"{name}\", which is not placed by range"))
        .hint("Write ASC or DESC after the first column of its key.")
}
