//! Splits a colocation group's ranges at new points. Postgres parses the points' values and sorts them.

use super::map::{Group, Order, StoredBound};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{Key, KeyType, TimeSettings};
use crate::sql::quote_literal;

/// Limited because the guard triggers on the shards spell out every bound.
pub const MAX_RANGES: usize = 4096;

/// A split point. See [`crate::placement::Bound`].
pub struct Point {
    /// SQL expressions for the key's first columns.
    pub values: Vec<String>,
    pub after: bool,
}

/// The index of the bound that a split point became, or already was.
pub struct Cut {
    pub bound: usize,
    pub is_new: bool,
}

impl Point {
    pub fn of(texts: &[String]) -> Self {
        Self { values: texts.iter().map(|text| quote_literal(text)).collect(), after: false }
    }
}

impl StoredBound {
    pub fn mark_given(&mut self) {
        (self.given, self.passing) = (true, false);
    }
}

impl Group {
    pub fn kinds(&self) -> Vec<KeyType> {
        self.families.iter().map(|family| KeyType::from_name(family).unwrap_or(KeyType::Int8)).collect()
    }

    /// The longest prefix of a key's values that can be stored as a bound, in canonical text.
    pub fn storable(&self, values: impl IntoIterator<Item = Option<String>>) -> Vec<String> {
        values.into_iter().zip(self.kinds()).map_while(|(text, kind)| canonical(kind, text?)).collect()
    }

    /// A query that sorts `points` among the existing bounds. [`Self::cut`] takes its one value. `name` is for errors.
    pub fn ranking_sql(&self, name: &str, points: &[Point]) -> Result<String> {
        let order = self.order.as_ref().ok_or_else(|| not_ranged(name))?;
        if points.iter().any(|point| point.values.is_empty() || point.values.len() > self.families.len()) {
            let message = format!("a split point of \"{name}\" has too many columns, or none");
            return Err(invalid(message).hint("Give a value for each of the key's first columns."));
        }
        if self.owners.len() + points.len() > MAX_RANGES {
            let message = format!("\"{name}\" can have {MAX_RANGES} ranges at the most");
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Give fewer split points."));
        }
        Ok(ranks_sql(order, &self.kinds(), points))
    }

    /// Adds the points as bounds, given the `answer` to [`Self::ranking_sql`]. Each new range keeps the owner and the
    /// move target of the range that it was split from.
    pub fn cut(&mut self, name: &str, points: &[Point], answer: &str) -> Result<Vec<Cut>> {
        let mut ranked: Vec<(usize, Vec<Option<String>>)> = serde_json::from_str(answer).map_err(SqlError::internal)?;
        let new = ranked.split_off(self.bounds().len());
        if !new.is_sorted_by(|a, b| a.0 < b.0) {
            let message = format!("the split points of \"{name}\" are out of order, or one is repeated");
            return Err(invalid(message).hint("List them in the key's order, which for a DESC column is downward."));
        }
        let (mut ranks, mut cuts) = (Vec::from_iter(ranked.iter().map(|(rank, _)| *rank)), Vec::new());
        for ((rank, values), point) in new.into_iter().zip(points) {
            let values = self.storable(values);
            if values.len() < point.values.len() {
                return Err(invalid(format!("a split point of \"{name}\" is NULL or out of range"))
                    .hint("Give plain values of the key's types."));
            }
            let found = ranks.binary_search(&rank);
            if let Err(at) = found {
                let bound = StoredBound {
                    values,
                    after: point.after,
                    given: false,
                    pinned: self.is_pinned(at),
                    passing: false,
                };
                self.insert_range(at + 1, at);
                self.order.iter_mut().for_each(|order| order.bounds.insert(at, bound.clone()));
                ranks.insert(at, rank);
            }
            cuts.push(Cut { bound: found.unwrap_or_else(|at| at), is_new: found.is_err() });
        }
        Ok(cuts)
    }
}

/// Text that is read back as the same value, if there is any. Only such text is stored as a bound.
fn canonical(kind: KeyType, text: String) -> Option<String> {
    let read = |text: String| Key::from_text(kind, text.into(), &TimeSettings::default());
    let key = read(text)?;
    key.to_text().filter(|text| read(text.clone()).as_ref() == Some(&key))
}

/// A query for the rank and the values of each existing bound and then of each new point, as JSON.
fn ranks_sql(order: &Order, kinds: &[KeyType], points: &[Point]) -> String {
    let known = order.bounds.iter().map(|bound| (Point::of(&bound.values).values, bound.after));
    let rows = known.chain(points.iter().map(|point| (point.values.clone(), point.after))).enumerate().map(
        |(place, (values, after))| {
            let cell = |(column, kind): (usize, &KeyType)| match values.get(column) {
                Some(value) => format!("0, CAST({value} AS pg_catalog.{})", kind.name()),
                None => format!("{}, NULL::pg_catalog.{}", if after { 1 } else { -1 }, kind.name()),
            };
            format!("({place}, {}, {after})", Vec::from_iter(kinds.iter().enumerate().map(cell)).join(", "))
        },
    );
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

pub(super) fn invalid(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

pub(super) fn not_ranged(name: &str) -> SqlError {
    SqlError::new(SqlState::WRONG_OBJECT_TYPE, format!("cannot split \"{name}\", which is not placed by range"))
        .hint("Write ASC or DESC after the first column of its key.")
}
