//! A foreign key with its two tables, and how far apart its rows can be.

use std::sync::Arc;

use super::{ForeignKey, Table};
use crate::error::SqlError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeySpan {
    /// The placements put both rows on one shard, where Postgres enforces the key.
    Shard,
    /// Both tables are in one colocation group. Most rows refer to a row of their own tenant, and often all do.
    Tenant,
    Cluster,
}

/// A foreign key as the user declared it, without the copies that Postgres makes for partitions.
#[derive(Clone, Copy)]
pub struct DeclaredKey<'a> {
    pub child: &'a Arc<Table>,
    pub link: &'a ForeignKey,
    pub parent: &'a Arc<Table>,
}

impl DeclaredKey<'_> {
    /// How [`super::Map::crossed`] lists the key.
    pub fn entry(&self) -> (String, String, String) {
        (self.child.schema.clone(), self.child.name.clone(), self.link.name.clone())
    }

    /// For a statement whose changes leave open which rows a cascade is meant for.
    pub fn refusal_to_follow(&self) -> SqlError {
        SqlError::refusal(
            format!(
                "the statement both gives up a key of \"{}\" and uses it again, and foreign key \"{}\" cascades across shards",
                self.parent.name, self.link.name
            ),
            "Free the key with one statement, and use it with the next.",
        )
    }

    /// For a key that the shards could not lift.
    pub fn refusal_to_cross(&self) -> SqlError {
        SqlError::refusal(
            format!(
                "foreign key \"{}\" of table \"{}\" can refer only to a row of the same tenant, since pgweave's own login is no superuser",
                self.link.name, self.child.name
            ),
            format!(
                "Check that the row exists. To refer across tenants, make \"{}\" a reference table.",
                self.parent.name
            ),
        )
    }
}
