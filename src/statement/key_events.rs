//! What a statement's writes mean for the lifted foreign keys, as the shards' triggers have reported it.

use std::collections::BTreeMap;

use crate::catalog::{Catalog, DeclaredKey};
use crate::error::{Result, SqlError, SqlState};
use crate::sql::tree::Name;
use crate::value::record_fields;
use crate::wire::Oid;

/// In the order in which the proxy deals with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyEventKind {
    Deleted,
    Updated,
    /// A parent row was deleted, or has got a new key that put it in another partition.
    LeftPartition,
    /// Another parent row has taken such a key, perhaps in another tenant.
    Reused,
    /// A child row has a new reference, and its shard lacks the parent.
    Referenced,
    /// A reference holds, but may not stay within its tenant.
    MayCross,
    /// A row has changed tenant under a snapshot that may not show all references to it.
    Crossed,
    /// A parent has changed shard, with those of its child table's rows that the snapshot shows.
    Moved,
}

/// Keys as the text of rows. For an update, each old key has its new one.
pub type KeyValues = BTreeMap<String, String>;

#[derive(Default)]
pub struct KeyEvents {
    /// By the foreign key's OID, which is the order in which Postgres acts, and with the key's table.
    pub batches: BTreeMap<(Oid, KeyEventKind), (Oid, KeyValues)>,
    bytes: usize,
}

impl KeyEventKind {
    const ALL: [(Self, &str); 8] = [
        (Self::Deleted, "deleted"),
        (Self::Updated, "updated"),
        (Self::LeftPartition, "left"),
        (Self::Reused, "reused"),
        (Self::Referenced, "referenced"),
        (Self::MayCross, "may cross"),
        (Self::Crossed, "crossed"),
        (Self::Moved, "moved"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(kind, _)| *kind == self).map_or("", |(_, name)| name)
    }

    /// Whether a parent row has given up the key.
    pub fn is_removal(self) -> bool {
        self <= Self::LeftPartition
    }
}

impl KeyEvents {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Adds an event that the role `author` has queued, unless the shard has done all that it calls for.
    pub fn add(&mut self, catalog: &Catalog, author: &str, event: &str, most_bytes: usize) -> Result<()> {
        let (key, kind, [old, new]) = read_event(catalog, event).ok_or_else(unknown_event)?;
        let mut tables = [key.child, key.parent].into_iter().flat_map(|table| catalog.lineage(catalog.root(table)));
        if kind > KeyEventKind::Reused {
            tables.any(|table| table.owner == author).then_some(()).ok_or_else(unknown_event)?;
            if !(matches!(kind, KeyEventKind::MayCross | KeyEventKind::Crossed) && catalog.is_crossed(key)) {
                self.insert(key, kind, old, new);
            }
        } else if catalog.root(key.parent).owner == author {
            let is_meant = |other: &DeclaredKey| {
                (other.parent.oid, &other.link.target_columns) == (key.parent.oid, &key.link.target_columns)
            };
            for key in catalog.acting_keys(key.parent).filter(is_meant) {
                if kind == KeyEventKind::Reused {
                    self.insert(key, KeyEventKind::MayCross, old.clone(), String::new());
                } else if !catalog.is_confined(key) && !self.insert(key, kind, old.clone(), new.clone()) {
                    return Err(key.refusal_to_follow());
                }
            }
        } else {
            return Err(unknown_event());
        }
        self.check_size(most_bytes)
    }

    /// Returns false if `old` has already got another new key.
    pub fn insert(&mut self, key: DeclaredKey, kind: KeyEventKind, old: String, new: String) -> bool {
        let (_, values) = self.batches.entry((key.link.oid, kind)).or_insert((key.child.oid, KeyValues::new()));
        let size = 2 * size_of::<String>() + old.len() + new.len();
        let known = values.entry(old).or_insert_with(|| {
            self.bytes += size;
            new.clone()
        });
        *known == new
    }

    pub fn absorb(&mut self, other: KeyEvents, most_bytes: usize) -> Result<()> {
        for (id, (table, values)) in other.batches {
            self.batches.entry(id).or_insert((table, KeyValues::new())).1.extend(values);
        }
        self.bytes += other.bytes;
        self.check_size(most_bytes)
    }

    fn check_size(&self, most_bytes: usize) -> Result<()> {
        if self.bytes <= most_bytes {
            return Ok(());
        }
        let message =
            "the foreign key values that this statement must look up on other shards exceed limits.gather_size";
        Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Write fewer rows at a time."))
    }
}

fn read_event<'a>(catalog: &'a Catalog, event: &str) -> Option<(DeclaredKey<'a>, KeyEventKind, [String; 2])> {
    let fields = Vec::from_iter(record_fields(event).map(|field| field.unwrap_or_default().into_owned()));
    let [kind, schema, name, constraint, old, new] = fields.try_into().ok()?;
    let table = catalog.resolve(&Name { schema: Some(schema), name }, &[])?;
    let (kind, _) = KeyEventKind::ALL.into_iter().find(|(_, name)| *name == kind)?;
    Some((catalog.keys_of(table).find(|key| key.link.name == constraint)?, kind, [old, new]))
}

fn unknown_event() -> SqlError {
    SqlError::refusal(
        "a shard has reported work for a foreign key that pgweave does not know, or in another role's name",
        "If the table was altered directly on a shard, restart pgweave.",
    )
}
