//! Statistics for `pgweave.statements`, by shape: a statement's text without its literals. No literal's value is kept.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use quick_cache::sync::Cache;
use serde_json::{Value, json};

use crate::bind::Names;
use crate::plan::TableUse;
use crate::sql::Tokens;
use crate::sql::search::without_literals;
use crate::wire::Oid;

const MOST_SHAPES: usize = 5000;

/// How a statement found its rows, from the cheapest way to the most expensive. A shape keeps its most expensive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    #[default]
    OneShard,
    GlobalIndex,
    FanOut,
    Gathered,
}

const TIERS: [&str; 4] = ["one shard", "global index", "fan-out", "gathered"];

impl Tier {
    pub fn name(self) -> &'static str {
        TIERS[self as usize]
    }
}

pub struct Workload(Cache<(String, String), Arc<Shape>>);

pub struct Shape {
    login: String,
    text: String,
    pub uses: BTreeMap<Oid, TableUse>,
    calls: AtomicU64,
    one_shard_calls: AtomicU64,
    shards: AtomicU64,
    micros: AtomicU64,
    tier: AtomicU8,
}

impl Workload {
    pub fn new() -> Self {
        Self(Cache::new(MOST_SHAPES))
    }

    /// Finds or creates the entry for a statement. Its counts restart if it was evicted, or if its tables were
    /// recreated.
    pub fn shape(&self, login: &str, names: Names, tokens: Tokens) -> Arc<Shape> {
        let (key, uses) = ((login.to_owned(), without_literals(tokens)), TableUse::find(names, tokens));
        self.0.get(&key).filter(|known| known.uses.keys().eq(uses.keys())).unwrap_or_else(|| {
            let (calls, one_shard_calls, shards, micros, tier) = Default::default();
            let shape = Arc::new(Shape {
                login: key.0.clone(),
                text: key.1.clone(),
                uses,
                calls,
                one_shard_calls,
                shards,
                micros,
                tier,
            });
            self.0.insert(key, shape.clone());
            shape
        })
    }

    pub fn shapes(&self) -> Vec<Arc<Shape>> {
        self.0.iter().map(|(_, shape)| shape).filter(|shape| shape.calls() > 0).collect()
    }

    /// The rows of `pgweave.statements` for one login, or for all if `login` is `None`.
    pub fn rows(&self, login: Option<&str>) -> Value {
        let row = |shape: Arc<Shape>| {
            json!({
                "statement": shape.text, "login": shape.login, "calls": shape.calls(), "total_ms": shape.micros.load(Relaxed) as f64 / 1e3,
                "tier": TIERS[usize::from(shape.tier.load(Relaxed))], "one_shard_calls": shape.one_shard_calls.load(Relaxed),
                "shards_touched": shape.shards.load(Relaxed),
            })
        };
        self.shapes().into_iter().filter(|shape| login.is_none_or(|login| login == shape.login)).map(row).collect()
    }
}

impl Shape {
    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    /// Counts one call. `shards` is how many shards it read or wrote table rows on.
    pub fn record(&self, tier: Tier, shards: usize, time: Duration) {
        self.calls.fetch_add(1, Relaxed);
        self.one_shard_calls.fetch_add(u64::from(shards <= 1 && tier != Tier::GlobalIndex), Relaxed);
        self.shards.fetch_add(shards as u64, Relaxed);
        self.micros.fetch_add(time.as_micros() as u64, Relaxed);
        self.tier.fetch_max(tier as u8, Relaxed);
    }
}
