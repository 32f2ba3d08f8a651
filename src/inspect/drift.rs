//! Differences between the home shard's schema and the others'.
//!
//! Invariant: one cause gives one fault. What belongs to a missing object is not listed as well.

use std::collections::BTreeSet;

use anyhow::Context;
use futures_util::future::try_join_all;
use tokio_postgres::Client;

use super::{
    Fault, FaultKind,
    objects::{self, Object, Objects},
};

/// Longer values, such as a function's body, are said to differ without being shown.
const LONGEST_SHOWN: usize = 160;

/// Compares each shard with the first, which is the home shard.
pub async fn schema_drift(shards: &[(&str, &Client)]) -> anyhow::Result<Vec<Fault>> {
    let schemas = try_join_all(shards.iter().map(|&(shard, client)| read(shard, client))).await?;
    let Some((home, others)) = schemas.split_first() else { return Ok(Vec::new()) };
    Ok(others.iter().flat_map(|other| compare(home, other)).collect())
}

struct ShardSchema<'a> {
    shard: &'a str,
    objects: Objects,
}

async fn read<'a>(shard: &'a str, client: &Client) -> anyhow::Result<ShardSchema<'a>> {
    let objects = objects::read(client).await.with_context(|| format!("cannot read the schema of shard {shard}"))?;
    Ok(ShardSchema { shard, objects })
}

fn compare(home: &ShardSchema, other: &ShardSchema) -> Vec<Fault> {
    let (home_name, shard) = (home.shard, other.shard);
    let mut faults = Vec::new();
    let mut report = |object: &Object, problem: String, mend: String| {
        let fault = Fault::new(shard, problem, mend).of_kind(FaultKind::Schema);
        faults.push(Fault { relation: object.relation.clone(), ..fault });
    };
    for (name, object) in only_in(&home.objects, &other.objects) {
        let mend = format!("connect to shard {shard} directly, and create it as it is on shard {home_name}");
        report(object, format!("{name} is missing"), mend);
    }
    for (name, object) in only_in(&other.objects, &home.objects) {
        let mend = format!("connect to the shards directly, and create it on the others or drop it on shard {shard}");
        report(object, format!("{name} is not on shard {home_name}"), mend);
    }
    for (name, expected) in &home.objects {
        let Some(found) = other.objects.get(name) else { continue };
        for property in differing(expected, found) {
            let problem = match (shown(found, property), shown(expected, property)) {
                (Some(here), Some(there)) => format!("{name}: {property} is {here}, but {there} on shard {home_name}"),
                _ => format!("{name}: {property} is not the same as on shard {home_name}"),
            };
            let mend =
                format!("connect to shard {shard} directly, and alter or recreate it to match shard {home_name}");
            report(found, problem, mend);
        }
    }
    faults
}

fn only_in<'a>(these: &'a Objects, those: &'a Objects) -> impl Iterator<Item = (&'a String, &'a Object)> {
    these.iter().filter(|&(name, object)| {
        let has_parent = object.parent.as_ref().is_none_or(|parent| those.contains_key(parent));
        has_parent && !those.contains_key(name)
    })
}

fn differing<'a>(a: &'a Object, b: &'a Object) -> BTreeSet<&'a str> {
    let properties = a.properties.keys().chain(b.properties.keys()).map(String::as_str);
    let differing = properties.filter(|property| !agree(a, b, property));
    differing.map(|property| property.trim_start_matches("qualified ")).collect()
}

fn agree(a: &Object, b: &Object, property: &str) -> bool {
    let query = |view: &Object| {
        view.properties.get("query").or(view.properties.get("qualified query")).map(|query| unqualified(query))
    };
    match (property, a.properties.get(property), b.properties.get(property)) {
        // Only the order is compared here. A missing column is reported separately.
        ("column order", Some(a), Some(b)) => {
            a == b || a.split(", ").collect::<BTreeSet<_>>() != b.split(", ").collect()
        }
        // Postgres 15 qualifies a view's columns with their table's name where later versions do not.
        ("query" | "qualified query", Some(_), None) | ("query" | "qualified query", None, Some(_)) => {
            query(a) == query(b)
        }
        (_, a, b) => a == b,
    }
}

fn unqualified(query: &str) -> String {
    let is_in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '"' | '$');
    let pieces = query.split_inclusive('.');
    pieces.map(|piece| piece.strip_suffix('.').map_or(piece, |piece| piece.trim_end_matches(is_in_name))).collect()
}

fn shown<'a>(object: &'a Object, property: &str) -> Option<&'a str> {
    let value = object.properties.get(property).map_or("none", String::as_str);
    (property != "query" && value.len() <= LONGEST_SHOWN && !value.contains('\n')).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a name, a parent, a property and its value.
    fn problems(home: &[[&str; 4]], other: &[[&str; 4]]) -> Vec<String> {
        let schema = |shard, rows: &[[&str; 4]]| {
            let object = |&[name, parent, property, value]: &[&str; 4]| {
                let parent = (!parent.is_empty()).then(|| parent.into());
                (name.into(), Object { parent, relation: None, properties: [(property.into(), value.into())].into() })
            };
            ShardSchema { shard, objects: rows.iter().map(object).collect() }
        };
        compare(&schema("s0", home), &schema("s1", other)).into_iter().map(|fault| fault.problem).collect()
    }

    const TABLE: [&str; 4] = ["table t", "", "column order", "a, b"];
    const COLUMN: [&str; 4] = ["column b", "table t", "type", "text"];

    #[test]
    fn one_cause_gives_one_fault() {
        assert_eq!(problems(&[TABLE, COLUMN], &[]), ["table t is missing"]);
        assert_eq!(problems(&[], &[TABLE, COLUMN]), ["table t is not on shard s0"]);
        assert_eq!(problems(&[TABLE, COLUMN], &[["table t", "", "column order", "a"]]), ["column b is missing"]);
    }

    #[test]
    fn both_values_are_shown() {
        assert_eq!(
            problems(&[TABLE], &[["table t", "", "column order", "b, a"]]),
            ["table t: column order is b, a, but a, b on shard s0"]
        );
    }

    #[test]
    fn views_compare_across_versions() {
        let old = ["view v", "", "qualified query", "SELECT t.a\nFROM public.t"];
        assert!(problems(&[old], &[["view v", "", "query", "SELECT a\nFROM public.t"]]).is_empty());
        assert_eq!(
            problems(&[old], &[["view v", "", "query", "SELECT b\nFROM public.t"]]),
            ["view v: query is not the same as on shard s0"]
        );
    }
}
