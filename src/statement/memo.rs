//! Remembers, for all clients with one name context, what a folder above has worked out from the catalog.

use std::any::{Any, TypeId};
use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::name_context::NameContext;

const CACHE_BYTES: u64 = 32 << 20;
const CACHE_ENTRIES: usize = 4 << 10;

type MemoKey = (u64, TypeId, String);
/// A value, and about how many bytes it takes.
type Memo = (Arc<dyn Any + Send + Sync>, usize);

pub struct Memos(Cache<MemoKey, Memo, MemoWeight>);

impl Default for Memos {
    fn default() -> Self {
        Self(Cache::with_weighter(CACHE_ENTRIES, CACHE_BYTES, MemoWeight))
    }
}

impl Memos {
    pub fn get<T: Any + Send + Sync>(&self, names: &NameContext, key: &str) -> Option<Arc<T>> {
        self.0.get(&(names.id, TypeId::of::<T>(), key.into()))?.0.downcast().ok()
    }

    pub fn keep<T: Any + Send + Sync>(&self, names: &NameContext, key: &str, value: T, bytes: usize) -> Arc<T> {
        let value = Arc::new(value);
        self.0.insert((names.id, TypeId::of::<T>(), key.into()), (value.clone(), bytes));
        value
    }
}

#[derive(Clone)]
struct MemoWeight;

impl Weighter<MemoKey, Memo> for MemoWeight {
    fn weight(&self, (.., key): &MemoKey, (_, bytes): &Memo) -> u64 {
        (256 + key.len() + bytes) as u64
    }
}
