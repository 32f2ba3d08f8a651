//! `[[tables]]`. Names stay as written: only Postgres can say which table or column they mean.

use serde::Deserialize;
use toml::Spanned;

use super::index::{IndexRule, IndexSection};
use super::key::{Columns, SortedColumn, SplitAt, split_points};
use super::problem::{Problem, absent, distinct, nonempty, number};
use crate::placement::MAX_BUCKETS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableRule {
    /// As spelled in SQL, so it may be quoted or qualified by a schema.
    pub name: String,
    pub placement: RulePlacement,
    pub indexes: Vec<IndexRule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RulePlacement {
    Hash { columns: Vec<String>, bucket_count: Option<u32>, colocate_with: Option<String> },
    Range { columns: Vec<SortedColumn>, split_at: Vec<Vec<String>> },
    Reference,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[tables]] table")]
pub struct TableSection {
    name: Spanned<String>,
    distribute_by: Option<Spanned<Columns>>,
    reference: Option<Spanned<bool>>,
    placement: Option<Spanned<String>>,
    bucket_count: Option<Spanned<i64>>,
    colocate_with: Option<Spanned<String>>,
    split_at: Option<SplitAt>,
    #[serde(default)]
    global_indexes: Vec<IndexSection>,
}

pub fn check_all(sections: &[TableSection]) -> Result<Vec<TableRule>, Problem> {
    distinct("table", sections.iter().map(|table| &table.name))?;
    let rules: Vec<TableRule> = sections.iter().map(TableSection::check).collect::<Result<_, _>>()?;
    for (section, rule) in sections.iter().zip(&rules) {
        if let Some(name) = &section.colocate_with
            && let Some(other) = rules.iter().find(|other| other.name == *name.get_ref())
            && let Some(why) = colocation_conflict(rule, other)
        {
            return Err(Problem::at(name, format!("{:?} cannot be colocated with {:?}: {why}", rule.name, other.name)));
        }
    }
    Ok(rules)
}

impl TableSection {
    fn check(&self) -> Result<TableRule, Problem> {
        let name = nonempty("name", &self.name)?;
        let placement = match self.kind()? {
            "reference" => self.reference()?,
            "range" => self.range()?,
            _ => self.hash()?,
        };
        let indexes = self.global_indexes.iter().map(IndexSection::check).collect::<Result<_, _>>()?;
        Ok(TableRule { name, placement, indexes })
    }

    fn kind(&self) -> Result<&str, Problem> {
        let flag = self.reference.as_ref().map(|flag| *flag.get_ref());
        let Some(placement) = &self.placement else {
            return Ok(if flag == Some(true) {
                "reference"
            } else if self.split_at.is_some() {
                "range"
            } else {
                "hash"
            });
        };
        let Some(kind) =
            ["hash", "range", "reference"].into_iter().find(|kind| kind.eq_ignore_ascii_case(placement.get_ref()))
        else {
            return Err(Problem::at(placement, "`placement` must be \"hash\", \"range\" or \"reference\""));
        };
        if flag == Some(kind != "reference") {
            return Err(Problem::at(placement, "`placement` contradicts `reference`"));
        }
        Ok(kind)
    }

    fn reference(&self) -> Result<RulePlacement, Problem> {
        let why = "a reference table is copied whole to every shard";
        absent(why, "distribute_by", self.distribute_by.as_ref())?;
        absent(why, "bucket_count", self.bucket_count.as_ref())?;
        absent(why, "colocate_with", self.colocate_with.as_ref())?;
        absent(why, "split_at", self.split_at.as_ref())?;
        Ok(RulePlacement::Reference)
    }

    fn key(&self) -> Result<&Spanned<Columns>, Problem> {
        self.distribute_by.as_ref().ok_or_else(|| {
            Problem::at(
                &self.name,
                format!("table {:?} needs `distribute_by`, or `reference = true`", self.name.get_ref()),
            )
        })
    }

    fn range(&self) -> Result<RulePlacement, Problem> {
        let why = "the table is placed by range";
        absent(why, "bucket_count", self.bucket_count.as_ref())?;
        absent(why, "colocate_with", self.colocate_with.as_ref())?;
        let columns = Columns::sorted("distribute_by", self.key()?)?;
        Ok(RulePlacement::Range { split_at: split_points(self.split_at.as_ref(), columns.len())?, columns })
    }

    fn hash(&self) -> Result<RulePlacement, Problem> {
        absent("the table is placed by hash", "split_at", self.split_at.as_ref())?;
        Ok(RulePlacement::Hash {
            columns: Columns::names("distribute_by", self.key()?)?,
            bucket_count: number("bucket_count", self.bucket_count.as_ref(), 1..=MAX_BUCKETS)?,
            colocate_with: self.colocate_with.as_ref().map(|name| nonempty("colocate_with", name)).transpose()?,
        })
    }
}

fn colocation_conflict(rule: &TableRule, other: &TableRule) -> Option<&'static str> {
    use RulePlacement::Hash;
    match (&rule.placement, &other.placement) {
        _ if rule.name == other.name => Some("it is the same table"),
        (Hash { columns: a, .. }, Hash { columns: b, .. }) if a.len() != b.len() => {
            Some("their keys have different numbers of columns")
        }
        (Hash { bucket_count: Some(a), .. }, Hash { bucket_count: Some(b), .. }) if a != b => {
            Some("their bucket counts differ")
        }
        (_, RulePlacement::Reference) => Some("that is a reference table"),
        _ => None,
    }
}
