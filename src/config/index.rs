//! `[[tables.global_indexes]]`.

use serde::Deserialize;
use toml::Spanned;

use super::key::{Columns, SortedColumn, SplitAt, split_points};
use super::problem::{Problem, absent, nonempty, number};
use crate::placement::MAX_BUCKETS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexRule {
    pub name: Option<String>,
    pub columns: Vec<SortedColumn>,
    pub include: Vec<String>,
    pub unique: bool,
    pub bucket_count: Option<u32>,
    /// If present, even if empty, the index is placed by range.
    pub split_at: Option<Vec<Vec<String>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[tables.global_indexes]] table")]
pub struct IndexSection {
    name: Option<Spanned<String>>,
    columns: Spanned<Columns>,
    include: Option<Spanned<Columns>>,
    #[serde(default)]
    unique: bool,
    bucket_count: Option<Spanned<i64>>,
    split_at: Option<SplitAt>,
}

impl IndexSection {
    pub fn check(&self) -> Result<IndexRule, Problem> {
        let columns = Columns::sorted("columns", &self.columns)?;
        absent("the index is placed by range", "bucket_count", self.split_at.as_ref().and(self.bucket_count.as_ref()))?;
        Ok(IndexRule {
            name: self.name.as_ref().map(|name| nonempty("name", name)).transpose()?,
            include: self
                .include
                .as_ref()
                .map(|names| Columns::names("include", names))
                .transpose()?
                .unwrap_or_default(),
            unique: self.unique,
            bucket_count: number("bucket_count", self.bucket_count.as_ref(), 1..=MAX_BUCKETS)?,
            split_at: self.split_at.as_ref().map(|points| split_points(Some(points), columns.len())).transpose()?,
            columns,
        })
    }
}
