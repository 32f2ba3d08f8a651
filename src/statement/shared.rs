//! What the statements of all clients of one proxy share. Every cache here has a bound.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::batches::Batches;
use super::name_context::{NameContext, NameContextKey};
use super::text::{CachedRoute, Statement};
use super::workload::Workload;
use crate::cluster::Cluster;
use crate::wire::Oid;

const CACHE_BYTES: u64 = 32 << 20;
const CACHE_ENTRIES: usize = 16 << 10;
const SMALL_CACHE: usize = 1024;

pub struct SharedState {
    pub cluster: Arc<Cluster>,
    /// By name context and shape.
    pub routes: Cache<Vec<u8>, Arc<CachedRoute>, ByteWeight>,
    /// By name context, parameter types and text.
    pub statements: Cache<Vec<u8>, Arc<Statement>, ByteWeight>,
    pub name_contexts: Cache<NameContextKey, Arc<NameContext>>,
    /// For each table, held by a statement that changes its rows on several shards.
    pub table_mutexes: Cache<Oid, Arc<tokio::sync::Mutex<()>>>,
    pub batches: Batches,
    pub workload: Workload,
    /// Shared by the concurrent builds of indexes that this proxy is running.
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
            table_mutexes: Cache::new(SMALL_CACHE),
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
    /// Its tokens, route and plans grow with its text.
    fn weight(&self, key: &Vec<u8>, _: &Arc<Statement>) -> u64 {
        1024 + 24 * key.len() as u64
    }
}
