//! All that the meaning of a statement's text depends on. Clients with equal scopes share plans.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::setters::{HIDDEN_CODE, Setters};
use crate::backend::ShardSql;
use crate::catalog::Catalog;
use crate::cluster::{Cluster, Role};
use crate::error::{Result, SqlError};
use crate::exec::Executor;
use crate::placement::TimeSettings;
use crate::plan::{Names, Overload, Temporary};
use crate::sql::Bounds;
use crate::sql::command::Isolation;
use crate::txn::Block;
use crate::wire::Arguments;

/// The settings that Postgres reads when it resolves names and turns literals into values.
const MEANINGFUL: [&str; 12] = [
    "search_path",
    "role",
    "session_authorization",
    "timezone",
    "datestyle",
    "intervalstyle",
    "timezone_abbreviations",
    "lc_monetary",
    "transform_null_equals",
    "xmloption",
    "backslash_quote",
    "default_transaction_isolation",
];

const PROBE: &str = "SELECT pg_catalog.json_build_array(pg_catalog.current_schemas(false), current_user,
    pg_catalog.current_setting('TimeZone'), pg_catalog.current_setting('default_transaction_isolation'),
    (SELECT datlocprovider = 'c' AND datcollate IN ('C', 'POSIX') FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()),
    ARRAY(SELECT pg_catalog.json_build_array(relname, pg_catalog.pg_table_is_visible(c.oid), EXISTS (
              SELECT FROM pg_catalog.pg_namespace s WHERE nspname = ANY (pg_catalog.current_schemas(true)) AND s.oid <> c.relnamespace
              AND (EXISTS (SELECT FROM pg_catalog.pg_class WHERE relname = c.relname AND relnamespace = s.oid)
                   OR EXISTS (SELECT FROM pg_catalog.pg_type WHERE typname = c.relname AND typnamespace = s.oid))))
          FROM pg_catalog.pg_class c WHERE $1::bool AND relnamespace = pg_catalog.pg_my_temp_schema()),
    ARRAY(SELECT pg_catalog.json_build_array(nspname, proname, pronargs - pronargdefaults,
              CASE WHEN provariadic = 0 AND prokind <> 'p' THEN pronargs ELSE 100 END, coalesce(proargnames, '{}'))
          FROM pg_catalog.pg_proc JOIN pg_catalog.pg_namespace s ON s.oid = pronamespace
          WHERE proname = ANY (ARRAY(SELECT pg_catalog.json_array_elements_text($2::pg_catalog.json)::pg_catalog.name))),
    ARRAY(SELECT pg_catalog.substr(relname, 7)::int FROM pg_catalog.pg_class WHERE relnamespace = 'pgweave'::regnamespace
          AND CASE WHEN relname ~ '^index_[0-9]+$' THEN pg_catalog.has_table_privilege(oid, 'SELECT') AND NOT pg_catalog.row_security_active(oid) END))";

type Probed = (Vec<String>, String, String, String, bool, Vec<Temporary>, Vec<Overload>, Vec<u32>);

pub struct Scope {
    pub id: u64,
    pub catalog: Arc<Catalog>,
    pub time: TimeSettings,
    pub temporary: Vec<Temporary>,
    /// The global indexes whose side tables the role can read.
    pub readable: Vec<u32>,
    /// The queries that read side tables: a few for each index.
    pub lookups: Mutex<HashMap<LookupShape, Arc<ShardSql>>>,
    pub setters: Setters,
    search_path: Vec<String>,
    overloads: Vec<Overload>,
    role: String,
    bytewise: bool,
    isolation: Isolation,
    bounds: Bounds,
}

/// The index, how many keys are given, whether as lists, and the most rows.
type LookupShape = (u32, usize, bool, Option<usize>);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ScopeKey {
    catalog: u64,
    role: Role,
    settings: Vec<Option<String>>,
    /// The limits on depth and operators.
    bounds: (usize, usize),
}

impl Scope {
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

    pub fn names(&self) -> Names<'_> {
        let Self { catalog, search_path, temporary, overloads, role, bytewise, bounds, readable, .. } = self;
        Names { catalog, readable, search_path, temporary, overloads, role, bytewise: *bytewise, bounds: *bounds }
    }
}

