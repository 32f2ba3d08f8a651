//! Keeps a session's name context in step with the catalog and the session's settings.

use std::ops::Deref;
use std::sync::Arc;

use super::name_context::{NameContext, NameContextKey};
use super::setters::{HIDDEN_CODE, Setters};
use super::shared::SharedState;
use crate::backend::Settings;
use crate::bind::{Overload, Temporary};
use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::error::{Result, SqlError};
use crate::placement::TimeSettings;
use crate::sql::command::Isolation;
use crate::txn::{Transaction, TxnBlock};
use crate::wire::Arguments;

/// The settings that Postgres reads when it resolves names and turns literals into values.
const NAME_SETTINGS: [&str; 12] = [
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
const NAME_CONTEXT_SQL: &str = "SELECT pg_catalog.json_build_array(pg_catalog.current_schemas(false), current_user,
    pg_catalog.current_setting('TimeZone'), pg_catalog.current_setting('default_transaction_isolation'),
    (SELECT datlocprovider = 'c' AND datcollate IN ('C', 'POSIX') FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()),
    ARRAY(SELECT pg_catalog.json_build_array(relname, pg_catalog.pg_table_is_visible(c.oid), EXISTS (
              SELECT FROM pg_catalog.pg_namespace s WHERE nspname = ANY (pg_catalog.current_schemas(true)) AND s.oid <> c.relnamespace
              AND (EXISTS (SELECT FROM pg_catalog.pg_class WHERE relname = c.relname AND relnamespace = s.oid)
                   OR EXISTS (SELECT FROM pg_catalog.pg_type WHERE typname = c.relname AND typnamespace = s.oid))),
              ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
              CASE WHEN relkind = 'v' AND pg_catalog.pg_get_userbyid(relowner) = current_user
                  AND pg_catalog.has_table_privilege(c.oid, 'SELECT') THEN pg_catalog.pg_get_viewdef(c.oid) END)
          FROM pg_catalog.pg_class c WHERE $1::bool AND relnamespace = pg_catalog.pg_my_temp_schema()),
    ARRAY(SELECT pg_catalog.json_build_array(nspname, proname, pronargs - pronargdefaults,
              CASE WHEN provariadic = 0 AND prokind <> 'p' THEN pronargs ELSE 100 END, coalesce(proargnames, '{}'))
          FROM pg_catalog.pg_proc JOIN pg_catalog.pg_namespace s ON s.oid = pronamespace
          WHERE proname = ANY (ARRAY(SELECT pg_catalog.json_array_elements_text($2::pg_catalog.json)::pg_catalog.name))),
    ARRAY(SELECT pg_catalog.substr(relname, 7)::int FROM pg_catalog.pg_class WHERE relnamespace = 'pgweave'::regnamespace
          AND CASE WHEN relname ~ '^index_[0-9]+$' THEN pg_catalog.has_table_privilege(oid, 'SELECT') AND NOT pg_catalog.row_security_active(oid) END))";

type NameContextRow = (Vec<String>, String, String, String, bool, Vec<Temporary>, Vec<Overload>, Vec<u32>);

pub struct NameCache {
    pub current: Arc<NameContext>,
    /// The settings that `current` was loaded for. `None` when it must be loaded again.
    settings: Option<Arc<Settings>>,
    /// The transaction may have made or dropped a temporary relation.
    changed_temporary: bool,
    /// A reused buffer for building keys into the shared caches of routes and statements.
    pub key: Vec<u8>,
}

impl Deref for NameCache {
    type Target = NameContext;

    fn deref(&self) -> &NameContext {
        &self.current
    }
}

