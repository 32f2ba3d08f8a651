//! SQL that is sent to shards.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::wire::Oid;

/// Longer statements are rarely repeated, and would use memory in every backend that kept them prepared.
const LONGEST_KEPT: usize = 32 << 10;

/// One statement. From its second use, connections keep it prepared.
#[derive(Debug)]
pub struct ShardSql {
    pub text: String,
    /// The parameters' types, as the home shard's OIDs.
    pub types: Vec<Oid>,
    id: Option<u64>,
    used: AtomicBool,
}

impl ShardSql {
    pub fn new(text: impl Into<String>, types: Vec<Oid>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let sql = Self::once(text, types);
        Self { id: (sql.text.len() <= LONGEST_KEPT).then(|| NEXT.fetch_add(1, Ordering::Relaxed)), ..sql }
    }

    /// A statement that is parsed and planned anew each time.
    pub fn once(text: impl Into<String>, types: Vec<Oid>) -> Self {
        Self { text: text.into(), types, id: None, used: AtomicBool::new(false) }
    }

    /// Another statement with the same parameters, which is kept prepared if this one is.
    pub fn with_text(&self, text: String) -> Self {
        if self.id.is_some() { Self::new(text, self.types.clone()) } else { Self::once(text, self.types.clone()) }
    }

    pub fn id_for_use(&self) -> Option<u64> {
        self.id.filter(|_| self.used.load(Ordering::Relaxed) || self.used.swap(true, Ordering::Relaxed))
    }
}