impl Executor {
    pub fn has_current_catalog(&self) -> bool {
        match &self.txn.state.draft {
            Some(draft) => draft.catalog.id == self.scope.catalog.id,
            None => match self.txn.pinned() {
                Some(then) => {
                    then.id == self.scope.catalog.id && self.txn.cluster.is_current(&self.txn.cluster.catalog())
                }
                None => self.txn.cluster.is_current(&self.scope.catalog),
            },
        }
    }

    /// Makes the scope that of the current catalog and settings.
    pub async fn refresh(&mut self) -> Result<()> {
        let settled =
            self.scope_settings.as_ref().is_some_and(|settings| Arc::ptr_eq(settings, &self.txn.settings.current));
        if !(settled && self.has_current_catalog() || self.txn.block == Block::Failed) {
            Box::pin(self.find_scope()).await?;
        }
        if self.txn.block == Block::None {
            self.txn.default_isolation = self.scope.isolation;
        }
        Ok(())
    }

    async fn find_scope(&mut self) -> Result<()> {
        let catalog = match &self.txn.state.draft {
            Some(draft) => draft.catalog.clone(),
            None => {
                let current = self.txn.activity.interruptible(self.txn.cluster.settled_catalog()).await?;
                self.txn.pinned().cloned().unwrap_or(current)
            }
        };
        let current = self.txn.settings.current.clone();
        let values = |settings: &crate::backend::Settings| {
            Vec::from(MEANINGFUL.map(|name| settings.get(name).map(String::from)))
        };
        let bounds = (self.txn.cluster.config().limits.nesting_depth, self.txn.cluster.config().limits.operators);
        let key = ScopeKey { catalog: catalog.id, role: self.txn.activity.role, settings: values(&current), bounds };
        let unchanged = catalog.id == self.scope.catalog.id
            && bounds == (self.scope.bounds.depth, self.scope.bounds.operators)
            && self.scope_settings.as_deref().map(values).as_ref() == Some(&key.settings);
        let shared = self.txn.state.draft.is_none() && !self.txn.keeps_home;
        if !unchanged {
            self.scope = match self.service.scopes.get(&key).filter(|_| shared) {
                Some(scope) => scope,
                None => Arc::new(self.probe_scope(catalog.clone()).await?),
            };
        }
        if shared && !self.service.scopes.contains_key(&key) {
            // Each scope keeps a whole catalog alive.
            self.service.scopes.retain(|_, scope| scope.catalog.version >= catalog.version);
            self.service.scopes.insert(key, self.scope.clone());
        }
        self.scope_settings = Some(current);
        Ok(())
    }

    async fn probe_scope(&mut self, catalog: Arc<Catalog>) -> Result<Scope> {
        let (shard, private) = (self.txn.borrow_any().await?, self.txn.keeps_home.to_string());
        let functions = serde_json::Value::from_iter(catalog.map.functions.iter().map(|entry| entry.name.as_str()));
        let connection = self.txn.request(shard)?;
        connection.run(&HIDDEN_CODE, &Arguments::text(&[&private]));
        connection.run_text(PROBE, &[&private, &functions.to_string()]);
        let mut replies = connection.finish().await?.into_iter().map(|reply| reply.rows);
        let (hidden, rows) = (replies.next().unwrap_or_default(), replies.next().unwrap_or_default());
        let setters = Setters::new(&catalog, hidden.iter().filter_map(|row| row.text(0)));
        self.txn.shed();
        let found = serde_json::from_slice(rows.first().and_then(|row| row.value(0)).unwrap_or_default());
        let (search_path, role, zone, isolation, bytewise, temporary, overloads, readable): Probed =
            found.map_err(SqlError::internal)?;
        let isolation = match isolation.as_str() {
            "serializable" => Isolation::Serializable,
            "repeatable read" => Isolation::RepeatableRead,
            _ => Isolation::ReadCommitted,
        };
        let time = TimeSettings::new(&zone);
        Ok(Scope {
            catalog,
            time,
            temporary,
            overloads,
            readable,
            setters,
            search_path,
            role,
            bytewise,
            isolation,
            ..Scope::blank(&self.txn.cluster)
        })
    }
}
