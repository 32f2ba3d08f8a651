//! What the statements of all clients of one proxy share. Every cache here has a bound.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::batches::Batches;
use super::memo::Memos;
use super::name_context::{NameContext, NameContextKey};
use super::text::{CachedRoute, Statement};
use super::workload::Workload;
use crate::cluster::Cluster;

const CACHE_BYTES: u64 = 32 << 20;
const CACHE_ENTRIES: usize = 16 << 10;
const SMALL_CACHE: usize = 1024;

pub struct SharedState {
    pub cluster: Arc<Cluster>,
    /// Keyed by name context and by the statement's shape: its tokens without the literals' values.
    pub routes: Cache<Vec<u8>, Arc<CachedRoute>, ByteWeight>,
    /// Keyed by name context, parameter types and text.
    pub statements: Cache<Vec<u8>, Arc<Statement>, ByteWeight>,
    pub name_contexts: Cache<NameContextKey, Arc<NameContext>>,
    pub memos: Memos,
    pub batches: Batches,
    pub workload: Workload,
    /// Each concurrent index build on this proxy holds a read lock, so that the clean-up of failed builds can skip it.
    pub index_builds: tokio::sync::RwLock<()>,
    /// Wakes the task that runs moves.
    pub job_posted: tokio::sync::Notify,
}

impl SharedState {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            cluster,
            routes: Cache::with_weighter(CACHE_ENTRIES, CACHE_BYTES, ByteWeight),
            statements: Cache::with_weighter(CACHE_ENTRIES, CACHE_BYTES, ByteWeight),
            name_contexts: Cache::new(SMALL_CACHE),
            memos: Memos::default(),
            batches: Batches::default(),
            workload: Workload::new(),
            index_builds: Default::default(),
            job_posted: Default::default(),
        }
    }
}

#[derive(Clone)]
pub struct ByteWeight;

impl Weighter<Vec<u8>, Arc<CachedRoute>> for ByteWeight {
    fn weight(&self, key: &Vec<u8>, cached: &Arc<CachedRoute>) -> u64 {
        (key.len() + cached.route.weight()) as u64
    }
}

impl Weighter<Vec<u8>, Arc<Statement>> for ByteWeight {
    /// An estimate: a statement's tokens, route and plans all grow with its text.
    fn weight(&self, key: &Vec<u8>, _: &Arc<Statement>) -> u64 {
        1024 + 24 * key.len() as u64
    }
}