impl NameCache {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            current: Arc::new(NameContext::blank(cluster)),
            settings: None,
            changed_temporary: false,
            key: Vec::new(),
        }
    }

    pub fn invalidate(&mut self) {
        self.settings = None;
    }

    pub fn expect_temporary_change(&mut self) {
        (self.changed_temporary, self.settings) = (true, None);
    }

    /// A rollback, or `ON COMMIT DROP`, may have changed the temporary relations.
    pub fn after_transaction(&mut self) {
        self.after_savepoint();
        self.changed_temporary = false;
    }

    pub fn after_savepoint(&mut self) {
        self.settings.take_if(|_| self.changed_temporary);
    }

    pub fn has_current_catalog(&self, txn: &Transaction) -> bool {
        match (&txn.state.draft, txn.snapshot_catalog()) {
            (Some(draft), _) => draft.catalog.id == self.catalog.id,
            (None, Some(then)) => then.id == self.catalog.id && txn.cluster.is_current(&txn.cluster.catalog()),
            (None, None) => txn.cluster.is_current(&self.catalog),
        }
    }

    pub async fn refresh(&mut self, txn: &mut Transaction, shared: &SharedState) -> Result<()> {
        let has_same_settings =
            self.settings.as_ref().is_some_and(|settings| Arc::ptr_eq(settings, &txn.settings.current));
        if !(has_same_settings && self.has_current_catalog(txn) || txn.block == TxnBlock::Failed) {
            Box::pin(self.find(txn, shared)).await?;
        }
        if txn.block == TxnBlock::None {
            txn.default_isolation = self.isolation;
        }
        Ok(())
    }

    async fn find(&mut self, txn: &mut Transaction, shared: &SharedState) -> Result<()> {
        let catalog = match &txn.state.draft {
            Some(draft) => draft.catalog.clone(),
            None => {
                let current = txn.activity.interruptible(txn.cluster.stable_catalog()).await?;
                txn.snapshot_catalog().cloned().unwrap_or(current)
            }
        };
        let current = txn.settings.current.clone();
        let values = |settings: &Settings| {
            let named = NAME_SETTINGS.iter().map(|name| settings.get(name));
            Vec::from_iter(named.chain([settings.definer.as_deref()]).map(|value| value.map(String::from)))
        };
        let bounds = (txn.cluster.config().limits.nesting_depth, txn.cluster.config().limits.operators);
        let key = NameContextKey { catalog: catalog.id, role: txn.activity.role, settings: values(&current), bounds };
        let unchanged = catalog.id == self.catalog.id
            && bounds == (self.bounds.depth, self.bounds.operators)
            && self.settings.as_deref().map(values).as_ref() == Some(&key.settings);
        let (contexts, is_shared) = (&shared.name_contexts, txn.state.draft.is_none() && !txn.keeps_home);
        if !unchanged {
            self.current = match contexts.get(&key).filter(|_| is_shared) {
                Some(context) => context,
                None => Arc::new(load_name_context(txn, catalog.clone()).await?),
            };
        }
        if is_shared && !contexts.contains_key(&key) {
            // Drop contexts of older versions, since each keeps a whole catalog in memory.
            contexts.retain(|_, context| context.catalog.version >= catalog.version);
            contexts.insert(key, self.current.clone());
        }
        self.settings = Some(current);
        Ok(())
    }
}

async fn load_name_context(txn: &mut Transaction, catalog: Arc<Catalog>) -> Result<NameContext> {
    let (shard, private) = (txn.borrow_any_connection().await?, txn.keeps_home.to_string());
    let functions = serde_json::Value::from_iter(catalog.map.functions.iter().map(|entry| entry.name.as_str()));
    let connection = txn.request(shard)?;
    connection.run(&HIDDEN_CODE, &Arguments::text(&[&private]));
    connection.run_text(NAME_CONTEXT_SQL, &[&private, &functions.to_string()]);
    let mut replies = connection.finish().await?.into_iter().map(|reply| reply.rows);
    let (hidden, rows) = (replies.next().unwrap_or_default(), replies.next().unwrap_or_default());
    let setters = Setters::new(&catalog, hidden.iter().filter_map(|row| row.text(0)));
    txn.return_borrowed();
    let found = serde_json::from_slice(rows.first().and_then(|row| row.value(0)).unwrap_or_default());
    let (search_path, role, zone, isolation, bytewise, temporary, overloads, readable): NameContextRow =
        found.map_err(SqlError::internal)?;
    let isolation = match isolation.as_str() {
        "serializable" => Isolation::Serializable,
        "repeatable read" => Isolation::RepeatableRead,
        _ => Isolation::ReadCommitted,
    };
    let time = TimeSettings::new(&zone);
    Ok(NameContext {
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
        ..NameContext::blank(&txn.cluster)
    })
}
