//! A database's user objects, each described by named properties.
//!
//! Invariant: a description holds no OID and depends on no session setting, so two shards' can be compared as text.

use std::collections::BTreeMap;

use tokio_postgres::{Client, SimpleQueryMessage};

use crate::sql::wrapping::as_written;

/// Keyed by kind and name, such as `table public.orders`.
pub type Objects = BTreeMap<String, Object>;

#[derive(Default)]
pub struct Object {
    /// The object that this one cannot exist without.
    pub parent: Option<String>,
    /// The table or view that the object is, or belongs to.
    pub relation: Option<String>,
    pub properties: BTreeMap<String, String>,
}

pub async fn read(client: &Client) -> anyhow::Result<Objects> {
    let mut objects = Objects::new();
    for message in client.simple_query(include_str!("objects.sql")).await? {
        let SimpleQueryMessage::Row(row) = message else { continue };
        let Some(name) = row.try_get("name")? else { continue };
        let properties: BTreeMap<String, Option<String>> =
            serde_json::from_str(row.try_get("properties")?.unwrap_or("{}"))?;
        let properties = properties
            .into_iter()
            .filter_map(|(key, value)| Some((key, without_moved_casts(&as_written(&value?)))))
            .collect();
        let [parent, relation] = [row.try_get("parent")?, row.try_get("relation")?].map(|text| text.map(Into::into));
        objects.insert(name.into(), Object { parent, relation, properties });
    }
    Ok(objects)
}

/// Whether the database has no user objects. Extensions and default privileges do not count, since a schema can be
/// copied on top of them.
pub async fn is_empty(client: &Client) -> anyhow::Result<bool> {
    let is_bare = |name: &String| {
        name == "schema public" || ["extension ", "default grant "].iter().any(|kind| name.starts_with(kind))
    };
    Ok(read(client).await?.keys().all(is_bare))
}

/// Removes the casts that a restore moves: Postgres prints `IN` on a `varchar` with a cast of the array, and after a
/// restore, with a cast of each element.
fn without_moved_casts(definition: &str) -> String {
    definition.replace("::character varying::text", "::character varying").replace("]::text[]", "]")
}
