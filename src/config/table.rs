//! `[[tables]]`. Names stay as written: only Postgres can say which table or column they mean.

use serde::{Deserialize, de::IgnoredAny};
use toml::Spanned;

use super::problem::{Problem, distinct, nonempty, number};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableRule {
    /// As spelled in SQL, so it may be quoted or qualified by a schema.
    pub name: String,
    pub placement: RulePlacement,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RulePlacement {
    Hash { columns: Vec<String>, bucket_count: Option<u32>, colocate_with: Option<String> },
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
    split_at: Option<Spanned<IgnoredAny>>,
    global_indexes: Option<Spanned<IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`distribute_by` must be a column name or a list of them")]
enum Columns {
    One(String),
    Several(Vec<String>),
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
        for (key, value) in [("split_at", &self.split_at), ("global_indexes", &self.global_indexes)] {
            if let Some(value) = value {
                return Err(Problem::at(value, format!("`{key}` is not supported yet")));
            }
        }
        let placement = if self.is_reference()? { self.reference()? } else { self.hash()? };
        Ok(TableRule { name, placement })
    }

    fn is_reference(&self) -> Result<bool, Problem> {
        let flag = self.reference.as_ref().map(|flag| *flag.get_ref());
        let Some(placement) = &self.placement else { return Ok(flag == Some(true)) };
        let is_reference = match placement.get_ref().as_str() {
            "hash" => false,
            "reference" => true,
            "range" => return Err(Problem::at(placement, "range placement is not supported yet")),
            _ => return Err(Problem::at(placement, "`placement` must be \"hash\" or \"reference\"")),
        };
        if flag == Some(!is_reference) {
            return Err(Problem::at(placement, "`placement` contradicts `reference`"));
        }
        Ok(is_reference)
    }

    fn reference(&self) -> Result<RulePlacement, Problem> {
        fn absent<T>(key: &str, value: Option<&Spanned<T>>) -> Result<(), Problem> {
            let cause = format!("a reference table is copied whole to every shard, so it takes no `{key}`");
            value.map_or(Ok(()), |value| Err(Problem::at(value, cause)))
        }
        absent("distribute_by", self.distribute_by.as_ref())?;
        absent("bucket_count", self.bucket_count.as_ref())?;
        absent("colocate_with", self.colocate_with.as_ref())?;
        Ok(RulePlacement::Reference)
    }

    fn hash(&self) -> Result<RulePlacement, Problem> {
        let Some(key) = &self.distribute_by else {
            let cause = format!("table {:?} needs `distribute_by`, or `reference = true`", self.name.get_ref());
            return Err(Problem::at(&self.name, cause));
        };
        let names = match key.get_ref() {
            Columns::One(name) => std::slice::from_ref(name),
            Columns::Several(names) => names,
        };
        if names.is_empty() {
            return Err(Problem::at(key, "`distribute_by` is empty"));
        }
        let names: Vec<_> = names.iter().map(|name| Spanned::new(key.span(), name.clone())).collect();
        distinct("column", &names)?;
        Ok(RulePlacement::Hash {
            columns: names.iter().map(|name| nonempty("distribute_by", name)).collect::<Result<_, _>>()?,
            bucket_count: number("bucket_count", self.bucket_count.as_ref(), 1..=65536)?,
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
