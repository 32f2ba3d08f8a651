//! The lifted foreign keys that a transaction has broken for now, and must have mended by the time that they are due.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::catalog::ForeignKey;
use crate::error::{Result, SqlError, SqlState};
use crate::wire::Oid;

const MOST_VALUES: usize = 1_000_000;

#[derive(Clone, Default)]
pub struct DeferredKeys {
    broken: Vec<Arc<BrokenKey>>,
    values: usize,
    /// Whether `SET CONSTRAINTS` has deferred all keys, and since then single ones, by OID.
    all: Option<bool>,
    named: BTreeMap<Oid, bool>,
}

/// Values that had no parent row when a statement ended.
pub struct BrokenKey {
    pub table: Oid,
    pub constraint: Oid,
    pub name: String,
    /// The values come from parent rows that are gone, and not from new child rows.
    pub is_removal: bool,
    pub values: Vec<String>,
}

impl DeferredKeys {
    pub fn is_empty(&self) -> bool {
        self.broken.is_empty()
    }

    pub fn has(&self, constraint: Oid) -> bool {
        self.broken.iter().any(|key| key.constraint == constraint)
    }

    pub fn is_deferred(&self, link: &ForeignKey) -> bool {
        link.deferrable && self.named.get(&link.oid).copied().or(self.all).unwrap_or(link.initially_deferred)
    }

    /// `None` stands for all keys.
    pub fn set_mode(&mut self, keys: Option<Vec<Oid>>, is_deferred: bool) {
        match keys {
            None => (self.all, self.named) = (Some(is_deferred), BTreeMap::new()),
            Some(keys) => self.named.extend(keys.into_iter().map(|key| (key, is_deferred))),
        }
    }

    pub fn push(&mut self, key: BrokenKey) -> Result<()> {
        self.values += key.values.len();
        self.broken.push(Arc::new(key));
        if self.values <= MOST_VALUES {
            return Ok(());
        }
        let message = format!("a transaction can refer to {MOST_VALUES} rows that are not there yet, at the most");
        Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Store the parents first."))
    }

    pub fn take(&mut self, is_due: impl Fn(&Self, &BrokenKey) -> bool) -> Vec<Arc<BrokenKey>> {
        let (due, kept): (Vec<_>, _) = std::mem::take(&mut self.broken).into_iter().partition(|it| is_due(self, it));
        self.broken = kept;
        self.values -= due.iter().map(|key| key.values.len()).sum::<usize>();
        due
    }
}
