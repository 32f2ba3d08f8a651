//! Some values of a foreign key, and the SQL that finds their rows. It runs with an owner's rights and the client's search
//! path, so every name is qualified.

use crate::catalog::{Catalog, DeclaredKey, RelationKind, Table};
use crate::sql::{nullable_array_text, quote_literal, quote_name};
use crate::value::record_fields;

/// The types that are printed as keywords, besides those of several words.
const KEYWORD_TYPES: [&str; 7] = ["smallint", "integer", "bigint", "numeric", "real", "boolean", "interval"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyEnd {
    Child,
    Parent,
}

impl KeyEnd {
    pub fn of(self, key: DeclaredKey<'_>) -> (&Table, &[String]) {
        match self {
            Self::Child => (key.child, &key.link.columns),
            Self::Parent => (key.parent, &key.link.target_columns),
        }
    }

    /// The table, as `t`.
    pub fn table_sql(self, key: DeclaredKey) -> String {
        let (table, _) = self.of(key);
        format!(
            "{}{} t",
            if table.inherits && table.kind == RelationKind::Table { "ONLY " } else { "" },
            table.sql_name()
        )
    }

    pub fn columns_sql(self, key: DeclaredKey) -> String {
        Vec::from_iter(self.of(key).1.iter().map(|name| format!("t.{}", quote_name(name)))).join(", ")
    }
}

#[derive(Clone)]
pub struct KeyOperands<'a> {
    pub catalog: &'a Catalog,
    pub key: DeclaredKey<'a>,
    /// The table that the values were read from, whose types they have.
    pub source: KeyEnd,
    /// Each as the text of a row.
    pub values: Vec<&'a str>,
}

/// The arrays of a statement: as its parameters, or else written out.
pub struct ArrayArguments(pub Option<Vec<String>>);

impl ArrayArguments {
    pub fn parameters() -> Self {
        Self(Some(Vec::new()))
    }

    fn field_sql(&mut self, rows: &[&str], field: usize, kind: &str) -> String {
        let array = nullable_array_text(rows.iter().map(|row| record_fields(row).nth(field).flatten()));
        let Some(given) = &mut self.0 else { return format!("CAST({} AS {kind}[])", quote_literal(&array)) };
        given.push(array);
        format!("CAST(${} AS {kind}[])", given.len())
    }
}

impl<'a> KeyOperands<'a> {
    pub fn with(&self, values: impl IntoIterator<Item = &'a str>) -> Self {
        Self { values: values.into_iter().collect(), catalog: self.catalog, key: self.key, source: self.source }
    }

    pub fn type_sql(&self, field: usize) -> String {
        let (table, columns) = self.source.of(self.key);
        let kind = table.column(&columns[field]).and_then(|column| self.catalog.type_of(column.base_type));
        let name = kind.map_or("text", |kind| &kind.name);
        let is_safe = name.contains(['.', ' ']) || KEYWORD_TYPES.contains(&name.trim_end_matches("[]"));
        format!("{}{name}", if is_safe { "" } else { "pg_catalog." })
    }

    /// The condition for the rows of `end` that have one of the values.
    pub fn filter_sql(&self, end: KeyEnd, arguments: &mut ArrayArguments) -> String {
        let mut conditions = self.pruning_sql(end, arguments);
        if conditions.len() != 1 || self.width() > 1 {
            conditions.push(format!(
                "EXISTS (SELECT FROM {} WHERE {})",
                self.list_sql(&[], arguments),
                self.match_sql(end)
            ));
        }
        conditions.join(" AND ")
    }

    /// Conditions on single columns, by which the planner finds the shards.
    pub fn pruning_sql(&self, end: KeyEnd, arguments: &mut ArrayArguments) -> Vec<String> {
        let columns = end.of(self.key).1.iter().enumerate().filter(|(at, _)| !self.type_sql(*at).ends_with("[]"));
        let condition = |(at, name): (usize, &String)| {
            let array = arguments.field_sql(&self.values, at, &self.type_sql(at));
            format!("t.{} {} ANY ({array})", quote_name(name), self.key.link.operator(at))
        };
        columns.map(condition).collect()
    }

    /// A relation `k` with the values' fields as the text `v0` and up, then those of `more`, and their number `n`.
    pub fn list_sql(&self, more: &[&str], arguments: &mut ArrayArguments) -> String {
        let lists = [&self.values[..], more].into_iter().filter(|rows| !rows.is_empty());
        let fields = lists.flat_map(|rows| (0..self.width()).map(move |at| (rows, at)));
        let arrays = fields.map(|(rows, at)| arguments.field_sql(rows, at, "pg_catalog.text"));
        let calls = Vec::from_iter(arrays.map(|array| format!("pg_catalog.unnest({array})")));
        let names = String::from_iter((0..calls.len()).map(|at| format!("v{at}, ")));
        format!("ROWS FROM ({}) WITH ORDINALITY k ({names}n)", calls.join(", "))
    }

    /// The condition that a row of `end` has the value in `k`.
    pub fn match_sql(&self, end: KeyEnd) -> String {
        let equal = |(at, name): (usize, &String)| {
            format!("t.{} {} CAST(k.v{at} AS {})", quote_name(name), self.key.link.operator(at), self.type_sql(at))
        };
        Vec::from_iter(end.of(self.key).1.iter().enumerate().map(equal)).join(" AND ")
    }

    pub fn width(&self) -> usize {
        self.key.link.columns.len()
    }
}
