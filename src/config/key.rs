//! The columns of a key, and its split points.

use serde::Deserialize;
use toml::{Spanned, Value};

use super::problem::{Problem, distinct, nonempty};

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a column name or a list of them")]
pub enum Columns {
    One(String),
    Several(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortedColumn {
    pub name: String,
    pub descending: bool,
}

pub type SplitAt = Spanned<Vec<Value>>;

impl Columns {
    pub fn names(key: &str, columns: &Spanned<Self>) -> Result<Vec<String>, Problem> {
        let names = match columns.get_ref() {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        };
        if names.is_empty() {
            return Err(Problem::at(columns, format!("`{key}` is empty")));
        }
        let names: Vec<_> = names.iter().map(|name| Spanned::new(columns.span(), name.clone())).collect();
        distinct("column", &names)?;
        names.iter().map(|name| nonempty(key, name)).collect()
    }

    /// A name may be followed by `ASC` or `DESC`.
    pub fn sorted(key: &str, columns: &Spanned<Self>) -> Result<Vec<SortedColumn>, Problem> {
        let sorted = |text: String| match text.trim_end().rsplit_once(' ') {
            Some((name, word)) if ["asc", "desc"].contains(&&*word.to_lowercase()) => {
                SortedColumn { name: name.trim().into(), descending: word.eq_ignore_ascii_case("desc") }
            }
            _ => SortedColumn { name: text, descending: false },
        };
        Ok(Self::names(key, columns)?.into_iter().map(sorted).collect())
    }
}

/// Each point is one value or a list, as text for Postgres to read.
pub fn split_points(points: Option<&SplitAt>, columns: usize) -> Result<Vec<Vec<String>>, Problem> {
    let Some(points) = points else { return Ok(Vec::new()) };
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Datetime(moment) => Ok(moment.to_string()),
        _ => Err(Problem::at(points, "a value in `split_at` must be a string, a number or a date")),
    };
    let point = |point: &Value| match point.as_array().map_or(std::slice::from_ref(point), Vec::as_slice) {
        values if (1..=columns).contains(&values.len()) => values.iter().map(text).collect(),
        _ => Err(Problem::at(points, format!("a point in `split_at` must have from 1 to {columns} values"))),
    };
    points.get_ref().iter().map(point).collect()
}
