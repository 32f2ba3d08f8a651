//! All that the meaning of a statement's text depends on. Clients with equal name contexts share routes and plans.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::setters::Setters;
use crate::bind::{Names, Overload, Temporary};
use crate::catalog::Catalog;
use crate::cluster::{Cluster, Role};
use crate::placement::TimeSettings;
use crate::sql::command::Isolation;
use crate::sql::{Bounds, ShardSql};

pub struct NameContext {
    pub id: u64,
    pub catalog: Arc<Catalog>,
    pub time: TimeSettings,
    pub temporary: Vec<Temporary>,
    /// The ids of the global indexes whose index tables the role can read.
    pub readable: Vec<u32>,
    /// The cached queries that read index tables: a few for each index.
    pub lookups: Mutex<HashMap<LookupShape, Arc<ShardSql>>>,
    pub setters: Setters,
    pub search_path: Vec<String>,
    pub overloads: Vec<Overload>,
    pub role: String,
    pub bytewise: bool,
    pub isolation: Isolation,
    pub bounds: Bounds,
}

/// The index's id, how many key columns are given, whether they are given as arrays, and the row limit.
type LookupShape = (u32, usize, bool, Option<usize>);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct NameContextKey {
    pub catalog: u64,
    pub role: Role,
    pub settings: Vec<Option<String>>,
    /// The configured limits on nesting depth and on operators.
    pub bounds: (usize, usize),
}

impl NameContext {
    pub fn blank(cluster: &Cluster) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let limits = &cluster.config().limits;
        Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            catalog: cluster.catalog(),
            time: TimeSettings::default(),
            temporary: Vec::new(),
            readable: Vec::new(),
            lookups: Mutex::default(),
            setters: Setters::default(),
            search_path: Vec::new(),
            overloads: Vec::new(),
            role: String::new(),
            bytewise: false,
            isolation: Isolation::ReadCommitted,
            bounds: Bounds { depth: limits.nesting_depth, operators: limits.operators },
        }
    }

    pub fn has_temporary(&self, name: &str) -> bool {
        self.temporary.iter().any(|each| each.name == name)
    }

    pub fn resolver(&self) -> Names<'_> {
        let Self { catalog, search_path, temporary, overloads, role, bytewise, bounds, readable, .. } = self;
        Names { catalog, readable, search_path, temporary, overloads, role, bytewise: *bytewise, bounds: *bounds }
    }
}
